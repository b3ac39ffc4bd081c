"""The prior study of a follow-up: its registration to the current one, and its segmentation."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from oncoslice.core.errors import InputError
from oncoslice.core.progress import Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.glioma.compartments import ENHANCING, ENHANCING_LABEL, SEGMENTS
from oncoslice.glioma.followup.change import align_prior_image
from oncoslice.glioma.intensities import normalize_brain
from oncoslice.glioma.masks import read_user_mask
from oncoslice.glioma.prediction import predict_compartments
from oncoslice.glioma.preparation import prepare_study, read_scans
from oncoslice.glioma.registration import StudyRegistration
from oncoslice.glioma.request import GliomaRequest
from oncoslice.glioma.scan_checks import read_scan_header
from oncoslice.glioma.study import PRIOR_TITLE
from oncoslice.imaging.geometry import Grid, from_array, get_bounding_box, resample
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.models.selection import get_model_stage

MIN_CHANGE, MIN_CHANGE_FRACTION = 0.15, 0.35
"""A voxel has changed if its normalized intensities differ by this, and by this fraction of the higher."""
SMOOTHING_MM = 0.8


@dataclass(frozen=True)
class PriorStudy:
    """The prior T1ce and its segmentation, on their own grid."""

    scan: sitk.Image
    segmentation: Segmentation
    to_prior: np.ndarray
    """The rigid 4 x 4 matrix from current to prior LPS points."""
    record: dict[str, Any]
    """See `StudyRecord.prior`."""


def load_prior_study(
    request: GliomaRequest, aligned: StudyRegistration, progress: Progress, warnings: list[TaskWarning]
) -> PriorStudy | None:
    """Read the prior study, register it, and segment it unless it has a mask.

    Args:
        request: The request.
        aligned: The current study.
        progress: Receives progress updates.
        warnings: Receives warnings.

    Returns:
        The prior study, or `None` if `request` has no `prior_t1ce`.

    Raises:
        InputError: A prior input is unusable, is not of this patient, or is later than the T1ce.
    """
    prior, notes = request.create_prior_request(), list[TaskWarning]()
    if prior is None:
        return None
    record: dict[str, Any] = {"source": "user", "model": None, "inputs_used": []}
    record["interval_days"] = _get_interval_days(prior.t1ce, request.t1ce)
    try:
        scans = read_scans(prior, notes, prior.checked_inputs)
        segmentation = read_user_mask(prior, scans["t1ce"], notes)
        if segmentation is None:
            own, _ = prepare_study(
                prior, scans, progress.create_subrange(0, 0.4), notes, prior.checked_inputs
            )
            model = replace(prior, t1=prior.t1 if "t1" in own.scans else None).select_model()
            assert model is not None
            predicted = predict_compartments(
                model,
                own,
                get_model_stage(prior.stage),
                prior.options,
                progress.create_subrange(0.4, 0.8),
                notes,
            )
            labels = resample(predicted.segmentation.labels, scans["t1ce"], labels=True)
            segmentation = Segmentation(labels, predicted.segmentation.segments)
            record |= {"source": "model", "model": model.card.name, "inputs_used": predicted.inputs_used}
    except InputError as error:
        raise InputError(f"Prior study: {error}") from error
    warnings += [note.with_message(f"Prior study: {note}") for note in notes]
    progress(0.8, f"Aligning the {PRIOR_TITLE}")
    transform = aligned.estimate_transform("prior_t1ce", scans["t1ce"]) or sitk.Transform()
    origin, *axes = np.array([transform.TransformPoint(point) for point in np.eye(4, 3, -1).tolist()])
    to_prior = Grid.from_axes((), (axes - origin).T, origin).affine.round(6)
    return PriorStudy(scans["t1ce"], segmentation, to_prior, record | {"transform": to_prior.tolist()})


def harmonize_prediction(
    predicted: Segmentation,
    other: Segmentation,
    aligned: StudyRegistration,
    prior: PriorStudy,
    is_prior: bool,
) -> Segmentation:
    """Copy the other time point's decision on enhancing tumor wherever the two scans look alike.

    A model's outline varies between acquisitions of one anatomy, which would otherwise count as change.

    Args:
        predicted: The prediction to correct.
        other: The segmentation of the other time point.
        aligned: The current study.
        prior: The prior study.
        is_prior: Whether `predicted` is the prior time point's.

    Returns:
        The corrected prediction, on its own grid.
    """
    if not all(SEGMENTS[ENHANCING] in segmentation.segments for segmentation in (predicted, other)):
        return predicted
    to_other = np.linalg.inv(prior.to_prior) if is_prior else prior.to_prior
    labels = sitk.GetArrayFromImage(predicted.labels)
    expected = sitk.GetArrayFromImage(
        align_prior_image(other.labels, predicted.labels, to_other, labels=True)
    )
    differs = (labels == ENHANCING_LABEL) != (expected == ENHANCING_LABEL)
    if (box := get_bounding_box(differs)) is None:
        return predicted
    is_unchanged, grid = _find_unchanged_voxels(aligned, prior), Grid.from_image(predicted.labels).crop(box)
    is_unchanged = align_prior_image(is_unchanged, grid, to_other if is_prior else np.eye(4), labels=True)
    expected = expected[box] * np.isin(expected[box], [segment.value for segment in predicted.segments])
    np.copyto(labels[box], expected, "unsafe", differs[box] & (sitk.GetArrayViewFromImage(is_unchanged) > 0))
    return Segmentation(from_array(labels, predicted.labels), predicted.segments)


def _find_unchanged_voxels(aligned: StudyRegistration, prior: PriorStudy) -> sitk.Image:
    """Return the mask, on the working grid, of the voxels that are equally bright in both T1ce scans."""
    scans = aligned.scans["t1ce"], align_prior_image(prior.scan, aligned.brain, prior.to_prior)
    sigmas = SMOOTHING_MM / np.array(aligned.brain.GetSpacing()[::-1])
    after, before = (
        ndimage.gaussian_filter(
            sitk.GetArrayFromImage(normalize_brain(s, aligned.brain)), sigmas, truncate=2.5
        )
        for s in scans
    )
    tolerance = np.maximum(MIN_CHANGE, MIN_CHANGE_FRACTION * np.maximum(after, before))
    return from_array(np.abs(after - before) < tolerance, aligned.brain)


def _get_interval_days(prior: Any, current: Any) -> int | None:
    """Return the days between the study dates of two DICOM scans."""
    before, after = (header.date if header else None for header in map(read_scan_header, (prior, current)))
    if before is None or after is None:
        return None
    if before > after:
        raise InputError(f"The {PRIOR_TITLE} is {(before - after).days} days later than the T1ce. Swap them.")
    return int((after - before).days)
