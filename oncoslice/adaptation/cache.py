"""Scans on the network's grid, cached on disk with their intensity quantiles."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch
from scipy import ndimage

from oncoslice.core.filesystem import write_atomically
from oncoslice.training.cache import CachedCase

RANKS = np.linspace(0, 1, 65)
MEDIAN_INDEX = len(RANKS) // 2
AIR_THRESHOLD, MAX_INTENSITY = 0.05, 1.5
"""Normalized intensities start at 0, and bright tissue is near 1."""
IGNORE_INDEX = 255
"""The class index of voxels that the loss ignores."""
MIN_VOXEL_COUNT = 10


@dataclass(frozen=True)
class CachedScan:
    """A cache entry whose two channels are the intensities and a body mask."""

    directory: Path

    @property
    def case(self) -> CachedCase:
        """The arrays, for patch sampling."""
        return CachedCase(self.directory / "case")

    @cached_property
    def quantiles(self) -> dict[int, np.ndarray]:
        """The intensities at `RANKS`, for unlabeled tissue (0) and for each class index in the scan."""
        return {int(row[0]): row[1:] for row in np.load(self.directory / "quantiles.npy")}

    def write(self, intensities: np.ndarray, labels: np.ndarray, body: np.ndarray | None = None) -> Self:
        """Store the scan atomically.

        Args:
            intensities: The normalized (z, y, x) intensities.
            labels: The class indices.
            body: The body mask. By default it is thresholded from `intensities`.

        Returns:
            This entry.
        """
        body = ndimage.binary_fill_holes(intensities > AIR_THRESHOLD) if body is None else body
        regions = {int(i): labels == i for i in np.unique(labels[labels > 0]) if i != IGNORE_INDEX}
        tissue = body & (labels == 0)
        regions[0] = tissue if np.count_nonzero(tissue) >= MIN_VOXEL_COUNT else np.ones_like(body)
        samples = {label: intensities[region] for label, region in regions.items()}
        quantiles = [[i, *np.quantile(x, RANKS)] for i, x in samples.items() if len(x) >= MIN_VOXEL_COUNT]
        with write_atomically(self.directory) as directory:
            directory.mkdir()
            np.save(directory / "quantiles.npy", quantiles)
            channels = torch.from_numpy(np.stack([intensities, body], dtype=np.float32))
            CachedScan(directory).case.write(channels, torch.from_numpy(labels))
        return self

    def read(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the intensities, the class indices and the body mask."""
        (channels, labels, _), interior = self.case.open(), np.s_[1:-1, 1:-1, 1:-1]
        return channels[0][interior].astype(np.float32), labels[interior].copy(), channels[1][interior] > 0
