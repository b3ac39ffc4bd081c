"""Task specifications, and the commands that derive from them."""

import csv
import importlib
import json
import os
import pkgutil
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import oncoslice
from oncoslice.cli import task_commands
from oncoslice.cli.main import build_parser, main
from oncoslice.core.errors import InputError
from oncoslice.core.task_spec import TaskSpec
from oncoslice.evaluation.request import AgreementRequest
from oncoslice.glioma.request import GliomaRequest, GliomaTrainRequest
from oncoslice.imaging.geometry import Box
from oncoslice.inference.options import InferenceOptions
from oncoslice.jobs import pool
from oncoslice.registry import TASKS, get_cohort_task

ROOT = Path(__file__).parents[2]
INFERENCE = {"model": None, "quality": "auto", "precision": "auto", "device": "auto"}
RELEASED_SETTINGS = {
    "blur": {"model": None, "threshold": None, "explain": False, "pixel": None, "pixel_size": None},
    "glioma": {"stage": "postop", "roi": None, "keep_aligned": False, **INFERENCE},
    "headneck": {"point": [], "method": "model", "roi": None, "whole_scan": False, "label": [], **INFERENCE},
    "segment": INFERENCE,
}
SCORING = "reference-label prediction-label label tolerance surface threshold min-voxels"
TRAINING = "label size minutes steps seed skip-faulty install device precision"
RELEASED_FLAGS = {
    "adapt": f"source source-image target target-image method preset rounds refine pause name "
    f"check {TRAINING}",
    "blur": "model threshold explain pixel pixel-size",
    "blur-train": "radial from-scratch epochs seed pixel-size",
    "compare": f"reference rater group rater-label target metric all-cases {SCORING}",
    "compare-networks": f"networks epochs folds spacing patch batch learning-rate {TRAINING}",
    "evaluate": f"reference prediction cases folds {SCORING}",
    "glioma": "t1ce t1 flair t2 preop-t1ce preop-mask mask stage roi keep-aligned model quality export",
    "headneck": "pet ct point method mask roi whole-scan label model quality precision device export",
    "segment": "input model quality precision device export",
    "train": "inputs configuration network augmentation stage fine-tune folds validate-on patch spacing "
    f"batch learning-rate name check {TRAINING}",
}


def build_request(command):
    arguments = build_parser().parse_args([*command.split(), "-o", "out"])
    return arguments.request(arguments)


