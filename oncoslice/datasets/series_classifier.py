"""Classification of a DICOM series: its description, checked against its other tags."""

import re
from dataclasses import dataclass
from pathlib import Path

from oncoslice.datasets.dicom_index import IndexedSeries, index_series
from oncoslice.datasets.files import is_volume_name, iter_files
from oncoslice.datasets.sequence_classifier import (
    MR_SEQUENCES,
    PREOP_PREFIX,
    UNCORRECTED_PET,
    ParsedScanName,
    parse_scan_name,
)
from oncoslice.imaging.dicom.series_list import read_series_list

MODALITIES = {"MR": "mr", "CT": "ct", "PT": "pet"}
TITLES = {
    "t1ce": "a T1 with contrast",
    "t1": "a T1 without contrast",
    "flair": "a FLAIR",
    "t2": "a T2",
    "ct": "a CT",
    "pet": "a PET",
    "mask": "a tumor mask",
    "other_mask": "a mask of a structure other than the tumor",
}
_EXCLUDED_IMAGE_TYPES = {
    "LOCALIZER": "a localizer",
    "PROJECTION IMAGE": "a projection",
    "SCREEN SAVE": "a screen capture",
    "DIFFUSION": "a diffusion image",
    "PERFUSION": "a perfusion or functional image",
    "SUB": "a subtraction",
    "SUBTRACTION": "a subtraction",
}
_ACQUISITION_CONTRASTS = {"T1": "t1", "T2": "t2", "FLUID_ATTENUATED": "flair"}
_NO_AGENT = re.compile(r"0|n|na|no|non|none|nil|nein|keine?|false|saline|nacl")
_EXCLUDED_FOR_ALL_MODALITIES = ("a localizer", "a projection", "a report or a fused image", "a subtraction")


@dataclass(frozen=True)
class SeriesClassification:
    """The classification of a series by its header.

    Attributes:
        name: The parsed series description, or the protocol name if the description names no sequence.
        kind: One of `MR_SEQUENCES`, "ct" or "pet". None if the series is excluded or unknown.
        exclusion: Why no task takes the series, as a noun phrase such as "a subtraction".
        is_inferred: Whether `kind` comes from the timing rather than from the description.
    """

    name: ParsedScanName
    kind: str | None = None
    exclusion: str | None = None
    is_inferred: bool = False


def classify_series(series: IndexedSeries) -> SeriesClassification:
    """Classify a series by its description, image type, timing and contrast agent.

    Args:
        series: The indexed DICOM series.

    Returns:
        The classification, with the kind of input or the reason for exclusion, if any.
    """
    name = parse_scan_name(series["SeriesDescription"])
    if not (name.kind or name.exclusion):
        name = parse_scan_name(f"{series['SeriesDescription']} {series['ProtocolName']}")
    modality, corrections = MODALITIES.get(series["Modality"]), series["CorrectedImage"]
    exclusions = [_EXCLUDED_IMAGE_TYPES.get(value) for value in series["ImageType"].split("\\")]
    if modality == "mr" or name.exclusion in _EXCLUDED_FOR_ALL_MODALITIES:
        exclusions.append(name.exclusion)
    is_uncorrected = "ATTN" not in corrections if corrections else name.exclusion == UNCORRECTED_PET
    if modality == "pet" and is_uncorrected:
        exclusions.append(UNCORRECTED_PET)
    if exclusion := next(filter(None, exclusions), None):
        return SeriesClassification(name, exclusion=exclusion)
    if modality != "mr":
        return SeriesClassification(name, modality)

    named = name.kind.removesuffix("ce") if name.kind in MR_SEQUENCES else None
    weighting = _check_weighting(named, series)
    if named and weighting is None:
        timing = ", ".join(
            f"{title} {value:g} ms"
            for title, keyword in (("TR", "RepetitionTime"), ("TE", "EchoTime"), ("TI", "InversionTime"))
            if (value := series.get_number(keyword))
        )
        reason = f"timing ({timing})" if timing else "sequence type"
        exclusion = f"a series whose {reason} is not that of a {named.upper()}"
        return SeriesClassification(name, exclusion=exclusion)
    has_contrast = has_agent(series) if name.has_contrast is None else name.has_contrast
    kind = "t1ce" if weighting == "t1" and has_contrast else weighting
    return SeriesClassification(name, kind, is_inferred=weighting != named)


