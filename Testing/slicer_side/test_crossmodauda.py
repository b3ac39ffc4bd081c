"""The real panel and worker, clicked as a user would."""

import json

import numpy as np
import pytest
import slicer
from slicer_side.actions import click_and_wait

from oncoslice.adaptation import synthetic
from oncoslice.adaptation.clicks import read_clicks
from oncoslice.imaging.io.read import read_mask
from oncoslice.models import store


def test_adaptation_correction_and_measurement_in_panel(host, tmp_path):
    synthetic.write_study(tmp_path, 2)
    panel = host.open_panel("CrossModaUDA")
    form, adaptation, review = panel.form, panel.adaptation, panel.review
    form.pages.show("train")
    assert not adaptation.controls.start_button.enabled
    form["source"], form["target"], form["output"] = (str(tmp_path / n) for n in ("source", "target", "mine"))
    form["source_image"], form["target_image"], form["labels"] = "flair", "t2", "lesion=3"
    click_and_wait(host, adaptation.compare_button, adaptation.controls)
    assert "No source mask has the label 3" in adaptation.controls.status.text
    form["labels"], form["minutes"], form["method"], form["pause"] = "lesion=1", 0.1, "sdc", True
    click_and_wait(host, adaptation.compare_button, adaptation.controls)
    assert adaptation.image_labels["domains"].visible and not (tmp_path / "mine").exists()

    messages = []
    host.click(adaptation.controls.start_button)
    adaptation.controls.run.on_update(lambda update: messages.append(update.message))
    host.finish(adaptation.controls)
    assert "Stage 1 of 6, translator: training, 1 min left" in messages
    assert "Paused" in adaptation.controls.status.text
    assert adaptation.image_labels["curves.png"].visible and adaptation.image_labels["preview.png"].visible

    review.section.box.collapsed = False
    assert f"first: {review.cases['target'].currentData}" in adaptation.controls.status.text
    review.cases["target"].setCurrentIndex(review.cases["target"].findData("t0"))
    click_and_wait(host, review.translation_button, review.controls)
    assert slicer.util.arrayFromVolume(slicer.util.getNode("s0 translated")).any()
    click_and_wait(host, review.labels_button, review.controls)
    assert slicer.util.arrayFromVolume(slicer.util.getNode("t0 uncertainty")).max() <= 0.37
    assert slicer.util.getNode("t0 pseudo-labels before refinement") is not form["pseudo_labels"]
    host.click(review.click_button)
    review.placement.points.AddControlPointWorld((-80, -75, 70))
    host.wait_until(lambda: review.placement.points is None)
    assert read_clicks(tmp_path / "mine") == {"t0:lesion": (-80, -75, 70)}
    scan, drawn = slicer.util.getNode("t0 scan"), np.pad(np.ones((2, 4, 4), np.uint8), ((15,), (14,), (14,)))
    slicer.util.updateSegmentBinaryLabelmapFromArray(drawn, form["pseudo_labels"], "Segment_1", scan)
    raw, refined = slicer.util.getNode("t0 pseudo-labels before refinement"), form["pseudo_labels"]
    raw.SetDisplayVisibility(True)
    click_and_wait(host, review.controls.start_button, review.controls)
    assert "Show only" in review.controls.status.text and not any(tmp_path.glob("mine/corrections/*.nrrd"))
    form["pseudo_labels"] = raw
    raw.SetDisplayVisibility(False)
    click_and_wait(host, review.controls.start_button, review.controls)
    assert form["pseudo_labels"] is refined
    saved = read_mask(tmp_path / "mine/corrections/t0.seg.nrrd", "correction", [])
    assert sum(saved.compute_volumes_ml().values()) == 4
    click_and_wait(host, adaptation.controls.start_button, adaptation.controls)
    assert "is delivered" in adaptation.controls.status.text
    assert json.loads((tmp_path / "mine/report.json").read_bytes())["stages"][-1]["corrected_scans"] == 1

    form.pages.show("case")
    form["image"], form["reference"] = scan, form["pseudo_labels"]
    click_and_wait(host, panel.controls.start_button, panel.controls)
    result = panel.results.result
    (table,) = (n for n in slicer.util.getNodesByClass("vtkMRMLTableNode") if "agreement" in n.GetName())
    assert [table.GetColumnName(index) for index in (1, 2, 3)] == ["Dice", "ASSD (mm)", "Slice continuity"]
    assert "Dice" in result.finding and "no labels" in panel.results.model.text
    slicer.util.updateSegmentBinaryLabelmapFromArray(drawn, result.segmentation, "Segment_1", scan)
    assert result.measurements["volumes_ml"] == {"lesion": 4.0}
    assert result.measurements["largest_axial_diameter_mm"] == {"lesion": pytest.approx(25)}
    store.remove_model("mine")
