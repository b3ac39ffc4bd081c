import numpy as np
import pytest

from oncoslice.imaging.bias_field import estimate_bias_field
from oncoslice.inference.preprocessing import normalize_intensities
from oncoslice.models.card import Normalization

Z, Y, X = np.meshgrid(*(np.linspace(-1, 1, size) for size in (40, 84, 44)), indexing="ij")
BRAIN = Z**2 + Y**2 + X**2 < 1
LESION = BRAIN & (Z**2 + (Y - 0.3) ** 2 + (X - 0.45) ** 2 < 0.5**2)
SCAN = (BRAIN * (100 + 80 * LESION + np.random.default_rng(0).normal(0, 2, BRAIN.shape))).astype(np.float32)
FIELD = np.exp(0.3 * Y - 0.2 * X + 0.15 * Z * X - 0.2 * Z**2).astype(np.float32)


def test_a_quadratic_field_is_recovered_despite_a_large_lesion():
    log_error = np.log(estimate_bias_field(SCAN * FIELD, BRAIN) / FIELD)[BRAIN]
    assert np.log(FIELD[BRAIN]).std() > 0.15 and log_error.std() < 0.005


def test_a_scan_without_bias_keeps_its_lesion_contrast():
    assert estimate_bias_field(SCAN, BRAIN)[BRAIN] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("scan", "mask"),
    [
        (0 * SCAN, BRAIN),
        (SCAN, BRAIN & False),
        (SCAN[20:21, :9], BRAIN[20:21, :9]),
    ],
    ids=["empty scan", "empty mask", "few voxels"],
)
def test_the_field_is_one_if_it_cannot_be_estimated(scan, mask):
    assert (estimate_bias_field(scan, mask) == 1).all()


@pytest.mark.parametrize("offset", [0, -400])
def test_bias_corrected_normalization_is_invariant_to_the_field(offset):
    clean, biased = SCAN.copy(), 7 * SCAN * FIELD + offset
    for volume in (clean, biased):
        normalize_intensities(volume, Normalization("bias_corrected"), BRAIN)
    assert np.abs(biased - clean)[BRAIN].mean() < 0.03 and not biased[~BRAIN].any()
