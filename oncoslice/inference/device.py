"""Selection of the torch device and data type."""

import torch

from oncoslice.core.errors import InputError

MEMORY_MESSAGES = ("out of memory", "can't allocate memory", "not enough memory")
"""Those of GPUs, of Linux and macOS, and of Windows."""


def choose_device(name: str = "auto") -> torch.device:
    """Return the device for the `device` option.

    Args:
        name: "cpu", "cuda", "mps", or "auto" for a GPU if there is one.

    Returns:
        The device.

    Raises:
        InputError: If the device is not available.
    """
    if name == "cpu":
        return torch.device(name)
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        return torch.device(next(kind for kind, present in available.items() if present))
    if not available[name]:
        raise InputError(f"The device '{name}' is not available to torch on this computer.")
    return torch.device(name)


def has_native_bfloat16(device: torch.device) -> bool:
    """Return whether `device` multiplies bfloat16 natively. Emulated, it is slower than float32.

    Args:
        device: The inference device.

    Returns:
        True for a CUDA device or CPU with bfloat16 instructions.
    """
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    has_instructions = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return has_instructions and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def choose_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """Return the data type in which torch runs a network.

    Args:
        device: The inference device.
        precision: The precision option.

    Returns:
        bfloat16 if `precision` is "auto" and `device` supports it natively, otherwise float32.
    """
    return torch.bfloat16 if precision == "auto" and has_native_bfloat16(device) else torch.float32


def get_gpu_memory(device: torch.device) -> int:
    """Return the total memory of a CUDA device. The free memory would make batch sizes irreproducible.

    Args:
        device: The inference device.

    Returns:
        The size in bytes, or 0 for any other kind of device.
    """
    return int(torch.cuda.get_device_properties(device).total_memory) if device.type == "cuda" else 0


def is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` is torch's out-of-memory error. Except on CUDA, it is a plain `RuntimeError`.

    Args:
        error: The caught exception.

    Returns:
        Whether its type or its message indicates insufficient memory.
    """
    return isinstance(error, torch.OutOfMemoryError) or any(text in str(error) for text in MEMORY_MESSAGES)
