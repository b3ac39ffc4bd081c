"""In a `conftest.py`: `from slicer_host.fixtures import host`. That also installs the host."""

import sys

import pytest

from slicer_host import pythonqt
from slicer_host.driver import ROOT, Host

SCRIPT = ROOT / "Resources/Scripts/OncoSliceHeadless.py"


@pytest.fixture
def host(monkeypatch):
    """An empty scene. The test fails if a slot or an observer raised, which Slicer would only print."""
    monkeypatch.setattr(sys, "excepthook", lambda _kind, error, _trace: pythonqt.faults.append(error))
    driver = Host()
    yield driver
    driver.reset()


@pytest.fixture
def headless(host, monkeypatch):
    """Runs the script the way Slicer does, and returns the status that Slicer would exit with."""

    def run(*arguments):
        host.app.headless, host.app.status = True, None
        monkeypatch.setattr(sys, "argv", [str(SCRIPT), *map(str, arguments)])
        monkeypatch.setattr(sys, "path", list(sys.path))
        exec(SCRIPT.read_text(encoding="ascii"), {"__name__": "__main__", "__file__": str(SCRIPT)})
        return host.app.status

    return run
