"""Sorts the frames of a DICOM series into one volume, with one frame for each slice position."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import compress
from statistics import mode

import numpy as np

from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning
from oncoslice.imaging.dicom.frames import VOLUME_KEYWORDS, Frame, get_frames
from oncoslice.imaging.dicom.pixels import read_frames
from oncoslice.imaging.dicom.series import Series
from oncoslice.imaging.geometry import Grid
from oncoslice.imaging.limits import check_size

MAX_GAP_MM = 15.0
SAME_POSITION_PIXELS = 0.05
MAX_OFFSET_PIXELS = 2.0
MAX_REPEATED_FRACTION = 0.25
"""Above this fraction of positions with different images, a series contains several volumes."""


@dataclass(frozen=True)
class SliceStack:
    """The slices in order along their normal. With a tilted gantry, the axes of `grid` are sheared."""

    frames: list[Frame]
    positions: np.ndarray
    grid: Grid
    """Evenly spaced, from the first slice to the last."""
    is_uniform: bool
    """Whether the slices are evenly spaced, and therefore coincide with those of `grid`."""

    @property
    def slice_indices(self) -> np.ndarray:
        """Each slice's index along the third axis of `grid`."""
        return self.grid.to_indices(self.positions)[:, 2]


def build_stack(series: Series, name: str, warnings: list[TaskWarning]) -> SliceStack:
    """Sort the frames of a series into one volume. Pixels are read only to compare repeated slices.

    Args:
        series: The headers of the series.
        name: The name of the input in messages.
        warnings: Receives the frames that were dropped, and uneven spacing.

    Returns:
        One frame for each slice position, with the grid through them.

    Raises:
        InputError: The frames are not one volume, or its size exceeds the limits.
    """
    frames = _select_magnitude(get_frames(series.headers, name), name, warnings)
    frames = _select_main_frames(frames, name, warnings)
    axes, header, normal = frames[0].get_pixel_axes(name), frames[0].header, frames[0].normal
    check_size((header.Columns, header.Rows, len(frames)), name)
    depths = np.array([frame.get_position(name) for frame in frames]) @ normal
    order = np.argsort(depths)
    tolerance = SAME_POSITION_PIXELS * np.linalg.norm(axes, axis=0).min()
    groups = np.split(order, np.flatnonzero(np.diff(depths[order]) > tolerance) + 1)
    if len(groups) == 1:
        raise InputError(f"{name}: the DICOM series is a single slice, not a volume.")
    frames = _select_unique_frames([[frames[i] for i in group] for group in groups], name, warnings)
    positions = np.array([frame.get_position(name) for frame in frames])
    depths = positions @ normal
    gaps, count = np.diff(depths), len(frames)
    is_uniform = np.abs(depths - np.linspace(depths[0], depths[-1], count)).max() <= 0.1 * np.median(gaps)
    if not is_uniform:
        if gaps.max() > max(MAX_GAP_MM, 2.5 * np.median(gaps)):
            raise InputError(f"{name}: slices are missing from the DICOM series, over {gaps.max():.0f} mm.")
        message = f"{name}: slices are missing or unevenly spaced ({gaps.min():.1f} to {gaps.max():.1f} mm)"
        warnings.append(TaskWarning("uneven_slice_spacing", f"{message}, and were interpolated."))
        count = round((depths[-1] - depths[0]) / np.percentile(gaps, 25)) + 1
        check_size((header.Columns, header.Rows, count), name)
    step = (positions[-1] - positions[0]) / (count - 1)
    grid = Grid.from_axes((header.Columns, header.Rows, count), np.c_[axes, step], positions[0])
    corners = positions + [frame.get_pixel_axes(name) @ grid.size[:2] for frame in frames]
    offsets = [grid.to_indices(positions)[:, :2], grid.to_indices(corners)[:, :2] - grid.size[:2]]
    if (offset := np.abs(offsets).max()) > MAX_OFFSET_PIXELS:
        raise InputError(
            f"{name}: the slices of the DICOM series do not form one stack: their ImagePositionPatient or "
            f"PixelSpacing differ by {offset:.0f} pixels in the image plane. Export one stack of it."
        )
    return SliceStack(frames, positions, grid, bool(is_uniform))


