"""Simulation of an MRI acquisition: bias field, slice thickness, motion between sequences, and noise."""

import torch
from torch import Tensor

from recipes.mri.volume_generator import VolumeGenerator, apply_axis_matrices


def simulate_acquisition(images: Tensor, thickness: Tensor, shift: Tensor, noise: Tensor) -> Tensor:
    """Simulate an acquisition in a random plane, and interpolate it back to the original grid.

    Args:
        images: The anatomy. Each other argument has one value for each of its samples and channels.
        thickness: The slice thickness in voxels.
        shift: The maximum translation in voxels.
        noise: The standard deviation of the noise.

    Returns:
        Magnitude images with the shape of `images`.
    """
    generator, channels = VolumeGenerator.from_volumes(images), images.shape[1]
    bias = (
        generator.sample_field(generator.size / 1.6, channels) * generator.uniform(0, 1, channels) ** 2 * 0.22
    )
    images = images * bias.exp()
    sharpening = generator.uniform(0, 1.0, channels) * generator.bernoulli(0.4, channels)
    images = images + sharpening * (images - generator.blur(images, 0.8)) + noise * torch.randn_like(images)
    plane = generator.uniform(0, 1, channels)
    is_slice_axis = (plane < 0.7, (plane >= 0.7) & (plane < 0.85), plane >= 0.85)
    sigma = 0.2 + generator.uniform(0.1, 0.6, channels) * generator.bernoulli(0.25, channels)
    matrices = []
    for is_selected in is_slice_axis:
        offset = (shift * generator.uniform(-1, 1, channels))[..., 0]
        blur_matrix = generator.create_blur_matrix(torch.maximum(sigma, 0.45 * (shift > 0)), offset)
        matrices.append(
            torch.where(
                (is_selected & (thickness > 1))[..., 0],
                _create_slice_matrix(generator, thickness) @ blur_matrix,
                blur_matrix,
            )
        )
    return apply_axis_matrices(images, *matrices).abs()


def _create_slice_matrix(generator: VolumeGenerator, thickness: Tensor) -> Tensor:
    """Return the matrix that averages over each slice, and then interpolates linearly between slices."""
    channels, spacing = thickness.shape[1], thickness[..., 0]
    centers = (generator.get_axis_indices()[:, None] - generator.uniform(0, 1, channels)[..., 0]) * spacing
    distances = (centers - generator.get_axis_indices()).abs()
    profile = spacing * generator.uniform(0.2, 1.2, channels)[..., 0].clamp(max=1)  # Slices may have gaps.
    averaging = (-((2 * distances / profile.clamp(min=1)) ** 4)).softmax(dim=-1)
    return (1 - distances / spacing).clamp(min=0).mT @ averaging
