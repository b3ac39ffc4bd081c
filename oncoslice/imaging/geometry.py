"""Voxel grids in physical space. Points are LPS millimeters; arrays are indexed (z, y, x)."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""The matrix is its own inverse."""
MAX_ROUNDING_SKEW = 2e-3
"""Axes with less skew are orthogonal apart from rounding errors. With more, they are sheared."""


def convert_lps_ras(points: ArrayLike) -> np.ndarray:
    """Convert points from LPS to RAS, or from RAS to LPS.

    Args:
        points: Coordinates of shape (..., 3).

    Returns:
        The points with their first two coordinates negated. Zero stays positive.
    """
    return np.asarray(np.asarray(points) * LPS_TO_RAS.diagonal()[:3] + 0.0)


@dataclass(frozen=True)
class Box:
    """An oriented region of interest. `axes` contains the unit vectors of its three edges, concatenated."""

    center: tuple[float, float, float]
    size: tuple[float, float, float]
    axes: tuple[float, ...] = (1, 0, 0, 0, 1, 0, 0, 0, 1)

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Return whether each of `points` is inside the box.

        Args:
            points: Points in LPS mm, of shape (..., 3).

        Returns:
            A boolean per point.
        """
        local_points = (points - self.center) @ np.reshape(self.axes, (3, 3)).T
        return np.asarray((np.abs(local_points) <= np.divide(self.size, 2)).all(axis=-1))


@dataclass(frozen=True)
class Grid:
    """The geometry of an image. `affine` maps an index (i, j, k, 1) to a point."""

    size: tuple[int, ...]
    affine: np.ndarray

    @classmethod
    def from_axes(cls, size: Sequence[int], axes: np.ndarray, origin: ArrayLike) -> "Grid":
        """Build a grid from its size, axes and origin.

        Args:
            size: The voxel counts along (i, j, k).
            axes: A 3 x 3 matrix whose columns are the index steps in LPS mm.
            origin: The first voxel's center in LPS mm.

        Returns:
            The grid.
        """
        return cls(tuple(size), np.vstack([np.column_stack([axes, origin]), (0.0, 0.0, 0.0, 1.0)]))

    @classmethod
    def from_image(cls, image: "sitk.Image | Grid") -> "Grid":
        """Return the grid of an image. A grid is returned unchanged.

        Args:
            image: An image or grid.

        Returns:
            The grid.
        """
        if isinstance(image, Grid):
            return image
        affine = np.eye(4)
        affine[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
        affine[:3, 3] = image.GetOrigin()
        return cls(image.GetSize(), affine)

    @classmethod
    def from_points(
        cls, points: np.ndarray, spacing: ArrayLike, direction: np.ndarray | None = None
    ) -> "Grid":
        """Build the smallest grid that contains points, centered on them.

        Args:
            points: An (n, 3) array.
            spacing: The voxel size in mm, for all axes or for each.
            direction: The axes as columns. By default L, P, S.

        Returns:
            The grid.
        """
        axes = (np.eye(3) if direction is None else direction) * np.asarray(spacing)
        indices = points @ np.linalg.inv(axes).T
        low, high = indices.min(axis=0), indices.max(axis=0)
        size = np.ceil(high - low - 1e-3).astype(int) + 1
        return cls.from_axes(size.tolist(), axes, axes @ ((low + high - size + 1) / 2))

    @property
    def spacing(self) -> np.ndarray:
        """The voxel size in mm along i, j and k."""
        return np.asarray(np.linalg.norm(self.affine[:3, :3], axis=0))

    @property
    def direction(self) -> np.ndarray:
        """The unit vectors of i, j and k, as columns."""
        return np.asarray(self.affine[:3, :3] / self.spacing)

    @property
    def skew(self) -> float:
        """The largest cosine between two axes."""
        return float(np.abs(self.direction.T @ self.direction - np.eye(3)).max())

    def to_points(self, indices: ArrayLike) -> np.ndarray:
        """Convert (i, j, k) indices, along the last axis, to points.

        Args:
            indices: Voxel indices of shape (..., 3).

        Returns:
            Points in LPS mm.
        """
        return np.asarray(np.asarray(indices) @ self.affine[:3, :3].T + self.affine[:3, 3])

    def to_indices(self, points: ArrayLike) -> np.ndarray:
        """Convert points, along the last axis, to fractional (i, j, k) indices.

        Args:
            points: Points in LPS mm, of shape (..., 3).

        Returns:
            Indices of the same shape.
        """
        return np.asarray((np.asarray(points) - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T)

    def get_corners(self) -> np.ndarray:
        """Return the centers of the eight corner voxels."""
        return self.to_points(list(itertools.product(*((0, n - 1) for n in self.size))))

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Return whether each of `points` is within a voxel of the grid.

        Args:
            points: Points in LPS mm, of shape (..., 3).

        Returns:
            A boolean per point.
        """
        indices = self.to_indices(points)
        return np.asarray(((indices >= -0.5) & (indices <= np.subtract(self.size, 0.5))).all(axis=-1))

    def crop(self, box: Sequence[slice]) -> "Grid":
        """Return the grid of `array[box]`.

        Args:
            box: Slices in (k, j, i) order, with explicit start and stop.

        Returns:
            The cropped grid.
        """
        origin = self.to_points([s.start for s in reversed(box)])
        return Grid.from_axes([s.stop - s.start for s in reversed(box)], self.affine[:3, :3], origin)


