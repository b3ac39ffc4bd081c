"""Inference with an adapted model: volumes, largest axial diameters, and agreement with a reference."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from oncoslice.adaptation.request import ApplyRequest
from oncoslice.core.progress import Progress
from oncoslice.evaluation.metrics import get_occupied_box, label_lesions
from oncoslice.evaluation.request import AgreementRequest, Scoring
from oncoslice.imaging.diameters import measure_axial_diameters
from oncoslice.imaging.geometry import Grid, from_array
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.inference.request import SegmentRequest
from oncoslice.models.store import open_model
from oncoslice.results import Cell, EditedResult, Result, Table

METRICS = {"dice": "Dice", "assd_mm": "ASSD (mm)", "continuity": "Slice continuity"}


def run_adapted_model(request: ApplyRequest, progress: Progress) -> Result:
    """Segment and measure one scan.

    Args:
        request: The model, the scan and an optional reference mask.
        progress: Receives the progress.

    Returns:
        The segmentation and its measurements, with the agreement if there is a reference.
    """
    segment_request = SegmentRequest(request.model, {"": request.image}, request.options)
    result = segment_request.run(progress.create_subrange(0, 0.9))
    assert result.segmentation is not None
    measured = _measure_segmentation(result.segmentation)
    result.finding, result.measurements, result.tables = (
        measured.finding,
        measured.measurements,
        measured.tables,
    )
    if request.reference is not None:
        outputs, labels = open_model(request.model).card.outputs, request.reference_labels
        # The segments of nested outputs are not their structures, so the prediction needs the labels too.
        scoring = Scoring(labels, labels if outputs.kind == "regions" and len(outputs.values) > 1 else {})
        agreement_request = AgreementRequest(request.reference, result.segmentation, scoring)
        agreement = agreement_request.run(progress.create_subrange(0.9, 1))
        targets = agreement.measurements["targets"]
        rows: list[tuple[Cell, ...]] = [
            (name, *(None if scores[key] is None else round(scores[key], 3) for key in METRICS))
            for name, scores in targets.items()
        ]
        result.finding += f" {agreement.finding}"
        result.measurements["agreement"] = targets
        result.tables["agreement"] = Table("Against the reference", ("Structure", *METRICS.values()), rows)
        result.warnings += agreement.warnings
    return result


def remeasure_result(edit: EditedResult) -> Result:
    """Measure an edited segmentation.

    Args:
        edit: Edited result, of which only the segmentation is used.

    Returns:
        A result with the new measurements.
    """
    return _measure_segmentation(edit.segmentation)


def _measure_segmentation(segmentation: Segmentation) -> Result:
    labels, grid = sitk.GetArrayViewFromImage(segmentation.labels), Grid.from_image(segmentation.labels)
    volumes = segmentation.compute_volumes_ml()
    rows = [
        (s.name, round(volumes[s.value], 3), round(measure_axial_diameter(labels == s.value, grid), 1))
        for s in segmentation.segments
    ]
    texts = [f"{name}: {ml:.1f} mL, {mm:.0f} mm across" if ml else f"{name}: none" for name, ml, mm in rows]
    columns = ("Segment", "Volume (mL)", "Largest axial diameter (mm)")
    return Result(
        title="CrossModaUDA",
        finding=f"Found {'; '.join(texts) or 'nothing'}.",
        measurements={
            "volumes_ml": {name: ml for name, ml, _ in rows},
            "largest_axial_diameter_mm": {name: mm for name, _, mm in rows},
        },
        tables={"measurements": Table("Measurements", columns, list(rows))},
    )


def measure_axial_diameter(mask: np.ndarray, grid: Grid) -> float:
    """Measure the largest diameter of any one lesion, between pixel edges.

    Args:
        mask: The (z, y, x) mask.
        grid: Its geometry. The image plane that is nearest to axial is used.

    Returns:
        The diameter in millimeters, or 0 for an empty mask.
    """
    box = get_occupied_box(mask)
    lesions, _ = label_lesions(mask[box])
    masks = (
        from_array(lesions[slices] == number, grid.crop(box).crop(slices))
        for number, slices in enumerate(ndimage.find_objects(lesions), start=1)
    )
    return max((measure_axial_diameters(lesion)[0] for lesion in masks), default=0.0)
