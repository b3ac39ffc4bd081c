"""The error of the blur's length, each woman scored by an estimator that never saw her.

python scripts/recipes/blur_length.py DIGITAL MODELS
python Testing/benchmarks/blur_length.py DIGITAL MODELS
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from scipy import stats

sys.path.insert(0, str(Path(__file__).parents[2] / "scripts"))

from blur_second_simulator import MotionSimulator, sample_quarter_region
from recipes.blur_data import find_patients
from recipes.blur_length import FOLDS
from recipes.blur_simulation import FIT_RINGS, sample_motion_transfer, separate_noise

from oncoslice.blur.assessment import aggregate_windows
from oncoslice.blur.classifier import BlurClassifier
from oncoslice.blur.length import LengthEstimator
from oncoslice.blur.request import BUNDLED_MODEL
from oncoslice.blur.spectra import compute_wiener_spectra
from oncoslice.blur.windows import create_windows
from oncoslice.models.store import open_model


def simulate_motion(pixels, windows, rng):
    """Yield each condition, with a length from 0.4 to 1.2 mm and the spectra after that motion."""
    tissue = separate_noise(compute_wiener_spectra(pixels, windows, FIT_RINGS))
    simulator = MotionSimulator(pixels, windows.spacing[0], windows.breast)
    for length in rng.uniform((0.4, 0.8), (0.8, 1.2)):
        angle = rng.uniform(0, np.pi)
        yield "training", length, tissue.apply_motion(sample_motion_transfer(length, angle, rng))
        yield "second", length, compute_wiener_spectra(simulator.simulate(length, angle, rng), windows)
    length, region = rng.uniform(0.4, 1.2), sample_quarter_region(windows.breast, rng)
    moved = simulator.simulate(length, rng.uniform(0, np.pi), rng, region)
    yield "second, on a quarter", length, compute_wiener_spectra(moved, windows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("digital", type=Path)
    parser.add_argument("models", type=Path)
    args = parser.parse_args()

    model, rng, records = open_model(BUNDLED_MODEL), np.random.default_rng(1), {}
    classifier, threshold = BlurClassifier.load(model), model.card.outputs.thresholds[0]
    for patient in find_patients(args.digital):
        estimator = LengthEstimator.load(args.models / f"without-{int(patient.name in FOLDS[1])}")
        for mammogram in patient.read_mammograms():
            windows = create_windows(mammogram.pixels, mammogram.spacing)
            for condition, length, power in simulate_motion(mammogram.pixels, windows, rng):
                logits = classifier.predict_sector_logits(classifier.prepare_inputs(power))
                decision = aggregate_windows(logits, windows.centers_mm)
                selected, estimate = decision.probability >= threshold, 0  # A miss counts as 0 mm.
                if decision.score >= threshold:
                    estimate = estimator.estimate_length(power[selected], windows.centers_mm[selected])
                print(f"{patient.name}, {condition}: {length:.2f} mm, estimated {estimate:.2f}", flush=True)
                for group in ("all", "film" if patient.film else "digital"):
                    records.setdefault((condition, group), []).append((length, estimate))
    for key, pairs in sorted(records.items()):
        lengths, estimates = np.transpose(pairs)
        median, high = np.percentile(abs(estimates - lengths), [50, 90])
        print(
            f"{key}: n {len(pairs)}, missed {sum(estimates == 0)}, median error {median:.3f} mm, "
            f"90th percentile {high:.3f} mm, Spearman {stats.spearmanr(lengths, estimates).statistic:.2f}"
        )


if __name__ == "__main__":
    main()
