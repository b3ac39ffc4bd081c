"""Detect motion blur in one mammogram, an exam or a directory."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from PIL import Image

from oncoslice.blur.acquisition import read_acquisition
from oncoslice.blur.assessment import Assessment, assess_mammogram
from oncoslice.blur.classifier import BlurClassifier
from oncoslice.blur.columns import IMAGE_COLUMNS, MODEL_COLUMNS
from oncoslice.blur.crops import draw_crops, extract_crops
from oncoslice.blur.discovery import get_named_sources
from oncoslice.blur.figures import draw_contact_sheet, draw_thumbnail
from oncoslice.blur.length import LengthEstimator
from oncoslice.blur.mammogram import read_mammogram
from oncoslice.blur.outputs import NOT_MEASURED, create_blur_segmentation
from oncoslice.blur.rates import build_quality_tables, draw_rate_charts, get_rank_key
from oncoslice.blur.request import BUNDLED_MODEL, BlurRequest
from oncoslice.blur.view_names import parse_view, read_view
from oncoslice.core.deidentification import get_redactor, is_non_dicom_file
from oncoslice.core.errors import InputError, describe_error
from oncoslice.core.parallel import map_with_progress
from oncoslice.core.progress import Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.imaging.geometry import Grid, from_array
from oncoslice.imaging.io.read import ImageSource
from oncoslice.models.store import open_model
from oncoslice.results import Cell, Figure, Result, Table

MAX_THUMBNAILS, THUMBNAILS_PER_ROW = 24, 4


@dataclass(frozen=True)
class _AssessedView:
    """One image's results, without its pixels."""

    name: str
    assessment: Assessment
    grid: Grid
    map: sitk.Image
    thumbnail: Image.Image
    row: dict[str, Any]
    exam_key: str
    """Equal for the views of one exam. It may contain identifiers."""
    blurred_crop: np.ndarray | None
    sharp_crop: np.ndarray | None
    warnings: list[TaskWarning]


def run_blur(request: BlurRequest, progress: Progress) -> Result:
    """Assess every image of a request.

    Args:
        request: The images and options.
        progress: Receives progress events.

    Returns:
        A table with one row per image, the retake list, blur rates, probability maps and figures. For a
        single image, also a segmentation.

    Raises:
        InputError: An option is invalid, or the only image cannot be assessed.
    """
    request.validate()
    provided_images = (
        [request.images] if isinstance(request.images, str | Path | sitk.Image) else request.images
    )
    identifiers = not get_redactor().enabled
    sources = get_named_sources(provided_images, request.names, identifiers)
    if request.pixel is not None and len(sources) > 1:
        raise InputError("A window can be chosen in one image only. Give that image alone.")
    model = open_model(request.model or BUNDLED_MODEL)
    classifier, length_estimator = BlurClassifier.load(model), LengthEstimator.load()
    threshold = request.threshold or model.card.outputs.thresholds[0]

    def try_assess(item: tuple[str, ImageSource]) -> _AssessedView | str:
        try:
            return _assess_view(*item, request, classifier, length_estimator, threshold, identifiers)
        except Exception as error:
            # A row with a pseudonym needs the file's path, which is redacted to its position.
            is_named = isinstance(item[1], Path) and (identifiers or is_non_dicom_file(item[1]))
            message = (
                describe_error(error).replace(str(item[1]), "This") if is_named else describe_error(error)
            )
            has_position = is_named or not isinstance(item[1], Path) or str(item[1]) in message
            return message if has_position else f"{item[1]}: {message}"

    outcomes = map_with_progress(try_assess, sources, progress, "Looking for blur")
    failures = [
        (name, error_message)
        for (name, _), error_message in zip(sources, outcomes, strict=True)
        if isinstance(error_message, str)
    ]
    if (
        failures
        and len(provided_images) == 1
        and not (isinstance(provided_images[0], str | Path) and Path(provided_images[0]).is_dir())
    ):
        raise InputError(": ".join(failures[0]))
    views = [outcome for outcome in outcomes if isinstance(outcome, _AssessedView)]
    views.sort(key=lambda view: get_rank_key(view.row))

    result = Result(
        "Motion blur in mammograms", _format_finding(views, len(failures)), model=model.card.get_provenance()
    )
    result.settings = {"threshold": threshold, "pixel_size_mm": request.pixel_size}
    _add_table(result, views, failures)
    rows = [view.row for view in views]
    result.tables |= build_quality_tables(rows)
    result.figures = [*_draw_contact_sheets(views), *draw_rate_charts(rows), *_draw_retakes(views)]
    if views and len(sources) == 1:
        result.segmentation = create_blur_segmentation(views[0].assessment.regions, views[0].grid)
    if views and (request.explain or request.pixel is not None):
        from oncoslice.blur.explanation import add_explanation  # It loads matplotlib.

        progress(1, "Explaining a window")
        add_explanation(result, views[0].name, views[0].assessment, classifier, request.pixel)
    return result


