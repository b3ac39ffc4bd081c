"""Slicer's Python and libraries on one side, and a worker with the latest of both on the other."""

import pytest
import slicer
from slicer_host.driver import MODULES, ROOT

from oncoslice.jobs import pool

LATEST = ROOT / ".venv-latest/bin/python"


@pytest.mark.skipif(not LATEST.exists(), reason="needs the environment that scripts/setup makes")
@pytest.mark.parametrize("name", MODULES)
def test_self_test_passes_with_worker_on_latest_python(host, name, monkeypatch):
    executables, run_in_worker = set(), pool.run_in_worker

    def record_interpreter(task, interpreter):
        executables.add(interpreter.executable)
        return run_in_worker(task, interpreter)

    monkeypatch.setattr(pool, "run_in_worker", record_interpreter)
    host.open_panel(name).logic.setWorkerPython(LATEST)
    slicer.selfTests[name]()
    assert executables == {str(LATEST)}
