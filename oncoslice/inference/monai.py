"""The preprocessing, tiling and postprocessing of MONAI bundles and Auto3DSeg models."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from oncoslice.core.errors import InputError, ModelError
from oncoslice.imaging.geometry import get_bounding_box
from oncoslice.imaging.limits import check_size
from oncoslice.inference.layout import Axes, Layout
from oncoslice.inference.preprocessing import MIN_SCALE, PreprocessedInput, resample_to_reference
from oncoslice.inference.resampling import apply_matrices, create_sampling_matrix
from oncoslice.inference.sliding_window import TileIndex, Tiling
from oncoslice.models.card import ModelCard
from oncoslice.models.schema import from_json
from oncoslice.models.transforms import MonaiSettings, Transform

MIN_TILE_WEIGHT = 1e-3
SPACING_TOLERANCE_MM = 1e-3


@dataclass(frozen=True)
class MonaiLayout(Layout):
    """A layout whose grids share the center of their first voxel, instead of their outer edges."""

    source_spacing: tuple[float, ...]
    order: int
    """The interpolation order from the network to the scan."""

    def from_network(self) -> list[np.ndarray]:
        """Return each axis's interpolation matrix from the network to the crop."""
        return _create_matrices(self.shape, self.spacing, self.cropped_shape, self.source_spacing, self.order)


@dataclass(frozen=True)
class MonaiTiling(Tiling):
    """Tiles whose weight is constant, or a Gaussian with a lower limit, which is not separable."""

    gaussian: bool = False

    def get_tile_weights(self, index: TileIndex) -> Tensor:
        """Return the blending weights within the window of the tile at `index`."""
        return self._get_raw_weights(index) / self._total_weight[*self.get_window(index)]

    def get_total_weight(self, window: Sequence[slice]) -> Tensor:
        """Return the summed weight within `window` of the tiles that are not skipped."""
        return self._total_weight[*window]

    def _get_raw_weights(self, index: TileIndex) -> Tensor:
        axes = zip(self.get_window(index), self.starts, index, strict=True)
        return self._patch_weights[*(slice(s.start - starts[i], s.stop - starts[i]) for s, starts, i in axes)]

    @cached_property
    def _patch_weights(self) -> Tensor:
        if not self.gaussian:
            return torch.ones((), device=self.device).expand(self.patch)
        x, y, z = (torch.exp(-32 * ((torch.arange(n) - (n - 1) / 2) / n) ** 2) for n in self.patch)
        return (x[:, None, None] * (y[:, None] * z)).clamp_(min=MIN_TILE_WEIGHT).to(self.device)

    @cached_property
    def _total_weight(self) -> Tensor:
        total = torch.zeros(self.shape, device=self.device)
        for index in self.indices:
            total[*self.get_window(index)] += self._get_raw_weights(index)
        return total


def read_settings(card: ModelCard) -> MonaiSettings:
    """Read the settings of a MONAI model.

    Args:
        card: The model's card.

    Returns:
        The settings.

    Raises:
        ModelError: If they are invalid.
    """
    try:
        settings = from_json(MonaiSettings, card.preprocessing.options, "preprocessing.options")
        if any(step.channel not in (None, *range(len(card.inputs))) for step in settings.transforms):
            raise ValueError("a transform names a channel that the model does not have")
        if len(settings.output_order) not in (0, len(card.outputs.values)):
            raise ValueError("output_order does not have one channel for each output")
    except ValueError as error:
        raise ModelError(f"The card of the model '{card.name}' is invalid: {error}.") from error
    return settings


