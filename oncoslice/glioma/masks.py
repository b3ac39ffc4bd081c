"""Interpretation and validation of a user's mask."""

import numpy as np
import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning
from oncoslice.glioma.compartments import CAVITY, COMPARTMENTS, ENHANCING, FLAIR, SEGMENTS
from oncoslice.glioma.request import GliomaRequest, Stage
from oncoslice.imaging.checks import check_spacing
from oncoslice.imaging.geometry import from_array, resample
from oncoslice.imaging.io.read import read_mask
from oncoslice.imaging.segmentation import Segmentation, resample_mask_to_scan
from oncoslice.models.vocabulary import classify_label_name

EXPECTED_NAMES = ", ".join(f"'{segment.name}'" for segment in COMPARTMENTS.values())
MAX_SEGMENTS = 32
MAX_TUMOR_ML = 600.0
"""The largest gliomas measure about 400 mL with their edema; a brain measures over 1000 mL."""
ENCLOSING = ("whole_tumor", "tumor", FLAIR, "tumor_core")
"""Compartments that enclose others, outermost first. An overlapping voxel goes to the inner one."""


def convert_mask_labels(
    mask: Segmentation, stage: Stage, name: str, warnings: list[TaskWarning]
) -> Segmentation:
    """Convert the labels of a user's mask to those of `SEGMENTS`.

    Args:
        mask: The mask as it was read.
        stage: Determines the meaning of an unnamed label 4.
        name: The mask's name in messages.
        warnings: Receives warnings.

    Returns:
        A segmentation with one segment for each compartment that `mask` lists.

    Raises:
        InputError: If the meaning of the labels is ambiguous.
    """
    meanings = _infer_meanings(mask, stage, name, warnings)
    labels = mask.labels
    if len(meanings) < len(mask.segments) or any(
        SEGMENTS[key].value != value for value, key in meanings.items()
    ):
        table = np.zeros(2**16, np.uint8)
        table[list(meanings)] = [SEGMENTS[key].value for key in meanings.values()]
        labels = from_array(table[sitk.GetArrayViewFromImage(labels)], labels)
    if mask.overlapping:
        labels = _resolve_overlaps(mask, meanings, name, warnings)
    listed_keys = {*meanings.values()} or {ENHANCING}
    return Segmentation(labels, tuple(segment for key, segment in SEGMENTS.items() if key in listed_keys))


def check_tumor_size(mask: Segmentation, name: str) -> None:
    """Check that the compartments of a mask can be a tumor, unlike those of a brain mask.

    Args:
        mask: Segmentation to check.
        name: Name of the mask in error messages.

    Raises:
        InputError: The spacing is invalid, or the total volume exceeds `MAX_TUMOR_ML`.
    """
    check_spacing(mask.labels, name)
    if (volume_ml := sum(mask.compute_volumes_ml().values())) > MAX_TUMOR_ML:
        raise InputError(
            f"{name} covers {volume_ml:.0f} mL, which is too large for a tumor (limit: {MAX_TUMOR_ML:.0f} "
            "mL). It may be a brain mask."
        )


def read_user_mask(
    request: GliomaRequest, t1ce: sitk.Image, warnings: list[TaskWarning]
) -> Segmentation | None:
    """Read `request.mask`, and convert it to the label values of `SEGMENTS`.

    Args:
        request: Request with the mask and the stage.
        t1ce: Scan whose grid the mask is resampled to.
        warnings: List to which warnings are appended.

    Returns:
        The mask on the grid of `t1ce`, or `None` if `request.mask` is not set.

    Raises:
        InputError: The mask is unreadable or invalid.
    """
    if request.mask is None:
        return None
    mask = read_mask(request.mask, "The mask", warnings, like=t1ce, keep_overlaps=True)
    mask = convert_mask_labels(mask, request.stage, "The mask", warnings)
    if request.earlier is None:
        check_tumor_size(mask, "The mask")
    return resample_mask_to_scan(mask, "The mask", t1ce, "the T1ce")


