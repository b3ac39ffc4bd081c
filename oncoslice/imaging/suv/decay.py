"""Computes the fraction of the injected dose that remains at each slice's reference time.

The cases follow QIBA's vendor-neutral pseudo-code.
"""

import math
import re
from collections.abc import Sequence

import numpy as np

from oncoslice.imaging.suv.tags import DicomTimestamp, PetTags, SuvError, format_tag

HALF_LIVES = {
    "11 C": 1221.8,
    "13 N": 597.9,
    "15 O": 122.24,
    "18 F": 6586.2,
    "64 CU|CO": 45723.6,
    "68 GA": 4062.6,
    "82 RB|RU": 75.45,
    "89 ZR|ZI": 282276.0,
    "124 I": 360806.0,
}
"""Seconds, by mass number and the first letters of the element's symbol or name."""
LONG_HALF_LIFE = 6 * 3600
"""With a longer half-life, the injection may have been days before the scan."""
MAX_EARLY_START = 600
"""A dynamic scan may start this many seconds before the injection."""
MAX_HALF_LIVES = 10
MAX_SCAN_DURATION = 3 * 3600
INJECTION_TAGS = " or ".join(format_tag(f"RadiopharmaceuticalStart{kind}") for kind in ("DateTime", "Time"))


def compute_remaining_dose(slices: Sequence[PetTags], assumptions: list[str]) -> tuple[list[float], str]:
    """Compute the decay between the injection and the time that each slice's values refer to.

    Args:
        slices: The attributes of each slice.
        assumptions: Receives what had to be assumed.

    Returns:
        The remaining fraction of the dose for each slice, and a description of the method.

    Raises:
        SuvError: The times or the half-life are missing or inconsistent.
    """
    tags = slices[0]
    enhanced = {"YES": "START", "NO": "NONE"}.get(tags.get_text("DecayCorrected"), "")
    correction = tags.get_text("DecayCorrection") or enhanced
    if correction == "ADMIN":
        return [1.0] * len(slices), "decay-corrected to the injection"
    if correction not in ("START", "NONE"):
        raise SuvError(f"{format_tag('DecayCorrection')} is {repr(correction) if correction else 'missing'}")
    half_life = _get_half_life(tags, assumptions)
    rate = math.log(2) / half_life
    starts = [_get_acquisition_time(frame) for frame in slices]
    anchor = next(filter(None, starts), None) or _get_series_time(tags) or _get_declared_reference(tags)
    if anchor is None or (correction == "NONE" and None in starts):
        raise SuvError(f"{format_tag('AcquisitionTime')} is missing")
    uptake = _compute_uptake_time(tags, anchor, half_life, assumptions)
    # From here on, times are seconds after the injection.
    times = [uptake + (start.get_clock_seconds_since(anchor) if start else 0) for start in starts]
    if correction == "NONE":
        durations = [frame.get_positive(_get_duration_keyword(frame)) / 1000 for frame in slices]
        mean_times = np.add(times, [_compute_mean_time(duration, rate) for duration in durations])
        fractions = [math.exp(-rate * time) for time in mean_times]
        return fractions, f"not decay-corrected, from {min(times) / 60:.1f} min after the injection"
    first = min(range(len(slices)), key=lambda i: (times[i], slices[i].get_number("FrameReferenceTime") or 0))
    start = starts[first] or anchor
    reference, source = _find_reference_time(slices[first], start, times[first], rate, assumptions)
    method = f"decay-corrected to {reference / 60:.1f} min after the injection ({source})"
    return [math.exp(-rate * reference)] * len(slices), method


def _get_half_life(tags: PetTags, assumptions: list[str]) -> float:
    declared = tags.get_number("RadionuclideHalfLife")
    codes = tags.get("RadionuclideCodeSequence")
    nuclide = str(codes[0].get("CodeMeaning", "")).upper() if codes else ""
    tabulated = None
    for key, seconds in HALF_LIVES.items():
        mass, letters = key.split()
        if mass in re.findall(r"\d+", nuclide) and re.search(rf"(?<![A-Z])({letters})", nuclide):
            tabulated = seconds
    if tabulated and (not declared or declared < 0 or abs(declared * 60 / tabulated - 1) < 0.02):
        assumptions.append(f"RadionuclideHalfLife is missing or not in seconds; {tabulated:g} s was used.")
        return tabulated
    if tabulated and declared and abs(declared / tabulated - 1) > 0.05:
        assumptions.append(f"RadionuclideHalfLife {declared:g} s was used; the nuclide's is {tabulated:g} s.")
    return tags.get_positive("RadionuclideHalfLife")


def _parse_timestamp(tags: PetTags, keyword: str) -> DicomTimestamp | None:
    return DicomTimestamp.parse(tags.get_text(keyword), tags.get_text("TimezoneOffsetFromUTC"))


def _get_acquisition_time(tags: PetTags) -> DicomTimestamp | None:
    day = tags.get_text("AcquisitionDate") or tags.get_text("SeriesDate") or tags.get_text("StudyDate")
    return (
        _parse_timestamp(tags, "FrameAcquisitionDateTime")
        or DicomTimestamp.from_date_and_time(day, tags.get_text("AcquisitionTime"))
        or _parse_timestamp(tags, "AcquisitionDateTime")
    )


def _get_series_time(tags: PetTags) -> DicomTimestamp | None:
    """Return the series time, or `None` if it is exactly midnight, which anonymizers write."""
    day = tags.get_text("SeriesDate") or tags.get_text("StudyDate")
    timestamp = DicomTimestamp.from_date_and_time(day, tags.get_text("SeriesTime"))
    return timestamp if timestamp and timestamp.seconds else None


