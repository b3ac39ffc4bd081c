"""Deformable registration of two scans of one contrast: demons on locally normalized intensities."""

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor
from torch.nn import functional

from oncoslice.imaging.geometry import Grid, from_array, get_foreground_points, resample
from oncoslice.imaging.registration.pyramid import downsample, smooth_volumes

ITERATIONS = {8.0: 25, 4.0: 40, 2.0: 25}
"""The iteration count for each resolution in mm."""
MARGIN_MM = 12.0
UPDATE_SIGMA, FIELD_SIGMA, CONTRAST_SIGMA = 2.0, 0.6, 3.0
"""In voxels of each resolution."""


def register_deformable(
    fixed: sitk.Image,
    moving: sitk.Image,
    initial: sitk.Transform,
    region: sitk.Image,
    excluded: sitk.Image | None = None,
) -> sitk.Transform:
    """Register two scans of the same contrast with a displacement field.

    Args:
        fixed: The reference scan.
        moving: The scan to align.
        initial: The rigid transform to start from.
        region: A mask on `fixed` of the voxels that drive the registration.
        excluded: A mask on `moving` of tissue without a counterpart, such as a resected tumor. It follows the
            deformation of its surroundings instead of being collapsed.

    Returns:
        The transform from points of `fixed` to points of `moving`.
    """
    points = get_foreground_points(region)
    corners = np.array([points.min(axis=0) - MARGIN_MM, points.max(axis=0) + MARGIN_MM])
    field = torch.zeros(3, 2, 2, 2)
    grid = None
    for spacing, iterations in ITERATIONS.items():
        previous_grid, grid = grid, Grid.from_points(corners, spacing)
        weight = _to_tensor(downsample(region, spacing), grid)
        if excluded is not None:
            exclusion = smooth_volumes(_to_tensor(downsample(excluded, spacing), grid, initial), 1.0)
            weight = weight * (1 - (3 * exclusion).clamp(max=1))
        target = _normalize_contrast(_to_tensor(downsample(fixed, spacing), grid), weight)
        source = _normalize_contrast(_to_tensor(downsample(moving, spacing), grid, initial), weight)
        if previous_grid is None:
            field = torch.zeros(3, *target.shape)
        else:
            field = torch.stack([_to_tensor(from_array(f.numpy(), previous_grid), grid) for f in field])
        field = spacing * _run_demons(target, source, weight, field / spacing, iterations)
    assert grid is not None
    vectors = from_array(field.flip(0).permute(1, 2, 3, 0).double().contiguous().numpy(), grid)
    return sitk.CompositeTransform([initial, sitk.DisplacementFieldTransform(vectors)])


def _to_tensor(image: sitk.Image, grid: Grid, transform: sitk.Transform | None = None) -> Tensor:
    return torch.from_numpy(sitk.GetArrayFromImage(resample(image, grid, transform)))


def _normalize_contrast(volume: Tensor, weight: Tensor) -> Tensor:
    """Normalize each neighborhood to zero mean and unit variance, which removes bias fields and scale."""
    support = smooth_volumes(weight, CONTRAST_SIGMA) + 1e-3
    detail = volume - smooth_volumes(volume * weight, CONTRAST_SIGMA) / support
    variance = smooth_volumes(detail**2 * weight, CONTRAST_SIGMA) / support
    floor = 0.1 * (variance * weight).sum() / weight.sum() + 1e-12
    return (detail / (variance + floor).sqrt()).clamp(-4, 4)


def _run_demons(target: Tensor, source: Tensor, weight: Tensor, field: Tensor, iterations: int) -> Tensor:
    """Return the updated `field`, which contains (z, y, x) displacements in voxels."""
    voxels = torch.stack(torch.meshgrid(*(torch.arange(n).float() for n in target.shape), indexing="ij"))
    to_unit = 2 / (torch.tensor(target.shape).view(3, 1, 1, 1) - 1)
    target_gradient = torch.stack(torch.gradient(target))
    for _ in range(iterations):
        coordinates = ((voxels + field) * to_unit - 1).flip(0).permute(1, 2, 3, 0)
        warped = functional.grid_sample(source[None, None], coordinates[None], align_corners=True)[0, 0]
        difference = target - warped
        gradient = 0.5 * (target_gradient + torch.stack(torch.gradient(warped)))
        force = gradient * (weight * difference / (gradient.square().sum(dim=0) + difference**2 + 0.01))
        field = smooth_volumes(field + 2 * smooth_volumes(force, UPDATE_SIGMA), FIELD_SIGMA)
    return field
