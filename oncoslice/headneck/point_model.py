"""Inference of the point-guided network, and the input encoding that it shares with training.

The network sees a cubic window with a fixed voxel count. Each pass adapts the window's center and spacing
to the lesion that the previous pass predicted.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage
from torch import Tensor

from oncoslice.headneck.cropping import crop_around
from oncoslice.headneck.flags import FOLD_AGREEMENT_KEY
from oncoslice.headneck.point_prompts import SUBSTITUTE_METHOD_KEY
from oncoslice.headneck.request import METHOD_THRESHOLDS
from oncoslice.headneck.thresholds import segment_by_threshold
from oncoslice.imaging.connected_components import fill_holes, label_components
from oncoslice.imaging.geometry import Grid, from_array, resample
from oncoslice.inference.device import choose_device
from oncoslice.inference.options import InferenceOptions
from oncoslice.inference.plan import InferencePlan
from oncoslice.models.model import Model

WINDOW_SIZE = 48
FIRST_SPACING_MM = 4.0
"""The spacing of the first window, which is centered on the point."""
FINE_SPACING_MM = 2.0
"""The spacing of a second attempt, for a lesion that is too small for the first window."""
MAX_POINT_DISTANCE_MM = 8.0
"""The maximum distance from the point to the lesion."""
CT_WINDOW = 250.0
MIN_USABLE_AGREEMENT, MIN_MISSED_SUV = 0.5, 5.0
"""Below that Dice between the folds, a threshold outlines a point that reaches this SUV."""


def get_window_spacing(extent_mm: float) -> float:
    """Return the spacing at which a lesion spans about 60% of the window.

    Args:
        extent_mm: Extent of the lesion.

    Returns:
        The spacing in mm, clamped to [1.3, 8].
    """
    return min(max(1.6 * extent_mm / WINDOW_SIZE, 1.3), 8.0)


def build_input_channels(suv: Tensor, ct: Tensor, distance_mm: Tensor) -> Tensor:
    """Encode the network's input from tensors of shape (sample, 1, z, y, x).

    Args:
        suv: The PET in SUVbw.
        ct: The CT in Hounsfield units.
        distance_mm: The distance to the point.

    Returns:
        Four channels: log SUV, SUV relative to the peak near the point, the CT, and the proximity.
    """
    suv = suv.clamp(min=0)
    nearby_peak = (suv / (1 + (distance_mm / 15) ** 2)).amax((2, 3, 4), keepdim=True)
    return torch.cat(
        [
            (suv + 0.3).log(),
            (2 * suv / (nearby_peak + 0.2)).clamp(max=3.5) - 1,
            ct.clamp(-CT_WINDOW, CT_WINDOW) / 100,
            4 / (1 + distance_mm / 10),
        ],
        dim=1,
    )


@dataclass(frozen=True)
class _WindowPrediction:
    """The network's output for one window, and the connected component at the prompt."""

    grid: Grid
    logits: np.ndarray
    mask: np.ndarray
    fold_logits: list[np.ndarray]

    @property
    def points(self) -> np.ndarray:
        return self.grid.to_points(np.argwhere(self.mask)[:, ::-1])

    def get_next_window(self) -> Grid:
        minimum, maximum = self.points.min(axis=0), self.points.max(axis=0)
        is_truncated = any(self.mask.take(end, axis).any() for axis in range(3) for end in (0, -1))
        extent = ((maximum - minimum).max() + self.grid.spacing[0]) * (1.3 if is_truncated else 1)
        return _create_window((minimum + maximum) / 2, get_window_spacing(extent))

    def find_core(self) -> np.ndarray:
        """Return the central voxel of the region that is farthest from the lesion's surface."""
        depth = ndimage.distance_transform_edt(self.mask)
        indices = np.argwhere(depth >= 0.7 * depth.max())
        return self.grid.to_points(
            indices[np.square(indices - indices.mean(axis=0)).sum(axis=1).argmin()][::-1]
        )

    def compute_fold_agreement(self) -> float:
        """Return the mean Dice between the folds' own components that overlap `mask`.

        It is 0 for a prediction of one fold, which is final only if the ensemble found no lesion.
        """
        components = [label_components(logits > 0, fully_connected=False)[0] for logits in self.fold_logits]
        masks = [np.isin(labels, np.unique(labels[self.mask])) & (labels > 0) for labels in components]
        scores = [2 * (a & b).sum() / max(a.sum() + b.sum(), 1) for a, b in combinations(masks, 2)]
        return float(np.mean(scores)) if scores else 0.0

    def is_near(self, point: np.ndarray) -> bool:
        return bool(np.linalg.norm(self.points - point, axis=1).min() <= MAX_POINT_DISTANCE_MM)


