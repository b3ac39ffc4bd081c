"""Table nodes and line charts."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import slicer
import vtk

from oncoslice.imaging.segment import Segment
from oncoslice.reports.text import format_cell, format_heading, get_decimals, get_headings
from oncoslice.results import Cell, Table
from oncoslice.scene.application import Node, get_scene

DECIMALS = "OncoSlice.decimals"
"""The column property for the displayed number of decimals."""


def create_table_node(table: Table) -> Node:
    """Create a read-only table node.

    Args:
        table: The columns and rows.

    Returns:
        The node, which is not yet in the scene.
    """
    node = slicer.vtkMRMLTableNode()
    node.SetUseColumnTitleAsColumnHeader(True)
    node.SetLocked(True)
    fill_table(node, table)
    return node


def fill_table(node: Node, table: Table) -> None:
    """Replace the contents of a table node.

    Args:
        node: The table node.
        table: The new columns and rows.
    """
    content = vtk.vtkTable()
    formats = list(zip(table.columns, get_headings(table), get_decimals(table), strict=True))
    for index, (name, _, decimals) in enumerate(formats):
        column = _create_column([row[index] for row in table.rows], decimals)
        column.SetName(name)
        content.AddColumn(column)
    was_modifying = node.StartModify()
    node.SetAndObserveTable(content)
    for name, heading, decimals in formats:
        node.SetColumnTitle(name, "" if heading == name else heading)
        node.SetColumnProperty(name, DECIMALS, "" if decimals is None else str(decimals))
    for name, description in zip(table.columns, table.descriptions, strict=False):
        node.SetColumnDescription(name, description)
    node.StorableModified()
    node.EndModify(was_modifying)


def format_table_node(node: Node) -> Table:
    """Read a table node for display. Slicer's own views show every number with six digits.

    Args:
        node: The table node.

    Returns:
        A table of text, with rounded numbers and a heading for each column.
    """
    names, columns = [node.GetColumnName(index) for index in range(node.GetNumberOfColumns())], []
    for index, name in enumerate(names):
        column, decimals = node.GetTable().GetColumn(index), node.GetColumnProperty(name, DECIMALS)
        cells = [column.GetValue(row) for row in range(node.GetNumberOfRows())]
        if not decimals and all(isinstance(cell, float) and cell.is_integer() for cell in cells):
            decimals = "0"
        columns.append([format_cell(cell, int(decimals) if decimals else None) for cell in cells])
    headings = tuple(node.GetColumnTitle(name) or format_heading(name) for name in names)
    descriptions = tuple(map(node.GetColumnDescription, names))
    return Table("", tuple(names), list(zip(*columns, strict=True)), headings, descriptions=descriptions)


def read_row(node: Node, row: int) -> dict[str, str]:
    """Read one row of a table node.

    Args:
        node: The table node.
        row: The row's index.

    Returns:
        The text of each cell, by column name.
    """
    return {node.GetColumnName(n): node.GetCellText(row, n) for n in range(node.GetNumberOfColumns())}


def find_position(record: Mapping[str, str]) -> tuple[float, float, float] | None:
    """Find the position that a table row refers to.

    Args:
        record: The text of the row's cells, by column name.

    Returns:
        The LPS point in mm from the first RAS columns, such as `R (mm)` or `peak_r_mm`. `None` if the row
        lacks one of the three.
    """
    patterns = (rf"{axis.upper()} \(mm\)|(.*[_.])?{axis}_mm" for axis in "ras")
    cells = [
        next((text for name, text in record.items() if re.fullmatch(p, name)), "").lstrip("<")
        for p in patterns
    ]
    return (-float(cells[0]), -float(cells[1]), float(cells[2])) if all(cells) else None


def _create_column(cells: list[Cell], decimals: int | None) -> Any:
    """A column with a missing value is text, since a numeric VTK array would show it as 0."""
    if cells and all(isinstance(cell, int | float) and not isinstance(cell, bool) for cell in cells):
        column = vtk.vtkDoubleArray()
    else:
        column, cells = vtk.vtkStringArray(), [format_cell(cell, decimals) for cell in cells]
    for cell in cells:
        column.InsertNextValue(cell)
    return column


def add_chart(table: Node, x_column: str, y_columns: Sequence[str], title: str, y_title: str = "") -> Node:
    """Add a line chart that follows changes to its table.

    Args:
        table: The table node.
        x_column: The name of the column on the x axis.
        y_columns: The names of the numeric columns to plot.
        title: The chart's title.
        y_title: The title of the y axis.

    Returns:
        The chart node.
    """
    chart = get_scene().AddNewNodeByClass("vtkMRMLPlotChartNode", get_scene().GenerateUniqueName(title))
    chart.SetTitle(title)
    chart.SetXAxisTitle(x_column)
    chart.SetYAxisTitle(y_title)
    for index, y_column in enumerate(y_columns, start=1):
        series = get_scene().AddNewNodeByClass("vtkMRMLPlotSeriesNode", y_column)
        series.SetAndObserveTableNodeID(table.GetID())
        series.SetXColumnName(x_column)
        series.SetYColumnName(y_column)
        series.SetPlotType(series.PlotTypeScatter)
        series.SetMarkerStyle(series.MarkerStyleNone)
        series.SetColor(*Segment.from_value(index, y_column).color)
        chart.AddAndObservePlotSeriesNodeID(series.GetID())
    return chart


def fit_chart(chart: Node, x_values: Sequence[float], y_values: Sequence[float]) -> None:
    """Set the axes of a chart whose table grows. A plot view fits them only to the initial points.

    Args:
        chart: The chart node.
        x_values: The values that the x axis must span, in addition to 0.
        y_values: The values that the y axis must span, in addition to 0. NaN is ignored.
    """
    x_range, y_range = ([0.0, *filter(math.isfinite, values)] for values in (x_values, y_values))
    chart.SetXAxisRangeAuto(False)
    chart.SetYAxisRangeAuto(False)
    chart.SetXAxisRange(min(x_range), max(x_range))
    chart.SetYAxisRange(min(y_range), 1.05 * max(y_range))
