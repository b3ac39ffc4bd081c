"""Estimate the length of the motion, with a bundled network that is independent of the classifier."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from oncoslice.blur.spectra import to_decibels
from oncoslice.models.store import BUNDLED_DIRECTORY, open_model
from oncoslice.models.weights import load_network

LENGTH_MODEL = "blur-length"
POOLING_MM = 15.0
"""Gaussian sigma for averaging the spectra of blurred windows, which reduces the anisotropy of tissue."""


def compute_lengths(sector_outputs: torch.Tensor) -> torch.Tensor:
    """Reduce the length network's outputs to one length per spectrum.

    Args:
        sector_outputs: The outputs, as (spectrum, sector).

    Returns:
        The positive lengths in mm.
    """
    return torch.nn.functional.softplus(sector_outputs.mean(1))


@dataclass(frozen=True)
class LengthEstimator:
    """A regression from directional spectra to the extent of the motion."""

    network: torch.nn.Module

    @classmethod
    def load(cls, directory: Path = BUNDLED_DIRECTORY / LENGTH_MODEL) -> "LengthEstimator":
        """Load a length model.

        Args:
            directory: The model's directory.

        Returns:
            The estimator.
        """
        return cls(load_network(open_model(str(directory))))

    def estimate_length(self, power: np.ndarray, centers_mm: np.ndarray) -> float:
        """Estimate the median length of the motion in a blurred region.

        Args:
            power: The spectra of the region's windows, as (window, sector, ring).
            centers_mm: The center of each window.

        Returns:
            The length in mm.
        """
        weights = np.exp(-((centers_mm[:, None] - centers_mm) ** 2).sum(2) / (2 * POOLING_MM**2))
        pooled = np.tensordot(weights / weights.sum(1, keepdims=True), to_decibels(power), 1)
        with torch.inference_mode():
            return float(np.median(compute_lengths(self.network(torch.from_numpy(pooled).float())).numpy()))
