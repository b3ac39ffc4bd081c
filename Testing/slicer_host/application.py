"""Importing this makes `qt`, `ctk` and `slicer` look as they do inside Slicer, with a working scene."""

import atexit
import os
import shutil
import sys
import tempfile
import types

import slicer
import vtk
from PySide6 import QtCore, QtGui, QtUiTools, QtWidgets

from slicer_host import pythonqt, scripted, widgets
from slicer_host.pythonqt import Proxy, ProxyClass

QT = QtWidgets.QApplication.instance() or QtWidgets.QApplication(["Slicer"])
QtCore.qInstallMessageHandler(
    lambda _, __, text: "propagateSizeHints" in text or print(text, file=sys.stderr)
)
TEMPORARY = tempfile.mkdtemp(prefix="slicer-host-")
atexit.register(shutil.rmtree, TEMPORARY, ignore_errors=True)
QT.setFont(QtGui.QFont("DejaVu Sans", 9))


class User:
    """Answers dialogs from a script, and remembers them. An unexpected dialog is a fault."""

    def __init__(self):
        self.answers, self.asked, self.opened = [], [], []
        self.translate = str
        """Maps an English text to the user's language."""

    def answer(self, question):
        self.asked.append(question)
        if not self.answers:
            pythonqt.faults.append(AssertionError(f"unexpected dialog: {question}"))
        return self.answers.pop(0) if self.answers else ""


user = User()


class QFileDialog(QtWidgets.QFileDialog):
    getOpenFileName = getSaveFileName = getExistingDirectory = staticmethod(
        lambda _parent, caption, *_: str(user.answer(caption))
    )


class QDesktopServices(QtGui.QDesktopServices):
    openUrl = staticmethod(lambda url: user.opened.append(url.toLocalFile() or url.toString()))


class QSettings(QtCore.QSettings):
    def __init__(self):
        super().__init__(f"{TEMPORARY}/Slicer.ini", QtCore.QSettings.IniFormat)


class qSlicerLayoutManager(QtCore.QObject):
    """Three real slice views' logics, and no 3D view."""

    threeDViewCount = property(lambda self: 0)

    def __init__(self):
        super().__init__()
        self.logics = {}
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(slicer.mrmlScene)
        for name, orientation in {"Red": "Axial", "Yellow": "Sagittal", "Green": "Coronal"}.items():
            logic = self.logics[name] = _attach(slicer.vtkMRMLSliceLogic())
            logic.AddSliceNode(name).SetDefaultOrientation(orientation)
            logic.GetSliceNode().SetOrientation(orientation)
            logic.ResizeSliceNode(400, 400)
            APPLICATION_LOGIC.GetSliceLogics().AddItem(logic)

    def mrmlSliceLogics(self):
        return APPLICATION_LOGIC.GetSliceLogics()


class qSlicerApplication(QtCore.QObject):
    SIGNATURES = ("startupCompleted()",)
    startupCompleted = QtCore.Signal()
    applicationName = property(lambda self: "Slicer")
    applicationVersion, revision = property(lambda self: "5.12.4"), property(lambda self: "34645")
    majorVersion, minorVersion = property(lambda self: 5), property(lambda self: 12)
    temporaryPath = property(lambda self: TEMPORARY)

    def __init__(self):
        super().__init__()
        self.window = QtWidgets.QWidget(objectName="qSlicerMainWindow")
        self.layouts, self.headless, self.status = qSlicerLayoutManager(), False, None

    def layoutManager(self):
        return None if self.headless else self.layouts

    def topLevelWidgets(self):
        return [] if self.headless else [self.window]

    def applicationLogic(self):
        return APPLICATION_LOGIC

    def processEvents(self):
        QT.processEvents()

    def revisionUserSettings(self):
        return QSettings()

    def toSlicerHomeAbsolutePath(self, path):
        return os.path.join(TEMPORARY, path)  # noqa: PTH118

    def toSlicerHomeRelativePath(self, path):
        return path.removeprefix(f"{TEMPORARY}/")

    def pauseRender(self):
        pass

    resumeRender = pauseRender

    def testingEnabled(self):
        return False

    def commandOptions(self):
        return types.SimpleNamespace()

    def exit(self, status):
        self.status = status

    def startupEnvironment(self):
        environment = dict(os.environ)
        return types.SimpleNamespace(keys=environment.keys, value=environment.get)

    def coreIOManager(self):
        return types.SimpleNamespace(
            saveNodes=lambda _, properties, __: slicer.mrmlScene.WriteToMRB(properties["fileName"])
        )


def _attach(logic):
    logic.SetMRMLApplicationLogic(APPLICATION_LOGIC)
    logic.SetMRMLScene(slicer.mrmlScene)
    return logic


