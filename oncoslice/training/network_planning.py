"""Planning of spacing, patch size, depth and normalization by nnU-Net's rules (Isensee et al. 2021)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oncoslice.core.errors import InputError
from oncoslice.inference.layout import MAX_SPACING_RATIO
from oncoslice.models.card import Input, Normalization, Preprocessing
from oncoslice.training.dataset_validation import CaseStatistics

MIN_FEATURE_MAP_SIZE = 4
MAX_MASKED_BODY_FRACTION = 0.75
"""Scans whose non-zero bounding box is a smaller fraction than this have a masked background."""
MAX_UNTILED_VOXEL_COUNT = 256**3
"""Largest scan that the compact network processes in one pass."""


@dataclass(frozen=True)
class Budget:
    """A network's size: voxels per patch, patches per step, its options, and what divides its patch size."""

    voxel_count: int
    batch: int
    options: dict[str, Any]
    divisor: int = 16
    learning_rate: float = 3e-3


BUDGETS = {
    ("compact", "small"): Budget(80**3, 3, {"widths": [32, 48, 64, 96]}),
    ("compact", "full"): Budget(128**3, 4, {"widths": [48, 80, 112, 144]}),
    ("unet", "small"): Budget(64**3, 2, {"widths": [16, 32, 64, 96]}),
    ("unet", "full"): Budget(128**3, 2, {"widths": [32, 64, 128, 256, 320, 320, 320]}),
    ("agunet", "small"): Budget(64**3, 2, {"widths": [8, 16, 48, 96, 96]}),
    ("agunet", "full"): Budget(128 * 128 * 144, 2, {}),
    ("unetr", "small"): Budget(64**3, 2, {"feature_size": 8, "hidden_size": 192, "heads": 4}, 16, 1e-3),
    ("unetr", "full"): Budget(96**3, 2, {}, 16, 5e-4),
    ("swinunetr", "small"): Budget(64**3, 2, {"feature_size": 12}, 32, 2e-3),
    ("swinunetr", "full"): Budget(96**3, 1, {}, 32, 1e-3),
}


def plan_target_spacing(cases: Sequence[CaseStatistics]) -> tuple[float, ...]:
    """Choose the spacing to which the cases are resampled.

    Args:
        cases: Statistics of the cases.

    Returns:
        The median spacing in mm, or the 10th percentile along an axis of few thick slices, in the axis
        order of `CaseStatistics.spacing`.
    """
    spacings = np.array([case.spacing for case in cases])
    spacing, shape = np.median(spacings, axis=0), np.median([case.shape for case in cases], axis=0)
    axis = int(spacing.argmax())
    in_plane_mm = np.delete(spacing, axis).max()
    if (
        spacing[axis] > MAX_SPACING_RATIO * in_plane_mm
        and shape[axis] * MAX_SPACING_RATIO < np.delete(shape, axis).min()
    ):
        spacing[axis] = max(np.percentile(spacings[:, axis], 10), in_plane_mm)
    return tuple(spacing.round(6).tolist())


def get_resampled_shapes(cases: Sequence[CaseStatistics], spacing: Sequence[float]) -> np.ndarray:
    """Compute the shapes of cases after resampling.

    Args:
        cases: Statistics of the cases.
        spacing: Target spacing in mm, in the axis order of `CaseStatistics.spacing`.

    Returns:
        A row for each case with its unrounded shape in voxels.
    """
    return np.array([np.multiply(case.shape, case.spacing) / spacing for case in cases])


def is_masked(cases: Sequence[CaseStatistics]) -> bool:
    """Return whether the background of most cases was set to zero.

    Args:
        cases: Statistics of the cases.

    Returns:
        True if the median body fraction is below `MAX_MASKED_BODY_FRACTION`.
    """
    return bool(np.median([case.body_fraction for case in cases]) < MAX_MASKED_BODY_FRACTION)


def is_ct_input(item: Input, cases: Sequence[CaseStatistics]) -> bool:
    """Return whether a model input is CT.

    Args:
        item: Model input.
        cases: Statistics of the cases.

    Returns:
        True if `item` is CT by its name or, for an unknown name, by its values in all `cases`.
    """
    return item.modality == "ct" or (
        item.modality == "other" and all(c.scans[item.name].is_ct for c in cases)
    )


def plan_normalization(
    item: Input, cases: Sequence[CaseStatistics], architecture: str, masked: bool
) -> Input:
    """Normalize CT by the pooled values under all masks, and other scans by their own values.

    Args:
        item: The input.
        cases: The training cases.
        architecture: The network's name in the registry.
        masked: Whether the background of the scans is zero.

    Returns:
        `item` with its normalization.
    """
    if item.modality == "mask":
        return item
    if is_ct_input(item, cases):
        values = np.concatenate([case.scans[item.name].foreground_values for case in cases]).astype(float)
        low, high = np.percentile(values, (0.5, 99.5)).tolist()
        normalization = Normalization("fixed", float(values.mean()), float(values.std()) or 1.0, (low, high))
        return replace(item, modality="ct", normalization=normalization)
    if not masked:
        return replace(item, normalization=Normalization("zscore"))
    is_robust = architecture == "compact" and item.modality != "pet"
    return replace(item, normalization=Normalization("robust" if is_robust else "masked_zscore"))


