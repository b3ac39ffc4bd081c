"""The section that compares a segmentation with a reference."""

from typing import Any

from oncoslice.evaluation.request import Scoring
from oncoslice.jobs.run import Run
from oncoslice.panels.panel import FormPanel
from oncoslice.panels.request_form import RequestForm
from oncoslice.scene.application import MASK, Node
from oncoslice.scene.application import tr as _
from oncoslice.scene.results import SceneResult

FORM_KEYS = {"prediction_label": "compare_labels"}


class CompareSection:
    """Compares the selected result, or another segmentation that the user chooses, with a reference."""

    def __init__(self, panel: FormPanel) -> None:
        self._panel, self._form = panel, panel.form
        self._compared_pair: tuple[Node, ...] = ()
        self.section = section = panel.form.add_section(_("Compare with a reference"), collapsed=True)
        tooltip = _("The segmentation to evaluate. By default, the result.")
        section.add_node_selector("compare_segmentation", _("Segmentation"), tooltip, MASK)
        section.add_node_selector("compare_reference", _("Reference"), _("The ground truth."), MASK)
        self._scoring = RequestForm(panel.form, Scoring, "compare_", FORM_KEYS)
        self._scoring.add_controls(section)
        self.controls = section.add_run_controls(
            _("Compare"),
            _("Add a table of overlap, distance, volume and lesion metrics."),
            self._start_comparison,
            self._show_result,
        )
        self.warnings, self.table = section.add_warning_list(None), section.add_table_view()
        panel.refreshers.append(self._refresh)

    def _get_pair(self) -> tuple[Node, Node]:
        return self._form["compare_segmentation"], self._form["compare_reference"]

    def _refresh(self) -> None:
        if "compare_segmentation" not in self._panel.chosen:
            self._form["compare_segmentation"] = self._form["result"]
        segmentation, reference = pair = self._get_pair()
        if pair != self._compared_pair and self.controls.run is None:
            self._show_result(None)
        is_ready = segmentation is not None and reference is not None and segmentation is not reference
        self.controls.set_disabled_reason(
            None if is_ready else _("Choose a segmentation and a different reference.")
        )

    def _start_comparison(self) -> Run[Any]:
        self._show_result(None)
        self._compared_pair = self._get_pair()
        return self._panel.logic.startComparison(*self._compared_pair, **self._scoring.get_fields())

    def _show_result(self, result: SceneResult | None) -> None:
        self.controls.set_status(result.finding if result else "")
        self.warnings.show(result.warnings if result else [])
        self.table.show(result.table if result else None)
