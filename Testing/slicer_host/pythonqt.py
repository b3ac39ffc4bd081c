"""PySide6 objects behind a proxy that is as strict as PythonQt, and stricter where PythonQt is silent."""

import enum
import functools
import inspect
import json
import os
from pathlib import Path

from PySide6 import QtCore

NAMES_FILE = Path(
    os.environ.get("ONCOSLICE_SHARED", Path(__file__).parents[3] / "shared"), "slicer-qt-names.json"
)
NAMES = json.loads(NAMES_FILE.read_bytes()) if NAMES_FILE.is_file() else {}
"""Each Qt 5.15, CTK and Slicer class's base and members. Without the file, PySide's names have to do."""

DECORATORS = {"QObject": {"parent", "property", "setProperty"}, "qSlicerCoreApplication": {"testingEnabled"}}
"""Members that PythonQt and Slicer add in decorator classes, which are in no header of the class itself."""

faults = []
"""What Slicer would only have printed: exceptions in slots and observers, and failed connections."""


@functools.cache
def get_members(class_name):
    if class_name not in NAMES:  # The root, or a base class that the file omits.
        return frozenset()
    entry = NAMES[class_name]
    return frozenset({*entry["members"], *DECORATORS.get(class_name, ()), *get_members(entry["base"])})


def check_member(real_class, name):
    known = next((c.__name__ for c in real_class.__mro__ if c.__name__ in NAMES), None)
    if known and name not in get_members(known):
        raise AttributeError(f"{known} has no attribute named '{name}' in Slicer")


class Flag(int):
    """PythonQt's enum values are ints. This one remembers what PySide wants back."""

    def __new__(cls, real):
        flag = super().__new__(cls, real.value)
        flag.member = real
        return flag

    def __or__(self, other):
        return Flag(self.member | other.member)


def wrap(value):
    if isinstance(value, enum.Enum):
        return Flag(value)
    if isinstance(value, list | tuple):
        return tuple(map(wrap, value))
    if any(c.__module__.startswith("PySide6.") for c in type(value).__mro__):
        return Proxy(value)
    return value


def unwrap(value):
    if isinstance(value, list | tuple):
        return [unwrap(item) for item in value]
    return value.member if isinstance(value, Flag) else value._real if isinstance(value, Proxy) else value


def make_positional_only(function):
    def call(*arguments):
        return wrap(function(*map(unwrap, arguments)))

    return call


def as_slot(function):
    """A plain function gets as many of the signal's arguments as it names; anything else gets them all."""
    count = None
    if inspect.isfunction(function) or inspect.ismethod(function):
        kinds = [parameter.kind for parameter in inspect.signature(function).parameters.values()]
        count = None if inspect.Parameter.VAR_POSITIONAL in kinds else len(kinds)

    def slot(*arguments):
        try:
            function(*map(wrap, arguments[:count]))
        except Exception as error:
            faults.append(error)

    return slot


class Proxy:
    def __init__(self, real):
        object.__setattr__(self, "_real", real)

    def __eq__(self, other):
        return isinstance(other, Proxy) and other._real is self._real

    def __hash__(self):
        return id(self._real)

    def _property(self, name):
        """A Qt property or, on a stand-in class, a Python one."""
        if isinstance(declared := getattr(type(self._real), name, None), property):
            return declared
        if isinstance(self._real, QtCore.QObject):
            meta = self._real.metaObject()
            if (index := meta.indexOfProperty(name)) >= 0:
                return meta.property(index)
        return None

    def __getattr__(self, name):
        check_member(type(self._real), name)
        declared = self._property(name)
        if isinstance(declared, QtCore.QMetaProperty):
            return wrap(self._real.property(name))
        member = getattr(self._real, name)
        if isinstance(member, QtCore.SignalInstance):
            raise AttributeError(f"connect to '{name}' by its signature")
        return wrap(member) if declared else make_positional_only(member)

    def __setattr__(self, name, value):
        check_member(type(self._real), name)
        declared = self._property(name)
        if isinstance(declared, property):
            setattr(self._real, name, unwrap(value))
        elif declared is None or not declared.isWritable():
            raise AttributeError(f"'{name}' is not a writable property of {type(self._real).__name__}")
        elif not self._real.setProperty(name, int(value) if isinstance(value, Flag) else unwrap(value)):
            raise AttributeError(f"'{name}' does not accept {value!r}")

    def connect(self, signature, function):
        name, _, types = signature.rstrip(")").partition("(")
        declared = signature in getattr(self._real, "SIGNATURES", ())
        if not declared and self._real.metaObject().indexOfSignal(signature) < 0:
            faults.append(LookupError(f"{type(self._real).__name__} has no signal {signature}"))
            return False
        check_member(type(self._real), name)
        slot = as_slot(function)
        # PySide selects a signal's overload by the slot's parameter count.
        argument_slot = slot if "," in types else lambda value: slot(value)
        getattr(self._real, name).connect(argument_slot if types else lambda: slot())
        return True


class ProxyClass:
    """Calling it makes an object. Its attributes are static methods and enum values."""

    def __init__(self, real):
        self._real = real

    def __call__(self, *arguments):
        return Proxy(self._real(*map(unwrap, arguments)))

    def __getattr__(self, name):
        member = getattr(self._real, name)
        if isinstance(member, enum.Enum):
            return Flag(member)
        check_member(self._real, name)
        return make_positional_only(member)
