"""The worker process. It reads commands from standard input, and exits when the parent closes it."""

import contextlib
import json
import os
import pkgutil
import queue
import shutil
import sys
import threading
import traceback
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

from oncoslice.core.allocator import release_memory, tune_allocator
from oncoslice.core.errors import CancelledError, OncoSliceError, describe_error
from oncoslice.core.progress import Progress, ProgressEvent
from oncoslice.jobs import serialization
from oncoslice.jobs.run import Run

IDLE_SECONDS = 30


def serve(directory: Path) -> NoReturn:
    """Execute jobs from the private `directory`, and delete it on exit.

    Args:
        directory: The worker's private directory.
    """
    tune_allocator()
    commands: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    pipe = _detach_standard_input()
    threading.Thread(target=_read_commands, args=(pipe, commands, directory), daemon=True).start()
    while True:
        try:
            command = commands.get(timeout=IDLE_SECONDS)
        except queue.Empty:
            release_memory()
            command = commands.get()
        if "preload" in command:
            with contextlib.suppress(Exception):  # The job that needs the module reports the error.
                pkgutil.resolve_name(command["preload"])
        else:
            _execute_job(directory / command["job"])


def _detach_standard_input() -> BinaryIO:
    """Hide the pipe from child processes and from Windows DLLs, whose loading hangs while it is read."""
    pipe = os.fdopen(os.dup(0), "rb")
    with Path(os.devnull).open("rb") as null_file:
        os.dup2(null_file.fileno(), 0)
    return pipe


def _read_commands(pipe: BinaryIO, commands: queue.SimpleQueue[dict[str, Any]], directory: Path) -> NoReturn:
    for line in pipe:
        commands.put(json.loads(line))
    shutil.rmtree(directory, ignore_errors=True)
    os._exit(0)


def _execute_job(job: Path) -> None:
    try:
        Run(serialization.save((_run_task(job), None), job / serialization.OUTCOME)).wait()
    except Exception as error:
        Run(serialization.save((None, _to_portable_error(error)), job / serialization.OUTCOME)).wait()


def _run_task(job: Path) -> Any:
    task, directory, settings = Run(serialization.load(job / serialization.TASK)).wait()
    os.chdir(directory)
    for name in [name for name in os.environ if name.startswith("ONCOSLICE_")]:
        del os.environ[name]
    os.environ.update(settings)
    with (job / serialization.PROGRESS).open("a", buffering=1, encoding="utf-8") as event_file:

        def report_progress(event: ProgressEvent) -> None:
            if (job / serialization.CANCEL).exists():
                raise CancelledError
            print(json.dumps([event.fraction, event.message, event.values], default=float), file=event_file)

        return task.run(Progress(report_progress))


def _to_portable_error(error: Exception) -> OncoSliceError:
    """Convert `error` to a core error class, which the parent can unpickle without importing torch."""
    core_classes = (cls for cls in type(error).__mro__ if cls.__module__ == OncoSliceError.__module__)
    message = describe_error(error)
    if isinstance(error, ModuleNotFoundError):
        message = f"The worker's Python, {sys.executable}, lacks the package '{error.name}'. Install it."
    portable_error: OncoSliceError = next(core_classes, OncoSliceError)(message)
    if not isinstance(error, OncoSliceError):
        portable_error.add_note("".join(traceback.format_exception(error)))
    return portable_error
