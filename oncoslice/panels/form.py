"""Forms whose controls are read, set and saved by key."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ctk
import qt

from oncoslice.core.errors import InputError
from oncoslice.core.task_spec import Parameter
from oncoslice.panels import widgets
from oncoslice.panels.messages import get_caption, translate_declared
from oncoslice.panels.pages import CASE, COHORT, PageBar
from oncoslice.panels.run_controls import RunControls
from oncoslice.panels.table_view import TableView
from oncoslice.scene.application import MASK, POINTS, ROI, VOLUME
from oncoslice.scene.application import tr as _

NODE_TYPES = {"image": VOLUME, "mask": MASK, "box": ROI, "point": POINTS}
"""The node classes for each kind of parameter that is selected from the scene."""
CAPTION_WIDTH, ROW_SPACING = 88, 4


@dataclass(frozen=True)
class Field:
    """A control, its caption, the accessors of its value, its default, and the pages that show it."""

    widget: Any
    label: Any
    get_value: Callable[[], Any]
    set_value: Callable[[Any], None]
    default: Any
    pages: set[str]


class Form:
    """Controls by key. `form[key]` is a node, a bool, a number, a string or `None`.

    Args:
        layout: The layout that receives the sections.
        on_change: Called with the key of each control that the user changes.
    """

    def __init__(self, layout: Any, on_change: Callable[[str], None]) -> None:
        self.layout = layout
        self.fields: dict[str, Field] = {}
        self.run_controls: list[RunControls] = []
        self.node_parameter_keys: set[str] = set()
        self._hidden_keys: set[str] = set()
        self._on_change = on_change
        self._is_suppressed = False
        self.sections: list[Section] = []
        self.table_views: list[TableView] = []
        self.pages = PageBar(self.update_visibility)
        layout.addWidget(self.pages.widget)

    def add_section(
        self, title: str = "", collapsed: bool = False, pages: Collection[str] = (CASE,), first: bool = False
    ) -> "Section":
        """Add a section.

        Args:
            title: The heading of a collapsible section. Without one, the rows are always expanded.
            collapsed: Whether it is initially collapsed.
            pages: The pages that show it.
            first: Whether it precedes the existing sections instead of following them.

        Returns:
            The section.
        """
        self.sections.append(section := Section(self, title, collapsed, pages))
        self.layout.insertWidget(self.layout.indexOf(self.pages.widget) + 1 if first else -1, section.box)
        return section

    def update_visibility(self) -> None:
        """Show the sections and controls of the selected page."""
        for section in self.sections:
            section.set_visible(section.is_visible)
        for key in self.fields:
            self.set_row_visible(key, key not in self._hidden_keys)

    def __getitem__(self, key: str) -> Any:
        return self.fields[key].get_value()

    def __setitem__(self, key: str, value: Any) -> None:
        """Set a value and notify, as for a change by the user."""
        self.fields[key].set_value(value)

    def get_values(self) -> dict[str, Any]:
        """Return the values of all controls by key."""
        return {key: field.get_value() for key, field in self.fields.items()}

    def get_items(self, key: str) -> list[str]:
        """Split the value of a text box at semicolons.

        Args:
            key: The text box's form key.

        Returns:
            The nonempty items, stripped of whitespace.
        """
        return [item.strip() for item in self[key].split(";") if item.strip()]

    def find_file(self, key: str, name: str) -> Path | None:
        """Find a file in the directory of a path box.

        Args:
            key: The path box's form key.
            name: The file name.

        Returns:
            The path, or `None` if the box is empty or the file does not exist.
        """
        path = Path(self[key], name).expanduser()
        return path if self[key] and path.is_file() else None

    def get_arguments(self, parameters: Mapping[str, Parameter]) -> dict[str, Any]:
        """Read the values of a task's parameters.

        Args:
            parameters: The parameters by name.

        Returns:
            The values by name. Those whose control is missing, hidden or empty are omitted.

        Raises:
            InputError: The text for a numeric parameter is not a number.
        """
        arguments = {}
        for name, parameter in parameters.items():
            key = get_form_key(parameter)
            value = self[key] if key in self.fields and key not in self._hidden_keys else None
            if parameter.kind in ("integer", "number") and isinstance(value, str):
                try:
                    numbers = [parameter.parse(item) for item in self.get_items(key)]
                    is_list = parameter.multiple or parameter.nargs
                    value = numbers if is_list else parameter.parse(value) if numbers else None
                except ValueError:
                    expected = _("an integer") if parameter.kind == "integer" else _("a number")
                    message = _("Invalid {label} '{value}': expected {expected}.")
                    raise InputError(
                        message.format(label=get_caption(parameter), value=value, expected=expected)
                    ) from None
            elif parameter.default is None and not value:
                continue
            if value not in (None, "", []):
                arguments[name] = value
        return arguments

    def restore(self, values: Mapping[str, Any]) -> None:
        """Set every control without notifying.

        Args:
            values: The values by form key. A control without an entry is set to its default.
        """
        with self.suppress_notifications():
            for key, field in self.fields.items():
                field.set_value(values.get(key, field.default))

    def set_row_visible(self, key: str, visible: bool) -> None:
        """Show or hide a control and its caption.

        Args:
            key: The control's form key.
            visible: Whether to show them on their pages. `get_arguments` omits a hidden control.
        """
        (self._hidden_keys.discard if visible else self._hidden_keys.add)(key)
        field = self.fields[key]
        for widget in field.widget, field.label:
            widget.setVisible(visible and self.pages.current in field.pages)

    @contextmanager
    def suppress_notifications(self) -> Iterator[None]:
        """Do not report changes made in this block as the user's."""
        was_suppressed, self._is_suppressed = self._is_suppressed, True
        try:
            yield
        finally:
            self._is_suppressed = was_suppressed

    def notify_change(self, key: str) -> None:
        """Report that the user changed a control, unless notifications are suppressed.

        Args:
            key: The control's form key.
        """
        if not self._is_suppressed:
            self._on_change(key)


