"""Parses the DICOM attributes and timestamps of one PET slice, in a classic or a multi-frame file."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Any

import pydicom
from pydicom.tag import Tag

from oncoslice.core.errors import InputError
from oncoslice.imaging.dicom.frames import Frame

SECONDS_PER_DAY = 86400.0
_TIME = re.compile(r"(\d\d):?(\d\d)?:?(\d\d(?:\.\d*)?)?")
_DATE_TIME = re.compile(r"(\d{8})([\d.]*)([+-]\d{4})?")


class SuvError(InputError):
    """The header does not determine SUV. The message is a clause that names the attribute."""


def format_tag(keyword: str) -> str:
    """Return a keyword with its tag number, such as "PatientWeight (0010,1030)".

    Args:
        keyword: The DICOM keyword.

    Returns:
        The keyword and tag number.
    """
    return f"{keyword} {Tag(keyword)}"


class PetTags:
    """Looks up attributes in a frame's functional groups, the header and the radiopharmaceutical item."""

    def __init__(self, header: pydicom.FileDataset, frame_index: int = 0) -> None:
        self.header = header
        tracers = header.get("RadiopharmaceuticalInformationSequence", [])
        self._datasets = [*Frame(header, frame_index).iterate_functional_groups(), header, *tracers[:1]]

    def get(self, keyword: str) -> Any:
        """Return the value of `keyword`, or `None` if it is absent, empty or malformed.

        Args:
            keyword: The DICOM keyword.

        Returns:
            The first valid value, or `None`.
        """
        for dataset in self._datasets:
            with suppress(ValueError):
                if (value := dataset.get(keyword)) not in (None, "", []):
                    return value
        return None

    def get_text(self, keyword: str) -> str:
        """Return the value of `keyword` in upper case, or an empty string.

        Args:
            keyword: The DICOM keyword.

        Returns:
            The stripped text.
        """
        return str(self.get(keyword) or "").strip().upper()

    def get_number(self, keyword: str) -> float | None:
        """Return the value of `keyword` as a finite number, or `None`.

        Args:
            keyword: The DICOM keyword.

        Returns:
            The number, or `None`.
        """
        return parse_number(self.get(keyword))

    def get_positive(self, keyword: str) -> float:
        """Return the value of `keyword` as a positive number.

        Args:
            keyword: The DICOM keyword.

        Returns:
            The number.

        Raises:
            SuvError: The value is missing or not positive.
        """
        value = self.get_number(keyword)
        if value is None or value <= 0:
            raise SuvError(f"{format_tag(keyword)} is {'missing' if value is None else f'{value:g}'}")
        return value

    @property
    def is_uncorrected(self) -> bool:
        """Whether the header declares that attenuation was not corrected."""
        corrections = self.get_text("CorrectedImage")
        return "ATTN" not in (corrections or "ATTN") or self.get_text("AttenuationCorrected") == "NO"

    def get_private(self, group: int, offset: int, creator: str, manufacturer: str) -> str:
        """Read a private attribute. Anonymizers often drop its creator, and implicit VR leaves it as bytes.

        Args:
            group: The group number.
            offset: The element's offset in its private block.
            creator: The private creator of the block.
            manufacturer: The prefix of Manufacturer for which the first block is used under another creator.

        Returns:
            The value as text, or an empty string.
        """
        try:
            value = self.header.private_block(group, creator)[offset].value
        except KeyError:
            has_creator = self.header.get((group, 0x10)) is not None
            element = self.header.get((group, 0x1000 + offset))
            if element is None or (
                has_creator and not self.get_text("Manufacturer").startswith(manufacturer)
            ):
                return ""
            value = element.value
        text = value.decode("ascii", "replace") if isinstance(value, bytes) else str(value or "")
        return text.strip("\0 ")


def parse_number(value: Any) -> float | None:
    """Return `value` as a finite number, or `None`. A decimal comma is accepted.

    Args:
        value: An attribute value.

    Returns:
        The number, or `None`.
    """
    try:
        number = float(str(value).replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


@dataclass(frozen=True)
class DicomTimestamp:
    """A time of day with an optional date, since anonymizers shift or remove either independently."""

    seconds: float
    """Since midnight."""
    day: int | None = None
    """The ordinal of the date."""

    @classmethod
    def from_date_and_time(cls, day: str, time: str) -> "DicomTimestamp | None":
        """Parse a DICOM date and time.

        Args:
            day: A DA value, which may be empty.
            time: A TM value.

        Returns:
            The timestamp, or `None` if `time` is invalid.
        """
        if not (match := _TIME.fullmatch(time)):
            return None
        hours, minutes, seconds = (float(part or 0) for part in match.groups())
        if hours > 23 or minutes > 59 or seconds >= 61:
            return None
        try:
            ordinal = date.fromisoformat(day.replace(".", "")).toordinal()
        except ValueError:
            ordinal = None
        return cls(3600 * hours + 60 * minutes + seconds, ordinal)

    @classmethod
    def parse(cls, text: str, zone: str = "") -> "DicomTimestamp | None":
        """Parse a DT value.

        Args:
            text: The DT value.
            zone: The UTC offset, such as "+0100", to convert to if `text` has an offset.

        Returns:
            The timestamp, or `None` if `text` is invalid.
        """
        match = _DATE_TIME.fullmatch(text)
        timestamp = cls.from_date_and_time(match[1], match[2]) if match else None
        if match and timestamp and match[3] and re.fullmatch(r"[+-]\d{4}", zone):
            return cls(
                timestamp.seconds + _parse_utc_offset(zone) - _parse_utc_offset(match[3]), timestamp.day
            )
        return timestamp

    def get_seconds_since(self, other: "DicomTimestamp") -> float | None:
        """Return the time since `other` in seconds, or `None` unless both have a date.

        Args:
            other: The start time.

        Returns:
            The signed difference, or `None`.
        """
        if self.day is None or other.day is None:
            return None
        return (self.day - other.day) * SECONDS_PER_DAY + self.seconds - other.seconds

    def get_clock_seconds_since(
        self, other: "DicomTimestamp", minimum: float = -SECONDS_PER_DAY / 2
    ) -> float:
        """Return the time since `other`, ignoring dates, wrapped to the 24 hours that start at `minimum`.

        Args:
            other: The start time.
            minimum: The lower bound of the result in seconds.

        Returns:
            The difference in seconds.
        """
        return (self.seconds - other.seconds - minimum) % SECONDS_PER_DAY + minimum


def _parse_utc_offset(zone: str) -> float:
    return int(zone[0] + "1") * (3600 * int(zone[1:3]) + 60 * int(zone[3:]))
