"""`table`, for categories that are all present and in range; the reference deals with the others."""

from __future__ import annotations

import numpy as np

from matfuse.backends.cpu.routines import sparse
from matfuse.backends.cpu.routines.compiling import (
    CELLS_IN_A_PIECE,
    arguments,
    in_pieces,
    kernel,
    piece_length,
)
from matfuse.loops.builder import Kernel
from matfuse.loops.ir import I32, I64
from matfuse.loops.values import Value
from matfuse.ops.runs import starts_of
from matfuse.values import Dense, Matrix, Sparse, prefers_sparse
from matfuse.values.memory import require_dense

PAIRS_IN_A_CALL = 1 << 22  # all on one thread, so that weights add up in their order
MOST_CATEGORIES_FOR_EACH_PAIR = 64  # beyond this, a counting sort costs more than the reference's


def table(
    A: Dense, B: Dense | float, weights: Dense | float, rows: int | None, cols: int | None
) -> Matrix | None:
    n, operands = A.size, [np.asarray(each, np.float64).reshape(-1) for each in (A, B, weights)]
    if not 0 < n < 2**31 or not all(each.min() >= 1 and each.max() < 2**31 for each in operands[:2]):
        return None
    shape = int(operands[0].max()), int(operands[1].max())
    if rows is not None and cols is not None and min(rows, cols) >= 0:
        if rows < shape[0] or cols < shape[1]:
            return None
        shape = rows, cols
    given = arguments(*operands, *[len(each) == n for each in operands])
    if not prefers_sparse(*shape, n):
        require_dense(*shape)
        sums = np.zeros(shape)
        in_pieces(_add_into_dense(), (*given, *arguments(sums, shape[1])), n, n, PAIRS_IN_A_CALL)
        return sums
    if max(shape) >= min(MOST_CATEGORIES_FOR_EACH_PAIR * n + CELLS_IN_A_PIECE, 2**31):
        return None
    indptr, indices, data = np.empty(shape[0] + 1, np.int32), np.empty(n, np.int32), np.empty(n)
    is_unordered = np.zeros(1, np.int64)
    in_pieces(_one_in_a_row(), (*given, indptr, indices, data, is_unordered), n, CELLS_IN_A_PIECE)
    if not is_unordered[0]:
        indptr[int(operands[0][-1]) :] = n
        return Sparse(shape, indptr, indices, data).without_zeros()
    next_free = np.zeros(shape[1], np.int64)
    in_pieces(_count_columns(), (*given, next_free), n, n, PAIRS_IN_A_CALL)
    starts = starts_of(next_free)
    next_free[:] = starts[:-1]
    in_pieces(_group_by_column(), (*given, next_free, indices, data), n, n, PAIRS_IN_A_CALL)
    return _without_repeats(sparse.transpose(Sparse(shape[::-1], starts, indices, data)))


def _without_repeats(X: Sparse) -> Sparse:
    """Adds up neighbouring cells of a row that are in one column. It takes over the arrays of `X`."""
    rows, indptr = X.shape[0], np.zeros_like(X.indptr)
    in_pieces(_merge_repeats(), (*sparse.arrays_of(X), indptr), rows, rows, 16 * piece_length(X.nnz / rows))
    indices, data = (
        each if indptr[-1] == X.nnz else each[: indptr[-1]].copy() for each in (X.indices, X.data)
    )
    return Sparse(X.shape, indptr, indices, data).without_zeros()


class _Pairs:
    """Three operands, each of which may be one number for all the pairs."""

    def __init__(self, k: Kernel) -> None:
        arrays = [k.array() for _ in range(3)]
        self.operands = [(array, k.size()) for array in arrays]

    def __getitem__(self, at: Value) -> tuple[Value, Value, Value]:
        row, col, weight = (array[at * step] for array, step in self.operands)
        return row.to(I64) - 1, col.to(I64) - 1, weight


@kernel
def _add_into_dense(k: Kernel) -> None:
    pairs, sums, cols = _Pairs(k), k.array(), k.size()
    with k.range(k.start, k.stop) as at:
        row, col, weight = pairs[at]
        sums[row * cols + col] += weight


@kernel
def _one_in_a_row(k: Kernel) -> None:
    """As in a one-hot or selection matrix, whose rows ascend. It gives up at the first that does not."""
    pairs, indptr, indices, data, is_unordered = (
        _Pairs(k),
        k.array(I32),
        k.array(I32),
        k.array(),
        k.array(I64),
    )
    previous = k.variable(k.where(k.start > 0, pairs[k.larger(k.start - 1, 0)][0], -1))
    with k.range(k.start, k.stop) as at:
        row, indices[at], data[at] = pairs[at]
        with k.when((row <= previous.value) | (is_unordered[0] != 0)):
            is_unordered[0] = 1
            k.finish()
        with k.range(previous.value + 1, row + 1) as begun:
            indptr[begun] = at
        previous.value = row


@kernel
def _count_columns(k: Kernel) -> None:
    pairs, counts = _Pairs(k), k.array(I64)
    with k.range(k.start, k.stop) as at:
        counts[pairs[at][1]] += 1


@kernel
def _group_by_column(k: Kernel) -> None:
    pairs, next_free, rows, data = _Pairs(k), k.array(I64), k.array(I32), k.array()
    with k.range(k.start, k.stop) as at:
        row, col, weight = pairs[at]
        place = next_free[col]
        next_free[col], rows[place], data[place] = place + 1, row, weight


@kernel
def _merge_repeats(k: Kernel) -> None:
    X, indptr = sparse.SparseRows(k, I32), k.array(I32)
    count = k.variable(indptr[k.start])
    with k.range(k.start, k.stop) as row:
        previous, total = k.variable(-1), k.variable(0.0)
        with X.cells(row) as at:
            col = X.indices[at]
            is_new = col != previous.value
            count.value += is_new.to(I64)
            previous.value, total.value = col, k.where(is_new, 0.0, total.value) + X.data[at]
            X.indices[count.value - 1], X.data[count.value - 1] = col, total.value
        indptr[row + 1] = count.value
