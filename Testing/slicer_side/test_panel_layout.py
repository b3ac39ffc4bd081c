"""What a panel shows at its default width, and how its tables and text reach the user."""

import ast
import re

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from slicer_host.driver import ROOT
from slicer_host.pythonqt import unwrap
from write_parameter_strings import format_catalog

from oncoslice.core.warnings import TaskWarning
from oncoslice.imaging.segment import Segment
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.jobs.run import Run
from oncoslice.panels import widgets
from oncoslice.panels.messages import SPEC_CONTEXT, replace_command_syntax
from oncoslice.results import Result, Table
from oncoslice.scene.results import add_result

VIEWPORT_HEIGHT = 600
LIMITS = "Two phantoms."


@pytest.fixture
def panel(host):
    labels = np.zeros((40, 40, 40), np.uint8)
    labels[4:9, 4:9, 4:9], labels[30:35, 20:25, 10:15] = 1, 2
    segments = Segment.from_value(1, "First"), Segment.from_value(2, "Second")
    rows = [("First", 0.125, "mL"), ("Second", "A long description. " * 3, ""), ("Validated on", LIMITS, "")]
    tables = {
        "measurements": Table("Measurements", ("Measurement", "Value", "Unit"), rows),
        "points": Table("Points", ("volume_ml", "r_mm", "a_mm", "s_mm"), [(1.23456, -3.0, -7.0, 11.5)]),
    }
    result = Result("", "A finding of four lines in a narrow panel. " * 4, tables=tables)
    result.segmentation = Segmentation(sitk.GetImageFromArray(labels), segments)
    result.model = {"name": "starter", "validated_on": LIMITS}
    result.warnings = [TaskWarning("starter_model", "This is a starter model.", "info")]
    Run(add_result(result, "glioma", "Case")).wait()
    panel = host.open_panel("GlioSeg")
    host.reopen_panel(panel)
    return panel


def click_row(host, panel, row):
    view = unwrap(panel.results.table_view)
    view.clicked.emit(view.model().index(row, 0))
    host.settle()
    nodes = [slicer.util.getNode(f"vtkMRMLSliceNode{name}") for name in ("Yellow", "Green", "Red")]
    return [node.GetSliceToRAS().GetElement(axis, 3) for axis, node in enumerate(nodes)]


def test_finding_and_units_are_in_viewport_and_limits_are_said_once(panel):
    parent, finding, view = map(unwrap, (panel.parent, panel.results.finding, panel.results.table_view))
    assert finding.mapTo(parent, finding.rect().bottomLeft()).y() < VIEWPORT_HEIGHT
    assert view.horizontalHeader().length() <= view.viewport().width()
    texts = [
        label.text() for label in parent.findChildren(type(finding)) if not label.visibleRegion().isEmpty()
    ]
    assert sum("starter model" in text.lower() or LIMITS in text for text in texts) == 1
    assert view.isRowHidden(2) and LIMITS in panel.results.model.text


def test_row_click_goes_to_segment_or_position(host, panel):
    assert click_row(host, panel, 1) == pytest.approx([-12, -22, 32])
    unwrap(panel.results.table_choice).setCurrentText("Points")
    panel.update()
    assert click_row(host, panel, 0) == pytest.approx([-3, -7, 11.5])
    displayed = panel.results.table_view.mrmlTableNode()
    assert (displayed.GetColumnTitle("volume_ml"), displayed.GetCellText(0, 0)) == ("Volume (mL)", "1.23")
    assert panel.results.result.tables["points"].GetCellText(0, 0) == "1.23456"


def test_3d_camera_is_centered_on_result(host, panel):
    camera = host.scene.AddNewNodeByClass("vtkMRMLCameraNode").GetCamera()
    direction = camera.GetViewPlaneNormal()
    host.click(panel.results.show_button)
    assert camera.GetFocalPoint() == pytest.approx([-9, -14, 19], abs=1)
    assert camera.GetViewPlaneNormal() == pytest.approx(direction)


def test_advanced_section_counts_changed_controls(panel):
    panel.form["quality"] = "best"
    assert panel.advanced.box.text == "Advanced (1 changed)"


@pytest.mark.parametrize("theme", ["light", "dark"])
@pytest.mark.parametrize("style", [widgets.WARNING, widgets.ERROR, widgets.STRONG], ids=len)
def test_styled_text_has_sufficient_contrast(host, theme, style):
    label = unwrap(widgets.create_label("\N{FULL BLOCK}", style))
    label.setFixedSize(60, 30)
    label.show()
    host.set_theme(theme)
    image = label.grab().toImage()
    colors = np.array([image.pixelColor(x, 15).getRgbF()[:3] for x in range(4, 60)])
    linear = np.where(colors <= 0.04045, colors / 12.92, ((colors + 0.055) / 1.055) ** 2.4)
    luminance = linear @ (0.2126, 0.7152, 0.0722) + 0.05
    assert luminance.max() / luminance.min() >= 4.5


def test_catalog_lists_declared_strings_in_context_of_panels():
    assert f'translate("{SPEC_CONTEXT}", "Pre-op T1ce")' in format_catalog().splitlines()


def test_no_engine_message_reaches_panel_with_command_syntax():
    syntax = re.compile(r"(?<![^\s(])--[a-z]|oncoslice (?!installed)[a-z]")
    paths = [path for path in ROOT.glob("oncoslice/*/**/*.py") if not {"cli", "panels"} & {*path.parts}]
    texts = [
        re.sub(r"\{[^}]*\}", "x", ast.unparse(argument))
        for path in paths
        if syntax.search(source := path.read_text(encoding="utf-8"))
        for statement in ast.walk(ast.parse(source))
        if isinstance(statement, ast.Raise | ast.Assign)
        for argument in ast.walk(statement)
        if isinstance(argument, ast.JoinedStr | ast.Constant)
        and len(ast.unparse(argument).split()) > 4
        and not ast.unparse(argument)[:-1].endswith(" ")  # A fragment of an f-string.
    ]
    assert [text for text in map(replace_command_syntax, texts) if syntax.search(text)] == []
