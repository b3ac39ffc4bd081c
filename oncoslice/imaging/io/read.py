"""Reads files, DICOM directories and in-memory images as validated 3D images and masks."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning
from oncoslice.imaging.geometry import MAX_ROUNDING_SKEW, Grid, from_array, resample
from oncoslice.imaging.io.nifti import read_nifti
from oncoslice.imaging.io.paths import get_itk_path
from oncoslice.imaging.io.seg_nrrd import read_header_segments, round_labels, to_segmentation
from oncoslice.imaging.limits import check_size
from oncoslice.imaging.segmentation import Segmentation

type ImageSource = str | Path | sitk.Image
type MaskSource = ImageSource | Segmentation
NIFTI_SUFFIXES = (".nii", ".nii.gz")


def read_image(source: ImageSource, name: str, warnings: list[TaskWarning]) -> sitk.Image:
    """Read a 3D scalar image with finite values and an orthonormal direction matrix.

    Args:
        source: An image, an image file, a DICOM directory, or any file of a DICOM series.
        name: The name of the input in messages.
        warnings: Receives the warnings.

    Returns:
        The image. A DICOM PET is in SUVbw.

    Raises:
        InputError: `source` is missing, corrupt, too large, or not one 3D scalar volume.
    """
    loaded = _load_image(source, name, warnings)
    image = _replace_nonfinite(_to_scalar(loaded, name), name, warnings)
    image = _orthonormalize(image, name, warnings, labels=False)
    for key in loaded.GetMetaDataKeys() if image is not loaded else ():
        image.SetMetaData(key, loaded.GetMetaData(key))
    return image


def read_mask(
    source: MaskSource,
    name: str,
    warnings: list[TaskWarning],
    like: sitk.Image | Grid | None = None,
    keep_overlaps: bool = False,
) -> Segmentation:
    """Read a label map. Segments that the file does not name are called "Label N".

    Args:
        source: A segmentation, a label image or its file, or a DICOM SEG or RTSTRUCT.
        name: The name of the input in messages.
        warnings: Receives the warnings.
        like: The mask's scan. Its grid is used for an RTSTRUCT whose source series is not found.
        keep_overlaps: Whether to retain overlapping segments completely, in `Segmentation.overlapping`.

    Returns:
        The segmentation, with an orthonormal direction matrix.

    Raises:
        InputError: `source` is missing, corrupt, too large, or not a mask.
    """
    if not isinstance(source, Segmentation):
        source = to_segmentation(load_mask(source, name, warnings, like), name, warnings, keep_overlaps)
    overlapping = source.overlapping.items() if keep_overlaps else ()
    return Segmentation(
        _orthonormalize(source.labels, name, warnings, labels=True),
        source.segments,
        {value: _orthonormalize(mask, name, [], labels=True) for value, mask in overlapping},
    )


def load_mask(
    source: ImageSource, name: str, warnings: list[TaskWarning], like: sitk.Image | Grid | None = None
) -> sitk.Image:
    """Load a mask without merging its layers.

    Args:
        source: A label image or its file, or a DICOM SEG or RTSTRUCT.
        name: The name of the input in messages.
        warnings: Receives the warnings.
        like: The mask's scan. Its grid is used for an RTSTRUCT whose source series is not found.

    Returns:
        An image with one component for each layer, and the segments as metadata.

    Raises:
        InputError: `source` is missing, corrupt or too large.
    """
    if not isinstance(source, sitk.Image) and not str(source).lower().endswith((*NIFTI_SUFFIXES, ".nrrd")):
        from oncoslice.imaging.dicom.masks import find_dicom_mask, read_dicom_mask

        if path := find_dicom_mask(Path(source).expanduser().absolute(), name):
            source = read_dicom_mask(path, name, warnings, None if like is None else Grid.from_image(like))
    return _replace_nonfinite(_load_image(source, name, warnings), name, warnings)


def _load_image(source: ImageSource, name: str, warnings: list[TaskWarning]) -> sitk.Image:
    source = source if isinstance(source, sitk.Image) else Path(source).expanduser().absolute()
    try:
        image = source if isinstance(source, sitk.Image) else _read_path(source, name, warnings)
    except RuntimeError as error:
        raise InputError(f"{name}: {source} is truncated, damaged or not an image file.") from error
    check_size(image.GetSize(), name)
    if image.GetDimension() == 4 and image.GetSize()[3] == 1:
        image = image[:, :, :, 0]
    if image.GetDimension() > 3:
        raise InputError(f"{name} contains {image.GetSize()[3]} volumes, expected one 3D volume.")
    if image.GetDimension() < 3:
        raise InputError(f"{name} is a 2D image, not a volume.")
    if "complex" in image.GetPixelIDTypeAsString():
        raise InputError(f"{name} has complex values, expected a magnitude image.")
    return image


def _read_path(path: Path, name: str, warnings: list[TaskWarning]) -> sitk.Image:
    if not path.exists():
        raise InputError(f"{name}: {path} does not exist.")
    if path.is_file() and path.name.lower().endswith(NIFTI_SUFFIXES):
        return read_nifti(path, name, warnings)
    if path.is_file():
        with get_itk_path(path) as itk_path:
            if sitk.ImageFileReader.GetImageIOFromFileName(itk_path) != "GDCMImageIO":
                reader = sitk.ImageFileReader()
                reader.SetFileName(itk_path)
                reader.ReadImageInformation()
                check_size((*reader.GetSize(), reader.GetNumberOfComponents()), name)
                return reader.Execute()
    from oncoslice.imaging.dicom.series import select_series
    from oncoslice.imaging.dicom.volume import read_series

    return read_series(select_series(path, name), name, warnings)


def _to_scalar(image: sitk.Image, name: str) -> sitk.Image:
    if min(image.GetSize()) == 1:
        raise InputError(f"{name} is a single slice, not a volume.")
    if "vector" not in image.GetPixelIDTypeAsString():
        return image
    count = image.GetNumberOfComponentsPerPixel()
    array = sitk.GetArrayViewFromImage(image)
    if count > 1 and not (count in (3, 4) and (array[..., 1:3] == array[..., :1]).all()):
        raise InputError(f"{name} contains {count} volumes or color channels, expected one grayscale volume.")
    return sitk.VectorIndexSelectionCast(image, 0)


def _replace_nonfinite(image: sitk.Image, name: str, warnings: list[TaskWarning]) -> sitk.Image:
    array = sitk.GetArrayViewFromImage(image)
    if array.dtype.kind != "f" or (finite := np.isfinite(array)).all():
        return image
    if not finite.any():
        raise InputError(f"{name} contains only NaN or infinite values.")
    fill = _estimate_background(array[finite])
    message = f"{name}: {finite.size - finite.sum()} NaN or infinite voxels were replaced by {fill:g}."
    warnings.append(TaskWarning("nonfinite_voxels", message))
    return from_array(np.where(finite, array, fill), image)


def _estimate_background(values: np.ndarray) -> float:
    """Return the value of air for a CT, and 0 for any other image."""
    return -1000.0 if np.percentile(values.ravel()[::17], 2) < -800 else 0.0


def _orthonormalize(image: sitk.Image, name: str, warnings: list[TaskWarning], labels: bool) -> sitk.Image:
    grid = Grid.from_image(image)
    if not np.isfinite(grid.affine).all() or abs(np.linalg.det(grid.direction)) < 0.1:
        raise InputError(f"{name} has no usable geometry: its axes do not span three dimensions.")
    if grid.skew < 1e-6:
        return image
    if grid.skew < MAX_ROUNDING_SKEW:
        left, _, right = np.linalg.svd(grid.direction)
        repaired = sitk.Image(image)
        repaired.SetDirection((left @ right).ravel().tolist())
        return repaired
    # Gram-Schmidt keeps the slice plane, so that a tilted stack is only shifted within its slices.
    direction, steps = np.linalg.qr(grid.affine[:3, :3])
    target_grid = Grid.from_points(grid.get_corners(), np.diag(steps), direction)
    check_size(target_grid.size, name)
    message = f"{name} has sheared axes, as from a tilted gantry, and was resampled to orthogonal ones."
    warnings.append(TaskWarning("sheared_axes", message))
    fill = 0.0 if labels else _estimate_background(sitk.GetArrayViewFromImage(image))
    return resample(image, target_grid, labels=labels, fill=fill)


def read_layers(
    mask: sitk.Image | Segmentation, name: str, warnings: list[TaskWarning]
) -> list[Segmentation]:
    """Split a mask into its layers, and read each as `read_mask` does.

    Args:
        mask: The result of `load_mask`, or a segmentation.
        name: The name of the input in messages.
        warnings: Receives the warnings.

    Returns:
        A segmentation for each layer, all on one grid.

    Raises:
        InputError: The values are not labels.
    """
    if isinstance(mask, Segmentation) or mask.GetNumberOfComponentsPerPixel() == 1:
        return [read_mask(mask, name, warnings)]
    entries = read_header_segments(mask)
    if "float" in mask.GetPixelIDTypeAsString() and entries:
        labels, _ = round_labels(sitk.GetArrayViewFromImage(mask), name)
        mask = from_array(labels.astype("uint16"), Grid.from_image(mask))
    layers = [
        Segmentation(sitk.VectorIndexSelectionCast(mask, index), tuple(s for s, i in entries if i == index))
        for index in sorted({layer for _, layer in entries})
    ]
    return [read_mask(layer, name, warnings) for layer in layers or [mask]]
