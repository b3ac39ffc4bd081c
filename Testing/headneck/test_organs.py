"""Regions that bound a lesion, and the exclusion of normal uptake from the totals."""

import numpy as np
import pytest
import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.headneck.organs import OrganDetector
from oncoslice.headneck.request import HeadNeckRequest
from oncoslice.headneck.synthetic import (
    BLADDER,
    BRAIN,
    PRIMARY,
    Ellipsoid,
    generate_patient,
    render_ellipsoids,
)
from oncoslice.imaging.geometry import Box, Grid, from_array, get_foreground_points

ORGANS = {"brain": BRAIN.center, "heart": (22, -25, -485), "liver": (-55, 0, -590), "bladder": BLADDER.center}
LESIONS = {
    "in the brain": Ellipsoid((20, 20, -70), (14, 14, 14), 45, 22),
    "under the brain": Ellipsoid((0, -20, -165), (22, 22, 18), 50, 8),
    "in the liver": Ellipsoid((-70, 0, -590), (25, 25, 25), 45, 7),
    "in the left lung": Ellipsoid((85, 20, -430), (28, 28, 28), 40, 9),
    "above the heart": Ellipsoid((0, -35, -385), (30, 30, 30), 40, 9),
    "large, in the abdomen": Ellipsoid((75, 0, -680), (55, 55, 62), 15, 3),
    "solid, in the pelvis": Ellipsoid((0, 5, -735), (26, 26, 26), 45, 14),
}


def run_request(scans, *points, **fields):
    return HeadNeckRequest(scans["pet"], scans["ct"], points, with_figures=False, **fields).run()


@pytest.mark.parametrize("method", ["model", "max41", "suv2.5"])
def test_the_region_bounds_a_clicked_lesion(neck_scans, method):
    upper_half = Box(tuple(np.add(PRIMARY.center, (0, 0, 10))), (60, 60, 24))
    unbounded, bounded = (
        run_request(neck_scans, PRIMARY.center, method=method, roi=r) for r in (None, upper_half)
    )
    assert upper_half.contains(get_foreground_points(bounded.segmentation.labels)).all()
    assert 0.4 < bounded.measurements["total"]["mtv_ml"] / unbounded.measurements["total"]["mtv_ml"] < 0.75


def test_the_region_bounds_a_mask_and_must_contain_the_points(neck_scans):
    mask = from_array(
        render_ellipsoids((PRIMARY,), Grid.from_image(neck_scans["ct"]), "suv", 0) > 0, neck_scans["ct"]
    )
    region = Box(tuple(np.add(PRIMARY.center, 0.3)), (12, 12, 12))
    assert run_request(neck_scans, mask=mask, roi=region).measurements["total"]["volume_ml"] == 12**3 / 1000
    with pytest.raises(InputError, match="outside the region"):
        HeadNeckRequest("pet", "ct", ((0, 0, 0),), roi=region).validate()


@pytest.mark.parametrize("method", ["max41", "suv2.5"])
def test_organs_are_excluded_from_the_totals(whole_body_scans, method):
    result = run_request(whole_body_scans, *ORGANS.values(), PRIMARY.center, method=method)
    assert result.measurements == run_request(whole_body_scans, PRIMARY.center, method=method).measurements
    for organ, warning in zip(ORGANS, result.warnings[1:], strict=True):
        assert f"normal uptake of the {organ}" in warning


def test_include_organs_counts_an_organ(whole_body_scans):
    result = run_request(whole_body_scans, BLADDER.center, method="max41", include_organs=True)
    assert result.measurements["total"]["mtv_ml"] == pytest.approx(
        4 / 3 * np.pi * 35 * 30 * 28 / 1000, rel=0.1
    )


def test_lesions_in_or_like_an_organ_are_not_excluded():
    scans = generate_patient(tuple(LESIONS.values()), ct_spacing=(4, 4, 4))
    detector, grid = OrganDetector(scans["pet"], scans["ct"]), Grid.from_image(scans["pet"])
    masks = {
        name: from_array(render_ellipsoids((ellipsoid,), grid, "suv", 0) > 0, grid)
        for name, ellipsoid in LESIONS.items()
    }
    assert {name: detector.find_organ(mask) for name, mask in masks.items()} == dict.fromkeys(LESIONS)


def test_no_real_sarcoma_is_excluded(shared):
    directories = sorted((shared / "data/petct").glob("STS_*"))
    assert directories
    for directory in directories:
        pet, ct, mask = (sitk.ReadImage(next(directory.glob(f"*_{name}.*"))) for name in ("pet", "ct", "seg"))
        assert OrganDetector(pet, ct).find_organ(mask) is None
