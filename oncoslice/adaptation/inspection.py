"""Intermediate outputs of a paused or finished adaptation for one case, on that case's own grid."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

from oncoslice.adaptation.constants import STAGES
from oncoslice.adaptation.cycle_gan import GanConfig
from oncoslice.adaptation.pseudo_labels import Guidance, PseudoLabeler, compute_uncertainty, create_predictor
from oncoslice.adaptation.selection import find_best_stage, get_priors
from oncoslice.adaptation.translation import load_translator
from oncoslice.core.errors import InputError
from oncoslice.datasets.cases import format_list
from oncoslice.datasets.discovery import find_cases
from oncoslice.datasets.pseudonyms import resolve_case_names
from oncoslice.imaging.geometry import from_array
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.inference.device import choose_device
from oncoslice.inference.postprocessing import get_label_dtype
from oncoslice.inference.preprocessing import PreprocessedInput, preprocess
from oncoslice.inference.resampling import apply_matrices
from oncoslice.models.card import Input, ModelCard
from oncoslice.models.model import Model, read_model
from oncoslice.models.schema import from_json
from oncoslice.training.inputs import read_inputs
from oncoslice.training.workspace import TrainingRecord, Workspace


def inspect_translation(directory: Path, source: Path, case_name: str) -> dict[str, sitk.Image]:
    """Run `translate_case`, and resample the translation to the scan's grid.

    Args:
        directory: The model's directory.
        source: Path of the source data set.
        case_name: Name of the case in `source`.

    Returns:
        The images "scan" and "translated", both on the scan's grid.

    Raises:
        InputError: The run has no translator or no segmenter, or the case is missing or invalid.
    """
    image, prepared, translated = translate_case(directory, source, case_name)
    return {"scan": image, "translated": _to_image(_resample_to_scan(translated, prepared), prepared, image)}


def translate_case(
    directory: Path, source: Path, case_name: str
) -> tuple[sitk.Image, PreprocessedInput, np.ndarray]:
    """Translate a source case.

    Args:
        directory: The model's directory.
        source: The source data set.
        case_name: The case.

    Returns:
        The scan, the translator's input, and its output on the network's grid.

    Raises:
        InputError: The run has no translator or no segmenter, or the case is missing or invalid.
    """
    record, model = _open_run(directory)
    if not record.settings["translator"]:
        raise InputError(f"The run in {directory} has no translator. The methods sdc and plain have one.")
    card = replace(model.card, inputs=(from_json(Input, record.settings["source_input"], "input"),))
    image, prepared = _read_case(card, source, case_name)
    config = GanConfig(**record.settings["translator"])
    translate = load_translator(directory / STAGES, config, choose_device())
    return image, prepared, translate(prepared.channels[0].numpy())


def inspect_pseudo_labels(
    directory: Path, target: Path, case_name: str
) -> dict[str, sitk.Image | Segmentation | list[str]]:
    """Run the best segmenter so far on a target case.

    Args:
        directory: The model's directory.
        target: The target data set.
        case_name: The case.

    Returns:
        The "scan", the "uncertainty" map, the "raw" and "refined" pseudo-labels, and the names of the
        "structures".

    Raises:
        InputError: The run has no segmenter, or the case is missing or invalid.
    """
    record, model = _open_run(directory)
    image, prepared = _read_case(model.card, target, case_name)
    intensities = prepared.channels[0].numpy()
    probabilities = create_predictor(model, choose_device(), "auto")(intensities)
    probabilities = _resample_to_scan(probabilities, prepared).clip(0, 1)
    labeling, outputs = PseudoLabeler(**record.folds[-1]["labeling"]), model.card.outputs
    values = np.array([0, *filter(None, outputs.values)], get_label_dtype(outputs))
    guidance = Guidance(get_priors(record.folds[-1]), prepared.grid.axes.get_spacing(image))
    refined = labeling.get_refined_labels(probabilities, _resample_to_scan(intensities, prepared), guidance)
    images = {
        "structures": list(record.settings["labels"]),
        "scan": image,
        "uncertainty": _to_image(compute_uncertainty(probabilities).max(0), prepared, image),
    }
    for key, labels in ("raw", labeling.get_raw_labels(probabilities)), ("refined", refined):
        images[key] = Segmentation(_to_image(values[labels], prepared, image), model.card.segments)
    return images


def _open_run(directory: Path) -> tuple[TrainingRecord, Model]:
    record = Workspace(directory).read_record()
    if not (record and record.folds and record.folds[-1].get("name") not in (None, "translator")):
        raise InputError(f"{directory} contains no adaptation that has trained a segmenter yet.")
    return record, read_model(directory / STAGES / find_best_stage(record.folds)["name"])


def _read_case(card: ModelCard, data: Path, name: str) -> tuple[sitk.Image, PreprocessedInput]:
    cases, (item,) = {case.name: case for case in find_cases(data).cases}, card.inputs
    if not (case := cases.get(resolve_case_names(cases.values(), [name])[0])):
        raise InputError(f"There is no case '{name}' in {data}. There are: {format_list(cases)}.")
    if message := case.get_input_error(item.name):
        raise InputError(f"{case.name} cannot be used: {message}.")
    images = read_inputs(case, {item.name: item}, [])
    return images[item.name], preprocess(card, images)


def _resample_to_scan(array: np.ndarray, prepared: PreprocessedInput) -> np.ndarray:
    return apply_matrices(torch.from_numpy(np.ascontiguousarray(array)), prepared.grid.from_network()).numpy()


def _to_image(cropped: np.ndarray, prepared: PreprocessedInput, reference: sitk.Image) -> sitk.Image:
    array = np.zeros(reference.GetSize()[::-1], cropped.dtype)
    prepared.grid.crop(array)[:] = cropped
    return from_array(array, reference)
