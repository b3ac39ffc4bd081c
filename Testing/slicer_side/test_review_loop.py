"""Decisions, comments, shortcuts, prefetching and further segmentations in a review."""

import shutil

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from cohort.cohorts import read_table
from PySide6 import QtCore, QtTest
from slicer_host.pythonqt import unwrap
from slicer_side.actions import click_and_wait

from oncoslice.cli.main import main
from oncoslice.glioma.compartments import COMPARTMENTS
from oncoslice.imaging.io.write import write_segmentation
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.panels.review_logic import Review


def write_cube(path, size):
    labels = sitk.GetImageFromArray(np.pad(np.full((size,) * 3, 3, np.uint8), (24 - size) // 2))
    write_segmentation(Segmentation(labels, (COMPARTMENTS["enhancing"],)), path)


@pytest.fixture(scope="module")
def finished_cohort(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("cohort"), np.random.default_rng(0)
    for name, size in ("post", 6), ("pre", 16):
        sitk.WriteImage(sitk.GetImageFromArray(rng.uniform(1, 99, (24,) * 3)), directory / f"{name}.nrrd")
        write_cube(directory / f"{name}.seg.nrrd", size)
    rows = [f"{name},post.nrrd,post.seg.nrrd,pre.nrrd,pre.seg.nrrd" for name in "abc"]
    (directory / "cases.csv").write_text("\n".join(["case,t1ce,mask,preop_t1ce,preop_mask", *rows]))
    assert main(["cohort", "glioma", str(directory / "cases.csv"), "-o", str(directory / "out")]) == 0
    return directory


@pytest.fixture
def output(finished_cohort, tmp_path):
    return shutil.copytree(finished_cohort, tmp_path / "cohort") / "out"


@pytest.fixture
def panel(host, output):
    panel = host.open_panel("GlioSeg")
    panel.form.pages.show("review")
    panel.form["cohort_output"] = str(output)
    click_and_wait(host, panel.cohort.review.controls.start_button, panel.cohort.review.controls)
    return panel


def press_shortcut(host, panel, key):
    unwrap(panel.parent).activateWindow()
    host.settle()
    QtTest.QTest.keyClick(unwrap(panel.parent), key, QtCore.Qt.AltModifier)
    host.finish(panel.cohort.review.controls)


def test_shortcuts_skip_reject_and_accept_with_comments(host, panel, output):
    section = panel.cohort.review
    assert all(flag in section.flags.text for flag in section.review.case.flags) and section.flags.visible
    for key, comment in ("s", "Ask again"), ("r", "Motion"), ("a", "Fine"):
        section.comment.text = comment
        press_shortcut(host, panel, key)
    rows = [(row.state, row.comment) for row in Review(output).open().cases]
    assert rows == [("flagged", "Ask again"), ("rejected", "Motion"), ("accepted", "Fine")]
    assert (section.review.case.name, section.comment.text) == ("a", "Ask again")
    assert section.controls.status.text == "2 of 3 cases are reviewed." and not section.skip_button.enabled

    panel.form.pages.show("case")
    press_shortcut(host, panel, "a")
    assert not section.review.case.reviewed


def test_preop_outline_edit_is_stored_and_can_be_undone(host, panel, output, monkeypatch):
    section, editor_arguments = panel.cohort.review, []
    monkeypatch.setattr(
        "oncoslice.scene.application.open_segment_editor", lambda *nodes: editor_arguments.extend(nodes)
    )
    click_and_wait(host, section.extra_buttons["preop_segmentation"], section.controls)
    (outline, scan), review = editor_arguments, section.review
    assert scan.GetName() == "a preop_t1ce" and outline.GetDisplayVisibility() and not review.nodes.edited
    segment_id = outline.GetSegmentation().GetNthSegmentID(0)
    voxels = slicer.util.arrayFromSegmentBinaryLabelmap(outline, segment_id, scan).copy()
    for first_slice, expected_ml in (12, 2.048), (0, 4.096):
        edited = voxels * (np.arange(24) >= first_slice)[:, None, None]
        slicer.util.updateSegmentBinaryLabelmapFromArray(edited, outline, segment_id, scan)
        assert review.nodes.edited and not review.accept().nodes.edited
        assert float(read_table(output)["a"]["preop_volume_ml"]) == pytest.approx(expected_ml, abs=0.01)
    review.open("b")
    assert [node.GetName() for node in slicer.util.getNodesByClass("vtkMRMLVolumeNode")] == ["b t1ce"]


def test_next_case_is_prefetched_unless_its_files_change(host, output):
    review, messages = Review(output).open(), []
    review.startOpen("b").on_update(lambda event: messages.append(event.message)).wait()
    assert "Loading the case" not in messages

    review.comment("Waits for the prefetch of c.")
    write_cube(output / "c/segmentation.seg.nrrd", 10)
    nodes = review.open("c").nodes
    voxels = slicer.util.arrayFromSegmentBinaryLabelmap(nodes.segmentation, "Segment_3", nodes.background)
    assert voxels.sum() == 1000
