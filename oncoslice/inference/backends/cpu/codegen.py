"""Code generation for a convolution: input transform, matrix products and output transform, by tile block.

The points of a block stay in the cache. Each activation is read and written once, because the previous
layer's normalization and leaky ReLU are applied on load, and this layer's statistics are summed on store.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from oncoslice.inference.backends.cpu.ir_builder import Builder, Integer, Value
from oncoslice.inference.backends.cpu.jit import load_function
from oncoslice.inference.backends.cpu.variant import CACHE_LINE_BYTES, Variant

PREFETCH_TILES, PREFETCH_WEIGHT_BYTES = 3, 8192
MIN_MAGNITUDE = 1e-20
"""The lower bound of a tile's largest point, by which int16 points are divided."""


class Arguments(NamedTuple):
    """The kernel's arguments: `int` at call time and `Integer` during generation. Strides are in bytes."""

    sources: Any
    """For each group of input channels, its address and its voxel stride."""
    activations: Any
    """For each group, vectors of scale, shift and negative slope."""
    step_count: Any
    """The number of input channels or, with 16-bit products, of their pairs."""
    weights: Any
    """Indexed by (point, panel of output channels, step, channel in the panel)."""
    weight_scales: Any
    """With int16 products, their float32 factors by (point, output channel)."""
    point_limit: Any
    """The address of a float: the largest magnitude of an int16 point."""
    bias: Any
    target: Any
    panel_count: Any
    in_z: Any
    in_y: Any
    in_x: Any
    out_z: Any
    out_y: Any
    out_x: Any
    block_tiles: Any
    point_stride: Any
    tile_count: Any
    job_tiles: Any = 0
    next_job: Any = 0
    """The address of the job counter that the threads share."""
    sums: Any = 0
    """For each job and group of output channels, vectors of the sum and the sum of squares."""
    scratch: Any = 0
    """A buffer for one tile, one cache line for the scale of each tile in a block, and the block's points."""


def compile_convolution(variant: Variant) -> Callable[[int], None]:
    """Compile a convolution kernel.

    Args:
        variant: The kernel's parameters.

    Returns:
        The native function.
    """
    return load_function(repr(variant), lambda: _ConvolutionBuilder(variant).finalize_module())


class _Tile(NamedTuple):
    position: list[Integer]
    points: Integer
    """The address of the spare point of the first channel group. The output points start there."""
    scale: Integer
    """The address of the largest magnitude among the input points, which scales int16 products."""


