"""Prediction of the compartments from aligned scans, and postprocessing of the labels."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import SimpleITK as sitk

from oncoslice.core.progress import Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.glioma.cavity import find_false_cavities
from oncoslice.glioma.compartments import (
    CAVITY,
    CAVITY_LABEL,
    COMPARTMENTS,
    CORE_LABEL,
    ENHANCING_LABEL,
    FLAIR,
    FLAIR_LABEL,
)
from oncoslice.glioma.enhancement import EnhancementMap
from oncoslice.glioma.model_selection import bind_inputs, convert_model_labels
from oncoslice.glioma.registration import StudyRegistration
from oncoslice.glioma.request import Stage
from oncoslice.imaging.connected_components import label_components, remove_small_components
from oncoslice.imaging.geometry import from_array, get_bounding_box, resample
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.inference.options import InferenceOptions
from oncoslice.inference.predictor import Prediction, segment_images
from oncoslice.models.model import Model
from oncoslice.models.requirements import infer_brain_requirements

MIN_COMPONENT_ML = 0.02
"""Helland et al. remove components of fewer than 20 voxels of 1 mm."""
MIN_SOLID_ML, MIN_ESTIMATED_LESION_ML = 0.5, 5.0
"""Without a FLAIR or T2, a lesion that does not enhance needs this solid or this total volume."""
RELABELED_PROBABILITY = 0.6
"""Between the levels of `uncertainty`, so a volume's range spans both readings of a relabeled cavity."""
SECOND_PASS_WEIGHT = 0.8
"""The probability of tumor in an enhancing voxel of which only the second pass is certain."""


@dataclass(frozen=True)
class GliomaPrediction:
    """A prediction on the working grid, with the label values of `SEGMENTS`."""

    segmentation: Segmentation
    inputs_used: list[str]
    settings: dict[str, Any]
    probabilities: dict[int, np.ndarray]
    """By label value. It is empty if the model provides none."""
    enhancement: EnhancementMap | None
    """The enhancement around the predicted lesion, after surgery."""

    @property
    def has_flair(self) -> bool:
        """Whether the model segmented the FLAIR hyperintensity from a scan that shows it."""
        return COMPARTMENTS[FLAIR] in self.segmentation.segments and bool(
            {"flair", "t2"} & {*self.inputs_used}
        )


def predict_compartments(
    model: Model,
    aligned: StudyRegistration,
    stage: Stage,
    options: InferenceOptions,
    progress: Progress,
    warnings: list[TaskWarning],
    with_enhancement: bool = True,
) -> GliomaPrediction:
    """Run a model and postprocess its labels.

    Args:
        model: A glioma model.
        aligned: The scans and the brain mask.
        stage: The stage of the study.
        options: The inference options.
        progress: Receives progress updates.
        warnings: Receives warnings.
        with_enhancement: Whether to compute the enhancement, and add the tumor that it confirms.

    Returns:
        The prediction.
    """
    card = model.card
    binding = bind_inputs(card, [*aligned.scans, *(["postop"] if stage == "postop" else [])])
    inputs_used = [name for name in aligned.scans if name in binding.values()]
    # In its post-operative mode, a network without a subtraction channel dismisses tumor along the cavity's
    # wall as a reactive rim. Its pre-operative mode finds that tumor, and also blood, which does not enhance.
    # Models that were fine-tuned from the superseded starter model have no subtraction channel.
    has_second_pass = {"postop", "t1"} <= {*binding.values()} and card.preprocessing.subtraction is None
    split = 0.5 if has_second_pass else 1
    prediction = _run_model(model, aligned, binding, options, progress.create_subrange(0, split))
    warnings += prediction.warnings
    segmentation, table = convert_model_labels(prediction.segmentation, card, stage, warnings)
    probabilities = _convert_probabilities(prediction, table)
    labels = sitk.GetArrayFromImage(segmentation.labels)
    is_labeled = labels > 0
    may_be_tumor = card.starter and "t1" not in aligned.scans
    masks = find_false_cavities(segmentation.labels, aligned.scans, aligned.brain, may_be_tumor)
    for label, mask in masks.items():
        labels[mask] = label
        if label:
            _set_probability(probabilities, label, mask, RELABELED_PROBABILITY)
    segments = tuple(s for s in segmentation.segments if stage == "postop" or s.value != CAVITY_LABEL)
    voxel_ml = float(np.prod(aligned.brain.GetSpacing())) / 1000
    _postprocess(labels, stage, {s.value for s in segments}, bool({"flair", "t2"} & {*inputs_used}), voxel_ml)
    is_removed = is_labeled & (labels == 0)
    for probability in probabilities.values():
        probability[is_removed] = 0
    has_site = with_enhancement and stage == "postop" and COMPARTMENTS[CAVITY] in segments
    enhancement = EnhancementMap(aligned.scans, aligned.brain, labels) if has_site else None
    if has_second_pass and enhancement and ENHANCING_LABEL in probabilities:
        binding = {key: name for key, name in binding.items() if name != "postop"}
        second = _run_model(model, aligned, binding, options, progress.create_subrange(split, 1))
        candidates = _convert_probabilities(second, table)[ENHANCING_LABEL]
        added = enhancement.confirm_tumor(candidates > 0.5)
        labels[added] = ENHANCING_LABEL
        combined = np.maximum(SECOND_PASS_WEIGHT * candidates[added], probabilities[ENHANCING_LABEL][added])
        _set_probability(probabilities, ENHANCING_LABEL, added, combined.clip(0.51, 1))
    segmentation = Segmentation(from_array(labels, segmentation.labels), segments)
    return GliomaPrediction(segmentation, inputs_used, prediction.settings, probabilities, enhancement)


