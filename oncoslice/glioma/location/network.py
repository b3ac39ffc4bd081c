"""The network that maps a brain to atlas coordinates. `scripts/recipes/location` trains it."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

WEIGHTS_PATH = Path(__file__).with_name("network.safetensors")
COARSE_SCALE_MM, FINE_SCALE_MM = 30.0, 5.0
VENTRICLE_LOG_ODDS = -5.0


def _create_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv3d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm3d(outputs), nn.ReLU())


class AtlasNetwork(nn.Module):
    """A U-Net with a second, coarse head. Its input channels are the brain mask and the normalized scan."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(
            [
                _create_block(16, 16),
                nn.Sequential(_create_block(16, 32, stride=2), _create_block(32, 32)),
                nn.Sequential(_create_block(32, 48, stride=2), _create_block(48, 48)),
            ]
        )
        self.position = nn.Parameter(torch.randn(32, 3, 1, 1, 1))
        self.context = nn.Conv3d(48, 48, 1)
        self.coarse = nn.Sequential(_create_block(48, 48), nn.Conv3d(48, 3, 1))
        self.lateral = nn.ModuleList([_create_block(48, 32, 1), _create_block(32, 16, 1)])
        self.decoder = nn.ModuleList([_create_block(32, 32), _create_block(16, 16)])
        self.head = nn.Conv3d(16, 3 + 8, 1)

    def encode(self, volumes: Tensor) -> list[Tensor]:
        """Compute the features of a batch.

        Args:
            volumes: Inputs of shape (N, 2, D, H, W).

        Returns:
            The features at 1/2, 1/4 and 1/8 of the resolution.
        """
        blocks = volumes.unflatten(4, (-1, 2)).unflatten(3, (-1, 2)).unflatten(2, (-1, 2))
        half = self.encoder[0](blocks.permute(0, 2, 4, 6, 1, 3, 5, 7).flatten(4).permute(0, 4, 1, 2, 3))
        quarter = self.encoder[1](half)
        axes = torch.meshgrid([torch.linspace(-1, 1, length) for length in quarter.shape[2:]], indexing="ij")
        eighth = self.encoder[2](quarter + (self.position * torch.stack(axes)).sum(dim=1) / 2)
        return [half, quarter, eighth + self.context(eighth.mean(dim=(2, 3, 4), keepdim=True))]

    def predict_coarse_field(self, features: list[Tensor]) -> Tensor:
        """Decode the `features` of brains in any pose.

        Args:
            features: Result of `encode`.

        Returns:
            The (x, y, z) displacement to the atlas in mm, at 1/8 of the resolution.
        """
        displacement: Tensor = COARSE_SCALE_MM * self.coarse(features[-1])
        return displacement

    def predict_fields(self, features: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Decode the `features` of brains that are in the atlas's pose.

        Args:
            features: Result of `encode`.

        Returns:
            The (x, y, z) displacement to the atlas in mm at half resolution, and the ventricles' logits.
        """
        values = features[-1]
        for lateral, stage, skipped in zip(self.lateral, self.decoder, features[-2::-1], strict=True):
            values = stage(functional.interpolate(lateral(values), scale_factor=2) + skipped)
        displacement, blocks = self.head(values).split([3, 8], dim=1)
        logits = (blocks + VENTRICLE_LOG_ODDS).unflatten(1, (2, 2, 2)).permute(0, 4, 1, 5, 2, 6, 3)
        return FINE_SCALE_MM * displacement, logits.flatten(5, 6).flatten(3, 4).flatten(1, 2)
