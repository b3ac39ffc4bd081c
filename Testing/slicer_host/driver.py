"""What a test or a benchmark does in place of Slicer's start-up and its user."""

import importlib.util
import sys
import time
from pathlib import Path
from typing import ClassVar

import slicer
import vtk
from PySide6 import QtCore, QtGui, QtWidgets

from slicer_host import application, pythonqt, widgets
from slicer_host.pythonqt import Proxy, unwrap

ROOT = Path(__file__).parents[2]
MODULES = sorted(path.parent.name for path in ROOT.glob("*/CMakeLists.txt"))
VIEWPORT_SIZE = (314, 720)
"""The part of a panel that Slicer shows by default, on a screen of 1080 rows."""
THEME_COLORS = {"light": "#ffffff", "dark": "#323232"}


class ModuleInfo:
    """The properties of `qSlicerScriptedLoadableModule` that a module may set."""

    __slots__ = (
        "acknowledgementText",
        "categories",
        "contributors",
        "dependencies",
        "helpText",
        "path",
        "title",
    )


class Host:
    modules: ClassVar = {}

    def __init__(self):
        self.scene, self.user, self.app = slicer.mrmlScene, application.user, application.APP
        self._panels, self._opened = [], {}
        slicer.util.selectModule = slicer.util.getModuleWidget = self._module_widget
        slicer.util.reloadScriptedModule = self._reload_module

    def _module_widget(self, name):
        if name not in self._opened:
            self._opened[name] = self.open_panel(name)
        return self._opened[name]

    def load_module(self, name, directory=None):
        """Import a scripted module and make its module object, as Slicer does at start-up."""
        path = Path(directory or ROOT / name, f"{name}.py")
        if getattr(sys.modules.get(name), "__file__", None) != str(path):
            sys.path.append(str(path.parent))
            spec = importlib.util.spec_from_file_location(name, path)
            sys.modules[name] = module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            info = ModuleInfo()
            info.path = str(path)
            self.modules[name] = getattr(module, name)(info)
            assert hasattr(module, f"{name}Widget"), "Slicer would take it for a module without a panel"
            self.app.startupCompleted.emit()
        return sys.modules[name]

    def open_panel(self, module):
        """The widget of the module with this name, or of this class, set up and entered."""
        kind = getattr(self.load_module(module), f"{module}Widget") if isinstance(module, str) else module
        parent = widgets.qSlicerScriptedLoadableModuleWidget()
        QtWidgets.QVBoxLayout(parent).setContentsMargins(0, 0, 0, 0)
        panel = self._create_panel(kind, parent)
        parent.show()
        parent._is_entered = True
        panel.enter()
        self.settle()
        return panel

    def _create_panel(self, widget_class, parent):
        panel = widget_class(Proxy(parent))
        self._panels.append(panel)
        panel.setup()
        return panel

    def reopen_panel(self, panel):
        """Leave a panel and return to it. From then on, Slicer ignores the height of its wrapped text."""
        parent = unwrap(panel.parent)
        panel.exit()
        parent.setFixedWidth(VIEWPORT_SIZE[0])
        parent.layout().setSizeConstraint(QtWidgets.QLayout.SetNoConstraint)
        parent.setMinimumHeight(0)
        panel.enter()
        self.settle()
        parent.resize(VIEWPORT_SIZE[0], max(VIEWPORT_SIZE[1], parent.minimumHeight()))
        self.settle()

    def _reload_module(self, name):
        """As `slicer.util.reloadScriptedModule`: the new widget is set up, but `enter` is not called."""
        panel = next(panel for panel in reversed(self._panels) if panel.moduleName == name)
        parent = unwrap(panel.parent)
        del sys.modules[name]
        widget_class = getattr(self.load_module(name), f"{name}Widget")
        self._panels.remove(panel)
        panel.cleanup()
        while item := parent.layout().takeAt(0):
            if item.widget():
                item.widget().hide()
        self._opened[name] = self._create_panel(widget_class, parent)

    def set_theme(self, name):
        """Apply the window and text colors of Slicer's "light" or "dark" theme."""
        palette = QtGui.QPalette(QtGui.QColor(THEME_COLORS[name]))
        application.QT.setPalette(palette)
        self.settle()

    def click(self, button):
        assert button.enabled and button.visible, f"'{button.text}' cannot be clicked"
        button.click()

    def settle(self):
        for _ in range(3):
            application.QT.processEvents()
        self.raise_faults()

    def wait_until(self, condition, seconds=120):
        """Run the event loop until `condition()` holds."""
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "timed out"
            self.settle()
            time.sleep(0.002)
        self.settle()

    def finish(self, controls):
        """Wait for the run that `controls` follow."""
        self.wait_until(lambda: controls.run is None)

    def load_volume(self, path, name=None):
        return slicer.modules.volumes.logic().AddArchetypeVolume(
            str(path), name or Path(path).name.split(".")[0]
        )

    def load_series(self, directory):
        """As the DICOM module does, which hands the reader the files in order of position."""
        import SimpleITK as sitk

        files = vtk.vtkStringArray()
        for name in sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory)):
            files.InsertNextValue(name)
        return slicer.modules.volumes.logic().AddArchetypeScalarVolume(
            files.GetValue(0), directory.name, 0, files
        )

    def save_scene(self, path):
        assert slicer.util.saveScene(str(path))

    def load_scene(self, path):
        """Close the scene and open a bundle."""
        self.scene.Clear(0)
        self.settle()
        assert self.scene.ReadFromMRB(str(path))
        self.settle()

    def raise_faults(self):
        errors, pythonqt.faults[:] = list(pythonqt.faults), []
        if errors:
            raise errors[0]

    def reset(self):
        while self._panels:
            panel = self._panels.pop()
            panel.cleanup()
            self.scene.Clear(0)
            self.wait_until(lambda: not sys.modules["oncoslice.panels.timers"]._running)
            unwrap(panel.parent).deleteLater()
        application.QT.sendPostedEvents(None, QtCore.QEvent.DeferredDelete)
        self.scene.Clear(0)
        self.app.headless, self.app.status = False, None
        application.QSettings().clear()
        self.user.__init__()
        self.settle()
