"""Contrast randomization: labeled anatomy in random contrasts that have the target's histogram.

A voxel's rank within its tissue class is mapped by a random, possibly non-monotonic curve. The new rank then
selects an intensity of a target scan. Fluid can thus become bright or dark, independently of a lesion.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from oncoslice.adaptation.cache import MAX_INTENSITY, MEDIAN_INDEX, RANKS, CachedScan
from oncoslice.adaptation.conspicuity import AsymmetryMap

LEVELS = np.linspace(0, MAX_INTENSITY, 256)
CONTRAST_RANGE = (0.13, 0.9)
"""A structure's contrast, relative to the distance from the tissue's median to its extreme."""
MIN_POLARITY_MARGIN = 0.4
"""Minimum agreement of the target's labels, from 0 to 1, for a polarity to be fixed."""
MIN_VOTE_WEIGHT = 0.1

Polarity = Mapping[int, int]
"""By class index: 1 if a structure is brighter than the median tissue, -1 if darker, absent if unknown."""


def find_polarity(scans: Sequence[CachedScan]) -> dict[int, int]:
    """Find the polarity of each label, in a vote that is weighted by contrast and by conspicuity.

    Without the second weight, false positives in normal white matter outvote the lesions on T1.

    Args:
        scans: Labeled scans with their intensity quantiles.

    Returns:
        By label, 1 if it is brighter than label 0 and -1 if darker. Labels on which `scans` do not agree
        are omitted.
    """
    contrasts = defaultdict(list)
    for scan in scans:
        (image, labels, body), median = scan.read(), scan.quantiles[0][MEDIAN_INDEX]
        asymmetry = AsymmetryMap(image, body)
        for label in scan.quantiles.keys() - {0}:
            weight = max(asymmetry.measure_conspicuity(labels == label) - 1, MIN_VOTE_WEIGHT)
            contrasts[label].append(
                weight * (scan.quantiles[label][MEDIAN_INDEX] - median) / max(median, 0.01)
            )
    return {
        label: int(np.sign(sum(votes)))
        for label, votes in contrasts.items()
        if abs(sum(votes)) > MIN_POLARITY_MARGIN * np.abs(votes).sum()
    }


def randomize_tissue_contrast(
    image: Tensor, source: CachedScan, target: CachedScan, rng: Generator
) -> Tensor:
    """Remap the intensities of unlabeled tissue.

    Args:
        image: A patch of `source`.
        source: Provides the ranks.
        target: Provides the new histogram.
        rng: The source of randomness.

    Returns:
        The remapped patch.
    """
    if (draw := rng.random()) < 0.2:
        new_ranks = RANKS if draw < 0.1 else 1 - RANKS
    else:
        new_ranks = _to_ranks(_sample_curve(rng, rng.integers(1, 4)))
    return _remap_intensities(image, source.quantiles[0], new_ranks, target.quantiles[0])


def randomize_structure_contrast(
    image: Tensor, label: int, source: CachedScan, target: CachedScan, polarity: Polarity, rng: Generator
) -> Tensor:
    """Remap the intensities of a structure. It keeps its texture and, mostly, its most conspicuous parts.

    Args:
        image: A patch of `source`.
        label: The structure's class index.
        source: Provides the ranks.
        target: Provides the histogram of the surrounding tissue.
        polarity: The sign of the contrast. If unknown, it is random.
        rng: The source of randomness.

    Returns:
        The remapped patch, which is valid inside the structure.
    """
    quantiles, tissue = source.quantiles.get(label, source.quantiles[0]), target.quantiles[0]
    sign, median = polarity.get(label) or rng.choice((-1, 1)), tissue[MEDIAN_INDEX]
    max_contrast = max(tissue[-2] - median if sign > 0 else median - tissue[1], 0.2 * median)
    contrast, spread = max_contrast * np.exp(rng.uniform(*np.log(CONTRAST_RANGE))), 2 * RANKS - 1
    new_quantiles = median + contrast * (sign + rng.uniform(0.24, 0.8) * (spread + 0.5 * spread**3))
    new_ranks = RANKS if sign * (quantiles - source.quantiles[0])[MEDIAN_INDEX] > 0 else 1 - RANKS
    if rng.random() < 0.5:
        new_ranks = _to_ranks(new_ranks + rng.uniform(0, 1.5) * _sample_curve(rng, 3))
    return _remap_intensities(image, quantiles, new_ranks, new_quantiles)


def _sample_curve(rng: Generator, knot_count: int | np.integer) -> np.ndarray:
    """Return a piecewise linear curve. Knots favor the extreme ranks, which belong to fluid or fat."""
    knots = np.r_[0, np.sort(rng.beta(0.7, 0.7, knot_count)), 1]
    return np.interp(RANKS, knots, rng.random(len(knots)))


def _to_ranks(values: np.ndarray) -> np.ndarray:
    return RANKS[values.argsort().argsort()]


def _remap_intensities(image: Tensor, old: np.ndarray, new_ranks: np.ndarray, new: np.ndarray) -> Tensor:
    table = np.interp(np.interp(np.interp(LEVELS, old, RANKS), RANKS, new_ranks), RANKS, new)
    indices = (image / LEVELS[1]).add_(0.5).clamp_(0, len(LEVELS) - 1).long()
    return torch.from_numpy(table.astype(np.float32)).take(indices)
