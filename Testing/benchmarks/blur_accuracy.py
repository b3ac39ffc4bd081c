"""How well blur is found, each patient scored by a model that never saw her.

python scripts/recipes/blur.py DIGITAL HELD_OUT --held-out
python Testing/benchmarks/blur_accuracy.py DIGITAL HELD_OUT [--card FILE]
"""

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import SimpleITK as sitk

sys.path.insert(0, str(Path(__file__).parents[2] / "scripts"))

from blur_nuisances import NUISANCES
from blur_second_simulator import MotionSimulator, sample_quarter_region
from recipes.blur_data import find_patients
from recipes.blur_simulation import FIT_RINGS, sample_motion_transfer, separate_noise

from oncoslice.blur.assessment import aggregate_windows, assess_mammogram, compute_blur_probability
from oncoslice.blur.classifier import BlurClassifier
from oncoslice.blur.mammogram import Mammogram
from oncoslice.blur.spectra import compute_wiener_spectra
from oncoslice.blur.synthetic import PIXEL_MM, generate_mammogram
from oncoslice.blur.training import compute_auroc
from oncoslice.blur.windows import create_windows
from oncoslice.models.store import open_model

DEVELOPMENT = ("birads_exam", "sfm-benign-0")
"""The two women on whom settings were chosen."""
SYMMETRIES = (np.fliplr, np.flipud, np.rot90, lambda p: p.max() - p, lambda p: 0.01 * p + 5)


def score_image(mammogram, directional, radial, threshold, nuisances, rng):
    """Pairs of a measure's name and a list of values."""
    pixels, mm = mammogram.pixels.astype(np.float32), mammogram.spacing[0]

    def call(new, spacing=(mm, mm)):
        return assess_mammogram(
            Mammogram(sitk.GetImageFromArray(new[None]), spacing), directional, threshold, []
        )

    def predict_logits(power, classifier=directional):
        return classifier.predict_sector_logits(classifier.prepare_inputs(power))

    windows, untouched = create_windows(pixels, (mm, mm)), call(pixels)
    tissue = separate_noise(compute_wiener_spectra(pixels, windows, FIT_RINGS))
    simulator, doubter = (
        MotionSimulator(pixels, mm, windows.breast, noise_factor) for noise_factor in (1, 2)
    )
    simulators = {
        "first": lambda length, angle: tissue.apply_motion(sample_motion_transfer(length, angle, rng)),
        "second": lambda length, angle: compute_wiener_spectra(
            simulator.simulate(length, angle, rng), windows
        ),
        "second, noisier": lambda length, angle: compute_wiener_spectra(
            doubter.simulate(length, angle, rng), windows
        ),
    }
    for name, classifier in (("directional", directional), ("radial", radial)):
        yield ("sharp", name), compute_blur_probability(predict_logits(tissue.power, classifier))
    for simulator, move in simulators.items():
        for length in (0.05, 0.2, 0.4, 0.7) if simulator == "second" else (0.4, 0.7):
            for angle in (
                np.pi * (np.arange(2) + rng.random()) / 2 if length > 0.3 else [rng.uniform(0, np.pi)]
            ):
                power = move(length, angle)
                for name, classifier in (("directional", directional), ("radial", radial)):
                    yield (
                        ("AUROC", simulator, length, name),
                        compute_blur_probability(predict_logits(power, classifier)),
                    )
                if (simulator, length) == ("second", 0.7):
                    actual = aggregate_windows(predict_logits(power), windows.centers_mm).direction
                    yield "direction error, degrees", [abs((actual + np.degrees(angle) + 90) % 180 - 90)]

    yield "untouched flagged", [untouched.blurred]
    yield "untouched score", [untouched.decision.score]
    for length in (0.6, 0.6, 0.6, 0.6, 0.6, 1.0, 1.0):
        region, angle = sample_quarter_region(windows.breast, rng), rng.uniform(0, np.pi)
        smear = (
            1
            + (sample_motion_transfer(length, angle, rng) - 1)
            * windows.get_mask_fractions(region)[:, None, None]
        )
        caught = (
            aggregate_windows(predict_logits(tissue.apply_motion(smear)), windows.centers_mm).score
            >= threshold
        )
        yield f"caught, {length} mm on a quarter, first", [caught]
        moved = simulator.simulate(length, angle, rng, region)
        actual, truth = call(moved), region & windows.breast
        yield f"caught, {length} mm on a quarter, second", [actual.blurred]
        yield (
            "Dice of the region, second",
            [2 * (actual.regions & truth).sum() / (actual.regions.sum() + truth.sum())],
        )
    for image, before in ((pixels, untouched), (moved, actual)):
        yield (
            "call changed by a symmetry",
            [call(change(image)).blurred != before.blurred for change in SYMMETRIES],
        )
    for name, change in nuisances.items():
        yield f"flagged: {name}", [call(*change(pixels, mm)).blurred]


