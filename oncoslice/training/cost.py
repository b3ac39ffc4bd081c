"""Measurement of a network's parameter count, training memory and inference time."""

import math
import time
from dataclasses import dataclass

import numpy as np
import torch

from oncoslice.networks.registry import build_network
from oncoslice.training.network_planning import get_resampled_shapes
from oncoslice.training.plan import TrainingPlan
from oncoslice.training.trainer import to_channels_last

BYTES_PER_PARAMETER = 16
"""Four float32 values in training: the weight, its gradient and two optimizer moments."""


@dataclass(frozen=True)
class Cost:
    """A network's cost. `training_memory_mb` covers one step's saved activations and the parameter state."""

    parameter_count: int
    training_memory_mb: float
    patch_seconds: float


def measure_cost(plan: TrainingPlan, device: torch.device, bfloat16: bool) -> Cost:
    """Run an untrained network on one patch.

    Args:
        plan: Provides the network, patch size and batch size.
        device: The training device.
        bfloat16: Whether training uses autocast.

    Returns:
        The cost.
    """
    network = build_network(plan.card.network.architecture, plan.card.network.options).to(device)
    shape = (1, len(plan.sampling.modalities), *plan.sampling.patch)
    patch = to_channels_last(torch.zeros(shape, device=device))
    saved_storages: dict[int, torch.UntypedStorage] = {}

    def save_storage(tensor: torch.Tensor) -> None:
        saved_storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
        with torch.autograd.graph.saved_tensors_hooks(save_storage, lambda _: patch):
            network(patch)
        weight_pointers = {p.untyped_storage().data_ptr() for p in network.parameters()}
        activation_bytes = sum(s.nbytes() for key, s in saved_storages.items() if key not in weight_pointers)
        saved_storages.clear()
        start_time = time.monotonic()
        with torch.no_grad():
            network.eval()(patch).sum().item()
    seconds, count = time.monotonic() - start_time, sum(p.numel() for p in network.parameters())
    return Cost(count, (activation_bytes * plan.sampling.batch + BYTES_PER_PARAMETER * count) / 1e6, seconds)


def estimate_inference_seconds(plan: TrainingPlan, cost: Cost) -> float:
    """Extrapolate the network's inference time on all validation cases.

    Args:
        plan: Plan with the cases and the tiling.
        cost: Measured cost, with the time per patch.

    Returns:
        The time in seconds.
    """
    preprocessing, fold_numbers = plan.card.preprocessing, plan.fold_numbers
    cases = [c for c in plan.cases if c.case.name in fold_numbers]
    shapes = get_resampled_shapes(cases, plan.sampling.spacing)
    tiles = np.array(preprocessing.patch_size or shapes)
    tile_counts = np.ceil(np.maximum(shapes - tiles, 0) / (tiles * (1 - preprocessing.overlap))) + 1
    voxel_count = (tiles * tile_counts).prod(axis=1).sum()
    return float(cost.patch_seconds * voxel_count / math.prod(plan.sampling.patch))
