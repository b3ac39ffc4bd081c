"""The real panel, worker and bundled model, clicked as a user would."""

import json
import types

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import slicer
from headneck.pet_files import SUV, get_frame_mean, get_unit_concentration, select_by_bed, write_pet

from oncoslice.core.errors import InputError
from oncoslice.headneck.synthetic import NODE, PRIMARY, generate_patient
from oncoslice.imaging.geometry import Grid, from_array, is_same_grid
from oncoslice.scene.folders import add_nodes
from oncoslice.scene.markups import read_roi_box
from oncoslice.scene.segmentations import read_segmentation_node
from oncoslice.scene.volumes import create_volume_node, read_volume_node

IN_PRIMARY, IN_NODE = (np.multiply(part.center, (-1, -1, 1)).tolist() for part in (PRIMARY, NODE))
IN_MUSCLE = [-35, -20, -250]


@pytest.fixture(scope="module")
def neck_scans():
    return generate_patient(extent=(-320, 15), ct_spacing=(1.4, 2.0, 3.0))


@pytest.fixture
def nodes(host, neck_scans):
    nodes = {name.upper(): create_volume_node(image) for name, image in neck_scans.items()}
    add_nodes(nodes, "Study")
    return nodes


@pytest.fixture
def panel(host, nodes):
    return host.open_panel("HeadNeckSeg")


def click_at(host, panel, *points):
    if panel.form["points"] is None:
        host.click(panel.click_button)
    for point in points:
        panel.form["points"].AddControlPoint(point)
    host.settle()
    host.wait_until(lambda: panel.corrections.queue.is_idle and panel.controls.run is None)
    return panel.results.result


def erase_above(result, name, superior):
    node, ct = result.segmentation, result.inputs["ct"]
    segment = node.GetSegmentation().GetSegmentIdBySegmentName(name)
    array = slicer.util.arrayFromSegmentBinaryLabelmap(node, segment, ct)
    array[round((superior - ct.GetOrigin()[2]) / ct.GetSpacing()[2]) :] = 0
    slicer.util.updateSegmentBinaryLabelmapFromArray(array, node, segment, ct)


def get_mtv_by_name(result):
    return {lesion["name"]: lesion["mtv_ml"] for lesion in result.measurements["lesions"]}


def test_clicks_add_lesions_to_one_result(host, panel, nodes):
    assert panel.form["pet"] is nodes["PET"] and panel.form["ct"] is nodes["CT"]
    assert not panel.controls.start_button.enabled and "Click in a lesion" in panel.controls.status.text
    result = click_at(host, panel, IN_PRIMARY, IN_NODE)
    interaction = slicer.app.applicationLogic().GetInteractionNode()
    assert interaction.GetCurrentInteractionMode() == interaction.Place
    assert list(get_mtv_by_name(result)) == ["Lesion 1", "Lesion 2"] and result.table.GetNumberOfRows() == 3
    assert not result.edited and len(result.settings["points_ras"]) == 2
    assert is_same_grid(read_segmentation_node(result.node), read_volume_node(nodes["CT"]))
    assert "sarcoma" in panel.results.model.text

    for point, message in (IN_MUSCLE, "cold tissue"), (IN_NODE, "outlined already"):
        assert click_at(host, panel, point).node is result.node
        assert message in panel.controls.status.text
        assert panel.form["points"].GetNumberOfControlPoints() == 2

    host.click(panel.controls.start_button)
    host.finish(panel.controls)
    assert panel.results.result.node is not result.node and get_mtv_by_name(
        panel.results.result
    ) == get_mtv_by_name(result)


def test_edits_are_measured_kept_saved_and_reported(host, panel, tmp_path):
    result = click_at(host, panel, IN_PRIMARY)
    whole = get_mtv_by_name(result)["Lesion 1"]
    erase_above(result, "Lesion 1", PRIMARY.center[2])
    half = get_mtv_by_name(result)["Lesion 1"]
    assert half == pytest.approx(whole / 2, rel=0.25) and result.table.GetCellText(0, 5) == str(half)

    panel.form["method"] = "max41"
    assert get_mtv_by_name(click_at(host, panel, IN_NODE))["Lesion 1"] == half
    assert result.measurements["edited"] and "Lesion 2 was outlined by 41% of SUVmax." in result.warnings
    before = get_mtv_by_name(result)
    host.save_scene(tmp_path / "scene.mrb")
    host.load_scene(tmp_path / "scene.mrb")
    result = panel.results.result
    assert get_mtv_by_name(result) == before and panel.controls.run is None

    erase_above(result, "Lesion 2", -300)
    panel.logic.saveReport(result, tmp_path / "report")
    report = json.loads((tmp_path / "report/report.json").read_bytes())
    assert report["total"]["mtv_ml"] == half and report["edited"] and report["model"]["name"] == "petct-point"
    host.scene.RemoveNode(result.inputs["pet"])
    erase_above(result, "Lesion 1", PRIMARY.center[2] - 6)
    assert "PET is no longer in the scene" in result.finding and result.table.GetNumberOfRows() == 0


