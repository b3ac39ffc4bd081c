"""Localization of the head and neck region below the brain, by the rule of HECKTOR 2021."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from oncoslice.core.errors import InputError
from oncoslice.headneck.measurements import measure_volume_ml
from oncoslice.imaging.connected_components import label_components
from oncoslice.imaging.geometry import Box, Grid, from_array, get_foreground_points, resample
from oncoslice.imaging.io.read import ImageSource, read_image
from oncoslice.imaging.suv.conversion import check_pet

BOX_SIZE_MM, BRAIN_OVERLAP_MM, ANTERIOR_SHIFT_MM = 144.0, 30.0, 30.0
BRAIN_SUV = 3.0
SPACING_MM, OPENING_MM = 4.0, 10.0
MIN_AREA_FRACTION = 0.12
"""The brain ends at the first slice whose area is less than this fraction of its largest slice."""
BRAIN_RANGE_ML = (100.0, 3000.0)
"""The plausible volumes. A scan that starts at the skull base contains only the lowest part."""
SHORT_SCAN_MM, LONG_SCAN_MM = 300.0, 600.0
BODY_SUV = 0.3
NECK_WIDTH_RANGE_MM, MIN_TRUNK_WIDTH_MM = (70.0, 220.0), 280.0
MIN_NECK_LENGTH_MM, SHOULDER_OVERLAP_MM = 48.0, 28.0
CRANIUM_HEIGHT_MM, MAX_BOX_HEIGHT_MM = 110.0, 200.0
"""Without a brain, the box reaches from the shoulders to this distance below the top of the head."""
MIN_CEREBELLUM_ML = 10.0


@dataclass(frozen=True)
class Head:
    """The mask of the brain's uptake, which may be empty, and the head and neck region below it."""

    brain: sitk.Image
    box: Box

    def get_fraction_in_brain(self, mask: sitk.Image) -> float:
        """Return the fraction of a mask that is inside the brain.

        Args:
            mask: Non-empty mask on any grid.

        Returns:
            The fraction of its positive voxels, from 0 to 1.
        """
        brain = resample(self.brain, mask, labels=True)
        return float(sitk.GetArrayViewFromImage(brain)[sitk.GetArrayViewFromImage(mask) > 0].mean())


def get_length_mm(image: sitk.Image) -> float:
    """Return the extent of an image along the superior axis.

    Args:
        image: Image in any orientation.

    Returns:
        The extent of its corners in mm.
    """
    return float(np.ptp(Grid.from_image(image).get_corners()[:, 2]))


def find_head(pet: sitk.Image) -> Head | None:
    """Locate the head by the brain's uptake or, failing that, by the body's outline.

    Args:
        pet: The PET in SUVbw.

    Returns:
        The head, or `None` if the scan is shorter than `SHORT_SCAN_MM` or has neither a brain in its top
        third nor a neck.
    """
    if get_length_mm(pet) < SHORT_SCAN_MM:
        return None
    corners = Grid.from_image(pet).get_corners()
    top, third_mm = corners[:, 2].max(), get_length_mm(pet) / 3
    corners[:, 2] = corners[:, 2].clip(min=top - min(third_mm + 200, 3 * third_mm))
    grid = Grid.from_points(corners, [SPACING_MM] * 3)
    suv = sitk.GetArrayFromImage(resample(pet, grid))
    suv = ndimage.gaussian_filter(suv, 1.0, truncate=2)
    return _locate_by_brain(suv >= BRAIN_SUV, grid, third_mm) or _locate_by_neck(suv, grid)


def _locate_by_brain(is_avid: np.ndarray, grid: Grid, third_mm: float) -> Head | None:
    # Morphological opening separates the brain from an adjacent tumor of the nasopharynx or the tonsils.
    iterations = round(OPENING_MM / SPACING_MM) + 1
    components, _ = label_components(ndimage.binary_erosion(is_avid, iterations=iterations, border_value=1))
    upper = components[-max(round(third_mm / SPACING_MM), 1) :]
    if not upper.any():
        return None
    core = components == np.bincount(upper[upper > 0]).argmax()
    mask = ndimage.binary_dilation(core, iterations=iterations + 1, mask=is_avid)
    areas = mask.sum(axis=(1, 2))
    narrow_slices = np.flatnonzero(areas[: areas.argmax()] < MIN_AREA_FRACTION * areas.max())
    mask[: narrow_slices.max(initial=0)] = False
    brain = from_array(mask, grid)
    if not BRAIN_RANGE_ML[0] <= measure_volume_ml(brain) <= BRAIN_RANGE_ML[1]:
        return None
    points = get_foreground_points(brain)
    minimum, maximum = points.min(axis=0), points.max(axis=0)
    left, posterior, _ = ((minimum + maximum) / 2).tolist()
    superior = float(minimum[2]) + BRAIN_OVERLAP_MM - BOX_SIZE_MM / 2
    return Head(brain, Box((left, posterior - ANTERIOR_SHIFT_MM, superior), (BOX_SIZE_MM,) * 3))


