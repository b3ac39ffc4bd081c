"""The sarcoma cases, and their folds."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage
from torch import Tensor

from oncoslice.imaging.geometry import Grid, resample
from oncoslice.imaging.io.read import read_image

SPACING_MM = 2.5
FOLD_COUNT = 4
"""The recipe was developed on fold 0."""


@dataclass(frozen=True)
class Case:
    """A PET/CT with its tumor. Positions are (z, y, x) in mm from the first voxel."""

    volumes: Tensor
    """(1, channel, z, y, x): SUV, Hounsfield units, and the depth in the tumor in mm (negative outside)."""
    tumor: Tensor
    """The position of each tumor voxel."""
    tissue: Tensor
    """The positions of a subset of the soft-tissue voxels that are at least 12 mm from the tumor."""
    tissue_distances: Tensor
    """The distances from `tissue` to the tumor."""
    background_suv: float

    @property
    def center(self) -> Tensor:
        """The center of the tumor's bounding box."""
        return (self.tumor.amin(0) + self.tumor.amax(0)) / 2

    @property
    def extent_mm(self) -> float:
        """The longest edge of the tumor's bounding box."""
        return float((self.tumor.amax(0) - self.tumor.amin(0)).max()) + SPACING_MM


def list_case_directories(data_directory: Path, fold: int | None, held_out: bool = False) -> list[Path]:
    """Return the training cases of `fold`, or its `held_out` cases. Without a fold, none is held out."""
    directories = sorted(data_directory.glob("STS_*"))
    return [
        directory for index, directory in enumerate(directories) if (index % FOLD_COUNT == fold) == held_out
    ]


def read_case(directory: Path) -> list[sitk.Image]:
    """Read the PET, the CT and the tumor mask."""
    return [
        read_image(directory / f"{directory.name}_{name}.nii.gz", name, []) for name in ("pet", "ct", "seg")
    ]


def load_case(directory: Path) -> Case:
    """Load a case, resampled to `SPACING_MM` where all its images overlap."""
    images = read_case(directory)
    corners = np.array([np.sort(Grid.from_image(image).get_corners(), axis=0)[[0, -1]] for image in images])
    intersection = np.array([corners[:, 0].max(axis=0) + 4, corners[:, 1].min(axis=0) - 4])
    grid = Grid.from_points(intersection, [SPACING_MM] * 3)
    suv, ct, mask = (sitk.GetArrayFromImage(resample(image, grid)) for image in images)
    tumor = mask > 0.5
    inside, outside = (ndimage.distance_transform_edt(region) - region / 2 for region in (tumor, ~tumor))
    depth = SPACING_MM * (inside - outside)
    tissue = (ndimage.minimum_filter(ct, 5) > -200) & (ct < 150) & (depth < -12)
    return Case(
        torch.from_numpy(np.stack([suv, ct, depth])[None]).float(),
        torch.from_numpy(np.argwhere(tumor) * SPACING_MM).float(),
        torch.from_numpy(np.argwhere(tissue)[::13] * SPACING_MM).float(),
        torch.from_numpy(-depth[tissue][::13]).float(),
        float(np.median(suv[tissue])),
    )
