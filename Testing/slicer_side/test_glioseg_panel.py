"""The real panel, worker and bundled model, clicked as a user would."""

import json
import os
import signal

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from slicer_side.actions import click_apply

from oncoslice.jobs import pool
from oncoslice.scene.folders import add_nodes
from oncoslice.scene.volumes import create_volume_node


@pytest.fixture
def panel(host):
    return host.open_panel("GlioSeg")


@pytest.fixture
def ready_panel(host, panel, scans):
    """The panel, with a T1ce and a T1 that it has suggested by itself."""
    for name in ("t1ce", "t1"):
        host.load_volume(scans[name])
    host.settle()
    return panel


@pytest.fixture
def result_panel(host, ready_panel, scans):
    """The panel with a result, from the user's own mask: that is quick, and its volumes are known."""
    ready_panel.form["mask"] = slicer.modules.segmentations.logic().LoadSegmentationFromFile(
        str(scans["mask"])
    )
    click_apply(host, ready_panel)
    return ready_panel


def add_volumes(host, *names):
    nodes = {name: create_volume_node(sitk.Image([4, 4, 4], sitk.sitkInt16)) for name in names}
    add_nodes(nodes, "Scans")
    host.settle()
    return nodes


def get_node_names(panel, *keys):
    return [panel.form[key] and panel.form[key].GetName() for key in keys]


def erase_enhancing(result):
    content = result.segmentation.GetSegmentation()
    segment = content.GetSegmentIdBySegmentName("Enhancing tumor")
    empty = np.zeros_like(slicer.util.arrayFromVolume(result.background), np.uint8)
    slicer.util.updateSegmentBinaryLabelmapFromArray(empty, result.segmentation, segment, result.background)


def test_sample_runs_with_default_settings(host, panel):
    assert not panel.controls.start_button.enabled
    assert "Choose the T1ce" in panel.controls.status.text
    assert "Starter model" in panel.models.notice.text
    host.click(panel.sample_button)
    host.finish(panel.controls)
    assert all(
        name.startswith("Synthetic")
        for name in get_node_names(panel, "t1ce", "flair", "preop_t1ce", "preop_mask")
    )
    panel.form["keep_aligned"] = True
    click_apply(host, panel)

    result = panel.results.result
    assert result.measurements["residual_tumor"] is True
    assert result.measurements["extent_of_resection_percent"] is not None
    assert panel.results.finding.text == result.finding
    assert result.model["validated_on"] in panel.results.model.text
    assert "starter model" in " ".join(result.warnings)
    assert panel.results.table_view.mrmlTableNode().GetCellText(0, 0) == result.table.GetCellText(0, 0)
    assert len(result.maps) >= 4
    assert get_node_names(panel, "flair") == ["Synthetic post-op FLAIR"]
    segment = result.segmentation.GetSegmentation().GetSegment("Segment_3")
    assert "SCT^" in segment.GetTerminology()
    assert segment.GetRepresentation("Closed surface").GetNumberOfPoints() > 0
    bounds = [0.0] * 6
    segment.GetBounds(bounds)
    red = host.app.layouts.logics["Red"]
    assert bounds[4] < red.GetSliceOffset() < bounds[5]
    assert red.GetSliceCompositeNode().GetBackgroundVolumeID() == panel.form["t1ce"].GetID()


def test_suggestions_follow_t1ce_and_preserve_user_choices(host, panel):
    a = add_volumes(host, "a_t1ce", "a_flair", "a_t2")
    assert get_node_names(panel, "t1ce", "flair", "t2") == ["a_t1ce", "a_flair", "a_t2"]
    b = add_volumes(host, "b_t1ce", "b_flair")
    assert get_node_names(panel, "t1ce", "flair") == ["a_t1ce", "a_flair"]
    panel.form["t1ce"] = b["b_t1ce"]
    assert get_node_names(panel, "t1ce", "flair", "t2") == ["b_t1ce", "b_flair", None]
    panel.form["flair"] = None
    add_volumes(host, "unrelated")
    assert get_node_names(panel, "flair") == [None]
    panel.form["t2"] = a["a_t2"]
    host.scene.RemoveNode(a["a_t2"])
    host.settle()
    assert get_node_names(panel, "t2") == [None]
    panel.form["t1"] = b["b_t1ce"]
    assert not panel.controls.start_button.enabled
    assert panel.controls.status.text == "T1ce and T1 are the same volume."


def test_prior_sequences_follow_prior_t1ce(host, panel):
    scans = add_volumes(host, "tp1_t1ce", "tp1_t1", "tp2_t1ce", "tp2_flair", "tp3_t1ce", "tp3_flair")
    panel.form["stage"], panel.form["t1ce"] = "followup", scans["tp3_t1ce"]
    panel.form["prior_t1ce"] = scans["tp1_t1ce"]
    assert get_node_names(panel, "flair", "prior_t1", "prior_flair") == ["tp3_flair", "tp1_t1", None]
    panel.form["prior_t1ce"] = scans["tp2_t1ce"]
    assert get_node_names(panel, "flair", "prior_t1", "prior_flair") == ["tp3_flair", None, "tp2_flair"]
    panel.form["stage"] = "postop"
    assert "prior_flair" not in panel.get_arguments()


def test_changing_patient_resets_inputs(host, panel):
    a = add_volumes(host, "a_t1ce", "a_flair", "odd")
    panel.form["t2"], panel.form["flair"] = a["odd"], None
    panel.form["t1ce"] = add_volumes(host, "b_t1ce", "b_flair")["b_t1ce"]
    assert get_node_names(panel, "flair", "t2") == ["b_flair", None]


