"""The memory that a kernel writes each output to, and how that becomes a value."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from matfuse.backends.cpu.fused.memory import aligned_empty
from matfuse.ir.facts import FLOAT64, Dtype
from matfuse.loops.fused.emit import accumulates_transposed
from matfuse.loops.fused.phases import Phases
from matfuse.loops.fused.tile_program import Instruction, Opcode, Over, TileProgram
from matfuse.loops.fused.tiling import Tiling
from matfuse.ops.core.arithmetic import ADD
from matfuse.ops.core.array_math import as_scalar
from matfuse.ops.core.reduce import UFUNCS, neutral
from matfuse.ops.core.summation import compensated_sum
from matfuse.ops.core.view import TRANSPOSE
from matfuse.values import Dense, Sparse
from matfuse.values.memory import require_dense

Arrays = tuple[Any, ...]


class Result:
    is_ready = False  # whether the array that a single chunk fills is the value, with nothing to finish

    def allocate(self, inputs: Sequence[Any], tiling: Tiling, products: int) -> Arrays:
        """The kernel's arguments for this output. A product has `products` partial totals."""
        raise NotImplementedError

    def allocator(self, tiling: Tiling) -> Callable[[], Any]:
        """What quickly makes the one array of a small, dense output of a single chunk."""
        blank: Dense = self.allocate((), tiling, 1)[0]
        return blank.copy

    def finish(self, inputs: Sequence[Any], tiling: Tiling, arrays: Arrays) -> Any:
        return arrays[0]


class DenseRows(Result):
    is_ready = True

    def __init__(self, shape: tuple[int, ...], dtype: Dtype) -> None:
        self.shape, self.dtype = shape, dtype

    def allocate(self, inputs: Sequence[Any], tiling: Tiling, products: int) -> Arrays:
        require_dense(*self.shape, dtype=self.dtype)
        return (np.empty(self.shape, self.dtype),)

    def allocator(self, tiling: Tiling) -> Callable[[], Any]:
        return partial(np.empty, self.shape, self.dtype)


class SamePattern(Result):
    """New values for the cells of a sparse input."""

    def __init__(self, position: int, dtype: Dtype) -> None:
        self.position, self.dtype = position, dtype

    def allocate(self, inputs: Sequence[Any], tiling: Tiling, products: int) -> Arrays:
        return (np.empty(inputs[self.position].nnz, self.dtype),)

    def finish(self, inputs: Sequence[Any], tiling: Tiling, arrays: Arrays) -> Any:
        return inputs[self.position].with_data(arrays[0], self.dtype)


class MergedRows(Result):
    """Each chunk writes where it would start if no cells coincided; the gaps are closed afterwards."""

    def __init__(self, positions: Sequence[int], dtype: Dtype) -> None:
        self.positions, self.dtype = positions, dtype

    def allocate(self, inputs: Sequence[Any], tiling: Tiling, products: int) -> Arrays:
        starts = self._starts(inputs, tiling)
        return (
            np.empty(starts[-1], self.dtype),
            np.empty(starts[-1], np.int32),
            np.empty(tiling.bounds[-1], np.int32),
            starts,
        )

    def finish(self, inputs: Sequence[Any], tiling: Tiling, arrays: Arrays) -> Any:
        data, columns, lengths, ends = arrays
        filled = 0
        for start, end in zip(self._starts(inputs, tiling)[:-1].tolist(), ends.tolist()):
            for array in (data, columns):
                array[filled : filled + end - start] = array[start:end]
            filled += end - start
        for array in (data, columns):
            array.resize(filled, refcheck=False)
        indptr = np.concatenate([[0], np.cumsum(lengths)])
        return Sparse(inputs[self.positions[0]].shape, indptr, columns, data, self.dtype)

    def _starts(self, inputs: Sequence[Any], tiling: Tiling) -> Any:
        return sum(inputs[position].indptr[tiling.bounds].astype(np.int64) for position in self.positions)


