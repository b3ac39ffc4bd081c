"""Contrast enhancement at the resection site, found by T1 subtraction without a model."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from oncoslice.glioma.compartments import FLAIR_LABEL
from oncoslice.imaging.connected_components import label_components, remove_small_components
from oncoslice.imaging.geometry import get_bounding_box
from oncoslice.imaging.subtraction import compute_subtraction_map

MIN_ENHANCEMENT, MIN_CONFIRMED_ENHANCEMENT = 0.2, 0.25
"""Fractions of the brain's median intensity."""
MIN_VESSEL_FRACTION = 0.25
"""The threshold rises with the vessels' enhancement, which depends on the dose and the sequence."""
FAINT_PEAK, FAINT_PEAK_WITHOUT_T1 = 1.0, 0.75
"""If even the brightest vessels enhance less than this, tumor can stay below `MIN_ENHANCEMENT`."""
MIN_THICKNESS_MM, MIN_VOLUME_ML = 2.0, 0.1
"""Thinner enhancement is a reactive rim or a small vessel."""
ADJACENT_MM, MAX_DISTANCE_MM, SURFACE_MM = 3.0, 12.0, 3.0


class EnhancementMap:
    """The enhancement around a lesion, relative to normal brain.

    Args:
        scans: The aligned scans. Without "t1", all that is bright on "t1ce" counts, including blood.
        brain: The brain mask, on the same grid.
        labels: A label map of the lesion, on the same grid.

    Attributes:
        values: The enhancement of each voxel, as a fraction of the brain's median intensity.
        is_faint: Whether the contrast is too weak to exclude enhancing tumor.
    """

    def __init__(self, scans: dict[str, sitk.Image], brain: sitk.Image, labels: np.ndarray) -> None:
        self._spacing = np.array(brain.GetSpacing()[::-1])
        inside, t1ce = sitk.GetArrayFromImage(brain) > 0, sitk.GetArrayViewFromImage(scans["t1ce"])
        t1 = sitk.GetArrayViewFromImage(scans["t1"]) if "t1" in scans else inside.view(np.uint8)
        self.values = compute_subtraction_map(t1ce, t1, inside, self._spacing.tolist())
        interior = ~self._dilate(~inside, SURFACE_MM)  # Excludes the dura and the sinuses.
        baseline, vessel_level = self._compute_percentiles(interior & (labels == 0), 50, 99.85)
        self.values -= baseline
        self._vessel_level = vessel_level - baseline
        (peak,) = self._compute_percentiles(inside & (labels == 0), 99.97)
        self.is_faint = peak < (FAINT_PEAK if "t1" in scans else FAINT_PEAK_WITHOUT_T1)
        site = (labels > 0) & (labels != FLAIR_LABEL)
        margin = int(MAX_DISTANCE_MM / self._spacing.min()) + 1
        self._box = box = get_bounding_box(site, margin) or (slice(0, 1),) * 3
        self._site, self._labels, self._interior = site[box], labels[box].copy(), interior[box]
        self._is_bright = t1ce[box] > np.percentile(t1ce[inside][::11], 60)

    def confirm_tumor(self, candidates: np.ndarray) -> np.ndarray:
        """Select the candidate voxels that enhance and adjoin the resection site.

        Args:
            candidates: Boolean (z, y, x) mask in the shape of `values`.

        Returns:
            The mask of the confirmed voxels.
        """
        return self._select_components(
            candidates[self._box] & (self.values[self._box] > MIN_CONFIRMED_ENHANCEMENT)
        )

    def find_unexplained(self, enhancing: np.ndarray, has_flair: bool) -> np.ndarray:
        """Find enhancement that may be tumor, and that a segmentation omits.

        Args:
            enhancing: The mask of the segmented enhancing tumor.
            has_flair: Whether the lesion's labels include a measured FLAIR hyperintensity. Tumor lies within
                it, and most vessels do not.

        Returns:
            A mask of the enhancement at the resection site outside `enhancing`.
        """
        values = self.values[self._box]
        lesion = self._dilate(self._labels > 0, 1)
        vessels = (values > max(0.6 * self._vessel_level, 3 * MIN_ENHANCEMENT)) & (self._labels == 0)
        if not has_flair:
            lesion |= self._dilate(self._site, ADJACENT_MM)
        threshold = max(MIN_ENHANCEMENT, MIN_VESSEL_FRACTION * self._vessel_level)
        mask = (values > threshold) & self._is_bright & self._interior & lesion
        mask &= ~self._dilate(vessels, 1)
        return self._select_components(mask & ~self._dilate(enhancing[self._box], 1))

    def _select_components(self, mask: np.ndarray) -> np.ndarray:
        """Return, on the whole grid, the thick and large components of `mask` that adjoin the site."""
        size = np.maximum(np.rint(MIN_THICKNESS_MM / self._spacing), 1).astype(int)
        mask = ndimage.grey_opening(mask.view(np.uint8), size=tuple(size)) > 0
        mask = remove_small_components(mask, 1000 * MIN_VOLUME_ML / self._spacing.prod())
        components, _ = label_components(mask)
        selected = np.zeros(self.values.shape, bool)
        selected[self._box] = np.isin(components, components[mask & self._dilate(self._site, ADJACENT_MM)])
        return selected

    def _compute_percentiles(self, mask: np.ndarray, *percentiles: float) -> list[float]:
        return list(map(float, np.percentile(self.values[mask][::5] if mask.any() else 0, percentiles)))

    def _dilate(self, mask: np.ndarray, radius_mm: float) -> np.ndarray:
        size = 2 * np.ceil(radius_mm / self._spacing - 0.25).astype(int) + 1
        return np.asarray(ndimage.maximum_filter(mask, size=tuple(size)))
