"""Measure change on the real series, from their masks and from predictions, and on moved, noisier copies.

    PYTHONPATH=scripts python Testing/benchmarks/followup.py DATA FOLD0 FOLD1 [--parts PART...]

FOLD0 and FOLD1 are models of `recipes.glioma --hold-out`. Each runs on the patient that it held out.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from recipes.glioma.exams import FOLDS, get_fold

from oncoslice.glioma.request import GliomaRequest
from oncoslice.imaging.geometry import from_array, resample

PARTS = ("masks", "predictions", "copies")


def get_path(exam, name):
    return exam / f"{exam.name}_{name}.nii.gz"


def create_moved_copy(path, rng):
    """Rotate by about 7 degrees, shift by about 7 mm, and add noise of 5% of the brain's median."""
    scan = sitk.ReadImage(path, sitk.sitkFloat32)
    center = scan.TransformIndexToPhysicalPoint([size // 2 for size in scan.GetSize()])
    pose = sitk.Euler3DTransform(
        center, *(0.07 * rng.choice([-1, 1], 3)), (4.0 * rng.choice([-1, 1], 3)).tolist()
    )
    array = sitk.GetArrayFromImage(resample(scan, scan, pose))
    noise = rng.normal(0, 0.05 * np.median(array[array > 0]), array.shape).astype(np.float32)
    return from_array(np.abs(array + noise * (array > 0)), scan)


def print_change(title, **inputs):
    result = GliomaRequest(**inputs, stage="followup").run()
    change, volume_ml = result.measurements["change"], result.measurements["volumes_ml"]["enhancing"]
    print(
        f"{title}: {change['prior_enhancing_ml']:.3f} to {volume_ml:.3f} mL",
        f"({change['enhancing_percent']}%),",
        f"{change['new_lesion_count']} new, {change['response']};",
        f"by diameters {change['response_by_diameters']}",
        flush=True,
    )
    return change["prior_enhancing_ml"], volume_ml


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs=len(FOLDS))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    exams = sorted(arguments.data.glob("glioma-postop/*/"))
    for prior, current in (pair for pair in pairwise(exams) if len({exam.name[:7] for exam in pair}) == 1):
        title = f"{prior.name} to {current.name[-3:]}"

        def get_inputs(**names):
            exam_by_prefix = {"": current, "prior_": prior}  # noqa: B023
            return {
                p + key: get_path(e, name) for p, e in exam_by_prefix.items() for key, name in names.items()
            }

        if "masks" in arguments.parts:
            volumes_ml = print_change(f"{title}, masks", **get_inputs(t1ce="t1ce", mask="seg"))
            counts = [
                np.sum(sitk.GetArrayFromImage(sitk.ReadImage(get_path(e, "seg"))) == 3)
                for e in (prior, current)
            ]
            print("  equal to the voxel counts:", np.allclose(volumes_ml, np.divide(counts, 1000), 0, 1e-6))
        if "predictions" in arguments.parts:
            inputs = get_inputs(t1ce="t1ce", t1="t1", flair="flair")
            print_change(f"{title}, predictions", **inputs, model=arguments.models[get_fold(current.name)])
    for exam in exams if "copies" in arguments.parts else ():
        path, model = get_path(exam, "t1ce"), arguments.models[get_fold(exam.name)]
        moved_copy = create_moved_copy(path, rng)
        print_change(f"{exam.name}, moved copy", t1ce=moved_copy, prior_t1ce=path, model=model)


if __name__ == "__main__":
    main()
