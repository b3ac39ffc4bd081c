"""Groups DICOM files into series, parsing one header per series: an export can have a million files."""

import datetime
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pydicom

from oncoslice.imaging.dicom.series import NON_IMAGE_MODALITIES

HEAD_BYTES = 16384
_UIDS = re.compile(rb"\x20\x00\x0d\x00.{5,68}\x20\x00\x0e\x00.{5,68}?\x20\x00[\x10\x11]\x00", re.DOTALL)
"""Matches the adjacent study and series UID elements. Files with equal matches are not parsed again."""
_TAGS = (
    "SOPInstanceUID ImageType StudyDate SeriesDate StudyTime SeriesTime AccessionNumber Modality "
    "StudyDescription SeriesDescription PatientName PatientID PatientBirthDate PatientSex OtherPatientIDs "
    "ContrastBolusAgent ContrastBolusVolume ContrastBolusAgentAdministered BodyPartExamined ScanningSequence "
    "MRAcquisitionType AcquisitionContrast RepetitionTime EchoTime InversionTime SliceThickness "
    "SpacingBetweenSlices ProtocolName StudyInstanceUID SeriesInstanceUID SeriesNumber FrameOfReferenceUID "
    "NumberOfFrames Rows CorrectedImage"
)
_ENHANCED_TAGS = (
    "ContrastBolusAgentSequence",
    "EchoPulseSequence",
    "EchoPlanarPulseSequence",
    "SharedFunctionalGroupsSequence",
    "PerFrameFunctionalGroupsSequence",
)
_FUNCTIONAL_GROUPS = {
    "RepetitionTime": ("MRTimingAndRelatedParametersSequence", "RepetitionTime"),
    "EchoTime": ("MREchoSequence", "EffectiveEchoTime"),
    "InversionTime": ("MRModifierSequence", "InversionTimes"),
    "SliceThickness": ("PixelMeasuresSequence", "SliceThickness"),
    "SpacingBetweenSlices": ("PixelMeasuresSequence", "SpacingBetweenSlices"),
    "ContrastBolusAgentAdministered": ("ContrastBolusUsageSequence", "ContrastBolusAgentAdministered"),
}
"""The functional group and the attribute in which an enhanced multi-frame file stores each classic tag."""


@dataclass(eq=False)
class IndexedSeries:
    """The files of a DICOM series. `series[keyword]` is the value of a tag."""

    tags: dict[str, str]
    """The tags of its first file by keyword, as text. A missing tag is empty."""
    files: list[Path] = field(default_factory=list)

    def __getitem__(self, keyword: str) -> str:
        return self.tags[keyword]

    def get_number(self, keyword: str) -> float:
        """Return the first value of a numeric tag.

        Args:
            keyword: The tag's DICOM keyword.

        Returns:
            The value in the tag's unit, or 0 if it is missing or not a finite positive number.
        """
        try:
            value = float(self[keyword].split("\\")[0])
        except ValueError:
            return 0
        return value if 0 < value < math.inf else 0

    @property
    def date(self) -> datetime.date | None:
        """The study's date or, without one, the series'."""
        with suppress(ValueError):
            return datetime.date.fromisoformat(self["StudyDate"].replace(".", "") or self["SeriesDate"])
        return None

    @property
    def is_scan(self) -> bool:
        """Whether the series has pixel data and is not a segmentation, report or similar object."""
        return bool(self["Rows"]) and self["Modality"] not in NON_IMAGE_MODALITIES

    @property
    def image_count(self) -> int:
        """The number of frames in all files."""
        frames = self["NumberOfFrames"]
        return len(self.files) * (max(int(frames), 1) if frames.isdecimal() else 1)


@dataclass(frozen=True)
class DicomIndex:
    """The result of `index_series`."""

    series: list[IndexedSeries]
    corrupt_files: list[Path]
    """The unreadable files that could not be assigned to a series."""


