"""Cross-validate the recipe, and bundle the folds as one model with those metrics.

python -m recipes.petct.validate DATA FOLDS_DIRECTORY [--bundle]

FOLDS_DIRECTORY contains `fold-N`, each the output of the recipe with `--fold N`. Every mask is computed by
the `headneck` task, and a rejected click scores 0.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from oncoslice.core.allocator import tune_allocator
from oncoslice.core.errors import InputError
from oncoslice.headneck.request import HeadNeckRequest
from oncoslice.imaging.geometry import Grid, resample
from oncoslice.models.model import read_model
from oncoslice.models.store import BUNDLED_DIRECTORY
from oncoslice.models.weights import load_state, save_model
from recipes.petct.card import CARD
from recipes.petct.cases import FOLD_COUNT, list_case_directories, read_case

RANDOM_CLICK_COUNT = 3


def score_case(directory: Path, model: Path) -> dict[str, list[float]]:
    """Return the scores of `model` and of the thresholds on one case, with one value for each click."""
    pet, ct, reference = read_case(directory)
    tumor, grid = sitk.GetArrayFromImage(reference) > 0, Grid.from_image(reference)
    suv = sitk.GetArrayFromImage(resample(pet, grid))
    spacing, rng = grid.spacing[::-1], np.random.default_rng(int(directory.name[-3:]))
    depth, distance = (ndimage.distance_transform_edt(region, spacing) for region in (tumor, ~tumor))

    def segment_at(index: np.intp, method: str = "model") -> np.ndarray:
        point = tuple(grid.to_points(np.unravel_index(index, tumor.shape)[::-1]))
        name = str(model) if method == "model" else None
        try:
            result = HeadNeckRequest(pet, ct, (point,), method, name, with_figures=False).run()
        except InputError:
            return np.zeros_like(tumor)
        assert result.segmentation is not None
        return np.asarray(sitk.GetArrayFromImage(result.segmentation.labels) > 0)

    def compute_dice(first: np.ndarray, second: np.ndarray) -> float:
        return float(2 * (first & second).sum() / max(first.sum() + second.sum(), 1))

    suv_max_index, central_mask = np.where(tumor, suv, -1).argmax(), segment_at(depth.argmax())
    random_masks = [segment_at(index) for index in rng.choice(np.flatnonzero(tumor), RANDOM_CLICK_COUNT)]
    tissue = (distance > 20) & (np.abs(sitk.GetArrayFromImage(ct)) < 150) & (suv < 1.2) & (suv > 0)
    return {
        "dice_center_click": [compute_dice(central_mask, tumor)],
        "dice_hottest_click": [compute_dice(segment_at(suv_max_index), tumor)],
        "dice_random_click": [compute_dice(mask, tumor) for mask in random_masks],
        "agreement_between_clicks": [compute_dice(mask, central_mask) for mask in random_masks],
        "tumor_clicks_refused": [float(not mask.any()) for mask in random_masks],
        "cold_clicks_refused": [
            float(not segment_at(i).any()) for i in rng.choice(np.flatnonzero(tissue), 2)
        ],
        "dice_41_percent": [compute_dice(segment_at(suv_max_index, "max41"), tumor)],
        "dice_suv_2.5": [compute_dice(segment_at(suv_max_index, "suv2.5"), tumor)],
    }


def summarize_scores(cases: list[dict[str, list[float]]], statistic: str = "mean") -> dict[str, float]:
    """Return the NumPy function `statistic` of each score, pooled over `cases`."""
    pooled = {key: np.concatenate([case[key] for case in cases]) for key in cases[0]}
    return {key: round(float(getattr(np, statistic)(values)), 3) for key, values in pooled.items()}


def main() -> None:
    """Score the held-out cases of each fold, and optionally replace the bundled model."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("folds", type=Path)
    parser.add_argument("--only", type=int, nargs="+", default=range(FOLD_COUNT), metavar="FOLD")
    parser.add_argument("--bundle", action="store_true", help="replace the bundled model")
    args = parser.parse_args()
    tune_allocator()
    scores = []
    for fold in args.only:
        for directory in list_case_directories(args.data, fold, held_out=True):
            scores.append((fold, score_case(directory, args.folds / f"fold-{fold}" / CARD.name)))
            print(directory.name, *(np.round(values, 2) for values in scores[-1][1].values()), flush=True)
    all_scores, test_scores = [case for _, case in scores], [case for fold, case in scores if fold]
    metrics = {"cases": len(all_scores), **summarize_scores(all_scores)}
    print("Means", json.dumps(metrics), "\nMedians", json.dumps(summarize_scores(all_scores, "median")))
    if test_scores:
        print(
            f"Means without the development fold ({len(test_scores)} cases)",
            json.dumps(summarize_scores(test_scores)),
        )
    if args.bundle:
        folds = (
            load_state(read_model(args.folds / f"fold-{fold}" / CARD.name)) for fold in range(FOLD_COUNT)
        )
        # Four folds with one mirror axis cost as much as one fold with three.
        card = replace(CARD, validation=metrics, network=replace(CARD.network, mirror_axes=(2,)))
        save_model(BUNDLED_DIRECTORY / CARD.name, card, *folds, half=True)


if __name__ == "__main__":
    main()
