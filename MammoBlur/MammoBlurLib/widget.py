"""The MammoBlur panel."""

from typing import Any

from MammoBlurLib.exam import Exam, get_exam_nodes, get_mammogram_nodes
from MammoBlurLib.logic import MammoBlurLogic
from MammoBlurLib.train_section import BlurTrainSection
from oncoslice.blur.request import BUNDLED_MODEL
from oncoslice.core.errors import OncoSliceError
from oncoslice.jobs.run import Run
from oncoslice.models import store
from oncoslice.panels import widgets
from oncoslice.panels.model_chooser import ModelChooser
from oncoslice.panels.pages import CASE, COHORT, TRAIN
from oncoslice.panels.task_panel import TaskPanel
from oncoslice.scene.application import POINTS, Node
from oncoslice.scene.application import tr as _
from oncoslice.scene.results import SceneResult


class MammoBlurWidget(TaskPanel):
    """Detects motion blur in a mammogram, an exam or a directory."""

    logic_class = MammoBlurLogic
    omitted_parameters = ("images", "explain", "pixel")  # The scope and the plot buttons replace these.

    def build(self) -> None:
        """Add MammoBlur's sections."""
        tooltip = _("Generate four views, two of them blurred. They are not of a real patient.")
        self.add_inputs_section(_("Load a synthetic exam"), tooltip)
        scopes = {
            "exam": _("Every view of its exam"),
            "image": _("This mammogram alone"),
            "folder": _("A folder on disk"),
        }
        tooltip = _("An exam is the images in one study or folder of the Data module.")
        self.form.add_section(pages=(CASE, TRAIN)).add_node_selector(
            "image", _("Mammogram"), _("A 2D mammogram.")
        )
        inputs = self.form.add_section()
        inputs.add_choice("scope", _("Scope"), tooltip, scopes)
        inputs.add_path("folder", _("Folder"), _("DICOM, PNG or TIFF files, at any depth."))
        tooltip = _("Name DICOM files by their paths, and report dates, operators and station names.")
        inputs.add_checkbox("identifiers", _("Show identifiers"), tooltip)
        size = self.form.add_section(pages=(CASE, COHORT, TRAIN)).add_number(
            "pixel_size", _("Pixel size"), _("For images that do not state theirs."), 0, (0, 0.15), 3
        )
        size.suffix, size.specialValueText = " mm", _("From the image")
        self.models = ModelChooser(self, self.add_settings_section(), lambda: store.open_model(BUNDLED_MODEL))
        self.add_run_sections(_("Map the blur in each image. Earlier results are kept."))

        section = self.results.section
        tooltip = _("Show a view with the others of its exam, under their heat maps.")
        self.view_box = section.add_row(widgets.create_combo_box(tooltip), _("View"))
        self.view_box.connect("activated(int)", self._show_exam)
        self.exam_button = widgets.create_button(_("Whole exam"), tooltip, self._show_exam)
        self.window_button = widgets.create_button(
            _("Worst window"), _("Show the view's most blurred tissue at full resolution."), self._show_window
        )
        section.add_row(widgets.create_row(self.exam_button, self.window_button))
        tooltip = _("The last point of this list selects the window to plot. With none, the worst window.")
        section.add_node_selector("point", _("Plot position"), tooltip, POINTS)
        self.chart_buttons = [
            widgets.create_button(
                _("Plot spectrum"), _("The window beside sharp tissue."), lambda: self._plot("spectrum")
            ),
            widgets.create_button(
                _("Plot SHAP"),
                _("What each frequency contributes to the classification."),
                lambda: self._plot("shap"),
            ),
        ]
        section.add_row(widgets.create_row(*self.chart_buttons))
        self._listed_views: tuple[Any, ...] = ()
        self.refreshers.append(self._list_views)  # After the result section has chosen its result.
        self.training = BlurTrainSection(self)

    def refresh(self) -> None:
        """Show the controls for the scope, and suggest a mammogram."""
        self.form.set_row_visible("folder", self.form["scope"] == "folder")
        if "image" not in self.chosen and self.form["image"] is None:
            self.form["image"] = next(iter(get_mammogram_nodes()), None)

    def _list_views(self) -> None:
        exam = self._get_exam()
        rows = exam.rows if exam else {}
        if self._listed_views != (listed := (self.form["result"], *rows)):
            self._listed_views = listed
            self.view_box.clear()
            for name, row in rows.items():
                text = _("{name}: blurred") if row["blurred"] else _("{name}: no blur found")
                self.view_box.addItem(text.format(name=name), name)
        for widget in (self.view_box, self.exam_button, self.window_button, *self.chart_buttons):
            widget.enabled = bool(rows)

    def get_validation_error(self) -> str | None:
        """Require the input of the selected scope, and an installed model."""
        if self.form["scope"] == "folder" and not self.form["folder"]:
            return _("Choose the folder.")
        if self.form["scope"] != "folder" and self.form["image"] is None:
            return _("Choose a mammogram, or load the synthetic exam.")
        return self.models.get_validation_error()

    def start(self) -> Run[Any]:
        """Start a run on the images of the selected scope."""
        scope = self.form["scope"]
        images = get_exam_nodes(self.form["image"]) if scope == "exam" else self.form[scope]
        return self.logic.start(images, identifiers=self.form["identifiers"], **self.get_arguments())

    def _get_exam(self) -> Exam | None:
        try:
            return None if self.form["result"] is None else Exam(self.form["result"])
        except OncoSliceError:  # The Result section shows the error.
            return None

    def show_table_row(self, result: SceneResult, table_key: str, record: dict[str, str]) -> None:
        """Show the view of a clicked row: a retake at its worst window, and any other with its exam."""
        if (index := self.view_box.findData(record.get("file", ""))) >= 0:
            self.view_box.currentIndex = index
            (self._show_window if table_key == "retakes" else self._show_exam)()

    def _show_exam(self) -> None:
        self.controls.start_run(lambda: self.logic.startView(self._get_exam(), self.view_box.currentData))

    def _show_window(self) -> None:
        self.controls.start_run(
            lambda: self.logic.startWorstWindow(self._get_exam(), self.view_box.currentData)
        )

    def _plot(self, kind: str) -> None:
        name, point = self.view_box.currentData, self.form["point"]
        self.controls.start_run(lambda: self.logic.startExplanation(self._get_exam(), name, point, kind))

    def use_sample(self, nodes: list[Node]) -> None:
        """Select the sample's exam."""
        self.form["scope"], self.form["image"] = "exam", nodes[0]
