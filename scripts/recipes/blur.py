"""Train the bundled blur model: real mammograms, simulated motion.

    python scripts/recipes/blur.py DIGITAL_FOLDER OUTPUT [--held-out]

`--held-out` trains, for each patient, a directional and a radial model that never saw her. They are what
Testing/benchmarks/blur_accuracy.py scores.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

from oncoslice.blur.classifier import create_blur_card
from oncoslice.blur.request import BUNDLED_MODEL
from oncoslice.blur.spectra import RINGS, SECTORS, to_decibels
from oncoslice.models.weights import save_model
from oncoslice.networks.spectral import SpectralCNN, compute_motion_loss
from oncoslice.training.trainer import Schedule, train
from recipes.blur_data import find_patients
from recipes.blur_simulation import Tissue, sample_tissue, sample_training_batch

STEPS, BATCH, THRESHOLD = 4000, 128, 0.7
DESCRIPTION = {
    "name": BUNDLED_MODEL,
    "title": "Starter blur model",
    "trained_on": "16 real mammograms of 5 women (8 digital, 8 film), with simulated motion.",
    "validated_on": "Simulated motion only, on 5 held-out women. It has seen no real blur.",
    "starter": True,
    "license": "Apache-2.0",
    "credit": "Digital mammograms: NYU (Geras et al. 2017, Stadnick et al. 2021), BSD-2-Clause. "
    "Film scans: CBIS-DDSM (Sawyer-Lee et al. 2016), CC BY 3.0.",
}


def train_network(tissue: Tissue, radial: bool) -> SpectralCNN:
    """Train a network on simulated motion in `tissue`, with radial or directional spectra."""

    def sample_batch(seed: int, count: int = BATCH) -> tuple[torch.Tensor, torch.Tensor]:
        power, targets = sample_training_batch(tissue, count, np.random.default_rng(seed))
        targets = np.column_stack([targets[:, 0], 1 - targets[:, 0]]) if radial else targets
        return torch.from_numpy(to_decibels(power, radial)), torch.from_numpy(targets)

    torch.manual_seed(0)
    network = SpectralCNN(1 if radial else SECTORS, RINGS)
    train(
        network,
        sample_batch,
        compute_motion_loss,
        Schedule(steps=STEPS),
        device=torch.device("cpu"),
        bfloat16=False,
    )
    network.background.copy_(sample_batch(STEPS, len(network.background))[0])
    return network


def main() -> None:
    """Train the models that the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("digital", type=Path, help="a folder of PNG files for each exam")
    parser.add_argument("output", type=Path)
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--validation", type=Path, help="the benchmark's figures, for the card")
    args = parser.parse_args()

    rng, tissues = np.random.default_rng(0), {}
    for patient in find_patients(args.digital):
        passes = 32 // len(patient.files)
        tissues[patient.name] = Tissue.join(
            [sample_tissue(image, rng, passes) for image in patient.read_mammograms()]
        )
    runs = {args.output: ("", False)}
    if args.held_out:
        kinds = {"directional": False, "radial": True}
        runs = {
            args.output / name / kind: (name, radial) for name in tissues for kind, radial in kinds.items()
        }
    validation = json.loads(args.validation.read_bytes()) if args.validation else {}
    for directory, (held_out_name, radial) in runs.items():
        network = train_network(
            Tissue.join([t for name, t in tissues.items() if name != held_out_name]), radial
        )
        card = create_blur_card(1 if radial else SECTORS, THRESHOLD, validation=validation, **DESCRIPTION)
        save_model(directory, card, network.state_dict(), half=True)
        print(directory, flush=True)


if __name__ == "__main__":
    main()
