"""Sliding-window inference that yields each slab once it is final, so that scores are never stored whole."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from oncoslice.core.progress import Progress

TileIndex = tuple[int, ...]

MAX_FLOAT32_BYTES = 2**30
"""A larger accumulator is float16, as nnU-Net's always is."""
UNCOVERED_LOGIT = -20.0
"""The logit of every class where no tile was run. It decodes as background."""


@dataclass(frozen=True)
class Tiling:
    """A grid of tiles of size `patch` over a volume of size `shape`."""

    shape: tuple[int, ...]
    patch: tuple[int, ...]
    starts: tuple[tuple[int, ...], ...]
    """The tile positions along each axis. A tile that extends beyond the volume is padded."""
    blend: bool = True
    """A Gaussian blend of zero-padded tiles (nnU-Net), or the maximum of edge-padded ones (Raidionics)."""
    skipped: frozenset[TileIndex] = frozenset()
    device: str = "cpu"
    """The device that stores the volume, the blending weights and the accumulator."""

    @classmethod
    def from_overlap(cls, shape: Sequence[int], patch: Sequence[int], overlap: float) -> Self:
        """Create the fewest evenly spaced tiles that cover a volume. A small volume is centered.

        Args:
            shape: The volume's shape in voxels.
            patch: The tile's shape in voxels, in the same axis order.
            overlap: The minimum overlap of adjacent tiles, as a fraction of `patch`.

        Returns:
            The tiling.
        """
        starts = []
        for size, length in zip(shape, patch, strict=True):
            step_count = math.ceil((size - length) / max(length * (1 - overlap), 1))
            positions = (round((size - length) / step_count * i) for i in range(step_count + 1))
            starts.append(tuple(positions) if size > length else (-((length - size) // 2),))
        return cls(tuple(shape), tuple(patch), tuple(starts))

    @cached_property
    def indices(self) -> list[TileIndex]:
        """The indices of the tiles that are not skipped."""
        return [index for index in np.ndindex(*map(len, self.starts)) if index not in self.skipped]

    @property
    def slab_shape(self) -> tuple[int, ...]:
        """The shape of the part of the volume that one layer of tiles covers."""
        return (min(self.patch[0], self.shape[0]), *self.shape[1:])

    def get_window(self, index: TileIndex) -> list[slice]:
        """Return the part of the volume that the tile at `index` covers.

        Args:
            index: The tile's index along each axis.

        Returns:
            One slice of voxels per axis, clipped to the volume.
        """
        axes = zip(index, self.starts, self.patch, self.shape, strict=True)
        return [slice(max(starts[i], 0), min(starts[i] + length, size)) for i, starts, length, size in axes]

    def get_tile_weights(self, index: TileIndex) -> Tensor:
        """Return a tile's blending weights. The weights of all tiles sum to 1.

        Args:
            index: The tile's index along each axis.

        Returns:
            The weights within the tile's window, as (z, y, x).
        """
        window = self.get_window(index)
        z, y, x = (w[i, part] for w, i, part in zip(self._axis_weights, index, window, strict=True))
        weights = z[:, None, None] * (y[:, None] * x)
        return weights.div_(self.get_total_weight(window)) if self.skipped else weights

    def get_total_weight(self, window: Sequence[slice]) -> Tensor:
        """Return the summed weight within `window` of the tiles that are not skipped.

        Args:
            window: One slice of voxels per axis.

        Returns:
            The sum per voxel, as (z, y, x).
        """
        total = self._tile_mask
        for weights, part in zip(self._axis_weights, window, strict=True):
            total = torch.tensordot(total, weights[:, part], ([0], [0]))
        return total

    def get_accumulator_dtype(self, class_count: int) -> torch.dtype:
        """Return the data type in which the scores are summed.

        Args:
            class_count: The number of output classes.

        Returns:
            float32 if a slab fits in `MAX_FLOAT32_BYTES`, otherwise float16.
        """
        float32_bytes = 4 * class_count * math.prod(self.slab_shape)
        return torch.float32 if float32_bytes <= MAX_FLOAT32_BYTES else torch.float16

    @cached_property
    def _tile_mask(self) -> Tensor:
        mask = torch.zeros(*map(len, self.starts))
        mask[tuple(zip(*self.indices, strict=True))] = 1
        return mask.to(self.device)

    @cached_property
    def _axis_weights(self) -> list[Tensor]:
        """For each axis, the normalized weight of each tile at each position. The Gaussian is separable."""
        weights = []
        for size, length, starts in zip(self.shape, self.patch, self.starts, strict=True):
            offsets = np.arange(size) - np.array(starts)[:, None]
            gaussians = np.exp(-0.5 * ((offsets - length // 2) / (length / 8)) ** 2)
            gaussians *= (offsets >= 0) & (offsets < length)
            weights.append(
                torch.tensor(gaussians / gaussians.sum(axis=0), dtype=torch.float32).to(self.device)
            )
        return weights


class TileScores:
    """Predicts tiles on demand, in batches. Consecutive tiles of the same constant values are predicted once.

    Args:
        predict: Maps (tile, channel, z, y, x) inputs to scores of the same size, on the same device.
        channels: The input volume, on the CPU.
        tiling: Its tiling.
        batch_size: The maximum number of tiles in one call of `predict`.
    """

    def __init__(
        self, predict: Callable[[Tensor], Tensor], channels: Tensor, tiling: Tiling, batch_size: int = 1
    ) -> None:
        self.predict, self.channels, self.tiling, self.batch_size = predict, channels, tiling, batch_size
        self.cache: dict[TileIndex, Tensor] = {}
        self._volume = channels.to(tiling.device)
        self._constant_scores: dict[Hashable, Tensor] = {}

    def predict_tiles(self, indices: Sequence[TileIndex]) -> Iterator[Tensor]:
        """Predict tiles, or remove their scores from `cache`.

        Args:
            indices: The indices of the tiles.

        Yields:
            The scores of each tile, without its padding.
        """
        for start in range(0, len(indices), self.batch_size):
            batch = indices[start : start + self.batch_size]
            scores = self._predict_batch([index for index in batch if index not in self.cache])
            for index in batch:
                yield (self.cache if index in self.cache else scores).pop(index)

    def _predict_batch(self, indices: Sequence[TileIndex]) -> dict[TileIndex, Tensor]:
        keys: dict[TileIndex, Hashable] = {}
        tiles, scores = {}, dict(self._constant_scores)
        for index in indices:
            tile = self._extract_tile(index)
            keys[index] = str(tile[:, 0, 0, 0].tolist()) if _is_constant(tile) else index
            if keys[index] not in scores:
                tiles[keys[index]] = tile
        if tiles:
            first, *others = tiles.values()
            batch = torch.stack([first, *others]) if others else first[None]
            scores |= zip(tiles, self.predict(batch), strict=True)
        for key in (key for key in tiles if isinstance(key, str)):
            self._constant_scores = {key: scores[key]}
        return {index: scores[key][:, *self._get_inner_window(index)] for index, key in keys.items()}

    def _get_inner_window(self, index: TileIndex) -> list[slice]:
        """Return the part of the tile that is not padding."""
        axes = zip(self.tiling.get_window(index), self.tiling.starts, index, strict=True)
        return [slice(part.start - starts[i], part.stop - starts[i]) for part, starts, i in axes]

    def _extract_tile(self, index: TileIndex) -> Tensor:
        tiling, tile = self.tiling, self._volume[:, *self.tiling.get_window(index)]
        if tile.shape[1:] == tiling.patch:
            return tile
        axes = zip(self._get_inner_window(index), tiling.patch, strict=True)
        margins = [(part.start, size - part.stop) for part, size in axes]
        return functional.pad(tile, sum(margins[::-1], ()), "constant" if tiling.blend else "replicate")


def _is_constant(tile: Tensor) -> bool:
    return torch.equal(tile, tile[:, :1, :1, :1].expand_as(tile))


def run_sliding_window(tile_scores: TileScores, tiling: Tiling, progress: Progress) -> Iterator[Tensor]:
    """Predict all tiles and merge their scores.

    Args:
        tile_scores: Predicts the tiles.
        tiling: The tiles to predict.
        progress: Receives the progress.

    Yields:
        Consecutive (class, z, y, x) slabs of scores on `tiling.device`. Each overwrites the previous one.
    """
    sums, start, fill = None, 0, 0.0 if tiling.blend else -math.inf
    predictions = tile_scores.predict_tiles(tiling.indices)
    for position, index in enumerate(tiling.indices):
        progress(position / len(tiling.indices), "Running the network")
        scores, (planes, *area) = next(predictions), tiling.get_window(index)
        if len(tiling.indices) == 1 and not tiling.skipped:
            yield scores
            return
        if sums is None:
            dtype = tiling.get_accumulator_dtype(len(scores))
            sums = scores.new_full((len(scores), *tiling.slab_shape), fill, dtype=dtype)
        yield from _flush_planes(sums, tiling, start, planes.start, fill)
        start, target = planes.start, sums[:, : scores.shape[1], *area]
        if tiling.blend:
            _accumulate_scores(target, scores, tiling.get_tile_weights(index))
        else:
            torch.maximum(target, scores.to(sums.dtype), out=target)
    assert sums is not None
    yield from _flush_planes(sums, tiling, start, tiling.shape[0], fill)


def _accumulate_scores(sums: Tensor, scores: Tensor, weights: Tensor) -> None:
    """On the CPU, add a few planes at a time, so that their layout and type are converted in the cache."""
    step = max(2**18 // scores[:, 0].numel(), 1) if sums.is_cpu else len(weights)
    for z in (slice(start, start + step) for start in range(0, len(weights), step)):
        sums[:, z].addcmul_(scores[:, z].to(torch.float32, memory_format=torch.contiguous_format), weights[z])


def _flush_planes(sums: Tensor, tiling: Tiling, start: int, stop: int, fill: float) -> Iterator[Tensor]:
    """Yield the planes from `start` to `stop`, and shift the remaining planes to the front of `sums`."""
    depth = sums.shape[1]
    for first, last in itertools.pairwise([*range(start, stop, depth), stop]):
        slab = sums[:, : last - first]
        if tiling.skipped:
            weight = tiling.get_total_weight([slice(first, last), slice(None), slice(None)])
            slab.masked_fill_(weight == 0, UNCOVERED_LOGIT)
        yield slab
        if last < tiling.shape[0]:
            for plane in range(last - first, depth):
                sums[:, plane - (last - first)] = sums[:, plane]
            sums[:, first - last :] = fill
