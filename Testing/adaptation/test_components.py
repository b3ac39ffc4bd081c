from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from oncoslice.adaptation.cache import IGNORE_INDEX, CachedScan
from oncoslice.adaptation.contrast_randomization import (
    find_polarity,
    randomize_structure_contrast,
    randomize_tissue_contrast,
)
from oncoslice.adaptation.cycle_gan import CycleGan, GanConfig
from oncoslice.adaptation.measurements import measure_axial_diameter
from oncoslice.adaptation.stages import compute_segmentation_loss
from oncoslice.adaptation.translation import measure_flicker, sample_stacks, translate_volume
from oncoslice.imaging.geometry import Grid
from oncoslice.training.structures import Structures

TINY_GAN = GanConfig((16, 24), 4, 1, 2, 4, 2)


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """Two scans with different tissue intensities: one with a bright lesion, and one with a dark lesion."""
    directory, noise = (
        tmp_path_factory.mktemp("scans"),
        np.random.default_rng(0).random((12, 14, 20), np.float32),
    )
    labels = np.pad(np.ones((4, 4, 4), np.uint8), ((4, 4), (5, 5), (8, 8)))
    return (
        CachedScan(directory / "bright").write(0.2 + 0.3 * noise + 0.6 * labels, labels),
        CachedScan(directory / "dark").write(0.6 + 0.6 * noise - 0.5 * labels, labels),
    )


def test_find_polarity_requires_a_clear_majority(scans):
    bright, dark = scans
    assert find_polarity([bright]) == {1: 1}
    assert find_polarity([dark]) == {1: -1}
    assert find_polarity([bright, dark, dark, dark]) == {}


@given(st.integers(0, 1000), st.sampled_from([-1, 1]))
def test_randomized_contrast_has_target_histogram_and_polarity(scans, seed, sign):
    (image, labels, _), rng = scans[0].read(), np.random.default_rng(seed)
    tissue = randomize_tissue_contrast(torch.from_numpy(image), *scans, rng).numpy()[labels == 0]
    assert np.quantile(tissue, (0.2, 0.5, 0.8)) == pytest.approx((0.72, 0.9, 1.08), abs=0.04)
    lesion = randomize_structure_contrast(torch.from_numpy(image), 1, *scans, {1: sign}, rng).numpy()[
        labels == 1
    ]
    assert sign * (np.median(lesion) - 0.9) > 0.01


@pytest.mark.parametrize("members", [[[0]], [[0], [1]]])
def test_ignored_voxels_have_no_gradient(members):
    names = ["a", "b"][: len(members)]
    structures = Structures(names, [(1,), (2,)][: len(members)], members, np.ones((1, 1)), False, False)
    logits = torch.randn(1, len(structures.outputs.values), 1, 1, 3, requires_grad=True)
    compute_segmentation_loss(
        structures, logits, torch.tensor([[[[0, 1, IGNORE_INDEX]]]], dtype=torch.uint8)
    ).backward()
    assert (logits.grad.abs().sum(1).ravel() > 0).tolist() == [True, True, False]


@pytest.mark.parametrize("attention", [True, False])
def test_only_attention_mixes_slices_and_never_across_stacks(attention):
    stacks = torch.rand(2, 3, 16, 16, requires_grad=True)
    replace(TINY_GAN, attention=attention).build_translator()(stacks)[0, 1, 4, 4].backward()
    assert (stacks.grad.abs().sum((2, 3)) > 0).tolist() == [[attention, True, attention], [False] * 3]


def test_published_translator_accepts_published_slice_size():
    with torch.device("meta"):
        gan = CycleGan(GanConfig())
        assert gan.translators[0](torch.zeros(1, 3, 256, 256)).shape == (1, 3, 256, 256)
        assert gan.critics[0](torch.zeros(1, 3, 256, 256)).shape == (3, 1, 16, 16)


def test_discriminator_gradient_excludes_translator_loss():
    gan, stacks = CycleGan(TINY_GAN), torch.rand(1, 2, 3, 16, 24)
    gan.steps += 1
    gan(stacks).backward()
    critic, softplus = gan.critics[1], torch.nn.functional.softplus
    critic_loss = (
        softplus(-critic(stacks[:, 1])).mean() + softplus(critic(gan.translators[1](stacks[:, 0]))).mean()
    )
    for weight, gradient in zip(
        critic.parameters(), torch.autograd.grad(critic_loss, [*critic.parameters()]), strict=True
    ):
        assert torch.allclose(weight.grad, gradient, atol=1e-5)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_identity_translation_preserves_voxel_positions(scans, axis):
    config, identity = replace(TINY_GAN, axis=axis), torch.nn.Conv2d(3, 3, 1, groups=3, bias=False)
    torch.nn.init.ones_(identity.weight)
    image = scans[0].read()[0]
    assert translate_volume(identity, image, config) == pytest.approx(image, abs=1e-6)
    assert sample_stacks(scans[:1], scans[1:], config, np.random.default_rng(0))[0].shape == (2, 3, 16, 24)


def test_flicker_is_zero_for_a_ramp_and_known_for_stripes():
    body, slices = np.ones((10, 9, 9), bool), np.arange(10.0)[:, None, None]
    assert measure_flicker(body * (1 + slices), body, 0) == pytest.approx(0)
    assert measure_flicker(body * (1 + 0.05 * (-1) ** slices), body, 0) == pytest.approx(10)


def test_diameter_is_axial_in_millimeters_and_per_lesion():
    z, y, x = np.indices((50, 60, 120)) - np.array([25, 30, 40])[:, None, None, None]
    mask = (z * 2 / 45) ** 2 + (y / 20) ** 2 + (x * 0.5 / 12) ** 2 < 1
    mask |= ndimage.binary_dilation((z == 0) & (y == 0) & (x == 70), iterations=3)
    assert measure_axial_diameter(mask, Grid((120, 60, 50), np.diag([0.5, 1, 2, 1]))) == pytest.approx(
        40, abs=1
    )
    sagittal = Grid((60, 50, 120), np.diag([0.5, 1, 2, 1])[:, [1, 2, 0, 3]])
    assert measure_axial_diameter(mask.transpose(2, 0, 1), sagittal) == pytest.approx(40, abs=1)
    assert measure_axial_diameter(mask & False, sagittal) == 0
