"""The controls that select, describe, install and remove models."""

import zipfile
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import qt

from oncoslice.core.errors import InputError, OncoSliceError
from oncoslice.jobs.run import Run
from oncoslice.models import catalog, store
from oncoslice.models.catalog import CatalogEntry
from oncoslice.models.model import Model
from oncoslice.models.orientation import AUTO, ORIENTATIONS
from oncoslice.models.request import InstallRequest
from oncoslice.panels import widgets
from oncoslice.panels.form import Section
from oncoslice.panels.panel import FormPanel
from oncoslice.panels.timers import run_in_background
from oncoslice.panels.worker import run_task_steps
from oncoslice.parameters import parse_assignments
from oncoslice.results import Result
from oncoslice.scene.application import confirm
from oncoslice.scene.application import tr as _
from oncoslice.scene.packages import ONNX, TRANSFORMERS

KEY, ORIENTATION_KEY = "model", "orientation"
MODEL_FILES = _("A model's zip, or a file in its folder") + " (*.zip *.json *.ini *.onnx *.pt)"


class ModelChooser:
    """Sets `form["model"]` to a model's name, or to `None` for the task's default.

    Args:
        panel: The panel.
        section: The section that receives the controls.
        get_default_model: Returns the model that the task would choose.
        get_suggested_download: Returns a catalog model that would be better than a starter model.
        offers_all: Whether to list the catalog's models of every task.
    """

    def __init__(
        self,
        panel: FormPanel,
        section: Section,
        get_default_model: Callable[[], Model | None] | None = None,
        get_suggested_download: Callable[[], CatalogEntry | None] = lambda: None,
        offers_all: bool = False,
    ) -> None:
        self._offers_all = offers_all
        self._panel, self._get_default_model, self._get_suggested_download = (
            panel,
            get_default_model or (lambda: None),
            get_suggested_download,
        )
        self._default_text = _("Automatic") if get_default_model else _("None")
        self._installed: dict[str, Model] = {}
        self._download_entry: CatalogEntry | None = None
        tooltip = (
            _("Automatic uses the best installed model for the inputs.")
            if get_default_model
            else _("An installed model.")
        )
        self.box = section.add_choice(KEY, _("Model"), tooltip, self._list_models)
        self._form, self._has_orientation = panel.form, ORIENTATION_KEY in panel.logic.spec.parameters
        if self._has_orientation:
            section.add_parameter(panel.logic.spec.parameters[ORIENTATION_KEY])
        self.box.connect("activated(int)", self._reset_orientation)
        self.notice = widgets.create_label(style=widgets.WARNING)
        self.details_button = widgets.create_button(
            _("Details"),
            _("The model's validation, license and inputs. Download, install or remove a model."),
            self._show_details,
        )
        self.details_button.checkable = True
        row = section.add_row(widgets.create_row(self.notice, self.details_button))
        row.layout().setStretch(0, 1)
        self.details = section.add_row(widgets.create_label())
        self.download_button = widgets.create_button(
            _("Download..."),
            _("Download a published model. Asks before anything is sent."),
            self._on_download,
        )
        self.remove_button = widgets.create_button(
            _("Remove..."), _("Delete the model from this computer."), self._on_remove
        )
        self._buttons = section.add_row(widgets.create_row(self.download_button, self.remove_button))
        self._settings = section.add_row(self._create_settings())
        self.controls = section.add_run_controls(
            _("Install from file..."),
            _("An OncoSlice, nnU-Net, MONAI or Raidionics model on this computer."),
            lambda: self._start_install(self._choose_file()),
            self._on_installed,
        )
        panel.refreshers.append(self._refresh)

    def get_validation_error(self) -> str | None:
        """Return an error message if the selected model is not installed."""
        name, message = self._form[KEY], _("The model '{name}' is not installed.")
        return None if not name or name in self._installed else message.format(name=name)

    def _create_settings(self) -> Any:
        """Create the controls for the settings of an installation, which a scene does not store."""
        self.channels_edit, self.checksum_edit = qt.QLineEdit(), qt.QLineEdit()
        self.channels_edit.placeholderText = "0=ct; 1=pet"
        self.channels_edit.toolTip = _("The content of each channel that the model names misleadingly.")
        self.checksum_edit.toolTip = _("The checksum of the zip file to install. It overrides the catalog's.")
        self.orientation_box = widgets.create_combo_box(
            _("The orientation of the training scans, for a model that does not state it.")
        )
        for code in ("", *ORIENTATIONS):
            self.orientation_box.addItem(code or _("Not stated"), code)
        self.save_button = widgets.create_button(
            _("Save to this model"),
            _("Store the channels and the orientation in the selected model. They also apply on installing."),
            lambda: self.controls.start_run(
                lambda: self._start_install(self._form[KEY], is_update=True), self._on_installed
            ),
        )
        layout = qt.QFormLayout(widget := qt.QWidget())
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addRow(_("Channels:"), self.channels_edit)
        layout.addRow(_("Trained in:"), self.orientation_box)
        layout.addRow(_("SHA-256:"), self.checksum_edit)
        layout.addRow(self.save_button)
        return widget

    def _reset_orientation(self, *_arguments: Any) -> None:
        """An orientation applies to one model only."""
        if self._has_orientation:
            self._form[ORIENTATION_KEY] = AUTO

    def _list_models(self, selected: str) -> dict[str, str]:
        """A selected model that is not installed stays listed, so that no other silently replaces it."""
        self._installed = self._panel.logic.list_models()
        packages = {name.split("/")[0] for name in self._installed}
        items = {"": self._default_text} | {
            name: f"{m.card.title} ({name})" for name, m in self._installed.items()
        }
        for entry in catalog.CATALOG:
            if (self._offers_all or entry.task == self._panel.logic.spec.name) and entry.name not in packages:
                items[entry.name] = _("Download: {title}").format(title=entry.title)
        items.setdefault(selected, _("{name} (not installed)").format(name=selected))
        return items

    def _refresh(self) -> None:
        name = self._form[KEY] = self._form[KEY]  # Updates the list.
        try:
            model, notices = self._installed.get(name) if name else self._get_default_model(), []
        except OncoSliceError as error:
            model, notices = None, [str(error)]
        is_unstated = model is not None and model.card.preprocessing.orientation == "native"
        if self._has_orientation:
            self._form.set_row_visible(ORIENTATION_KEY, is_unstated)
        if model is not None and not is_unstated:
            self._reset_orientation()
        entry = catalog.find_entry(name) if name and model is None else None
        suggested_entry = self._get_suggested_download() if model is not None and model.card.starter else None
        if model is not None and model.card.starter:
            notices.append(_("Starter model: check its results."))
        if suggested_entry is not None:
            notices.append(_("A published model can be downloaded."))
        self._download_entry = entry or suggested_entry
        self.details.text = _describe_model(model) if model else _describe_entry(entry) if entry else ""
        widgets.set_label_text(self.notice, " ".join(notices))
        if entry is not None:  # The next step is its download.
            self.details_button.checked = True
        self._show_details()
        self.download_button.enabled = self._download_entry is not None
        self.remove_button.enabled = self.save_button.enabled = bool(
            name and model and model.directory.is_relative_to(store.get_models_directory())
        )

    def _show_details(self) -> None:
        is_expanded = self.details_button.checked
        self.details.setVisible(is_expanded and bool(self.details.text))
        self._buttons.setVisible(is_expanded)
        self._settings.setVisible(is_expanded)
        self.controls.widget.setVisible(is_expanded)

    def _on_download(self) -> None:
        if (entry := self._download_entry) is not None:
            template = _("Download this model from {host}? None of your data is sent.")
            question = f"{template.format(host=urlsplit(entry.url).hostname)}\n\n{_describe_entry(entry)}"
            self.controls.start_run(
                lambda: self._start_install(entry.name) if _confirm(question) else None, self._on_installed
            )

    def _choose_file(self) -> str:
        path = qt.QFileDialog.getOpenFileName(self.box, _("Install a model"), "", MODEL_FILES)
        if not path or path.lower().endswith(".zip"):
            return str(path)
        directory = Path(path).parent  # A bundle has its files in subdirectories.
        return str(directory.parent if (directory.parent / "configs/metadata.json").is_file() else directory)

    def _start_install(self, source: str, is_update: bool = False) -> Run[Any] | None:
        if not source:
            return None
        bindings = [text.strip() for text in self.channels_edit.text.split(";") if text.strip()]
        values = {
            "inputs": parse_assignments(bindings, _("Channels")),
            "orientation": self.orientation_box.currentData,
            "sha256": None if is_update else self.checksum_edit.text.strip(),
        }
        settings: dict[str, Any] = {key: value for key, value in values.items() if value}
        if is_update and not settings:
            raise InputError(_("Enter the channels or choose an orientation first."))
        requirements = () if is_update else _find_requirements(source)
        return run_in_background(run_task_steps(InstallRequest(source, **settings), requirements))

    def _on_installed(self, result: Result) -> None:
        names = result.measurements["installed"]
        self.channels_edit.text = self.checksum_edit.text = ""
        self.orientation_box.currentIndex = 0
        self._form[KEY] = None
        listed_names = [name for name in names if name in self._installed]
        if len(listed_names) == 1:
            self._form[KEY] = listed_names[0]
            self._reset_orientation()
        self._panel.update()
        remarks = [] if listed_names else [_("It is a model for another task, so it is not listed here.")]
        self.controls.set_status(" ".join([result.finding, *remarks, *result.warnings]))

    def _on_remove(self) -> None:
        question = _("Delete the model '{name}' from this computer?")
        if (name := self._form[KEY]) and _confirm(question.format(name=name)):
            try:
                notices = store.remove_model(name)
            except (OncoSliceError, OSError) as error:
                self.controls.show_error(error)
            else:
                self._form[KEY] = None
                self._panel.update()
                self.controls.set_status(" ".join(notices))


