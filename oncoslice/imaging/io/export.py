"""Exports a segmentation as DICOM SEG, RTSTRUCT or NIfTI."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from oncoslice import __version__
from oncoslice.core.errors import InputError
from oncoslice.core.filesystem import open_staging_directory
from oncoslice.core.versioned_json import write_json
from oncoslice.imaging.dicom.rtstruct_export import write_rtstruct
from oncoslice.imaging.dicom.seg_export import write_seg
from oncoslice.imaging.dicom.series import Series, is_dicom, read_header, select_series
from oncoslice.imaging.dicom.stack import SliceStack, build_stack
from oncoslice.imaging.geometry import Grid, from_array, get_bounding_box, is_same_grid, resample
from oncoslice.imaging.io.export_formats import EXPORT_FILENAMES, EXPORT_FORMATS, ExportProvenance
from oncoslice.imaging.io.read import ImageSource
from oncoslice.imaging.io.write import write_image
from oncoslice.imaging.segmentation import Segmentation

FORMAT_VERSION = 1
SOURCE_NAME = "The scan to export for"
WRITERS = {"seg": write_seg, "rtstruct": write_rtstruct}


@dataclass(frozen=True)
class LoadedScan:
    """A scan that another program loaded from `files`, and its current `grid` there."""

    files: list[Path]
    grid: Grid


def check_export(formats: Collection[str], source: ImageSource | LoadedScan | None) -> None:
    """Validate the arguments of `export_segmentation` before a task runs.

    Args:
        formats: Keys of `EXPORT_FORMATS`.
        source: The DICOM series that was segmented. Not needed for NIfTI.

    Raises:
        InputError: A format is unknown, or needs a DICOM series and `source` is not a usable one.
    """
    _build_source_stack(formats, source)


def export_segmentation(
    segmentation: Segmentation,
    directory: Path,
    formats: Collection[str],
    source: ImageSource | LoadedScan | None,
    model: Mapping[str, Any] | None,
    edited: bool = False,
) -> list[Path]:
    """Write a segmentation in each format. Either all files are written or none.

    Args:
        segmentation: The segmentation.
        directory: The output directory.
        formats: Keys of `EXPORT_FORMATS`.
        source: The DICOM series that was segmented. Not needed for NIfTI.
        model: The provenance of the model, or `None` for a manual mask.
        edited: Whether a person has changed the model's output.

    Returns:
        The written files.

    Raises:
        InputError: `check_export` fails, or the segmentation is outside the series.
    """
    provenance, stack = ExportProvenance(model, edited), _build_source_stack(formats, source)
    with open_staging_directory(directory) as staging:
        if "nifti" in formats:
            _write_nifti(segmentation, provenance, *(staging / name for name in EXPORT_FILENAMES["nifti"]))
        if stack is not None:
            arrays, layer_indices = segmentation.split_layers()
            resampled = [
                _resample_to_slices(from_array(array, segmentation.labels), stack) for array in arrays
            ]
            layers = [resampled[index] for index in layer_indices]
            with warnings.catch_warnings(action="ignore"):  # pydicom warns about the source's invalid values.
                for key in WRITERS.keys() & formats:
                    WRITERS[key](
                        layers, segmentation.segments, stack, provenance, staging / EXPORT_FILENAMES[key][0]
                    )
        return [path.replace(directory / path.name) for path in sorted(staging.iterdir())]


def _build_source_stack(
    formats: Collection[str], source: ImageSource | LoadedScan | None
) -> SliceStack | None:
    if unknown := set(formats) - EXPORT_FORMATS.keys():
        raise InputError(
            f"There is no export format '{min(unknown)}'. Expected one of: {', '.join(EXPORT_FORMATS)}."
        )
    if not (titles := [EXPORT_FORMATS[key] for key in formats if key != "nifti"]):
        return None
    path = Path(source).expanduser().absolute() if isinstance(source, str | Path) else None
    if isinstance(source, LoadedScan) and source.files:
        path = source.files[0]
    if path is not None and not path.exists():
        raise InputError(f"{SOURCE_NAME}: {path} does not exist.")
    if path is None or (path.is_file() and not is_dicom(path)):
        raise InputError(
            f"A {titles[0]} refers to the DICOM series that was segmented, and this scan is not DICOM. "
            "Use the DICOM series as the input, or export as NIfTI."
        )
    if isinstance(source, LoadedScan):
        stack = build_stack(
            Series([read_header(file) for file in dict.fromkeys(source.files)]), SOURCE_NAME, []
        )
        _check_unmoved(source.grid, stack.grid)
    else:
        stack = build_stack(select_series(path, SOURCE_NAME), SOURCE_NAME, [])
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "FrameOfReferenceUID"):
        if not all(frame.header.get(keyword) for frame in stack.frames):
            raise InputError(f"A {titles[0]} cannot refer to this series, which has no {keyword}.")
    return stack


def _check_unmoved(loaded: Grid, stored: Grid) -> None:
    """Verify that the loader kept the first slice's position, or resampled onto an enclosing grid."""
    indices, size = loaded.to_indices(stored.get_corners()), np.array(loaded.size)
    is_enclosing = np.abs(indices.min(axis=0)).max() < 1 and np.abs(indices.max(axis=0) + 1 - size).max() < 1
    if not is_enclosing and np.abs(loaded.get_corners() - stored.get_corners())[::2].max() > 0.1:
        raise InputError(
            "The scan was moved or cropped after it was loaded, so the segmentation would not overlay its "
            "DICOM series. Load the series again, or export as NIfTI."
        )


def _resample_to_slices(labels: sitk.Image, stack: SliceStack) -> np.ndarray:
    """Return the labels at the pixels of the series' slices, which may be uneven or tilted."""
    voxels = sitk.GetArrayViewFromImage(labels)
    if stack.is_uniform and is_same_grid(labels, stack.grid):
        return np.array(voxels)
    if box := get_bounding_box(voxels):
        points = Grid.from_image(labels).crop(box).to_points(np.argwhere(voxels[box])[:, ::-1])
        if stack.grid.contains(points).mean() < 0.95:
            raise InputError("The segmentation lies outside the DICOM series that it is to be exported for.")
    size, axes = (*stack.grid.size[:2], 1), stack.grid.affine[:3, :3]
    slices = (resample(labels, Grid.from_axes(size, axes, origin), labels=True) for origin in stack.positions)
    return np.concatenate([sitk.GetArrayFromImage(image) for image in slices])


def _write_nifti(
    segmentation: Segmentation, provenance: ExportProvenance, image: Path, sidecar: Path
) -> None:
    """Write the label map, and a JSON sidecar for the label names, which NIfTI cannot store."""
    write_image(segmentation.labels, image, {"ITK_FileNotes": provenance.summary})
    content = {
        "labels": {segment.value: segment.name for segment in segmentation.segments},
        "status": provenance.summary,
        "model": provenance.model,
        "version": __version__,
        "format": FORMAT_VERSION,
    }
    write_json(sidecar, content, indent=2)
