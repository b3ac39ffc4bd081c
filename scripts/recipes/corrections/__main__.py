"""Train one fold: `python -m recipes.corrections DATA OUTLINES OUTPUT --fold N`. Run again to resume."""

import argparse
from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from oncoslice.core.allocator import tune_allocator
from oncoslice.corrections.encoding import (
    FEATURE_COUNT,
    WINDOW_SIZE,
    Appearance,
    build_channels,
    create_interpolation_matrix,
    encode_intensities,
)
from oncoslice.imaging.connected_components import label_components
from oncoslice.training.losses import compute_soft_dice
from oncoslice.training.trainer import Schedule
from recipes.corrections import windows
from recipes.corrections.card import CARD
from recipes.corrections.errors import choose_click, simulate_error
from recipes.corrections.exams import FOLD_COUNT, list_exams
from recipes.mri.training import train_and_save
from recipes.petct.samples import sample_bernoulli, sample_uniform

BATCH_SIZE = 6
APPEARANCE_WEIGHTS: dict[Appearance, float] = {
    "uptake": 0.42,
    "enhancing": 0.46,
    "hyperintense": 0.07,
    "hypointense": 0.05,
}
UPSAMPLING = torch.from_numpy(create_interpolation_matrix(np.arange(WINDOW_SIZE)))


@dataclass(frozen=True)
class Episode:
    """A window, its current outline, and the clicks so far. The last click has not been applied."""

    window: windows.Window
    outline: np.ndarray
    clicks: tuple[tuple[np.ndarray, int], ...]


class ClickSimulator:
    """Provides batches and their loss. Episodes continue from the network's own corrections."""

    def __init__(self, structures: list[windows.Structure]) -> None:
        self.structures = {key: [s for s in structures if s.appearance == key] for key in APPEARANCE_WEIGHTS}
        self.pending: deque[Episode] = deque(maxlen=BATCH_SIZE // 3)
        self.episodes: list[Episode] = []

    def start_episode(self) -> Episode:
        """Return a new window with its first click."""
        weights = torch.tensor(list(APPEARANCE_WEIGHTS.values()))
        appearance = list(APPEARANCE_WEIGHTS)[int(weights.multinomial(1))]
        structure = self.structures[appearance][windows.choose_index(len(self.structures[appearance]))]
        selector = sample_uniform(0, 1)
        is_real_error = selector < 0.48
        if selector < 0.88:
            resect = appearance == "enhancing" and selector > 0.7
            window = windows.sample_real_window(structure, is_real_error, resect)
        else:
            window = windows.sample_generated_window(appearance)
        outline = window.outline if is_real_error else simulate_error(window)
        windows.augment_intensities(window)
        click = choose_click(window.reference, outline, 4) or choose_click(window.reference, outline, 11)
        return Episode(window, outline, (click,)) if click else self.start_episode()

    def generate_batch(self, step: int) -> tuple[Tensor, Tensor]:
        """Return the inputs, and targets that hold the error, the reference, and the loss's inputs."""
        self.episodes = [
            *self.pending,
            *(self.start_episode() for _ in range(BATCH_SIZE - len(self.pending))),
        ]
        self.pending.clear()
        channels = []
        for episode in self.episodes:
            window = episode.window
            intensities = encode_intensities(window.appearance, window.primary, window.secondary)
            arguments = (intensities, episode.outline, window.spacing_mm, episode.clicks)
            channels.append(build_channels(window.appearance, *arguments))
        self.inputs = torch.from_numpy(np.stack(channels))
        return self.inputs, torch.from_numpy(np.stack([e.window.reference for e in self.episodes]))

    def compute_loss(self, coefficients: Tensor, references: Tensor) -> Tensor:
        """Return the loss over the voxels that each click may change, and queue the next clicks."""
        coefficients = coefficients.float().contiguous()
        for _ in range(3):
            coefficients = torch.tensordot(coefficients, UPSAMPLING.to(coefficients.device), ([2], [1]))
        inputs = self.inputs[:, : FEATURE_COUNT + 1].to(coefficients.device)
        logits = (coefficients * inputs[:, :FEATURE_COUNT]).sum(1)
        outlines = torch.from_numpy(np.stack([e.outline for e in self.episodes])).to(references.device)
        is_changeable = inputs[:, FEATURE_COUNT]
        errors = (references != outlines) * is_changeable
        entropy = functional.binary_cross_entropy_with_logits(logits, errors, is_changeable, reduction="none")
        # A voxel's effect on the Dice score is inversely proportional to the size of both masks.
        sizes = references.sum((1, 2, 3)) + outlines.sum((1, 2, 3)) + 300
        dice = compute_soft_dice((logits.sigmoid() * is_changeable)[:, None], errors[:, None], smooth=10.0)
        self.queue_next_clicks(((logits > 0) & (is_changeable > 0)).cpu().numpy())
        return (entropy.sum((1, 2, 3)) / sizes).mean() + 0.3 * (1 - dice.mean())

    def queue_next_clicks(self, changes: np.ndarray) -> None:
        """Apply the predicted `changes` to some episodes, and click on their remaining errors."""
        for episode, change in list(zip(self.episodes, changes, strict=True))[
            :: 1 if sample_bernoulli(0.5) else -1
        ]:
            if len(self.pending) == self.pending.maxlen or len(episode.clicks) > 4 or sample_bernoulli(0.4):
                continue
            index = tuple(episode.clicks[-1][0])
            change[index] = True
            components, _ = label_components(change)
            outline = episode.outline ^ (components == components[index])
            if click := choose_click(episode.window.reference, outline, 10):
                self.pending.append(replace(episode, outline=outline, clicks=(*episode.clicks, click)))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("outlines", type=Path, help="the output of recipes.corrections.exams")
parser.add_argument("output", type=Path, help="directory for the model and its checkpoint")
parser.add_argument("--fold", type=int, choices=range(FOLD_COUNT), required=True, help="the fold to hold out")
parser.add_argument("--steps", type=int, default=2400)
args = parser.parse_args()
tune_allocator()
exams = [exam for exam in list_exams(args.data) if exam.fold != args.fold]
simulator = ClickSimulator([s for exam in exams for s in windows.load_structures(exam, args.outlines)])
schedule = Schedule(args.steps, learning_rate=6e-3, seed=args.fold)
train_and_save(CARD, simulator.generate_batch, schedule, args.output, simulator.compute_loss)
