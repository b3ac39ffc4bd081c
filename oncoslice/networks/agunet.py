"""The attention-gated U-Net of Bouget et al. 2021, as Helland et al. 2023 use it after surgery."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from oncoslice.networks.unet import decode_skips


def _build_normalized(convolution: nn.Conv3d | nn.ConvTranspose3d, *activation: nn.Module) -> nn.Sequential:
    return nn.Sequential(convolution, nn.BatchNorm3d(convolution.out_channels), *activation)


def _build_block(in_channels: int, width: int) -> nn.Sequential:
    layers = (nn.Conv3d(channels, width, 3, padding=1, bias=False) for channels in (in_channels, width))
    return nn.Sequential(*(_build_normalized(layer, nn.ReLU(inplace=True)) for layer in layers))


class GatedStage(nn.Module):
    """Upsampling, an attention gate on the skip, concatenation and a block."""

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        gate_width = max(width // 2, 1)
        upsample = nn.ConvTranspose3d(in_channels, width, 3, 2, padding=1, output_padding=1, bias=False)
        self.up = _build_normalized(upsample, nn.ReLU(inplace=True))
        self.from_below = _build_normalized(nn.Conv3d(width, gate_width, 1, bias=False))
        self.from_skip = _build_normalized(nn.Conv3d(width, gate_width, 1, bias=False))
        self.attention = _build_normalized(nn.Conv3d(2 * gate_width, 1, 1, bias=False), nn.Sigmoid())
        self.block = _build_block(2 * width, width)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        """Return the features at the resolution of `skip`, from the coarser `x`.

        Args:
            x: A (batch, channel, depth, height, width) tensor.
            skip: The encoder's skip features.

        Returns:
            The decoded features.
        """
        x = self.up(x)
        gate = self.attention(torch.cat([self.from_below(x), self.from_skip(skip)], 1).relu_())
        return self.block(torch.cat([x, skip * gate], 1))


class AGUNet(nn.Module):
    """Every level between the first and the last also receives the input, pooled to its size."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        widths: Sequence[int] = (16, 32, 128, 256, 256),
        deep_supervision: bool = True,
    ) -> None:
        super().__init__()
        self.rescaled = nn.ModuleList(
            nn.Sequential(nn.Conv3d(in_channels, width, 3, padding=1), nn.ReLU(inplace=True))
            for width in widths[1:-1]
        )
        in_widths = [in_channels, *map(sum, pairwise(widths[:-1])), widths[-2]]
        self.encoder = nn.ModuleList(map(_build_block, in_widths, widths))
        self.decoder = nn.ModuleList(GatedStage(*pair) for pair in pairwise(widths[::-1]))
        supervised = widths[-2::-1] if deep_supervision else widths[:1]
        self.heads = nn.ModuleList(nn.Conv3d(width, out_channels, 1) for width in supervised)
        self.divisor = 2 ** (len(widths) - 1)

    def forward(self, image: Tensor) -> Tensor | list[Tensor]:
        """Return the logits of `image`, as `build_network` describes.

        Args:
            image: A (batch, channel, depth, height, width) tensor.

        Returns:
            The logits.
        """
        skips = [self.encoder[0](image)]
        for level in range(1, len(self.encoder)):
            x = functional.max_pool3d(skips[-1], 2)
            if level <= len(self.rescaled):
                image = functional.avg_pool3d(image.float(), 2).to(image.dtype)
                x = torch.cat([self.rescaled[level - 1](image), x], 1)
            skips.append(self.encoder[level](x))
        return decode_skips(skips, self.decoder, self.heads)
