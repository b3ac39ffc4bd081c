"""Random values, noise fields and shapes for a batch of cubic patches, on the training device."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


def apply_axis_matrices(volumes: Tensor, z: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Multiply each axis by a matrix of shape (sample or 1, channel or 1, new length, old length)."""
    depth, height = volumes.shape[2:4]
    volumes = (volumes.flatten(2, 3) @ x.mT).unflatten(2, (depth, height))
    volumes = y[:, :, None] @ volumes
    return (z @ volumes.flatten(3)).unflatten(3, volumes.shape[3:])


def sample_volumes(volumes: Tensor, points: Tensor) -> Tensor:
    """Interpolate linearly at `points`, whose channels are (z, y, x) voxel coordinates."""
    grid = [points[:, axis] * (2 / (volumes.shape[2 + axis] - 1)) - 1 for axis in (2, 1, 0)]
    return functional.grid_sample(volumes, torch.stack(grid, dim=-1), align_corners=True)


def apply_ramp(distance: Tensor, width: Tensor | float = 1.0) -> Tensor:
    """Return 0 where `distance` is negative and 1 where it is positive, with a linear ramp of `width`."""
    return (distance / width + 0.5).clamp(0, 1)


@dataclass(frozen=True)
class VolumeGenerator:
    """A random generator that draws an independent value for each sample. Lengths are in voxels.

    As in NumPy, the methods that draw scalars are named after their distribution.
    """

    batch_size: int
    size: int
    device: torch.device

    @classmethod
    def from_volumes(cls, volumes: Tensor) -> "VolumeGenerator":
        """Return a generator with the batch size, patch size and device of `volumes`."""
        return cls(len(volumes), volumes.shape[-1], volumes.device)

    def uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        """Draw from a uniform distribution, with shape (sample, channel, 1, 1, 1)."""
        return torch.empty(self.batch_size, channels, 1, 1, 1, device=self.device).uniform_(low, high)

    def log_uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        """Draw from a log-uniform distribution."""
        return self.uniform(math.log(low), math.log(high), channels).exp()

    def bernoulli(self, probability: float, channels: int = 1) -> Tensor:
        """Draw 1 with `probability`, and 0 otherwise."""
        return (self.uniform(0, 1, channels) < probability).float()

    def uniform_by_channel(self, *ranges: tuple[float, float]) -> Tensor:
        """Draw one channel from each of `ranges`."""
        return torch.cat([self.uniform(*limits) for limits in ranges], dim=1)

    def sample_direction(self) -> Tensor:
        """Return a random unit vector along the channel axis."""
        return functional.normalize(torch.randn(self.batch_size, 3, 1, 1, 1, device=self.device), dim=1)

    def get_axis_indices(self) -> Tensor:
        """Return the voxel indices of one axis, as floats."""
        return torch.arange(self.size, device=self.device, dtype=torch.float32)

    def get_coordinates(self) -> Tensor:
        """Return the (z, y, x) coordinates of each voxel, along the channel axis."""
        return torch.stack(torch.meshgrid([self.get_axis_indices()] * 3, indexing="ij"))[None]

    def sample_field(self, length: float, channels: int = 1) -> Tensor:
        """Return smooth noise with unit variance and a correlation length of about `length`."""
        knots = torch.arange(-length, self.size + length, length, device=self.device)
        basis = functional.normalize((-(((self.get_axis_indices()[:, None] - knots) / length) ** 2)).exp())[
            None, None
        ]
        noise = torch.randn(self.batch_size, channels, *[len(knots)] * 3, device=self.device)
        return apply_axis_matrices(noise, basis, basis, basis)

    def create_blur_matrix(self, sigma: Tensor, shift: Tensor | float = 0.0) -> Tensor:
        """Return the matrix that applies a Gaussian blur and `shift` to one axis."""
        offsets = self.get_axis_indices()[:, None] - self.get_axis_indices() + shift
        return (-0.5 * (offsets / sigma[..., 0]) ** 2).softmax(dim=-1)

    def blur(self, volumes: Tensor, sigma: Tensor | float) -> Tensor:
        """Apply an isotropic Gaussian blur to `volumes`."""
        matrix = self.create_blur_matrix(sigma * torch.ones(1, 1, 1, 1, 1, device=self.device))
        return apply_axis_matrices(volumes, matrix, matrix, matrix)

    def estimate_depth(self, mask: Tensor, sigma: float) -> Tensor:
        """Approximate the signed distance to the surface of `mask`: positive inside, at most 3.7 `sigma`."""
        return sigma * math.sqrt(2) * torch.erfinv(2 * self.blur(mask, sigma).clamp(1e-4, 1 - 1e-4) - 1)

    def sample_point(self, weights: Tensor) -> Tensor:
        """Return the coordinates of a random voxel among those with the highest `weights`."""
        index = (weights + 0.1 * torch.rand_like(weights)).flatten(1).argmax(dim=1)
        voxel = [index // self.size**2, index // self.size % self.size, index % self.size]
        return torch.stack(voxel, dim=1).float()[..., None, None, None]

    def sample_ellipsoid(self, center: Tensor, radius: Tensor) -> Tensor:
        """Return the approximate signed distance to a random ellipsoid, positive inside."""
        offsets = (self.get_coordinates() - center) * self.uniform(0.7, 1.4, 3)
        return radius - offsets.square().sum(dim=1, keepdim=True).sqrt()

    def sample_pose(self, degrees: float, scale: Tensor, warp: float) -> Tensor:
        """Return each voxel's offset from the center after a random rotation, scaling, warp and flip."""
        axis = (self.sample_direction() * self.uniform(0, degrees).deg2rad()).view(-1, 1, 3)
        skew = torch.linalg.cross(torch.eye(3, device=self.device)[None], axis)
        angle = axis.norm(dim=2, keepdim=True) + 1e-6
        rotation = torch.eye(3, device=self.device) + angle.sin() / angle * skew
        rotation = rotation + (1 - angle.cos()) / angle**2 * skew @ skew
        offsets = (
            self.get_coordinates() - self.size / 2 + warp * self.sample_field(self.size / 5, 3)
        ) * scale
        offsets[:, 2:] *= 1 - 2 * self.bernoulli(0.5)
        return (rotation @ offsets.flatten(2)).view(offsets.shape)
