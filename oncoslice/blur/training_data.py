"""Read a site's mammograms and contours as labeled windows, grouped by patient."""

import re
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import sparse

from oncoslice.blur.assessment import measure_spectra
from oncoslice.blur.breast_mask import downsample
from oncoslice.blur.discovery import list_image_files
from oncoslice.blur.mammogram import Mammogram, read_image_file, read_mammogram, to_gray_slice
from oncoslice.core.errors import InputError
from oncoslice.core.output_directory import write_file
from oncoslice.core.parallel import map_with_progress
from oncoslice.core.progress import Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.imaging.geometry import Grid, from_array, resample
from oncoslice.imaging.io.read import ImageSource, MaskSource, read_mask
from oncoslice.imaging.io.write import write_image

CONTOUR = re.compile(r"(.+?)((_blur|_seg|_mask)(\.seg)?\.(nrrd|nii|nii\.gz|png|tiff?)|\.seg\.nrrd)", re.I)
DOCUMENT_SUFFIXES = (".txt", ".csv", ".xlsx", ".json", ".md", ".pdf", ".mrml")
MIN_CONTOUR_FRACTION = 0.75


@dataclass(frozen=True)
class Example:
    """One training image's window spectra and labels."""

    power: np.ndarray
    centers_mm: np.ndarray
    labels: np.ndarray
    """For each window, whether at least three quarters of it lie in the contour."""
    blurred: bool
    """Whether anything was drawn on the image."""
    patient_keys: tuple[str, ...]
    """Keys for the patient ID and the patient's directory, where the image has them."""


def read_examples(
    directory: Path, pixel_size: float | None, warnings: list[TaskWarning], progress: Progress
) -> list[Example]:
    """Read every mammogram under a training directory, with its contour.

    Args:
        directory: The training directory.
        pixel_size: In mm, for images that declare none.
        warnings: Receives each image's warnings.
        progress: Receives progress events.

    Returns:
        One example per image.

    Raises:
        InputError: An image or a contour is invalid, or an image has no patient.
    """
    directory = directory.absolute()

    def read(pair: tuple[Path, Path | None]) -> Example:
        path, contour = pair
        parts, image_warnings = path.relative_to(directory).parts, list[TaskWarning]()
        try:
            mammogram = read_mammogram(path, pixel_size, image_warnings)
            windows, power = measure_spectra(mammogram, image_warnings)
            contour_mask = (
                _read_contour_mask(contour, mammogram, image_warnings) if contour else np.zeros((1, 1), bool)
            )
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        patient_keys = (f"folder {parts[0]}",) * (len(parts) > 1)
        patient_keys += (f"ID {mammogram.patient}",) * bool(mammogram.patient)
        if not patient_keys:
            raise InputError(f"{path} has no patient ID. Put each patient's images in a folder of their own.")
        labels = (
            windows.get_mask_fractions(downsample(contour_mask, windows.breast.shape)) >= MIN_CONTOUR_FRACTION
        )
        if contour_mask.any() and not labels.any():
            message = "The contour does not cover three quarters of any window in the breast."
            image_warnings.append(TaskWarning("contour_too_small", message))
        warnings.extend(warning.with_message(f"{path}: {warning}") for warning in image_warnings)
        return Example(power, windows.centers_mm, labels, bool(contour_mask.any()), patient_keys)

    return map_with_progress(
        read, list(_pair_images_with_contours(directory).items()), progress, "Reading the mammograms"
    )


