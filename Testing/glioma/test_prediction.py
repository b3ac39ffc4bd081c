"""The passes of a model, and the postprocessing of its labels."""

from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import SimpleITK as sitk

from oncoslice.core.progress import SILENT
from oncoslice.evaluation.metrics import compute_dice
from oncoslice.glioma import prediction, uncertainty
from oncoslice.imaging.geometry import from_array
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.inference.options import InferenceOptions
from oncoslice.inference.predictor import Prediction
from oncoslice.models.store import BUNDLED_DIRECTORY, SUPERSEDED_DIRECTORY, open_model


@pytest.fixture
def postprocess_labels(monkeypatch):
    model = open_model("glioma-starter")

    def run_postprocessing(labels, scans):
        array = sitk.GetArrayFromImage(labels)
        probabilities = {value: np.float32(0.95) * (array == value) for value in (1, 2, 3, 4)}
        predicted = Prediction(Segmentation(labels, model.card.segments), {}, [], probabilities)
        monkeypatch.setattr(prediction, "segment_images", lambda *_: predicted)
        aligned = SimpleNamespace(scans=scans, brain=scans["t1ce"] > 0)
        result = prediction.predict_compartments(model, aligned, "postop", InferenceOptions(), SILENT, [])
        return sitk.GetArrayFromImage(result.segmentation.labels), result.probabilities

    return run_postprocessing


@pytest.mark.parametrize("has_t1", [True, False])
def test_mostly_bright_cavity_is_uncertain_tumor_only_without_t1(patient, postprocess_labels, has_t1):
    t1ce, rim = patient["preop_t1ce"], sitk.GetArrayFromImage(patient["preop_mask"]) > 0
    mass = sitk.BinaryFillhole(patient["preop_mask"])
    predicted = sitk.BinaryDilate(mass, (3, 3, 3)) * 2 + mass * 2
    labels, probabilities = postprocess_labels(predicted, {"t1ce": t1ce} | ({"t1": t1ce} if has_t1 else {}))
    assert np.mean(labels[rim] == (4 if has_t1 else 3)) > 0.9
    assert (labels == 1).any() != has_t1
    relabeled = probabilities[3][labels == 3]
    assert ((relabeled > uncertainty.POSSIBLE) & (relabeled < uncertainty.LIKELY)).all()


def test_cavity_with_small_clot_is_kept_without_t1(patient, postprocess_labels):
    labels, _ = postprocess_labels(patient["truth"], {"t1ce": patient["t1ce"]})
    assert np.mean(labels[sitk.GetArrayFromImage(patient["truth"]) == 4] == 4) > 0.99


@pytest.mark.parametrize(("side", "is_kept"), [(10, False), (20, True)])
def test_estimated_hyperintensity_without_core_needs_5_ml(patient, postprocess_labels, side, is_kept):
    array = np.zeros(patient["truth"].GetSize()[::-1], np.uint8)
    array[50 : 50 + side, 60 : 60 + side, 40 : 40 + side] = 2
    labels, _ = postprocess_labels(from_array(array, patient["truth"]), {"t1ce": patient["t1ce"]})
    assert np.array_equal(labels, array * is_kept)


@pytest.mark.parametrize(("directory", "pass_count"), [(BUNDLED_DIRECTORY, 1), (SUPERSEDED_DIRECTORY, 2)])
def test_only_model_without_subtraction_input_runs_twice(patient, monkeypatch, directory, pass_count):
    segment_images = Mock(wraps=prediction.segment_images)
    monkeypatch.setattr(prediction, "segment_images", segment_images)
    scans = {name: sitk.Cast(patient[name], sitk.sitkFloat32) for name in ("t1ce", "t1", "flair")}
    aligned = SimpleNamespace(scans=scans, brain=patient["t1ce"] > 0)
    model = open_model(directory / "glioma-starter")
    result = prediction.predict_compartments(model, aligned, "postop", InferenceOptions(), SILENT, [])
    assert segment_images.call_count == pass_count
    actual, expected = (
        sitk.GetArrayFromImage(x) == 3 for x in (result.segmentation.labels, patient["truth"])
    )
    assert compute_dice(expected, actual) > 0.7
