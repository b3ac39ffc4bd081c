"""Add and remove clicks on a glioma's compartments. Slicer imports this module, so torch is deferred."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning
from oncoslice.corrections.change import OutlineState, find_change
from oncoslice.corrections.clicks import Click
from oncoslice.corrections.corrector import apply_clicks
from oncoslice.corrections.masks import (
    Masks,
    SegmentEdit,
    combine_masks,
    contains_point,
    create_cropped_mask,
    crop_to_masks,
    rasterize_masks,
)
from oncoslice.corrections.scans import GuideScans
from oncoslice.glioma.compartments import CAVITY, CORE, ENHANCING, FLAIR, SEGMENTS
from oncoslice.glioma.request import GliomaRequest, Stage
from oncoslice.imaging.geometry import Grid, from_array
from oncoslice.imaging.segment import Segment
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.models.vocabulary import classify_label_name

UNDIVIDED = ("tumor_core", "tumor", "whole_tumor")
"""The labels of models that do not divide the tumor."""
OUTER = (FLAIR, "whole_tumor")
"""The compartments that surround the others."""


def select_compartment(name: str | None, segments: Collection[Segment], stage: Stage) -> str:
    """Select the compartment that clicks correct.

    Args:
        name: A compartment's name, key or synonym. By default, the enhancing tumor or, if `segments` do not
            divide the tumor, the undivided one.
        segments: The segmentation's segments.
        stage: The stage of the study.

    Returns:
        A key of `SEGMENTS`.

    Raises:
        InputError: `name` is not a compartment of this stage and segmentation.
    """
    present = {classify_label_name(segment.name) for segment in segments}
    if not name:
        return next((key for key in (ENHANCING, *UNDIVIDED) if key in present), ENHANCING)
    valid = [ENHANCING, CORE, FLAIR, *([] if stage == "preop" else [CAVITY])]
    valid += [key for key in UNDIVIDED if key in present]
    if (key := name if name in SEGMENTS else classify_label_name(name)) not in valid:
        expected = ", ".join(f"'{SEGMENTS[item].name}'" for item in valid)
        raise InputError(f"Invalid segment to refine '{name}': expected one of {expected}.")
    return str(key)


@dataclass(frozen=True)
class GliomaCorrector:
    """Corrects one compartment for each click. `scans` are registered, by input name."""

    scans: Mapping[str, sitk.Image]
    brain: sitk.Image

    def find_edits(self, state: OutlineState, click: Click) -> list[SegmentEdit]:
        """Find the edits of one click.

        Args:
            state: The segmentation and its history. Segments are matched by name.
            click: The click, whose `structure` is a key of `SEGMENTS`.

        Returns:
            The edits. Added voxels leave their compartment, and removed tumor core joins the nearest one.
        """
        key, point = click.structure, state.snap_point(click.point)
        own = {s: mask for s, mask in state.masks.items() if classify_label_name(s.name) == key}
        others = {s: mask for s, mask in state.masks.items() if s not in own and mask is not None}
        outline = list(own.values())
        if key in OUTER and not any(contains_point(mask, point) for mask in others.values()):
            outline += others.values()  # The network knows the whole lesion, not its outer shell.
        if (change := find_change(self._select_scans(key, point), outline, state, click)) is None:
            return []
        sources = others if click.is_add else own
        parts = {s: combine_masks(mask, change, np.logical_and, state.grid) for s, mask in sources.items()}
        edits = [SegmentEdit(segment, part, False) for segment, part in parts.items() if part is not None]
        if click.is_add:
            return [*edits, SegmentEdit(next(iter(own), SEGMENTS[key]), change, True)]
        return (
            edits
            if key in (*OUTER, CAVITY)
            else edits + _assign_to_neighbors(change, own, others, state.grid)
        )

    def select_inputs(self, key: str) -> "GliomaCorrector":
        """Omit the scans that a compartment does not need, as each click sends them to the worker.

        Args:
            key: A key of `SEGMENTS`.

        Returns:
            A corrector for that compartment.
        """
        guides = self._select_scans(key, np.zeros(3))
        used = [guides.primary, guides.secondary]
        return replace(
            self, scans={k: scan for k, scan in self.scans.items() if any(scan is s for s in used)}
        )

    def _select_scans(self, key: str, point: np.ndarray) -> GuideScans:
        t1ce, fluid_scan = self.scans["t1ce"], self.scans.get("flair", self.scans.get("t2"))
        # The network learned from skull-stripped scans, but a click may be on tumor that `brain` omits.
        brain = self.brain if contains_point(self.brain, point) else None
        if key in OUTER and fluid_scan is not None:
            return GuideScans("hyperintense", fluid_scan, t1ce, brain)
        if key in (*OUTER, CORE, CAVITY):
            return GuideScans("hypointense", t1ce, self.scans.get("flair"), brain)
        return GuideScans("enhancing", t1ce, self.scans.get("t1"), brain)


def _assign_to_neighbors(change: sitk.Image, own: Masks, others: Masks, grid: Grid) -> list[SegmentEdit]:
    """Give each voxel of `change` to the nearest of `others` or the background, so that no hole remains."""
    crop = crop_to_masks(grid, [change], margin=3)
    labels, voxels = np.zeros(crop.size[::-1], int), rasterize_masks([change], crop)
    is_excluded = rasterize_masks(own.values(), crop)
    for index, (segment, mask) in enumerate(others.items(), 1):
        labels[rasterize_masks([mask], crop)] = index
        if classify_label_name(segment.name) == ENHANCING:  # Only an add click enlarges it.
            is_excluded |= labels == index
    if is_excluded.all():
        return []
    nearest = ndimage.distance_transform_edt(is_excluded, crop.spacing[::-1], False, True)
    labels = labels[tuple(nearest)] * voxels
    parts = {segment: create_cropped_mask(labels == index, crop) for index, segment in enumerate(others, 1)}
    return [SegmentEdit(segment, part, True) for segment, part in parts.items() if part is not None]


def prepare_corrector(request: GliomaRequest) -> GliomaCorrector:
    """Register a study's scans for interactive clicks, as a run does.

    Args:
        request: A request with the scans of one time point.

    Returns:
        The corrector.

    Raises:
        InputError: A scan is unreadable or cannot be registered.
    """
    from oncoslice.core.progress import SILENT
    from oncoslice.glioma.preparation import prepare_study, read_scans
    from oncoslice.glioma.scan_checks import is_t1_enhanced
    from oncoslice.inference.sequence_network import score_sequences

    aligned, _ = prepare_study(request, read_scans(request, []), SILENT, [])
    if "t1" in aligned.scans and is_t1_enhanced(score_sequences(aligned.scans, aligned.brain)):
        del aligned.scans["t1"]
    return GliomaCorrector(aligned.scans, aligned.brain)


def correct_segmentation(
    segmentation: Segmentation,
    request: GliomaRequest,
    corrector: GliomaCorrector,
    warnings: list[TaskWarning],
) -> tuple[Segmentation, tuple[Click, ...]]:
    """Apply a request's add and remove points.

    Args:
        segmentation: The prediction or the user's mask, with the label values of `SEGMENTS`.
        request: The request.
        corrector: The corrector for the request's scans.
        warnings: Receives a warning for each point that changes nothing.

    Returns:
        The corrected segmentation, and the clicks.

    Raises:
        InputError: A point is outside the T1ce or the region, or the segment to refine is invalid.
    """
    key = select_compartment(request.refine_segment, segmentation.segments, request.stage)
    grid = Grid.from_image(segmentation.labels)
    state = OutlineState(grid, dict(segmentation.iterate_masks()), roi=request.roi)
    state = apply_clicks(corrector, state, request.corrections.list_clicks(key), warnings)
    labels = np.zeros(grid.size[::-1], np.uint8)
    for segment, mask in state.masks.items():
        labels[rasterize_masks([mask], grid)] = segment.value
    segments = tuple(sorted(state.masks, key=lambda segment: segment.value))
    return Segmentation(from_array(labels, segmentation.labels), segments), state.clicks
