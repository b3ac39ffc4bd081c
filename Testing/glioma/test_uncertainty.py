"""Ranges and borderline results, before and after edits."""

import json

import numpy as np
import pytest
import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning
from oncoslice.glioma.compartments import COMPARTMENTS
from oncoslice.glioma.measurements import measure_segmentation, remeasure_segmentation
from oncoslice.glioma.study import StudyRecord
from oncoslice.glioma.uncertainty import compute_volume_bounds
from oncoslice.imaging.segmentation import Segmentation

UNEXPLAINED = [{"volume_ml": 0.8, "center_ras_mm": [-5.0, -5.0, 0.0], "side": "left"}]


def create_segmentation(enhancing_ml, keys=COMPARTMENTS):
    labels = 3 * (np.arange(30**3) < round(1000 * enhancing_ml)).astype(np.uint8).reshape(30, 30, 30)
    return Segmentation(sitk.GetImageFromArray(labels), tuple(COMPARTMENTS[key] for key in keys))


def measure_prediction(enhancing_ml, bounds, **fields):
    inputs = ["t1ce", "t1", "flair"]
    fields |= {
        "predicted_volumes_ml": {"enhancing": enhancing_ml},
        "predicted_ranges_ml": {"enhancing": bounds},
    }
    study = StudyRecord("postop", "model", inputs, inputs, cavity_detected=True, **fields)
    return measure_segmentation(create_segmentation(enhancing_ml), study)


def remeasure_result(result, enhancing_ml, **extra_segmentations):
    stored = json.loads(json.dumps(result.measurements))
    return remeasure_segmentation(create_segmentation(enhancing_ml), stored, **extra_segmentations)


@pytest.mark.parametrize(
    ("enhancing_ml", "bounds", "classes"),
    [
        (0, [0, 0.175], ["1"]),
        (0, [0, 0.176], ["1", "2B"]),
        (0.1, [0, 1.5], ["1", "2B", "3A"]),
        (0.3, [0.2, 0.5], ["2B"]),
        (0.9, [0.7, 1.2], ["2B", "3A"]),
        (6, [4.9, 7], ["3A", "3B"]),
    ],
)
def test_result_is_borderline_if_range_crosses_class_limit(enhancing_ml, bounds, classes):
    result, is_undecided = measure_prediction(enhancing_ml, bounds), len(classes) > 1
    assert result.measurements["possible_rano_classes"] == classes
    assert result.measurements["borderline"] == is_undecided == ("undecided" in result.finding)
    assert any(warning.severity == "warning" for warning in result.warnings) == is_undecided
    assert result.measurements["residual_tumor"] == (enhancing_ml > 0.175)


def test_bounds_sum_probabilities_of_parts():
    probabilities = {3: np.array([0.9, 0.5, 0.3, 0.1]), 1: np.array([0, 0.4, 0, 0.2])}
    bounds = compute_volume_bounds(probabilities, {"enhancing": 2, "tumor_core": 2, "cavity": None}, 1)
    assert bounds == {"enhancing": (1, 3), "tumor_core": (2, 4)}


def test_only_substantial_edit_discards_range():
    result = measure_prediction(0.9, [0.7, 1.2])
    assert remeasure_result(result, 0.901).measurements["borderline"]
    measured = remeasure_result(result, 2).measurements
    assert measured["volume_ranges_ml"]["enhancing"] is None and not measured["borderline"]


def test_unexplained_enhancement_is_reported_until_it_is_segmented():
    result = measure_prediction(0, [0, 0.9], unexplained_components=UNEXPLAINED)
    elsewhere, covered = (remeasure_result(result, volume_ml).measurements for volume_ml in (0.05, 0.8))
    assert (elsewhere["unexplained_enhancement_ml"], elsewhere["borderline"]) == (0.8, True)
    assert (covered["unexplained_enhancement_ml"], covered["borderline"]) == (0, False)


def test_warning_severity_survives_edit():
    result = measure_prediction(2, [1.5, 3], notes=[TaskWarning("roi_applied", "A notice.", "info")])
    assert [(w.code, w.severity) for w in remeasure_result(result, 3).warnings] == [("roi_applied", "info")]


def test_extent_follows_preop_edits():
    result = measure_prediction(2, [1.5, 3], preop_volume_ml=20.0, preop_compartments="Enhancing tumor only")
    measured = remeasure_result(result, 2, preop_segmentation=create_segmentation(10)).measurements
    assert (measured["preop_volume_ml"], measured["extent_of_resection_percent"]) == (10, 80)
    assert measured["study"]["source"] == "model" and "edited" in measured["study"]["preop_compartments"]
    assert remeasure_result(result, 2).measurements["extent_of_resection_percent"] == 90
    with pytest.raises(InputError, match="no segment named 'Enhancing tumor'"):
        remeasure_result(result, 2, preop_segmentation=create_segmentation(0, ["non_enhancing_core"]))
