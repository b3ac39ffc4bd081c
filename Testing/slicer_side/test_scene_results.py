import json

import numpy as np
import pytest
import SimpleITK as sitk
import slicer

from oncoslice.core.errors import InputError, OncoSliceError
from oncoslice.core.warnings import TaskWarning
from oncoslice.imaging.geometry import Grid
from oncoslice.imaging.segment import Segment
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.jobs.run import Run
from oncoslice.jobs.threads import run_in_thread
from oncoslice.panels.timers import watch_edits
from oncoslice.panels.widgets import WarningList
from oncoslice.results import Result, Table
from oncoslice.scene import folders
from oncoslice.scene.images import to_vtk
from oncoslice.scene.results import MAIN, RECORD, SceneResult, add_result
from oncoslice.scene.tables import add_chart

MODEL = {"name": "toy", "validated_on": 'Two "phantoms"; 100% <synthetic> & \u00e9\nonly'}


def remeasure(node):
    return SceneResult(node).remeasure_steps(lambda masks: run_in_thread(measure, masks[MAIN]))


def measure(segmentation):
    if segmentation.segments[0].name != "Cube":
        raise InputError("No segment is called Cube.")
    volume = segmentation.compute_volumes_ml()[segmentation.segments[0].value]
    table = Table(
        "Volumes", ("name", "ml", "extent", "left"), [("=Cube", volume, None, True), ("b", 0, 12.5, None)]
    )
    return Result("Toy", f"{volume:g} mL", {"ml": volume}, segmentation, tables={"volumes": table})


@pytest.fixture
def result():
    array = np.zeros((20, 20, 20), np.uint8)
    array[5:15, 5:15, 5:15] = 3
    result = measure(Segmentation(sitk.GetImageFromArray(array), (Segment.from_value(3, "Cube"),)))
    result.maps["heat"], result.model = sitk.GetImageFromArray(array.astype(np.float32)), MODEL
    watch_edits("toy", remeasure)
    return result


def add_to_scene(result):
    return Run(add_result(result, "toy", "Case")).wait()


def paint_cube(scene_result, slice_count):
    array = np.zeros((20, 20, 20), np.uint8)
    array[5 : 5 + slice_count, 5:15, 5:15] = 1
    slicer.util.updateSegmentBinaryLabelmapFromArray(
        array, scene_result.segmentation, "Segment_3", scene_result.maps["heat"]
    )


def read_cells(table):
    return [
        [table.GetCellText(r, c) for c in range(table.GetNumberOfColumns())]
        for r in range(table.GetNumberOfRows())
    ]


def test_saved_result_preserves_empty_cells_and_provenance(host, result, tmp_path):
    add_to_scene(result)
    host.save_scene(tmp_path / "scene.mrb")
    host.load_scene(tmp_path / "scene.mrb")
    scene_result = SceneResult(slicer.util.getNode("Case segmentation"))
    assert read_cells(scene_result.table) == [["=Cube", "1", "", "yes"], ["b", "0", "12.5", ""]]
    assert (scene_result.finding, scene_result.model, scene_result.edited) == ("1 mL", MODEL, False)
    for node in (scene_result.segmentation, scene_result.table, scene_result.maps["heat"]):
        assert node.GetAttribute("OncoSlice.ValidatedOn") == MODEL["validated_on"]


def test_second_result_does_not_modify_first(host, result):
    first, second = add_to_scene(result), add_to_scene(result)
    paint_cube(first, 5)
    assert (first.measurements, second.measurements) == ({"ml": 0.5}, {"ml": 1.0})
    assert first.segmentation.GetName() != second.segmentation.GetName()


def test_table_follows_edits_and_undo_but_not_colors(host, result, tmp_path):
    add_to_scene(result)
    host.save_scene(tmp_path / "scene.mrb")
    host.load_scene(tmp_path / "scene.mrb")
    scene_result = SceneResult(slicer.util.getNode("Case segmentation"))
    table = scene_result.table
    scene_result.segmentation.GetSegmentation().GetNthSegment(0).SetColor(0, 0, 1)
    assert not scene_result.edited
    paint_cube(scene_result, 2)
    host.wait_until(lambda: table.GetCellText(0, 1) == "0.2")
    paint_cube(scene_result, 10)
    assert (scene_result.edited, table.GetCellText(0, 1)) == (False, "1")


