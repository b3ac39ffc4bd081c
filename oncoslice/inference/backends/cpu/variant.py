"""The compile-time parameters of a kernel, and their values for each instruction set."""

import math
from dataclasses import dataclass

from oncoslice.inference.backends.cpu import jit
from oncoslice.inference.backends.cpu.winograd import Algorithm, Products

CACHE_LINE_BYTES = 64
AVX2_LANES, AVX512_LANES = 8, 16


def get_lane_count() -> int:
    """Return the number of floats in a register, which is also the number of channels in a group."""
    return AVX512_LANES if jit.has_feature("avx512f") else AVX2_LANES


def get_fastest_products() -> Products:
    """Return the 16-bit type that the processor multiplies faster than float32, or "float32" if none."""
    if get_lane_count() == AVX512_LANES:
        return "bfloat16" if jit.has_feature("avx512bf16") else "float32"
    # These have two floating-point multipliers, but only one for integers.
    return "float32" if jit.get_processor()[0] in ("bdver4", "znver1", "znver2") else "int16"


def get_panel_width(channel_count: int) -> int:
    """Return how many output channels are computed, or at least stored, at once.

    Args:
        channel_count: The layer's number of output channels.

    Returns:
        4, 8, or the lane count of one or two registers.
    """
    lanes = get_lane_count()
    if channel_count <= lanes:
        return next(width for width in (4, 8, lanes) if channel_count <= width)
    return 2 * lanes if -channel_count % (2 * lanes) < lanes else lanes


@dataclass(frozen=True)
class Variant:
    """The parameters of a kernel, which are the key of the kernel cache.

    Attributes:
        algorithm: The convolution algorithm.
        lanes: The result of `get_lane_count`.
        panel_width: The result of `get_panel_width`.
        unrolled_steps: The number of steps in one iteration of the matrix product's loop.
        half: Whether the kernel loads and stores float16.
        accumulates: Whether the output is added to the values that the target contains.
    """

    algorithm: Algorithm
    lanes: int
    panel_width: int
    unrolled_steps: int
    half: bool
    accumulates: bool

    @property
    def batch_size(self) -> int:
        """The number of tiles that are multiplied at once, which the register count limits."""
        return 6 if self.panel_width > self.lanes == AVX2_LANES else 12

    @property
    def is_tile_major(self) -> bool:
        """Whether the points of a tile are contiguous, instead of the tiles of a point.

        A block exceeds the second-level cache of AVX2 processors. This order lets the transforms stream.
        """
        return self.lanes == AVX2_LANES

    @property
    def vector_stride(self) -> int:
        """The distance in bytes between the vectors of one point. Odd line counts avoid conflicts."""
        line_count = -(-(self.algorithm.point_count + 1) * 4 * self.lanes // CACHE_LINE_BYTES)
        return (line_count | 1 if self.is_tile_major else 1) * CACHE_LINE_BYTES

    @property
    def cell_counts(self) -> list[int]:
        """The shape, in vectors, of the buffer in which one tile is transformed."""
        return [max(s.input_count, s.point_count, s.output_count) for s in self.algorithm.schemes]

    @property
    def tile_bytes(self) -> int:
        """The size of that buffer."""
        return -(-math.prod(self.cell_counts) * 4 * self.lanes // CACHE_LINE_BYTES) * CACHE_LINE_BYTES

    def get_block_layout(self, vector_count: int) -> tuple[int, int]:
        """Return the layout of a block's points, with one spare point.

        Args:
            vector_count: The number of tiles in a block, times the number of channel groups.

        Returns:
            The distance between consecutive points and the total size, in bytes.
        """
        if self.is_tile_major:
            return 4 * self.lanes, vector_count * self.vector_stride
        point_stride = (vector_count + 1) * self.vector_stride  # The extra vector avoids cache conflicts.
        return point_stride, (self.algorithm.point_count + 1) * point_stride
