"""The U-Net family of nnU-Net (Isensee et al. 2021, 2024), with a plain or a residual encoder."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from oncoslice.networks.pooling import apply_mean_pool

Size = int | Sequence[int]
Triple = tuple[int, int, int]


class InstanceNorm(nn.Module):
    """Instance normalization that keeps the channels-last layout, unlike `nn.InstanceNorm3d`."""

    def __init__(self, channels: int, eps: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        """Normalize each sample of `x`.

        Args:
            x: A (batch, channel, depth, height, width) tensor.

        Returns:
            The normalized features.
        """
        samples = [
            functional.batch_norm(sample, None, None, self.weight, self.bias, True, 0.0, self.eps)
            for sample in x.split(1)
        ]
        return samples[0] if len(samples) == 1 else torch.cat(samples)


@dataclass(frozen=True)
class LayerConfig:
    """The normalization and activation of all layers in a network."""

    norm: Literal["instance", "batch"]
    eps: float
    slope: float


class Layer(nn.Module):
    """Convolution, normalization and leaky ReLU. A slope of 1 omits the activation."""

    def __init__(self, inputs: int, width: int, kernel: Triple, stride: Size, config: LayerConfig) -> None:
        super().__init__()
        padding: Any = tuple(size // 2 for size in kernel)
        self.conv = nn.Conv3d(inputs, width, kernel, _to_triple(stride), padding, bias=False)
        self.norm = {"instance": InstanceNorm, "batch": nn.BatchNorm3d}[config.norm](width, config.eps)
        self.slope = config.slope

    def forward(self, x: Tensor) -> Tensor:
        """Apply the layer to `x`.

        Args:
            x: A (batch, channel, depth, height, width) tensor.

        Returns:
            The output features.
        """
        x = self.norm(self.conv(x))
        return x if self.slope == 1 else functional.leaky_relu_(x, self.slope)


class ResidualBlock(nn.Module):
    """Two layers with a shortcut that pools and projects where the size or the width changes."""

    def __init__(self, inputs: int, width: int, kernel: Triple, stride: Size, config: LayerConfig) -> None:
        super().__init__()
        linear = LayerConfig(config.norm, config.eps, 1.0)
        self.first = Layer(inputs, width, kernel, stride, config)
        self.second = Layer(width, width, kernel, 1, linear)
        self.stride = _to_triple(stride)
        self.project = Layer(inputs, width, (1, 1, 1), 1, linear) if inputs != width else nn.Identity()
        self.slope = config.slope

    def forward(self, x: Tensor) -> Tensor:
        """Apply the block to `x`.

        Args:
            x: A (batch, channel, depth, height, width) tensor.

        Returns:
            The output features.
        """
        shortcut = self.project(apply_mean_pool(x, self.stride, self.stride) if max(self.stride) > 1 else x)
        return functional.leaky_relu_(self.second(self.first(x)) + shortcut, self.slope)


class UpStage(nn.Module):
    """Upsampling, concatenation with the skip, and layers."""

    def __init__(self, inputs: int, width: int, stride: Triple, layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.up = nn.ConvTranspose3d(inputs, width, stride, stride)
        self.layers = nn.Sequential(*layers)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        """Return the features at the resolution of `skip`, from the coarser `x`.

        Args:
            x: A (batch, channel, depth, height, width) tensor.
            skip: The encoder's skip features.

        Returns:
            The decoded features.
        """
        return self.layers(torch.cat([self.up(x), skip], 1))


class UNet(nn.Module):
    """`widths`, `strides`, `kernels` and `depths` have an entry per level, finest first.

    `decoder_depths` has one fewer, coarsest first. Kernels and strides of (1, k, k) make a 2D network.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        widths: Sequence[int] = (32, 64, 128, 256, 320, 320),
        strides: Sequence[Size] | None = None,
        kernels: Sequence[Size] | None = None,
        depths: Sequence[int] | None = None,
        decoder_depths: Sequence[int] | None = None,
        residual: bool = False,
        norm: Literal["instance", "batch"] = "instance",
        eps: float = 1e-5,
        slope: float = 0.01,
        deep_supervision: bool = False,
    ) -> None:
        super().__init__()
        levels = len(widths)
        strides3d = [_to_triple(stride) for stride in strides or [1] + [2] * (levels - 1)]
        kernels3d = [_to_triple(kernel) for kernel in kernels or [3] * levels]
        depths, decoder_depths = depths or [2] * levels, decoder_depths or [2] * (levels - 1)
        counts = [*depths, *decoder_depths, *(n for size in (*strides3d, *kernels3d) for n in size)]
        if not all(type(n) is int and 0 < n <= 64 for n in counts):
            raise ValueError("depths, strides and kernels must be integers from 1 to 64")
        if not (0 < eps < 1 and -10 < slope < 10):
            raise ValueError(f"expected 0 < eps < 1 and -10 < slope < 10, got {eps} and {slope}")
        config = LayerConfig(norm, eps, slope)

        def build_stage(block: Any, inputs: int, level: int, stride: Size, depth: int) -> list[nn.Module]:
            width, kernel = widths[level], kernels3d[level]
            rest = (block(width, width, kernel, 1, config) for _ in range(depth - 1))
            return [block(inputs, width, kernel, stride, config), *rest]

        self.stem = Layer(in_channels, widths[0], kernels3d[0], 1, config) if residual else nn.Identity()
        encoder_block, first_width = (ResidualBlock, widths[0]) if residual else (Layer, in_channels)
        inputs = [first_width, *widths]
        self.encoder = nn.ModuleList(
            nn.Sequential(*build_stage(encoder_block, inputs[i], i, strides3d[i], depths[i]))
            for i in range(levels)
        )
        decoder_levels = range(levels - 2, -1, -1)
        self.decoder = nn.ModuleList(
            UpStage(widths[i + 1], widths[i], strides3d[i + 1], build_stage(Layer, 2 * widths[i], i, 1, n))
            for i, n in zip(decoder_levels, decoder_depths, strict=True)
        )
        supervised = decoder_levels if deep_supervision else [0]
        self.heads = nn.ModuleList(nn.Conv3d(widths[i], out_channels, 1) for i in supervised)
        self.divisor = tuple(math.prod(axis) for axis in zip(*strides3d, strict=True))
        for module in self.modules():
            if isinstance(module, nn.Conv3d | nn.ConvTranspose3d) and not module.weight.is_meta:
                nn.init.kaiming_normal_(module.weight, slope)

    def forward(self, x: Tensor) -> Tensor | list[Tensor]:
        """Return the logits of `x`, as `build_network` describes.

        Args:
            x: A (batch, channel, depth, height, width) tensor.

        Returns:
            The logits.
        """
        skips = [self.encoder[0](self.stem(x))]
        for stage in list(self.encoder)[1:]:
            skips.append(stage(skips[-1]))
        return decode_skips(skips, self.decoder, self.heads)


def decode_skips(skips: list[Tensor], stages: nn.ModuleList, heads: nn.ModuleList) -> Tensor | list[Tensor]:
    """Run a U-Net's decoder.

    Args:
        skips: The encoder's features, finest first. The list is emptied to free memory.
        stages: The decoder stages, coarsest first.
        heads: An output layer for each stage, or one for the last.

    Returns:
        The logits. In training mode with several heads, a list of them, finest first.
    """
    supervise = heads.training and len(heads) > 1
    x, logits = skips.pop(), []
    for index, stage in enumerate(stages):
        x = stage(x, skips.pop())
        if supervise:
            logits.append(heads[index](x))
    return logits[::-1] if supervise else heads[-1](x)


def _to_triple(size: Size) -> Triple:
    z, y, x = (size,) * 3 if isinstance(size, int) else size
    return z, y, x
