"""Offline bundles, with the real pip and generated wheels. pip is configured to use no index."""

import json
import os
import shutil
import sys
import venv
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from oncoslice.cli.main import main
from oncoslice.installation import offline, requirements
from oncoslice.installation.targets import TARGETS
from oncoslice.models import catalog
from oncoslice.models.request import InstallRequest
from oncoslice.models.store import open_model, remove_model

HOST = next(name for name, target in TARGETS.items() if target.sys_platform == sys.platform)
HOST_PYTHON = "{}.{}".format(*sys.version_info)


def write_wheel(directory, name, version="1", tag="py3-none-any", dependencies=()):
    directory.mkdir(parents=True, exist_ok=True)
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    fields += [f"Requires-Dist: {text}" for text in dependencies]
    with zipfile.ZipFile(directory / f"{name}-{version}-{tag}.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", "")
        wheel.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(fields))
        wheel.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(f"{name}-{version}.dist-info/RECORD", "")


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    """A directory of wheels, and requirement lists in which Slicer ships `arrays`."""
    for name, text in {
        "base": "# Comment\narrays>=1\ntensors>=1",
        "onnx": "",
        "slicer": "arrays==1.*",
    }.items():
        (tmp_path / f"{name}.txt").write_text(text)
    monkeypatch.setattr(requirements, "REQUIREMENTS_DIRECTORY", tmp_path)
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", (tmp_path / "index").as_uri())
    return tmp_path / "index"


def test_bundle_has_wheels_and_markers_of_target(index, tmp_path):
    dependencies = ["cuda; sys_platform == 'linux'", "colors; platform_system == 'Windows'"]
    dependencies += ["backport; python_version < '3.13'", "plots; extra == 'plots'"]
    for tag in "cp312-cp312-win_amd64", "cp313-cp313-win_amd64", "cp312-cp312-manylinux_2_28_x86_64":
        write_wheel(index, "tensors", "1", tag, dependencies)
    for name, version in ("arrays", "1"), ("arrays", "2"), ("colors", "1"), ("backport", "1"):
        write_wheel(index, name, version)
    (bundle := tmp_path / "usb stick").mkdir()
    assert main(["offline", "prepare", "-o", str(bundle)]) == 0
    assert sorted(path.stem for path in (bundle / "packages").iterdir()) == [
        *(f"{name}-1-py3-none-any" for name in ("arrays", "backport", "colors")),
        "tensors-1-cp312-cp312-win_amd64",
    ]


def test_bundle_installs_packages_and_keeps_slicer_versions(tmp_path, monkeypatch):
    write_wheel(packages := tmp_path / "bundle/packages", "tensors", "1", dependencies=["arrays"])
    write_wheel(packages, "tensors", "2", dependencies=["arrays>=2"])
    for version in "12":
        write_wheel(packages, "arrays", version)
    manifest = {"format": 1, "platform": HOST, "python": HOST_PYTHON}
    (tmp_path / "bundle" / offline.MANIFEST).write_text(json.dumps(manifest))
    context = venv.EnvBuilder().ensure_directories(tmp_path / "environment")
    venv.create(context.env_dir, symlinks=os.name != "nt")
    shutil.unpack_archive(packages / "arrays-1-py3-none-any.whl", context.lib_path, "zip")
    monkeypatch.syspath_prepend(context.lib_path)
    monkeypatch.setattr(sys, "executable", context.env_exe)
    assert main(["offline", "install", str(tmp_path / "bundle")]) == 0
    assert sorted(path.stem for path in Path(context.lib_path).glob("*.dist-info")) == [
        "arrays-1",
        "tensors-1",
    ]


def test_installed_and_published_models_are_carried(model, store, tmp_path, monkeypatch, capsys):
    entry = replace(catalog.CATALOG[0], name="published", url="http://127.0.0.1/a%20b.zip", sha256=None)
    archive = shutil.make_archive(tmp_path / "published", "zip", model.directory)
    monkeypatch.setattr(catalog, "CATALOG", (entry,))
    monkeypatch.setattr(offline, "download_file", lambda _url, path, _progress: shutil.copy(archive, path))
    monkeypatch.setattr(offline, "_run_pip", lambda *_: None)
    monkeypatch.setattr(offline, "PYTHON_VERSION", HOST_PYTHON)
    InstallRequest(str(model.directory), "mine").run()
    (store / "mine/patients.csv").write_text("private")
    bundle, models = tmp_path / "bundle", ["--model", "mine", "--model", "published"]
    assert main(["offline", "prepare", "-o", str(bundle), "--platform", HOST, *models]) == 0
    assert not list(bundle.rglob("*.csv"))
    remove_model("mine")

    for expected in "Installed mine.", "Skipped mine":
        assert main(["offline", "install", str(bundle)]) == 0
        assert expected in capsys.readouterr().out
        assert [open_model(name).card.name for name in ("mine", "published")] == ["mine", "published"]


def test_failure_names_its_cause_and_leaves_no_bundle(tmp_path, monkeypatch, capsys):
    def check_error(expected, *arguments):
        assert main(["offline", *map(str, arguments)]) == 1
        assert expected in capsys.readouterr().err

    check_error("is not empty", "prepare", "-o", tmp_path)
    check_error("Invalid model 'absent'", "prepare", "-o", tmp_path / "bundle", "--model", "absent")
    assert not (tmp_path / "bundle").exists()
    check_error("not an offline bundle", "install", tmp_path)
    (tmp_path / offline.MANIFEST).write_text('{"format": 1, "platform": "windows", "python": "3.11"}')
    check_error("is for Python 3.11 on windows", "install", tmp_path)
