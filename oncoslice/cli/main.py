"""Entry point: parse the arguments, run one command, and turn any failure into one message."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oncoslice import __version__
from oncoslice.cli.cohort_command import add_cohort_command
from oncoslice.cli.installation_commands import add_installation_commands
from oncoslice.cli.models_command import add_models_command
from oncoslice.cli.suv_command import add_suv_command
from oncoslice.cli.task_commands import add_demo_command, add_task_command
from oncoslice.core.errors import CancelledError, describe_error
from oncoslice.registry import TASKS


def build_parser() -> argparse.ArgumentParser:
    """Build the parser. Each command sets `action`, and a task's also `request`; both take the arguments."""
    parser = argparse.ArgumentParser(
        prog="oncoslice", description="Cancer imaging research tools. Not a medical device."
    )
    parser.add_argument("--version", action="version", version=f"oncoslice {__version__}")
    subparsers = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for spec in TASKS.values():
        if spec.command is None:
            add_task_command(subparsers, spec)
    for add_command in add_cohort_command, add_suv_command, add_models_command, add_demo_command:
        add_command(subparsers)
    add_installation_commands(subparsers)
    return parser


def run_action(arguments: argparse.Namespace) -> Any:
    """Run the parsed command, with DICOM paths redacted unless `--identifiers` was given.

    Args:
        arguments: The parsed arguments, whose `action` implements the command.

    Returns:
        The return value of `action`.
    """
    from oncoslice.core.deidentification import deidentify

    if not hasattr(arguments, "identifiers"):
        return arguments.action(arguments)
    inputs = {
        name: [value]
        for name, value in vars(arguments).items()
        if isinstance(value, Path) and name not in ("output", "save_list")
    }
    with deidentify(inputs, arguments.output, arguments.identifiers):
        return arguments.action(arguments)


def main(argv: Sequence[str] | None = None) -> int:
    """Parse and run a command.

    Args:
        argv: The arguments, without the program name, or `None` for `sys.argv[1:]`.

    Returns:
        The exit status.

    Raises:
        SystemExit: `argv` is invalid or requests help.
    """
    return _run_and_report(build_parser().parse_args(argv))


def _run_and_report(arguments: argparse.Namespace) -> int:
    try:
        run_action(arguments)
    except KeyboardInterrupt:
        print(f"oncoslice: {CancelledError()}", file=sys.stderr)
        return 130
    except Exception as error:
        if os.environ.get("ONCOSLICE_TRACEBACK"):
            raise
        message = describe_error(error)
        hint = " Add --identifiers to show the names." * bool(
            re.search(r"(file|folder) \d+\]|components?\]", message)
        )
        print(f"oncoslice: {message}{hint}", file=sys.stderr)
        return 1
    return 0


def run() -> None:
    """Run the `oncoslice` program, and exit."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    arguments = build_parser().parse_args()
    from oncoslice.core.allocator import tune_allocator

    tune_allocator()
    status = _run_and_report(arguments)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # Everything is written, and unloading torch would take another half second.
