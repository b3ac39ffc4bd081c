"""The test host must reject whatever Slicer rejects."""

import functools

import pytest
import qt
import slicer
from slicer_host import pythonqt, widgets


def test_properties_are_values_and_unknown_names_are_errors(host):
    button = qt.QPushButton("Apply")
    button.enabled = False
    assert (button.text, button.enabled, qt.QComboBox().count) == ("Apply", False, 0)
    with pytest.raises(TypeError):
        button.text()
    with pytest.raises(AttributeError):
        button.txet = "Apply"
    with pytest.raises(TypeError):
        qt.QPushButton(text="Apply")
    with pytest.raises(AttributeError):
        slicer.getNode("anything")


def test_slots_get_arguments_as_in_pythonqt(host):
    button, calls = qt.QPushButton(), []
    button.connect("clicked(bool)", lambda: calls.append("plain"))
    button.connect("clicked(bool)", functools.partial(lambda *arguments: calls.append(arguments), "partial"))
    button.click()
    assert calls == ["plain", ("partial", False)]


def test_exceptions_in_slots_and_observers_fail_test(host):
    button = qt.QPushButton()
    assert button.connect("clickd()", print) is False
    with pytest.raises(LookupError):
        host.settle()
    button.connect("clicked()", lambda: 1 / 0)
    button.click()
    with pytest.raises(ZeroDivisionError):
        host.settle()
    tag = host.scene.AddObserver("ModifiedEvent", lambda *_: 1 / 0)
    host.scene.Modified()
    host.scene.RemoveObserver(tag)
    with pytest.raises(ZeroDivisionError):
        host.settle()


def test_stub_widgets_have_only_members_of_slicer_widgets(host, shared):
    for name, kind in vars(widgets).items():
        if name.startswith(("ctk", "qMRML")):
            own = {member for member in vars(kind) if member[0].islower() and member != "staticMetaObject"}
            assert own <= pythonqt.get_members(name), name
    with pytest.raises(AttributeError):
        qt.QFormLayout().setRowVisible(0, False)  # Qt 6 only.
