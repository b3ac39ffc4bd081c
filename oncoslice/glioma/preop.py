"""Measurement of the pre-operative tumor, from the user's mask or from a prediction."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from oncoslice.core.progress import Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.glioma.compartments import (
    CORE_LABEL,
    FLAIR_LABEL,
    SEGMENTS,
)
from oncoslice.glioma.masks import check_tumor_size, convert_mask_labels, measure_preop_tumor
from oncoslice.glioma.model_selection import select_glioma_model
from oncoslice.glioma.prediction import predict_compartments
from oncoslice.glioma.registration import StudyRegistration
from oncoslice.glioma.request import GliomaRequest
from oncoslice.glioma.scan_checks import check_reference
from oncoslice.glioma.study import TITLES, WHOLE_MASK
from oncoslice.imaging.geometry import from_array, resample
from oncoslice.imaging.io.read import read_mask
from oncoslice.imaging.segmentation import Segmentation, resample_mask_to_scan
from oncoslice.inference.sequence_checks import check_sequences


@dataclass(frozen=True)
class PreopTumor:
    """The tumor on the grid of its own scan, because deformable registration changes its volume."""

    segmentation: Segmentation
    label: int
    """The label value that `volume_ml` measures."""
    volume_ml: float
    compartments: str

    def get_core_mask(self) -> sitk.Image:
        """Return the union of enhancing tumor and necrosis, which is the target of the resection."""
        labels, values = self.segmentation.labels, (self.label, CORE_LABEL, SEGMENTS["tumor_core"].value)
        return from_array(np.isin(sitk.GetArrayViewFromImage(labels), values), labels)


def find_preop_tumor(
    request: GliomaRequest,
    scan: sitk.Image | None,
    progress: Progress,
    warnings: list[TaskWarning],
    check_scan: bool,
) -> PreopTumor | None:
    """Measure the pre-op tumor from `request.preop_mask`, or else by segmenting `scan`.

    Args:
        request: The request.
        scan: The pre-op T1ce, if there is one.
        progress: Receives progress updates.
        warnings: Receives warnings.
        check_scan: Whether to check the sequence and coverage of `scan` before segmenting it.

    Returns:
        The tumor, or `None` without a pre-op mask or scan.

    Raises:
        InputError: If the mask is not a plausible tumor or `scan` fails a check.
    """
    name = TITLES["preop_mask"]
    if request.preop_mask is not None:
        mask = read_mask(request.preop_mask, name, warnings, like=scan, keep_overlaps=True)
        tumor, is_binary = convert_mask_labels(mask, "preop", name, warnings), len(mask.segments) == 1
        check_tumor_size(tumor, name)
        if scan is not None:
            resample_mask_to_scan(tumor, name, scan, TITLES["preop_t1ce"])
        compartments = WHOLE_MASK if is_binary else "Enhancing tumor only, from the user's mask"
        return PreopTumor(tumor, *measure_preop_tumor(tumor, is_binary, name), compartments)
    if scan is None:
        return None
    model = select_glioma_model("preop", ["t1ce"])
    aligned = StudyRegistration(scan, TITLES["preop_t1ce"], request.options, warnings)
    if check_scan:
        check_sequences({"preop_t1ce": check_reference("preop_t1ce", aligned.scans["t1ce"], aligned.brain)})
    predicted = predict_compartments(model, aligned, "preop", request.options, progress, []).segmentation
    # Without a FLAIR, that compartment is only an estimate.
    labels = resample(sitk.ChangeLabel(predicted.labels, {FLAIR_LABEL: 0}), scan, labels=True)
    tumor = Segmentation(labels, tuple(s for s in predicted.segments if s.value != FLAIR_LABEL))
    compartments = f"Enhancing tumor only, segmented by {model.card.name}"
    return PreopTumor(tumor, *measure_preop_tumor(tumor, False, name), compartments)
