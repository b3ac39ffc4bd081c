"""Statistics of a cohort's measurements, for each stratum and each group within it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oncoslice.cohort.columns import describe_measurement, describe_user_column, format_value
from oncoslice.cohort.table import (
    CaseRow,
    get_numbers,
    list_measured_columns,
    list_primary_columns,
    split_strata,
)
from oncoslice.core.task_spec import Measurement, TaskSpec
from oncoslice.reports.box_plots import draw_box_plots
from oncoslice.reports.text import format_cell
from oncoslice.results import Cell, Figure, Table

MAX_LEVELS, MAX_DEFAULT_GROUPINGS, MAX_DISPLAYED_GROUPS = 6, 3, 20
"""A numeric column with more than `MAX_LEVELS` values is split at its median."""
ALL, MISSING = "All", "(missing)"
QUANTILES = {"median": 50, "lower_quartile": 25, "upper_quartile": 75, "minimum": 0, "maximum": 100}
STATISTICS = (
    Measurement("group_by", "Grouped by", description="The column by which the cases are grouped."),
    Measurement("group", "Group", description="The value that the group's cases have in that column."),
    Measurement("measurement", "Measurement", description="The key of a column of the table of cases."),
    Measurement("cases", "Cases", description="The number of the group's cases that have a value."),
    Measurement("category", "Category", description="One value of a measurement that is not a number."),
    Measurement("count", "Count", description="The number of cases in the category."),
    Measurement("percent", "Share", "%", description="The count, relative to the cases that have a value."),
    *(
        Measurement(key, key.replace("_", " ").capitalize(), description=f"Percentile {q}, interpolated.")
        for key, q in QUANTILES.items()
    ),
    Measurement("mean", "Mean", description="The arithmetic mean."),
    Measurement("sd", "SD", description="The sample standard deviation. Empty for one case."),
)


@dataclass(frozen=True)
class Grouping:
    """The cases of one stratum by group. Without a `column`, they are the one group `ALL`."""

    spec: TaskSpec[Any]
    stratum: Cell
    rows: list[CaseRow]
    column: Measurement | None
    groups: dict[str, list[CaseRow]]

    @property
    def title(self) -> str:
        """The stratum and the grouping column, such as "After surgery, by Treatment"."""
        key = self.spec.stratify_by
        name = format_value(self.spec, describe_measurement(self.spec, key), self.stratum) if key else ""
        return (name or "All cases") + (f", by {self.column.heading}" if self.column else "")

    def to_table(self) -> Table:
        """Return the primary measurements as a paper tabulates them, with a column for each group."""
        groups = [(ALL, self.rows)] * bool(self.column) + [*self.groups.items()][:MAX_DISPLAYED_GROUPS]
        lines: list[tuple[Cell, ...]] = []
        for column in self._list_columns():
            if get_numbers(self.rows, column.key):
                lines.append((column.heading, *(_format_quartiles(rows, column) for _, rows in groups)))
                continue
            values = {row.values.get(column.key) for row in self.rows} - {None}
            for value in [True] if values <= {True, False} else sorted(values, key=str):
                label = column.label + f": {format_value(self.spec, column, value)}" * (value is not True)
                lines.append((label, *(_format_frequency(rows, column, value) for _, rows in groups)))
        title = self.title + f" (the first {MAX_DISPLAYED_GROUPS} groups)" * (
            len(groups) <= len(self.groups) > 1
        )
        return Table(
            title, ("Measurement", *(f"{name} ({_format_size(rows)})" for name, rows in groups)), lines
        )

    def draw_figure(self) -> Figure | None:
        """Return box plots of the primary measurements that vary, or `None` if there is none."""
        groups = [*self.groups.items()][:MAX_DISPLAYED_GROUPS]
        panels = {
            column.heading: {name: get_numbers(rows, column.key) for name, rows in groups}
            for column in self._list_columns()
            if len({value for _, rows in groups for value in get_numbers(rows, column.key)}) > 1
        }
        caption = f"{self.title}. Points are cases; boxes show the median and quartiles, and lines the range."
        return draw_box_plots(panels, caption) if panels else None

    def _list_columns(self) -> list[Measurement]:
        return [column for column in list_primary_columns(self.spec, self.rows) if column != self.column]


def list_groupings(spec: TaskSpec[Any], rows: list[CaseRow], group_by: Sequence[str]) -> list[Grouping]:
    """Group the cases that count in the summaries.

    Args:
        spec: The cohort's task.
        rows: All cases.
        group_by: Keys of case-list columns or measurements. By default, the first case-list columns that
            have a few values, each shared by several cases on average.

    Returns:
        For each stratum, a grouping for each key, or else one without a column.
    """
    user_keys = rows[0].columns.keys()
    keys = [key for key in group_by if key.lower().rpartition(".")[2] != spec.stratify_by]
    if not group_by:
        counts = {key: len({row.columns[key] for row in rows} - {None}) for key in user_keys}
        keys = [key for key in counts if 1 < counts[key] <= min(MAX_LEVELS, len(rows) / 2)]
        del keys[MAX_DEFAULT_GROUPINGS:]
    columns: list[Measurement | None] = [
        describe_user_column(k) if k in user_keys else describe_measurement(spec, k) for k in keys
    ]
    return [
        Grouping(spec, stratum, cases, column, _split_groups(spec, cases, column) if column else {ALL: cases})
        for stratum, cases in split_strata(spec, rows).items()
        for column in columns or [None]
    ]


def build_group_table(spec: TaskSpec[Any], groupings: Sequence[Grouping]) -> Table:
    """Build the content of `groups.csv`.

    Args:
        spec: The cohort's task.
        groupings: The result of `list_groupings`.

    Returns:
        A row for each stratum, group and measurement, and for each category of one that is not numeric.
    """
    strata = [describe_measurement(spec, key) for key in filter(None, [spec.stratify_by])]
    records = (
        record
        | {"group_by": grouping.column and grouping.column.key, "group": name}
        | {column.key: grouping.stratum for column in strata}
        for grouping in groupings
        for name, rows in grouping.groups.items()
        for column in list_measured_columns(spec, grouping.rows)
        for record in _compute_statistics(rows, column.key)
    )
    return Table.from_records("Measurements by group", (*strata, *STATISTICS), records)


def build_summary_table(spec: TaskSpec[Any], rows: list[CaseRow], for_display: bool = False) -> Table:
    """Build the content of `summary.csv`.

    Args:
        spec: The cohort's task.
        rows: All cases.
        for_display: Whether cells have names, units and rounded values, in place of keys and exact ones.

    Returns:
        A row for each measurement or category in each stratum. The last column is the stratum, if any.
    """
    strata = [describe_measurement(spec, key) for key in filter(None, [spec.stratify_by])]
    lines: list[tuple[Cell, ...]] = []
    for stratum, cases in split_strata(spec, rows).items():
        labels = [format_value(spec, item, stratum) if for_display else stratum for item in strata]
        for column in list_measured_columns(spec, cases):
            for record in _compute_statistics(cases, column.key):
                name, values = column.key, [record.get(key) for key in QUANTILES]
                if for_display:
                    name, values = column.heading, [format_value(spec, column, value) for value in values]
                if "category" in record:
                    name += f": {record['category']}"
                lines.append((name, record.get("count", record["cases"]), *values, *labels))
    quantile_columns = [column for column in STATISTICS if column.key in QUANTILES]
    keys = ("Median", "Lower quartile", "Upper quartile", "Least", "Most")
    columns = (
        Measurement("Measurement", "Measurement", description="A column's key, and any category of it."),
        Measurement("Cases", "Cases", description="The number of cases that have a value, or the category."),
        *(replace(column, key=key) for column, key in zip(quantile_columns, keys, strict=True)),
        *(replace(column, key=column.label) for column in strata),
    )
    return replace(Table.from_records("All measurements", columns, ()), rows=lines)


def _split_groups(spec: TaskSpec[Any], rows: list[CaseRow], column: Measurement) -> dict[str, list[CaseRow]]:
    numbers = get_numbers(rows, column.key)
    median = float(np.median(numbers)) if len({*numbers}) > MAX_LEVELS else None
    groups: dict[tuple[bool, float, str], list[CaseRow]] = {}
    for row in rows:
        value = row.columns.get(column.key, row.values.get(column.key))
        rank, name = 0.0, MISSING if value is None else format_value(spec, column, value)
        for number in get_numbers([row], column.key):
            if median is None:
                rank, name = number, f"{number:.15g}"
            else:
                rank, name = number > median, f"{'>' if number > median else '≤'} {median:g}"
        groups.setdefault((value is None, rank, name), []).append(row)
    return {key[2]: groups[key] for key in sorted(groups)}


def _compute_statistics(rows: list[CaseRow], key: str) -> Iterator[dict[str, Cell]]:
    if numbers := get_numbers(rows, key):
        quantiles = dict(zip(QUANTILES, np.percentile(numbers, [*QUANTILES.values()]).tolist(), strict=True))
        sd = float(np.std(numbers, ddof=1)) if len(numbers) > 1 else None
        yield {
            "measurement": key,
            "cases": len(numbers),
            **quantiles,
            "mean": float(np.mean(numbers)),
            "sd": sd,
        }
        return
    counts = Counter(format_cell(row.values[key]) for row in rows if row.values.get(key) is not None)
    for category, count in sorted(counts.items()):
        frequency = {"count": count, "percent": 100 * count / counts.total()}
        yield {"measurement": key, "cases": counts.total(), "category": category, **frequency}


def _format_size(rows: list[CaseRow]) -> str:
    patient_count = len({row.subject or row.name for row in rows})
    patients = f", {patient_count} patient{'s' * (patient_count > 1)}"
    return f"n={len(rows)}" + patients * (patient_count < len(rows))


def _format_quartiles(rows: list[CaseRow], column: Measurement) -> str | None:
    if not (numbers := get_numbers(rows, column.key)):
        return None
    quartiles = np.percentile(numbers, (50, 25, 75)).tolist()
    median, lower, upper = (format_cell(value, column.display_decimals) for value in quartiles)
    return (
        median
        + f" [{lower}, {upper}]" * (len(numbers) > 1)
        + f" (n={len(numbers)})" * (len(numbers) < len(rows))
    )


def _format_frequency(rows: list[CaseRow], column: Measurement, category: Cell) -> str | None:
    values = [value for row in rows if (value := row.values.get(column.key)) is not None]
    count = sum(value == category for value in values)
    return f"{count}/{len(values)} ({count / len(values):.0%})" if values else None
