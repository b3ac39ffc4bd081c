"""Cross-validate the recipe with a simulated user, and bundle the folds as one model with those metrics.

python -m recipes.corrections.validate DATA OUTLINES FOLDS [--resections DIRECTORY] [--development] [--bundle]

FOLDS contains `fold-N`, each the output of the recipe with `--fold N`. An exam is corrected by the fold that
did not train on its patient. The settings in `oncoslice.corrections` were chosen with `--development`, whose
patients are not among the reported ones.
"""

import argparse
import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from oncoslice.core.allocator import tune_allocator
from oncoslice.corrections.change import OutlineState, find_change
from oncoslice.corrections.clicks import Click
from oncoslice.corrections.masks import create_cropped_mask, rasterize_masks
from oncoslice.corrections.scans import GuideScans
from oncoslice.imaging.geometry import Grid, get_bounding_box
from oncoslice.models.model import read_model
from oncoslice.models.store import BUNDLED_DIRECTORY
from oncoslice.models.weights import load_state, save_model
from recipes.corrections.card import CARD
from recipes.corrections.exams import FOLD_COUNT, Exam, list_exams
from recipes.mri.cases import VALIDATION

CLICK_COUNT = 5
MIN_REFERENCE_ML = 0.175


def is_development_exam(exam: Exam, index: int) -> bool:
    """Return whether exam `index` is in the development set: a quarter of the sarcomas, and 18 gliomas."""
    patient = exam.directory.name.rpartition("_")[0] if exam.group == "resection" else exam.directory.name
    return index % 4 == 0 if exam.group == "pet" else patient[0] == "B" and not patient.endswith(VALIDATION)


def compute_dice(first: np.ndarray, second: np.ndarray) -> float:
    """Return the Dice score of two boolean arrays."""
    return 2 * int(np.count_nonzero(first & second)) / max(int(first.sum() + second.sum()), 1)


def choose_click(
    reference: np.ndarray, outline: np.ndarray, grid: Grid, rng: np.random.Generator | None
) -> Click | None:
    """Return a click at the deepest voxel of the error or, with `rng`, at a uniformly random voxel of it."""
    if (box := get_bounding_box(reference != outline, margin=1)) is None:
        return None
    errors = np.stack([reference[box] & ~outline[box], outline[box] & ~reference[box]])
    if rng is None:
        flat_index = np.argmax([ndimage.distance_transform_edt(e, grid.spacing[::-1]) for e in errors])
    else:
        flat_index = rng.choice(np.flatnonzero(errors))
    is_removal, *index = np.unravel_index(flat_index, errors.shape)
    return Click(tuple(grid.crop(box).to_points(index[::-1])), not is_removal)


def simulate_user(
    scans: GuideScans,
    reference: np.ndarray,
    outline: np.ndarray,
    grid: Grid,
    model: Path,
    click_count: int,
    rng: np.random.Generator | None,
) -> list[float]:
    """Return the Dice score before the first click and after each."""
    state, scores = OutlineState(grid, {}), [compute_dice(outline, reference)]
    for _ in range(click_count):
        if click := choose_click(reference, outline, grid, rng):
            change = find_change(scans, [create_cropped_mask(outline, grid)], state, click, model)
            outline = outline ^ rasterize_masks([change], grid)
            state = replace(state, clicks=(*state.clicks, click))
        scores.append(compute_dice(outline, reference))
    return scores


def score_exam(exam: Exam, outline_directory: Path, model: Path, seed: int) -> dict[str, list[float]]:
    """Return the scores of each experiment, or none if the exam has no tumor to correct."""
    image, is_pet = exam.read_reference(), exam.group == "pet"
    grid, labels = Grid.from_image(image), sitk.GetArrayFromImage(image)
    reference = labels > 0 if is_pet else labels == 3
    if np.count_nonzero(reference) * grid.spacing.prod() / 1000 < MIN_REFERENCE_ML:
        return {}
    predicted = sitk.GetArrayFromImage(sitk.ReadImage(exam.get_outline_path(outline_directory)))
    outline = predicted & 1 > 0 if is_pet else predicted == 3
    images = map(exam.read_scan, ("pet", "ct") if is_pet else ("t1ce", "t1"))
    scans, scores = GuideScans("uptake" if is_pet else "enhancing", *images), {}
    for name, rng in (("deepest", None), ("random", np.random.default_rng(seed))):
        scores[f"model {name}"] = simulate_user(scans, reference, outline, grid, model, CLICK_COUNT, rng)
        scores[f"missed {name}"] = simulate_user(
            scans, reference, np.zeros_like(outline), grid, model, 1, rng
        )
    return scores


def summarize_scores(rows: list[list[float]]) -> dict[str, float]:
    """Return the metrics of one experiment from the scores of its exams."""
    scores = np.array(rows)
    first, last = scores[:, 0], scores[:, -1]
    metrics = {
        "exams": len(scores),
        "dice_before": first.mean(),
        "dice_after_one": scores[:, 1].mean(),
        "dice_after_last": last.mean(),
        "error_removed": (last - first).sum() / (1 - first).sum(),
        "mean_error_removed": ((last - first) / (1 - first)).mean(),
        "harmful_clicks": (np.diff(scores) < -0.02).mean(),
    }
    return {key: round(float(value), 3) for key, value in metrics.items()}


def main() -> None:
    """Score the held-out exams of each fold, and optionally replace the bundled model."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("data", "outlines", "folds"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--resections", type=Path, help="the output of resection_simulator.py")
    parser.add_argument("--development", action="store_true", help="score the development set instead")
    parser.add_argument("--bundle", action="store_true", help="replace the bundled model")
    args = parser.parse_args()
    tune_allocator()
    models = [args.folds / f"fold-{fold}" / CARD.name for fold in range(FOLD_COUNT)]
    scores = defaultdict(list)
    for index, exam in enumerate(list_exams(args.data, args.resections)):
        if is_development_exam(exam, index) == args.development:
            for experiment, row in score_exam(exam, args.outlines, models[exam.fold], index).items():
                scores[f"{exam.group} {experiment}"].append(row)
                print(exam.directory.name, experiment, np.round(row, 3), flush=True)
    summaries = {name: summarize_scores(rows) for name, rows in scores.items()}
    print(*(f"{name}: {json.dumps(summary)}" for name, summary in summaries.items()), sep="\n")
    if args.bundle:
        validation = {
            f"{group}_{key}": summaries[f"{group} model deepest"][key]
            for group in ("pet", "preop", "postop")
            for key in ("exams", "dice_before", "dice_after_last", "harmful_clicks")
        }
        folds = (load_state(read_model(model)) for model in models)
        save_model(BUNDLED_DIRECTORY / CARD.name, replace(CARD, validation=validation), *folds, half=True)


if __name__ == "__main__":
    main()
