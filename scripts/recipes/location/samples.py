"""Random patients from one template: pose, warp, ventricle size, contrast, and lesions with mass effect."""

import numpy as np
import SimpleITK as sitk
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from oncoslice.glioma.location.atlas_map import ATLAS_CENTER, ATLAS_GRID
from oncoslice.imaging.geometry import Grid, resample

SHAPE = ATLAS_GRID.size[::-1]
SOURCE_GRID = Grid.from_points(ATLAS_GRID.get_corners(), 2.0)
POINTS = torch.tensor(
    ATLAS_GRID.to_points(np.moveaxis(np.indices(SHAPE)[::-1], 0, -1)) - ATLAS_CENTER
).float()
"""The position of each input voxel relative to `ATLAS_CENTER`, of shape (D, H, W, 3)."""


class PatientGenerator:
    """Generates network inputs with their targets."""

    def __init__(self, template: sitk.Image, ventricles: sitk.Image, rng: np.random.Generator) -> None:
        brain = sitk.BinaryFillhole(template > 0)
        depths = [sitk.SignedMaurerDistanceMap(mask, True, False, True) + 0.5 for mask in (brain, ventricles)]
        smoothed = sitk.SmoothingRecursiveGaussian(sitk.Maximum(template, 90) / 200, 0.9)
        channels = [resample(image, SOURCE_GRID, fill=-20) for image in (smoothed, *depths)]
        self._source = torch.tensor(np.stack([sitk.GetArrayFromImage(image) for image in channels]))[None]
        self._half_extent = torch.tensor(SOURCE_GRID.get_corners()[-1] - ATLAS_CENTER).float()
        self._rng = rng
        self._noise = {length: self._create_noise(length) for length in (1, 2, 4, 8, 16)}

    def generate_patient(self, max_degrees: float) -> tuple[Tensor, Tensor, Tensor]:
        """Return an input rotated up to `max_degrees`, its displacement to the atlas and its ventricles."""
        uniform = self._rng.uniform
        axis = self._rng.normal(size=3)
        rotation = Rotation.from_rotvec(axis / np.linalg.norm(axis) * uniform(0, max_degrees), degrees=True)
        variation = min(max_degrees / 20, 1)
        shape = np.diag(1 + self._rng.normal(0, 0.06 * variation, 3)) + self._rng.normal(0, 0.012, (3, 3))
        shift = self._rng.normal(0, 3 * variation, 3)
        pose = torch.tensor(np.column_stack([shape @ rotation.as_matrix(), shift])).float()
        points = POINTS @ pose[:, :3].T + pose[:, 3]
        for length, amplitude in ((16, 2.5), (8, 2.0), (4, 1.2)):
            points += uniform(0.3, 1) * amplitude * torch.stack([self._sample(length) for _ in range(3)], -1)

        center = torch.tensor(uniform(-1, 1, 3) * (52, 68, 48)).float()
        radius, offsets = uniform(3, 34), points - center
        distance = (offsets * torch.tensor(uniform(0.75, 1.3, 3)).float()).norm(dim=-1)
        push = uniform(-0.15, 0.55) * (-((distance / (1.7 * radius)) ** 2)).exp()
        # The skull stops the mass effect.
        points -= offsets * (push * (self._interpolate(points, slice(1, 2))[0] / 15).clamp(0, 1))[..., None]

        t1, brain_depth, ventricle_depth = self._interpolate(points, slice(3))
        folding = uniform(0, 0.2) * self._sample(1) * (1.2 - brain_depth / 25).clamp(0.1, 1)
        knots = np.array([uniform(-1.3, -0.6), uniform(-0.4, 0.05), uniform(0, 0.4)])
        t1 = t1 + folding
        scan = knots[0] + (knots[1] - knots[0]) * ((t1 - 0.45) / 0.4).clamp(0, 1)
        scan += (knots[2] - knots[1]) * ((t1 - 0.85) / 0.3).clamp(0, 1)
        # Enlarged ventricles widen most where they are wide already.
        mean_growth = uniform(-1.5, 2) if uniform() < 0.5 else uniform(0, 7)
        is_lateral = ((points[..., 2] + 12) / 16).clamp(0.25, 1)
        growth = mean_growth * is_lateral * (1 + 0.3 * self._sample(8))
        ventricles = _ramp(ventricle_depth + growth, 3.5)
        scan = torch.lerp(scan, torch.tensor(0.0), _ramp(ventricle_depth + 2, 3) * (growth < 0))
        scan = torch.lerp(scan, torch.tensor(knots[0]).float(), ventricles)
        has_vessels = (t1 < 0.75) | (brain_depth < 3) | (points[..., 0].abs() < 2) & (t1 < 0.9)
        scan += uniform(0, 2) * has_vessels * (self._sample(1) - uniform(0.5, 1.5)).clamp(0, 1)

        depth = radius - distance + 0.2 * radius * self._sample(4)
        edema = _ramp(depth + uniform(0, 18) * (1 + 0.5 * self._sample(4)), 6) * (1 - ventricles)
        scan = torch.lerp(scan, torch.tensor(uniform(-0.5, 0)), uniform() * edema)
        lesion = _ramp(depth, 3.5)
        scan = torch.lerp(scan, uniform(-0.8, 2) + 0.3 * self._sample(2), lesion)
        scan = torch.lerp(scan, torch.tensor(uniform(-1.1, 0.2)), _ramp(depth - uniform(1, 12), 3.5))

        margin = uniform(-4, 1.5) + uniform(0, 2) * self._sample(4)
        brain = _ramp(brain_depth + margin, 3.5) * _ramp(points[..., 2] + uniform(62, 95), 3.5)
        if uniform() < 0.15:  # Brain extraction may omit a cavity.
            brain *= 1 - lesion
        scan += uniform(0, 0.2) * self._sample(16) + uniform(0, 0.08) * self._sample(1)
        scan = (scan - scan[::3, ::3, ::3][brain[::3, ::3, ::3] > 0.5].median()) * uniform(0.7, 1.3)
        displacement = functional.avg_pool3d((points - POINTS).movedim(-1, 0), 2)
        return torch.stack([brain, brain * scan]), displacement, ventricles * (1 - lesion) * brain

    def _interpolate(self, points: Tensor, channels: slice) -> Tensor:
        grid = (points / self._half_extent)[None]
        return functional.grid_sample(self._source[:, channels], grid, "bilinear", "border", True)[0]

    def _create_noise(self, length: int) -> Tensor:
        """Return a large field of unit variance with features of `length` voxels, to crop samples from."""
        frequencies = np.meshgrid(
            *[np.fft.fftfreq(160)] * 2, np.fft.rfftfreq(160), indexing="ij", sparse=True
        )
        spectrum = np.exp(-5 * length**2 * sum(f**2 for f in frequencies))
        field = np.fft.irfftn(np.fft.rfftn(self._rng.normal(size=[160] * 3)) * spectrum)
        return torch.tensor(field / field.std()).float()

    def _sample(self, length: int) -> Tensor:
        starts = self._rng.integers(0, 100, 3)
        crop = self._noise[length][tuple(slice(s, s + n) for s, n in zip(starts, SHAPE, strict=True))]
        return crop * float(self._rng.choice([-1, 1]))


def _ramp(distance: Tensor, width: float) -> Tensor:
    return (distance / width + 0.5).clamp(0, 1)
