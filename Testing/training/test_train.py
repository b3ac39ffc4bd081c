import json
import shutil
import subprocess
import sys
import time

import pytest
import safetensors.torch
import torch
from evaluation.masks import read_rows, run_command
from models.foreign_models import write_nnunet

from oncoslice.core.errors import CancelledError, InputError
from oncoslice.core.progress import SILENT
from oncoslice.models.store import open_model
from oncoslice.training.fine_tuning import initialize_from_model
from oncoslice.training.losses import compute_region_loss
from oncoslice.training.plan import make_plan
from oncoslice.training.request import TrainRequest
from oncoslice.training.workspace import Workspace
from training.phantoms import SMALL_BATCH, cancel_at, run_two_processes

CPU = torch.device("cpu")
NESTED_LABELS = {"whole": (2, 4), "enhancing": (4,)}
SMALL_BATCH_ARGUMENTS = ["--patch", "32", "32", "32", "--batch", "2"]


def assert_same_weights(first, second):
    names = sorted(path.name for path in first.glob("*.safetensors"))
    assert names == sorted(path.name for path in second.glob("*.safetensors")) != []
    for name in names:
        actual, expected = (safetensors.torch.load_file(directory / name) for directory in (first, second))
        assert all(torch.equal(actual[key], expected[key]) for key in actual)


