"""Sparse matrices as the arguments of routines, their transpose, and the copying of their rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from matfuse.backends.cpu.pool import run_tasks
from matfuse.backends.cpu.routines.compiling import (
    CELLS_IN_A_PIECE,
    arguments,
    in_pieces,
    index_element,
    kernel,
    piece_length,
)
from matfuse.loops.builder import Kernel
from matfuse.loops.ir import I64
from matfuse.loops.values import Value
from matfuse.ops.runs import starts_of
from matfuse.support import settings
from matfuse.values import Sparse, require_memory
from matfuse.values.sparse import Indices, index_type

CELLS_AHEAD = 8  # how early a row that is found through an index is fetched


def arrays_of(X: Sparse) -> tuple[Any, ...]:
    return X.indptr, X.indices, X.data


class SparseRows:
    """The next three arguments, a sparse matrix."""

    def __init__(self, k: Kernel, index: str) -> None:
        self.k, self.indptr, self.indices, self.data = k, k.array(index), k.array(index), k.array()

    def cells(self, row: Value) -> Any:
        return self.k.range(self.indptr[row], self.indptr[row + 1])


def transpose(X: Sparse) -> Sparse:
    """A counting sort by column. Each thread has a band of rows, and its own place in every new row."""
    (rows, cols), index = X.shape, index_element(X.indices)
    require_memory(12 * X.nnz + 12 * cols, f"the transpose of a sparse {rows} x {cols} matrix")
    bands = max(min(settings.current().threads, X.nnz // max(cols, CELLS_IN_A_PIECE // 4)), 1)
    edges = [0, *np.searchsorted(X.indptr, np.arange(1, bands) * (X.nnz // bands)).tolist(), rows]
    places, call = np.zeros((bands, cols), X.indices.dtype), 16 * piece_length(X.nnz / max(rows, 1))

    def by_bands(compiled: Any, *outputs: Any) -> None:
        def task(band: int, worker: int) -> Iterator[int]:
            for start in range(edges[band], edges[band + 1], call):
                stop = min(start + call, edges[band + 1])
                yield compiled((*arrays_of(X), places[band], *outputs), start, stop, 0, 0)

        run_tasks(task, bands, bands)

    by_bands(_count_columns(index))
    indptr = starts_of(places.sum(axis=0))
    next_free = indptr[:-1]
    for counts in places:
        counts[:], next_free = next_free, np.add(next_free, counts, dtype=np.int64)
    indices, data = np.empty_like(X.indices), np.empty_like(X.data)
    by_bands(_scatter_columns(index), indices, data)
    return Sparse((cols, rows), indptr, indices, data)


@kernel
def _count_columns(k: Kernel, index: str) -> None:
    X, counts = SparseRows(k, index), k.array(index)
    with k.range(X.indptr[k.start], X.indptr[k.stop]) as at:
        counts[X.indices[at]] += 1


@kernel
def _scatter_columns(k: Kernel, index: str) -> None:
    X, next_free, indices, data = SparseRows(k, index), k.array(index), k.array(index), k.array()
    last = X.indptr[k.stop] - 1
    with k.range(k.start, k.stop) as row, X.cells(row) as at:
        later = next_free[X.indices[k.smaller(at + 2 * CELLS_AHEAD, last)]]
        indices.prefetch(later)
        data.prefetch(later)
        col = X.indices[at]
        place = next_free[col]
        next_free[col], indices[place], data[place] = place + 1, row, X.data[at]


def side_by_side(parts: Sequence[Sparse], rows: Indices) -> Sparse:
    """The rows at these positions, which are in range, of matrices that are joined side by side."""
    indptr = starts_of(sum(np.diff(part.indptr) for part in parts)[rows])  # type: ignore[index]
    shape, stored = (len(rows), sum(part.shape[1] for part in parts)), int(indptr[-1])
    require_memory(12 * stored, f"a sparse matrix with {stored} non-zeros")
    indices, data = np.empty(stored, index_type(*shape, stored)), np.empty(stored)
    next_free, left = indptr[:-1].copy(), 0
    for part in parts:
        compiled = _append_rows(index_element(part.indices), index_element(indices))
        given = arguments(
            *arrays_of(part), np.ascontiguousarray(rows, np.int64), next_free, indices, data, left
        )
        in_pieces(compiled, given, len(rows), piece_length(4 + part.nnz / max(part.shape[0], 1)))
        left += part.shape[1]
    return Sparse(shape, indptr, indices, data)


@kernel
def _append_rows(k: Kernel, source_index: str, index: str) -> None:
    X, rows, next_free = SparseRows(k, source_index), k.array(I64), k.array(I64)
    indices, data, left = k.array(index), k.array(), k.size()
    with k.range(k.start, k.stop) as row:
        later = X.indptr[rows[k.smaller(row + CELLS_AHEAD, k.stop - 1)]]
        X.indices.prefetch(later)
        X.data.prefetch(later)
        shift = next_free[row] - X.indptr[rows[row]]
        with X.cells(rows[row]) as at:
            indices[at + shift], data[at + shift] = X.indices[at] + left, X.data[at]
        next_free[row] = X.indptr[rows[row] + 1] + shift