def _find_requirements(source: str) -> tuple[str, ...]:
    """Return the extra packages of a model. A user behind a firewall may be unable to install others."""
    if entry := catalog.find_entry(source):
        return ONNX if entry.name.startswith("raidionics") else ()
    is_zip = zipfile.is_zipfile(source)
    with zipfile.ZipFile(source) if is_zip else nullcontext() as archive:
        root: Any = zipfile.Path(archive) if archive else Path(source)
        paths = [root / name for name in archive.namelist()] if archive else list(root.rglob("*"))
        if any(path.name.endswith(".onnx") for path in paths):
            return ONNX
        configs = (path.read_bytes() for path in paths if path.name == "inference.json")
        return TRANSFORMERS if any(b"unet" in config.lower() for config in configs) else ()


def _confirm(question: str) -> bool:
    return confirm(question, textFormat=qt.Qt.PlainText)


def _describe_model(model: Model) -> str:
    card = model.card
    scans = [item for item in card.inputs if item.required or item.modality != "mask"]
    inputs = [item.name if item.required else _("{name} (optional)").format(name=item.name) for item in scans]
    return _describe(card.title, model.size_bytes, card.license, inputs, card.validated_on)


def _describe_entry(entry: CatalogEntry) -> str:
    return _describe(entry.title, entry.size_bytes, entry.license, list(entry.inputs), entry.validated_on)


def _describe(title: str, size_bytes: int | None, license_: str, inputs: list[str], validated_on: str) -> str:
    size = _("size not published") if size_bytes is None else catalog.format_size(size_bytes)
    template = _("{title}, {size}. License: {license}\nInputs: {inputs}\nValidated on: {data}")
    return str(
        template.format(title=title, size=size, license=license_, inputs=", ".join(inputs), data=validated_on)
    )
