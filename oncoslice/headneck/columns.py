"""The names, units and definitions of the values that `headneck` reports, and its methods paragraph."""

from dataclasses import replace

from oncoslice.core.task_spec import LongTable, Measurement, Method, declare_position

ROLES = {"primary": "Primary", "node": "Node", "other": "Other"}
REFERENCES = {"liver": "Liver", "blood_pool": "Blood pool"}


def _declare(key: str, label: str, unit: str, description: str) -> Measurement:
    return Measurement(key, label, unit, decimals=None if unit else 2, description=description)


LESION_COUNT = Measurement("lesion_count", "Lesions", decimals=0, description="The number of lesions.")
UPTAKE_COLUMNS = (
    _declare("volume_ml", "Volume", "mL", "The volume of the outline."),
    _declare("suv_max", "SUVmax", "", "The highest body-weight SUV of a PET voxel in the outline."),
    _declare("suv_mean", "SUVmean", "", "The mean SUV of the PET voxels in the outline."),
    _declare("suv_peak", "SUVpeak", "", "The highest mean SUV of a 1 mL sphere centered in the outline."),
    _declare("mtv_ml", "MTV", "mL", "Metabolic tumor volume: that of the PET voxels in the outline."),
    _declare("tlg_g", "TLG", "g", "Total lesion glycolysis: MTV times SUVmean."),
    _declare("mtv41_ml", "MTV 41%", "mL", "The MTV at or above 41% of each lesion's SUVmax."),
    _declare("tlg41_g", "TLG 41%", "g", "The TLG at or above 41% of each lesion's SUVmax."),
    _declare("sul_peak", "SULpeak", "", "SUVpeak by Janmahasatian's lean body mass."),
    _declare("suv_peak_ibsi", "SUVpeak IBSI", "", "SUVpeak over whole voxels: IBSI's global intensity peak."),
)
"""The values of a lesion, of a role and of the total."""
LESION_COLUMNS = (
    Measurement("name", "Lesion", description="The segment's name."),
    *UPTAKE_COLUMNS,
    Measurement("role", "Role", description="primary, node or other."),
    _declare("diameter_mm", "Diameter", "mm", "The longest diameter in any direction."),
    _declare("long_axis_mm", "Axial long axis", "mm", "The longest diameter in an axial slice."),
    _declare("short_axis_mm", "Axial short axis", "mm", "The longest chord perpendicular to the long axis."),
    Measurement("flags", "Flags", description="Why the outline needs a review."),
)
REFERENCE_COLUMNS = (
    _declare("suv_mean", "SUVmean", "", "The mean SUV of the reference volume."),
    _declare("suv_sd", "SUV SD", "", "The standard deviation of the SUV in the reference volume."),
    _declare("sul_mean", "SULmean", "", "The mean SUV by lean body mass of the reference volume."),
)
MEASUREMENTS = (
    replace(LESION_COUNT, is_primary=True),
    *(
        replace(
            item, key=f"total.{item.key}", is_primary=item.key in ("suv_max", "suv_peak", "mtv_ml", "tlg_g")
        )
        for item in UPTAKE_COLUMNS
    ),
    Measurement("edited", "Edited", description="Whether a person changed the segmentation."),
    _declare(
        "max_lesion_distance_mm",
        "Largest distance between lesions",
        "mm",
        "The largest distance between the centroids of two lesions (Dmax).",
    ),
    *(
        replace(item, key=f"{group}.{key}.{item.key}", label=f"{title}: {item.label}")
        for group, titles, columns in (
            ("roles", ROLES, (LESION_COUNT, *UPTAKE_COLUMNS)),
            ("references", REFERENCES, REFERENCE_COLUMNS),
        )
        for key, title in titles.items()
        for item in columns
    ),
)
LESION_TABLE = LongTable("lesions", "Lesions", "lesions", (*LESION_COLUMNS, *declare_position("suv_max_ras")))
METHODS_PARAGRAPH = (
    Method(
        "Uptake was measured in body-weight SUV on the PET's own voxels, without interpolation. SUVpeak was "
        "the highest mean of a 1 mL sphere centered in a lesion, and TLG was MTV times SUVmean."
    ),
    Method(
        "SUL used Janmahasatian's lean body mass.",
        applies=lambda report: report["settings"].get("sul_factor"),
    ),
    Method(
        "Reference uptake was measured in a 3 cm sphere in the liver and in a cylinder of 1 x 2 cm in the "
        "blood pool.",
        applies=lambda report: any(report["settings"].get("reference_points_ras", {}).values()),
    ),
)
