"""Segmentation losses. Logits and targets have the shape (sample, channel, z, y, x)."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

SegmentationLoss = Callable[[Tensor, Tensor], Tensor]


def compute_soft_dice(probabilities: Tensor, targets: Tensor, smooth: float = 1.0) -> Tensor:
    """Compute the soft Dice score.

    Args:
        probabilities: The predictions.
        targets: The reference.
        smooth: Voxels added to both terms, so that an empty prediction of an empty target scores 1.

    Returns:
        The score of each sample and channel.
    """
    axes = tuple(range(2, targets.ndim))
    overlap = (probabilities * targets).sum(axes)
    return (2 * overlap + smooth) / (probabilities.sum(axes) + targets.sum(axes) + smooth)


def compute_region_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Compute binary cross-entropy plus Dice loss. Dice is per sample, so small lesions weigh equally.

    Args:
        logits: Network output of shape (sample, region, z, y, x).
        targets: Binary masks in the shape of `logits`.

    Returns:
        The scalar loss.
    """
    logits, targets = logits.float(), targets.float()
    dice = compute_soft_dice(logits.sigmoid(), targets, smooth=50.0)
    return functional.binary_cross_entropy_with_logits(logits, targets) + 1 - dice.mean()


def compute_softmax_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Compute cross-entropy plus Dice loss for exclusive classes.

    Args:
        logits: Network output of shape (sample, class, z, y, x). Class 0 is the background.
        targets: One-hot masks in the shape of `logits`.

    Returns:
        The scalar loss.
    """
    log_probabilities, targets = logits.float().log_softmax(1), targets.float()
    dice = compute_soft_dice(log_probabilities[:, 1:].exp(), targets[:, 1:], smooth=50.0)
    return 1 - dice.mean() - (log_probabilities * targets).mean() * targets.shape[1]


def select_loss(output_kind: str) -> SegmentationLoss:
    """Select the loss function for a card's outputs.

    Args:
        output_kind: The card's `outputs.kind`.

    Returns:
        `compute_softmax_loss` for "softmax", and `compute_region_loss` otherwise.
    """
    return compute_softmax_loss if output_kind == "softmax" else compute_region_loss


def compute_deep_supervision_loss(
    loss: SegmentationLoss, outputs: Tensor | list[Tensor], targets: Tensor
) -> Tensor:
    """Apply a loss at each output resolution.

    Args:
        loss: The loss at one resolution.
        outputs: The logits, finest first. Each has half the weight of the previous one.
        targets: The targets at full resolution.

    Returns:
        The weighted mean.
    """
    levels, terms = [outputs] if isinstance(outputs, Tensor) else outputs, []
    weights = [0.5**level for level in range(len(levels))]
    for weight, logits in zip(weights, levels, strict=True):
        z, y, x = (full // size for full, size in zip(targets.shape[2:], logits.shape[2:], strict=True))
        terms.append(weight * loss(logits.contiguous(), targets[:, :, z // 2 :: z, y // 2 :: y, x // 2 :: x]))
    return torch.stack(terms).sum() / sum(weights)
