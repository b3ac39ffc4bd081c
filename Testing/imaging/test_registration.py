import numpy as np
import pytest
import SimpleITK as sitk
from recipes.mri.raw_scans import create_rigid_motion, simulate_rescan

from oncoslice.imaging.geometry import Grid, from_array, get_foreground_points, resample
from oncoslice.imaging.registration.deformable import register_deformable
from oncoslice.imaging.registration.pyramid import downsample
from oncoslice.imaging.registration.rigid import RigidRegistration


def transform_points(transform, points):
    return np.array([transform.TransformPoint(point.tolist()) for point in points])


@pytest.fixture(scope="module")
def region(patient):
    return sitk.BinaryErode(downsample(patient["t1ce"] > 0, 2.5) > 0, (2, 2, 2))


@pytest.mark.parametrize(
    ("name", "degrees", "mm", "thickness"), [("t1", 5, 7, 4), ("flair", 12, 20, 4), ("t2", 30, 9, 1)]
)
def test_rigid_recovers_a_known_motion_across_contrasts(patient, region, name, degrees, mm, thickness):
    padded = sitk.ConstantPad(patient[name], (16,) * 3, (16,) * 3)
    expected = create_rigid_motion(padded, degrees, mm, seed=degrees)
    moving = sitk.DICOMOrient(simulate_rescan(padded, expected, thickness), "ASR")
    result = RigidRegistration(patient["t1ce"], region).search(
        moving, get_foreground_points(moving > 0).mean(axis=0)
    )
    points = get_foreground_points(region)[::200]
    assert (
        np.linalg.norm(
            transform_points(expected, transform_points(result.transform, points)) - points, axis=1
        ).mean()
        < 0.5
    )


def test_deformable_recovers_a_known_warp_under_bias(patient, region):
    fixed = patient["t1ce"]
    points = Grid.from_image(fixed).to_points(
        np.moveaxis(np.indices(fixed.GetSize()[::-1]), 0, -1)[..., ::-1]
    )
    expected = sitk.DisplacementFieldTransform(
        from_array(3.5 * np.sin(np.roll(points, 1, axis=-1) / 22), fixed)
    )
    moving = resample(fixed, fixed, expected) * from_array(
        np.exp(points[..., 0] / 200).astype(np.float32), fixed
    )
    result = register_deformable(fixed, moving, sitk.Transform(), fixed > 0)
    probes = get_foreground_points(region)[::200]
    assert np.linalg.norm(transform_points(expected, probes) - probes, axis=1).mean() > 3.5
    assert (
        np.linalg.norm(transform_points(expected, transform_points(result, probes)) - probes, axis=1).mean()
        < 1.0
    )
