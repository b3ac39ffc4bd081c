"""Point prompts: each point adds a lesion, or causes a warning or an error."""

from collections.abc import Callable, Sequence

import numpy as np
import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.core.progress import Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.headneck.cropping import clip_to_box, crop_around, get_bounding_slices
from oncoslice.headneck.lesions import LesionMap
from oncoslice.headneck.measurements import measure_uptake, measure_volume_ml
from oncoslice.imaging.checks import get_metadata
from oncoslice.imaging.geometry import Box, Grid, convert_lps_ras, get_foreground_points

PointSegmenter = Callable[[np.ndarray], sitk.Image | None]
"""Maps a point to an image that is positive in the lesion at that point."""

SUBSTITUTE_METHOD_KEY = "OncoSlice.SubstituteMethod"
"""The metadata key of the threshold that outlined a lesion which the model missed."""
MIN_SUV_MAX = 1.5
MIN_CONTRAST = 1.5
"""The minimum ratio of a lesion's SUVmax to the median of the surrounding tissue."""
MAX_PLAUSIBLE_ML = 2000.0


def format_point(point: np.ndarray) -> str:
    """Format a point in RAS, as the subject of a message.

    Args:
        point: LPS coordinates in mm.

    Returns:
        Text such as "The point R,A,S = 1.0,2.0,3.0".
    """
    return "The point R,A,S = " + ",".join(f"{value:.1f}" for value in convert_lps_ras(point))


def check_inside(points: np.ndarray, scans: dict[str, sitk.Image]) -> None:
    """Check that each point is inside each scan.

    Args:
        points: An (n, 3) array in LPS.
        scans: The scans, by their names in messages.

    Raises:
        InputError: A point is outside a scan.
    """
    for point in points:
        for name, grid in ((name, Grid.from_image(scan)) for name, scan in scans.items()):
            if not grid.contains(point):
                limits = np.sort(convert_lps_ras(grid.get_corners()), axis=0)[[0, -1]]
                spans = ", ".join(map("{} {:.0f} to {:.0f}".format, "RAS", *limits))
                message = f"{format_point(point)} is outside the {name}, which spans {spans} mm."
                hint = " It would fit as L,P,S: negate its first two numbers."
                raise InputError(message + (hint if grid.contains(convert_lps_ras(point)) else ""))


def add_prompted_lesions(
    lesions: LesionMap,
    points: np.ndarray,
    segmenter: PointSegmenter,
    pet: sitk.Image,
    roi: Box | None,
    find_organ: Callable[[sitk.Image], str | None] | None,
    progress: Progress,
    roles: Sequence[str] = (),
) -> list[TaskWarning]:
    """Add the lesion at each point.

    Args:
        lesions: Receives the new segments.
        points: An (n, 3) array in LPS.
        segmenter: The segmentation method.
        pet: The PET in SUVbw.
        roi: If given, it bounds every outline.
        find_organ: If given, an outline for which it names an organ is normal uptake, and is not added.
        progress: Advances with each point.
        roles: The roles of the first points' lesions.

    Returns:
        Warnings, among them one for each point that added nothing.

    Raises:
        InputError: A point is in cold tissue. Totals without its lesion would mislead.
    """
    warnings = []
    for index, point in enumerate(points):
        progress(index / len(points), "Outlining")
        if existing := lesions.get_segment_at(point):
            message = f"{format_point(point)} lies in {existing.name}, which is outlined already."
            warnings.append(TaskWarning("point_in_existing_lesion", message))
            continue
        outline = segmenter(point)
        mask = None if outline is None else clip_to_box(outline > 0, roi)
        if mask is not None and not _has_focal_uptake(pet, mask):
            mask = None
        if find_organ and (organ := find_organ(_create_point_mask(pet, point) if mask is None else mask)):
            message = (
                f"{format_point(point)} outlines the normal uptake of the {organ}, which is not counted. To "
                "count it, set the option to include organs. For a lesion that merges with it, specify a "
                "region or use another method."
            )
            warnings.append(TaskWarning("organ_uptake_excluded", message))
        elif outline is None or mask is None:
            slices = get_bounding_slices(Grid.from_image(pet), point[None])
            suv = sitk.GetArrayViewFromImage(pet)[slices].max(initial=0)
            raise InputError(
                f"{format_point(point)} is in cold tissue (SUV {suv:.1f}): there is no focal uptake. "
                "Choose a point in the lesion's uptake."
            )
        elif (segment := lesions.add(outline, roi=roi, role=next(iter(roles[index:]), None))) is None:
            message = (
                f"{format_point(point)} belongs to a lesion that is outlined already. To extend that "
                "outline, give the point as --add-point."
            )
            warnings.append(TaskWarning("point_beside_existing_lesion", message))
        elif method := get_metadata(outline, SUBSTITUTE_METHOD_KEY):
            message = f"The model found no lesion at {segment.name}'s point, so {method} outlined it."
            warnings.append(TaskWarning("model_missed_lesion", message))
        elif (volume_ml := measure_volume_ml(mask)) > MAX_PLAUSIBLE_ML:
            message = (
                f"{segment.name} has {volume_ml / 1000:.1f} liters, so it probably includes normal tissue."
            )
            warnings.append(TaskWarning("implausible_lesion_volume", message))
    return warnings


def _create_point_mask(pet: sitk.Image, point: np.ndarray) -> sitk.Image:
    """Return a small mask at `point`, to identify a uniform organ, which has no focal uptake."""
    return sitk.Or(crop_around(pet, point[None], 5.0) > 0, 1)


def _has_focal_uptake(pet: sitk.Image, mask: sitk.Image) -> bool:
    points = get_foreground_points(mask)
    uptake = measure_uptake(pet, crop_around(mask, points)) if len(points) else None
    if uptake is None or uptake.suv_max < MIN_SUV_MAX:
        return False
    values = sitk.GetArrayFromImage(crop_around(pet, points, 20.0))
    return bool(uptake.suv_max >= MIN_CONTRAST * np.median(values[values > 0.1]))
