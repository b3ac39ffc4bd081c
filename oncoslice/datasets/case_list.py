"""Reads case lists: CSV files and workbooks with a `case` column and columns of paths."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from oncoslice.core.deidentification import decode_paths
from oncoslice.core.errors import InputError
from oncoslice.datasets import spreadsheets
from oncoslice.datasets.cases import MASK, Case, canonicalize_name, format_list, normalize_name
from oncoslice.datasets.files import is_image_name
from oncoslice.datasets.spreadsheets import Lines

CASE_HEADINGS = ("case", "case_id", "caseid", "case_name")
_NON_PATH_COLUMNS = ("case", "patient", "patient_id", "fold")
_MISSING_VALUE = re.compile(r"#?n/?a|n\.a\.|nan|null|none|missing|[-?\u2013\u2014]+", re.IGNORECASE)
_FOOTER = re.compile(r"((grand )?totals?|sum|mean|average)(:.*)?|```|# .*", re.IGNORECASE)
_PADDING = re.compile(r"^[\s\u200b-\u200f\u202a-\u202e\ufeff]+|[\s\u200b-\u200f\u202a-\u202e\ufeff]+$")
"""Whitespace and zero-width marks. Windows prepends one to a path copied from a file's properties."""

Table = tuple[list[str], Lines]


def read_case_list(path: Path) -> list[Case]:
    """Read the case list `path`. Columns of paths become images, and all other columns become fields.

    Args:
        path: A CSV file or a workbook. Relative paths start at its directory.

    Returns:
        A case for each row.

    Raises:
        InputError: See `read_rows`.
    """
    rows = read_rows(path)
    paths = [{key: resolve_listed_path(text, path.parent) for key, text in row.items()} for row in rows]
    columns = {
        key
        for row in paths
        for key, target in row.items()
        if key not in _NON_PATH_COLUMNS and (key == MASK or is_scan(target, path.parent))
    }
    return [
        Case.from_files(
            row["case"],
            [(key, target) for key, target in targets.items() if key in columns],
            {key: text for key, text in row.items() if key != "case" and key not in columns},
        )
        for row, targets in zip(rows, paths, strict=True)
    ]


def read_rows(path: Path, convert_heading: Callable[[str], str] = canonicalize_name) -> list[dict[str, str]]:
    """Read the rows of a case list, skipping titles, footers and repeated headers.

    Args:
        path: A CSV file or a workbook.
        convert_heading: Converts each column heading to its key.

    Returns:
        The non-empty cells of each row by key. Each row has a unique `case`.

    Raises:
        InputError: The file is unreadable, has no `case` column, or has a duplicate or invalid entry.
    """
    headings, lines = _read_table(path)
    header = [convert_heading(heading) for heading in headings]
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{path} has more than one '{repeated[0]}' column.")
    rows: dict[str, dict[str, str]] = {}
    for number, raw_cells in lines:
        cells = [_clean_cell(cell) for cell in raw_cells]
        if any(cells[len(header) :]):
            raise InputError(
                f"Line {number} of {path} has more cells than the header. Quote cells with commas."
            )
        row = {
            key: cell
            for key, cell in zip(header, cells, strict=False)
            if key and cell and (key == "case" or not _MISSING_VALUE.fullmatch(cell))
        }
        if not row or _parse_headings(raw_cells) == headings:
            continue
        if _FOOTER.fullmatch(next(iter(row.values()))) and not _has_paths(cells):
            continue
        if "case" not in row:
            raise InputError(f"Line {number} of {path} has no case name: {format_list(row.values(), 3)}.")
        if "\n" in row["case"]:
            raise InputError(f"Line {number} of {path} ends a case name of several lines. Check its quotes.")
        row["case"] = unicodedata.normalize("NFC", row["case"])
        if rows.setdefault(row["case"], row) is not row:
            raise InputError(f"Line {number} of {path} repeats the case '{row['case']}'.")
    if not rows:
        raise InputError(f"{path} lists no cases.")
    return list(rows.values())


