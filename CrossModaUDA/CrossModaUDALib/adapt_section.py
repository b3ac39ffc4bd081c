"""The controls that select the two domains, run the stages and show their progress."""

from typing import Any

import qt

from oncoslice.adaptation.constants import CURVES, PREVIEW
from oncoslice.adaptation.request import ADAPT, AdaptRequest
from oncoslice.core.progress import ProgressEvent
from oncoslice.jobs.run import Run
from oncoslice.panels import widgets
from oncoslice.panels.pages import TRAIN
from oncoslice.panels.panel import FormPanel
from oncoslice.panels.request_form import RequestForm
from oncoslice.reports.folder import PAGE
from oncoslice.results import Result
from oncoslice.scene.application import tr as _

REQUIRED_KEYS = ("source", "source_image", "target", "target_image", "output")
FIGURE_WIDTH = 300


class AdaptSection:
    """The controls of `adapt`. The caller must have added the Advanced section, which precedes Adapt."""

    def __init__(self, panel: FormPanel) -> None:
        self._panel, self._form = panel, panel.form
        self._request = RequestForm(panel.form, AdaptRequest, omitted=("check", "install", "click"))
        section = panel.form.add_section(pages=[TRAIN], first=True)
        self._request.add_controls(section, *REQUIRED_KEYS[:-1], "label", "minutes")
        for key, example in {"source_image": "flair", "target_image": "t2", "labels": "tumor=1,2,4"}.items():
            panel.form.fields[key].widget.placeholderText = example
        tooltip = _("For the model and its report. The folder's name is the model's.")
        section.add_path("output", _("Model folder"), tooltip)
        labeled_section = panel.form.add_section(_("Labeled target cases"), True, [TRAIN])
        self._request.add_controls(labeled_section, "selection_cases", "test_cases")
        self._request.add_controls(panel.form.add_section(_("Method"), True, [TRAIN]))
        section = panel.form.add_section(pages=[TRAIN])
        self.compare_button = widgets.create_button(
            _("Compare domains"),
            _("Check every case, and plot the two intensity distributions."),
            lambda: self.controls.start_run(
                lambda: self._start_adaptation(check_only=True), self._on_compared
            ),
        )
        self.report_button = widgets.create_button(
            _("Open report"),
            _("The report in the model folder."),
            lambda: widgets.open_file(self._form.find_file("output", PAGE)),
        )
        section.add_row(widgets.create_row(self.compare_button, self.report_button))
        self.controls = section.add_run_controls(
            _("Adapt"),
            _("Train and install a model. A cancelled run resumes."),
            self._start_adaptation,
            self._on_adapted,
        )
        self.controls.specs.append(ADAPT)
        self.controls.cancel_button.toolTip = _("Stop for now. Adapt again with the same settings to resume.")
        self.warnings = section.add_warning_list()
        self.image_labels = {name: section.add_row(qt.QLabel()) for name in ("domains", CURVES, PREVIEW)}
        self.image_labels[PREVIEW].toolTip = _(
            "Samples that the segmenter learns from. While a translator trains: rows of source slices, "
            "their translations, and real target slices."
        )
        self._displayed_pngs: dict[str, bytes] = {}
        self._show_figure("domains", b"")
        panel.refreshers.append(self._refresh)

    def _refresh(self) -> None:
        is_ready = all(self._form[key].strip() for key in REQUIRED_KEYS)
        self.controls.set_disabled_reason(
            None if is_ready else _("Choose both sets of cases, their images, and a model folder.")
        )
        self.compare_button.enabled = is_ready
        self.report_button.enabled = self._form.find_file("output", PAGE) is not None
        self._show_progress()

    def _start_adaptation(self, check_only: bool = False) -> Run[Any]:
        form = self._form
        self.warnings.show([])
        self._show_figure("domains", b"")
        run: Run[Any] = self._panel.logic.startAdaptation(
            **self._request.get_fields() | {key: form[key].strip() for key in REQUIRED_KEYS},
            check_only=check_only,
            options=self._panel.get_inference_options(),
        )
        return run.on_update(self._on_update)

    def _on_update(self, event: ProgressEvent) -> None:
        if event.values:
            self._show_progress()

    def _on_compared(self, result: Result) -> None:
        self._show_figure("domains", result.figures[0].image)
        self._show_result(result)

    def _on_adapted(self, result: Result) -> None:
        with self._form.suppress_notifications():
            self._form["pause"] = False
        self._panel.update()
        if installed := result.measurements.get("installed"):
            self._form["model"] = installed
        self._show_result(result)

    def _show_result(self, result: Result) -> None:
        self.controls.set_status(result.finding)
        self.warnings.show(result.warnings)

    def _show_progress(self) -> None:
        for name in CURVES, PREVIEW:
            self._show_figure(
                name, path.read_bytes() if (path := self._form.find_file("output", name)) else b""
            )

    def _show_figure(self, name: str, png: bytes) -> None:
        if self._displayed_pngs.get(name) != png:
            self._displayed_pngs[name], pixmap = png, qt.QPixmap()
            if png and pixmap.loadFromData(png):
                self.image_labels[name].setPixmap(
                    pixmap.scaledToWidth(FIGURE_WIDTH, qt.Qt.SmoothTransformation)
                )
            self.image_labels[name].setVisible(bool(png))
