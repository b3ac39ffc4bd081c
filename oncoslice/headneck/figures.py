"""Report figures: fused PET/CT slices through the lesions, and maximum-intensity projections."""

import math

import numpy as np
import SimpleITK as sitk

from oncoslice.imaging.geometry import Box, Grid, from_array, get_foreground_points, resample
from oncoslice.imaging.segment import Segment
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.reports.overlay import PLANES, SliceView, draw_overlay_figure
from oncoslice.results import Figure, Result

CT_WINDOW = (-160.0, 240.0)
MAX_SHOWN_LESIONS = 4
PROJECTION_PIXELS = 240
REGION_SEGMENT = Segment(256, "Searched region", (0.3, 0.45, 1.0))


def draw_figures(pet: sitk.Image, ct: sitk.Image | None, result: Result, box: Box | None) -> list[Figure]:
    """Draw the figures of a result.

    Args:
        pet: The PET in SUVbw.
        ct: The CT in Hounsfield units, or `None` to show the PET alone.
        result: The segmentation and its measurements.
        box: The searched region to show in the projections, if any.

    Returns:
        The fused slices and the projections.
    """
    segmentation = result.segmentation
    assert segmentation is not None
    max_suv = float(min(max(math.ceil(result.measurements["total"]["suv_max"] or 0), 5), 15))
    lesion_labels = {lesion["label"] for lesion in result.measurements["lesions"]}
    lesions = [
        (segment, get_foreground_points(mask))
        for segment, mask in segmentation.iterate_masks()
        if mask is not None and segment.value in lesion_labels
    ]
    lesions.sort(key=lambda lesion: -len(lesion[1]))
    rows = []
    for segment, points in lesions[:MAX_SHOWN_LESIONS]:
        center = points[np.square(points - points.mean(axis=0)).sum(axis=1).argmin()]
        rows.append((f"{segment.name}, ", center, max(1.7 * float(np.ptp(points, axis=0).max()), 140.0)))
    default_center = (
        box.center if box else Grid.from_image(segmentation.labels).get_corners().mean(axis=0).tolist()
    )
    background, window = (pet, (0.0, max_suv)) if ct is None else (ct, CT_WINDOW)
    heat = None if ct is None else (pet, max_suv)
    fused_views = [
        [
            SliceView(background, segmentation, plane, center, name + plane, center, size, window, heat)
            for plane in PLANES
        ]
        for name, center, size in rows or [("", default_center, 250.0)]
    ]
    subject = f"the {MAX_SHOWN_LESIONS} largest lesions" if len(lesions) > len(rows) else "each lesion"
    scans = f"PET (red to white: SUV 0 to {max_suv:g}) on CT" if heat else f"PET (white: SUV {max_suv:g})"
    fused_caption = scans + f", through {subject}" * bool(lesions)
    projection_caption = f"Maximum-intensity projections of the PET (black: SUV {max_suv:g})"
    return [
        draw_overlay_figure(fused_views, fused_caption),
        draw_overlay_figure([_create_projection_views(pet, lesions, box, max_suv)], projection_caption),
    ]


def _create_projection_views(
    pet: sitk.Image, lesions: list[tuple[Segment, np.ndarray]], box: Box | None, max_suv: float
) -> list[SliceView]:
    corners = Grid.from_image(pet).get_corners()
    center, extent = corners.mean(axis=0), float(np.ptp(corners, axis=0).max())
    spacing = max(extent / PROJECTION_PIXELS, 0.6 * min(pet.GetSpacing()))
    grid = Grid.from_points(corners, [spacing] * 3)
    suv, views = sitk.GetArrayFromImage(resample(pet, grid)), []
    for plane, axis in ("coronal", 1), ("sagittal", 0):
        affine, size = grid.affine.copy(), list(grid.size)
        affine[axis, 3], size[axis] = center[axis], 1
        plane_grid = Grid(tuple(size), affine)
        labels = np.zeros(plane_grid.size[::-1], np.uint16)
        if box is not None:
            points = plane_grid.to_points(np.moveaxis(np.indices(labels.shape)[::-1], 0, -1))
            points[..., axis] = box.center[axis]
            labels[box.contains(points)] = REGION_SEGMENT.value
        for segment, points in lesions:
            indices = np.rint(plane_grid.to_indices(points)).astype(int).clip(0, np.subtract(size, 1))
            labels[tuple(indices.T[::-1])] = segment.value
        segments = (*(segment for segment, _ in lesions), *([REGION_SEGMENT] if box else []))
        radii = [int(length > 1) for length in size]
        overlay = Segmentation(
            sitk.GrayscaleMorphologicalClosing(from_array(labels, plane_grid), radii), segments
        )
        projection = from_array(max_suv - suv.max(axis=2 - axis, keepdims=True), plane_grid)
        margins = [PROJECTION_PIXELS // 2 * radius for radius in radii]
        projection = sitk.ConstantPad(projection, margins, margins, max_suv)
        views.append(SliceView(projection, overlay, plane, center, plane, center, extent, (0, max_suv)))
    return views
