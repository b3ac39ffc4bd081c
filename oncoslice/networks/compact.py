"""A U-Net that computes at half resolution, so 1 mm input costs as much as 2 mm input."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional


def _build_unit(in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv3d(in_channels, out_channels, kernel, stride, padding=(kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm3d(out_channels), nn.ReLU(inplace=True))


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.unit = _build_unit(width, width)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features + self.unit(features)


class CompactUNet(nn.Module):
    """A stride-2 stem, a U-Net with added skips, and a head that predicts eight sub-voxels at once.

    Batch norm folds into the convolutions, so the output does not depend on how a volume is tiled.
    """

    def __init__(self, in_channels: int, out_channels: int, widths: Sequence[int] = (32, 48, 64, 96)) -> None:
        super().__init__()
        self.divisor = 2 ** len(widths)
        self.out_channels = out_channels
        width_pairs = list(pairwise(widths))
        self.stem = nn.Sequential(
            _build_unit(in_channels, widths[0], kernel=4, stride=2), _Residual(widths[0])
        )
        self.down = nn.ModuleList(
            nn.Sequential(_build_unit(fine, coarse, stride=2), _Residual(coarse), _Residual(coarse))
            for fine, coarse in width_pairs
        )
        self.up = nn.ModuleList(_build_unit(coarse, fine, kernel=1) for fine, coarse in reversed(width_pairs))
        self.decode = nn.ModuleList(_Residual(fine) for fine, _ in reversed(width_pairs))
        self.head = nn.Conv3d(widths[0], 8 * out_channels, 3, padding=1)
        nn.init.zeros_(self.head.weight)  # The sub-voxels start out equal, which avoids a checkerboard.
        nn.init.constant_(self.head.bias, -2.0)  # type: ignore[arg-type]

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Return the logits of `images`, as `build_network` describes.

        Args:
            images: A (batch, channel, depth, height, width) tensor.

        Returns:
            The (batch, class, depth, height, width) logits.
        """
        logits = self.head(self._extract_features(images))
        batch, _, depth, height, width = logits.shape
        logits = logits.unflatten(1, (self.out_channels, 2, 2, 2)).permute(0, 1, 5, 2, 6, 3, 7, 4)
        return logits.reshape(batch, self.out_channels, 2 * depth, 2 * height, 2 * width)

    def _extract_features(self, images: torch.Tensor) -> torch.Tensor:
        features: torch.Tensor = self.stem(images)
        skips = []
        for down in self.down:
            skips.append(features)
            features = down(features)
        for up, decode in zip(self.up, self.decode, strict=True):
            features = decode(skips.pop() + functional.interpolate(up(features), scale_factor=2.0))
        return features


class CoefficientUNet(CompactUNet):
    """A compact U-Net for many input channels, whose outputs stay at half resolution."""

    def __init__(self, in_channels: int, out_channels: int, widths: Sequence[int]) -> None:
        super().__init__(in_channels, out_channels, widths)
        self.stem[0] = _build_unit(in_channels, widths[0], kernel=2, stride=2)
        self.head = nn.Conv3d(widths[0], out_channels, 1)
        nn.init.zeros_(self.head.weight)
        self.head.bias = nn.Parameter(-torch.eye(out_channels)[0])  # The first coefficient is the intercept.

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Return the coefficient maps of `images`.

        Args:
            images: A (batch, channel, depth, height, width) tensor.

        Returns:
            A (batch, coefficient, depth / 2, height / 2, width / 2) tensor.
        """
        coefficients: torch.Tensor = self.head(self._extract_features(images))
        return 3 * coefficients  # Sharp boundaries need large slopes, which short schedules do not reach.
