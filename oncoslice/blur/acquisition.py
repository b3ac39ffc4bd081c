"""Read the device, the month and the exposure settings from a mammogram's DICOM header."""

import math
import warnings
from contextlib import suppress
from datetime import date

import pydicom

from oncoslice.blur.rates import encode_month
from oncoslice.core.deidentification import make_pseudonym
from oncoslice.results import Cell

NUMERIC_TAGS = {
    "compression_force_n": {"CompressionForce": 1.0},
    "thickness_mm": {"BodyPartThickness": 1.0},
    "exposure_time_ms": {"ExposureTimeInuS": 0.001, "ExposureTimeInms": 1.0, "ExposureTime": 1.0},
}
"""For each column, its DICOM keywords in order of priority, with the factor to the column's unit."""


def read_acquisition(header: pydicom.Dataset, identifiers: bool) -> dict[str, Cell]:
    """Read the acquisition columns of an image. A missing or malformed value is `None`.

    Args:
        header: The DICOM header, which is empty for other formats.
        identifiers: Whether to include the date, the operator and the device's station name.

    Returns:
        The values by column, and `month_digest`.
    """
    model = " ".join(filter(None, (_read_text(header, k) for k in ("Manufacturer", "ManufacturerModelName"))))
    unit = [text for k in ("StationName", "DeviceSerialNumber") if (text := _read_text(header, k))]
    unit_name = ", ".join(unit) if identifiers else f"unit {make_pseudonym(*unit)[:6]}"
    day = _read_date(header)
    return {
        "device": (f"{model} ({unit_name})".lstrip() if unit else model) or None,
        **{column: _read_number(header, factors) for column, factors in NUMERIC_TAGS.items()},
        "month_digest": encode_month(day.year, day.month) if day else None,
        "date": day.isoformat() if day and identifiers else None,
        "operator": (_read_text(header, "OperatorsName") or None) if identifiers else None,
    }


def _read_text(header: pydicom.Dataset, keyword: str) -> str:
    with suppress(ValueError, pydicom.errors.BytesLengthException), warnings.catch_warnings(action="ignore"):
        value = header.get(keyword) or ""
        values = value if isinstance(value, pydicom.multival.MultiValue) else [value]
        return "; ".join(str(item).replace("^", " ").strip() for item in values)
    return ""


def _read_number(header: pydicom.Dataset, factors: dict[str, float]) -> float | None:
    for keyword, factor in factors.items():
        with suppress(ValueError):
            if 0 < (value := float(_read_text(header, keyword)) * factor) < math.inf:  # 0 is a placeholder.
                return round(value, 3)
    return None


def _read_date(header: pydicom.Dataset) -> date | None:
    for keyword in ("AcquisitionDate", "StudyDate", "SeriesDate", "ContentDate"):
        with suppress(ValueError):
            return date.fromisoformat(_read_text(header, keyword).replace(".", ""))
    return None
