from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from recipes.glioma.card import CARD

from oncoslice.imaging.subtraction import compute_subtraction_map
from oncoslice.inference.preprocessing import preprocess

TUMOR, BLOOD = (10, 10, 10), (22, 22, 22)


@pytest.fixture
def scans():
    """A tumor that enhances by 80%, and blood that is as bright, in scans with different gains."""
    t1 = np.pad(np.random.default_rng(0).normal(1, 0.02, (28, 28, 28)), 2)
    t1[18:27, 18:27, 18:27] = 1.8
    t1ce = t1.copy()
    t1ce[6:15, 6:15, 6:15] = 1.8
    return {"t1ce": (900 * t1ce).astype(np.uint16), "t1": (120 * t1).astype(np.uint8)}


@pytest.mark.parametrize("z_scored", [False, True])
def test_tumor_is_positive_and_blood_is_zero(scans, z_scored):
    t1ce, t1 = ((scan - scan.mean()) / scan.std() if z_scored else scan for scan in scans.values())
    subtraction = compute_subtraction_map(t1ce, t1, scans["t1"] > 0, (1, 1, 1))
    assert subtraction.dtype == np.float32 and not subtraction[:2].any()
    assert [subtraction[TUMOR], subtraction[BLOOD]] == pytest.approx([0.8, 0], abs=0.03)


@pytest.mark.parametrize("uncovered_slice_count", [16, 32])
def test_voxels_that_t1_does_not_cover_are_zero(scans, uncovered_slice_count):
    scans["t1"][:uncovered_slice_count] = 0
    subtraction = compute_subtraction_map(scans["t1ce"], scans["t1"], scans["t1ce"] > 0, (1, 1, 1))
    assert np.abs(subtraction).max() < 0.05


def test_prepare_appends_the_channel_and_leaves_it_zero_without_t1(scans):
    images = {name: sitk.GetImageFromArray(scan) for name, scan in scans.items()}
    channels = preprocess(CARD, images).channels
    assert [channels[-1, 8, 8, 8], channels[-1, 20, 20, 20]] == pytest.approx([2, 0], abs=0.1)
    assert not preprocess(CARD, {"t1ce": images["t1ce"]}).channels[-1].any()
    plain_card = replace(CARD, preprocessing=replace(CARD.preprocessing, subtraction=None))
    assert preprocess(plain_card, images).channels.equal(channels[:-1])