def measure_preop_tumor(tumor: Segmentation, is_binary: bool, name: str) -> tuple[int, float]:
    """Measure the part of a pre-op segmentation that the extent of resection refers to.

    Args:
        tumor: Has the label values of `SEGMENTS`.
        is_binary: Whether it came from a mask with one label, which is counted whole.
        name: Its name in messages.

    Returns:
        The counted label value, and its volume in mL.

    Raises:
        InputError: If `tumor` has neither enhancing tumor nor one undivided tumor segment.
    """
    segment = SEGMENTS[ENHANCING]
    if (
        is_binary
        and len(tumor.segments) == 1
        and tumor.segments[0] not in (SEGMENTS[FLAIR], SEGMENTS[CAVITY])
    ):
        segment = tumor.segments[0]
    if segment not in tumor.segments:
        names = ", ".join(other.name for other in tumor.segments)
        raise InputError(f"{name} has no segment named '{segment.name}': it contains only {names}.")
    return segment.value, round(tumor.compute_volumes_ml()[segment.value], 6)


def _resolve_overlaps(
    mask: Segmentation, meanings: dict[int, str], name: str, warnings: list[TaskWarning]
) -> sitk.Image:
    """Assign each voxel to one compartment. Other structures are ignored."""
    structures = [
        (meanings[segment.value], sitk.GetArrayFromImage(resample(image, mask.labels, labels=True)) > 0)
        for segment, image in mask.iterate_masks()
        if image is not None and segment.value in meanings
    ]
    ranks = {key: rank for rank, key in enumerate(ENCLOSING)}
    structures.sort(key=lambda item: (ranks.get(item[0], len(ranks)), -np.count_nonzero(item[1])))
    labels = np.zeros(mask.labels.GetSize()[::-1], np.uint8)
    for key, inside in structures:
        segment = SEGMENTS[key]
        for other in SEGMENTS.values():
            if other != segment and (labels[inside] == other.value).any():
                message = f"Voxels in both '{segment.name}' and '{other.name}' were counted as the former."
                warnings.append(
                    TaskWarning("segments_overlap", f"{name}: segments overlap. {message}", "info")
                )
        labels[inside] = segment.value
    return from_array(labels, mask.labels)


def _infer_meanings(
    mask: Segmentation, stage: Stage, name: str, warnings: list[TaskWarning]
) -> dict[int, str]:
    if len(mask.segments) > MAX_SEGMENTS:
        raise InputError(f"{name} has {len(mask.segments)} distinct values, so it is a scan and not a mask.")
    named = {s.value: meaning for s in mask.segments if (meaning := classify_label_name(s.name))}
    values = {segment.value for segment in mask.segments}
    is_unnamed = all(segment.name == f"Label {segment.value}" for segment in mask.segments)
    if len(values) <= 1 and not (is_unnamed and values & {2, 4}):
        # The only segment of a binary mask is enhancing tumor, unless it is named as another compartment.
        return {
            value: ENHANCING if named.get(value, "tumor") == "tumor" else named[value] for value in values
        }
    if named:
        if ENHANCING not in named.values():
            named = {value: ENHANCING if key == "tumor" else key for value, key in named.items()}
        volumes_ml = mask.compute_volumes_ml()
        for s in mask.segments:
            if s.value not in named and volumes_ml[s.value]:
                message = f"the segment '{s.name}' is not counted, as its name is none of {EXPECTED_NAMES}."
                warnings.append(TaskWarning("segment_not_counted", f"{name}: {message}"))
        return named
    meanings = {segment.value: key for key, segment in COMPARTMENTS.items()}
    if is_unnamed and stage == "preop" and values <= {1, 2, 4} and 4 in values:
        meanings[4] = ENHANCING  # BraTS 2021. Before surgery, 4 cannot be the cavity.
    elif values == {4}:
        raise InputError(
            f"{name} has only label 4, which is the cavity in BraTS 2024 but enhancing tumor in BraTS 2021. "
            f"Store enhancing tumor as 1, or name the segment one of {EXPECTED_NAMES}."
        )
    elif not (is_unnamed and (3 in values or values == {2}) and values <= meanings.keys()):
        raise InputError(
            f"{name} has several labels ({', '.join(s.name for s in mask.segments)}), and it is not clear "
            f"which is enhancing tumor. Provide a mask of that alone, or name the segments {EXPECTED_NAMES}."
        )
    meanings = {value: key for value, key in meanings.items() if value in values}
    mapping = ", ".join(f"{value} as {SEGMENTS[key].name}" for value, key in meanings.items())
    message = f"{name} has no segment names. Its labels were read as in BraTS: {mapping}."
    warnings.append(TaskWarning("brats_labels_assumed", message, "info"))
    return meanings
