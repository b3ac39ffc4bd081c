"""The parts of the diagnostics that run in the examined Python. Each prints lines of `key: value`."""

import importlib
import os
import platform
import shutil
import sys
from pathlib import Path

from oncoslice.installation.requirements import get_installed_version, read_requirements
from oncoslice.models import catalog, store

NATIVE_PACKAGES = ("numpy", "scipy.ndimage", "SimpleITK", "isal.igzip", "llvmlite.binding", "onnxruntime")


def print_python() -> None:
    """Print the interpreter's version and kind, and the versions of the required packages."""
    if "SLICER_HOME" in os.environ:
        kind = "Slicer's"
    elif Path(sys.prefix, "conda-meta").is_dir():
        kind = "conda environment"
    else:
        kind = "system installation" if sys.prefix == sys.base_prefix else "virtual environment"
    print(f"Python: {platform.python_version()}, {platform.machine()}, {kind}")
    for name in read_requirements("base", "onnx", "dask"):
        print(f"{name}: {get_installed_version(name) or 'not installed'}")


def print_imports() -> None:
    """Print whether each package with native libraries loads."""
    for name in NATIVE_PACKAGES:
        print(f"{name}: ", end="")
        try:
            importlib.import_module(name)
            print("loads")
        except Exception as error:
            print(f"{type(error).__name__}: {' '.join(str(error).split())}")


def print_device() -> None:
    """Print torch's build, the device that it selects, and the state of the CPU kernels."""
    import torch

    from oncoslice.inference.backends import cpu
    from oncoslice.inference.device import choose_device, has_native_bfloat16

    print(f"torch: {torch.__version__}, CUDA {torch.version.cuda or 'none'}")
    print(f"Threads: {torch.get_num_threads()}")
    print(f"Instruction set: {torch.backends.cpu.get_cpu_capability()}")
    print(f"Automatic device: {(device := choose_device())}")
    for properties in map(torch.cuda.get_device_properties, range(torch.cuda.device_count())):
        print(f"GPU: {properties.name}, {catalog.format_size(properties.total_memory)}")
    print(f"Native bfloat16: {'yes' if has_native_bfloat16(device) else 'no'}")
    if cpu.is_available(torch.device("cpu")):
        from oncoslice.inference.backends.cpu.jit import get_processor

        print(f"CPU kernels: available, for {get_processor()[0]}")
    else:
        is_disabled = os.environ.get("ONCOSLICE_KERNELS") == "off"
        print(f"CPU kernels: {'disabled by ONCOSLICE_KERNELS' if is_disabled else 'not available'}")


def print_store() -> None:
    """Print the store's state and its models. A name that a user chose may be an identifier."""
    root = store.get_models_directory().absolute()
    existing = next(path for path in (root, *root.parents) if path.exists())
    print(f"Location: {'set by ONCOSLICE_HOME' if os.environ.get('ONCOSLICE_HOME') else 'default'}")
    print(f"Writable: {'yes' if os.access(existing, os.W_OK) else 'no'}")
    print(f"Free space: {catalog.format_size(shutil.disk_usage(existing).free)}")
    models = store.list_models()
    for model in models:
        name = model.directory.name if model.directory.parent == store.BUNDLED_DIRECTORY else None
        entry = catalog.find_entry(model.card.name.partition("/")[0])
        label = f"{name} (bundled)" if name else entry.name if entry else "own model"
        print(f"{label}: {model.card.network.architecture}, {catalog.format_size(model.size_bytes)}")
    valid_names = {model.card.name.partition("/")[0] for model in models}
    print(f"Entries that are no valid model: {sum(p.name not in valid_names for p in root.glob('[!.]*'))}")
