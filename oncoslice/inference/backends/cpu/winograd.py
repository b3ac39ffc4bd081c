"""Winograd's minimal filtering algorithms (Lavin and Gray 2016).

A scheme transforms a window of inputs into points, multiplies each point by one transformed weight, and
transforms the products into a tile of outputs. Nested over three axes, 4 x 4 x 4 outputs of a 3 x 3 x 3
filter take 216 multiplications instead of 1728. Strided, transposed and pointwise convolutions have the
same form.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

import numpy as np

_INTERPOLATION_NODES = (0, 1, -1, 2, -2, 0.5, -0.5)
_ACCURATE_NODES = {(4, 3): (0, 0.625, -0.625, 1.5, -1.5), (4, 2): (0.375, -0.375, 1.25, -1.25)}
"""By tile size and tap count. In 3D, they amplify the rounding error of int16 points 8 to 20 times less."""

Products = Literal["float32", "bfloat16", "int16"]
"""The data type in which points and weights are multiplied."""
AxisGeometry = tuple[int, int, int]
"""The kernel size, stride and padding of a convolution along one axis."""


@dataclass(frozen=True, eq=False)
class Scheme:
    """A 1D algorithm: `output_matrix @ ((filter_matrix @ filter) * (input_matrix @ window))`.

    Attributes:
        name: Identifies the matrices in the key of the kernel cache.
        stride: The distance between the input windows of consecutive tiles.
        padding: The number of zeros before the first input.
        replicates_edge: Whether the padding repeats the edge values instead.
    """

    name: str
    input_matrix: np.ndarray = field(repr=False)
    filter_matrix: np.ndarray = field(repr=False)
    output_matrix: np.ndarray = field(repr=False)
    stride: int
    padding: int = 0
    replicates_edge: bool = False

    @property
    def input_count(self) -> int:
        """The size of the input window."""
        return int(self.input_matrix.shape[1])

    @property
    def point_count(self) -> int:
        """The number of multiplications for each tile."""
        return len(self.input_matrix)

    @property
    def output_count(self) -> int:
        """The size of the output tile."""
        return len(self.output_matrix)


@cache
def _create_pointwise_scheme(size: int) -> Scheme:
    return Scheme(f"pointwise {size}", np.eye(size), np.ones((size, 1)), np.eye(size), size)


@cache
def _create_toom_cook_scheme(size: int, tap_count: int = 3, is_accurate: bool = False) -> Scheme:
    """Create the scheme for stride 1, which evaluates at a few nodes and infinity and then interpolates."""
    point_count = size + tap_count - 1
    nodes = (is_accurate and _ACCURATE_NODES.get((size, tap_count))) or _INTERPOLATION_NODES[
        : point_count - 1
    ]
    inputs, filters, outputs = (
        np.vstack([np.vander(nodes, n, increasing=True), np.eye(n)[-1]])
        for n in (point_count, tap_count, size)
    )
    inputs = np.linalg.inv(inputs).T
    scale = np.array([row[np.abs(row) > 1e-9][-1] for row in inputs])[:, None]
    name = f"toom-cook {size} {tap_count} {nodes}"
    return Scheme(name, (inputs / scale).round(9), filters * scale, outputs.T, size, tap_count // 2)


@cache
def _create_strided_scheme(size: int, is_accurate: bool = False) -> Scheme:
    """Create the scheme for 3 taps at stride 2. Outer taps read even inputs, the middle one odd inputs."""
    outer, middle = _create_toom_cook_scheme(size, 2, is_accurate), _create_pointwise_scheme(size)
    window, taps = np.eye(2 * size + 1), np.eye(3)
    inputs = np.vstack([outer.input_matrix @ window[::2], middle.input_matrix @ window[1::2]])
    filters = np.vstack([outer.filter_matrix @ taps[::2], middle.filter_matrix @ taps[1::2]])
    outputs = np.hstack([outer.output_matrix, middle.output_matrix])
    return Scheme(f"strided {outer.name}", inputs, filters, outputs, 2 * size, 1)


@cache
def _create_upsampling_scheme(factor: int) -> Scheme:
    """Create the scheme for a transposed convolution whose kernel size equals its stride."""
    return Scheme(f"upsampling {factor}", np.ones((factor, 1)), np.eye(factor), np.eye(factor), 1)


@cache
def _create_transposed_scheme(padding: int) -> Scheme:
    """Create the scheme for 3 transposed taps at stride 2. Outer and middle taps write alternate outputs."""
    outer, middle = _create_toom_cook_scheme(2, 2), _create_pointwise_scheme(2)
    taps, tile = np.eye(3), np.eye(4)
    inputs = np.vstack([outer.input_matrix, middle.input_matrix @ np.eye(2, 3, 1 - padding)])
    filters = np.vstack([outer.filter_matrix @ taps[::-2], middle.filter_matrix @ taps[1:2]])
    outputs = np.hstack([tile[:, padding::2] @ outer.output_matrix, tile[:, 1 - padding :: 2]])
    return Scheme(f"transposed {padding}", inputs, filters, outputs, 2, 1 - padding)


@cache
def create_interpolation_algorithm() -> "Algorithm":
    """Create the algorithm for a pointwise convolution followed by trilinear upsampling by a factor of 2."""
    outputs = np.maximum(1 - np.abs(np.arange(8)[:, None] / 2 + 0.75 - np.arange(6)), 0)
    return Algorithm((Scheme("linear", np.eye(6), np.ones((6, 1)), outputs, 4, 1, replicates_edge=True),) * 3)


@dataclass(frozen=True)
class Algorithm:
    """A scheme for each axis, and the data type of the products."""

    schemes: tuple[Scheme, ...]
    products: Products = "float32"

    @property
    def point_count(self) -> int:
        """The number of multiplications for each tile and pair of channels."""
        return math.prod(scheme.point_count for scheme in self.schemes)

    def count_tiles(self, output_shape: Sequence[int]) -> int:
        """Count the tiles that cover an output.

        Args:
            output_shape: The spatial shape in voxels, as (z, y, x).

        Returns:
            The number of tiles, including partial ones.
        """
        return math.prod(-(-n // s.output_count) for n, s in zip(output_shape, self.schemes, strict=True))


def list_algorithms(
    axes: Sequence[AxisGeometry], transposed: bool = False, products: Products = "float32"
) -> list[Algorithm]:
    """List the algorithms that compute a 3D convolution.

    Args:
        axes: The geometry of the convolution along each axis.
        transposed: Whether it is transposed, with an output size of the input size times the stride.
        products: The 16-bit type that is allowed, if any. Large tiles amplify rounding errors, so only tiles
            of size 2 use bfloat16, and only those up to size 4 use int16.

    Returns:
        The algorithms, if any. Larger tiles need fewer multiplications and more weights.
    """
    if transposed and {(3, 2, 0), (3, 2, 1)} >= set(axes):
        return [Algorithm(tuple(_create_transposed_scheme(padding) for _, _, padding in axes), products)]
    if transposed and all(size == stride and not padding for size, stride, padding in axes):
        return [Algorithm(tuple(_create_upsampling_scheme(size) for size, _, _ in axes), products)]
    if transposed or not {(3, 1, 1), (3, 2, 1), (1, 1, 0)} >= set(axes):
        return []
    if set(axes) == {(1, 1, 0)}:
        return [Algorithm(tuple(map(_create_pointwise_scheme, (1, 1, 8))))]

    def create_algorithm(tile: tuple[int, ...]) -> Algorithm:
        allowed = products if max(tile) <= {"bfloat16": 2, "int16": 4}.get(products, 0) else "float32"
        schemes = []
        for (size, stride, _), tile_size in zip(axes, tile, strict=True):
            create = _create_strided_scheme if stride == 2 else _create_toom_cook_scheme
            is_accurate = allowed == "int16"
            schemes.append(
                create(tile_size, is_accurate=is_accurate) if size > 1 else _create_pointwise_scheme(1)
            )
        return Algorithm(tuple(schemes), allowed)

    strided_tiles = {"float32": [(2, 4, 4)], "bfloat16": [], "int16": [(4, 4, 4)]}[products]
    large_tiles = strided_tiles if (3, 2, 1) in axes else [(6, 6, 6), (4, 4, 4)]
    return list(map(create_algorithm, [*large_tiles, (2, 2, 2)]))
