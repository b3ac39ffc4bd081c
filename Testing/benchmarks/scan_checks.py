"""Count the false rejections and misses of GlioSeg's scan checks, and of its cavity detection, on real scans.

    PYTHONPATH=scripts python Testing/benchmarks/scan_checks.py DATA WHOLE_HEADS CACHE [--cavities F0 F1]

The arguments are those of `recipes.sequences`. Counts are given separately for the design patients and
for the held-out ones. F0 and F1 are models of `recipes.glioma --hold-out`. Each runs on the patients that it
held out.
"""

import argparse
import itertools
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import SimpleITK as sitk
from recipes.glioma.exams import FOLDS, get_fold
from recipes.glioma.resections import simulate_postop_scans
from recipes.sequences import Exam, is_held_out, load_exams

from oncoslice.core.errors import InputError
from oncoslice.core.progress import SILENT
from oncoslice.glioma.cavity import has_resection_cavity
from oncoslice.glioma.prediction import predict_compartments
from oncoslice.glioma.scan_checks import find_brain_problem, is_t1_enhanced
from oncoslice.glioma.study import SEQUENCES
from oncoslice.imaging.geometry import from_array
from oncoslice.inference import sequence_network
from oncoslice.inference.options import InferenceOptions
from oncoslice.inference.sequence_checks import check_sequences
from oncoslice.inference.sequence_network import score_sequences
from oncoslice.models.model import Model
from oncoslice.models.store import open_model

Outcomes = Iterator[tuple[str, bool]]
"""The name of each trial, and whether its outcome was wrong."""


def is_rejected(scores: dict[str, dict[str, float]]) -> bool:
    try:
        check_sequences(scores)
    except InputError:
        return True
    return False


def add_bias(scan: sitk.Image) -> sitk.Image:
    """Multiply `scan` by a field that triples from front to back."""
    array = sitk.GetArrayViewFromImage(scan)
    return from_array(array * np.geomspace(0.58, 1.73, array.shape[1], dtype=np.float32)[:, None], scan)


def thicken_slices(scan: sitk.Image) -> sitk.Image:
    return sitk.BinShrink(scan, [1, 1, max(round(5 / scan.GetSpacing()[2]), 1)])


def run_scan_trials(exam: Exam) -> Outcomes:
    scans, brain = {name: exam[name] for name in SEQUENCES if name in exam}, exam["brain"]
    scores = score_sequences(scans, brain)
    if "t1ce" in scores and is_t1_enhanced(scores):
        yield "T1 left out for its contrast", True
        del scans["t1"], scores["t1"]
    yield "false rejection: exam as it is", is_rejected(scores) or bool(find_brain_problem(brain))
    for title, degrade in (("5 mm slices", thicken_slices), ("threefold bias field", add_bias)):
        degraded = {name: degrade(scan) for name, scan in scans.items()}
        yield f"false rejection: {title}", is_rejected(score_sequences(degraded, brain))
    for first, second in itertools.combinations(scans, 2):
        yield (
            f"miss: {first} and {second} swapped",
            not is_rejected({first: scores[second], second: scores[first]}),
        )
    for actual, declared in itertools.product(scans, SEQUENCES):
        if actual != declared:
            yield f"miss: {actual} alone as {declared}", not is_rejected({declared: scores[actual]})
    depth = brain.GetDepth()
    for title, start, stop in (
        ("third", 0, 1 / 3),
        ("third", 1 / 3, 2 / 3),
        ("half", 0, 0.5),
        ("half", 0.5, 1),
    ):
        slab = brain[:, :, int(start * depth) : int(stop * depth)]
        yield f"miss: a {title} of the brain", not find_brain_problem(slab)
    yield (
        "false rejection: a tenth cut off each end",
        bool(find_brain_problem(brain[:, :, depth // 10 : -depth // 10])),
    )


def detect_cavity(model: Model, scans: dict[str, sitk.Image], brain: sitk.Image) -> bool:
    aligned = SimpleNamespace(
        scans={name: sitk.Cast(scan, sitk.sitkFloat32) for name, scan in scans.items()}, brain=brain
    )
    predicted = predict_compartments(model, aligned, "postop", InferenceOptions(), SILENT, [], False)
    return has_resection_cavity(predicted.segmentation.labels, aligned.scans, brain)


def run_cavity_trials(name: str, exam: Exam, models: list[str]) -> Outcomes:
    if (fold := get_fold(name)) is None:
        return
    model = open_model(models[fold])
    scans = {key: exam[key] for key in SEQUENCES if key in exam}
    label_4_ml = np.count_nonzero(sitk.GetArrayViewFromImage(exam["seg"]) == 4) / 1000
    if name.startswith("MU"):  # Label 4 is the cavity here, and enhancing tumor in the other sets.
        trials = [("miss: real cavity", scans, True)] if label_4_ml else []
    else:
        trials = [("false cavity: pre-operative scan", scans, False)]
        if label_4_ml > 3 and "t2" in scans:
            trials.append(
                ("miss: simulated cavity", simulate_postop_scans(scans, exam["seg"], 1.0, seed=0)[0], True)
            )
    for title, inputs, expected in trials:
        inputs = {key: scan for key, scan in inputs.items() if key != "t2"}
        yield f"{title}, with T1 and FLAIR", detect_cavity(model, inputs, exam["brain"]) != expected
        yield (
            f"{title}, T1ce alone",
            detect_cavity(model, {"t1ce": inputs["t1ce"]}, exam["brain"]) != expected,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "whole_heads", "cache"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--cavities", nargs=len(FOLDS), help="test the cavity detection instead")
    parser.add_argument("--weights", type=Path, default=sequence_network.WEIGHTS_PATH)
    arguments = parser.parse_args()
    sequence_network.WEIGHTS_PATH = arguments.weights
    outcomes, seconds = defaultdict(lambda: ([], [])), []
    for name, exam in load_exams(arguments.data, arguments.whole_heads, arguments.cache):
        models = arguments.cavities
        for title, is_wrong in run_cavity_trials(name, exam, models) if models else run_scan_trials(exam):
            outcomes[title][is_held_out(name)].append(is_wrong)
            if is_wrong:
                print(f"{name}: {title}", flush=True)
        if exam.keys() >= {*SEQUENCES}:
            start_time = time.process_time()
            find_brain_problem(exam["brain"])
            score_sequences({key: exam[key] for key in SEQUENCES}, exam["brain"])
            seconds.append(time.process_time() - start_time)
    print("| Errors | Design | Held out |\n|---|---|---|")
    for title, splits in sorted(outcomes.items()):
        print(f"| {title} |", *(f"{sum(split)} of {len(split)} |" for split in splits))
    print(f"Median CPU time of the checks for four sequences: {np.median(seconds):.3f} s")


if __name__ == "__main__":
    main()
