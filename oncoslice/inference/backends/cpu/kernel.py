"""Multithreaded execution of a generated convolution on torch tensors."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from oncoslice.inference.backends.cpu import codegen
from oncoslice.inference.backends.cpu.variant import (
    AVX2_LANES,
    AVX512_LANES,
    CACHE_LINE_BYTES,
    Variant,
    get_lane_count,
    get_panel_width,
)
from oncoslice.inference.backends.cpu.weight_packing import get_point_limit, pack_weights, pad_input_channels
from oncoslice.inference.backends.cpu.winograd import Algorithm

UNROLLED_STEPS = 8
"""With AVX2, whose steps are short. It doubles the compile time, so narrow layers are not unrolled."""
MIN_BLOCK_COUNT = 4
"""With AVX2, which also runs layers of few tiles, blocks shrink so that several threads have work."""
JOB_COUNT = 256
"""The maximum number of jobs for a layer. It is fixed, so that sums do not depend on the thread count."""
BLOCK_TILES, LARGE_WEIGHT_BYTES = 24, 2**23
"""With AVX2, half of each. Blocks are twice as large for large weights, which each block reads."""

OutputWithMoments = tuple[Tensor, np.ndarray, np.ndarray]
"""The output of a convolution, and the mean and variance of each of its channels."""

_POOL = ThreadPoolExecutor(os.cpu_count(), "convolution")


def _allocate_aligned(size: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Allocate `size` elements that start on a cache line and are followed by a vector of zeros."""
    length = size * dtype.itemsize
    memory = np.empty(length + 2 * CACHE_LINE_BYTES, np.uint8)  # Unlike torch, NumPy requests huge pages.
    start = -memory.ctypes.data % CACHE_LINE_BYTES
    memory[start + length :] = 0
    return torch.from_numpy(memory[start : start + length + CACHE_LINE_BYTES]).view(dtype)[:size]


