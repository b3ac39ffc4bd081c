"""The case-list columns that a user asks to have in a cohort's tables."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oncoslice.cohort.columns import list_reserved_keys
from oncoslice.core.errors import InputError
from oncoslice.core.task_spec import TaskSpec
from oncoslice.datasets.case_list import read_cells
from oncoslice.datasets.cases import format_list, normalize_name

PREFIX = "case_list."
"""Precedes the heading of a column if the tables have a column of that name."""


@dataclass(frozen=True)
class UserColumns:
    """The requested cells by the case's name in the list, and the keys by which summaries are grouped."""

    cells: dict[str, dict[str, str]] = field(default_factory=dict)
    group_by: list[str] = field(default_factory=list)


def read_user_columns(
    spec: TaskSpec[Any], source: Path, columns: str | Sequence[str], group_by: str | Sequence[str]
) -> UserColumns:
    """Read the requested columns of a case list.

    Args:
        spec: The cohort's task.
        source: The case list, or a directory, which has no columns.
        columns: The headings to copy. An item may have several, with commas or semicolons between them.
        group_by: Headings, which are copied too, or keys of measurements, in the same form.

    Returns:
        The cells under their headings as the list spells them, and the grouping keys.

    Raises:
        InputError: A name is not a heading of the list nor, in `group_by`, a measurement.
    """
    headings, rows = read_cells(source) if source.is_file() and (columns or group_by) else ([], {})
    by_name, reserved = {normalize_name(heading): heading for heading in headings}, list_reserved_keys(spec)
    keys: dict[str, str] = {}

    def resolve_names(items: str | Sequence[str], option: str) -> list[str]:
        resolved = []
        for item in map(str, [items] if isinstance(items, str) else items):
            for name in [item] if normalize_name(item) in by_name else re.split("[,;]", item):
                if (normalized := normalize_name(name)) in ("", "case"):
                    continue
                if normalized in by_name:
                    heading = by_name[normalized]
                    is_reserved = normalized.partition(".")[0] in reserved
                    resolved.append(keys.setdefault(heading, PREFIX * is_reserved + heading))
                elif (
                    option == "group by"
                    and (item_spec := spec.get_measurement(name.strip()))
                    and item_spec.in_table
                ):
                    resolved.append(name.strip())
                else:
                    measured = [m.key for m in spec.measurements if m.is_primary and option == "group by"]
                    expected = format_list([*headings, *measured], 40) or "a column of a case list"
                    raise InputError(f"There is no column '{name.strip()}' to {option}: expected {expected}.")
        return list(dict.fromkeys(resolved))

    resolve_names(columns, "copy")
    grouping_keys = resolve_names(group_by, "group by")
    cells = {case: {key: row.get(heading, "") for heading, key in keys.items()} for case, row in rows.items()}
    return UserColumns(cells, grouping_keys)
