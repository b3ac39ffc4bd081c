"""The names, units and definitions of the columns of a cohort's tables."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from oncoslice.core.task_spec import Measurement, TaskSpec
from oncoslice.reports.text import format_cell, format_heading
from oncoslice.results import Cell


def _declare_columns(**columns: tuple[str, str]) -> tuple[Measurement, ...]:
    return tuple(Measurement(key, label, description=text) for key, (label, text) in columns.items())


CASE, STATUS, ERROR = _declare_columns(
    case=("Case", "The case's name or pseudonym."),
    status=("Status", "ok, failed or rejected. Failed and rejected cases are in no summary."),
    error=("Error", "Why the case has no result."),
)
TIME_POINT_COLUMNS = _declare_columns(
    subject=("Patient", "The name that the time points of one patient share."),
    day=("Day", "The number of days since the patient's first study."),
)
REVIEW_COLUMNS = _declare_columns(
    warnings=("Warnings", "Every warning and notice of the case."),
    reviewed=("Reviewed", "Whether a reviewer accepted the result."),
    corrected=("Corrected", "Whether the values are those of a segmentation that a reviewer changed."),
    model=("Model", "The model's name."),
    validated_on=("Validated on", "The data on which the model was validated."),
    needs_review=("Needs review", "Whether the case has a warning that calls for a review."),
    review_reasons=("Review reasons", "The messages of those warnings."),
    rejected=("Rejected", "Whether a reviewer excluded the case from summaries and training."),
    review_comment=("Comment", "The reviewer's comment."),
)
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")
_MISSING_NUMBER = re.compile(r"|#?n/?a|n\.a\.|nan|null|missing|unknown|[-?.]", re.IGNORECASE)


def list_reserved_keys(spec: TaskSpec[Any]) -> set[str]:
    """List the keys that a user's column must not have.

    Args:
        spec: The cohort's task.

    Returns:
        The first part of the key of each column that OncoSlice writes.
    """
    long_columns = [column for table in spec.long_tables for column in table.columns]
    columns = (CASE, STATUS, ERROR, *TIME_POINT_COLUMNS, *REVIEW_COLUMNS, *spec.measurements, *long_columns)
    return {"state", "flags", *(column.key.partition(".")[0] for column in columns)}


def describe_measurement(spec: TaskSpec[Any], key: str) -> Measurement:
    """Return the declaration of a measured column.

    Args:
        spec: The cohort's task.
        key: The column's key, with dots between nested keys.

    Returns:
        The task's declaration. For a key nested in one, its label is followed by the nested keys.
    """
    if (parent := spec.get_measurement(key)) is None:
        return Measurement(key, format_heading(key.replace(".", "_")))
    nested_keys = key.removeprefix(parent.key).replace(".", ", ").replace("_", " ")
    return replace(parent, key=key, label=parent.label + nested_keys)


def describe_user_column(key: str) -> Measurement:
    """Return the declaration of a case-list column.

    Args:
        key: The column's key.

    Returns:
        A column that is named by its key.
    """
    return Measurement(key, key, description="Copied from the case list.")


def format_value(spec: TaskSpec[Any], column: Measurement, value: Cell) -> str:
    """Return a value as display text.

    Args:
        spec: The cohort's task.
        column: The value's column.
        value: The value.

    Returns:
        The label of a choice of the option with the column's name, or else the rounded value.
    """
    option = spec.options.get(column.key) if isinstance(value, str) else None
    return (option and option.choices.get(str(value))) or format_cell(value, column.display_decimals)


def parse_user_columns(rows: Sequence[Mapping[str, str]]) -> list[dict[str, Cell]]:
    """Convert the columns that contain only numbers, unless that would lose a leading zero or merge values.

    Args:
        rows: The text of each case's cells.

    Returns:
        The cells of each case. An empty cell, and a placeholder such as "n/a" among numbers, is `None`.
    """
    parsed: list[dict[str, Cell]] = [{} for _ in rows]
    for key in dict.fromkeys(key for row in rows for key in row):
        texts = {row.get(key, "") for row in rows}
        numbers = {
            text: float(text) if "." in text else int(text) for text in texts if _NUMBER.fullmatch(text)
        }
        is_numeric = 0 < len(numbers) == len({*numbers.values()}) and all(
            _MISSING_NUMBER.fullmatch(text) for text in texts - numbers.keys()
        )
        for cells, row in zip(parsed, rows, strict=True):
            cells[key] = numbers.get(row.get(key, "")) if is_numeric else row.get(key) or None
    return parsed
