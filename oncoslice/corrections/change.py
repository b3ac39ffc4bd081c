"""The voxels that one click changes: the network's prediction, limited by the guarantees of a click."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from oncoslice.corrections.clicks import Click
from oncoslice.corrections.masks import Masks, contains_point, create_cropped_mask, rasterize_masks
from oncoslice.corrections.scans import GuideScans
from oncoslice.imaging.connected_components import label_components
from oncoslice.imaging.geometry import Box, Grid

REMOVE_THRESHOLD = 1.0
PET_ADD_THRESHOLDS, MR_ADD_THRESHOLDS = (0.5, -1.8), (0.5, -3.2)
"""The logit thresholds for an add click at the outline's boundary, and for one that is far from it.

Where nothing is outlined yet, an improbable voxel still raises the expected Dice score.
"""
SMOOTHING_MM = 0.6
MIN_RADIUS_FRACTION = 0.03
"""Where the network predicts no error at the click, its logits are raised within this part of its radius."""


@dataclass(frozen=True)
class OutlineState:
    """A segmentation, and the history that the next click must preserve."""

    grid: Grid
    masks: Masks
    clicks: tuple[Click, ...] = ()
    """The earlier clicks, oldest first."""
    painted: sitk.Image | None = None
    """The voxels that the user painted or erased. A click changes only the component that it is in."""
    roi: Box | None = None
    """The region outside which nothing changes."""

    def snap_point(self, point: Sequence[float]) -> np.ndarray:
        """Return the center of the voxel that contains a point.

        Args:
            point: LPS coordinates in mm.

        Returns:
            LPS coordinates in mm.
        """
        return self.grid.to_points(
            self.grid.to_indices(point).round().clip(0, np.subtract(self.grid.size, 1))
        )


def find_change(
    scans: GuideScans,
    outline: Sequence[sitk.Image | None],
    state: OutlineState,
    click: Click,
    model_directory: Path | None = None,
) -> sitk.Image | None:
    """Find the voxels that a click adds to an outline or removes from it.

    They include the clicked voxel, are connected to it, and falsify no earlier click.

    Args:
        scans: The scans.
        outline: The masks whose union is the structure's current outline.
        state: The segmentation and its history.
        click: The new click, which is within `state.grid`.
        model_directory: A correction model other than the bundled one.

    Returns:
        A cropped mask, or `None` if the outline agrees with `click` already.
    """
    from oncoslice.corrections.network import MODEL_DIRECTORY, ErrorPrediction

    def is_true(item: Click) -> bool:
        return any(contains_point(mask, state.snap_point(item.point)) for mask in outline) == item.is_add

    if is_true(click):
        return None
    guides = [item for item in state.clicks if item.structure == click.structure and is_true(item)]
    other_structures = [
        c for c in state.clicks if c.structure != click.structure and c.is_add and click.is_add
    ]
    signed_points = [(state.snap_point(item.point), 1 if item.is_add else -1) for item in (*guides, click)]
    grid, point = state.grid, signed_points[-1][0]
    prediction = ErrorPrediction(scans, outline, grid, signed_points, model_directory or MODEL_DIRECTORY)
    add_thresholds = PET_ADD_THRESHOLDS if scans.appearance == "uptake" else MR_ADD_THRESHOLDS
    add_threshold = float(np.interp(prediction.depth_fraction, (0.25, 1), add_thresholds))
    threshold = add_threshold if click.is_add else REMOVE_THRESHOLD

    # The crop starts small, and grows on each side that the change reaches. Rows are starts and stops.
    center, radius = grid.to_indices(point).round()[::-1], prediction.radius_mm / grid.spacing[::-1]
    limits = np.clip([np.ceil(center - radius), np.floor(center + radius) + 1], 0, grid.size[::-1])
    extents = np.ceil(np.outer((-1, 1), radius / 4))
    while True:
        bounds = np.clip(center + extents + [[0], [1]], *limits).astype(int)
        crop = grid.crop([slice(start, stop) for start, stop in bounds.T.tolist()])
        logits = ndimage.gaussian_filter(
            prediction.compute_logits(crop), SMOOTHING_MM / crop.spacing[::-1], truncate=2
        )
        seed = _get_index(crop, point)
        distances = _compute_squared_distances(crop, point)
        deficit = max(threshold + 1.5 - float(logits[seed]), 0)
        logits += deficit / (1 + distances / (MIN_RADIUS_FRACTION * prediction.radius_mm) ** 2) ** 2
        change = (logits > threshold) & (rasterize_masks(outline, crop) != click.is_add)
        change &= ~_find_locked_voxels(state, crop, seed, change)
        change = _select_component(change, seed)
        for earlier in (state.snap_point(item.point) for item in (*guides, *other_structures)):
            if crop.contains(earlier) and change[_get_index(crop, earlier)]:
                change = _select_component(
                    change & (distances <= _compute_squared_distances(crop, earlier)), seed
                )
        is_reached = np.array([[change.take(end, axis).any() for axis in range(3)] for end in (0, -1)])
        if not (is_reached := is_reached & (bounds != limits)).any():
            return create_cropped_mask(change, crop)
        extents *= np.where(is_reached, 2, 1)


def _find_locked_voxels(
    state: OutlineState, crop: Grid, seed: tuple[int, ...], change: np.ndarray
) -> np.ndarray:
    """Return the painted voxels apart from the component at `seed`, and those of `change` outside the ROI."""
    locked = rasterize_masks([state.painted], crop)
    if locked[seed]:
        locked &= ~_select_component(locked, seed)
    if state.roi is not None:
        locked[change] |= ~state.roi.contains(crop.to_points(np.argwhere(change)[:, ::-1]))
        locked[seed] = False
    return locked


def _get_index(grid: Grid, point: np.ndarray) -> tuple[int, ...]:
    return tuple(grid.to_indices(point).round().astype(int)[::-1].tolist())


def _compute_squared_distances(grid: Grid, point: np.ndarray) -> np.ndarray:
    center = grid.to_indices(point)
    offsets = ((np.arange(grid.size[axis]) - center[axis]) * grid.spacing[axis] for axis in (2, 1, 0))
    z, y, x = np.ix_(*(np.square(offset, dtype=np.float32) for offset in offsets))
    return np.asarray(z + y + x)


def _select_component(mask: np.ndarray, seed: tuple[int, ...]) -> np.ndarray:
    components, _ = label_components(mask)
    return np.asarray(components == components[seed])
