"""Tile selection for the draft quality.

Larger tiles would be faster still, but they change the statistics of instance normalization, and the labels.
"""

import math
from dataclasses import replace

import numpy as np

from oncoslice.core.progress import Progress
from oncoslice.inference.sliding_window import TileIndex, TileScores, Tiling
from oncoslice.models.card import Outputs

DETECTION_MARGIN = 1.0
"""A logit within this margin of producing a label counts as a detection."""
MAX_REDUNDANT_SHIFT = 0.2
"""A tile is redundant if it is shifted from a selected one, along one axis, by this fraction of its size."""
MAX_CACHE_BYTES = 2**30


def prune_tiles(scores: TileScores, outputs: Outputs, progress: Progress) -> Tiling:
    """Cover the foreground with few tiles, then add the tiles that overlap their detections.

    Args:
        scores: Predicts tiles. The scores of the first tiles are stored in its cache. If they would exceed
            `MAX_CACHE_BYTES`, no tiles are added.
        outputs: The meaning of the classes.
        progress: Receives the progress.

    Returns:
        The tiling of `scores`, with all other tiles skipped.
    """
    tiling, cells = scores.tiling, _CellGrid(scores.tiling)
    foreground, detections = np.zeros(tiling.shape, bool), np.zeros(tiling.shape, bool)
    for channel in scores.channels.numpy():
        foreground |= channel != channel[0, 0, 0]
    selected = cells.find_cover(cells.reduce_mask(foreground))
    if 2 * len(outputs.values) * math.prod(tiling.patch) * len(selected) <= MAX_CACHE_BYTES:
        predictions = scores.predict_tiles(selected)
        for position, index in enumerate(selected):
            progress(position / len(selected), "Running the network")
            logits = next(predictions)
            is_regions = outputs.kind == "regions"
            best, background = (logits.amax(0), 0) if is_regions else (logits[1:].amax(0), logits[0])
            detections[*tiling.get_window(index)] |= (best > background - DETECTION_MARGIN).cpu().numpy()
            scores.cache[index] = logits.half()
        for index in map(tuple, np.argwhere(cells.count_per_tile(cells.reduce_mask(detections))).tolist()):
            if not any(_is_redundant(tiling, index, other) for other in selected):
                selected.append(index)
    return replace(tiling, skipped=frozenset(tiling.indices) - frozenset(selected))


def _is_redundant(tiling: Tiling, index: TileIndex, other: TileIndex) -> bool:
    axes = zip(index, other, tiling.starts, tiling.patch, strict=True)
    shifts = [abs(starts[a] - starts[b]) / length for a, b, starts, length in axes if a != b]
    return len(shifts) <= 1 and sum(shifts) <= MAX_REDUNDANT_SHIFT


class _CellGrid:
    """The cells into which the tile faces divide the volume. Each is wholly inside or outside any tile."""

    def __init__(self, tiling: Tiling) -> None:
        self.edges, self.memberships = [], []
        for size, length, starts in zip(tiling.shape, tiling.patch, tiling.starts, strict=True):
            lower = np.array(starts)[:, None]
            edges = np.unique(np.hstack([lower, lower + length]).clip(0, size))[:-1]
            self.edges.append(edges)
            self.memberships.append((edges >= lower) & (edges < lower + length))

    def reduce_mask(self, mask: np.ndarray) -> np.ndarray:
        """Return which cells contain a voxel of `mask`."""
        for axis, edges in enumerate(self.edges):
            mask = np.stack([part.any(axis) for part in np.split(mask, edges[1:], axis)], axis)
        return mask

    def count_per_tile(self, cells: np.ndarray) -> np.ndarray:
        """Return how many of the marked `cells` each tile contains."""
        counts: np.ndarray = cells.astype(np.float32)
        for membership in self.memberships:
            counts = np.tensordot(counts, membership, (0, 1))
        return counts

    def find_cover(self, cells: np.ndarray) -> list[TileIndex]:
        """Return a greedy set cover of the marked `cells`, which are cleared."""
        cover: list[TileIndex] = []
        while cells.any() or not cover:
            counts = self.count_per_tile(cells)
            cover.append(tuple(map(int, np.unravel_index(counts.argmax(), counts.shape))))
            cells[np.ix_(*(self.memberships[axis][i] for axis, i in enumerate(cover[-1])))] = False
        return cover
