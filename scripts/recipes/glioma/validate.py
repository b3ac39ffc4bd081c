"""Measure GlioSeg on the patients that each fold held out, through the task that users run."""

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from oncoslice.core.allocator import tune_allocator
from oncoslice.core.filesystem import write_atomically
from oncoslice.evaluation.detection import score_detection
from oncoslice.evaluation.metrics import compute_dice
from oncoslice.glioma.request import GliomaRequest
from oncoslice.imaging.geometry import Grid, from_array, get_bounding_box, resample
from oncoslice.imaging.io.read import read_image
from oncoslice.inference.brain_extraction import extract_brain
from oncoslice.inference.options import InferenceOptions
from oncoslice.models.model import CARD_FILE
from oncoslice.models.store import open_model
from recipes.glioma.exams import FOLDS, get_fold, is_postoperative, list_exam_directories
from recipes.glioma.resections import Scans, simulate_postop_scans
from recipes.mri.cases import SEQUENCES, VALIDATION, get_case_path
from recipes.mri.raw_scans import add_head, create_rigid_motion, simulate_rescan

REGIONS = {"whole": (1, 2, 3), "core": (1, 3), "enhancing": (3,)}
RESIDUALS_ML = (0, 0, 0.5, 1, 3)
LARGE_RESIDUAL_ML = 7
TEMPLATES = Path("/usr/share/mricron/templates")
PARTS = {
    "preop": "Mean Dice on 13 held-out real pre-operative patients",
    "postop": "Mean Dice on 7 held-out real post-treatment exams, which are two patients' follow-ups",
    "resections": "Simulated resections of held-out patients, by input configuration",
    "messy": "Dice against the clean run, with simulated motion and thick slices",
    "biased": "Mean Dice on 13 held-out pre-operative patients, with a simulated threefold bias field",
    "phantom_heads": "Phantom heads with simulated resections",
    "healthy": "One real healthy head",
}
BRAIN_PARTS = ("phantom_heads", "healthy")


@dataclass(frozen=True)
class ValidationCase:
    """A held-out exam, and the model that was trained without its patient."""

    name: str
    scans: Scans
    labels: sitk.Image
    """As stored: enhancing tumor is 4 before surgery, and 3 after it."""
    model: str | None


