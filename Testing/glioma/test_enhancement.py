"""The model-free search for enhancement, on a spherical phantom with a cavity and a vessel."""

import numpy as np
import pytest
import SimpleITK as sitk

from oncoslice.glioma.enhancement import EnhancementMap

Z, Y, X = np.indices((64, 64, 64)) - 32
BRAIN, RADIUS = np.sqrt(X**2 + Y**2 + Z**2) < 31, np.sqrt((X - 8) ** 2 + Y**2 + Z**2)
CAVITY, EDEMA, VESSEL = RADIUS < 10, RADIUS < 16, np.hypot(X + 18, Y) < 2
NODULE, EMPTY = (np.sqrt((X - 8) ** 2 + (Y - 12) ** 2 + Z**2) < 5.5) & ~CAVITY, np.zeros_like(BRAIN)
CLOT, RIM = CAVITY & (Y < -3), (RADIUS < 10.7) & ~CAVITY


def create_map(enhancing, level=0.8, vessel_level=1.6, names=("t1ce", "t1"), slice_step=1):
    rng = np.random.default_rng(0)
    t1 = np.select([CLOT, CAVITY], [1.7, 0.5], 1.0)
    arrays = {"t1": 90 * t1, "t1ce": 400 * (t1 + level * enhancing + vessel_level * VESSEL), "brain": BRAIN}
    images = {}
    for name, array in arrays.items():
        noisy = array * BRAIN * rng.normal(1, 0.03, BRAIN.shape)
        images[name] = sitk.GetImageFromArray(noisy[::slice_step].astype(np.float32))
        images[name].SetSpacing((1, 1, slice_step))
    labels = np.select([CAVITY, EDEMA], [4, 2])[::slice_step]
    return EnhancementMap({name: images[name] for name in names}, images["brain"], labels)


@pytest.mark.parametrize(("has_flair", "slice_step"), [(True, 1), (False, 1), (True, 4)])
def test_omitted_nodule_is_found(has_flair, slice_step):
    unexplained = create_map(NODULE, slice_step=slice_step).find_unexplained(EMPTY[::slice_step], has_flair)
    assert unexplained.sum() * slice_step == pytest.approx(NODULE.sum(), rel=0.3)


def test_segmented_nodule_clot_vessel_and_thin_rim_are_not_reported():
    assert not create_map(NODULE).find_unexplained(NODULE, True).any()
    assert not create_map(RIM, level=0.5).find_unexplained(EMPTY, True).any()


def test_without_t1_clot_cannot_be_excluded():
    assert create_map(EMPTY, names=["t1ce"]).find_unexplained(EMPTY, True)[CLOT].mean() > 0.5


def test_confirm_tumor_keeps_only_enhancing_candidates_at_site():
    confirmed = create_map(NODULE).confirm_tumor(NODULE | CLOT | VESSEL)
    assert confirmed[NODULE].mean() > 0.9 and not confirmed[~NODULE].any()


def test_faint_contrast_is_detected():
    assert create_map(EMPTY, vessel_level=0.3).is_faint and not create_map(EMPTY).is_faint
