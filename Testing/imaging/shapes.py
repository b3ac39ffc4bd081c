"""A small segmentation with difficult contours: a ring, a component inside it, and an isolated voxel."""

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from oncoslice.imaging.geometry import Grid, from_array
from oncoslice.imaging.segment import Segment

SEGMENTS = (
    Segment.from_value(2, "Rim"),
    Segment.from_value(4, "N\u00e9crose"),
    Segment.from_value(7, "Empty"),
)
MODEL = {"name": "toy", "validated_on": "Two phantoms."}
to_array = sitk.GetArrayFromImage


def make_oblique_grid(*degrees):
    """Return a rotated grid. Its slices have an odd pixel count, so SEG frames are not byte-aligned."""
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * (0.9, 0.7, 2.5)
    affine[:3, 3] = (-31, 12, 44)
    return Grid((37, 43, 12), affine)


def make_labels(grid):
    k, j, i = np.indices(grid.size[::-1])
    radius = np.sqrt((i - 17) ** 2 + (j - 22) ** 2 + (3.2 * (k - 5)) ** 2)
    labels = np.select([radius < 3, radius < 8, radius < 13], [2, 4, 2]).astype(np.uint8)
    labels[-1, 0, 0] = 2
    return from_array(labels, grid)


def make_scan(grid):
    return from_array(np.random.default_rng(0).integers(0, 999, grid.size[::-1], np.int16), grid)


def compute_dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())
