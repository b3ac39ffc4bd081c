"""Measure how well HeadNeckSeg's flags find the worst outlines, on the sarcoma cases.

PYTHONPATH=Testing:scripts python -m benchmarks.headneck_flags CASES

The limits were chosen on the cases at even indices, so this scores those at odd indices. Each outline is from
a click at the tumor's hottest voxel.
"""

import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from recipes.petct.cases import list_case_directories, read_case

from oncoslice.core.errors import InputError
from oncoslice.headneck.request import METHODS, HeadNeckRequest
from oncoslice.imaging.geometry import Grid, resample


def score_case(directory):
    """Yield the method, Dice and flags of each outline."""
    pet, ct, reference = read_case(directory)
    tumor, grid = sitk.GetArrayFromImage(reference) > 0, Grid.from_image(reference)
    index = np.where(tumor, sitk.GetArrayFromImage(resample(pet, grid)), -1).argmax()
    point = tuple(grid.to_points(np.unravel_index(index, tumor.shape)[::-1]))
    for method in METHODS:
        try:
            result = HeadNeckRequest(pet, ct, (point,), method, with_figures=False).run()
        except InputError as error:
            print(directory.name, method, error)
            continue
        mask = sitk.GetArrayFromImage(result.segmentation.labels) > 0
        dice = 2 * (mask & tumor).sum() / (mask.sum() + tumor.sum())
        yield method, dice, result.measurements["lesions"][0]["flags"]


if __name__ == "__main__":
    directories = list_case_directories(Path(sys.argv[1]), None)[1::2]
    for method, dice, flags in sorted(
        (row for directory in directories for row in score_case(directory)), key=lambda row: row[:2]
    ):
        print(f"{method:7} Dice {dice:.2f} {flags or ''}")
