"""Computes the factor that converts each rescaled slice of a DICOM PET to SUVbw."""

import re
from collections.abc import Sequence

import numpy as np
import pydicom

from oncoslice.core.errors import InputError
from oncoslice.imaging.suv.conversion import SuvConversion
from oncoslice.imaging.suv.decay import compute_remaining_dose
from oncoslice.imaging.suv.patient import MASS_FORMULAS, read_body_measurements
from oncoslice.imaging.suv.tags import PetTags, SuvError, format_tag, parse_number

PHILIPS_CREATOR = "Philips PET Private Group"


def compute_suv_factors(
    frames: Sequence[tuple[pydicom.FileDataset, int]], name: str
) -> tuple[np.ndarray, SuvConversion]:
    """Compute the SUVbw factor of each slice.

    Args:
        frames: For each slice, its file's header and its frame index in that file.
        name: The name of the input in messages.

    Returns:
        The float32 factors, and a record of the conversion.

    Raises:
        InputError: The headers do not determine SUV.
    """
    assumptions: list[str] = []
    try:
        factors, method = _compute_factors([PetTags(*frame) for frame in frames], assumptions)
    except SuvError as error:
        raise InputError(f"{name} is a PET (PT) series whose SUV cannot be known: {error}.") from None
    uniform = float(factors[0]) if np.ptp(factors) <= 1e-6 * factors[0] else None
    notes, body = tuple(dict.fromkeys(assumptions)), read_body_measurements(PetTags(*frames[0]))
    return factors.astype(np.float32), SuvConversion(method, uniform, notes, **body)


def _compute_factors(slices: list[PetTags], assumptions: list[str]) -> tuple[np.ndarray, str]:
    tags = slices[0]
    if tags.is_uncorrected:
        raise SuvError(f"it is not corrected for attenuation ({format_tag('CorrectedImage')} lacks ATTN)")
    units, suv_type, scales = tags.get_text("Units"), tags.get_text("SUVType"), np.ones(len(slices))
    if not units:
        units, suv_type, scales = _read_mapped_units(slices)
    if units in ("GML", "CM2ML"):
        suv_type = "BSA" if units == "CM2ML" else suv_type or "BW"
        factor = _compute_body_weight_factor(tags, suv_type, assumptions)
        return scales * factor, f"stored as SUV by {suv_type}"
    if units == "CNTS":
        if (to_suv := _read_philips_factors(slices, 0x00)) is not None:
            factor = _compute_body_weight_factor(tags, suv_type or "BW", assumptions)
            return to_suv * factor, "counts, by Philips' SUV scale factor"
        if (to_activity := _read_philips_factors(slices, 0x09)) is None:
            raise SuvError(
                "it contains counts, and Philips' SUV scale factor (7053,1000) and activity concentration "
                "scale factor (7053,1009) are both missing or 0"
            )
        scales = to_activity
    elif units != "BQML":
        raise SuvError(f"{format_tag('Units')} is '{units}', expected an activity concentration or an SUV")
    kg, dose = _get_weight_kg(tags, assumptions), _get_dose_bq(tags)
    fractions, timing = compute_remaining_dose(slices, assumptions)
    stored = "Bq/mL" if units == "BQML" else "counts, by Philips' activity scale factor"
    method = f"{stored}; {dose / 1e6:g} MBq, {kg:g} kg; {timing}"
    return scales * 1000 * kg / (dose * np.array(fractions)), method


def _read_mapped_units(slices: list[PetTags]) -> tuple[str, str, np.ndarray]:
    """Return the units, SUV type and relative slopes of an enhanced PET's real-world value mapping."""
    codes = slices[0].get("MeasurementUnitsCodeSequence")
    code = str(codes[0].get("CodeValue", "")).upper() if codes else ""
    if code != "BQ/ML" and "SUV" not in code:
        if slices[0].get_text("RescaleType") == "BQML":
            return "BQML", "", np.ones(len(slices))
        raise SuvError(f"{format_tag('Units')} is missing")
    intercepts = "RealWorldValueIntercept", "RescaleIntercept"
    if any(tags.get_number(keyword) for tags in slices for keyword in intercepts):
        raise SuvError(f"{' or '.join(map(format_tag, intercepts))} is not 0")
    slopes = [s.get_positive("RealWorldValueSlope") / (s.get_number("RescaleSlope") or 1) for s in slices]
    suv_type = re.sub(r"\W", "", code.partition("SUV")[2].partition("}")[0])
    return "BQML" if code == "BQ/ML" else "GML", suv_type, np.array(slopes)


def _read_philips_factors(slices: list[PetTags], offset: int) -> np.ndarray | None:
    texts = [tags.get_private(0x7053, offset, PHILIPS_CREATOR, "PHILIPS") for tags in slices]
    values = np.array([parse_number(text) or 0 for text in texts])
    return values if (values > 0).all() else None


def _get_dose_bq(tags: PetTags) -> float:
    """Return the dose in Bq. Doses are 1 MBq to 10 GBq, so the magnitude determines the stored unit."""
    dose = tags.get_positive("RadionuclideTotalDose")
    if 1e4 <= dose < 1e6 or dose > 1e10:
        raise SuvError(f"{format_tag('RadionuclideTotalDose')} is {dose:g}, plausible in neither Bq nor MBq")
    return dose * 1e6 if dose < 1e4 else dose


def _get_weight_kg(tags: PetTags, assumptions: list[str]) -> float:
    weight = tags.get_positive("PatientWeight")
    if weight > 1000:
        assumptions.append(f"PatientWeight is {weight:g}, and was read as grams.")
        return weight / 1000
    return weight


def _compute_body_weight_factor(tags: PetTags, suv_type: str, assumptions: list[str]) -> float:
    """Return the factor that converts an SUV of `suv_type` to SUVbw."""
    if suv_type == "BW":
        return 1.0
    if suv_type != "BSA" and suv_type not in MASS_FORMULAS:
        raise SuvError(f"{format_tag('SUVType')} is '{suv_type}', which DICOM does not define")
    kg, height = _get_weight_kg(tags, assumptions), tags.get_positive("PatientSize")
    cm = height if height > 3 else 100 * height
    if height > 3:
        assumptions.append(f"PatientSize is {height:g}, and was read as centimeters.")
    if suv_type == "BSA":
        return float(1000 * kg / (71.84 * cm**0.725 * kg**0.425))
    if (sex := tags.get_text("PatientSex")) not in ("M", "F", "O"):
        raise SuvError(f"{format_tag('PatientSex')} is missing, and is required to convert from {suv_type}")
    if sex == "O":
        assumptions.append(f"PatientSex is O, so {suv_type} is the mean of the male and the female formula.")
    male, female = MASS_FORMULAS[suv_type](kg, cm)
    masses = {"M": [male], "F": [female], "O": [male, female]}[sex]
    if min(masses) <= 0:
        raise SuvError(f"{format_tag('PatientWeight')} and {format_tag('PatientSize')} give {suv_type} <= 0")
    return kg * len(masses) / sum(masses)