def _assess_view(
    name: str,
    source: ImageSource,
    request: BlurRequest,
    classifier: BlurClassifier,
    length_estimator: LengthEstimator,
    threshold: float,
    identifiers: bool,
) -> _AssessedView:
    warnings: list[TaskWarning] = []
    mammogram = read_mammogram(source, request.pixel_size, warnings)
    assessment = assess_mammogram(mammogram, classifier, threshold, warnings, length_estimator)
    cells = assessment.probability
    probability_map = from_array(
        np.nan_to_num(cells, nan=NOT_MEASURED)[None], mammogram.get_grid(cells.shape)
    )
    thumbnail = draw_thumbnail(mammogram.pixels, assessment.windows.breast, cells, assessment.regions)
    view = read_view(mammogram.header, source.name if isinstance(source, Path) else name)
    row = {
        "file": name,
        "status": "ok",
        "view": view.name,
        "laterality": view.laterality or None,
        "projection": view.projection or None,
        **_get_measurements(assessment),
        **read_acquisition(mammogram.header, identifiers),
        "warnings": " ".join(warnings) or None,
    }
    exam_key = str(mammogram.header.get("StudyInstanceUID") or mammogram.patient or parse_view(name)[1])
    crops = extract_crops(mammogram.pixels, assessment)
    # Release the windows' cached tapers, and the spectra unless they are explained: megabytes per image.
    inputs = assessment.inputs if request.explain or request.pixel is not None else np.empty(0)
    assessment = replace(assessment, windows=replace(assessment.windows), inputs=inputs)
    grid = Grid.from_image(mammogram.image)
    return _AssessedView(name, assessment, grid, probability_map, thumbnail, row, exam_key, *crops, warnings)


def _get_measurements(assessment: Assessment) -> dict[str, Cell]:
    direction = assessment.decision.direction if assessment.blurred else None
    row, column = assessment.windows.get_center_pixel(assessment.worst_index)
    return {
        "blurred": assessment.blurred,
        "blur_length_mm": None if assessment.length_mm is None else round(assessment.length_mm, 2),
        "score": round(assessment.decision.score, 4),
        "blurred_area_percent": round(assessment.area_percent, 1),
        "direction_degrees": None if direction is None else round(direction) % 180,
        "worst_column": column,
        "worst_row": row,
        "pixel_size_mm": round(float(np.mean(assessment.windows.spacing)), 5),
    }


