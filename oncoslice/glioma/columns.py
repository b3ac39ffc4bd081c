"""The names, units and definitions of GlioSeg's measurements."""

from collections.abc import Iterable
from typing import Any

from oncoslice.core.task_spec import LongTable, Measurement, declare_position
from oncoslice.results import Cell, get_nested_value


def _declare(key: str, label: str, unit: str, description: str, **options: Any) -> Measurement:
    return Measurement(key, label, unit, description=description, **options)


REGIONS = {
    "frontal": "Frontal lobe",
    "temporal": "Temporal lobe",
    "parietal": "Parietal lobe",
    "occipital": "Occipital lobe",
    "insula": "Insula",
    "deep": "Deep structures",
    "cerebellum": "Cerebellum",
    "brainstem": "Brainstem",
}
DEEP_STRUCTURES = {
    "basal_ganglia": "Basal ganglia",
    "thalamus": "Thalamus",
    "ventral_diencephalon": "Ventral diencephalon",
}
_VOLUMES = {
    "enhancing": "Enhancing tumor",
    "non_enhancing_core": "Non-enhancing core",
    "flair_hyperintensity": "FLAIR hyperintensity",
    "cavity": "Resection cavity",
    "tumor_core": "Tumor core",
    "whole_tumor": "Whole tumor",
}
VOLUMES = (
    Measurement("volumes_ml", "Volume", "mL"),
    *(
        _declare(
            f"volumes_ml.{key}", name, "mL", "Its volume.", is_primary=key in ("enhancing", "whole_tumor")
        )
        for key, name in _VOLUMES.items()
    ),
    Measurement("volume_ranges_ml", "Plausible volume", "mL"),
    *(
        _declare(
            f"volume_ranges_ml.{key}.{end}", f"{name}, {end}", "mL", f"The {end} end of its plausible range."
        )
        for key, name in _VOLUMES.items()
        for end in ("low", "high")
    ),
)
RESECTION = (
    _declare("preop_volume_ml", "Pre-op tumor", "mL", "The enhancing tumor before surgery."),
    _declare(
        "unexplained_enhancement_ml",
        "Unexplained enhancement",
        "mL",
        "Enhancement at the resection site that is not segmented as tumor.",
    ),
    _declare("residual_tumor", "Residual tumor", "", "Whether over 0.175 mL enhances.", is_primary=True),
    _declare(
        "borderline",
        "Borderline",
        "",
        "Whether the enhancing volume may lie on either side of a class limit.",
        review_message="The residual volume is borderline.",
    ),
    _declare(
        "extent_of_resection_percent",
        "Extent of resection",
        "%",
        "The share of the pre-op enhancing tumor that was removed.",
        is_primary=True,
    ),
    _declare("rano_class", "RANO resect class", "", "The class of the best estimate.", is_primary=True),
    _declare(
        "surgery_evident", "Surgery evident", "", "Whether there is a cavity, or less tumor than before."
    ),
)
LOCATION = (
    _declare("location.side", "Side", "", "Bilateral if each hemisphere has at least 30%."),
    _declare(
        "location.main_region", "Main region", "", "The region with the largest share.", is_primary=True
    ),
    *(
        _declare(f"location.{group}_percent.{key}", name, "%", "The share of the tumor that lies there.")
        for group, names in (("regions", REGIONS), ("deep_structures", DEEP_STRUCTURES))
        for key, name in names.items()
    ),
    _declare("location.left_percent", "Left hemisphere", "%", "The share of the tumor that lies there."),
    _declare("location.crosses_midline", "Crosses the midline", "", "Whether one focus lies on both sides."),
    _declare("location.ventricle_contact", "Ventricle contact", "", "Whether a ventricle is within 3 mm."),
    _declare("location.ventricle_distance_mm", "Distance to a ventricle", "mm", "The shortest one."),
    _declare("location.focus_count", "Foci", "", "Separate foci of at least 0.1 mL.", decimals=0),
    _declare(
        "location.long_diameter_mm", "Long diameter", "mm", "The longest axial one of the largest focus."
    ),
    _declare("location.short_diameter_mm", "Short diameter", "mm", "The longest one perpendicular to it."),
    *(
        _declare(
            f"location.center_mni_mm.{axis}", f"MNI {axis}", "mm", "The centroid in the ICBM 2009c atlas."
        )
        for axis in "xyz"
    ),
    _declare("location.compartment", "Located compartment", "", "The part of the lesion that was located."),
)
CHANGE = (
    _declare(
        "change.response",
        "Response to prior scan",
        "",
        "The radiographic part of the RANO response, by volume, against the prior scan alone.",
        is_primary=True,
    ),
    _declare("change.enhancing_percent", "Enhancing change", "%", "Positive is growth.", is_primary=True),
    _declare("change.enhancing_ml", "Enhancing difference", "mL", "The current minus the prior volume."),
    _declare("change.prior_enhancing_ml", "Prior enhancing tumor", "mL", "Its volume on the prior scan."),
    _declare("change.new_lesion_count", "New lesions", "", "Those of at least 0.1 mL.", decimals=0),
    _declare("change.resolved_lesion_count", "Resolved lesions", "", "Those of at least 0.1 mL.", decimals=0),
    _declare("change.response_by_diameters", "Response by diameters", "", "As RANO 2010 defines it."),
    _declare("change.diameter_product_percent", "Diameter product change", "%", "Positive is growth."),
    _declare(
        "change.prior_diameter_product_mm2", "Prior diameter products", "mm²", "Their sum on the prior scan."
    ),
    _declare(
        "diameter_product_mm2", "Diameter products", "mm²", "Their sum over the lesions of 10 by 10 mm."
    ),
    _declare("change.flair_percent", "FLAIR change", "%", "Of the FLAIR hyperintensity. Positive is growth."),
    _declare(
        "change.interval_days", "Interval", "days", "Since the prior scan, if both are DICOM.", decimals=0
    ),
)
MEASUREMENTS = (
    _declare("stage", "Stage", "", "preop, postop or followup."),
    _declare("configuration", "Input configuration", "", "The inputs, A to E as in Helland et al. 2023."),
    *VOLUMES,
    *RESECTION,
    *LOCATION,
    *CHANGE,
    Measurement("location", "Location", in_table=False),
    Measurement("change", "Change", in_table=False),
    Measurement("lesions", "Enhancing lesions", in_table=False),
    Measurement("residual_pieces", "Residual components", in_table=False),
    Measurement("possible_rano_classes", "Possible RANO classes", in_table=False),
    Measurement("unexplained_enhancement", "Unexplained enhancement", in_table=False),
    Measurement("study", "Study", in_table=False),
)

