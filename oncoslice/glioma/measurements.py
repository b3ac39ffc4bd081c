"""Measurement of a segmentation. Slicer runs this after every edit, so it does not import torch."""

from dataclasses import replace
from typing import Any

import numpy as np
import SimpleITK as sitk

from oncoslice.core.warnings import TaskWarning
from oncoslice.evaluation.detection import has_residual
from oncoslice.evaluation.request import RESIDUAL_THRESHOLD_ML
from oncoslice.glioma import report
from oncoslice.glioma.compartments import CAVITY, CORE, ENHANCING, ENHANCING_LABEL, FLAIR, SEGMENTS
from oncoslice.glioma.followup.change import (
    create_change_maps,
    measure_change,
    measure_lesions,
    sum_diameter_products,
)
from oncoslice.glioma.lesions import VoxelSet
from oncoslice.glioma.location.atlas_map import AtlasMap
from oncoslice.glioma.location.measurements import get_laterality, locate_component, measure_location
from oncoslice.glioma.masks import convert_mask_labels, measure_preop_tumor
from oncoslice.glioma.request import GLIOMA
from oncoslice.glioma.resection import (
    classify_resection,
    compute_extent_of_resection,
    is_surgery_evident,
    list_possible_classes,
)
from oncoslice.glioma.study import PRIOR_SEGMENTATION, WHOLE_MASK, StudyRecord
from oncoslice.glioma.uncertainty import get_current_range
from oncoslice.imaging.connected_components import label_components
from oncoslice.imaging.geometry import Grid, convert_lps_ras, get_bounding_box
from oncoslice.imaging.io.read import read_image
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.results import EditedResult, Result

MAX_COMPONENT_COUNT = 100


def measure_segmentation(
    segmentation: Segmentation, study: StudyRecord, prior: Segmentation | None = None
) -> Result:
    """Measure a segmentation.

    Args:
        segmentation: Has the label values of `SEGMENTS`. A compartment without a segment is not measured.
        study: The context of `segmentation`.
        prior: The segmentation of `study.prior`, on its own grid.

    Returns:
        The result, without figures or model provenance.
    """
    volumes, voxels = compute_volumes(segmentation), VoxelSet.from_labels(segmentation.labels)
    atlas = AtlasMap.from_json(study.atlas) if study.atlas else None
    measurements: dict[str, Any] = {
        "stage": study.stage,
        "configuration": study.configuration if study.stage == "postop" else None,
        "volumes_ml": volumes,
        "volume_ranges_ml": {key: get_current_range(study, key, volume) for key, volume in volumes.items()},
        "preop_volume_ml": study.preop_volume_ml,
        **dict.fromkeys(("residual_tumor", "borderline", "extent_of_resection_percent", "rano_class")),
        **dict.fromkeys(("possible_rano_classes", "surgery_evident", "residual_pieces")),
        **dict.fromkeys(("unexplained_enhancement_ml", "unexplained_enhancement")),
        "location": measure_location(voxels, atlas) if atlas else None,
        **dict.fromkeys(("change", "diameter_product_mm2", "lesions")),
        "study": study.to_json(),
    }
    if study.stage == "postop" and volumes[ENHANCING] is not None:
        measurements |= _measure_resection(segmentation.labels, measurements, study)
    if study.stage == "followup" and volumes[ENHANCING] is not None:
        measurements |= _measure_followup(voxels, volumes, prior, study, atlas)
    return Result(
        title=report.RESULT_TITLES[study.stage],
        finding=report.format_finding(measurements),
        measurements=measurements,
        segmentation=segmentation,
        tables=report.build_tables(measurements, study),
        warnings=[*report.collect_warnings(measurements, study), *study.notes],
    )


def _measure_followup(
    voxels: VoxelSet,
    volumes: dict[str, Any],
    prior: Segmentation | None,
    study: StudyRecord,
    atlas: AtlasMap | None,
) -> dict[str, Any]:
    if prior and study.prior and (prior_volumes := compute_volumes(prior))[ENHANCING] is not None:
        to_prior = np.array(study.prior["transform"])
        lesions = measure_lesions(voxels, VoxelSet.from_labels(prior.labels), to_prior, atlas)
        change = measure_change(lesions, volumes, prior_volumes, study)
    else:
        lesions, change = measure_lesions(voxels, None, np.eye(4), atlas), None
    return {"change": change, "diameter_product_mm2": sum_diameter_products(lesions), "lesions": lesions}


