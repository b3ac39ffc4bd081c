"""Train the bundled estimator of the blur's length: real mammograms, motion from the training simulator.

    python scripts/recipes/blur_length.py DIGITAL_DIRECTORY OUTPUT

OUTPUT/all is the bundled model. OUTPUT/without-0 and OUTPUT/without-1 each omit one of `FOLDS`, and
Testing/benchmarks/blur_length.py scores them on it.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

from oncoslice.blur.classifier import create_blur_card
from oncoslice.blur.length import LENGTH_MODEL, compute_lengths
from oncoslice.blur.spectra import RINGS, SECTORS, to_decibels
from oncoslice.models.card import Network
from oncoslice.models.weights import save_model
from oncoslice.networks.spectral import SpectralCNN
from oncoslice.training.trainer import Schedule, train
from recipes.blur import DESCRIPTION
from recipes.blur_data import find_patients
from recipes.blur_simulation import Tissue, sample_length_batch, sample_tissue

STEPS, BATCH = 2500, 96
OPTIONS = {"sectors": SECTORS, "rings": RINGS, "width": 48, "depth": 2, "background": 2}
FOLDS = (("birads_exam", "sfm-benign-0"), ("exam1", "exam2", "sfm-malign-0"))


def pool_windows(tissue: Tissue, rng: np.random.Generator) -> Tissue:
    """Return geometric means of 2, 4 and 8 windows of one image, like those that the estimator gets."""
    groups = [rng.integers(len(tissue.power), size=(400, count)) for count in (2, 4, 8)]
    levels = np.log(tissue.power), np.log(tissue.odds)
    return Tissue.join([Tissue(*(np.exp(level[group].mean(1)) for level in levels)) for group in groups])


def train_network(tissue: Tissue) -> SpectralCNN:
    """Train a network to minimize the absolute error of the length."""

    def sample_batch(seed: int) -> tuple[torch.Tensor, torch.Tensor]:
        power, lengths = sample_length_batch(tissue, BATCH, np.random.default_rng(seed))
        return torch.from_numpy(to_decibels(power)), torch.from_numpy(lengths)

    def compute_loss(outputs: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.l1_loss(compute_lengths(outputs), lengths)

    torch.manual_seed(0)
    network = SpectralCNN(**OPTIONS)
    train(
        network, sample_batch, compute_loss, Schedule(steps=STEPS), device=torch.device("cpu"), bfloat16=False
    )
    return network


def main() -> None:
    """Train the bundled model and the two held-out ones."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("digital", type=Path, help="a directory of PNG files for each exam")
    parser.add_argument("output", type=Path)
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    tissues = [
        (patient.name, pool_windows(sample_tissue(image, rng, 1), rng))
        for patient in find_patients(args.digital)
        for image in patient.read_mammograms()
        for _ in range(8 // len(patient.files))
    ]
    description = DESCRIPTION | {
        "name": LENGTH_MODEL,
        "title": "Length of motion blur",
        "validated_on": "Simulated motion only, on held-out women. It has seen no real blur.",
    }
    card = replace(
        create_blur_card(SECTORS, 0.5, **description), task=LENGTH_MODEL, network=Network("spectral", OPTIONS)
    )
    for name, omitted in {"all": (), "without-0": FOLDS[0], "without-1": FOLDS[1]}.items():
        network = train_network(Tissue.join([tissue for owner, tissue in tissues if owner not in omitted]))
        save_model(args.output / name, card, network.state_dict(), half=True)
        print(name, flush=True)


if __name__ == "__main__":
    main()
