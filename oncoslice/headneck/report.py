"""The measurements of a segmentation: of each lesion, of each role, in total, and of the references."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import SimpleITK as sitk
from scipy.spatial.distance import pdist

from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning, to_warning
from oncoslice.headneck.columns import REFERENCE_COLUMNS, REFERENCES, ROLES, UPTAKE_COLUMNS
from oncoslice.headneck.flags import CHECKS_KEY, FLAG_LABELS, flag_lesion
from oncoslice.headneck.lesions import measure_union_ml
from oncoslice.headneck.measurements import Uptake, measure_uptake, measure_volume_ml
from oncoslice.headneck.references import REFERENCE_POINTS_KEY, find_reference_voxels
from oncoslice.headneck.request import EarlierRun, HeadNeckRequest
from oncoslice.headneck.roles import infer_roles
from oncoslice.headneck.structures import INCLUDED_SEGMENTS_KEY, is_lesion
from oncoslice.headneck.tables import Measurements, build_tables, format_finding
from oncoslice.imaging.diameters import measure_axial_diameters, measure_diameter_3d
from oncoslice.imaging.geometry import Grid, convert_lps_ras, get_foreground_points
from oncoslice.imaging.io.read import read_image
from oncoslice.imaging.segment import Segment
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.imaging.suv.conversion import check_pet
from oncoslice.results import EditedResult, Result

TITLE = "HeadNeckSeg"
SUL_FACTOR_KEY = "sul_factor"
"""The key in a result's settings of the ratio of SUL to SUVbw."""
CT_GRID_KEY = "ct_grid"
"""The key in a result's settings of the CT's size and affine, whose edges a cropped segmentation lacks."""
EDITED_WARNING = TaskWarning(
    "edited", "The segmentation was edited, and these are the measures of the edit.", "info"
)
_MEASUREMENT_CODES = {*FLAG_LABELS, "uptake_not_measured", "lesion_outside_pet", "reference_not_measured"}


@dataclass(frozen=True)
class _Structure:
    """A non-empty segment."""

    segment: Segment
    mask: sitk.Image
    uptake: Uptake | None
    centroid: np.ndarray


