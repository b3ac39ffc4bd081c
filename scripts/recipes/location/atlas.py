"""The ICBM 2009c symmetric template, and CerebrA's regions grouped into lobes and deep structures."""

import csv
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from oncoslice.glioma.location.regions import CLASSES
from oncoslice.imaging.geometry import from_array

KEYWORDS = {
    "frontal": ("frontal", "pars ", "precentral", "paracentral", "anterior cingulate"),
    "temporal": ("temporal", "fusiform", "entorhinal", "hippocamp", "amygdala"),
    "parietal": ("parietal", "postcentral", "precuneus", "supramarginal", "posterior cingulate", "isthmus"),
    "occipital": ("occipital", "cuneus", "lingual", "pericalcarine"),
    "insula": ("insula",),
    "cerebellum": ("cerebellum", "vermal"),
    "brainstem": ("brainstem",),
    "basal_ganglia": ("caudate", "putamen", "pallidum", "accumbens", "basal forebrain"),
    "thalamus": ("thalamus",),
    "ventral_diencephalon": ("diencephalon", "chiasm"),
    "ventricle": ("ventricle",),
}
"""A region belongs to the first class that has a keyword in its name."""


def load_atlas(directory: Path) -> tuple[sitk.Image, sitk.Image, sitk.Image]:
    """Load the atlas in LPS order.

    Args:
        directory: Contains template_t1.nii.gz, cerebra.nii.gz and cerebra_labels.tsv.

    Returns:
        The template, the index into `CLASSES` of the nearest labeled tissue, and the ventricles' mask.
    """
    template, cerebra = (
        sitk.DICOMOrient(sitk.ReadImage(directory / f"{name}.nii.gz"), "LPS")
        for name in ("template_t1", "cerebra")
    )
    return template, *group_regions(cerebra, directory)


def group_regions(cerebra: sitk.Image, directory: Path) -> tuple[sitk.Image, sitk.Image]:
    """Return the classes and the ventricles of the label map `cerebra`, whose table is in `directory`."""
    lookup = np.full(256, 255, np.uint8)
    with (directory / "cerebra_labels.tsv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            name = next(
                key for key, words in KEYWORDS.items() if any(w in row["name"].lower() for w in words)
            )
            lookup[int(row["index"])] = (*CLASSES, "ventricle").index(name)
    classes = lookup[sitk.GetArrayViewFromImage(cerebra)]
    nearest = ndimage.distance_transform_edt(classes >= len(CLASSES), None, False, True)
    return from_array(classes[tuple(nearest)], cerebra), from_array(classes == len(CLASSES), cerebra)
