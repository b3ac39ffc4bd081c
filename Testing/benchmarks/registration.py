"""Our registration beside ANTsPy's, on known motions and warps of the validation patients.

    python Testing/benchmarks/registration.py DATA --ants-python PYTHON [--cases 3]

PYTHON is an interpreter with `antspyx`, which pins numpy and so lives in an environment of its own.
Neither side's time includes imports or reading. Ours includes finding the brain and all its checks.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk

sys.path.insert(0, str(Path(__file__).parents[2] / "scripts"))
from recipes.mri.cases import get_case_path, list_case_directories
from recipes.mri.raw_scans import create_rigid_motion, simulate_rescan

from oncoslice.core.allocator import tune_allocator
from oncoslice.evaluation.metrics import compute_dice
from oncoslice.glioma.registration import StudyRegistration
from oncoslice.imaging.geometry import Grid, from_array, get_foreground_points, resample
from oncoslice.imaging.io.read import read_image
from oncoslice.imaging.registration.deformable import register_deformable
from oncoslice.inference.options import InferenceOptions

ANTS = """
import ants, json, sys, time
directory, kind = sys.argv[1:]
fixed, moving = (ants.image_read(f"{directory}/{name}.nii") for name in ("fixed", "moving"))
start = time.perf_counter()
result = ants.registration(fixed, moving, kind, outprefix=f"{directory}/ants")
print(json.dumps([time.perf_counter() - start, result["fwdtransforms"]]))
"""


def register_with_ants(python, fixed, moving, kind):
    with tempfile.TemporaryDirectory() as directory:
        sitk.WriteImage(fixed, f"{directory}/fixed.nii")
        sitk.WriteImage(moving, f"{directory}/moving.nii")
        seconds, files = json.loads(subprocess.check_output([python, "-c", ANTS, directory, kind]))
        parts = [
            sitk.ReadTransform(file)
            if file.endswith(".mat")
            else sitk.DisplacementFieldTransform(sitk.ReadImage(file, sitk.sitkVectorFloat64))
            for file in files
        ]
    return sitk.CompositeTransform(parts[::-1]), seconds


def register_with_oncoslice(fixed, moving, kind):
    start = time.perf_counter()
    aligned = StudyRegistration(fixed, "T1ce", InferenceOptions(), [])
    transform = aligned.estimate_transform("flair", moving) or sitk.Transform()
    if kind == "SyN":
        transform = register_deformable(aligned.scans["t1ce"], moving, transform, aligned.brain)
    return transform, time.perf_counter() - start


def compute_error_mm(estimate, truth, points):
    return np.mean(
        [np.linalg.norm(truth.TransformPoint(estimate.TransformPoint(p.tolist())) - p) for p in points]
    )


def simulate_other_contrast(t1ce, rng):
    """Exactly aligned with the T1ce, as no second real sequence is: inverted, folded, biased and noisy."""
    array = sitk.GetArrayFromImage(t1ce).astype(np.float32)
    ranked = np.interp(array, np.percentile(array[array > 0], (1, 25, 60, 90, 99.5)), (90, 130, 80, 60, 110))
    return add_bias_and_noise(from_array((ranked * (array > 0)).astype(np.float32), t1ce), rng)


def add_bias_and_noise(image, rng):
    array = sitk.GetArrayFromImage(image).astype(np.float32)
    bias = np.exp(
        sum(0.3 * rng.uniform(-1, 1) * (i / len(i.flat) - 0.5) for i in np.indices(array.shape, sparse=True))
    )
    noise = 0.04 * np.median(array[array > 0]) * rng.standard_normal(array.shape)
    return from_array((np.abs(array * bias + noise) * (array > 0)).astype(np.float32), image)


def sample_warp(image, rng):
    coarse = Grid.from_points(Grid.from_image(image).get_corners() * 1.2, 30)
    parts = [from_array(2.2 * rng.standard_normal(coarse.size[::-1]), coarse) for _ in range(3)]
    fine = sitk.BinShrink(image, (3, 3, 3))
    field = sitk.Compose(
        [
            sitk.Resample(part, fine, sitk.Transform(), sitk.sitkBSpline, 0, part.GetPixelID())
            for part in parts
        ]
    )
    return sitk.DisplacementFieldTransform(field)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--ants-python")
    parser.add_argument("--cases", type=int, default=3)
    parser.add_argument("--training", action="store_true", help="use training patients, for tuning")
    args = parser.parse_args()
    tune_allocator()
    tools = {"ours": register_with_oncoslice} | (
        {"ANTs": lambda *a: register_with_ants(args.ants_python, *a)} if args.ants_python else {}
    )
    for seed, directory in enumerate(list_case_directories(args.data, not args.training)[: args.cases]):
        rng = np.random.default_rng(seed)
        t1ce, flair, t2, seg = (
            read_image(get_case_path(directory, n), n, []) for n in ("t1ce", "flair", "t2", "seg")
        )
        points, truth = get_foreground_points(t1ce)[::3000], create_rigid_motion(t1ce, 5, 7, seed)
        for name, source in (
            ("simulated contrast", simulate_other_contrast(t1ce, rng)),
            ("real FLAIR", flair),
        ):
            for tool, register in tools.items():
                estimate, seconds = register(t1ce, simulate_rescan(source, truth, 5), "Rigid")
                error = compute_error_mm(estimate, truth, points)
                print(f"{directory.name} rigid, {name}: {tool} {error:.2f} mm, {seconds:.1f} s")

        truth = sitk.CompositeTransform([sample_warp(t1ce, rng), truth])
        moving, values = add_bias_and_noise(resample(t1ce, t1ce, truth), rng), sitk.GetArrayFromImage(t2)
        masks = (seg == 4, t2 > float(np.percentile(values[values > 0], 85)))
        for tool, register in tools.items():
            estimate, seconds = register(t1ce, moving, "SyN")
            round_trip = sitk.CompositeTransform([truth, estimate])
            overlaps = [
                compute_dice(
                    *(sitk.GetArrayFromImage(m) > 0.5 for m in (mask, resample(mask, mask, round_trip)))
                )
                for mask in masks
            ]
            print(
                f"{directory.name} deformable: {tool} {compute_error_mm(estimate, truth, points):.2f} mm, "
                f"Dice of enhancing tumor {overlaps[0]:.3f} and bright T2 {overlaps[1]:.3f}, {seconds:.1f} s"
            )


if __name__ == "__main__":
    main()
