"""The Result section: the finding, warnings, model and tables of the selected result."""

from collections.abc import Callable, Sequence
from pathlib import Path

import qt

from oncoslice.core.errors import OncoSliceError
from oncoslice.imaging.io.export_formats import EXPORT_FILENAMES, EXPORT_FORMATS
from oncoslice.jobs.run import Run
from oncoslice.panels import widgets
from oncoslice.panels.logic import ReportingLogic
from oncoslice.panels.panel import FormPanel
from oncoslice.reports.folder import REPORT
from oncoslice.scene import application, views
from oncoslice.scene.application import Node
from oncoslice.scene.application import tr as _
from oncoslice.scene.edits import TASK
from oncoslice.scene.results import SceneResult
from oncoslice.scene.volumes import get_source_files, read_dicom_modality

KEY = "result"
NODE_TYPES = ("vtkMRMLSegmentationNode", "vtkMRMLTableNode")
MAX_COLUMN_WIDTH = 160
MODEL_NOTICE_CODES = ("starter_model", "published_model_available")
"""The notices that the model chooser gives too, so that a result has them among its details."""


class ResultView:
    """Shows any result of the panel's task, including one from the console or a saved scene.

    Args:
        panel: The panel.
        on_row_clicked: Called with the result, the table's key, and the row's cells by column name.
    """

    def __init__(
        self, panel: FormPanel, on_row_clicked: Callable[[SceneResult, str, dict[str, str]], None]
    ) -> None:
        self._panel, self._form = panel, panel.form
        self._stop_observing: Callable[[], None] = lambda: None
        self.summary = section = panel.form.add_section()
        """The section with the finding. `section`, with the tables, follows it."""
        self.finding = section.add_row(widgets.create_label(style=widgets.STRONG))
        self.warnings = section.add_warning_list(None)
        self.show_button = widgets.create_button(
            _("Show"), _("Bring this result into the views."), self.show_in_views
        )
        self.edit_button = widgets.create_button(
            _("Edit"), _("Correct it in Segment Editor. The measurements follow."), self._on_edit
        )
        self.report_button = widgets.create_button(
            _("Save report..."),
            _("Write the segmentation, the tables and an HTML report to a folder, and open the report."),
            lambda: panel.controls.start_run(self._start_report, self._on_report_saved),
        )
        self._buttons = section.add_row(
            widgets.create_row(self.show_button, self.edit_button, self.report_button)
        )
        self.report_button.setVisible(isinstance(panel.logic, ReportingLogic))
        self.section = section = panel.form.add_section()
        self.table_choice = section.add_row(widgets.create_combo_box(_("The table to show.")))
        self.table_choice.connect("activated(int)", self._show_result)
        self._table = section.add_table_view(MAX_COLUMN_WIDTH)
        self._table.observe_rows(
            "clicked",
            _("Click a row to go to it in the views. Select cells to copy them."),
            lambda record: on_row_clicked(
                SceneResult(self._form[KEY]), self.table_choice.currentData, record
            ),
        )
        self.table_view = self._table.widget
        section.add_node_selector(
            KEY, _("Result"), _("The result to show."), NODE_TYPES, attribute=(TASK, panel.logic.spec.name)
        )
        self.format_box = widgets.create_combo_box(
            _("The DICOM formats need a scan that was loaded from DICOM.")
        )
        for key, title in EXPORT_FORMATS.items():
            self.format_box.addItem(title, key)
        self.export_button = widgets.create_button(
            _("Export..."),
            _("Write the segmentation as it is now to a folder. DICOM files carry the patient's identity."),
            lambda: panel.controls.start_run(
                self._start_export, lambda paths: self._show_saved_path(paths[-1])
            ),
        )
        self._export_row = section.add_row(widgets.create_row(self.format_box, self.export_button))
        self.details = panel.form.add_section(_("About this result's model"), collapsed=True)
        self.model = self.details.add_row(widgets.create_label())
        self._export_node: Node | None = None
        panel.refreshers.append(self._observe_selection)

    @property
    def result(self) -> SceneResult | None:
        """The selected result, if any."""
        return None if self._form[KEY] is None else SceneResult(self._form[KEY])

    def select(self, result: SceneResult) -> None:
        """Select a result and update the panel.

        Args:
            result: The result in the scene.
        """
        self._panel.chosen.discard(KEY)  # Follow the newest result until the user selects another.
        with self._form.suppress_notifications():
            self._form[KEY] = result.node
        self._panel.update()

    def _start_report(self) -> Run[Path] | None:
        directory = self._choose_directory(_("Folder for the report"), [REPORT])
        return self._panel.logic.startReport(self.result, directory) if directory else None

    def _on_report_saved(self, path: Path) -> None:
        self._show_saved_path(path)
        widgets.open_file(path)

    def _show_saved_path(self, path: Path) -> None:
        self._panel.controls.set_status(_("Saved {path}").format(path=path))

    def _start_export(self) -> Run[list[Path]] | None:
        key = self.format_box.currentData
        directory = self._choose_directory(_("Folder for the export"), EXPORT_FILENAMES[key])
        return self._panel.logic.startExport(self.result, directory, key) if directory else None

    def _choose_directory(self, caption: str, file_names: Sequence[str]) -> str | None:
        directory = qt.QFileDialog.getExistingDirectory(self.table_view, caption)
        existing = [name for name in file_names if directory and Path(directory, name).exists()]
        question = _("Replace {name} in that folder?")
        return None if existing and not application.confirm(question.format(name=existing[0])) else directory

    def show_in_views(self) -> None:
        """Show the selected result on its scans, and center the views on it."""
        if (result := self.result) is not None and result.segmentation is not None:
            views.show_scans(result.background, result.inputs)
            views.show_segmentation(result.segmentation, None, self._panel.logic.focus_segments)

    def _on_edit(self) -> None:
        if (result := self.result) is not None:
            views.show_only(result.segmentation)
            if result.extra_segmentations and result.background is not None:  # Another scan may be shown.
                views.show_volume(result.background)
            application.open_segment_editor(result.segmentation, result.background)

    def _observe_selection(self) -> None:
        self._stop_observing()
        selector = self._form.fields[KEY].widget
        if KEY not in self._panel.chosen and selector.nodeCount():
            self._form[KEY] = selector.nodeFromIndex(selector.nodeCount() - 1)
        for section in self.summary, self.section:
            section.set_visible(selector.nodeCount() > 0)
        node = self._form[KEY]
        self._stop_observing = (
            (lambda: None) if node is None else application.observe_modified(node, self._show_result)
        )
        self._show_result()

    def _show_result(self) -> None:
        try:
            result, error_message = self.result, ""
        except OncoSliceError as error:
            result, error_message = None, str(error)
        widgets.set_label_text(self.finding, result.finding if result else error_message)
        warnings = result.warnings if result else []
        self.warnings.show([warning for warning in warnings if warning.code not in MODEL_NOTICE_CODES])
        widgets.set_label_text(self.model, _describe_model(result) if result else "")
        self.details.set_visible(bool(result and result.model))
        self._buttons.setVisible(result is not None)
        self.show_button.enabled = self.edit_button.enabled = bool(result and result.segmentation)
        has_segmentation = self._panel.logic.spec.has_segmentation
        self.show_button.setVisible(has_segmentation)
        self.edit_button.setVisible(has_segmentation)
        self._export_row.setVisible(has_segmentation and self.edit_button.enabled)
        if result is not None and result.node is not self._export_node:
            self._export_node = result.node
            is_dicom = result.background is not None and read_dicom_modality(
                get_source_files(result.background)
            )
            self.format_box.currentIndex = self.format_box.findData("seg" if is_dicom else "nifti")
        self._show_table(result)

    def _show_table(self, result: SceneResult | None) -> None:
        tables = result.tables if result else {}
        key = self.table_choice.currentData
        self.table_choice.clear()
        for name, table in result.first["tables"].items() if result else ():
            if name in tables:
                self.table_choice.addItem(table["title"], name)
        self.table_choice.currentIndex = max(self.table_choice.findData(key), 0)
        self.table_choice.setVisible(len(tables) > 1)
        model = (result and result.model) or {}
        self._table.show(tables.get(self.table_choice.currentData), model.get("validated_on") or None)


def _describe_model(result: SceneResult) -> str:
    if not (model := result.model):
        return ""
    text = _("Model: {title}\nValidated on: {data}").format(
        title=model.get("title") or model.get("name"), data=model.get("validated_on")
    )
    return "\n".join([text, *(warning for warning in result.warnings if warning.code in MODEL_NOTICE_CODES)])
