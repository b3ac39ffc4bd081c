"""The few CTK and qMRML widgets that the panels use. A Python property stands for a Qt property."""

import enum

import slicer
import vtk
from PySide6 import QtCore, QtGui, QtWidgets


def stored(default):
    """A property that only remembers its value."""
    key = object()
    return property(
        lambda self: self._stored.get(key, default), lambda self, v: self._stored.update({key: v})
    )


def _fill(parent, *children):
    layout = QtWidgets.QHBoxLayout(parent)
    layout.setContentsMargins(0, 0, 0, 0)
    for child in children:
        layout.addWidget(child)


class ctkCollapsibleButton(QtWidgets.QAbstractButton):
    _HEAD = 26

    def __init__(self, parent=None):
        super().__init__(parent)
        self._collapsed = False
        self.setContentsMargins(0, self._HEAD, 0, 0)

    @property
    def collapsed(self):
        return self._collapsed

    @collapsed.setter
    def collapsed(self, collapsed):
        self._collapsed = collapsed
        self.setMinimumHeight(self._HEAD if collapsed else 0)
        self.setMaximumHeight(self._HEAD if collapsed else 2**24 - 1)

    def paintEvent(self, _):
        with QtGui.QPainter(self) as painter:
            head = QtCore.QRect(0, 0, self.width(), self._HEAD - 2)
            painter.fillRect(head, self.palette().midlight())
            arrow = "\u25b8" if self._collapsed else "\u25be"
            painter.drawText(head, QtCore.Qt.AlignVCenter, f"  {arrow} {self.text()}")


class ctkPathLineEdit(QtWidgets.QWidget):
    """Like the real one, it emits `currentPathChanged` only for non-empty text."""

    SIGNATURES = ("currentPathChanged(QString)", "validInputChanged(bool)")
    currentPathChanged, validInputChanged = QtCore.Signal(str), QtCore.Signal(bool)
    Dirs, Files = enum.Flag("Filter", ["Dirs", "Files"])
    (DontResolveSymlinks,) = enum.Flag("Option", {"DontResolveSymlinks": 2})
    (AdjustToMinimumContentsLength,) = enum.Enum("SizeAdjustPolicy", {"AdjustToMinimumContentsLength": 2})
    filters, options, nameFilters = stored(None), stored(None), stored(())
    showHistoryButton, sizeAdjustPolicy = stored(True), stored(None)
    currentPath = property(lambda self: self._edit.text(), lambda self, path: self._edit.setText(path))

    def __init__(self, parent=None):
        super().__init__(parent)
        self._stored, self._edit = {}, QtWidgets.QLineEdit()
        self._is_valid = False
        self._edit.textChanged.connect(self._emit_signals)
        _fill(self, self._edit, QtWidgets.QToolButton(text="..."))

    def _emit_signals(self, text):
        was_valid, self._is_valid = self._is_valid, bool(text)
        if text:
            self.currentPathChanged.emit(text)
        if self._is_valid != was_valid:
            self.validInputChanged.emit(self._is_valid)


class qMRMLWidget(QtWidgets.QWidget):
    def setMRMLScene(self, scene):
        self._scene = scene


class qSlicerScriptedLoadableModuleWidget(qMRMLWidget):
    """A panel's parent."""

    _is_entered = False
    isEntered = property(lambda self: self._is_entered)


class qMRMLNodeComboBox(QtWidgets.QWidget):
    """Like the real one, it moves to a neighbor when its node is removed, and lags behind in batches."""

    SIGNATURES = ("currentNodeChanged(vtkMRMLNode*)",)
    currentNodeChanged = QtCore.Signal(object)
    nodeTypes, showChildNodeTypes, noneEnabled = stored(()), stored(True), stored(False)
    addEnabled, removeEnabled, renameEnabled = stored(True), stored(True), stored(False)
    selectNodeUponCreation, noneDisplay = stored(True), stored("None")

    def __init__(self, parent=None):
        super().__init__(parent)
        self._stored, self._attributes, self._nodes, self._current, self._scene = {}, {}, [], None, None
        self._box = QtWidgets.QComboBox()
        self._box.setSizeAdjustPolicy(QtWidgets.QComboBox.AdjustToContents)
        _fill(self, self._box)

    def addAttribute(self, node_type, name, value=None):
        self._attributes[node_type] = (name, value)

    def setMRMLScene(self, scene):
        @vtk.calldata_type(vtk.VTK_OBJECT)
        def on_removal(_scene, _event, node):
            if node in self._nodes:
                self._refill(leaving=node)

        self._scene = scene
        tags = [
            scene.AddObserver(
                scene.NodeAddedEvent, lambda *_: scene.IsBatchProcessing() or self._refill(), 10
            ),
            scene.AddObserver(scene.NodeAboutToBeRemovedEvent, on_removal, -10),
            scene.AddObserver(scene.EndBatchProcessEvent, lambda *_: self._refill(), -1),
        ]
        self.destroyed.connect(lambda: [scene.RemoveObserver(tag) for tag in tags])
        self._refill()

    def nodeCount(self):
        return len(self._nodes)

    def nodeFromIndex(self, index):
        return self._nodes[index]

    def currentNode(self):
        return self._current

    def setCurrentNode(self, node):
        before, self._current = self._current, node if node in self._nodes else None
        self._box.clear()
        self._box.addItem(self._current.GetName() if self._current else self.noneDisplay)
        if self._current is not before:
            self.currentNodeChanged.emit(self._current)

    def _accepts(self, node):
        for kind in self.nodeTypes:
            if node.IsA(kind) if self.showChildNodeTypes else node.GetClassName() == kind:
                name, value = self._attributes.get(kind, (None, None))
                own = None if name is None else node.GetAttribute(name)
                fits = name is None or (own is not None and value in (None, own))
                return fits and not node.GetHideFromEditors()
        return False

    def _refill(self, leaving=None):
        position = self._nodes.index(self._current) if self._current else None
        self._nodes = [
            n for n in slicer.util.getNodesByClass("vtkMRMLNode") if n is not leaving and self._accepts(n)
        ]
        if self._current in self._nodes or not self._nodes or (position is None and self.noneEnabled):
            self.setCurrentNode(self._current)
        else:
            self.setCurrentNode(self._nodes[min(position or 0, len(self._nodes) - 1)])


def _format_header(node, column):
    name = node.GetColumnName(column)
    if not node.GetUseColumnTitleAsColumnHeader():
        return chr(ord("A") + column)
    unit = node.GetColumnUnitLabel(name)
    return (node.GetColumnTitle(name) or name) + (f" [{unit}]" if unit else "")


class qMRMLTableView(QtWidgets.QTableView):
    def __init__(self, parent=None):
        super().__init__(parent)
        self._node = self._tag = None
        self.setModel(QtGui.QStandardItemModel(self))
        self.destroyed.connect(lambda: self._observe(None))

    def setMRMLScene(self, scene):
        self._scene = scene

    def mrmlTableNode(self):
        return self._node

    def setMRMLTableNode(self, node):
        self._observe(node)
        self._refill()

    def _observe(self, node):
        if self._node is not None:
            self._node.RemoveObserver(self._tag)
        self._node, self._tag = node, node and node.AddObserver("ModifiedEvent", lambda *_: self._refill())

    def _refill(self):
        node, model = self._node, self.model()
        model.clear()
        if node is not None:
            columns = range(node.GetNumberOfColumns())
            model.setHorizontalHeaderLabels([_format_header(node, column) for column in columns])
            for row in range(node.GetNumberOfRows()):
                model.appendRow([QtGui.QStandardItem(node.GetCellText(row, column)) for column in columns])
