"""A wrapper of llvmlite's IR builder with structured loops, integer operators and vector operations."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

Value = Any
"""An `ir.Value`. llvmlite has no type annotations."""
INT64, INT32, INT16, FLOAT = ir.IntType(64), ir.IntType(32), ir.IntType(16), ir.FloatType()


class _BfloatType(ir.HalfType):
    """LLVM's `bfloat` type, for which llvmlite has no class."""

    def __str__(self) -> str:
        return "bfloat"


BFLOAT_VECTOR, BFLOAT_PAIRS = (ir.VectorType(object.__new__(_BfloatType), n) for n in (16, 32))


class Integer:
    """A 64-bit integer or address in the generated code."""

    def __init__(self, code: ir.IRBuilder, value: ir.Value) -> None:
        self.code, self.value = code, value

    def _apply(self, operation: Callable[..., ir.Value], other: "Integer | int") -> "Integer":
        return Integer(self.code, operation(self.value, _to_value(other)))

    def __add__(self, other: "Integer | int") -> "Integer":
        return self._apply(self.code.add, other)

    def __sub__(self, other: "Integer | int") -> "Integer":
        return self._apply(self.code.sub, other)

    def __mul__(self, other: "Integer | int") -> "Integer":
        return self._apply(self.code.mul, other)

    def __floordiv__(self, other: "Integer | int") -> "Integer":
        return self._apply(self.code.udiv, other)

    def __mod__(self, other: "Integer | int") -> "Integer":
        return self._apply(self.code.urem, other)

    def divide_ceil(self, divisor: "Integer | int") -> "Integer":
        """Divide by `divisor`, rounding up.

        Args:
            divisor: A positive integer.

        Returns:
            The quotient.
        """
        return (self + (divisor - 1)) // divisor

    def is_below(self, limit: "Integer | int") -> ir.Value:
        """Emit an unsigned comparison.

        Args:
            limit: The exclusive upper bound.

        Returns:
            The condition `0 <= self < limit`.
        """
        return self.code.icmp_unsigned("<", self.value, _to_value(limit))

    def clamp(self, limit: "Integer | int") -> "Integer":
        """Clamp this integer to `limit`.

        Args:
            limit: The inclusive upper bound.

        Returns:
            The unsigned minimum of both.
        """
        return Integer(self.code, self.code.select(self.is_below(limit), self.value, _to_value(limit)))

    def clamp_index(self, size: "Integer") -> "Integer":
        """Return the index from 0 to `size - 1` that is nearest to this signed integer."""
        is_negative = self.code.icmp_signed("<", self.value, INT64(0))
        return Integer(self.code, self.code.select(is_negative, INT64(0), self.clamp(size - 1).value))


def _to_value(integer: Integer | int) -> ir.Value:
    return integer.value if isinstance(integer, Integer) else INT64(integer)


def _find_symmetric_pairs(rows: np.ndarray) -> list[tuple[int, int]]:
    """Return the adjacent rows that have more than two non-zero values, of which only some signs differ."""
    return [
        (index, index + 1)
        for index, (a, b) in enumerate(itertools.pairwise(rows))
        if np.array_equal(abs(a), abs(b)) and np.count_nonzero(a) > 2 and (a + b).any() and (a - b).any()
    ]


