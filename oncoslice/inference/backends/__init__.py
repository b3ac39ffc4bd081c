"""The interface of the backends that execute a network: `pytorch`, `cpu` and `onnx`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch

from oncoslice.models.model import Model

Forward = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Runner:
    """One fold of a model, ready to run.

    Attributes:
        forward: Maps a (batch, channel, z, y, x) tensor to scores, which are on the tensor's device.
        divisor: The size of the input along each axis must be a multiple of this.
        dtype: The data type of the activations.
        max_batch_voxels: The maximum number of voxels in a batch of more than one tile.
        head: With `BackendOptions.detach_head`, the layer that converts the output of `forward` to logits.
    """

    forward: Forward
    divisor: tuple[int, ...] = (1, 1, 1)
    dtype: torch.dtype = torch.float32
    max_batch_voxels: int = 0
    head: torch.nn.Conv3d | None = None


@dataclass(frozen=True)
class BackendOptions:
    """The device, the `precision` option, and the number of folds that are in memory together."""

    device: torch.device
    precision: str
    fold_count: int = 1
    detach_head: bool = False
    """Whether a U-Net returns its last features instead of logits."""


class Backend(Protocol):
    """The functions that each backend module defines."""

    def supports_model(self, model: Model, options: BackendOptions) -> bool:
        """Return whether this backend should run `model` with `options`.

        Args:
            model: The model.
            options: The device and precision settings.

        Returns:
            Whether to select this backend.
        """

    def load_runner(self, model: Model, fold: int, options: BackendOptions) -> Runner:
        """Load one fold of a model.

        Args:
            model: The model.
            fold: The fold index.
            options: The device and precision settings.

        Returns:
            The fold's runner.

        Raises:
            ModelError: If the weights are invalid.
        """
