"""The rows of a cohort's tables: each case's measurements, warnings and review state."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from oncoslice.cohort import columns
from oncoslice.cohort.case_directory import CaseDirectory, list_extra_keys
from oncoslice.core.task_spec import PLACEHOLDER_KEY, Measurement, TaskSpec
from oncoslice.core.warnings import UNCLASSIFIED, TaskWarning, get_review_reasons
from oncoslice.datasets.cohort_directory import (
    CohortManifest,
    ManifestEntry,
    ReviewDecision,
    get_finished_record,
)
from oncoslice.datasets.files import REPORT
from oncoslice.registry import get_cohort_task
from oncoslice.reports.folder import read_measurements, read_report
from oncoslice.reports.text import format_cell
from oncoslice.results import Cell, Table, get_nested_value

NOT_RUN = "The case has not been run yet. Run the cohort again to resume."
OUTDATED = TaskWarning(
    "review_outdated",
    "The inputs, model or settings have changed since its review. The reviewed result was kept.",
)
REJECTION_OUTDATED = TaskWarning(
    "rejection_outdated", "The case has been computed again since its rejection. It is still rejected."
)
MIN_CASES_FOR_OUTLIERS, MAX_PRIMARY_COLUMNS = 8, 12
RANGES = "ranges_ml."
"""Ends the name of a group of `[low, high]` values. They get two columns, but no chart or outlier flag."""


@dataclass
class CaseRow:
    """One case of a cohort. If `error` is set, the case has no current result."""

    name: str
    directory: str
    error: str | None = None
    finding: str = ""
    values: dict[str, Cell] = field(default_factory=dict)
    """The scalar measurements, by column name."""
    warnings: list[TaskWarning] = field(default_factory=list)
    review_reasons: list[TaskWarning] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    """The review reasons, followed by notable measurements and outliers."""
    reviewed: bool = False
    corrected: bool = False
    model: str | None = None
    validated_on: str | None = None
    rejected: bool = False
    comment: str = ""
    extra_segmentations: tuple[str, ...] = ()
    """The keys of the further segmentations that a review can correct."""
    task: str = ""
    columns: dict[str, Cell] = field(default_factory=dict)
    """The case-list columns that the user asked for."""
    subject: str = ""
    day: int | None = None
    """See `ManifestEntry` for `subject` and `day`."""
    report: dict[str, Any] = field(default_factory=dict, repr=False)
    """The content of `report.json`, without its warnings and file names."""

    @property
    def state(self) -> str:
        """One of "rejected", "failed", "corrected", "accepted", "flagged" and "new"."""
        states = {
            "rejected": self.rejected,
            "failed": self.error,
            "corrected": self.corrected,
            "accepted": self.reviewed,
            "flagged": self.flags,
        }
        return next((state for state, applies in states.items() if applies), "new")

    @property
    def is_included(self) -> bool:
        """Whether the case counts in the summaries. One that is left for a reviewer to outline does not."""
        return not (self.error or self.rejected) and (
            self.reviewed or not self.report["settings"].get(PLACEHOLDER_KEY)
        )

    def get_sort_key(self) -> tuple[bool, bool, bool]:
        """Order failed cases first, accepted and rejected cases last, and flagged cases before the others."""
        return self.state != "failed", self.reviewed or self.rejected, not self.flags

    def to_record(self) -> dict[str, Cell]:
        """Return the case's cells by column key."""
        return {
            **self.values,
            **self.columns,
            "case": self.name,
            "status": "failed" if self.error else "rejected" if self.rejected else "ok",
            "error": self.error,
            "subject": self.subject or None,
            "day": self.day,
            "warnings": " ".join(self.warnings) or None,
            "reviewed": self.reviewed and not self.error,
            "corrected": self.corrected,
            "model": self.model,
            "validated_on": self.validated_on,
            "needs_review": None if self.error else bool(self.review_reasons),
            "review_reasons": " ".join(self.review_reasons) or None,
            "rejected": self.rejected,
            "review_comment": self.comment or None,
        }


