"""Small widgets with the settings that all panels use."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ctk
import qt

from oncoslice.core.warnings import to_warning
from oncoslice.panels.messages import replace_command_syntax
from oncoslice.scene.application import create_mrml_widget, get_scene
from oncoslice.scene.application import tr as _

_CALLOUT = "QLabel {{ color: #000000; background: {}; border-left: 3px solid {}; padding: 2px; }}"
WARNING, ERROR = _CALLOUT.format("#fbe8c3", "#e69500"), _CALLOUT.format("#fbd9d7", "#e53935")
"""Style sheets with their own background: no text color has a contrast of 4.5:1 on both themes' windows."""
STRONG = "bold"
"""Applied to the font, since a label with a style sheet keeps its text color when the theme changes."""
LIST_MARGIN, MAX_LIST_WIDTH = 40, 900
"""In pixels. The margin leaves room for a scroll bar."""


def create_label(text: str = "", style: str = "") -> Any:
    """Create a wrapping label that never interprets its text as markup.

    Args:
        text: The initial text.
        style: `WARNING`, `ERROR` or `STRONG`.

    Returns:
        The `QLabel`.
    """
    widget = qt.QLabel()
    widget.textFormat = qt.Qt.PlainText
    widget.wordWrap = True
    widget.textInteractionFlags = qt.Qt.TextSelectableByMouse
    if style == STRONG:
        (font := qt.QFont()).setBold(True)
        widget.font = font
    else:
        widget.styleSheet = style
    widget.text = text
    return widget


def set_label_text(widget: Any, text: str) -> None:
    """Set the text of a label, without command-line syntax.

    Args:
        widget: The `QLabel`.
        text: The message. An empty string hides the label.
    """
    widget.text = replace_command_syntax(text)
    widget.setVisible(bool(text))


def create_button(text: str, tooltip: str, on_click: Callable[[], None], shortcut: str = "") -> Any:
    """Create a push button.

    Args:
        text: The button's text.
        tooltip: The tooltip.
        on_click: Called on each click.
        shortcut: The keys that click it while it is visible, such as "Alt+A". The tooltip names them.

    Returns:
        The `QPushButton`.
    """
    widget = qt.QPushButton(text)
    widget.toolTip = f"{tooltip} ({shortcut})" if shortcut else tooltip
    widget.connect("clicked()", on_click)
    if shortcut:
        add_shortcut(widget, shortcut, on_click)
    return widget


def add_shortcut(widget: Any, keys: str, callback: Callable[[], None]) -> None:
    """Add a keyboard shortcut. Holding its keys does not repeat it, which could accept cases unseen.

    Args:
        widget: The shortcut is active while this widget is visible and enabled.
        keys: The key sequence, such as "Alt+A".
        callback: Called on each press.
    """
    shortcut = qt.QShortcut(qt.QKeySequence(keys), widget)
    shortcut.autoRepeat = False
    shortcut.connect("activated()", callback)


def format_list(messages: Sequence[str]) -> str:
    """Join messages for a label.

    Args:
        messages: The messages.

    Returns:
        One line for each, with bullets if there are several.
    """
    return "\n".join(f"\N{BULLET} {message}" if len(messages) > 1 else message for message in messages)


def create_row(*widgets: Any) -> Any:
    """Create a container that lays out `widgets` horizontally."""
    row = qt.QWidget()
    layout = qt.QHBoxLayout(row)
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(widget)
    return row


def create_combo_box(tooltip: str) -> Any:
    """Create a combo box whose longest item widens its drop-down list, and not the panel.

    Args:
        tooltip: The tooltip.

    Returns:
        The `QComboBox`.
    """
    widget = qt.QComboBox()
    widget.toolTip = tooltip
    widget.sizeAdjustPolicy = qt.QComboBox.AdjustToMinimumContentsLengthWithIcon
    widget.minimumContentsLength = 6

    def resize_popup(_parent: Any, first_row: int, last_row: int) -> None:
        view, metrics = widget.view(), widget.fontMetrics()
        widths = [
            metrics.boundingRect(widget.itemText(row)).width() for row in range(first_row, last_row + 1)
        ]
        view.minimumWidth = max(view.minimumWidth, min(max(widths) + LIST_MARGIN, MAX_LIST_WIDTH))

    widget.model().connect("rowsInserted(QModelIndex,int,int)", resize_popup)
    return widget


def create_node_selector(types: Sequence[str], tooltip: str, attribute: tuple[str, str] | None = None) -> Any:
    """Create a combo box of nodes.

    Args:
        types: The exact node classes to list.
        tooltip: The tooltip.
        attribute: The name and value of an attribute that listed nodes must have.

    Returns:
        The `qMRMLNodeComboBox`.
    """
    widget = create_mrml_widget("qMRMLNodeComboBox")
    widget.nodeTypes = list(types)
    widget.showChildNodeTypes = False
    widget.noneEnabled = True
    widget.addEnabled = False
    widget.removeEnabled = False
    widget.selectNodeUponCreation = False
    widget.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)  # A long name would widen the panel.
    widget.toolTip = tooltip
    for node_type in types if attribute else ():
        widget.addAttribute(node_type, *attribute or ())
    widget.setMRMLScene(get_scene())
    return widget


def create_path_edit(tooltip: str, directory: bool) -> Any:
    """Create a path box.

    Args:
        tooltip: The tooltip.
        directory: Whether it selects a directory instead of a file.

    Returns:
        The `ctkPathLineEdit`.
    """
    widget = ctk.ctkPathLineEdit()
    widget.filters = ctk.ctkPathLineEdit.Dirs if directory else ctk.ctkPathLineEdit.Files
    widget.options = ctk.ctkPathLineEdit.DontResolveSymlinks  # A virtual environment's Python is a link.
    widget.showHistoryButton = False
    widget.sizeAdjustPolicy = ctk.ctkPathLineEdit.AdjustToMinimumContentsLength
    widget.toolTip = tooltip
    return widget


def observe_emptying(path_widget: Any, on_emptied: Callable[[], None]) -> None:
    """Observe the clearing of a path box, for which it emits no `currentPathChanged`.

    Args:
        path_widget: The `ctkPathLineEdit`.
        on_emptied: Called when it is cleared.
    """
    path_widget.connect("validInputChanged(bool)", lambda is_valid: None if is_valid else on_emptied())


def open_file(path: Path | None) -> None:
    """Open a file in the user's default application.

    Args:
        path: The local path.
    """
    qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(path)))


class WarningList:
    """Two labels: highlighted warnings, and plain notices of severity "info"."""

    def __init__(self, max_count: int | None) -> None:
        self.warning_label, self.notice_label = create_label(style=WARNING), create_label()
        self._max_count = max_count
        self.show([])

    @property
    def text(self) -> str:
        """The displayed warnings, without the notices."""
        return str(self.warning_label.text)

    def show(self, warnings: Sequence[str]) -> None:
        """Replace the displayed warnings and notices.

        Args:
            warnings: The messages. Those with the severity "info" are shown as notices.
        """
        for label, severity in (self.warning_label, "warning"), (self.notice_label, "info"):
            lines = [warning for warning in warnings if to_warning(warning).severity == severity]
            if omitted_count := len(lines) - len(lines[: self._max_count]):
                lines[self._max_count :] = [_("And {count} more.").format(count=omitted_count)]
            set_label_text(label, format_list(lines))
