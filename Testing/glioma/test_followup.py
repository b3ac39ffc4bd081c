"""Change since a prior scan, and the response."""

import numpy as np
import pytest
import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.glioma.compartments import COMPARTMENTS
from oncoslice.glioma.followup.timeline import build_timeline_tables, draw_timelines
from oncoslice.glioma.measurements import measure_segmentation, remeasure_segmentation
from oncoslice.glioma.request import GliomaRequest
from oncoslice.glioma.study import StudyRecord
from oncoslice.glioma.synthetic import TUMOR, generate_patient
from oncoslice.imaging.geometry import Grid, from_array, resample
from oncoslice.imaging.registration.pyramid import downsample
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.results import CohortCase

GRID = Grid.from_points(np.array([(-44.0, -24, -20), (44, 24, 20)]), 1.0)
LEFT, RIGHT = (22, 0, 0), (-22, 0, 0)


def create_spheres(*spheres, grid=GRID):
    """Each sphere is a center, a radius and optionally a label value, by default that of enhancing tumor."""
    points = grid.to_points(np.moveaxis(np.indices(grid.size[::-1])[::-1], 0, -1))
    labels = np.zeros(grid.size[::-1], np.uint8)
    for center, radius, *value in spheres:
        labels[np.linalg.norm(points - center, axis=-1) <= radius] = value[0] if value else 3
    return Segmentation(from_array(labels, grid), tuple(COMPARTMENTS.values()))


def compare_spheres(before, after, shift=(0, 0, 0)):
    transform = Grid.from_axes((), np.eye(3), shift).affine.tolist()
    prior = {"source": "user", "model": None, "inputs_used": [], "interval_days": 90, "transform": transform}
    study = StudyRecord("followup", "user", ["t1ce"], [], prior=prior)
    return measure_segmentation(create_spheres(*after), study, create_spheres(*before))


@pytest.mark.parametrize(
    ("before", "after", "response", "new_count"),
    [
        ([(LEFT, 10)], [(LEFT, 10.5)], "stable disease", 0),
        ([(LEFT, 10)], [(LEFT, 12)], "progressive disease", 0),
        ([(LEFT, 12)], [(LEFT, 7)], "partial response", 0),
        ([(LEFT, 10)], [], "complete response", 0),
        ([(LEFT, 12)], [(LEFT, 7), (RIGHT, 4)], "progressive disease", 1),
        ([(LEFT, 10)], [(LEFT, 10), (RIGHT, 2)], "stable disease", 0),
        ([(LEFT, 3)], [(LEFT, 4)], "stable disease", 0),
        ([(LEFT, 4)], [], "stable disease", 0),
        ([], [], "stable disease", 0),
        ([], [(LEFT, 6)], "progressive disease", 1),
        ([((0, 0, 0), 18)], [((-12, 0, 0), 6), ((12, 0, 0), 6)], "partial response", 0),
    ],
)
def test_response_follows_the_limits(before, after, response, new_count):
    measured = compare_spheres(before, after).measurements
    change = measured["change"]
    assert (change["response"], change["response_by_diameters"]) == (response, response)
    assert change["new_lesion_count"] == new_count
    assert (change["enhancing_percent"] is None) == (not before)
    assert measured["rano_class"] is measured["residual_tumor"] is None


def test_lesions_are_matched_through_the_transform_and_follow_edits():
    result = compare_spheres([((12, 0, 0), 6), ((-32, 0, 0), 5)], [((22, 0, 0), 3)], shift=(-10, 0, 0))
    persistent, resolved = result.measurements["lesions"]
    assert (persistent["status"], resolved["status"]) == ("persistent", "resolved")
    assert resolved["center_ras_mm"] == [22, 0, 0]
    assert persistent["prior_long_diameter_mm"] == pytest.approx(12.5, abs=1)
    prior = create_spheres(((12, 0, 0), 3))
    edited = remeasure_segmentation(result.segmentation, result.measurements, prior_segmentation=prior)
    assert edited.measurements["change"]["enhancing_percent"] == 0
    assert remeasure_segmentation(result.segmentation, result.measurements).measurements["change"] is None


def test_rim_of_a_cavity_is_not_measurable_but_a_nodule_is():
    rim = [((0, 0, 0), 17), ((0, 0, 0), 15, 4)]
    for spheres, is_measurable in (rim, False), ([*rim, ((22, 0, 0), 7)], True):
        (lesion,) = compare_spheres([], spheres).measurements["lesions"]
        assert lesion["measurable"] is is_measurable
        assert lesion["long_diameter_mm"] < 25


def test_timeline_measures_response_from_baseline_and_progression_from_nadir():
    radii = (14, 11, 8, 8.5, 9.3)
    cases = [
        CohortCase(f"p_{n}", compare_spheres([(LEFT, a)], [(LEFT, b)]).measurements, subject="p", day=60 * n)
        for n, (a, b) in enumerate(zip((radii[0], *radii), radii, strict=False))
    ]
    records = build_timeline_tables([*cases, CohortCase("other", {})])["time_points"].to_records()
    expected = [None, "stable disease", "partial response", "partial response", "progressive disease"]
    assert [record["response"] for record in records] == expected
    assert cases[-1].measurements["change"]["response"] == "stable disease"
    assert [record["is_nadir"] for record in records] == [False, False, True, False, False]
    assert len(draw_timelines(cases)) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prior_t1ce": "b"}, "needs the stage followup"),
        ({"stage": "followup", "prior_mask": "b"}, "prior T1ce is missing"),
        ({"stage": "followup", "preop_t1ce": "b"}, "no pre-op scan"),
    ],
)
def test_request_rejects_inputs_of_another_stage(arguments, message):
    with pytest.raises(InputError, match=message):
        GliomaRequest("a", **arguments)


def test_moved_noisy_copy_is_stable_and_an_added_lesion_is_new():
    scan = downsample(generate_patient()["preop_t1ce"], 2.5)
    pose = sitk.Euler3DTransform((0, 0, 0), 0.1, -0.05, 0.08, (4, -3, 2))
    array = sitk.GetArrayFromImage(resample(scan, scan, pose))
    prior = from_array(
        1.7 * (array + (array > 0) * np.random.default_rng(0).normal(0, 12, array.shape)), scan
    )
    result = GliomaRequest(scan, stage="followup", prior_t1ce=prior, check_scans=False).run()
    change = result.measurements["change"]
    assert (change["response"], change["new_lesion_count"]) == ("stable disease", 0)
    assert change["prior_enhancing_ml"] > 5
    assert abs(change["enhancing_percent"]) < 15

    grid, center = Grid.from_image(scan), pose.GetInverse().TransformPoint(TUMOR.tolist())
    masks = create_spheres((TUMOR, 9), ((-30, 20, 0), 6), grid=grid), create_spheres((center, 9), grid=grid)
    result = GliomaRequest(scan, mask=masks[0], stage="followup", prior_t1ce=prior, prior_mask=masks[1]).run()
    after, before = (np.count_nonzero(sitk.GetArrayViewFromImage(mask.labels)) for mask in masks)
    assert result.measurements["change"]["enhancing_percent"] == pytest.approx(
        100 * (after / before - 1), 1e-5
    )
    assert [lesion["status"] for lesion in result.measurements["lesions"]] == ["persistent", "new"]
    change_map = result.maps["enhancing_change"]
    values = [
        change_map[change_map.TransformPhysicalPointToIndex(p)] for p in (TUMOR.tolist(), (-30.0, 20.0, 0.0))
    ]
    assert values == [2, 3]
