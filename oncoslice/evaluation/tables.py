"""The displayed names and rounding of the columns of evaluation and comparison tables."""

from collections.abc import Sequence

from oncoslice.evaluation.scores import METRIC_TITLES
from oncoslice.reports.text import format_heading, get_default_decimals
from oncoslice.results import Cell, Table

P_VALUE_HEADINGS = {
    "p_adjusted": "Adjusted p",
    "p_two_sided": "Two-sided p",
    "p_one_sided": "One-sided p",
    "p_holm": "Holm-adjusted p",
    "paired_p_two_sided": "Paired two-sided p",
}
HEADINGS = {
    **METRIC_TITLES,
    **P_VALUE_HEADINGS,
    "target": "Structure",
    "figure": "Statistic",
    "low": "CI, lower",
    "high": "CI, upper",
    "folds_low": "CI across folds, lower",
    "folds_high": "CI across folds, upper",
    "reject": "Significant",
    "found_lesions": "Detected reference lesions",
    "true_lesions": "True predicted lesions",
    "first_case": "Patient's first case",
    "diagonal_mm": "Image diagonal (mm)",
}
DECIMALS = dict.fromkeys((*P_VALUE_HEADINGS, "dice", "jaccard", "surface_dice"), 3) | {"u": 1, "w": 1}


def create_table(title: str, columns: Sequence[str], rows: list[tuple[Cell, ...]]) -> Table:
    """Create a table whose columns are displayed by their names in statistics.

    Args:
        title: The table's caption.
        columns: The keys of its CSV file.
        rows: The exact values.

    Returns:
        The table.
    """
    headings = tuple(HEADINGS.get(key) or format_heading(key) for key in columns)
    decimals = tuple(DECIMALS.get(key) or get_default_decimals(key) for key in columns)
    return Table(title, tuple(columns), rows, headings, decimals)
