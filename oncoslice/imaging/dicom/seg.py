"""Reads a binary, fractional or label map DICOM SEG.

A SEG omits its empty frames, so a gap between two frames is either empty slices or the spacing of an unevenly
spaced source series. The source series decides which; without it, the SEG's own references do.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import uid
from pydicom.pixels import pixel_array

from oncoslice.core.errors import InputError
from oncoslice.imaging.dicom.codes import read_codes
from oncoslice.imaging.dicom.frames import Frame, get_frames
from oncoslice.imaging.dicom.pixels import DEFLATED_FRAMES, decode_frames, describe_compression, inflate_frame
from oncoslice.imaging.dicom.rasterization import Slices, assign_slices, group_planes, rasterize_segments
from oncoslice.imaging.dicom.series import (
    check_concatenations,
    find_referenced_series,
    read_sibling_headers,
    translate_parse_errors,
)
from oncoslice.imaging.dicom.stack import MAX_GAP_MM, build_stack
from oncoslice.imaging.geometry import Grid
from oncoslice.imaging.limits import check_size
from oncoslice.imaging.segment import Segment

SAME_PLANE_MM = 0.02


def read_seg(header: pydicom.FileDataset, name: str) -> sitk.Image:
    """Read a SEG, with the other parts of its concatenation, on a regular grid through its frames.

    Args:
        header: The SEG file.
        name: The name of the input in messages.

    Returns:
        A label image with one component for each layer, and the segments as metadata.

    Raises:
        InputError: The frames cannot be decoded, positioned or assigned to segments.
    """
    headers = [header]
    if concatenation_uid := header.get("ConcatenationUID"):
        headers = [h for h in read_sibling_headers(header) if h.get("ConcatenationUID") == concatenation_uid]
        check_concatenations(headers, name)
    frames = get_frames(headers, name)
    check_size((header.Columns, header.Rows), name)
    if not header.Rows * header.Columns:
        raise InputError(f"{name}: the frames of the DICOM SEG have no pixels.")
    decode_frame = _make_frame_decoder(name)
    grid, slice_indices = _locate_frames(frames, lambda frame: not decode_frame(frame).any(), name)
    segments = [_read_segment(item) for item in header.SegmentSequence if item.SegmentNumber]
    is_label_map = header.get("SegmentationType") == "LABELMAP"
    threshold = (header.get("MaximumFractionalValue") or 1) / 2
    default_number = segments[0].value if len(segments) == 1 else None
    by_number = defaultdict(list)
    for frame, indices in zip(frames, slice_indices, strict=True):
        number = frame.get("ReferencedSegmentNumber") or default_number
        by_number[None if is_label_map else number].append((frame, indices))
    if not is_label_map and None in by_number:
        raise InputError(f"{name}: the DICOM SEG has frames without a ReferencedSegmentNumber.")

    def iterate_slices(segment: Segment) -> Slices:
        for frame, indices in by_number[None if is_label_map else segment.value]:
            pixels = decode_frame(frame)
            mask = pixels == segment.value if is_label_map else pixels >= threshold
            yield from ((k, mask) for k in indices if mask.any())

    return rasterize_segments(segments, map(iterate_slices, segments), grid, name)


def _read_segment(item: pydicom.Dataset) -> Segment:
    number = int(item.SegmentNumber)
    segment = Segment.from_value(number, str(item.get("SegmentLabel") or f"Label {number}"))
    return read_codes(segment, item, "SegmentedPropertyTypeCodeSequence")


def _make_frame_decoder(name: str) -> Callable[[Frame], np.ndarray]:
    """Return a function that decodes one frame. ITK decodes whole files, so its results are cached."""
    decoded: dict[int, np.ndarray] = {}

    def decode_frame(frame: Frame) -> np.ndarray:
        header, syntax = frame.header, frame.header.file_meta.TransferSyntaxUID
        if syntax == DEFLATED_FRAMES:
            return inflate_frame(frame)
        if syntax in uid.UncompressedTransferSyntaxes:
            is_packed = header.BitsAllocated == 1
            return _unpack_frame(frame) if is_packed else pixel_array(header, index=frame.index)
        if syntax in uid.JPEGLSTransferSyntaxes or syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1):
            if id(header) not in decoded:  # pydicom has no built-in decoder for these.
                check_size((header.Columns, header.Rows, header.NumberOfFrames), name)
                decoded[id(header)] = decode_frames(header, name)[0]
            return np.asarray(decoded[id(header)][frame.index])
        try:
            return pixel_array(header, index=frame.index)
        except (RuntimeError, ValueError) as error:
            cause = describe_compression(header)
            raise InputError(f"{name}: the DICOM SEG cannot be decoded{cause}.") from error

    return decode_frame


def _unpack_frame(frame: Frame) -> np.ndarray:
    """Unpack a 1-bit frame. pydicom assumes that it starts at a byte boundary, which it need not."""
    header = frame.header
    count = header.Rows * header.Columns
    byte, bit = divmod(frame.index * count, 8)
    bits = np.frombuffer(header.PixelData, np.uint8, (bit + count + 7) // 8, byte)
    return np.unpackbits(bits, bitorder="little")[bit : bit + count].reshape(header.Rows, header.Columns)


def _locate_frames(
    frames: list[Frame], is_empty: Callable[[Frame], bool], name: str
) -> tuple[Grid, list[list[int]]]:
    """Return a regular grid through the frames, and the indices of the slices that each frame fills."""
    first, header, normal = frames[0], frames[0].header, frames[0].normal
    positions = np.array([frame.get_position(name) for frame in frames])
    depths = positions @ normal
    planes, plane_indices = group_planes(depths, SAME_PLANE_MM)
    by_plane = [[frames[i] for i in np.flatnonzero(plane_indices == index)] for index in range(len(planes))]
    source = _read_source_depths(first, planes) or _infer_source_depths(by_plane, planes, is_empty, name)
    source_depths, step = source
    # One more slice at each end gives the outermost slices their full thickness.
    padded = np.pad(source_depths, 1, "reflect", reflect_type="odd")
    origin_depth = source_depths[0] - step * np.ceil((source_depths[0] - padded[0]) / step)
    count = round((padded[-1] - origin_depth) / step) + 1
    check_size((header.Columns, header.Rows, round((planes[-1] - planes[0]) / step) + 1), name)
    slices_by_source = assign_slices((padded - origin_depth) / step, count, np.inf)
    slices_by_plane = [slices_by_source[np.abs(padded - plane).argmin()] for plane in planes]
    used_indices = [k for indices in slices_by_plane for k in indices] or [0]
    start, end = positions[depths.argmin()], positions[depths.argmax()]
    direction = (end - start) / np.ptp(depths) if len(planes) > 1 else normal
    origin = start + direction * (origin_depth + step * used_indices[0] - planes[0])
    size = header.Columns, header.Rows, used_indices[-1] - used_indices[0] + 1
    grid = Grid.from_axes(size, np.c_[first.get_pixel_axes(name), direction * step], origin)
    orientations = np.array([frame.get_orientation(name) for frame in frames])
    if (
        np.abs(orientations - orientations[0]).max() > 0.01
        or np.abs(grid.to_indices(positions)[:, :2]).max() > 0.25
    ):
        raise InputError(f"{name}: the frames of the DICOM SEG do not form one stack.")
    return grid, [[k - used_indices[0] for k in slices_by_plane[index]] for index in plane_indices]


def _read_source_depths(frame: Frame, planes: np.ndarray) -> tuple[np.ndarray, float] | None:
    """Return the slice depths and grid spacing of the source series, if it is near the file."""
    spacing = _get_measure(frame, "SpacingBetweenSlices")
    if len(planes) > 1 and np.allclose(np.diff(planes), spacing, rtol=0.1):
        return None  # The frames are contiguous.
    series_uids = {item.get("SeriesInstanceUID") for item in frame.header.get("ReferencedSeriesSequence", ())}
    path = Path(str(frame.header.filename))
    with suppress(InputError), translate_parse_errors(""):  # A SEG is readable without its source.
        if series := find_referenced_series(path, series_uids, set(_list_source_instances(frame))):
            stack = build_stack(series, "", [])
            depths = np.sort(stack.positions @ frame.normal)
            step = float(abs(stack.grid.affine[:3, 2] @ frame.normal))
            # A SEG may have been resampled to other slices than those of its source.
            if np.abs(planes[:, None] - depths).min(axis=1).max() < 0.1 * step and not (
                stack.is_uniform and spacing > 1.5 * step and _is_multiple(np.diff(planes), spacing)
            ):
                return depths, step
    return None


def _infer_source_depths(
    by_plane: list[list[Frame]], planes: np.ndarray, is_empty: Callable[[Frame], bool], name: str
) -> tuple[np.ndarray, float]:
    """Return the slice depths, including omitted slices, and a grid spacing, from the SEG alone."""
    first, gaps = by_plane[0][0], np.diff(planes)
    spacing = _get_measure(first, "SpacingBetweenSlices")
    thicknesses = np.array([_get_measure(frames[0], "SliceThickness") for frames in by_plane])
    if not gaps.size:
        if not (step := spacing or thicknesses[0]):
            raise InputError(f"{name}: the DICOM SEG has one slice, and no SliceThickness.")
        return planes[0] + np.array([0, step]), step
    is_regular = _is_multiple(gaps, spacing)
    step = next((s for s in (spacing, thicknesses.min()) if _is_multiple(gaps, s)), gaps.min())
    check_size((first.header.Columns, first.header.Rows, round(gaps.sum() / step) + 1), name)
    counts = np.floor(gaps / step + 0.4).clip(1)
    index_steps = _get_source_index_steps([frames[0] for frames in by_plane])
    if index_steps is not None and (not is_regular or len(planes) > 3):
        max_counts = index_steps
    elif is_regular:
        max_counts = counts
    elif all(map(is_empty, by_plane[0])) or all(map(is_empty, by_plane[-1])):
        max_counts = np.ones_like(counts)  # The writer does not omit empty frames.
    else:
        # A gap has no omitted slices if a frame is that thick, or if the next gap repeats it.
        repeats = np.abs(np.diff(gaps)) < 0.1 * step
        adjacent = gaps < 1.1 * np.maximum(thicknesses[1:], thicknesses[:-1])
        max_counts = np.where(adjacent | np.r_[repeats, False] | np.r_[False, repeats], 1, counts)
    counts = np.where(gaps / max_counts <= MAX_GAP_MM, np.minimum(counts, max_counts), counts)
    indices = np.r_[0, np.cumsum(counts)]
    intervals = gaps / counts
    # The smallest interval, averaged over the rounding of the positions.
    step = float(np.average(intervals, weights=counts * (intervals < 1.1 * intervals.min())))
    return np.interp(np.arange(indices[-1] + 1), indices, planes), step


def _get_source_index_steps(frames: list[Frame]) -> np.ndarray | None:
    """Return the differences between the source slice indices of `frames`, if the references give them."""
    instances = {uid: index for index, uid in enumerate(_list_source_instances(frames[0]))}
    indices: list[Any] = []
    for frame in frames:
        source: Any = next(iter(frame.get("SourceImageSequence") or ()), {})
        number = source.get("ReferencedFrameNumber")
        is_multiframe = len(instances) == 1 and isinstance(number, int)
        indices.append(number if is_multiframe else instances.get(source.get("ReferencedSOPInstanceUID")))
    # Some writers list only the instances that have a frame, so the list has no gaps for omitted slices.
    if None in indices or 1 < len(instances) <= len(frames):
        return None
    steps = np.diff(indices)
    return np.abs(steps) if (steps > 0).all() or (steps < 0).all() else None


def _list_source_instances(frame: Frame) -> list[str]:
    return [
        instance.get("ReferencedSOPInstanceUID")
        for series in frame.header.get("ReferencedSeriesSequence", ())
        for instance in series.get("ReferencedInstanceSequence", ())
    ]


def _get_measure(frame: Frame, keyword: str) -> float:
    """Return a pixel measure in mm, or 0 if it is absent."""
    return abs(float(frame.get(keyword) or 0))


def _is_multiple(gaps: np.ndarray, step: float) -> bool:
    return bool(step and (np.abs(gaps / step - np.round(gaps / step).clip(1)) < 0.1).all())