def from_array(array: np.ndarray, like: sitk.Image | Grid) -> sitk.Image:
    """Convert an array to an image.

    Args:
        array: The voxels in (z, y, x) order. A fourth axis becomes vector components.
        like: The source of the origin, spacing and direction.

    Returns:
        An image with a copy of the voxels. Booleans become uint8.
    """
    grid = Grid.from_image(like)
    image = sitk.GetImageFromArray(array.view(np.uint8) if array.dtype == bool else array, array.ndim == 4)
    if isinstance(like, Grid):
        image.SetOrigin(grid.affine[:3, 3].tolist())
        image.SetSpacing(grid.spacing.tolist())
        image.SetDirection(grid.direction.ravel().tolist())
    else:
        image.CopyInformation(like)
    return image


def is_same_grid(a: sitk.Image | Grid, b: sitk.Image | Grid) -> bool:
    """Return whether `a` and `b` have the same size, and the same voxel centers to 0.01 voxels.

    Args:
        a: An image or grid.
        b: Another image or grid.

    Returns:
        True if the grids match.
    """
    a, b = Grid.from_image(a), Grid.from_image(b)
    return a.size == b.size and bool(np.abs(a.get_corners() - b.get_corners()).max() < 0.01 * a.spacing.min())


def is_subgrid(part: Grid, whole: Grid) -> bool:
    """Return whether `part` is `whole` or a crop of it.

    Args:
        part: The candidate crop.
        whole: The full grid.

    Returns:
        True if `part` is aligned with and inside `whole`.
    """
    steps = whole.to_indices(part.to_points(np.eye(3))) - whole.to_indices(part.to_points(np.zeros(3)))
    corners = whole.to_indices(part.get_corners())
    is_aligned = np.allclose(steps, np.eye(3), atol=0.01) and np.abs(corners - corners.round()).max() < 0.01
    return bool(is_aligned and whole.contains(part.get_corners()).all())


def resample(
    image: sitk.Image,
    onto: sitk.Image | Grid,
    transform: sitk.Transform | None = None,
    *,
    labels: bool = False,
    fill: float = 0.0,
) -> sitk.Image:
    """Resample an image onto another grid.

    Args:
        image: A 3D image.
        onto: The target grid.
        transform: Maps points of `onto` to points of `image`.
        labels: Use nearest-neighbor interpolation and keep the pixel type.
        fill: The value outside `image`.

    Returns:
        The resampled image. Unless `labels` is set, it is interpolated linearly, in float32.
    """
    grid = Grid.from_image(onto)
    pixel_type = image.GetPixelID() if labels else sitk.sitkFloat32
    if transform is None and is_same_grid(image, grid):
        return sitk.Cast(image, pixel_type)
    if transform is None and labels:
        steps = np.linalg.solve(Grid.from_image(image).affine, grid.affine)[:3]
        if np.abs(steps[:, :3] * (1 - np.eye(3)) * grid.size).max() < 1e-3:
            return from_array(
                _resample_nearest(sitk.GetArrayViewFromImage(image), steps, grid.size, fill), grid
            )
    return sitk.Resample(
        image,
        grid.size,
        transform or sitk.Transform(),
        sitk.sitkNearestNeighbor if labels else sitk.sitkLinear,
        grid.affine[:3, 3].tolist(),
        grid.spacing.tolist(),
        grid.direction.ravel().tolist(),
        fill,
        pixel_type,
    )


def _resample_nearest(array: np.ndarray, steps: np.ndarray, size: Sequence[int], fill: float) -> np.ndarray:
    """Resample between parallel grids, one axis at a time. `steps` maps target indices to source indices."""
    # Indexing the last axis is slowest, so it is done while the array is smallest.
    for axis in (0, 1, 2) if np.prod(size) < array.size else (2, 1, 0):
        row = steps[2 - axis]
        nearest = np.floor(row[2 - axis] * np.arange(size[2 - axis]) + row[3] + 0.5 + 1e-9).astype(int)
        outside = (nearest < 0) | (nearest >= array.shape[axis])
        array = array.take(nearest, axis, mode="clip")
        array.swapaxes(0, axis)[outside] = fill
    return array


def compute_overlap_fraction(image: sitk.Image | Grid, other: sitk.Image | Grid) -> float:
    """Return the approximate fraction of the field of view of `image` that is within that of `other`.

    Args:
        image: An image or grid.
        other: Another image or grid.

    Returns:
        A fraction from 0 to 1.
    """
    grid = Grid.from_image(image)
    lattice = np.stack(np.meshgrid(*(np.linspace(0, n - 1, 12) for n in grid.size)), axis=-1)
    return float(Grid.from_image(other).contains(grid.to_points(lattice)).mean())


def get_bounding_box(mask: np.ndarray, margin: int = 0) -> tuple[slice, ...] | None:
    """Find the bounding box of the non-zero elements.

    Args:
        mask: An array of any dimension.
        margin: Elements to add at each end, clipped to the array.

    Returns:
        A slice for each axis, or `None` if all elements are zero.
    """
    box = []
    for axis, length in enumerate(mask.shape):
        indices = np.flatnonzero(mask.any(axis=tuple(a for a in range(mask.ndim) if a != axis)))
        if not indices.size:
            return None
        box.append(slice(max(int(indices[0]) - margin, 0), min(int(indices[-1]) + 1 + margin, length)))
        mask = mask[(slice(None),) * axis + (box[-1],)]
    return tuple(box)


def get_foreground_points(mask: sitk.Image) -> np.ndarray:
    """Return the center of every non-zero voxel of `mask`, as an (n, 3) array.

    Args:
        mask: The mask.

    Returns:
        Points in LPS mm.
    """
    return Grid.from_image(mask).to_points(np.argwhere(sitk.GetArrayViewFromImage(mask))[:, ::-1])
