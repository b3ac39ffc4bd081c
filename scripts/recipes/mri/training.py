"""The training run that the recipes share, and the command line of the brain extraction recipe."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from oncoslice.core.allocator import tune_allocator
from oncoslice.core.progress import Progress, ProgressEvent
from oncoslice.inference.device import choose_device, has_native_bfloat16
from oncoslice.models.card import ModelCard
from oncoslice.models.weights import save_model
from oncoslice.networks.registry import build_network
from oncoslice.training.losses import compute_region_loss
from oncoslice.training.trainer import Batches, Loss, Schedule, train
from recipes.mri.cases import Case, list_case_directories, load_case
from recipes.mri.replay import ReplayBuffer

BatchesFactory = Callable[[Sequence[Case], int, int, torch.device], Batches]
"""Takes the cases, the batch size, the patch size and the device."""


def run_training_command(
    card: ModelCard, create_batches: BatchesFactory, steps: int, patch_size: int
) -> None:
    """Parse the command line and train the model of `card`. `steps` and `patch_size` are defaults."""
    parser = argparse.ArgumentParser(
        description=f"Train the bundled model '{card.name}'. Run again to resume."
    )
    parser.add_argument("data", type=Path, help="folder of BraTS 2021 cases")
    parser.add_argument("output", type=Path, help="folder for the model and its checkpoint")
    parser.add_argument("--steps", type=int, default=steps)
    parser.add_argument("--minutes", type=float, help="time limit; the schedule is compressed to fit it")
    parser.add_argument("--fresh", type=int, default=1, help="new samples per step; try 8 on a GPU")
    parser.add_argument("--replay", type=int, default=2, help="reused samples per step; try 0 on a GPU")
    parser.add_argument("--patch-size", type=int, default=patch_size, help="in voxels")
    args = parser.parse_args()
    tune_allocator()
    cases = [load_case(directory) for directory in list_case_directories(args.data, validation=False)]
    source = create_batches(cases, args.fresh, args.patch_size, choose_device())
    batches = ReplayBuffer(
        source, args.fresh + args.replay, refill_interval=1, capacity=150, flip_probabilities=(0, 0, 0.5)
    )
    train_and_save(card, batches, Schedule(args.steps, args.minutes), args.output)


def train_and_save(
    card: ModelCard,
    batches: Batches,
    schedule: Schedule,
    output: Path,
    loss: Loss = compute_region_loss,
    network: torch.nn.Module | None = None,
) -> None:
    """Train `network` or a new network of `card`, or resume, and save the model under `output`."""

    def log_progress(event: ProgressEvent) -> None:
        losses.append(event.values["loss"])
        if len(losses) % 200 == 0:
            print(
                f"{event.fraction:4.0%} step {event.values['step']:.0f} loss {sum(losses[-200:]) / 200:.4f}"
            )

    losses: list[float] = []
    device = choose_device()
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = True
    torch.manual_seed(schedule.seed)
    network = network or build_network(card.network.architecture, card.network.options)
    train(
        network,
        batches,
        loss,
        schedule,
        device=device,
        bfloat16=has_native_bfloat16(device),
        checkpoint=output / "checkpoint.pt",
        progress=Progress(log_progress),
    )
    save_model(output / card.name, card, network.state_dict(), half=True)
