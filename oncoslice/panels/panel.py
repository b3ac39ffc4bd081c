"""The base class of the modules' widgets: a form whose values are saved with the scene."""

import sys
from collections.abc import Callable
from typing import Any, ClassVar

from oncoslice.core.errors import OncoSliceError
from oncoslice.core.task_spec import get_parameters
from oncoslice.inference.options import InferenceOptions
from oncoslice.panels import widgets, worker
from oncoslice.panels.form import Form
from oncoslice.panels.logic import TaskLogic
from oncoslice.panels.run_controls import RunControls
from oncoslice.panels.timers import create_single_shot_timer
from oncoslice.scene.application import Node, ScriptedLoadableModuleWidget, get_scene, observe, observe_nodes
from oncoslice.scene.application import tr as _
from oncoslice.scene.parameter_node import read_settings, write_settings

LAYOUT_INTERVAL_MS = 100


class FormPanel(ScriptedLoadableModuleWidget):
    """The life cycle of a panel. A subclass adds the sections and `controls`, the Apply button."""

    logic_class: ClassVar[type[TaskLogic]]
    controls: RunControls

    def build(self) -> None:
        """Add the module's sections to `self.form`."""
        raise NotImplementedError

    def get_validation_error(self) -> str | None:
        """Return why Apply is disabled, or `None` to enable it."""
        return None

    def build_shared_sections(self) -> None:
        """Add the sections that follow those of `build`."""

    def refresh(self) -> None:
        """Handle a change to the form or the scene. Values set here do not count as the user's."""

    def on_restored(self) -> None:
        """Handle the form's loading of a scene's settings: initially, and after a close or an import."""

    def get_arguments(self) -> dict[str, Any]:
        """Return the form's values of the task's parameters, by name."""
        return self.form.get_arguments(self.logic.spec.parameters)

    def get_inference_options(self) -> InferenceOptions:
        """Return the form's quality, precision, device and orientation."""
        return InferenceOptions(**self.form.get_arguments(get_parameters(InferenceOptions)))

    def setup(self) -> None:
        """Build the panel. Slicer calls this when the module is first opened."""
        super().setup()
        self.logic: Any = self.logic_class()
        self.form = Form(self.layout, self._on_change)
        self.chosen: set[str] = set()
        """The keys that the user has set. Suggestions do not overwrite them."""
        self.refreshers: list[Callable[[], None]] = []
        """The sections' callbacks, which are called after `refresh`."""
        self._is_entered = False
        self._needs_restore = True
        self._is_newer_scene = False
        self.build()
        self.build_shared_sections()
        self.layout.addStretch(1)
        self.layout.addWidget(widgets.create_label(_("For research only; not a medical device.")))
        self.form.update_visibility()
        self._layout_timer = create_single_shot_timer(LAYOUT_INTERVAL_MS, self._fit_height)
        self._update_timer = create_single_shot_timer(0, self.update)
        self._observers = [
            observe(get_scene(), get_scene().StartCloseEvent, self._on_new_scene),
            observe(get_scene(), get_scene().StartImportEvent, self._on_new_scene),
            observe(get_scene(), get_scene().EndBatchProcessEvent, self._update_timer.start),
            observe(get_scene(), get_scene().NodeAddedEvent, self._update_timer.start),
            observe_nodes(get_scene().NodeAboutToBeRemovedEvent, self._on_node_removed),
        ]
        self.update()
        if self.parent.isEntered:  # Slicer's Reload does not call `enter`.
            self.enter()

    def enter(self) -> None:
        """Handle a switch to this module."""
        self._is_entered = True
        self.update()
        self._fit_height()

    def exit(self) -> None:
        """Handle a switch to another module."""
        self._is_entered = False
        self._layout_timer.stop()

    def cleanup(self) -> None:
        """Cancel all runs and remove the observers."""
        self.exit()
        self._update_timer.stop()
        for controls in self.form.run_controls:
            controls.cancel()
        while self._observers:
            self._observers.pop()()

    def onReload(self) -> None:
        """Reload the module's library package too, which Slicer's Reload button does not."""
        for name in [name for name in sys.modules if name.partition(".")[0] == f"{self.moduleName}Lib"]:
            del sys.modules[name]
        super().onReload()

    def update(self) -> None:
        """Refresh the panel, and store its settings in the scene."""
        if get_scene().IsBatchProcessing():
            return
        if self._needs_restore:
            self._restore_settings()
        with self.form.suppress_notifications():
            for refresh in (self.refresh, *self.refreshers):
                refresh()
        validation_error = self.get_validation_error()
        self.controls.set_disabled_reason(validation_error)
        if not self._is_newer_scene:
            settings = self.form.get_values() | {"chosen": sorted(self.chosen)}
            write_settings(self.logic.getParameterNode(), settings)
        if self._is_entered and not validation_error and self.controls.run is None:
            worker.warm_up(self.logic.spec.warm_up or self.logic.spec.request_class.runner)

    def _fit_height(self) -> None:
        """From its second opening, Slicer's module panel caches this widget's height for each width forever.

        Qt has no signal for a change of width or of wrapped text, so a timer repeats this.
        """
        for view in self.form.table_views:
            view.fit_height()
        self.parent.minimumHeight = max(self.parent.heightForWidth(self.parent.width), 0)
        self._layout_timer.start()

    def _restore_settings(self) -> None:
        self._needs_restore = self._is_newer_scene = False
        if self.controls.run is None:
            self.controls.set_status("")
        try:
            settings = read_settings(self.logic.getParameterNode())
        except OncoSliceError as error:
            settings, self._is_newer_scene = {}, True
            self.controls.show_error(error)
        self.form.restore(settings)
        self.chosen = set(settings.get("chosen", ()))
        self.on_restored()

    def _on_change(self, key: str) -> None:
        if not self._needs_restore:
            self.chosen.add(key)
            if self.controls.run is None:
                self.controls.set_status("")
            self.update()

    def _on_new_scene(self) -> None:
        self._needs_restore = True

    def _on_node_removed(self, node: Node) -> None:
        """Clear selectors of `node`, which would otherwise advance to a node of possibly another patient."""
        for key, value in self.form.get_values().items():
            if value is node:
                with self.form.suppress_notifications():
                    self.form[key] = None
                self.chosen.discard(key)
        self._update_timer.start()
