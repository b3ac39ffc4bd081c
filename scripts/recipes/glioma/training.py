"""The loss and the training run of the starter glioma model."""

from collections.abc import Collection, Sequence
from pathlib import Path

from torch import Tensor, nn
from torch.nn import functional

from oncoslice.inference.device import choose_device
from oncoslice.models.model import Model
from oncoslice.models.weights import load_state
from oncoslice.networks.registry import build_network
from oncoslice.training.trainer import Schedule
from recipes.glioma.batches import IGNORED, GliomaBatches
from recipes.glioma.card import CARD
from recipes.glioma.exams import Exam, get_fold
from recipes.mri.replay import ReplayBuffer
from recipes.mri.training import train_and_save

CROSS_ENTROPY_WEIGHT = 0.5
CROSS_ENTROPY_SMOOTHING_VOXELS = 1500.0
DICE_SMOOTHING_VOXELS = 50.0
REGION_WEIGHTS = (0.25, 0.2, 0.35, 0.2)
"""For whole tumor, core, enhancing tumor and cavity."""
BATCH_NORM_MOMENTUM = 0.02
REUSE_COUNT = 4
"""Mean number of training steps that use one simulated sample."""


def compute_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return cross-entropy plus Dice loss over the voxels whose target is not `IGNORED`.

    Both are relative to each sample's lesion volume, which weights a small residual like a large tumor.
    Cross-entropy and batch Dice penalize false positives in samples without a lesion, where per-sample
    Dice has almost no gradient.
    """
    logits, targets = logits.float().masked_fill(targets == IGNORED, -20), targets.float().clamp(min=0)
    probabilities, axes = logits.sigmoid(), (2, 3, 4)
    overlap, total = 2 * (probabilities * targets).sum(axes), probabilities.sum(axes) + targets.sum(axes)
    sample_dice = (overlap + DICE_SMOOTHING_VOXELS) / (total + DICE_SMOOTHING_VOXELS)
    batch_dice = (overlap.sum(0) + DICE_SMOOTHING_VOXELS) / (total.sum(0) + DICE_SMOOTHING_VOXELS)
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(axes)
    cross_entropy = cross_entropy / (total.detach() + CROSS_ENTROPY_SMOOTHING_VOXELS)
    losses = 1 - 0.6 * sample_dice.mean(0) - 0.4 * batch_dice + CROSS_ENTROPY_WEIGHT * cross_entropy.mean(0)
    return losses @ losses.new_tensor(REGION_WEIGHTS)


def load_initial_network(model: Model) -> nn.Module:
    """Return the network of `CARD`, initialized to compute the same function as `model`.

    `model` may have fewer inputs and smaller widths. The additional channels start with random weights,
    and with no effect on the channels of `model`.
    """
    network = build_network(CARD.network.architecture, CARD.network.options)
    state = network.state_dict()
    for key, initial in load_state(model).items():
        if initial.ndim > 1:
            state[key][: len(initial)] = 0
        state[key][tuple(map(slice, initial.shape))] = initial
    for module in network.modules():
        if isinstance(module, nn.BatchNorm3d):
            module.momentum = BATCH_NORM_MOMENTUM
    return network


def train_model(
    exams: Sequence[Exam],
    held_out_folds: Collection[int],
    initial_model: Model,
    schedule: Schedule,
    output_directory: Path,
    batch_size: int,
    patch_size: int,
) -> None:
    """Fine-tune `initial_model` on `exams` except `held_out_folds`, or resume from a checkpoint."""
    exams = [exam for exam in exams if get_fold(exam.name) not in held_out_folds]
    simulated_count = 3 * batch_size  # Large simulation batches amortize the cost of kernel launches.
    source = GliomaBatches(exams, simulated_count, patch_size, choose_device())
    batches = ReplayBuffer(
        source,
        batch_size,
        refill_interval=REUSE_COUNT * simulated_count // batch_size,
        capacity=30 * batch_size,
        flip_probabilities=(0.15, 0.15, 0.5),
    )
    network = load_initial_network(initial_model)
    train_and_save(CARD, batches, schedule, output_directory, compute_loss, network)
