"""The concatenation: tensors joined along one axis."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from matfuse.ir import Facts, IndexMaps, Kind, Node, NodeBuilder, Routine
from matfuse.ir.facts import Size, combine_sizes, constant_size
from matfuse.ir.index_maps import word
from matfuse.ops.checks import sized
from matfuse.ops.core.primitive import Primitive
from matfuse.ops.core.scalars import LARGEST_INT
from matfuse.ops.signature import Parameter, describe, facts_of
from matfuse.support.errors import KindError, LimitError, ShapeError
from matfuse.values import Dense, Sparse, Tensor, as_dense, as_sparse
from matfuse.values.memory import require_dense

FEWEST_CELLS_FOR_THREADS = 1 << 22
LEAST_TIMES_LONGER = 4  # than what is added, for a tensor to grow in place: threads copy more at once faster
DOWN, ACROSS = 0, 1


def _nanoseconds(result: Facts, *parts: Facts) -> float:
    return 15 if result.sparse else 3 * (result.cells >= FEWEST_CELLS_FOR_THREADS)


class Concat(Primitive):
    """The parts have one dtype, and the same sizes but along `axis`."""

    parameters = (Parameter.of("X", Tensor), Parameter.of("more", Tensor, repeats=True))
    routine = Routine("copying.concat", _nanoseconds, 1 << 12, takes_strides=True)
    distributed, encoder = "rectangles.bind", "concat"

    def __init__(self, axis: int) -> None:
        self.axis, self.name = axis, f"concat[{axis}]"

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        if any(part.kind is Kind.UNKNOWN for part in inputs):
            return Facts.matrix(sparse=None)
        return self._joined(inputs)

    def index_maps(self, result: Facts, *inputs: Facts) -> IndexMaps:
        letters = word(result.rank, whole=[self.axis])
        return IndexMaps((letters,) * len(inputs), letters)

    def expand(self, build: NodeBuilder, *inputs: Node) -> Node | None:
        filled = [part for part in inputs if part.shape[self.axis]]
        return filled[0] if len(filled) == 1 else None

    def reference(self, *values: Any) -> Tensor:
        self.check_kinds([facts_of(value) for value in values])
        return self.compute(*values)

    def bind(self, *inputs: Facts) -> Callable[..., Tensor]:
        return self.compute if all(part.is_tensor for part in inputs) else self.reference

    def bind_in_place(self) -> Callable[..., Tensor]:
        return self._append

    def gains_in_place(self, *inputs: Facts) -> bool:
        """Whether the other parts are the lesser, and come after all of a dense first one in memory."""
        if not all(part.is_tensor and not part.is_opaque for part in inputs):
            return True
        first, *more = inputs
        is_prefix = not first.sparse and math.prod(first.shape[: self.axis]) == 1
        return is_prefix and sum(part.cells for part in more) * LEAST_TIMES_LONGER <= first.cells

    def _append(self, first: Dense, *more: Any) -> Tensor:
        """Lengthen `first`. The allocator extends a large block or remaps its pages, and seldom copies it."""
        parts = [facts_of(part) for part in (first, *more)]
        result = self.facts(*parts)
        is_resizable = first.flags.c_contiguous and not weakref.getweakrefcount(first)  # NumPy's terms
        if result.sparse or not (more and is_resizable and self.gains_in_place(*parts)):
            return self.compute(first, *more)
        require_dense(*result.shape, dtype=result.dtype)
        end = (*[slice(None)] * self.axis, slice(first.shape[self.axis], None))
        added = [as_dense(part) for part in more]
        first.resize(result.shape, refcheck=False)
        np.concatenate(added, self.axis, out=first[end])
        return first

    def compute(self, *parts: Tensor) -> Tensor:
        result = self._joined([facts_of(part) for part in parts])
        if result.sparse:
            stack = _stack_down if self.axis == DOWN else _stack_across
            return stack([as_sparse(part) for part in parts], (result.shape[0], result.shape[1]))
        require_dense(*result.shape, dtype=result.dtype)
        joined = np.empty(result.shape, result.dtype)
        return np.concatenate([as_dense(part) for part in parts], self.axis, out=joined)

    def _joined(self, parts: Sequence[Facts]) -> Facts:
        first = parts[0]
        for part in parts:
            if part.dtype != first.dtype or part.rank != first.rank:
                raise KindError(f"cannot `{self.name}` {describe(first)} and {describe(part)}")
        sizes = [
            self._total(parts) if axis == self.axis else self._shared(parts, axis)
            for axis in range(first.rank)
        ]
        if all(part.sparse is False for part in parts):
            return Facts.tensor(tuple(sizes), first.dtype)
        is_known = not any(part.is_opaque for part in parts)
        return sized(
            constant_size(sizes[0]),
            constant_size(sizes[1]),
            sum(part.stored for part in parts) if is_known else None,
            first.dtype,
        )

    def _shared(self, parts: Sequence[Facts], axis: int) -> Size:
        by_size = {part.sizes[axis]: part for part in parts if isinstance(part.sizes[axis], int)}
        if len(by_size) > 1:
            a, b, *_ = by_size.values()
            raise ShapeError(
                f"cannot `{self.name}` a {a.size_text} matrix and a {b.size_text} matrix",
                label=f"their {'rows' if axis == DOWN else 'columns'} must be as many"
                if a.is_matrix
                else None,
            )
        return next(iter(by_size), parts[0].sizes[axis])

    def _total(self, parts: Sequence[Facts]) -> Size:
        sizes = [part.sizes[self.axis] for part in parts]
        constants = [size for size in sizes if isinstance(size, int)]
        if len(constants) < len(sizes):
            return reduce(partial(combine_sizes, add), sizes)
        if (total := sum(constants)) > LARGEST_INT:
            raise LimitError(
                f"a matrix has fewer than 2^63 rows and columns, and `{self.name}` would give {total}"
            )
        return total


def join(parts: Sequence[Tensor], axis: int) -> Tensor:
    return (RBIND, CBIND)[axis].compute(*parts)


def _stack_down(parts: Sequence[Sparse], shape: tuple[int, int]) -> Sparse:
    indptr = np.cumsum(np.concatenate([[0], *[np.diff(part.indptr) for part in parts]]))
    indices = np.concatenate([part.indices for part in parts])
    return Sparse(shape, indptr, indices, np.concatenate([part.data for part in parts]), parts[0].dtype)


def _stack_across(parts: Sequence[Sparse], shape: tuple[int, int]) -> Sparse:
    indptr, dtype = np.zeros(shape[0] + 1, np.int64), parts[0].dtype
    for part in parts:
        indptr += part.indptr
    joined = Sparse(shape, indptr, np.zeros(indptr[-1], np.int32), np.empty(indptr[-1], dtype), dtype)
    next_free, first_column = indptr[:-1].copy(), 0
    for part in parts:
        counts = np.diff(part.indptr)
        places = np.repeat(next_free - part.indptr[:-1], counts)
        places += np.arange(part.nnz)
        joined.indices[places] = part.indices.astype(joined.indices.dtype, copy=False) + first_column
        joined.data[places] = part.data
        next_free += counts
        first_column += part.shape[1]
    return joined


CBIND: Concat = Concat(ACROSS).called("cbind", "Matrices with equally many rows, side by side.")
RBIND: Concat = Concat(DOWN).called("rbind", "Matrices with equally many columns, one below another.")
