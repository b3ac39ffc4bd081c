"""The figures of a report."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from oncoslice.glioma.compartments import CAVITY_LABEL, CORE_LABEL, ENHANCING, ENHANCING_LABEL
from oncoslice.glioma.followup.change import CHANGE_MAP, CHANGE_SEGMENTS, align_prior_image
from oncoslice.glioma.masks import measure_preop_tumor
from oncoslice.glioma.study import SEQUENCES, TITLES, WHOLE_MASK
from oncoslice.imaging.connected_components import label_components
from oncoslice.imaging.geometry import Grid, convert_lps_ras, get_bounding_box
from oncoslice.imaging.segment import Segment
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.reports.overlay import PLANES, SliceView, draw_overlay_figure
from oncoslice.results import Figure, Result

UNEXPLAINED = Segment(8, "Unexplained enhancement", (1.0, 0.3, 1.0))
DETAIL_FIELD_MM, COMPARISON_FIELD_MM = 70, 130


def draw_figures(scans: Mapping[str, sitk.Image], segmentation: Segmentation) -> list[Figure]:
    """Draw a segmentation in slices through its largest tumor component.

    Args:
        scans: Aligned scans by input name, including "t1ce".
        segmentation: Segmentation to outline.

    Returns:
        A figure of the outlined T1ce in each plane, and one of each sequence's axial slice.
    """
    point = _find_focus_point(segmentation.labels, scans["t1ce"])
    planes = [SliceView(scans["t1ce"], segmentation, plane, point, f"T1ce, {plane}") for plane in PLANES]
    sequences = [SliceView(scans[n], None, "axial", point, TITLES[n]) for n in SEQUENCES if n in scans]
    return [
        draw_overlay_figure([planes], "The segmentation on the T1ce."),
        draw_overlay_figure([sequences], "The same axial slice of each aligned sequence, without outlines."),
    ]


def draw_result(
    scans: Mapping[str, sitk.Image],
    result: Result,
    preop_scan: sitk.Image | None,
    prior_scan: sitk.Image | None = None,
) -> list[Figure]:
    """Draw all figures of a result.

    Args:
        scans: The aligned scans by input name. Only "t1ce" is required.
        result: Provides the segmentations, the maps and the measurements.
        preop_scan: The pre-op T1ce on its own grid, if there is one.
        prior_scan: The prior T1ce on its own grid, which needs the map of the change in `result`.

    Returns:
        The segmentation, any unexplained enhancement, and the comparison with an earlier scan.
    """
    t1ce, segmentation = scans["t1ce"], result.segmentation
    assert segmentation is not None
    figures = draw_figures(scans, segmentation)
    if "unexplained_enhancement" in result.maps:
        figures.insert(1, _draw_unexplained(scans, segmentation, result))
    if preop_scan is not None and (preop := result.extra_segmentations.get("preop_segmentation")):
        measured = result.measurements
        is_binary = measured["study"]["preop_compartments"].startswith(WHOLE_MASK)
        label, preop_ml = measure_preop_tumor(preop, is_binary, "The pre-op segmentation")
        row = _create_tumor_views(preop_scan, preop, label, f"Pre-op: {preop_ml:.2f} mL")
        postop_ml = measured["volumes_ml"][ENHANCING]
        title = "Post-op" if postop_ml is None else f"Post-op: {postop_ml:.2f} mL"
        row += _create_tumor_views(t1ce, segmentation, ENHANCING_LABEL, title)
        caption = "The two volumes that the extent of resection compares, each on its own scan."
        figures.append(draw_overlay_figure([row], caption))
    if prior_scan is not None and CHANGE_MAP in result.maps:
        figures.insert(0, _draw_change(t1ce, prior_scan, result))
    return figures


def _draw_change(scan: sitk.Image, prior_scan: sitk.Image, result: Result) -> Figure:
    """Draw both scans and the change, through the largest lesion and the largest new one."""
    measured, change = result.measurements, Segmentation(result.maps[CHANGE_MAP], CHANGE_SEGMENTS)
    prior = align_prior_image(prior_scan, scan, measured["study"]["prior"]["transform"])
    titles = [
        f"Prior: {measured['change']['prior_enhancing_ml']:.2f} mL",
        f"Now: {measured['volumes_ml'][ENHANCING]:.2f} mL",
    ]
    lesions = measured["lesions"][:1] + [m for m in measured["lesions"][1:] if m["status"] == "new"][:1]
    points = [convert_lps_ras(lesion["center_ras_mm"]).tolist() for lesion in lesions]
    columns = zip((prior, scan, scan), (None, None, change), (*titles, "Change"), strict=True)
    views = [SliceView(image, overlay, "axial", (), title) for image, overlay, title in columns]
    rows = [[replace(v, point=p) for v in views] for p in points or [_find_focus_point(change.labels, scan)]]
    return draw_overlay_figure(
        rows, "The aligned prior scan, the current scan, and the change of enhancing tumor."
    )


def _create_tumor_views(scan: sitk.Image, tumor: Segmentation, label: int, title: str) -> list[SliceView]:
    """Return an axial and a coronal view that outline only `label`."""
    point = _find_focus_point(tumor.labels, scan)
    outline = Segmentation(tumor.labels, tuple(s for s in tumor.segments if s.value == label))
    return [
        SliceView(scan, outline, p, point, title, point, COMPARISON_FIELD_MM) for p in ("axial", "coronal")
    ]


def _draw_unexplained(scans: Mapping[str, sitk.Image], segmentation: Segmentation, result: Result) -> Figure:
    point = convert_lps_ras(result.measurements["unexplained_enhancement"][0]["center_ras_mm"]).tolist()
    labels = sitk.Maximum(segmentation.labels, result.maps["unexplained_enhancement"] * UNEXPLAINED.value)
    segments = [s for s in segmentation.segments if s.value in (ENHANCING_LABEL, CAVITY_LABEL)]
    outline = Segmentation(labels, (*segments, UNEXPLAINED))
    views = [
        ("t1ce", outline, "axial"),
        ("t1ce", None, "axial"),
        ("t1", None, "axial"),
        ("t1ce", outline, "coronal"),
    ]
    row = [
        SliceView(scans[name], overlay, plane, point, f"{TITLES[name]}, {plane}", point, DETAIL_FIELD_MM)
        for name, overlay, plane in views
        if name in scans
    ]
    return draw_overlay_figure([row], "The largest enhancement that is not segmented as tumor.")


def _find_focus_point(labels: sitk.Image, scan: sitk.Image) -> list[float]:
    """Return the center of the largest component of the most relevant compartment, or else of `scan`."""
    array = sitk.GetArrayViewFromImage(labels)
    if (box := get_bounding_box(array)) is None:
        return list(Grid.from_image(scan).get_corners().mean(axis=0))
    masks = [array[box] == value for value in (ENHANCING_LABEL, CAVITY_LABEL, CORE_LABEL)] + [array[box] > 0]
    components, sizes = label_components(next(mask for mask in masks if mask.any()))
    center = np.median(np.argwhere(components == sizes.argmax()), axis=0).round()
    return list(Grid.from_image(labels).crop(box).to_points(center[::-1]))
