"""Evidence of a segmenter's accuracy on the target that needs no target labels.

A scan's agreement is the mean Dice score between its pseudo-label and the predictions for perturbed copies.
It falls if the predictions are unstable, or have components that the pseudo-label drops. A segmenter can
also be consistently wrong, so its score is the product of the agreement, the plausibility of the volumes
and of the positions, and the conspicuity. Only the last is low for self-trained labels in normal tissue.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from oncoslice.adaptation.conspicuity import AsymmetryMap
from oncoslice.adaptation.plan import AdaptationPlan
from oncoslice.adaptation.preprocessing import AdaptationData
from oncoslice.adaptation.prior import SUPPORT_SIGMAS, StructurePrior, measure_symmetry
from oncoslice.adaptation.pseudo_labels import Predictor
from oncoslice.evaluation.metrics import compute_dice

PERTURBATIONS = ((1.0, ()), (0.75, (2,)), (1.3, (0, 1)), (1.0, (0, 1, 2)))
"""The gamma and the mirrored axes of each copy."""
SYMMETRY_TOLERANCE = 0.1
SUFFICIENT_CONSPICUITY = 2.0
"""A structure is expected to be as conspicuous as in the source, up to this value."""

type ScanEvidence = dict[str, Any]
"""The stored form of one target scan's evidence: its `index`, whether it `is_guided` by a click or a
correction, and each structure's `agreement`, `volume_ml`, `symmetry`, `conspicuity` and `distance`
from the prior."""


@dataclass(frozen=True)
class Evidence:
    """The factors of a score, each from 0 to 1 and averaged over the structures."""

    agreement: float
    size: float
    position: float
    conspicuity: float

    @property
    def score(self) -> float:
        """The product of the factors. It ranks segmenters, and is not a Dice score."""
        return self.agreement * self.size * self.position * self.conspicuity


def assess_scan(plan: AdaptationPlan, data: AdaptationData, index: int, predict: Predictor) -> ScanEvidence:
    """Run a segmenter on perturbed copies of a target scan.

    Args:
        plan: Provides the labeling rules.
        data: The cached scans and the user's guidance.
        index: The index of the target scan.
        predict: The segmenter, without test-time augmentation.

    Returns:
        The evidence. For a corrected scan, the agreement is with the correction.
    """
    (image, _, body), spacing, views = data.target[index].read(), plan.sampling.spacing, []
    for gamma, candidate_axes in PERTURBATIONS:
        axes = tuple(axis for axis in candidate_axes if axis in plan.sampling.mirror_axes)
        perturbed = np.ascontiguousarray(np.flip(image, axes)) ** gamma * 0.5 ** (1 - gamma)
        views.append(np.flip(predict(perturbed), tuple(axis + 1 for axis in axes)))
    probabilities, guidance = np.mean(views, axis=0), data.get_guidance(index, spacing)
    if index in data.corrected:
        reference = data.corrected[index].read()[1]
    else:
        reference = plan.labeling.get_refined_labels(probabilities, image, guidance)
    own_labels = plan.labeling.get_raw_labels(probabilities)
    view_labels, rows = [plan.labeling.get_raw_labels(view) for view in views], []
    is_guided = index in data.corrected or index in data.clicks
    asymmetry = AsymmetryMap(image, body)
    for members, prior in zip(plan.structures.members, data.priors, strict=True):
        expected, mask, *masks = (
            np.isin(labels, np.add(members, 1)) for labels in (reference, own_labels, *view_labels)
        )
        components, count = ndimage.label(expected)
        centroids = np.reshape(ndimage.center_of_mass(expected, components, range(1, count + 1)), (-1, 3))
        distances = prior.compute_distances(centroids.T, image.shape, spacing)
        rows.append(
            {
                "agreement": np.mean([compute_dice(expected, item) for item in masks]) if count else 0.0,
                "volume_ml": np.count_nonzero(mask) * np.prod(spacing) / 1000,
                "symmetry": measure_symmetry(mask),
                "conspicuity": asymmetry.measure_conspicuity(mask),
                "distance": distances.min() if count and not is_guided else 0.0,
            }
        )
    columns = {key: [round(float(row[key]), 4) for row in rows] for key in rows[0]}
    return {"index": index, "is_guided": is_guided, **columns}


def summarize_evidence(scans: Sequence[ScanEvidence], priors: Sequence[StructurePrior]) -> Evidence:
    """Combine the evidence of scans. Those with a click or a correction have at least half of the weight.

    Args:
        scans: Results of `assess_scan`, at least one.
        priors: The source's statistics.

    Returns:
        The factors. Fewer scans get a wider tolerance for their median volume.
    """
    agreement, volumes, symmetry, distances = (
        np.array([scan[key] for scan in scans]) for key in ("agreement", "volume_ml", "symmetry", "distance")
    )
    is_guided = np.array([scan["is_guided"] for scan in scans])
    weights = np.where(is_guided, max((~is_guided).sum() / max(is_guided.sum(), 1), 1), 1)
    log_ratios = np.log(np.median(volumes, axis=0).clip(1e-6) / [prior.median_ml for prior in priors])
    tolerances = np.array([prior.log_volume_sigma for prior in priors]) / np.sqrt(len(scans))
    size = np.exp(-((np.abs(log_ratios) - tolerances).clip(0) ** 2) / 2)
    excess = symmetry.mean(axis=0) - [prior.symmetry for prior in priors] - SYMMETRY_TOLERANCE
    position = (1 - excess.clip(0)) * np.exp(-((distances - SUPPORT_SIGMAS).clip(0) ** 2) / 4).mean(axis=0)
    expected = np.minimum([prior.conspicuity for prior in priors], SUFFICIENT_CONSPICUITY)
    actual = np.median([scan["conspicuity"] for scan in scans], axis=0)
    conspicuity = 1 - (expected - actual).clip(0, 1)
    factors = np.average(agreement, 0, weights), size, position, conspicuity
    return Evidence(*(float(factor.mean()) for factor in factors))
