"""Behavior that went wrong only in the Slicer application, until the test host reproduced it."""

import sys

import numpy as np
import pytest
import SimpleITK as sitk
import slicer

from oncoslice.core.errors import OncoSliceError
from oncoslice.imaging.geometry import Grid
from oncoslice.imaging.segment import Segment
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.jobs.run import Run
from oncoslice.panels import timers, worker
from oncoslice.results import Result
from oncoslice.scene import edits, packages
from oncoslice.scene.folders import add_nodes, get_parent_folder
from oncoslice.scene.images import to_vtk
from oncoslice.scene.results import add_result
from oncoslice.scene.volumes import create_volume_node


def test_painting_keeps_segmentation_in_result_folder(host):
    labels = sitk.Image([8, 8, 8], sitk.sitkUInt8)
    volume = create_volume_node(labels)
    add_nodes({"Scan": volume}, "Study")
    timers._get_edit_timer()
    result = Result(
        "Title", "Finding.", {}, segmentation=Segmentation(labels, (Segment(1, "Lesion", (1, 0, 0)),))
    )
    node = Run(add_result(result, "unregistered", "Case")).wait().node
    expected_folder, editor = get_parent_folder(node), slicer.vtkSlicerSegmentEditorLogic()
    editor.SetMRMLScene(host.scene)
    editor.SetSegmentEditorNode(host.scene.AddNewNodeByClass("vtkMRMLSegmentEditorNode"))
    editor.SetSegmentationNode(node)
    editor.SetSourceVolumeNode(volume)
    for size in 2, 3:
        brush = to_vtk(np.ones((size,) * 3, np.uint8), Grid.from_image(labels))
        editor.ModifySegmentByLabelmap(node, "Segment_1", brush, editor.ModificationModeAdd, False, True)
    editor.SetMRMLScene(None)
    assert get_parent_folder(node) == get_parent_folder(volume)
    edits.flush_edits()
    assert get_parent_folder(node) == expected_folder


@pytest.mark.parametrize("needs_torch", [True, False])
def test_consent_names_what_pytorch_extension_changes(host, monkeypatch, needs_torch):
    monkeypatch.setattr(
        packages, "find_missing_packages", lambda _: [packages.TORCH if needs_torch else "tqdm"]
    )
    host.user.answers = [False]
    with pytest.raises(OncoSliceError, match="not installed"):
        worker.ensure_packages()
    for text in "torchvision", "light-the-torch", "replaces an older torch":
        assert (text in host.user.asked[0]) == needs_torch


@pytest.mark.parametrize("module", ["GlioSeg", "HeadNeckSeg"])
def test_reload_imports_library_again_and_enters_panel(host, module, monkeypatch):
    panel = host.open_panel(module)
    for name in [name for name in sys.modules if name.startswith(module)]:
        monkeypatch.setitem(sys.modules, name, sys.modules[name])  # Other tests have imported these.
    panel.onReload()
    reloaded_panel = slicer.util.getModuleWidget(module)
    assert type(reloaded_panel) is not type(panel)
    assert (panel._is_entered, reloaded_panel._is_entered) == (False, True)


def test_sample_directory_is_deleted_with_panel(host, monkeypatch):
    panel, directories = host.open_panel("CrossModaUDA"), []
    monkeypatch.setattr(panel.logic, "startSample", directories.append)
    host.click(panel.sample_button)
    assert directories[0].is_dir()
    panel.cleanup()
    assert not directories[0].exists()
