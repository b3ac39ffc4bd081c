"""Decodes the pixels of DICOM frames to real-world values."""

import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.encaps import get_frame
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian, UncompressedTransferSyntaxes

from oncoslice.core.errors import InputError
from oncoslice.imaging.dicom.frames import Frame, get_frame_count, get_frames
from oncoslice.imaging.io.paths import get_itk_path

DEFLATED_FRAMES = "1.2.840.10008.1.2.8.1"
"""The transfer syntax Deflated Image Frame Compression, which neither pydicom nor ITK decodes."""


def read_frames(frames: list[Frame], name: str) -> np.ndarray:
    """Decode, rescale and stack frames.

    Args:
        frames: Frames of one size. Those of one file should be consecutive.
        name: The name of the input in messages.

    Returns:
        A (frame, row, column) array, of at most 16 bits if that is lossless, and of float32 otherwise.

    Raises:
        InputError: A file cannot be decoded.
    """
    volume, header = np.empty(0), None
    for k, frame in enumerate(frames):
        if frame.header is not header:
            header = frame.header
            planes, (slope, intercept) = decode_frames(header, name)
        plane, rescale = planes[frame.index], frame.rescale
        if rescale != (slope, intercept):
            factor = rescale[0] / slope
            plane = plane * factor + (rescale[1] - intercept * factor)
        plane = _downcast(plane)
        if k == 0:
            volume = np.empty((len(frames), *plane.shape), plane.dtype)
        elif not np.can_cast(plane.dtype, volume.dtype):
            volume, filled = np.empty(volume.shape, np.float32), volume[:k]
            volume[:k] = filled
        volume[k] = plane
    return volume


def inflate_frame(frame: Frame) -> np.ndarray:
    """Return the stored values of a frame whose transfer syntax is `DEFLATED_FRAMES`.

    Args:
        frame: The frame to decompress.

    Returns:
        A (row, column) array.

    Raises:
        ValueError: The frame's data is corrupt.
    """
    header = frame.header
    count, bits = header.Rows * header.Columns, header.BitsAllocated
    data = get_frame(header.PixelData, frame.index, number_of_frames=get_frame_count(header))
    try:
        data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, (count * bits + 7) // 8)
    except zlib.error as error:
        raise ValueError(f"Frame {frame.index + 1} is not a deflate stream") from error
    if bits == 1:
        values = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")[:count]
    else:
        values = np.frombuffer(data, f"<{'i' if header.get('PixelRepresentation') else 'u'}{bits // 8}")
        values = (values << (bits - header.BitsStored)) >> (bits - header.BitsStored)
    return values.reshape(header.Rows, header.Columns)


def describe_compression(header: pydicom.FileDataset) -> str:
    """Return a clause for error messages that names a compressed transfer syntax.

    Args:
        header: The DICOM header.

    Returns:
        The clause, or an empty string if uncompressed.
    """
    syntax = header.file_meta.TransferSyntaxUID
    if syntax in UncompressedTransferSyntaxes:
        return ""
    return f": its compression, {syntax.name}, is unsupported or the data is corrupt. Export it uncompressed"


def decode_frames(header: pydicom.FileDataset, name: str) -> tuple[np.ndarray, tuple[float, float]]:
    """Decode all frames of a file.

    Args:
        header: The DICOM header.
        name: The name of the input in messages.

    Returns:
        The frames, and the rescale slope and intercept that the decoder applied.

    Raises:
        InputError: The compression is unsupported or the data is corrupt.
    """
    if (planes := _read_raw_frames(header)) is not None:
        return planes, (1.0, 0.0)
    if header.file_meta.TransferSyntaxUID == DEFLATED_FRAMES:
        planes = np.stack([inflate_frame(frame) for frame in get_frames([header], name)])
        return ~planes if header.PhotometricInterpretation == "MONOCHROME1" else planes, (1.0, 0.0)
    path = Path(str(header.filename))
    try:
        with get_itk_path(path) as itk_path:
            planes = sitk.GetArrayFromImage(sitk.ReadImage(itk_path, imageIO="GDCMImageIO"))
    except RuntimeError as error:
        raise InputError(f"{name}: {path} cannot be decoded{describe_compression(header)}.") from error
    return planes, Frame(header, 0).rescale  # ITK rescales every frame of a file as it does the first.


def _read_raw_frames(header: pydicom.FileDataset) -> np.ndarray | None:
    """Read uncompressed 16-bit grayscale data, or return `None`. ITK would parse the header again."""
    element: Any = header.get_item("PixelData", keep_deferred=True)
    shape = get_frame_count(header), header.Rows, header.Columns
    bits = header.get("BitsStored")
    if not (
        header.file_meta.TransferSyntaxUID in (ImplicitVRLittleEndian, ExplicitVRLittleEndian)
        and header.get("PhotometricInterpretation") == "MONOCHROME2"
        and element.length == 2 * math.prod(shape)
        and bits in range(9, 17)
        and header.get("HighBit") == bits - 1
    ):
        return None
    dtype = "<i2" if header.get("PixelRepresentation") else "<u2"
    values = np.fromfile(str(header.filename), (dtype, shape), 1, offset=element.value_tell)[0]
    if unused_bits := 16 - bits:  # These may contain an overlay, or lack sign extension.
        values <<= unused_bits
        values >>= unused_bits
    return np.asarray(values)


def _downcast(values: np.ndarray) -> np.ndarray:
    if values.itemsize <= 2:
        return values
    with np.errstate(invalid="ignore"):
        int16_values = values.astype(np.int16)
    return int16_values if np.array_equal(int16_values, values) else values.astype(np.float32)
