"""Accept stores the displayed segmentation, regardless of its origin."""

import json
import shutil

import numpy as np
import pytest
import slicer

from oncoslice.cli.main import main
from oncoslice.core.errors import InputError
from oncoslice.headneck.synthetic import NODE, PRIMARY, Ellipsoid, generate_patient
from oncoslice.imaging.io.write import write_image

SECOND_NODE = Ellipsoid((38, 10, -240), (9, 9, 10), 55, 6.0)
IN_NODE, IN_SECOND_NODE = (np.multiply(part.center, (-1, -1, 1)).tolist() for part in (NODE, SECOND_NODE))


@pytest.fixture(scope="module")
def finished_cohort(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cohort")
    scans = generate_patient((PRIMARY, NODE, SECOND_NODE), (-270, -150), (3, 3, 3))
    for name, image in scans.items():
        write_image(image[20:-20, 10:-10], directory / f"{name}.nrrd")
    (directory / "cases.csv").write_text("case,pet,ct\na,pet.nrrd,ct.nrrd\nb,pet.nrrd,ct.nrrd\n")
    options = ["--point=-14,30,-178", "--method", "max41", "-o", str(directory / "out")]
    assert main(["cohort", "headneck", str(directory / "cases.csv"), *options]) == 0
    return directory


@pytest.fixture
def panel(host, finished_cohort, tmp_path):
    shutil.copytree(finished_cohort, tmp_path / "cohort")
    panel = host.open_panel("HeadNeckSeg")
    section = panel.cohort.review
    panel.form.pages.show("review")
    panel.form["cohort_output"], panel.form["method"] = str(tmp_path / "cohort/out"), "max41"
    host.click(section.controls.start_button)
    host.finish(section.controls)
    panel.form["points"] = host.scene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode")
    return panel


def read_report(panel, case="a"):
    return json.loads((panel.cohort.review.review.output / case / "report.json").read_bytes())


def click_accept(host, panel):
    host.click(panel.cohort.review.accept_button)
    host.finish(panel.cohort.review.controls)


def test_accept_waits_for_queued_clicks_and_saves_them(host, panel):
    first_lesion = read_report(panel)["lesions"][0]
    for point in IN_NODE, IN_SECOND_NODE:
        panel.form["points"].AddControlPoint(point)
    click_accept(host, panel)
    report = read_report(panel)
    assert report["lesion_count"] == 3 and report["lesions"][0] == first_lesion
    review = panel.cohort.review.review
    assert review.case.name == "b" and panel.form["pet"] is review.nodes.volumes["pet"]
    nodes = slicer.util.getNodesByClass("vtkMRMLSegmentationNode")
    assert [node.GetName() for node in nodes if node.GetDisplayVisibility()] == ["b segmentation"]


def test_pet_is_fused_with_ct(panel):
    volumes = panel.cohort.review.review.nodes.volumes
    layers = slicer.util.getNode("vtkMRMLSliceCompositeNodeRed")
    assert layers.GetBackgroundVolumeID() == volumes["ct"].GetID()
    assert layers.GetForegroundVolumeID() == volumes["pet"].GetID()


def test_accept_stores_visible_segmentation(host, panel):
    review = panel.cohort.review.review
    loaded, first_total = review.nodes.segmentation, read_report(panel)["total"]
    run = panel.logic.start(panel.form["pet"], panel.form["ct"], point=IN_NODE, method="max41")
    review.accept()
    result = run.wait()
    assert not loaded.GetDisplayVisibility() and read_report(panel)["total"] == result.measurements["total"]

    loaded.SetDisplayVisibility(True)
    with pytest.raises(InputError, match="Show only the one"):
        review.accept()
    result.node.SetDisplayVisibility(False)
    review.accept()
    assert read_report(panel)["total"] == first_total


def test_edits_during_accept_or_loading_are_not_lost(host, panel):
    review = panel.cohort.review.review
    content = review.nodes.segmentation.GetSegmentation()
    run = review.startAccept()
    run.poll()
    content.RemoveAllSegments()
    run.wait()
    assert read_report(panel)["lesion_count"] == 0

    run = review.startOpen("a")
    run.poll()
    content.AddEmptySegment("new")
    with pytest.raises(InputError, match="stays open"):
        run.wait()
    assert review.case.name == "a" and review.nodes.edited


def test_glioma_result_from_apply_is_saved(host, scans, tmp_path):
    (tmp_path / "cases.csv").write_text(f"case,t1ce,mask\na,{scans['t1ce']},{scans['mask']}")
    assert main(["cohort", "glioma", str(tmp_path / "cases.csv"), "-o", str(tmp_path / "out")]) == 0
    logic = host.load_module("GlioSeg").GlioSegLogic()
    review = logic.review(tmp_path / "out")
    result = logic.run(review.nodes.background, mask=scans["mask"])
    result.node.GetSegmentation().RemoveSegment("Segment_3")
    review.accept()
    assert json.loads((tmp_path / "out/a/report.json").read_bytes())["volumes_ml"]["enhancing"] == 0
