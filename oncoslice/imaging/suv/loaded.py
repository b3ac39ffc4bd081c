"""Converts a PET to SUVbw that another program loaded from DICOM, and may have modified since."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.imaging.dicom.series import Series, read_header
from oncoslice.imaging.dicom.volume import read_series
from oncoslice.imaging.geometry import Grid, from_array, resample
from oncoslice.imaging.suv.conversion import SuvConversion, has_suv_values
from oncoslice.imaging.suv.patient import read_body_measurements
from oncoslice.imaging.suv.tags import PetTags

ALREADY_CONVERTED = SuvConversion("the volume was already in SUV")


def convert_loaded_pet(image: sitk.Image, files: Sequence[Path], name: str, units: str = "") -> sitk.Image:
    """Convert a loaded PET to SUVbw, unless it is already converted.

    Args:
        image: The loaded volume.
        files: The DICOM files that it was loaded from.
        name: The name of the input in messages.
        units: The units that the loading program declares.

    Returns:
        The image in SUVbw, on the grid of `image`.

    Raises:
        InputError: SUV cannot be computed, or the slices have different factors and the grid has changed.
    """
    if "SUVBW" in units.upper():
        return replace(ALREADY_CONVERTED, **read_body_measurements(PetTags(read_header(files[0])))).mark(
            image
        )
    if read_header(files[0]).get("Units") == "BQML" and "SUV" not in units.upper() and has_suv_values(image):
        return image  # Already converted, by an unknown method.
    source = _read_cached_series(tuple((path, path.stat().st_mtime_ns) for path in files), name)
    conversion, values = SuvConversion.from_image(source), sitk.GetArrayViewFromImage(image)
    assert conversion is not None
    factor = None if "SUV" in units.upper() else conversion.factor
    if (reordered := _reorder_like(image, source)) is not None:
        expected = sitk.GetArrayViewFromImage(reordered)
        if factor is None or _is_close(values * factor, expected, factor) or _is_close(values, expected, 0.0):
            return conversion.mark(reordered)
    if factor is None:
        raise InputError(
            f"{name} was cropped, moved or resampled after loading, and no single factor converts it to "
            "SUVbw. Load it again from DICOM."
        )
    log_ratio = np.log(_get_maximum(image) / _get_maximum(source))
    if not 0.1 < factor < 10 and abs(log_ratio) < abs(np.log(factor)) / 2:
        return image  # Its maximum is closer to that in SUV than to the unconverted one.
    return conversion.mark(from_array(values.astype(np.float32) * np.float32(factor), image))


@lru_cache(maxsize=1)
def _read_cached_series(files: tuple[tuple[Path, int], ...], name: str) -> sitk.Image:
    return read_series(Series([read_header(path) for path, _ in dict.fromkeys(files)]), name, [])


def _get_maximum(image: sitk.Image) -> float:
    return max(float(sitk.GetArrayViewFromImage(image).max()), 1e-9)


def _reorder_like(image: sitk.Image, source: sitk.Image) -> sitk.Image | None:
    """Return `source` in the voxel order of `image`, or `None` if their voxels are at different positions."""
    indices = Grid.from_image(source).to_indices(Grid.from_image(image).get_corners())
    ends = np.minimum(np.abs(indices), np.abs(indices + 1 - np.array(source.GetSize())))
    if sorted(image.GetSize()) != sorted(source.GetSize()) or ends.max() > 0.1:
        return None
    return resample(source, image, labels=True)


def _is_close(values: np.ndarray, expected: np.ndarray, rounding: float) -> bool:
    return bool(np.allclose(values, expected, rtol=0.005, atol=1.01 * rounding + 0.005))
