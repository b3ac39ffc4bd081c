"""Overlapping structures and patient IDs in the HeadNeckSeg panel."""

import json

import numpy as np
import pytest
import slicer
from headneck.nested_structures import (
    BLOCKS,
    EXPECTED_MTV_ML,
    GRID,
    UNION_ML,
    create_scans,
    create_segmentation,
    get_mtv_by_name,
)
from slicer_side.actions import click_apply

from oncoslice.core.errors import InputError
from oncoslice.jobs.run import Run
from oncoslice.scene.inputs import add_inputs


@pytest.fixture
def nodes(host):
    values = create_scans() | {"mask": create_segmentation()}
    return Run(add_inputs(values, "Study", {key: key.upper() for key in values})).wait()


def test_overlaps_survive_edits_saved_scene_and_report(host, nodes, tmp_path):
    panel = host.open_panel("HeadNeckSeg")
    panel.form["mask"] = nodes["mask"]
    result = click_apply(host, panel)
    assert get_mtv_by_name(result.measurements) == EXPECTED_MTV_ML
    host.save_scene(tmp_path / "scene.mrb")
    host.load_scene(tmp_path / "scene.mrb")
    result = panel.results.result
    assert not result.edited

    voxels = np.zeros(GRID.size[::-1], np.uint8)
    voxels[BLOCKS["Parotid_L"]] = 1
    content = result.node.GetSegmentation()
    content.RemoveSegment(content.GetSegmentIdBySegmentName("GTV_PET50"))
    content.AddEmptySegment("Liver", "Liver")
    slicer.util.updateSegmentBinaryLabelmapFromArray(voxels, result.node, "Liver", result.inputs["ct"])
    panel.logic.saveReport(result, tmp_path / "report")
    for measurements in result.measurements, json.loads((tmp_path / "report/report.json").read_bytes()):
        assert get_mtv_by_name(measurements) == {"GTV": 10, "Node": 4}
        assert get_mtv_by_name(measurements, "other_structures") == {"PTV": 35.84, "Liver": 1.25}
        assert measurements["total"]["mtv_ml"] == UNION_ML


def test_selected_segments_still_count_after_edit(host, nodes):
    panel = host.open_panel("HeadNeckSeg")
    panel.form["mask"], panel.form["segments"] = nodes["mask"], "Node; Parotid_L"
    result = click_apply(host, panel)
    result.node.GetSegmentation().GetNthSegment(0).SetName("GTVn")
    assert get_mtv_by_name(result.measurements) == {"GTVn": 4, "Parotid_L": 1.25}


def test_volumes_of_two_patients_are_rejected(host, nodes):
    hierarchy = slicer.vtkMRMLSubjectHierarchyNode.GetSubjectHierarchyNode(host.scene)
    for key, patient_id in ("pet", "7730412"), ("ct", "5518203"):
        patient = hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), key)
        hierarchy.SetItemAttribute(patient, "DICOM.PatientID", patient_id)
        hierarchy.CreateItem(hierarchy.CreateStudyItem(patient, "Study"), nodes[key])
    logic = host.load_module("HeadNeckSeg").HeadNeckSegLogic()
    with pytest.raises(InputError, match="different patient IDs"):
        logic.run(nodes["pet"], nodes["ct"], point=(-20, -20, 22), method="max41")
