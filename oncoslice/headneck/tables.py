"""The tables and the finding of a result, from its measurements."""

from dataclasses import replace
from typing import Any

from oncoslice.core.task_spec import Measurement, declare_position
from oncoslice.headneck.columns import (
    LESION_COLUMNS,
    LESION_COUNT,
    REFERENCE_COLUMNS,
    REFERENCES,
    ROLES,
    UPTAKE_COLUMNS,
)
from oncoslice.results import Table

Measurements = dict[str, Any]


def build_tables(measurements: Measurements) -> dict[str, Table]:
    """Build the tables of the lesions, of the subtotals by role, and of the references.

    Args:
        measurements: The result's measurements.

    Returns:
        The tables by key.
    """
    others = [row | {"name": f"{row['name']} (not in the total)"} for row in measurements["other_structures"]]
    lesions = [*measurements["lesions"], {"name": "Total", **measurements["total"]}, *others]
    roles = [{"role": ROLES[role], **row} for role, row in measurements["roles"].items()]
    references = [{"reference": REFERENCES[key], **row} for key, row in measurements["references"].items()]
    role_columns = Measurement("role", "Role"), LESION_COUNT, *UPTAKE_COLUMNS
    reference_columns = (
        Measurement("reference", "Reference"),
        *REFERENCE_COLUMNS,
        *declare_position("center_ras"),
    )
    lesion_table = Table.from_records("Lesions", LESION_COLUMNS, lesions)
    return {
        "lesions": replace(lesion_table, columns=lesion_table.headings),  # The header of the released CSV.
        "roles": Table.from_records("Subtotals by role", role_columns, roles),
        "references": Table.from_records("References", reference_columns, references),
    }


def format_finding(measurements: Measurements) -> str:
    """Summarize a result.

    Args:
        measurements: The result's measurements.

    Returns:
        The totals and, for several lesions, their roles and largest distance.
    """
    count, total = measurements["lesion_count"], measurements["total"]
    if not count:
        return "No lesion is outlined."
    lesions = f"{count} lesion{'s' * (count > 1)}"
    if total["suv_max"] is None:
        return f"{lesions}, {total['volume_ml']:.1f} mL. The uptake could not be measured."
    finding = (
        f"{lesions}: MTV {total['mtv_ml']:.1f} mL, TLG {total['tlg_g']:.1f} g, "
        f"SUVmax {total['suv_max']:.2f}, SUVpeak {total['suv_peak']:.2f}."
    )
    if count == 1:
        return finding
    counts = {role: row["lesion_count"] for role, row in measurements["roles"].items()}
    roles = ", ".join(f"{n} {role}{'s' * (n > 1 and role == 'node')}" for role, n in counts.items() if n)
    return f"{finding} Roles: {roles}; up to {measurements['max_lesion_distance_mm']:.0f} mm apart."
