"""Rejects images of the wrong type, such as a mask or a CT where an MRI is expected."""

import json
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.imaging.geometry import compute_overlap_fraction

MODALITY_KEY = "0008|0060"
"""The metadata key of an image's DICOM modality, where that is known."""
DICOM_FILE_KEY = "OncoSlice_DicomFile"
"""The metadata key of a DICOM file that another program loaded the image from. The value is JSON."""
MAX_MASK_VALUES = 12
MIN_SPACING_MM = 0.02


def get_metadata(image: sitk.Image, key: str) -> str:
    """Return the metadata value of `key`, or an empty string if it is absent.

    Args:
        image: The image.
        key: The metadata key.

    Returns:
        The value.
    """
    return image.GetMetaData(key) if image.HasMetaDataKey(key) else ""


def get_dicom_file(image: sitk.Image) -> Path | None:
    """Return a DICOM file of the series that another program loaded an image from.

    Args:
        image: The image.

    Returns:
        The path that `DICOM_FILE_KEY` stores, or `None` without that key.
    """
    return Path(json.loads(text)) if (text := get_metadata(image, DICOM_FILE_KEY)) else None


def sample_voxels(image: sitk.Image, count: int = 200_000) -> np.ndarray:
    """Return about `count` voxel values of `image`, sampled on a regular lattice.

    Args:
        image: The 3D image.
        count: The approximate sample size.

    Returns:
        A 1D array.
    """
    array = sitk.GetArrayViewFromImage(image)
    step = max(round((array.size / count) ** (1 / 3)), 1)
    return np.array(array[::step, ::step, ::step]).ravel()


def check_intensities(image: sitk.Image, name: str) -> None:
    """Verify that an image is neither constant nor a mask.

    Args:
        image: A 3D image.
        name: The name of the input in messages.

    Raises:
        InputError: It has at most `MAX_MASK_VALUES` distinct values.
    """
    if np.unique(sample_voxels(image)).size > MAX_MASK_VALUES:
        return
    values = np.unique(sitk.GetArrayViewFromImage(image))
    if values.size == 1:
        raise InputError(f"{name} is constant: every voxel is {values[0]:g}.")
    if values.size <= MAX_MASK_VALUES:
        raise InputError(f"{name} has only {values.size} distinct values, so it is a mask and not a scan.")


def has_hounsfield_values(image: sitk.Image) -> bool:
    """Return whether the values are Hounsfield units, with or without an offset of 1024.

    Args:
        image: The scan.

    Returns:
        True for CT values.
    """
    values = sample_voxels(image).astype(np.float32)
    body = values[values > -500]
    if not body.size:
        return False
    has_air, has_fat = (values < -800).mean() > 0.01, ((body > -150) & (body < -30)).mean() > 0.02
    has_muscle = ((body > 20) & (body < 90)).mean() > 0.1
    if (has_air or (has_fat and has_muscle)) and (np.abs(body) < 150).mean() > 0.3:
        return True
    # MRI values can be near 1024 too, but lack the narrow soft-tissue peak and the bone values above it.
    shifted = values[values > 500] - 1024
    peak = max((np.abs(shifted - center) < 20).sum() for center in range(0, 80, 10))
    return bool(peak > 0.25 * shifted.size and (shifted > 400).sum() > 0.02 * shifted.size)


def check_mri(image: sitk.Image, name: str) -> None:
    """Verify that an image can be an MRI.

    Args:
        image: A 3D image.
        name: The name of the input in messages.

    Raises:
        InputError: It is constant or a mask, or its modality or values are not those of an MRI.
    """
    check_intensities(image, name)
    if (modality := get_metadata(image, MODALITY_KEY)) in ("CT", "PT", "NM", "US"):
        raise InputError(f"{name} is a {modality} scan, according to its DICOM header. An MRI is needed.")
    if has_hounsfield_values(image):
        raise InputError(f"{name} looks like a CT: its values are Hounsfield units. An MRI is needed.")


def check_spacing(image: sitk.Image, name: str) -> None:
    """Verify that the voxel spacing is plausible for a clinical scan.

    Args:
        image: A 3D image.
        name: The name of the input in messages.

    Raises:
        InputError: It is below `MIN_SPACING_MM`, as when it is stored in meters.
    """
    if (spacing := min(image.GetSpacing())) < MIN_SPACING_MM:
        raise InputError(f"{name} has a voxel spacing of {spacing:.2g} mm. It may be stored in meters.")


def check_overlap(image: sitk.Image, name: str, reference: sitk.Image, reference_name: str) -> None:
    """Verify that two images overlap in physical space.

    Args:
        image: A 3D image.
        name: The name of the input in messages.
        reference: The other image.
        reference_name: Its name in messages.

    Raises:
        InputError: Less than 10% of either field of view is within the other.
    """
    if max(compute_overlap_fraction(image, reference), compute_overlap_fraction(reference, image)) < 0.1:
        raise InputError(
            f"{name} and {reference_name} do not overlap in space. Check that they are from the same session."
        )
