"""`oncoslice cohort`, with a subcommand for each task that has per-case inputs."""

import argparse
import sys
from pathlib import Path
from typing import Any

from oncoslice.cli.arguments import (
    Commands,
    add_command,
    add_export_argument,
    add_output_arguments,
    add_parameters,
)
from oncoslice.cli.task_commands import print_warnings, show_progress_bar
from oncoslice.core.errors import InputError
from oncoslice.parameters import parse_assignments
from oncoslice.registry import TASKS, list_cohort_tasks

MAX_PRINTED_FAILURES = 20


def add_cohort_command(commands: Commands) -> None:
    """Add `oncoslice cohort`.

    Args:
        commands: The main parser's subparsers.
    """
    summary = "Run a task on every case of a folder, a DICOM export or a case list. Run it again to resume."
    cohort = add_command(commands, "cohort", summary)
    tasks = cohort.add_subparsers(title="tasks", dest="task", metavar="TASK", required=True)
    for spec in list_cohort_tasks().values():
        parser = add_command(tasks, spec.name, spec.summary, summary)
        add = parser.add_argument
        add("cases", type=Path, metavar="CASES", help="A folder, or a CSV or xlsx file with a 'case' column.")
        add_output_arguments(parser, required=True, help="The output folder, with a subfolder for each case.")
        add("--plan", action="store_true", help="Only show the file or series selected for each input.")
        add(
            "--take",
            action="append",
            default=[],
            metavar="INPUT=WORDS",
            help="The series or file with these words or this number, or 'none'. Also study=first|last|N.",
        )
        add("--save-list", type=Path, metavar="CSV", help="Save the plan as a case list, with IDs and paths.")
        names: dict[str, Any] = {"action": "append", "default": [], "metavar": "NAME,..."}
        add("--columns", **names, help="Columns of the case list to copy into the tables.")
        add("--group-by", **names, help="Columns of the case list, or measurements, to group the results by.")
        add("--scheduler", metavar="ADDRESS", help="Run on Dask: a scheduler's address or scheduler file.")
        if spec.has_segmentation:
            add_export_argument(parser)
        add_parameters(parser.add_argument_group(f"options of {spec.name}"), spec.options.values())
        parser.set_defaults(action=_run_cohort)


def _run_cohort(arguments: argparse.Namespace) -> None:
    from oncoslice.cohort.request import CohortRequest
    from oncoslice.cohort.summary import TABLE
    from oncoslice.core.filesystem import write_atomically
    from oncoslice.reports.folder import PAGE
    from oncoslice.reports.text import write_csv

    request = CohortRequest(
        arguments.task,
        arguments.cases,
        arguments.output,
        {name: getattr(arguments, name) for name in TASKS[arguments.task].options},
        parse_assignments(arguments.take, "--take"),
        getattr(arguments, "export", ()),
        arguments.identifiers,
        arguments.scheduler,
        columns=arguments.columns,
        group_by=arguments.group_by,
    )
    if arguments.save_list and arguments.save_list.exists():
        raise InputError(
            f"{arguments.save_list} exists and may have been edited. Give --save-list another name."
        )
    plan = request.build_plan()
    print(plan_text := plan.format_text(), flush=True)
    if arguments.save_list:
        with write_atomically(arguments.save_list) as staged:
            write_csv(plan.to_table(paths=True), staged)
    if arguments.plan:
        return
    with show_progress_bar() as progress:
        result = request.execute_plan(plan, progress)
    print_warnings(warning for warning in result.warnings if warning not in plan_text)
    for card in [card for card in result.cards if card.link is None][:MAX_PRINTED_FAILURES]:
        print(f"Failed: {card.title}: {card.flags[0]}", file=sys.stderr)
    print(f"{result.finding}\nTable: {arguments.output / TABLE}\nReport: {arguments.output / PAGE}")
