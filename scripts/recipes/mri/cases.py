"""The BraTS 2021 cases, and their split."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

SEQUENCES = ("t1ce", "t1", "flair", "t2")
VALIDATION = ("00005", "00009", "00019", "00739", "01481")
CREDIT = (
    "Trained on BraTS 2021 scans and their annotators' labels (CC BY 4.0): Baid et al. 2021, "
    "Menze et al. 2015, Bakas et al. 2017; TCIA doi:10.7937/jc8x-9874."
)


@dataclass(frozen=True)
class Case:
    """Skull-stripped sequences at 1 mm. Labels are 1 non-enhancing core, 2 edema and 4 enhancing."""

    images: np.ndarray
    labels: np.ndarray


def list_case_directories(data: Path, validation: bool) -> list[Path]:
    """Return the directories of the validation cases, or of the training cases."""
    return [
        directory
        for directory in sorted(data.glob("BraTS*"))
        if directory.name.endswith(VALIDATION) == validation
    ]


def get_case_path(directory: Path, name: str) -> Path:
    """Return the path of a case's sequence or segmentation `name`."""
    return directory / f"{directory.name}_{name}.nii.gz"


def load_case(directory: Path) -> Case:
    """Load a case in LPS order, cropped to the brain."""
    import SimpleITK as sitk

    from oncoslice.imaging.geometry import get_bounding_box
    from oncoslice.imaging.io.read import read_image

    images = (read_image(get_case_path(directory, name), name, []) for name in (*SEQUENCES, "seg"))
    arrays = [sitk.GetArrayFromImage(sitk.DICOMOrient(image, "LPS")) for image in images]
    box = get_bounding_box(arrays[0] > 0, margin=2)
    return Case(np.stack([array[box] for array in arrays[:-1]]), arrays[-1][box])
