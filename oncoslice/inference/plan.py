"""The folds, mirroring and tiling that a quality setting selects for a model on a device."""

import ctypes
import itertools
import math
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import torch
from torch import Tensor, nn

from oncoslice.core.errors import InputError, ModelError
from oncoslice.inference.backends import Runner
from oncoslice.inference.device import get_gpu_memory
from oncoslice.inference.options import InferenceOptions
from oncoslice.inference.runner import load_runners
from oncoslice.inference.sliding_window import Tiling
from oncoslice.models.card import ModelCard
from oncoslice.models.model import Model

MAX_UNTILED_VOXELS = 320**3
"""A larger volume is tiled even if the model has no patch size."""


@dataclass(frozen=True)
class InferencePlan:
    """The loaded folds of a model, and the axes for test-time mirroring."""

    quality: str
    device: torch.device
    runners: tuple[Runner, ...]
    mirror_axes: tuple[int, ...]

    @classmethod
    def from_model(
        cls,
        model: Model,
        options: InferenceOptions,
        device: torch.device,
        quality: str,
        allow_features: bool = False,
    ) -> Self:
        """Load a model and create its inference plan.

        Args:
            model: The model.
            options: The inference options, for the precision.
            device: The inference device.
            quality: "best" for all folds with mirroring. Other values load only the first fold.
            allow_features: Whether `predict` may return features, to which the caller applies `head`. It does
                for one fold of a U-Net with many classes, except in a draft, which needs each tile's logits.

        Returns:
            The plan.
        """
        is_best = quality == "best"
        fold_count = len(model.weights) if is_best else 1
        detach_head = allow_features and quality != "draft" and fold_count == 1
        runners = load_runners(model, fold_count, device, options.precision, detach_head)
        return cls(quality, device, runners, model.card.network.mirror_axes if is_best else ())

    @property
    def head(self) -> nn.Conv3d | None:
        """The layer that converts the result of `predict` to logits, if that is features."""
        return self.runners[0].head

    def get_settings(self) -> dict[str, Any]:
        """Return the settings that a report records."""
        return {
            "quality": self.quality,
            "precision": str(self.runners[0].dtype).removeprefix("torch."),
            "device": self.device.type,
            "folds": len(self.runners),
            "mirror_axes": list(self.mirror_axes),
        }

    def predict(self, tiles: Tensor) -> Tensor:
        """Run the network on tiles. Mirrored copies are batched as far as the device's memory allows.

        Args:
            tiles: The input, as (tile, channel, z, y, x), with at most `get_batch_size` tiles.

        Returns:
            The logits as (tile, class, z, y, x) on the device of `tiles`, averaged over folds and mirrorings.
        """
        if len(self.runners) == 1 and not self.mirror_axes:
            return self.runners[0].forward(tiles)
        total = reduce(Tensor.add_, self._run_passes(tiles.to(self.device)))
        return total.div_(len(self.runners) * 2 ** len(self.mirror_axes)).to(tiles.device)

    def _run_passes(self, tiles: Tensor) -> Iterator[Tensor]:
        """Yield the float32 logits of each fold and mirroring, in the orientation of `tiles`."""
        flips = [sum(axes, ()) for axes in itertools.product(*(((), (a + 2,)) for a in self.mirror_axes))]
        step = max(self.runners[0].max_batch_voxels // tiles[:, 0].numel(), 1)
        for group in (flips[start : start + step] for start in range(0, len(flips), step)):
            batch = torch.cat([tiles.flip(axes) for axes in group])
            for runner in self.runners:
                for axes, logits in zip(group, runner.forward(batch).chunk(len(group)), strict=True):
                    yield logits.flip(axes).float()

    def get_batch_size(self, patch: Sequence[int], class_count: int) -> int:
        """Return how many tiles `predict` should receive at once.

        Args:
            patch: The shape of a tile.
            class_count: The number of output channels.

        Returns:
            The number of tiles that fit in one batch with their mirrored copies, and at least 1.
        """
        voxel_count = math.prod(patch) * 2 ** len(self.mirror_axes) * math.ceil(class_count / 64)
        return max(self.runners[0].max_batch_voxels // voxel_count, 1)

    def create_tiling(self, card: ModelCard, shape: Sequence[int]) -> Tiling:
        """Tile a volume for the network.

        Args:
            card: The model's card.
            shape: The shape of the preprocessed volume.

        Returns:
            The tiling.

        Raises:
            ModelError: If the patch size is not a multiple of the network's strides.
        """
        divisor, patch_size = self.runners[0].divisor, card.preprocessing.patch_size
        if patch_size is None:
            sizes = shape if math.prod(shape) <= MAX_UNTILED_VOXELS else [min(size, 256) for size in shape]
            patch = [math.ceil(size / step) * step for size, step in zip(sizes, divisor, strict=True)]
            return Tiling.from_overlap(shape, patch, 0.25)
        if any(size % step for size, step in zip(patch_size, divisor, strict=True)):
            raise ModelError(f"The patch size of '{card.name}' is not a multiple of its strides, {divisor}.")
        return Tiling.from_overlap(shape, patch_size, card.preprocessing.overlap)


def assign_device(tiling: Tiling, device: torch.device, channel_count: int, class_count: int) -> Tiling:
    """Choose the device that stores the input, the accumulator and one tile's scores.

    Args:
        tiling: The tiling of the volume.
        device: The device that runs the network.
        channel_count: The number of input channels.
        class_count: The number of output channels.

    Returns:
        `tiling` on `device` if it is a CUDA device and a third of its memory suffices, otherwise on the CPU.

    Raises:
        InputError: If the physical memory does not suffice either, on systems that report its size.
    """
    required = class_count * math.prod(tiling.slab_shape) * tiling.get_accumulator_dtype(class_count).itemsize
    required += 4 * channel_count * math.prod(tiling.shape) + 8 * class_count * math.prod(tiling.patch)
    if 3 * required <= get_gpu_memory(device):
        return replace(tiling, device=str(device))
    if required > (memory := _get_physical_memory()):
        raise InputError(
            f"This model needs at least {required / 1e9:.0f} GB for this scan, and the computer has "
            f"{memory / 1e9:.0f} GB. Crop the scan."
        )
    return tiling


def _get_physical_memory() -> float:
    """Return the size in bytes, or infinity if the system does not report it."""
    if sys.platform == "win32":
        kilobytes = ctypes.c_ulonglong()
        ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(ctypes.byref(kilobytes))
        return 1024 * kilobytes.value or math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
