"""Reads DICOM headers and finds the files that belong to one series, without decoding pixels."""

import itertools
import struct
import warnings
from collections import defaultdict
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom

from oncoslice.core.deidentification import mask_identifiers
from oncoslice.core.errors import InputError
from oncoslice.imaging.dicom.frames import get_frame_count, get_frames
from oncoslice.imaging.dicom.header import parse_header
from oncoslice.imaging.dicom.series_list import read_series_list

NON_IMAGE_MODALITIES = ("SEG", "RTDOSE")
"""Modalities that have pixel data and are often stored in the directory of their source series."""
MAX_DIRECTORIES, MAX_FILES = 64, 5000
"""Limits of the search for a referenced series."""
_MULTIFRAME_NAME = "The multi-frame series"
_FIRST_TAGS = (
    *(b"\2\0\0\0UL", b"\b\0\0\0UL", b"\b\0\0\0\4\0\0\0"),
    *(b"\b\0\5\0", b"\b\0\b\0", b"\b\0\x12\0", b"\b\0\x16\0"),
)
"""The first bytes of a DICOM file that has no preamble."""


@dataclass(frozen=True)
class Series:
    """The headers of the files of one image series."""

    headers: list[pydicom.FileDataset]

    @property
    def label(self) -> str:
        """A description that distinguishes this series from others, with patient identifiers masked."""
        first = self.headers[0]
        description = mask_identifiers(str(first.get("SeriesDescription", "")), first)
        number, modality = first.get("SeriesNumber") or "?", first.get("Modality", "?")
        files = f"{len(self.headers)} files, such as {first.filename!s}"
        return f"series {number} ({modality} '{description}', {files})"


def is_dicom(path: Path) -> bool:
    """Return whether the file at `path` starts with a DICOM preamble or a typical first tag.

    Args:
        path: The file.

    Returns:
        True if either is present.
    """
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or (len(start) == 132 and start.startswith(_FIRST_TAGS))


class DicomHeaderSummary(NamedTuple):
    """The Modality and SeriesInstanceUID of a file."""

    modality: str = ""
    series: str = ""


def read_header_summary(path: Path) -> DicomHeaderSummary:
    """Return the cached summary of `path`, which is empty unless it is a readable DICOM file.

    Args:
        path: The file.

    Returns:
        The summary.
    """
    try:
        status = path.stat()
        return _read_cached_summary(path, status.st_mtime_ns) if status.st_size else DicomHeaderSummary()
    except Exception:
        return DicomHeaderSummary()


@lru_cache(maxsize=20_000)
def _read_cached_summary(path: Path, _mtime_ns: int) -> DicomHeaderSummary:
    if not path.is_file() or not is_dicom(path):
        return DicomHeaderSummary()
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        header = pydicom.filereader.read_partial(file, lambda tag, *_: tag > 0x0020000E, force=True)
        return DicomHeaderSummary(str(header.get("Modality", "")), str(header.get("SeriesInstanceUID", "")))


