"""The part of HeadNeckSeg's logic that changes the roles, names and grouping of a result's lesions."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.headneck.columns import REFERENCES, ROLES
from oncoslice.headneck.lesions import create_lesion_segment
from oncoslice.headneck.point_prompts import check_inside
from oncoslice.headneck.references import REFERENCE_POINTS_KEY
from oncoslice.headneck.report import build_lesion_report, merge_warnings
from oncoslice.headneck.roles import infer_roles
from oncoslice.headneck.splitting import split_lesion
from oncoslice.headneck.structures import find_segments, is_lesion
from oncoslice.imaging.geometry import Grid, convert_lps_ras, get_foreground_points, resample
from oncoslice.imaging.io.read import read_mask
from oncoslice.imaging.segment import Segment
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.jobs.run import Run
from oncoslice.panels.correction_logic import CorrectionTarget
from oncoslice.panels.review_logic import Review
from oncoslice.panels.segmentation_logic import SegmentationLogic
from oncoslice.parameters import parse_numbers
from oncoslice.scene.application import Node
from oncoslice.scene.results import SceneResult
from oncoslice.scene.segment_editing import list_segment_names, replace_segments, update_segment
from oncoslice.scene.segmentations import read_cropped_mask
from oncoslice.scene.volume_cache import get_cached_volume_steps


class LesionEditingLogic(SegmentationLogic):
    """Edits the lesions of a result, by name. The measurements follow each change.

    A method raises `InputError`, and changes nothing, if a lesion does not exist or an argument is invalid.
    """

    def setRole(self, result: SceneResult | Review, lesion: str, role: str) -> None:
        """Set the role of a lesion. Any other segment becomes a lesion by it.

        Args:
            result: The result in the scene, or a review, for its open case.
            lesion: The segment's name.
            role: "primary", "node" or "other".
        """
        if role not in ROLES:
            raise InputError(f"Invalid role {role!r}: expected one of {', '.join(ROLES)}.")
        segment, _ = _find_lesion(result, lesion)
        update_segment(_get_node(result), segment.name, segment.with_role(role))

    def renameLesion(self, result: SceneResult | Review, lesion: str, name: str) -> None:
        """Rename a lesion, which keeps its role.

        Args:
            result: The result in the scene, or a review, for its open case.
            lesion: The current name.
            name: The new name, which no other segment has.
        """
        (segment, _), name = _find_lesion(result, lesion), " ".join(name.split())
        if not name or name in {*list_segment_names(_get_node(result))} - {segment.name}:
            raise InputError(f"Invalid name '{name}': expected one that is not empty and not in use.")
        update_segment(_get_node(result), segment.name, replace(segment, name=name))

    def mergeLesions(self, result: SceneResult | Review, lesion: str, *others: str) -> None:
        """Merge lesions into one.

        Args:
            result: The result in the scene, or a review, for its open case.
            lesion: The lesion whose name, color and role the union keeps.
            *others: The lesions to add to it.
        """
        masks = dict(_find_lesion(result, name) for name in (lesion, *others))
        if len(masks) < 2:
            raise InputError(f"Expected a different lesion to merge with '{lesion}'.")
        grid = Grid.from_image(_read_segmentation(result).labels)
        union = sitk.NaryMaximum([resample(mask, grid, labels=True) for mask in masks.values()])
        replace_segments(_get_node(result), [segment.name for segment in masks], [(next(iter(masks)), union)])

    def splitLesion(self, result: SceneResult | Review, lesion: str, *points: Sequence[float]) -> list[str]:
        """Split a lesion where it is narrow or its uptake is low.

        Args:
            result: The result in the scene, or a review, for its open case.
            lesion: The lesion's name.
            *points: A point in each part, in RAS. By default, the parts are the separate pieces or, if there
                is only one, the peaks of uptake.

        Returns:
            The names of the parts. The first point's part, or else the largest, keeps the name and the role.
            The others have that role too, but those of a primary tumor are nodes.
        """
        (segment, mask), pet = _find_lesion(result, lesion), _read_pet(result)
        parts = split_lesion(segment.name, mask, pet, _convert_points(points))
        names, role = (
            list_segment_names(_get_node(result)),
            "node" if segment.role in ("primary", "node") else "other",
        )
        defaults = (s for s in map(create_lesion_segment, count(len(names) + 1)) if s.name not in names)
        segments = [segment, *(next(defaults).with_role(role) for _ in parts[1:])]
        replace_segments(_get_node(result), [segment.name], list(zip(segments, parts, strict=True)))
        return [item.name for item in segments]

    def setReference(self, result: SceneResult, organ: str, point: Sequence[float]) -> None:
        """Measure a reference at a point.

        Args:
            result: The result in the scene.
            organ: "liver" or "blood_pool".
            point: The center of the reference volume, in RAS.
        """
        if organ not in REFERENCES:
            raise InputError(f"Invalid organ {organ!r}: expected one of {', '.join(REFERENCES)}.")
        pet, settings = _read_pet(result), result.settings
        check_inside(_convert_points([point]), {"PET": pet})
        center = [round(float(value), 1) for value in point]
        settings[REFERENCE_POINTS_KEY] = settings.get(REFERENCE_POINTS_KEY, {}) | {organ: center}
        _store_default_roles(result)
        report = build_lesion_report(_read_segmentation(result), pet, result.measurements["edited"], settings)
        report.settings, report.warnings = settings, merge_warnings(result.warnings, report.warnings)
        result.replace_result(report)

    def startExport(self, result: SceneResult, directory: str | Path, *formats: str) -> Run[list[Path]]:
        """Also export the role that the table shows for a lesion that was drawn by hand."""
        if result.segmentation is not None:
            _store_default_roles(result)
        return super().startExport(result, directory, *formats)


def get_roles(source: SceneResult | Review) -> dict[str, str | None]:
    """Return the role of each non-empty segment.

    Args:
        source: A result, or a review, for its open case.

    Returns:
        The stored or default role by segment name. It is `None` for a segment that is not a lesion.
    """
    if (result := CorrectionTarget.from_source(source).result) is not None:
        rows = [row for key in ("lesions", "other_structures") for row in result.measurements.get(key, ())]
        return {row["name"]: row.get("role") for row in rows}
    masks = _read_segmentation(source).iterate_masks() if list_segment_names(_get_node(source)) else ()
    centroids = {s: get_foreground_points(mask).mean(axis=0) for s, mask in masks if mask is not None}
    roles = infer_roles({segment: point for segment, point in centroids.items() if is_lesion(segment, ())})
    return {segment.name: roles.get(segment) for segment in centroids}


def _get_node(source: SceneResult | Review) -> Node:
    return CorrectionTarget.from_source(source).node


def _read_segmentation(source: SceneResult | Review) -> Segmentation:
    node = _get_node(source)
    return read_mask(read_cropped_mask(node), node.GetName(), [], keep_overlaps=True)


def _read_pet(result: SceneResult | Review) -> sitk.Image:
    """Return the PET, which is in world coordinates, as the segmentation must be too."""
    if _get_node(result).GetParentTransformNode() is not None:
        raise InputError("Harden the transform of the result's segmentation first.")
    if "pet" not in (inputs := CorrectionTarget.from_source(result).inputs):
        raise InputError("The result's PET is no longer in the scene.")
    return Run(get_cached_volume_steps(inputs["pet"])).wait()[0]


def _convert_points(points: Sequence[Sequence[float]]) -> np.ndarray:
    try:
        ras = [parse_numbers(point, 3, "three numbers, R,A,S") for point in points]
    except ValueError as error:
        raise InputError(f"Invalid point in {points!r}: expected {error}.") from None
    return convert_lps_ras(np.reshape(ras, (-1, 3)))


def _find_lesion(result: SceneResult | Review, name: str) -> tuple[Segment, sitk.Image]:
    """Return a segment with its mask, after storing the default roles, which a change could shift."""
    _store_default_roles(result)
    masks = dict(_read_segmentation(result).iterate_masks())
    if (mask := masks[segment := find_segments(list(masks), [name])[0]]) is None:
        raise InputError(f"'{segment.name}' is empty.")
    return segment, mask


def _store_default_roles(result: SceneResult | Review) -> None:
    roles = get_roles(result)
    segments = _read_segmentation(result).segments if any(roles.values()) else ()
    names = [segment.name for segment in segments]
    for segment in segments:
        if not segment.role and (role := roles.get(segment.name)) and names.count(segment.name) == 1:
            update_segment(_get_node(result), segment.name, segment.with_role(role))
