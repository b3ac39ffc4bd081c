"""Reads CSV files and Excel workbooks as the text that a spreadsheet program displays."""

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from oncoslice.core.errors import InputError

MAX_BYTES = 50 * 1024**2
MAX_CELLS = 5_000_000
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_DATE_FORMATS = ("%Y %m %d", "%Y%m%d", "%d %m %Y", "%d %m %y", "%d %b %Y", "%d %b %y", "%d %B %Y")
_MONTH_NAME_FIRST, _MONTH_NUMBER_FIRST = ("%b %d %Y", "%B %d %Y"), ("%m %d %Y", "%m %d %y")
_EXCEL_EPOCH = datetime.date(1899, 12, 30)

Lines = list[tuple[int, list[str]]]
"""Rows of cells, each with its line number."""


def is_workbook(path: Path) -> bool:
    """Return whether a file is a spreadsheet workbook.

    Args:
        path: The file to check.

    Returns:
        True if it is a zip archive, or has the suffix of a workbook.
    """
    return zipfile.is_zipfile(path) or path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods")


def check_size(size: int, path: Path) -> None:
    """Check the size of a case list.

    Args:
        size: The number of bytes to read.
        path: The file, for the error message.

    Raises:
        InputError: `size` exceeds `MAX_BYTES`.
    """
    if size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MB, which is too large for a case list.")


def iter_delimited_tables(path: Path) -> Iterator[Lines | InputError]:
    """Parse a text file with each common delimiter.

    Args:
        path: The file.

    Yields:
        For each delimiter, the rows, or the error that parsing with it caused.

    Raises:
        InputError: The file is not text in one of `ENCODINGS`.
    """
    import charset_normalizer

    decodings = charset_normalizer.from_path(
        path, cp_isolation=ENCODINGS, threshold=float("inf"), preemptive_behaviour=False
    )
    texts = {encoding: str(decoding) for decoding in decodings for encoding in decoding.could_be_from_charset}
    text = next((texts[encoding] for encoding in ENCODINGS if encoding in texts), None)
    if text is None or "\0" in text:
        raise InputError(f"{path} is not text that can be read. In a spreadsheet, save it as 'CSV UTF-8'.")
    for separator in ",;\t|":
        file = io.StringIO(text.lstrip("\ufeff").rstrip("\x1a"), newline=None)
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        try:
            yield [(reader.line_num, cells) for cells in reader]
        except csv.Error as error:
            yield InputError(f"Line {reader.line_num} of {path} cannot be read: {error}.")


def read_worksheets(path: Path) -> dict[str, Lines]:
    """Read an Excel workbook.

    Args:
        path: The file.

    Returns:
        The rows of each visible worksheet, by title.

    Raises:
        InputError: The workbook is corrupt, encrypted or too large, or has a formula without a saved value.
    """
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            check_size(sum(item.file_size for item in archive.infolist() if ".xml" in item.filename), path)
        with warnings.catch_warnings(action="ignore"):
            values, formulas = (
                openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=computed)
                for computed in (True, False)
            )
            return {
                sheet.title: _read_lines(sheet, formulas[sheet.title], path)
                for sheet in values.worksheets
                if sheet.sheet_state == "visible"
            }
    except (InputError, PermissionError):
        raise
    except Exception as error:  # A corrupt workbook raises errors of zipfile, the XML parser or openpyxl.
        raise InputError(
            f"{path} is damaged, has a password or is not a workbook. Save it as .xlsx or as 'CSV UTF-8'."
        ) from error


def parse_possible_dates(text: str) -> set[datetime.date]:
    """Parse a date whose format may be ambiguous.

    Args:
        text: A formatted date or a five-digit Excel serial number.

    Returns:
        Each date that `text` can mean: two for "01/03/2024", and none if it is not a date.
    """
    if re.fullmatch(r"\d{5}(\.\d+)?", text):
        return {_EXCEL_EPOCH + datetime.timedelta(int(text[:5]))}
    words = " ".join(re.split(r"[\s,./-]+", re.sub(r"[T ]\d\d?:.*", "", text)))
    dates = set()
    for date_format in _DATE_FORMATS + _MONTH_NAME_FIRST + _MONTH_NUMBER_FIRST * ("." not in text):
        with suppress(ValueError):
            dates.add(datetime.datetime.strptime(words, date_format).date())
    return dates


def _read_lines(values: Any, formulas: Any, path: Path) -> Lines:
    lines, cell_count = [], 0
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # Some programs store incorrect dimensions.
    for number, (cells, sources) in enumerate(zip(values.rows, formulas.rows, strict=True), start=1):
        if (cell_count := cell_count + len(cells) + 1) > MAX_CELLS:
            raise InputError(f"{path} has over {MAX_CELLS:,} cells, which is too many for a case list.")
        for cell, source in zip(cells, sources, strict=True):
            if source.data_type == "f" and cell.value is None and cell.data_type == "n":
                raise InputError(
                    f"The formula in cell {source.coordinate} of {path} has no saved value. "
                    "Open the workbook in a spreadsheet, and save it."
                )
        lines.append((number, [_format_cell(cell) for cell in cells]))
    return lines


def _format_cell(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat(sep=" ").removesuffix(" 00:00:00")
    if isinstance(value, int | float) and not isinstance(value, bool) and value % 1 == 0:
        padded = re.fullmatch(r'(?:"([^"]*)")?(0+)', cell.number_format or "")  # 7 may be shown as P007.
        return (padded[1] or "") + f"{int(value):0{len(padded[2])}}" if padded else str(int(value))
    return "" if value is None else str(value)
