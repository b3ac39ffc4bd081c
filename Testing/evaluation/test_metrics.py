import importlib

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from oncoslice.evaluation.metrics import compute_continuity, compute_metrics, get_occupied_box
from oncoslice.networks.transformers import import_monai

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def make_blobs(seed):
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=(2, 9, 14, 12)), (0.7, 1, 1, 1))
    return tuple(part > np.quantile(part, 0.75) for part in field)


def check_against_surface_distance(reference, prediction, spacing):
    peer = importlib.import_module("surface_distance")
    result = peer.compute_surface_distances(reference, prediction, spacing)
    areas = result["surfel_areas_gt"].sum(), result["surfel_areas_pred"].sum()
    actual = compute_metrics(reference, prediction, spacing, tolerance_mm=1.1)
    assert actual.dice == pytest.approx(peer.compute_dice_coefficient(reference, prediction))
    assert actual.hd95_mm == pytest.approx(peer.compute_robust_hausdorff(result, 95))
    assert actual.surface_dice == pytest.approx(peer.compute_surface_dice_at_tolerance(result, 1.1))
    assert actual.assd_mm == pytest.approx(
        np.average(peer.compute_average_surface_distance(result), weights=areas)
    )


def check_against_monai(reference, prediction, spacing):
    peer = import_monai().metrics
    pair = [torch.from_numpy(mask)[None, None] for mask in (prediction, reference)]
    actual = compute_metrics(reference, prediction, spacing, tolerance_mm=1.1, surface="voxels")
    expected = {
        "dice": peer.compute_dice(*pair),
        "jaccard": peer.compute_iou(*pair),
        "hd95_mm": peer.compute_hausdorff_distance(*pair, True, percentile=95, spacing=spacing),
        "assd_mm": peer.compute_average_surface_distance(*pair, True, symmetric=True, spacing=spacing),
        "surface_dice": peer.compute_surface_dice(*pair, [1.1], True, spacing=spacing),
    }
    assert {key: getattr(actual, key) for key in expected} == pytest.approx(
        {key: float(value) for key, value in expected.items()}, rel=1e-5
    )


@pytest.mark.parametrize("check", [check_against_surface_distance, check_against_monai])
@given(seed=st.integers(0, 10_000), spacing=st.tuples(*[st.sampled_from([0.41, 0.8, 1.0, 3.0])] * 3))
def test_metrics_match_peers_on_random_shapes(check, seed, spacing):
    check(*make_blobs(seed), spacing)


@pytest.mark.parametrize("check", [check_against_surface_distance, check_against_monai])
@pytest.mark.parametrize(
    "case", ["schwannoma/vs_gk_9", "schwannoma/vs_gk_95", "petct/STS_001", "petct/STS_012"]
)
def test_metrics_match_peers_on_real_anisotropic_masks(shared, check, case):
    image = sitk.ReadImage(next((shared / "data" / case).glob("*_seg.nii.gz")))
    assert max(image.GetSpacing()) > 1.2 * min(image.GetSpacing())
    reference = sitk.GetArrayFromImage(image) > 0
    reference = np.pad(reference[get_occupied_box(reference)], 6)
    prediction = np.roll(ndimage.binary_dilation(reference), (1, -3, 2), (0, 1, 2))
    prediction[:2, :3, :3] = True
    check(reference, prediction, image.GetSpacing()[::-1])


@given(seed=st.integers(0, 10_000), axes=st.permutations([0, 1, 2]))
def test_metrics_do_not_depend_on_the_order_of_axes_or_of_the_masks(seed, axes):
    reference, prediction = make_blobs(seed)
    spacing = np.array([3.0, 0.5, 0.9])
    first = compute_metrics(reference, prediction, tuple(spacing))
    second = compute_metrics(prediction.transpose(axes), reference.transpose(axes), tuple(spacing[axes]))
    for key in "dice", "hd95_mm", "assd_mm", "surface_dice":
        assert getattr(first, key) == pytest.approx(getattr(second, key), rel=1e-2)


def test_empty_masks_have_no_distances():
    empty, filled = np.zeros((3, 3, 3), bool), np.ones((3, 3, 3), bool)
    for reference, prediction, score in (empty, empty, 1), (empty, filled, 0), (filled, empty, 0):
        result = compute_metrics(reference, prediction, (1, 1, 1))
        assert (result.dice, result.jaccard, result.surface_dice) == (score,) * 3
        assert result.hd95_mm is result.assd_mm is None
    assert compute_metrics(empty, filled, (1, 1, 1)).volume_error_percent is None


def test_lesion_counts_and_volume_errors():
    reference, prediction = np.zeros((2, 1, 3, 20), bool)
    reference[..., [0, 1, 2, 3, 4, 8, 12]] = True
    prediction[..., [0, 4, 8, 17]] = True
    result = compute_metrics(reference, prediction, (2.0, 1.0, 0.5))
    assert (result.lesion_recall, result.lesion_precision) == (2 / 3, 3 / 4)
    assert result.volume_error_ml == pytest.approx(-0.009)
    assert result.volume_error_percent == pytest.approx(-300 / 7)


def test_continuity_decreases_with_an_empty_slice():
    mask = np.zeros((7, 4, 4), bool)
    mask[1:6, 1:3, 1:3] = True
    assert compute_continuity(mask, 0) == 1
    mask[3] = False
    assert compute_continuity(mask, 0) == 0.5
    assert compute_continuity(mask[1:2], 0) is None


@given(seed=st.integers(0, 10_000), scale=st.floats(0.3, 4), margin=st.integers(0, 3))
def test_metrics_scale_with_spacing_and_ignore_empty_margins(seed, scale, margin):
    masks, spacing = make_blobs(seed), np.array([3.0, 0.5, 0.9])
    first = compute_metrics(*masks, tuple(spacing), tolerance_mm=1.1)
    second = compute_metrics(
        *(np.pad(np.flip(m), margin) for m in masks), tuple(scale * spacing), 1.1 * scale
    )
    for key, power in {"dice": 0, "surface_dice": 0, "assd_mm": 1, "hd95_mm": 1, "predicted_ml": 3}.items():
        assert getattr(second, key) == pytest.approx(getattr(first, key) * scale**power, rel=1e-2)
    assert (first.lesion_recall, first.lesion_precision) == (second.lesion_recall, second.lesion_precision)


@given(seed=st.integers(0, 10_000), tolerances=st.tuples(*[st.floats(0, 6)] * 2))
def test_metrics_satisfy_bounds_and_identities(seed, tolerances):
    (reference, prediction), spacing = make_blobs(seed), (3.0, 0.5, 0.9)
    strict, lenient = (compute_metrics(reference, prediction, spacing, mm) for mm in sorted(tolerances))
    assert 0 <= strict.surface_dice <= lenient.surface_dice <= 1
    assert strict.jaccard == pytest.approx(strict.dice / (2 - strict.dice))
    assert strict.hd95_mm <= np.linalg.norm(np.multiply(reference.shape, spacing))
    same = compute_metrics(reference, reference, spacing, 0)
    assert (same.dice, same.surface_dice, same.hd95_mm, same.assd_mm, same.lesion_recall) == (1, 1, 0, 0, 1)