class Validation:
    """Runs each exam in `directories` with the item of `fold_models` that holds its patient out."""

    def __init__(self, directories: Sequence[Path], fold_models: Sequence[str | None]) -> None:
        self._directories, self._fold_models = directories, fold_models

    def measure_preop(self) -> dict[str, Any]:
        """Return Dice on real scans for each set of sequences, less those that an exam lacks."""
        scores: dict[str, dict[str, list[float]]] = {}
        for case in self._load_cases():
            reference = np.minimum(sitk.GetArrayFromImage(case.labels), 3)
            for names in (SEQUENCES, SEQUENCES[:3], SEQUENCES[:1]):
                labels = _segment(case, {n: case.scans[n] for n in names if n in case.scans}, "preop")
                scores.setdefault("+".join(names), {})[case.name] = _compute_dice_scores(reference, labels)
        return {names: _summarize(case_scores) for names, case_scores in scores.items()}

    def measure_postop(self) -> dict[str, Any]:
        """Return Dice on real post-treatment exams, and the reference and predicted volumes of each."""
        scores, large_scores, volumes = {}, {}, {}
        for case in self._load_cases(postoperative=True):
            reference, labels = sitk.GetArrayFromImage(case.labels), _segment(case, case.scans, "postop")
            scores[case.name] = _compute_dice_scores(reference, labels)
            if np.count_nonzero(reference == 3) > 1000 * LARGE_RESIDUAL_ML:
                large_scores[case.name] = scores[case.name]
            volumes[case.name] = {
                name: [np.count_nonzero(array == value) / 1000 for array in (reference, labels)]
                for name, value in (("enhancing_ml", 3), ("cavity_ml", 4))
            }
        large_key = f"above_{LARGE_RESIDUAL_ML}_ml"
        return {"all": _summarize(scores), large_key: _summarize(large_scores), "cases": volumes}

    def measure_resections(self) -> dict[str, Any]:
        """Return detection and Dice on simulated resections, half of them with T1 and FLAIR at 5 mm."""
        rows: dict[str, list[tuple[float, float, float]]] = {"C": [], "A": []}
        for index, case in enumerate(self._load_cases()):
            enhancing_ml = np.count_nonzero(sitk.GetArrayViewFromImage(case.labels) == 4) / 1000
            if len(case.scans) < len(SEQUENCES) or enhancing_ml < max(RESIDUALS_ML):
                continue
            for residual_index, residual_ml in enumerate(RESIDUALS_ML):
                scans, residual = simulate_postop_scans(
                    case.scans, case.labels, residual_ml, seed=100 * index + residual_index
                )
                thickness = (1, 1, 5 if (index + residual_index) % 2 else 1)
                t1ce = {"t1ce": scans["t1ce"]}
                secondary = {name: sitk.BinShrink(scans[name], thickness) for name in ("t1", "flair")}
                reference = sitk.GetArrayFromImage(residual) > 0
                for configuration, inputs in (("C", t1ce | secondary), ("A", t1ce)):
                    predicted = _segment(case, inputs, "postop") == 3
                    volumes_ml = reference.sum() / 1000, predicted.sum() / 1000
                    rows[configuration].append((*volumes_ml, compute_dice(reference, predicted)))
        return {
            configuration: asdict(score_detection(*np.transpose(values).tolist()))
            | {"cases": np.round(values, 2).tolist()}
            for configuration, values in rows.items()
        }

    def measure_messy(self) -> dict[str, Any]:
        """Return Dice against the clean run, with T1ce permuted, and T1 and FLAIR moved and at 5 mm."""
        scores: dict[str, dict[str, list[float]]] = {"stripped": {}, "phantom_head": {}}
        for index, case in enumerate(self._load_brats_cases()):
            scans = {name: case.scans[name] for name in SEQUENCES[:3]}
            clean = _segment(case, scans, "preop")
            for kind, source in (("stripped", scans), ("phantom_head", add_head(scans, index))):
                degraded = {"t1ce": sitk.DICOMOrient(source["t1ce"], "SRA")}
                for seed, name in enumerate(("t1", "flair"), start=2 * index):
                    degraded[name] = simulate_rescan(
                        source[name], create_rigid_motion(case.labels, 5, 7, seed), thickness=5
                    )
                scores[kind][case.name] = _compute_dice_scores(clean, _segment(case, degraded, "preop"))
        return {kind: _summarize(case_scores) for kind, case_scores in scores.items()}

    def measure_biased(self) -> dict[str, Any]:
        """Return Dice on real T1ce, T1 and FLAIR scans, after multiplication by a surface coil's profile."""
        scores = {}
        for index, case in enumerate(self._load_cases()):
            field = _create_coil_profile(case.labels, seed=index)
            scans = {
                name: sitk.Cast(case.scans[name], sitk.sitkFloat32) * field
                for name in SEQUENCES[:3]
                if name in case.scans
            }
            reference = np.minimum(sitk.GetArrayFromImage(case.labels), 3)
            scores[case.name] = _compute_dice_scores(reference, _segment(case, scans, "preop"))
        return _summarize(scores)

    def measure_phantom_heads(self) -> dict[str, Any]:
        """Return the brain extraction's Dice after a resection, and the fraction of the site kept."""
        rows = []
        for index, case in enumerate(self._load_brats_cases()):
            t1ce = simulate_postop_scans(case.scans, case.labels, 2, seed=index)[0]["t1ce"]
            head = add_head({"t1ce": t1ce}, index)["t1ce"]
            mask = resample(extract_brain(head, "T1ce", InferenceOptions()).mask, case.labels, labels=True)
            predicted, brain = sitk.GetArrayFromImage(mask) > 0, sitk.GetArrayFromImage(t1ce) > 0
            site = np.isin(sitk.GetArrayFromImage(case.labels), (1, 4)) & brain
            rows.append((compute_dice(brain, predicted), predicted[site].mean()))
        return {"brain_dice": np.round(rows, 3)[:, 0].tolist(), "site_kept": np.round(rows, 3)[:, 1].tolist()}

    def measure_healthy(self) -> dict[str, Any]:
        """Return the volumes found in a real head without a tumor, from Debian's mricron-data."""
        head, brain = (read_image(TEMPLATES / f"{name}.nii.gz", name, []) for name in ("ch2", "ch2bet"))
        metrics, model = {}, self._fold_models[0]
        for stage in ("preop", "postop"):
            result = GliomaRequest(head, stage=stage, model=model, keep_aligned=True, check_scans=False).run()
            metrics[f"{stage}_ml"] = result.measurements["volumes_ml"]
        predicted = sitk.GetArrayFromImage(resample(result.maps["brain_mask"], brain, labels=True))
        return {
            "brain_dice": round(compute_dice(sitk.GetArrayFromImage(brain) > 0, predicted > 0), 3),
            **metrics,
        }

    def _load_brats_cases(self) -> Iterator[ValidationCase]:
        """Load the BraTS cases that the brain extraction model was not trained on either."""
        return (case for case in self._load_cases() if case.name.endswith(VALIDATION))

    def _load_cases(self, postoperative: bool = False) -> Iterator[ValidationCase]:
        for directory in self._directories:
            fold = get_fold(directory.name)
            if fold is None or is_postoperative(directory.name) != postoperative:
                continue
            paths = {name: get_case_path(directory, name) for name in (*SEQUENCES, "seg")}
            images = {name: read_image(path, name, []) for name, path in paths.items() if path.exists()}
            box = get_bounding_box(sitk.GetArrayViewFromImage(images["t1ce"]), margin=12)
            assert box is not None
            grid = Grid.from_image(images["t1ce"]).crop(box)
            images = {name: resample(image, grid, labels=True) for name, image in images.items()}
            labels = images.pop("seg")
            yield ValidationCase(directory.name, images, labels, self._fold_models[fold])