def test_segment_editor_paint_outside_extent_and_undo(host, result):
    scene_result, editor = add_to_scene(result), slicer.vtkSlicerSegmentEditorLogic()
    editor.SetMRMLScene(host.scene)
    editor.SetSegmentEditorNode(host.scene.AddNewNodeByClass("vtkMRMLSegmentEditorNode"))
    editor.SetSegmentationNode(scene_result.segmentation)
    editor.SetSourceVolumeNode(scene_result.maps["heat"])
    editor.SaveStateForUndo()
    brush = to_vtk(np.ones((2, 10, 10), np.uint8), Grid.from_image(result.segmentation.labels))
    editor.ModifySegmentByLabelmap(
        scene_result.segmentation, "Segment_3", brush, editor.ModificationModeAdd, False, True
    )
    assert scene_result.measurements == {"ml": pytest.approx(1.2)}
    editor.Undo()
    assert not scene_result.edited
    editor.SetMRMLScene(None)


def test_unmeasured_edit_is_measured_on_scene_load(host, result, tmp_path):
    paint_cube(add_to_scene(result), 3)
    host.save_scene(tmp_path / "scene.mrb")
    host.load_scene(tmp_path / "scene.mrb")
    host.wait_until(lambda: slicer.util.getNode("Case volumes").GetCellText(0, 1) == "0.3", seconds=20)


def test_failed_remeasurement_clears_measurements(host, result):
    scene_result = add_to_scene(result)
    segment = scene_result.segmentation.GetSegmentation().GetNthSegment(0)
    segment.SetName("Ball")
    assert "No segment is called Cube" in scene_result.finding
    assert (read_cells(scene_result.table), scene_result.measurements) == ([], {})
    segment.SetName("Cube")
    assert scene_result.finding == "1 mL"


def test_failed_add_result_removes_its_nodes(host, result, monkeypatch):
    class Failing(slicer.vtkMRMLScalarVolumeNode):
        def CreateDefaultDisplayNodes(self):  # noqa: N802
            raise MemoryError

    before = host.scene.GetNumberOfNodes()
    monkeypatch.setattr("oncoslice.scene.results.create_volume_steps", lambda _: run_in_thread(Failing))
    with pytest.raises(MemoryError):
        add_to_scene(result)
    assert host.scene.GetNumberOfNodes() == before


def test_result_nodes_share_hierarchy_folder(host, result):
    first, second = add_to_scene(result), add_to_scene(result)
    assert (
        folders.get_parent_folder(first.table)
        == folders.get_parent_folder(first.segmentation)
        != folders.get_parent_folder(second.table)
    )


def test_newer_result_format_is_rejected(host, result):
    node = add_to_scene(result).node
    node.SetAttribute(RECORD, json.dumps({"format": 99}))
    with pytest.raises(OncoSliceError, match="'Case segmentation' has format 99"):
        SceneResult(node)


def test_warning_codes_survive_saving_and_plain_text_is_unclassified(host, result, tmp_path):
    result.warnings = [TaskWarning("starter", "A notice.", "info"), TaskWarning("gap", "A warning.")]
    add_to_scene(result)
    host.save_scene(tmp_path / "scene.mrb")
    host.load_scene(tmp_path / "scene.mrb")
    scene_result = SceneResult(slicer.util.getNode("Case segmentation"))
    assert [(w.code, w.severity) for w in scene_result.warnings] == [("starter", "info"), ("gap", "warning")]
    warning_list = WarningList(None)
    warning_list.show(scene_result.warnings)
    assert (warning_list.text, warning_list.notice_label.text) == ("A warning.", "A notice.")

    record = json.loads(scene_result.node.GetAttribute(RECORD))
    del record["first"]["warning_codes"]
    scene_result.node.SetAttribute(RECORD, json.dumps(record))
    assert scene_result.warnings == result.warnings and {w.code for w in scene_result.warnings} == {
        "unclassified"
    }


def test_chart_has_line_for_each_column(host, result):
    series = add_chart(add_to_scene(result).table, "ml", ["ml"], "Curve").GetNthPlotSeriesNode(0)
    assert (series.GetTableNode().GetName(), series.GetYColumnName()) == ("Case volumes", "ml")
