"""Writes tables as one xlsx workbook, with a data dictionary."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from oncoslice.reports.text import get_decimals, get_headings, replace_control_characters
from oncoslice.results import Cell, Table

MAX_COLUMN_WIDTH, WIDTH_SAMPLE_ROWS = 60, 20


def write_workbook(tables: Mapping[str, Table], path: Path) -> None:
    """Write a worksheet for each table, and the worksheet `dictionary`, which defines their columns.

    Args:
        tables: The tables by worksheet name. Numbers are stored exactly, and text is never a formula.
        path: The output file.
    """
    from openpyxl import Workbook

    workbook = Workbook(write_only=True)
    columns = ("sheet", "column", "name", "unit", "type", "description")
    dictionary = Table("", columns, [row for item in tables.items() for row in _describe_columns(*item)])
    for name, table in {**tables, "dictionary": dictionary}.items():
        _write_worksheet(workbook.create_sheet(name), table)
    workbook.save(path)


def _write_worksheet(sheet: Any, table: Table) -> None:
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.styles import Font
    from openpyxl.utils import get_column_letter

    def create_cell(value: Cell, decimals: int | None = None) -> Any:
        if isinstance(value, str):
            cell = WriteOnlyCell(sheet, replace_control_characters(value))
            cell.data_type = "s"  # openpyxl takes "=1+1" for a formula, and "#N/A" for an error.
            return cell
        if isinstance(value, float) and decimals is not None:
            cell = WriteOnlyCell(sheet, value)
            cell.number_format = f"{0:.{decimals}f}"
            return cell
        return value

    for index, key in enumerate(table.columns):
        texts = [key, *(row[index] for row in table.rows[:WIDTH_SAMPLE_ROWS])]
        width = max(8, *(len(text) for text in texts if isinstance(text, str))) + 2
        sheet.column_dimensions[get_column_letter(index + 1)].width = min(width, MAX_COLUMN_WIDTH)
    sheet.freeze_panes, header, bold = "B2", list(map(create_cell, table.columns)), Font(bold=True)
    for cell in header:
        cell.font = bold
    sheet.append(header)
    for row in table.rows:
        sheet.append(list(map(create_cell, row, get_decimals(table))))


def _describe_columns(name: str, table: Table) -> Iterator[tuple[Cell, ...]]:
    descriptions = table.descriptions or [""] * len(table.columns)
    for index, heading in enumerate(get_headings(table)):
        label, unit = (
            match.groups() if (match := re.fullmatch(r"(.+) \((.+)\)", heading)) else (heading, None)
        )
        types = {type(row[index]) for row in table.rows} - {type(None)}
        kind = "text" if str in types else "boolean" if bool in types else "number" if types else None
        yield name, table.columns[index], label, unit, kind, descriptions[index] or None