def _create_qt_class(name):
    if name.startswith("_") or (pythonqt.NAMES and name not in {*pythonqt.NAMES, "Qt", "QUiLoader"}):
        raise AttributeError(f"module 'qt' has no attribute '{name}'")
    for source in (sys.modules[__name__], QtWidgets, QtGui, QtCore, QtUiTools):
        if hasattr(source, name):
            return ProxyClass(getattr(source, name))
    raise AttributeError(f"module 'qt' has no attribute '{name}'")


def _create_message_box(text, parent=None, **properties):
    return pythonqt.Flag(QtWidgets.QMessageBox.Ok if user.answer(text) else QtWidgets.QMessageBox.Cancel)


def _create_module(name, **members):
    sys.modules[name] = module = types.ModuleType(name)
    vars(module).update(members)
    return module


_create_module("qt", qVersion=QtCore.qVersion, __getattr__=_create_qt_class)
_create_module(
    "ctk", **{name: ProxyClass(kind) for name, kind in vars(widgets).items() if name.startswith("ctk")}
)
for _name in slicer.util.__all__:  # The wheel has these at the top level too; Slicer does not.
    vars(slicer).pop(_name, None)
vars(slicer).update(
    {name: ProxyClass(kind) for name, kind in vars(widgets).items() if name.startswith("qMRML")}
)
slicer.ScriptedLoadableModule = sys.modules["slicer.ScriptedLoadableModule"] = scripted
slicer.i18n = _create_module(
    "slicer.i18n", tr=lambda text: user.translate(text), translate=lambda _, text: user.translate(text)
)
slicer.util.messageBox = _create_message_box
slicer.selfTests = {}
SAMPLES = {}


def _register_sample(category, sampleName, uris, fileNames, customDownloader, thumbnailFileName):
    assert len(uris) == len(fileNames)
    SAMPLES[sampleName] = types.SimpleNamespace(
        uris=uris, click=customDownloader, thumbnail=thumbnailFileName
    )


_create_module(
    "SampleData", SampleDataLogic=types.SimpleNamespace(registerCustomSampleDataSource=_register_sample)
)

slicer.mrmlScene = slicer.vtkMRMLScene()
APPLICATION_LOGIC = slicer.vtkSlicerApplicationLogic()
APPLICATION_LOGIC.SetTemporaryPath(TEMPORARY)
APPLICATION_LOGIC.SetMRMLScene(slicer.mrmlScene)
APPLICATION_LOGIC.SetSliceLogics(vtk.vtkCollection())
_REMOTE_IO, _DATA_IO = slicer.vtkMRMLRemoteIOLogic(), slicer.vtkDataIOManagerLogic()
_REMOTE_IO.GetCacheManager().SetRemoteCacheDirectory(TEMPORARY)
_DATA_IO.SetMRMLApplicationLogic(APPLICATION_LOGIC)
_DATA_IO.SetAndObserveDataIOManager(_REMOTE_IO.GetDataIOManager())
APPLICATION_LOGIC.SetMRMLSceneDataIO(slicer.mrmlScene, _REMOTE_IO, _DATA_IO)


@vtk.calldata_type(vtk.VTK_OBJECT)
def _check_display_removal(scene, _event, node):
    """The application's segment tables log an error if a segmentation outlives its display node."""
    if node.IsA("vtkMRMLSegmentationDisplayNode") and not scene.IsClosing():
        owners = slicer.util.getNodesByClass("vtkMRMLSegmentationNode")
        if any(owner.GetDisplayNodeID() == node.GetID() for owner in owners):
            pythonqt.faults.append(AssertionError(f"{node.GetID()} was removed before its segmentation"))


slicer.mrmlScene.AddObserver(slicer.mrmlScene.NodeAboutToBeRemovedEvent, _check_display_removal, 100)
slicer.modules = types.SimpleNamespace()
for _name, _class in {
    "Colors": "vtkMRMLColorLogic",
    "SubjectHierarchy": "vtkSlicerSubjectHierarchyModuleLogic",
    "Volumes": "vtkSlicerVolumesLogic",
    "Segmentations": "vtkSlicerSegmentationsModuleLogic",
    "Tables": "vtkSlicerTablesLogic",
    "Plots": "vtkSlicerPlotsLogic",
    "Transforms": "vtkSlicerTransformLogic",
    "Markups": "vtkSlicerMarkupsLogic",
}.items():
    _logic = _attach(getattr(slicer, _class)())
    APPLICATION_LOGIC.SetModuleLogic(_name, _logic)
    setattr(slicer.modules, _name.lower(), types.SimpleNamespace(logic=lambda logic=_logic: logic))

APP = qSlicerApplication()
slicer.app = Proxy(APP)
