"""Reads a DICOM series as a volume."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from oncoslice.core.warnings import TaskWarning
from oncoslice.imaging.checks import MODALITY_KEY
from oncoslice.imaging.dicom.pixels import read_frames
from oncoslice.imaging.dicom.series import Series, translate_parse_errors
from oncoslice.imaging.dicom.stack import SliceStack, build_stack
from oncoslice.imaging.geometry import from_array
from oncoslice.imaging.suv.factors import compute_suv_factors


def read_series(series: Series, name: str, warnings: list[TaskWarning]) -> sitk.Image:
    """Read a series in real-world values, and a PET in SUVbw.

    Args:
        series: The headers of the series.
        name: The name of the input in messages.
        warnings: Receives the warnings.

    Returns:
        The volume, with evenly spaced slices. A tilted gantry gives it sheared axes.

    Raises:
        InputError: The series is corrupt or not one volume, or its SUV cannot be computed.
    """
    with translate_parse_errors(f"{name}: a file in {Path(str(series.headers[0].filename)).parent}"):
        stack = build_stack(series, name, warnings)
        modality, conversion = str(stack.frames[0].header.get("Modality", "")), None
        if modality == "PT":
            factors, conversion = compute_suv_factors([(f.header, f.index) for f in stack.frames], name)
            warnings.extend(conversion.get_warnings(name))
        array = read_frames(stack.frames, name)
    if conversion:
        array = np.multiply(array, factors[:, None, None], dtype=np.float32)
    image = from_array(array if stack.is_uniform else _interpolate_slices(array, stack), stack.grid)
    image.SetMetaData(MODALITY_KEY, modality)
    return conversion.mark(image) if conversion else image


def _interpolate_slices(array: np.ndarray, stack: SliceStack) -> np.ndarray:
    result = np.empty((stack.grid.size[2], *array.shape[1:]), np.float32)
    for k, position in enumerate(np.interp(range(len(result)), stack.slice_indices, range(len(array)))):
        lower = min(int(position), len(array) - 2)
        result[k] = (lower + 1 - position) * array[lower] + (position - lower) * array[lower + 1]
    return result
