"""The training loop: seeded, resumable, and limited by steps or by minutes.

In a process group (see `distributed.py`), gradients are averaged and rank zero writes the checkpoints.
"""

import math
import pickle
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn

from oncoslice.core.errors import CancelledError, InputError, OncoSliceError
from oncoslice.core.filesystem import write_atomically
from oncoslice.core.progress import SILENT, Progress
from oncoslice.core.versioned_json import check_version
from oncoslice.training.optimizer import KernelMuon

CHECKPOINT_FORMAT = 1
CHECKPOINT_SECONDS = 5.0
"""Minimum interval between checkpoints. It is also at least 50 times the time to write one."""
WARM_UP_FRACTION = 0.02

Batches = Callable[[int], tuple[Tensor, Tensor]]
"""Returns a step's inputs and targets. torch's generator is seeded from the step first, for resuming."""
Loss = Callable[[Any, Tensor], Tensor]
Optimizer = KernelMuon | torch.optim.Optimizer


@dataclass(frozen=True)
class Schedule:
    """Training ends after `steps` or `minutes`, whichever is first.

    The learning rate decays to zero by then: linearly, or along a cosine if `cosine` is true.
    """

    steps: int | None = None
    minutes: float | None = None
    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    seed: int = 0
    cosine: bool = False

    def __post_init__(self) -> None:
        if not (self.steps or self.minutes):
            raise InputError("Training needs a number of steps or of minutes.")

    def get_fraction_done(self, step: int, seconds: float) -> float:
        """Return the fraction of the schedule that is done.

        Args:
            step: Number of completed steps.
            seconds: Elapsed training time.

        Returns:
            The larger of the fractions of the step limit and the time limit, which may exceed 1.
        """
        return max(step / self.steps if self.steps else 0, seconds / 60 / self.minutes if self.minutes else 0)

    def get_learning_rate(self, fraction: float) -> float:
        """Return the learning rate at a point of the schedule.

        Args:
            fraction: Fraction of the schedule that is done, from 0 to 1.

        Returns:
            The rate of a linear warm-up followed by a cosine or linear decay.
        """
        decay = (1 + math.cos(math.pi * fraction)) / 2 if self.cosine else 1 - fraction
        return self.learning_rate * min(0.05 + fraction / WARM_UP_FRACTION, decay)


@dataclass
class Curve:
    """A training curve, which checkpoints store.

    Attributes:
        measure: Returns metrics of the network, which is in evaluation mode. It must not change the weights.
        max_length: The maximum number of points.
        points: The step, seconds, fraction done, mean loss and metrics of each point.
        losses: The losses since the last point.
    """

    measure: Callable[[], Mapping[str, float]]
    max_length: int = 30
    points: list[dict[str, float]] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)

    def record(self, network: nn.Module, step: int, seconds: float, fraction: float, loss: float) -> None:
        """Record a step, and add a point if one is due.

        Args:
            network: The network in training.
            step: The number of steps so far.
            seconds: The training time so far.
            fraction: The fraction of the schedule that is done.
            loss: The step's loss.
        """
        self.losses.append(loss)
        previous_fraction = self.points[-1]["done"] if self.points else 0
        is_due = int(fraction * self.max_length) > int(previous_fraction * self.max_length)
        if fraction >= 1 or (is_due and len(self.losses) >= 5):
            network.eval()
            with torch.no_grad():
                metrics = {"loss": sum(self.losses) / len(self.losses), **self.measure()}
            network.train()
            self.points.append({"step": step, "seconds": seconds, "done": float(fraction), **metrics})
            self.losses.clear()


