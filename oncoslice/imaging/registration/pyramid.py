"""Downsamples, smooths and interpolates images for registration."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor
from torch.nn import functional

from oncoslice.imaging.geometry import Grid


def downsample(image: sitk.Image, spacing: float) -> sitk.Image:
    """Average `image` over blocks of voxels.

    Args:
        image: The image.
        spacing: The approximate maximum block width in mm.

    Returns:
        The float32 image.
    """
    axes = zip(image.GetSpacing(), image.GetSize(), strict=True)
    factors = [max(min(int(spacing / voxel_size + 0.3), size // 2), 1) for voxel_size, size in axes]
    return sitk.Cast(sitk.BinShrink(image, factors), sitk.sitkFloat32)


def smooth_volumes(volumes: Tensor, sigmas: np.ndarray | float) -> Tensor:
    """Apply a Gaussian filter by matrix products, which are faster than convolution on small volumes.

    Args:
        volumes: A tensor whose last three axes are smoothed.
        sigmas: The standard deviation in voxels, for all three axes or for each.

    Returns:
        The smoothed tensor.
    """
    for axis, sigma in zip((-3, -2, -1), np.broadcast_to(sigmas, 3), strict=True):
        if sigma > 0.3:
            indices = torch.arange(volumes.shape[axis], dtype=volumes.dtype)
            exponents = -0.5 * ((indices[:, None] - indices) / sigma) ** 2
            matrix = exponents.masked_fill(exponents < -12, -torch.inf).softmax(dim=1)
            if axis == -3:
                volumes = (matrix @ volumes.flatten(-2)).view(volumes.shape)
            else:
                volumes = matrix @ volumes if axis == -2 else volumes @ matrix.T
    return volumes


@dataclass(frozen=True)
class PyramidLevel:
    """An image at one resolution."""

    values: Tensor
    grid: Grid

    @classmethod
    def from_image(cls, image: sitk.Image, spacing: float) -> "PyramidLevel":
        """Smooth `image` to a resolution of `spacing` mm.

        Args:
            image: The image.
            spacing: The resolution in mm.

        Returns:
            The pyramid level.
        """
        downsampled = downsample(image, max(spacing / 2, 2.0))  # Larger blocks would alias the thin scalp.
        grid = Grid.from_image(downsampled)
        values = torch.from_numpy(sitk.GetArrayFromImage(downsampled))
        return cls(smooth_volumes(values, 0.5 * spacing / grid.spacing[::-1]), grid)

    def sample(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Interpolate the image at the points of patches.

        Args:
            points: A (patch, point, 3) tensor of LPS positions.

        Returns:
            The (patch, point) values, and whether each patch is entirely within the field of view.
        """
        to_index = torch.from_numpy(np.linalg.inv(self.grid.affine)).float()
        normalized = (2 * (points @ to_index[:3, :3].T + to_index[:3, 3]) + 1) / torch.tensor(
            self.grid.size
        ) - 1
        values = functional.grid_sample(
            self.values[None, None], normalized[None, None], padding_mode="border", align_corners=False
        )
        return values[0, 0, 0], normalized.detach().abs().amax(dim=(1, 2)) < 1
