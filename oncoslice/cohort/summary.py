"""The cohort's own result: its tables, workbook, figures, methods paragraph and page."""

import os
from collections import Counter
from pathlib import Path

from oncoslice.cohort import groups
from oncoslice.cohort.case_directory import THUMBNAIL
from oncoslice.cohort.columns import CASE
from oncoslice.cohort.methods import describe_methods
from oncoslice.cohort.table import (
    CaseRow,
    build_cohort_table,
    build_long_tables,
    build_overview_table,
    find_shared_warnings,
    read_rows,
)
from oncoslice.cohort.task_summary import summarize_task
from oncoslice.core.output_directory import OutputDirectory
from oncoslice.core.task_spec import Measurement
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.cohort_directory import CohortManifest
from oncoslice.datasets.files import REPORT
from oncoslice.registry import get_cohort_task
from oncoslice.reports.folder import PAGE, write_result
from oncoslice.reports.page import Page
from oncoslice.reports.text import format_heading
from oncoslice.reports.workbook import write_workbook
from oncoslice.results import CaseSummary, Result, Table

TABLE, WORKBOOK, METHODS, WRITER = "cohort.csv", "cohort.xlsx", "methods.txt", "cohort"
SUMMARY_FILES = (REPORT, PAGE, TABLE, "summary.csv", "inputs.csv")
"""The files that always have these names. Any other gets a prefix if a user's file has its name."""
MAX_THUMBNAILS = 500


def write_summary(manifest: CohortManifest, output: Path, rows: list[CaseRow] | None = None) -> Result:
    """Write the summary of the cases in `manifest` to `output`.

    Args:
        manifest: The cohort's cases.
        output: The output directory, whose lock the caller holds.
        rows: The result of `read_rows`, if the caller has it.

    Returns:
        The summary. Its tables are those of the CSV files, and `cases`, which is for display.
    """
    spec, rows = get_cohort_task(manifest.task), rows or read_rows(manifest, output)
    ordered = sorted(rows, key=CaseRow.get_sort_key)
    groupings = groups.list_groupings(spec, rows, manifest.group_by)
    sections = [(grouping.to_table(), grouping.draw_figure()) for grouping in groupings]
    task_tables, task_figures = summarize_task(spec, rows, output)
    result = _create_result(manifest, rows)
    result.cards = [_summarize_case(row, output, index < MAX_THUMBNAILS) for index, row in enumerate(ordered)]
    result.figures = [*(figure for _, figure in sections if figure), *task_figures]
    result.tables = {
        "cohort": build_cohort_table(rows),
        **build_long_tables(spec, rows),
        **task_tables,
        "groups": groups.build_group_table(spec, groupings),
        "summary": groups.build_summary_table(spec, rows),
        "inputs": _build_input_table(manifest),
    }
    paragraph, references = describe_methods(spec, rows)
    writer, file_names = OutputDirectory(output, WRITER), dict[str, str]()

    def add_files(staging: Path) -> None:
        text = "\n".join([paragraph, "", *references, ""])
        (staging / METHODS).write_text(text, encoding="utf-8", errors="replace")
        write_workbook(result.tables, staging / WORKBOOK)
        file_names.update(_avoid_user_files(staging, writer))

    values = {
        "open_count": sum(row.state in ("failed", "flagged") for row in rows),
        "sections": sections,
        "task_tables": task_tables,
        "task_figures": task_figures,
        "overview": (overview := build_overview_table(ordered)),
        "statistics": groups.build_summary_table(spec, rows, for_display=True),
        "methods": paragraph,
        "references": references,
        "file_names": file_names,
    }
    write_result(result, output, add_files, WRITER, Page("cohort.html", values))
    result.tables["cases"] = overview
    return result


def _create_result(manifest: CohortManifest, rows: list[CaseRow]) -> Result:
    finished = [row for row in rows if row.error is None]
    counts = {
        "ok": len(finished),
        "failed": len(rows) - len(finished),
        "flagged": sum(bool(row.flags) for row in finished),
        "reviewed": sum(row.reviewed for row in finished),
        "rejected": sum(row.rejected for row in rows),
    }
    details = ", ".join(f"{count} {state}" for state, count in counts.items() if count and state != "ok")
    models = Counter((row.model, row.validated_on) for row in finished if row.model)
    result = Result(
        f"Cohort: {manifest.task}",
        f"{len(finished)} of {len(rows)} cases are done{': ' * bool(details)}{details}.",
        {f"cases_{state}": count for state, count in counts.items()},
        warnings=[*manifest.warnings, *find_shared_warnings(rows)],
    )
    if len(models) == 1:
        result.model = dict(zip(("name", "validated_on"), *models, strict=True))
    else:
        messages = (f"{n} cases ran {name}. Validated on: {text}" for (name, text), n in models.items())
        result.warnings += [TaskWarning("several_models", message, "info") for message in messages]
    return result


def _avoid_user_files(staging: Path, output: OutputDirectory) -> dict[str, str]:
    """Rename the staged files whose names a user's file or an input has, and return every final name."""
    writers, file_names = output.read_writers(), {}
    for path in sorted(staging.iterdir()):
        target = output.path / path.name
        is_foreign = os.path.lexists(target) and writers.get(path.name) != WRITER
        has_conflict = path.name not in SUMMARY_FILES and (is_foreign or output.reservation.is_input(target))
        file_names[path.name] = path.rename(staging / ("oncoslice-" * has_conflict + path.name)).name
    return file_names


def _summarize_case(row: CaseRow, output: Path, with_thumbnail: bool) -> CaseSummary:
    comment = f" Comment: {row.comment}" * bool(row.comment)
    if row.error:
        return CaseSummary(row.name, "Rejected. " * row.rejected + f"Failed.{comment}", flags=(row.error,))
    path = output / row.directory / THUMBNAIL
    state = f"{row.state.capitalize()}. " * (row.reviewed or row.rejected)
    thumbnail = path.read_bytes() if with_thumbnail and path.exists() else None
    text = state + row.finding + comment
    return CaseSummary(row.name, text, f"{row.directory}/{PAGE}", tuple(row.flags), thumbnail)


def _build_input_table(manifest: CohortManifest) -> Table:
    names = dict.fromkeys(name for entry in manifest.cases for name in entry.input_labels)
    columns = [Measurement(name, format_heading(name), description="The file or series.") for name in names]
    records = ({**entry.input_labels, "case": entry.name} for entry in manifest.cases)
    return Table.from_records("Selected inputs", (CASE, *columns), records)