def _segment(case: ValidationCase, scans: dict[str, Any], stage: Any) -> np.ndarray:
    segmentation = GliomaRequest(**scans, stage=stage, model=case.model).run().segmentation
    assert segmentation is not None
    return np.asarray(sitk.GetArrayFromImage(resample(segmentation.labels, case.labels, labels=True)))


def _create_coil_profile(reference: sitk.Image, seed: int) -> sitk.Image:
    """Return a gain that falls from 3 at a random point 80 mm from the center of `reference` toward 1."""
    shape, direction = np.array(reference.GetSize()[::-1]), np.random.default_rng(seed).normal(size=3)
    coil = shape / 2 + 80 * direction / np.linalg.norm(direction)
    squared = sum((axis - x) ** 2 for axis, x in zip(np.ogrid[tuple(map(slice, shape))], coil, strict=True))
    return from_array((1 + 2 * np.exp(-squared / 85**2)).astype(np.float32), reference)


def _compute_dice_scores(reference: np.ndarray, labels: np.ndarray) -> list[float]:
    """Return Dice for each of `REGIONS`, or NaN for a region that `reference` lacks."""
    masks = ((np.isin(reference, values), np.isin(labels, values)) for values in REGIONS.values())
    return [compute_dice(expected, predicted) if expected.any() else np.nan for expected, predicted in masks]


def _summarize(scores: dict[str, list[float]]) -> dict[str, Any]:
    means = dict(zip(REGIONS, np.nanmean(list(scores.values()), axis=0).round(3).tolist(), strict=True))
    return {**means, "cases": {name: np.round(values, 2).tolist() for name, values in scores.items()}}


def record_metrics(model_name: str, title: str, metrics: dict[str, Any]) -> None:
    """Write `figures` to the card of `model_name` under `title`, without those of single cases."""

    def omit_cases(value: Any) -> Any:
        return (
            {k: omit_cases(v) for k, v in value.items() if k != "cases"} if isinstance(value, dict) else value
        )

    model = open_model(model_name)
    card = replace(model.card, validation={**model.card.validation, title: omit_cases(metrics)})
    with write_atomically(model.directory / CARD_FILE) as path:
        path.write_text(card.to_json(), encoding="utf-8")


def main() -> None:
    """Run the selected parts of the validation, and print their metrics."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory with glioma, glioma-ucsf and glioma-postop")
    parser.add_argument("models", nargs=len(FOLDS), help="the model of each fold")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--record", action="store_true", help="write the figures on the bundled models' cards"
    )
    arguments = parser.parse_args()
    tune_allocator()
    validation = Validation(list_exam_directories(arguments.data), arguments.models)
    for part in arguments.only:
        metrics = getattr(validation, f"measure_{part}")()
        print(part, json.dumps(metrics), flush=True)
        if arguments.record:
            record_metrics(
                "brain-extraction" if part in BRAIN_PARTS else "glioma-starter", PARTS[part], metrics
            )


if __name__ == "__main__":
    main()
