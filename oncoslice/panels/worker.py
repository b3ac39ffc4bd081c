"""Execution of requests in the worker process, and selection of its Python."""

import contextlib
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import qt

from oncoslice.core.errors import CancelledError, OncoSliceError
from oncoslice.core.progress import ProgressEvent
from oncoslice.jobs import pool
from oncoslice.jobs.call import Call, Task
from oncoslice.jobs.run import Steps
from oncoslice.jobs.threads import run_in_thread
from oncoslice.jobs.worker import Interpreter
from oncoslice.results import Result
from oncoslice.scene import application, packages
from oncoslice.scene.application import Node
from oncoslice.scene.application import tr as _
from oncoslice.scene.inputs import convert_nodes_steps

WORKER_PYTHON = "OncoSlice/WorkerPython"
"""An application setting. It is never stored in a scene, which must not select an executable."""


def run_task_steps(task: Task, requirements: Sequence[str] | None = ()) -> Steps[Any]:
    """Run a task in the worker.

    Args:
        task: A `Request` or a `Call`, which may contain nodes instead of images.
        requirements: Packages in addition to the usual ones. With `None`, Slicer's own are sufficient.

    Returns:
        The task's return value.

    Raises:
        CancelledError: An input node was removed during the run.
    """
    if requirements is not None:
        ensure_packages(requirements)
    yield ProgressEvent(0.0, _("Starting"))
    nodes: list[Node] = []
    value = yield from pool.run_in_worker((yield from convert_nodes_steps(task, nodes)), get_interpreter())
    if not all(map(application.is_in_scene, nodes)):
        raise CancelledError(
            _("An input was removed from the scene during the run, so its result was dropped.")
        )
    return value


def get_worker_python() -> str:
    """Return the configured Python executable, or an empty string for Slicer's own."""
    return str(qt.QSettings().value(WORKER_PYTHON, "") or "")


def get_interpreter(override: str = "") -> Interpreter:
    """Return the worker's interpreter.

    Args:
        override: A Python executable that takes precedence, unless it is an empty string.

    Returns:
        The interpreter of `override`, or else the configured one, or else Slicer's own.
    """
    if executable := override or get_worker_python():
        return Interpreter(executable, application.get_startup_environment())
    return Interpreter(shutil.which("PythonSlicer") or sys.executable)


def ensure_packages(extra: Sequence[str] = ()) -> None:
    """Install missing packages into Slicer's Python, after asking. Another Python is never modified.

    Args:
        extra: Requirements in addition to the usual ones.

    Raises:
        OncoSliceError: The user declined, or the installation failed.
    """
    if get_worker_python() or not (missing := packages.find_missing_packages(extra)):
        return
    question = _(
        "OncoSlice needs these Python packages: {packages}.\n\nDownload them and their dependencies, and "
        "install them into Slicer's Python? The packages that come with Slicer keep their versions."
    ).format(packages=", ".join(missing))
    if packages.TORCH in missing:
        question += "\n\n" + _(
            "The PyTorch extension also installs torchvision and light-the-torch, and replaces an older "
            "torch, which other extensions may use. It can take several minutes and gigabytes, during which "
            "Slicer does not respond."
        )
    if not application.confirm(question):
        raise OncoSliceError(
            f"These packages are not installed: {', '.join(missing)}. Agree to install them (in a script, "
            f"call the logic's installPackages()), or {packages.OTHER_PYTHON}."
        )
    packages.install_packages(extra)


def warm_up(runner: str) -> None:
    """Start an idle worker, unless packages are missing.

    Args:
        runner: The import path of the runner that the worker imports in advance.
    """
    if get_worker_python() or not packages.find_missing_packages():
        with contextlib.suppress(OncoSliceError):  # Apply will report it.
            pool.warm_up(runner, get_interpreter())


def collect_diagnostics_steps(override: str = "") -> Steps[str]:
    """Describe Slicer and the worker's Python for a bug report. No package needs to be installed.

    Args:
        override: A Python executable that takes precedence, unless it is an empty string.

    Returns:
        Steps that return the text, which contains no identifiers.
    """
    from oncoslice.installation.diagnostics import collect_diagnostics

    yield ProgressEvent(0.0, _("Collecting diagnostics"))
    interpreter = get_interpreter(override)
    properties = {"Slicer": application.get_slicer_version(), "Qt": str(qt.qVersion())}
    arguments = interpreter.executable, interpreter.environment, properties
    return (yield from run_in_thread(collect_diagnostics, *arguments))


def install_bundle_steps(bundle: Path) -> Steps[list[str]]:
    """Install an offline bundle into the worker's Python and the model store.

    Args:
        bundle: The bundle's directory.

    Returns:
        Steps that return the messages for the user.
    """
    pool.stop_idle_worker()  # Windows cannot replace the libraries that it has loaded.
    call = Call("oncoslice.installation.offline:install_bundle", (bundle,), _("Installing the bundle"))
    try:
        return list((yield from run_task_steps(call, requirements=None)))
    finally:
        pool.stop_idle_worker()


def write_report_steps(result: Result, directory: Path) -> Steps[None]:
    """Write a result in the worker, and show the writer's warnings.

    Args:
        result: The result to write.
        directory: The output directory.

    Returns:
        Steps that have no return value.
    """
    call = Call("oncoslice.reports.folder:write_result", (result, directory), _("Writing the report"))
    application.show_warnings((yield from run_task_steps(call)))
