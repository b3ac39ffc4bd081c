import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from hypothesis import given
from hypothesis import strategies as st

from blur.files import write_dicom, write_image_file
from oncoslice.blur import training
from oncoslice.blur.classifier import BlurClassifier
from oncoslice.blur.outputs import BLUR
from oncoslice.blur.request import BlurRequest, BlurTrainingRequest
from oncoslice.blur.synthetic import generate_mammogram
from oncoslice.blur.training import EARLY_STOPPING_EPOCHS, FOLDS, TEST_FOLD, assign_folds, fit_network
from oncoslice.blur.training_data import group_by_patient, read_examples
from oncoslice.cli.main import main
from oncoslice.core.errors import InputError
from oncoslice.core.progress import SILENT, Progress
from oncoslice.imaging.io.write import write_segmentation
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.networks.spectral import SpectralCNN

LOWER_HALF = np.repeat([0, 255], 450)[:, None].repeat(675, 1).astype(np.uint8)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    for n in range(6):
        write_image_file(directory / f"{n:03}/sharp.png", generate_mammogram(n, size_mm=90))
        write_image_file(
            directory / f"{n:03}/moved.png", generate_mammogram(20 + n, 0.8, 30 * n, 0.5, size_mm=90)
        )
        write_image_file(directory / f"{n:03}/moved_blur.png", LOWER_HALF)
    return directory


@pytest.fixture(autouse=True)
def fewer_shap_spectra(monkeypatch):
    monkeypatch.setattr(training, "SHAP_SPECTRA", 40)


def test_a_trained_model_finds_blur(site, tmp_path, sharp, moved):
    model = tmp_path / "ours"
    assert main(["blur-train", str(site), "--pixel-size", "0.1", "--epochs", "2", "-o", str(model)]) == 0
    report = json.loads((model / "report.json").read_bytes())
    assert report["test"]["window_auroc"] > 0.85
    assert "2 images of 1 held-out" in report["model"]["validated_on"]
    assert {"roc.csv", "shap.csv", "folds.csv"} <= set(report["files"])
    files = [write_dicom(tmp_path / "a.dcm", sharp), write_dicom(tmp_path / "b.dcm", moved)]
    result = BlurRequest(files, model=str(model), identifiers=True).run()
    assert {row["file"]: row["blurred"] for row in result.measurements["images"]} == {
        "a.dcm": False,
        "b.dcm": True,
    }
    assert result.settings["threshold"] == report["threshold"]


def test_the_published_radial_method_learns_from_scratch(site, tmp_path, moved):
    result = BlurTrainingRequest(site, tmp_path / "radial", 0.1, radial=True, epochs=8).run()
    assert result.measurements["test"]["window_auroc"] > 0.8
    path = write_dicom(tmp_path / "a.dcm", moved)
    used = BlurRequest([path], model=str(tmp_path / "radial"), explain=True).run()
    assert used.measurements["images"][0]["direction_degrees"] is None
    assert "window_db" in used.tables["spectrum"].columns


def test_the_75_percent_rule_with_a_cropped_segmentation(tmp_path):
    image = sitk.ReadImage(write_dicom(tmp_path / "a.dcm", generate_mammogram(0, size_mm=90)))
    contour = sitk.GetImageFromArray(LOWER_HALF[None] // 255)
    contour.CopyInformation(image)
    write_segmentation(Segmentation(contour[:, 400:, :], (BLUR,)), tmp_path / "a.seg.nrrd")
    (example,) = read_examples(tmp_path, None, [], SILENT)
    assert example.labels.any()
    assert np.array_equal(example.labels, example.centers_mm[:, 0] >= 45 + 18 / 4)


def test_a_shared_directory_or_id_makes_one_patient(tmp_path):
    for name, patient in {"a/1": "x", "a/2": "y", "b/1": "y", "c/1": "z"}.items():
        write_dicom(tmp_path / name, generate_mammogram(0, size_mm=90), PatientID=patient)
    write_image_file(tmp_path / "c/1_mask.png", LOWER_HALF)
    assert group_by_patient(read_examples(tmp_path, None, [], SILENT)).tolist() == [0, 0, 0, 1]


@given(st.integers(6, 40), st.integers(0, 40), st.integers(0, 99))
def test_no_patient_is_in_two_sets_and_every_set_has_blur(with_blur, without, seed):
    patients = np.arange(with_blur + without).repeat(2)
    blurred = (patients < with_blur) & (np.arange(len(patients)) % 2 == 0)
    folds = assign_folds(patients, blurred, np.random.default_rng(seed))
    assert np.array_equal(folds[::2], folds[1::2])
    assert set(folds[blurred]) == {TEST_FOLD, *range(FOLDS)}


def test_early_stopping_returns_to_the_best_weights():
    torch.manual_seed(0)
    labels, network, losses = np.arange(64) % 2 == 0, SpectralCNN(1, 4, width=8), []
    inputs = np.where(labels, 3, -3).astype(np.float32)[:, None, None] * np.float32([1, -1, 1, -1])
    listener = Progress(lambda update: losses.append(update.values["validation_loss"]))
    best = fit_network(network, (inputs, labels), (inputs, ~labels), 150, 0, listener)
    assert len(losses) == best + EARLY_STOPPING_EPOCHS + 1
    logits = BlurClassifier([network]).predict_sector_logits(inputs)[:, 0]
    assert np.logaddexp(0, np.where(labels, logits, -logits)).mean() == pytest.approx(min(losses))
    assert min(losses) < losses[-1]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (
            lambda f: (f / "000/moved_blur.png").rename(f / "000/other_blur.png"),
            "exactly one image named 'other'",
        ),
        (
            lambda f: write_image_file(f / "000/moved_blur.png", LOWER_HALF[:500]),
            "does not lie on this image",
        ),
        (lambda f: shutil.rmtree(f / "000"), "at least 6 patients"),
        (lambda f: (f / "000/sharp.png").rename(f / "0.png"), "no patient ID"),
    ],
)
def test_faults_in_the_training_directory_are_named(site, tmp_path, damage, cause):
    damage(shutil.copytree(site, tmp_path / "site"))
    with pytest.raises(InputError, match=cause):
        BlurTrainingRequest(tmp_path / "site", tmp_path / "model", 0.1).run()
    assert not (tmp_path / "model").exists()
