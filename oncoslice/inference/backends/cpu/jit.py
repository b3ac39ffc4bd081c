"""Compilation of LLVM IR to a callable function. The object code is cached in `__pycache__`."""

import ctypes
import hashlib
import platform
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from llvmlite import binding

from oncoslice.core.filesystem import write_atomically

SOURCE_DIRECTORY = Path(__file__).parent
"""All code that affects the generated IR must be in this directory, whose digest is part of the cache key."""
CACHE_DIRECTORY = SOURCE_DIRECTORY / "__pycache__"

_functions: dict[str, Callable[[int], None]] = {}


@cache
def get_processor() -> tuple[str, str]:
    """Return LLVM's name and feature list for the host processor."""
    return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


def has_feature(name: str) -> bool:
    """Check the host processor for an LLVM feature.

    Args:
        name: The feature name, such as "avx512f".

    Returns:
        Whether the host is an x86-64 processor with that feature.
    """
    return platform.machine().lower() in ("x86_64", "amd64") and f"+{name}," in f"{get_processor()[1]},"


@cache
def _hash_generator() -> bytes:
    sources = b"".join(path.read_bytes() for path in sorted(SOURCE_DIRECTORY.glob("*.py")))
    toolchain = repr((binding.llvm_version_info, binding.get_process_triple()))
    return hashlib.sha256(toolchain.encode() + sources).digest()


def load_function(variant: str, generate: Callable[[], str]) -> Callable[[int], None]:
    """Compile a kernel, or load it from the cache.

    Args:
        variant: Identifies the kernel. It must contain every parameter that `generate` depends on.
        generate: Returns the IR of a module that defines the function "kernel".

    Returns:
        The function, which releases the GIL while it runs.
    """
    key = hashlib.sha256(_hash_generator() + repr((get_processor(), variant)).encode()).hexdigest()[:32]
    if key not in _functions:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        binding.initialize_native_asmparser()
        target = binding.Target.from_default_triple()
        machine = target.create_target_machine(*get_processor(), opt=2, jit=True)
        code = _load_object_code(CACHE_DIRECTORY / f"kernel-{key}.bin", generate, machine)
        engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        engine.finalize_object()
        function: Any = ctypes.CFUNCTYPE(None, ctypes.c_int64)(engine.get_function_address("kernel"))
        function.engine = engine  # The engine owns the executable memory.
        _functions[key] = function
    return _functions[key]


def _load_object_code(path: Path, generate: Callable[[], str], machine: Any) -> bytes:
    """Read the code that follows its SHA-256 in `path`. If it is missing or corrupt, compile and write it."""
    with suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[32:]).digest() == content[:32]:
            return content[32:]
    module, passes = binding.parse_assembly(generate()), binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    code = bytes(machine.emit_object(module))
    with suppress(OSError), write_atomically(path) as staged:  # A read-only installation always compiles.
        staged.write_bytes(hashlib.sha256(code).digest() + code)
    return code