def get_model_inputs(aligned: StudyRegistration, binding: dict[str, str]) -> dict[str, sitk.Image]:
    """Select the aligned image for each model input.

    Args:
        aligned: Registered scans and their brain mask.
        binding: Study input name by model input name. "brain" and "postop" are the brain mask.

    Returns:
        The images by model input name, masked to the brain unless "brain" is bound.
    """
    available = {**aligned.scans, "brain": aligned.brain, "postop": aligned.brain}
    images = {model_input: available[name] for model_input, name in binding.items()}
    if "brain" in binding.values():
        return images
    # A model without a brain mask input expects skull-stripped scans.
    return {name: sitk.Mask(image, aligned.brain) for name, image in images.items()}


def _run_model(
    model: Model,
    aligned: StudyRegistration,
    binding: dict[str, str],
    options: InferenceOptions,
    progress: Progress,
) -> Prediction:
    """Return the model's own labels and probabilities on the working grid."""
    requirements = infer_brain_requirements(model.card)
    if requirements is None or requirements.skull_stripped or {"brain", "postop"} & {*binding.values()}:
        return segment_images(model, get_model_inputs(aligned, binding), options, progress, True)
    images = {name: aligned.get_uncropped_scan(key) for name, key in binding.items()}  # Whole heads.
    prediction = segment_images(model, images, options, progress, keep_probabilities=True)
    labels = prediction.segmentation.labels

    def crop_to_brain(image: sitk.Image) -> sitk.Image:
        return sitk.Mask(resample(image, aligned.brain, labels=True), aligned.brain)

    probabilities = {
        value: sitk.GetArrayFromImage(crop_to_brain(from_array(array, labels)))
        for value, array in prediction.probabilities.items()
    }
    segmentation = Segmentation(crop_to_brain(labels), model.card.segments)
    return replace(prediction, segmentation=segmentation, probabilities=probabilities)


def _convert_probabilities(prediction: Prediction, table: np.ndarray) -> dict[int, np.ndarray]:
    """Return the probabilities by the label values of the lookup `table`."""
    converted: dict[int, np.ndarray] = {}
    for value, probability in prediction.probabilities.items():
        if label := int(table[value]):
            converted[label] = converted[label] + probability if label in converted else probability
    return converted


def _set_probability(
    probabilities: dict[int, np.ndarray], label: int, mask: np.ndarray, values: np.ndarray | float
) -> None:
    """Set the probability of `label` in `mask` to `values`, and rescale those of the other labels."""
    scale = (1 - values) / np.maximum(1 - probabilities[label][mask], 1e-6)
    for probability in probabilities.values():
        probability[mask] *= scale
    probabilities[label][mask] = values


def _postprocess(array: np.ndarray, stage: Stage, values: set[int], has_flair: bool, voxel_ml: float) -> None:
    """Remove small components, a pre-op cavity, and estimated FLAIR hyperintensity without a lesion."""
    if (box := get_bounding_box(array)) is None:
        return
    fallback = CORE_LABEL if stage == "preop" else FLAIR_LABEL
    fallback = fallback if fallback in values else 0
    labels, min_size = array[box], MIN_COMPONENT_ML / voxel_ml - 1e-3
    if stage == "preop":
        labels[labels == CAVITY_LABEL] = fallback
    labels *= remove_small_components(labels > 0, min_size)
    enhancing = labels == ENHANCING_LABEL
    labels[enhancing & ~remove_small_components(enhancing, min_size)] = fallback
    if not has_flair:
        components, sizes = label_components(labels > 0)
        solid_sizes = np.bincount(components[(labels > 0) & (labels != FLAIR_LABEL)], minlength=len(sizes))
        is_lesion = (solid_sizes * voxel_ml >= MIN_SOLID_ML) | (sizes * voxel_ml >= MIN_ESTIMATED_LESION_ML)
        is_lesion[components[labels == ENHANCING_LABEL]] = True
        labels *= is_lesion[components]
