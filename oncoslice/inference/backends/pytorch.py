"""The backend that runs a network with torch's own operators, on any device."""

import itertools
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from oncoslice.inference.backends import BackendOptions, Runner
from oncoslice.inference.device import choose_dtype, get_gpu_memory
from oncoslice.inference.feature_blending import detach_head
from oncoslice.models.model import Model
from oncoslice.models.weights import load_network
from oncoslice.networks.unet import InstanceNorm, Layer

ACTIVATION_BYTES_PER_VOXEL = 1024
"""An upper bound for nnU-Net's networks in float32, per voxel of the input."""
MAX_BATCH_VOXELS = 2**24


def supports_model(model: Model, options: BackendOptions) -> bool:
    """Return whether `model` is a torch network.

    Args:
        model: The model.
        options: Unused.

    Returns:
        Whether the architecture is other than "onnx".
    """
    return model.card.network.architecture != "onnx"


def load_runner(model: Model, fold: int, options: BackendOptions) -> Runner:
    """Load one fold to run in torch.

    Args:
        model: The model.
        fold: The fold index.
        options: The device and precision settings.

    Returns:
        The fold's runner.

    Raises:
        ModelError: If the weights are invalid.
    """
    network = load_optimized_network(model, fold)
    head = detach_head(network) if options.detach_head else None
    return replace(create_runner(network, options), head=head)


def load_optimized_network(model: Model, fold: int) -> nn.Module:
    """Load one fold of `model`, with batch norms folded into convolutions and with fused attention.

    Args:
        model: The model.
        fold: The fold index.

    Returns:
        The network, with gradients disabled.

    Raises:
        ModelError: If the weights are invalid.
    """
    network = load_network(model, fold).requires_grad_(False)
    for module in list(network.modules()):
        if type(module).__name__ == "WindowAttention":
            module.forward = partial(_apply_window_attention, module)
        elif isinstance(module, nn.Sequential):
            for index, (first, second) in enumerate(itertools.pairwise(list(module))):
                if isinstance(first, nn.Conv3d | nn.ConvTranspose3d) and isinstance(second, nn.BatchNorm3d):
                    module[index] = fuse_conv_bn_eval(first, second, isinstance(first, nn.ConvTranspose3d))
                    module[index + 1] = nn.Identity()
    return network


def create_runner(network: nn.Module, options: BackendOptions) -> Runner:
    """Convert `network` to the device, data type and fastest memory format.

    Args:
        network: The network, modified in place.
        options: The device and precision settings.

    Returns:
        The runner. On a CUDA device, its batches take up to half of the memory.
    """
    device, dtype = options.device, choose_dtype(options.device, options.precision)
    if (
        device.type == "cuda"
        and options.precision == "auto"
        and torch.cuda.get_device_capability(device)[0] >= 7
    ):
        dtype = torch.float16  # It has three more mantissa bits than bfloat16, at the same speed.
    max_batch_voxels = min(get_gpu_memory(device) // (2 * ACTIVATION_BYTES_PER_VOXEL), MAX_BATCH_VOXELS)
    return Runner(TorchForward(network, device, dtype), get_divisor(network), dtype, max_batch_voxels)


class TorchForward:
    """The forward pass of a network that stays on its device.

    Args:
        network: The network, modified in place.
        device: The inference device.
        dtype: The data type of the activations. With float16, the weights stay in float32.
    """

    def __init__(self, network: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
        self._network, self._device, self._use_autocast = network, device, dtype == torch.float16
        self._dtype = torch.float32 if self._use_autocast else dtype
        self._layout = torch.contiguous_format if device.type == "mps" else torch.channels_last_3d
        for module in network.to(device, self._dtype).modules():
            if isinstance(module, nn.Conv3d | nn.ConvTranspose3d):
                module.weight.data = module.weight.data.contiguous(memory_format=self._layout)
            elif isinstance(module, Layer) and isinstance(module.norm, InstanceNorm):
                module.forward = partial(_apply_layer, module)  # type: ignore[method-assign]

    def __call__(self, tiles: Tensor) -> Tensor:
        """Return the logits of `tiles`, on their device. A batch that exhausts the GPU's memory is split."""
        try:
            return self._run_network(tiles).to(tiles.device)
        except torch.OutOfMemoryError:
            if len(tiles) == 1:
                raise
        return torch.cat([self(half) for half in tiles.chunk(2)])

    def _run_network(self, tiles: Tensor) -> Tensor:
        """After an overflow of float16, this and later batches use float32."""
        inputs = tiles.to(self._device, self._dtype, memory_format=self._layout)
        if self._use_autocast:
            with torch.autocast(self._device.type, torch.float16):
                logits: Tensor = self._network(inputs)
            if logits.sum(dtype=torch.float32).isfinite():
                return logits
            self._use_autocast = False
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False) if inputs.is_cuda else nullcontext():
            logits = self._network(inputs)
        return logits


def _apply_layer(layer: Layer, x: Tensor) -> Tensor:
    """Run a U-Net's layer without concatenating the normalized samples of a batch."""
    x = layer.conv(x)
    for sample in x.split(1):
        torch.ops.aten.leaky_relu.out(layer.norm(sample), layer.slope, out=sample)
    return x


def get_divisor(network: nn.Module) -> tuple[int, ...]:
    """Return the total stride of `network` along each axis.

    Args:
        network: The network.

    Returns:
        Its `divisor` attribute per spatial axis, or ones if it has none.
    """
    divisor = getattr(network, "divisor", 1)
    return (divisor,) * 3 if isinstance(divisor, int) else divisor


def _apply_window_attention(layer: Any, x: Tensor, mask: Tensor | None) -> Tensor:
    """Run Swin UNETR's attention without storing all scores, which take 0.5 GB for a tile of 96^3 voxels."""
    window_count, length, width = x.shape
    query, key, value = layer.qkv(x).view(window_count, length, 3, layer.num_heads, -1).permute(2, 0, 3, 1, 4)
    table = layer.relative_position_bias_table.T
    bias = table[:, layer.relative_position_index[:length, :length]][None].to(x.dtype)
    attend = partial(functional.scaled_dot_product_attention, scale=layer.scale)
    # A shifted window needs a mask only if it wraps around the edge.
    wrapped = torch.zeros(1, dtype=torch.bool) if mask is None else mask[:, 0].any(dim=1).cpu()
    wrapped = wrapped.repeat(window_count // len(wrapped))  # The samples of a batch share `mask`.
    result = torch.empty_like(query)
    if not wrapped.all():
        result[~wrapped] = attend(query[~wrapped], key[~wrapped], value[~wrapped], bias)
    for index in wrapped.nonzero()[:, 0].tolist():
        assert mask is not None
        window, window_mask = slice(index, index + 1), mask[index % len(mask)].to(x.dtype)
        result[window] = attend(query[window], key[window], value[window], bias + window_mask)
    output: Tensor = layer.proj(result.transpose(1, 2).reshape(window_count, length, width))
    return output
