import json

import numpy as np
import pytest
import SimpleITK as sitk
from imaging.dicom_files import write_series

from oncoslice.glioma.cavity import CavityCandidate, find_false_cavities, has_resection_cavity
from oncoslice.glioma.compartments import COMPARTMENTS
from oncoslice.glioma.masks import convert_mask_labels
from oncoslice.glioma.measurements import measure_segmentation, remeasure_segmentation
from oncoslice.glioma.request import GliomaRequest
from oncoslice.glioma.study import StudyRecord
from oncoslice.imaging.geometry import Box, from_array
from oncoslice.imaging.io.read import read_mask
from oncoslice.imaging.io.seg_nrrd import with_segments
from oncoslice.imaging.segment import Segment
from oncoslice.imaging.segmentation import Segmentation


def create_segmentation(enhancing_ml, cavity_ml):
    values = np.repeat([3, 4], [round(1000 * enhancing_ml), round(1000 * (cavity_ml or 0))])
    labels = np.pad(values, (0, 40**3 - len(values))).astype(np.uint8).reshape(40, 40, 40)
    keys = ["enhancing"] if cavity_ml is None else COMPARTMENTS
    return Segmentation(sitk.GetImageFromArray(labels), tuple(COMPARTMENTS[key] for key in keys))


def measure_volumes(source, enhancing_ml, cavity_ml, detected, preop_ml=None, inputs=("t1ce",)):
    study = StudyRecord(
        "postop",
        source,
        list(inputs),
        ["t1ce"],
        preop_volume_ml=preop_ml,
        cavity_detected=detected,
        predicted_cavity_ml=cavity_ml if source == "model" else None,
    )
    return measure_segmentation(create_segmentation(enhancing_ml, cavity_ml), study)


@pytest.mark.parametrize(
    ("arguments", "rano_class", "extent"),
    [
        (("model", 0, 2, False), None, None),
        (("model", 0, 0, False, 20), None, None),
        (("model", 10, 2, False, 20), None, None),
        (("model", 19, 21, False, 120), None, None),
        (("model", 2, 0, False, 20, ("t1ce", "preop_t1ce")), "3A", 90),
        (("model", 2, 20, True), "3A", None),
        (("model", 2, None, True), "3A", None),
        (("model", 2, None, False), None, None),
        (("model", 11, 5, True, 10), "4", -10),
        (("model", 30, 5, True, 0.6), None, None),
        (("model", 30, 5, True, 0), None, None),
        (("user", 18, None, False, 20), "3B", 10),
        (("user", 20, None, False, 18), None, None),
        (("user", 2, 0.3, None), "3A", None),
        (("user", 2, None, False), None, None),
    ],
)
def test_class_and_extent_require_evidence_of_surgery(arguments, rano_class, extent):
    result = measure_volumes(*arguments)
    measured = result.measurements
    assert (measured["rano_class"], measured["extent_of_resection_percent"]) == (rano_class, extent)
    assert measured["residual_tumor"] is (arguments[1] > 0)
    assert result.finding.startswith("No evidence of surgery") == (rano_class is None)


@pytest.mark.parametrize(
    ("detected", "edited_cavity_ml", "expected"),
    [(False, 3, None), (False, 9, "2B"), (True, 3, "2B"), (True, 0, None)],
)
def test_remeasure_follows_cavity_edits(detected, edited_cavity_ml, expected):
    stored = json.loads(json.dumps(measure_volumes("model", 2, 3, detected).measurements))
    assert (
        remeasure_segmentation(create_segmentation(0.5, edited_cavity_ml), stored).measurements["rano_class"]
        == expected
    )


@pytest.mark.parametrize("cavity_ml", [None, 3])
def test_remeasure_accepts_results_without_cavity_fields(cavity_ml):
    stored = measure_volumes("model", 2, cavity_ml, True).measurements
    del stored["surgery_evident"], stored["study"]["cavity_detected"], stored["study"]["predicted_cavity_ml"]
    assert (
        remeasure_segmentation(create_segmentation(0.5, cavity_ml), stored).measurements["rano_class"] == "2B"
    )


