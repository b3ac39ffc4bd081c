"""The GlioSeg pipeline, from request to result."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.core.progress import SILENT, Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.corrections.clicks import CLICKS_KEY
from oncoslice.glioma.cavity import has_resection_cavity
from oncoslice.glioma.combination import predict_combined
from oncoslice.glioma.compartments import CAVITY, CAVITY_LABEL, ENHANCING, ENHANCING_LABEL, FLAIR_LABEL
from oncoslice.glioma.correction import GliomaCorrector, correct_segmentation
from oncoslice.glioma.figures import draw_result
from oncoslice.glioma.followup.change import create_change_maps
from oncoslice.glioma.followup.prior import PriorStudy, harmonize_prediction, load_prior_study
from oncoslice.glioma.location.registration import register_to_atlas
from oncoslice.glioma.masks import read_user_mask
from oncoslice.glioma.measurements import (
    compute_volumes,
    describe_components,
    measure_segmentation,
    restore_study,
)
from oncoslice.glioma.model_selection import select_glioma_model, suggest_catalog_model
from oncoslice.glioma.prediction import GliomaPrediction, predict_compartments
from oncoslice.glioma.preop import PreopTumor
from oncoslice.glioma.preparation import prepare_study, read_scans
from oncoslice.glioma.registration import StudyRegistration
from oncoslice.glioma.request import GliomaRequest
from oncoslice.glioma.resection import is_surgery_evident
from oncoslice.glioma.scan_checks import find_brain_problem, is_described_as_preop
from oncoslice.glioma.study import PRIOR_SEGMENTATION, StudyRecord
from oncoslice.glioma.uncertainty import (
    BLOOD_ML,
    HIDDEN_TUMOR_ML,
    compute_agreement,
    compute_range,
    compute_volume_bounds,
)
from oncoslice.imaging.geometry import Box, from_array, get_foreground_points, is_same_grid, resample
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.models.selection import get_model_stage
from oncoslice.models.store import BUNDLED_DIRECTORY, open_model
from oncoslice.results import Result

MAX_MAP_VOXEL_COUNT = 2**27
"""For a larger T1ce, the float32 probability map stays on the model's grid, which saves gigabytes."""


