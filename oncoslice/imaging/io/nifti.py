"""Reads NIfTI files with nibabel, because ITK silently zeroes NaNs and pads a truncated file."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.lib.recfunctions import structured_to_unstructured

from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning
from oncoslice.imaging.geometry import LPS_TO_RAS, MAX_ROUNDING_SKEW, Grid, from_array
from oncoslice.imaging.io.paths import get_itk_path
from oncoslice.imaging.limits import check_size

MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
MAX_DEFLATE_RATIO = 1032
"""The highest compression ratio that gzip can reach."""


def read_nifti(path: Path, name: str, warnings: list[TaskWarning]) -> sitk.Image:
    """Read a NIfTI file.

    Args:
        path: A `.nii` or `.nii.gz` file.
        name: The name of the input in messages.
        warnings: Receives the warnings.

    Returns:
        A 3D image. Further axes of the file become vector components.

    Raises:
        InputError: The file is truncated or corrupt, or exceeds the size limit.
    """
    import nibabel
    from isal import igzip

    try:
        file: Any = nibabel.load(path)
        check_size(file.shape, name)
        ratio, opener = (MAX_DEFLATE_RATIO, igzip.open) if path.name.lower().endswith(".gz") else (1, open)
        if math.prod(file.shape) * file.get_data_dtype().itemsize > ratio * path.stat().st_size:
            raise EOFError  # nibabel would first allocate the declared size.
        with opener(path, "rb") as stream:
            array = np.asarray(type(file).from_stream(stream).dataobj)
            stream.read(1)  # gzip verifies its checksum only at the end of the stream.
    except (InputError, MemoryError, PermissionError):
        raise
    except Exception as error:
        raise InputError(f"{name}: {path} is truncated, damaged or not a NIfTI file.") from error
    if array.dtype.names:
        array = structured_to_unstructured(array)
    size = (*array.shape, 1, 1)[:3]
    array = array.reshape(*size, -1, order="A").transpose(2, 1, 0, 3)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    grid = Grid(size, _read_affine(file.header, path, name, warnings))
    return from_array(array[..., 0] if array.shape[3] == 1 else array, grid)


def _read_affine(header: Any, path: Path, name: str, warnings: list[TaskWarning]) -> np.ndarray:
    forms = [form for form, code in (header.get_sform(coded=True), header.get_qform(coded=True)) if code]
    # A qform cannot represent shear, so beside a sheared sform it is only an approximation.
    if forms and (np.allclose(forms[0], forms[-1], atol=0.02) or Grid((), forms[0]).skew > MAX_ROUNDING_SKEW):
        scale = MM_PER_UNIT.get(header.get_xyzt_units()[0], 1.0)
        return np.asarray(np.diag([scale, scale, scale, 1]) @ LPS_TO_RAS @ forms[0])
    if forms:
        message = f"{name}: the file's qform and sform disagree. The one that Slicer shows was used."
    else:
        message = f"{name}: the file states no orientation, so left and right are uncertain."
    warnings.append(TaskWarning("uncertain_orientation", message))
    reader = sitk.ImageFileReader()
    with get_itk_path(path) as itk_path:
        reader.SetFileName(itk_path)
        reader.ReadImageInformation()
    axis_count = min(reader.GetDimension(), 3)
    direction = np.reshape(reader.GetDirection(), (reader.GetDimension(), -1))
    affine = np.eye(4)
    affine[:axis_count, :axis_count] = (direction * reader.GetSpacing())[:axis_count, :axis_count]
    affine[:axis_count, 3] = reader.GetOrigin()[:axis_count]
    return affine