class Section:
    """A group of rows. Methods for controls take a form key, a caption and a tooltip."""

    def __init__(self, form: Form, title: str, collapsed: bool, pages: Collection[str]) -> None:
        self.form, self.pages, self.is_visible = form, set(pages), True
        self.keys: list[str] = []
        self.box = body = qt.QWidget()
        self.layout = qt.QGridLayout(body)  # A form layout misjudges the height of wrapped text.
        self.layout.setColumnStretch(1, 1)
        self.layout.setColumnMinimumWidth(0, CAPTION_WIDTH)
        self.layout.setSpacing(ROW_SPACING)
        self.layout.setContentsMargins(0, 0, 0, 0)
        if (
            title
        ):  # The rows are not its direct children, which `setVisible` would show while it is collapsed.
            self.box = ctk.ctkCollapsibleButton()
            (box_layout := qt.QVBoxLayout(self.box)).addWidget(body)
            box_layout.setContentsMargins(*[ROW_SPACING] * 4)
            self.box.text, self.box.collapsed = title, collapsed

    def set_visible(self, visible: bool) -> None:
        """Show or hide the whole section.

        Args:
            visible: Whether to show it on its pages.
        """
        self.is_visible = visible
        self.box.setVisible(visible and self.form.pages.current in self.pages)

    def add_row(self, widget: Any, label: str | None = None) -> Any:
        """Add a widget that has no form value.

        Args:
            widget: The Qt widget.
            label: The caption. With `None`, the widget spans both columns.

        Returns:
            `widget`.
        """
        if label is None:
            self.layout.addWidget(widget, self.layout.rowCount(), 0, 1, 2)
        else:
            self._add_captioned_row(widget, label)
        return widget

    def add_parameter(self, parameter: Parameter) -> None:
        """Add the control for a task's parameter, unless the form has one with its key.

        Args:
            parameter: The parameter, whose `kind` determines the type of control.
        """
        key = get_form_key(parameter)
        arguments = key, get_caption(parameter), translate_declared(parameter.help)
        if key in self.form.fields:
            return
        if parameter.kind in NODE_TYPES:
            self.add_node_selector(*arguments, NODE_TYPES[parameter.kind])
            self.form.node_parameter_keys.add(key)
            self.form.fields[key].pages.discard(COHORT)  # A node belongs to one patient.
        elif parameter.kind == "flag":
            self.add_checkbox(*arguments)
        elif parameter.kind == "choice" and not parameter.multiple:
            texts = {value: translate_declared(text) for value, text in parameter.choices.items()}
            choices = {
                value: _("Automatic") if text == "auto" else text[0].upper() + text[1:]
                for value, text in texts.items()
            }
            self.add_choice(*arguments, {parameter.default or "": _("Default"), **choices})
        elif parameter.kind == "path":
            self.add_path(*arguments, parameter.metavar in ("DIR", "DATA"))
        elif parameter.multiple or parameter.nargs:
            placeholder = f"{parameter.metavar}; ..." if parameter.named else _("Separated by semicolons")
            self.add_text(*arguments, placeholder)
        elif parameter.default is None:
            self.add_text(*arguments, "" if parameter.required else _("Default"))
        else:
            self.add_text(*arguments, str(parameter.default))

    def add_run_controls(self, *arguments: Any) -> RunControls:
        """Add `RunControls(*arguments)`, whose run is cancelled when the panel is destroyed."""
        self.form.run_controls.append(controls := RunControls(*arguments))
        self.add_row(controls.widget)
        return controls

    def add_warning_list(self, max_count: int | None = 5) -> widgets.WarningList:
        """Add labels for warnings and notices.

        Args:
            max_count: The maximum number of warnings shown, and of notices, or `None` for no limit.

        Returns:
            The warning list.
        """
        warning_list = widgets.WarningList(max_count)
        for label in warning_list.warning_label, warning_list.notice_label:
            self.add_row(label)
        return warning_list

    def add_table_view(self, max_column_width: int = 260) -> TableView:
        """Add a view for a table node, initially hidden.

        Args:
            max_column_width: The maximum initial width of a column, in pixels.

        Returns:
            The view.
        """
        self.form.table_views.append(view := TableView(max_column_width))
        self.add_row(view.widget)
        view.show(None)
        return view

    def add_node_selector(
        self, key: str, label: str, tooltip: str, types: Sequence[str] = VOLUME, **filters: Any
    ) -> Any:
        """Add a node selector.

        Args:
            key: The form key.
            label: The caption.
            tooltip: The tooltip.
            types: The node classes to list.
            **filters: Keyword arguments of `create_node_selector`.

        Returns:
            The `qMRMLNodeComboBox`.
        """
        widget = widgets.create_node_selector(types, tooltip, **filters)
        signal = "currentNodeChanged(vtkMRMLNode*)"
        return self.add_field(key, label, widget, signal, widget.currentNode, widget.setCurrentNode)

    def add_choice(
        self,
        key: str,
        label: str,
        tooltip: str,
        choices: Mapping[str, str] | Callable[[str], Mapping[str, str]],
    ) -> Any:
        """Add a combo box. The first item is the default, and the item "" has the value `None`.

        Args:
            key: The form key.
            label: The caption.
            tooltip: The tooltip.
            choices: The text of each value, or a function that returns these for the value being set.

        Returns:
            The widget.
        """
        widget, listed_items = widgets.create_combo_box(tooltip), list[tuple[str, str]]()

        def select(value: str | None) -> None:
            items = list((choices(value or "") if callable(choices) else choices).items())
            if items != listed_items:
                listed_items[:] = items
                with self.form.suppress_notifications():
                    widget.clear()
                    for item_value, text in items:
                        widget.addItem(text, item_value)
            widget.currentIndex = max(widget.findData(value or ""), 0)

        select(None)
        return self.add_field(
            key, label, widget, "currentIndexChanged(int)", lambda: widget.currentData or None, select
        )

    def add_checkbox(self, key: str, label: str, tooltip: str) -> Any:
        """Add a check box that is initially unchecked.

        Args:
            key: The form key.
            label: The caption.
            tooltip: The tooltip.

        Returns:
            The `QCheckBox`.
        """
        return self._add_property_field(key, "", tooltip, qt.QCheckBox(label), "checked", "toggled(bool)")

    def add_number(
        self,
        key: str,
        label: str,
        tooltip: str,
        default: float,
        limits: tuple[float, float],
        decimals: int = 0,
    ) -> Any:
        """Add a spin box with a float value.

        Args:
            key: The form key.
            label: The caption.
            tooltip: The tooltip.
            default: The initial value.
            limits: The minimum and the maximum.
            decimals: The number of decimal places, which also determines the step size.

        Returns:
            The `QDoubleSpinBox`.
        """
        widget = qt.QDoubleSpinBox()
        widget.decimals = decimals
        widget.singleStep = 10.0**-decimals
        widget.setRange(*limits)
        widget.value = default
        return self._add_property_field(key, label, tooltip, widget, "value", "valueChanged(double)")

    def add_text(self, key: str, label: str, tooltip: str, placeholder: str = "", default: str = "") -> Any:
        """Add a text box. Its value is text, but it can also be set to a number.

        Args:
            key: The form key.
            label: The caption.
            tooltip: The tooltip.
            placeholder: The text shown while the box is empty.
            default: The initial value.

        Returns:
            The `QLineEdit`.
        """
        widget = qt.QLineEdit(default)
        widget.placeholderText, widget.toolTip = placeholder, tooltip

        def set_text(value: str | float) -> None:
            widget.text = value if isinstance(value, str) else f"{value:.15g}"

        return self.add_field(key, label, widget, "textChanged(QString)", lambda: widget.text, set_text)

    def add_path(self, key: str, label: str, tooltip: str, directory: bool = True) -> Any:
        """Add a path box. Its value is stripped, so whitespace alone counts as empty.

        Args:
            key: The form key.
            label: The caption.
            tooltip: The tooltip.
            directory: Whether it selects a directory instead of a file.

        Returns:
            The `ctkPathLineEdit`.
        """
        widget = widgets.create_path_edit(tooltip, directory)
        widgets.observe_emptying(widget, lambda: self.form.notify_change(key))
        signal, set_path = "currentPathChanged(QString)", partial(setattr, widget, "currentPath")
        return self.add_field(key, label, widget, signal, lambda: widget.currentPath.strip(), set_path)

    def add_field(
        self,
        key: str,
        label: str,
        widget: Any,
        signal: str,
        getter: Callable[[], Any],
        setter: Callable[[Any], None],
    ) -> Any:
        """Add a control of any kind. Its current value is its default.

        Args:
            key: The form key.
            label: The caption. With an empty one, the widget spans both columns.
            widget: The Qt widget.
            signal: The signature of the signal that `widget` emits on a change.
            getter: Returns the control's value.
            setter: Sets the control's value.

        Returns:
            `widget`.
        """
        caption = self._add_captioned_row(widget, label) if label else self.add_row(widget)
        self.form.fields[key] = Field(widget, caption, getter, setter, getter(), set(self.pages))
        self.keys.append(key)
        widget.connect(signal, lambda: self.form.notify_change(key))
        return widget

    def _add_captioned_row(self, widget: Any, label: str) -> Any:
        caption, row = qt.QLabel(f"{label}:"), self.layout.rowCount()
        caption.toolTip = widget.toolTip
        self.layout.addWidget(caption, row, 0)
        self.layout.addWidget(widget, row, 1)
        return caption

    def _add_property_field(
        self, key: str, label: str, tooltip: str, widget: Any, name: str, signal: str
    ) -> Any:
        widget.toolTip = tooltip
        accessors = partial(getattr, widget, name), partial(setattr, widget, name)
        return self.add_field(key, label, widget, signal, *accessors)


def get_form_key(parameter: Parameter) -> str:
    """Return the form key of a parameter's control.

    Args:
        parameter: The parameter.

    Returns:
        Its name or, for a list, the plural name of its field, as in saved scenes.
    """
    return parameter.field_name if parameter.multiple or parameter.named else parameter.name