@pytest.fixture(scope="module")
def trained(cases, tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained") / "model"
    labels = "--label", "whole=2,4", "--label", "enhancing=4"
    return directory, run_command(
        "train", cases, *labels, *SMALL_BATCH_ARGUMENTS, "--steps", 70, "--install", output=directory
    )


def test_model_learns_and_card_has_validation_metrics(trained):
    directory, report = trained
    card = open_model("model").card
    assert card.validation["dice (whole)"] == pytest.approx(
        report["targets"]["whole"]["dice"]["value"], abs=1e-4
    )
    assert card.validation["dice (whole)"] > 0.75
    assert card.validation["dice (enhancing)"] > 0.6
    assert (card.outputs.values, card.meanings["enhancing"]) == ((2, 4), 4)
    assert "case0" not in card.to_json()
    assert report["curves"][0][-1]["loss"] < report["curves"][0][0]["loss"]
    assert read_rows(directory / "data_scans.csv")[0]["median"] == "32 x 36 x 28"
    assert not [path for path in (directory / ".training").iterdir() if path.is_dir()], (
        "scans were left behind"
    )


def test_segment_and_evaluate_reproduce_validation_metrics(cases, trained, tmp_path):
    directory, report = trained
    case = report["scores"][0]["case"]
    scans = [f"--input={name}={cases / case}/{case}_{name}.nii.gz" for name in ("t1ce", "flair")]
    run_command("segment", "--model", directory, *scans, output=tmp_path / "predicted" / case)
    directories = "--reference", cases, "--prediction", tmp_path / "predicted", "--cases", case
    evaluation = run_command("evaluate", *directories, "--label", "whole=2,4", output=tmp_path / "scores")
    assert evaluation["scores"][0]["dice"] == report["scores"][0]["dice"]


def test_finished_model_is_not_overwritten(cases, trained, tmp_path):
    directory = shutil.copytree(trained[0], tmp_path / "model")
    for changed, message in (
        ({"seed": 1}, "seed"),
        ({"steps": 5}, "budget"),
        ({"check_only": True}, "holds a model"),
    ):
        with pytest.raises(InputError, match=message):
            TrainRequest(
                cases, directory, **{"labels": NESTED_LABELS, "steps": 70, **SMALL_BATCH, **changed}
            ).run()
    with pytest.raises(InputError, match="Another run"), Workspace(directory).acquire_lock():
        TrainRequest(cases, directory, labels=NESTED_LABELS, steps=70, **SMALL_BATCH).run()
    record = directory / ".training/run.json"
    record.write_text(json.dumps({"format": 2}))
    with pytest.raises(InputError, match="format 2"):
        TrainRequest(cases, directory, steps=1, **SMALL_BATCH).run()
    record.unlink()
    with pytest.raises(InputError, match="holds a model already"):
        TrainRequest(cases, directory, steps=1, **SMALL_BATCH).run()
    assert_same_weights(directory, trained[0])


def test_fine_tuning_preserves_accuracy_with_other_labels(cases, trained, tmp_path):
    labels = {"center": (4,), "rim": (2,)}
    result = TrainRequest(
        cases, tmp_path, labels=labels, fine_tune=str(trained[0]), steps=1, **SMALL_BATCH
    ).run()
    assert open_model(tmp_path).card.outputs.kind == "softmax"
    assert min(result.model["validation"][f"dice ({name})"] for name in labels) > 0.6
    assert "Fine-tuned from 'model'" in result.model["trained_on"]


def test_run_canceled_in_each_phase_resumes_to_identical_weights(cases, tmp_path):
    requests = [
        TrainRequest(cases, tmp_path / name, folds=2, steps=3, **SMALL_BATCH)
        for name in ("uninterrupted", "resumed")
    ]
    report = requests[0].run().measurements
    stops = [
        "Preprocessing",
        "Training fold 1",
        "Training fold 1",
        "Validating",
        "Training fold 2",
        "Scoring",
    ]
    for stop in stops:
        with pytest.raises(CancelledError):
            requests[1].run(cancel_at(stop))
    assert requests[1].run().measurements["scores"] == report["scores"]
    assert_same_weights(tmp_path / "uninterrupted", tmp_path / "resumed")
    assert {score["case"] for score in report["scores"]} == {f"case{index}" for index in range(5)}
    assert "across_folds" in report["targets"]["Label 2"]["dice"]


def test_killed_process_resumes_to_identical_weights(cases, tmp_path):
    output = tmp_path / "killed"
    arguments = [
        "train",
        str(cases),
        "--label=whole=2,4",
        "--label=enhancing=4",
        *SMALL_BATCH_ARGUMENTS,
        "--steps=6",
    ]
    program = (
        "import sys, torch; from oncoslice.training import trainer; from oncoslice.cli.main import run;"
        f"torch.set_num_threads({torch.get_num_threads()}); trainer.CHECKPOINT_SECONDS = 0; run()"
    )
    process = subprocess.Popen(
        [sys.executable, "-c", program, *arguments, "-o", output], stdout=subprocess.DEVNULL
    )
    while not (output / ".training/fold-0/checkpoint.pt").exists():
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert not (output / "card.json").exists()
    for directory in output, tmp_path / "uninterrupted":
        run_command(*arguments, output=directory)
    assert_same_weights(output, tmp_path / "uninterrupted")


def test_two_processes_train_with_a_time_budget(cases, tmp_path):
    process = run_two_processes("train", cases, *SMALL_BATCH_ARGUMENTS, "--minutes=0.05", "-o", tmp_path)
    assert process.stdout.count("Trained") == 1
    assert json.loads((tmp_path / "report.json").read_bytes())["cost"]["hardware"].startswith("2 x")


def test_all_architectures_train_compare_and_fine_tune(cases, tmp_path):
    networks = "unet", "agunet", "unetr", "swinunetr"
    patches = dict.fromkeys(networks, (32, 32, 32)) | {"swinunetr": (32, 64, 32)}
    for network, patch in patches.items():
        arguments = "--network", network, "--size", "small", "--steps", 1, "--batch", 1, "--patch", *patch
        run_command("train", cases, *arguments, "--validate-on", "case0", "case1", output=tmp_path / network)
    report = run_command(
        "compare", *(tmp_path / n for n in networks), "--all-cases", output=tmp_path / "study"
    )
    for network, cost in zip(networks, report["cost"], strict=True):
        weights = safetensors.torch.load_file(tmp_path / network / "weights.safetensors")
        stored = sum(tensor.numel() for tensor in weights.values() if tensor.is_floating_point())
        assert cost["parameters"] == pytest.approx(stored, rel=0.01)
        assert cost["training_memory_mb"] > 16 * stored / 1e6
    assert len(report["paired"]) == 6
    assert "2 cases are too few" in report["finding"]

    for network in networks:  # Each can be fine-tuned to a model with one output instead of three.
        request = TrainRequest(cases, tmp_path, labels={"core": (4,)}, fine_tune=str(tmp_path / network))
        plan = make_plan(request, CPU, [], SILENT)
        image = torch.randn(1, 2, *plan.sampling.patch)
        adapted = initialize_from_model(
            plan.base_model, plan.card, [(image, image[:, :1] > 0)], compute_region_loss, CPU
        )
        assert adapted.eval()(image).shape == (1, 1, *patches[network])


@pytest.mark.parametrize(
    "settings",
    [
        {"blocks": (1, 2, 2), "transpose": (2, 0, 1), "spacing": (1.3, 1.0, 1.1)},
        {"patch": (24, 32), "spacing": (0.9, 0.9), "name": "2d"},
    ],
)
def test_fine_tuning_keeps_preprocessing_of_imported_nnunet_models(cases, tmp_path, settings):
    imported = write_nnunet(tmp_path / "nnunet", **settings)
    request = TrainRequest(
        cases,
        tmp_path / "tuned",
        labels={"whole": (2, 4)},
        fine_tune=str(imported),
        steps=30,
        learning_rate=0.01,
    )
    assert request.run().model["validation"]["dice (whole)"] > 0.5
    actual, expected = open_model(tmp_path / "tuned").card, open_model(imported).card
    assert (actual.inputs, actual.preprocessing) == (expected.inputs, expected.preprocessing)
