"""Size limits, which are checked from a header before memory is allocated."""

import math
from collections.abc import Sequence

from oncoslice.core.errors import InputError

MAX_VOXELS = 1024**3
MAX_SLICES = 100_000
MAX_SEGMENTS = 1000


def check_size(shape: Sequence[int], name: str) -> None:
    """Check the voxel count of an input.

    Args:
        shape: The voxel count per axis.
        name: The input's name in errors.

    Raises:
        InputError: `shape` has more than `MAX_VOXELS` voxels.
    """
    if math.prod(int(n) for n in shape) > MAX_VOXELS:
        size = " x ".join(map(str, shape))
        raise InputError(f"{name} has {size} voxels, over the limit of {MAX_VOXELS:,}. Crop or resample it.")


def check_slices(count: int, name: str) -> None:
    """Check the slice count of an input.

    Args:
        count: The number of slices or frames.
        name: The input's name in errors.

    Raises:
        InputError: `count` exceeds `MAX_SLICES`.
    """
    if count > MAX_SLICES:
        raise InputError(f"{name} has {count:,} slices or frames, over the limit of {MAX_SLICES:,}.")


def check_segments(count: int, name: str) -> None:
    """Check the segment count of an input.

    Args:
        count: The number of segments.
        name: The input's name in errors.

    Raises:
        InputError: `count` exceeds `MAX_SEGMENTS`.
    """
    if count > MAX_SEGMENTS:
        raise InputError(f"{name} has {count:,} segments, over the limit of {MAX_SEGMENTS:,}.")
