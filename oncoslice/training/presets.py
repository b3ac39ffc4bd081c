"""The preprocessing and augmentation of Li et al. 2022, for PET/CT."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from numpy.random import Generator
from torch import Tensor

from oncoslice.models.card import ModelCard, Normalization
from oncoslice.training.cache import CachedCase
from oncoslice.training.request import TrainRequest
from oncoslice.training.sampling import SamplingConfig, choose_item, sample_posed_patch

LI_PRESET = "li2022"
OVERLAP, FLIP_PROBABILITY = 0.7, 0.2
CT_NORMALIZATION = Normalization("fixed", -1024.0, 2048.0, (-1024.0, 1024.0))
"""The paper scales to [0, 1] and states no limits. A scan's own range would depend on dental fillings."""


def with_defaults(request: TrainRequest) -> TrainRequest:
    """Apply the paper's patch size, spacing and learning rate as defaults.

    Args:
        request: Training request, whose explicit values take precedence.

    Returns:
        A copy of `request` with all three set.
    """
    patch, spacing = request.patch or (96, 96, 96), request.spacing or (1.0, 1.0, 1.0)
    return replace(request, patch=patch, spacing=spacing, learning_rate=request.learning_rate or 1e-4)


def apply_preset_to_card(card: ModelCard, patch: Sequence[int]) -> ModelCard:
    """Apply the paper's normalization, tiling and mirroring.

    Args:
        card: The planned card. If it has no mirroring, as for unilateral structures, none is added.
        patch: The patch size.

    Returns:
        The new card.
    """
    (z, y, x), schemes = patch, {"ct": CT_NORMALIZATION}
    inputs = [replace(i, normalization=schemes.get(i.modality, Normalization("minmax"))) for i in card.inputs]
    network = replace(card.network, mirror_axes=(0, 1, 2) if card.network.mirror_axes else ())
    steps = replace(card.preprocessing, method="linear", crop="none", patch_size=(z, y, x), overlap=OVERLAP)
    return replace(card, inputs=tuple(inputs), network=network, preprocessing=steps)


def sample_preset_patch(
    cases: Sequence[CachedCase], sampling: SamplingConfig, rng: Generator
) -> tuple[Tensor, Tensor]:
    """Sample a patch with random flips, intensity scale and intensity shift.

    Args:
        cases: The training cases.
        sampling: The patch size and mirror axes.
        rng: The source of randomness.

    Returns:
        The channels and the class indices.
    """
    image, labels = sample_posed_patch(choose_item(cases, rng), replace(sampling, augmentation="none"), rng)
    axes = [axis - 3 for axis in sampling.mirror_axes if rng.random() < FLIP_PROBABILITY]
    scale, shift = (rng.uniform(mean - 0.1, mean + 0.1, (len(image), 1, 1, 1)) for mean in (1, 0))
    return image.flip(axes) * torch.tensor(scale).float() + torch.tensor(shift).float(), labels.flip(axes)