def run_glioma(request: GliomaRequest, progress: Progress) -> Result:
    """Segment and measure a study.

    Args:
        request: The inputs and options.
        progress: Receives progress updates.

    Returns:
        The result, on the grid of `request.t1ce`.

    Raises:
        InputError: If an input is unreadable, fails a check or cannot be registered.
        ModelError: If the model cannot be run.
    """
    warnings: list[TaskWarning] = []
    model = request.select_model()
    checked_inputs = request.checked_inputs
    if not request.check_scans and request.earlier is None:
        message = "The scans' sequences and coverage were not checked."
        warnings.append(TaskWarning("scan_checks_skipped", message, "info"))
    progress(0.02, "Reading the scans")
    scans = read_scans(request, warnings, checked_inputs)
    user_mask = read_user_mask(request, scans["t1ce"], warnings)
    prepared = 0.7 if request.prior_t1ce is None else 0.3
    aligned, preop = prepare_study(
        request, scans, progress.create_subrange(0.1, prepared), warnings, checked_inputs
    )
    prior = load_prior_study(request, aligned, progress.create_subrange(prepared, 0.7), warnings)
    atlas = register_to_atlas(aligned.scans["t1ce"], aligned.brain)
    if "t1" in scans and "t1" not in aligned.scans:
        request = replace(request, t1=None)
        try:
            model = request.select_model()
        except InputError as error:
            raise InputError(f"The scan given as T1 shows contrast enhancement. {error}") from error
    study = StudyRecord(
        stage=request.stage,
        source="user",
        inputs_given=request.provided_inputs,
        inputs_used=[],
        preop_volume_ml=preop.volume_ml if preop else None,
        preop_compartments=preop.compartments if preop else None,
        midline_r_mm=round(-float(aligned.center[0]), 1),
        preparation=aligned.record,
        notes=warnings,
        prior=prior.record if prior else None,
        atlas=atlas.to_json() if atlas else None,
    )
    provenance, settings, maps = None, {}, dict[str, sitk.Image]()
    if model is None:
        assert user_mask is not None
        segmentation = user_mask
        if request.earlier is None:
            _reject_duplicate_mask(user_mask, preop)
            segmentation, study = _restrict_segmentation(user_mask, study, request.roi)
        if request.stage == "postop" and request.earlier is None and _needs_cavity(study, segmentation):
            study = replace(study, cavity_detected=_has_cavity(_predict_site(aligned, request), aligned))
    else:
        predicted = predict_combined(
            [
                model,
                *(select_glioma_model(request.stage, request.model_inputs, m) for m in request.added_models),
            ],
            aligned,
            get_model_stage(request.stage),
            request.options,
            progress.create_subrange(0.7, 0.95),
            warnings,
        )
        if prior and request.prior_mask is not None:
            corrected = harmonize_prediction(
                predicted.segmentation, prior.segmentation, aligned, prior, False
            )
            predicted = replace(predicted, segmentation=corrected)
        card, provenance, settings = model.card, model.card.get_provenance(), predicted.settings
        study = replace(study, source="model", inputs_used=predicted.inputs_used, model=card.name)
        study = replace(study, validated_on=card.validated_on, starter=card.starter)
        segmentation, study, maps = _assess_prediction(predicted, study, aligned, request, scans["t1ce"])
        if card.starter and (entry := suggest_catalog_model(request.stage, request.model_inputs)):
            message = "A published model, trained on real post-operative scans, fits these inputs"
            command = f"oncoslice models install {entry.name}"
            warnings.append(TaskWarning("published_model_available", f"{message}: `{command}`.", "info"))
    if study.cavity_detected and "t1ce" in checked_inputs and is_described_as_preop(request.t1ce):
        study = replace(study, cavity_detected=False)
        message = "The DICOM study is described as pre-operative, so a cavity is no evidence of surgery."
        study.notes.append(TaskWarning("preop_study_description", message))
    if earlier := request.earlier:
        preop_ml = preop.volume_ml if preop and request.preop_mask is not None else None
        restored = restore_study(earlier.measurements, segmentation, preop_ml, earlier.edited)
        study = replace(restored, atlas=restored.atlas or study.atlas)
        provenance, settings = earlier.model, earlier.settings
    elif request.roi is not None:
        warnings.append(TaskWarning("roi_applied", "Only the region of interest was measured.", "info"))
    if request.corrections.list_clicks() or request.refine_segment:
        corrector = GliomaCorrector(aligned.scans, aligned.brain)
        segmentation, clicks = correct_segmentation(segmentation, request, corrector, study.notes)
        settings = settings | {CLICKS_KEY: [click.to_json() for click in clicks]}
        study = replace(study, source="edited") if clicks and study.source == "model" else study

    progress(0.95, "Measuring")
    extras = {"preop_segmentation": preop.segmentation} if preop else {}
    if prior:
        extras[PRIOR_SEGMENTATION] = _finish_prior_segmentation(prior, segmentation, aligned, request)
    result = measure_segmentation(segmentation, study, extras.get(PRIOR_SEGMENTATION))
    result.model, result.settings, result.maps = provenance, {**settings, "stage": request.stage}, maps
    result.extra_segmentations = extras
    result.maps |= create_change_maps(result, scans["t1ce"])
    result.figures = draw_result(
        aligned.scans, result, scans.get("preop_t1ce"), prior.scan if prior else None
    )
    if request.keep_aligned:
        result.maps |= {f"aligned_{name}": scan for name, scan in aligned.scans.items() if name != "t1ce"}
        result.maps["brain_mask"] = aligned.brain
    return result


def _finish_prior_segmentation(
    prior: PriorStudy, current: Segmentation, aligned: StudyRegistration, request: GliomaRequest
) -> Segmentation:
    """Return the prior segmentation, harmonized with `current` if it is predicted, and within the region."""
    segmentation = prior.segmentation
    if request.prior_mask is None:
        segmentation = harmonize_prediction(segmentation, current, aligned, prior, True)
    if (roi := request.roi) is None:
        return segmentation
    rotation, shift = prior.to_prior[:3, :3], prior.to_prior[:3, 3]
    axes = np.reshape(roi.axes, (3, 3)) @ rotation.T
    roi = Box(tuple(rotation @ roi.center + shift), roi.size, tuple(axes.ravel()))
    return Segmentation(_apply_roi(segmentation.labels, roi), segmentation.segments)


