"""Spectra, the network's symmetries, SHAP and ROC, each against a result known from elsewhere."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

from oncoslice.blur.explanation import compute_mean_and_error, sample_shap_values
from oncoslice.blur.spectra import FREQUENCIES, RINGS, SECTORS, compute_wiener_spectra, to_decibels
from oncoslice.blur.training import compute_auroc, select_threshold
from oncoslice.blur.windows import Windows
from oncoslice.networks.spectral import SpectralCNN


def create_tiled_windows(spacing, count=5):
    size = tuple(round(18 / mm) for mm in spacing)
    corners = np.indices((count, count)).reshape(2, -1).T * size
    return Windows(tuple(np.multiply(size, count)), spacing, np.ones((18 * count,) * 2, bool), size, corners)


@pytest.mark.parametrize("spacing", [(0.05, 0.05), (0.1, 0.1), (0.06, 0.1)])
def test_a_gaussian_smear_has_its_textbook_spectrum_at_any_pixel_size(spacing):
    windows, sigma = create_tiled_windows(spacing), 0.08
    noise = np.random.default_rng(0).standard_normal(windows.image_shape)
    smeared = np.fft.ifft2(ndimage.fourier_gaussian(np.fft.fft2(noise), (0, sigma / spacing[1]))).real
    level = to_decibels(compute_wiener_spectra(smeared, windows).mean(0))
    expected = 10 * np.log10(np.exp(-((2 * np.pi * sigma * FREQUENCIES) ** 2)))
    assert np.abs(level[0] - level[SECTORS // 2] - expected)[3:].max() < 1.3
    assert level[SECTORS // 2, 3:].std() < 0.4


def test_grid_lines_are_removed():
    windows = create_tiled_windows((0.1, 0.1))
    noise = np.random.default_rng(0).standard_normal(windows.image_shape)
    lined = noise + np.sin(2 * np.pi * 0.23 * np.arange(len(noise)))[:, None]
    before, after = (to_decibels(compute_wiener_spectra(image, windows).mean(0)) for image in (noise, lined))
    assert np.abs(after - before).max() < 1


@given(st.integers(0, SECTORS - 1), st.booleans())
def test_network_is_equivariant_to_rotation_and_reflection(turn, mirror):
    torch.manual_seed(turn)
    network, spectra = SpectralCNN(SECTORS, RINGS, width=8), torch.randn(2, SECTORS, RINGS)

    def move(tensor):
        return (tensor.flip(1) if mirror else tensor).roll(turn, 1)

    assert torch.allclose(network(move(spectra)), move(network(spectra)), atol=1e-4)


def test_shap_values_match_shapleys_definition():
    def predict(x):
        return np.tanh(x[:, 0, 0] * x[:, 0, 1]) + x[:, 0, 2] * (x[:, 0, 0] > 0)

    window, background = np.array([[[1.0, 2.0, -1.0, 5.0]]]), np.random.default_rng(0).normal(size=(20, 1, 4))
    exact = np.zeros(4)
    for order in itertools.permutations(range(4)):
        worth = [predict(np.where(np.isin(range(4), order[:n]), window, background)).mean() for n in range(5)]
        exact[list(order)] += np.diff(worth) / 24
    mean, error = compute_mean_and_error(sample_shap_values(predict, window.repeat(2000, 0), background))
    assert (np.abs(mean - exact) <= 3 * error).all()
    assert error.max() < 0.03
    assert mean.sum() == pytest.approx(predict(window)[0] - predict(background).mean())


@given(st.lists(st.integers(0, 9), min_size=1), st.lists(st.integers(0, 9), min_size=1))
def test_auroc_is_mann_whitneys_u(sharp, blurred):
    labels = np.arange(len(sharp) + len(blurred)) >= len(sharp)
    expected = stats.mannwhitneyu(blurred, sharp).statistic / len(sharp) / len(blurred)
    assert compute_auroc(np.r_[sharp, blurred] / 10, labels) == pytest.approx(expected)


def test_the_threshold_lies_midway_between_the_classes():
    scores, labels = np.array([0.1, 0.2, 0.8, 0.9]), np.array([False, False, True, True])
    assert select_threshold(scores, labels) == pytest.approx(0.5)
    assert compute_auroc(scores, np.ones(4, bool)) is None
