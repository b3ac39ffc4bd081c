"""Combination of Raidionics models that each segment one compartment."""

from collections.abc import Sequence
from dataclasses import replace

import SimpleITK as sitk

from oncoslice.core.errors import ModelError
from oncoslice.core.progress import Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.glioma.compartments import FLAIR_LABEL
from oncoslice.glioma.prediction import GliomaPrediction, predict_compartments
from oncoslice.glioma.registration import StudyRegistration
from oncoslice.glioma.request import Stage
from oncoslice.imaging.geometry import from_array
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.inference.options import InferenceOptions
from oncoslice.models.model import Model


def predict_combined(
    models: Sequence[Model],
    aligned: StudyRegistration,
    stage: Stage,
    options: InferenceOptions,
    progress: Progress,
    warnings: list[TaskWarning],
) -> GliomaPrediction:
    """Run one or more models and merge their labels.

    Where models disagree, the earlier one wins, except that any compartment overwrites FLAIR hyperintensity,
    whose models also outline what it encloses.

    Args:
        models: The main model, then those that add compartments.
        aligned: The scans and the brain mask.
        stage: The stage of the study.
        options: The inference options.
        progress: Receives progress updates.
        warnings: Receives warnings.

    Returns:
        The prediction. Its settings have the provenance of each added model.

    Raises:
        ModelError: If there are several models, and one is not from Raidionics or repeats a compartment.
    """
    meanings = [meaning for model in models for meaning in model.card.meanings]
    if models[1:] and (
        other := next((m for m in models if m.card.preprocessing.method != "raidionics"), None)
    ):
        raise ModelError(f"Only Raidionics models can be combined, and '{other.card.name}' is not one.")
    if repeated := next((meaning for meaning in meanings if meanings.count(meaning) > 1), None):
        raise ModelError(f"Several of the combined models segment '{repeated}'. Expected one for each.")
    count = len(models)
    merged, *others = (
        predict_compartments(
            model,
            aligned,
            stage,
            options,
            progress.create_subrange(i / count, (i + 1) / count),
            warnings,
            not i,
        )
        for i, model in enumerate(models)
    )
    for other_prediction in others:
        merged = _merge_predictions(merged, other_prediction)
    added = [model.card.get_provenance() for model in models[1:]]
    return replace(merged, settings=merged.settings | {"added_models": added}) if added else merged


def _merge_predictions(first: GliomaPrediction, second: GliomaPrediction) -> GliomaPrediction:
    labels = sitk.GetArrayFromImage(first.segmentation.labels)
    added = sitk.GetArrayViewFromImage(second.segmentation.labels)
    mask = (added != 0) & ((labels == 0) | (labels == FLAIR_LABEL))
    labels[mask] = added[mask]
    segments = sorted({*first.segmentation.segments, *second.segmentation.segments}, key=lambda s: s.value)
    segmentation = Segmentation(from_array(labels, first.segmentation.labels), tuple(segments))
    inputs_used = list(dict.fromkeys([*first.inputs_used, *second.inputs_used]))
    return replace(first, segmentation=segmentation, inputs_used=inputs_used)
