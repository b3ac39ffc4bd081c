"""Nothing is installed without consent. Slicer's installers are replaced by recorders."""

import os
import sys
import types
from importlib import metadata
from pathlib import Path, PurePosixPath
from urllib.request import urlopen

import pytest

from oncoslice.core.errors import OncoSliceError
from oncoslice.jobs import serialization
from oncoslice.jobs.run import Run
from oncoslice.panels import worker
from oncoslice.panels.logic import TaskLogic
from oncoslice.scene import packages


@pytest.fixture
def installs(monkeypatch):
    calls = []

    def pip_ensure(requirements, constraints, **options):
        calls.append((requirements, Path(constraints).read_text().splitlines()))

    class PyTorchUtilsLogic:
        def installTorch(self, torchVersionRequirement):  # noqa: N802, N803
            calls.append(f"torch{torchVersionRequirement}")
            with urlopen(os.environ["PIP_CONSTRAINT"].split()[-1]) as constraints_file:
                assert b"numpy==" in constraints_file.read()

    monkeypatch.setitem(sys.modules, "slicer.packaging", types.SimpleNamespace(pip_ensure=pip_ensure))
    monkeypatch.setitem(
        sys.modules, "PyTorchUtils", types.SimpleNamespace(PyTorchUtilsLogic=PyTorchUtilsLogic)
    )
    monkeypatch.setattr(packages, "TORCH", "torch>=99")
    monkeypatch.setattr(packages, "REQUIRED", ("jinja2>=3.1", "tqdm>=99", "torch>=99"))
    monkeypatch.setattr(packages.platform, "machine", lambda: "other")
    return calls


def test_opening_panel_installs_nothing(host, installs):
    host.open_panel("GlioSeg")
    assert (installs, host.user.asked) == ([], [])


def test_consent_installs_missing_packages_with_slicer_versions_pinned(host, installs):
    host.user.answers = [True]
    worker.ensure_packages()
    assert "tqdm>=99, torch>=99." in host.user.asked[0]
    torch, (others, constraints) = installs
    assert (torch, others) == ("torch>=99", ["tqdm>=99"])
    assert {f"{name}=={metadata.version(name)}" for name in ("numpy", "scipy", "SimpleITK")} <= set(
        constraints
    )


@pytest.mark.parametrize("headless", [False, True])
def test_without_consent_nothing_is_installed(host, installs, headless):
    host.app.headless, host.user.answers = headless, [False]
    with pytest.raises(OncoSliceError, match="not installed: tqdm>=99, torch>=99"):
        worker.ensure_packages()
    assert (installs, len(host.user.asked)) == ([], 0 if headless else 1)


def test_external_python_gets_no_installation(host, installs):
    TaskLogic.setWorkerPython("/opt/env/bin/python")
    worker.ensure_packages()
    assert (installs, worker.get_interpreter().executable) == ([], "/opt/env/bin/python")


def test_pytorch_extension_is_named_when_it_is_missing(host, installs, monkeypatch):
    monkeypatch.delitem(sys.modules, "PyTorchUtils")
    with pytest.raises(OncoSliceError, match="Install the PyTorch extension"):
        packages.install_packages()


def test_path_pickled_by_python_3_13_is_loaded(tmp_path):
    (tmp_path / "outcome").write_bytes(b"cpathlib._local\nPurePosixPath\n(Va\ntR.")
    assert Run(serialization.load(tmp_path / "outcome")).wait() == PurePosixPath("a")