def test_documented_task_gets_a_command_a_cohort_and_a_function(tmp_path, monkeypatch):
    page = (ROOT / "docs/reference/architecture.md").read_text(encoding="utf-8")
    manual = page.partition("## Adding a task")[2]
    source, commands = re.findall(r"```\w+\n(.*?)```", manual, re.DOTALL)
    (tmp_path / "bone_task.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setitem(TASKS, "bone", importlib.import_module("bone_task").BONE)
    voxels = np.repeat(np.array([-1000, 0, 250, 900], np.int16), 16).reshape(4, 4, 4)
    for name in "ab":
        Path("cases", name).mkdir(parents=True)
        sitk.WriteImage(sitk.GetImageFromArray(voxels), f"cases/{name}/ct.nii.gz")
    Path("list.csv").write_text("case,ct,level\na,cases/a/ct.nii.gz,-500\nb,cases/b/ct.nii.gz,\n")

    pool.stop_idle_worker()  # A new worker inherits PYTHONPATH.
    try:
        for command in (*commands.splitlines(), "oncoslice cohort bone list.csv -o listed"):
            assert main(shlex.split(command)[1:]) == 0
    finally:
        pool.stop_idle_worker()

    assert json.loads(Path("out/report.json").read_bytes())["bone_percent"] == 50
    for directory, expected in {"results": [25, 25], "listed": [75, 25]}.items():
        rows = csv.DictReader(Path(directory, "cohort.csv").read_text(encoding="utf-8").splitlines())
        assert [float(row["bone_percent"]) for row in rows] == expected
    assert oncoslice.run_task("bone", ct="cases/a/ct.nii.gz", level=1000).measurements == {"bone_percent": 0}


@pytest.mark.parametrize("command", RELEASED_FLAGS)
def test_help_lists_the_released_flags(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert set(RELEASED_FLAGS[command].split()) <= set(re.findall(r"--([\w-]+)", capsys.readouterr().out))


@pytest.mark.parametrize("task", RELEASED_SETTINGS)
def test_default_settings_hash_as_released(task):
    arguments = build_parser().parse_args(["cohort", task, "cases", "-o", "out", "--model", "any"])
    settings = {name: getattr(arguments, name) for name in TASKS[task].options}
    assert TASKS[task].select_hashed_settings(settings) == RELEASED_SETTINGS[task]


@pytest.mark.parametrize(
    ("task", "flags", "options"),
    [
        ("headneck", "--point -1,0,2.5 --label 2", {"points": (-1, 0, 2.5), "labels": 2}),
        ("headneck", "--point 1.0,2,3 --roi 0.50,0,0,9,9,9", {"point": "1.0,2,3", "roi": "0.50,0,0,9,9,9"}),
        (
            "glioma",
            "--roi 0,2,-3,4,5,6 --skip-scan-checks",
            {"roi": (0, 2, -3, 4, 5, 6), "check_scans": False},
        ),
        ("blur", "--pixel 8,15 --pixel-size 1", {"pixel": [8, 15], "pixel_size": 1}),
    ],
)
def test_python_options_hash_like_flags(task, flags, options):
    arguments = build_parser().parse_args(["cohort", task, "cases", "-o", "out", *flags.split()])
    normalized = TASKS[task].normalize_options(options)
    assert len(normalized) == len(options)
    assert json.dumps(normalized) == json.dumps({name: getattr(arguments, name) for name in normalized})


def test_flags_and_keywords_build_the_same_request():
    expected = GliomaRequest(
        Path("a.nii"), roi=Box((1, -2, 3), (4, 5, 6)), options=InferenceOptions("fast"), check_scans=False
    )
    assert (
        build_request("glioma --t1ce a.nii --roi -1,2,3,4,5,6 --quality fast --skip-scan-checks") == expected
    )
    values = {"t1ce": "a.nii", "roi": np.array([-1, 2, 3, 4, 5, 6]), "quality": "fast", "check_scans": False}
    assert TASKS["glioma"].build_request(values) == expected


@pytest.mark.parametrize("value", [(1, 2, 3), [[1, 2, 3]], np.array([[1, 2, 3]]), "1,2,3", ["(1, 2, 3)"]])
def test_points_are_converted_from_ras(value):
    assert TASKS["headneck"].build_request({"pet": "p", "ct": "c", "points": value}).points == ((-1, -2, 3),)


def test_opaque_values_and_undeclared_fields_are_passed_on():
    node = object()
    values = {
        "pet": node,
        "ct": node,
        "with_figures": False,
        "options": InferenceOptions("best"),
        "device": "cpu",
    }
    request = TASKS["headneck"].build_request(values, is_opaque=lambda value: value is node)
    assert request.get_reference_image() is node and not request.with_figures
    assert request.options == InferenceOptions("best", device="cpu")


def test_configuration_selects_glioma_training():
    request = build_request("train data --configuration B --label core=1,4 --patch 8 16 32 --check")
    labels = {"core": (1, 4)}
    assert request == GliomaTrainRequest(
        "data", Path("out"), ("t1ce", "t1"), labels, patch=(8, 16, 32), check_only=True
    )
    assert build_request("train data").stage is None


def test_shared_labels_apply_to_both_masks():
    scoring = build_request(
        "evaluate --reference r --prediction p --label a=1 --reference-label b=2,x"
    ).scoring
    assert (scoring.reference_labels, scoring.prediction_labels) == ({"a": (1,), "b": (2, "x")}, {"a": (1,)})
    with pytest.raises(InputError, match="twice"):
        build_request("evaluate --reference r --prediction p --label a=1 --reference-label a=2")


def test_network_comparison_takes_one_spacing():
    request = build_request("compare-networks data --spacing 2 --networks unet compact --device cpu")
    assert (request.training.spacing, request.networks) == ((2, 2, 2), ("unet", "compact"))
    assert (request.training.output, request.training.options.device) == (Path("out"), "cpu")


def test_adapted_models_run_as_segment_cohorts():
    assert get_cohort_task("adaptation") is TASKS["segment"]
    with pytest.raises(InputError, match="not 'train'"):
        get_cohort_task("train")


@pytest.mark.parametrize("spec", TASKS.values(), ids=TASKS)
def test_named_functions_exist(spec):
    for name in filter(None, (spec.request_class.runner, spec.remeasure, spec.warm_up, spec.demo)):
        assert callable(pkgutil.resolve_name(name))


def test_package_and_parser_import_no_numerical_library():
    program = (
        "import sys, oncoslice;"
        "assert [m for m in sys.modules if m.startswith('oncoslice')] == ['oncoslice'];"
        "import oncoslice.cli.main as m; m.build_parser(); oncoslice.segment_glioma;"
        "assert not {'numpy', 'SimpleITK', 'torch'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)


def create_demo_request(directory):
    mask = sitk.Image((4, 4, 4), sitk.sitkUInt8) + 1
    return AgreementRequest(mask, mask)


def test_demo_runs_each_task_that_declares_one(tmp_path, monkeypatch, capsys):
    spec = TaskSpec("agreement", "", AgreementRequest, demo=f"{__name__}:create_demo_request")
    monkeypatch.setattr(task_commands, "TASKS", {"evaluate": TASKS["evaluate"], spec.name: spec})
    assert main(["demo", "-o", str(tmp_path)]) == 0
    assert [path.parent.name for path in tmp_path.glob("*/report.html")] == ["agreement"]
    assert task_commands.SYNTHETIC in capsys.readouterr().err
    assert "are synthetic" in (tmp_path / "agreement/report.html").read_text(encoding="utf-8")
