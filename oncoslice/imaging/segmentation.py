"""A label map with the definitions of its segments."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.imaging.geometry import (
    Grid,
    from_array,
    get_bounding_box,
    get_foreground_points,
    is_same_grid,
    resample,
)
from oncoslice.imaging.segment import Segment


@dataclass(frozen=True)
class Segmentation:
    """One layer of unsigned integer labels. A segment may be listed and have no voxels."""

    labels: sitk.Image
    segments: tuple[Segment, ...]
    overlapping: Mapping[int, sitk.Image] = field(default_factory=dict)
    """By label value, the complete cropped mask of each segment that another overwrites in `labels`."""

    def __repr__(self) -> str:
        return f"Segmentation(size={self.labels.GetSize()}, segments={[s.name for s in self.segments]})"

    def iterate_masks(self) -> Iterator[tuple[Segment, sitk.Image | None]]:
        """Yield each segment with its complete, cropped binary mask, or with `None` if it is empty."""
        labels = sitk.GetArrayViewFromImage(self.labels)
        occupied_box = get_bounding_box(labels) or (slice(0, 1),) * 3
        labels, grid = labels[occupied_box], Grid.from_image(self.labels).crop(occupied_box)
        for segment in self.segments:
            if segment.value in self.overlapping:
                yield segment, self.overlapping[segment.value]
            elif (box := get_bounding_box(inside := labels == segment.value)) is None:
                yield segment, None
            else:
                yield segment, from_array(inside[box], grid.crop(box))

    def split_layers(self) -> tuple[list[np.ndarray], list[int]]:
        """Return label arrays that contain every segment completely, and each segment's layer index."""
        layers, layer_indices = [sitk.GetArrayFromImage(self.labels)], {}
        for value, mask in self.overlapping.items():
            layers[0][layers[0] == value] = 0
            inside = sitk.GetArrayFromImage(resample(mask, self.labels, labels=True)) > 0
            index = next((n for n, layer in enumerate(layers) if not layer[inside].any()), len(layers))
            if index == len(layers):
                layers.append(np.zeros_like(layers[0]))
            layers[index][inside], layer_indices[value] = value, index
        return layers, [layer_indices.get(segment.value, 0) for segment in self.segments]

    def compute_volumes_ml(self) -> dict[int, float]:
        """Return the volume in mL of every segment, by label value."""
        array = sitk.GetArrayViewFromImage(self.labels)
        length = max((s.value for s in self.segments), default=0) + 1
        counts = np.sum([np.bincount(plane[plane > 0], minlength=length)[:length] for plane in array], axis=0)
        voxel_ml = float(np.prod(self.labels.GetSpacing())) / 1000
        return {s.value: int(counts[s.value]) * voxel_ml for s in self.segments}


def resample_mask_to_scan(mask: Segmentation, name: str, scan: sitk.Image, scan_name: str) -> Segmentation:
    """Resample a mask to the grid of its scan.

    Args:
        mask: The mask.
        name: The mask's name in messages.
        scan: The scan on which `mask` was drawn.
        scan_name: The scan's name in messages.

    Returns:
        The resampled mask.

    Raises:
        InputError: More than 5% of the mask is outside `scan`.
    """
    if is_same_grid(mask.labels, scan):
        return Segmentation(from_array(sitk.GetArrayViewFromImage(mask.labels), scan), mask.segments)
    inside = Grid.from_image(scan).contains(get_foreground_points(mask.labels))
    if inside.size and inside.mean() < 0.95:
        raise InputError(f"{name} lies outside {scan_name}. Check that it was drawn on that scan.")
    return Segmentation(resample(mask.labels, scan, labels=True), mask.segments)
