"""Joining matrices side by side, or one below another."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from matfuse.ir import Builder, Facts, Node, Routine
from matfuse.ops.checks import sized
from matfuse.ops.core.scalars import LARGEST_INT
from matfuse.ops.definition import operator
from matfuse.ops.library.lists import APPEND
from matfuse.ops.signature import describe, facts_of
from matfuse.support.errors import ArgumentError, LimitError, ShapeError
from matfuse.values import Matrix, Scalar, Sparse, Value, as_dense, as_sparse
from matfuse.values.lists import DmlList
from matfuse.values.memory import require_dense
from matfuse.values.text import format_scalar

FEWEST_CELLS_FOR_THREADS = 1 << 22
DOWN, ACROSS = 0, 1
NAMES = {DOWN: "rbind", ACROSS: "cbind"}


def _joined_facts(axis: int, *parts: Facts) -> Facts:
    sizes = [(part.rows, part.cols) for part in parts]
    shared = {size[1 - axis]: part for size, part in zip(sizes, parts) if size[1 - axis] is not None}
    if len(shared) > 1:
        a, b = list(shared.values())[:2]
        raise ShapeError(
            f"cannot `{NAMES[axis]}` a {a.size_text} matrix and a {b.size_text} matrix",
            label=f"their {'rows' if axis == ACROSS else 'columns'} must be as many",
        )
    lengths = [length for size in sizes if (length := size[axis]) is not None]
    total, common = sum(lengths) if len(lengths) == len(parts) else None, next(iter(shared), None)
    if total is not None and total > LARGEST_INT:
        raise LimitError(
            f"a matrix has fewer than 2^63 rows and columns, and `{NAMES[axis]}` would give {total}"
        )
    rows, cols = (total, common) if axis == DOWN else (common, total)
    if all(part.sparse is False for part in parts):
        return Facts.matrix(rows, cols)
    is_known = not any(part.is_opaque for part in parts)
    return sized(rows, cols, sum(part.stored for part in parts) if is_known else None)


def _without_empty_parts(axis: int, build: Builder, *parts: Node) -> Node | None:
    filled = [part for part in parts if part.shape[axis]]
    return filled[0] if len(filled) == 1 else None


def _nanoseconds(result: Facts, *parts: Facts) -> float:
    return 15 if result.sparse else 3 * (result.cells >= FEWEST_CELLS_FOR_THREADS)


def join(parts: Sequence[Matrix], axis: int) -> Matrix:
    result = _joined_facts(axis, *map(facts_of, parts))
    if result.sparse:
        stack = _stack_down if axis == DOWN else _stack_across
        return stack([as_sparse(part) for part in parts], result.shape)
    require_dense(*result.shape)
    return np.concatenate([as_dense(part) for part in parts], axis, out=np.empty(result.shape))


def _stack_down(parts: Sequence[Sparse], shape: tuple[int, int]) -> Sparse:
    indptr = np.cumsum(np.concatenate([[0], *[np.diff(part.indptr) for part in parts]]))
    indices = np.concatenate([part.indices for part in parts])
    return Sparse(shape, indptr, indices, np.concatenate([part.data for part in parts]))


def _stack_across(parts: Sequence[Sparse], shape: tuple[int, int]) -> Sparse:
    indptr = np.zeros(shape[0] + 1, np.int64)
    for part in parts:
        indptr += part.indptr
    joined = Sparse(shape, indptr, np.zeros(indptr[-1], np.int32), np.empty(indptr[-1]))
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


@operator(
    "cbind",
    "append",
    facts=partial(_joined_facts, ACROSS),
    expand=partial(_without_empty_parts, ACROSS),
    routine=Routine("copying.cbind", _nanoseconds, 1 << 12),
    distributed="rectangles.bind",
)
def CBIND(X: Matrix, *more: Matrix) -> Matrix:
    """Matrices with equally many rows, side by side."""
    return join((X, *more), ACROSS)


@operator(
    "rbind",
    facts=partial(_joined_facts, DOWN),
    expand=partial(_without_empty_parts, DOWN),
    routine=Routine("copying.rbind", _nanoseconds, 1 << 12),
    distributed="rectangles.bind",
)
def RBIND(X: Matrix, *more: Matrix) -> Matrix:
    """Matrices with equally many columns, one below another."""
    return join((X, *more), DOWN)


def _join_list(L: DmlList, axis: int) -> Matrix:
    for position, item in enumerate(L, 1):
        if not facts_of(item).is_matrix:
            given = describe(facts_of(item))
            raise ArgumentError(
                f"`{NAMES[axis]}` joins matrices, and element {position} of the list is {given}"
            )
    return join(L.items, axis) if len(L) else np.empty((0, 0))


@operator("cbind", distributed="rectangles.bind_list")
def CBIND_LIST(L: DmlList) -> Matrix:
    """The matrices in a list, side by side."""
    return _join_list(L, ACROSS)


@operator("rbind", distributed="rectangles.bind_list")
def RBIND_LIST(L: DmlList) -> Matrix:
    """The matrices in a list, one below another."""
    return _join_list(L, DOWN)


@operator("append", "cbind")
def APPEND_LINE(text: str, line: Scalar, *more: Scalar) -> str:
    """Strings joined by line breaks."""
    return "\n".join(map(format_scalar, (text, line, *more)))


@operator("cbind", "rbind", reads_cells=False)
def BIND_ELEMENT(L: DmlList, item: Value) -> DmlList:
    """A list with one more element, as `append` gives."""
    longer: DmlList = APPEND(L, item)
    return longer