def index_series(files: Iterable[Path]) -> DicomIndex:
    """Group `files` by series UID and patient ID. Files that are not DICOM are skipped.

    Args:
        files: The files to inspect.

    Returns:
        The series, and the corrupt files that belong to none.
    """
    series_by_key: dict[tuple[str, str], IndexedSeries] = {}
    series_by_bytes: dict[bytes, IndexedSeries] = {}
    corrupt_files = []
    for path in files:
        try:
            with path.open("rb") as file:
                head = file.read(HEAD_BYTES)
            if head[128:132] != b"DICM" and head[:2] not in (b"\x02\x00", b"\x08\x00"):
                corrupt_files += [path] * (path.suffix.lower() in (".dcm", ".ima"))
                continue
            uids = _UIDS.search(head)
            if (series := series_by_bytes.get(uids[0]) if uids else None) is None:
                if (tags := _read_tags(path)) is None:
                    continue
                key = (tags["SeriesInstanceUID"] or str(path.parent), tags["PatientID"])
                series = series_by_key.setdefault(key, IndexedSeries(tags))
                series_by_bytes |= {uids[0]: series} if uids else {}
            series.files.append(path)
        except Exception:  # pydicom raises many types for a corrupt file, which must not stop the search.
            corrupt_files.append(path)
    series_list = list(series_by_key.values())
    return DicomIndex(series_list, _assign_corrupt_files(corrupt_files, series_list))


def _read_tags(path: Path) -> dict[str, str] | None:
    """Return the tags as text, or `None` for a DICOMDIR. Raises `EOFError` for a truncated header."""
    with warnings.catch_warnings(action="ignore"):
        keywords: list[Any] = [*_TAGS.split(), *_ENHANCED_TAGS]
        header = pydicom.dcmread(path, stop_before_pixels=True, force=True, specific_tags=keywords)
        if header.file_meta.get("MediaStorageSOPClassUID") == pydicom.uid.MediaStorageDirectoryStorage:
            return None
        tags = {keyword: _format_value(header.get(keyword)) for keyword in _TAGS.split()}
        tags |= {keyword: text for keyword, text in _read_enhanced_tags(header).items() if not tags[keyword]}
    is_image = "Image Storage" in getattr(header.file_meta.get("MediaStorageSOPClassUID"), "name", "")
    if not tags["Rows"] and (is_image or not tags["SeriesInstanceUID"]):
        raise EOFError
    return tags


def _read_enhanced_tags(header: pydicom.Dataset) -> dict[str, str]:
    """Return the classic equivalents of the attributes of an enhanced file, for its first frame."""
    tags = {}
    for container in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for keyword, (group, attribute) in _FUNCTIONAL_GROUPS.items():
            with suppress(KeyError, IndexError):
                tags[keyword] = _format_value(header[container][0][group][0][attribute].value)
    for agent in header.get("ContrastBolusAgentSequence") or ():
        tags["ContrastBolusAgent"] = _format_value(agent.get("CodeMeaning") or agent.get("CodeValue"))
    techniques = {"SPIN": ["SE"], "GRADIENT": ["GR"], "BOTH": ["SE", "GR"]}
    is_echo_planar = header.get("EchoPlanarPulseSequence") == "YES"
    echo_techniques = techniques.get(_format_value(header.get("EchoPulseSequence")), [])
    return tags | {"ScanningSequence": "\\".join(echo_techniques + ["EP"] * is_echo_planar)}


def _format_value(value: Any) -> str:
    if isinstance(value, pydicom.multival.MultiValue | list):
        return "\\".join(map(str, value))
    return "" if value is None else str(value).strip()


def _assign_corrupt_files(corrupt_files: list[Path], series: Iterable[IndexedSeries]) -> list[Path]:
    """Add each file to the only series in its directory, so that reading fails, and return the others."""
    series_by_directory: dict[Path, list[IndexedSeries]] = defaultdict(list)
    for item in series if corrupt_files else ():
        for directory in {path.parent for path in item.files}:
            series_by_directory[directory].append(item)
    for path in corrupt_files:
        if len(series_by_directory[path.parent]) == 1:
            series_by_directory[path.parent][0].files.append(path)
    return [path for path in corrupt_files if len(series_by_directory[path.parent]) != 1]
