"""Running sums, products and extremes.

The rows are cut into pieces of a fixed length. One pass finds each piece's total, from which follows what
each piece starts with, and a second writes the results.
"""

from __future__ import annotations

import math

import numpy as np

from matfuse.backends.cpu.routines.compiling import (
    arguments,
    count_pieces,
    in_pieces,
    kernel,
    piece_length,
    two_sum,
)
from matfuse.loops.builder import Kernel
from matfuse.loops.ir import F64
from matfuse.loops.values import Size, Value
from matfuse.loops.vector_math import VectorMath
from matfuse.ops.core.scan import Scan
from matfuse.values import Dense, Matrix, Sparse

IDENTITIES: dict[np.ufunc, float] = {
    np.add: 0.0,
    np.multiply: 1.0,
    np.minimum: math.inf,
    np.maximum: -math.inf,
}
FEWEST_ROWS_IN_A_PIECE = 64
FEWEST_PIECES_FOR_TWO_PASSES = 4
CACHE_LINE = 8  # doubles


def down_columns(op: Scan, X: Matrix) -> Dense | None:
    if isinstance(X, Sparse):
        return None  # the result may be sparse too
    fold, (rows, cols) = op.step, X.shape
    result, call = np.empty(X.shape), piece_length(cols)
    length = max(call, FEWEST_ROWS_IN_A_PIECE)
    carries = None
    # Regrouping a product could overflow where the running product does not.
    if fold is not np.multiply and count_pieces(rows, length) >= FEWEST_PIECES_FOR_TWO_PASSES:
        totals = _fresh_carries(fold, count_pieces(rows, length), cols)
        given = arguments(X, result, totals, cols, totals.shape[2])
        in_pieces(_fold_rows(fold, cols == 1, False), given, (len(totals) - 1) * length, length, call)
        carries = _starts(fold, totals)
    if carries is None:
        carries, length = _fresh_carries(fold, 1, cols), max(rows, 1)
    given = arguments(X, result, carries, cols, carries.shape[2])
    in_pieces(_fold_rows(fold, cols == 1, True), given, rows, length, call)
    return result


def _fresh_carries(fold: np.ufunc, pieces: int, cols: int) -> Dense:
    """For each piece, a row of results so far and a row of what they have lost, padded apart in memory."""
    carries = np.zeros((pieces, 2, cols + CACHE_LINE))
    carries[:, 0] = IDENTITIES[fold]
    return carries


def _starts(fold: np.ufunc, totals: Dense) -> Dense | None:
    starts = _fresh_carries(fold, len(totals), totals.shape[2] - CACHE_LINE)
    if fold is not np.add:
        starts[1:, 0] = fold.accumulate(totals[:-1, 0])
        return starts
    with np.errstate(all="ignore"):
        starts[1:, 0] = np.cumsum(totals[:-1, 0], axis=0)
        starts[1:, 1] = np.cumsum(two_sum(starts[:-1, 0], totals[:-1, 0])[1] + totals[:-1, 1], axis=0)
    return starts if np.isfinite(starts).all() else None


@kernel
def _fold_rows(k: Kernel, fold: np.ufunc, is_column: bool, writes: bool) -> None:
    X, result, carries, width, stride = k.array(), k.array(), k.array(), k.size(), k.size()
    cols: Size = 1 if is_column else width
    running = stored = carries + k.slot * stride * 2
    errors, m = running + stride, VectorMath(k)
    if is_column:  # in registers
        running, errors = k.local_array(1), k.local_array(1)
        running[0], errors[0] = stored[0], stored[stride]
    with k.range(k.start, k.stop) as row:
        terms, out = X + row * cols, result + row * cols
        for ((at, lanes),) in k.vectors(0, cols):
            before, term, error = running.load(at, lanes), terms.load(at, lanes), k.constant(0.0, F64)
            if fold is np.add:
                after, error = _add(k, before, errors.load(at, lanes), term)
                errors[at] = error
            else:
                after = before * term if fold is np.multiply else getattr(m, fold.__name__)(term, before)
            running[at] = after
            if writes:
                out[at] = after + error
    if is_column:
        stored[0], stored[stride] = running[0], errors[0]


def sums_along_rows(op: Scan, X: Matrix) -> Dense | None:
    if isinstance(X, Sparse):
        return None
    result = np.empty(X.shape)
    in_pieces(_add_along_rows(), arguments(X, result, X.shape[1]), X.shape[0], piece_length(X.shape[1]))
    return result


@kernel
def _add_along_rows(k: Kernel) -> None:
    X, result, cols = k.array(), k.array(), k.size()
    with k.range(k.start, k.stop) as row:
        total, error = k.variable(0.0), k.variable(0.0)
        with k.range(row * cols, row * cols + cols) as at:
            total.value, error.value = _add(k, total.value, error.value, X[at])
            result[at] = total.value + error.value


def _add(k: Kernel, total: Value, error: Value, term: Value) -> tuple[Value, Value]:
    total, lost = two_sum(total, term)
    return total, error + k.where(k.intrinsic("fabs", lost) < math.inf, lost, 0.0)