def _get_declared_reference(tags: PetTags) -> DicomTimestamp | None:
    return (
        _parse_timestamp(tags, "DecayCorrectionDateTime")
        or DicomTimestamp.parse(tags.get_private(0x0009, 0x0D, "GEMS_PETD_01", "GE"))
        or DicomTimestamp.parse(tags.get_private(0x0071, 0x22, "SIEMENS MED PT", "SIEMENS"))
    )


def _compute_uptake_time(
    tags: PetTags, scan: DicomTimestamp, half_life: float, assumptions: list[str]
) -> float:
    """Return the seconds from the injection to `scan`."""
    day = tags.get_text("RadiopharmaceuticalStartDateTime")[:8]
    date_time = _parse_timestamp(tags, "RadiopharmaceuticalStartDateTime")
    time_only = DicomTimestamp.from_date_and_time(day, tags.get_text("RadiopharmaceuticalStartTime"))
    candidates = sorted(filter(None, (date_time, time_only)), key=lambda timestamp: timestamp.seconds == 0)
    if not candidates:
        raise SuvError(f"the injection time, {INJECTION_TAGS}, is missing")
    max_uptake = MAX_HALF_LIVES * half_life
    for injection in candidates:
        uptake = scan.get_seconds_since(injection)
        dates_match = uptake is not None and -MAX_EARLY_START <= uptake <= max_uptake
        if not dates_match and half_life > LONG_HALF_LIFE:
            continue
        if uptake is None or not dates_match:
            uptake = scan.get_clock_seconds_since(injection, -MAX_EARLY_START)
        if uptake <= max_uptake and (injection.seconds or uptake < 3 * 3600):
            if not dates_match and injection.day and scan.day:
                assumptions.append("The dates of injection and scan conflict, so only their times were used.")
            if date_time and time_only and abs(date_time.get_clock_seconds_since(time_only)) > 60:
                suffix = "DateTime" if injection is date_time else "Time"
                assumptions.append(f"The injection times differ. RadiopharmaceuticalStart{suffix} was used.")
            return uptake
    if half_life > LONG_HALF_LIFE:
        raise SuvError(
            f"the injection date, {format_tag('RadiopharmaceuticalStartDateTime')}, is missing or conflicts "
            "with the scan date, and this nuclide is imaged days later"
        )
    raise SuvError(
        f"the injection time, {INJECTION_TAGS}, is a placeholder, after the scan, or long before it"
    )


def _get_duration_keyword(tags: PetTags) -> str:
    return "FrameAcquisitionDuration" if tags.get("FrameAcquisitionDuration") else "ActualFrameDuration"


def _compute_mean_time(duration: float, rate: float) -> float:
    """Return the time within a frame at which the activity equals its mean over the frame."""
    return math.log(rate * duration / -math.expm1(-rate * duration)) / rate


def _find_reference_time(
    first: PetTags, start: DicomTimestamp, time: float, rate: float, assumptions: list[str]
) -> tuple[float, str]:
    """Return the time of decay correction and its source. `start` and `time` are those of frame `first`."""
    if declared := _get_declared_reference(first):
        reference = time + declared.get_clock_seconds_since(start)
        if -MAX_EARLY_START <= reference <= time + MAX_SCAN_DURATION:
            return reference, "the scanner's own tag"
    computed = _infer_reference_time(first, time, rate)
    series = _get_series_time(first)
    if series and -MAX_SCAN_DURATION <= (lead := series.get_clock_seconds_since(start)) <= 1:
        is_same_day = abs(series.get_seconds_since(start) or 0) <= MAX_SCAN_DURATION
        if is_same_day and time + lead >= min(time, 0) - 60:
            if computed is not None and abs(rate * (time + lead - computed)) > 0.03:
                assumptions.append(
                    "SeriesTime was taken as the time of decay correction, as QIBA advises. The frame times "
                    f"would change SUV by {math.expm1(rate * (computed - time - lead)):+.0%}."
                )
            return time + lead, "SeriesTime"
    if computed is not None and -MAX_EARLY_START <= computed <= time + 1:
        return computed, "from FrameReferenceTime, as SeriesTime is not the start of the scan"
    offset = first.get_number("FrameReferenceTime")
    if computed is None and offset:
        raise SuvError(
            f"SeriesTime is not the start of the scan, and {format_tag('ActualFrameDuration')} is missing, "
            "so the time of decay correction cannot be computed from FrameReferenceTime"
        )
    if offset is None and series and series.get_clock_seconds_since(start) > 1:
        raise SuvError(
            f"SeriesTime is later than the acquisition, and {format_tag('FrameReferenceTime')} is missing, "
            "so the time of decay correction is unknown"
        )
    assumptions.append("SeriesTime is not the start of the scan, so the earliest AcquisitionTime was used.")
    return time, "the earliest AcquisitionTime"


def _infer_reference_time(first: PetTags, time: float, rate: float) -> float | None:
    offset, duration = first.get_number("FrameReferenceTime"), first.get_number(_get_duration_keyword(first))
    is_ge = first.get_text("Manufacturer").startswith("GE")
    if offset is None:
        return None
    if not duration or duration < 0:
        return time - offset / 1000 if is_ge else None
    offset, mean = offset / 1000, _compute_mean_time(duration / 1000, rate)
    # DICOM does not define which instant of the frame the offset refers to. GE uses its start.
    to_start = offset < mean / 4 or (is_ge and abs(offset - mean) > 2)
    return time - offset + (0 if to_start else mean)