def add_example(
    source: ImageSource, contour: MaskSource | None, pixel_size: float | None, directory: Path, patient: str
) -> Path:
    """Copy a mammogram and its contour into a training directory. Adding it again replaces its contour.

    Args:
        source: The mammogram.
        contour: The blurred region, or `None` for a sharp image.
        pixel_size: In mm, if the image declares none.
        directory: The training directory.
        patient: The name of the patient's subdirectory.

    Returns:
        The path of the copied image.

    Raises:
        InputError: `patient` is empty, or the image is already stored under another patient.
    """
    if not (patient_key := re.sub(r"[^\w-]+", "_", patient.strip())):
        raise InputError("Name the patient, so that her images stay in one fold.")
    mammogram = read_mammogram(source, pixel_size, [])
    path = directory / patient_key / f"{zlib.crc32(mammogram.pixels.data):08x}.nrrd"
    if duplicates := [other for other in directory.glob(f"*/{path.name}") if other != path]:
        raise InputError(f"This image is in the training folder already, as {duplicates[0]}.")
    contour_mask = (
        _read_contour_mask(contour, mammogram, [])
        if contour is not None
        else np.zeros(mammogram.pixels.shape, bool)
    )
    grid = Grid(mammogram.image.GetSize(), np.diag([*mammogram.spacing[::-1], 1, 1]))
    for target, pixels in (path, mammogram.pixels), (path.with_name(f"{path.stem}_blur.nrrd"), contour_mask):
        with write_file(target) as staged:
            write_image(from_array(pixels[None], grid), staged)
    return path


def group_by_patient(examples: list[Example]) -> np.ndarray:
    """Group examples by patient. Sharing a directory or an ID, transitively, makes one patient.

    Args:
        examples: The training examples.

    Returns:
        Each example's patient index.
    """
    images = [index for index, example in enumerate(examples) for _ in example.patient_keys]
    _, patient_keys = np.unique(
        [patient_key for example in examples for patient_key in example.patient_keys], return_inverse=True
    )
    links = sparse.csr_array((np.ones(len(images)), (images, patient_keys)))
    return np.asarray(sparse.csgraph.connected_components(links @ links.T)[1])


def _pair_images_with_contours(directory: Path) -> dict[Path, Path | None]:
    if not directory.is_dir():
        raise InputError(f"{directory} is not a folder.")
    files = [path for path in list_image_files(directory) if path.suffix.lower() not in DOCUMENT_SUFFIXES]
    pairs: dict[Path, Path | None] = {path: None for path in files if not CONTOUR.fullmatch(path.name)}
    for path in files:
        if match := CONTOUR.fullmatch(path.name):
            names = (match[1], match[1].removesuffix("_blur"))
            images = [p for p in pairs if (p.stem in names or p.name in names) and p.parent == path.parent]
            if len(images) != 1 or pairs[images[0]]:
                raise InputError(
                    f"The contour {path} needs exactly one image named '{match[1]}' "
                    "beside it, with no other contour."
                )
            pairs[images[0]] = path
    if not any(pairs.values()):
        raise InputError(
            f"{directory} contains no contour. Save each as NAME.seg.nrrd or NAME_blur.png beside NAME."
        )
    return pairs


def _read_contour_mask(contour: MaskSource, mammogram: Mammogram, warnings: list[TaskWarning]) -> np.ndarray:
    """Return the union of the contour's segments on the mammogram's pixels."""
    image = mammogram.image
    has_geometry = not isinstance(contour, Path) or contour.name.lower().endswith(".seg.nrrd")
    if isinstance(contour, Path) and not has_geometry:
        mask = to_gray_slice(read_image_file(contour))
    else:
        mask = read_mask(contour, "The contour", warnings).labels
    contour_mask = sitk.GetArrayViewFromImage(mask) > 0
    # Where the pixel size came from the user, a contour may carry it while the image's file does not.
    same_scale = np.allclose(mask.GetSpacing()[:2], image.GetSpacing()[:2])
    if mask.GetSize() == image.GetSize() and not (has_geometry and same_scale):
        return np.asarray(contour_mask[0])
    if has_geometry:
        resampled = sitk.GetArrayFromImage(resample(mask, image, labels=True))[0] > 0
        areas = [np.prod(item.GetSpacing()[:2]) for item in (image, mask)]
        if resampled.sum() * areas[0] >= 0.5 * contour_mask.sum() * areas[1]:
            return np.asarray(resampled)
    raise InputError("The contour does not lie on this image.")
