"""Rigid registration across contrasts.

The metric is the squared correlation within small patches. It is invariant to bias fields and to the sign of
the contrast, and a structure in only one scan, such as a cavity, affects only its own patches.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from oncoslice.imaging.geometry import get_foreground_points
from oncoslice.imaging.registration.pyramid import PyramidLevel

PATCH_COUNTS = {6.0: 400, 3.5: 800, 2.0: 2000}
"""The number of patches of 3x3x3 points that are compared at each resolution in mm."""
FINEST_MM = min(PATCH_COUNTS)
SEARCH_DEGREES = 25.0
PATCH_OFFSETS = torch.tensor(list(itertools.product((-1.0, 0.0, 1.0), repeat=3)))


@dataclass(frozen=True)
class RigidResult:
    """A rigid alignment. `matrix` maps points of the fixed image to points of the moving image."""

    matrix: np.ndarray
    displacement_mm: float
    """The mean displacement within the region."""
    similarity: float
    """From 0 to 1: the similarity of fine detail after alignment."""
    coverage: float
    """The fraction of the region within the moving image's field of view."""

    @property
    def transform(self) -> sitk.Transform:
        """`matrix` as an ITK transform."""
        return sitk.AffineTransform(self.matrix[:3, :3].ravel().tolist(), self.matrix[:3, 3].tolist())


