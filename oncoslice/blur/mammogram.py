"""Read a 2D mammogram, with the pixel size that the file or the user declares."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from PIL import Image

from oncoslice.blur.request import MAX_PIXEL_MM, MIN_PIXEL_MM, check_pixel_size
from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning
from oncoslice.imaging.checks import MODALITY_KEY, get_dicom_file
from oncoslice.imaging.dicom.series import is_dicom, read_header, translate_parse_errors
from oncoslice.imaging.geometry import Grid, from_array
from oncoslice.imaging.io.paths import get_itk_path
from oncoslice.imaging.io.read import ImageSource

MAX_LENGTH_MM = 600
MAX_PIXELS = 150_000_000
SPACING_TAGS = ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing")
PRINTER_DPI = (200, 240, 300, 350, 360, 400, 600, 1200)
"""Default resolutions of image editors, which are unrelated to the detector's pixel size."""

Spacing = tuple[float, float]


@dataclass(frozen=True)
class Mammogram:
    """A mammogram with its pixel size and DICOM header."""

    image: sitk.Image
    """One slice, with the geometry that Slicer gives the file, so that results overlay it."""
    spacing: Spacing
    """The true pixel size in mm: between rows, then between columns."""
    header: pydicom.Dataset = field(default_factory=pydicom.Dataset, repr=False)
    """Empty for other formats. It contains identifiers."""

    @property
    def patient(self) -> str | None:
        """The DICOM patient ID."""
        return str(self.header.get("PatientID") or "") or None

    @property
    def pixels(self) -> np.ndarray:
        """A 2D array view of `image`."""
        return np.asarray(sitk.GetArrayViewFromImage(self.image))[0]

    def get_grid(self, shape: tuple[int, ...]) -> Grid:
        """Return a grid that covers the image exactly.

        Args:
            shape: The number of cells, as (rows, columns).

        Returns:
            A grid of the size (columns, rows, 1), in the image's physical coordinates.
        """
        scale = np.divide(self.image.GetSize()[:2], shape[::-1])
        cell_to_pixel = np.diag([*scale, 1, 1])
        cell_to_pixel[:2, 3] = (scale - 1) / 2
        return Grid((*shape[::-1], 1), Grid.from_image(self.image).affine @ cell_to_pixel)


def read_mammogram(source: ImageSource, pixel_size: float | None, warnings: list[TaskWarning]) -> Mammogram:
    """Read and validate a mammogram.

    Args:
        source: A file, or an image in memory.
        pixel_size: In mm. Used if the source declares none, and overrides the dpi of a PNG or TIFF.
        warnings: Receives warnings about compression, pixel size and non-finite pixels.

    Returns:
        The mammogram.

    Raises:
        InputError: The source is unreadable or not a 2D mammogram, or its pixel size is unknown.
    """
    declared_spacing: Spacing | None
    header = pydicom.Dataset()
    if isinstance(source, sitk.Image):
        image = to_gray_slice(source)
        declared_spacing = image.GetSpacing()[1::-1]
        if file := get_dicom_file(source):
            header = read_header(file)
            _check_header(header, warnings)
            # Slicer reads only the tag that is usual for the kind of file. Any other size is the user's.
            if any(np.allclose(declared_spacing, size) for size in [(1.0, 1.0), *_read_tag_spacings(header)]):
                declared_spacing = _select_tag_spacing(header)
        elif source.HasMetaDataKey(MODALITY_KEY):
            _check_modality(source.GetMetaData(MODALITY_KEY).strip(), "BREAST")
        elif np.isclose(25.4 / declared_spacing[0], PRINTER_DPI, rtol=1e-4).any():
            declared_spacing = None
    elif not (path := Path(source).expanduser()).is_file():
        raise InputError(f"{path} does not exist.")
    elif is_dicom(path):
        header = read_header(path)
        _check_header(header, warnings)
        image, declared_spacing = to_gray_slice(read_image_file(path)), _select_tag_spacing(header)
    else:
        image = to_gray_slice(read_image_file(path))
        declared_spacing = image.GetSpacing()[1::-1]
        if path.suffix.lower() in (".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp"):
            declared_spacing = None if pixel_size else _read_dpi_spacing(path, declared_spacing)
        if path.suffix.lower() in (".jpg", ".jpeg"):
            message = "JPEG compression removes fine detail. Use the original image if there is one."
            warnings.append(TaskWarning("lossy_compression", message))
    spacing = _resolve_spacing(declared_spacing, pixel_size, warnings)
    if (length_mm := max(np.multiply(image.GetSize()[1::-1], spacing))) > MAX_LENGTH_MM:
        raise InputError(f"The image would be {length_mm:.0f} mm long. Check its pixel size.")
    header.pop("PixelData", None)
    return Mammogram(_replace_non_finite(image, warnings), spacing, header)


def read_image_file(path: Path) -> sitk.Image:
    """Read an image with ITK, which inverts MONOCHROME1 pixels.

    Args:
        path: The image file.

    Returns:
        The image.

    Raises:
        InputError: If the file is unreadable or `_check_size` rejects its size.
    """
    reader = sitk.ImageFileReader()
    try:
        with get_itk_path(path) as alias:
            reader.SetFileName(alias)
            reader.ReadImageInformation()
            _check_size(reader.GetSize())
            return reader.Execute()
    except RuntimeError as error:
        raise InputError("The file is truncated, damaged or not an image.") from error


