"""A button that starts a run, with a Cancel button, a progress bar and a status label."""

import logging
from collections.abc import Callable
from typing import Any

import qt

from oncoslice.core.errors import CancelledError, OncoSliceError, describe_error
from oncoslice.core.progress import ProgressEvent
from oncoslice.core.task_spec import TaskSpec
from oncoslice.jobs.run import Run
from oncoslice.panels import widgets
from oncoslice.panels.messages import replace_command_syntax
from oncoslice.scene.application import get_scene, observe
from oncoslice.scene.application import tr as _


class RunControls:
    """The controls of one run at a time. Other buttons can share them through `start_run`.

    Args:
        text: The start button's caption.
        tooltip: Its tooltip.
        start: Returns a background run, or `None` if the user cancelled a dialog.
        on_success: Called with the run's value.
    """

    def __init__(
        self,
        text: str,
        tooltip: str,
        start: Callable[[], Run[Any] | None],
        on_success: Callable[[Any], None] | None = None,
    ) -> None:
        self.run: Run[Any] | None = None
        self.specs: list[TaskSpec[Any]] = []
        """The tasks whose captions take precedence when a message's flag belongs to several."""
        self._disabled_reason = ""
        self._status = ("", "")
        self.start_button = widgets.create_button(text, tooltip, lambda: self.start_run(start, on_success))
        self.cancel_button = widgets.create_button(
            _("Cancel"), _("Stop the run. Nothing is changed."), self.cancel
        )
        self.progress_bar = qt.QProgressBar()
        self.status = widgets.create_label()
        self.widget = qt.QWidget()
        layout = qt.QVBoxLayout(self.widget)
        layout.setContentsMargins(0, 0, 0, 0)
        self.row = widgets.create_row(self.start_button, self.progress_bar, self.cancel_button)
        layout.addWidget(self.row)
        layout.addWidget(self.status)
        self._show_state()

    def set_disabled_reason(self, reason: str | None) -> None:
        """Disable or enable the start button.

        Args:
            reason: The message that explains why it is disabled, or `None` to enable it.
        """
        self._disabled_reason = reason or ""
        self._show_state()

    def start_run(
        self, start: Callable[[], Run[Any] | None], on_success: Callable[[Any], None] | None = None
    ) -> None:
        """Start a run and show its progress, unless one is active. Closing the scene cancels it.

        Args:
            start: Returns a background run, or `None` to do nothing.
            on_success: Called with the run's value.
        """
        if self.run is not None:
            return
        try:
            run = start()
        except Exception as error:
            self.show_error(error)
            return
        if run is None:
            return
        stop_observing = observe(get_scene(), get_scene().StartCloseEvent, run.cancel)

        def on_done(_run: Run[Any]) -> None:
            stop_observing()
            self.run = None
            try:
                value = run.wait()
                self.set_status("")
                if on_success is not None:
                    on_success(value)
            except Exception as error:
                self.show_error(error)

        self.run = run
        self.progress_bar.value = 0
        self.set_status(_("Starting"))
        run.on_update(self._show_progress).on_done(on_done)

    def cancel(self) -> None:
        """Cancel the active run, if any."""
        if self.run is not None:
            self.run.cancel()
            self.set_status(_("Cancelling"))
            self.cancel_button.enabled = False

    def set_status(self, text: str, style: str = "") -> None:
        """Set the status label.

        Args:
            text: The message. Command-line flags are replaced by their controls' captions.
            style: The label's Qt style sheet.
        """
        self._status = (replace_command_syntax(text, *self.specs), style)
        self._show_state()

    def show_error(self, error: Exception) -> None:
        """Show the message of an exception, and log its traceback if it is unexpected.

        Args:
            error: The exception. It is unexpected if it is not an `OncoSliceError`, or has notes.
        """
        if not isinstance(error, OncoSliceError) or hasattr(error, "__notes__"):
            logging.error("OncoSlice failed unexpectedly.", exc_info=error)
        self.set_status(describe_error(error), "" if isinstance(error, CancelledError) else widgets.ERROR)

    def _show_progress(self, event: ProgressEvent) -> None:
        self.progress_bar.value = round(100 * event.fraction)
        if self.cancel_button.enabled and event.message != self._status[0]:
            self.set_status(event.message)

    def _show_state(self) -> None:
        is_running = self.run is not None
        text, style = self._status
        self.start_button.enabled = not is_running and not self._disabled_reason
        self.cancel_button.enabled = is_running
        self.progress_bar.setVisible(is_running)
        self.cancel_button.setVisible(is_running)
        if self.status.styleSheet != style:
            self.status.styleSheet = style
        widgets.set_label_text(
            self.status, text if is_running else "\n".join(filter(None, (text, self._disabled_reason)))
        )
