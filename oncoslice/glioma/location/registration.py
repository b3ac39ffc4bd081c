"""Registration of a brain to the atlas with the bundled network."""

from functools import cache

import numpy as np
import SimpleITK as sitk
import torch
from safetensors.torch import load
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from oncoslice.glioma.intensities import normalize_brain
from oncoslice.glioma.location.atlas_map import (
    ATLAS_BRAIN_ML,
    ATLAS_CENTER,
    ATLAS_GRID,
    DISPLACEMENT_GRID,
    AtlasMap,
)
from oncoslice.glioma.location.network import WEIGHTS_PATH, AtlasNetwork
from oncoslice.glioma.scan_checks import find_brain_problem
from oncoslice.imaging.geometry import Grid, from_array, get_foreground_points, resample
from oncoslice.imaging.registration.pyramid import downsample, smooth_volumes

MAX_COARSE_STEPS, COARSE_TOLERANCE_DEGREES, FINE_STEPS, SYMMETRY_STEPS = 10, 2.0, 2, 4
VENTRICLE_PROBABILITY = 0.3
MAX_STRETCH, MAX_ROTATION = 1.28, np.radians(110)
"""A fit beyond these limits has failed. The stretch is that along any axis, at equal volumes."""
SKULL_BASE_POINTS = ((0, -5, -48), (0, -12, -42), (0, -25, -40))
"""Atlas points in the hollow below the frontal lobes. A phantom that fills it is not a brain."""


@torch.inference_mode()
def register_to_atlas(scan: sitk.Image, brain: sitk.Image) -> AtlasMap | None:
    """Map a brain to the atlas. Predictions are averaged with the mirror image's, so no side is favored.

    Args:
        scan: A T1-weighted scan, with or without contrast.
        brain: Its brain mask, on the same grid.

    Returns:
        The map, or `None` if the image is not a whole brain.
    """
    if find_brain_problem(brain):
        return None
    images = [_smooth_image(downsample(image, 2.0)) for image in (brain, normalize_brain(scan, brain))]
    points = get_foreground_points(images[0] > 0.5)
    scale = np.cbrt(1000 * ATLAS_BRAIN_ML / (len(points) * np.prod(images[0].GetSpacing())))
    rotation, centroid, network = Rotation.identity(), points.mean(axis=0), _load_network()
    for _ in range(MAX_COARSE_STEPS):
        axes = scale * rotation.as_matrix()
        affine = Grid.from_axes((), axes, ATLAS_CENTER - axes @ centroid).affine
        volumes = _sample_input(images, affine)
        update = _fit_affine(network.predict_coarse_field(network.encode(volumes)), volumes)
        step = Rotation.align_vectors(update[:3, :3].T, np.eye(3))[0]
        if step.magnitude() < np.radians(COARSE_TOLERANCE_DEGREES):
            break
        rotation = step * rotation
    for _ in range(FINE_STEPS):
        volumes = _sample_input(images, affine)
        affine = _fit_affine(network.predict_fields(network.encode(volumes))[0], volumes) @ affine
    for _ in range(SYMMETRY_STEPS):
        affine = _fit_symmetry(_sample_input(images, affine)[0]) @ affine
    volumes = _sample_input(images, affine)
    hollow = volumes[0, 0].numpy()[
        tuple(ATLAS_GRID.to_indices(SKULL_BASE_POINTS).round().astype(int).T[::-1])
    ]
    stretch = np.abs(np.log(np.linalg.svdvals(affine[:3, :3]) / scale)).max()
    if hollow.mean() > 0.5 or stretch > np.log(MAX_STRETCH) or rotation.magnitude() > MAX_ROTATION:
        return None
    displacements, logits = network.predict_fields(network.encode(volumes))
    probability = (logits[0].sigmoid() + logits[1].sigmoid().flip(-1)) / 2
    upsampled = functional.interpolate(probability[None, None], scale_factor=2, mode="trilinear")[0, 0]
    ventricles = (upsampled > VENTRICLE_PROBABILITY).numpy()
    displacement = functional.avg_pool3d(_average_mirrored(displacements), 2).numpy()
    # The symmetry determines the midline's plane better than the network, which adds only its curvature.
    tilt = (_fit_affine(displacements, volumes) - np.eye(4))[0]
    points = DISPLACEMENT_GRID.to_points(np.moveaxis(np.indices(displacement.shape[1:])[::-1], 0, -1))
    displacement[0] -= points[..., 1:] @ tilt[1:3] + tilt[3]
    return AtlasMap(affine, displacement.round().astype(np.int8), ventricles)


