"""The section that corrects the displayed outline with add and remove clicks."""

from functools import partial
from typing import ClassVar

from oncoslice.core.errors import OncoSliceError
from oncoslice.corrections.clicks import CLICK_PARAMETERS
from oncoslice.jobs.run import Run
from oncoslice.panels import widgets
from oncoslice.panels.click_queue import ClickQueue
from oncoslice.panels.pages import CASE, REVIEW
from oncoslice.panels.review_logic import Review
from oncoslice.panels.task_panel import SegmentationPanel
from oncoslice.scene import markups
from oncoslice.scene.application import Node
from oncoslice.scene.application import tr as _
from oncoslice.scene.corrections import get_history
from oncoslice.scene.point_placement import PointPlacement
from oncoslice.scene.results import SceneResult

COLORS = {True: (0.2, 0.9, 0.3), False: (1.0, 0.3, 0.3)}
"""The color of the cursor's point, by whether it adds."""


class CorrectionSection:
    """Controls for `CorrectionLogic`. They act on the case under review, or else on the selected result.

    Args:
        panel: The panel.
    """

    def __init__(self, panel: "CorrectionPanel") -> None:
        self._panel = panel
        self._node: Node | None = None
        self._is_add = True
        self.placement = PointPlacement(self._queue_click, self._show_state)
        self.queue = ClickQueue()
        self.section = section = panel.form.add_section(pages=(CASE, REVIEW))
        self.segment_box = widgets.create_combo_box(_("The segment that clicks correct."))
        if panel.list_correctable_segments():
            section.add_row(self.segment_box, _("Correct"))
        self.add_button = widgets.create_button(
            _("Add by click"),
            _("Each click in a view adds the tumor that the outline misses there. Right-click to stop."),
            partial(self._toggle_placing, True),
            "Alt+1",
        )
        self.remove_button = widgets.create_button(
            _("Remove by click"),
            _("Each click in a view removes what is wrongly outlined there. Right-click to stop."),
            partial(self._toggle_placing, False),
            "Alt+2",
        )
        self.add_button.checkable = self.remove_button.checkable = True
        section.add_row(widgets.create_row(self.add_button, self.remove_button))
        tooltip = _("Undo the last add or remove click. Your other edits stay.")
        self.controls = section.add_run_controls(_("Undo click"), tooltip, self._undo_click)
        panel.layout.removeWidget(section.box)
        panel.layout.insertWidget(panel.layout.indexOf(panel.results.summary.box) + 1, section.box)
        panel.refreshers.append(self._refresh)
        panel.form.pages.widget.connect("currentChanged(int)", lambda: panel.update())

    def get_source(self) -> SceneResult | Review | None:
        """Return the review if its case is the panel's input, and otherwise the selected result."""
        panel, review = self._panel, self._panel.cohort.review.review
        primary = panel.form[next(iter(panel.logic.spec.inputs))]
        if review is not None and primary in review.nodes.volumes.values() and review.nodes.segmentation:
            return review
        try:
            return panel.results.result if panel.form.pages.current != REVIEW else None
        except OncoSliceError:  # The Result section shows the message.
            return None

    def stop_placing(self) -> None:
        """Leave the place mode, and remove the temporary point list. Queued clicks still run."""
        self.placement.stop()
        self._show_state()

    def _refresh(self) -> None:
        source = self.get_source()
        node = source.nodes.segmentation if isinstance(source, Review) else source and source.segmentation
        if node is not self._node:
            self._node = node
            self.stop_placing()
            if node is not None:
                get_history(node)
            if self.controls.run is None:
                self.controls.set_status("")
        names = self._panel.list_correctable_segments()
        if names != [self.segment_box.itemText(index) for index in range(self.segment_box.count)]:
            self.segment_box.clear()
            self.segment_box.addItems(names)
        self.section.set_visible(node is not None)
        self._show_state()

    def _show_state(self) -> None:
        self.add_button.checked = self.placement.is_active and self._is_add
        self.remove_button.checked = self.placement.is_active and not self._is_add

    def _toggle_placing(self, is_add: bool) -> None:
        was_active = self.placement.is_active and self._is_add == is_add
        self.stop_placing()
        if was_active or (source := self.get_source()) is None:
            return
        self._is_add = is_add
        self.placement.start(COLORS[is_add])
        self._show_state()
        self.controls.start_run(lambda: self._panel.logic.startPreparingCorrection(source))

    def _queue_click(self, point_id: str) -> None:
        points, source, node, is_add = self.placement.points, self.get_source(), self._node, self._is_add
        point, index = markups.get_points(points)[point_id], self.segment_box.currentIndex
        segment = self.segment_box.currentText if index > 0 else None

        def start_correction() -> Run[str] | None:
            markups.remove_point(points, point_id)
            if node is not self._node:  # Another case or result was opened meanwhile.
                return None
            run: Run[str] = self._panel.logic.startCorrection(source, point, is_add, segment)
            return run

        self.queue.append(self.controls, start_correction, self.controls.set_status)

    def _undo_click(self) -> None:
        self._panel.logic.undoClick(self.get_source())
        self.controls.set_status(_("The last click is undone."))


class CorrectionPanel(SegmentationPanel):
    """The panel of a module with a `CorrectionLogic`. Clicks replace the parameters that give points."""

    omitted_parameters: ClassVar[tuple[str, ...]] = CLICK_PARAMETERS

    def list_correctable_segments(self) -> list[str]:
        """Return the names to choose from, the default first, or none if a click selects its segment."""
        return []

    def add_run_sections(self, apply_tooltip: str) -> None:
        """Add the base class's sections, and the correction by clicks.

        Args:
            apply_tooltip: The Apply button's tooltip.
        """
        super().add_run_sections(apply_tooltip)
        self.corrections = CorrectionSection(self)

    def exit(self) -> None:
        """Also stop correcting, so that clicks in another module change nothing."""
        self.corrections.stop_placing()
        super().exit()
