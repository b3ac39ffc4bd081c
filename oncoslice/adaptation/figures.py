"""Images that monitor an adaptation: curves, translated slices and training samples."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage
from torch import nn

from oncoslice.adaptation.cache import IGNORE_INDEX, CachedScan
from oncoslice.adaptation.cycle_gan import GanConfig
from oncoslice.adaptation.sampling import DomainSampler
from oncoslice.adaptation.translation import translate_volume
from oncoslice.reports.charts import open_chart
from oncoslice.results import Figure
from oncoslice.training.workspace import StageRecord

TILE_SIZE, COLUMN_COUNT, CONTOUR_COLOR = (160, 160), 4, (242, 73, 73)


def draw_stage_curves(stages: Sequence[StageRecord]) -> Figure:
    """Plot the translator's cycle error and the segmenters' loss.

    Args:
        stages: Stage records in training order, with the translator first if there is one.

    Returns:
        A figure with a chart for each kind of stage in `stages`.
    """
    figures: list[Figure] = []
    translators = [stage for stage in stages if stage["name"] == "translator"]
    segmenters, step_offset = stages[len(translators) :], 0
    caption = "Training curves. Without target labels, they cannot show how accurate the model is."
    with open_chart(figures, caption, len(translators) + bool(segmenters)) as axes:
        for stage in translators:
            axes[0].plot(*([p[key] for p in stage["curve"]] for key in ("step", "cycle_error")), ".-")
            axes[0].set(title="Translator: cycle-consistency error", xlabel="Step", ylim=(0, None))
        for stage in segmenters:
            steps = [step_offset + point["step"] for point in stage["curve"]]
            axes[-1].plot(steps, [point["loss"] for point in stage["curve"]], ".-", label=stage["name"])
            step_offset = max(steps, default=step_offset)
        if segmenters:
            axes[-1].set(title="Segmenters: loss", xlabel="Step", ylim=(0, None))
            axes[-1].legend()
    return figures[0]


def draw_translations(
    translator: nn.Module,
    config: GanConfig,
    source: Sequence[CachedScan],
    inputs: Sequence[CachedScan],
    target: Sequence[CachedScan],
) -> bytes:
    """Draw rows of source slices, their translations, and real target slices.

    Args:
        translator: The network.
        config: The slice size and axis.
        source: The source scans.
        inputs: The first of them, as the network receives them.
        target: The target scans.

    Returns:
        A PNG image.
    """
    columns, axis = [], config.axis
    for index in range(COLUMN_COUNT):
        image, labels, _ = inputs[index % len(inputs)].read()
        center = int(np.count_nonzero(np.moveaxis(labels, axis, 0), axis=(1, 2)).argmax())
        stack = image.take(center + np.arange(-1, 2), axis, mode="clip")
        real = target[index % len(target)].read()[0]
        original = source[index % len(inputs)].read()[0].take(center, axis)
        planes = [original, translate_volume(translator, stack, config).take(1, axis)]
        planes.append(real.take(center * real.shape[axis] // image.shape[axis], axis))
        columns.append([*map(_draw_tile, planes)])
    return _encode_montage(columns)


def draw_samples(sampler: DomainSampler) -> bytes:
    """Draw a slice from each of eight training samples, with its label contours.

    Args:
        sampler: Sampler, which is called with fixed seeds.

    Returns:
        The montage as a PNG image.
    """
    tiles = []
    for index in range(2 * COLUMN_COUNT):
        image, labels = (tensor.numpy() for tensor in sampler(np.random.default_rng(index)))
        mask = (labels > 0) & (labels != IGNORE_INDEX)
        slice_index = mask.sum((1, 2)).argmax() if mask.any() else len(labels) // 2
        tiles.append(_draw_tile(image[0, slice_index], mask[slice_index]))
    return _encode_montage([tiles[index::COLUMN_COUNT] for index in range(COLUMN_COUNT)])


def _draw_tile(plane: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
    def resize(values: np.ndarray) -> np.ndarray:
        return np.array(ImageOps.pad(Image.fromarray((values.clip(0, 1) * 255).astype(np.uint8)), TILE_SIZE))

    pixels = np.repeat(resize(plane / 1.1)[..., None], 3, axis=2)
    if mask is not None:
        is_inside = resize(mask) > 127
        pixels[is_inside & ~ndimage.binary_erosion(is_inside)] = CONTOUR_COLOR
    return pixels


def _encode_montage(columns: Sequence[Sequence[np.ndarray]]) -> bytes:
    Image.fromarray(np.hstack([np.vstack(column) for column in columns])).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
