"""Conversion of scans to a network's input, shared by training and inference."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import SimpleITK as sitk
import torch

from oncoslice.core.errors import InputError
from oncoslice.imaging.bias_field import correct_bias_field
from oncoslice.imaging.checks import check_overlap
from oncoslice.imaging.connected_components import fill_holes
from oncoslice.imaging.geometry import get_bounding_box, is_same_grid, resample
from oncoslice.imaging.subtraction import compute_subtraction_map
from oncoslice.inference.layout import Axes, Layout
from oncoslice.inference.resampling import apply_along_axis, apply_matrices, resize_nearest
from oncoslice.models.card import MASKED_SCHEMES, SUBTRACTION, Input, ModelCard, Normalization

MIN_SCALE = 1e-8
PADDING_VALUES = {"ct": -1000.0}
"""The value outside a scan's field of view, by modality, if it is not zero."""


def normalize_intensities(volume: np.ndarray, method: Normalization, mask: np.ndarray | None = None) -> None:
    """Normalize a float32 array in place.

    Args:
        volume: The array.
        method: The scheme and its parameters.
        mask: The voxels that a masked scheme uses. The default is all voxels.
    """
    if method.scheme == "none":
        return
    mask = mask if method.scheme in MASKED_SCHEMES else None
    if method.scheme == "bias_corrected":
        correct_bias_field(volume, volume != 0 if mask is None else mask)
        method = replace(method, scheme="robust")
    if method.clip is not None:
        volume.clip(*method.clip, out=volume)
    center, scale = _compute_center_and_scale(volume.reshape(-1) if mask is None else volume[mask], method)
    volume -= np.float32(center)
    volume /= np.float32(max(scale, MIN_SCALE))
    if limits := {"robust": (-4, 8), "unit": (0, 1.5)}.get(method.scheme):
        volume.clip(*limits, out=volume)
    if mask is not None:
        volume *= mask


def _compute_center_and_scale(values: np.ndarray, method: Normalization) -> tuple[float, float]:
    if method.scheme == "fixed":
        return method.mean, method.std
    if method.scheme == "minmax":
        return values.min(), np.ptp(values)
    if method.scheme == "unit":
        low, bright = values.min(), values[values > values.mean()]
        return low, compute_percentiles(bright, 99)[0] - low if bright.size else 1.0
    if method.scheme == "robust":
        low, median, high = compute_percentiles(values, 16, 50, 84)
        return median, (high - low) or float(values.std())
    std, mean = torch.std_mean(torch.from_numpy(values), correction=0)  # NumPy would make a copy.
    return float(mean), float(std)


def compute_percentiles(values: np.ndarray, *ranks: float) -> list[float]:
    """Return `np.percentile(values, ranks)`, computed with a vectorized sort, which is much faster.

    Args:
        values: A non-empty array of any shape.
        *ranks: The percentile ranks, from 0 to 100.

    Returns:
        One linearly interpolated value per rank.
    """
    ordered = np.sort(values, axis=None)
    positions = np.array(ranks) / 100 * (ordered.size - 1)
    below, above = ordered[np.floor(positions).astype(int)], ordered[np.ceil(positions).astype(int)]
    return list(map(float, below + (above - below) * (positions % 1)))


@dataclass(frozen=True)
class PreprocessedInput:
    """The input of a network, and its mapping to the scan."""

    channels: torch.Tensor
    """Float32, (channel, z, y, x)."""
    mask: np.ndarray | None
    """The foreground of the cropped scan before resizing, or `None` if the model uses no mask."""
    grid: Layout


def resample_to_reference(card: ModelCard, images: Mapping[str, sitk.Image]) -> dict[str, sitk.Image]:
    """Resample scans to the grid of a model's first input.

    Args:
        card: The model's card.
        images: The scans by input name.

    Returns:
        The scans, in the order of the card.

    Raises:
        InputError: If an input is unknown or missing, or does not overlap the first.
    """
    card.check_inputs(images)
    first = card.inputs[0].name
    aligned = {}
    for item in (item for item in card.inputs if item.name in images):
        image = images[item.name]
        if not is_same_grid(image, images[first]):
            check_overlap(image, item.name, images[first], first)
            fill = PADDING_VALUES.get(item.modality, 0.0)
            image = resample(image, images[first], labels=item.modality == "mask", fill=fill)
        aligned[item.name] = image
    return aligned