def to_gray_slice(image: sitk.Image) -> sitk.Image:
    """Convert `image` to a scalar 3D image of one slice.

    Args:
        image: A 2D to 4D image.

    Returns:
        The slice, with only the first component of vector pixels.

    Raises:
        InputError: If `image` has color or complex pixels, or `_check_size` rejects its size.
    """
    _check_size(image.GetSize())
    if "complex" in image.GetPixelIDTypeAsString():
        raise InputError("Not a mammogram: the image has complex values.")
    if "vector" in image.GetPixelIDTypeAsString():
        array = sitk.GetArrayViewFromImage(image)
        if array.shape[-1] > 2 and (array[..., 1:3] != array[..., :1]).mean() > 0.01:
            raise InputError("Not a mammogram: the image is in color.")
        image = sitk.VectorIndexSelectionCast(image, 0)
    if image.GetDimension() == 4:
        image = image[:, :, :, 0]
    return sitk.JoinSeries(image) if image.GetDimension() == 2 else image


def _check_size(size: tuple[int, ...]) -> None:
    if math.prod(size[2:]) > 1:
        raise InputError(
            f"Not a 2D mammogram: the image has {math.prod(size[2:])} slices or frames. If views were "
            "stacked as they were loaded, give their folder instead."
        )
    if math.prod(size) > MAX_PIXELS:
        raise InputError(f"The image has {size[0]} x {size[1]} pixels, over the limit of {MAX_PIXELS:,}.")


def _check_modality(modality: str, body_part: str) -> None:
    is_radiograph = modality in ("CR", "DX", "RG") and body_part == "BREAST"
    if not is_radiograph and not (modality in ("MG", "OT", "SC", "") and body_part in ("BREAST", "")):
        suffix = f" of {body_part}" if body_part not in ("BREAST", "") else ""
        raise InputError(f"Not a mammogram: the DICOM modality is {modality or 'missing'}{suffix}.")


@translate_parse_errors("The file")
def _check_header(header: pydicom.Dataset, warnings: list[TaskWarning]) -> None:
    if "PixelData" not in header:
        raise InputError("Not a mammogram: the file contains no DICOM image.")
    modality = str(header.get("Modality") or "")
    _check_modality(modality, "" if modality == "MG" else str(header.get("BodyPartExamined") or "").upper())
    image_type = str(header.get("ImageType", ""))
    if "GENERATED_2D" in image_type:
        message = "This view was synthesized from tomosynthesis, which smears detail along the sweep."
        warnings.append(TaskWarning("synthesized_view", message))
    elif "TOMO" in image_type and "TOMO_2D" not in image_type:
        raise InputError("Not a 2D mammogram: this is a tomosynthesis slice or projection.")
    if header.get("LossyImageCompression") == "01":
        warnings.append(TaskWarning("lossy_compression", "Lossy compression has removed fine detail."))


def _select_tag_spacing(header: pydicom.Dataset) -> Spacing | None:
    """Return the first spacing in the header that is not a placeholder."""
    return next((size for size in _read_tag_spacings(header) if min(size) > 0 and max(size) != 1), None)


@translate_parse_errors("The file")
def _read_tag_spacings(header: pydicom.Dataset) -> list[Spacing]:
    tags = (np.atleast_1d(np.array(header.get(tag) or 0, float)) for tag in SPACING_TAGS)
    return [(float(values[0]), float(values[-1])) for values in tags]


def _read_dpi_spacing(path: Path, spacing: Spacing) -> Spacing | None:
    if spacing == (1, 1) and path.suffix.lower() == ".png":  # ITK reads sCAL, and not the usual pHYs.
        with Image.open(path) as image:
            x_dpi, y_dpi = image.info.get("dpi", (0, 0))
        spacing = (25.4 / y_dpi, 25.4 / x_dpi) if x_dpi and y_dpi else spacing
    return spacing if max(spacing) <= MAX_PIXEL_MM and round(25.4 / spacing[0]) not in PRINTER_DPI else None


def _resolve_spacing(
    declared_spacing: Spacing | None, pixel_size: float | None, warnings: list[TaskWarning]
) -> Spacing:
    is_in_range = (
        declared_spacing is not None
        and min(declared_spacing) >= MIN_PIXEL_MM
        and max(declared_spacing) <= MAX_PIXEL_MM
    )
    if pixel_size and not is_in_range:
        declared_spacing = (pixel_size, pixel_size)
    if declared_spacing is None or declared_spacing == (1, 1):
        raise InputError(
            "The image does not state its pixel size. Give it in mm (--pixel-size; often 0.05 to 0.1)."
        )
    for size in declared_spacing:
        check_pixel_size(size)
    if pixel_size and not np.allclose(declared_spacing, pixel_size, rtol=0.02):
        message = (
            f"The image's own pixel size, {declared_spacing[0]:g} mm, was used instead of {pixel_size:g}."
        )
        warnings.append(TaskWarning("pixel_size_ignored", message))
    return float(declared_spacing[0]), float(declared_spacing[1])


def _replace_non_finite(image: sitk.Image, warnings: list[TaskWarning]) -> sitk.Image:
    array = sitk.GetArrayViewFromImage(image)
    if array.dtype.kind != "f" or (finite := np.isfinite(array)).all():
        return image
    message = f"{finite.size - finite.sum()} NaN or infinite pixels were replaced."
    warnings.append(TaskWarning("non_finite_values", message))
    return from_array(np.where(finite, array, array.min(where=finite, initial=0)), image)
