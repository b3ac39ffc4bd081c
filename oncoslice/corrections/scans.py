"""The scans that guide a correction."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from oncoslice.corrections.encoding import Appearance, encode_intensities
from oncoslice.corrections.masks import rasterize_masks
from oncoslice.imaging.geometry import Grid, resample

SAMPLE_SPACING_MM = 7.0
"""The spacing of the voxels from which the intensity scale of an MR scan is estimated."""


@dataclass(frozen=True)
class GuideScans:
    """Two scans in one physical space: a PET in SUVbw with its CT, or two MR sequences."""

    appearance: Appearance
    primary: sitk.Image
    secondary: sitk.Image | None = None
    brain: sitk.Image | None = None
    """The mask outside which MR scans count as zero, if any."""

    def sample_values(self, grid: Grid) -> list[np.ndarray]:
        """Resample the scans.

        Args:
            grid: The target grid.

        Returns:
            An array for each scan that is set. MR scans are divided by their median in the head.
        """
        is_pet = self.appearance == "uptake"
        scalings = [(0.0, 1.0)] * 2 if is_pet else self._scalings
        fills = (0.0, -1000.0) if is_pet else [baseline for baseline, _ in scalings]
        is_inside = True if self.brain is None else rasterize_masks([self.brain], grid)
        return [
            (sitk.GetArrayFromImage(resample(scan, grid, fill=fill)) - baseline) / scale * is_inside
            for scan, fill, (baseline, scale) in zip(self._scans, fills, scalings, strict=False)
        ]

    def sample_intensities(self, grid: Grid) -> np.ndarray:
        """Resample and encode the scans.

        Args:
            grid: The target grid.

        Returns:
            The result of `encode_intensities`.
        """
        primary, *others = self.sample_values(grid)
        return encode_intensities(self.appearance, primary, others[0] if others else None)

    @property
    def _scans(self) -> list[sitk.Image]:
        return [scan for scan in (self.primary, self.secondary) if scan is not None]

    @cached_property
    def _scalings(self) -> list[tuple[float, float]]:
        """For each MR scan, the intensity of zero signal and the head's median above it."""
        grid = Grid.from_points(Grid.from_image(self.primary).get_corners(), SAMPLE_SPACING_MM)
        samples = [sitk.GetArrayFromImage(resample(scan, grid, fill=np.nan)) for scan in self._scans]
        is_head = samples[0] >= np.nanmean(samples[0])
        is_head = is_head if self.brain is None else rasterize_masks([self.brain], grid)
        scalings = []
        for values in samples:
            is_acquired = np.isfinite(values)
            baseline = min(float(np.percentile(values[is_acquired], 0.1)), 0.0)  # Negative if z-scored.
            median = float(np.median(values[is_acquired & is_head]))
            scalings.append((baseline, median - baseline or 1.0))
        return scalings