def read_cells(path: Path) -> tuple[list[str], dict[str, dict[str, str]]]:
    """Read a case list as it is written. Unlike in `read_rows`, "none" and "-" are values.

    Args:
        path: A CSV file or a workbook.

    Returns:
        The headings, and each row's cells by heading, under the case's name.

    Raises:
        InputError: The file is unreadable, or has no `case` column.
    """
    keys, lines = _read_table(path)
    headings, *rows = ([_clean_cell(cell) for cell in cells] for _, cells in lines)
    index = keys.index("case")
    return [*filter(None, headings)], {
        unicodedata.normalize("NFC", row[index]): dict(zip(headings, row, strict=False))
        for row in rows
        if len(row) > index
    }


def resolve_listed_path(text: str, directory: Path) -> Path:
    """Convert a cell to a path.

    Args:
        text: The cell. It may have quotes and backslashes (Windows) or decomposed accents (macOS).
        directory: The case list's directory, at which a relative path starts.

    Returns:
        The path, which need not exist.
    """
    text = text.strip('"').replace("\\", "/")
    if "/<" in text:  # A training run's list of references has its DICOM paths encoded.
        return directory / decode_paths([text])[0]
    forms = dict.fromkeys([text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)])
    paths = [Path(form).expanduser() if form.startswith("~/") else directory / form for form in forms]
    return next((path for path in paths if len(paths) > 1 and os.path.lexists(path)), paths[0])


def is_scan(path: Path, directory: Path) -> bool:
    """Return whether a path in a case list can refer to a scan.

    Args:
        path: The path to check.
        directory: The case list's directory.

    Returns:
        True if `path` has an image suffix, or exists and is not `directory`.
    """
    try:
        return is_image_name(path.name) or (path != directory and path.exists())
    except OSError:  # The cell is free text that exceeds the maximum length of a file name.
        return False


def _read_table(path: Path) -> Table:
    """Return the worksheet with a `case` column, or the text as split by the delimiter with most columns."""
    spreadsheets.check_size(path.stat().st_size, path)
    errors = []
    if spreadsheets.is_workbook(path):
        worksheets = spreadsheets.read_worksheets(path)
        sheets = {title: table for title, lines in worksheets.items() if (table := _split_header(lines))}
        with_paths = [
            table for table in sheets.values() if any(_has_paths(cells) for _, cells in table[1][1:])
        ]
        tables = with_paths or [*sheets.values()]
        if any((keys, lines[1:]) != (tables[0][0], tables[0][1][1:]) for keys, lines in tables):
            raise InputError(
                f"{path} lists cases on several sheets: {format_list(sheets)}. Keep or hide all but one."
            )
    else:
        attempts = list(spreadsheets.iter_delimited_tables(path))
        errors = [attempt for attempt in attempts if isinstance(attempt, InputError)]
        tables = [t for lines in attempts if isinstance(lines, list) and (t := _split_header(lines))]
    if not tables:
        raise errors[0] if errors else InputError(f"{path} has no column named 'case'.")
    return max(tables, key=lambda table: len(table[0]))


def _has_paths(cells: list[str]) -> bool:
    return any(is_image_name(cell) or "/" in cell or "\\" in cell for cell in cells)


def _split_header(lines: Lines) -> Table | None:
    """Return the headings of the first row with a `case` cell, and the rows from that one on."""
    for index, (_, cells) in enumerate(lines):
        if "case" in (headings := _parse_headings(cells)):
            return headings, lines[index:]
    return None


def _parse_headings(cells: list[str]) -> list[str]:
    names = [normalize_name(_clean_cell(cell)) for cell in cells]
    case_heading = next((heading for heading in CASE_HEADINGS if heading in names), None)
    return ["case" if name == case_heading else name for name in names]


def _clean_cell(cell: str) -> str:
    """Strip padding and spreadsheet escapes: the apostrophe in `'=1`, and the formula in `="007"`."""
    cell = _PADDING.sub("", cell)
    return re.sub(r"^'(?=[=+\-@])", "", re.sub(r'^="(.*)"$', r"\1", cell))
