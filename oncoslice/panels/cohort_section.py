"""The Cohort page, which runs the panel's model and settings on many cases."""

from pathlib import Path
from typing import Any

import qt

from oncoslice.core.errors import InputError
from oncoslice.imaging.io.export_formats import EXPORT_FORMATS
from oncoslice.jobs.run import Run
from oncoslice.panels import widgets
from oncoslice.panels.pages import COHORT, REVIEW
from oncoslice.panels.panel import FormPanel
from oncoslice.panels.review_section import ReviewSection
from oncoslice.parameters import parse_assignments
from oncoslice.registry import get_cohort_task
from oncoslice.reports.folder import PAGE
from oncoslice.results import Result, Table
from oncoslice.scene.application import Node, is_in_scene, is_node
from oncoslice.scene.application import tr as _
from oncoslice.scene.folders import add_nodes
from oncoslice.scene.tables import create_table_node, fill_table

EXPORTS = {"": _("None"), **EXPORT_FORMATS, ",".join(EXPORT_FORMATS): _("All three")}


class CohortSection:
    """Plans and runs a cohort. Its `review` is the Review page."""

    def __init__(self, panel: FormPanel) -> None:
        self._panel, self._form = panel, panel.form
        self._plan_arguments: dict[str, Any] | None = None
        self._table_node: Node | None = None
        self.review = ReviewSection(panel, self.show_table)
        section = panel.form.add_section(pages=(COHORT, REVIEW), first=True)
        tooltip = _(
            "A folder with a folder for each case, a DICOM export, or a case list: a CSV or xlsx file with a "
            "'case' column and a column of paths for each input."
        )
        section.add_path("cohort_cases", _("Cases"), tooltip)
        panel.form.fields["cohort_cases"].pages.discard(REVIEW)
        tooltip = _("The folder for the cases' results, cohort.csv and the report.")
        section.add_path("cohort_output", _("Results folder"), tooltip)
        section = panel.form.add_section(_("Cohort options"), True, [COHORT])
        tooltip = _(
            "Needed only where the plan asks for a choice. For each input, words of the series' description "
            "or the file's name, a series number, or 'none', separated by semicolons."
        )
        section.add_text("cohort_take", _("Series filter"), tooltip, "flair=axial; study=last")
        tooltip = _("Columns of the case list to copy into the tables, separated by semicolons.")
        section.add_text("cohort_columns", _("Copy columns"), tooltip, "age; sex")
        tooltip = _("Columns of the case list, or measurements, by which the report groups its results.")
        section.add_text("cohort_group_by", _("Group by"), tooltip, "treatment")
        if panel.logic.spec.has_segmentation:
            tooltip = _("Additional formats of each segmentation. DICOM files identify the patient.")
            section.add_choice("cohort_export", _("Export"), tooltip, EXPORTS)
        tooltip = _("Let patients' names and IDs name the cases. Otherwise such cases get pseudonyms.")
        section.add_checkbox("cohort_identifiers", _("Show identifiers"), tooltip)
        self.section = section = panel.form.add_section(pages=[COHORT])
        self.list_button = widgets.create_button(
            _("Case list..."), _("Read the cases from a spreadsheet."), self._choose_case_list
        )
        self.plan_button = widgets.create_button(
            _("Find cases"),
            _("Show which file or series would be used for each input."),
            lambda: self.controls.start_run(self._start_plan, self._on_plan),
        )
        self.report_button = widgets.create_button(
            _("Open report"), _("Open the cohort's report."), lambda: widgets.open_file(self._find_report())
        )
        section.add_row(widgets.create_row(self.list_button, self.plan_button, self.report_button))
        self.controls = section.add_run_controls(
            _("Run cohort"),
            _("Run the model and settings above on every case. Cases that are done already are kept."),
            lambda: self._panel.logic.startCohort(**self._get_arguments()),
            lambda result: self._show_result(result, "cases"),
        )
        self.controls.specs.append(panel.logic.spec)
        self.controls.cancel_button.toolTip = _("Stop for now. Run it again to resume.")
        self.warnings, self.table = section.add_warning_list(), section.add_table_view()
        tooltip = _("Double-click a finished cohort's row to review that case. Select cells to copy them.")
        self.table.observe_rows("doubleClicked", tooltip, self._review_row)
        panel.refreshers.append(self._refresh)

    def show_table(self, table: Table) -> None:
        """Show a table in this section and in the scene, replacing the previous one.

        Args:
            table: The cohort's table.
        """
        if self._table_node is None or not is_in_scene(self._table_node):
            self._table_node = create_table_node(table)
            add_nodes({"Cohort": self._table_node}, "Cohort")
        else:
            fill_table(self._table_node, table)
        self.table.show(self._table_node)

    def _review_row(self, record: dict[str, str]) -> None:
        if self.review.controls.start_button.enabled:
            self.review.show_case(next(iter(record.values())))

    def _get_arguments(self) -> dict[str, Any]:
        """Return the arguments of `startCohort`. Nodes belong to one patient, so they are excluded."""
        values = self._form.get_values()
        options = self._form.get_arguments(get_cohort_task(self._panel.logic.spec.name).options).items()
        return {
            "cases": values["cohort_cases"],
            "output": values["cohort_output"],
            "options": {key: value for key, value in options if value is not False and not is_node(value)},
            "take": parse_assignments(self._form.get_items("cohort_take"), _("Series filter")),
            "columns": self._form.get_items("cohort_columns"),
            "group_by": self._form.get_items("cohort_group_by"),
            "export": formats.split(",") if (formats := values.get("cohort_export")) else [],
            "identifiers": values["cohort_identifiers"],
        }

    def _refresh(self) -> None:
        has_paths = bool(self._form["cohort_cases"] and self._form["cohort_output"])
        self.plan_button.enabled = has_paths
        self.report_button.enabled = self._find_report() is not None
        try:
            is_planned = self._plan_arguments is not None and self._plan_arguments == self._get_arguments()
        except InputError:  # "Find cases" reports the error.
            is_planned = False
        if self.controls.run is None and self._plan_arguments is not None and not is_planned:
            self._plan_arguments = None
            self._clear()
        reason = (
            _("Find the cases first, to see what will be run.")
            if has_paths
            else _("Choose the cases and a results folder.")
        )
        self.controls.set_disabled_reason(None if is_planned else reason)

    def _start_plan(self) -> Run[Any]:
        self._clear()
        self._plan_arguments, self._requested_arguments = None, self._get_arguments()
        return self._panel.logic.startCohort(**self._requested_arguments, plan_only=True)

    def _on_plan(self, result: Result) -> None:
        self._plan_arguments = self._requested_arguments
        self._show_result(result, "plan")

    def _show_result(self, result: Result, table_key: str) -> None:
        self.controls.set_status(result.finding)
        self.warnings.show(result.warnings)
        self.show_table(result.tables[table_key])
        self._panel.update()

    def _clear(self) -> None:
        self.controls.set_status("")
        self.warnings.show([])
        self.table.show(None)

    def _choose_case_list(self) -> None:
        file_filter = _("Case lists") + " (*.csv *.tsv *.txt *.xlsx *.xlsm)"
        if path := qt.QFileDialog.getOpenFileName(self.list_button, _("Choose a case list"), "", file_filter):
            self._form["cohort_cases"] = path

    def _find_report(self) -> Path | None:
        return self._form.find_file("cohort_output", PAGE)
