"""A small CNN on polar spectra, which is equivariant to rotation and mirroring of the image."""

import math

import torch
from torch import nn

STEM_CHANNELS = 6


class SpectralCNN(nn.Module):
    """Maps (batch, sector, ring) in dB to the log odds of motion along each sector.

    One convolution runs along frequency; the others are circular over the sectors. With a single sector
    it classifies radial spectra. `background` has training spectra for SHAP, alternately sharp and blurred.
    """

    background: torch.Tensor

    def __init__(
        self, sectors: int, rings: int, width: int = 80, depth: int = 3, background: int = 500
    ) -> None:
        super().__init__()
        self.register_buffer("background", torch.zeros(background, sectors, rings))
        self.stem = nn.Conv1d(2, STEM_CHANNELS, 5, stride=2, padding=2)
        self.embed = nn.Linear(2 * rings + STEM_CHANNELS * ((rings + 1) // 2), width)
        self.blocks = nn.Sequential(*(_CircularBlock(width) for _ in range(depth)))
        self.head = nn.Linear(width, 1)
        for layer in self.modules():
            if isinstance(layer, nn.Conv1d | nn.Linear) and layer.bias is not None:
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)

    def forward(self, spectra: torch.Tensor) -> torch.Tensor:
        """Return the (batch, sector) logits of `spectra`.

        Args:
            spectra: A (batch, sector, frequency) tensor.

        Returns:
            One logit per sector.
        """
        radial = spectra.mean(1, keepdim=True)
        # The spectrum of tissue falls by about 20 dB per decade. Removing that slope conditions the input.
        falloff = -20 * torch.arange(2, spectra.shape[2] + 2, device=spectra.device).log10()
        detrended = (radial - falloff + falloff.mean()).expand_as(spectra)
        inputs = torch.stack([detrended / 3, (spectra - radial) / 2], dim=2)
        local = self.stem(inputs.flatten(0, 1)).relu().reshape(*spectra.shape[:2], -1)
        features = self.blocks(self.embed(torch.cat([inputs.flatten(2), local], dim=2)))
        return self.head(features)[..., 0]


class _CircularBlock(nn.Module):
    """A symmetric circular convolution of a sector, its neighbors, and the one at right angles."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.mix = nn.Linear(4 * width, width)
        self.out = nn.Linear(width, width)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        x = self.norm(features)
        pairs = [(x.roll(step, 1) + x.roll(-step, 1)) / 2 for step in (1, 3)]
        mixed = self.mix(torch.cat([x, *pairs, x.roll(x.shape[1] // 2, 1)], dim=2))
        return features + self.out(mixed.relu())


def compute_motion_loss(sector_logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Compute the cross-entropy of a `SpectralCNN`.

    Args:
        sector_logits: The network's output.
        targets: The probability of a sharp image, then that of motion along each sector or along any.

    Returns:
        The loss.
    """
    motion_logits = sector_logits - math.log(sector_logits.shape[1])
    if targets.shape[1] == 2:
        motion_logits = motion_logits.logsumexp(1, keepdim=True)
    return nn.functional.cross_entropy(nn.functional.pad(motion_logits, (1, 0)), targets)