def test_click_in_missed_part_extends_its_lesion(host, panel):
    result = click_at(host, panel, IN_PRIMARY)
    whole = get_mtv_by_name(result)
    erase_above(result, "Lesion 1", PRIMARY.center[2] + 7)
    click_at(host, panel, np.add(IN_PRIMARY, (0, 0, 11)).tolist())
    assert get_mtv_by_name(result) == pytest.approx(whole, rel=0.15)


def test_find_neck_sets_roi_and_patient_change_resets_it(host, panel, neck_scans):
    host.click(panel.box_button)
    host.finish(panel.controls)
    box = read_roi_box(panel.form["roi"])
    assert box.size == (144, 144, 144) and box.center == pytest.approx((0, -30, -182), abs=5)
    host.click(panel.click_button)
    add_nodes({"Other PET": create_volume_node(neck_scans["pet"])}, "Other study")
    host.settle()
    assert panel.form["pet"].GetName() == "Other PET"
    assert [panel.form[key] for key in ("ct", "points", "roi")] == [None] * 3


def test_volume_cache_is_invalidated_by_voxel_or_transform_change(host, nodes):
    logic, pet = host.load_module("HeadNeckSeg").HeadNeckSegLogic(), nodes["PET"]

    def measure_suv_max(point):
        return logic.run(pet, nodes["CT"], point=point, method="max41").measurements["total"]["suv_max"]

    first = measure_suv_max(IN_PRIMARY)
    slicer.util.arrayFromVolume(pet)[:] *= 2
    assert measure_suv_max(IN_PRIMARY) == pytest.approx(2 * first, abs=0.002)
    transform = host.scene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    pet.SetAndObserveTransformNodeID(transform.GetID())
    for shift in 0, 40:
        slicer.util.updateTransformMatrixFromArray(transform, np.eye(4) + shift * np.eye(4, k=3))
        assert measure_suv_max(np.add(IN_PRIMARY, (shift, 0, 0))) == pytest.approx(2 * first, abs=0.002)


def test_self_test(host):
    host.load_module("HeadNeckSeg")
    slicer.selfTests["HeadNeckSeg"]()


def create_database_node(monkeypatch, directory, values, shift=0):
    """Create a node with the attributes that Slicer's DICOM module sets."""
    files = {pydicom.dcmread(path).SOPInstanceUID: str(path) for path in directory.iterdir()}
    monkeypatch.setattr(slicer, "dicomDatabase", types.SimpleNamespace(fileForInstance=files.get), False)
    affine = np.diag([4.0, 4, 3, 1])
    affine[0, 3] = shift
    node = create_volume_node(from_array(values.astype(np.float32), Grid(values.shape[::-1], affine)))
    add_nodes({"PET": node}, "Study")
    node.SetAttribute("DICOM.instanceUIDs", " ".join(files))
    return node


def read_suv(node):
    return sitk.GetArrayFromImage(read_volume_node(node))


@pytest.mark.parametrize("unit", [get_unit_concentration(), 1], ids=["Bq/mL", "SUV already"])
def test_node_from_database_is_converted_exactly_once(host, monkeypatch, tmp_path, unit):
    write_pet(tmp_path)
    for part, shift in (SUV, 0), (SUV[:, :, 2:], 8), (np.where(SUV > 2, 3, SUV), 0):
        node = create_database_node(monkeypatch, tmp_path, part * unit, shift)
        np.testing.assert_allclose(read_suv(node), part, atol=1e-3)


def test_suv_conversion_with_near_unity_or_per_slice_factor(host, monkeypatch, tmp_path):
    lean = write_pet(tmp_path / "lean", 57.8 / 70, Units="GML", SUVType="LBM")
    for unit in 57.8 / 70, 1:
        np.testing.assert_allclose(
            read_suv(create_database_node(monkeypatch, lean, SUV * unit)), SUV, atol=1e-3
        )
    unit = select_by_bed(get_frame_mean(3600, 300), get_frame_mean(3900, 300))
    raw = write_pet(
        tmp_path / "raw", unit, DecayCorrection="NONE", AcquisitionTime=select_by_bed("110000", "110500")
    )
    values = SUV * np.array([unit(k) for k in range(6)])[:, None, None]
    np.testing.assert_allclose(read_suv(create_database_node(monkeypatch, raw, values)), SUV, atol=1e-3)
    with pytest.raises(InputError, match="Load it again"):
        read_suv(create_database_node(monkeypatch, raw, values[1:]))