class Folded(Result):
    """A fold over all cells or over the rows: one partial result for each chunk, combined in order."""

    def __init__(self, fold: Instruction, shape: tuple[int, ...]) -> None:
        self.op, self.dtype, self.is_scalar, self.shape = fold.op, fold.dtype, fold.over is Over.ALL, shape
        self.width, self.is_compensated = math.prod(shape), fold.op is ADD and fold.dtype.kind == "f"

    def allocate(self, inputs: Sequence[Any], tiling: Tiling, products: int) -> Arrays:
        chunks = len(tiling.bounds) - 1
        if self.is_compensated:
            return (np.zeros((2 * chunks, self.width), self.dtype),)
        return (np.full((chunks, self.width), neutral(self.op, self.dtype), self.dtype),)

    def finish(self, inputs: Sequence[Any], tiling: Tiling, arrays: Arrays) -> Any:
        parts = arrays[0]
        if not self.is_compensated:
            total = parts if len(parts) == 1 else UFUNCS[self.op].reduce(parts, 0, self.dtype)
        elif self.is_scalar and len(parts) == 2 and self.dtype is FLOAT64:
            (high,), (error,) = parts.tolist()
            return high + error if math.isfinite(error) else high
        elif self.is_scalar and self.dtype is FLOAT64 and math.isfinite(np.vdot(parts, parts)):
            return math.fsum(parts.ravel().tolist())
        elif len(parts) == 2 and self.dtype is FLOAT64 and math.isfinite(np.vdot(parts, parts)):
            total = parts[:1] + parts[1:]  # the test is quicker than `errstate`, and leaves nothing to ignore
        else:
            parts = parts.astype(FLOAT64, copy=False)
            errors = parts[1::2]
            errors[~np.isfinite(errors)] = 0  # an infinite term makes the error NaN
            with np.errstate(all="ignore"):
                sums = parts[0] if len(parts) == 2 else compensated_sum(parts[::2], 0)
                total = (sums + errors.sum(0)).astype(self.dtype, copy=False)
        if self.is_scalar:
            return as_scalar(total)
        return total if total.shape == self.shape else total.reshape(self.shape)


class Accumulated(Result):
    """A product summed over all rows."""

    def __init__(self, shape: tuple[int, ...], dtype: Dtype, transposed: bool, symmetric: bool) -> None:
        self.dtype, self.symmetric = dtype, symmetric
        self.transposed = transposed and 1 not in shape  # a vector's cells lie alike either way
        self.shape = shape[::-1] if self.transposed else shape
        self.is_ready = not (self.transposed or symmetric)

    def allocate(self, inputs: Sequence[Any], tiling: Tiling, products: int) -> Arrays:
        if products == 1:
            return (np.zeros(self.shape, self.dtype),)
        totals = aligned_empty(products, *self.shape, dtype=self.dtype)
        totals.fill(0)
        return (totals,)

    def allocator(self, tiling: Tiling) -> Callable[[], Any]:
        return partial(np.zeros, self.shape, self.dtype)

    def finish(self, inputs: Sequence[Any], tiling: Tiling, arrays: Arrays) -> Any:
        total = arrays[0]
        if total.ndim == 3:
            with np.errstate(all="ignore"):
                total = np.add.reduce(total, 0, self.dtype)
        if self.symmetric:
            return np.where(np.tri(len(total), dtype=bool), total.T, total).copy()
        return TRANSPOSE(total) if self.transposed else total


def result_for(phases: Phases, at: int, shape: tuple[int, ...], widths: Sequence[int | None]) -> Result:
    instruction = phases.program[at]
    if instruction.opcode is Opcode.ACCUMULATE:
        return Accumulated(
            shape, instruction.dtype, accumulates_transposed(phases, at, widths), instruction.upper
        )
    if phases.is_total(at):
        return Folded(instruction, shape)
    if instruction.space.pattern is None:
        return DenseRows(shape, instruction.dtype)
    positions = _inputs_of(phases.program, instruction.space.pattern)
    return (
        MergedRows(positions, instruction.dtype)
        if len(positions) > 1
        else SamePattern(positions[0], instruction.dtype)
    )


def _inputs_of(program: TileProgram, pattern: int) -> list[int]:
    if program[pattern].opcode is Opcode.PATTERN:
        return [program[pattern].place]
    return [each for side in program[pattern].arguments for each in _inputs_of(program, side)]
