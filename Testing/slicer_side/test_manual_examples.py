"""The released manual's Python examples run, and the names in the current manual's resolve."""

import ast
import inspect
import pkgutil
import re
from pathlib import Path

import pytest
import SimpleITK as sitk
import slicer
from blur.files import write_dicom
from cohort.cohorts import read_table, write_model
from manual.pages import PAGES, read_code_blocks
from slicer_host.driver import MODULES, ROOT
from training.phantoms import write_cases

import oncoslice
from oncoslice.adaptation import synthetic as adaptation_phantoms
from oncoslice.blur.synthetic import generate_mammogram
from oncoslice.headneck import synthetic as headneck_phantoms
from oncoslice.imaging.io.export_formats import EXPORT_FILENAMES
from oncoslice.models import store
from oncoslice.panels.review_logic import Review
from oncoslice.results import Result
from oncoslice.scene.folders import add_nodes
from oncoslice.scene.results import SceneResult
from oncoslice.scene.volumes import create_volume_node

PYTHON_BLOCK = r"```python\n(.*?)```"
RELEASED_TEXT = (ROOT / "Testing/compatibility/release-1-examples.md").read_text(encoding="utf-8")
RELEASED_EXAMPLES = dict(re.findall(rf"## (\w+)\.md\n\n{PYTHON_BLOCK}", RELEASED_TEXT, re.DOTALL))
RELEASED_NAMES = {
    "oncoslice.models.weights": "save_model",
    "oncoslice.core.errors": "OncoSliceError",
    "oncoslice.scene.results:SceneResult": "segmentation table tables maps inputs finding measurements "
    "warnings model edited",
    "oncoslice.jobs.run:Run": "on_update on_done cancel wait",
}
SHARED_METHODS = "run start loadSample installPackages setWorkerPython export runCohort review"
RELEASED_METHODS = {
    "GlioSeg": "saveReport train compare",
    "HeadNeckSeg": "saveReport train compare addLesion findBox",
    "MammoBlur": "saveReport explain",
    "CrossModaUDA": "adapt loadPseudoLabels saveCorrection",
}
RELEASED_KEYWORDS = {
    "GlioSeg": "t1ce t1 flair t2 preop_t1ce preop_mask mask roi stage model "
    "quality precision device keep_aligned",
    "HeadNeckSeg": "pet ct point points roi method",
    "CrossModaUDA": "model reference",
}


def parametrize_examples(*pages):
    """Pass the concatenated examples of the released pages as `code`."""
    return pytest.mark.parametrize(
        "code", ["".join(RELEASED_EXAMPLES[page] for page in pages)], ids=pages[:1]
    )


@pytest.fixture
def run_example(host, tmp_path, monkeypatch):
    """Run code in `tmp_path`, to which its absolute paths are redirected, and return its variables."""
    monkeypatch.chdir(tmp_path)
    modules = {name: host.load_module(name) for name in MODULES}

    def run(code, replacements=()):
        for old, new in dict(replacements).items():
            assert old in code
            code = code.replace(old, new)
        variables = {"getNode": slicer.util.getNode, "GlioSegLogic": modules["GlioSeg"].GlioSegLogic}
        exec(code.replace('"/', f'"{tmp_path.as_posix()}/'), variables)
        return variables

    return run


def add_volumes(**images):
    add_nodes({name: create_volume_node(image) for name, image in images.items()}, "Scans")


def test_each_released_example_has_test():
    tested_pages = re.findall(
        r'"(\w+)"', "".join(re.findall(r"^@parametrize_examples.*", Path(__file__).read_text(), re.M))
    )
    assert sorted(tested_pages) == sorted(RELEASED_EXAMPLES)


@parametrize_examples("slicer", "evaluation")
def test_glioma_run_report_export_and_comparison(run_example, code, patient, tmp_path):
    truth = sitk.Cast(patient["truth"] == 3, sitk.sitkUInt8) * 4
    add_volumes(T1ce=patient["t1ce"], T1=patient["t1"], FLAIR=patient["flair"], Truth=truth)
    (scores,) = run_example(code)["scores"].measurements["targets"].values()
    assert scores["dice"] > 0.3
    assert {"report.html", *EXPORT_FILENAMES["nifti"]} <= {
        path.name for path in (tmp_path / "studies/case-1").iterdir()
    }


@parametrize_examples("architecture")
def test_glioma_request_and_write_result(run_example, code, patient, tmp_path):
    for name in "t1ce", "flair":
        sitk.WriteImage(patient[name], f"{name}.nii.gz")
    assert run_example(code)["result"].measurements["volumes_ml"]["cavity"] > 0
    assert (tmp_path / "out/report.html").is_file()


