"""The client of a persistent worker process. No method blocks on the process."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from oncoslice.core.errors import CancelledError, OncoSliceError
from oncoslice.core.progress import ProgressEvent
from oncoslice.jobs import bootstrap, serialization
from oncoslice.jobs.call import Task
from oncoslice.jobs.run import Steps, Waiting

LAUNCHER_SIGNAL_MESSAGE = "exit abnormally"
"""`PythonSlicer` prints this and exits with status 1 if any signal ends its Python."""
CANCEL_GRACE_SECONDS = 2.0
"""Time for a canceled task to stop by itself before its worker is killed."""


@dataclass(frozen=True)
class Interpreter:
    """A Python executable, and the environment in which it starts."""

    executable: str = sys.executable
    environment: Mapping[str, str] = field(default_factory=os.environ.copy, compare=False, repr=False)


class Worker:
    """A process and its private directory. Both are removed when this object is, or its process exits."""

    def __init__(self, interpreter: Interpreter) -> None:
        self.interpreter = interpreter
        self.directory = Path(tempfile.mkdtemp(prefix="oncoslice-"))
        self.busy = False
        self._log = self.directory / "output.log"
        try:
            self.process = self._launch()
        except OSError as error:
            shutil.rmtree(self.directory)
            message = f"The worker's Python, {interpreter.executable}, cannot be started: {error.strerror}."
            raise OncoSliceError(message) from error
        self.close = weakref.finalize(self, _stop_worker, self.process, self.directory)

    def _launch(self) -> subprocess.Popen[bytes]:
        with self._log.open("ab") as log:
            return subprocess.Popen(
                [
                    self.interpreter.executable,
                    bootstrap.__file__,
                    "oncoslice.jobs.serve:serve",
                    self.directory,
                ],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=subprocess.STDOUT,
                bufsize=0,
                env={**self.interpreter.environment, **bootstrap.ENVIRONMENT},
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )

    @property
    def is_usable(self) -> bool:
        """False once the process has exited, or the system has deleted its temporary directory."""
        return self.process.poll() is None and self._log.exists()

    def send_command(self, **command: str) -> None:
        """Send `command`, which is `job=name` or `preload="module:function"`."""
        assert self.process.stdin is not None
        with contextlib.suppress(OSError):  # `_monitor_job` reports a worker that has exited.
            self.process.stdin.write(json.dumps(command).encode() + b"\n")

    def execute(self, task: Task, echo: Callable[[str], None] | None) -> Steps[Any]:
        """Run a task in the process.

        Args:
            task: The task.
            echo: Receives each line that the task prints.

        Returns:
            The steps, which return the task's value or raise its error.
        """
        job = Path(tempfile.mkdtemp(dir=self.directory))
        (job / serialization.PROGRESS).touch()
        settings = {name: value for name, value in os.environ.items() if name.startswith("ONCOSLICE_")}
        try:
            yield from serialization.save((task, str(Path.cwd()), settings), job / serialization.TASK)
            del task
            yield from self._monitor_job(job, echo)
            value, error = yield from serialization.load(job / serialization.OUTCOME)
        finally:
            if self.busy:
                self.close()
            shutil.rmtree(job, ignore_errors=True)
        if error is not None:
            raise error
        return value

    def _monitor_job(self, job: Path, echo: Callable[[str], None] | None) -> Steps[None]:
        """Start the job, and forward its progress and output until its outcome is written."""
        with (job / serialization.PROGRESS).open("rb") as events, self._log.open("rb") as output:
            output.seek(0, os.SEEK_END)
            self.busy = True
            self.send_command(job=job.name)
            try:
                while self.busy:
                    is_alive = self.process.poll() is None
                    self.busy = not (job / serialization.OUTCOME).exists()
                    for line in _read_new_lines(events):
                        yield ProgressEvent(*json.loads(line))
                    for line in _read_new_lines(output) if echo else ():
                        echo(line)  # type: ignore[misc]
                    if self.busy and not is_alive:
                        raise OncoSliceError(self._describe_exit())
                    if self.busy:
                        yield Waiting()
            except CancelledError:
                (job / serialization.CANCEL).touch()
                deadline = time.monotonic() + CANCEL_GRACE_SECONDS
                while self.busy and self.process.poll() is None and time.monotonic() < deadline:
                    yield Waiting()
                    self.busy = not (job / serialization.OUTCOME).exists()
                raise

    def _describe_exit(self) -> str:
        log = self._log.read_text(encoding="utf-8", errors="replace").strip()
        status, last_line = self.process.returncode, log.rpartition("\n")[2]
        if fatal_errors := re.findall(r"(?:Fatal Python error|Windows fatal exception): (.*)", log):
            last_line = f"It crashed: {fatal_errors[-1]}."  # The fault handler reports all but SIGKILL.
        elif status == -9 or LAUNCHER_SIGNAL_MESSAGE in last_line:
            return "The worker process was killed, as happens when memory runs out. The run was not finished."
        message = f"The worker process ({self.interpreter.executable}) stopped with status {status}."
        return f"{message} {last_line}".strip()


def _read_new_lines(file: BinaryIO) -> Iterator[str]:
    """Yield the complete lines that were appended since the last call."""
    while (line := file.readline()).endswith(b"\n"):
        yield line.decode(errors="replace").rstrip("\r\n")
    file.seek(-len(line), os.SEEK_CUR)


def _stop_worker(process: subprocess.Popen[bytes], directory: Path) -> None:
    """Stop `process`. If it is only a launcher, its Python exits when standard input closes."""
    assert process.stdin is not None
    process.stdin.close()
    if process.poll() is None and sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(0.05)
    shutil.rmtree(directory, ignore_errors=True)