def _locate_by_neck(suv: np.ndarray, grid: Grid) -> Head | None:
    """Locate a head whose brain is cut off by the scan's edge, or does not take up the tracer."""
    sections = [_find_midline_section(plane > BODY_SUV) for plane in suv]
    widths = np.array([SPACING_MM * np.ptp(s[:, 1]) if len(s) else 0 for s in sections])
    shoulder_index = int(np.flatnonzero(widths >= MIN_TRUNK_WIDTH_MM).max(initial=0))
    is_neck = (widths >= NECK_WIDTH_RANGE_MM[0]) & (widths <= NECK_WIDTH_RANGE_MM[1])
    neck_indices = shoulder_index + np.flatnonzero(is_neck[shoulder_index:])
    trunk_widths = widths[max(shoulder_index - round(100 / SPACING_MM), 0) : shoulder_index + 1]
    if len(neck_indices) * SPACING_MM < MIN_NECK_LENGTH_MM or np.median(trunk_widths) < MIN_TRUNK_WIDTH_MM:
        return None
    pixels = np.vstack([sections[index] for index in neck_indices[: round(100 / SPACING_MM)]])
    row, column = np.percentile(pixels, (1, 99), axis=0).mean(axis=0)
    left, posterior, shoulder = grid.to_points((column, row, shoulder_index)).tolist()
    # The cerebellum reaches the scan's edge, on the midline and behind the neck's center.
    components, _ = label_components(suv >= BRAIN_SUV)
    labels = components[-3:, round(row) :, round(column) - 3 : round(column) + 4]
    brain = from_array(np.isin(components, np.unique(labels[labels > 0])), grid)
    if MIN_CEREBELLUM_ML <= measure_volume_ml(brain) < BRAIN_RANGE_ML[0]:
        superior = float(get_foreground_points(brain)[:, 2].min()) + BRAIN_OVERLAP_MM - BOX_SIZE_MM / 2
        return Head(brain, Box((left, posterior, superior), (BOX_SIZE_MM,) * 3))
    height = SPACING_MM * int(neck_indices[-1] - shoulder_index) + SHOULDER_OVERLAP_MM - CRANIUM_HEIGHT_MM
    height = min(max(height, BOX_SIZE_MM), MAX_BOX_HEIGHT_MM)
    center = left, posterior, shoulder - SHOULDER_OVERLAP_MM + height / 2
    return Head(brain * 0, Box(center, (BOX_SIZE_MM, BOX_SIZE_MM, height)))


def _find_midline_section(body: np.ndarray) -> np.ndarray:
    """Return the pixel indices of the largest part of an axial slice near its midline, without the arms."""
    sections, _ = ndimage.label(ndimage.binary_opening(ndimage.binary_fill_holes(body), iterations=3))
    labels = sections[:, body.shape[1] // 2 - 5 : body.shape[1] // 2 + 6]
    return np.argwhere(sections == (np.bincount(labels[labels > 0]).argmax() if labels.any() else -1))


def find_brain_uptake(pet: sitk.Image, mask: sitk.Image) -> str | None:
    """Recognize the brain's normal uptake on a PET that has no CT.

    Args:
        pet: The PET in SUVbw.
        mask: Non-empty mask of a candidate lesion.

    Returns:
        "brain" if `mask` is as large as one and mostly inside it, else `None`.
    """
    if measure_volume_ml(mask) < BRAIN_RANGE_ML[0] or (head := find_head(pet)) is None:
        return None
    return "brain" if head.get_fraction_in_brain(mask) > 0.5 else None


def get_default_roi(pet: sitk.Image, head: Head | None) -> Box | None:
    """Determine the region to search if the user specifies none.

    Args:
        pet: The PET in SUVbw.
        head: The result of `find_head`.

    Returns:
        The head and neck region, or `None` for the whole scan.

    Raises:
        InputError: The scan is longer than `LONG_SCAN_MM`, and `head` is `None`.
    """
    if head is None and get_length_mm(pet) > LONG_SCAN_MM:
        raise InputError(
            "No brain was found in the top third of the PET, and no neck above the shoulders. Specify a "
            "region (--roi), search the whole scan (--whole-scan), or give a point in the lesion."
        )
    return head.box if head else None


def suggest_roi(source: ImageSource) -> Box:
    """Suggest an initial region of interest: the head and neck, or else the top of the scan.

    Args:
        source: PET scan.

    Returns:
        The box in LPS, in mm.

    Raises:
        InputError: `source` is unreadable or fails `check_pet`.
    """
    pet = read_image(source, "PET", [])
    check_pet(pet, "PET")
    if head := find_head(pet):
        return head.box
    corners = Grid.from_image(pet).get_corners()
    left, posterior, _ = corners.mean(axis=0).tolist()
    superior = float(corners[:, 2].max()) - min(BOX_SIZE_MM, get_length_mm(pet)) / 2
    return Box((left, posterior, superior), (BOX_SIZE_MM,) * 3)
