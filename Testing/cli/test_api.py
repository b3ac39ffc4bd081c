"""The names that `oncoslice` exports, and the examples of docs/how-to/python.md."""

import ast
import json
import re
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import oncoslice
from oncoslice.glioma.request import GliomaRequest
from oncoslice.headneck import synthetic
from oncoslice.inference.options import InferenceOptions

MANUAL = (Path(__file__).parents[2] / "docs/how-to/python.md").read_text(encoding="utf-8")
GLIOMA_EXAMPLE, HEADNECK_EXAMPLE, DATA_SET_EXAMPLE, ERROR_EXAMPLE = re.findall(
    r"```python\n(.*?)```", MANUAL, re.DOTALL
)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_example(source):
    namespace = {"oncoslice": oncoslice}
    exec(source, namespace)
    return namespace


def create_mask(value):
    voxels = np.zeros((8, 8, 8), np.uint8)
    voxels[1:7, 1:7, 1:7] = value
    return sitk.GetImageFromArray(voxels)


def test_exports_match_the_type_stub():
    stub = ast.parse(Path(oncoslice.__file__).with_suffix(".pyi").read_text(encoding="utf-8"))
    declared = {
        a.asname: node.module for node in stub.body if isinstance(node, ast.ImportFrom) for a in node.names
    }
    assert {name: getattr(oncoslice, name).__module__ for name in oncoslice.__all__} == declared
    assert set(declared) <= set(dir(oncoslice))
    assert not hasattr(oncoslice, "segment_everything")
    assert "preop_mask: " in oncoslice.segment_glioma.__doc__


def test_glioma_example(patient):
    for name in ("t1ce", "flair"):
        sitk.WriteImage(patient[name], f"{name}.nii.gz")
    result = run_example(GLIOMA_EXAMPLE)["result"]
    assert json.loads(Path("out/report.json").read_bytes())["volumes_ml"] == result.measurements["volumes_ml"]
    for value in (result, result.segmentation, *result.tables.values(), *result.figures):
        assert len(repr(value)) < 500


def test_headneck_example_takes_ras(capsys):
    for name, image in synthetic.generate_patient(extent=(-260, -100)).items():
        sitk.WriteImage(image, f"{name}.nrrd")
    result = run_example(HEADNECK_EXAMPLE)["result"]
    labels = result.segmentation.labels
    assert labels[labels.TransformPhysicalPointToIndex(synthetic.PRIMARY.center)] == 1
    assert f"Total {result.measurements['total']['suv_max']}" in capsys.readouterr().out
    assert sorted(path.name for path in Path().iterdir()) == ["ct.nrrd", "pet.nrrd"]


def test_data_set_example():
    rng = np.random.default_rng(0)
    for index in range(3):
        directory = Path("labeled", f"p{index}")
        directory.mkdir(parents=True)
        mask = np.zeros((16, 16, 16), np.uint8)
        mask[4 + index : 10 + index, 4:10, 4:10] = 1
        for name, voxels in {"seg": mask, "t1ce": rng.uniform(80, 120, mask.shape) + 200.0 * mask}.items():
            sitk.WriteImage(sitk.GetImageFromArray(voxels), directory / f"p{index}_{name}.nii.gz")
    namespace = run_example(DATA_SET_EXAMPLE.replace("minutes=30", "steps=1, patch=(32, 32, 32), batch=1"))
    assert namespace["summary"].measurements["cases_ok"] == 3
    assert Path("models/lesion/report.html").is_file() and Path("scores/report.html").is_file()

    image, events = Path("labeled/p0/p0_t1ce.nii.gz"), []
    result = oncoslice.run_model(
        Path("models/lesion"), image, output="one", export="nifti", progress=events.append
    )
    assert (
        list(result.measurements["volumes_ml"]) == ["lesion"]
        and events
        and list(Path("one").glob("*.nii.gz"))
    )
    applied = oncoslice.apply_adapted_model("models/lesion", sitk.ReadImage(image))
    assert applied.measurements["volumes_ml"] == result.measurements["volumes_ml"]


def test_error_example(capsys):
    run_example(ERROR_EXAMPLE)
    assert f"# {capsys.readouterr().out}" in ERROR_EXAMPLE


