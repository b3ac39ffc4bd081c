import numpy as np
import pytest
import slicer
from evaluation.masks import make_image, make_mask
from training.phantoms import write_cases

from oncoslice.imaging.segment import Segment
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.jobs.run import Run
from oncoslice.models.store import open_model
from oncoslice.scene.inputs import add_inputs
from oncoslice.training.request import TrainRequest


@pytest.fixture
def panel(host, monkeypatch, tmp_path):
    monkeypatch.setenv("ONCOSLICE_HOME", str(tmp_path / "home"))
    glioma_panel = host.open_panel("GlioSeg")
    glioma_panel.comparison.section.box.collapsed = False
    host.settle()
    return glioma_panel


def add_segmentation_node(name, array, **segments):
    value = Segmentation(make_image(array), tuple(Segment.from_value(v, n) for n, v in segments.items()))
    return Run(add_inputs({name: value}, name, {name: name})).wait()[name]


def test_comparing_with_reference(host, panel):
    section = panel.comparison
    assert not section.controls.start_button.enabled
    prediction = add_segmentation_node(
        "Ours", make_mask(300, 3) + make_mask(100, 4, start=800), Enhancing=3, Cavity=4
    )
    panel.form["compare_segmentation"] = prediction
    panel.form["compare_reference"] = add_segmentation_node("Truth", make_mask(100), Segment_1=1)
    host.click(section.controls.start_button)
    host.finish(section.controls)
    assert "cannot be matched by name" in section.controls.status.text

    panel.form["compare_labels"] = "Enhancing"
    host.click(section.controls.start_button)
    host.finish(section.controls)
    assert section.controls.status.text == "Dice: Enhancing 0.500."
    assert "'Cavity' of the segmentation counts as background" in section.warnings.text
    table = section.table.widget.mrmlTableNode()
    assert (table.GetCellText(3, 0), float(table.GetCellText(3, 1))) == ("HD95 (mm)", 2)
    assert panel.form["result"] is None

    panel.form["compare_reference"] = None
    assert not section.table.widget.visible
    assert panel.logic.compare(prediction, prediction).measurements["targets"]["Cavity"]["dice"] == 1


def test_training_plots_curves_resumes_and_selects_model(host, panel, tmp_path, monkeypatch):
    monkeypatch.setattr(
        panel.logic, "train_request", TrainRequest
    )  # These phantoms have no brain to register.
    section = panel.training
    panel.form.pages.show("train")
    assert not section.controls.start_button.enabled
    panel.form["train_data"] = str(write_cases(tmp_path / "cases", 3))
    panel.form["train_output"] = str(tmp_path / "mine")
    panel.form["train_labels"] = "whole=2,4; enhancing=4"
    panel.form["train_minutes"] = 0.2
    host.click(section.check_button)
    host.finish(section.controls)
    assert "3 cases can be used" in section.controls.status.text
    assert section.report_button.enabled

    host.click(section.controls.start_button)
    host.wait_until(lambda: "Dice" in section.controls.status.text)
    host.click(section.controls.cancel_button)
    host.finish(section.controls)
    assert not (tmp_path / "mine/card.json").exists()
    host.click(section.controls.start_button)
    host.finish(section.controls)

    assert "It is now the chosen model" in section.controls.status.text
    assert panel.form["model"] == "mine"
    assert "held out" in panel.models.details.text
    assert open_model("mine").card.stages == ("postop",)
    assert (tmp_path / "mine/report.html").is_file()
    curves = slicer.util.getNodesByClass("vtkMRMLTableNode")[-1]
    assert (np.diff(slicer.util.arrayFromTableColumn(curves, "Step"), prepend=0) > 0).all()
    chart = slicer.util.getNodesByClass("vtkMRMLPlotChartNode")[-1]
    assert chart.GetNumberOfPlotSeriesNodes() == 2
    assert chart.GetXAxisRange() == (0, slicer.util.arrayFromTableColumn(curves, "Step")[-1])
