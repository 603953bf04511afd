"""Arrays cut into consecutive runs, as a sparse matrix's cells are into rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from matfuse.values import Sparse, Tensor, require_memory
from matfuse.values.sparse import Indices

CELLS_AT_ONCE = 1 << 16  # a few temporaries of this size stay in cache


def starts_of(counts: Any) -> Indices:
    """Where runs of these lengths start, and then where the last one ends."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def run_indices(starts: Indices, counts: Indices) -> Indices:
    """`range(start, start + count)` for each run, one after another."""
    indices: Indices = np.repeat(starts - starts_of(counts)[:-1], counts)
    indices += np.arange(len(indices))
    return indices


def take_rows(X: Tensor, rows: Indices) -> Tensor:
    """The rows at these positions, which count from 0."""
    if not isinstance(X, Sparse):
        return X.take(rows, axis=0)
    counts = np.diff(X.indptr)[rows]
    require_memory(20 * int(counts.sum()), "a selection of rows")
    cells = run_indices(X.indptr[rows], counts)
    return Sparse((len(rows), X.shape[1]), starts_of(counts), X.indices[cells], X.data[cells], X.dtype)


def tiles(rows: int, cols: int, cells: int = CELLS_AT_ONCE) -> Iterator[slice]:
    """Ranges of rows with about so many cells in each."""
    step = max(1, cells // cols if cols else rows)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))
