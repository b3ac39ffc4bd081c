"""Selection of GlioSeg's model, and the mapping of its inputs and labels. Does not import torch."""

from collections.abc import Collection

import numpy as np
import SimpleITK as sitk

from oncoslice.core.errors import InputError, ModelError
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.sequence_classifier import get_input_name
from oncoslice.glioma.compartments import ENHANCING, SEGMENTS
from oncoslice.imaging.geometry import from_array
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.models.card import ModelCard
from oncoslice.models.catalog import CATALOG, CatalogEntry
from oncoslice.models.model import Model
from oncoslice.models.selection import ModelCriteria, list_candidates, select_model
from oncoslice.models.vocabulary import classify_label_name


def select_glioma_model(stage: str, input_names: Collection[str], source: str | None = None) -> Model:
    """Select the model for a run.

    Args:
        stage: "preop" or "postop".
        input_names: The available inputs.
        source: The name or path of the model that the user specified, if any.

    Returns:
        That model, or else the installed model that uses the most inputs. A starter model ranks last.

    Raises:
        InputError: If the specified model requires another input.
        ModelError: If the specified model does not segment gliomas, or no installed model is applicable.
    """
    if model := select_model(source, _create_criteria(stage, input_names)):
        return model
    raise ModelError(f"No installed model takes {', '.join(input_names)} at the stage '{stage}'.")


def suggest_catalog_model(stage: str, input_names: Collection[str]) -> CatalogEntry | None:
    """Suggest a published model if only a starter model is applicable.

    Args:
        stage: "preop" or "postop". Only "postop" has suggestions.
        input_names: Names of the available inputs.

    Returns:
        The applicable catalog entry with the most inputs, or `None` if there is no suggestion.
    """
    if any(not model.card.starter for model in list_candidates(_create_criteria(stage, input_names))):
        return None
    entries = [
        e for e in CATALOG if stage == "postop" and stage in e.stages and {*e.inputs} <= {*input_names}
    ]
    return max(entries, key=lambda entry: len(entry.inputs), default=None)


def bind_inputs(card: ModelCard, input_names: Collection[str]) -> dict[str, str]:
    """Match a model's inputs to GlioSeg's.

    Args:
        card: The model's card.
        input_names: The available inputs. "brain" is always available.

    Returns:
        For each model input that is available, its name in GlioSeg.

    Raises:
        InputError: If a required model input is not available.
    """
    binding = {}
    for item in card.inputs:
        name = "t1ce" if item.name == "input0" else get_input_name(item.name) or item.name
        if name in (*input_names, "brain"):
            binding[item.name] = name
        elif item.required:
            raise InputError(f"The model '{card.name}' also needs {name}. Add it, or choose another model.")
    return binding


def convert_model_labels(
    prediction: Segmentation, card: ModelCard, stage: str, warnings: list[TaskWarning]
) -> tuple[Segmentation, np.ndarray]:
    """Convert a model's labels to those of `SEGMENTS`.

    Args:
        prediction: The model's segmentation.
        card: The model's card.
        stage: The stage of the study.
        warnings: Receives warnings about ignored labels and about a mismatched stage.

    Returns:
        A segmentation with one segment for each predicted meaning, and the lookup table of the conversion.
    """
    meanings = {segment.value: classify_label_name(segment.name) for segment in card.segments}
    meanings |= {value: meaning for meaning, value in card.meanings.items()}
    table = np.zeros(max(meanings) + 1, np.uint8)
    for segment in card.segments:
        meaning = meanings[segment.value]
        if meaning == "tumor" and stage == "postop" and card.network.architecture == "onnx":
            meaning = ENHANCING  # Raidionics' name for the enhancing residual.
        if meaning in SEGMENTS:
            table[segment.value] = SEGMENTS[meaning].value
        else:
            message = f"The model's label '{segment.name}' is not a glioma compartment and was ignored."
            warnings.append(TaskWarning("model_label_ignored", message, "info"))
    if card.stages and stage not in card.stages:
        message = f"The model '{card.name}' is meant for the stage '{card.stages[0]}', not '{stage}'."
        warnings.append(TaskWarning("model_stage_mismatch", message))
    labels = prediction.labels
    if any(table[segment.value] != segment.value for segment in card.segments):
        labels = from_array(table[sitk.GetArrayViewFromImage(labels)], labels)
    return Segmentation(labels, tuple(s for s in SEGMENTS.values() if s.value in table)), table


def _create_criteria(stage: str, input_names: Collection[str]) -> ModelCriteria:
    def check_card(card: ModelCard) -> None:
        bind_inputs(card, input_names)
        if not card.meanings.keys() & SEGMENTS.keys():
            raise ModelError(f"No label of '{card.name}' is a glioma compartment. Use `oncoslice segment`.")

    return ModelCriteria(
        "glioma",
        input_names,
        stage,
        check=check_card,
        is_default=lambda card: ENHANCING in card.meanings,
        rank=lambda card: (not card.starter, len(bind_inputs(card, input_names)), len(card.meanings)),
    )
