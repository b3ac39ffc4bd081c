import json

import numpy as np
import pytest
import slicer
from blur.files import write_image_file
from cohort.cohorts import read_output_files, read_table, write_cases, write_model
from slicer_side.actions import click_and_wait

from oncoslice.blur.synthetic import generate_mammogram
from oncoslice.cli.main import main


@pytest.fixture
def glioma_list(scans, tmp_path):
    """With their own masks, the cases need no tumor model."""
    rows = [f"{name},{scans['t1ce']},{scans['mask']}" for name in ("a", "b")]
    (tmp_path / "cases.csv").write_text("\n".join(["case,t1ce,mask", *rows, "c,missing.nii,"]))
    return tmp_path / "cases.csv"


def test_planning_running_and_reviewing_in_panel(host, glioma_list, tmp_path):
    panel, out = host.open_panel("GlioSeg"), tmp_path / "results"
    cohort, review = panel.cohort, panel.cohort.review
    panel.form.pages.show("cohort")
    panel.form["cohort_cases"], panel.form["cohort_output"] = str(glioma_list), str(out)
    assert "Find the cases first" in cohort.controls.status.text and not review.controls.start_button.enabled
    click_and_wait(host, cohort.plan_button, cohort.controls)
    assert cohort.controls.status.text == "2 of 3 cases can be run."
    assert cohort.table.widget.mrmlTableNode().GetCellText(0, 1) == "case_t1ce.nrrd"
    panel.form["precision"] = "fp32"
    assert not cohort.controls.start_button.enabled
    panel.form["precision"] = "auto"
    click_and_wait(host, cohort.plan_button, cohort.controls)
    click_and_wait(host, cohort.controls.start_button, cohort.controls)
    assert cohort.controls.status.text.startswith("2 of 3 cases are done: 1 failed")
    assert read_table(out)["a"]["residual_tumor"] == "true" and cohort.report_button.enabled

    panel.form.pages.show("review")
    click_and_wait(host, review.controls.start_button, review.controls)
    assert review.box.currentText.startswith("a (")
    nodes = review.review.nodes
    voxels = slicer.util.arrayFromSegmentBinaryLabelmap(nodes.segmentation, "Segment_3", nodes.background)
    slicer.util.updateSegmentBinaryLabelmapFromArray(
        np.zeros_like(voxels), nodes.segmentation, "Segment_3", nodes.background
    )
    host.user.answers = [False]
    click_and_wait(host, review.next_button, review.controls)
    assert review.review.case.name == "a" and nodes.edited

    click_and_wait(host, review.accept_button, review.controls)
    row = read_table(out)["a"]
    assert [row[key] for key in ("reviewed", "volumes_ml.enhancing", "residual_tumor")] == [
        "true",
        "0.0",
        "false",
    ]
    assert row["volumes_ml.cavity"] == read_table(out)["b"]["volumes_ml.cavity"]
    assert json.loads((out / "a/original/report.json").read_bytes())["residual_tumor"]
    assert [node.GetName() for node in slicer.util.getNodesByClass("vtkMRMLSegmentationNode")] == [
        "b segmentation"
    ]
    click_and_wait(host, review.accept_button, review.controls)
    assert (read_table(out)["b"]["reviewed"], read_table(out)["b"]["corrected"]) == ("true", "false")
    assert review.controls.status.text == "2 of 2 cases are reviewed."
    click_and_wait(host, review.withdraw_button, review.controls)
    assert read_table(out)["b"]["reviewed"] == "false"


def test_blur_case_review_shows_thumbnail_and_no_other_image(host, tmp_path):
    write_image_file(tmp_path / "exams/a/view.png", generate_mammogram(10))
    panel = host.open_panel("MammoBlur")
    cohort, review = panel.cohort, panel.cohort.review
    panel.form.pages.show("cohort")
    panel.form["pixel_size"] = 0.1
    panel.form["cohort_cases"], panel.form["cohort_output"] = str(tmp_path / "exams"), str(tmp_path / "out")
    for button in (cohort.plan_button, cohort.controls.start_button):
        click_and_wait(host, button, cohort.controls)
    panel.form.pages.show("review")
    slicer.util.setSliceViewerLayers(background=host.scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode"))
    click_and_wait(host, review.controls.start_button, review.controls)
    composites = slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode")
    assert {composite.GetBackgroundVolumeID() for composite in composites} == {None}
    assert review.thumbnail.visible and not review.edit_button.enabled
    assert review.finding.text == "No motion blur was found in view.png."


def test_headless_slicer_runs_same_cohort(host, headless, tmp_path, capsys):
    command = [
        "cohort",
        "segment",
        write_cases(tmp_path / "cases", 2),
        "--model",
        write_model(tmp_path / "tiny"),
    ]
    assert headless(*command, "-o", tmp_path / "slicer") == 0
    assert "p001_flair.nii.gz" in capsys.readouterr().out
    assert main([*map(str, command), "-o", str(tmp_path / "shell")]) == 0
    assert read_output_files(tmp_path / "slicer") == read_output_files(tmp_path / "shell")
