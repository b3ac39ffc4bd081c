"""The inference entry point: from a model and named scans to labels on the first scan's grid."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import SimpleITK as sitk
import torch

from oncoslice.core.errors import ModelError
from oncoslice.core.progress import SILENT, Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.imaging.geometry import from_array
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.inference import monai, raidionics
from oncoslice.inference.device import choose_device, is_out_of_memory
from oncoslice.inference.feature_blending import apply_head
from oncoslice.inference.inputs import get_stored_orientation
from oncoslice.inference.options import InferenceOptions
from oncoslice.inference.plan import InferencePlan, assign_device
from oncoslice.inference.postprocessing import decode_slabs, get_label_dtype
from oncoslice.inference.preprocessing import preprocess
from oncoslice.inference.runner import clear_network_cache
from oncoslice.inference.sliding_window import TileScores, run_sliding_window
from oncoslice.inference.tile_pruning import prune_tiles
from oncoslice.models.card import ModelCard
from oncoslice.models.model import Model
from oncoslice.models.orientation import AUTO
from oncoslice.models.requirements import resolve_orientation

DEFAULT_OPTIONS = InferenceOptions()


@dataclass(frozen=True)
class Prediction:
    """The labels of a model, with the settings that were used."""

    segmentation: Segmentation
    settings: dict[str, Any]
    warnings: list[TaskWarning]
    probabilities: dict[int, np.ndarray] = field(default_factory=dict)
    """By non-zero label value, the float32 probability that each voxel has that label."""


def segment_images(
    model: Model,
    images: Mapping[str, sitk.Image],
    options: InferenceOptions = DEFAULT_OPTIONS,
    progress: Progress = SILENT,
    keep_probabilities: bool = False,
) -> Prediction:
    """Segment scans with a model. If the GPU fails, the run is repeated on the CPU.

    Args:
        model: The model.
        images: The scans by input name. They are resampled to the first input, but not registered.
        options: The quality, precision, device and orientation.
        progress: Receives the progress.
        keep_probabilities: Also return the label probabilities. Raidionics models return none.

    Returns:
        The prediction, on the grid of the model's first input.

    Raises:
        InputError: If the scans do not match the model's inputs, or the orientation is unknown.
        ModelError: If the model is invalid or is not a segmentation model.
    """
    card = model.card
    if card.outputs.kind == "probability":
        raise ModelError(f"'{card.name}' is a {card.task} model. It does not segment volumes.")
    card.check_inputs(images)
    reference, device = images[card.inputs[0].name], choose_device(options.device)
    quality = options.quality if options.quality != "auto" else "best" if device.type == "cuda" else "fast"
    orientation = resolve_orientation(card, options.orientation, get_stored_orientation(reference))
    warnings = _collect_warnings(model, options.orientation, quality)
    card = card.with_orientation(orientation)
    allow_features = card.preprocessing.method in ("linear", "nnunet")

    @torch.inference_mode()
    def predict(device: torch.device, quality: str) -> Prediction:
        progress(0, "Loading the model")
        plan = InferencePlan.from_model(model, options, device, quality, allow_features)
        progress(0.02, "Preparing the scans")
        labels, probabilities = np.zeros(reference.GetSize()[::-1], get_label_dtype(card.outputs)), {}
        if card.preprocessing.method == "raidionics":
            raidionics.predict_labels(card, images, plan, progress, labels)
        else:
            if keep_probabilities:
                probabilities = {v: np.zeros(labels.shape, np.float32) for v in card.outputs.values if v}
            _predict_labels(card, images, plan, progress, labels, probabilities)
        settings, image = plan.get_settings() | {"orientation": orientation}, from_array(labels, reference)
        return Prediction(Segmentation(image, card.segments), settings, warnings, probabilities)

    if device.type != "cpu":
        try:
            return predict(device, quality)
        except (
            RuntimeError
        ) as error:  # Such as a GPU that is too old for torch, or an operator that MPS lacks.
            summary = str(error).partition("\n")[0][:200]
            cause = "ran out of memory" if is_out_of_memory(error) else f"failed ({summary})"
        clear_network_cache()
        warnings.append(TaskWarning("cpu_fallback", f"The GPU {cause}, so the CPU was used.", "info"))
    try:
        return predict(torch.device("cpu"), "fast" if options.quality == "auto" else quality)
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise MemoryError from error
        raise


def _predict_labels(
    card: ModelCard,
    images: Mapping[str, sitk.Image],
    plan: InferencePlan,
    progress: Progress,
    labels: np.ndarray,
    probabilities: Mapping[int, np.ndarray],
) -> None:
    """Write the prediction into the zero-filled arrays `labels` and `probabilities`."""
    settings = monai.read_settings(card) if card.preprocessing.method == "monai" else None
    prepared = monai.preprocess(card, images, settings) if settings else preprocess(card, images)
    tiling = plan.create_tiling(card, prepared.grid.shape)
    if settings:
        tiling = monai.convert_tiling(tiling, card.preprocessing.overlap, settings)
    score_count = len(card.outputs.values) if plan.head is None else plan.head.in_channels
    tiling = assign_device(tiling, plan.device, len(prepared.channels), score_count)
    order = list(settings.output_order) if settings and settings.output_order else slice(None)
    batch_size = plan.get_batch_size(tiling.patch, score_count)
    scores = TileScores(lambda tiles: plan.predict(tiles)[:, order], prepared.channels, tiling, batch_size)
    if plan.quality == "draft" and len(tiling.indices) > 1:
        tiling = prune_tiles(scores, card.outputs, progress.create_subrange(0.05, 0.6))
    slabs = run_sliding_window(scores, tiling, progress.create_subrange(0.6 if scores.cache else 0.05, 1))
    slabs = slabs if plan.head is None else apply_head(plan.head, slabs)
    labels = prepared.grid.crop(labels)
    probabilities = {value: prepared.grid.crop(array) for value, array in probabilities.items()}
    uses_probabilities = settings is not None and settings.interpolated == "probabilities"
    decode_slabs(slabs, prepared.grid.from_network(), card.outputs, labels, probabilities, uses_probabilities)
    if card.outputs.masked:
        for array in (labels, *probabilities.values()):
            array *= prepared.mask


def _collect_warnings(model: Model, orientation: str, quality: str) -> list[TaskWarning]:
    warnings = model.collect_warnings() if quality == "best" else []
    if quality == "draft":
        message = "This is a draft: it approximates the model's result. Do not report its measurements."
        warnings.append(TaskWarning("draft_quality", message))
    name, declared = model.card.name, model.card.preprocessing.orientation
    if declared != "native" and orientation not in (AUTO, declared):
        message = f"The model '{name}' states the orientation {declared}, which overrides '{orientation}'."
        warnings.append(TaskWarning("orientation_ignored", message, "info"))
    return warnings
