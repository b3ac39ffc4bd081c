"""Exports of a result's segmentation. A format that fails affects neither the others nor the result."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from oncoslice.core.deidentification import get_redactor
from oncoslice.core.errors import CancelledError
from oncoslice.core.output_directory import OutputDirectory, track_outputs
from oncoslice.core.warnings import TaskWarning
from oncoslice.imaging.io.export import export_segmentation
from oncoslice.imaging.io.export_formats import EXPORT_FORMATS
from oncoslice.imaging.segmentation import Segmentation


def stage_exports(
    segmentation: Segmentation,
    staging: Path,
    formats: Collection[str],
    source: Any,
    model: Mapping[str, Any] | None,
    edited: bool = False,
) -> dict[str, TaskWarning]:
    """Export each format independently, so that one failure does not affect the others.

    Args:
        segmentation: The segmentation.
        staging: The staging directory.
        formats: Keys of `EXPORT_FORMATS`.
        source: The DICOM series that was segmented. Not needed for NIfTI.
        model: The provenance of the model, or `None` for a manual mask.
        edited: Whether a person has changed the model's output.

    Returns:
        The error message of each format that failed.

    Raises:
        CancelledError: If the export is cancelled.
    """
    errors = {}
    for key in dict.fromkeys(formats):
        try:
            export_segmentation(segmentation, staging, [key], source, model, edited)
        except CancelledError:
            raise
        except Exception as error:
            cause = get_redactor().format_error(error)
            errors[key] = TaskWarning("export_failed", f"The {EXPORT_FORMATS[key]} export failed: {cause}")
    return errors


def write_exports(
    segmentation: Segmentation, directory: Path, *options: Any
) -> tuple[list[Path], list[TaskWarning]]:
    """Export a segmentation into a directory of the user's.

    Args:
        segmentation: The segmentation.
        directory: The output directory.
        *options: The remaining arguments of `export_segmentation`, starting with `formats`.

    Returns:
        The new files, and the messages about the files that were kept.

    Raises:
        InputError: If `export_segmentation` rejects the arguments.
    """
    warnings: list[TaskWarning] = []
    with track_outputs(directory, warnings), OutputDirectory(directory, "export").write_files() as staging:
        paths = export_segmentation(segmentation, staging, *options)
    return [directory / path.name for path in paths], warnings
