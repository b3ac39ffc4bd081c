"""The generic segmentation task: read, validate, segment and measure."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.core.progress import Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.sequence_classifier import get_input_name
from oncoslice.imaging.geometry import Grid, is_same_grid, resample
from oncoslice.imaging.io.read import read_image
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.inference.inputs import check_modality, get_stored_orientation, match_names
from oncoslice.inference.request import SegmentRequest
from oncoslice.inference.sequence_checks import SEQUENCE_TITLES, describe_mismatch, describe_swap
from oncoslice.models.card import ModelCard
from oncoslice.models.model import Model
from oncoslice.models.requirements import infer_brain_requirements, resolve_orientation
from oncoslice.models.selection import select_variant
from oncoslice.models.store import BUNDLED_DIRECTORY
from oncoslice.reports.overlay import PLANES, SliceView, draw_overlay_figure
from oncoslice.results import EditedResult, Figure, Result, Table


def run_segment(request: SegmentRequest, progress: Progress) -> Result:
    """Run any segmentation model.

    Args:
        request: The model, its inputs and the inference options.
        progress: Receives the progress.

    Returns:
        The segmentation on the first input's grid, with its volumes.

    Raises:
        InputError: If a scan is unreadable or does not match the model.
        ModelError: If the model cannot be opened or run.
    """
    progress(0, "Reading the scans and the model")
    warnings: list[TaskWarning] = []
    with ThreadPoolExecutor(2) as pool:  # The scans are read while torch loads.
        futures = {
            name: pool.submit(read_image, source, name or "The scan", warnings)
            for name, source in request.inputs.items()
        }
        model = select_variant(request.model, request.inputs)
        names = match_names(model.card, request.inputs)
        from oncoslice.inference.head_preparation import prepare_head_scans
        from oncoslice.inference.predictor import segment_images

        images = {input_name: futures[name].result() for input_name, name in names.items()}
    card, first = model.card, model.card.inputs[0].name
    _check_scans(card, images)
    resolve_orientation(card, request.options.orientation, get_stored_orientation(images[first]))
    progress(0.02, "Preparing the scans")
    requirements = infer_brain_requirements(card)
    prepared = prepare_head_scans(requirements, card.inputs, images, request.options, warnings)
    for item in (item for item in card.inputs if item.modality == "mr" and item.name in images):
        if not (prepared.record or is_same_grid(images[item.name], images[first])):
            message = f"{item.name} was resampled to the grid of {first}, but not registered to it."
            warnings.append(TaskWarning("input_not_registered", message))
    if not request.check_scans:
        warnings.append(TaskWarning("scan_checks_skipped", "The scans' sequences were not checked.", "info"))
    elif prepared.brain is not None:
        warnings += _check_sequences(model, prepared.images, prepared.brain)
    prediction = segment_images(model, prepared.images, request.options, progress.create_subrange(0.05, 0.95))
    progress(0.95, "Measuring")
    labels = prediction.segmentation.labels
    if requirements and requirements.masks_output and prepared.brain is not None:
        labels = sitk.Mask(labels, resample(prepared.brain, labels, labels=True))
    if not is_same_grid(labels, images[first]):
        labels = resample(labels, images[first], labels=True)
    result = measure_segmentation(Segmentation(labels, card.segments), images[first], card.title)
    if prediction.settings["quality"] == "draft":
        result.finding = f"Draft result. {result.finding}"
    result.warnings = sorted(warnings) + prediction.warnings
    result.model = card.get_provenance()
    result.settings = prediction.settings | ({"preparation": prepared.record} if prepared.record else {})
    return result


def order_inputs(source: str, input_names: list[str]) -> dict[str, str]:
    """Match the names of scans to the inputs of a model, in the order of its channels.

    Args:
        source: A model's name, directory or zip file.
        input_names: The keys of a request's `inputs`.

    Returns:
        The element of `input_names` by the model's name for it.
    """
    card = select_variant(source, input_names).card
    matches = match_names(card, input_names)
    return {item.name: matches[item.name] for item in card.inputs if item.name in matches}


def remeasure_result(edit: EditedResult) -> Result:
    """Measure an edited segmentation.

    Args:
        edit: The segmentation, with its inputs, model and warnings.

    Returns:
        The new result, with the warnings of `edit` and an "edited" notice.
    """
    image = next((read_image(source, name, []) for name, source in edit.inputs.items()), None)
    result = measure_segmentation(edit.segmentation, image, (edit.model or {})["title"])
    notice = TaskWarning("edited", "The segmentation was corrected in review.", "info")
    result.warnings = [*edit.warnings, notice]
    return result


def measure_segmentation(segmentation: Segmentation, image: sitk.Image | None, title: str) -> Result:
    """Measure the volume of each segment.

    Args:
        segmentation: The segmentation.
        image: The scan for the overlay figure, or `None` for no figure.
        title: The title of the result.

    Returns:
        The result, with a table and a figure.
    """
    volumes = segmentation.compute_volumes_ml()
    rows = [(s.name, s.value, round(volumes[s.value], 3)) for s in segmentation.segments]
    nonempty_count = sum(volume > 0 for volume in volumes.values())
    return Result(
        title=title,
        finding=f"Found {nonempty_count} of {len(rows)} segments, {sum(volumes.values()):.1f} mL in all.",
        measurements={"volumes_ml": {name: volume for name, _, volume in rows}},
        segmentation=segmentation,
        tables={"volumes": Table("Volumes", ("Segment", "Label", "Volume (mL)"), list(rows))},
        figures=[] if image is None else [_draw_overlay(image, segmentation)],
    )


def _check_scans(card: ModelCard, images: dict[str, sitk.Image]) -> None:
    scans: dict[str, np.ndarray] = {}
    for item in (item for item in card.inputs if item.name in images):
        check_modality(item, images[item.name])
        if item.modality == "mr":
            array = sitk.GetArrayViewFromImage(images[item.name])
            if duplicate := next((name for name in scans if np.array_equal(scans[name], array)), None):
                raise InputError(f"The same scan was given as {duplicate} and as {item.name}.")
            scans[item.name] = array


def _check_sequences(model: Model, images: dict[str, sitk.Image], brain: sitk.Image) -> list[TaskWarning]:
    """Reject swapped scans of a whole brain, and report any other scan that differs from its input's name.

    The latter is an error only for a bundled model: another model's "T1" may have been trained with contrast.
    """
    from oncoslice.inference.brain_extraction import get_volume_ml
    from oncoslice.inference.head_preparation import WHOLE_BRAIN_ML
    from oncoslice.inference.sequence_network import score_sequences

    sequences = {item.name: get_input_name(item.name) for item in model.card.inputs if item.name in images}
    scans = {key: images[name] for name, key in sequences.items() if key in SEQUENCE_TITLES}
    if not scans or get_volume_ml(brain) < WHOLE_BRAIN_ML[0]:
        return []
    scores = score_sequences(scans, brain)
    swap, mismatch = describe_swap(scores), describe_mismatch(scores)
    if swap or (mismatch and model.directory.is_relative_to(BUNDLED_DIRECTORY)):
        raise InputError(f"{swap or mismatch} Correct the inputs, or add --skip-scan-checks.")
    return [TaskWarning("sequence_mismatch", mismatch)] if mismatch else []


def _draw_overlay(image: sitk.Image, segmentation: Segmentation) -> Figure:
    """Draw three slices through the labeled voxel that is nearest to the centroid of the labels."""
    grid, labels = Grid.from_image(image), sitk.GetArrayViewFromImage(segmentation.labels)
    step = max(round((labels.size / 2e6) ** (1 / 3)), 1)
    points = grid.to_points(step * np.argwhere(labels[::step, ::step, ::step])[:, ::-1])
    points = points if len(points) else grid.get_corners().mean(axis=0, keepdims=True)
    point = points[np.abs(points - points.mean(axis=0)).sum(axis=1).argmin()]
    views = [SliceView(image, segmentation, plane, point, plane) for plane in PLANES]
    return draw_overlay_figure([views], "The segmentation on the first input")
