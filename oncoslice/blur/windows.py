"""Position the sliding windows in the breast, and extract their tapered pixels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft, ndimage

from oncoslice.blur.breast_mask import find_breast
from oncoslice.core.errors import InputError

WINDOW_MM = 18.0
MIN_BREAST_FRACTION = 0.9
MIN_WINDOWS = 4


@dataclass(frozen=True)
class Windows:
    """The windows of one image. Pairs are in array order: row, then column."""

    image_shape: tuple[int, ...]
    spacing: tuple[float, float]
    breast: np.ndarray
    """The breast mask, with cells of about 1 mm that span the image."""
    size: tuple[int, ...]
    corners: np.ndarray
    """The first pixel of each window."""

    @property
    def centers_mm(self) -> np.ndarray:
        """Each window's center, measured from the image's outer corner."""
        return (self.corners + np.divide(self.size, 2)) * self.spacing

    def get_center_pixel(self, index: int) -> tuple[int, int]:
        """Return the pixel at the center of a window.

        Args:
            index: The window index.

        Returns:
            Its row and column.
        """
        row, column = self.corners[index] + np.floor_divide(self.size, 2)
        return int(row), int(column)

    def get_cell_centers_mm(self, axis: int) -> np.ndarray:
        """Return the centers of the breast mask's cells along `axis`.

        Args:
            axis: 0 for rows, 1 for columns.

        Returns:
            The distances in mm from the image's outer corner.
        """
        count = self.breast.shape[axis]
        return (np.arange(count) + 0.5) * self.image_shape[axis] * self.spacing[axis] / count

    def get_mask_fractions(self, cells: np.ndarray) -> np.ndarray:
        """Compute the fraction of each window that is within a mask.

        Args:
            cells: A (row, column) mask on any grid that spans the image.

        Returns:
            One fraction from 0 to 1 per window.
        """
        overlaps = []
        for axis in range(2):
            edges = np.linspace(0, self.image_shape[axis], cells.shape[axis] + 1)
            start = self.corners[:, axis, None]
            overlaps.append(np.diff(np.clip(edges, start, start + self.size[axis])) / self.size[axis])
        return ((overlaps[0] @ cells) * overlaps[1]).sum(1)

    def extract_tapered(self, pixels: np.ndarray, index: int) -> np.ndarray:
        """Return window `index` minus its mean, under a Hann taper that also suppresses non-breast pixels.

        Args:
            pixels: The whole image, as (row, column).
            index: The window index.

        Returns:
            A float32 array of the shape `size`.
        """
        (top, left), (height, width) = self.corners[index], self.size
        patch = pixels[top : top + height, left : left + width].astype(np.float32)
        rows, columns = self._fades[0][top : top + height], self._fades[1][left : left + width]
        near_rows, near_columns = rows.any(0), columns.any(0)
        core = self._core[near_rows][:, near_columns]
        taper = self._hann
        if not core.all():
            taper = taper * (rows[:, near_rows] @ core @ columns[:, near_columns].T)
        patch -= np.vdot(patch, taper) / max(taper.sum(), 1)
        patch *= taper
        return patch

    @cached_property
    def _hann(self) -> np.ndarray:
        rows, columns = (np.sin(np.pi * (np.arange(n) + 0.5) / n) ** 2 for n in self.size)
        return np.outer(rows, columns).astype(np.float32)

    @cached_property
    def _core(self) -> np.ndarray:
        return ndimage.minimum_filter(self.breast, 5).astype(np.float32)

    @cached_property
    def _fades(self) -> list[np.ndarray]:
        """Gaussian weights from cells to pixels, per axis. A smooth transition adds no high frequencies."""
        fades = []
        for axis in range(2):
            positions = (np.arange(self.image_shape[axis]) + 0.5) * self.spacing[axis]
            distance = np.abs(positions[:, None] - self.get_cell_centers_mm(axis)).astype(np.float32)
            weights = np.maximum(np.exp(-(np.minimum(distance, 4) ** 2)) - 1e-5, 0)
            fades.append(weights / weights.sum(1, keepdims=True))
        return fades


def create_windows(pixels: np.ndarray, spacing: tuple[float, float], overlap: float = 0.5) -> Windows:
    """Space windows evenly across the breast, so that flipping the image does not move them.

    Args:
        pixels: The mammogram.
        spacing: The pixel size in mm.
        overlap: The minimum overlap of neighboring windows, as a fraction.

    Returns:
        The windows that lie within the breast.

    Raises:
        InputError: Fewer than `MIN_WINDOWS` fit in the breast.
    """
    breast = find_breast(pixels, spacing)
    size = tuple(_get_fast_fft_length(WINDOW_MM / mm) for mm in spacing)
    starts = []
    for axis in range(2):
        inside = np.flatnonzero(breast.any(1 - axis))
        first, end = np.array([inside[0], inside[-1] + 1]) * pixels.shape[axis] / breast.shape[axis]
        span = end - first - size[axis]
        count = int(np.ceil(span / (size[axis] * (1 - overlap)) - 1e-6)) + 1 if span >= 0 else 0
        starts.append(np.linspace(first, first + span, count).round().astype(int))
    corners = np.stack(np.meshgrid(*starts, indexing="ij"), axis=-1).reshape(-1, 2)
    corners = corners[
        Windows(pixels.shape, spacing, breast, size, corners).get_mask_fractions(breast)
        >= MIN_BREAST_FRACTION
    ]
    if len(corners) < MIN_WINDOWS:
        raise InputError(
            f"Too little breast was found: fewer than {MIN_WINDOWS} windows of {WINDOW_MM:g} mm fit in it. "
            "Check that this is a full-size mammogram and that the pixel size is right."
        )
    return Windows(pixels.shape, spacing, breast, size, corners)


def _get_fast_fft_length(length: float) -> int:
    nearest = round(length)
    return int(min(fft.prev_fast_len(nearest), fft.next_fast_len(nearest), key=lambda n: abs(n - length)))
