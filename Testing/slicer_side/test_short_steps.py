"""Large volumes are converted in short steps or in a thread, with the results of the direct conversion."""

import threading

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

from oncoslice.imaging.geometry import Grid, from_array
from oncoslice.imaging.segment import Segment
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.jobs import image_view
from oncoslice.jobs.run import Run
from oncoslice.panels.timers import watch_edits
from oncoslice.results import Result
from oncoslice.scene import display, edits, segmentations, surfaces
from oncoslice.scene.folders import add_nodes
from oncoslice.scene.inputs import convert_nodes_steps
from oncoslice.scene.results import MAIN, SceneResult, add_result
from oncoslice.scene.volume_cache import run_on_volumes
from oncoslice.scene.volumes import create_volume_node, create_volume_steps

GRID = Grid.from_axes((20, 16, 12), np.array([[0, 2, 0], [1, 0, 0], [0, 0, 3.0]]), (5, -7, 11))
VOXELS = np.arange(12 * 16 * 20, dtype=np.int16).reshape(12, 16, 20)


def create_segmentation():
    labels = np.zeros(VOXELS.shape, np.uint8)
    labels[2:9, 3:12, 4:20], labels[11, 1, 1] = 1, 2
    return Segmentation(from_array(labels, GRID), tuple(Segment.from_value(n, str(n)) for n in (1, 2, 3)))


def test_input_is_not_copied_and_output_is_copied_in_chunks(host, monkeypatch):
    monkeypatch.setattr(image_view, "STEP_BYTES", 512)
    assert len(list(create_volume_steps(from_array(VOXELS, GRID)))) == VOXELS.nbytes // 512
    node = create_volume_node(from_array(VOXELS, GRID))
    view = Run(convert_nodes_steps(node, [])).wait()
    assert np.shares_memory(view.voxels, slicer.util.arrayFromVolume(node))
    node.GetImageData().AllocateScalars(vtk.VTK_DOUBLE, 3)
    assert np.array_equal(sitk.GetArrayFromImage(Run(view.copy_steps()).wait()), VOXELS)


def test_surfaces_equal_those_of_slicer(host):
    def read_points():
        meshes = [content.GetNthSegment(n).GetRepresentation("Closed surface") for n in range(3)]
        assert not meshes[2].GetNumberOfPoints()
        return np.concatenate([vtk_to_numpy(mesh.GetPoints().GetData()) for mesh in meshes[:2]])

    node = segmentations.create_segmentation_node(create_segmentation())
    content = node.GetSegmentation()
    actual = read_points()
    assert content.CreateRepresentation("Closed surface", True)
    assert np.allclose(actual, read_points(), atol=1e-3)


def test_subsampled_surface_keeps_its_position(host, monkeypatch):
    labels = sitk.GetArrayFromImage(create_segmentation().labels)
    expected = surfaces.compute_surface(labels, 1, GRID)
    monkeypatch.setattr(surfaces, "MAX_SURFACE_VOXELS", 200)
    actual = surfaces.compute_surface(labels, 1, GRID)
    assert actual.GetNumberOfPoints() < expected.GetNumberOfPoints() / 2
    assert actual.GetCenter() == pytest.approx(expected.GetCenter(), abs=1)


def test_center_is_found_in_subsampled_layer(host, monkeypatch):
    monkeypatch.setattr(segmentations, "MAX_CENTER_VOXELS", 100)
    node = segmentations.create_segmentation_node(create_segmentation())
    centers = [GRID.to_indices(segmentations.get_segment_center(node, name)) for name in "12"]
    assert centers[0] == pytest.approx((11.5, 7, 5), abs=1.5)
    assert centers[1] == pytest.approx((1, 1, 11))


def test_large_volume_gets_window_from_sample(host, monkeypatch):
    monkeypatch.setattr(display, "MAX_HISTOGRAM_VOXELS", 100)
    add_nodes({"Scan": (node := create_volume_node(from_array(VOXELS, GRID)))}, "Study")
    assert not node.GetDisplayNode().GetAutoWindowLevel()
    assert node.GetDisplayNode().GetWindowLevelMax() == pytest.approx(VOXELS.max(), rel=0.01)
    assert display.has_default_window(node.GetDisplayNode())
    node.GetDisplayNode().SetWindow(5)
    assert not display.has_default_window(node.GetDisplayNode())


def test_edit_during_remeasurement_supersedes_it(host):
    volume, findings = host.scene.AddNode(create_volume_node(from_array(VOXELS, GRID))), []
    is_measuring, may_finish = threading.Event(), threading.Event()

    def measure(masks):
        def describe(images):
            size = images["scan"].GetSize()
            is_measuring.set()
            assert may_finish.wait(60)
            return Result("", f"{masks[MAIN].segments[0].name} {size}")

        return run_on_volumes(describe, {"scan": volume, "unread": None})

    watch_edits("threaded", lambda node: SceneResult(node).remeasure_steps(measure))
    result = Run(add_result(Result("", "", {}, create_segmentation()), "threaded", "Case")).wait()
    segment = result.node.GetSegmentation().GetNthSegment(0)
    segment.SetName("first")
    host.wait_until(is_measuring.is_set)
    segment.SetName("second")
    result.node.AddObserver("ModifiedEvent", lambda *_: findings.append(result.finding))
    may_finish.set()
    host.wait_until(lambda: findings)
    edits.flush_edits()
    assert set(findings) == {"second (20, 16, 12)"}
