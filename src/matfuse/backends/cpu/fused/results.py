"""The memory that a kernel writes each output to, and how that becomes a value."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from matfuse.backends.cpu.fused.emit import accumulates_transposed
from matfuse.backends.cpu.fused.memory import aligned_empty
from matfuse.backends.cpu.fused.phases import Phases
from matfuse.backends.cpu.fused.tiling import Tiling
from matfuse.ir.facts import FLOAT64
from matfuse.ops.core.arithmetic import ADD, MINIMUM
from matfuse.ops.core.reduce import Axis, Reduce, neutral
from matfuse.ops.core.summation import compensated_sum
from matfuse.ops.core.view import TRANSPOSE
from matfuse.plan.recipe import Do, Recipe
from matfuse.values import Dense, Sparse, Value
from matfuse.values.memory import require_dense

Arrays = tuple[Any, ...]


class Result:
    def allocate(self, inputs: Sequence[Value], tiling: Tiling, products: int) -> Arrays:
        """The kernel's arguments for this output. A product has `products` partial totals."""
        raise NotImplementedError

    def finish(self, inputs: Sequence[Value], tiling: Tiling, arrays: Arrays) -> Value:
        return arrays[0]


class DenseRows(Result):
    def __init__(self, shape: tuple[int, int]) -> None:
        self.shape = shape

    def allocate(self, inputs: Sequence[Value], tiling: Tiling, products: int) -> Arrays:
        require_dense(*self.shape)
        return (np.empty(self.shape),)


class SamePattern(Result):
    """New values for the cells of a sparse input."""

    def __init__(self, position: int) -> None:
        self.position = position

    def allocate(self, inputs: Sequence[Value], tiling: Tiling, products: int) -> Arrays:
        return (np.empty(inputs[self.position].nnz),)

    def finish(self, inputs: Sequence[Value], tiling: Tiling, arrays: Arrays) -> Value:
        return inputs[self.position].with_data(arrays[0])


class MergedRows(Result):
    """Each chunk writes where it would start if no cells coincided; the gaps are closed afterwards."""

    def __init__(self, positions: Sequence[int]) -> None:
        self.positions = positions

    def allocate(self, inputs: Sequence[Value], tiling: Tiling, products: int) -> Arrays:
        starts = self._starts(inputs, tiling)
        return (
            np.empty(starts[-1]),
            np.empty(starts[-1], np.int32),
            np.empty(tiling.bounds[-1], np.int32),
            starts,
        )

    def finish(self, inputs: Sequence[Value], tiling: Tiling, arrays: Arrays) -> Value:
        data, columns, lengths, ends = arrays
        filled = 0
        for start, end in zip(self._starts(inputs, tiling)[:-1].tolist(), ends.tolist()):
            for array in (data, columns):
                array[filled : filled + end - start] = array[start:end]
            filled += end - start
        for array in (data, columns):
            array.resize(filled, refcheck=False)
        indptr = np.concatenate([[0], np.cumsum(lengths)])
        return Sparse(inputs[self.positions[0]].shape, indptr, columns, data)

    def _starts(self, inputs: Sequence[Value], tiling: Tiling) -> Any:
        return sum(inputs[position].indptr[tiling.bounds].astype(np.int64) for position in self.positions)


class Folded(Result):
    """A full or column aggregate: one partial result for each chunk, combined in order."""

    def __init__(self, op: Reduce, width: int) -> None:
        self.op, self.width = op, width

    def allocate(self, inputs: Sequence[Value], tiling: Tiling, products: int) -> Arrays:
        chunks = len(tiling.bounds) - 1
        if self.op.fold is ADD:
            return (np.zeros((2 * chunks, self.width)),)
        return (np.full((chunks, self.width), neutral(self.op.fold, FLOAT64)),)

    def finish(self, inputs: Sequence[Value], tiling: Tiling, arrays: Arrays) -> Value:
        parts: Dense = arrays[0]
        if self.op.fold is not ADD:
            total = (np.minimum if self.op.fold is MINIMUM else np.maximum).reduce(parts, 0, keepdims=True)
        elif parts.size == 2 and self.op.axis is Axis.ALL:
            high, error = parts.item(0), parts.item(1)
            return high + error if math.isfinite(error) else high
        else:
            errors = parts[1::2]
            errors[~np.isfinite(errors)] = 0  # an infinite term makes the error NaN
            sums = parts[0] if len(parts) == 2 else compensated_sum(parts[::2], 0)
            total = sums + errors.sum(0, keepdims=True)
        return total.item() if self.op.axis is Axis.ALL else total


class Accumulated(Result):
    """A product summed over all rows."""

    def __init__(self, shape: tuple[int, int], transposed: bool, symmetric: bool) -> None:
        self.symmetric = symmetric
        self.shape, self.transposed = shape[::-1] if transposed else shape, transposed

    def allocate(self, inputs: Sequence[Value], tiling: Tiling, products: int) -> Arrays:
        if products == 1:
            return (np.zeros(self.shape),)
        totals = aligned_empty(products, *self.shape)
        totals.fill(0)
        return (totals,)

    def finish(self, inputs: Sequence[Value], tiling: Tiling, arrays: Arrays) -> Value:
        total = arrays[0]
        if total.ndim == 3:
            with np.errstate(all="ignore"):
                total = np.add.reduce(total, 0)
        if self.symmetric:
            return np.where(np.tri(len(total), dtype=bool), total.T, total).copy()
        return TRANSPOSE(total) if self.transposed else total


def result_for(phases: Phases, at: int, shape: tuple[int, int], widths: Sequence[int | None]) -> Result:
    do, space, _, detail = phases.recipe[at]
    if do is Do.ACCUMULATE:
        return Accumulated(shape, accumulates_transposed(phases, at, widths), symmetric=detail)
    if phases.is_total(at):
        return Folded(detail, shape[1])
    if space.pattern is None:
        return DenseRows(shape)
    positions = _inputs_of(phases.recipe, space.pattern)
    return MergedRows(positions) if len(positions) > 1 else SamePattern(*positions)


def _inputs_of(recipe: Recipe, pattern: int) -> list[int]:
    do, _, sides, position = recipe[pattern]
    return [position] if do is Do.PATTERN else [each for side in sides for each in _inputs_of(recipe, side)]
