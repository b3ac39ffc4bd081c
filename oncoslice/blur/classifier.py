"""The blur classifier and its model card."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch

from oncoslice.blur.spectra import RING_WIDTH, RINGS, to_decibels
from oncoslice.blur.windows import WINDOW_MM
from oncoslice.core.errors import ModelError
from oncoslice.models.card import Input, ModelCard, Network, Outputs, Preprocessing
from oncoslice.models.model import Model
from oncoslice.models.weights import load_network
from oncoslice.networks.spectral import SpectralCNN

TASK = "blur"
SPECTRUM_SETTINGS = {"window_mm": WINDOW_MM, "ring_width": RING_WIDTH, "rings": RINGS}


@dataclass(frozen=True)
class BlurClassifier:
    """An ensemble of networks that classify window spectra."""

    networks: Sequence[SpectralCNN]
    """The folds, whose logits are averaged."""

    @classmethod
    def load(cls, model: Model) -> "BlurClassifier":
        """Load every fold of a blur model.

        Args:
            model: The model to load.

        Returns:
            The ensemble.

        Raises:
            ModelError: The model is for another task, or for other spectrum settings.
        """
        card = model.card
        if card.task != TASK or card.network.architecture != "spectral":
            raise ModelError(f"'{card.name}' is a {card.task} model. It cannot find blur in mammograms.")
        if card.preprocessing.options != SPECTRUM_SETTINGS or len(card.outputs.thresholds) != 1:
            raise ModelError(f"'{card.name}' was trained on other spectra: expected {SPECTRUM_SETTINGS}.")
        return cls([cast(SpectralCNN, load_network(model, fold)) for fold in range(card.network.folds)])

    @property
    def background(self) -> np.ndarray:
        """The stored training inputs for SHAP, alternately sharp and blurred."""
        return np.concatenate([network.background.numpy() for network in self.networks])

    def prepare_inputs(self, power: np.ndarray) -> np.ndarray:
        """Convert power spectra to network inputs, averaging the sectors for a radial model.

        Args:
            power: The spectra, as (window, sector, ring).

        Returns:
            The float32 spectra in dB, relative to each window's mean.
        """
        return to_decibels(power, radial=self.networks[0].background.shape[1] == 1)

    def predict_sector_logits(self, inputs: np.ndarray) -> np.ndarray:
        """Predict the logits of motion.

        Args:
            inputs: The result of `prepare_inputs`.

        Returns:
            The logits as (window, sector), averaged over the networks.
        """
        with torch.inference_mode():
            batches = torch.from_numpy(inputs).split(256)
            logits = [torch.cat([network(batch) for batch in batches]) for network in self.networks]
            return torch.stack(logits).mean(0).double().numpy()


def create_blur_card(sectors: int, threshold: float, **description: Any) -> ModelCard:
    """Create the card of a blur model.

    Args:
        sectors: The number of directions in its spectra; 1 for a radial model.
        threshold: Its decision threshold.
        **description: The card's other fields.

    Returns:
        The card.
    """
    return ModelCard(
        task=TASK,
        inputs=(Input("mammogram", "mammogram"),),
        network=Network("spectral", {"sectors": sectors, "rings": RINGS}),
        preprocessing=Preprocessing(options=SPECTRUM_SETTINGS),
        outputs=Outputs("probability", thresholds=(threshold,)),
        **description,
    )
