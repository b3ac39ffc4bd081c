"""The body measurements from which an SUV by lean body mass (SUL) is computed."""

from collections.abc import Callable
from typing import Any

from oncoslice.imaging.suv.conversion import SuvConversion
from oncoslice.imaging.suv.tags import PetTags

MASS_FORMULAS: dict[str, Callable[[float, float], tuple[float, float]]] = {
    "LBM": lambda kg, cm: (1.10 * kg - 120 * (kg / cm) ** 2, 1.07 * kg - 148 * (kg / cm) ** 2),
    "LBMJAMES128": lambda kg, cm: (1.10 * kg - 128 * (kg / cm) ** 2, 1.07 * kg - 148 * (kg / cm) ** 2),
    "LBMJANMA": lambda kg, cm: (
        9270 * kg / (6680 + 216 * kg / (cm / 100) ** 2),
        9270 * kg / (8780 + 244 * kg / (cm / 100) ** 2),
    ),
    "IBW": lambda kg, cm: (48.0 + 1.06 * (cm - 152), 45.5 + 0.91 * (cm - 152)),
}
"""By SUVType, the normalizing mass in kg of a male and of a female patient, from weight and height."""
BMI_RANGE = (8.0, 100.0)
"""A body mass index outside this range means that the height or the weight is a placeholder or mistyped."""


def read_body_measurements(tags: PetTags) -> dict[str, Any]:
    """Read the patient's weight, height and sex.

    Args:
        tags: The header of a PET slice.

    Returns:
        The fields `weight_kg`, `height_cm` and `sex` of `SuvConversion`, each `None` if it is absent.
    """
    weight, height = (max(tags.get_number(key) or 0, 0) for key in ("PatientWeight", "PatientSize"))
    return {
        "weight_kg": (weight / 1000 if weight > 1000 else weight) or None,
        "height_cm": (height if height > 3 else 100 * height) or None,
        "sex": sex if (sex := tags.get_text("PatientSex")) in ("M", "F") else None,
    }


def compute_sul_factor(
    conversion: SuvConversion | None, weight_kg: float | None, height_cm: float | None, sex: str | None
) -> float | None:
    """Compute the factor from SUVbw to SUL, with Janmahasatian's lean body mass.

    Args:
        conversion: The PET's conversion, whose measurements replace the arguments that are `None`.
        weight_kg: The patient's weight.
        height_cm: The patient's height.
        sex: "M" or "F".

    Returns:
        The factor, or `None` if a measurement is unknown or the body mass index is outside `BMI_RANGE`.
    """
    header = conversion or SuvConversion("")
    kg, cm, sex = weight_kg or header.weight_kg, height_cm or header.height_cm, sex or header.sex
    if not (kg and cm and sex and BMI_RANGE[0] <= kg / (cm / 100) ** 2 <= BMI_RANGE[1]):
        return None
    return MASS_FORMULAS["LBMJANMA"](kg, cm)[sex == "F"] / (header.weight_kg or kg)
