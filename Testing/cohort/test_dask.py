"""A real scheduler and two workers, all on this computer."""

import socket
import subprocess
import sys
from dataclasses import replace

import pytest

from cohort.cohorts import read_output_files, write_cases
from oncoslice.cohort import execution
from oncoslice.cohort.request import CohortRequest
from oncoslice.core.errors import OncoSliceError
from oncoslice.core.progress import Progress

LOCAL = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@pytest.fixture
def cluster(tmp_path):
    file, processes = tmp_path / "scheduler.json", []
    try:
        for role in (["scheduler", "--port", "0"], *[["worker", "--no-nanny", "--nthreads", "1"]] * 2):
            command = [sys.executable, "-m", "dask", *role, *LOCAL, "--scheduler-file", file]
            processes.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        import distributed

        with distributed.Client(scheduler_file=str(file), timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            yield client, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_killed_worker_loses_no_case(cluster, run, model, out, tmp_path):
    client, (scheduler, *workers) = cluster
    cases, task_counts = write_cases(tmp_path / "many", 10), []

    def kill_worker(event):
        if not task_counts and event.fraction > 0:
            task_counts.extend(map(len, client.processing().values()))
            workers[0].kill()

    request = CohortRequest("segment", cases, out, {"model": model}, scheduler=client.scheduler.address)
    assert request.run(Progress(kill_worker)).measurements["cases_ok"] == 10
    assert len(task_counts) == 2 and min(task_counts) > 0 and len(client.nthreads()) == 1
    run(source=cases, output=tmp_path / "local")
    assert read_output_files(out) == read_output_files(tmp_path / "local")

    def kill_scheduler(event):
        if event.fraction > 0:
            scheduler.kill()

    with pytest.raises(OncoSliceError, match=r"scheduler .* was lost"):
        replace(request, output=tmp_path / "lost").run(Progress(kill_scheduler))


def test_unreachable_scheduler_is_named_in_error(run, monkeypatch, capsys):
    monkeypatch.setattr(execution, "CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        assert run("--scheduler", f"tcp://127.0.0.1:{closed_socket.getsockname()[1]}") == 1
    assert "No Dask scheduler answers at tcp://127.0.0.1" in capsys.readouterr().err