def read_rows(manifest: CohortManifest, output: Path) -> list[CaseRow]:
    """Read the report of each case of `manifest` from the directory `output`, and compute its flags.

    Args:
        manifest: The cohort's cases.
        output: The cohort's output directory.

    Returns:
        A row for each entry, in order.

    Raises:
        InputError: A case's report is corrupt or has a newer format.
    """
    spec = get_cohort_task(manifest.task)
    rows = [_read_row(entry, output, spec) for entry in manifest.cases]
    # A report without codes does not say which warnings are notices, so those of all cases count as such.
    notices = [warning for warning in find_shared_warnings(rows) if warning.code == UNCLASSIFIED]
    for row, cells in zip(rows, columns.parse_user_columns([e.columns for e in manifest.cases]), strict=True):
        row.columns = cells
        row.review_reasons = [item for item in get_review_reasons(row.warnings) if item not in notices]
        messages = [item.review_message for item in spec.measurements if row.values.get(item.key)]
        volumes = [value for key, value in row.values.items() if key.startswith("volumes_ml.")]
        messages += ["Nothing was segmented."] * (bool(volumes) and not any(volumes))
        row.flags = list(dict.fromkeys([*row.review_reasons, *filter(None, messages)]))
    for stratum in split_strata(spec, rows).values() if spec.flags_outliers else ():
        for column in list_primary_columns(spec, stratum):
            _flag_outliers(stratum, column)
    return rows


def find_shared_warnings(rows: list[CaseRow]) -> list[TaskWarning]:
    """Return the warnings that every finished case has.

    Args:
        rows: The cases. Failed ones are ignored.

    Returns:
        The distinct shared warnings.
    """
    finished = [row for row in rows if row.error is None]
    counts = Counter(warning for row in finished for warning in dict.fromkeys(row.warnings))
    return [warning for warning, count in counts.items() if count == len(finished)]


def split_strata(spec: TaskSpec[Any], rows: Sequence[CaseRow]) -> dict[Cell, list[CaseRow]]:
    """Split the cases that count in the summaries into the sets that are never pooled.

    Args:
        spec: The cohort's task.
        rows: The cases.

    Returns:
        The cases by their value of `spec.stratify_by`, or by `None` if the task has no such key.
    """
    strata: dict[Cell, list[CaseRow]] = {}
    for row in rows:
        if row.is_included:
            strata.setdefault(row.values.get(spec.stratify_by or ""), []).append(row)
    return strata


def get_numbers(rows: Sequence[CaseRow], key: str) -> list[float]:
    """Return the numeric values of a measurement or case-list column.

    Args:
        rows: The cases.
        key: The column's key.

    Returns:
        The values, without missing ones, booleans and text.
    """
    values = (row.columns.get(key, row.values.get(key)) for row in rows)
    return [value for value in values if isinstance(value, int | float) and not isinstance(value, bool)]


def list_measured_columns(spec: TaskSpec[Any], rows: Sequence[CaseRow]) -> list[Measurement]:
    """List the scalar measurements of some cases.

    Args:
        spec: The cohort's task.
        rows: The cases.

    Returns:
        The declaration of each key, in the order of the reports.
    """
    keys = dict.fromkeys(key for row in rows for key in row.values)
    return [columns.describe_measurement(spec, key) for key in keys]


def list_primary_columns(spec: TaskSpec[Any], rows: Sequence[CaseRow]) -> list[Measurement]:
    """List the measurements that a page shows for each case and group.

    Args:
        spec: The cohort's task.
        rows: The cases.

    Returns:
        The primary measurements that a case has a value of. If the task declares none, the numeric ones.
    """
    has_primary = any(item.is_primary for item in spec.measurements)
    return [
        column
        for column in list_measured_columns(spec, rows)
        if (column.is_primary if has_primary else get_numbers(rows, column.key) and RANGES not in column.key)
        and column.key != spec.stratify_by
        and any(row.values.get(column.key) is not None for row in rows)
    ][:MAX_PRIMARY_COLUMNS]


def build_cohort_table(rows: list[CaseRow]) -> Table:
    """Build the content of `cohort.csv`.

    Args:
        rows: The cases, in output order.

    Returns:
        The table.
    """
    measured = list_measured_columns(get_cohort_task(rows[0].task), rows)
    first = (columns.CASE, columns.STATUS, columns.ERROR, *_list_case_columns(rows))
    return Table.from_records(
        "Cases", (*first, *measured, *columns.REVIEW_COLUMNS), (row.to_record() for row in rows)
    )


