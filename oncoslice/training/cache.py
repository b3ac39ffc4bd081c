"""Preprocessed cases on disk. They are memory-mapped, so memory use does not grow with their number."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from oncoslice.core.errors import InputError
from oncoslice.core.filesystem import write_atomically
from oncoslice.core.parallel import map_in_threads
from oncoslice.core.progress import Progress

CENTER_COUNT = 1000
"""Number of voxels of each structure that are stored as candidate patch centers."""
FLOAT16_MAX = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class CachedCase:
    """A cache entry. Its arrays have a border of zeros, which patches repeat outside the scan."""

    directory: Path

    def write(self, channels: torch.Tensor, labels: torch.Tensor) -> None:
        """Store the case atomically.

        Args:
            channels: The (channel, z, y, x) intensities. They are clamped in place to the float16 range.
            labels: The (z, y, x) class indices as uint8.
        """
        padded = functional.pad(labels, (1,) * 6).numpy()
        foreground = np.flatnonzero(padded)
        classes = padded.ravel()[foreground]
        groups = (foreground[classes == label] for label in np.unique(classes))
        centers = [voxels[np.linspace(0, len(voxels) - 1, CENTER_COUNT).astype(int)] for voxels in groups]
        with write_atomically(self.directory) as directory:
            directory.mkdir()
            channels = channels.clamp_(-FLOAT16_MAX, FLOAT16_MAX).half()
            functional.pad(channels, (1,) * 6).numpy().tofile(directory / "channels")
            padded.tofile(directory / "codes")
            np.concatenate([padded.shape, *centers]).astype(np.int64).tofile(directory / "shape-and-centers")

    def open(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the channels, the labels, and the flat indices of `CENTER_COUNT` voxels per structure."""
        shape, centers = np.split(np.fromfile(self.directory / "shape-and-centers", np.int64), [3])
        channels = np.memmap(self.directory / "channels", np.float16, "r")
        labels = np.memmap(self.directory / "codes", np.uint8, "r")
        return np.asarray(channels).reshape(-1, *shape), np.asarray(labels).reshape(*shape), centers


def fill_cache[T](
    write_item: Callable[[T], None], items: Sequence[T], size: float, directory: Path, progress: Progress
) -> None:
    """Check the free disk space, and then write cache entries in threads.

    Args:
        write_item: Preprocesses and stores one of `items`.
        items: The entries that are missing.
        size: Their estimated size in bytes.
        directory: The output directory.
        progress: Receives the fraction of `items` that is done.

    Raises:
        InputError: Fewer than `size` bytes are free.
    """
    if size > (free := shutil.disk_usage(directory).free):
        raise InputError(f"Training needs {size / 1e9:.1f} GB in {directory}; {free / 1e9:.1f} GB are free.")
    for index, _ in enumerate(map_in_threads(write_item, items)):
        progress(index / len(items), "Preprocessing")