class RigidRegistration:
    """Aligns any number of images to `fixed`, by the voxels within the mask `region`."""

    def __init__(self, fixed: sitk.Image, region: sitk.Image) -> None:
        points = get_foreground_points(region)
        self._center = points.mean(axis=0)
        self._fixed = fixed
        rng = np.random.default_rng(0)
        self._centers = {
            spacing: torch.tensor(rng.choice(points, count) + rng.uniform(-1, 1, (count, 3))).float()
            for spacing, count in PATCH_COUNTS.items()
        }
        self._patches: dict[float, _Patches] = {}

    def refine(self, moving: sitk.Image) -> RigidResult:
        """Return the best alignment within a few mm of the position in the header of `moving`.

        Args:
            moving: The image to align.

        Returns:
            The registration result.
        """
        return self._optimize(moving, [np.eye(4)], [FINEST_MM])

    def search(self, moving: sitk.Image, center: np.ndarray) -> RigidResult:
        """Align an image from several initial rotations, coarse to fine.

        Args:
            moving: The image to align.
            center: The approximate position of the region's center in `moving`.

        Returns:
            The best alignment.
        """
        return self._optimize(moving, [np.eye(4), *self._list_starts(center)], list(PATCH_COUNTS))

    def compute_mirrored_similarity(self, moving: sitk.Image, result: RigidResult) -> float:
        """Estimate the similarity that another patient's scan would reach.

        A mirrored brain differs in its folding as another person's does, but has the same contrast and
        quality.

        Args:
            moving: The image to align.
            result: The alignment of `moving`.

        Returns:
            The similarity after aligning `moving` with left and right swapped.
        """
        mirror = np.diag([-1.0, 1, 1, 1])
        mirror[0, 3] = 2 * self._center[0]
        starts = [result.matrix @ mirror @ start for start in self._list_starts(self._center)]
        return self._optimize(moving, starts, list(PATCH_COUNTS)).similarity

    def _list_starts(self, center: np.ndarray) -> list[np.ndarray]:
        rotations = np.radians(SEARCH_DEGREES) * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
        return [_build_matrix(np.r_[center - self._center, rotation], self._center) for rotation in rotations]

    def _optimize(
        self, moving: sitk.Image, candidates: list[np.ndarray], spacings: list[float]
    ) -> RigidResult:
        # Coarse levels can mislead, so the first two starts are retried at each finer level.
        starts, candidates = candidates[:2], candidates[2:]
        for spacing in spacings:
            if spacing not in self._patches:
                fixed = PyramidLevel.from_image(self._fixed, spacing)
                self._patches[spacing] = _Patches(fixed, self._centers[spacing], spacing)
            patches, level = self._patches[spacing], PyramidLevel.from_image(moving, spacing)
            fits = sorted((patches.fit(level, start) for start in starts + candidates), key=lambda f: -f[0])
            candidates = [matrix for _, matrix in fits[: max(len(fits) // 4, 1)]]
        centers = self._centers[FINEST_MM]
        displacement = (_transform(candidates[0], centers) - centers).norm(dim=-1).mean().item()
        return RigidResult(candidates[0], displacement, *patches.compare(level, candidates[0]))


class _Patches:
    """The fixed image's patches at one resolution."""

    def __init__(self, level: PyramidLevel, centers: Tensor, spacing: float) -> None:
        self._spacing = spacing
        self._center = centers.mean(dim=0)
        self._points = centers[:, None] + 1.25 * spacing * PATCH_OFFSETS
        values, inside = level.sample(self._points)
        self._values, _ = _standardize(values, _estimate_noise_floor(level), inside)

    def fit(self, moving: PyramidLevel, matrix: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the best score and matrix. Noise shortens Gauss-Newton steps, so each has a line search."""
        floor = _estimate_noise_floor(moving)
        best_score = self._score(moving, floor, matrix)
        for _ in range(25):
            step, start, length = self._compute_step(moving, floor, matrix), matrix, 1.0
            while length <= 16:
                trial = start @ _build_matrix(length * step, self._center.numpy())
                if (score := self._score(moving, floor, trial)) <= best_score:
                    break
                best_score, matrix, length = score, trial, 2 * length
            probes = self._points[:50]
            if (_transform(matrix, probes) - _transform(start, probes)).norm(
                dim=-1
            ).mean() < 0.015 * self._spacing:
                break
        return best_score, matrix

    def compare(self, moving: PyramidLevel, matrix: np.ndarray) -> tuple[float, float]:
        """Return the similarity above that of a misalignment by 8 mm, and the coverage."""
        floor = _estimate_noise_floor(moving)
        shifts = 8 * np.vstack([np.eye(6)[:3], -np.eye(6)[:3]])
        chance = np.mean([self._score(moving, floor, matrix @ _build_matrix(s, np.zeros(3))) for s in shifts])
        values, inside = moving.sample(_transform(matrix, self._points))
        coverage = (inside & (values.std(dim=1) > 1e-3 * floor)).float().mean().item()
        return float((self._score(moving, floor, matrix) - chance) / max(coverage, 0.2)), coverage

    def _score(self, moving: PyramidLevel, floor: float, matrix: np.ndarray) -> float:
        values, inside = moving.sample(_transform(matrix, self._points))
        return (_standardize(values, floor, inside)[0] * self._values).sum(dim=1).square().mean().item()

    def _compute_step(self, moving: PyramidLevel, floor: float, matrix: np.ndarray) -> np.ndarray:
        with torch.enable_grad():
            points = self._points.clone().requires_grad_()
            values, inside = moving.sample(_transform(matrix, points))
            (gradient,) = torch.autograd.grad(values.sum(), points)
        values, scale = _standardize(values.detach(), floor, inside)
        jacobian = torch.cat([gradient, torch.linalg.cross(self._points - self._center, gradient)], dim=-1)
        jacobian = (jacobian - jacobian.mean(dim=1, keepdim=True)) * scale[..., None]
        jacobian = jacobian - values[..., None] * (values[..., None] * jacobian).sum(dim=1, keepdim=True)
        jacobian = (jacobian * (values * self._values).sum(dim=1)[:, None, None]).flatten(0, 1)
        normal, target = (jacobian.T @ jacobian).double(), (jacobian.T @ self._values.flatten()).double()
        return np.asarray(np.linalg.lstsq(normal.numpy(), target.numpy(), rcond=1e-9)[0])


def _estimate_noise_floor(level: PyramidLevel) -> float:
    """Return the standard deviation below which a patch counts as featureless."""
    return 0.02 * level.values[::2, ::2, ::2].std().item() + 1e-12


def _standardize(values: Tensor, floor: float, inside: Tensor) -> tuple[Tensor, Tensor]:
    """Return each patch with zero mean and nearly unit norm, and the scale factor that was applied."""
    values = values - values.mean(dim=1, keepdim=True)
    scale = (
        inside[:, None] / (values.square().sum(dim=1, keepdim=True) + len(PATCH_OFFSETS) * floor**2).sqrt()
    )
    return values * scale, scale


def _transform(matrix: np.ndarray, points: Tensor) -> Tensor:
    affine = torch.from_numpy(matrix).float()
    return points @ affine[:3, :3].T + affine[:3, 3]


def _build_matrix(parameters: np.ndarray, center: np.ndarray) -> np.ndarray:
    """Return the matrix of a translation in mm and a rotation vector in radians about `center`."""
    rotation = torch.matrix_exp(torch.tensor(np.cross(np.eye(3), parameters[3:]))).numpy()
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = rotation, parameters[:3] + center - rotation @ center
    return matrix
