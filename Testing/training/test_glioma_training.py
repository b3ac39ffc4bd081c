import numpy as np
import pytest
import SimpleITK as sitk
from evaluation.masks import run_command

from oncoslice.core.errors import CancelledError, InputError
from oncoslice.core.progress import SILENT, Progress
from oncoslice.glioma.request import GliomaTrainRequest
from oncoslice.glioma.synthetic import generate_patient
from oncoslice.models.store import BUNDLED_DIRECTORY, SUPERSEDED_DIRECTORY, open_model


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    """Two post-operative studies, whose pre-op scan is in another pose. Label 3 is enhancing tumor."""
    directory, patient = tmp_path_factory.mktemp("heads"), generate_patient()
    for gain, case in enumerate("ab", start=1):
        (directory / case).mkdir()
        for name in "t1ce", "t1", "flair", "preop_t1ce":
            sitk.WriteImage(
                sitk.Cast(patient[name], sitk.sitkFloat32) * gain, directory / case / f"{name}.nrrd"
            )
        sitk.WriteImage(patient["preop_mask"], directory / case / "preop_mask.nrrd")
        sitk.WriteImage(patient["truth"], directory / case / "seg.nrrd")
    return directory


def test_fine_tuning_of_bundled_model_uses_glioseg_preprocessing(heads, tmp_path):
    arguments = (
        "--configuration",
        "B",
        "--fine-tune",
        "glioma-starter",
        "--label",
        "enhancing=3",
        "--steps",
        1,
    )
    report = run_command(
        "train", heads, *arguments, "--patch", 48, 48, 48, "--validate-on", "b", output=tmp_path / "m"
    )
    card = open_model(tmp_path / "m").card
    assert [item.name for item in card.inputs] == ["t1ce", "t1", "brain", "postop"]
    assert (card.task, card.stages, card.starter) == ("glioma", ("postop",), False)
    assert not card.automatic

    scans = "--t1ce", heads / "b/t1ce.nrrd", "--t1", heads / "b/t1.nrrd"
    run_command("glioma", *scans, "--model", tmp_path / "m", output=tmp_path / "glioseg")
    mask_paths = tmp_path / "glioseg/segmentation.seg.nrrd", heads / "b/seg.nrrd"
    predicted, truth = (sitk.GetArrayFromImage(sitk.ReadImage(path)) == 3 for path in mask_paths)
    assert predicted.any()
    assert 2 * np.sum(predicted & truth) / (predicted.sum() + truth.sum()) == pytest.approx(
        report["scores"][0]["dice"], abs=0.05
    )


@pytest.mark.parametrize("directory", [SUPERSEDED_DIRECTORY, BUNDLED_DIRECTORY], ids=["released", "current"])
def test_fine_tuning_resumes_from_the_same_revision_of_a_bundled_model(heads, tmp_path, directory):
    def train_model(base_model, progress=SILENT):
        settings = {"inputs": ("t1ce", "t1"), "labels": {"enhancing": (3,)}, "patch": (32, 32, 32)}
        GliomaTrainRequest(heads, tmp_path, fine_tune=base_model, steps=2, **settings).run(progress)

    def cancel_training(event):
        if "step" in event.values:
            raise CancelledError

    initial_model = open_model(directory / "glioma-starter")
    with pytest.raises(CancelledError):
        train_model(initial_model.directory, Progress(cancel_training))
    train_model("glioma-starter")
    card = open_model(tmp_path).card
    assert card.preprocessing.subtraction == initial_model.card.preprocessing.subtraction
    assert card.trained_on.endswith(initial_model.card.trained_on)


def test_agunet_trains_and_runs_in_configuration_e(heads, tmp_path):
    settings = "--configuration", "E", "--network", "agunet", "--label", "enhancing=3", "--steps", 1
    size = "--size", "small", "--spacing", 4, 4, 4, "--patch", 48, 48, 48, "--batch", 1
    run_command("train", heads, *settings, *size, "--validate-on", "b", output=tmp_path / "m")
    scans = [f"--{n.replace('_', '-')}={heads}/b/{n}.nrrd" for n in ("t1ce", "t1", "flair", "preop_t1ce")]
    report = run_command("glioma", *scans, "--model", tmp_path / "m", output=tmp_path / "glioseg")
    assert report["study"]["inputs_used"] == ["t1ce", "t1", "flair", "preop_t1ce", "preop_mask"]
    assert report["volumes_ml"]["cavity"] is None


def test_unknown_glioma_labels_are_rejected_before_alignment(heads, tmp_path):
    with pytest.raises(InputError, match="must know what the labels mean"):
        GliomaTrainRequest(heads, tmp_path / "model").run()
    assert not (tmp_path / "model").exists()
