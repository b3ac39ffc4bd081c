"""Pseudo-labels from a segmenter's probabilities, refined by uncertainty and intensity (Shin et al. 2023)."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy import ndimage
from scipy.special import entr, expit, logit

from oncoslice.adaptation.cache import IGNORE_INDEX
from oncoslice.adaptation.prior import StructurePrior
from oncoslice.core.progress import SILENT
from oncoslice.inference.options import InferenceOptions
from oncoslice.inference.plan import InferencePlan
from oncoslice.inference.sliding_window import TileScores, run_sliding_window
from oncoslice.models.model import Model

UNCERTAINTY_THRESHOLD = 0.3
"""-p ln p exceeds this for probabilities from 0.168 to 0.613."""
MIN_INTENSITY_RATIO, MAX_INTENSITY_RATIO = 0.6, 1.4
"""Relative to the mean intensity within the pseudo-label."""
IGNORE_PROBABILITY, IGNORE_DISTANCE = 0.3, 3
"""The loss ignores background voxels above this probability within this many voxels of a label."""
MAX_PREDICTED_LOGIT = 1.5
"""Limits how far a segmenter can move the outline of a click."""

type Predictor = Callable[[np.ndarray], np.ndarray]
"""Maps a preprocessed scan to the probability of each structure."""


@dataclass(frozen=True)
class Guidance:
    """What is known of a target scan besides a segmenter's prediction.

    Attributes:
        priors: The prior of each structure, or none.
        spacing: The scan's spacing in mm.
        clicks: By structure index, the clicked voxel and the result of `estimate_clicked_structure`.
    """

    priors: Sequence[StructurePrior] = ()
    spacing: Sequence[float] = (1.0, 1.0, 1.0)
    clicks: Mapping[int, tuple[tuple[int, ...], np.ndarray]] = field(default_factory=dict)

    def fuse_clicks(self, probabilities: np.ndarray, component_counts: Sequence[int]) -> np.ndarray:
        """Combine a prediction with the clicks.

        Args:
            probabilities: Array of shape (structure, z, y, x).
            component_counts: The usual number of connected components of each structure.

        Returns:
            A new array. A click's estimate is combined with a prediction that contains the click, and
            replaces any other.
        """
        fused = probabilities.copy()
        for index, (voxel, estimate) in self.clicks.items():
            probability = probabilities[index]
            logits = logit(probability).clip(-MAX_PREDICTED_LOGIT, MAX_PREDICTED_LOGIT)
            clicked = expit(logit(estimate) + logits) if probability[voxel] > 0.5 else estimate
            is_other_component = (estimate < 0.01) & (component_counts[index] > 1)
            fused[index] = np.where(is_other_component, probability, clicked)
        return fused

    def rank_components(self, index: int, components: np.ndarray, probability: np.ndarray) -> np.ndarray:
        """Order the connected components of one structure.

        Args:
            index: The structure's index.
            components: The component numbers.
            probability: The structure's probability.

        Returns:
            The numbers: the clicked component, then by confidence and, if there is one, by position prior.
        """
        mask = components > 0
        scores = np.bincount(components[mask], probability[mask] ** 4, 1).astype(float)
        if mask.any() and self.priors and self.priors[index].center_mm is not None:
            scores[1:] *= self.priors[index].compute_likelihoods(components, self.spacing)
        if index in self.clicks:
            scores[components[self.clicks[index][0]]] = np.inf
        return 1 + np.argsort(-scores[1:])


def create_predictor(
    model: Model, device: torch.device, precision: str, is_mirrored: bool = True
) -> Predictor:
    """Load a segmenter.

    Args:
        model: The segmenter.
        device: The device.
        precision: The requested precision.
        is_mirrored: Whether to use mirroring as test-time augmentation.

    Returns:
        The function that runs it on the network's grid.
    """
    options = InferenceOptions(precision=precision)  # type: ignore[arg-type]

    @torch.inference_mode()
    def predict(intensities: np.ndarray) -> np.ndarray:
        plan = InferencePlan.from_model(model, options, device, "best" if is_mirrored else "fast")
        tiling = plan.create_tiling(model.card, intensities.shape)
        slabs = run_sliding_window(
            TileScores(plan.predict, torch.from_numpy(intensities)[None], tiling), tiling, SILENT
        )
        logits = torch.cat([slab.to(torch.float32, copy=True) for slab in slabs], 1)
        return (logits.softmax(0)[1:] if model.card.outputs.kind == "softmax" else logits.sigmoid()).numpy()

    return predict


def compute_uncertainty(probabilities: np.ndarray) -> np.ndarray:
    """Compute the elementwise uncertainty of probabilities.

    Args:
        probabilities: Values p from 0 to 1.

    Returns:
        -p ln p, in the shape of `probabilities`.
    """
    return entr(probabilities)


def refine_mask(mask: np.ndarray, probability: np.ndarray, intensities: np.ndarray, mode: str) -> np.ndarray:
    """Refine the pseudo-label of one class at its uncertain voxels.

    Args:
        mask: The pseudo-label.
        probability: The probability of the class.
        intensities: The non-negative scan.
        mode: "sensitivity" adds voxels whose intensity is similar to the label's, and "specificity" removes
            the others. "both" and "none" are also valid.

    Returns:
        The refined mask.
    """
    if mode == "none" or not mask.any():
        return mask
    mean = intensities[mask].mean(dtype=np.float64)
    is_uncertain = compute_uncertainty(probability) > UNCERTAINTY_THRESHOLD
    is_similar = (intensities >= MIN_INTENSITY_RATIO * mean) & (intensities <= MAX_INTENSITY_RATIO * mean)
    mask = mask if mode == "specificity" else mask | (is_uncertain & is_similar)
    return mask if mode == "sensitivity" else mask & (is_similar | ~is_uncertain)


def count_large_components(mask: np.ndarray) -> int:
    """Count the large connected components of a mask.

    Args:
        mask: Binary array.

    Returns:
        The number of components with at least a fifth of the largest one's size.
    """
    sizes = np.bincount(ndimage.label(mask)[0].ravel())[1:]
    return int(np.count_nonzero(sizes >= sizes.max(initial=0) / 5))


@dataclass(frozen=True)
class PseudoLabeler:
    """Converts (structure, z, y, x) probabilities to class indices. The field names are stored keys.

    Attributes:
        exclusive: Whether the structures are disjoint rather than nested.
        refinement: The mode of `refine_mask` for each structure.
        pieces: For each structure, the number of most confident connected components to keep.
    """

    exclusive: bool
    refinement: list[str]
    pieces: list[int]

    def get_version(self, corrections_digest: str) -> str:
        """Return a value that changes when a student would get other labels from the same teacher.

        Args:
            corrections_digest: Result of `hash_corrections`.

        Returns:
            A checksum of the labeling settings, followed by `corrections_digest`.
        """
        # Records and checkpoint names store the checksum, so this text must not change.
        text = f"Labeling(exclusive={self.exclusive}, refinement={self.refinement}, pieces={self.pieces})"
        return f"{zlib.crc32(text.encode()):x}{corrections_digest}"

    def get_raw_labels(self, probabilities: np.ndarray) -> np.ndarray:
        """Convert probabilities to class indices without refinement.

        Args:
            probabilities: Array of shape (structure, z, y, x), without a background channel.

        Returns:
            The (z, y, x) class indices, with 0 for background.
        """
        if not self.exclusive:
            return self._merge_masks(list(probabilities > 0.5), probabilities)
        background = 1 - probabilities.sum(axis=0, keepdims=True)
        return np.concatenate([background, probabilities]).argmax(axis=0).astype(np.uint8)

    def get_refined_labels(
        self, probabilities: np.ndarray, intensities: np.ndarray, guidance: Guidance
    ) -> np.ndarray:
        """Select the most confident components of each structure, and refine them with the scan.

        Args:
            probabilities: Array of shape (structure, z, y, x), without a background channel.
            intensities: The (z, y, x) scan on the same grid.
            guidance: The priors and the clicks.

        Returns:
            The (z, y, x) class indices, with 0 for background.
        """
        probabilities = guidance.fuse_clicks(probabilities, self.pieces)
        raw_labels, masks = self.get_raw_labels(probabilities), []
        for index, probability in enumerate(probabilities):
            mask = raw_labels == index + 1 if self.exclusive else probability > 0.5
            components = ndimage.label(mask)[0]
            numbers = guidance.rank_components(index, components, probability)
            mask = np.isin(components, numbers[: self.pieces[index]])
            refined = refine_mask(mask, probability, intensities, self.refinement[index])
            masks.append(ndimage.binary_propagation(mask & refined, mask=refined))
        return self._merge_masks(masks, probabilities)

    def get_training_labels(
        self, probabilities: np.ndarray, intensities: np.ndarray, guidance: Guidance
    ) -> np.ndarray:
        """Compute the pseudo-labels on which a student is trained.

        Args:
            probabilities: Array of shape (structure, z, y, x), without a background channel.
            intensities: The (z, y, x) scan on the same grid.
            guidance: The priors and the clicks.

        Returns:
            The refined labels, with `IGNORE_INDEX` at ambiguous voxels next to them.
        """
        labels = self.get_refined_labels(probabilities, intensities, guidance)
        is_adjacent = ndimage.binary_dilation(labels > 0, iterations=IGNORE_DISTANCE) & (labels == 0)
        labels[is_adjacent & (probabilities.max(axis=0) > IGNORE_PROBABILITY)] = IGNORE_INDEX
        return labels

    def _merge_masks(self, masks: Sequence[np.ndarray], probabilities: np.ndarray) -> np.ndarray:
        """Assign a voxel of several masks to the most probable or, if they are nested, the innermost."""
        labels, best = np.zeros(masks[0].shape, np.uint8), np.zeros_like(probabilities[0])
        for index, (mask, probability) in enumerate(zip(masks, probabilities, strict=True)):
            mask = mask & (probability > best) if self.exclusive else mask
            labels[mask], best[mask] = index + 1, probability[mask]
        return labels
