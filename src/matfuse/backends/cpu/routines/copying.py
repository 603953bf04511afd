"""Moving cells about on all threads: chosen rows, transposes and joins."""

from __future__ import annotations

import numpy as np

from matfuse.backends.cpu.routines import sparse
from matfuse.backends.cpu.routines.compiling import (
    arguments,
    count_pieces,
    in_pieces,
    kernel,
    over_rows,
    piece_length,
)
from matfuse.ir import Operator
from matfuse.loops.builder import Kernel
from matfuse.loops.ir import I64
from matfuse.loops.values import Pointer, Size
from matfuse.ops.core.concat import CBIND, Concat
from matfuse.ops.signature import facts_of
from matfuse.values import Dense, Matrix, Sparse, as_dense, as_sparse, best_storage
from matfuse.values.memory import require_dense
from matfuse.values.sparse import Indices

ROWS_AHEAD = 16  # how early a row that is found through an index is fetched
CACHE_LINE = 8  # doubles
TILE = 128  # the side of a square that stays in cache while it is transposed


def emit_copy(k: Kernel, source: Pointer, destination: Pointer, count: Size) -> None:
    for ((at, lanes),) in k.vectors(0, count):
        destination[at] = source.load(at, lanes)


def take_rows(X: Matrix, rows: Indices) -> Matrix:
    """As `ops.runs.take_rows`, for positions that are known to be in range."""
    if isinstance(X, Sparse):
        return sparse.side_by_side([X], rows)
    result = np.empty((len(rows), X.shape[1]))
    given = arguments(X, np.ascontiguousarray(rows, np.int64), result, X.shape[1])
    in_pieces(_gather_rows(), given, len(rows), piece_length(X.shape[1] + CACHE_LINE))
    return result


@kernel
def _gather_rows(k: Kernel) -> None:
    X, rows, result, cols = k.array(), k.array(I64), k.array(), k.size()
    with k.range(k.start, k.stop) as at:
        later = X + rows[k.smaller(at + ROWS_AHEAD, k.stop - 1)] * cols
        for line in range(4):
            later.prefetch(k.smaller(line * CACHE_LINE, cols - 1))
        emit_copy(k, X + rows[at] * cols, result + at * cols, cols)


def remove_empty(target: Matrix, margin: str, select: Dense | None, empty_return: bool) -> Matrix | None:
    if margin != "rows" or select is None:
        return None
    kept = np.flatnonzero(select.ravel()[: target.shape[0]] != 0)
    if len(kept) in (0, target.shape[0]):
        return None
    rows = take_rows(target, kept)
    return best_storage(rows) if isinstance(rows, Sparse) else rows


def transpose(op: Operator, X: Matrix) -> Matrix | None:
    if isinstance(X, Sparse):
        return sparse.transpose(X)
    if min(X.shape) <= 1:
        return None
    result = np.empty(X.shape[::-1])
    height, width = min(X.shape[0], TILE), min(X.shape[1], TILE)
    tiles = count_pieces(X.shape[0], TILE) * count_pieces(X.shape[1], TILE)
    in_pieces(_transpose_tiles(), arguments(X, result, *X.shape), tiles, piece_length(height * width))
    return result


@kernel
def _transpose_tiles(k: Kernel) -> None:
    X, result, rows, cols = k.array(), k.array(), k.size(), k.size()
    across = (cols + (TILE - 1)) // TILE
    with k.range(k.start, k.stop) as tile:
        top, left = tile // across * TILE, tile % across * TILE
        bottom, right = k.smaller(top + TILE, rows), k.smaller(left + TILE, cols)
        with k.range(left, right) as col:
            for ((row, lanes),) in k.vectors(top, bottom):
                result[col * rows + row] = k.vector([X[(row + at) * cols + col] for at in range(lanes)])


def concat(op: Concat, *parts: Matrix) -> Matrix | None:
    return _side_by_side(*parts) if op is CBIND else _one_below_another(*parts)


def _side_by_side(*parts: Matrix) -> Matrix | None:
    if CBIND.facts(*map(facts_of, parts)).sparse:
        return sparse.side_by_side([as_sparse(part) for part in parts], np.arange(parts[0].shape[0]))
    if any(isinstance(part, Sparse) for part in parts):
        return None
    rows, cols = parts[0].shape[0], sum(part.shape[1] for part in parts)
    require_dense(rows, cols)
    result = np.empty((rows, cols))

    def join(some: slice) -> None:
        np.concatenate([as_dense(part)[some] for part in parts], axis=1, out=result[some])

    over_rows(join, rows, piece_length(4 * cols))
    return result


def _one_below_another(*parts: Matrix) -> Dense | None:
    if any(isinstance(part, Sparse) for part in parts):
        return None
    rows, cols = sum(part.shape[0] for part in parts), parts[0].shape[1]
    require_dense(rows, cols)
    result, top = np.empty((rows, cols)), 0
    for part in parts:
        _copy(as_dense(part), result[top : (top := top + part.shape[0])])
    return result


def _copy(source: Dense, destination: Dense) -> None:
    over_rows(
        lambda some: np.copyto(destination[some], source[some]), len(source), piece_length(source.shape[1])
    )
