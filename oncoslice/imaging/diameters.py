"""Diameters of a mask."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial import ConvexHull, distance

from oncoslice.imaging.geometry import Grid

CHORD_STEP_FRACTION = 0.1
"""The sampling step of the perpendicular chords, as a fraction of the smaller pixel spacing."""


def measure_diameter_3d(mask: sitk.Image) -> float:
    """Measure the longest diameter in any direction, between the centers of voxel faces.

    Args:
        mask: A non-empty mask.

    Returns:
        The diameter in mm.
    """
    start, end = _find_longest_axis(sitk.GetArrayViewFromImage(mask) > 0, np.array(mask.GetSpacing()[::-1]))
    return float(np.linalg.norm(end - start))


def measure_axial_diameters(mask: sitk.Image) -> tuple[float, float]:
    """Measure the longest diameter in any axial slice, and the longest perpendicular chord in that slice.

    Args:
        mask: A non-empty mask of one lesion. The image plane that is nearest to axial is used.

    Returns:
        The long and the short axis in mm, between pixel edges.
    """
    grid = Grid.from_image(mask)
    axis = 2 - int(np.argmax(np.abs(grid.direction[2])))
    spacing = np.delete(grid.spacing[::-1], axis)
    planes = [plane for plane in np.moveaxis(sitk.GetArrayViewFromImage(mask) > 0, axis, 0) if plane.any()]
    axes = [_find_longest_axis(plane, spacing) for plane in planes]
    lengths = [float(np.linalg.norm(end - start)) for start, end in axes]
    index = max(range(len(planes)), key=lambda i: (round(lengths[i], 6), planes[i].sum()))
    (start, end), length = axes[index], lengths[index]
    along = (end - start) / length
    step = max(CHORD_STEP_FRACTION * spacing.min(), length / 400)
    centers = start + np.linspace(0, length, 65)[:, None] * along
    points = centers[:, None] + np.arange(-length, length, step)[:, None] * (along[1], -along[0])
    indices = np.moveaxis(points / spacing, -1, 0)
    inside = ndimage.map_coordinates(planes[index].astype(float), indices, order=1, mode="grid-constant")
    inside = inside[(inside >= 0.5).any(axis=1)] >= 0.5
    chords = inside.shape[1] - inside[:, ::-1].argmax(axis=1) - inside.argmax(axis=1)
    return length, min(float(chords.max(initial=0) * step), length)


def compute_convex_hull(mask: np.ndarray, spacing: np.ndarray) -> ConvexHull:
    """Compute the convex hull of the centers of a mask's voxel faces.

    Args:
        mask: A non-empty 2D or 3D boolean array.
        spacing: The voxel size along each of its axes.

    Returns:
        The hull, in coordinates from the center of the array's first voxel.
    """
    is_candidate = mask.copy()  # Only a voxel that ends its row along each axis can be on the convex hull.
    for axis in range(mask.ndim):
        counts = mask.cumsum(axis, np.int16)
        is_candidate &= (counts == 1) | (counts == counts.take([-1], axis))
    offsets = np.vstack([np.eye(mask.ndim), -np.eye(mask.ndim)]) / 2
    return ConvexHull((np.argwhere(is_candidate)[:, None] + offsets).reshape(-1, mask.ndim) * spacing)


def _find_longest_axis(mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Return the two most distant vertices of `compute_convex_hull`."""
    hull = compute_convex_hull(mask, spacing)
    points = hull.points[hull.vertices]
    distances = distance.cdist(points, points)
    return points[list(np.unravel_index(distances.argmax(), distances.shape))]
