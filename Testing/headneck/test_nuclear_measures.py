"""Thresholds, SUL, references, diameters, flags, and the neck on scans with little or no brain uptake."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from headneck.pet_files import write_pet
from headneck.spheres import CENTERS, GRID, RADII_MM, create_pet
from oncoslice.core.errors import InputError
from oncoslice.headneck import synthetic
from oncoslice.headneck.flags import flag_lesion, score_outline
from oncoslice.headneck.measurements import PEAK_RADIUS_MM, measure_uptake
from oncoslice.headneck.organs import OrganDetector
from oncoslice.headneck.report import remeasure_result
from oncoslice.headneck.request import HeadNeckRequest
from oncoslice.headneck.roi import find_head
from oncoslice.imaging.diameters import measure_axial_diameters, measure_diameter_3d
from oncoslice.imaging.geometry import Box, Grid, from_array
from oncoslice.imaging.suv.conversion import SuvConversion
from oncoslice.imaging.suv.study import read_scan
from oncoslice.results import EditedResult

PET = create_pet()


def run_request(pet=PET, points=CENTERS[:1], threshold="4", **fields):
    return HeadNeckRequest(pet, None, points, threshold=threshold, with_figures=False, **fields).run()


def get_codes(result):
    return [warning.code for warning in result.warnings if warning.severity == "warning"]


@pytest.mark.parametrize(("threshold", "suv"), [("4", 4), ("2.5", 2.5), ("50%", 5.5), ("70 %", 7.7)])
def test_threshold_gives_analytic_volume_from_point_region_and_mask(threshold, suv):
    expected_ml = 4 / 3 * np.pi * RADII_MM[0] ** 3 * ((11 - suv) / 10) ** 1.5 / 1000
    sources = (
        {},
        {"points": (), "roi": Box(CENTERS[0], (45,) * 3)},
        {"points": (), "mask": create_pet(CENTERS[:1]) > 1.5},
    )
    volumes = {run_request(threshold=threshold, **item).measurements["total"]["mtv_ml"] for item in sources}
    assert len(volumes) == 1 and volumes.pop() == pytest.approx(expected_ml, rel=0.08)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        *(({"threshold": text}, "Invalid threshold") for text in ("0", "-1", "100%", "nan", "high")),
        ({"method": "max41"}, "not both"),
        ({"threshold": None}, "needs a CT"),
        ({"patient_height": 1.8}, "30 to 250 cm"),
        ({"liver_points": ((0, 0, 900),)}, "outside the PET"),
    ],
)
def test_invalid_options_are_rejected(fields, message):
    with pytest.raises(InputError, match=message):
        run_request(**fields)


def test_sul_needs_height_weight_and_sex_from_options_or_header():
    assert run_request(patient_height=180, patient_weight=81).measurements["total"]["sul_peak"] is None
    header = SuvConversion("generated", weight_kg=81, sex="F").mark(sitk.Image(PET))
    for result, factor in (
        (run_request(patient_height=180, patient_weight=81, patient_sex="M"), 9270 / (6680 + 216 * 25)),
        (run_request(header, patient_height=180), 9270 / (8780 + 244 * 25)),
    ):
        lesion = result.measurements["lesions"][0]
        assert lesion["sul_peak"] == pytest.approx(factor * lesion["suv_peak"], abs=0.002)


def test_ibsi_peak_is_mean_of_voxels_whose_centers_are_in_sphere():
    suv = np.random.default_rng(0).uniform(1, 9, (4, 4, 5)).astype(np.float32)
    grid = Grid(suv.shape[::-1], np.diag([2.0, 2, 2, 1]))
    points = 2 * np.argwhere(suv)
    expected = max(suv.ravel()[np.linalg.norm(points - p, axis=1) <= PEAK_RADIUS_MM].mean() for p in points)
    uptake = measure_uptake(from_array(suv, grid), from_array(suv > 0, grid))
    assert uptake.suv_peak_ibsi == pytest.approx(expected, rel=1e-5)


def test_diameters_of_rotated_ellipsoid():
    grid = Grid.from_axes((70, 70, 40), np.diag([0.8, 0.8, 2.0]), (-27.6, -27.6, -39))
    x, y, z = np.moveaxis(grid.to_points(np.moveaxis(np.indices(grid.size[::-1])[::-1], 0, -1)), -1, 0)
    mask = from_array(
        ((0.8 * x + 0.6 * y) / 20) ** 2 + ((0.6 * x - 0.8 * y) / 9) ** 2 + (z / 30) ** 2 <= 1, grid
    )
    assert (*measure_axial_diameters(mask), measure_diameter_3d(mask)) == pytest.approx((40, 18, 60), abs=1)


def test_reference_at_point_is_not_measured_in_lesion():
    result = run_request(liver_points=((0, 0, 130),), blood_pool_points=(CENTERS[0],))
    liver, blood_pool = result.measurements["references"].values()
    assert (liver["suv_mean"], liver["suv_sd"], liver["sul_mean"]) == (pytest.approx(1, 0.01), 0.01, None)
    assert blood_pool["suv_mean"] is None and get_codes(result) == ["reference_not_measured"]


def test_references_are_located_in_liver_and_aorta(whole_body_scans):
    aorta = synthetic.Ellipsoid((28, 14, -460), (12, 12, 150), 45, 1.8)
    grid = Grid.from_image(whole_body_scans["ct"])
    hounsfield = sitk.GetArrayFromImage(whole_body_scans["ct"])
    for structure in replace(aorta, radii=(20, 20, 150), hounsfield=-100), synthetic.BODY[9], aorta:
        hounsfield[synthetic.render_ellipsoids((structure,), grid, "suv", 0) > 0] = structure.hounsfield
    organs = OrganDetector(whole_body_scans["pet"], from_array(hounsfield, grid))
    assert np.linalg.norm(organs.locate_blood_pool()[:2] - aorta.center[:2]) < 4
    assert np.linalg.norm(organs.locate_liver() - (-55, 0, -590)) < 35
    assert OrganDetector(*map(whole_body_scans.get, ("pet", "ct"))).locate_blood_pool() is None


def test_leakage_flag_remains_until_that_lesion_is_edited():
    suv = sitk.GetArrayFromImage(PET)
    suv[16, 15, 5:38] = suv[16:60, 15, 37] = 5  # A vessel that touches the first lesion.
    pet = from_array(suv, GRID)
    result = run_request(pet, (CENTERS[0], CENTERS[2]))
    assert [lesion["flags"] for lesion in result.measurements["lesions"]] == ["leakage", None]
    for removed, expected in (np.s_[90:], ["lesion_leaks"]), (np.s_[:70, :, 22:], []):
        labels = sitk.GetArrayFromImage(result.segmentation.labels)
        labels[removed] = 0
        edited = replace(result.segmentation, labels=from_array(labels, GRID))
        edit = EditedResult(edited, result.measurements, result.warnings, None, result.settings, {"pet": pet})
        assert get_codes(remeasure_result(edit)) == expected


def test_scan_edge_and_fold_disagreement_are_flagged():
    assert get_codes(run_request()) == [] and get_codes(run_request(PET[:, :, 14:])) == [
        "lesion_at_scan_edge"
    ]
    mask = create_pet(CENTERS[:1]) > 4
    for agreement, expected in (0.95, []), (0.7, ["folds_disagree"]):
        assert [
            w.code for w in flag_lesion("A", mask, [GRID], [score_outline(PET, mask, agreement)])
        ] == expected


def test_neck_is_found_below_cut_off_or_cold_brain(whole_body_scans):
    pet = whole_body_scans["pet"]
    expected = find_head(pet).box.center
    top_index = round(Grid.from_image(pet).to_indices((0, 0, -126))[2])
    cut_off, cold = find_head(pet[:, :, :top_index]), find_head(sitk.Clamp(pet, upperBound=2.5))
    assert np.abs(np.subtract(cut_off.box.center, expected))[[0, 2]].max() < 8
    assert cut_off.get_fraction_in_brain(pet[:, :, top_index - 2 : top_index] > 6) > 0.9
    assert cold.box.contains(np.array([synthetic.PRIMARY.center, synthetic.NODE.center])).all()


def test_study_directory_ignores_uncorrected_series_that_lists_attenuation(tmp_path):
    write_pet(tmp_path, prefix="corrected")
    write_pet(tmp_path, prefix="uncorrected", Units="PROPCNTS")
    assert SuvConversion.from_image(read_scan(tmp_path, "PET", "PT", [])).weight_kg == 70


def test_high_uptake_that_model_misses_is_thresholded_and_flagged(neck_scans, monkeypatch):
    monkeypatch.setattr("oncoslice.headneck.point_model._predict_window", lambda *_: None)
    request = HeadNeckRequest(
        neck_scans["pet"], neck_scans["ct"], (synthetic.PRIMARY.center,), with_figures=False
    )
    result, expected = request.run(), replace(request, method="max41").run()
    assert result.measurements == expected.measurements and get_codes(result) == ["model_missed_lesion"]
