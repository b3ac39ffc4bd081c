"""Reading of torch checkpoints as data. This module imports torch."""

import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from oncoslice.core.errors import ModelError

_DTYPE_NAMES = ["float16", "float32", "float64", "int32", "int64", "bool"]
_SAFE_GLOBALS: list[Any] = [
    np.dtype,
    np.ndarray,
    *(type(np.dtype(name)) for name in _DTYPE_NAMES),
    *(
        (value.__reduce__()[0], f"numpy.{core}.multiarray.{name}")
        for name, value in (("scalar", np.float64()), ("_reconstruct", np.zeros(1)))
        for core in ("core", "_core")
    ),
]
"""The training log in a checkpoint contains NumPy numbers."""


def _read_pickle(path: Path) -> Any:
    with torch.serialization.safe_globals(_SAFE_GLOBALS):
        return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))


def read_checkpoint(path: Path, read: Callable[[Path], Any] = _read_pickle) -> dict[str, Any]:
    """Load a checkpoint that contains only data.

    Args:
        path: The checkpoint.
        read: Decodes the file. The default is torch's `weights_only` loader.

    Returns:
        Its dictionary, or an empty one if it contains another type.

    Raises:
        OSError: If the file is missing or not readable.
        ModelError: If the file is corrupt or refers to Python objects.
    """
    try:
        checkpoint = read(path)
    except (FileNotFoundError, PermissionError, MemoryError):
        raise
    except Exception as error:
        if match := re.search(r"GLOBAL (\S+)", str(error)):
            raise ModelError(f"{path} refers to the Python object {match[1]}, so it was rejected.") from error
        raise ModelError(f"{path} is truncated, damaged or not a checkpoint.") from error
    return dict(checkpoint) if isinstance(checkpoint, dict) else {}


def is_state_dict(value: Any) -> bool:
    """Return whether `value` is a non-empty dictionary of tensors."""
    return isinstance(value, dict) and bool(value) and all(map(torch.is_tensor, value.values()))
