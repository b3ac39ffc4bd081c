"""The metrics beside MONAI's and surface-distance's, on real masks with simulated predictions.

python Testing/benchmarks/evaluate.py DATA      (the folder that holds glioma, petct and schwannoma)
"""

import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import surface_distance
import torch
from scipy import ndimage

from oncoslice.evaluation.metrics import compute_metrics, get_occupied_box
from oncoslice.networks.transformers import import_monai

metrics = import_monai().metrics

CASES = 8
MONAI_PROGRAM = """
import sys, pathlib, torch, SimpleITK as sitk
sys.path.insert(0, sys.argv[1])
from evaluate import compute_with_monai, read
for path in sorted(pathlib.Path(sys.argv[2], "reference").iterdir()):
    (reference, spacing), (prediction, _) = read(path), read(path.parents[1] / "prediction" / path.name)
    compute_with_monai(reference, prediction, spacing)
"""


def read(path):
    image = sitk.ReadImage(path)
    return sitk.GetArrayFromImage(image) > 0, image.GetSpacing()[::-1]


def simulate_prediction(reference):
    """The reference with its surface bent by a few voxels, and a false lesion nearby."""
    box = tuple(slice(max(side.start - 8, 0), side.stop + 8) for side in get_occupied_box(reference))
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=reference[box].shape), 4)
    prediction = np.zeros_like(reference)
    level = 0.5 + 0.35 * np.tanh(noise / noise.std())
    prediction[box] = ndimage.gaussian_filter(reference[box].astype(np.float32), 2) > level
    prediction[box][:3, :3, :3] = True
    return prediction


def compute_with_monai(reference, prediction, spacing):
    """Only five of our metrics: MONAI has no lesion counts or continuity."""
    warnings.simplefilter("ignore")
    pair = [torch.from_numpy(mask)[None, None] for mask in (prediction, reference)]
    return [
        float(metrics.compute_dice(*pair)),
        float(metrics.compute_iou(*pair)),
        float(metrics.compute_hausdorff_distance(*pair, True, percentile=95, spacing=spacing)),
        float(metrics.compute_average_surface_distance(*pair, True, symmetric=True, spacing=spacing)),
        float(metrics.compute_surface_dice(*pair, [1.1], True, spacing=spacing)),
    ]


def compute_with_surface_distance(reference, prediction, spacing):
    distances = surface_distance.compute_surface_distances(reference, prediction, spacing)
    areas = distances["surfel_areas_gt"].sum(), distances["surfel_areas_pred"].sum()
    dice = surface_distance.compute_dice_coefficient(reference, prediction)
    return [
        dice,
        dice / (2 - dice),
        surface_distance.compute_robust_hausdorff(distances, 95),
        np.average(surface_distance.compute_average_surface_distance(distances), weights=areas),
        surface_distance.compute_surface_dice_at_tolerance(distances, 1.1),
    ]


def create_runner(surface):
    def run(reference, prediction, spacing):
        scores = compute_metrics(reference, prediction, spacing, 1.1, surface)
        return [scores.dice, scores.jaccard, scores.hd95_mm, scores.assd_mm, scores.surface_dice]

    return run


def time_in_process(paths):
    runners = {
        "MONAI": compute_with_monai,
        "ours, voxels": create_runner("voxels"),
        "surface-distance": compute_with_surface_distance,
        "ours, area": create_runner("area"),
    }
    seconds, gap = Counter(), 0.0
    for path in paths:
        reference, spacing = read(path)
        prediction, values = simulate_prediction(reference), []
        for name, runner in runners.items():
            start_time = time.perf_counter()
            values.append(runner(reference, prediction, spacing))
            seconds[name] += time.perf_counter() - start_time
        gap = max(gap, np.abs(np.subtract(values[::2], values[1::2])).max())
    times = ", ".join(f"{name} {1000 * total / len(paths):.0f} ms" for name, total in seconds.items())
    return f"{times}; largest difference from a peer {gap:.1e}"


def time_commands(paths):
    with tempfile.TemporaryDirectory() as directory:
        for path in paths:
            image = sitk.ReadImage(path) > 0
            predicted = sitk.GetImageFromArray(simulate_prediction(read(path)[0]).view(np.uint8))
            predicted.CopyInformation(image)
            for side, mask in ("reference", image), ("prediction", predicted):
                Path(directory, side).mkdir(exist_ok=True)
                sitk.WriteImage(mask, Path(directory, side, path.name))
        sides = [f"--{side}={directory}/{side}" for side in ("reference", "prediction")]
        commands = {
            "oncoslice evaluate, with its report": [
                "-m",
                "oncoslice",
                "evaluate",
                *sides,
                "-o",
                f"{directory}/out",
            ],
            "a script on MONAI": ["-c", MONAI_PROGRAM, str(Path(__file__).parent), directory],
        }
        for name, arguments in commands.items():
            start_time = time.perf_counter()
            subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
            print(f"{len(paths)} glioma cases, {name}: {time.perf_counter() - start_time:.1f} s")


if __name__ == "__main__":
    mask_paths = {
        name: sorted(Path(sys.argv[1], name).glob("*/*_seg.nii.gz"))
        for name in ("glioma", "petct", "schwannoma")
    }
    time_in_process(mask_paths["schwannoma"][:1])  # Warms every library up.
    for name, paths in mask_paths.items():
        print(f"{name}, a case: {time_in_process(paths[:CASES])}")
    time_commands(mask_paths["glioma"])
