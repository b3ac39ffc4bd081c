"""Add and remove clicks on lesions."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning
from oncoslice.corrections.change import OutlineState, find_change
from oncoslice.corrections.clicks import Click
from oncoslice.corrections.corrector import apply_clicks
from oncoslice.corrections.masks import (
    SegmentEdit,
    combine_masks,
    contains_point,
    crop_to_masks,
    rasterize_masks,
)
from oncoslice.corrections.scans import GuideScans
from oncoslice.headneck.cropping import downsample_ct
from oncoslice.headneck.lesions import MAX_LESIONS, LesionMap, create_lesion_segment
from oncoslice.headneck.point_prompts import check_inside
from oncoslice.headneck.request import HeadNeckRequest
from oncoslice.headneck.structures import is_lesion
from oncoslice.imaging.segment import Segment


@dataclass(frozen=True)
class LesionCorrector:
    """Corrects lesions, and leaves other structures as they are. `pet` is in SUVbw."""

    pet: sitk.Image
    ct: sitk.Image | None
    included_names: Collection[str] = ()
    """The names of the segments that count as lesions although their names or types say otherwise."""

    def find_edits(self, state: OutlineState, click: Click) -> list[SegmentEdit]:
        """Find the edits of one click.

        Args:
            state: The segmentation and its history.
            click: The click.

        Returns:
            For an add click, the extension of the lesion that the change touches most, or else a new
            lesion. For a remove click, the reduction of each lesion that contains it.

        Raises:
            InputError: `click` is outside the PET, or there would be too many lesions.
        """
        point = state.snap_point(click.point)
        check_inside(np.array([click.point]), {"PET": self.pet})
        lesions = {s: mask for s, mask in state.masks.items() if is_lesion(s, self.included_names)}
        if not click.is_add:
            lesions = {segment: mask for segment, mask in lesions.items() if contains_point(mask, point)}
        scans = GuideScans("uptake", self.pet, None if self.ct is None else downsample_ct(self.ct))
        if (change := find_change(scans, list(lesions.values()), state, click)) is None:
            return []
        if not click.is_add:
            parts = {
                s: combine_masks(mask, change, np.logical_and, state.grid) for s, mask in lesions.items()
            }
            return [SegmentEdit(segment, part, False) for segment, part in parts.items() if part is not None]
        crop = crop_to_masks(state.grid, [change], margin=1)
        neighborhood = ndimage.maximum_filter(rasterize_masks([change], crop), 3)
        contacts = {
            s: np.count_nonzero(neighborhood & rasterize_masks([m], crop)) for s, m in lesions.items()
        }
        if any(contacts.values()):
            return [SegmentEdit(max(contacts, key=contacts.__getitem__), change, True)]
        return [SegmentEdit(_select_free_segment(state), change, True)]


def _select_free_segment(state: OutlineState) -> Segment:
    """Return an empty segment with a default name, which is created if there is none."""
    by_name = {segment.name: segment for segment in state.masks}
    for number in range(1, MAX_LESIONS + 1):
        segment = by_name.get(create_lesion_segment(number).name)
        if segment is not None and state.masks[segment] is None:
            return segment
    if len(state.masks) >= MAX_LESIONS:
        raise InputError(f"Too many lesions: expected at most {MAX_LESIONS}.")
    candidates = map(create_lesion_segment, count(len(state.masks) + 1))
    segment = next(segment for segment in candidates if segment.name not in by_name)
    return replace(segment, value=max((s.value for s in state.masks), default=0) + 1)


def correct_lesions(
    lesions: LesionMap,
    request: HeadNeckRequest,
    pet: sitk.Image,
    ct: sitk.Image | None,
    warnings: list[TaskWarning],
) -> LesionMap:
    """Apply a request's add and remove points.

    Args:
        lesions: The lesions of the request's mask, points or model.
        request: The request.
        pet: The PET in SUVbw.
        ct: The CT, if any.
        warnings: Receives a warning for each point that changes nothing.

    Returns:
        The corrected lesions.

    Raises:
        InputError: A point is outside the scans or the region.
    """
    masks = dict(lesions.to_segmentation(cropped=True).iterate_masks()) if lesions.segments else {}
    corrector = LesionCorrector(pet, None if ct is None else downsample_ct(ct), lesions.included_names)
    state = OutlineState(lesions.grid, masks, roi=request.roi)
    corrected = LesionMap(lesions.grid)
    for segment, mask in apply_clicks(
        corrector, state, request.corrections.list_clicks(), warnings
    ).masks.items():
        corrected.add_existing(mask, segment, is_lesion(segment, lesions.included_names))
        if mask is masks.get(segment) and segment.value in lesions.fold_agreements:
            corrected.fold_agreements[segment.value] = lesions.fold_agreements[segment.value]
    return corrected
