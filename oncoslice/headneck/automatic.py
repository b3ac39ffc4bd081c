"""Lesion detection with a model that takes no point prompt."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from oncoslice.core.errors import InputError
from oncoslice.headneck.cropping import get_box_corners
from oncoslice.headneck.model_selection import is_unnamed
from oncoslice.headneck.point_prompts import format_point
from oncoslice.imaging.connected_components import label_components
from oncoslice.imaging.geometry import Box, Grid, from_array, get_foreground_points
from oncoslice.imaging.segment import Segment

MIN_LESION_ML = 0.05
MAX_POINT_DISTANCE_MM = 10.0
EXPANSION_MARGIN_MM = 40.0


@dataclass(frozen=True)
class LesionCandidate:
    """A connected component of a tumor label. It `is_truncated` if it reaches the edge of the region."""

    name_prefix: str
    mask: sitk.Image
    volume_ml: float
    is_truncated: bool


def find_candidates(
    labels: sitk.Image, segments: Sequence[Segment], box: Box | None
) -> list[LesionCandidate]:
    """Split the tumor labels of a prediction into connected components.

    Args:
        labels: The predicted label map.
        segments: The segments of `labels` that are tumor.
        box: The region to which the components are clipped, if any.

    Returns:
        The components of at least `MIN_LESION_ML`, largest first.
    """
    array, grid = sitk.GetArrayViewFromImage(labels), Grid.from_image(labels)
    voxel_ml, candidates = float(grid.spacing.prod()) / 1000, []
    inner_box = box and Box(box.center, tuple(np.subtract(box.size, 2 * grid.spacing.max())), box.axes)
    for segment in segments:
        prefix = segment.name[0].upper() + segment.name[1:]
        if is_unnamed(segment):
            prefix = "Lesion" if len(segments) == 1 else f"{prefix}: lesion"
        components, sizes = label_components(array == segment.value)
        for label, slices in enumerate(ndimage.find_objects(components), start=1):
            if sizes[label] * voxel_ml < MIN_LESION_ML:
                continue
            mask, mask_grid, is_truncated = components[slices] == label, grid.crop(slices), False
            if box and inner_box:
                points = mask_grid.to_points(np.argwhere(mask)[:, ::-1])
                mask[mask], is_truncated = box.contains(points), not inner_box.contains(points).all()
            if (volume_ml := int(mask.sum()) * voxel_ml) >= MIN_LESION_ML:
                candidates.append(
                    LesionCandidate(prefix, from_array(mask, mask_grid), volume_ml, is_truncated)
                )
    return sorted(candidates, key=lambda candidate: -candidate.volume_ml)


def expand_box(box: Box, candidates: Sequence[LesionCandidate]) -> Box:
    """Expand a box to contain candidates with a margin of `EXPANSION_MARGIN_MM`.

    Args:
        box: An axis-aligned box.
        candidates: At least one candidate.

    Returns:
        The smallest axis-aligned box that contains `box` and the candidates with their margin.
    """
    points = np.concatenate([get_foreground_points(candidate.mask) for candidate in candidates])
    points = np.concatenate(
        [get_box_corners(box), points - EXPANSION_MARGIN_MM, points + EXPANSION_MARGIN_MM]
    )
    minimum, maximum = points.min(axis=0), points.max(axis=0)
    return Box(tuple(((minimum + maximum) / 2).tolist()), tuple((maximum - minimum).tolist()))


def find_nearest_mask(
    candidates: Sequence[LesionCandidate], model_name: str, point: np.ndarray
) -> sitk.Image:
    """Select the candidate at a point.

    Args:
        candidates: The lesions that the model predicts.
        model_name: The model's name, for the error message.
        point: A point in LPS.

    Returns:
        The mask of the nearest candidate.

    Raises:
        InputError: No candidate is within `MAX_POINT_DISTANCE_MM` of `point`.
    """
    distances = [np.linalg.norm(get_foreground_points(c.mask) - point, axis=1).min() for c in candidates]
    if min(distances, default=np.inf) > MAX_POINT_DISTANCE_MM:
        raise InputError(
            f"{format_point(point)} is in no lesion that '{model_name}' finds. Try the point-guided model."
        )
    return candidates[int(np.argmin(distances))].mask