def _measure_resection(labels: sitk.Image, measured: dict[str, Any], study: StudyRecord) -> dict[str, Any]:
    volumes, enhancing_range = measured["volumes_ml"], measured["volume_ranges_ml"][ENHANCING]
    enhancing_ml, enhancing = volumes[ENHANCING], sitk.GetArrayViewFromImage(labels) == ENHANCING_LABEL
    result: dict[str, Any] = {
        "residual_tumor": has_residual(enhancing_ml),
        "surgery_evident": is_surgery_evident(study, enhancing_ml, volumes[CAVITY]),
        "residual_pieces": describe_components(enhancing, labels, study),
    }
    unexplained_ml = 0.0
    if study.unexplained_components is not None:
        components = [
            c for c in study.unexplained_components if not _is_enhancing(labels, c["center_ras_mm"])
        ]
        unexplained_ml = round(sum((component["volume_ml"] for component in components), 0.0), 6)
        result |= {"unexplained_enhancement": components, "unexplained_enhancement_ml": unexplained_ml}
    low_ml, high_ml = enhancing_range or (enhancing_ml, enhancing_ml + unexplained_ml + study.uncounted_ml)
    flair_ml = volumes[FLAIR] if study.source == "user" or {"flair", "t2"} & {*study.inputs_used} else None
    classes = list_possible_classes(low_ml, high_ml, volumes[CORE], flair_ml, study.preop_volume_ml)
    # For the user's outline: a factor of two is about one voxel's depth over a residual of this size.
    is_near_threshold = RESIDUAL_THRESHOLD_ML / 2 <= enhancing_ml <= 2 * RESIDUAL_THRESHOLD_ML
    result["borderline"] = len(classes) > 1 or (enhancing_range is None and is_near_threshold)
    if result["surgery_evident"]:
        extent = compute_extent_of_resection(study.preop_volume_ml, enhancing_ml)
        result["extent_of_resection_percent"] = None if extent is None else round(extent, 2)
        result["rano_class"] = classify_resection(enhancing_ml, volumes[CORE], flair_ml, extent)
        result["possible_rano_classes"] = classes
    return result


def _is_enhancing(labels: sitk.Image, ras: list[float]) -> bool:
    index = labels.TransformPhysicalPointToIndex((-ras[0], -ras[1], ras[2]))
    is_inside = all(0 <= i < size for i, size in zip(index, labels.GetSize(), strict=True))
    return is_inside and labels[index] == ENHANCING_LABEL


def remeasure_segmentation(
    segmentation: Segmentation,
    measurements: dict[str, Any],
    preop_segmentation: Segmentation | None = None,
    prior_segmentation: Segmentation | None = None,
) -> Result:
    """Measure the edited segmentations of an earlier result. Segments are matched by name.

    Args:
        segmentation: The current segmentation.
        measurements: The measurements of the earlier result.
        preop_segmentation: The current pre-op segmentation. By default, the stored volume is kept.
        prior_segmentation: The current state of a follow-up's prior segmentation.

    Returns:
        The result, without figures or model provenance.

    Raises:
        InputError: If the meaning of the segments is ambiguous.
    """
    stored, warnings, preop_ml, extras = measurements["study"], list[TaskWarning](), None, {}
    segmentation = convert_mask_labels(segmentation, stored["stage"], "The segmentation", warnings)
    if preop_segmentation is not None:
        name, is_binary = "The pre-op segmentation", stored["preop_compartments"].startswith(WHOLE_MASK)
        extras["preop_segmentation"] = tumor = convert_mask_labels(
            preop_segmentation, "preop", name, warnings
        )
        _, preop_ml = measure_preop_tumor(tumor, is_binary, name)
    if prior_segmentation is not None:
        extras[PRIOR_SEGMENTATION] = convert_mask_labels(
            prior_segmentation, "followup", "The prior segmentation", warnings
        )
    study = restore_study(measurements, segmentation, preop_ml, True)
    result = measure_segmentation(segmentation, study, extras.get(PRIOR_SEGMENTATION))
    return replace(result, warnings=[*result.warnings, *warnings], extra_segmentations=extras)


def remeasure_result(edit: EditedResult) -> Result:
    """Measure an edited segmentation. See `remeasure_segmentation`.

    Args:
        edit: Edited segmentation, with the earlier measurements and inputs.

    Returns:
        The new result, with figures if `edit.with_figures` is set.
    """
    result = remeasure_segmentation(edit.segmentation, edit.measurements, **edit.extra_segmentations)
    if edit.with_figures:
        from oncoslice.glioma.figures import draw_result  # Imports Pillow.

        names = [name for name in ("t1ce", "preop_t1ce", "prior_t1ce") if name in edit.inputs]
        scans = {name: read_image(edit.inputs[name], GLIOMA.inputs[name].label, []) for name in names}
        result.maps = create_change_maps(result, scans["t1ce"])
        result.figures = draw_result(scans, result, scans.get("preop_t1ce"), scans.get("prior_t1ce"))
    return result


