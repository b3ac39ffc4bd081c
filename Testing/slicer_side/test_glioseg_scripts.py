"""GlioSeg from the console and from the headless script."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from slicer_host.render import render_slice

from oncoslice.core.errors import InputError
from oncoslice.glioma.compartments import COMPARTMENTS
from oncoslice.imaging.geometry import is_same_grid
from oncoslice.imaging.io.read import read_mask
from oncoslice.scene.results import SceneResult
from oncoslice.scene.segmentations import read_segmentation_node


@pytest.fixture
def logic(host):
    return host.load_module("GlioSeg").GlioSegLogic()


def test_console_and_command_line_give_same_labels(host, logic, headless, shared, tmp_path):
    case = shared / "data/glioma/BraTS2021_00005"
    paths = {name: case / f"{case.name}_{name}.nii.gz" for name in ("t1ce", "t1", "flair", "t2")}
    result = logic.run(**{name: host.load_volume(path) for name, path in paths.items()}, stage="preop")
    view = render_slice("Red")
    options = [part for name, path in paths.items() for part in (f"--{name}", path)]
    assert headless("glioma", *options, "--stage", "preop", "-o", tmp_path) == 0

    console_labels, command_labels = (
        read_segmentation_node(result.segmentation),
        sitk.ReadImage(tmp_path / "segmentation.seg.nrrd"),
    )
    assert is_same_grid(console_labels, sitk.ReadImage(paths["t1ce"]))
    assert np.array_equal(sitk.GetArrayFromImage(console_labels), sitk.GetArrayFromImage(command_labels))
    assert (
        result.measurements["volumes_ml"] == json.loads((tmp_path / "report.json").read_bytes())["volumes_ml"]
    )
    outline = np.abs(view[..., :3] - 255 * np.array(COMPARTMENTS["enhancing"].color)).max(axis=-1) < 12
    assert outline.sum() > 50


def test_region_and_parent_transform_are_honored(host, logic, scans):
    t1ce = host.load_volume(scans["t1ce"])
    mask = slicer.modules.segmentations.logic().LoadSegmentationFromFile(str(scans["mask"]))
    untransformed = logic.run(t1ce=t1ce, mask=mask, show=False)
    shift = host.scene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    slicer.util.updateTransformMatrixFromArray(shift, np.eye(4) + np.eye(4, k=3) * 40)
    for node in (t1ce, mask):
        node.SetAndObserveTransformNodeID(shift.GetID())
    moved = logic.run(t1ce=t1ce, mask=mask)
    origins = [read_segmentation_node(result.segmentation).GetOrigin() for result in (moved, untransformed)]
    assert np.subtract(*origins) == pytest.approx((-40, 0, 0), abs=1e-3)
    assert moved.measurements["volumes_ml"] == pytest.approx(untransformed.measurements["volumes_ml"])

    roi = host.scene.AddNewNodeByClass("vtkMRMLMarkupsROINode")
    roi.SetCenter(*np.mean(np.reshape(get_bounds(t1ce), (3, 2)), axis=1))
    roi.SetSize(3, 3, 3)
    assert logic.run(t1ce=t1ce, mask=mask, roi=roi).measurements["residual_tumor"] is False


def get_bounds(node):
    node.GetRASBounds(bounds := [0.0] * 6)
    return bounds


def test_start_returns_at_once_and_event_loop_finishes_run(host, logic, scans):
    updates, ended = [], []
    run = logic.start(t1ce=scans["t1ce"], mask=scans["mask"]).on_update(updates.append).on_done(ended.append)
    assert not run.done
    host.wait_until(lambda: ended)
    assert run.wait().table.GetNumberOfRows() > 0
    assert len({update.message for update in updates}) > 1


def test_invalid_inputs_raise_and_leave_scene_unchanged(host, logic, scans, patient, tmp_path):
    (tmp_path / "cut.nrrd").write_bytes(scans["t1ce"].read_bytes()[:100_000])
    t1ce, distant_volume = host.load_volume(scans["t1ce"]), host.load_volume(scans["t1"])
    distant_volume.SetOrigin(5000, 0, 0)
    host.scene.GetSubjectHierarchyNode()  # Slicer always has one; the test host creates it lazily.
    before = host.scene.GetNumberOfNodes()
    for arguments, message in [
        ({"t1": t1ce}, "T1ce is missing"),
        ({"t1ce": tmp_path / "none.nrrd"}, "does not exist"),
        ({"t1ce": tmp_path / "cut.nrrd"}, "truncated"),
        ({"t1ce": t1ce, "t1": distant_volume}, "overlap"),
        ({"t1ce": t1ce, "quality": "superb"}, "expected one of"),
    ]:
        with pytest.raises(InputError, match=message):
            logic.run(**arguments)
    assert host.scene.GetNumberOfNodes() == before


def test_headless_scene_opens_in_panel(host, headless, scans, tmp_path, capsys):
    scene = tmp_path / "new folder/case.mrb"
    assert (
        headless(
            "glioma", "--t1ce", scans["t1ce"], "--mask", scans["mask"], "-o", tmp_path, "--save-scene", scene
        )
        == 0
    )
    assert f"Report: {tmp_path / 'report.html'}" in capsys.readouterr().out
    host.load_scene(scene)
    result = SceneResult(slicer.util.getNode("glioma segmentation"))
    assert (result.background.GetName(), result.edited) == ("t1ce", False)
    saved = read_mask(tmp_path / "segmentation.seg.nrrd", "saved", [])
    assert read_mask(
        read_segmentation_node(result.segmentation), "node", []
    ).compute_volumes_ml() == pytest.approx(saved.compute_volumes_ml())
    assert host.open_panel("GlioSeg").results.result.node is result.node


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        (["--help"], 0, "--save-scene"),
        (["models", "list"], 0, "raidionics"),
        (["glioma", "-o", "out"], 2, "--t1ce"),
        (["glioma", "--t1ce", "none.nii", "-o", "out"], 1, "none.nii does not exist"),
        (["glioma", "--t1ce", "x", "-o", "out", "--save-scene", "case.zip"], 1, "must end in .mrb"),
        (["models", "list", "--save-scene", "case.mrb"], 1, "no result to save"),
        (["models", "list", "--worker-python", "/no/python"], 1, "cannot be started"),
    ],
)
def test_headless_exit_status(headless, arguments, status, text, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert headless(*arguments) == status
    output = "".join(capsys.readouterr())
    assert text in output
    assert "Traceback" not in output
    assert list(tmp_path.iterdir()) == []
