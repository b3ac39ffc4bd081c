"""The extension as CMake installs it and as Slicer starts it."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import cmake
import pytest
import slicer
from packaging.requirements import Requirement
from slicer_host.application import SAMPLES
from slicer_host.driver import MODULES, ROOT

from oncoslice.scene import packages

WORKER_PACKAGES = [Requirement(text).name for text in packages.REQUIRED if not text.startswith("charset")]
"""With another Python for the worker, as on macOS, Slicer's has none of these."""


@pytest.fixture(scope="module")
def install_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("extension")
    program = Path(cmake.CMAKE_BIN_DIR, "cmake")
    slicer_stub_option = f"-DSlicer_DIR={ROOT / 'Testing/slicer_host/cmake'}"
    for arguments in (
        ["-S", ROOT, "-B", "build", slicer_stub_option],
        ["--install", "build", "--prefix", "inst all\u00e9"],
    ):
        subprocess.run([program, *arguments], cwd=directory, check=True, stdout=subprocess.DEVNULL)
    return directory / "inst all\u00e9/qt-scripted-modules"


def list_files(directory):
    return {
        p.relative_to(directory) for p in directory.rglob("*") if p.is_file() and "__pycache__" not in p.parts
    }


def test_every_file_is_installed_and_none_collides(install_directory):
    expected = [Path("oncoslice", path) for path in list_files(ROOT / "oncoslice")]
    expected += [
        path for name in MODULES for path in list_files(ROOT / name) if path.name != "CMakeLists.txt"
    ]
    expected += [Path("Resources/Scripts/OncoSliceHeadless.py")]
    assert sorted(list_files(install_directory)) == sorted(expected)
    assert sorted(path.stem for path in install_directory.glob("*.py")) == MODULES


def test_installed_layout_defers_imports_and_passes_self_test(install_directory):
    script = f"""
import sys, slicer
from slicer_host.driver import Host
sys.path.insert(0, sys.argv[1])
sys.modules.update(dict.fromkeys({WORKER_PACKAGES}))  # Importing any of them now fails.
host = Host()
for name in {MODULES}:
    host.load_module(name, sys.argv[1])
assert "SimpleITK" not in sys.modules
for name in {MODULES}:
    host.open_panel(getattr(sys.modules[name], name + "Widget"))
slicer.selfTests["GlioSeg"]()
host.settle()

from oncoslice.jobs.call import Call
from oncoslice.panels.worker import run_task_steps
from oncoslice.panels.timers import run_in_background
assert sys.modules["oncoslice"].__file__.startswith(sys.argv[1])
in_worker = run_in_background(run_task_steps(Call("importlib.resources:files", ("oncoslice",)))).wait()
assert str(in_worker).startswith(sys.argv[1])
host.reset()
"""
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "Testing")}
    subprocess.run(
        [sys.executable, "-c", script, install_directory],
        cwd=install_directory.parent,
        env=environment,
        check=True,
    )


def test_installed_packages_match_project_dependencies():
    installed_names = {Requirement(text).name for text in (*packages.REQUIRED, *packages.TRANSFORMERS)}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    lines = (ROOT / project["tool"]["setuptools"]["dynamic"]["dependencies"]["file"]).read_text().splitlines()
    declared_names = {Requirement(line).name for line in lines if not line.startswith("#")}
    assert installed_names == declared_names - {*packages.SLICER_PACKAGES}
    assert [Requirement(text).name for text in packages.ONNX] == ["onnx", "onnxruntime"]


def test_catalog_entry_agrees_with_cmake():
    entry, cmake_text = (
        json.loads((ROOT / "OncoSlice.json").read_bytes()),
        (ROOT / "CMakeLists.txt").read_text(),
    )
    assert {"$schema", "category", "scm_url"} <= set(entry)
    assert f'set(EXTENSION_DEPENDS "{" ".join(entry["build_dependencies"])}")' in cmake_text
    image_paths = [
        line.partition("${_files}/")[2].rstrip('")') for line in cmake_text.splitlines() if ".png" in line
    ]
    assert len(image_paths) == 2
    assert all((ROOT / image_path).is_file() for image_path in image_paths)


@pytest.mark.parametrize("name", MODULES)
def test_sample_data_offers_each_modules_sample_and_downloads_nothing(host, name):
    host.load_module(name)
    (sample,) = (sample for sample in SAMPLES.values() if Path(sample.thumbnail).stem == name)
    assert Path(sample.thumbnail).is_file() and not sample.uris
    sample.click(sample)
    panel = slicer.util.getModuleWidget(name)
    for controls in panel.form.run_controls:
        host.finish(controls)
    assert slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")


def test_ci_script_fails_if_self_test_fails(host, monkeypatch, capsys):
    for name in MODULES:
        host.load_module(name)
    executed_names = []
    tests = {name: lambda name=name: executed_names.append(name) for name in MODULES} | {
        "GlioSeg": lambda: 1 / 0
    }
    for outcome, status in ((tests, 1), (tests | {"GlioSeg": lambda: None}, 0)):
        monkeypatch.setattr(slicer, "selfTests", outcome)
        script = ROOT / "Testing/in_slicer/self_tests.py"
        exec(script.read_text(encoding="ascii"), {"__name__": "__main__", "__file__": str(script)})
        assert host.app.status == status
    assert "FAILED GlioSeg" in capsys.readouterr().out and set(executed_names) == set(MODULES) - {"GlioSeg"}
