"""The input channels of the correction network, which training and inference share.

The network predicts which voxels are wrong in the same way as the clicked one. It outputs smooth
coefficient maps, and a voxel's logit is their dot product with its own features. A coarse window therefore
still yields a boundary at the scan's resolution.
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

Appearance = Literal["uptake", "enhancing", "hyperintense", "hypointense"]
"""How the structure appears in the primary scan: PET, T1ce, FLAIR or T2, and T1ce."""

WINDOW_SIZE = 32
CHANNEL_COUNT = 16
FEATURE_COUNT = 4
_INDICES = np.arange(WINDOW_SIZE, dtype=np.float32)


def encode_intensities(
    appearance: Appearance, primary: np.ndarray, secondary: np.ndarray | None
) -> np.ndarray:
    """Map two scans to comparable ranges.

    Args:
        appearance: The kind of structure.
        primary: SUVbw, or MR intensities divided by their median in the head.
        secondary: Hounsfield units, or another MR sequence scaled like `primary`, or `None`.

    Returns:
        Two float32 channels: the logarithm of `primary`, and the CT or the MR subtraction.
    """
    intensities = np.zeros((2, *primary.shape), np.float32)
    is_pet = appearance == "uptake"
    intensities[0] = (1 if is_pet else 2) * np.log(np.maximum(primary, 0) + 0.3)
    if secondary is not None:
        intensities[1] = (secondary / 150).clip(-2, 2) if is_pet else (2 * (primary - secondary)).clip(-2, 4)
    return intensities


def compute_features(intensities: np.ndarray, clicked_intensities: np.ndarray, sign: int) -> np.ndarray:
    """Compute the voxel features that the network's coefficients weight.

    Args:
        intensities: The result of `encode_intensities`.
        clicked_intensities: Its two values at the click.
        sign: 1 for an add click, and -1 for a remove click.

    Returns:
        `FEATURE_COUNT` channels: 1, both signed differences from the click, and the first one's magnitude.
    """
    differences = (sign * (intensities - clicked_intensities[:, None, None, None])).clip(-2, 2)
    return np.concatenate([np.ones_like(differences[:1]), differences, np.abs(differences[:1])])


def build_channels(
    appearance: Appearance,
    intensities: np.ndarray,
    mask: np.ndarray,
    spacing_mm: float,
    clicks: Sequence[tuple[np.ndarray, int]],
) -> np.ndarray:
    """Build the network's input for one window.

    Args:
        appearance: The kind of structure.
        intensities: The result of `encode_intensities`, with `WINDOW_SIZE` voxels along each axis.
        mask: The current outline, as booleans.
        spacing_mm: The window's voxel size.
        clicks: The (z, y, x) index and sign of each click. The last is the new one, at an integer index.

    Returns:
        `CHANNEL_COUNT` channels. The first `FEATURE_COUNT` are `compute_features`, and the next is 1 in the
        voxels that the click may change.
    """
    *earlier_clicks, (position, sign) = clicks
    index = tuple(map(int, position))
    channels = np.zeros((CHANNEL_COUNT, *mask.shape), np.float32)
    channels[:FEATURE_COUNT] = compute_features(
        intensities, intensities[:, index[0], index[1], index[2]], sign
    )
    channels[4] = is_changeable = mask if sign < 0 else ~mask
    channels[5:7] = intensities
    contrast = channels[1] / (intensities[0, 8:-8, 8:-8, 8:-8].std() + 0.05)
    channels[7] = np.tanh(contrast)
    cost = 0.02 + 0.3 * np.abs(contrast) + 0.3 * np.abs(channels[2]) + 2 * ~is_changeable
    channels[8] = 3 / (1 + _compute_geodesic_distance(cost.astype(np.float32), index))
    channels[9] = 4 / (1 + np.sqrt(_compute_squared_distance(position)) / 3)
    for earlier_position, earlier_sign in earlier_clicks:
        channels[10] += 2 * sign * earlier_sign / (1 + _compute_squared_distance(earlier_position) / 4)
    polarity = {"hyperintense": 1, "hypointense": -1}.get(appearance, 0)
    is_pet = appearance == "uptake"
    constants = (sign, math.log(spacing_mm / 2), is_pet, polarity, intensities[1].any())
    channels[11:] = np.reshape(constants, (-1, 1, 1, 1))
    return channels


def _compute_squared_distance(position: np.ndarray) -> np.ndarray:
    z, y, x = np.ix_(*(np.square(_INDICES - np.float32(value)) for value in position))
    return np.asarray(z + y + x)


def _compute_geodesic_distance(cost: np.ndarray, seed: tuple[int, ...]) -> np.ndarray:
    """Return the minimum sum of `cost` along a path from `seed` that has up to six straight sections."""
    distance = np.full(cost.shape, 1e3, np.float32)
    distance[seed] = 0
    for axis in (0, 1, 2, 0, 1, 2):
        rows, costs = np.moveaxis(distance, axis, 0).copy(), np.moveaxis(cost, axis, 0).copy()
        for order in (slice(None), slice(None, None, -1)):
            for previous, row, row_cost in zip(rows[order], rows[order][1:], costs[order][1:], strict=False):
                np.minimum(row, previous + row_cost, out=row)
        distance = np.moveaxis(rows, 0, axis)
    return distance


def create_interpolation_matrix(positions: np.ndarray) -> np.ndarray:
    """Create the linear interpolation of the coefficient maps, which have half a window's resolution.

    Args:
        positions: Fractional window indices along one axis.

    Returns:
        A (position, coefficient) matrix. Positions beyond the window take the nearest coefficient.
    """
    coefficient_indices = np.arange(WINDOW_SIZE // 2)
    scaled = ((positions - 0.5) / 2).clip(0, coefficient_indices[-1])
    return np.asarray((1 - np.abs(scaled[:, None] - coefficient_indices)).clip(0), np.float32)
