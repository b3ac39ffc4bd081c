"""The location of a tumor."""

import json
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from oncoslice.glioma.compartments import COMPARTMENTS
from oncoslice.glioma.location.atlas_map import DISPLACEMENT_GRID, VENTRICLE_GRID, AtlasMap
from oncoslice.glioma.location.registration import register_to_atlas
from oncoslice.glioma.measurements import measure_segmentation, remeasure_segmentation
from oncoslice.glioma.request import GliomaRequest
from oncoslice.glioma.study import StudyRecord
from oncoslice.imaging.geometry import Grid, from_array
from oncoslice.imaging.registration.pyramid import downsample
from oncoslice.imaging.segmentation import Segmentation

BRAIN_IN_MNI_SPACE = Path("/usr/share/mricron/templates/ch2bet.nii.gz")
GRID = Grid.from_points(np.array([(-80.0, -80, -70), (80, 110, 80)]), 2.5)


def compute_distances(grid, ras):
    points = grid.to_points(np.moveaxis(np.indices(grid.size[::-1])[::-1], 0, -1))
    return np.linalg.norm(points - np.multiply(ras, (-1, -1, 1)), axis=-1)


def create_spheres(*spheres, grid=GRID):
    """Each sphere is a RAS center, a radius and a label value."""
    labels = np.zeros(grid.size[::-1], np.uint8)
    for center, radius, value in spheres:
        labels[compute_distances(grid, center) <= radius] = value
    return Segmentation(from_array(labels, grid), tuple(COMPARTMENTS.values()))


@pytest.fixture(scope="module")
def study():
    """A patient in the atlas's space, with one ventricle."""
    displacement = np.zeros((3, *DISPLACEMENT_GRID.size[::-1]), np.int8)
    atlas = AtlasMap(np.eye(4), displacement, compute_distances(VENTRICLE_GRID, (30, -45, 10)) < 8)
    return StudyRecord("postop", "user", ["t1ce"], [], atlas=atlas.to_json())


@pytest.mark.parametrize(
    ("center", "side", "region"),
    [
        ((-25, 45, 25), "left", "frontal"),
        ((55, -12, -20), "right", "temporal"),
        ((-35, -58, 48), "left", "parietal"),
        ((18, -92, 5), "right", "occipital"),
        ((39, 3, -2), "right", "insula"),
        ((-12, -18, 7), "left", "deep"),
        ((28, -62, -40), "right", "cerebellum"),
        ((0, -28, -33), "bilateral", "brainstem"),
    ],
)
def test_landmarks_have_their_region(study, center, side, region):
    measured = measure_segmentation(create_spheres((center, 6, 3)), study).measurements
    location = measured["location"]
    assert (location["side"], location["main_region"]) == (side, region)
    assert sum(location["regions_percent"].values()) == pytest.approx(100, abs=0.5)
    assert list(location["center_mni_mm"].values()) == pytest.approx(center, abs=1)
    assert measured["residual_pieces"][0]["region"] == region


def test_location_follows_edits_of_a_stored_result(study):
    result = measure_segmentation(create_spheres(((50, -45, 10), 25, 2), ((50, -45, 10), 12, 3)), study)
    location = result.measurements["location"]
    assert (location["ventricle_contact"], location["crosses_midline"], location["focus_count"]) == (
        True,
        False,
        1,
    )
    assert (location["long_diameter_mm"], location["short_diameter_mm"]) == pytest.approx((25, 25), abs=3)
    stored = json.loads(json.dumps(result.measurements))

    def locate_spheres(*spheres):
        return remeasure_segmentation(create_spheres(*spheres), stored).measurements["location"]

    location = locate_spheres(((-30, 45, 30), 8, 3), ((30, 45, 30), 8, 3))
    assert (location["side"], location["crosses_midline"], location["focus_count"]) == ("bilateral", False, 2)
    assert location["ventricle_contact"] is False
    assert locate_spheres(((-4, 40, 40), 16, 3))["crosses_midline"] is True
    assert locate_spheres(((-30, 45, 30), 15, 2))["compartment"] == "whole tumor"
    assert locate_spheres(((-30, 45, 30), 15, 4))["long_diameter_mm"] is None
    assert locate_spheres() is None


def test_phantom_has_no_location():
    ball = compute_distances(GRID, (0, -15, 5)) < 68
    noise = np.random.default_rng(0).uniform(90, 110, ball.shape)
    assert register_to_atlas(from_array(ball * noise, GRID), from_array(ball, GRID)) is None


@pytest.mark.skipif(not BRAIN_IN_MNI_SPACE.exists(), reason="mricron-data is not installed")
@pytest.mark.parametrize(("mirror", "side"), [(1, "left"), (-1, "right")])
def test_tilted_and_mirrored_brain_is_mapped_back(mirror, side):
    scan, center = downsample(sitk.ReadImage(BRAIN_IN_MNI_SPACE), 2.0), (-14, 48, 28)
    grid, matrix = Grid.from_image(scan), np.diag([mirror, 1.0, 1, 1])
    matrix[:3] = Rotation.from_euler("xyz", (25, -15, 30), degrees=True).as_matrix() @ matrix[:3]
    scan, labels = (
        sitk.PermuteAxes(
            from_array(sitk.GetArrayFromImage(image), Grid(grid.size, matrix @ grid.affine)), (2, 0, 1)
        )
        for image in (scan, create_spheres((center, 8, 3), grid=grid).labels)
    )
    result = GliomaRequest(scan, mask=Segmentation(labels, tuple(COMPARTMENTS.values())), stage="preop").run()
    assert f"Location: {side} frontal." in result.finding
    actual = list(result.measurements["location"]["center_mni_mm"].values())
    assert actual == pytest.approx(np.multiply(center, (mirror, 1, 1)), abs=5)
