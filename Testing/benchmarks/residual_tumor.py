"""Evaluate GlioSeg's residual tumor, ranges and review flags, and calibrate `glioma/uncertainty.py`.

    PYTHONPATH=scripts python Testing/benchmarks/residual_tumor.py DATA RESECTIONS CACHE FOLD0 FOLD1

RESECTIONS is the output of `resection_simulator.py`. FOLD0 and FOLD1 are models of `recipes.glioma
--hold-out`, and each runs on the patients that it held out. CACHE keeps the measurements: use one for each
pair of models. To pool several RESECTIONS, run each into the same CACHE.

The margins and the agreement limit are fitted with one patient left out at a time, so no figure comes from
a patient that they were fitted on. The last lines give their values for all patients.
"""

import argparse
import csv
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from recipes.glioma.exams import FOLDS, get_fold

from oncoslice.evaluation.detection import has_residual
from oncoslice.evaluation.request import RESIDUAL_THRESHOLD_ML
from oncoslice.glioma import uncertainty
from oncoslice.glioma.compartments import ENHANCING, SEGMENTS
from oncoslice.glioma.request import GliomaRequest
from oncoslice.glioma.resection import list_possible_classes

LABELS = {key: [SEGMENTS[part].value for part in parts] for key, parts in uncertainty.PARTS.items()}
SIMULATED, REAL, PREOP, WITHOUT_T1 = "simulated", "real post-treatment", "real pre-op", "simulated, T1ce only"
TARGET_COVERAGE, MAX_FLAGGED_FRACTION = 0.85, 1 / 3
MAX_MARGIN, OFFSETS_ML = 1.5, dict(uncertainty.OFFSETS_ML)


def list_cases(data: Path, resections: Path) -> Iterator[tuple[str, str, str, dict[str, Path]]]:
    """Yield the group, name, patient and files of each case. "truth" is among the files."""

    def find_files(directory: Path, truth: str, names=("t1ce", "t1", "flair")) -> dict[str, Path]:
        files = {name: path for name in names for path in directory.glob(f"*{name}.nii.gz")}
        return files | {"truth": next(directory.glob(f"*{truth}.nii.gz"))}

    rows = list(csv.DictReader((resections / "cases.csv").read_text().splitlines()))
    for row in rows:
        yield SIMULATED, row["case"], row["patient"], find_files(resections / row["case"], "truth")
    for directory in sorted(data.glob("glioma-postop/*/")):
        yield REAL, directory.name, directory.name.rpartition("-")[0], find_files(directory, "seg")
    for directory in sorted([*data.glob("glioma/*/"), *data.glob("glioma-ucsf/*/")]):
        yield PREOP, directory.name, directory.name, find_files(directory, "seg")
    for row in rows:
        yield WITHOUT_T1, row["case"], row["patient"], find_files(resections / row["case"], "truth", ["t1ce"])


def run_case(group: str, files: dict[str, Path], model: str) -> dict:
    """Return the measurements of a case, without margins, and its true volumes and Dice scores."""
    truth = sitk.GetArrayFromImage(sitk.ReadImage(files.pop("truth"), sitk.sitkUInt8))
    if group == PREOP:
        truth[truth == 4] = 3
    result = GliomaRequest(**files, stage="preop" if group == PREOP else "postop", model=model).run()
    labels = sitk.GetArrayFromImage(result.segmentation.labels)
    voxel_ml = np.prod(result.segmentation.labels.GetSpacing()) / 1000
    union = (truth > 0) | (labels > 0)
    true_ml, dice = {}, {}
    for key, values in LABELS.items():
        expected, actual = np.isin(truth[union], values), np.isin(labels[union], values)
        true_ml[key] = expected.sum() * voxel_ml
        dice[key] = (
            2 * (expected & actual).sum() / (expected.sum() + actual.sum()) if expected.any() else None
        )
    warnings = [warning.code for warning in result.warnings if warning.severity == "warning"]
    return result.measurements | {"true_ml": true_ml, "dice": dice, "warnings": warnings}


def get_required_margin(case: dict, key: str) -> float:
    """Return the smallest margin with which the range of `key` contains the true volume."""
    (low, high), true_ml = case["volume_ranges_ml"][key], case["true_ml"][key]
    return max(1, low / (true_ml + OFFSETS_ML[key]), true_ml / max(high, 1e-9))


def fit_margin(cases: list[dict], key: str) -> float:
    margins = [get_required_margin(case, key) for case in cases if case["volume_ranges_ml"][key]]
    return min(float(np.quantile(margins, TARGET_COVERAGE, method="higher")), MAX_MARGIN)


def is_borderline(case: dict, margin: float) -> bool:
    low, high = case["volume_ranges_ml"][ENHANCING]
    low = max(low / margin - OFFSETS_ML[ENHANCING], 0)
    return case["stage"] == "postop" and len(list_possible_classes(low, high * margin, 0, 0, None)) > 1


