import os
import shutil
import stat
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from jobs.toy_tasks import Double

from oncoslice.core.errors import CancelledError, InputError, OncoSliceError
from oncoslice.jobs import pool, worker
from oncoslice.jobs.call import Call
from oncoslice.jobs.run import Run
from oncoslice.jobs.worker import Interpreter

PYTHON = Interpreter(environment={**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])})
IMAGE = sitk.Image([6, 5, 4], sitk.sitkInt16) + 21
IMAGE.SetSpacing((1, 2, 3))


@pytest.fixture(scope="module", autouse=True)
def fresh_worker():
    pool.stop_idle_worker()
    yield
    pool.stop_idle_worker()


def start_task(task, **options):
    return Run(pool.run_in_worker(task, PYTHON, **options))


def get_worker_pid():
    return start_task(Call("os:getpid")).wait()


def poll_until_progress(run):
    events = []
    run.on_update(events.append)
    while not events:
        assert not run.done
        run.poll()
        time.sleep(0.005)


def test_request_returns_images_and_all_progress_events():
    events = []
    result = start_task(Double(IMAGE, steps=200)).on_update(events.append).wait()
    assert result.maps["doubled"][0, 0, 0] == 42
    assert result.maps["doubled"].GetSpacing() == (1, 2, 3)
    assert [event.values["loss"] for event in events] == [1 / n for n in range(1, 201)]
    assert events[0].message == "Doubling \u00e9"
    assert result.measurements["pid"] == get_worker_pid() != os.getpid()


def test_large_image_survives_chunked_serialization():
    voxels = np.random.default_rng(0).random((50, 200, 200, 3), np.float32)
    returned = start_task(Call("copy:copy", ([sitk.GetImageFromArray(voxels, isVector=True)],))).wait()
    assert np.array_equal(sitk.GetArrayViewFromImage(returned[0]), voxels)


def test_private_directory_is_cleaned_up():
    start_task(Double(IMAGE)).wait()
    directory = pool._idle[0].directory
    assert [path.name for path in directory.iterdir()] == ["output.log"]
    assert sys.platform == "win32" or stat.S_IMODE(directory.stat().st_mode) == 0o700
    pool.stop_idle_worker()
    assert not directory.exists()


def test_idle_worker_with_deleted_directory_is_replaced():
    pid = get_worker_pid()
    shutil.rmtree(pool._idle[0].directory, ignore_errors=True)
    assert get_worker_pid() != pid or sys.platform == "win32"  # There, an open file cannot be deleted.


def test_errors_keep_their_message_and_the_worker():
    pid = get_worker_pid()
    with pytest.raises(InputError, match=r"^T1ce is constant\.$"):
        start_task(Call("jobs.toy_tasks:raise_input_error")).wait()
    with pytest.raises(OncoSliceError, match="Unexpected ZeroDivisionError") as caught:
        start_task(Call("operator:truediv", (1, 0))).wait()
    assert "Traceback" in caught.value.__notes__[0]
    with pytest.raises(OncoSliceError, match="lacks the package 'not_installed'"):
        start_task(Call("not_installed:run")).wait()
    assert get_worker_pid() == pid


def test_cancel_keeps_the_worker(monkeypatch):
    monkeypatch.setattr(worker, "CANCEL_GRACE_SECONDS", 60)
    pid = get_worker_pid()
    run = start_task(Double(IMAGE, steps=10_000, pause=0.01))
    poll_until_progress(run)
    run.cancel()
    with pytest.raises(CancelledError):
        run.wait()
    assert get_worker_pid() == pid


def test_task_that_ignores_cancel_is_killed(monkeypatch):
    monkeypatch.setattr(worker, "CANCEL_GRACE_SECONDS", 0.05)
    pid = get_worker_pid()
    run = start_task(Call("time:sleep", (600,)))
    poll_until_progress(run)
    run.cancel()
    with pytest.raises(CancelledError):
        run.wait()
    assert get_worker_pid() != pid


def test_crash_error_has_the_last_output_line():
    with pytest.raises(OncoSliceError, match=r"stopped with status 3\. libfoo: illegal instruction"):
        start_task(Call("jobs.toy_tasks:crash_with_output")).wait()
    assert get_worker_pid()


@pytest.mark.skipif(sys.platform == "win32", reason="Needs POSIX signals.")
@pytest.mark.parametrize(
    ("signal_number", "message"), [(9, "when memory runs out"), (11, "It crashed: Segmentation fault")]
)
def test_signal_is_named_although_launcher_exits_with_1(tmp_path, signal_number, message):
    launcher = tmp_path / "PythonSlicer"
    launcher.write_text(
        f'#!/bin/sh\nulimit -c 0\n"{sys.executable}" "$@"\n'
        'echo "error: [python-real] exit abnormally - Report the problem."\nexit 1\n'
    )
    launcher.chmod(0o700)
    task = Call("signal:raise_signal", (signal_number,))
    with pytest.raises(OncoSliceError, match=message):
        Run(pool.run_in_worker(task, Interpreter(str(launcher)))).wait()


def test_second_task_runs_concurrently():
    long_run = start_task(Double(IMAGE, steps=10_000, pause=0.01))
    poll_until_progress(long_run)
    assert start_task(Call("operator:add", (1, 2))).wait() == 3
    long_run.cancel()
    with pytest.raises(CancelledError):
        long_run.wait()
    assert len(pool._idle) == 1


def test_task_inherits_directory_and_settings_and_echoes_output(tmp_path, monkeypatch):
    get_worker_pid()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ONCOSLICE_HOME", "elsewhere")
    assert Path(start_task(Call("os:getcwd")).wait()) == tmp_path.resolve()
    assert start_task(Call("os:getenv", ("ONCOSLICE_HOME",))).wait() == "elsewhere"
    lines = []
    start_task(Call("builtins:print", ("\u8111 one\ntwo",)), echo=lines.append).wait()
    assert lines == ["\u8111 one", "two"]


def test_error_names_missing_python(tmp_path):
    with pytest.raises(OncoSliceError, match=r"no-python.* cannot be started"):
        Run(pool.run_in_worker(Call("os:getpid"), Interpreter(str(tmp_path / "no-python")))).wait()


def test_killing_the_parent_removes_busy_worker_and_its_files():
    script = (
        "from oncoslice.jobs import call, run, worker\n"
        "w = worker.Worker(worker.Interpreter())\n"
        "steps = w.execute(call.Call('time:sleep', (600,)), None)\n"
        "run.Run(steps).on_update(lambda _: print(w.directory, flush=True)).wait()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as parent:
        directory = Path(parent.stdout.readline().strip())
        assert list(directory.glob("*/task"))
        parent.kill()
    deadline = time.monotonic() + 60
    while list(directory.glob("*/task")):
        assert time.monotonic() < deadline
        time.sleep(0.02)