class _ConvolutionBuilder(Builder):
    def __init__(self, variant: Variant) -> None:
        super().__init__(variant.lanes)
        self.variant, self.schemes, self.products = (
            variant,
            variant.algorithm.schemes,
            variant.algorithm.products,
        )
        self.panel_vectors = -(-variant.panel_width // self.lanes)
        self.group_stride = variant.batch_size * variant.vector_stride
        self.group_steps = self.lanes if self.products == "float32" else self.lanes // 2
        addresses = (self.argument_address + 8 * index for index in range(len(Arguments._fields)))
        self.args = args = Arguments(*map(self.load_integer, addresses))
        self.point_stride = self.vector_bytes if variant.is_tile_major else args.point_stride
        self.points = args.scratch + variant.tile_bytes + args.block_tiles * CACHE_LINE_BYTES
        self.in_groups = args.step_count.divide_ceil(self.group_steps)
        self.out_groups = args.panel_count * self.panel_vectors
        with self.emit_shared_loop(args.next_job, args.tile_count.divide_ceil(args.job_tiles)) as job:
            self.sums = args.sums + job * self.out_groups * (2 * self.vector_bytes)
            tile_count = (args.tile_count - job * args.job_tiles).clamp(args.job_tiles)
            with self.emit_loop(tile_count.divide_ceil(args.block_tiles)) as block:
                start = block * args.block_tiles
                self._emit_block(job * args.job_tiles + start, (tile_count - start).clamp(args.block_tiles))

    def _emit_block(self, first_tile: Integer, tile_count: Integer) -> None:
        with self._emit_tile_loop(first_tile, tile_count, self.in_groups) as tile:
            self.magnitudes = self.create_variable(self.create_constant(MIN_MAGNITUDE))
            with self.emit_loop(self.in_groups) as group:
                self._transform_input(tile, group)
            if self.products == "int16":
                self._quantize_points(tile)
        self._multiply_points(tile_count.divide_ceil(self.variant.batch_size))
        output_tiles = self._emit_tile_loop(first_tile, tile_count, self.out_groups)
        with output_tiles as tile, self.emit_loop(self.out_groups) as group:
            self._transform_output(tile, group)

    @contextmanager
    def _emit_tile_loop(self, first_tile: Integer, tile_count: Integer, groups: Integer) -> Iterator[_Tile]:
        args, variant = self.args, self.variant
        height = args.out_y.divide_ceil(self.schemes[1].output_count)
        width = args.out_x.divide_ceil(self.schemes[2].output_count)
        with self.emit_loop(tile_count) as tile:
            row, batch = (first_tile + tile) // width, tile // variant.batch_size
            offset = batch * groups * self.group_stride + tile % variant.batch_size * variant.vector_stride
            position = [row // height, row % height, (first_tile + tile) % width]
            yield _Tile(
                position, self.points + offset, args.scratch + variant.tile_bytes + tile * CACHE_LINE_BYTES
            )

    def _locate_cell(self, *index: Any) -> Integer:
        """Return the address of a vector in the tile buffer."""
        return _locate_element(self.args.scratch, self.vector_bytes, self.variant.cell_counts, index)

    def _locate_point(self, points: Integer, *index: Any) -> Integer:
        return _locate_element(points, self.point_stride, [s.point_count for s in self.schemes], index)

    def _store_cell(self, values: dict[tuple[Any, ...], Value]) -> None:
        for index, value in values.items():
            self.store(self._locate_cell(*index), value)

    def _store_points(self, points: Integer, values: dict[tuple[Any, ...], Value]) -> None:
        for index, value in values.items():
            address = self._locate_point(points, *index)
            self.store(address, self.to_bfloat16(value) if self.products == "bfloat16" else value)
        if self.products == "int16":
            magnitudes = self.select_magnitude([*values.values(), self.code.load(self.magnitudes)])
            self.code.store(magnitudes, self.magnitudes)

    def _transform_axis(
        self, axis: int, is_input: bool, locate: Any, store: Any, next_points: Integer
    ) -> None:
        """Transform a tile along z or y. The pass along y also prefetches the tile at `next_points`."""
        (z_scheme, y_scheme, x_scheme), scheme = self.schemes, self.schemes[axis]
        matrix = scheme.input_matrix if is_input else scheme.output_matrix
        depth = z_scheme.input_count if is_input else z_scheme.output_count
        row_count, width = depth if axis else y_scheme.point_count, x_scheme.point_count
        with self.emit_loop(row_count) as row, self.emit_loop(width) as x:
            indices = [(row, i, x) if axis else (i, row, x) for i in range(max(matrix.shape))]
            line = [self.load(locate(*index)) for index in indices[: matrix.shape[1]]]
            if axis and self.variant.is_tile_major and self.variant.algorithm.point_count > 8:
                size = -(-self.variant.vector_stride // (row_count * width))
                for offset in range(0, size - CACHE_LINE_BYTES // 4, CACHE_LINE_BYTES):
                    self.emit_prefetch(next_points + (row * width + x) * size + offset)
            store({indices[i]: value for i, value in self.apply_matrix(matrix, line)})

    def _transform_input(self, tile: _Tile, group: Integer) -> None:
        points = tile.points + group * self.group_stride + self.point_stride
        axes = [axis for axis in (1, 0) if self.schemes[axis].point_count > 1]
        stores = [*(self._store_cell for _ in axes), partial(self._store_points, points)]
        origin = [i * s.stride - s.padding for i, s in zip(tile.position, self.schemes, strict=True)]
        ends = (origin[2] + x for x in (0, self.schemes[2].input_count - 1))
        with self.code.if_else(self.code.and_(*(x.is_below(self.args.in_x) for x in ends))) as branches:
            for is_interior, branch in zip((True, False), branches, strict=True):
                with branch:
                    self._transform_input_rows(origin, group, is_interior, stores[0])
        for axis, store in zip(axes, stores[1:], strict=True):
            self._transform_axis(axis, True, self._locate_cell, store, points)

    def _transform_input_rows(
        self, origin: list[Integer], group: Integer, is_interior: bool, store: Any
    ) -> None:
        """Load and activate a window, and transform it along x. If `is_interior`, x needs no padding."""
        args, code, (z_scheme, y_scheme, x_scheme) = self.args, self.code, self.schemes
        source, stride = (self.load_integer(args.sources + group * 16 + offset) for offset in (0, 8))
        scale, shift, slope = (
            self.load(args.activations + (group * 3 + i) * self.vector_bytes) for i in range(3)
        )
        columns = [origin[2] + x for x in range(x_scheme.input_count)]
        affines = [[scale, shift]] * len(columns)
        if not (is_interior or x_scheme.replicates_edge):
            affines = [
                [code.select(x.is_below(args.in_x), v, self.zero) for v in (scale, shift)] for x in columns
            ]
        offsets = [(x if is_interior else x.clamp_index(args.in_x)) * stride for x in columns]
        with self.emit_loop(z_scheme.input_count) as z, self.emit_loop(y_scheme.input_count) as y:
            plane, row = origin[0] + z, origin[1] + y
            if x_scheme.replicates_edge:
                plane, row = plane.clamp_index(args.in_z), row.clamp_index(args.in_y)
            with code.if_else(code.and_(plane.is_below(args.in_z), row.is_below(args.in_y))) as (
                voxels,
                padding,
            ):
                with voxels:
                    address, line = source + (plane * args.in_y + row) * args.in_x * stride, []
                    for offset in offsets[: x_scheme.stride]:
                        self.emit_prefetch(address + stride * (PREFETCH_TILES * x_scheme.stride) + offset)
                    for offset, affine in zip(offsets, affines, strict=True):
                        value = self.multiply_add(self.load(address + offset, self.variant.half), *affine)
                        line.append(self.select_maximum(code.fmul(value, slope), value))
                    store({(z, y, x): value for x, value in self.apply_matrix(x_scheme.input_matrix, line)})
                with padding:
                    store({(z, y, x): self.zero for x in range(x_scheme.point_count)})

    def _quantize_points(self, tile: _Tile) -> None:
        """Scale a tile's points to the limit of int16, and pack each pair of groups into the first."""
        code, point_count = self.code, self.variant.algorithm.point_count
        magnitude = self.reduce_magnitudes(code.load(self.magnitudes))
        self.store(tile.scale, magnitude)
        factor = code.fdiv(self.load_broadcast(self.args.point_limit), magnitude)
        unrolled_count = next(count for count in (4, 3, 5, 1) if point_count % count == 0)
        with (
            self.emit_loop(self.in_groups // 2) as pair,
            self.emit_loop(point_count // unrolled_count) as index,
        ):
            for point in range(1, unrolled_count + 1):
                address = (
                    tile.points
                    + pair * (2 * self.group_stride)
                    + (index * unrolled_count + point) * self.point_stride
                )
                vectors = (
                    code.fmul(self.load(address + offset), factor) for offset in (0, self.group_stride)
                )
                self.store(address, self.pack_int16(*vectors))

    def _multiply_points(self, batch_count: Integer) -> None:
        """Emit one matrix product for each point. It overwrites the previous point, which is still cached."""
        args, loop, variant, vectors = self.args, self.emit_loop, self.variant, range(self.panel_vectors)
        panel_bytes, point_count = self.panel_vectors * self.vector_bytes, variant.algorithm.point_count
        with loop(point_count) as point, loop(args.panel_count) as panel, loop(batch_count) as batch:
            points, panel_index = self.points + point * self.point_stride, point * args.panel_count + panel
            inputs = points + self.point_stride + batch * self.in_groups * self.group_stride
            weights = args.weights + panel_index * args.step_count * panel_bytes
            prefetched = weights + PREFETCH_WEIGHT_BYTES
            prefetch_stride: Integer | int = panel_bytes
            if variant.is_tile_major:  # Each batch prefetches a part of the next panel, at a constant rate.
                prefetch_stride = (batch_count + (panel_bytes - 1)) // batch_count
                prefetched += args.step_count * (batch * prefetch_stride + panel_bytes)
            totals = self._multiply_panel(inputs, weights, prefetched, prefetch_stride)
            products = points + (batch * self.out_groups + panel * self.panel_vectors) * self.group_stride
            for i in vectors:
                values = [row_totals[i] for row_totals in totals]
                if self.products == "int16":
                    scale = self.load(args.weight_scales + panel_index * panel_bytes + i * self.vector_bytes)
                    values = [self.code.fmul(self.convert_int32(value), scale) for value in values]
                for row, value in enumerate(values):
                    self.store(products + (i * self.group_stride + row * variant.vector_stride), value)

    def _multiply_panel(
        self, inputs: Integer, weights: Integer, prefetched: Integer, stride: Integer | int
    ) -> list[list[Value]]:
        """Return the sums for a batch of tiles and a panel of channels. Prefetch `stride` bytes a step."""
        code, variant, vectors = self.code, self.variant, range(self.panel_vectors)
        multiply_add = {
            "float32": self.multiply_add,
            "bfloat16": self.multiply_add_bfloat16,
            "int16": self.multiply_add_int16,
        }[self.products]
        packed_groups = 2 if self.products == "int16" else 1
        vector_steps, panel_bytes = packed_groups * self.group_steps, self.panel_vectors * self.vector_bytes
        totals = [[self.create_variable(self.zero) for _ in vectors] for _ in range(variant.batch_size)]
        cursor = self.create_variable(prefetched.value)
        with self.emit_loop(self.args.step_count // variant.unrolled_steps) as iteration:
            step = iteration * variant.unrolled_steps
            lane = (
                inputs + step // vector_steps * (packed_groups * self.group_stride) + step % vector_steps * 4
            )
            for offset in range(variant.unrolled_steps):
                address = weights + step * panel_bytes + offset * panel_bytes
                factors = [self.load(address + i * self.vector_bytes) for i in vectors]
                for line in range(0, panel_bytes, CACHE_LINE_BYTES):
                    self.emit_prefetch(
                        Integer(code, code.load(cursor)) + line, level=1 + variant.is_tile_major
                    )
                code.store((Integer(code, code.load(cursor)) + stride).value, cursor)
                for row, row_totals in enumerate(totals):
                    value = self.load_broadcast(lane + (row * variant.vector_stride + 4 * offset))
                    for factor, total in zip(factors, row_totals, strict=True):
                        result = multiply_add(value, factor, code.load(total))
                        if self.products == "int16":  # Only one register is free for the products.
                            result = self.emit_barrier(result)
                            value = self.emit_barrier(value) if total is not row_totals[-1] else value
                        code.store(result, total)
        return [[code.load(total) for total in row_totals] for row_totals in totals]

    def _transform_output(self, tile: _Tile, group: Integer) -> None:
        args, code, variant, (z_scheme, y_scheme, x_scheme) = self.args, self.code, self.variant, self.schemes
        points = tile.points + group * self.group_stride
        locate: Callable[..., Integer] = partial(self._locate_point, points)
        for axis, scheme in enumerate(self.schemes[:2]):
            if not np.array_equal(scheme.output_matrix, np.eye(scheme.point_count)):
                self._transform_axis(axis, False, locate, self._store_cell, points + self.group_stride)
                locate = self._locate_cell
        z0, y0, x0 = (index * s.output_count for index, s in zip(tile.position, self.schemes, strict=True))
        item_size, bias = 2 if variant.half else 4, self.load(args.bias + group * self.vector_bytes)
        channel_offset, stride = (
            group * (self.lanes * item_size),
            args.panel_count * (variant.panel_width * item_size),
        )
        scale = self.load(tile.scale) if self.products == "int16" else None
        total, squares = self.create_variable(self.zero), self.create_variable(self.zero)
        with (
            self.emit_loop((args.out_z - z0).clamp(z_scheme.output_count)) as z,
            self.emit_loop((args.out_y - y0).clamp(y_scheme.output_count)) as y,
        ):
            voxel = ((z0 + z) * args.out_y + y0 + y) * args.out_x + x0
            row, ahead = args.target + channel_offset + voxel * stride, PREFETCH_TILES * x_scheme.output_count
            line = [self.load(locate(z, y, x)) for x in range(x_scheme.point_count)]
            for x, value in self.apply_matrix(x_scheme.output_matrix, line):
                with code.if_then((x0 + x).is_below(args.out_x), likely=True):
                    value = code.fadd(value, bias) if scale is None else self.multiply_add(value, scale, bias)
                    if variant.accumulates:
                        value = code.fadd(value, self.load(row + stride * x, variant.half))
                    self.emit_prefetch(row + stride * (x + ahead))
                    self.store(row + stride * x, value, variant.panel_width, variant.half)
                    code.store(code.fadd(code.load(total), value), total)
                    code.store(self.multiply_add(value, value, code.load(squares)), squares)
        for i, variable in enumerate((total, squares)):
            address = self.sums + (group * 2 + i) * self.vector_bytes
            self.store(address, code.fadd(self.load(address), code.load(variable)))


def _locate_element(address: Integer, stride: Any, shape: Sequence[int], index: Sequence[Any]) -> Integer:
    """Return the address of an element in a 3D array. `stride` and each index is an `int` or an `Integer`."""
    for i, count in zip(index, (shape[1] * shape[2], shape[2], 1), strict=True):
        address += i * (stride * count) if isinstance(i, Integer) else stride * (count * i)
    return address
