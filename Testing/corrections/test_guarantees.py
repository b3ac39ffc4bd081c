"""What a click guarantees, with the bundled model on generated lesions."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from oncoslice.corrections.change import OutlineState, find_change
from oncoslice.corrections.clicks import Click
from oncoslice.corrections.masks import create_cropped_mask, rasterize_masks
from oncoslice.corrections.scans import GuideScans
from oncoslice.imaging.geometry import Box, Grid, from_array

AXES = Rotation.from_euler("xz", (20, 35), degrees=True).as_matrix() * (1.6, -2, 2.4)
GRID = Grid.from_axes((70, 56, 46), AXES, -AXES @ (35, 28, 23))
POINTS = GRID.to_points(np.moveaxis(np.indices(GRID.size[::-1])[::-1], 0, -1))
STATE = OutlineState(GRID, {})


def create_sphere(center, radius):
    return np.linalg.norm(POINTS - center, axis=-1) <= radius


def create_scans(appearance, lesion):
    noise = np.random.default_rng(0).normal(1, 0.03, (2, *lesion.shape)).astype(np.float32)
    contrast, sigma_mm, scale = (7, 2.5, 1) if appearance == "uptake" else (0.9, 0.6, 400)
    primary = scale * (
        noise[0] + contrast * ndimage.gaussian_filter(lesion * 1.0, sigma_mm / GRID.spacing[::-1])
    )
    secondary = None if appearance == "uptake" else from_array(300 * noise[1], GRID)
    return GuideScans(appearance, from_array(primary.astype(np.float32), GRID), secondary)


def apply_click(scans, outline, click, state=STATE):
    change = find_change(scans, [create_cropped_mask(outline, GRID)], state, click)
    return outline ^ rasterize_masks([change], GRID)


def compute_dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def is_outlined(outline, point):
    return outline[tuple(GRID.to_indices(point).round().astype(int)[::-1])]


@pytest.mark.parametrize("appearance", ["uptake", "enhancing"])
def test_add_click_adds_30_ml_of_missed_tumor_and_no_other_lesion(appearance):
    lesion, other = create_sphere((-8, 0, 0), 19.5), create_sphere((34, 10, 0), 8)
    for point in (-8, 0, 0), (-8, 14, 0):
        outline = apply_click(create_scans(appearance, lesion | other), lesion & False, Click(point, True))
        assert compute_dice(outline, lesion) > 0.8 and not (outline & other).any()


@pytest.mark.parametrize("appearance", ["uptake", "enhancing"])
def test_remove_click_removes_leak_and_keeps_lesion(appearance):
    lesion, leak = create_sphere((0, 0, 0), 15), create_sphere((23, 0, 0), 11)
    outline = apply_click(create_scans(appearance, lesion), lesion | leak, Click((25, 0, 0), False))
    assert outline[leak & ~lesion].mean() < 0.3 and outline[lesion].mean() > 0.9


def test_random_clicks_stay_true_and_change_one_component_in_one_direction():
    lesion = create_sphere((0, 0, 0), 16)
    scans, outline, state = create_scans("enhancing", lesion), lesion, STATE
    for point in np.random.default_rng(1).uniform(-17, 17, (6, 3)):
        click = Click(tuple(point), not is_outlined(outline, point))
        previous, outline = outline, apply_click(scans, outline, click, state)
        state = replace(state, clicks=(*state.clicks, click))
        assert all(is_outlined(outline, item.point) == item.is_add for item in state.clicks)
        assert (outline[previous != outline] == click.is_add).all()
        assert ndimage.label(previous != outline, np.ones((3, 3, 3)))[1] == 1
    assert find_change(scans, [create_cropped_mask(outline, GRID)], state, click) is None


def test_add_click_respects_erased_voxels_and_roi():
    lesion, erased = create_sphere((0, 0, 0), 16), create_sphere((10, 0, 0), 6)
    scans, empty, roi = create_scans("uptake", lesion), lesion & False, Box((0, 0, 0), (60, 60, 16))
    state = replace(STATE, painted=create_cropped_mask(erased, GRID), roi=roi)
    outline = apply_click(scans, empty, Click((-5, 0, 0), True), state)
    assert compute_dice(outline, lesion & ~erased & roi.contains(POINTS)) > 0.8
    assert not outline[erased | ~roi.contains(POINTS)].any()
    assert apply_click(scans, outline, Click((10, 0, 0), True), state)[erased].mean() > 0.5
