"""The section that loads an adaptation's translations and pseudo-labels, and stores corrections."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from CrossModaUDALib.logic import CASE, SCAN, STRUCTURES
from oncoslice.core.errors import InputError, OncoSliceError
from oncoslice.datasets.discovery import find_cases
from oncoslice.jobs.run import Run
from oncoslice.panels import widgets
from oncoslice.panels.pages import TRAIN
from oncoslice.panels.panel import FormPanel
from oncoslice.panels.timers import create_single_shot_timer
from oncoslice.scene import application, markups, views
from oncoslice.scene.application import Node
from oncoslice.scene.application import tr as _
from oncoslice.scene.point_placement import PointPlacement
from oncoslice.scene.review import get_source_volume

KEY = "pseudo_labels"


class ReviewSection:
    """The controls of `loadTranslation`, `loadPseudoLabels`, `saveClick` and `saveCorrection`."""

    def __init__(self, panel: FormPanel) -> None:
        self._logic, self._form = panel.logic, panel.form
        self.section = section = panel.form.add_section(_("Correct pseudo-labels"), True, [TRAIN])
        tooltips = {
            "source": _("A labeled case."),
            "target": _("An unlabeled case. Those to check first are at the top."),
        }
        self.cases = {domain: widgets.create_combo_box(tooltip) for domain, tooltip in tooltips.items()}
        self._listed_directories = dict.fromkeys(self.cases, "")
        self._report_state: tuple[Path, int] | None = None
        self._click_timer = create_single_shot_timer(0, self._save_click)
        self.placement = PointPlacement(lambda _: self._click_timer.start(), self._click_timer.start)
        self.translation_button = widgets.create_button(
            _("Load translation"),
            _("This scan, and the same in the target's contrast. For methods with a translator."),
            lambda: self.controls.start_run(
                lambda: self._start_loading(self._logic.startTranslation, "source")
            ),
        )
        self.labels_button = widgets.create_button(
            _("Load pseudo-labels"),
            _("This scan, the best segmenter's uncertainty, and its labels before and after refinement."),
            lambda: self.controls.start_run(
                lambda: self._start_loading(self._logic.startPseudoLabels, "target"), self._on_loaded
            ),
        )
        section.add_row(widgets.create_row(self.cases["source"], self.translation_button))
        section.add_row(widgets.create_row(self.cases["target"], self.labels_button))
        section.add_node_selector(
            KEY, _("Pseudo-labels"), _("The loaded pseudo-labels to correct."), ("vtkMRMLSegmentationNode",)
        )
        self.structure_box = widgets.create_combo_box(_("The structure that the click is in."))
        self.click_button = widgets.create_button(
            _("Click in structure"),
            _("Then click once in a view. The point steers this case's pseudo-labels when you adapt again."),
            self._toggle_placing,
        )
        self.click_button.checkable = True
        section.add_row(widgets.create_row(self.structure_box, self.click_button))
        self.edit_button = section.add_row(
            widgets.create_button(_("Edit"), _("Correct them in Segment Editor."), self._open_editor)
        )
        self.controls = section.add_run_controls(
            _("Save correction"),
            _("The student learns from it in place of its own labels, when you press Adapt again."),
            self._start_correction,
            self._on_saved,
        )
        self._form.fields[KEY].widget.connect("currentNodeChanged(vtkMRMLNode*)", self._on_selected)
        panel.refreshers.append(self._refresh)

    def stop_placing(self) -> None:
        """Leave the views' place mode, and remove its temporary point list."""
        self._click_timer.stop()
        self.placement.stop()
        self.click_button.checked = False

    def _refresh(self) -> None:
        path = self._form.find_file("output", "report.json")
        previous_state = self._report_state
        self._report_state = (path, path.stat().st_mtime_ns) if path else None
        for domain, button in ("source", self.translation_button), ("target", self.labels_button):
            is_reordered = domain == "target" and self._report_state != previous_state
            if self._listed_directories[domain] != (directory := self._form[domain]) or is_reordered:
                self._listed_directories[domain] = directory
                self.cases[domain].clear()
                for name in _list_case_names(directory, path if domain == "target" else None):
                    self.cases[domain].addItem(name, name)
            button.enabled = bool(self.cases[domain].currentData and self._form["output"])
        self.edit_button.enabled = self.click_button.enabled = self._form[KEY] is not None
        self.controls.set_disabled_reason(
            None if self.edit_button.enabled else _("Load pseudo-labels to correct them.")
        )

    def _start_loading(self, start: Any, domain: str) -> Run[Any]:
        return start(self._form["output"], self._listed_directories[domain], self.cases[domain].currentData)

    def _on_loaded(self, nodes: dict[str, Node]) -> None:
        self._form[KEY] = nodes["refined"]

    def _on_selected(self) -> None:
        node = self._form[KEY]
        self.stop_placing()
        self.structure_box.clear()
        for name in json.loads(node.GetAttribute(STRUCTURES) or "[]") if node is not None else ():
            self.structure_box.addItem(name, name)
        self._show_selection()

    def _show_selection(self) -> None:
        node = self._form[KEY]
        if node is not None and node.GetAttribute(CASE) and not node.GetDisplayVisibility():
            views.show_segmentation(node, node.GetNodeReference(SCAN))

    def _toggle_placing(self) -> None:
        was_placing, node = self.placement.points is not None, self._form[KEY]
        self.stop_placing()
        if was_placing or node is None:
            return
        self._show_selection()
        self.placement.start()
        self.click_button.checked = True

    def _save_click(self) -> None:
        """Store the placed point, if any. A timer calls this, since an observer must not remove its node."""
        points, node = markups.get_points(self.placement.points), self._form[KEY]
        self.stop_placing()
        if points:
            try:
                self._logic.saveClick(node, [*points.values()][-1], self.structure_box.currentData)
            except (OncoSliceError, OSError) as error:
                self.controls.show_error(error)
                return
            message = _("Saved the click in {case}. Load the next case, or press Adapt to train on it.")
            self.controls.set_status(message.format(case=node.GetAttribute(CASE)))

    def _start_correction(self) -> Run[Path]:
        """Save the displayed pseudo-labels. The selector decides only if none is visible."""
        nodes = application.get_nodes("vtkMRMLSegmentationNode")
        scans = {node.GetNodeReference(SCAN) for node in nodes} - {None}
        nodes = [node for node in nodes if node.GetAttribute(CASE) or get_source_volume(node) in scans]
        visible_nodes = [node for node in nodes if node.GetDisplayVisibility()] or [self._form[KEY]]
        if len(visible_nodes) > 1 or not visible_nodes[0].GetAttribute(CASE):
            names = ", ".join(f"'{node.GetName()}'" for node in visible_nodes)
            message = _("The views show {names}. Show only the loaded pseudo-labels to be saved.")
            raise InputError(message.format(names=names))
        self._form[KEY] = visible_nodes[0]
        return self._logic.startCorrection(visible_nodes[0])

    def _open_editor(self) -> None:
        self._show_selection()
        application.open_segment_editor(self._form[KEY], self._form[KEY].GetNodeReference(SCAN))

    def _on_saved(self, path: Path) -> None:
        self.controls.set_status(
            _("Saved {name}. Press Adapt to train on the corrections.").format(name=path.name)
        )


def _list_case_names(directory: str, report: Path | None) -> list[str]:
    """List the cases, in the review order of `report`. Adapt reports an invalid directory."""
    try:
        names = [case.name for case in find_cases(directory).cases] if directory else []
    except (OncoSliceError, OSError):
        return []
    with suppress(OSError, ValueError, KeyError, TypeError):
        ranks = (
            {name: i for i, name in enumerate(json.loads(report.read_bytes())["review_order"])}
            if report
            else {}
        )
        names.sort(key=lambda name: ranks.get(name, len(ranks)))
    return names
