"""Preparation of a study, which is identical for prediction and for training.

Reading of a study's scans, with checks of their headers and geometry.
"""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.core.progress import Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.glioma.preop import PreopTumor, find_preop_tumor
from oncoslice.glioma.registration import StudyRegistration
from oncoslice.glioma.request import GliomaRequest
from oncoslice.glioma.scan_checks import (
    check_field_of_view,
    check_header,
    check_reference,
    is_t1_enhanced,
)
from oncoslice.glioma.study import SEQUENCES, TITLES
from oncoslice.imaging.checks import check_mri, check_overlap, check_spacing
from oncoslice.imaging.geometry import get_foreground_points
from oncoslice.imaging.io.read import read_image
from oncoslice.inference.sequence_checks import check_sequences
from oncoslice.inference.sequence_network import score_sequences


def read_scans(
    request: GliomaRequest, warnings: list[TaskWarning], checked_inputs: Collection[str] = ()
) -> dict[str, sitk.Image]:
    """Read the scans of `request`.

    Args:
        request: The request.
        warnings: Receives the readers' warnings.
        checked_inputs: The scans that a prediction depends on, which get stricter checks.

    Returns:
        The scans by input name.

    Raises:
        InputError: If a scan is unreadable, is not an MRI, or has an implausible geometry.
    """
    names = dict.fromkeys(["t1ce", *(name for name in request.provided_inputs if name != "preop_mask")])
    warnings_by_scan = {name: list[TaskWarning]() for name in names}

    def read_scan(name: str) -> sitk.Image:
        image = read_image(getattr(request, name), TITLES[name], warnings_by_scan[name])
        check_mri(image, TITLES[name])
        check_spacing(image, TITLES[name])
        if name in checked_inputs and name.endswith("t1ce"):
            check_header(getattr(request, name), name)
            check_field_of_view(image, TITLES[name])
        return image

    with ThreadPoolExecutor(2) as pool:
        scans = dict(zip(names, pool.map(read_scan, names), strict=True))
    warnings.extend(warning for group in warnings_by_scan.values() for warning in group)
    for name in scans.keys() & SEQUENCES[1:]:
        check_overlap(scans[name], TITLES[name], scans["t1ce"], TITLES["t1ce"])
    return scans


def prepare_study(
    request: GliomaRequest,
    scans: dict[str, sitk.Image],
    progress: Progress,
    warnings: list[TaskWarning],
    checked_inputs: Collection[str] = (),
) -> tuple[StudyRegistration, PreopTumor | None]:
    """Find the brain, register all scans to the T1ce, and measure the pre-op tumor.

    Args:
        request: The request.
        scans: The result of `read_scans`.
        progress: Receives progress updates.
        warnings: Receives warnings.
        checked_inputs: The scans whose sequence and coverage are checked against their voxels.

    Returns:
        The registered scans, without a T1 that shows contrast, and the pre-op tumor if there is one.

    Raises:
        InputError: If a scan fails a check or cannot be registered.
    """
    progress(0, "Finding the brain")
    aligned = StudyRegistration(scans["t1ce"], TITLES["t1ce"], request.options, warnings)
    scores = {}
    if "t1ce" in checked_inputs:
        scores["t1ce"] = check_reference("t1ce", aligned.scans["t1ce"], aligned.brain)
    if request.roi is not None and not request.roi.contains(get_foreground_points(aligned.brain)).any():
        raise InputError("The region of interest contains no brain. Move it over the tumor, or omit it.")
    for index, name in enumerate(name for name in SEQUENCES[1:] if name in scans):
        progress(0.15 + 0.1 * index, f"Aligning the {TITLES[name]}")
        aligned.add_sequence(name, scans[name])
    if scores:
        scores |= score_sequences({k: v for k, v in aligned.scans.items() if k != "t1ce"}, aligned.brain)
        if is_t1_enhanced(scores):
            del scores["t1"], aligned.scans["t1"]
            message = "The scan given as T1 shows contrast enhancement, so it was left out."
            warnings.append(TaskWarning("t1_has_contrast", message))
        check_sequences(scores)
    check_preop = "preop_t1ce" in checked_inputs
    preop = find_preop_tumor(
        request, scans.get("preop_t1ce"), progress.create_subrange(0.45, 0.6), warnings, check_preop
    )
    if preop is not None and "preop_t1ce" in scans:
        progress(0.6, "Aligning the pre-op scan")
        aligned.add_preop(scans["preop_t1ce"], preop.get_core_mask())
        if check_preop and request.preop_mask is not None:
            check_sequences(score_sequences({"preop_t1ce": aligned.scans["preop_t1ce"]}, aligned.brain))
    return aligned, preop