def read_header(path: Path) -> pydicom.FileDataset:
    """Read all attributes of a DICOM file, deferring large values such as the pixel data.

    Args:
        path: The file.

    Returns:
        The header.

    Raises:
        InputError: The file is truncated or corrupt.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            header = parse_header(path)
        if header.file_meta.get("TransferSyntaxUID") is None:
            header.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
        is_complete = _is_complete(header, path)
    except PermissionError:
        raise
    except Exception:
        is_complete = False
    if not is_complete:
        raise InputError(f"{path} is a truncated or damaged DICOM file.")
    return header


def _is_complete(header: pydicom.FileDataset, path: Path) -> bool:
    """Return whether the pixel data, or the last element of an RTSTRUCT, ends within the file."""
    element: Any = header.get_item("PixelData", keep_deferred=True)
    if element is None:
        sop_class = header.file_meta.get("MediaStorageSOPClassUID") or header.SOPClassUID
        needs_pixels = "Image Storage" in sop_class.name or "Segmentation Storage" in sop_class.name
        if needs_pixels or header.get("Modality") != "RTSTRUCT":
            return not needs_pixels
        element = header.get_item(max(header.keys()), keep_deferred=True)
    is_deflated = header.file_meta.TransferSyntaxUID == pydicom.uid.DeflatedExplicitVRLittleEndian
    if is_deflated or not element.is_raw or element.length == 0xFFFFFFFF:
        return True  # The parser itself detects truncation in these cases.
    return bool(element.value_tell + element.length <= path.stat().st_size)


@contextmanager
def translate_parse_errors(subject: str) -> Iterator[None]:
    """Convert the errors of corrupt attributes to `InputError`, and silence pydicom's warnings.

    pydicom parses an attribute on first access, and raises many exception types.

    Args:
        subject: The file or input to name in the message.

    Raises:
        InputError: The block failed on a missing or corrupt attribute.
    """
    parse_errors = NotImplementedError, OSError, EOFError, struct.error, pydicom.errors.BytesLengthException
    value_errors = AttributeError, LookupError, TypeError, ValueError, ArithmeticError
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (*parse_errors, *value_errors) as error:
        message = f"{subject} is truncated or damaged: a DICOM tag is missing or unreadable."
        raise InputError(message) from error


def find_series(directory: Path, recursive: bool = True) -> list[Series]:
    """Find the image series in a directory. Other files are skipped.

    Args:
        directory: The directory, which may contain a series list.
        recursive: Whether to search subdirectories.

    Returns:
        The series, in order of their first file's path.

    Raises:
        InputError: A DICOM file is truncated or corrupt.
    """
    headers_by_uid: dict[str, list[pydicom.FileDataset]] = defaultdict(list)
    listed = read_series_list(directory)
    for path in listed or sorted(directory.rglob("*") if recursive else directory.iterdir()):
        if path.is_file() and not path.name.startswith("._") and is_dicom(path):
            header = read_header(path)
            with translate_parse_errors(str(path)):
                if _is_scan(header):
                    headers_by_uid[header.get("SeriesInstanceUID", "")].append(header)
    return [Series(headers) for headers in headers_by_uid.values()]


def select_series(path: Path, name: str) -> Series:
    """Select the only series in a directory, or the series that a file belongs to.

    Args:
        path: A directory or a DICOM file.
        name: The name of the input in messages.

    Returns:
        The series.

    Raises:
        InputError: There is no image series or more than one, or the series is incomplete.
    """
    if path.is_file():
        header = read_header(path)
        if not _is_scan(header):
            raise InputError(f"{name}: {path} is a DICOM {header.get('Modality', '')} file, and not a scan.")
        if get_frame_count(header) > 1:
            headers = read_sibling_headers(header)
            with translate_parse_errors(f"{name}: a file in {path.parent}"):
                check_concatenations(headers, name)
                return Series(select_volume_files(header, headers))
        uid, matches = header.get("SeriesInstanceUID"), find_series(path.parent, recursive=False)
        return next(series for series in matches if series.headers[0].get("SeriesInstanceUID") == uid)
    matches = find_series(path)
    if not matches:
        raise InputError(f"{name}: there are no DICOM images in {path}.")
    if len(matches) > 1:
        raise InputError(
            f"{name}: {path} contains {len(matches)} series. Select one by any of its files: "
            + "; ".join(series.label for series in matches)
        )
    with translate_parse_errors(f"{name}: a file in {path}"):
        check_concatenations(matches[0].headers, name)
    return matches[0]


def read_sibling_headers(header: pydicom.FileDataset) -> list[pydicom.FileDataset]:
    """Return `header`, followed by the headers of the other files of its series in its directory.

    Args:
        header: The header of one file.

    Returns:
        The headers.
    """
    summary = read_header_summary(path := Path(str(header.filename)))
    files = sorted(path.parent.iterdir()) if summary.series else []
    return [header, *(read_header(f) for f in files if f != path and read_header_summary(f) == summary)]


def _is_scan(header: pydicom.Dataset) -> bool:
    return "PixelData" in header and header.get("Modality") not in NON_IMAGE_MODALITIES


def check_concatenations(headers: list[pydicom.FileDataset], name: str) -> None:
    """Verify that no part of a concatenation is missing.

    Args:
        headers: The available files. Those without a ConcatenationUID are ignored.
        name: The name of the input in messages.

    Raises:
        InputError: An InConcatenationNumber is missing from `headers`.
    """
    parts: dict[str, dict[int, int]] = defaultdict(dict)
    for header in headers:
        if (uid := header.get("ConcatenationUID")) and (number := header.get("InConcatenationNumber")):
            # The total is optional, but a concatenation has at least two parts.
            parts[uid][number] = header.get("InConcatenationTotalNumber") or max(2, number)
    for totals in parts.values():
        if len(totals) < max(totals.values()):
            raise InputError(
                f"{name}: the DICOM object is split into at least {max(totals.values())} files (a "
                f"concatenation), of which {len(totals)} were found. Put all of its parts in one folder."
            )


def select_volume_files(
    header: pydicom.FileDataset, headers: list[pydicom.FileDataset]
) -> list[pydicom.FileDataset]:
    """Select the files that form one volume together with `header`.

    Args:
        header: The file that identifies the volume.
        headers: All files of its series, including `header`.

    Returns:
        For a multi-frame file, `header` and the files that add slice positions to it. Files that repeat
        its positions are other echoes or time points. For a single-frame file, all of `headers`.

    Raises:
        InputError: A frame has no position or orientation.
    """
    frames = get_frames([header], _MULTIFRAME_NAME)
    if len(frames) == 1 or len(headers) == 1:
        return headers
    normal, keys = frames[0].normal, {(frame.component, frame.volume_key) for frame in frames}
    depths = np.unique(np.round([frame.get_position(_MULTIFRAME_NAME) @ normal for frame in frames], 2))
    tolerance = 0.25 * np.median(np.diff(depths)) if len(depths) > 1 else 0.02
    candidates: list[tuple[pydicom.FileDataset, bool]] = []
    for other in headers:
        if other is header or (other.Rows, other.Columns) != (header.Rows, header.Columns):
            continue
        is_new = defaultdict(list)
        for frame in get_frames([other], _MULTIFRAME_NAME):
            if abs(frame.normal @ normal) > 0.999:
                distance = np.abs(depths - frame.get_position(_MULTIFRAME_NAME) @ normal).min()
                is_new[frame.component, frame.volume_key].append(distance > tolerance)
        if new_keys := {key for key, flags in is_new.items() if np.mean(flags) > 0.5}:
            candidates.append((other, bool(new_keys & keys)))
    # Prefer the same echo and time point, then the same concatenation.
    parts = [other for other, same_volume in candidates if same_volume] or [other for other, _ in candidates]
    uid = header.get("ConcatenationUID")
    return [header, *([other for other in parts if uid and other.get("ConcatenationUID") == uid] or parts)]


def find_referenced_series(path: Path, series_uids: Set[str], instance_uids: Set[str]) -> Series | None:
    """Search the directories around a SEG or RTSTRUCT file for its source series.

    Args:
        path: The SEG or RTSTRUCT file.
        series_uids: The SeriesInstanceUID values that it references. Empty values are ignored.
        instance_uids: The SOPInstanceUID values that it references. Empty values are ignored.

    Returns:
        The series, or `None` if it is absent or incomplete, or if several are referenced.

    Raises:
        InputError: A file of the series is truncated or corrupt.
    """
    series_uids, instance_uids = set(filter(None, series_uids)), set(filter(None, instance_uids))
    for files in _list_nearby_files(path.absolute().parent) if len(series_uids) == 1 else ():
        headers = [read_header(file) for file in files if read_header_summary(file).series in series_uids]
        images = [header for header in headers if "PixelData" in header]
        referenced = [image for image in images if image.get("SOPInstanceUID") in instance_uids]
        # An incomplete series is unusable, but anonymizers often leave every instance reference stale.
        if images and (not referenced or instance_uids <= {image.SOPInstanceUID for image in referenced}):
            return Series(select_volume_files(referenced[0], images) if referenced else images)
    return None


def _list_nearby_files(directory: Path) -> Iterator[list[Path]]:
    """Yield the files of `directory`, of its parent, and of their subdirectories two levels deep."""
    roots = directory, directory.parent
    subdirectories = (path for root in roots for pattern in ("*/", "*/*/") for path in root.glob(pattern))
    for candidate in (*roots, *itertools.islice(subdirectories, MAX_DIRECTORIES)):
        files = sorted(itertools.islice(candidate.glob("*"), MAX_FILES))
        samples = files[:: len(files) // 3 + 1]
        if candidate == directory or any(read_header_summary(file).modality for file in samples):
            yield files
