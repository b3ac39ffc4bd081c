"""Simulation of raw scans from preprocessed ones, for validation only."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from oncoslice.imaging.geometry import Grid, from_array, resample

LAYERS = (  # The outer limit in mm, and the intensity relative to the brain in T1ce, T1, FLAIR and T2.
    (2.0, (0.35, 0.3, 0.2, 2.0)),  # fluid
    (2.8, (1.2, 0.6, 0.6, 0.5)),  # dura
    (4.5, (0.1, 0.1, 0.1, 0.1)),  # bone
    (7.0, (1.1, 1.0, 0.8, 0.8)),  # marrow
    (9.0, (0.1, 0.1, 0.1, 0.1)),  # bone
    (13.0, (2.2, 2.1, 1.5, 1.6)),  # fat
    (15.0, (1.0, 0.8, 0.7, 0.6)),  # skin
)
MUSCLE = (0.85, 0.7, 0.6, 0.45)
LAYER_SEQUENCES = ("t1ce", "t1", "flair", "t2")


def add_head(scans: dict[str, sitk.Image], seed: int = 0) -> dict[str, sitk.Image]:
    """Add a skull, scalp and neck to skull-stripped 1 mm `scans` in LPS order."""
    rng = np.random.default_rng(seed)
    padded = {name: sitk.ConstantPad(scan, (20, 20, 50), (20, 20, 20)) for name, scan in scans.items()}
    brain = ndimage.binary_fill_holes(sitk.GetArrayFromImage(padded["t1ce"]) > 0)
    hull = ndimage.gaussian_filter(brain[::2, ::2, ::2].astype(np.float32), 1.5) > 0.4
    distance = 2 * ndimage.distance_transform_edt(~hull, return_distances=True).astype(np.float32) - 1
    distance = ndimage.zoom(distance, 2, order=1)[tuple(slice(n) for n in brain.shape)]
    center = np.argwhere(brain).mean(axis=0)
    z, y, x = (
        axis - m for axis, m in zip(np.ogrid[tuple(slice(n) for n in brain.shape)], center, strict=True)
    )
    neck = (np.hypot(y / 80, x / 62) < 1) & (z < -25) & (distance > 6)
    fat_noise = ndimage.gaussian_filter(rng.standard_normal(brain.shape, np.float32), 3)
    layer = np.searchsorted([limit for limit, _ in LAYERS], distance)
    heads = {}
    for name, scan in padded.items():
        column, array = LAYER_SEQUENCES.index(name), sitk.GetArrayFromImage(scan).astype(np.float32)
        intensities = np.array([*(values[column] for _, values in LAYERS), 0], np.float32)
        head = np.where(
            neck, np.where(fat_noise > fat_noise.std(), intensities[5], MUSCLE[column]), intensities[layer]
        )
        head = ndimage.gaussian_filter(head.astype(np.float32), 0.6)
        head = np.abs(head + 0.03 * rng.standard_normal(head.shape, np.float32)) * np.median(array[brain])
        heads[name] = from_array(np.where(brain, array, head), scan)
    return heads


def create_rigid_motion(image: sitk.Image, degrees: float, shift_mm: float, seed: int) -> sitk.Transform:
    """Return a rotation by `degrees` and a translation by `shift_mm`, in random directions."""
    axis, direction = (v / np.linalg.norm(v) for v in np.random.default_rng(seed).normal(size=(2, 3)))
    center = Grid.from_image(image).get_corners().mean(axis=0).tolist()
    return sitk.VersorRigid3DTransform(
        axis.tolist(), float(np.radians(degrees)), (shift_mm * direction).tolist(), center
    )


def simulate_rescan(image: sitk.Image, transform: sitk.Transform, thickness: int = 1) -> sitk.Image:
    """Return `image` after the motion `transform`, in axial slices of `thickness` voxels."""
    return sitk.BinShrink(resample(image, image, transform), (1, 1, thickness))
