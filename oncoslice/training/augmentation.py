"""Spatial and intensity augmentation of one patch. All randomness comes from the generator argument."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor

from oncoslice.inference.layout import MAX_SPACING_RATIO


def sample_pose(rng: Generator, spacing: np.ndarray, degrees: float, zoom: tuple[float, float]) -> np.ndarray:
    """Sample a rotation and scaling. Thick slices are transformed only within their plane.

    Args:
        rng: The source of randomness.
        spacing: The spacing in millimeters.
        degrees: The maximum rotation angle.
        zoom: The range of the log-uniform scale factor.

    Returns:
        The matrix from voxel offsets in the patch to voxel offsets in the scan.
    """
    axis = rng.normal(size=3)
    scale = np.exp(rng.uniform(*np.log(zoom))) * rng.uniform(0.92, 1.08, 3)
    if spacing.max() > MAX_SPACING_RATIO * spacing.min():
        axis, scale[spacing.argmax()] = np.eye(3)[spacing.argmax()], 1
    rotation = Rotation.from_rotvec(
        axis / np.linalg.norm(axis) * rng.uniform(-degrees, degrees), degrees=True
    )
    return rotation.as_matrix() * (scale * spacing) / spacing[:, None]


def extract_patch(
    channels: np.ndarray, labels: np.ndarray, center: np.ndarray, pose: np.ndarray, patch: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """Resample a patch by nearest neighbor, which is faster than interpolation and keeps labels exact.

    Args:
        channels: The (channel, z, y, x) intensities.
        labels: The (z, y, x) class indices.
        center: The index of the patch center.
        pose: A matrix from `sample_pose`.
        patch: The patch size.

    Returns:
        The float32 channels and the class indices of the patch.
    """
    z, y, x = (np.arange(size, dtype=np.float32) - size // 2 for size in patch)
    flat_indices = np.zeros(patch, np.int32)
    for row, start, length in zip(pose.astype(np.float32), center, labels.shape, strict=True):
        position = (row[0] * z + np.float32(start + 0.5))[:, None, None] + (row[1] * y[:, None] + row[2] * x)
        flat_indices *= length
        flat_indices += position.clip(0, length - 1, out=position).astype(np.int32)
    indices = flat_indices.astype(np.intp)
    values = np.empty((len(channels), *patch), channels.dtype)
    for source, target in zip(channels, values, strict=True):
        source.take(indices, out=target, mode="clip")
    return torch.from_numpy(values).float(), torch.from_numpy(labels.take(indices, mode="clip"))


def blend_lesion(image: Tensor, labels: Tensor, lesion: Tensor, lesion_labels: Tensor, gains: Tensor) -> None:
    """Blend another patient's lesion into the unlabeled tissue of a patch, in place.

    Args:
        image: The channels of the patch.
        labels: The class indices of the patch.
        lesion: The channels of the donor's patch.
        lesion_labels: The class indices of the donor's patch.
        gains: Multiplies each channel of `lesion`.
    """
    is_available = (image[0] != 0) & (lesion[0] != 0) & (labels == 0)
    weight = mask = (lesion_labels != 0).float()
    for axis in 0, 1, 2, 0, 1, 2:
        weight = smooth_along_axis(weight, axis)
    image.lerp_(lesion.mul_(gains), torch.maximum((2 * weight).clamp_(max=1), mask).mul_(is_available))
    labels += lesion_labels * is_available


def augment_intensities(rng: Generator, channel: Tensor, modality: str) -> None:
    """Vary contrast, brightness and noise in place. Zero voxels stay zero.

    Args:
        rng: The source of randomness.
        channel: The normalized (z, y, x) intensities.
        modality: CT and PET vary less. Other scans may also get a bias field and thicker slices.
    """
    is_tissue = channel != 0
    strength = 0.4 if modality in ("ct", "pet") else 1.0
    if strength == 1 and rng.random() < 0.15:
        axis = int(rng.integers(3))
        for _ in range(rng.integers(1, 4)):
            channel.copy_(smooth_along_axis(channel, axis))
    gain, offset = float(np.exp(strength * rng.uniform(-0.25, 0.25))), strength * rng.uniform(-0.12, 0.12)
    if strength == 1 and rng.random() < 0.4:
        ramps = (torch.linspace(-1, 1, size) for size in channel.shape)
        z, y, x = (ramp * rng.uniform(-0.06, 0.06) + ramp**2 * rng.uniform(-0.04, 0.04) for ramp in ramps)
        channel.addcmul_(
            channel + 2, z[:, None, None] + (y[:, None] + x)
        )  # No signal normalizes to about -2.
    channel.mul_(gain).add_(offset)
    if rng.random() < 0.2:
        channel.add_(sample_noise(channel, rng), alpha=rng.uniform(0, 0.15))
    channel.mul_(is_tissue)


def smooth_along_axis(volume: Tensor, axis: int) -> Tensor:
    """Average each voxel with its two neighbors along one axis, replicating the edges.

    Args:
        volume: Floating-point tensor, which is not modified.
        axis: Dimension of `volume` to smooth.

    Returns:
        A new tensor in the shape of `volume`.
    """
    total, length = volume.clone(), volume.shape[axis] - 1
    total.narrow(axis, 1, length).add_(volume.narrow(axis, 0, length))
    total.narrow(axis, 0, length).add_(volume.narrow(axis, 1, length))
    for end in 0, length:
        total.narrow(axis, end, 1).add_(volume.narrow(axis, end, 1))
    return total.div_(3)


def sample_noise(image: Tensor, rng: Generator) -> Tensor:
    """Draw Gaussian noise as a random slice of a cached array, for speed.

    Args:
        image: Tensor that determines the shape.
        rng: Generator for the offset of the slice.

    Returns:
        A view of the cache, which must not be modified.
    """
    count = image.numel()
    return _generate_noise(2 * count).narrow(0, int(rng.integers(count)), count).view_as(image)


@lru_cache(maxsize=1)
def _generate_noise(count: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).standard_normal(count, dtype=np.float32))