def is_flagged(case: dict, margin: float, min_agreement: float) -> bool:
    agreement = case["study"]["outline_agreement"]
    return bool(
        {*case["warnings"]} - {"borderline", "uncertain_outline"}
        or is_borderline(case, margin)
        or (agreement is not None and agreement < min_agreement)
    )


def fit_min_agreement(cases: list[dict], margin: float) -> float:
    """Return the highest limit that flags at most a third of `cases`, or that adds the fewest beyond that."""
    limits = np.arange(0.3, 0.8, 0.05)
    fractions = np.array([np.mean([is_flagged(case, margin, limit) for case in cases]) for limit in limits])
    return float(limits[fractions <= max(MAX_FLAGGED_FRACTION, fractions[0])][-1])


def get_main_dice(case: dict) -> float:
    """Return the enhancing Dice, or the whole tumor's before surgery if nothing enhances."""
    if has_residual(case["true_ml"][ENHANCING]):
        return case["dice"][ENHANCING]
    return case["dice"]["whole_tumor"] if case["stage"] == "preop" else float(not case["residual_tumor"])


def format_count(outcomes: list[bool]) -> str:
    return f"{sum(outcomes)} of {len(outcomes)}"


def print_figures(title: str, cases: list[dict]) -> None:
    print(f"\n{title}: {len(cases)} cases of {len({case['patient'] for case in cases})} patients")
    for key in LABELS:
        if measured := [case for case in cases if case["volume_ranges_ml"][key]]:
            dice = np.mean([c["dice"][key] for c in measured if c["dice"][key] is not None] or np.nan)
            covered = [get_required_margin(case, key) <= case["margins"][key] for case in measured]
            print(f"  {key}: Dice {dice:.2f}; inside the range {format_count(covered)}")
    if large := [c["dice"][ENHANCING] for c in cases if c["true_ml"][ENHANCING] > 7]:
        print(f"  enhancing Dice above 7 mL: {np.mean(large):.2f} on {len(large)}")
    if postop := [case for case in cases if case["stage"] == "postop"]:
        residual = [case for case in postop if has_residual(case["true_ml"][ENHANCING])]
        complete = [case for case in postop if case not in residual]
        print("  residual tumor found:", format_count([case["residual_tumor"] for case in residual]))
        print("  complete resection found:", format_count([not case["residual_tumor"] for case in complete]))
        print("  complete resection borderline:", format_count([case["borderline"] for case in complete]))
        misses = [
            not (case["residual_tumor"] or case["borderline"])
            for case in residual
            if case["true_ml"][ENHANCING] >= 0.5
        ]
        print(f"  confidently at most {RESIDUAL_THRESHOLD_ML} mL with 0.5 mL left:", format_count(misses))
    worst = sorted(cases, key=get_main_dice)[: round(len(cases) / 5)]
    print("  flagged:", format_count([case["flagged"] for case in cases]))
    print("  worst fifth flagged:", format_count([case["flagged"] for case in worst]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("data", "resections", "cache"):
        parser.add_argument(name, type=Path)
    parser.add_argument("models", nargs=len(FOLDS))
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    uncertainty.MARGINS.update(dict.fromkeys(LABELS, 1))
    uncertainty.OFFSETS_ML.update(dict.fromkeys(LABELS, 0))
    for group, name, patient, files in list_cases(arguments.data, arguments.resections):
        path = arguments.cache / f"{name} {group} {files['truth'].parents[1].name}.json"
        if (fold := get_fold(patient)) is not None and not path.exists():
            case = run_case(group, files, arguments.models[fold]) | {"group": group, "patient": patient}
            path.write_text(json.dumps(case))

    cases = [json.loads(path.read_text()) for path in sorted(arguments.cache.glob("*.json"))]
    fitted = [case for case in cases if case["group"] != WITHOUT_T1]
    for case in cases:
        others = [other for other in fitted if other["patient"] != case["patient"]]
        case["margins"] = {key: fit_margin(others, key) for key in LABELS}
        margin = case["margins"][ENHANCING]
        case["borderline"] = is_borderline(case, margin)
        case["flagged"] = is_flagged(case, margin, fit_min_agreement(others, margin))
    for group in dict.fromkeys(case["group"] for case in cases):
        print_figures(group, [case for case in cases if case["group"] == group])
    print_figures("All with a T1", fitted)
    print("\nMARGINS =", {key: round(fit_margin(fitted, key), 2) for key in LABELS})
    print("MIN_AGREEMENT =", round(fit_min_agreement(fitted, fit_margin(fitted, ENHANCING)), 2))


if __name__ == "__main__":
    main()
