"""The accumulation of lesions in one label map on the CT's grid."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np
import SimpleITK as sitk

from oncoslice.headneck.cropping import Slices, clip_to_box, get_bounding_slices, is_empty
from oncoslice.headneck.flags import FOLD_AGREEMENT_KEY
from oncoslice.headneck.structures import is_lesion
from oncoslice.imaging.checks import get_metadata
from oncoslice.imaging.geometry import Box, Grid, from_array, get_bounding_box, resample
from oncoslice.imaging.segment import ALTERED_STRUCTURE, Code, Segment
from oncoslice.imaging.segmentation import Segmentation

NEOPLASM = Code("SCT", "108369006", "Neoplasm")
COLORS = (
    (0.2, 0.9, 0.35),
    (0.2, 0.8, 1.0),
    (0.55, 0.55, 1.0),
    (0.75, 1.0, 0.2),
    (0.1, 0.95, 0.8),
    (0.9, 0.5, 1.0),
)
"""These differ from the color map of a fused PET."""
MAX_LESIONS = 255


def create_lesion_segment(value: int) -> Segment:
    """Create the default segment for a lesion.

    Args:
        value: Label value, from 1.

    Returns:
        A neoplasm segment named "Lesion <value>", with a color from `COLORS`.
    """
    return Segment(value, f"Lesion {value}", COLORS[(value - 1) % len(COLORS)], ALTERED_STRUCTURE, NEOPLASM)


def resample_outline(
    outline: sitk.Image, grid: Grid, roi: Box | None = None
) -> tuple[Slices, np.ndarray] | None:
    """Resample a lesion's outline to a grid.

    Args:
        outline: A mask, or float32 logits, which are interpolated. It is positive in the lesion.
        grid: The target grid.
        roi: The region to which the lesion is clipped, if any.

    Returns:
        Slices into `grid` and the boolean mask within them, or `None` if the lesion has no voxel there.
    """
    box = get_bounding_box(sitk.GetArrayViewFromImage(outline) > 0)
    if box is None:
        return None
    corners = Grid.from_image(outline).crop(box).get_corners()
    if is_empty(slices := get_bounding_slices(grid, corners, max(outline.GetSpacing()))):
        return None
    resampled = resample(outline, grid.crop(slices), labels=outline.GetPixelID() != sitk.sitkFloat32)
    inside = sitk.GetArrayFromImage(clip_to_box(resampled, roi)) > 0
    return (slices, inside) if inside.any() else None


class LesionMap:
    """The segments of a result. Those of a mask may overlap, but a new lesion never overlaps another.

    Args:
        grid: The grid of the label map.
    """

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.segments: list[Segment] = []
        self.included_names: list[str] = []
        """The names of the segments that count as lesions although their names or types say otherwise."""
        self.fold_agreements: dict[int, float | None] = {}
        """By label value, the mean Dice between the folds for each lesion of `add`, if a model had folds."""
        self._masks: list[tuple[Segment, Slices, np.ndarray]] = []

    def _rasterize_labels(self, region: Slices, lesions_only: bool = False) -> np.ndarray:
        """Return the label map of `region` only, to save memory. Smaller segments are on top."""
        labels = np.zeros([axis.stop - axis.start for axis in region], np.uint8)
        for segment, slices, mask in sorted(self._masks, key=lambda item: -np.count_nonzero(item[2])):
            pairs = zip(slices, region, strict=True)
            overlap = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)
            if not is_empty(overlap) and (not lesions_only or is_lesion(segment, self.included_names)):
                labels[_offset_slices(overlap, region)][mask[_offset_slices(overlap, slices)]] = segment.value
        return labels

    def get_segment_at(self, point: np.ndarray) -> Segment | None:
        """Find the lesion that contains a point.

        Args:
            point: LPS coordinates in mm.

        Returns:
            The lesion's segment, or `None` if there is none.
        """
        slices = get_bounding_slices(self.grid, point[None])
        value = self._rasterize_labels(slices, lesions_only=True).max(initial=0)
        return self.segments[value - 1] if value else None

    def add(
        self,
        outline: sitk.Image,
        name_prefix: str = "Lesion",
        roi: Box | None = None,
        role: str | None = None,
    ) -> Segment | None:
        """Add a lesion, without the voxels of existing lesions.

        Args:
            outline: A mask or logits, as for `resample_outline`.
            name_prefix: The segment's name without its number.
            roi: The region to which the lesion is clipped, if any.
            role: The lesion's role, if the user specified it.

        Returns:
            The new segment, or `None` if the lesion is empty or mostly within existing lesions.
        """
        if (resampled_mask := resample_outline(outline, self.grid, roi)) is None:
            return None
        slices, inside = resampled_mask
        occupied = self._rasterize_labels(slices, lesions_only=True) > 0
        if occupied[inside].mean() > 0.5:
            return None
        segment, used_names = create_lesion_segment(len(self.segments) + 1), {s.name for s in self.segments}
        names = (f"{name_prefix} {number}" for number in count(segment.value))
        segment = replace(segment, name=next(name for name in names if name not in used_names))
        segment = segment.with_role(role) if role else segment
        agreement = get_metadata(outline, FOLD_AGREEMENT_KEY)
        self.fold_agreements[segment.value] = float(agreement) if agreement else None
        self._append_segment(segment, (slices, inside & ~occupied), count_as_lesion=True)
        return segment

    def add_existing(
        self, mask: sitk.Image | None, segment: Segment, count_as_lesion: bool, roi: Box | None = None
    ) -> None:
        """Add a segment of the user's mask, with its name, color and role.

        Args:
            mask: The segment's voxels, or `None` if it is empty.
            segment: The segment in the user's mask.
            count_as_lesion: Whether it counts toward the totals.
            roi: The region to which `mask` is clipped, if any.
        """
        new_segment = create_lesion_segment(len(self.segments) + 1)
        if not count_as_lesion:
            new_segment = replace(segment, value=new_segment.value)
        elif segment.name != f"Label {segment.value}":
            new_segment = replace(new_segment, name=segment.name, color=segment.color, region=segment.region)
        if count_as_lesion and segment.role:
            new_segment = new_segment.with_role(segment.role)
        self._append_segment(
            new_segment, None if mask is None else resample_outline(mask, self.grid, roi), count_as_lesion
        )

    def _append_segment(
        self, segment: Segment, resampled_mask: tuple[Slices, np.ndarray] | None, count_as_lesion: bool
    ) -> None:
        self.segments.append(segment)
        if count_as_lesion and not is_lesion(segment, self.included_names):
            self.included_names.append(segment.name)
        if resampled_mask is not None:
            self._masks.append((segment, *resampled_mask))

    def to_segmentation(self, cropped: bool = False) -> Segmentation:
        """Build the segmentation.

        Args:
            cropped: Whether to crop the label map to the segments' bounding box.

        Returns:
            The segmentation. Without lesions, it has one empty segment for the user to draw in.
        """
        box = tuple(slice(0, length) for length in self.grid.size[::-1])
        if cropped and self._masks:
            box = _merge_slices([slices for _, slices, _ in self._masks])
        labels = self._rasterize_labels(box)
        overlapping = {
            segment.value: from_array(mask, self.grid.crop(slices))
            for segment, slices, mask in self._masks
            if (labels[_offset_slices(slices, box)][mask] != segment.value).any()
        }
        segments = tuple(self.segments) or (create_lesion_segment(1),)
        return Segmentation(from_array(labels, self.grid.crop(box)), segments, overlapping)


def _merge_slices(boxes: Sequence[Slices]) -> Slices:
    axes = zip(*boxes, strict=True)
    return tuple(slice(min(p.start for p in axis), max(p.stop for p in axis)) for axis in axes)


def _offset_slices(slices: Slices, origin: Slices) -> Slices:
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(slices, origin, strict=True))


def measure_union_ml(masks: Sequence[sitk.Image], grid: Grid) -> float:
    """Measure the volume of the union of masks.

    Args:
        masks: Masks, each on any grid.
        grid: Grid on which the voxels are counted.

    Returns:
        The volume in mL of the voxels of `grid` that are in any of `masks`.
    """
    parts = list(filter(None, (resample_outline(mask, grid) for mask in masks)))
    if not parts:
        return 0.0
    box = _merge_slices([slices for slices, _ in parts])
    union = np.zeros([axis.stop - axis.start for axis in box], bool)
    for slices, inside in parts:
        union[_offset_slices(slices, box)] |= inside
    return int(np.count_nonzero(union)) * float(grid.spacing.prod()) / 1000
