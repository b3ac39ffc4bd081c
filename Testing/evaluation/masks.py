"""Writes small masks, and runs the commands that read them."""

import csv
import json

import numpy as np
import SimpleITK as sitk

from oncoslice.cli.main import main


def make_mask(voxel_count=0, value=1, start=0, shape=(10, 10, 10)):
    """Return a mask with `voxel_count` consecutive voxels in row-major order."""
    array = np.zeros(shape, np.uint8)
    array.ravel()[start : start + voxel_count] = value
    return array


def make_image(array, spacing=(1.0, 1.0, 1.0), origin=(0.0, 0.0, 0.0)):
    result = sitk.GetImageFromArray(array)
    result.SetSpacing(spacing)
    result.SetOrigin(origin)
    return result


def save_masks(directory, masks):
    directory.mkdir(parents=True, exist_ok=True)
    for name, mask in masks.items():
        sitk.WriteImage(
            mask if isinstance(mask, sitk.Image) else make_image(mask), directory / f"{name}.nii.gz"
        )
    return directory


def run_command(*arguments, output):
    """Run a command that must succeed, and return its report."""
    assert main([*map(str, arguments), "-o", str(output)]) == 0
    return json.loads((output / "report.json").read_bytes())


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
