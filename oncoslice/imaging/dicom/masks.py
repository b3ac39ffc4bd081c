"""Finds and reads DICOM SEG and RTSTRUCT masks."""

from pathlib import Path

import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning
from oncoslice.imaging.dicom.rtstruct import read_rtstruct
from oncoslice.imaging.dicom.seg import read_seg
from oncoslice.imaging.dicom.series import read_header, read_header_summary, translate_parse_errors
from oncoslice.imaging.geometry import Grid


def find_dicom_mask(path: Path, name: str) -> Path | None:
    """Find the SEG or RTSTRUCT that a path refers to.

    Args:
        path: A file, or a directory to search.
        name: The name of the input in messages.

    Returns:
        The file, or `None` if there is none.

    Raises:
        InputError: The directory contains several.
    """
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    masks = [file for file in files if read_header_summary(file).modality in ("SEG", "RTSTRUCT")]
    if len(masks) > 1 and len({read_header(file).get("ConcatenationUID") or file for file in masks}) > 1:
        names = ", ".join(map(str, masks[:10]))
        raise InputError(f"{name}: {path} contains {len(masks)} DICOM segmentations. Select one: {names}.")
    return masks[0] if masks else None


def read_dicom_mask(path: Path, name: str, warnings: list[TaskWarning], like: Grid | None) -> sitk.Image:
    """Read a SEG or an RTSTRUCT.

    Args:
        path: The file.
        name: The name of the input in messages.
        warnings: Receives the warnings.
        like: The grid for contours whose source series is not found.

    Returns:
        A label image with one component for each layer, and the segments as metadata.

    Raises:
        InputError: The file is corrupt, or its geometry is inconsistent.
    """
    header = read_header(path)
    with translate_parse_errors(f"{name}: {path}"):
        if header.Modality == "SEG":
            return read_seg(header, name)
        return read_rtstruct(header, name, warnings, like)
