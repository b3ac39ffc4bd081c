"""A small 2D network that recognizes the MRI sequence of a brain from its voxels.

`scripts/recipes/sequences.py` trains it.
"""

from functools import cache
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from safetensors.torch import load
from torch import Tensor, nn

from oncoslice.imaging.geometry import Grid, resample

CLASSES = ("t1ce", "t1", "flair", "t2", "other")
WEIGHTS_PATH = Path(__file__).with_name("sequence_network.safetensors")
SLICE_SIZE, PIXEL_MM = 96, 1.5
SLICES_PER_PLANE = 6
PLANES = (((0, 1, 2), 8.0), ((0, 2, 1), 11.0), ((1, 2, 0), 7.0))
"""Axis order and slice spacing in mm of the axial, coronal and sagittal stacks. They cross the center of
the brain, where the choroid plexus, deep veins and falx enhance in every patient."""
CONVOLUTIONS = ((1, 16, 4, 2), (16, 24, 3, 2), (24, 32, 3, 1), (32, 48, 3, 2))


class SequenceNetwork(nn.Module):
    """Maps normalized slices of shape (N, 1, H, W) to logits of `CLASSES`."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs, kernel, stride in CONVOLUTIONS:
            layers += [nn.Conv2d(inputs, outputs, kernel, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
        self.features = nn.Sequential(*layers)
        self.head = nn.Linear(2 * 48, len(CLASSES))

    def forward(self, slices: Tensor) -> Tensor:
        """Classify the sequence of each slice.

        Args:
            slices: Normalized slices of shape (N, 1, H, W).

        Returns:
            Logits of shape (N, len(CLASSES)).
        """
        features = self.features(slices).flatten(2)
        logits: Tensor = self.head(torch.cat([features.mean(dim=2), features.amax(dim=2)], dim=1))
        return logits


def create_slice_grids(brain: sitk.Image) -> list[Grid]:
    """Create the grids of the slices that the network classifies.

    Args:
        brain: Non-empty brain mask.

    Returns:
        One stack of slices for each of `PLANES`, centered on the centroid of `brain`.
    """
    indices = 4 * np.argwhere(sitk.GetArrayViewFromImage(brain)[::4, ::4, ::4])
    center = Grid.from_image(brain).to_points(indices.mean(axis=0)[::-1])
    size = (SLICE_SIZE, SLICE_SIZE, SLICES_PER_PLANE)
    grids = []
    for axes, slice_spacing in PLANES:
        affine = np.eye(4)
        affine[:3, :3] = np.eye(3)[:, axes] * (PIXEL_MM, PIXEL_MM, slice_spacing)
        affine[:3, 3] = center - affine[:3, :3] @ np.floor_divide(size, 2)
        grids.append(Grid(size, affine))
    return grids


def sample_slices(
    image: sitk.Image, grids: list[Grid], transform: sitk.Transform | None = None
) -> np.ndarray:
    """Interpolate an image on stacks of slices.

    Args:
        image: Scan or mask.
        grids: Result of `create_slice_grids`.
        transform: Transform from LPS points of `grids` to those of `image`, or `None` for the identity.

    Returns:
        All slices as one array of shape (N, H, W).
    """
    return np.concatenate([sitk.GetArrayFromImage(resample(image, grid, transform)) for grid in grids])


def normalize_slices(slices: np.ndarray, brain: np.ndarray) -> np.ndarray:
    """Map the 1st percentile within `brain` to -1 and the median to 0, whatever the scale and offset.

    Args:
        slices: Intensities of shape (N, H, W).
        brain: Boolean mask in the shape of `slices`.

    Returns:
        The float32 slices, clipped to [-1, 2.5]. Pixels outside `brain`, and constant regions that pad a
        partial scan, become -1.
    """
    constant = np.logical_and.reduce([slices == np.roll(slices, s, a) for s in (-1, 1) for a in (1, 2)])
    valid = brain & ~constant
    low, median = np.percentile(slices[valid], (1, 50)) if valid.any() else (0, 0)
    scaled = (slices - median) / (median - low or 1)
    return np.where(valid, scaled.clip(-1, 2.5), -1).astype(np.float32)


def score_sequences(scans: dict[str, sitk.Image], brain: sitk.Image) -> dict[str, dict[str, float]]:
    """Score how well each scan matches each of `CLASSES`.

    Args:
        scans: Scans by name, all registered to `brain`, on any grid.
        brain: The binary brain mask.

    Returns:
        For each name in `scans`, the mean logit of each class. Only differences are meaningful.
    """
    grids = create_slice_grids(brain)
    mask = sample_slices(brain, grids) > 0.5
    scores = {}
    for name, scan in scans.items():
        slices = normalize_slices(sample_slices(scan, grids), mask)
        with torch.inference_mode():
            logits = _load_network()(torch.from_numpy(slices)[:, None]).numpy()
        mean_logits = np.average(logits, axis=0, weights=(slices > -1).sum(axis=(1, 2)) + 1)
        scores[name] = dict(zip(CLASSES, mean_logits.tolist(), strict=True))
    return scores


@cache
def _load_network() -> SequenceNetwork:
    network = SequenceNetwork()
    network.load_state_dict(load(WEIGHTS_PATH.read_bytes()))
    return network.eval()