def compute_phantom_auroc(classifier, length):
    """No split has to be estimated here: a phantom's noise is added after its motion."""
    scores = []
    for motion in (0, length):
        views = [generate_mammogram(seed, motion, degrees=50 * seed) for seed in range(3)]
        power = np.concatenate(
            [compute_wiener_spectra(v, create_windows(v, (PIXEL_MM, PIXEL_MM))) for v in views]
        )
        scores.append(
            compute_blur_probability(classifier.predict_sector_logits(classifier.prepare_inputs(power)))
        )
    return compute_auroc(np.concatenate(scores), np.repeat([False, True], [len(s) for s in scores]))


def summarize(women):
    values = defaultdict(list)
    for measures in women:
        for key, numbers in measures.items():
            values[key] += numbers
    for key, numbers in values.items():
        if isinstance(key, str):
            count = f"{sum(numbers)}/{len(numbers)}"
            yield (
                key,
                f"{np.median(numbers):.2f} <{max(numbers):.2f}" if isinstance(numbers[0], float) else count,
            )
        elif key[0] == "AUROC":
            sharp = values["sharp", key[-1]]
            area = compute_auroc(np.r_[sharp, numbers], np.arange(len(sharp) + len(numbers)) >= len(sharp))
            yield "AUROC, {1}, {2} mm, {3}".format(*key), f"{area:.4f}"
    yield "windows", str(len(values["sharp", "radial"]))


def get_headline_metrics(column):
    measures = {
        "window AUROC at 0.4 mm": "AUROC, {}, 0.4 mm, directional",
        "window AUROC at 0.7 mm": "AUROC, {}, 0.7 mm, directional",
        "caught with 0.6 mm on a quarter": "caught, 0.6 mm on a quarter, {}",
    }
    return {"untouched images flagged": column["untouched flagged"]} | {
        name: f"{column[key.format('first')]} (training simulator), {column[key.format('second')]} (second)"
        for name, key in measures.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("digital", type=Path)
    parser.add_argument("models", type=Path)
    parser.add_argument("--card", type=Path, help="write the headline figures here, for the recipe")
    args = parser.parse_args()

    rng, scores = np.random.default_rng(1), {}
    for patient in find_patients(args.digital):
        models = [open_model(args.models / patient.name / kind) for kind in ("directional", "radial")]
        threshold, scores[patient] = models[0].card.outputs.thresholds[0], defaultdict(list)
        classifiers = [BlurClassifier.load(model) for model in models]
        for index, mammogram in enumerate(patient.read_mammograms()):
            nuisances = NUISANCES if index in (0, 3) else {}
            for key, numbers in score_image(mammogram, *classifiers, threshold, nuisances, rng):
                scores[patient][key] += list(numbers)
    groups = {
        "all": lambda patient: True,
        "digital": lambda patient: not patient.film,
        "film": lambda patient: patient.film,
        "unseen": lambda patient: patient.name not in DEVELOPMENT,
    }
    table = {
        name: dict(summarize(scores[w] for w in scores if is_selected(w)))
        for name, is_selected in groups.items()
    }
    print(f"{'':48}" + "".join(f"{name:>14}" for name in table))
    for key in table["all"]:
        print(f"{key:48}" + "".join(f"{column[key]:>14}" for column in table.values()))
    print(f"AUROC, phantom, 0.4 mm, directional: {compute_phantom_auroc(classifiers[0], 0.4):.4f}")
    if args.card:
        args.card.write_text(
            json.dumps({kind: get_headline_metrics(table[kind]) for kind in ("digital", "film")})
        )


if __name__ == "__main__":
    main()