def has_agent(series: IndexedSeries) -> bool:
    """Return whether the contrast tags record that an agent was given.

    Args:
        series: The indexed DICOM series.

    Returns:
        True for a named agent or, without a name, a positive volume, unless a tag negates it.
    """
    agent = series["ContrastBolusAgent"]
    letters = "".join(filter(str.isalnum, agent.casefold()))
    if series["ContrastBolusAgentAdministered"] == "NO" or parse_scan_name(agent).has_contrast is False:
        return False
    return not _NO_AGENT.fullmatch(letters) if letters else series.get_number("ContrastBolusVolume") > 0


def is_brain_series(series: IndexedSeries) -> bool | None:
    """Return whether a series shows the whole brain.

    Args:
        series: The indexed DICOM series.

    Returns:
        What the most specific tag indicates, or `None` if no tag indicates the anatomy.
    """
    keywords = ("SeriesDescription", "BodyPartExamined", "ProtocolName", "StudyDescription")
    statements = (parse_scan_name(series[keyword]).is_brain for keyword in keywords)
    return next((statement for statement in statements if statement is not None), None)


def describe_conflict(series: IndexedSeries, input_name: str) -> str | None:
    """Describe the explicit evidence that `series` is not the MR sequence `input_name`.

    Args:
        series: The series that the user gave as that input.
        input_name: One of `MR_SEQUENCES`, optionally with the prefix "preop_".

    Returns:
        A clause for an error message, which holds no text from the header. None if there is no such evidence.
    """
    expected = input_name.removeprefix(PREOP_PREFIX)
    if expected not in MR_SEQUENCES or series["Modality"] != "MR":
        return None
    actual = classify_series(series)
    if actual.exclusion == "a subtraction":
        return "its DICOM header describes a subtraction"
    if actual.kind is None or actual.kind == expected:
        return None
    if (actual.kind, expected) == ("t2", "flair"):  # A FLAIR is T2-weighted, and may be called so.
        is_excluded_by_timing = _check_weighting(expected, series) is None
        return "its DICOM header describes a T2" if is_excluded_by_timing else None
    if {actual.kind, expected} == {"t1", "t1ce"}:  # The agent tag alone is often missing, or left over.
        if actual.name.has_contrast is None or (expected == "t1ce" and has_agent(series)):
            return None
    elif actual.kind == "t1" and actual.name.has_contrast is None:
        return "its DICOM header describes a T1"
    return f"its DICOM header describes {TITLES[actual.kind]}"


def read_first_series(path: Path) -> IndexedSeries | None:
    """Read the first DICOM image header at a path.

    Args:
        path: A file or a directory.

    Returns:
        The header's series, or `None` if `path` has no DICOM image.
    """
    if is_volume_name(path.name):
        return None
    path = path.expanduser()
    for file in read_series_list(path) or iter_files(path) if path.is_dir() else [path]:
        for series in index_series([file]).series:
            if series.is_scan:
                return series
    return None


def _check_weighting(named: str | None, series: IndexedSeries) -> str | None:
    """Return "t1", "t2" or "flair": `named` if the timing allows it, or else what the timing shows."""
    repetition, echo, inversion = map(series.get_number, ("RepetitionTime", "EchoTime", "InversionTime"))
    techniques, description = series["ScanningSequence"], series["SeriesDescription"].casefold()
    is_short_echo, is_long_echo = 0 < echo < 45, echo >= 60
    is_gradient_echo = "GR" in techniques and "SE" not in techniques and not is_long_echo
    is_t1_inversion = 300 < inversion < 1500
    if named == "t1":
        is_proton_density = techniques == "SE" and repetition >= 2500 and inversion < 300
        return None if is_long_echo or is_proton_density or (is_gradient_echo and echo >= 15) else named
    if named == "flair":
        if is_short_echo:
            return "t1" if is_t1_inversion else None
        if inversion:
            return named if inversion >= 1200 else None
        minimum_repetition = 0 if "IR" in techniques else 8000 if "SE" in techniques else 4500
        return None if 0 < repetition < minimum_repetition else named
    if named == "t2":
        if parse_scan_name(description).is_balanced:
            return named
        if is_gradient_echo or is_short_echo or (0 < inversion < 1500 and "spair" not in description):
            return None
        if inversion >= 1500:
            return "flair"
        return None if "tirm" in description else named
    if "EP" in techniques:
        return None
    if not (repetition and echo):
        return _ACQUISITION_CONTRASTS.get(series["AcquisitionContrast"])
    if echo >= 70 and repetition >= 2000:
        return "flair" if inversion >= 1500 else None if inversion else "t2"
    maximum_echo = 30 if "SE" in techniques or "IR" in techniques else 10
    return "t1" if echo < maximum_echo and (repetition < 900 or is_t1_inversion) else None
