"""The lesions of a follow-up scan, and their change since the prior scan. It does not import torch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import SimpleITK as sitk

from oncoslice.glioma.compartments import CAVITY_LABEL, ENHANCING, ENHANCING_LABEL, FLAIR
from oncoslice.glioma.followup.response import (
    MIN_MEASURABLE_MM,
    TumorBurden,
    classify_response,
    compute_percent_change,
)
from oncoslice.glioma.lesions import MIN_LESION_ML, VoxelSet, group_points, measure_lesion_diameters
from oncoslice.glioma.location.atlas_map import AtlasMap
from oncoslice.glioma.location.measurements import locate_component
from oncoslice.glioma.study import PRIOR_SEGMENTATION, StudyRecord
from oncoslice.imaging.geometry import Grid, convert_lps_ras, from_array, resample
from oncoslice.imaging.segment import Segment
from oncoslice.results import Result

MAX_LESION_COUNT = 100
CHANGE_MAP = "enhancing_change"
CHANGE_SEGMENTS = (
    Segment(1, "Shrinkage", (0.2, 0.6, 1.0)),
    Segment(2, "Unchanged", (0.95, 0.85, 0.3)),
    Segment(3, "Growth", (1.0, 0.2, 0.2)),
)
"""The values of `CHANGE_MAP`."""


def measure_lesions(
    current: VoxelSet, prior: VoxelSet | None, to_prior: np.ndarray, atlas: AtlasMap | None
) -> list[dict[str, Any]]:
    """Match the enhancing lesions of two time points, and measure each on the grid of its own scan.

    Lesions that have merged or split are one lesion, so neither makes a new one.

    Args:
        current: The current segmentation.
        prior: The prior segmentation, or `None` at baseline.
        to_prior: The rigid 4 x 4 matrix from current to prior LPS points.
        atlas: The current scan's map to the atlas, if it has one.

    Returns:
        The lesions that measure `MIN_LESION_ML` at either time point, largest first.
    """
    scans = {"": current} | ({"prior_": prior} if prior else {})
    tumors = {prefix: voxels.select_labels([ENHANCING_LABEL]) for prefix, voxels in scans.items()}
    cavities = {prefix: voxels.select_labels([CAVITY_LABEL]) for prefix, voxels in scans.items()}
    points = tumors[""].points
    if prior:
        points = np.vstack([points, (tumors["prior_"].points - to_prior[:3, 3]) @ to_prior[:3, :3]])
    indices = group_points(points, max(voxels.grid.spacing.max() for voxels in scans.values()))
    indices_by_scan = dict(zip(("", "prior_"), np.split(indices, [len(tumors[""].values)]), strict=True))
    lesions: list[dict[str, Any]] = []
    for index in np.argsort(-np.bincount(indices), kind="stable")[:MAX_LESION_COUNT]:
        parts = {prefix: tumor.select(indices_by_scan[prefix] == index) for prefix, tumor in tumors.items()}
        if max(part.volume_ml for part in parts.values()) < MIN_LESION_ML:
            continue
        lesion: dict[str, Any] = {"lesion": len(lesions) + 1, "status": None}
        for prefix, part in parts.items():
            diameters = measure_lesion_diameters(part, cavities[prefix]) if part.volume_ml else (0.0, 0.0)
            values = (part.volume_ml, *diameters, min(diameters) >= MIN_MEASURABLE_MM)
            keys = ("volume_ml", "long_diameter_mm", "short_diameter_mm", "measurable")
            lesion |= {prefix + key: value for key, value in zip(keys, values, strict=True)}
        if prior:
            before, after = lesion["prior_volume_ml"], lesion["volume_ml"]
            lesion["status"] = "new" if not before else "persistent" if after else "resolved"
            lesion["volume_percent"] = compute_percent_change(before, after)
        position = parts[""].points if lesion["volume_ml"] else points[indices == index]
        lesion["side"], lesion["region"] = locate_component(position, atlas) if atlas else (None, None)
        lesions.append(lesion | {"center_ras_mm": convert_lps_ras(position.mean(axis=0)).round(1).tolist()})
    return lesions


def sum_diameter_products(lesions: list[dict[str, Any]], prefix: str = "") -> float:
    """Sum the products of the diameters of the measurable lesions.

    Args:
        lesions: Result of `measure_lesions`.
        prefix: "prior_" for the prior scan.

    Returns:
        The sum in mm².
    """
    measurable = [lesion for lesion in lesions if lesion[f"{prefix}measurable"]]
    return round(
        sum((m[f"{prefix}long_diameter_mm"] * m[f"{prefix}short_diameter_mm"] for m in measurable), 0.0), 2
    )


def measure_change(
    lesions: list[dict[str, Any]],
    volumes_ml: Mapping[str, Any],
    prior_volumes_ml: Mapping[str, Any],
    study: StudyRecord,
) -> dict[str, Any]:
    """Summarize the change since the prior scan, which is both the baseline and the nadir of the response.

    Args:
        lesions: Result of `measure_lesions`.
        volumes_ml: The current volumes, which include the enhancing tumor.
        prior_volumes_ml: The prior volumes, which include it too.
        study: The record of both studies.

    Returns:
        The report's `change`.
    """
    assert study.prior is not None
    after = TumorBurden(volumes_ml[ENHANCING], sum_diameter_products(lesions))
    before = TumorBurden(prior_volumes_ml[ENHANCING], sum_diameter_products(lesions, "prior_"))
    new_count = sum(lesion["status"] == "new" for lesion in lesions)
    sources = (study.source, study.inputs_used), (study.prior["source"], study.prior["inputs_used"])
    has_flair = all(source == "user" or {"flair", "t2"} & {*inputs} for source, inputs in sources)
    flair_percent = compute_percent_change(prior_volumes_ml[FLAIR], volumes_ml[FLAIR])
    return {
        "response": classify_response(after, before, before, new_count > 0, by_volume=True),
        "response_by_diameters": classify_response(after, before, before, new_count > 0, by_volume=False),
        "enhancing_percent": compute_percent_change(before.volume_ml, after.volume_ml),
        "enhancing_ml": round(after.volume_ml - before.volume_ml, 6),
        "prior_enhancing_ml": before.volume_ml,
        "diameter_product_percent": compute_percent_change(before.product_mm2, after.product_mm2),
        "prior_diameter_product_mm2": before.product_mm2,
        "flair_percent": flair_percent if has_flair else None,
        "new_lesion_count": new_count,
        "resolved_lesion_count": sum(lesion["status"] == "resolved" for lesion in lesions),
        "interval_days": study.prior["interval_days"],
    }


def align_prior_image(
    image: sitk.Image, onto: sitk.Image | Grid, to_prior: Any, labels: bool = False
) -> sitk.Image:
    """Resample an image of the prior study onto a grid of the current one.

    Args:
        image: The prior scan or label map.
        onto: The target grid.
        to_prior: The 4 x 4 matrix from LPS points of `onto` to those of `image`.
        labels: Whether `image` is a label map.

    Returns:
        The resampled image.
    """
    matrix = np.array(to_prior, float)
    transform = sitk.AffineTransform(matrix[:3, :3].ravel().tolist(), matrix[:3, 3].tolist())
    return resample(image, onto, transform, labels=labels)


def create_change_maps(result: Result, like: sitk.Image) -> dict[str, sitk.Image]:
    """Map where the enhancing tumor has shrunk, stayed and grown.

    Args:
        result: Provides both segmentations and the transform between them.
        like: Provides the grid of the map.

    Returns:
        The map `CHANGE_MAP`, or nothing if `result` has no change.
    """
    if not (result.segmentation and result.measurements["change"]):
        return {}
    prior, to_prior = (
        result.extra_segmentations[PRIOR_SEGMENTATION],
        result.measurements["study"]["prior"]["transform"],
    )
    images = (
        resample(result.segmentation.labels, like, labels=True),
        align_prior_image(prior.labels, like, to_prior, True),
    )
    after, before = (sitk.GetArrayViewFromImage(image) == ENHANCING_LABEL for image in images)
    return {CHANGE_MAP: from_array(np.array([0, 1, 3, 2], np.uint8)[2 * after.view(np.uint8) + before], like)}