def _allocate_volume(channel_count: int, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return _allocate_aligned(math.prod(shape) * channel_count, dtype).view(1, *shape, -1).movedim(4, 1)


@dataclass(frozen=True)
class Features:
    """The lazy expression `leaky_relu(values * scale + shift, slope)`, which a kernel evaluates on load."""

    values: Tensor
    """Indexed by (1, channel, z, y, x), in float32 or float16."""
    scale: np.ndarray | float = 1.0
    shift: np.ndarray | float = 0.0
    slope: float = 1.0

    def evaluate(self) -> Tensor:
        """Return the value of the expression."""
        values = self.values
        if isinstance(self.scale, np.ndarray):
            scale, shift = (values.new_tensor(v).view(-1, 1, 1, 1) for v in (self.scale, self.shift))
            values = torch.addcmul(shift, values, scale)
        if self.slope == 1:
            return values
        return functional.leaky_relu(values, self.slope, inplace=values is not self.values)

    def to_channels_last(self, dtype: torch.dtype) -> Tensor:
        """Convert `values` to channels-last order, with a full vector readable at every voxel.

        Args:
            dtype: The data type of the result.

        Returns:
            `values` itself if it conforms already, otherwise a copy.
        """
        values, (channel_count, depth, height, width) = self.values, self.values.shape[1:]
        stride, padded_count = values.stride(4), channel_count + -channel_count % get_lane_count()
        is_dense = values.stride()[1:4] == (1, height * width * stride, width * stride)
        end = values.storage_offset() + (depth * height * width - 1) * stride + padded_count
        if values.dtype == dtype and is_dense and end * dtype.itemsize <= values.untyped_storage().nbytes():
            return values
        copy = _allocate_volume(channel_count, values.shape[2:], dtype)
        if channel_count > 8 or values.stride(1) == 1:
            return copy.copy_(values)
        for channel in range(channel_count):  # Otherwise torch's innermost loop runs over the few channels.
            copy[:, channel] = values[:, channel]
        return copy

    def get_activation_vectors(self) -> np.ndarray:
        """Return the scale, shift and slope as an array of shape (channel group, 3, lane)."""
        count = self.values.shape[1]
        rows = np.zeros((3, count + -count % get_lane_count()), np.float32)
        rows[0, :count], rows[1, :count], rows[2, :count] = self.scale, self.shift, self.slope
        return np.ascontiguousarray(rows.reshape(3, -1, get_lane_count()).swapaxes(0, 1))


class Kernel:
    """One convolution layer, with its weights transformed for an algorithm.

    Args:
        weight: The weights, indexed by (output channel, input channel, z, y, x).
        bias: The bias of each output channel.
        algorithm: The algorithm.
        splits: The channel count of each of the concatenated inputs.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, algorithm: Algorithm, splits: list[int]) -> None:
        self.algorithm, self.splits, self.out_channels = algorithm, splits, len(weight)
        self.lanes, self.panel_width = get_lane_count(), get_panel_width(self.out_channels)
        self.panel_count = -(-self.out_channels // self.panel_width)
        self.bias = np.zeros(self.panel_count * max(self.panel_width, self.lanes), np.float32)
        self.bias[: self.out_channels] = 0 if bias is None else bias.detach().numpy()
        step_size = 1 if algorithm.products == "float32" else 2
        weight = pad_input_channels(weight.detach(), splits, self.lanes, step_size)
        self.step_count = weight.shape[1] // step_size
        width = len(self.bias) // self.panel_count
        shape = algorithm.point_count, self.panel_count, self.step_count, width, step_size
        self.weights = _allocate_aligned(math.prod(shape), getattr(torch, algorithm.products)).view(shape)
        self.weight_scales = pack_weights(weight, algorithm, self.weights)
        self.point_limit = np.array([get_point_limit(weight.shape[1])], np.float32)

    def __call__(
        self, sources: Sequence[Features], output_shape: Sequence[int], addend: Tensor | None = None
    ) -> OutputWithMoments:
        """Convolve the concatenation of `sources` and add `addend`, which may be overwritten."""
        shape, half = sources[0].values.shape[2:], sources[0].values.dtype == torch.float16
        if (shapes := [s.values.shape for s in sources]) != [(1, count, *shape) for count in self.splits]:
            raise ValueError(f"Invalid input shapes {shapes}: expected one size and {self.splits} channels.")
        if addend is not None and addend.shape != (expected := (1, self.out_channels, *output_shape)):
            raise ValueError(f"Invalid addend shape {addend.shape}: expected {expected}.")
        dtype = torch.float16 if half else torch.float32
        volumes = [source.to_channels_last(dtype) for source in sources]
        groups = [
            (v.data_ptr() + channel * v.itemsize, v.stride(4) * v.itemsize)
            for v in volumes
            for channel in range(0, v.shape[1], self.lanes)
        ]
        addresses = np.array(groups, np.int64)
        activations = np.concatenate([source.get_activation_vectors() for source in sources])
        target = self._allocate_target(output_shape, dtype, addend)
        is_unrolled = self.panel_width > self.lanes == AVX2_LANES and self.step_count % UNROLLED_STEPS == 0
        unrolled_steps, accumulates = UNROLLED_STEPS if is_unrolled else 1, addend is not None
        variant = Variant(self.algorithm, self.lanes, self.panel_width, unrolled_steps, half, accumulates)
        tile_count = self.algorithm.count_tiles(output_shape)
        block_tiles = self._get_block_tiles(tile_count, variant.batch_size)
        group_count = max(len(groups), len(self.bias) // self.lanes)
        point_stride, size = variant.get_block_layout(block_tiles * group_count)
        inputs = addresses.ctypes.data, activations.ctypes.data, self.step_count
        weights = self.weights.data_ptr(), self.weight_scales.data_ptr(), self.point_limit.ctypes.data
        outputs = self.bias.ctypes.data, target.data_ptr(), self.panel_count
        sizes = *shape, *output_shape, block_tiles, point_stride, tile_count
        args = codegen.Arguments(*inputs, *weights, *outputs, *sizes)
        size += variant.tile_bytes + block_tiles * CACHE_LINE_BYTES
        sums = self._run_jobs(codegen.compile_convolution(variant), args, size)
        mean, mean_square = sums[:, : self.out_channels] / math.prod(output_shape)
        return target[:, : self.out_channels], mean, np.maximum(mean_square - mean**2, 0)

    def _allocate_target(self, shape: Sequence[int], dtype: torch.dtype, addend: Tensor | None) -> Tensor:
        channel_count = self.panel_count * self.panel_width
        if addend is not None and addend.shape[1] == addend.stride(4) == channel_count:
            return Features(addend).to_channels_last(dtype)
        target = _allocate_volume(channel_count, shape, dtype)
        if addend is not None:
            target.zero_()[:, : self.out_channels] = addend
        return target

    def _get_block_tiles(self, tile_count: int, batch_size: int) -> int:
        divisor = AVX512_LANES // self.lanes
        count = BLOCK_TILES // divisor * (2 if self.weights.nbytes > LARGE_WEIGHT_BYTES // divisor else 1)
        if self.lanes == AVX512_LANES:
            return count
        return min(count, batch_size * -(-tile_count // (MIN_BLOCK_COUNT * batch_size)))

    def _run_jobs(self, function: Callable[[int], None], args: codegen.Arguments, size: int) -> np.ndarray:
        """Run `function` on all threads with `size` bytes each, and return the sums and sums of squares."""
        job_tiles = args.block_tiles * -(-args.tile_count // (args.block_tiles * JOB_COUNT))
        job_count, next_job = -(-args.tile_count // job_tiles), np.zeros(1, np.int64)
        sums = np.zeros((job_count, len(self.bias) // self.lanes, 2, self.lanes), np.float32)
        args = args._replace(job_tiles=job_tiles, next_job=next_job.ctypes.data, sums=sums.ctypes.data)
        buffers = [_allocate_aligned(size // 4) for _ in range(min(torch.get_num_threads(), job_count))]
        first, *others = (np.array(args._replace(scratch=buffer.data_ptr()), np.int64) for buffer in buffers)
        futures = []
        try:
            for thread_args in others:
                futures.append(_POOL.submit(function, thread_args.ctypes.data))
            function(first.ctypes.data)
        finally:  # Even after an interrupt, the buffers must outlive the threads that write to them.
            wait([future for future in futures if not future.cancel()])
        return np.asarray(sums.sum(axis=0, dtype=np.float64).swapaxes(0, 1).reshape(2, -1))
