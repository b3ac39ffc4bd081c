"""Behavior that all panels share."""

import re

import pytest
from PySide6 import QtWidgets
from slicer_host import widgets
from slicer_host.driver import MODULES
from slicer_host.pythonqt import unwrap

from oncoslice.core.errors import InputError
from oncoslice.panels.pages import TABS

DEFAULT_WIDTH = 314
CONTROLS = (
    *(QtWidgets.QPushButton, QtWidgets.QComboBox, QtWidgets.QCheckBox, QtWidgets.QLineEdit),
    *(QtWidgets.QDoubleSpinBox, widgets.qMRMLTableView),
)


@pytest.fixture(params=MODULES)
def panel(request, host):
    return host.open_panel(request.param)


def test_every_control_has_tooltip(panel):
    controls = [control for kind in CONTROLS for control in unwrap(panel.parent).findChildren(kind)]
    assert len(controls) > 20
    assert [control for control in controls if not (control.toolTip() or control.parent().toolTip())] == []


def test_one_page_shows_at_a_time_and_fits_default_width(host, panel):
    parent = unwrap(panel.parent)
    parent.layout().setContentsMargins(0, 0, 0, 0)  # As Slicer does.
    for section in parent.findChildren(widgets.ctkCollapsibleButton):
        section.collapsed = False
    buttons = {
        "case": panel.controls,
        "cohort": panel.cohort.controls,
        "review": panel.cohort.review.controls,
    }
    for page in TABS:
        panel.form.pages.show(page)
        host.settle()
        assert [key for key, controls in buttons.items() if controls.start_button.visible] == [page] * (
            page in buttons
        )
        assert parent.layout().minimumSize().width() <= DEFAULT_WIDTH


@pytest.mark.parametrize("module", MODULES)
def test_captions_and_tooltips_are_translated(host, module):
    host.user.translate = lambda text: f"~{text}"
    parent = unwrap(host.open_panel(module).parent)
    controls = [control for kind in CONTROLS for control in parent.findChildren(kind)]
    captioned = [*parent.findChildren(QtWidgets.QLabel), *parent.findChildren(QtWidgets.QAbstractButton)]
    texts = [*(control.toolTip() for control in controls), *(widget.text() for widget in captioned)]
    assert [text for text in texts if re.search("[a-z]", text) and "~" not in text] == []


def test_disabled_apply_shows_reason_and_scene_close_clears_error(host, panel):
    panel.form.pages.show("case")
    reason = panel.controls.status.text
    assert reason.endswith(".") and not panel.controls.start_button.enabled
    panel.controls.show_error(InputError("Another patient's."))
    host.scene.Clear(0)
    host.settle()
    assert panel.controls.status.text == reason