def test_labels_and_runs_accept_dictionaries():
    for directory, value in {"truth": 1, "a": 1, "b": 2}.items():
        Path(directory).mkdir()
        for case in ("p1", "p2"):
            sitk.WriteImage(create_mask(value), f"{directory}/{case}.nii.gz")
    result = oncoslice.evaluate_masks(
        Path("truth"), "b", reference_labels={"x": [1]}, prediction_labels="x=2"
    )
    assert "1.00" in result.finding
    result = oncoslice.compare_models(
        {"first": Path("a"), "second": "b"}, reference="truth", labels={"x": (1, 2)}
    )
    assert "first" in result.finding


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: oncoslice.segment_glioma(None), "T1ce is missing"),
        (lambda: oncoslice.segment_glioma(""), "Invalid t1ce '': expected a path"),
        (lambda: oncoslice.segment_glioma(np.zeros((9, 9, 9))), "t1ce of type ndarray: expected a path or"),
        (
            lambda: oncoslice.segment_glioma("a", flare="b"),
            "no option 'flare'. Expected one of t1ce, t1, flair",
        ),
        (
            lambda: oncoslice.segment_glioma("a", keep_aligned="no"),
            "keep_aligned 'no': expected True or False",
        ),
        (lambda: oncoslice.segment_glioma("a", roi=(1, 2, 3)), "expected six numbers"),
        (lambda: oncoslice.segment_glioma("a", roi=(1, 2, 3, 4, 0, 6)), "above zero"),
        (lambda: oncoslice.segment_glioma("a", quality="good"), "quality 'good': expected one of auto"),
        (lambda: oncoslice.segment_glioma("a", options={}), "expected InferenceOptions"),
        (lambda: oncoslice.segment_glioma("a", export="seg"), "export requires output"),
        (lambda: oncoslice.segment_glioma("a", export="stl", output="o"), "Invalid export 'stl'"),
        (lambda: oncoslice.segment_glioma("a", output=3), "Invalid output 3"),
        (lambda: oncoslice.segment_glioma("a", progress=True), "Invalid progress True"),
        (lambda: oncoslice.segment_headneck("p", "c", points=(1, 2)), "expected three numbers"),
        (lambda: oncoslice.segment_headneck("p", "c", point=(1, 2, 3), points=()), "not both"),
        (lambda: oncoslice.detect_blur("a", threshold="high"), "threshold 'high': expected a number"),
        (lambda: oncoslice.detect_blur("a", export="seg", output="o"), "no segmentation"),
        (lambda: oncoslice.train_model("a", "o", steps=1.5), "steps 1.5: expected an integer"),
        (lambda: oncoslice.train_model("a", None), "train requires output"),
        (lambda: oncoslice.train_model("a", "o", inputs="t1", configuration="A"), "not both"),
        (lambda: oncoslice.adapt_model("a", "b", "o"), "requires source_image"),
        (lambda: oncoslice.run_cohort("glioma", "a", "o", stage="late"), "Invalid stage 'late'"),
        (lambda: oncoslice.run_cohort("glioma", "a", "o", t1ce="b"), "no option 't1ce'"),
        (lambda: oncoslice.run_task("liver"), "Invalid task 'liver'"),
    ],
)
def test_invalid_argument_is_rejected_before_any_output(call, message):
    with pytest.raises(oncoslice.InputError, match=re.escape(message)):
        call()
    assert not list(Path().iterdir())


def test_blur_without_a_readable_image_is_an_error():
    for name in ("a.png", "b.png"):
        Path(name).write_text("not an image")
    with pytest.raises(oncoslice.InputError, match="No image could be assessed"):
        oncoslice.detect_blur(["a.png", "b.png"], pixel_size=0.1)


def test_request_repr_omits_defaults():
    request = GliomaRequest(Path("a.nii"), flair=create_mask(1), options=InferenceOptions("fast"))
    expected = (
        "GliomaRequest(t1ce='a.nii', flair=Image(size=(8, 8, 8)), options=InferenceOptions(quality='fast'))"
    )
    assert repr(request) == expected
    assert repr(GliomaRequest("a.nii")) == "GliomaRequest(t1ce='a.nii')"
