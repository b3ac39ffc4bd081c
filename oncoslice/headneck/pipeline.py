"""The `headneck` pipeline: read the scans, segment the lesions, and measure them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.core.progress import Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.corrections.clicks import CLICKS_KEY, Click
from oncoslice.headneck import point_prompts, thresholds
from oncoslice.headneck.automatic import LesionCandidate, expand_box, find_candidates, find_nearest_mask
from oncoslice.headneck.correction import correct_lesions
from oncoslice.headneck.cropping import (
    clip_to_box,
    crop_around,
    downsample_ct,
    get_bounding_slices,
    get_box_corners,
    is_empty,
)
from oncoslice.headneck.figures import draw_figures
from oncoslice.headneck.flags import CHECKS_KEY, score_outline
from oncoslice.headneck.lesions import MAX_LESIONS, LesionMap
from oncoslice.headneck.model_selection import get_tumor_segments
from oncoslice.headneck.organs import OrganDetector
from oncoslice.headneck.placeholder import convert_to_placeholder
from oncoslice.headneck.references import REFERENCE_POINTS_KEY
from oncoslice.headneck.report import CT_GRID_KEY, SUL_FACTOR_KEY, build_lesion_report, merge_warnings
from oncoslice.headneck.request import METHODS, ClickRequest, EarlierRun, HeadNeckRequest, Threshold
from oncoslice.headneck.roi import Head, find_brain_uptake, find_head, get_default_roi
from oncoslice.headneck.scans import read_scans
from oncoslice.headneck.structures import (
    INCLUDED_SEGMENTS_KEY,
    classify_structures,
    find_segments,
    format_names,
    is_lesion,
)
from oncoslice.imaging.geometry import Box, Grid, convert_lps_ras, get_foreground_points
from oncoslice.imaging.io.read import MaskSource, read_mask
from oncoslice.imaging.segment import Segment
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.imaging.suv.conversion import SuvConversion
from oncoslice.imaging.suv.patient import compute_sul_factor
from oncoslice.models.model import Model
from oncoslice.results import Result

BY_HAND = "Clicks and manual edits"
POINT_MARGIN_MM = 110.0
"""The margin around the points that a model without point prompts is run on."""


def run_headneck(request: HeadNeckRequest, progress: Progress) -> Result:
    """Segment and measure the lesions of a PET/CT.

    Args:
        request: Scans, prompts and settings.
        progress: Receiver of progress updates.

    Returns:
        A result whose segmentation is on the CT's grid or, without a CT, on the PET's.
    """
    run = _segment_lesions(request, progress)
    result = run.build_result(run.lesions.to_segmentation())
    return convert_to_placeholder(result) if run.settings["method"] == BY_HAND and not run.clicks else result


def run_point_prompt(request: ClickRequest, progress: Progress) -> Result:
    """Segment the lesions at the points of an interactive request.

    Args:
        request: Scans, points and settings.
        progress: Receiver of progress updates.

    Returns:
        A result with a cropped segmentation, or with none if the point is in an earlier lesion's missed part.

    Raises:
        InputError: The points add no lesion.
    """
    run = _segment_lesions(request, progress, request.grid)
    if not run.prompted_segments:
        if request.earlier is not None and run.warnings[-1].code == "point_beside_existing_lesion":
            return Result("", run.warnings[-1])
        raise InputError(str(run.warnings[-1]))
    return run.build_result(run.lesions.to_segmentation(cropped=True))


def _segment_lesions(request: HeadNeckRequest, progress: Progress, grid: Grid | None = None) -> "_LesionRun":
    progress(0, "Reading the scans")
    warnings: list[TaskWarning] = []
    points = np.array(request.points, float).reshape(-1, 3)
    with ThreadPoolExecutor(1) as pool:  # The scans are read while torch is imported.
        scans_future = pool.submit(read_scans, request.pet, request.ct, warnings)
        try:
            model = request.select_model()
        except InputError:
            scans_future.result()  # An error in the scans takes precedence.
            raise
        if model is not None:
            import oncoslice.inference.predictor  # noqa: F401
        pet, ct = scans_future.result()
    grid = grid or Grid.from_image(pet if ct is None else ct)
    run = _LesionRun(request, model, pet, ct, LesionMap(grid), warnings)
    point_prompts.check_inside(points, run.scans)
    point_prompts.check_inside(
        np.reshape([*request.liver_points, *request.blood_pool_points], (-1, 3)), {"PET": pet}
    )
    if request.mask is not None:
        run.add_mask(request.mask)
    if (lesion_count := len(run.lesions.segments) + len(points)) > MAX_LESIONS:
        raise InputError(f"Too many lesions: got {lesion_count}, expected at most {MAX_LESIONS}.")
    if len(points):
        run.segment_at_points(points, model, progress.create_subrange(0.1, 0.85))
    elif model is not None:
        run.detect_lesions(model, progress.create_subrange(0.1, 0.85))
    elif request.mask is None and request.roi and (threshold := request.get_threshold()):
        run.threshold_region(request.roi, threshold)
    elif request.mask is None:
        run.settings = {"method": BY_HAND}
    if run.clicks:
        run.lesions = correct_lesions(run.lesions, request, pet, ct, warnings)
        run.settings[CLICKS_KEY] = [click.to_json() for click in run.clicks]
    progress(0.85, "Measuring")
    return run


def _is_in_brain(candidate: LesionCandidate, head: Head | None) -> bool:
    return head is not None and head.get_fraction_in_brain(candidate.mask) >= 0.5


@dataclass
class _LesionRun:
    """The state of one request, which accumulates lesions, warnings and settings."""

    request: HeadNeckRequest
    model: Model | None
    pet: sitk.Image
    ct: sitk.Image | None
    lesions: LesionMap
    warnings: list[TaskWarning]
    settings: dict[str, Any] = field(default_factory=lambda: {"method": "Given mask"})
    prompted_segments: list[Segment] = field(default_factory=list)

    @property
    def scans(self) -> dict[str, sitk.Image]:
        return {"PET": self.pet} | ({} if self.ct is None else {"CT": self.ct})

    @property
    def clicks(self) -> list[Click]:
        return self.request.corrections.list_clicks()

    @cached_property
    def organs(self) -> OrganDetector | None:
        return None if self.ct is None else OrganDetector(self.pet, self.ct)

    def add_mask(self, source: MaskSource) -> None:
        request, (scan_name, scan) = self.request, list(self.scans.items())[-1]
        segmentation = read_mask(source, "The mask", self.warnings, like=scan, keep_overlaps=True)
        if (count := len(segmentation.segments)) > MAX_LESIONS:
            raise InputError(f"The mask has {count} distinct values, so it is a scan, not a label map.")
        masks = dict(segmentation.iterate_masks())
        retained, lesions = self._select_structures(masks)
        roi = None if len(request.points) else request.roi
        self.settings |= {"box_lps": asdict(roi)} if roi else {}
        is_volume_of_interest = request.threshold and not len(request.points) and request.earlier is None
        if threshold := request.get_threshold() if is_volume_of_interest else None:
            self.settings["method"] = f"{threshold} in the given mask"
        for segment in retained:
            mask = masks[segment]
            if mask is not None and self.lesions.grid.contains(get_foreground_points(mask)).mean() < 0.95:
                raise InputError(
                    f"'{segment.name}' lies outside the {scan_name}. Check that it was drawn on it."
                )
            if threshold and mask is not None and segment in lesions:
                mask = thresholds.threshold_mask(self.pet, clip_to_box(mask, roi), threshold)
                if mask is None:
                    message = f"No voxel of {segment.name} reaches {threshold}, so it is empty."
                    self.warnings.append(TaskWarning("threshold_not_reached", message))
            self.lesions.add_existing(mask, segment, segment in lesions, roi)

    def _select_structures(self, masks: dict[Segment, sitk.Image | None]) -> tuple[list[Segment], ...]:
        """Return the segments to retain in the result, and the subset that counts as lesions."""
        request, segments = self.request, list(masks)
        if request.segments:
            return (find_segments(segments, request.segments),) * 2
        if request.earlier is not None:  # The mask is the user's edit, so every segment is retained.
            return segments, [
                s for s in segments if is_lesion(s, request.earlier.settings.get(INCLUDED_SEGMENTS_KEY, ()))
            ]
        kinds = classify_structures(segments)
        retained = [segment for segment in segments if kinds[segment] != "other"]
        lesions = [segment for segment in retained if kinds[segment] == "lesion"]
        if names := format_names([s for s in segments if kinds[s] == "other" and masks[s] is not None]):
            if not retained and not len(request.points):
                raise InputError(
                    f"No structure of the mask is a lesion by its name or type: {names}. "
                    "Select those to measure with --segment NAME."
                )
            message = f"Not counted as lesions: {names}. To count a structure, select its segment by name."
            self.warnings.append(TaskWarning("structures_excluded", message))
        return retained, lesions if lesions or len(request.points) else retained

    def segment_at_points(self, points: np.ndarray, model: Model | None, progress: Progress) -> None:
        request, roi, threshold = self.request, self.request.roi, self.request.get_threshold()
        self.settings = {
            **({"box_lps": asdict(roi)} if roi else {}),
            "method": str(threshold or METHODS["model"]),
            "points_ras": convert_lps_ras(points).round(2).tolist(),
        }
        segmenter: point_prompts.PointSegmenter
        if model is None:
            assert threshold is not None
            segmenter = partial(thresholds.segment_by_threshold, self.pet, threshold=threshold, roi=roi)
        elif model.card.needs_point:
            from oncoslice.headneck.point_model import create_inference_plan, segment_at_point

            assert self.ct is not None
            plan = create_inference_plan(model, request.options)
            self.settings |= plan.get_settings()
            segmenter = partial(segment_at_point, plan, self.pet, downsample_ct(self.ct))
        else:
            minimum, maximum = points.min(axis=0), points.max(axis=0)
            box = roi or Box(tuple((minimum + maximum) / 2), tuple(maximum - minimum + 2 * POINT_MARGIN_MM))
            candidates = self._predict_candidates(model, box, progress.create_subrange(0, 0.9))
            segmenter = partial(find_nearest_mask, candidates, model.card.name)
            progress = progress.create_subrange(0.9, 1)
        previous_count = len(self.lesions.segments)
        find_organ = self.organs.find_organ if self.organs else partial(find_brain_uptake, self.pet)
        self.warnings += point_prompts.add_prompted_lesions(
            self.lesions,
            points,
            segmenter,
            self.pet,
            roi,
            None if request.include_organs else find_organ,
            progress,
            request.parse_roles()[0],
        )
        self.prompted_segments = self.lesions.segments[previous_count:]

    def threshold_region(self, box: Box, threshold: Threshold) -> None:
        self.settings = {"method": str(threshold), "box_lps": asdict(box)}
        pet = self._crop_scans(box)["pet"]
        mask = thresholds.threshold_mask(self.pet, clip_to_box(sitk.Or(pet > 0, 1), box), threshold)
        if mask is not None:
            self._add_candidates(
                find_candidates(mask, [Segment.from_value(1, "Lesion")], box), find_head(self.pet)
            )

    def detect_lesions(self, model: Model, progress: Progress) -> None:
        head, request = find_head(self.pet), self.request
        box = request.roi or (None if request.whole_scan else get_default_roi(self.pet, head))
        self.settings = {"method": METHODS["model"]}
        warning_count = len(self.warnings)
        while True:
            candidates = self._predict_candidates(model, box, progress)
            truncated = [item for item in candidates if item.is_truncated and not _is_in_brain(item, head)]
            if box is None or request.roi or not truncated:
                break
            # The default region must not cut a lesion. Each iteration expands it, and the scan is finite.
            box = expand_box(box, truncated)
            del self.warnings[warning_count:]
        self.settings["box_lps"] = asdict(box) if box else None
        self._add_candidates(candidates, head)

    def _add_candidates(self, all_candidates: list[LesionCandidate], head: Head | None) -> None:
        request, candidates, brain_ml = self.request, [], 0.0
        for candidate in all_candidates:
            if request.include_organs or not _is_in_brain(candidate, head):
                candidates.append(candidate)
            else:
                brain_ml += candidate.volume_ml
        if brain_ml:
            message = f"{brain_ml:.1f} mL that lie in the brain's uptake were excluded."
            self.warnings.append(TaskWarning("brain_uptake_excluded", message))
        if len(candidates) > MAX_LESIONS:
            message = f"Only the {MAX_LESIONS} largest of {len(candidates)} lesions were kept."
            self.warnings.append(TaskWarning("too_many_lesions", message))
        for candidate in candidates[:MAX_LESIONS]:
            if (
                segment := self.lesions.add(candidate.mask, candidate.name_prefix)
            ) and candidate.is_truncated:
                message = f"{segment.name} reaches the edge of the searched region. Enlarge the region."
                self.warnings.append(TaskWarning("lesion_truncated", message))

    def _crop_scans(self, box: Box | None) -> dict[str, sitk.Image]:
        scans = {name.lower(): scan for name, scan in self.scans.items()}
        if box is None:
            return scans
        corners = get_box_corners(box)
        if any(is_empty(get_bounding_slices(Grid.from_image(scan), corners)) for scan in scans.values()):
            raise InputError("The region lies outside the scans.")
        return {modality: crop_around(scan, corners) for modality, scan in scans.items()}

    def _predict_candidates(self, model: Model, box: Box | None, progress: Progress) -> list[LesionCandidate]:
        from oncoslice.inference.predictor import segment_images

        tumor_segments = get_tumor_segments(model.card, self.request.labels)
        scans = self._crop_scans(box)
        images = {item.name: scans[item.modality] for item in model.card.inputs}
        prediction = segment_images(model, images, self.request.options, progress)
        self.settings |= prediction.settings
        self.warnings += prediction.warnings
        return find_candidates(prediction.segmentation.labels, tumor_segments, box)

    def build_result(self, segmentation: Segmentation) -> Result:
        earlier, conversion = self.request.earlier, SuvConversion.from_image(self.pet)
        segmentation = replace(segmentation, segments=self._apply_named_roles(segmentation.segments))
        settings = self._collect_measurement_settings(segmentation, earlier.settings if earlier else {})
        is_edited = bool(self.clicks or (earlier and earlier.edited))
        result = build_lesion_report(segmentation, self.pet, is_edited, settings)
        result.settings = self.settings | {"suv": conversion.method if conversion else "taken as SUVbw"}
        result.model = self.model.card.get_provenance() if self.model else None
        result.warnings = self.warnings + result.warnings
        if earlier is not None:
            self._merge_provenance(earlier, result)
        result.settings |= settings
        if self.request.with_figures:
            box = result.settings.get("box_lps")
            result.figures = draw_figures(self.pet, self.ct, result, box and Box(**box))
        return result

    def _apply_named_roles(self, segments: tuple[Segment, ...]) -> tuple[Segment, ...]:
        named_roles = self.request.parse_roles()[1]
        roles = {s: role for name, role in named_roles.items() for s in find_segments(segments, [name])}
        return tuple(
            segment.with_role(roles[segment]) if segment in roles else segment for segment in segments
        )

    def _collect_measurement_settings(
        self, segmentation: Segmentation, earlier: dict[str, Any]
    ) -> dict[str, Any]:
        """Return the settings that `build_lesion_report` reads. Those of `earlier` are the defaults."""
        request, grid, agreements = self.request, self.lesions.grid, self.lesions.fold_agreements
        body = request.patient_weight, request.patient_height, request.patient_sex
        sul_factor = compute_sul_factor(SuvConversion.from_image(self.pet), *body)
        if any(body) and sul_factor is None:
            message = "SUL was not computed: it needs the patient's sex, and a plausible height and weight."
            self.warnings.append(TaskWarning("sul_not_measured", message, "info"))
        factors = (sul_factor, earlier.get(SUL_FACTOR_KEY))[:: 1 if any(body) else -1]
        checks = [
            score_outline(self.pet, mask, agreements[segment.value])
            for segment, mask in (segmentation.iterate_masks() if agreements else ())
            if mask is not None and segment.value in agreements
        ]
        settings = {
            SUL_FACTOR_KEY: factors[0] or factors[1],
            REFERENCE_POINTS_KEY: self._locate_references(earlier.get(REFERENCE_POINTS_KEY, {})),
            CHECKS_KEY: [*earlier.get(CHECKS_KEY, ()), *checks],
            CT_GRID_KEY: earlier.get(CT_GRID_KEY)
            or (None if self.ct is None else {"size": list(grid.size), "affine_lps": grid.affine.tolist()}),
            INCLUDED_SEGMENTS_KEY: self.lesions.included_names,
        }
        return {key: value for key, value in settings.items() if value}

    def _locate_references(self, earlier: dict[str, Any]) -> dict[str, list[float] | None]:
        """Return the center in RAS of each reference: the request's, else the earlier one, else the CT's."""
        centers, organs = dict(earlier), self.organs
        for organ, points, locate in (
            ("liver", self.request.liver_points, OrganDetector.locate_liver),
            ("blood_pool", self.request.blood_pool_points, OrganDetector.locate_blood_pool),
        ):
            if len(points) or organ not in centers:
                point = np.array(points[-1]) if len(points) else locate(organs) if organs else None
                centers[organ] = None if point is None else convert_lps_ras(point).round(1).tolist()
        return centers

    def _merge_provenance(self, earlier: EarlierRun, result: Result) -> None:
        """Keep the model and settings of `earlier`, and report new lesions that used another method."""
        method, model = result.settings["method"], result.model or {}
        if (method, model.get("name")) != (earlier.settings.get("method"), (earlier.model or {}).get("name")):
            source = f"'{model['name']}', validated on: {model['validated_on']}" if model else f"{method}."
            for segment in self.prompted_segments:
                message = f"{segment.name} was outlined by {source}"
                result.warnings.append(TaskWarning("lesion_method_differs", message, "info"))
        points = earlier.settings.get("points_ras", []) + result.settings.get("points_ras", [])
        result.model = earlier.model
        result.settings = earlier.settings | ({"points_ras": points} if points else {})
        result.warnings = merge_warnings(earlier.warnings, result.warnings)