def build_lesion_report(
    segmentation: Segmentation,
    pet: sitk.Image,
    edited: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> Result:
    """Measure each non-empty segment on its own, and the unions of the lesions among them.

    Args:
        segmentation: The segmentation, whose segments may overlap.
        pet: The PET in SUVbw.
        edited: Whether the user has changed the segmentation.
        settings: The run's settings, for the included segments, SUL, the references and the flags.

    Returns:
        A result without settings or figures. In its segmentation, every lesion has a role.
    """
    settings, warnings = settings or {}, [EDITED_WARNING] if edited else []
    structures = [
        _Structure(segment, mask, measure_uptake(pet, mask), get_foreground_points(mask).mean(axis=0))
        for segment, mask in segmentation.iterate_masks()
        if mask is not None
    ]
    lesions = [
        item for item in structures if is_lesion(item.segment, settings.get(INCLUDED_SEGMENTS_KEY, ()))
    ]
    roles = infer_roles({item.segment: item.centroid for item in lesions})
    rows = [_measure_structure(item, roles.get(item.segment), pet, settings, warnings) for item in structures]
    grid, sul_factor = Grid.from_image(segmentation.labels), settings.get(SUL_FACTOR_KEY)
    by_role = {role: [item for item in lesions if roles[item.segment] == role] for role in ROLES}
    distances = pdist([item.centroid for item in lesions]) if len(lesions) > 1 else None
    measurements = {
        "lesion_count": len(lesions),
        "total": _measure_union(lesions, pet, grid, sul_factor),
        "roles": {
            role: {"lesion_count": len(items), **_measure_union(items, pet, grid, sul_factor)}
            for role, items in by_role.items()
        },
        "max_lesion_distance_mm": None if distances is None else round(float(distances.max()), 1),
        "references": {
            organ: _measure_reference(organ, lesions, pet, settings, warnings) for organ in REFERENCES
        },
        "lesions": [row for row in rows if row["role"]],
        "other_structures": [row for row in rows if not row["role"]],
        "edited": edited,
    }
    segments = tuple(s.with_role(roles[s]) if s in roles and not s.role else s for s in segmentation.segments)
    return Result(
        title=TITLE,
        finding=format_finding(measurements),
        measurements=measurements,
        segmentation=replace(segmentation, segments=segments),
        tables=build_tables(measurements),
        warnings=warnings,
    )


def remeasure_result(edit: EditedResult) -> Result:
    """Measure an edited segmentation.

    Args:
        edit: Edited segmentation, with the earlier inputs and settings.

    Returns:
        The new result, with figures if `edit.with_figures` is set.

    Raises:
        InputError: The PET is not available.
    """
    if "pet" not in edit.inputs:
        raise InputError("The result's PET is no longer in the scene.")
    if edit.with_figures:
        earlier = EarlierRun(edit.model, edit.settings)
        return HeadNeckRequest(
            edit.inputs["pet"], edit.inputs.get("ct"), mask=edit.segmentation, earlier=earlier
        ).run()
    pet = read_image(edit.inputs["pet"], "PET", [])
    check_pet(pet, "PET")
    result = build_lesion_report(edit.segmentation, pet, True, edit.settings)
    result.warnings = merge_warnings(edit.warnings, result.warnings)
    return result


def merge_warnings(earlier: Iterable[str], current: Iterable[TaskWarning]) -> list[TaskWarning]:
    """Combine the warnings of two runs.

    Args:
        earlier: The earlier warnings. Those that `build_lesion_report` computes again are dropped.
        current: The new warnings.

    Returns:
        The distinct warnings.
    """
    retained = [warning for warning in map(to_warning, earlier) if warning.code not in _MEASUREMENT_CODES]
    return list(dict.fromkeys([*retained, *current]))


def _measure_structure(
    structure: _Structure,
    role: str | None,
    pet: sitk.Image,
    settings: Mapping[str, Any],
    warnings: list[TaskWarning],
) -> Measurements:
    name, mask, uptake, pet_grid = (
        structure.segment.name,
        structure.mask,
        structure.uptake,
        Grid.from_image(pet),
    )
    if uptake is None:
        message = f"{name} contains the center of no PET voxel, so its uptake was not measured."
        warnings.append(TaskWarning("uptake_not_measured", message))
    elif (
        not pet_grid.contains(Grid.from_image(mask).get_corners()).all()
        and pet_grid.contains(get_foreground_points(mask)).mean() < 0.98
    ):
        message = f"{name} reaches beyond the PET. Only the part inside the PET was measured."
        warnings.append(TaskWarning("lesion_outside_pet", message))
    grids = [pet_grid]
    if ct_grid := settings.get(CT_GRID_KEY):
        grids.append(Grid(tuple(ct_grid["size"]), np.array(ct_grid["affine_lps"])))
    flags = flag_lesion(name, mask, grids, settings.get(CHECKS_KEY, ())) if role else []
    warnings += flags
    long_axis, short_axis = measure_axial_diameters(mask)
    values: Measurements = {"name": name, "label": structure.segment.value, "role": role}
    values |= {item.key: getattr(uptake, item.key, None) for item in UPTAKE_COLUMNS} | {
        "volume_ml": measure_volume_ml(mask),
        "sul_peak": _convert_to_sul(uptake.suv_peak if uptake else None, settings.get(SUL_FACTOR_KEY)),
        "diameter_mm": round(max(measure_diameter_3d(mask), long_axis), 1),
        "long_axis_mm": round(long_axis, 1),
        "short_axis_mm": round(short_axis, 1),
        "flags": ", ".join(FLAG_LABELS[flag.code] for flag in flags) or None,
        "suv_max_ras": _round_ras(uptake.suv_max_point) if uptake else None,
        "centroid_ras": _round_ras(structure.centroid.tolist()),
    }
    return _round_values(values)


def _measure_union(
    lesions: Sequence[_Structure], pet: sitk.Image, grid: Grid, sul_factor: float | None
) -> Measurements:
    """Return the totals, in which a voxel counts once even if several lesions contain it."""
    suv, voxel_ml = sitk.GetArrayViewFromImage(pet).ravel(), float(np.prod(pet.GetSpacing())) / 1000
    uptakes = [item.uptake for item in lesions if item.uptake]
    total: Measurements = dict.fromkeys(item.key for item in UPTAKE_COLUMNS)
    total["volume_ml"] = measure_union_ml([item.mask for item in lesions], grid)
    if lesions and not uptakes:
        return _round_values(total)
    for suffix, index_arrays in (
        ("", [item.voxel_indices for item in uptakes]),
        ("41", [item.avid_voxel_indices for item in uptakes]),
    ):
        values = suv[np.unique(np.concatenate([np.zeros(0, int), *index_arrays]))]
        total[f"mtv{suffix}_ml"] = values.size * voxel_ml
        total[f"tlg{suffix}_g"] = float(values.sum(dtype=np.float64)) * voxel_ml
    if uptakes:
        total |= {
            key: max(getattr(item, key) for item in uptakes)
            for key in ("suv_max", "suv_peak", "suv_peak_ibsi")
        }
        total["suv_mean"] = total["tlg_g"] / total["mtv_ml"]
    return _round_values(total | {"sul_peak": _convert_to_sul(total["suv_peak"], sul_factor)})


def _measure_reference(
    organ: str,
    lesions: Sequence[_Structure],
    pet: sitk.Image,
    settings: Mapping[str, Any],
    warnings: list[TaskWarning],
) -> Measurements:
    center = settings.get(REFERENCE_POINTS_KEY, {}).get(organ)
    values: Measurements = dict.fromkeys(item.key for item in REFERENCE_COLUMNS) | {"center_ras": center}
    if center is None:
        return values
    indices = find_reference_voxels(pet, organ, convert_lps_ras(center).tolist())
    causes = ["is not wholly inside the PET"] * (not indices.size) + [
        f"overlaps {item.segment.name}"
        for item in lesions
        if item.uptake and np.isin(indices, item.uptake.voxel_indices).any()
    ]
    if causes:
        message = f"The {REFERENCES[organ].lower()} reference {causes[0]}. Give another point for it."
        warnings.append(TaskWarning("reference_not_measured", message))
        return values
    suv = sitk.GetArrayViewFromImage(pet).ravel()[indices].astype(np.float64)
    mean, deviation = float(suv.mean()), float(suv.std(ddof=1)) if suv.size > 1 else None
    sul_mean = _convert_to_sul(mean, settings.get(SUL_FACTOR_KEY))
    return _round_values(values | {"suv_mean": mean, "suv_sd": deviation, "sul_mean": sul_mean})


def _convert_to_sul(suv: float | None, factor: float | None) -> float | None:
    return None if suv is None or factor is None else suv * factor


def _round_ras(lps: Sequence[float]) -> list[float]:
    return [round(value, 1) + 0.0 for value in (-lps[0], -lps[1], lps[2])]


def _round_values(values: Measurements) -> Measurements:
    return {key: round(value, 3) if isinstance(value, float) else value for key, value in values.items()}
