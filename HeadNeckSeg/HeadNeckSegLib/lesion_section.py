"""The section that changes the roles, names and grouping of the selected result's lesions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import qt

from HeadNeckSegLib.lesion_editing import get_roles
from oncoslice.core.errors import OncoSliceError
from oncoslice.headneck.columns import REFERENCES, ROLES
from oncoslice.panels import widgets
from oncoslice.panels.pages import CASE, REVIEW
from oncoslice.panels.review_logic import Review
from oncoslice.panels.task_panel import SegmentationPanel
from oncoslice.panels.timers import create_single_shot_timer
from oncoslice.scene import application, markups
from oncoslice.scene.application import Node
from oncoslice.scene.application import tr as _
from oncoslice.scene.point_placement import PointPlacement
from oncoslice.scene.results import SceneResult


class LesionSection:
    """Controls for `LesionEditingLogic`. They act on the case under review, or the selected result."""

    def __init__(self, panel: SegmentationPanel) -> None:
        self._panel, self._logic = panel, panel.logic
        self._roles: dict[str, str | None] = {}
        self._stop_observing: Callable[[], None] = lambda: None
        self._source: SceneResult | Review | None = None
        self._node: Node | None = None
        self._on_points: Callable[[], None] = lambda: None
        self._point_timer = create_single_shot_timer(0, lambda: self._on_points())
        self.placement = PointPlacement(lambda _: self._point_timer.start())
        self.section = section = panel.form.add_section(_("Roles and references"), True, (CASE, REVIEW))
        self.lesion_box = widgets.create_combo_box(_("The lesion to change."))
        self.lesion_box.connect("activated(int)", self._show_lesion)
        self.role_box = widgets.create_combo_box(_("The lesion's role, for subtotals and DICOM exports."))
        for role, title in ROLES.items():
            self.role_box.addItem(_(title), role)
        self.role_box.connect(
            "activated(int)", lambda: self._edit(self._logic.setRole, self.role_box.currentData)
        )
        section.add_row(widgets.create_row(self.lesion_box, self.role_box), _("Lesion"))
        self.name_edit = qt.QLineEdit()
        self.name_edit.toolTip = _("The lesion's new name.")
        self.rename_button = widgets.create_button(_("Rename"), _("Give the lesion this name."), self._rename)
        section.add_row(widgets.create_row(self.name_edit, self.rename_button), _("Name"))
        self.other_box = widgets.create_combo_box(_("The lesion to merge into the one above."))
        self.merge_button = widgets.create_button(
            _("Merge"),
            _("Add this lesion to the one above, whose name and role remain."),
            lambda: self._edit(self._logic.mergeLesions, self.other_box.currentText),
        )
        section.add_row(widgets.create_row(self.other_box, self.merge_button), _("Merge with"))
        split = partial(self._edit, self._logic.splitLesion)
        self.split_button = widgets.create_button(
            _("Automatically"), _("Split the lesion into its separate pieces or its peaks of uptake."), split
        )
        self.click_split_button = widgets.create_button(
            _("By two clicks"),
            _("Click once in each part of the lesion."),
            lambda: self._await_points(2, split),
        )
        section.add_row(widgets.create_row(self.split_button, self.click_split_button), _("Split"))
        self.reference_buttons = {
            organ: widgets.create_button(
                _(title),
                _("Click the center of the reference volume in a view."),
                partial(self._await_points, 1, partial(self._call, self._logic.setReference, organ)),
            )
            for organ, title in REFERENCES.items()
        }
        section.add_row(widgets.create_row(*self.reference_buttons.values()), _("Reference"))
        self.status = section.add_row(widgets.create_label())
        panel.refreshers.append(self._observe_result)

    def stop_placing(self) -> None:
        """Stop waiting for clicks, and remove their points."""
        self._point_timer.stop()
        self.placement.stop()
        widgets.set_label_text(self.status, "")

    def _observe_result(self) -> None:
        self._stop_observing()
        source = self._source = self._panel.corrections.get_source()
        node = source and (source.node if isinstance(source, SceneResult) else source.nodes.segmentation)
        if node is not self._node:
            self._node = node
            self.stop_placing()
        self._stop_observing = (
            (lambda: None) if node is None else application.observe_modified(node, self._show_lesions)
        )
        for button in self.reference_buttons.values():  # A cohort stores its references with its settings.
            button.enabled = isinstance(source, SceneResult)
        self._show_lesions()

    def _show_lesions(self) -> None:
        try:
            roles = {} if self._source is None else get_roles(self._source)
        except OncoSliceError:  # The Result section shows the message.
            roles = {}
        self.section.set_visible(bool(roles))
        if [*roles.items()] != [*self._roles.items()]:
            self._roles = roles
            _fill_box(self.lesion_box, list(roles))
            self._show_lesion()

    def _show_lesion(self) -> None:
        name = self.name_edit.text = self.lesion_box.currentText
        self.role_box.currentIndex = self.role_box.findData(self._roles.get(name) or "")
        _fill_box(self.other_box, [other for other in self._roles if other != name])
        self.merge_button.enabled = len(self._roles) > 1

    def _rename(self) -> None:
        self._edit(self._logic.renameLesion, self.name_edit.text)

    def _edit(self, method: Callable[..., Any], *arguments: Any) -> None:
        self._call(method, self.lesion_box.currentText, *arguments)

    def _call(self, method: Callable[..., Any], *arguments: Any) -> None:
        self.stop_placing()
        try:
            method(self._source, *arguments)
        except OncoSliceError as error:
            self.status.styleSheet = widgets.ERROR
            widgets.set_label_text(self.status, str(error))
        self._show_lesions()

    def _await_points(self, point_count: int, callback: Callable[..., None]) -> None:
        def call_if_complete() -> None:
            node = self.placement.points
            if node is not None and len(points := markups.get_points(node)) >= point_count:
                callback(*list(points.values())[:point_count])

        self.stop_placing()
        self._on_points = call_if_complete
        self.placement.start()
        self.status.styleSheet = ""
        widgets.set_label_text(
            self.status, _("Click in each part.") if point_count > 1 else _("Click in a view.")
        )


def _fill_box(box: Any, names: list[str]) -> None:
    """Replace the items. The selection stays at its name or, after a rename, at its index."""
    name, index = box.currentText, box.currentIndex
    box.clear()
    for item in names:
        box.addItem(item)
    box.currentIndex = names.index(name) if name in names else min(max(index, 0), len(names) - 1)
