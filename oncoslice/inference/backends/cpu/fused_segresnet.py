"""SegResNet's forward pass, with normalization and activation fused into the generated convolutions."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oncoslice.inference.backends.cpu.convolution import compute_moments
from oncoslice.inference.backends.cpu.fused_networks import MAX_RMS_LOGIT, create_normalized_features
from oncoslice.inference.backends.cpu.kernel import Features, OutputWithMoments
from oncoslice.networks.segresnet import LinearUpsampling


def run_fused_segresnet(network: Any, dtype: torch.dtype, tile: Tensor) -> Tensor:
    """Compute `network(tile)`.

    Args:
        network: A `SegResNet` after `replace_convolutions`.
        dtype: The data type of the activations. A tile that overflows float16 is run again in float32.
        tile: The input, indexed by (1, channel, z, y, x).

    Returns:
        The logits.
    """
    x, skips = tile.to(dtype), []
    with np.errstate(all="ignore"):
        for down, blocks in zip(network.down, network.encoder, strict=True):
            skips.append(x := _run_blocks(blocks, down.convolve_with_moments([Features(x)]))[0])
        skips.pop()
        for up, blocks in zip(network.up, network.decoder, strict=True):
            output = _run_blocks(blocks, _upsample_and_add(up, x, skips.pop()))
            x = output[0]
        has_norm, head = network.head_norm is not None, network.head
        source = create_normalized_features(network.head_norm, output, 0.0) if has_norm else Features(x)
        logits, mean, variance = head.convolve_with_moments([source])
    if dtype == torch.float16 and not (mean**2 + variance).max() < MAX_RMS_LOGIT**2:
        return run_fused_segresnet(network, torch.float32, tile)
    return logits


def _run_blocks(blocks: Any, x: OutputWithMoments) -> OutputWithMoments:
    for block in blocks:
        y = block.conv1.convolve_with_moments([create_normalized_features(block.norm1, x, 0.0)])
        x = block.conv2.convolve_with_moments([create_normalized_features(block.norm2, y, 0.0)], x[0])
    return x


def _upsample_and_add(layers: Any, x: Tensor, skip: Tensor) -> OutputWithMoments:
    output: OutputWithMoments
    if isinstance(layers[-1], LinearUpsampling):
        output = layers[0].interpolate_with_moments(x, skip)
    elif isinstance(layers[-1], nn.ConvTranspose3d):  # An overlapping one has no kernel, and float32 weights.
        output = compute_moments(skip.add_(layers(x.float())))
    else:
        output = layers[1].convolve_with_moments([Features(layers[0](x))], skip)
    return output