def test_ventricles_and_necrosis_are_not_cavities(patient):
    brain, scans = patient["t1ce"] > 0, {"t1ce": patient["t1ce"]}
    assert has_resection_cavity(patient["truth"], scans, brain)
    ventricle = brain * 0
    ventricle[63:72, 60:90, 52:63] = 4
    assert not has_resection_cavity(ventricle, scans, brain)
    rim = patient["preop_mask"]
    necrosis = sitk.BinaryFillhole(rim) - rim
    assert sitk.GetArrayFromImage(necrosis).sum() > 2000
    preop_scans = {"t1ce": patient["preop_t1ce"]}
    assert not has_resection_cavity(rim * 3 + necrosis * 4, preop_scans, patient["preop_t1ce"] > 0)


@pytest.mark.parametrize(("intensity", "expected"), [(0.55, True), (0.25, False)])
def test_closed_pocket_of_bright_fluid_is_cavity_and_cyst_is_not(intensity, expected):
    assert CavityCandidate(30, intensity, 0, 0.05, 0, 0.01, 0, 0.9).is_resection == expected


def test_ventricle_is_removed_and_resection_cavity_is_kept(patient):
    labels = sitk.Image(patient["truth"])
    labels[50:56, 62:88, 53:62] = 4
    expected = sitk.GetArrayFromImage(labels != patient["truth"]) > 0
    actual = find_false_cavities(labels, {"t1ce": patient["t1ce"]}, patient["t1ce"] > 0)[0]
    assert actual[expected].all() and actual[~expected].sum() < 5


def test_roi_that_misses_tumor_is_not_evidence_of_surgery(patient):
    mask, roi = patient["preop_mask"], Box((-40, 30, 0), (20, 20, 20))
    result = GliomaRequest(
        patient["preop_t1ce"], mask=sitk.BinaryDilate(mask, (1, 0, 0)), preop_mask=mask, roi=roi
    ).run()
    assert result.measurements["rano_class"] is result.measurements["extent_of_resection_percent"] is None
    assert "tumor_outside_roi" in [w.code for w in result.warnings if w.severity == "warning"]


def test_swapped_time_points_are_measured_without_class(patient):
    result = GliomaRequest(patient["preop_t1ce"], preop_mask=patient["truth"] == 3).run()
    measured = result.measurements
    assert measured["residual_tumor"] is True and measured["surgery_evident"] is False
    assert measured["rano_class"] is None and measured["extent_of_resection_percent"] is None
    assert "may be swapped" in result.finding


@pytest.mark.parametrize(("scan", "expected"), [("t1ce", "3A"), ("preop_t1ce", None)])
def test_one_label_mask_takes_its_evidence_from_the_scan(patient, scan, expected):
    assert (
        GliomaRequest(patient[scan], mask=patient["truth"] == 3).run().measurements["rano_class"] == expected
    )


def test_mask_with_only_label_2_is_flair_hyperintensity():
    labels = sitk.GetImageFromArray(np.full((10, 10, 10), 2, np.uint8))
    assert convert_mask_labels(read_mask(labels, "mask", []), "postop", "mask", []).compute_volumes_ml() == {
        2: 1.0
    }


def test_overlapping_structures_become_exclusive_compartments():
    layers = np.zeros((10, 10, 10, 4), np.uint8)
    layers[..., 0], layers[:3, ..., 1], layers[1:5, ..., 2], layers[4, ..., 3] = 1, 2, 3, 4
    names = ("BODY", "Edema", "Enhancing tumor", "Boost")
    segments = [Segment.from_value(value, name) for value, name in enumerate(names, start=1)]
    image = with_segments(from_array(layers, sitk.Image(10, 10, 10, sitk.sitkUInt8)), segments, range(4))
    mask = convert_mask_labels(read_mask(image, "mask", [], keep_overlaps=True), "postop", "mask", [])
    assert mask.compute_volumes_ml() == pytest.approx({2: 0.1, 3: 0.4})


@pytest.mark.parametrize(("description", "expected"), [("MRI brain preop", False), ("MRI brain", True)])
def test_cavity_in_study_described_as_preop_is_not_evidence(patient, tmp_path, description, expected):
    series = write_series(tmp_path / "t1ce", patient["t1ce"], StudyDescription=description)
    result = GliomaRequest(series, t1=patient["t1"]).run()
    assert result.measurements["surgery_evident"] is expected
    assert ("preop_study_description" in [warning.code for warning in result.warnings]) is not expected
