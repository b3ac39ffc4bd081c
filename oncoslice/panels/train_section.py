"""The Train page that the segmentation panels share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from oncoslice.jobs.run import Run
from oncoslice.models.orientation import AUTO
from oncoslice.panels import widgets
from oncoslice.panels.pages import TRAIN
from oncoslice.panels.panel import FormPanel
from oncoslice.panels.request_form import RequestForm
from oncoslice.registry import TASKS
from oncoslice.reports.folder import PAGE
from oncoslice.results import Result
from oncoslice.scene.application import tr as _
from oncoslice.training.constants import NETWORKS
from oncoslice.training.request import TrainRequest

FORM_KEYS = {"skip_faulty": "train_skip"}
OWN_PARAMETERS = ("inputs", "network", "fine_tune", "folds", "check", "install")
"""The parameters of `TrainRequest` whose controls are not derived from their declaration."""


class TrainSection:
    """Trains a model for the panel's task.

    Args:
        panel: The panel.
        example_labels: The placeholder of the Structures box.
        configurations: Named sets of inputs to offer.
        extra_keys: Form keys whose values are also passed to `startTraining`.
    """

    def __init__(
        self,
        panel: FormPanel,
        example_labels: str,
        configurations: Mapping[str, tuple[str, ...]] | None = None,
        extra_keys: Sequence[str] = (),
    ) -> None:
        self._panel, self._form, self._extra_keys = panel, panel.form, extra_keys
        self._configurations = configurations or {}
        self._request = RequestForm(panel.form, TrainRequest, "train_", FORM_KEYS, OWN_PARAMETERS)
        self.section = section = panel.form.add_section(pages=[TRAIN], first=True)
        self._request.add_controls(section, "data", "label")
        panel.form.fields["train_labels"].widget.placeholderText = example_labels
        input_sets = {key: f"{key}: {', '.join(names)}" for key, names in self._configurations.items()}
        tooltip = _("The model's input scans. By default, those that most cases have.")
        section.add_choice("train_inputs", _("Inputs"), tooltip, {"": _("Automatic")} | input_sets)
        tooltip = _("A new network, or an installed model to fine-tune.")
        section.add_choice("train_start", _("Network"), tooltip, self._list_networks)
        self._request.add_controls(section, "minutes")
        folds = section.add_number(
            "train_folds", _("Folds"), _("Cross-validation, split by patient."), 1, (1, 20)
        )
        folds.specialValueText = _("Hold out 20%")
        tooltip = _("For the model and its report. The folder's name is the model's.")
        section.add_path("train_output", _("Model folder"), tooltip)
        self._request.add_controls(panel.form.add_section(_("Training options"), True, [TRAIN]))
        section = panel.form.add_section(pages=[TRAIN])
        self.check_button = widgets.create_button(
            _("Check cases"),
            _("Read every case and summarize the data set, without training."),
            lambda: self.controls.start_run(lambda: self._start_training(check_only=True), self._on_trained),
        )
        self.report_button = widgets.create_button(
            _("Open report"),
            _("The report in the model folder."),
            lambda: widgets.open_file(self._find_report()),
        )
        section.add_row(widgets.create_row(self.check_button, self.report_button))
        self.controls = section.add_run_controls(
            _("Train"),
            _("Train, validate and install a model. A cancelled run resumes."),
            self._start_training,
            self._on_trained,
        )
        self.controls.specs.append(TASKS["train"])
        self.controls.cancel_button.toolTip = _("Stop for now. Train again with the same settings to resume.")
        self.warnings = section.add_warning_list()
        panel.refreshers.append(self._refresh)

    def _list_networks(self, selected: str) -> dict[str, str]:
        """A selected model that is no longer installed stays listed, and training rejects it by name."""
        items = {"auto": _("Automatic"), **NETWORKS}
        for name, model in self._panel.logic.list_models().items():
            if model.card.network.architecture in NETWORKS:
                items[f"model:{name}"] = _("Fine-tune {name}").format(name=name)
        name = selected.removeprefix("model:")
        items.setdefault(selected or "auto", _("{name} (not installed)").format(name=name))
        return items

    def _refresh(self) -> None:
        self._form["train_start"] = self._form["train_start"]  # Updates the list of models.
        has_paths = bool(self._form["train_data"] and self._form["train_output"])
        self._form.set_row_visible("train_inputs", bool(self._configurations))
        self.controls.set_disabled_reason(
            None if has_paths else _("Choose the cases and a folder for the model.")
        )
        self.check_button.enabled = has_paths
        self.report_button.enabled = has_paths and self._find_report() is not None

    def _start_training(self, check_only: bool = False) -> Run[Any]:
        form, network = self._form, self._form["train_start"]
        self.warnings.show([])
        options = self._panel.get_inference_options()
        if network != f"model:{form['model']}":  # The orientation is that of the model in the chooser.
            options = replace(options, orientation=AUTO)
        network_key = "fine_tune" if network.startswith("model:") else "network"
        return self._panel.logic.startTraining(
            **self._request.get_fields(),
            output=form["train_output"],
            inputs=self._configurations.get(form["train_inputs"], ()),
            folds=int(form["train_folds"]) if form["train_folds"] > 1 else None,
            check_only=check_only,
            options=options,
            **{network_key: network.removeprefix("model:")},
            **{key: form[key] for key in self._extra_keys},
        )

    def _on_trained(self, result: Result) -> None:
        self._panel.update()
        installed = result.measurements.get("installed")
        if is_listed := installed in self._panel.logic.list_models():
            self._form["model"] = installed
        self.controls.set_status(" ".join([result.finding, *[_("It is now the chosen model.")] * is_listed]))
        self.warnings.show(result.warnings)

    def _find_report(self) -> Path | None:
        return self._form.find_file("train_output", PAGE)
