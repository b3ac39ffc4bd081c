"""The command of each task, and `oncoslice demo`."""

import argparse
import pkgutil
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from oncoslice.cli.arguments import (
    Commands,
    add_command,
    add_export_argument,
    add_output_arguments,
    add_parameters,
)
from oncoslice.core.progress import Progress, ProgressEvent
from oncoslice.core.task_spec import TaskSpec
from oncoslice.core.warnings import TaskWarning, to_warning
from oncoslice.registry import TASKS
from oncoslice.results import Result

SYNTHETIC = "These images are synthetic. They show how the tool works, not how well."


def add_task_command(commands: Commands, spec: TaskSpec[Any]) -> None:
    """Add the command that runs a task and writes its result.

    Args:
        commands: The main parser's subparsers.
        spec: The task's specification.
    """

    def build_request(arguments: argparse.Namespace) -> Any:
        names = spec.parameters.keys() | spec.undeclared_fields & {"output"}
        return spec.build_request({name: getattr(arguments, name) for name in names}, use_flags=True)

    def run_task(arguments: argparse.Namespace) -> Result:
        from oncoslice.api import execute_request

        request, exports = build_request(arguments), getattr(arguments, "export", ())
        with show_progress_bar() as progress:
            result, export_error = execute_request(spec.name, request, arguments.output, exports, progress)
        if request.writes_report:
            _print_result(result, arguments.output)
        if export_error:
            raise export_error
        return result

    parser = add_command(commands, spec.name, spec.summary)
    add_parameters(parser, spec.parameters.values())
    add_output_arguments(parser, required=True, help="The output folder.")
    if spec.has_segmentation:
        add_export_argument(parser)
    parser.set_defaults(request=build_request, action=run_task)


def add_demo_command(commands: Commands) -> None:
    """Add `oncoslice demo`.

    Args:
        commands: The main parser's subparsers.
    """
    parser = add_command(commands, "demo", "Run each task on generated images, and write its report.")
    add_output_arguments(parser, default=Path("oncoslice-demo"), help="Default: oncoslice-demo.")
    parser.set_defaults(action=_run_demo)


def _run_demo(arguments: argparse.Namespace) -> None:
    from oncoslice.core.output_directory import OutputDirectory, reserve_directory
    from oncoslice.reports.folder import write_result

    with reserve_directory(arguments.output):
        for spec in TASKS.values():
            if spec.demo is None:
                continue
            print(f"\n{spec.demo_title}")
            directory = arguments.output / spec.name
            # The generated scans, and a model that is trained on them, are outputs too.
            with (
                OutputDirectory(directory, "demo data").write_files() as staging,
                show_progress_bar() as progress,
            ):
                result = pkgutil.resolve_name(spec.demo)(staging / "inputs").run(progress)
            result.title += " (synthetic)"
            result.warnings.insert(0, TaskWarning("synthetic_images", SYNTHETIC, "info"))
            result.warnings += write_result(result, directory, writer="demo")
            _print_result(result, directory)


def _print_result(result: Result, output_directory: Path) -> None:
    from oncoslice.reports.folder import PAGE

    print_warnings(result.warnings)
    print(f"{result.finding}\nReport: {output_directory / PAGE}")


def print_warnings(warnings: Iterable[str]) -> None:
    """Print each warning to standard error, prefixed by its severity.

    Args:
        warnings: The messages. The prefix is "Note" for the severity "info", and otherwise "Warning".
    """
    for warning in warnings:
        prefix = "Note" if to_warning(warning).severity == "info" else "Warning"
        print(f"{prefix}: {warning}", file=sys.stderr)


@contextmanager
def show_progress_bar() -> Iterator[Progress]:
    """Show a bar on a terminal. In a log or a pipe, print a line to standard output for each new step."""
    from tqdm import tqdm

    # tqdm's default lock is an interprocess semaphore, which Python 3.14 reports as leaked at exit.
    tqdm.set_lock(threading.RLock())
    with tqdm(total=1, bar_format="{percentage:3.0f}% {bar:24} {desc}", leave=False, disable=None) as bar:
        last_message = ""

        def show_event(event: ProgressEvent) -> None:
            nonlocal last_message
            if not bar.disable:
                bar.n = event.fraction
                bar.set_description_str(event.message)
            elif event.message != last_message:
                print(f"{event.fraction:4.0%} {event.message}", flush=True)
            last_message = event.message

        yield Progress(show_event)
