"""Reads the PET or the CT from a directory that may contain a whole PET/CT study."""

from pathlib import Path

import SimpleITK as sitk

from oncoslice.core.warnings import TaskWarning
from oncoslice.imaging.dicom.series import Series, check_concatenations, find_series
from oncoslice.imaging.dicom.volume import read_series
from oncoslice.imaging.io.read import ImageSource, read_image
from oncoslice.imaging.suv.tags import PetTags


def read_scan(source: ImageSource, name: str, modality: str, warnings: list[TaskWarning]) -> sitk.Image:
    """Read an image as `read_image` does, selecting a series from a directory by its modality.

    Args:
        source: An image, an image file, a DICOM directory, or any file of a DICOM series.
        name: The name of the input in messages.
        modality: The DICOM modality. If exactly one series is a volume of it, the others are ignored.
        warnings: Receives the warnings.

    Returns:
        The image.

    Raises:
        InputError: `source` is unreadable or ambiguous.
    """
    if not isinstance(source, sitk.Image) and (directory := Path(source).expanduser().absolute()).is_dir():
        matches = [series for series in find_series(directory) if _is_volume_of(series, modality)]
        if len(matches) == 1:
            check_concatenations(matches[0].headers, name)
            source = read_series(matches[0], name, warnings)
    return read_image(source, name, warnings)


def locate_series(source: ImageSource, modality: str) -> ImageSource:
    """Return a file of the series that `read_scan` selects among several, or else `source` itself.

    Args:
        source: The image source. Only a directory is searched.
        modality: The DICOM modality to select.

    Returns:
        The file, or `source`.
    """
    if isinstance(source, str | Path) and (directory := Path(source).expanduser().absolute()).is_dir():
        series_list = find_series(directory)
        matches = [series for series in series_list if _is_volume_of(series, modality)]
        if len(matches) == 1 < len(series_list):
            return Path(str(matches[0].headers[0].filename))
    return source


def _is_volume_of(series: Series, modality: str) -> bool:
    """Return whether `series` has `modality` and is not a localizer, a projection or an uncorrected PET."""
    tags = PetTags(series.headers[0])
    is_projection = "LOCALIZER" in tags.get_text("ImageType") or "REPROJECTION" in tags.get_text("SeriesType")
    # GE lists ATTN for its uncorrected series too, whose units are proportional to counts.
    is_uncorrected = modality == "PT" and (tags.is_uncorrected or tags.get_text("Units") == "PROPCNTS")
    return tags.get_text("Modality") == modality and not (is_projection or is_uncorrected)
