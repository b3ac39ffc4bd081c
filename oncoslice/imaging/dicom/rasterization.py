"""Converts between the pixels of a slice and polygons, and assembles slices into a layered mask.

A vertex is (column, row), and pixel centers have integer coordinates.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import SimpleITK as sitk

from oncoslice.imaging.geometry import Grid, from_array, get_bounding_box
from oncoslice.imaging.io.seg_nrrd import with_segments
from oncoslice.imaging.limits import check_segments, check_size
from oncoslice.imaging.segment import Segment

CONTOUR_LEVEL = 0.52
"""Slightly inside the pixel edges, so that a reader that rounds vertices selects the same pixels."""
CHANNEL_SHIFT = 0.2
"""Offset of a hole's connecting channel from the pixel centers, on which readers would disagree."""


def trace_contours(mask: np.ndarray) -> list[np.ndarray]:
    """Trace the contours of a slice along its pixel edges.

    Args:
        mask: A 2D boolean array.

    Returns:
        A polygon for each connected component. Holes are joined to it by a channel of zero width, because not
        all readers support nested contours.
    """
    from contourpy import contour_generator

    if (box := get_bounding_box(mask)) is None:
        return []
    generator = contour_generator(z=np.pad(mask[box], 1).astype(float), fill_type="OuterOffset")
    polygons = []
    for points, offsets in zip(*generator.filled(CONTOUR_LEVEL, 2), strict=True):
        outer, *holes = (np.round(ring[:-1], 6) for ring in np.split(points, offsets[1:-1]))
        for hole in sorted(holes, key=lambda ring: ring[:, 0].min()):
            outer = _join_hole(outer, hole)
        polygons.append(_remove_collinear_vertices(outer) + np.array([box[1].start - 1, box[0].start - 1]))
    return polygons


def _join_hole(outer: np.ndarray, hole: np.ndarray) -> np.ndarray:
    hole = np.roll(hole, -hole[:, 0].argmin(), axis=0)
    x, y = hole[0]
    index = int(np.where((outer[:, 1] == y) & (outer[:, 0] < x), outer[:, 0], -1).argmax())
    channel = np.array([[np.ceil(outer[index, 0]), y + CHANNEL_SHIFT], [np.floor(x), y + CHANNEL_SHIFT]])
    return np.vstack([outer[: index + 1], channel, hole, hole[:1], channel[::-1], outer[index:]])


def _remove_collinear_vertices(ring: np.ndarray) -> np.ndarray:
    """Return `ring` without repeated vertices and those within a straight edge."""
    ring = ring[(ring != np.roll(ring, 1, axis=0)).any(axis=1)]
    before, after = ring - np.roll(ring, 1, axis=0), np.roll(ring, -1, axis=0) - ring
    return np.asarray(ring[np.abs(before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0]) > 1e-9])


def fill_polygons(polygons: Sequence[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Rasterize polygons by the even-odd rule, so that a nested polygon is a hole.

    Args:
        polygons: At least one array of vertices.
        shape: The row and column count.

    Returns:
        A boolean array that is true where a pixel's center is inside.
    """
    rows, columns = shape
    # Rounding snaps vertices that miss a row of pixel centers only by the file's precision.
    starts = np.round(np.vstack(polygons), 3)
    ends = np.round(np.vstack([np.roll(polygon, -1, axis=0) for polygon in polygons]), 3)
    upward = (starts[:, 1] < ends[:, 1])[:, None]
    low, high = np.where(upward, starts, ends), np.where(upward, ends, starts)
    first, stop = (np.ceil(np.clip(end[:, 1], 0, rows)).astype(int) for end in (low, high))
    counts = stop - first
    edge = np.repeat(np.arange(len(counts)), counts)
    row = first[edge] + np.arange(len(edge)) - (np.cumsum(counts) - counts)[edge]
    (x0, y0), (x1, y1) = low[edge].T, high[edge].T
    column = np.ceil(np.clip(x0 + (row - y0) / (y1 - y0) * (x1 - x0), 0, columns)).astype(int)
    crossings = np.zeros((rows, columns + 1), bool)
    np.logical_xor.at(crossings, (row, column), True)
    return np.logical_xor.accumulate(crossings[:, :-1], axis=1)


Slices = Iterable[tuple[int, np.ndarray]]
"""The index and boolean mask of each slice that a segment occupies."""


def rasterize_segments(
    segments: Sequence[Segment], slices: Iterable[Slices], grid: Grid, name: str
) -> sitk.Image:
    """Assemble a mask, with each segment on the first layer in which it overlaps no other.

    Args:
        segments: The segments.
        slices: The slices of each segment.
        grid: The grid of the mask.
        name: The name of the input in messages.

    Returns:
        A label image with one component for each layer, and the segments as metadata.

    Raises:
        InputError: The segment count or the voxel count exceeds its limit.
    """
    check_segments(len(segments), name)
    check_size(grid.size, name)
    dtype = np.min_scalar_type(max((segment.value for segment in segments), default=0))
    layers, layer_indices = [np.zeros(grid.size[::-1], dtype)], []
    for segment, segment_slices in zip(segments, map(list, slices), strict=True):
        is_occupied = [any(layer[k][mask].any() for k, mask in segment_slices) for layer in layers]
        layer_indices.append([*is_occupied, False].index(False))
        if layer_indices[-1] == len(layers):
            check_size((*grid.size, len(layers) + 1), f"{name}, with its overlapping segments,")
            layers.append(np.zeros(grid.size[::-1], dtype))
        for k, mask in segment_slices:
            layers[layer_indices[-1]][k][mask] = segment.value
    voxels = layers[0] if len(layers) == 1 else np.stack(layers, axis=-1)
    return with_segments(from_array(voxels, grid), segments, layer_indices)


def assign_slices(positions: np.ndarray, count: int, max_distance: float) -> list[list[int]]:
    """Assign each slice of a grid to the nearest plane.

    Args:
        positions: The fractional slice index of each plane.
        count: The number of slices.
        max_distance: Slices that are farther from every plane are not assigned.

    Returns:
        The slice indices of each plane.
    """
    slice_indices: list[list[int]] = [[] for _ in positions]
    for k in range(count if len(positions) else 0):
        nearest = int(np.abs(positions - k + 0.01).argmin())  # Ties go to the lower plane, despite rounding.
        if abs(positions[nearest] - k) <= max_distance + 1e-3:
            slice_indices[nearest].append(k)
    return slice_indices


def group_planes(depths: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Group nearly equal depths into planes.

    Args:
        depths: Positions along the slice normal.
        tolerance: The largest gap within one plane.

    Returns:
        The sorted depths of the planes, and the plane index of each of `depths`.
    """
    ordered = np.sort(depths)
    planes = ordered[np.diff(ordered, prepend=-np.inf) > tolerance]
    return planes, np.searchsorted(planes, depths, side="right") - 1
