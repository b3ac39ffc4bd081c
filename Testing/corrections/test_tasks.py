"""Add and remove points in the tasks, and a PET cohort without points."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
from cohort.cohorts import read_table, run_cohort

import oncoslice
from oncoslice.cli.main import main
from oncoslice.cohort import review
from oncoslice.core.errors import InputError
from oncoslice.glioma import synthetic as glioma
from oncoslice.glioma.compartments import COMPARTMENTS
from oncoslice.headneck.synthetic import NODE, PRIMARY, generate_patient
from oncoslice.imaging.geometry import Grid, from_array
from oncoslice.imaging.segmentation import Segmentation

IN_PRIMARY, IN_NODE = (tuple(np.multiply(part.center, (-1, -1, 1)).tolist()) for part in (PRIMARY, NODE))


@pytest.fixture(scope="module")
def neck(tmp_path_factory):
    directory = tmp_path_factory.mktemp("neck")
    for name, image in generate_patient(extent=(-240, -140), ct_spacing=(3.0, 3.0, 3.0)).items():
        sitk.WriteImage(image, directory / f"{name}.nrrd")
    return {name: directory / f"{name}.nrrd" for name in ("pet", "ct")}


def format_point(point):
    return ",".join(map(str, point))


def test_flags_apply_in_the_order_given(neck, tmp_path):
    clicks = [("remove", IN_NODE), ("add", IN_PRIMARY), ("add", IN_NODE), ("remove", IN_PRIMARY)]
    flags = [text for action, point in clicks for text in (f"--{action}-point", format_point(point))]
    assert main(["headneck", "--pet", str(neck["pet"]), *flags, "-o", str(tmp_path)]) == 0
    report = json.loads((tmp_path / "report.json").read_bytes())
    assert [(c["action"], tuple(c["point_ras"])) for c in report["settings"]["corrections"]] == clicks
    assert sum("changed nothing" in warning for warning in report["warnings"]) == 1
    node = report["lesions"][-1]
    assert node["name"] == "Lesion 2" and node["suv_max"] == pytest.approx(NODE.suv, rel=0.25)
    assert report["edited"]


def test_add_point_extends_the_lesion_of_a_mask(neck):
    whole = oncoslice.run_task("headneck", **neck, point=[IN_PRIMARY, IN_NODE], method="max41")
    labels, grid = (
        sitk.GetArrayFromImage(whole.segmentation.labels),
        Grid.from_image(whole.segmentation.labels),
    )
    labels[round(grid.to_indices(PRIMARY.center)[2]) :] = 0
    mask = Segmentation(from_array(labels, grid), whole.segmentation.segments)
    result = oncoslice.run_task("headneck", **neck, mask=mask, add_point=np.add(IN_PRIMARY, (0, 0, 7)))
    (primary, node), expected = result.measurements["lesions"], whole.measurements["lesions"]
    assert primary["volume_ml"] == pytest.approx(expected[0]["volume_ml"], rel=0.25)
    assert (node["volume_ml"], node["role"]) == (expected[1]["volume_ml"], expected[1]["role"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"add_point": (0, 0, 500)}, "add point R,A,S = 0.0,0.0,500.0 is outside the scan"),
        ({"add_point": IN_NODE, "roi": (*IN_PRIMARY, 40, 40, 40)}, "outside the region"),
        ({"add_point": IN_NODE, "point_order": "add;remove"}, "Invalid point_order"),
        ({"remove_point": IN_NODE}, "Give a point in each lesion"),
    ],
)
def test_invalid_points_are_rejected(neck, options, message):
    with pytest.raises(InputError, match=message):
        oncoslice.run_task("headneck", **neck, **options)


def test_cohort_case_without_points_is_unmeasured_until_accepted(neck, tmp_path):
    (tmp_path / "list.csv").write_text(f"case,PET,CT\na,{neck['pet']},{neck['ct']}\n")
    assert run_cohort("headneck", tmp_path / "list.csv", "-o", tmp_path / "out") == 0
    row = read_table(tmp_path / "out")["a"]
    assert (row["lesion_count"], row["total.mtv_ml"], row["needs_review"]) == ("", "", "true")
    review.accept_case(tmp_path / "out", "a")
    row = read_table(tmp_path / "out")["a"]
    assert row["lesion_count"] == "0" and "Not outlined" not in row["warnings"]
    methods = (tmp_path / "out/methods.txt").read_text(encoding="utf-8")
    assert "Settings were Method: Clicks and manual edits." in methods


def test_glioma_points_correct_the_named_compartment():
    patient = glioma.generate_patient()
    truth, segments = sitk.GetArrayFromImage(patient["truth"]), tuple(COMPARTMENTS.values())
    scans = {name: patient[name] for name in ("t1ce", "t1")}

    def correct_mask(labels, value, option, **options):
        depth = sitk.GetArrayFromImage(sitk.SignedMaurerDistanceMap(patient["truth"] == value))
        point = glioma.GRID.to_points(np.unravel_index(depth.argmin(), depth.shape)[::-1]) * (-1, -1, 1)
        mask = Segmentation(from_array(labels, glioma.GRID), segments)
        result = oncoslice.segment_glioma(**scans, mask=mask, **{option: point}, **options)
        return sitk.GetArrayFromImage(result.segmentation.labels), result.measurements

    missed = np.where(truth == 3, 2, truth).astype(np.uint8)
    labels, measurements = correct_mask(missed, 3, "add_point")
    assert 2 * (labels[truth == 3] == 3).sum() / ((labels == 3).sum() + (truth == 3).sum()) > 0.6
    assert (labels[labels != missed] == 3).all() and measurements["residual_tumor"]

    labels, _ = correct_mask(truth, 4, "remove_point", refine_segment="cavity")
    assert (labels != truth).any() and (truth[labels != truth] == 4).all()
    with pytest.raises(InputError, match="Invalid segment to refine 'liver'"):
        correct_mask(truth, 4, "add_point", refine_segment="liver")
