"""The voxels of a segmentation as points: their grouping into lesions, and the diameters of a lesion."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from oncoslice.imaging.connected_components import label_components
from oncoslice.imaging.diameters import measure_axial_diameters
from oncoslice.imaging.geometry import Grid, from_array, get_bounding_box

MIN_LESION_ML = 0.1
"""A smaller lesion, under 6 mm across, is not counted as a focus or as a new lesion."""
CELL_MM, MIN_NODULE_MM = 2.0, 4.0
MIN_CAVITY_FRACTION = 0.2
"""A cavity with less than this fraction of a lesion's volume, or area in a slice, is ignored."""


@dataclass(frozen=True)
class VoxelSet:
    """Voxels of a label map, with their (z, y, x) indices and label values."""

    grid: Grid
    indices: np.ndarray
    values: np.ndarray

    @classmethod
    def from_labels(cls, labels: sitk.Image) -> Self:
        """Collect the labeled voxels.

        Args:
            labels: A label map.

        Returns:
            Its non-zero voxels.
        """
        array = sitk.GetArrayViewFromImage(labels)
        box = get_bounding_box(array) or (slice(0, 1),) * 3
        return cls(Grid.from_image(labels).crop(box), np.argwhere(array[box]), array[box][array[box] > 0])

    @cached_property
    def points(self) -> np.ndarray:
        """The voxel centers in LPS mm."""
        return self.grid.to_points(self.indices[:, ::-1])

    @property
    def volume_ml(self) -> float:
        """The total volume."""
        return round(float(len(self.values) * self.grid.spacing.prod() / 1000), 6)

    def select(self, selection: np.ndarray | slice) -> Self:
        """Return the voxels that the boolean array or slice `selection` selects."""
        return replace(self, indices=self.indices[selection], values=self.values[selection])

    def select_labels(self, values: Collection[int]) -> Self:
        """Return the voxels that have one of the label `values`."""
        return self.select(np.isin(self.values, list(values)))


def group_points(points: np.ndarray, max_spacing_mm: float) -> np.ndarray:
    """Group voxels into lesions. Gaps of up to about 6 mm are bridged.

    Args:
        points: The voxel centers in mm, of shape (N, 3).
        max_spacing_mm: The largest voxel spacing. Thicker slices than 5 mm widen the bridged gap.

    Returns:
        The index of each point's lesion, from 0.
    """
    if not len(points):
        return np.zeros(0, int)
    cells = ((points - points.min(axis=0)) / max(CELL_MM, max_spacing_mm / 2.5) + 1e-3).astype(int)
    occupied = np.zeros(cells.max(axis=0) + 1, bool)
    occupied[tuple(cells.T)] = True
    components, _ = label_components(ndimage.binary_dilation(occupied), fully_connected=False)
    return np.asarray(components[tuple(cells.T)]).astype(int) - 1


def measure_lesion_diameters(lesion: VoxelSet, cavity: VoxelSet) -> tuple[float, float]:
    """Measure the largest perpendicular axial diameters of a lesion, without crossing the resection cavity.

    Args:
        lesion: The voxels of one lesion. There is at least one.
        cavity: The cavity's voxels, on the same grid.

    Returns:
        The long and the short diameter in mm, rounded to 0.1 mm.
    """
    start, stop = lesion.indices.min(axis=0), lesion.indices.max(axis=0) + 1
    cavity = cavity.select(((cavity.indices >= start) & (cavity.indices < stop)).all(axis=1))
    mask, cavity_mask = np.zeros((2, *(stop - start)), bool)
    mask[tuple((lesion.indices - start).T)] = cavity_mask[tuple((cavity.indices - start).T)] = True
    grid = lesion.grid.crop([*map(slice, start, stop)])
    if len(cavity.values) > MIN_CAVITY_FRACTION * len(lesion.values):
        mask = _select_nodule(mask, cavity_mask, grid)
    # The slice with the longest diameter can be narrow, so the slice with the largest area is tried too.
    areas = mask.sum(axis=tuple({0, 1, 2} - {_get_axial_axis(grid)}), keepdims=True)
    candidates = (measure_axial_diameters(from_array(m, grid)) for m in (mask, mask & (areas == areas.max())))
    long_mm, short_mm = max(candidates, key=math.prod)
    return round(long_mm, 1), round(short_mm, 1)


def _get_axial_axis(grid: Grid) -> int:
    return 2 - int(np.argmax(np.abs(grid.direction[2])))


def _select_nodule(lesion: np.ndarray, cavity: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the largest axial section of the lesion's thick part that lies beyond a tangent of the cavity.

    Of a lesion that is only a thin rim, the slice with the most cavity is used.
    """
    axis, spacing = _get_axial_axis(grid), grid.spacing[::-1]
    size = np.ceil(MIN_NODULE_MM / spacing - 1e-3).astype(int)
    thick = ndimage.grey_opening(lesion, size.tolist(), mode="constant")
    voxels, excluded = np.argwhere(thick if thick.any() else lesion), np.argwhere(cavity)
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    normals = np.insert([np.cos(angles), np.sin(angles)], axis, 0, axis=0) * spacing[:, None]
    sections = []
    for index in np.unique(voxels[:, axis]):
        section, obstacle = voxels[voxels[:, axis] == index], excluded[excluded[:, axis] == index]
        if len(obstacle) > MIN_CAVITY_FRACTION * len(section):
            is_beyond = section @ normals >= (obstacle @ normals).max(axis=0)
            section = (
                section[is_beyond[:, is_beyond.sum(axis=0).argmax()]] if is_beyond.any() else section[:1]
            )
        sections.append((len(section if thick.any() else obstacle), section))
    nodule = np.zeros_like(lesion)
    nodule[tuple(max(sections, key=lambda item: item[0])[1].T)] = True
    return nodule