def plan_topology(
    patch: Sequence[float], spacing: Sequence[float], max_levels: int
) -> tuple[list[list[int]], ...]:
    """Plan a U-Net's levels. A coarse axis is downsampled only once the others have reached its spacing.

    Args:
        patch: The patch size.
        spacing: The spacing in millimeters.
        max_levels: The maximum number of levels.

    Returns:
        The strides and the kernel sizes of each level.
    """
    size, voxel_mm = np.array(patch, dtype=float), np.array(spacing, dtype=float)
    strides, kernels = [[1, 1, 1]], [np.where(voxel_mm < 2 * voxel_mm.min(), 3, 1).tolist()]
    while len(strides) < max_levels and (is_large := size >= 2 * MIN_FEATURE_MAP_SIZE).any():
        is_pooled = is_large & (voxel_mm < 2 * voxel_mm[is_large].min())
        if is_pooled.sum() == 1 and size[is_pooled][0] < 3 * MIN_FEATURE_MAP_SIZE:
            break
        stride = np.where(is_pooled, 2, 1)
        size, voxel_mm = np.ceil(size / stride), voxel_mm * stride
        strides.append(stride.tolist())
        kernels.append(np.maximum(kernels[-1], np.where(voxel_mm < 2 * voxel_mm.min(), 3, 1)).tolist())
    return strides, [*kernels[:-1], [3, 3, 3]]


def fit_patch(
    shape: np.ndarray, spacing: Sequence[float], max_voxel_count: int, divisor: Sequence[int]
) -> tuple[int, ...]:
    """Shrink a patch that covers `shape` toward a cube in millimeters.

    Args:
        shape: The shape of a typical scan.
        spacing: The spacing in millimeters.
        max_voxel_count: The maximum number of voxels in the patch.
        divisor: The size along each axis is a multiple of this.

    Returns:
        The patch size.
    """
    unit = np.array(divisor)
    patch = np.maximum(np.ceil(shape / unit).astype(int), 2) * unit
    while patch.prod() > max_voxel_count and (patch > unit).any():
        longest_axis = np.argmax(np.where(patch > unit, patch * np.array(spacing), 0))
        patch[longest_axis] -= unit[longest_axis]
    return tuple(patch.tolist())


def check_patch(patch: Sequence[int], divisor: Sequence[int]) -> None:
    """Check that a network accepts a patch size.

    Args:
        patch: Patch size in voxels.
        divisor: Factor that the network requires along each axis of `patch`.

    Raises:
        InputError: `patch` is not a multiple of `divisor`, or not larger than it.
    """
    if np.remainder(patch, divisor).any() or math.prod(patch) < 2 * math.prod(divisor):
        actual, unit = (" x ".join(map(str, size)) for size in (patch, divisor))
        raise InputError(f"Invalid patch {actual}: expected multiples of {unit}, and larger than that.")


def plan_network(
    architecture: str,
    budget: Budget,
    shape: np.ndarray,
    spacing: Sequence[float],
    patch: Sequence[int] | None,
) -> tuple[dict[str, Any], tuple[int, ...]]:
    """Plan a network for the data.

    Args:
        architecture: The network's name in the registry.
        budget: The network's size.
        shape: The shape of a typical scan at `spacing`.
        spacing: The spacing in millimeters.
        patch: The requested patch size, if any.

    Returns:
        The network's options and the patch size.

    Raises:
        InputError: The network does not accept `patch`.
    """
    options, divisor = dict(budget.options), [budget.divisor] * 3
    if architecture == "unet":
        initial_patch = patch or fit_patch(shape, spacing, budget.voxel_count, (4, 4, 4))
        strides, kernels = plan_topology(initial_patch, spacing, len(options["widths"]))
        widths = options["widths"][: len(strides)]
        options = {"widths": widths, "strides": strides, "kernels": kernels, "deep_supervision": True}
        divisor = np.prod(strides, axis=0).tolist()
    patch = tuple(patch or fit_patch(shape, spacing, budget.voxel_count, divisor))
    check_patch(patch, divisor)
    return options | ({"patch_size": list(patch)} if architecture == "unetr" else {}), patch


def plan_preprocessing(
    architecture: str, shapes: np.ndarray, spacing: Sequence[float], patch: Sequence[int]
) -> Preprocessing:
    """Plan the resampling and tiling for inference.

    Args:
        architecture: The network's name in the registry.
        shapes: The shape of each case at `spacing`.
        spacing: The spacing in millimeters.
        patch: The training patch size.

    Returns:
        The card's preprocessing.
    """
    fields: Any = {"spacing": tuple(spacing), "patch_size": tuple(patch)}
    if architecture == "compact":  # Its output is independent of the tiling, so it uses few large tiles.
        tile = fit_patch(shapes.max(axis=0), spacing, MAX_UNTILED_VOXEL_COUNT // 2, (16, 16, 16))
        is_tiled = shapes.prod(axis=1).max() > MAX_UNTILED_VOXEL_COUNT
        fields |= {"patch_size": tile if is_tiled else None, "overlap": 0.25}
    return Preprocessing(method="nnunet", crop="nonzero", **fields)