def preprocess(
    card: ModelCard, images: Mapping[str, sitk.Image], settings: MonaiSettings
) -> PreprocessedInput:
    """Apply a model's transforms to scans.

    Args:
        card: The model's card.
        images: The scans by input name.
        settings: The model's settings.

    Returns:
        The network's input.

    Raises:
        InputError: If the scans do not match the model's inputs, or have no foreground.
    """
    images = resample_to_reference(card, images)
    reference = images[card.inputs[0].name]
    axes = Axes.from_image(reference, card.preprocessing)
    views = [axes.get_view(sitk.GetArrayViewFromImage(image)) for image in images.values()]
    channels = torch.empty(len(views), *views[0].shape)
    np.stack(views, out=channels.numpy())
    box = tuple(slice(0, size) for size in views[0].shape)
    spacing = source_spacing = axes.get_spacing(reference)
    for step in settings.transforms:
        selected = channels if step.channel is None else channels[step.channel, None]
        if step.kind == "crop":
            box = _find_crop(selected, int(step.values[0]))
            channels = channels[:, *box].contiguous()
        elif step.kind == "spacing":
            channels, spacing = _resample(channels, spacing, step.values[:3], step.values[3])
        else:
            _transform_intensities(selected, step)
    shape, order = tuple(channels.shape[1:]), int(settings.interpolated != "labels")
    layout = MonaiLayout(axes, box, shape, spacing, (None, None), 1, source_spacing, order)
    return PreprocessedInput(channels, None, layout)


def convert_tiling(tiling: Tiling, overlap: float, settings: MonaiSettings) -> MonaiTiling:
    """Position tiles as MONAI does: at a fixed interval, with the last one moved back into the volume.

    Args:
        tiling: The evenly spaced tiling of the volume.
        overlap: The overlap of adjacent tiles, as a fraction of their size.
        settings: The model's settings.

    Returns:
        The tiling, with MONAI's blending weights.
    """
    starts = []
    for size, length, even_starts in zip(tiling.shape, tiling.patch, tiling.starts, strict=True):
        interval = max(int(length * (1 - overlap)), 1)
        starts.append((*range(0, size - length, interval), size - length) if size > length else even_starts)
    return MonaiTiling(tiling.shape, tiling.patch, tuple(starts), gaussian=settings.gaussian)


def _find_crop(channels: Tensor, margin: int) -> tuple[slice, ...]:
    if (box := get_bounding_box(np.asarray((channels.numpy() > 0).any(axis=0)))) is None:
        raise InputError("The model crops scans to their positive voxels, and this scan has none.")
    axes = zip(box, channels.shape[1:], strict=True)
    return tuple(slice(max(part.start - margin, 0), min(part.stop + margin, size)) for part, size in axes)


def _resample(
    channels: Tensor, source: Sequence[float], target: Sequence[float], tolerance: float
) -> tuple[Tensor, tuple[float, ...]]:
    pairs, sizes = zip(source, target, strict=True), channels.shape[1:]
    spacing = tuple(a if abs(a - b) <= tolerance * b + SPACING_TOLERANCE_MM else b for a, b in pairs)
    shape = [round((n - 1) * old / new + 1) for n, old, new in zip(sizes, source, spacing, strict=True)]
    check_size(shape, "At the model's spacing, the scan")
    return apply_matrices(channels, _create_matrices(sizes, source, shape, spacing, 1)), spacing


def _create_matrices(
    shape: Sequence[int],
    spacing: Sequence[float],
    new_shape: Sequence[int],
    new_spacing: Sequence[float],
    order: int,
) -> list[np.ndarray]:
    matrices = []
    for size, old, new_size, new in zip(shape, spacing, new_shape, new_spacing, strict=True):
        positions = np.arange(new_size) * (new / old)
        matrices.append(create_sampling_matrix(positions, size, order))
    return matrices


def _transform_intensities(x: Tensor, step: Transform) -> None:
    """Apply `step` to `x` in place."""
    match step.kind, step.values:
        case "zscore" | "nonzero_zscore", ():
            mask = x.numpy() != 0 if step.kind == "nonzero_zscore" else np.True_
            values = torch.from_numpy(x.numpy()[mask])
            if values.numel():
                std, mean = map(float, torch.std_mean(values, correction=0))
                x.sub_(mean).div_(std or 1).mul_(torch.as_tensor(mask))
        case "minmax", (low, high):
            minimum, maximum = map(float, x.aminmax())
            x.sub_(minimum).mul_((high - low) / (maximum - minimum or math.inf)).add_(low)
        case "linear", (scale, offset):
            x.mul_(scale).add_(offset)
        case "clip", (low, high):
            x.clamp_(low, high)
        case "tanh", ():
            x.div_(3).tanh_().mul_(3)
        case "pet", ():
            x.sub_(float(x.min())).div_(max(float(x.std()), MIN_SCALE)).sigmoid_()
        case "sigmoid", ():
            x.sigmoid_()
