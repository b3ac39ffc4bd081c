"""Segment the breast on a grid of about 1 mm.

The result is independent of polarity, intensity scale and orientation. Background is any flat region that
touches the border, at any intensity, which covers air, padding and collimator shadows.
"""

from collections.abc import Callable

import numpy as np
from PIL import Image
from scipy import ndimage

from oncoslice.core.errors import InputError

# Fractions of the image's range of gray values.
FLAT_TOLERANCE = 0.006
BACKGROUND_TOLERANCE = 0.025

LABEL_RADIUS_MM = 5
IMPLANT_RADIUS_MM = 9


def _compute_mean(pixels: np.ndarray, axis: int) -> np.ndarray:
    return np.asarray(pixels.mean(axis, dtype=np.float32))


def downsample(
    pixels: np.ndarray, shape: tuple[int, ...], pool: Callable[..., np.ndarray] = _compute_mean
) -> np.ndarray:
    """Reduce an image to `shape` over the same extent.

    Args:
        pixels: The image, as (row, column).
        shape: The output shape, as (rows, columns).
        pool: The reduction, called as `pool(rows, axis)`.

    Returns:
        The reduced image.
    """
    for _ in range(2):  # Whole rows at a time, which is several times faster than a general resize.
        edges = np.linspace(0, len(pixels), shape[0] + 1)
        spans = zip(np.floor(edges[:-1] + 1e-6), np.ceil(edges[1:] - 1e-6), strict=True)
        pixels = np.stack([pool(pixels[int(a) : int(b)], 0) for a, b in spans], axis=1)
        shape = shape[::-1]
    return pixels


def upsample(cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return `cells` interpolated bilinearly to `shape` over the same extent.

    Args:
        cells: The values, as (row, column).
        shape: The output shape, as (rows, columns).

    Returns:
        The float32 image.
    """
    return np.asarray(
        Image.fromarray(cells.astype(np.float32)).resize(list(shape[::-1]), Image.Resampling.BILINEAR)
    )


def find_breast(pixels: np.ndarray, spacing: tuple[float, float]) -> np.ndarray:
    """Segment breast tissue, without background, lettering, markers or an implant.

    Args:
        pixels: The mammogram.
        spacing: The pixel size in mm, in array order.

    Returns:
        A boolean mask with cells of about 1 mm that spans the image.

    Raises:
        InputError: No breast was found.
    """
    shape = tuple(max(round(n * mm), 1) for n, mm in zip(pixels.shape, spacing, strict=True))
    cells = downsample(pixels, shape)
    roughness = ndimage.morphological_gradient(cells, size=3)
    low, high = (downsample(pixels, shape, pool).astype(np.float32) for pool in (np.min, np.max))
    varying = ndimage.minimum_filter(high > low, 7, mode="constant")
    if not varying.any():
        raise InputError("No breast was found: the image is blank, or too small.")
    span = float(np.ptp(np.percentile(cells[varying], [1, 98])))

    background = _find_background(cells, roughness, span)
    breast = _keep_largest_component(_apply_opening(~background, LABEL_RADIUS_MM))
    if breast.any():
        breast &= ~_find_implant(cells, roughness, breast)
    if not breast.any():
        raise InputError("No breast was found in the image.")
    return breast & ~_find_markers(low, high, breast)


def _find_markers(low: np.ndarray, high: np.ndarray, breast: np.ndarray) -> np.ndarray:
    """Find lettering, metal and dust: cells with a far larger intensity range than tissue, or saturated."""
    typical_range = np.percentile((high - low)[breast], 60)
    saturated = (high == high[breast].max()) | (low == low[breast].min())
    return np.asarray(high - low > typical_range * np.where(saturated, 2, 4.5))


def _find_background(cells: np.ndarray, roughness: np.ndarray, span: float) -> np.ndarray:
    background = np.zeros(cells.shape, bool)
    regions, _ = ndimage.label(roughness <= FLAT_TOLERANCE * span)
    sizes = np.bincount(regions.ravel())
    for _ in range(2):  # Padding first, then the air inside it. The filter bridges a film scan's frame.
        outside = ndimage.maximum_filter(background, 17, mode="constant", cval=True)
        for label in np.unique(regions[outside & ~background]):
            if label and sizes[label] >= 150:
                region = regions == label
                similar = np.abs(cells - np.median(cells[region])) <= BACKGROUND_TOLERANCE * span
                background |= ndimage.binary_propagation(region, mask=similar | region)
    return background


def _find_implant(cells: np.ndarray, roughness: np.ndarray, breast: np.ndarray) -> np.ndarray:
    """Find a wide plateau at either end of the breast's intensity range, bounded by a strong edge."""
    inner = ndimage.minimum_filter(breast, 7)  # Excludes the breast's outline, also a strong edge.
    low, high = np.percentile(cells[inner if inner.any() else breast], [2, 98])
    implant = np.zeros_like(breast)
    for level in (low, high):
        plateau = _keep_largest_component(
            _apply_opening(breast & (np.abs(cells - level) < 0.15 * (high - low)), IMPLANT_RADIUS_MM)
        )
        dilated = ndimage.binary_dilation(plateau, iterations=2)
        rim = dilated & ~plateau & inner
        if rim.any() and np.median(roughness[rim]) > max(8 * np.median(roughness[plateau]), (high - low) / 8):
            implant |= dilated
    return implant


def _apply_opening(mask: np.ndarray, radius: int) -> np.ndarray:
    """Apply a morphological opening with a disk, which may overhang the border by half its radius."""
    margin = radius // 2 + 1
    padded = np.pad(np.pad(mask, margin - 1, mode="edge"), 1)
    core = ndimage.distance_transform_edt(padded) > radius
    if not core.any():
        return np.zeros_like(mask)
    return mask & (ndimage.distance_transform_edt(~core) <= radius + 1)[margin:-margin, margin:-margin]


def _keep_largest_component(mask: np.ndarray) -> np.ndarray:
    regions, count = ndimage.label(mask)
    return regions == np.bincount(regions[mask]).argmax() if count else mask