class Builder:
    """Builds the function "kernel", whose only parameter is the address of an array of 64-bit integers.

    Args:
        lanes: The number of floats in a vector.
    """

    def __init__(self, lanes: int) -> None:
        self.lanes, self.vector_bytes = lanes, 4 * lanes
        self.vector, self.half_vector = ir.VectorType(FLOAT, lanes), ir.VectorType(ir.HalfType(), lanes)
        self.int32_vector, self.int16_vector = ir.VectorType(INT32, lanes), ir.VectorType(INT16, 2 * lanes)
        self.module = ir.Module()
        self.function = ir.Function(self.module, ir.FunctionType(ir.VoidType(), [INT64]), "kernel")
        self.entry = ir.IRBuilder(self.function.append_basic_block())
        self.code = ir.IRBuilder(self.function.append_basic_block())
        self.argument_address = Integer(self.code, self.function.args[0])
        self.zero = self.vector(None)

    def create_constant(self, value: float) -> ir.Value:
        """Return a float32 vector with `value` in every lane."""
        return self.vector([float(value)] * self.lanes)

    def create_variable(self, initial_value: ir.Value) -> ir.Value:
        """Allocate a stack variable.

        Args:
            initial_value: The value to store, which also determines the type.

        Returns:
            The pointer to the variable.
        """
        pointer = self.entry.alloca(initial_value.type)
        self.code.store(initial_value, pointer)
        return pointer

    @contextmanager
    def emit_loop(self, count: Integer | int) -> Iterator[Integer]:
        """Emit a loop around the code that the `with` block emits.

        Args:
            count: The number of iterations, which must be at least 1.

        Yields:
            The loop index.
        """
        counter = self.create_variable(INT64(0))
        body, end = self.function.append_basic_block(), self.function.append_basic_block()
        self.code.branch(body)
        self.code.position_at_end(body)
        index = Integer(self.code, self.code.load(counter))
        yield index
        self.code.store((index + 1).value, counter)
        self.code.cbranch((index + 1).is_below(count), body, end)
        self.code.position_at_end(end)

    @contextmanager
    def emit_shared_loop(self, counter: Integer, count: Integer) -> Iterator[Integer]:
        """Emit a loop whose iterations are distributed among threads.

        Args:
            counter: The address of the shared atomic 64-bit counter.
            count: The total number of iterations.

        Yields:
            The loop index.
        """
        header, body, end = (self.function.append_basic_block() for _ in range(3))
        self.code.branch(header)
        self.code.position_at_end(header)
        index = self.code.atomic_rmw("add", self._to_pointer(counter, INT64), INT64(1), "monotonic")
        self.code.cbranch(Integer(self.code, index).is_below(count), body, end)
        self.code.position_at_end(body)
        yield Integer(self.code, index)
        self.code.branch(header)
        self.code.position_at_end(end)

    def _to_pointer(self, address: Integer, value_type: ir.Type) -> ir.Value:
        return self.code.inttoptr(address.value, value_type.as_pointer())

    def load_integer(self, address: Integer) -> Integer:
        """Load a 64-bit integer.

        Args:
            address: The byte address.

        Returns:
            The loaded integer.
        """
        return Integer(self.code, self.code.load(self._to_pointer(address, INT64)))

    def load(self, address: Integer, half: bool = False) -> ir.Value:
        """Load a vector.

        Args:
            address: The byte address.
            half: Whether to convert from float16.

        Returns:
            The float32 vector.
        """
        vector = self.code.load(self._to_pointer(address, self.half_vector if half else self.vector), align=2)
        return self.code.fpext(vector, self.vector) if half else vector

    def load_broadcast(self, address: Integer) -> ir.Value:
        """Load the float at `address` into every lane.

        Args:
            address: The byte address.

        Returns:
            The float32 vector.
        """
        value = self.code.load(self._to_pointer(address, FLOAT))
        vector = self.code.insert_element(self.zero, value, INT32(0))
        return self.code.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(INT32, self.lanes), None))

    def store(self, address: Integer, vector: ir.Value, lanes: int = 0, half: bool = False) -> None:
        """Store a vector.

        Args:
            address: The byte address.
            vector: A float32 vector.
            lanes: The number of leading lanes to store, or 0 for all.
            half: Whether to store float16.
        """
        vector = self.code.fptrunc(vector, self.half_vector) if half else vector
        if 0 < lanes < self.lanes:
            vector = self.code.shuffle_vector(vector, vector, ir.VectorType(INT32, lanes)(list(range(lanes))))
        self.code.store(vector, self._to_pointer(address, vector.type), align=2)

    def emit_prefetch(self, address: Integer, level: int = 1) -> None:
        """Prefetch the cache line at `address`.

        Args:
            address: The byte address.
            level: The cache level that receives the line.
        """
        pointer = self._to_pointer(address, FLOAT)
        self._call_intrinsic("llvm.prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(4 - level), INT32(1))

    def multiply_add(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        """Emit a fused multiply-add of float32 vectors.

        Args:
            a: The first factor.
            b: The second factor.
            c: The addend.

        Returns:
            The vector `a * b + c`.
        """
        return self._call_intrinsic(f"llvm.fma.v{self.lanes}f32", self.vector, a, b, c)

    def to_bfloat16(self, vector: ir.Value) -> ir.Value:
        """Round a float32 vector to bfloat16.

        Args:
            vector: The float32 vector.

        Returns:
            The bfloat16 vector.
        """
        return self._call_intrinsic("llvm.x86.avx512bf16.cvtneps2bf16.512", BFLOAT_VECTOR, vector)

    def multiply_add_bfloat16(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        """Emit a bfloat16 dot product with accumulation.

        Args:
            a: A vector with a pair of bfloat16 numbers in each lane.
            b: Another such vector.
            c: The float32 accumulator.

        Returns:
            `c` plus the dot product of the pairs in each lane.
        """
        pairs = (self.code.bitcast(vector, BFLOAT_PAIRS) for vector in (a, b))
        return self._call_intrinsic("llvm.x86.avx512bf16.dpbf16ps.512", self.vector, c, *pairs)

    def pack_int16(self, a: ir.Value, b: ir.Value) -> ir.Value:
        """Round two AVX2 vectors to int16.

        Args:
            a: A float32 vector.
            b: Another.

        Returns:
            The bits of `a[:4]`, `b[:4]`, `a[4:]` and `b[4:]`, in this order.
        """
        integers = (self._call_intrinsic("llvm.x86.avx.cvt.ps2dq.256", self.int32_vector, v) for v in (a, b))
        return self._call_intrinsic("llvm.x86.avx2.packssdw", self.int16_vector, *integers)

    def multiply_add_int16(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        """Emit an int16 dot product with accumulation. All vectors are typed as float32.

        Args:
            a: An AVX2 vector with a pair of int16 numbers in each lane.
            b: Another such vector.
            c: The int32 accumulator.

        Returns:
            `c` plus the dot product of the pairs in each lane.
        """
        code, pairs = self.code, (self.code.bitcast(vector, self.int16_vector) for vector in (a, b))
        products = self._call_intrinsic("llvm.x86.avx2.pmadd.wd", self.int32_vector, *pairs)
        return code.bitcast(code.add(code.bitcast(c, self.int32_vector), products), self.vector)

    def emit_barrier(self, vector: ir.Value) -> ir.Value:
        """Return `vector` through empty assembly, across which LLVM cannot move or reassociate its uses."""
        return self.code.asm(
            ir.FunctionType(self.vector, [self.vector]), "", "=x,0", [vector], side_effect=True
        )

    def convert_int32(self, vector: ir.Value) -> ir.Value:
        """Convert a result of `multiply_add_int16` to float32."""
        return self.code.sitofp(self.code.bitcast(vector, self.int32_vector), self.vector)

    def select_magnitude(self, vectors: Sequence[ir.Value]) -> ir.Value:
        """Return the element-wise maximum of the absolute values of `vectors`, or NaN where one is NaN."""
        code, mask = self.code, self.int32_vector([2**31 - 1] * self.lanes)
        maximum, *others = (code.and_(code.bitcast(vector, self.int32_vector), mask) for vector in vectors)
        for other in others:
            maximum = code.select(code.icmp_signed(">", maximum, other), maximum, other)
        return code.bitcast(maximum, self.vector)

    def reduce_magnitudes(self, vector: ir.Value) -> ir.Value:
        """Return the largest absolute value of `vector` in every lane."""
        for bit in range(self.lanes.bit_length() - 1):
            order = self.int32_vector([lane ^ (1 << bit) for lane in range(self.lanes)])
            vector = self.select_magnitude([vector, self.code.shuffle_vector(vector, vector, order)])
        return vector

    def select_maximum(self, a: ir.Value, b: ir.Value) -> ir.Value:
        """Return the element-wise maximum of `a` and `b`.

        Args:
            a: The first vector.
            b: The second vector.

        Returns:
            The maximum, which is `b` where either is NaN.
        """
        return self.code.select(self.code.fcmp_ordered(">", a, b), a, b)

    def sum_weighted(self, factors: Iterable[float], vectors: Sequence[ir.Value]) -> ir.Value:
        """Emit a weighted sum, without multiplying by 0, 1 or -1.

        Args:
            factors: One constant per vector. At least one must be non-zero.
            vectors: The float32 vectors.

        Returns:
            The sum of `vectors` times `factors`.
        """
        terms = sorted(((f, v) for f, v in zip(factors, vectors, strict=True) if f), key=lambda t: t[0] != 1)
        factor, total = terms.pop(0)
        total = total if factor == 1 else self.code.fmul(total, self.create_constant(factor))
        for factor, vector in terms:
            if abs(factor) == 1:
                total = (self.code.fadd if factor > 0 else self.code.fsub)(total, vector)
            else:
                total = self.multiply_add(vector, self.create_constant(factor), total)
        return total

    def apply_matrix(self, matrix: np.ndarray, vectors: Sequence[ir.Value]) -> Iterator[tuple[int, ir.Value]]:
        """Emit a product with a constant matrix. Rows or columns that differ only in signs share their sums.

        Args:
            matrix: The constants, with one column per vector.
            vectors: The float32 vectors.

        Yields:
            The index and the value of each row of the product.
        """
        matrix, vectors = matrix.astype(float), list(vectors)
        for a, b in _find_symmetric_pairs(matrix.T):
            vectors[a], vectors[b] = (
                self.code.fadd(vectors[a], vectors[b]),
                self.code.fsub(vectors[a], vectors[b]),
            )
            matrix[:, a], matrix[:, b] = (matrix[:, a] + matrix[:, b]) / 2, (matrix[:, a] - matrix[:, b]) / 2
        pairs = _find_symmetric_pairs(matrix)
        for row in sorted(set(range(len(matrix))).difference(*pairs)):
            yield row, self.sum_weighted(matrix[row], vectors)
        for a, b in pairs:
            even, odd = (matrix[a] + matrix[b]) / 2, (matrix[a] - matrix[b]) / 2
            factor = odd[odd != 0][-1]
            parts = [self.sum_weighted(even, vectors), self.sum_weighted(odd / factor, vectors)]
            yield a, self.sum_weighted([1, factor], parts)
            yield b, self.sum_weighted([1, -factor], parts)

    def _call_intrinsic(self, name: str, return_type: ir.Type, *arguments: ir.Value) -> ir.Value:
        signature = ir.FunctionType(return_type, [argument.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return self.code.call(function, arguments)

    def finalize_module(self) -> str:
        """Terminate the function, and return the IR of its module."""
        self.entry.branch(self.function.blocks[1])
        self.code.ret_void()
        return str(self.module)
