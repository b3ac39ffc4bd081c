"""A scene that the release saved."""

import numpy as np
import pytest
import slicer
from compatibility.release_files import release_directory  # noqa: F401

from oncoslice.scene.results import SceneResult


def test_saved_scene_opens_with_its_edit_and_is_measured_again(host, release_directory):  # noqa: F811
    panel = host.open_panel("GlioSeg")
    host.load_scene(release_directory / "scene.mrb")
    assert (panel.form["t1ce"].GetName(), panel.form["quality"]) == ("T1ce", "best")
    result = SceneResult(panel.form["result"])
    assert result.edited and result.measurements["volumes_ml"]["enhancing"] == pytest.approx(0.8)
    preop_ml = result.measurements["study"]["preop_volume_ml"]

    voxels = np.zeros((16, 16, 16), np.uint8)
    voxels[4:9, 4:9, 4:6] = 1
    segment_id = result.segmentation.GetSegmentation().GetSegmentIdBySegmentName("Enhancing tumor")
    slicer.util.updateSegmentBinaryLabelmapFromArray(
        voxels, result.segmentation, segment_id, panel.form["t1ce"]
    )
    host.wait_until(lambda: result.measurements["volumes_ml"]["enhancing"] == pytest.approx(0.4))
    assert result.measurements["extent_of_resection_percent"] == pytest.approx(100 - 40 / preop_ml, abs=0.1)
    assert panel.logic.saveReport(result, release_directory / "saved").is_file()
