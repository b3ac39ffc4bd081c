"""Forward passes that fuse normalization, activation and concatenation into the generated convolutions."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from oncoslice.inference.backends.cpu.convolution import replace_convolutions
from oncoslice.inference.backends.cpu.kernel import Features, OutputWithMoments
from oncoslice.networks.pooling import apply_mean_pool
from oncoslice.networks.unet import ResidualBlock

MAX_RMS_LOGIT = 1000
"""Larger logits indicate an overflow of float16."""


class FusedTransformer:
    """The forward pass of MONAI's UNETR or Swin UNETR.

    Args:
        network: The network, which is modified.
        vit_dtype: The data type of UNETR's transformer. Swin's stays in float32, because bfloat16 is slower
            for its narrow attention heads.
        dtype: The data type of the activations between convolutions.
        weight_limit: The maximum size of one layer's transformed weights, in bytes.
    """

    def __init__(self, network: Any, vit_dtype: torch.dtype, dtype: torch.dtype, weight_limit: int) -> None:
        self._net, self._dtype = network.net, dtype
        for name, child in self._net.named_children():
            if name == "vit":
                child.to(vit_dtype).register_forward_pre_hook(lambda _, inputs: inputs[0].to(vit_dtype))
            if name in ("vit", "swinViT"):
                continue
            replace_convolutions(child, weight_limit)
            for block in child.modules():
                if type(block).__name__ == "UnetResBlock":
                    block.forward = partial(self._run_residual_block, block)
                elif type(block).__name__ == "UnetrUpBlock":
                    block.forward = partial(self._run_up_block, block)

    def __call__(self, tile: Tensor) -> Tensor:
        """Return the logits of `tile`. After an overflow of float16, this and later tiles use float32."""
        with np.errstate(all="ignore"):
            logits: Tensor = self._net(tile)
        if self._dtype == torch.float16 and not logits.sum(dtype=torch.float32).isfinite():
            self._dtype = torch.float32
            return self(tile)
        return logits

    def _run_up_block(self, block: Any, x: Tensor, skip: Tensor) -> Tensor:
        return self._run_residual_block(block.conv_block, block.transp_conv(x.to(self._dtype)), skip)

    def _run_residual_block(self, block: Any, *inputs: Tensor) -> Tensor:
        sources, slope = [Features(x.to(self._dtype)) for x in inputs], block.lrelu.negative_slope
        first = _convolve_and_normalize(block.conv1.conv, block.norm1, sources, slope)
        second, shortcut = _convolve_and_normalize(block.conv2.conv, block.norm2, [first]), sources[0]
        if hasattr(block, "conv3"):
            shortcut = _convolve_and_normalize(block.conv3.conv, block.norm3, sources)
        total, to_tensor = second.values.movedim(1, -1), second.values.new_tensor
        total.mul_(to_tensor(second.scale))
        total.addcmul_(shortcut.values.movedim(1, -1), to_tensor(shortcut.scale))
        functional.leaky_relu_(total.add_(to_tensor(second.shift + shortcut.shift)), slope)
        return second.values


def run_fused_unet(network: Any, dtype: torch.dtype, tile: Tensor) -> Tensor:
    """Compute `network(tile)`.

    Args:
        network: A `UNet` after `replace_convolutions`.
        dtype: The data type of the activations. A tile that overflows float16 is run again in float32.
        tile: The input, indexed by (1, channel, z, y, x).

    Returns:
        The logits.
    """
    x, skips = Features(tile.to(dtype)), []
    with np.errstate(all="ignore"):
        x = _run_block(network.stem, x)
        for stage in network.encoder:
            for block in stage:
                x = _run_block(block, x)
            skips.append(x)
        skips.pop()
        for stage in network.decoder:
            x = Features(stage.up.convolve_with_moments([x])[0])
            x = _run_block(stage.layers[0], x, skips.pop())
            for block in stage.layers[1:]:
                x = _run_block(block, x)
        logits, mean, variance = network.heads[-1].convolve_with_moments([x])
    if dtype == torch.float16 and not (mean**2 + variance).max() < MAX_RMS_LOGIT**2:
        return run_fused_unet(network, torch.float32, tile)
    return logits


def _run_block(block: Any, x: Features, *skips: Features) -> Features:
    if isinstance(block, nn.Identity):
        return x
    if not isinstance(block, ResidualBlock):
        return _convolve_and_normalize(block.conv, block.norm, [x, *skips], block.slope)
    total = _run_block(block.second, _run_block(block.first, x)).evaluate()
    if max(block.stride) > 1:
        x = Features(apply_mean_pool(x.evaluate(), block.stride, block.stride))
    total.add_(_run_block(block.project, x).evaluate())
    return Features(functional.leaky_relu_(total, block.slope))


def _convolve_and_normalize(conv: Any, norm: Any, sources: list[Features], slope: float = 1.0) -> Features:
    return create_normalized_features(norm, conv.convolve_with_moments(sources), slope)


def create_normalized_features(norm: Any, output: OutputWithMoments, slope: float) -> Features:
    """Normalize and activate a convolution's output lazily.

    Args:
        norm: An instance, batch or group normalization layer.
        output: The values, and the mean and variance of each channel.
        slope: The negative slope of the leaky ReLU.

    Returns:
        The expression, which the next kernel evaluates.
    """
    values, mean, variance = output
    if isinstance(norm, nn.BatchNorm3d):
        mean, variance = np.asarray(norm.running_mean), np.asarray(norm.running_var)
    elif isinstance(norm, nn.GroupNorm):
        means, variances = mean.reshape(norm.num_groups, -1), variance.reshape(norm.num_groups, -1)
        mean, variance = np.repeat([means.mean(1), variances.mean(1) + means.var(1)], means.shape[1], axis=1)
    weight, bias = (1, 0) if norm.weight is None else (np.asarray(norm.weight), np.asarray(norm.bias))
    scale = weight / np.sqrt(variance + norm.eps)
    return Features(values, scale, bias - mean * scale, slope)