def create_inference_plan(model: Model, options: InferenceOptions) -> InferencePlan:
    """Create the inference plan for a point-prompted model.

    Args:
        model: Model to run.
        options: Inference options. As the window is small, `auto` means the CPU and mirroring.

    Returns:
        The plan, with the device and the quality resolved.
    """
    device = choose_device("cpu" if options.device == "auto" else options.device)
    quality = "best" if options.quality == "auto" else options.quality
    return InferencePlan.from_model(model, options, device, quality)


def segment_at_point(
    plan: InferencePlan, pet: sitk.Image, ct: sitk.Image, point: np.ndarray
) -> sitk.Image | None:
    """Segment the lesion at a point.

    After the first passes, the lesion's core replaces the point, so the result hardly depends on its
    position. Only the last pass uses all folds and mirroring.

    Args:
        plan: The result of `create_inference_plan`.
        pet: The PET in SUVbw.
        ct: The CT after `downsample_ct`.
        point: A point in LPS.

    Returns:
        Logits that are positive in the lesion, or `None` if there is no lesion. With several folds, their
        metadata have `FOLD_AGREEMENT_KEY`. High uptake that the network misses gives a threshold's mask.
    """
    predict_full = partial(_predict_window, plan, pet, ct)
    predict_fast = partial(_predict_window, replace(plan, runners=plan.runners[:1], mirror_axes=()), pet, ct)
    current = predict_fast(_create_window(point, FIRST_SPACING_MM), point)
    current = current or predict_fast(_create_window(point, FINE_SPACING_MM), point)
    current = current and predict_fast(current.get_next_window(), point)
    if current is None:
        return _segment_missed_uptake(pet, point)
    for predict in (predict_fast, predict_fast, predict_full):
        refined = predict(current.get_next_window(), current.find_core())
        if refined is None or not refined.is_near(point):  # The mask moved to an adjacent structure.
            current = predict_full(current.get_next_window(), point) or current
            break
        current = refined
    agreement = current.compute_fold_agreement() if len(plan.runners) > 1 else None
    is_fragment = current.mask.sum() * current.grid.spacing.prod() < np.prod(pet.GetSpacing())
    is_missed = is_fragment or (agreement is not None and agreement < MIN_USABLE_AGREEMENT)
    if is_missed and (substitute := _segment_missed_uptake(pet, point)) is not None:
        return substitute
    mask, logits = current.mask, current.logits
    logits = np.where(mask == (logits > 0), logits, np.where(mask, 2, -2))
    outline = from_array(logits.astype(np.float32), current.grid)
    if agreement is not None:
        outline.SetMetaData(FOLD_AGREEMENT_KEY, f"{agreement:.3f}")
    return outline


def _segment_missed_uptake(pet: sitk.Image, point: np.ndarray) -> sitk.Image | None:
    """Threshold the uptake at a point where the network finds no lesion, if it reaches `MIN_MISSED_SUV`."""
    if sitk.GetArrayFromImage(crop_around(pet, point[None])).max() < MIN_MISSED_SUV:
        return None
    threshold = METHOD_THRESHOLDS["max41"]
    if (outline := segment_by_threshold(pet, point, threshold)) is not None:
        outline.SetMetaData(SUBSTITUTE_METHOD_KEY, str(threshold))
    return outline


def _create_window(center: np.ndarray, spacing: float) -> Grid:
    affine = np.diag([spacing, spacing, spacing, 1.0])
    affine[:3, 3] = center - spacing * (WINDOW_SIZE - 1) / 2
    return Grid((WINDOW_SIZE,) * 3, affine)


def _predict_window(
    plan: InferencePlan, pet: sitk.Image, ct: sitk.Image, grid: Grid, point: np.ndarray
) -> _WindowPrediction | None:
    offsets = [
        np.square(grid.affine[a, 3] + grid.spacing[a] * np.arange(WINDOW_SIZE) - point[a]) for a in (2, 1, 0)
    ]
    distance = np.sqrt(sum(np.ix_(*offsets)), dtype=np.float32)
    volumes = (*map(sitk.GetArrayFromImage, (resample(pet, grid), resample(ct, grid, fill=-1000))), distance)
    with torch.inference_mode():
        inputs = build_input_channels(*(torch.from_numpy(volume)[None, None] for volume in volumes))
        folds = [replace(plan, runners=(runner,)) for runner in plan.runners]
        fold_logits = [fold.predict(inputs)[0, 0].float().clone().numpy() for fold in folds]
    logits = np.mean(fold_logits, axis=0)
    components, _ = label_components(logits > 0, fully_connected=False)
    nearest = np.where(components > 0, distance, np.inf).argmin()
    if not components.flat[nearest] or distance.flat[nearest] > MAX_POINT_DISTANCE_MM:
        return None
    return _WindowPrediction(grid, logits, fill_holes(components == components.flat[nearest]), fold_logits)
