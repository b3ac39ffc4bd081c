"""Train the point-guided model: `python -m recipes.petct DATA OUTPUT [--fold N]`. Run again to resume."""

import argparse
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from oncoslice.core.allocator import tune_allocator
from oncoslice.training.losses import compute_soft_dice
from oncoslice.training.trainer import Schedule
from recipes.mri.training import train_and_save
from recipes.petct.card import CARD
from recipes.petct.cases import FOLD_COUNT, list_case_directories, load_case
from recipes.petct.samples import generate_sample

NEW_SAMPLE_COUNT, REPLAYED_SAMPLE_COUNT, REPLAY_CAPACITY = 2, 2, 300
"""Generating a sample costs as much as training on it, so each step also replays recent ones."""


def compute_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return cross-entropy plus Dice loss. Smoothing is low, as a lymph node may have only 12 voxels."""
    logits = logits.float()
    dice = compute_soft_dice(logits.sigmoid(), targets, smooth=5.0)
    return 3 * functional.binary_cross_entropy_with_logits(logits, targets) + 1 - dice.mean()


def generate_batch(step: int) -> tuple[Tensor, Tensor]:
    """Return new samples, and recent ones with a random transposition and flips."""
    batch = [torch.cat(generate_sample(cases), dim=1) for _ in range(NEW_SAMPLE_COUNT)]
    replay_buffer[:] = [*replay_buffer, *(sample.half() for sample in batch)][-REPLAY_CAPACITY:]
    for index in torch.randint(len(replay_buffer), (REPLAYED_SAMPLE_COUNT,)).tolist():
        replayed = replay_buffer[index].transpose(3, 4) if torch.rand(()) < 0.5 else replay_buffer[index]
        batch.append(replayed.flip([axis for axis in (2, 3, 4) if torch.rand(()) < 0.5]).float())
    stacked = torch.cat(batch)
    return stacked[:, :-1], stacked[:, -1:]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="folder of the sarcoma cases")
parser.add_argument("output", type=Path, help="folder for the model and its checkpoint")
parser.add_argument("--fold", type=int, choices=range(FOLD_COUNT), help="hold this fold's cases out")
parser.add_argument("--steps", type=int, default=1500)
args = parser.parse_args()
tune_allocator()
cases = [load_case(directory) for directory in list_case_directories(args.data, args.fold)]
replay_buffer: list[Tensor] = []
train_and_save(CARD, generate_batch, Schedule(args.steps, learning_rate=5e-3), args.output, compute_loss)