def build_overview_table(rows: list[CaseRow]) -> Table:
    """Build the table of cases for a page or panel.

    Args:
        rows: The cases, in output order.

    Returns:
        Each case's review state, stratum, primary measurements, case-list columns and comment.
    """
    spec = get_cohort_task(rows[0].task)
    strata = [columns.describe_measurement(spec, key) for key in filter(None, [spec.stratify_by])]
    displayed = [columns.CASE, Measurement("state", "Review"), *strata, *list_primary_columns(spec, rows)]
    displayed += [*_list_case_columns(rows), *columns.REVIEW_COLUMNS[-1:] * any(row.comment for row in rows)]
    records = (
        row.to_record()
        | {item.key: columns.format_value(spec, item, row.values.get(item.key)) for item in strata}
        | {"state": row.state}
        for row in rows
    )
    return Table.from_records("Cases", displayed, records)


def build_long_tables(spec: TaskSpec[Any], rows: list[CaseRow]) -> dict[str, Table]:
    """Build the task's tables with a row for each lesion, image or other item.

    Args:
        spec: The cohort's task.
        rows: The cases. Failed and rejected ones are omitted.

    Returns:
        The tables by file name. Each row starts with the case, its stratum and its case-list columns.
    """
    strata = [columns.describe_measurement(spec, key) for key in filter(None, [spec.stratify_by])]
    case_columns, tables = (columns.CASE, *strata, *_list_case_columns(rows)), {}
    for table in spec.long_tables:
        shared = [item for item in case_columns if item.key not in {column.key for column in table.columns}]
        records = (
            item | {column.key: record.get(column.key) for column in shared}
            for row in rows
            if row.is_included
            for record in [row.to_record()]
            for item in get_nested_value(row.report, table.key) or ()
        )
        tables[table.name] = Table.from_records(table.title, (*shared, *table.columns), records)
    return tables


def _list_case_columns(rows: list[CaseRow]) -> list[Measurement]:
    time_point_columns = columns.TIME_POINT_COLUMNS * any(row.subject for row in rows)
    return [*time_point_columns, *map(columns.describe_user_column, rows[0].columns)]


def _read_row(entry: ManifestEntry, output: Path, spec: TaskSpec[Any]) -> CaseRow:
    directory = CaseDirectory(output, entry.directory)
    decision = ReviewDecision.read(directory.path)
    row = CaseRow(entry.name, entry.directory, task=spec.name, subject=entry.subject, day=entry.day)
    row.rejected, row.comment = decision.rejected, decision.comment
    if (record := get_finished_record(output, entry)) is None:
        has_report = (directory.path / REPORT).exists()
        error = (entry.error or NOT_RUN) + " Its folder holds an earlier result." * has_report
        return replace(row, error=error, reviewed=directory.review.path.is_dir())
    report = read_report(directory.path)
    outdated = [OUTDATED] * record.outdated
    outdated += [REJECTION_OUTDATED] * (decision.rejected and decision.result != record.hash_result())
    measurements = read_measurements(report)
    return replace(
        row,
        finding=report["finding"],
        values=dict(_flatten_measurements(measurements, spec)),
        warnings=[*entry.warnings, *report["warnings"], *outdated],
        reviewed=record.review is not None and not decision.rejected,
        corrected=record.corrected,
        model=(report["model"] or {}).get("name"),
        validated_on=(report["model"] or {}).get("validated_on"),
        extra_segmentations=list_extra_keys(report["files"]),
        report=measurements | {key: report.get(key) for key in ("model", "settings", "version", "libraries")},
    )


def _flatten_measurements(
    values: Mapping[str, Any], spec: TaskSpec[Any], prefix: str = ""
) -> Iterator[tuple[str, Cell]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flatten_measurements(value, spec, f"{prefix}{key}.")
        elif (measurement := spec.get_measurement(prefix + key)) and not measurement.in_table:
            continue
        elif prefix.endswith(RANGES):
            yield from zip((f"{prefix}{key}.low", f"{prefix}{key}.high"), value or (None, None), strict=True)
        elif not isinstance(value, list):
            yield prefix + key, value


def _flag_outliers(rows: list[CaseRow], column: Measurement) -> None:
    """Apply Tukey's outer fences: three interquartile ranges beyond the quartiles."""
    if len(values := get_numbers(rows, column.key)) < MIN_CASES_FOR_OUTLIERS:
        return
    lower, median, upper = np.percentile(values, (25, 50, 75)).tolist()
    margin = 3 * (upper - lower)
    for row in rows if margin else ():
        for value in get_numbers([row], column.key):
            if not lower - margin <= value <= upper + margin:
                texts = (format_cell(number, column.display_decimals) for number in (value, median))
                row.flags.append("{} is {}, far from the median of {}.".format(column.heading, *texts))
