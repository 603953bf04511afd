"""Running aggregates along sparse rows, at the cost of the non-zeros of the input and the result.

Across a stretch of zeros a running sum, product or extreme changes at most once. So a row is taken as a
sequence of stretches, each a stored cell or a gap, and only those whose result is not zero are written out.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from matfuse.ops.core.summation import split
from matfuse.ops.runs import run_indices, starts_of
from matfuse.values import Sparse, prefers_sparse, require_memory
from matfuse.values.sparse import Cells, Indices


class Stretches(NamedTuple):
    rows: Indices
    starts: Indices
    lengths: Indices
    values: Cells

    @staticmethod
    def of(X: Sparse) -> Stretches:
        """For each stored cell: the gap before it, itself, and the gap after it if it ends its row."""
        rows, columns = X.row_of_each(), X.indices.astype(np.int64)
        is_last = np.append(rows[1:] != rows[:-1], True)[: X.nnz]
        gap_starts = np.roll(np.where(is_last, 0, columns + 1), 1)
        starts = np.stack([gap_starts, columns, columns + 1], axis=1)
        lengths = np.diff(starts, append=np.where(is_last, X.shape[1], columns + 1)[:, None])
        values = np.zeros((X.nnz, 3), X.dtype)
        values[:, 1] = X.data
        kept = lengths > 0
        return Stretches(np.repeat(rows, kept.sum(axis=1)), starts[kept], lengths[kept], values[kept])


def _scan(step: np.ufunc, values: Cells, depths: Indices) -> Cells:
    """Hillis and Steele's scan, in place: each round doubles how far back in its row a value has looked."""
    reach = 1
    while len(at := np.flatnonzero(depths >= reach)):
        values[at] = step(values[at - reach], values[at])
        reach *= 2
    return values


def running_along_rows(step: np.ufunc, X: Sparse) -> Sparse | None:
    """None if the result is better stored dense."""
    rows, starts, lengths, values = Stretches.of(X)
    depths = np.arange(len(rows)) - starts_of(np.bincount(rows))[rows]
    with np.errstate(all="ignore"):
        if step is np.add and X.dtype.kind == "f":
            values = values.astype(np.float64, copy=False)
            magnitudes = np.bincount(rows, np.where(np.isfinite(values), np.abs(values), 0))
            high, low = split(values, magnitudes[rows])
            values = _scan(step, high, depths) + _scan(step, np.where(np.isfinite(low), low, 0), depths)
        else:
            values = _scan(step, values, depths)
        values = values.astype(X.dtype, copy=False)
    lengths[values == 0] = 0
    nonzeros = int(lengths.sum())
    if not prefers_sparse(*X.shape, nonzeros):
        return None
    require_memory(32 * nonzeros, f"a sparse matrix with {nonzeros} non-zeros")
    counts = np.bincount(rows, lengths, X.shape[0]).astype(np.int64)
    return Sparse(
        X.shape, starts_of(counts), run_indices(starts, lengths), np.repeat(values, lengths), X.dtype
    )