def _add_table(result: Result, views: list[_AssessedView], failures: list[tuple[str, str]]) -> None:
    rows: list[dict[str, Cell]] = []
    exam_numbers: dict[str, int] = {}
    for number, view in enumerate(views, start=1):
        result.maps[f"probability_{number}"] = view.map
        exam_number = exam_numbers.setdefault(view.exam_key, len(exam_numbers) + 1)
        rows.append(view.row | {"map": f"probability_{number}", "exam": exam_number})
        result.warnings += [warning.with_message(f"{view.name}: {warning}") for warning in view.warnings]
    rows += [{"file": name, "status": "failed", "error": error_message} for name, error_message in failures]
    result.warnings += [
        TaskWarning("image_failed", f"{name} was not assessed. {error}") for name, error in failures
    ]
    if len(result.warnings) > 10:
        message = f"The table has {len(result.warnings) - 9} more warnings and errors."
        result.warnings[9:] = [TaskWarning("more_warnings", message)]
    model = result.model or {}
    model_columns = {"model": model["name"], "validated_on": model["validated_on"]}
    result.tables["blur"] = Table.from_records(
        "Images, worst first",
        (*IMAGE_COLUMNS.values(), *MODEL_COLUMNS),
        (row | model_columns for row in rows),
    )
    result.measurements = {
        "images_assessed": len(views),
        "images_blurred": sum(view.assessment.blurred for view in views) if views else None,
        "images_failed": len(failures),
        "max_blur_length_mm": rows[0].get("blur_length_mm"),
        "images": [dict.fromkeys(IMAGE_COLUMNS) | row for row in rows],
    }


def _format_finding(views: list[_AssessedView], failure_count: int) -> str:
    blurred = [view for view in views if view.assessment.blurred]
    if not views:
        return "No image could be assessed."
    if not blurred:
        text = f"No motion blur was found in {views[0].name if len(views) == 1 else f'{len(views)} images'}."
    else:
        worst = _describe_blur(blurred[0])
        text = worst if len(views) == 1 else f"Motion blur in {len(blurred)} of {len(views)} images. {worst}"
    return text + (
        f" {failure_count} file{'s' * (failure_count > 1)} could not be assessed." if failure_count else ""
    )


def _describe_blur(view: _AssessedView) -> str:
    length_mm, area_percent = view.assessment.length_mm, view.assessment.area_percent
    return f"{view.name} is blurred over {area_percent:.0f}% of the breast, by about {length_mm:.1f} mm."


def _draw_retakes(views: list[_AssessedView]) -> list[Figure]:
    """Sharp tissue is from the same image if it has any, else from the same exam, else from another."""
    figures = []
    references = [(view, view.sharp_crop) for view in views if view.sharp_crop is not None]
    for number, view in enumerate(views, start=1):
        if view.blurred_crop is None:
            break
        crops = {f"{view.row['view'] or 'Image'}: most blurred": view.blurred_crop}
        caption = f"Retake {number}, at full resolution. {_describe_blur(view)}"
        if references:
            other, crop = min(references, key=lambda r: (r[0] is not view, r[0].exam_key != view.exam_key))
            crops[f"{other.row['view'] or 'Image'}: sharp"] = crop
            caption += f" The sharp tissue is from {'the same image' if other is view else other.name}."
        figures.append(draw_crops(crops, caption))
    return figures


def _format_heading(number: int, row: dict[str, Any]) -> str:
    classification = f"Blur of {row['blur_length_mm']:.1f} mm" if row["blurred"] else "No blur found"
    return f"{number}. {row['view']}: {classification}" if row["view"] else f"{number}. {classification}"


def _draw_contact_sheets(views: list[_AssessedView]) -> list[Figure]:
    figures = []
    for first in range(0, min(len(views), MAX_THUMBNAILS), THUMBNAILS_PER_ROW):
        row = list(enumerate(views[first : first + THUMBNAILS_PER_ROW], start=first + 1))
        tiles = [(v.thumbnail, _format_heading(n, v.row), v.row["direction_degrees"]) for n, v in row]
        caption = "; ".join(f"{n}. {v.name}, score {v.assessment.decision.score:.2f}" for n, v in row) + "."
        if any(direction is not None for *_, direction in tiles):
            caption += " The yellow line is the direction of the motion."
        figures.append(draw_contact_sheet(tiles, caption))
    return figures
