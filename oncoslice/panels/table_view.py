"""A table view that fits a narrow panel."""

from collections.abc import Callable

import qt

from oncoslice.scene.application import Node, create_mrml_widget, get_scene
from oncoslice.scene.application import tr as _
from oncoslice.scene.tables import create_table_node, format_table_node, read_row

ROW_HEIGHT, MAX_VISIBLE_ROWS = 22, 30
MAX_FITTED_COLUMNS, MAX_FITTED_WIDTH = 4, 96
"""A table with few columns fits the panel's width. All but its first are limited to this many pixels."""


class TableView:
    """A read-only view of a table node, as tall as its rows.

    Args:
        max_column_width: The maximum initial width of a column in a table that scrolls, in pixels.
    """

    def __init__(self, max_column_width: int) -> None:
        self._max_column_width = max_column_width
        self.node: Node = None
        """The table node. The widget shows a formatted copy that is not in the scene."""
        self.widget = view = create_mrml_widget("qMRMLTableView")
        view.toolTip = _("Select cells to copy them.")
        view.setMRMLScene(get_scene())
        view.horizontalScrollMode = qt.QAbstractItemView.ScrollPerPixel
        view.verticalHeader().setVisible(False)
        view.verticalHeader().defaultSectionSize = ROW_HEIGHT
        view.verticalHeader().minimumSectionSize = ROW_HEIGHT

    def observe_rows(self, signal: str, tooltip: str, callback: Callable[[dict[str, str]], None]) -> None:
        """Observe the user's clicks on rows.

        Args:
            signal: "clicked" or "doubleClicked".
            tooltip: The view's new tooltip, which describes the effect.
            callback: Called with the text of the row's cells, by column name.
        """
        view = self.widget
        view.toolTip = tooltip
        view.connect(f"{signal}(QModelIndex)", lambda index: callback(read_row(self.node, index.row())))

    def show(self, table: Node | None, hidden_text: str | None = None) -> None:
        """Show a table node, and resize the view to its contents.

        Args:
            table: The table node, or `None` to hide the view.
            hidden_text: The cell text of rows, in a fitted table, that the panel shows elsewhere.
        """
        view, header = self.widget, self.widget.horizontalHeader()
        self.node, self._copy = table, table and create_table_node(format_table_node(table))
        view.setMRMLTableNode(self._copy)
        view.setVisible(table is not None)
        if table is None:
            return
        view.wordWrap = is_fitted = table.GetNumberOfColumns() <= MAX_FITTED_COLUMNS
        header.setSectionResizeMode(qt.QHeaderView.Interactive)
        header.stretchLastSection = not is_fitted
        view.verticalHeader().setSectionResizeMode(qt.QHeaderView.Fixed)
        view.resizeColumnsToContents()
        limit = MAX_FITTED_WIDTH if is_fitted else self._max_column_width
        for column in range(header.count()):
            view.setColumnWidth(
                column, min(view.columnWidth(column), max(limit, header.sectionSizeHint(column)))
            )
        rows = range(table.GetNumberOfRows())
        for row in rows:
            view.setRowHidden(row, is_fitted and hidden_text in read_row(table, row).values())
        if is_fitted and header.count():
            header.setSectionResizeMode(0, qt.QHeaderView.Stretch)
            view.verticalHeader().setSectionResizeMode(qt.QHeaderView.ResizeToContents)
        self.fit_height()

    def fit_height(self) -> None:
        """Set the view's height from its rows, whose wrapped text depends on the panel's width."""
        view = self.widget
        content_height = min(view.verticalHeader().length(), ROW_HEIGHT * MAX_VISIBLE_ROWS)
        scroll_bar_height = 0 if view.wordWrap else view.horizontalScrollBar().sizeHint.height()
        margin = view.horizontalHeader().sizeHint.height() + 2 * view.frameWidth + scroll_bar_height
        view.setFixedHeight(content_height + margin)
