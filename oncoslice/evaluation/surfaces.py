"""Distances in mm between the surfaces of two masks, and the metrics that are derived from them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Literal

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

SurfaceKind = Literal["area", "voxels"]
"""`area`: marching-cubes elements weighted by area, as in `surface-distance`. `voxels`: boundary voxels
weighted equally, as in MONAI."""
CORNERS = list(product((0, 1), repeat=3))
"""The corners of a block of 2x2x2 voxels. Corner `n` sets bit `n` of the block's code."""


def _compute_block_codes(mask: np.ndarray) -> np.ndarray:
    """Return a code for each voxel corner from its eight voxels: 0 outside the mask, and 255 inside."""
    codes = np.pad(mask, 1).view(np.uint8)
    codes = codes[:, :, :-1] + codes[:, :, 1:] * np.uint8(2)
    codes = codes[:, :-1] + codes[:, 1:] * np.uint8(4)
    return codes[:-1] + codes[1:] * np.uint8(16)


def _compute_areas_by_code(spacing: tuple[float, ...]) -> np.ndarray:
    """Return the area in square mm of the marching-cubes surface for each of the 256 codes."""
    codes, normals = _build_triangles()
    stretch = np.prod(spacing) / np.asarray(spacing)
    return np.bincount(codes, np.linalg.norm(normals * stretch, axis=1), minlength=256)


@cache
def _build_triangles() -> tuple[np.ndarray, np.ndarray]:
    """Return the code and area vector of every triangle. Each group of minority corners is cut off."""
    triangles: list[tuple[int, np.ndarray]] = []
    for code in range(1, 255):
        block = (code >> np.arange(8) & 1).astype(bool).reshape(2, 2, 2)
        groups, count = ndimage.label(block if block.sum() <= 4 else ~block)
        for group in range(1, count + 1):
            triangles += [(code, normal) for normal in _compute_normals(_trace_outline(groups == group))]
    return np.array([code for code, _ in triangles]), np.array([normal for _, normal in triangles])


def _trace_outline(group: np.ndarray) -> tuple[tuple[float, ...], ...]:
    """Return the midpoints of the edges that leave `group`, ordered so that neighbors share a face."""
    points = [
        tuple((a + b) / 2 for a, b in zip(inner, outer, strict=True))
        for inner, outer in product(CORNERS, CORNERS)
        if group[inner] and not group[outer] and sum(a != b for a, b in zip(inner, outer, strict=True)) == 1
    ]
    loop = [points.pop()]
    while points:
        loop.append(next(p for p in points if any(a == b != 0.5 for a, b in zip(p, loop[-1], strict=True))))
        points.remove(loop[-1])
    return tuple(loop)


@cache
def _compute_normals(outline: tuple[tuple[float, ...], ...]) -> np.ndarray:
    """Return the area vectors of the triangulation of `outline` that has the largest area."""
    corners = np.array(outline)[np.array(list(_iterate_triangulations(list(range(len(outline))))))]
    normals = np.cross(corners[:, :, 1] - corners[:, :, 0], corners[:, :, 2] - corners[:, :, 0]) / 2
    return normals[np.linalg.norm(normals, axis=2).sum(axis=1).argmax()]


def _iterate_triangulations(polygon: list[int]) -> Iterator[list[tuple[int, int, int]]]:
    if len(polygon) < 3:
        yield []
    for apex in range(1, len(polygon) - 1):
        lefts, rights = map(_iterate_triangulations, (polygon[: apex + 1], polygon[apex:]))
        for left, right in product(lefts, rights):
            yield [*left, (polygon[0], polygon[apex], polygon[-1]), *right]


@dataclass(frozen=True)
class DirectedDistances:
    """For each element of one surface, its distance to the other surface and its area, if weighted."""

    distances: np.ndarray
    areas: np.ndarray | None

    def compute_percentile(self, percent: float) -> float:
        """Return a percentile of the distances, weighted by area if there are areas.

        Args:
            percent: The percentile, from 0 to 100.

        Returns:
            The distance in mm.
        """
        if self.areas is None:
            return float(np.percentile(self.distances, percent))
        order = np.argsort(self.distances)
        covered = np.cumsum(self.areas[order])
        return float(self.distances[order[np.searchsorted(covered, covered[-1] * (percent / 100))]])


@dataclass(frozen=True)
class SurfaceDistances:
    """The distances in both directions."""

    reference: DirectedDistances
    prediction: DirectedDistances

    def compute_hausdorff(self, percent: float = 95) -> float:
        """Return the larger of the two directions' percentiles.

        Args:
            percent: The percentile, from 0 to 100.

        Returns:
            The distance in mm.
        """
        return max(self.reference.compute_percentile(percent), self.prediction.compute_percentile(percent))

    def compute_assd(self) -> float:
        """Return the average symmetric surface distance, over both surfaces together."""
        return self._average(np.asarray)

    def compute_surface_dice(self, tolerance_mm: float) -> float:
        """Return the fraction of both surfaces that is within `tolerance_mm` of the other.

        Args:
            tolerance_mm: The maximum distance in mm.

        Returns:
            A fraction from 0 to 1.
        """
        return self._average(lambda distances: distances <= tolerance_mm + 1e-6)

    def _average(self, function: Callable[[np.ndarray], np.ndarray]) -> float:
        """Return the mean of `function` of the distances, over both surfaces."""
        distances = np.r_[self.reference.distances, self.prediction.distances]
        areas = None if self.reference.areas is None else np.r_[self.reference.areas, self.prediction.areas]
        return float(np.average(function(distances), weights=areas))


def compute_surface_distances(
    reference: np.ndarray, prediction: np.ndarray, spacing: tuple[float, ...], kind: SurfaceKind = "area"
) -> SurfaceDistances:
    """Measure the distances between the surfaces of two masks.

    Args:
        reference: A non-empty 3D boolean array.
        prediction: A non-empty boolean array on the same grid.
        spacing: The voxel size in mm along each array axis.
        kind: The definition of the surface.

    Returns:
        The distances in both directions.
    """
    surfaces, areas = [], []
    for mask in reference, prediction:
        if kind == "area":
            codes = _compute_block_codes(mask)
            surfaces.append((codes != 0) & (codes != 255))
            areas.append(_compute_areas_by_code(spacing)[codes[surfaces[-1]]])
        else:
            surfaces.append(_get_boundary_voxels(mask))
    shape = surfaces[0].shape
    indices = [np.flatnonzero(surface) for surface in surfaces]
    points = [np.column_stack(np.unravel_index(index, shape)) * spacing for index in indices]

    def measure_distances(source: int, target: int) -> DirectedDistances:
        # A k-d tree is far smaller than a distance map, and shared points need no query.
        is_apart = ~surfaces[target].ravel()[indices[source]]
        distances = np.zeros(len(is_apart))
        tree = KDTree(points[target], leafsize=32, balanced_tree=False)
        distances[is_apart] = tree.query(points[source][is_apart])[0]
        return DirectedDistances(distances, areas[source] if areas else None)

    return SurfaceDistances(measure_distances(0, 1), measure_distances(1, 0))


def _get_boundary_voxels(mask: np.ndarray) -> np.ndarray:
    """Return the voxels of `mask` that share a face with the background or the image border."""
    padded, inner = np.pad(mask, 1), mask.copy()
    for axis in range(3):
        for neighbor in slice(None, -2), slice(2, None):
            inner &= padded[tuple(neighbor if a == axis else slice(1, -1) for a in range(3))]
    return mask & ~inner