def train(
    network: nn.Module,
    batches: Batches,
    loss: Loss,
    schedule: Schedule,
    *,
    device: torch.device,
    bfloat16: bool,
    checkpoint: Path | None = None,
    curve: Curve | None = None,
    progress: Progress = SILENT,
    optimizer: Optimizer | None = None,
) -> int:
    """Train a network in place.

    Args:
        network: The network. It ends in evaluation mode on `device`.
        batches: Returns the inputs and targets of a step.
        loss: Computes the loss from the outputs and targets.
        schedule: The duration, learning rate and seed.
        device: The training device.
        bfloat16: Whether the forward pass uses autocast.
        checkpoint: The file that is written regularly, and from which training resumes if it exists.
        curve: Receives the training curve in rank zero.
        progress: Receives each step and its loss in rank zero. Cancellation writes the checkpoint.
        optimizer: Replaces `KernelMuon`.

    Returns:
        The number of steps, including those before the checkpoint.

    Raises:
        InputError: The checkpoint is corrupt or has a newer format.
        OncoSliceError: The loss is not finite.
    """
    network.to(device).train()
    for parameter in network.parameters():
        parameter.data = to_channels_last(parameter.data)
    optimizer = optimizer or KernelMuon(network, schedule.learning_rate, schedule.weight_decay, bfloat16)
    step, seconds = 0, 0.0
    if checkpoint and checkpoint.exists():
        step, seconds = _load_checkpoint(checkpoint, network, optimizer, curve)
    is_distributed = distributed.is_available() and distributed.is_initialized()
    rank, size = (distributed.get_rank(), distributed.get_world_size()) if is_distributed else (0, 1)
    model = nn.parallel.DistributedDataParallel(network, find_unused_parameters=True) if size > 1 else network
    curve, progress = (curve, progress) if rank == 0 else (None, SILENT)

    def save_checkpoint() -> float:
        """Return the training time in seconds at which the next checkpoint is due."""
        save_start_time = time.monotonic()
        if checkpoint is not None and rank == 0:
            state: dict[str, Any] = {"format": CHECKPOINT_FORMAT, "step": step, "seconds": seconds}
            state |= {"network": network.state_dict(), "optimizer": optimizer.state_dict()}
            with write_atomically(checkpoint) as path:
                torch.save(state | ({"curve": curve.points} if curve else {}), path)
        return seconds + max(CHECKPOINT_SECONDS, 50 * (time.monotonic() - save_start_time))

    start_time, checkpoint_seconds = time.monotonic() - seconds, seconds + CHECKPOINT_SECONDS
    while (fraction := schedule.get_fraction_done(step, seconds)) < 1:
        torch.manual_seed(schedule.seed * 1_000_003 + step * size + rank)
        inputs, targets = batches(step)
        with torch.autocast(device.type, torch.bfloat16, bfloat16), use_float32_for_thin_inputs(network):
            outputs = model(to_channels_last(inputs.to(device)))
        value = loss(outputs, targets.to(device))
        network.zero_grad()
        value.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 5.0)
        for group in optimizer.param_groups:
            group["lr"] = schedule.get_learning_rate(fraction)
        optimizer.step()
        mean_loss, seconds = value.item(), time.monotonic() - start_time
        if is_distributed:  # With equal values, all processes use one learning rate and stop at one step.
            totals = torch.tensor([mean_loss, seconds], device=device)
            distributed.all_reduce(totals)
            mean_loss, seconds = (totals / size).tolist()
        if not math.isfinite(mean_loss):
            raise OncoSliceError(f"Training diverged at step {step}. Try a lower learning rate.")
        step += 1
        new_fraction = schedule.get_fraction_done(step, seconds)
        if curve is not None:
            curve.record(network, step, seconds, new_fraction, mean_loss)
        if new_fraction >= 1 or seconds > checkpoint_seconds:
            checkpoint_seconds = save_checkpoint()
        try:
            progress(fraction, "Training", step=step, loss=mean_loss)
        except CancelledError:
            save_checkpoint()
            raise
    network.eval()
    return step


def _load_checkpoint(
    path: Path, network: nn.Module, optimizer: Optimizer, curve: Curve | None
) -> tuple[int, float]:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
        raise InputError(f"{path} is damaged. Delete it to train from the start.") from error
    check_version(state["format"], CHECKPOINT_FORMAT, str(path))
    network.load_state_dict(state["network"])
    optimizer.load_state_dict(state["optimizer"])
    if curve is not None:
        curve.points[:] = state.get("curve", [])
    return state["step"], state["seconds"]


def to_channels_last(tensor: Tensor) -> Tensor:
    """Convert a tensor to the fastest memory layout for 3D convolutions.

    Args:
        tensor: Tensor of any shape.

    Returns:
        The tensor in `channels_last_3d`, or unchanged if it is not 5D or is on an Apple GPU, which does
        not support that layout.
    """
    is_supported = tensor.ndim == 5 and tensor.device.type != "mps"
    return tensor.contiguous(memory_format=torch.channels_last_3d) if is_supported else tensor


@contextmanager
def use_float32_for_thin_inputs(network: nn.Module) -> Iterator[None]:
    """Within CPU autocast, run a convolution in float32 if its input is thinner than its kernel.

    In that case oneDNN's bfloat16 weight gradient reads uninitialized memory (seen in torch 2.13). It
    occurs in the bottleneck of a U-Net on patches of few slices, where the cost of float32 is negligible.

    Args:
        network: Network whose 3D convolutions are hooked until the context exits.
    """
    is_suspended = False

    def suspend_autocast(layer: Any, inputs: tuple[Tensor]) -> tuple[Tensor] | None:
        nonlocal is_suspended
        is_thin = any(n < size for n, size in zip(inputs[0].shape[2:], layer.kernel_size, strict=True))
        is_suspended = is_thin and inputs[0].is_cpu and torch.is_autocast_enabled("cpu")
        if not is_suspended:
            return None
        torch.set_autocast_enabled("cpu", False)
        return (inputs[0].float(),)

    def restore_autocast(layer: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor | None:
        if not is_suspended:
            return None
        torch.set_autocast_enabled("cpu", True)
        return output.bfloat16()

    with ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, nn.Conv3d | nn.ConvTranspose3d):
                hooks.enter_context(layer.register_forward_pre_hook(suspend_autocast))
                hooks.enter_context(layer.register_forward_hook(restore_autocast))
        yield