def preprocess(card: ModelCard, images: Mapping[str, sitk.Image]) -> PreprocessedInput:
    """Reorient, crop, resample and normalize scans as a model's card specifies.

    Args:
        card: The model's card.
        images: The scans by input name. A missing optional input is a channel of zeros.

    Returns:
        The network's input.

    Raises:
        InputError: If the scans do not match the model's inputs, or have no foreground.
    """
    images = resample_to_reference(card, images)
    reference = images[card.inputs[0].name]
    arrays = {name: sitk.GetArrayViewFromImage(image) for name, image in images.items()}
    box, mask = _find_foreground(card, arrays, Axes.from_image(reference, card.preprocessing))
    grid = Layout.from_image(reference, card.preprocessing, box)
    channels = torch.zeros(len(card.channels), *grid.shape)
    for channel, item in zip(channels, card.channels, strict=True):
        if item is SUBTRACTION:
            names = card.preprocessing.subtraction
            if names and all(name in arrays for name in names):
                t1ce, t1 = (grid.crop(arrays[name]) for name in names)
                spacing = grid.axes.get_spacing(reference)
                subtraction = compute_subtraction_map(t1ce, t1, t1ce if mask is None else mask, spacing)
                _fill_channel(channel, subtraction, item, mask, grid, card.preprocessing.method)
        elif item.name == card.preprocessing.mask_input and mask is not None:
            channel.numpy()[:] = resize_nearest(mask, grid.shape)
        elif item.name in arrays and item.modality == "mask":
            channel.numpy()[:] = resize_nearest(grid.crop(arrays[item.name]), grid.shape) != 0
        elif item.name in arrays:
            _fill_channel(channel, grid.crop(arrays[item.name]), item, mask, grid, card.preprocessing.method)
    return PreprocessedInput(channels, mask, grid)


def _fill_channel(
    channel: torch.Tensor, scan: np.ndarray, item: Input, mask: np.ndarray | None, grid: Layout, method: str
) -> None:
    if scan.shape == grid.shape:
        channel.numpy()[:] = scan
        normalize_intensities(channel.numpy(), item.normalization, mask)
        return
    volume = torch.from_numpy(scan.astype(np.float32, order="C"))
    if method == "linear":
        channel.copy_(apply_matrices(volume, grid.to_network(1)))
        mask = None if mask is None else resize_nearest(mask, grid.shape)
        normalize_intensities(channel.numpy(), item.normalization, mask)
        return
    normalize_intensities(volume.numpy(), item.normalization, mask)
    matrices, slice_axis = grid.to_network(3), grid.slice_axes[0]
    if slice_axis is not None:
        volume = apply_along_axis(volume, matrices[slice_axis], slice_axis)
        matrices[slice_axis] = np.eye(volume.shape[slice_axis])
    axes = [axis for axis in range(3) if axis != slice_axis]  # Clamp the overshoot of the spline.
    low, high = volume.amin(axes, keepdim=True), volume.amax(axes, keepdim=True)
    torch.clamp(apply_matrices(volume, matrices), low, high, out=channel)


def _find_foreground(
    card: ModelCard, arrays: dict[str, np.ndarray], axes: Axes
) -> tuple[tuple[slice, ...], np.ndarray | None]:
    """Return the crop box, and the foreground mask within it if the model uses one."""
    settings, first = card.preprocessing, card.inputs[0].name
    full_box = tuple(slice(0, size) for size in axes.get_view(arrays[first]).shape)
    schemes = [item.normalization.scheme for item in card.inputs]
    uses_mask = bool(settings.mask_input or card.outputs.masked or set(schemes) & set(MASKED_SCHEMES))
    if settings.crop == "none" and not uses_mask:
        return full_box, None
    has_mask = settings.mask_input in arrays
    names = [str(settings.mask_input) if has_mask else first] if settings.mask_input else list(arrays)
    mask = axes.get_view(reduce(np.logical_or, (arrays[name] != 0 for name in names)))
    box = get_bounding_box(mask)
    if box is None:
        raise InputError(f"{' and '.join(names)}: every voxel is zero.")
    box = full_box if settings.crop == "none" else box
    if not uses_mask:
        return box, None
    return box, np.ascontiguousarray(mask[box]) if has_mask else fill_holes(mask[box])