_VOLUME = _declare("volume_ml", "Volume", "mL", "Its enhancing tumor.")
_POSITION = (
    _declare("side", "Side", "", "The side of its center; near midline within 10 mm."),
    _declare("region", "Region", "", "The region with its largest share."),
    *declare_position("center_ras_mm"),
)
LESION_COLUMNS = (
    _declare("lesion", "Lesion", "", "Its rank by size within the case.", decimals=0),
    _declare("status", "Status", "", "New, persistent or resolved since the prior scan."),
    _VOLUME,
    _declare("prior_volume_ml", "Prior volume", "mL", "Its enhancing tumor on the prior scan."),
    _declare("volume_percent", "Change", "%", "Positive is growth."),
    _declare("long_diameter_mm", "Long diameter", "mm", "The longest axial one, outside the cavity."),
    _declare("short_diameter_mm", "Short diameter", "mm", "The longest one perpendicular to it."),
    _declare("prior_long_diameter_mm", "Prior long diameter", "mm", "On the prior scan."),
    _declare("prior_short_diameter_mm", "Prior short diameter", "mm", "On the prior scan."),
    _declare("measurable", "Measurable", "", "Whether both diameters are at least 10 mm."),
    *_POSITION,
)
LONG_TABLES = (
    LongTable("residual_pieces", "Pieces of residual tumor", "residual_pieces", (_VOLUME, *_POSITION)),
    LongTable("lesions", "Enhancing lesions at follow-up", "lesions", LESION_COLUMNS),
)


def list_rows(columns: Iterable[Measurement], measured: dict[str, Any]) -> list[tuple[Cell, ...]]:
    """List measurements as the rows of a table.

    Args:
        columns: The measurements to list.
        measured: The result's measurements.

    Returns:
        The label, value and unit of each.
    """
    return [(item.label, get_nested_value(measured, item.key), item.unit) for item in columns]