def restore_study(
    measurements: dict[str, Any], segmentation: Segmentation, preop_ml: float | None, edited: bool
) -> StudyRecord:
    """Restore the study of an earlier result.

    Args:
        measurements: The measurements of the earlier result.
        segmentation: The current segmentation.
        preop_ml: The current pre-op volume, or `None` to keep the stored one.
        edited: Whether `segmentation` or the pre-op segmentation was edited.

    Returns:
        The study, which records what was edited.
    """
    study = StudyRecord.from_json(measurements["study"])
    if preop_ml is not None and abs(preop_ml - (study.preop_volume_ml or 0)) > 1e-4:
        compartments = f"{study.preop_compartments}, edited by the user"
        study = replace(study, preop_volume_ml=preop_ml, preop_compartments=compartments)
        edited = edited and compute_volumes(segmentation) != measurements["volumes_ml"]
    return replace(study, source="edited") if edited and study.source == "model" else study


def describe_components(
    mask: np.ndarray, like: sitk.Image, study: StudyRecord, intensity: np.ndarray | None = None
) -> list[dict[str, Any]]:
    """Describe the largest connected components of a mask.

    Args:
        mask: A binary array on the grid of `like`.
        like: Provides the geometry.
        study: Provides the map to the atlas or, without one, the midline.
        intensity: If given, a component's position is that of its maximum here, instead of its centroid.

    Returns:
        The volume, RAS position, side and region of each component, largest first.
    """
    if (box := get_bounding_box(mask)) is None:
        return []
    grid = Grid.from_image(like).crop(box)
    component_map, sizes = label_components(mask[box])
    voxels = np.nonzero(component_map)
    sums = np.stack([np.bincount(component_map[voxels], axis) for axis in voxels[::-1]], axis=1)
    atlas, components = AtlasMap.from_json(study.atlas) if study.atlas else None, []
    points, indices = grid.to_points(np.transpose(voxels[::-1])), component_map[voxels]
    for index in np.argsort(-sizes, kind="stable")[: min(len(sizes) - 1, MAX_COMPONENT_COUNT)]:
        position = sums[index] / sizes[index]
        if intensity is not None:
            peak = np.where(component_map == index, intensity[box], -np.inf).argmax()
            position = np.unravel_index(peak, component_map.shape)[::-1]
        ras = convert_lps_ras(grid.to_points(position))
        volume_ml = round(float(sizes[index] * grid.spacing.prod() / 1000), 6)
        side = None if study.midline_r_mm is None else get_laterality(ras[0] - study.midline_r_mm)
        side, region = locate_component(points[indices == index], atlas) if atlas else (side, None)
        components.append(
            {"volume_ml": volume_ml, "center_ras_mm": ras.round(1).tolist(), "side": side, "region": region}
        )
    return components


def compute_volumes(segmentation: Segmentation) -> dict[str, float | None]:
    """Compute the reported volumes, including the tumor core and the whole tumor.

    Args:
        segmentation: Segmentation with the label values of `SEGMENTS`.

    Returns:
        The volume in mL by compartment key. One without a segment is `None`.
    """
    by_label = segmentation.compute_volumes_ml()
    by_key = {key: by_label.get(segment.value) for key, segment in SEGMENTS.items()}

    def sum_volumes(composite: float | None, *parts: float | None) -> float | None:
        """Sum the volumes if all `parts` are known, or if a `composite` label covers the unknown ones."""
        return None if composite is None and None in parts else sum(v or 0 for v in (composite, *parts))

    core = sum_volumes(by_key["tumor_core"], by_key[ENHANCING], by_key[CORE])
    undivided = by_key["whole_tumor"] if by_key["whole_tumor"] is not None else by_key["tumor"]
    core_parts = [core] if core is not None else [None, by_key[ENHANCING], by_key[CORE]]
    volumes = {key: by_key[key] for key in (ENHANCING, CORE, FLAIR, CAVITY)}
    volumes |= {"tumor_core": core, "whole_tumor": sum_volumes(undivided, *core_parts, by_key[FLAIR])}
    return {key: None if value is None else round(float(value), 6) for key, value in volumes.items()}
