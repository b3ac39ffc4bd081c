"""Runs that the release started on DICOM case directories, which had no pseudonyms, resume by default."""

import json
from dataclasses import replace

import pytest
import SimpleITK as sitk
from imaging.dicom_files import write_series

from oncoslice.adaptation.corrections import save_correction
from oncoslice.adaptation.pseudo_labels import PseudoLabeler
from oncoslice.adaptation.request import AdaptRequest
from oncoslice.core.deidentification import deidentify
from oncoslice.core.errors import CancelledError
from oncoslice.training.request import TrainRequest
from training.phantoms import cancel_at, write_case

NAMES = ("Abel_Ann", "Baker_Bob", "Clark_Cy", "Diaz_Di")


def write_dicom_cases(directory):
    for index, name in enumerate(NAMES):
        scan_path = write_case(directory / name, index, (14, 16, 16), names=["t1ce"]) / f"{name}_t1ce.nii.gz"
        write_series(directory / name / "t1ce", sitk.ReadImage(scan_path), StudyInstanceUID=f"1.2.{index}")
        scan_path.unlink()
    return directory


@pytest.fixture(scope="module")
def dicom_cases(tmp_path_factory):
    return write_dicom_cases(tmp_path_factory.mktemp("dicom"))


def test_training_resumes_after_a_fold_that_was_validated_without_pseudonyms(dicom_cases, tmp_path):
    request = TrainRequest(dicom_cases, tmp_path, folds=2, steps=2, patch=(16, 16, 32), batch=2)
    with deidentify({}, identifiers=True), pytest.raises(CancelledError):
        request.run(cancel_at("Training fold 2"))
    assert sum(name in path.name for name in NAMES for path in tmp_path.glob("validation/*.nrrd")) == 2
    result = request.run(cancel_at("Training fold 1"))
    assert [name[:5] for name in {score["case"] for score in result.measurements["scores"]}] == ["case-"] * 4
    assert not [name for name in NAMES if name in f"{[*tmp_path.rglob('*')]} {result.measurements}"]


def test_adaptation_resumes_with_a_correction_that_is_named_after_the_directory(dicom_cases, tmp_path):
    request = AdaptRequest(dicom_cases, "t1ce", dicom_cases, "t1ce", tmp_path, steps=3, rounds=1)
    with deidentify({}, identifiers=True):
        replace(request, pause=True).run()
    save_correction(tmp_path, NAMES[1], dicom_cases / f"{NAMES[1]}/{NAMES[1]}_seg.nii.gz")
    measurements = request.run(cancel_at("teacher")).measurements
    assert measurements["stages"][-1]["corrected_scans"] == 1
    assert NAMES[1] not in json.dumps(measurements)


def test_pseudo_label_version_equals_that_of_the_release():
    assert PseudoLabeler(False, ["specificity"], [1]).get_version("") == "22b8ce27"