def _smooth_image(image: sitk.Image) -> sitk.Image:
    sigmas = 1.1 / np.array(image.GetSpacing()[::-1])
    return from_array(smooth_volumes(torch.from_numpy(sitk.GetArrayFromImage(image)), sigmas).numpy(), image)


def _sample_input(images: list[sitk.Image], affine: np.ndarray) -> Tensor:
    """Return the network's input and its mirror image."""
    inverse = np.linalg.inv(affine)
    transform = sitk.AffineTransform(inverse[:3, :3].ravel().tolist(), inverse[:3, 3].tolist())
    arrays = np.stack([sitk.GetArrayFromImage(resample(image, ATLAS_GRID, transform)) for image in images])
    return torch.from_numpy(np.stack([arrays, arrays[..., ::-1]]))


def _average_mirrored(displacements: Tensor) -> Tensor:
    return (displacements[0] + torch.tensor([-1, 1, 1]).view(3, 1, 1, 1) * displacements[1].flip(-1)) / 2


def _fit_affine(displacements: Tensor, volumes: Tensor) -> np.ndarray:
    """Return the affine map that best explains the displacement in the brain."""
    factor = volumes.shape[-1] // displacements.shape[-1]
    inside = functional.avg_pool3d(volumes[0, :1], factor)[0].numpy() > 0.5
    points = ATLAS_GRID.to_points(factor * np.argwhere(inside)[:, ::-1] + (factor - 1) / 2)
    design = np.column_stack([points, np.ones(len(points))])
    solution = np.linalg.lstsq(design, _average_mirrored(displacements).numpy()[:, inside].T)[0]
    return np.eye(4) + np.vstack([solution.T, np.zeros(4)])


def _fit_symmetry(volumes: Tensor) -> np.ndarray:
    """Return a Gauss-Newton step of the lateral shift, yaw and roll that make the input most symmetric."""
    values = smooth_volumes(volumes[0] + volumes[1].clamp(-1, 0.5) / 2, 0.8).numpy()
    z, y, x = np.ix_(*(np.arange(length, dtype=np.float32) for length in values.shape))
    x, y, z = ((i - i.mean()) * ATLAS_GRID.spacing[0] for i in (x, y, z))
    dz, dy, dx = list(np.gradient((values + values[..., ::-1]) / 2, ATLAS_GRID.spacing[0]))
    jacobian = np.stack([dx, y * dx - x * dy, z * dx - x * dz]).reshape(3, -1)
    residual = (values - values[..., ::-1]).ravel() / 2
    weighted = jacobian / (1 + (residual / 0.1) ** 2)  # A lesion is an outlier.
    shift, yaw, roll = np.linalg.lstsq(weighted @ jacobian.T, weighted @ residual)[0]
    rotation = np.array([[1, yaw, roll], [-yaw, 1, 0], [-roll, 0, 1]])
    return Grid.from_axes((), rotation, ATLAS_CENTER - rotation @ ATLAS_CENTER + (shift, 0, 0)).affine


@cache
def _load_network() -> AtlasNetwork:
    network = AtlasNetwork()
    network.load_state_dict(load(WEIGHTS_PATH.read_bytes()))
    return network.eval()
