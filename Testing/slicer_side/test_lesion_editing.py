"""Roles, renaming, merging, splitting and references in HeadNeckSeg, on a PET without a CT."""

import json

import numpy as np
import pytest
import slicer
from headneck.spheres import CENTERS_RAS, create_pet
from slicer_host.pythonqt import unwrap
from slicer_side.actions import click_and_wait, click_apply

from oncoslice.cli.main import main
from oncoslice.core.errors import InputError
from oncoslice.imaging.io.read import read_mask
from oncoslice.imaging.io.write import write_image
from oncoslice.jobs.run import Run
from oncoslice.scene import markups
from oncoslice.scene.inputs import add_inputs


def get_roles(measurements):
    return {lesion["name"]: lesion["role"] for lesion in measurements["lesions"]}


def select_item(box, text):
    box.currentIndex = box.findText(text)
    unwrap(box).activated.emit(box.currentIndex)


@pytest.fixture
def panel(host):
    Run(add_inputs({"pet": create_pet()}, "Study", {"pet": "PET"})).wait()
    panel = host.open_panel("HeadNeckSeg")
    panel.form["points"], panel.form["threshold"] = markups.add_point_list("Points"), "4"
    host.settle()
    for point in CENTERS_RAS:
        panel.form["points"].AddControlPoint(point)
        host.settle()
        host.finish(panel.controls)
    return panel


def test_panel_edits_lesions_and_roles_survive_scene_and_report(host, panel, tmp_path):
    section, result = panel.lesion_section, panel.results.result
    assert get_roles(result.measurements) == {"Lesion 1": "primary", "Lesion 2": "node", "Lesion 3": "other"}
    assert not result.edited and result.background is panel.form["pet"]
    volumes = [lesion["mtv_ml"] for lesion in result.measurements["lesions"]]
    select_item(section.lesion_box, "Lesion 3")
    select_item(section.role_box, "Node")
    assert result.edited and result.measurements["roles"]["node"]["lesion_count"] == 2
    section.name_edit.text = "Larynx"
    host.click(section.rename_button)
    select_item(section.other_box, "Lesion 2")
    host.click(section.merge_button)
    assert get_roles(result.measurements) == {"Lesion 1": "primary", "Larynx": "node"}
    assert result.measurements["lesions"][1]["mtv_ml"] == pytest.approx(sum(volumes[1:]), abs=0.002)
    host.click(section.split_button)
    assert sorted(lesion["mtv_ml"] for lesion in result.measurements["lesions"]) == sorted(volumes)
    host.click(section.split_button)
    assert "one peak" in section.status.text

    host.click(section.reference_buttons["liver"])
    section.placement.points.AddControlPoint((0, 0, 130))
    host.settle()
    assert section.placement.points is None
    assert result.measurements["references"]["liver"]["suv_mean"] == pytest.approx(1, 0.02)
    host.click(section.reference_buttons["liver"])
    markups.start_placing(user_points := markups.add_point_list("Landmarks"))
    section.stop_placing()
    assert markups.is_placing(user_points)
    expected = result.measurements
    host.save_scene(tmp_path / "scene.mrb")
    host.load_scene(tmp_path / "scene.mrb")
    assert panel.results.result.measurements == expected
    panel.logic.saveReport(panel.results.result, tmp_path / "report")
    report = json.loads((tmp_path / "report/report.json").read_bytes())
    assert get_roles(report) == get_roles(expected) and report["references"] == expected["references"]
    segments = read_mask(tmp_path / "report/segmentation.seg.nrrd", "mask", []).segments
    assert [segment.role for segment in segments] == ["primary", "node", "node"]


def test_console_rejects_invalid_edits_and_exports_role_of_drawn_lesion(host, panel, tmp_path):
    logic, result = panel.logic, click_apply(host, panel)
    for edit, arguments, message in (
        (logic.setRole, ("Lesion 1", "tumor"), "Invalid role"),
        (logic.renameLesion, ("Lesion 1", "Lesion 2"), "Invalid name"),
        (logic.mergeLesions, ("Lesion 1", "Lesion 9"), "no segment 'Lesion 9'"),
        (logic.splitLesion, ("Lesion 1", *CENTERS_RAS[:2]), "outside Lesion 1"),
        (logic.setReference, ("liver", (0, 0, 900)), "outside the PET"),
    ):
        with pytest.raises(InputError, match=message):
            edit(result, *arguments)
    assert not result.edited

    voxels = np.zeros_like(slicer.util.arrayFromVolume(result.background), np.uint8)
    voxels[20:23, 5:8, 5:8] = 1
    result.node.GetSegmentation().AddEmptySegment("Drawn", "Drawn")
    slicer.util.updateSegmentBinaryLabelmapFromArray(voxels, result.node, "Drawn", result.background)
    logic.export(result, tmp_path / "export")
    assert result.read_segmentations([])[0][""].segments[-1].role == "node"


def test_role_that_is_set_in_review_is_accepted(host, tmp_path):
    write_image(create_pet(), tmp_path / "pet.nrrd")
    (tmp_path / "cases.csv").write_text("case,pet\na,pet.nrrd\n")
    options = ["--point", "15,0,40", "--threshold", "4", "-o", str(tmp_path / "out")]
    assert main(["cohort", "headneck", str(tmp_path / "cases.csv"), *options]) == 0
    panel = host.open_panel("HeadNeckSeg")
    panel.form.pages.show("review")
    panel.form["cohort_output"], section = str(tmp_path / "out"), panel.cohort.review
    click_and_wait(host, section.controls.start_button, section.controls)
    assert panel.missing_ct_label.visible and not panel.click_button.enabled
    panel.form["threshold"] = "4"
    assert panel.click_button.enabled and not panel.missing_ct_label.visible
    logic, review = panel.logic, section.review
    logic.setRole(review, "Lesion 1", "node")
    review.accept()
    report = next((tmp_path / "out").rglob("segmentation.seg.nrrd")).with_name("report.json")
    assert get_roles(json.loads(report.read_bytes())) == {"Lesion 1": "node"}
