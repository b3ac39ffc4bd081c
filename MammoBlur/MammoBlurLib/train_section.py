"""The Train section, which collects a site's examples and trains a model on them."""

from pathlib import Path
from typing import Any

from oncoslice.core.errors import InputError
from oncoslice.jobs.run import Run
from oncoslice.panels import widgets
from oncoslice.panels.pages import TRAIN
from oncoslice.panels.panel import FormPanel
from oncoslice.results import Result
from oncoslice.scene.application import MASK
from oncoslice.scene.application import tr as _


class BlurTrainSection:
    """The controls of `addExample` and `train`."""

    def __init__(self, panel: FormPanel) -> None:
        self._panel, self._form = panel, panel.form
        section = panel.form.add_section(pages=(TRAIN,))
        section.add_path(
            "train_folder", _("Training folder"), _("A folder per patient, with contours beside the images.")
        )
        section.add_text(
            "train_patient", _("Patient"), _("Any code, the same for all of one woman's images.")
        )
        section.add_node_selector(
            "train_contour",
            _("Blur contour"),
            _("Where the mammogram is blurred. None if it is sharp."),
            MASK,
        )
        self.add_button = section.add_row(
            widgets.create_button(
                _("Add the mammogram to the folder"),
                _("Copy the mammogram and this contour into the training folder."),
                lambda: self.controls.start_run(self._start_example, self._on_example_added),
            )
        )
        spectra = {"directional": _("By direction"), "radial": _("Radial, as published")}
        section.add_choice(
            "train_spectra", _("Spectra"), _("Radial spectra cannot give a direction."), spectra
        )
        section.add_text(
            "train_name",
            _("Model name"),
            _("The new model is installed under this name."),
            default="site-blur",
        )
        tooltip = _("Five folds by patient and an outer test set. Needs six patients with blur.")
        self.controls = section.add_run_controls(_("Train"), tooltip, self._start_training, self._on_trained)
        self.warnings = section.add_warning_list()
        panel.refreshers.append(self._refresh)

    def _refresh(self) -> None:
        self.controls.set_disabled_reason(
            None if self._form["train_folder"] else _("Choose the training folder.")
        )
        self.add_button.enabled = bool(self._form["train_folder"])

    def _start_example(self) -> Run[Any]:
        if self._form["image"] is None:
            raise InputError(_("Choose the mammogram."))
        values = [self._form[key] for key in ("image", "train_contour", "train_folder", "train_patient")]
        return self._panel.logic.startExample(*values, self._form["pixel_size"] or None)

    def _on_example_added(self, path: Path) -> None:
        is_sharp = self._form["train_contour"] is None
        text = _("Added as {name}, sharp.") if is_sharp else _("Added as {name}, with its contour.")
        self._form["train_contour"] = None  # It belongs to this image alone.
        self.controls.set_status(text.format(name=f"{path.parent.name}/{path.name}"))

    def _start_training(self) -> Run[Any]:
        form = self._form
        settings = {"pixel_size": form["pixel_size"] or None, "radial": form["train_spectra"] == "radial"}
        return self._panel.logic.startTraining(form["train_folder"], form["train_name"].strip(), **settings)

    def _on_trained(self, result: Result) -> None:
        self._form["model"] = (result.model or {})["name"]
        self.controls.set_status(result.finding)
        self.warnings.show(result.warnings)
