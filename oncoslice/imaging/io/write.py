"""Writes images and segmentations atomically."""

from collections.abc import Mapping
from pathlib import Path

import SimpleITK as sitk

from oncoslice.core.errors import OncoSliceError
from oncoslice.core.filesystem import write_atomically
from oncoslice.imaging.io.paths import get_itk_path
from oncoslice.imaging.io.seg_nrrd import to_layered_image
from oncoslice.imaging.segmentation import Segmentation


def write_image(image: sitk.Image, path: Path, fields: Mapping[str, str] | None = None) -> None:
    """Write a compressed image without its metadata, which may identify a patient.

    Args:
        image: A 3D image.
        path: The output file, whose suffix selects the format.
        fields: The only metadata to write.

    Raises:
        OncoSliceError: The format is unsupported, or the file cannot be written.
    """
    image = sitk.Image(image)
    for key in image.GetMetaDataKeys():
        image.EraseMetaData(key)
    for key, text in (fields or {}).items():
        image.SetMetaData(key, text)
    try:
        with write_atomically(path) as staged_path, get_itk_path(staged_path, writing=True) as itk_path:
            sitk.WriteImage(image, itk_path, useCompression=True, compressionLevel=1)
            # ITK ignores a full disk, so this write detects it.
            staged_path.with_name("probe").write_bytes(bytes(4096))
    except RuntimeError as error:
        raise OncoSliceError(f"{path} could not be written. Check its file type and free space.") from error


def write_segmentation(segmentation: Segmentation, path: Path, tags: Mapping[str, str] | None = None) -> None:
    """Write a `.seg.nrrd` with names, colors and terminology.

    Args:
        segmentation: The segmentation.
        path: The output file.
        tags: Slicer tags for every segment.

    Raises:
        OncoSliceError: The file cannot be written.
    """
    image, fields = to_layered_image(segmentation, tags or {})
    write_image(image, path, fields)
