"""Formatting of table cells for display and for CSV files."""

import csv
import re
from pathlib import Path

from oncoslice.core.task_spec import UNIT_DECIMALS
from oncoslice.results import Cell, Table

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
UNITS = {"ml": "mL", "mm": "mm", "percent": "%", "g": "g", "seconds": "s", "mb": "MB", "db": "dB"}
"""The unit that the last word of a key stands for."""
SPELLINGS = {
    **{
        word: word.upper()
        for word in (
            "auc",
            "auroc",
            "lps",
            "ras",
            "roi",
            "assd",
            "ci",
            "ct",
            "flair",
            "hd95",
            "icc",
            "pet",
            "sd",
            "suv",
        )
    },
    **{word: word.capitalize() for word in ("dice", "hausdorff", "jaccard", "t1", "t1ce", "t2")},
    **{"preop": "pre-op", "least": "minimum", "most": "maximum"},
}


def format_cell(cell: Cell, decimals: int | None = None) -> str:
    """Return `cell` as display text.

    Args:
        cell: A table value.
        decimals: The number of decimals of a float. By default it has three significant digits, or more
            before the decimal point.

    Returns:
        The text: empty for `None`, "yes" or "no" for a boolean, and "<0.01" where rounding would turn a
        positive number into "0.00".
    """
    if cell is None:
        return ""
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if not isinstance(cell, float):
        return str(cell)
    if decimals is None:
        return f"{cell:.0f}" if abs(cell) >= 100 else f"{cell:z.3g}"
    return f"<{10**-decimals:.{decimals}f}" if cell > 0 == round(cell, decimals) else f"{cell:z.{decimals}f}"


def format_heading(key: str) -> str:
    """Derive a display name from a key: `volume_ml` becomes "Volume (mL)".

    Args:
        key: A column's key. Text that is not in snake case is already a display name.

    Returns:
        The name, with its unit in parentheses.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_]*", key):
        return key
    words = key.replace("_per_mm", "_per mm").split("_")
    unit = f" ({UNITS[words.pop()]})" if len(words) > 1 and words[-1] in UNITS else ""
    name = " ".join(SPELLINGS.get(word, word) for word in words)
    return name[:1].upper() + name[1:] + unit


def get_default_decimals(key: str) -> int | None:
    """Return the number of decimals of a column that declares none.

    Args:
        key: The column's key or display name.

    Returns:
        The number for the unit that ends `key`, or `None` for three significant digits.
    """
    unit = format_heading(key).rpartition(" (")[2].removesuffix(")")
    return None if unit == "mm" else UNIT_DECIMALS.get(unit)  # A length may be as small as a pixel.


def get_headings(table: Table) -> tuple[str, ...]:
    """Return the displayed name and unit of each column.

    Args:
        table: The table.

    Returns:
        Its `headings`, or else names that are derived from its keys.
    """
    return tuple(table.headings or map(format_heading, table.columns))


def get_decimals(table: Table) -> tuple[int | None, ...]:
    """Return the displayed number of decimals of each column.

    Args:
        table: The table.

    Returns:
        Its `decimals`, or else the default of each column's unit.
    """
    return tuple(table.decimals or map(get_default_decimals, table.columns))


def format_rows(table: Table) -> list[tuple[str, ...]]:
    """Return the rows as display text.

    Args:
        table: The table.

    Returns:
        The text of each cell, rounded as its column declares.
    """
    decimals = get_decimals(table)
    return [tuple(map(format_cell, row, decimals)) for row in table.rows]


def replace_control_characters(text: str) -> str:
    """Make text valid in XML, which SVG and xlsx files are.

    Args:
        text: Any text.

    Returns:
        `text` with U+FFFD in place of each character that XML forbids.
    """
    return re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)


def write_csv(table: Table, path: Path) -> None:
    """Write `table` in UTF-8. Text that a spreadsheet would evaluate gets a leading apostrophe.

    Args:
        table: The table, whose columns become the header row.
        path: The output file.
    """
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        csv.writer(file).writerows(
            [_to_csv_cell(cell) for cell in row] for row in (table.columns, *table.rows)
        )


def _to_csv_cell(cell: Cell) -> Cell:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_PREFIXES):
        return f"'{cell}"
    return cell
