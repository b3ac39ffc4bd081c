"""Inference of the correction network. This module imports torch."""

from collections.abc import Sequence
from functools import cache, reduce
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

from oncoslice.corrections.encoding import (
    FEATURE_COUNT,
    WINDOW_SIZE,
    build_channels,
    compute_features,
    create_interpolation_matrix,
)
from oncoslice.corrections.masks import rasterize_masks
from oncoslice.corrections.scans import GuideScans
from oncoslice.imaging.geometry import Grid
from oncoslice.inference.backends.pytorch import load_optimized_network
from oncoslice.models.model import read_model
from oncoslice.models.store import BUNDLED_DIRECTORY

MODEL_DIRECTORY = BUNDLED_DIRECTORY / "click-correction"
CENTER = WINDOW_SIZE // 2
PET_SPACINGS_MM, MR_SPACINGS_MM = (2.0, 4.0, 7.5), (1.0, 2.0, 3.8)
"""The voxel sizes of the concentric windows, whose predictions are averaged."""
TAPER_VOXELS = 6
"""A window's weight falls to zero over this distance from its faces."""


@cache
def load_networks(model_directory: Path) -> tuple[torch.nn.Module, ...]:
    """Load the folds of a correction model, once for each process.

    Args:
        model_directory: The model's directory.

    Returns:
        The networks, on the CPU.

    Raises:
        ModelError: The model's files are corrupt.
    """
    model = read_model(model_directory)
    return tuple(load_optimized_network(model, fold) for fold in range(len(model.weights)))


def preload_model() -> None:
    """Load the bundled model, so that the first click is fast."""
    load_networks(MODEL_DIRECTORY)


class ErrorPrediction:
    """The network's estimate of the error around one click.

    Args:
        scans: The scans.
        outline: The masks whose union is the current outline.
        grid: The segmentation's grid, whose axes the windows share.
        clicks: The LPS point and the sign of each click, 1 to add and -1 to remove. The last is the new one.
        model_directory: The model's directory.
    """

    def __init__(
        self,
        scans: GuideScans,
        outline: Sequence[sitk.Image | None],
        grid: Grid,
        clicks: Sequence[tuple[np.ndarray, int]],
        model_directory: Path,
    ) -> None:
        self._scans, (self._point, self._sign) = scans, clicks[-1]
        self._spacings = PET_SPACINGS_MM if scans.appearance == "uptake" else MR_SPACINGS_MM
        self.radius_mm = (CENTER - 1) * self._spacings[-1]
        """The distance from the click, along each axis, within which there is a prediction."""
        channels = []
        for spacing in self._spacings:
            axes = grid.direction * spacing
            window = Grid.from_axes((WINDOW_SIZE,) * 3, axes, self._point - CENTER * axes.sum(axis=1))
            intensities, mask = scans.sample_intensities(window), rasterize_masks(outline, window)
            indices = [(window.to_indices(point)[::-1].round(), sign) for point, sign in clicks]
            channels.append(build_channels(scans.appearance, intensities, mask, spacing, indices))
        is_changeable = channels[0][FEATURE_COUNT] > 0
        distances = np.linalg.norm(np.argwhere(~is_changeable) - CENTER, axis=1)
        self.depth_fraction = float(distances.min(initial=CENTER) / CENTER)
        """The click's distance from the outline's boundary, from 0 to 1 at the finest window's radius."""
        self._clicked_intensities = intensities[:, CENTER, CENTER, CENTER]
        batch = torch.from_numpy(np.stack(channels)).contiguous(memory_format=torch.channels_last_3d)
        networks = load_networks(model_directory)
        outputs = [network(batch.flip(dims)).flip(dims) for network in networks for dims in ((), (2, 3, 4))]
        self._coefficients = torch.stack(outputs).mean(dim=0).numpy()

    def compute_logits(self, grid: Grid) -> np.ndarray:
        """Evaluate the prediction.

        Args:
            grid: A crop of the segmentation's grid, within `radius_mm` of the click.

        Returns:
            For each voxel, the logit that it is wrong in the same way as the clicked one.
        """
        center = grid.to_indices(self._point)
        offsets_mm = [(np.arange(grid.size[a]) - center[a]) * grid.spacing[a] for a in (2, 1, 0)]
        coefficients, total_weight = np.float32(0), np.float32(1e-12)
        for spacing, maps in zip(self._spacings, self._coefficients, strict=True):
            positions = [offsets / spacing for offsets in offsets_mm]
            weights = [((CENTER - np.abs(p)) / TAPER_VOXELS).clip(0, 1).astype(np.float32) for p in positions]
            for position, weight in zip(positions, weights, strict=True):
                matrix = create_interpolation_matrix(position + CENTER) * weight[:, None]
                maps = np.tensordot(maps, matrix, (1, 1))
            coefficients, total_weight = (
                coefficients + maps,
                total_weight + reduce(np.multiply.outer, weights),
            )
        features = compute_features(
            self._scans.sample_intensities(grid), self._clicked_intensities, self._sign
        )
        return np.asarray(np.einsum("czyx,czyx->zyx", coefficients, features) / total_weight)
