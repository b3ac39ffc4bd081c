"""Add and remove clicks in the panels, on a result and under review."""

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from cohort.cohorts import read_table, run_cohort
from slicer_side.actions import click_and_wait

from oncoslice.core.errors import InputError
from oncoslice.glioma.compartments import COMPARTMENTS
from oncoslice.headneck.synthetic import NODE, PRIMARY, generate_patient
from oncoslice.imaging.geometry import Grid, from_array
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.scene import markups
from oncoslice.scene.folders import add_nodes
from oncoslice.scene.segmentations import create_segmentation_node, read_segmentation_node
from oncoslice.scene.volumes import create_volume_node

IN_PRIMARY, IN_NODE = (np.multiply(part.center, (-1, -1, 1)).tolist() for part in (PRIMARY, NODE))


def click_at(host, panel, points, *positions):
    for position in positions:
        points.AddControlPoint(position)
    host.settle()
    host.wait_until(lambda: panel.corrections.queue.is_idle)


def read_labels(node):
    return sitk.GetArrayFromImage(read_segmentation_node(node))


def test_glioseg_click_preserves_painting_and_is_undone(host, patient):
    truth, grid = sitk.GetArrayFromImage(patient["truth"]), Grid.from_image(patient["truth"])
    missed = np.where(truth == 3, 2, truth).astype(np.uint8)
    nodes = {name: create_volume_node(patient[name]) for name in ("t1ce", "t1")}
    nodes["mask"] = create_segmentation_node(
        Segmentation(from_array(missed, grid), (*COMPARTMENTS.values(),))
    )
    add_nodes(nodes, "Study")
    panel = host.open_panel("GlioSeg")
    section = panel.corrections
    assert not section.section.is_visible
    result = panel.logic.run(**nodes)
    panel.results.select(result)
    depth = sitk.GetArrayFromImage(sitk.SignedMaurerDistanceMap(patient["truth"] == 3))
    point = grid.to_points(np.unravel_index(depth.argmin(), depth.shape)[::-1]) * (-1, -1, 1)

    host.click(section.add_button)
    assert section.add_button.checked and markups.is_placing(section.placement.points)
    click_at(host, panel, section.placement.points, point.tolist())
    added = read_labels(result.node) == 3
    volume_ml = result.measurements["volumes_ml"]["enhancing"]
    assert added[truth == 3].mean() > 0.5 and f"Added {volume_ml:.2f} mL" in section.controls.status.text

    host.click(section.controls.start_button)
    assert np.array_equal(read_labels(result.node), missed) and not result.edited
    with pytest.raises(InputError, match="no click to undo"):
        panel.logic.undoClick(result)

    painted = added & (missed != 4) & (depth > depth.min())
    painted &= np.indices(added.shape)[0] == np.argwhere(added)[:, 0].max() - 1
    for name, array in ("Segment_2", (missed == 2) & ~painted), ("Segment_4", (missed == 4) | painted):
        slicer.util.updateSegmentBinaryLabelmapFromArray(
            array.view(np.uint8), result.node, name, nodes["t1ce"]
        )
    panel.logic.addPoint(result, point)
    enhancing = slicer.util.arrayFromSegmentBinaryLabelmap(result.node, "Segment_3", nodes["t1ce"]) > 0
    assert painted.any() and not enhancing[painted].any() and enhancing[added].mean() > 0.5
    markups.stop_placing()
    assert not section.add_button.checked


def test_pet_cohort_is_outlined_by_clicks_in_review(host, tmp_path):
    for name, image in generate_patient(extent=(-240, -140), ct_spacing=(3.0, 3.0, 3.0)).items():
        sitk.WriteImage(image, tmp_path / f"{name}.nrrd")
    (tmp_path / "list.csv").write_text("case,PET,CT\na,pet.nrrd,ct.nrrd\nb,pet.nrrd,ct.nrrd\n")
    assert run_cohort("headneck", tmp_path / "list.csv", "-o", tmp_path / "out") == 0
    panel = host.open_panel("HeadNeckSeg")
    section, review = panel.corrections, panel.cohort.review
    panel.form.pages.show("review")
    panel.form["cohort_output"], panel.form["method"] = str(tmp_path / "out"), "max41"
    click_and_wait(host, review.controls.start_button, review.controls)

    host.click(panel.click_button)
    click_at(host, panel, panel.form["points"], IN_PRIMARY, IN_NODE)
    assert section.controls.status.text.startswith("2 lesions")
    click_and_wait(host, review.accept_button, review.controls)
    host.wait_until(lambda: panel.form["points"] is not None and section.controls.run is None)
    assert review.review.case.name == "b" and markups.is_placing(panel.form["points"])

    assert "to Lesion 1" in panel.logic.addPoint(review.review, IN_NODE)
    assert "to Lesion 2" in panel.logic.addPoint(review.review, IN_PRIMARY)
    panel.logic.undoClick(review.review)
    click_and_wait(host, review.accept_button, review.controls)
    rows = read_table(tmp_path / "out")
    assert [(row["lesion_count"], row["reviewed"]) for row in rows.values()] == [("2", "true"), ("1", "true")]
    assert float(rows["b"]["total.suv_max"]) == pytest.approx(NODE.suv, rel=0.25)
