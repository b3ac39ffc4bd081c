"""SegResNet (Myronenko 2018), in the two variants that MONAI bundles and Auto3DSeg train."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from torch import Tensor, nn
from torch.nn import functional

from oncoslice.networks.unet import InstanceNorm

MAX_DEPTH = 64


class PreActivationBlock(nn.Module):
    """Twice normalization, ReLU and convolution, with an identity shortcut."""

    def __init__(self, width: int, stride: Sequence[int], create_norm: Callable[[int], nn.Module]) -> None:
        super().__init__()
        self.norm1, self.norm2 = create_norm(width), create_norm(width)
        self.conv1, self.conv2 = (nn.Conv3d(width, width, **_get_kernel(stride)) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        """Apply the block to a (batch, channel, depth, height, width) tensor."""
        return self.conv2(self.norm2(self.conv1(self.norm1(x).relu_())).relu_()).add_(x)


class LinearUpsampling(nn.Module):
    """Trilinear upsampling by a factor of 2."""

    def forward(self, x: Tensor) -> Tensor:
        """Upsample a (batch, channel, depth, height, width) tensor."""
        return functional.interpolate(x, scale_factor=2, mode="trilinear")


class SegResNet(nn.Module):
    """A residual encoder and decoder whose skips are added.

    Args:
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        width: The channel count of the finest level. It doubles at each level.
        depths: The block count of each encoder level, finest first.
        decoder_depths: The block count of each decoder level, coarsest first.
        strides: For each level, the stride of each axis to the next. An axis of stride 1 is not convolved.
        norm: The normalization layer.
        group_count: The number of groups, for group normalization.
        affine: Whether instance normalization has weights.
        upsampling: "linear" and "transposed" follow a 1x1x1 convolution, and the head is normalized, as in
            MONAI's `SegResNet`. "overlapping" is the transposed convolution of its `SegResNetDS`.

    Raises:
        ValueError: If a level has more than `MAX_DEPTH` blocks, or the numbers of levels differ.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        width: int,
        depths: Sequence[int],
        decoder_depths: Sequence[int],
        strides: Sequence[Sequence[int]],
        norm: Literal["group", "instance", "batch"] = "group",
        group_count: int = 8,
        affine: bool = True,
        upsampling: Literal["linear", "transposed", "overlapping"] = "linear",
    ) -> None:
        super().__init__()
        if not 2 <= len(depths) == len(strides) == len(decoder_depths) + 1 <= 12:
            raise ValueError("expected 2 to 12 depths, as many strides, and one fewer decoder_depths")
        if max(*depths, *decoder_depths) > MAX_DEPTH:
            raise ValueError(f"expected at most {MAX_DEPTH} blocks in a level")
        widths = [width * 2**level for level in range(len(depths))]

        def create_norm(channel_count: int) -> nn.Module:
            if norm == "group":
                return nn.GroupNorm(group_count, channel_count)
            layer = {"instance": InstanceNorm, "batch": nn.BatchNorm3d}[norm](channel_count, 1e-5)
            if not affine:
                layer.weight = layer.bias = None
            return layer

        def create_blocks(level: int, depth: int) -> nn.Sequential:
            blocks = (PreActivationBlock(widths[level], strides[level], create_norm) for _ in range(depth))
            return nn.Sequential(*blocks)

        levels = range(len(depths) - 1)
        self.down = nn.ModuleList([nn.Conv3d(in_channels, width, **_get_kernel(strides[0]))])
        self.down.extend(
            nn.Conv3d(widths[i], widths[i + 1], stride=_to_tuple(strides[i]), **_get_kernel(strides[i]))
            for i in levels
        )
        self.encoder = nn.ModuleList(create_blocks(level, depth) for level, depth in enumerate(depths))
        self.up = nn.ModuleList(_create_upsampling(widths[i], strides[i], upsampling) for i in levels[::-1])
        self.decoder = nn.ModuleList(map(create_blocks, levels[::-1], decoder_depths))
        self.head_norm = None if upsampling == "overlapping" else create_norm(width)
        self.head = nn.Conv3d(width, out_channels, 1)
        self.divisor = tuple(math.prod(axis) for axis in zip(*strides[:-1], strict=True))

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits of a (batch, channel, depth, height, width) tensor."""
        skips = []
        for down, blocks in zip(self.down, self.encoder, strict=True):
            skips.append(x := blocks(down(x)))
        skips.pop()
        for up, blocks in zip(self.up, self.decoder, strict=True):
            x = blocks(up(x).add_(skips.pop()))
        return self.head(x if self.head_norm is None else self.head_norm(x).relu_())


def _create_upsampling(width: int, stride: Sequence[int], kind: str) -> nn.Sequential:
    if kind == "overlapping":
        sizes = {"stride": _to_tuple(stride), "output_padding": _to_tuple([step - 1 for step in stride])}
        return nn.Sequential(nn.ConvTranspose3d(2 * width, width, **sizes, **_get_kernel(stride)))
    layer = LinearUpsampling() if kind == "linear" else nn.ConvTranspose3d(width, width, 2, 2)
    return nn.Sequential(nn.Conv3d(2 * width, width, 1, bias=False), layer)


def _get_kernel(stride: Sequence[int]) -> dict[str, Any]:
    padding = tuple(int(step > 1) for step in stride)
    return {"kernel_size": tuple(2 * size + 1 for size in padding), "padding": padding, "bias": False}


def _to_tuple(sizes: Sequence[int]) -> Any:
    return tuple(sizes)