@parametrize_examples("cohorts")
def test_cohort_and_review(run_example, code, scans, tmp_path):
    rows = [f"{name},{scans['t1ce']},{scans['mask']}" for name in "ab"]
    (tmp_path / "cases.csv").write_text("\n".join(["case,t1ce,mask", *rows]))
    assert run_example(code)["review"].case.name == "b"
    assert [row["reviewed"] for row in read_table(tmp_path / "results").values()] == ["true", "false"]
    assert (tmp_path / "results/a/segmentation.nii.gz").is_file()


@parametrize_examples("headneck")
def test_headneck_points_and_report(run_example, code, tmp_path):
    scans = headneck_phantoms.generate_patient(extent=(-260, -120), ct_spacing=(1.4, 2.0, 3.0))
    add_volumes(PET=scans["pet"], CT=scans["ct"])
    assert run_example(code)["result"].measurements["lesion_count"] == 2
    assert (tmp_path / "report/report.html").is_file()


@parametrize_examples("mammoblur")
def test_blur_exam_and_report(run_example, code, host, tmp_path):
    host.load_volume(write_dicom(tmp_path / "left.dcm", generate_mammogram(1, 0.7, size_mm=80)), "L CC")
    host.load_volume(write_dicom(tmp_path / "right.dcm", generate_mammogram(2, size_mm=80)), "R CC")
    rows = run_example(code)["result"].rows
    assert (rows["L CC"]["blurred"], rows["R CC"]["blurred"]) == (True, False)
    assert (tmp_path / "out/blur.csv").is_file()


@parametrize_examples("models")
def test_segment_request(run_example, code, tmp_path):
    write_model(tmp_path / "my-model")
    sitk.WriteImage(scan := adaptation_phantoms.generate_head(0, "t2")[0], "scan.nii.gz")
    result = run_example(code, {'"CT"': '"t1ce"'})["result"]
    assert result.segmentation.labels.GetSize() == scan.GetSize()


@parametrize_examples("training")
def test_training_accepts_documented_arguments(run_example, code, tmp_path):
    write_cases(tmp_path / "data/cases", 3)
    result = run_example(code, {"minutes=30": "minutes=30, check_only=True"})["result"]
    assert "3 cases" in result.finding


@parametrize_examples("adaptation")
def test_adaptation_and_correction(run_example, code, tmp_path):
    adaptation_phantoms.write_study(tmp_path, 2)
    add_volumes(T2=adaptation_phantoms.generate_head(200, "t2")[0])
    paths = {"/data/labeled": "/source", "/data/unlabeled": "/target", "case-07": "t1"}
    variables = run_example(code, paths | {"1, 2, 4": "1,", "minutes=25": "steps=4, rounds=1"})
    store.remove_model("t2")
    assert variables["result"].table.GetCellText(0, 0) == "tumor"
    assert (tmp_path / "models/t2/corrections/t1.seg.nrrd").is_file()


@pytest.mark.parametrize(("owner", "names"), RELEASED_NAMES.items())
def test_released_names_exist(owner, names):
    assert set(names.split()) <= set(dir(pkgutil.resolve_name(owner)))


@pytest.mark.parametrize("module", RELEASED_METHODS)
def test_released_logic_methods_and_keywords_exist(host, module):
    logic = getattr(host.load_module(module), f"{module}Logic")()
    for name in f"{SHARED_METHODS} {RELEASED_METHODS[module]}".split():
        assert inspect.isroutine(getattr(logic, name))
    keywords = {name for item in logic.spec.parameters.values() for name in (item.name, item.field_name)}
    assert set(RELEASED_KEYWORDS.get(module, "").split()) <= keywords


def test_names_in_current_python_examples_resolve(host):
    """Imports resolve, and the attributes of the examples' conventional variables exist."""
    logic_classes = {f"{name}Logic": getattr(host.load_module(name), f"{name}Logic") for name in MODULES}
    result_types = [Result, SceneResult, pkgutil.resolve_name("MammoBlurLib.exam:Exam")]
    blocks = [(page, code) for page in PAGES for code in read_code_blocks(page, "python")]
    assert len(blocks) > 15
    for page, code in blocks:
        owners = {name: [cls] for name, cls in logic_classes.items()}
        owners["logic"] = [
            cls for name, cls in logic_classes.items() if name in code
        ] or logic_classes.values()
        owners |= {"oncoslice": [oncoslice], "result": result_types, "review": [Review]}
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    pkgutil.resolve_name(f"{node.module}:{alias.name}")
            elif isinstance(node, ast.Attribute):
                variable = ast.unparse(node.value).removesuffix("()")
                is_defined = [has_attribute(owner, node.attr) for owner in owners.get(variable, ())]
                assert not is_defined or any(is_defined), f"{page.name}: {variable}.{node.attr}"


def has_attribute(owner, name):
    """Whether `name` is an attribute of `owner`, or a field or an assigned attribute of its instances."""
    return (
        hasattr(owner, name)
        or name in inspect.get_annotations(owner)
        or f"self.{name} = " in inspect.getsource(owner)
    )
