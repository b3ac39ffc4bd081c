"""Resampling along a grid's own axes, as one banded matrix product for each axis."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

SPLINE_PADDING = 16
BLOCK_ROWS = 32
"""The number of matrix rows that are applied at once, to the few columns where they are non-zero."""


def create_sampling_matrix(positions: np.ndarray, size: int, order: int) -> np.ndarray:
    """Return the matrix that interpolates an axis, with repeated edge values.

    Args:
        positions: The continuous indices to sample.
        size: The length of the axis.
        order: 0 for nearest neighbor, or 1 for linear interpolation.

    Returns:
        A matrix of shape `(len(positions), size)`.
    """
    if order == 0:
        positions = np.floor(positions + 0.5)
    return np.asarray(np.maximum(1 - np.abs(positions.clip(0, size - 1)[:, None] - np.arange(size)), 0))


def create_resize_matrix(size: int, new_size: int, order: int) -> np.ndarray:
    """Return the matrix that resizes an axis and preserves its outer edges.

    Args:
        size: The length of the axis.
        new_size: Its length after resizing.
        order: 0 for nearest neighbor, 1 for linear interpolation, or 3 for a cubic spline.

    Returns:
        A matrix of shape `(new_size, size)`.
    """
    positions = size / new_size * (np.arange(new_size) + 0.5) - 0.5
    if order < 3 or size == new_size:
        return create_sampling_matrix(positions, size, order)
    # As in `scipy.ndimage.zoom`, the spline is fitted to the edge-padded axis.
    indices = np.arange(-SPLINE_PADDING, size + SPLINE_PADDING)

    def evaluate_basis(positions: np.ndarray) -> np.ndarray:
        distances = np.abs(positions[:, None] - indices)
        return np.asarray(((2 - distances).clip(0) ** 3 - 4 * (1 - distances).clip(0) ** 3) / 6)

    coefficients = np.linalg.solve(evaluate_basis(indices), create_sampling_matrix(indices, size, 0))
    return np.asarray(evaluate_basis(positions) @ coefficients)


def get_band(matrix: np.ndarray) -> slice:
    """Return the range of the non-zero columns of `matrix`.

    Args:
        matrix: A resampling matrix, or some of its rows.

    Returns:
        The columns from the first to the last with a magnitude above 1e-8, or column 0 if none.
    """
    band = np.flatnonzero((np.abs(matrix) > 1e-8).any(axis=0))
    return slice(int(band[0]), int(band[-1]) + 1) if band.size else slice(0, 1)


def apply_along_axis(volume: Tensor, matrix: np.ndarray, axis: int) -> Tensor:
    """Apply a resampling matrix along one axis.

    Args:
        volume: A float32 tensor.
        matrix: The weights, as (output size, input size).
        axis: The axis index, which may be negative.

    Returns:
        The resampled tensor, or `volume` itself if `matrix` is the identity.
    """
    row_count, column_count = matrix.shape
    if row_count == column_count and (matrix.diagonal() == 1).all():
        return volume
    axis %= volume.ndim
    result = volume.new_empty((*volume.shape[:axis], row_count, *volume.shape[axis + 1 :]))
    is_last = axis == volume.ndim - 1
    source = volume.reshape(volume.shape[:axis].numel(), column_count, *(() if is_last else (-1,)))
    target = result.view(len(source), row_count, *source.shape[2:])
    for rows in (slice(start, start + BLOCK_ROWS) for start in range(0, row_count, BLOCK_ROWS)):
        band = get_band(block := matrix[rows])
        weights = volume.new_tensor(np.where(np.abs(block) > 1e-8, block, 0)[:, band])
        target[:, rows] = source[:, band] @ weights.T if is_last else weights @ source[:, band]
    return result


def apply_matrices(volume: Tensor, matrices: Sequence[np.ndarray]) -> Tensor:
    """Apply `matrices` to the last axes of `volume`, starting with the axis that shrinks most.

    Args:
        volume: A float32 tensor.
        matrices: One (output size, input size) matrix per trailing axis.

    Returns:
        The resampled tensor.
    """
    for axis in sorted(range(-len(matrices), 0), key=lambda a: matrices[a].shape[0] / matrices[a].shape[1]):
        volume = apply_along_axis(volume, matrices[axis], axis)
    return volume


def resize_nearest(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Resize `array` to `shape` by nearest neighbor.

    Args:
        array: The input array.
        shape: The new size of each axis.

    Returns:
        The resized array, or `array` itself if it has `shape` already.
    """
    for axis, (size, new_size) in enumerate(zip(array.shape, shape, strict=True)):
        if size != new_size:
            array = array.take(create_resize_matrix(size, new_size, 0).argmax(axis=1), axis)
    return array
