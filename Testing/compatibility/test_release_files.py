"""Models, runs, results and cohorts that the release stored still open, resume and can be measured again."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import SimpleITK as sitk
from cohort.cohorts import read_table

from compatibility.release_files import release_directory  # noqa: F401
from compatibility.write_release_files import ADAPTATION_WIDTHS, COMMANDS
from oncoslice.adaptation.plan import SHORT_RUN_BUDGET
from oncoslice.cli.main import main
from oncoslice.cohort import review
from oncoslice.training import trainer

pytestmark = pytest.mark.usefixtures("release_directory")


def read_json(path):
    return json.loads(Path(path).read_bytes())


def read_voxels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def run_command(text):
    assert main(text.split()) == 0


def test_trained_model_predicts_the_stored_labels():
    inputs = "t1ce=cases/p2/p2_t1ce.nii.gz flair=cases/p2/p2_flair.nii.gz"
    run_command(f"segment --model trained --input {inputs} -o new --precision fp32 --device cpu")
    expected = read_voxels("cohort/p2/segmentation.seg.nrrd")
    assert expected.any()
    assert np.mean(read_voxels("new/segmentation.seg.nrrd") == expected) > 0.999


def test_finished_training_keeps_its_weights():
    expected = Path("trained/weights.safetensors").read_bytes()
    run_command(COMMANDS["trained"])
    assert Path("trained/weights.safetensors").read_bytes() == expected


def test_interrupted_training_resumes_from_its_checkpoint(monkeypatch):
    steps = []
    monkeypatch.setattr(
        trainer.nn.utils, "clip_grad_norm_", count_calls(trainer.nn.utils.clip_grad_norm_, steps)
    )
    run_command(COMMANDS["interrupted"])
    assert 0 < len(steps) < 12
    actual, expected = (
        safetensors.numpy.load_file(f"{name}/weights.safetensors") for name in ("interrupted", "trained")
    )
    assert actual.keys() == expected.keys()
    assert np.mean(np.concatenate([np.abs(actual[key] - expected[key]).ravel() for key in expected])) < 1e-3


def count_calls(function, calls):
    return lambda *arguments: calls.append(None) or function(*arguments)


def test_paused_adaptation_resumes_with_its_teacher(monkeypatch):
    monkeypatch.setitem(SHORT_RUN_BUDGET.options, "widths", ADAPTATION_WIDTHS)
    teacher = Path("adapted/stages/teacher/weights.safetensors")
    expected = teacher.read_bytes(), teacher.stat().st_mtime_ns
    run_command(COMMANDS["adapted"])
    assert (teacher.read_bytes(), teacher.stat().st_mtime_ns) == expected
    assert [stage["name"] for stage in read_json("adapted/report.json")["stages"]] == [
        "scout",
        "teacher",
        "student-1",
    ]
    run_command("segment --model adapted --input cases/p0/p0_flair.nii.gz -o new")


def test_result_is_measured_again_with_the_same_keys_and_values():
    stored = read_json("result/report.json")
    run_command("glioma --t1ce cases/p0/p0_t1ce.nii.gz --mask result/segmentation.seg.nrrd -o new")
    assert read_json("new/report.json")["volumes_ml"] == stored["volumes_ml"]
    run_command(COMMANDS["result"])
    report = read_json("result/report.json")
    assert stored.keys() <= report.keys() and stored["study"].keys() <= report["study"].keys()
    for key in "volumes_ml", "residual_tumor", "extent_of_resection_percent", "rano_class":
        assert report[key] == stored[key]


def test_reviewed_cohort_resumes_and_takes_a_further_correction():
    stored, unreviewed = read_table(Path("cohort")), Path("cohort/p3/report.json").read_bytes()
    run_command(COMMANDS["cohort"])
    rows = read_table(Path("cohort"))
    assert [(row["reviewed"], row["corrected"]) for row in rows.values()] == [
        ("true", "false"),
        ("true", "true"),
        *[("false", "false")] * 2,
    ]
    assert all(row.items() <= rows[name].items() for name, row in stored.items())
    assert Path("cohort/p3/report.json").read_bytes() == unreviewed

    review.accept_case(Path("cohort"), "p2", "cases/p2/p2_seg.nii.gz")
    expected_ml = np.count_nonzero(read_voxels("cases/p2/p2_seg.nii.gz")) * 0.008
    assert sum(read_json("cohort/p2/report.json")["volumes_ml"].values()) == pytest.approx(expected_ml)
    review.withdraw_review(Path("cohort"), "p1")
    assert read_table(Path("cohort"))["p1"]["corrected"] == "false"
    run_command("evaluate --reference cases --prediction cohort --label lesion=1,2 -o scores")
    assert read_json("scores/report.json")["cases"] == 4
