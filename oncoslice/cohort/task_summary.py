"""The tables and figures that a task adds to its cohort's summary."""

import base64
import pkgutil
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from oncoslice import __version__
from oncoslice.cohort.table import CaseRow
from oncoslice.core.errors import InputError
from oncoslice.core.hashing import hash_values
from oncoslice.core.task_spec import TaskSpec
from oncoslice.core.versioned_json import read_versioned_json, write_json
from oncoslice.datasets.files import COHORT
from oncoslice.reports.folder import read_measurements
from oncoslice.results import CohortCase, Figure, Table

FORMAT, FIGURE_CACHE = 1, f"{COHORT}/figures.json"
ENCODED_FIELDS = ("image", "svg")


def summarize_task(
    spec: TaskSpec[Any], rows: list[CaseRow], output: Path
) -> tuple[dict[str, Table], list[Figure]]:
    """Call the task's `cohort_tables` and `cohort_figures`.

    Args:
        spec: The cohort's task.
        rows: All cases. The task gets those that count in the summaries.
        output: The cohort's output directory, where the figures are cached until a value changes.

    Returns:
        The tables by file name, and the figures.
    """
    cases = [
        CohortCase(
            row.name, read_measurements(row.report), row.report["settings"], row.columns, row.subject, row.day
        )
        for row in rows
        if row.is_included
    ]
    tables = pkgutil.resolve_name(spec.cohort_tables)(cases) if spec.cohort_tables and cases else {}
    return tables, _get_figures(spec.cohort_figures, cases, output) if spec.cohort_figures and cases else []


def _get_figures(function_name: str, cases: list[CohortCase], output: Path) -> list[Figure]:
    digest = hash_values(__version__, function_name, [hash_values(vars(case)) for case in cases])
    with suppress(OSError, InputError, KeyError, TypeError, ValueError):
        if (cache := read_versioned_json(output / FIGURE_CACHE, FORMAT))["digest"] == digest:
            return [
                Figure(**item | {key: item[key] and base64.b64decode(item[key]) for key in ENCODED_FIELDS})
                for item in cache["figures"]
            ]
    figures: list[Figure] = pkgutil.resolve_name(function_name)(cases)
    items = [
        item | {key: item[key] and base64.b64encode(item[key]).decode() for key in ENCODED_FIELDS}
        for item in map(asdict, figures)
    ]
    write_json(output / FIGURE_CACHE, {"format": FORMAT, "digest": digest, "figures": items})
    return figures
