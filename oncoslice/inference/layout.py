"""The mapping between a scan's voxels and a network's: axis order, crop and resize."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import SimpleITK as sitk
import torch

from oncoslice.imaging.limits import check_size
from oncoslice.inference.inputs import get_stored_orientation
from oncoslice.inference.resampling import create_resize_matrix, resize_nearest
from oncoslice.models.card import Preprocessing

Shape = tuple[int, ...]

MAX_SPACING_RATIO = 3
"""Above this ratio of spacings, nnU-Net does not interpolate between slices."""
_OPPOSITE = dict(zip("LRPASI", "RLAPIS", strict=True))


@dataclass(frozen=True)
class Axes:
    """For each network axis, the axis of the scan's array and whether it is flipped."""

    order: tuple[int, ...]
    flipped: tuple[bool, ...]

    @classmethod
    def from_image(cls, image: sitk.Image, preprocessing: Preprocessing) -> Self:
        """Return the axes that bring `image` to the orientation and transposition of `preprocessing`.

        Args:
            image: The scan.
            preprocessing: The model's preprocessing.

        Returns:
            The axis order and flips.
        """
        stored = get_stored_orientation(image)[::-1]
        target = stored if preprocessing.orientation == "native" else preprocessing.orientation[::-1]
        letters = [target[axis] for axis in preprocessing.transpose]
        order = [stored.index(letter if letter in stored else _OPPOSITE[letter]) for letter in letters]
        return cls(tuple(order), tuple(letter not in stored for letter in letters))

    def get_view(self, array: np.ndarray) -> np.ndarray:
        """Return a view of the scan's `array` in the network's axes.

        Args:
            array: The scan's voxels, as (z, y, x).

        Returns:
            The transposed and flipped view.
        """
        return array.transpose(self.order)[tuple(slice(None, None, -1 if f else 1) for f in self.flipped)]

    def get_spacing(self, image: sitk.Image) -> tuple[float, ...]:
        """Return the spacing of `image` in the network's axis order.

        Args:
            image: The scan.

        Returns:
            The spacing in mm.
        """
        return tuple(image.GetSpacing()[2 - axis] for axis in self.order)


@dataclass(frozen=True)
class Layout:
    """The complete mapping of one scan. `shape` and `spacing` are those of the network's input."""

    axes: Axes
    box: tuple[slice, ...]
    """The crop, in the network's axes."""
    shape: Shape
    spacing: tuple[float, ...]
    slice_axes: tuple[int | None, int | None]
    """The axis that is not interpolated, when resampling to the network and from it."""
    max_order: int
    """The highest spline order that the model's resampler uses."""

    @classmethod
    def from_image(cls, image: sitk.Image, preprocessing: Preprocessing, box: tuple[slice, ...]) -> Self:
        """Compute the layout of a cropped scan.

        Args:
            image: The scan.
            preprocessing: The model's preprocessing.
            box: The crop in the scan's voxels, in the network's axes.

        Returns:
            The layout.

        Raises:
            InputError: If the crop is too large at the model's spacing.
        """
        axes = Axes.from_image(image, preprocessing)
        source = axes.get_spacing(image)
        target = tuple(new or old for new, old in zip(preprocessing.spacing, source, strict=True))
        shape = tuple(max(round(source[i] / target[i] * (s.stop - s.start)), 1) for i, s in enumerate(box))
        check_size(shape, "At the model's spacing, the scan")
        options, is_nnunet = preprocessing.options, preprocessing.method == "nnunet"
        to_axis, from_axis = (
            _find_slice_axis(*spacings)
            if is_nnunet and not options.get(f"interpolate_{kind}_slices")
            else None
            for kind, spacings in (("data", (source, target)), ("probabilities", (target, source)))
        )
        return cls(axes, box, shape, target, (to_axis, from_axis), 1 if options.get("linear_data") else 3)

    @property
    def cropped_shape(self) -> tuple[int, ...]:
        """The shape of the crop before resizing."""
        return tuple(part.stop - part.start for part in self.box)

    def crop(self, array: np.ndarray) -> np.ndarray:
        """Crop an array on the scan's grid.

        Args:
            array: The voxels, as (z, y, x).

        Returns:
            A view of the crop, in the network's axes.
        """
        return self.axes.get_view(array)[self.box]

    def to_network(self, order: int) -> list[np.ndarray]:
        """Return the resampling matrices from the crop to the network's grid.

        Args:
            order: The spline order.

        Returns:
            One matrix per axis, as (network size, crop size).
        """
        return _create_matrices(
            self.cropped_shape, self.shape, min(order, self.max_order), self.slice_axes[0]
        )

    def from_network(self) -> list[np.ndarray]:
        """Return each axis's linear interpolation matrix from the network to the crop."""
        return _create_matrices(self.shape, self.cropped_shape, 1, self.slice_axes[1])

    def resample_labels(self, labels: sitk.Image) -> torch.Tensor:
        """Resample `labels` from the scan's grid to the network's, by nearest neighbor.

        Args:
            labels: A label image on the scan's grid.

        Returns:
            The labels in the network's axes: uint8 for one-byte input, otherwise int32.
        """
        array = resize_nearest(self.crop(sitk.GetArrayViewFromImage(labels)), self.shape)
        return torch.from_numpy(array.astype(np.uint8 if array.itemsize == 1 else np.int32, order="C"))


def _create_matrices(old: Shape, new: Shape, order: int, slice_axis: int | None) -> list[np.ndarray]:
    return [create_resize_matrix(old[i], new[i], 0 if i == slice_axis else order) for i in range(3)]


def _find_slice_axis(*spacings: tuple[float, ...]) -> int | None:
    for spacing in spacings:
        if max(spacing) / min(spacing) > MAX_SPACING_RATIO:
            return spacing.index(max(spacing)) if spacing.count(max(spacing)) == 1 else None
    return None