def test_settings_are_saved_with_scene(host, panel, tmp_path):
    nodes = add_volumes(host, "first", "second", "x_flair")
    settings = {"stage": "preop", "quality": "best", "keep_aligned": True, "model": None}
    for key, value in {**settings, "t1ce": nodes["second"], "flair": None, "t2": nodes["first"]}.items():
        panel.form[key] = value
    assert not panel.form.fields["preop_t1ce"].widget.visible
    host.save_scene(tmp_path / "scene.mrb")
    host.scene.Clear(0)
    host.settle()
    assert (panel.form["stage"], panel.form["t1ce"]) == ("postop", None)
    host.load_scene(tmp_path / "scene.mrb")
    for reopened in (panel, host.open_panel("GlioSeg")):
        assert {key: reopened.form[key] for key in settings} == settings
        assert get_node_names(reopened, "t1ce", "flair", "t2") == ["second", None, "first"]


def test_newer_settings_format_is_rejected_and_preserved(host):
    parameters = host.load_module("GlioSeg").GlioSegLogic().getParameterNode()
    parameters.SetParameter("Format", "99")
    panel = host.open_panel("GlioSeg")
    assert "format 99" in panel.controls.status.text
    assert parameters.GetParameter("Format") == "99"


def test_edits_are_remeasured_after_reload_and_survive_second_run(host, result_panel, tmp_path):
    host.save_scene(tmp_path / "scene.mrb")
    host.load_scene(tmp_path / "scene.mrb")
    first, finding = result_panel.results.result, result_panel.results.finding.text
    assert (first.edited, first.measurements["residual_tumor"]) == (False, True)
    erase_enhancing(first)
    host.wait_until(lambda: result_panel.results.finding.text != finding)
    assert first.measurements["residual_tumor"] is False
    assert first.tables["residual_pieces"].GetNumberOfRows() == 0

    click_apply(host, result_panel)
    assert result_panel.results.result.measurements["residual_tumor"] is True
    assert first.measurements["volumes_ml"]["enhancing"] == 0
    assert not first.segmentation.GetDisplayVisibility()


def test_report_reflects_current_segmentation(host, result_panel, tmp_path):
    def save_report(*answers):
        host.user.answers = [tmp_path, *answers]
        host.click(result_panel.results.report_button)
        host.finish(result_panel.controls)
        return json.loads((tmp_path / "report.json").read_bytes())

    result = result_panel.results.result
    assert save_report()["volumes_ml"] == result.measurements["volumes_ml"]
    assert host.user.opened == [str(tmp_path / "report.html")]
    erase_enhancing(result)
    assert save_report(False)["residual_tumor"] is True
    assert save_report(True)["residual_tumor"] is False


@pytest.mark.parametrize(
    ("interrupt", "message"),
    [
        ("cancel", "The run was cancelled."),
        ("kill", "The worker process"),
        ("remove", "An input was removed"),
        ("close", "The run was cancelled."),
    ],
)
def test_interrupted_run_shows_one_message_and_adds_no_nodes(host, result_panel, interrupt, message):
    earlier = result_panel.results.result.finding
    table_count, worker = len(slicer.util.getNodesByClass("vtkMRMLTableNode")), pool._idle[0]
    host.click(result_panel.controls.start_button)
    while not worker.busy:
        result_panel.controls.run._advance()
    assert result_panel.controls.progress_bar.visible
    {
        "cancel": lambda: host.click(result_panel.controls.cancel_button),
        "kill": lambda: os.kill(worker.process.pid, getattr(signal, "SIGKILL", signal.SIGTERM)),
        "remove": lambda: host.scene.RemoveNode(result_panel.form["t1"]),
        "close": lambda: host.scene.Clear(0),
    }[interrupt]()
    host.finish(result_panel.controls)
    assert result_panel.controls.status.text.startswith(message)
    assert len(slicer.util.getNodesByClass("vtkMRMLTableNode")) == (
        0 if interrupt == "close" else table_count
    )
    assert interrupt == "close" or result_panel.results.result.finding == earlier


def test_invalid_input_shows_one_message_and_apply_stays_enabled(host, ready_panel, scans):
    t1ce = ready_panel.form["t1ce"]
    ready_panel.form["t1ce"] = add_volumes(host, "<b>blank</b>")["<b>blank</b>"]
    click_apply(host, ready_panel)
    assert (
        "constant" in ready_panel.controls.status.text.lower()
        or "same value" in ready_panel.controls.status.text
    )
    ready_panel.form["t1ce"] = t1ce
    ready_panel.python_edit.currentPath = "/no/such/python"
    click_apply(host, ready_panel)
    assert "/no/such/python, cannot be started" in ready_panel.controls.status.text
    assert ready_panel.controls.start_button.enabled


def test_edit_opens_segment_editor_on_result(host, result_panel, monkeypatch):
    calls = {}

    class Editor:
        def __getattr__(self, name):
            return lambda node: calls.update({name: node})

    monkeypatch.setattr(slicer.util, "selectModule", lambda name: calls.update(module=name))
    monkeypatch.setattr(slicer.util, "getModuleWidget", lambda _: type("Widget", (), {"editor": Editor()}))
    host.click(result_panel.results.edit_button)
    result = result_panel.results.result
    assert calls == {
        "module": "SegmentEditor",
        "setSegmentationNode": result.segmentation,
        "setSourceVolumeNode": result_panel.form["t1ce"],
    }


def test_headline_explains_missing_class(host, panel, patient):
    add_nodes({"T1ce": create_volume_node(patient["preop_t1ce"])}, "Scans")
    host.settle()
    click_apply(host, panel)
    assert panel.results.finding.text.startswith("No evidence of surgery")
    assert panel.results.result.measurements["rano_class"] is None
    codes = {warning.code for warning in panel.results.result.warnings}
    assert codes & {"surgery_not_evident", "borderline"} == {"surgery_not_evident"}
