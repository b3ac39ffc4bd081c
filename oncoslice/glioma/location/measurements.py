"""The location of a segmented tumor. It does not import torch."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from oncoslice.glioma.columns import DEEP_STRUCTURES, REGIONS
from oncoslice.glioma.compartments import CAVITY_LABEL, FLAIR_LABEL, SEGMENTS
from oncoslice.glioma.lesions import MIN_LESION_ML, VoxelSet, group_points, measure_lesion_diameters
from oncoslice.glioma.location.atlas_map import AtlasMap
from oncoslice.glioma.location.regions import CLASSES, classify_points
from oncoslice.imaging.geometry import convert_lps_ras

MIN_CORE_FRACTION = 0.05
"""A smaller core, as in a tumor that does not enhance, does not represent the lesion."""
MIN_BILATERAL_PERCENT = 30.0
MIDLINE_MARGIN_MM, MIN_CROSSING_ML, MIN_CROSSING_FRACTION = 5.0, 0.5, 0.1
"""A focus crosses the midline if this volume, or this fraction of it, is beyond the margin on each side."""
MAX_CONTACT_MM = 3.0
MAX_POINT_COUNT = 20_000


def measure_location(voxels: VoxelSet, atlas: AtlasMap) -> dict[str, Any] | None:
    """Locate the tumor core together with any cavity or, if there is hardly any, the whole lesion.

    Args:
        voxels: The segmentation, with the label values of `SEGMENTS`.
        atlas: The scan's map to the atlas.

    Returns:
        The report's `location`, or `None` if nothing is segmented.
    """
    if not len(voxels.values):
        return None
    site = voxels.select(~np.isin(voxels.values, (FLAIR_LABEL, SEGMENTS["whole_tumor"].value)))
    is_core = site.volume_ml >= MIN_CORE_FRACTION * voxels.volume_ml
    site = site if is_core else voxels
    foci = group_points(site.points, site.grid.spacing.max())
    is_tumor, sample = site.values != CAVITY_LABEL, _get_sample(len(foci))
    cavity, coordinates = site.select(~is_tumor), atlas.to_atlas(site.points[sample])
    volumes_ml = np.bincount(foci) * site.volume_ml / len(foci)
    diameters: tuple[float | None, float | None] = None, None
    if is_tumor.any():
        largest = site.select(is_tumor & (foci == np.bincount(foci[is_tumor]).argmax()))
        diameters = measure_lesion_diameters(largest, cavity)
    left_percent = round(100 * float((coordinates[:, 0] > 0).mean()), 1)
    is_bilateral = min(left_percent, 100 - left_percent) >= MIN_BILATERAL_PERCENT
    left_ml, right_ml = (
        np.bincount(foci[sample], sign * coordinates[:, 0] > MIDLINE_MARGIN_MM, len(volumes_ml))
        * (site.volume_ml / len(coordinates))
        for sign in (1, -1)
    )
    is_focus = volumes_ml >= min(MIN_LESION_ML, volumes_ml.max())
    crosses = np.minimum(left_ml, right_ml) >= np.minimum(MIN_CROSSING_ML, MIN_CROSSING_FRACTION * volumes_ml)
    classes, is_in_ventricle = classify_points(coordinates)
    is_effaced = is_in_ventricle.mean() * site.volume_ml >= MIN_LESION_ML
    distance_mm = 0.0 if is_effaced else _measure_ventricle_distance(site.select(is_focus[foci]), atlas)
    regions, structures = compute_region_percents(classes)
    kind = "tumor core" if is_core else "whole tumor"
    return {
        "side": "bilateral" if is_bilateral else "left" if left_percent > 50 else "right",
        "main_region": max(regions, key=regions.__getitem__),
        "regions_percent": regions,
        "deep_structures_percent": structures,
        "left_percent": left_percent,
        "crosses_midline": bool((crosses & is_focus).any()),
        "ventricle_contact": None if distance_mm is None else distance_mm <= MAX_CONTACT_MM,
        "ventricle_distance_mm": distance_mm,
        "focus_count": int(is_focus.sum()),
        "long_diameter_mm": diameters[0],
        "short_diameter_mm": diameters[1],
        "center_mni_mm": dict(
            zip("xyz", convert_lps_ras(coordinates.mean(axis=0)).round(1).tolist(), strict=True)
        ),
        "compartment": kind if is_tumor.all() else f"{kind} and cavity" if is_tumor.any() else "cavity",
    }


def _measure_ventricle_distance(site: VoxelSet, atlas: AtlasMap) -> float | None:
    """Measure to the patient's ventricles. Those found within `site` are necrosis or a cavity."""
    distances = KDTree(site.points, balanced_tree=False).query(atlas.get_ventricle_points())[0]
    distances = distances[distances > np.linalg.norm(site.grid.spacing) / 2]
    return round(float(distances.min()), 1) if distances.size else None


def locate_component(points: np.ndarray, atlas: AtlasMap) -> tuple[str, str]:
    """Locate a piece of a tumor.

    Args:
        points: Its voxel centers in LPS mm.
        atlas: The scan's map to the atlas.

    Returns:
        The side of its center, and the region with its largest share.
    """
    coordinates = atlas.to_atlas(points[_get_sample(len(points))])
    regions, _ = compute_region_percents(classify_points(coordinates)[0])
    return get_laterality(-coordinates[:, 0].mean()), max(regions, key=regions.__getitem__)


def get_laterality(right_mm: float) -> str:
    """Return the side of a point that lies `right_mm` to the right of the midline."""
    return "near midline" if abs(right_mm) < 10 else "right" if right_mm > 0 else "left"


def compute_region_percents(classes: np.ndarray) -> tuple[dict[str, float], dict[str, float]]:
    """Compute the share of each region.

    Args:
        classes: The index into `CLASSES` of each point.

    Returns:
        The percentage of the points in each of `REGIONS`, and in each of `DEEP_STRUCTURES`.
    """
    counts = np.bincount(classes, minlength=len(CLASSES))
    percents = dict(zip(CLASSES, (100 * counts / len(classes)).tolist(), strict=True))
    percents["deep"] = sum(percents[name] for name in DEEP_STRUCTURES)
    return {n: round(percents[n], 1) for n in REGIONS}, {n: round(percents[n], 1) for n in DEEP_STRUCTURES}


def _get_sample(point_count: int) -> slice:
    return slice(None, None, point_count // MAX_POINT_COUNT + 1)
