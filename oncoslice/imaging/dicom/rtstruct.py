"""Reads a DICOM RTSTRUCT by rasterizing its contours on the grid of a scan."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning
from oncoslice.imaging.dicom import rasterization
from oncoslice.imaging.dicom.codes import read_codes
from oncoslice.imaging.dicom.series import Series, find_referenced_series
from oncoslice.imaging.dicom.stack import build_stack
from oncoslice.imaging.geometry import Grid
from oncoslice.imaging.io.seg_nrrd import SYNTHETIC_GRID_KEY
from oncoslice.imaging.limits import check_segments, check_size
from oncoslice.imaging.segment import ROI_TYPE_CODES, Segment

PIXEL_MM, MAX_SLICE_MM, SAME_PLANE_MM = 0.5, 10.0, 0.05


def read_rtstruct(
    header: pydicom.FileDataset, name: str, warnings: list[TaskWarning], like: Grid | None
) -> sitk.Image:
    """Rasterize an RTSTRUCT on its source series if that is near the file, and otherwise on `like`.

    Args:
        header: The RTSTRUCT file.
        name: The name of the input in messages.
        warnings: Receives the warnings.
        like: The grid for contours whose source series is not found.

    Returns:
        A label image with one component for each layer, and the segments as metadata. Without a source series
        and `like`, it has `SYNTHETIC_GRID_KEY`.

    Raises:
        InputError: The file has no structures, or its contours are not on parallel slices.
    """
    segments, contours = _read_structures(header, name)
    all_contours = [contour for roi_contours in contours for contour in roi_contours]
    if (series := _find_source_series(header)) is not None:
        stack = build_stack(series, name, [])
        grid, positions, max_distance = stack.grid, stack.slice_indices, np.inf
    elif not all_contours:
        grid, positions, max_distance = like or Grid((2, 2, 2), np.eye(4)), np.zeros(0), 0.0
    else:
        grid, positions, max_distance = _fit_grid(all_contours, like, name, warnings)
    check_size(grid.size, name)
    slices_by_plane = rasterization.assign_slices(positions, grid.size[2], max_distance)

    def iterate_slices(roi_contours: list[np.ndarray]) -> rasterization.Slices:
        by_plane = defaultdict(list)
        for indices in map(grid.to_indices, roi_contours):
            distances = np.abs(positions - indices[:, 2].mean())
            if np.ptp(indices[:, 2]) > 0.5 or distances.min() > 0.51 * np.diff(positions).max(initial=1):
                raise InputError(f"{name}: the contours do not lie on the slices of their scan.")
            by_plane[distances.argmin()].append(indices[:, :2])
        for plane, polygons in by_plane.items():
            mask = rasterization.fill_polygons(polygons, grid.size[1::-1])
            yield from ((k, mask) for k in slices_by_plane[plane])

    image = rasterization.rasterize_segments(segments, map(iterate_slices, contours), grid, name)
    if series is None and like is None:
        image.SetMetaData(SYNTHETIC_GRID_KEY, "1")
    return image


def _read_structures(header: pydicom.Dataset, name: str) -> tuple[list[Segment], list[list[np.ndarray]]]:
    """Return each volumetric or empty ROI with its closed contours. Point and line ROIs are skipped."""
    if "StructureSetROISequence" not in header:
        raise InputError(f"{name}: the RTSTRUCT is empty or truncated: it has no StructureSetROISequence.")
    check_segments(len(header.StructureSetROISequence), name)
    observations = header.get("RTROIObservationsSequence")
    # Without the observations, which follow the contours, a missing ROIContourSequence means truncation.
    roi_items = header.ROIContourSequence if observations is None else header.get("ROIContourSequence", ())
    observations_by_roi = {item.get("ReferencedROINumber"): item for item in observations or ()}
    segments: list[Segment] = []
    contours = []
    for roi in header.StructureSetROISequence:
        items = [item for item in roi_items if item.get("ReferencedROINumber") == roi.ROINumber]
        roi_contours = [contour for item in items for contour in item.get("ContourSequence") or ()]
        closed = [c for c in roi_contours if (c.get("ContourGeometricType") or "CLOSED").startswith("CLOSED")]
        if roi_contours and not closed:
            continue
        value = len(segments) + 1
        segment = Segment.from_value(value, str(roi.get("ROIName") or f"Label {value}"))
        observation = observations_by_roi.get(roi.ROINumber, pydicom.Dataset())
        if codes := ROI_TYPE_CODES.get(str(observation.get("RTROIInterpretedType")).upper()):
            segment = replace(segment, category=codes[0], type=codes[1])
        coded = read_codes(segment, observation, "RTROIIdentificationCodeSequence")
        if coded.role and segment.roi_type in ("", coded.roi_type):
            segment = coded
        with suppress(IndexError, KeyError, TypeError, ValueError):  # ROIDisplayColor is optional.
            red, green, blue = (float(channel) / 255 for channel in items[0]["ROIDisplayColor"].value)
            segment = replace(segment, color=(red, green, blue))
        segments.append(segment)
        contours.append([points for points in map(_parse_points, closed) if len(points) > 2])
    return segments, contours


def _parse_points(contour: pydicom.Dataset) -> np.ndarray:
    """Parse ContourData from its bytes, since pydicom would create an object for each number."""
    element = contour.get_item("ContourData")
    data = (getattr(element, "value", None) or b"").strip(b" \0\\")
    points = np.array(data.split(b"\\") if data else [], float).reshape(-1, 3)
    if not (np.abs(points) < 1e5).all():
        raise ValueError("ContourData is out of range")
    return points


def _find_source_series(header: pydicom.FileDataset) -> Series | None:
    series_uids = {
        series.get("SeriesInstanceUID")
        for frame in header.get("ReferencedFrameOfReferenceSequence", ())
        for study in frame.get("RTReferencedStudySequence", ())
        for series in study.get("RTReferencedSeriesSequence", ())
    }
    instance_uids = {
        image.get("ReferencedSOPInstanceUID")
        for item in header.get("ROIContourSequence", ())
        for contour in item.get("ContourSequence") or ()
        for image in contour.get("ContourImageSequence") or ()
    }
    return find_referenced_series(Path(str(header.filename)), series_uids, instance_uids)


def _fit_grid(
    contours: list[np.ndarray], like: Grid | None, name: str, warnings: list[TaskWarning]
) -> tuple[Grid, np.ndarray, float]:
    """Return a grid for contours without their scan, each plane's slice index, and half its thickness."""
    points = np.vstack(contours)
    offsets = np.vstack([contour - contour.mean(axis=0) for contour in contours])
    normal = np.linalg.eigh(offsets.T @ offsets)[1][:, 0]
    if np.abs(offsets @ normal).max() > 0.25:
        raise InputError(f"{name}: the contours do not lie in parallel planes.")
    centers = np.array([contour.mean(axis=0) for contour in contours])
    planes, plane_indices = rasterization.group_planes(centers @ normal, SAME_PLANE_MM)
    centers = centers[np.unique(plane_indices, return_index=True)[1]]
    gaps = np.diff(planes, append=np.inf)
    gap = float(gaps[gaps <= 1.05 * gaps.min()].max())  # The smallest gap, plus the file's rounding.
    for order in ([0, 1, 2], [0, 2, 1], [1, 2, 0]) if like else ():
        assert like is not None
        grid = Grid(tuple(like.size[axis] for axis in order), like.affine[:, [*order, 3]])
        positions, step = grid.to_indices(centers)[:, 2], abs(grid.affine[:3, 2] @ normal)
        thickness = gap if gap <= MAX_SLICE_MM else step
        if np.abs(normal @ grid.direction[:, :2]).max() < 1e-3 and grid.contains(points).mean() > 0.9:
            return grid, np.sort(positions), max(thickness / step / 2, 0.5)
    span = planes[-1] - planes[0]
    gap = span / round(span / gap) if gap <= MAX_SLICE_MM else PIXEL_MM
    message = f"{name}: the contours' source series was not found, so slices are assumed {gap:.3g} mm thick."
    warnings.append(TaskWarning("slice_thickness_assumed", message))
    row_axis = np.cross(np.eye(3)[np.abs(normal).argmin()], normal)
    row_axis /= np.linalg.norm(row_axis)
    direction = np.column_stack([np.cross(row_axis, normal), row_axis, normal])
    grid = Grid.from_points(points, (PIXEL_MM, PIXEL_MM, gap * (1 + 1e-4)), direction)
    return grid, np.sort(grid.to_indices(centers)[:, 2]), 0.55
