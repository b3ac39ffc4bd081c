"""The buttons for diagnostics and offline bundles, which every panel has under Advanced."""

from collections.abc import Callable
from pathlib import Path

import qt

from oncoslice.jobs.run import Run
from oncoslice.panels import widgets, worker
from oncoslice.panels.form import Section
from oncoslice.panels.timers import run_in_background
from oncoslice.scene.application import tr as _


class InstallationButtons:
    """Two buttons that share one progress bar and status label.

    Args:
        section: The section to extend.
        on_installed: Called after a bundle was installed.
    """

    def __init__(self, section: Section, on_installed: Callable[[], None]) -> None:
        self._on_installed = on_installed
        self.bundle_button = widgets.create_button(
            _("Install offline bundle"),
            _("Install packages into the worker's Python, and models, from a folder prepared elsewhere."),
            lambda: self.controls.start_run(self._start_installation, self._show_installation),
        )
        section.add_row(self.bundle_button)
        self.controls = section.add_run_controls(
            _("Copy diagnostics"),
            _("Copy the versions, device and model store for a bug report. It contains no identifiers."),
            lambda: run_in_background(worker.collect_diagnostics_steps(), blocks_review=False),
            self._show_diagnostics,
        )

    def _start_installation(self) -> Run[list[str]] | None:
        if directory := qt.QFileDialog.getExistingDirectory(None, _("Choose the offline bundle")):
            return run_in_background(worker.install_bundle_steps(Path(directory)), blocks_review=False)
        return None

    def _show_installation(self, messages: list[str]) -> None:
        self._on_installed()
        self.controls.set_status("\n".join(messages))

    def _show_diagnostics(self, text: str) -> None:
        qt.QApplication.clipboard().setText(text)
        self.controls.set_status(_("The diagnostics are on the clipboard. Paste them into your report."))