def _assess_prediction(
    predicted: GliomaPrediction,
    study: StudyRecord,
    aligned: StudyRegistration,
    request: GliomaRequest,
    t1ce: sitk.Image,
) -> tuple[Segmentation, StudyRecord, dict[str, sitk.Image]]:
    """Return the segmentation on the grid of `t1ce`, `study` with its uncertainty, and the result's maps."""

    def restrict_array(array: np.ndarray) -> np.ndarray:
        if request.roi is None:
            return array
        return sitk.GetArrayFromImage(_apply_roi(from_array(array, aligned.brain), request.roi))

    def create_image(array: np.ndarray) -> sitk.Image:
        return resample(from_array(array, aligned.brain), t1ce, labels=True)

    labels = sitk.GetArrayViewFromImage(predicted.segmentation.labels)
    segmentation = Segmentation(create_image(labels), predicted.segmentation.segments)
    segmentation, study = _restrict_segmentation(segmentation, study, request.roi)
    volumes, maps, omitted_ml = compute_volumes(segmentation), {}, 0.0
    probabilities = {value: restrict_array(array) for value, array in predicted.probabilities.items()}
    if (probability := probabilities.get(ENHANCING_LABEL)) is not None:
        image = from_array(probability.round(2).clip(0, 1), aligned.brain)
        is_large = t1ce.GetNumberOfPixels() > MAX_MAP_VOXEL_COUNT
        maps["enhancing_probability"] = image if is_large else resample(image, t1ce, labels=True)
    site = (
        _predict_site(aligned, request)
        if study.stage == "postop" and not predicted.enhancement
        else predicted
    )
    if study.stage == "postop":
        study = replace(study, cavity_detected=_has_cavity(site, aligned))
    if study.stage == "postop" and site and site.enhancement and volumes[ENHANCING] is not None:
        mask = restrict_array(site.enhancement.find_unexplained(labels == ENHANCING_LABEL, site.has_flair))
        components = describe_components(mask, aligned.brain, study, site.enhancement.values)
        study = replace(study, unexplained_components=components)
        omitted_ml = sum(component["volume_ml"] for component in components)
        if components:
            maps["unexplained_enhancement"] = create_image(mask)
        if site.enhancement.is_faint:
            message = "The vessels enhance only faintly, so enhancing tumor may be invisible on the T1ce."
            study.notes.append(TaskWarning("faint_contrast", message))
    if study.stage == "postop":
        is_visible = "t1" in aligned.scans and site and site.enhancement and not site.enhancement.is_faint
        omitted_ml += study.uncounted_ml + (0 if is_visible else HIDDEN_TUMOR_ML)
    blood_ml = BLOOD_ML if study.stage == "postop" and "t1" not in study.inputs_used else 0
    bounds = compute_volume_bounds(probabilities, volumes, float(np.prod(aligned.brain.GetSpacing())) / 1000)
    study = replace(study, predicted_volumes_ml=volumes, predicted_cavity_ml=volumes[CAVITY])
    ranges = {key: compute_range(key, pair, blood_ml, omitted_ml) for key, pair in bounds.items()}
    agreement = compute_agreement(bounds) if probabilities else None
    return segmentation, replace(study, predicted_ranges_ml=ranges, outline_agreement=agreement), maps


def _needs_cavity(study: StudyRecord, mask: Segmentation) -> bool:
    """Return whether the user's `mask` is insufficient evidence of surgery by itself."""
    volumes = mask.compute_volumes_ml()
    study = replace(study, cavity_detected=False)
    return not is_surgery_evident(study, volumes.get(ENHANCING_LABEL, 0), volumes.get(CAVITY_LABEL))


def _predict_site(aligned: StudyRegistration, request: GliomaRequest) -> GliomaPrediction | None:
    """Locate the resection site with the bundled model, for a mask or a model that has no cavity label."""
    if find_brain_problem(aligned.brain):
        return None
    starter = open_model(str(BUNDLED_DIRECTORY / "glioma-starter"))
    return predict_compartments(starter, aligned, "postop", request.options, SILENT, [], request.mask is None)


def _has_cavity(site: GliomaPrediction | None, aligned: StudyRegistration) -> bool:
    return site is not None and has_resection_cavity(site.segmentation.labels, aligned.scans, aligned.brain)


def _reject_duplicate_mask(mask: Segmentation, preop: PreopTumor | None) -> None:
    if preop and preop.volume_ml and is_same_grid(mask.labels, preop.segmentation.labels):
        first, second = (sitk.GetArrayViewFromImage(s.labels) > 0 for s in (mask, preop.segmentation))
        if np.array_equal(first, second) and compute_volumes(mask)[ENHANCING] == preop.volume_ml:
            raise InputError("The mask and the pre-op mask are the same mask. Each time point needs its own.")


def _restrict_segmentation(
    whole: Segmentation, study: StudyRecord, roi: Box | None
) -> tuple[Segmentation, StudyRecord]:
    """Return the part of `whole` within `roi`, and `study` with a record of what that excludes."""
    if roi is None:
        return whole, study
    part = Segmentation(_apply_roi(whole.labels, roi), whole.segments)
    before, after = (segmentation.compute_volumes_ml() for segmentation in (whole, part))
    misses_site = sum(after[v] - before[v] / 2 for v in before if v != FLAIR_LABEL) < 0
    excluded_ml = round(before.get(ENHANCING_LABEL, 0) - after.get(ENHANCING_LABEL, 0), 6)
    return part, replace(study, roi_excluded_ml=excluded_ml, roi_misses_site=misses_site)


def _apply_roi(image: sitk.Image, roi: Box) -> sitk.Image:
    array = sitk.GetArrayFromImage(image)
    array[array != 0] *= roi.contains(get_foreground_points(image))
    return from_array(array, image)