def _select_main_frames(frames: list[Frame], name: str, warnings: list[TaskWarning]) -> list[Frame]:
    """Return the frames of one size and orientation. Reformatted series often include a localizer."""
    orientations = np.array([frame.get_orientation(name) for frame in frames])
    is_parallel = np.abs(orientations - np.median(orientations, axis=0)).max(axis=1) < 0.01
    shape = mode((frame.header.Rows, frame.header.Columns) for frame in frames)
    selected = [f for f in compress(frames, is_parallel) if (f.header.Rows, f.header.Columns) == shape]
    if len(selected) < 0.8 * len(frames):
        raise InputError(f"{name}: the DICOM series mixes orientations or sizes, as a localizer does.")
    if dropped_count := len(frames) - len(selected):
        message = f"{name}: {dropped_count} image(s) in another plane or size were left out."
        warnings.append(TaskWarning("mismatched_images_dropped", message))
    return selected


def _select_magnitude(frames: list[Frame], name: str, warnings: list[TaskWarning]) -> list[Frame]:
    """Drop the phase, real and imaginary frames of a series that also has magnitude frames."""
    components = [frame.component for frame in frames]
    if len(set(components)) == 1:
        return frames
    others = " and ".join(sorted(set(components) - {"MAGNITUDE"})).lower()
    if "MAGNITUDE" not in components:
        raise InputError(f"{name}: the DICOM series has {others} images only. Export the magnitude images.")
    message = f"{name}: the magnitude images were read, and the {others} images were left out."
    warnings.append(TaskWarning("magnitude_selected", message, "info"))
    return [frame for frame, component in zip(frames, components, strict=True) if component == "MAGNITUDE"]


def _select_unique_frames(groups: list[list[Frame]], name: str, warnings: list[TaskWarning]) -> list[Frame]:
    """For each position, select the first frame by InstanceNumber of the volume with the most frames."""
    repeated = [group for group in groups if len(group) > 1]
    if not repeated:
        return [group[0] for group in groups]
    limit = max(1, MAX_REPEATED_FRACTION * len(groups))
    keys = {id(frame): frame.volume_key for group in groups for frame in group}
    if sum(len({keys[id(frame)] for frame in group}) > 1 for group in repeated) > limit:
        columns = zip(VOLUME_KEYWORDS, zip(*keys.values(), strict=True), strict=True)
        raise _make_volume_error(name, ", ".join(key for key, values in columns if len(set(values)) > 1))
    digests = _hash_pixels([frame for group in repeated for frame in group], name)
    if sum(len({digests[id(frame)] for frame in group}) > 1 for group in repeated) > limit:
        raise _make_volume_error(name, "pixel values")
    key_counts = Counter(keys.values())

    def get_rank(frame: Frame) -> tuple[int, float, int, bytes]:
        instance_number = frame.header.get("InstanceNumber") or 0
        return -key_counts[keys[id(frame)]], instance_number, frame.index, digests.get(id(frame), b"")

    dropped_count = sum(
        len({(frame.header.get("SOPInstanceUID"), frame.index, digests[id(frame)]) for frame in group}) - 1
        for group in repeated
    )
    if dropped_count:
        message = f"{name}: {dropped_count} repeated slice(s) were left out."
        warnings.append(TaskWarning("repeated_slices", f"{message} The lowest InstanceNumber was used."))
    return [min(group, key=get_rank) for group in groups]


def _hash_pixels(frames: list[Frame], name: str) -> dict[int, bytes]:
    """Return a digest of each frame's rescaled values, by the frame's `id`. Each file is decoded once."""
    by_file = defaultdict(list)
    for frame in frames:
        by_file[id(frame.header)].append(frame)
    return {
        id(frame): hashlib.sha256(plane.astype(np.float32).tobytes()).digest()
        for file_frames in by_file.values()
        for frame, plane in zip(file_frames, read_frames(file_frames, name), strict=True)
    }


def _make_volume_error(name: str, differences: str) -> InputError:
    return InputError(
        f"{name}: the DICOM series has several images at one position (echoes or time points), which differ "
        f"in {differences}. Export one volume of it."
    )
