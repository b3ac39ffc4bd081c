"""A glioma result's pre-operative outline is a second editable segmentation."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from slicer_side.actions import click_apply

from oncoslice.glioma.compartments import COMPARTMENTS
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.jobs.run import Run
from oncoslice.scene.inputs import add_inputs


def test_edit_updates_extent_of_resection_after_reload_and_in_report(host, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    values = {key: sitk.GetImageFromArray(rng.uniform(1, 99, (24,) * 3)) for key in ("t1ce", "preop_t1ce")}
    for key, size in ("mask", 6), ("preop_mask", 16):
        labels = sitk.GetImageFromArray(np.pad(np.full((size,) * 3, 3, np.uint8), (24 - size) // 2))
        values[key] = Segmentation(labels, (COMPARTMENTS["enhancing"],))
    nodes = Run(add_inputs(values, "Study", {key: key for key in values})).wait()
    panel = host.open_panel("GlioSeg")
    assert not panel.preop_button.visible
    for key, node in nodes.items():
        panel.form[key] = node
    original = click_apply(host, panel).measurements
    assert original["preop_volume_ml"] == pytest.approx(4.096, abs=0.01)
    host.save_scene(tmp_path / "scene.mrb")
    host.load_scene(tmp_path / "scene.mrb")
    result, editor_arguments = panel.results.result, []
    outline, scan = result.extra_segmentations["preop_segmentation"], result.inputs["preop_t1ce"]
    assert not result.edited and not outline.GetDisplayVisibility()

    monkeypatch.setattr(
        "GlioSegLib.widget.open_segment_editor", lambda *nodes: editor_arguments.extend(nodes)
    )
    host.click(panel.preop_button)
    assert editor_arguments == [outline, scan]
    assert outline.GetDisplayVisibility() and not result.segmentation.GetDisplayVisibility()
    for segment_id in outline.GetSegmentation().GetSegmentIDs():
        voxels = slicer.util.arrayFromSegmentBinaryLabelmap(outline, segment_id, scan)
        voxels[:12] = 0
        slicer.util.updateSegmentBinaryLabelmapFromArray(voxels, outline, segment_id, scan)

    edited = result.measurements
    assert edited["preop_volume_ml"] == pytest.approx(original["preop_volume_ml"] / 2, abs=0.01)
    assert edited["extent_of_resection_percent"] < original["extent_of_resection_percent"]
    report = json.loads(panel.logic.saveReport(result, tmp_path / "out").with_suffix(".json").read_bytes())
    assert report["extent_of_resection_percent"] == pytest.approx(edited["extent_of_resection_percent"])
