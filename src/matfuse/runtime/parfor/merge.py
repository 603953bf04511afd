"""Combining what the workers of a `parfor` wrote, each into its own copy of the results."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from matfuse.support.errors import ShapeError
from matfuse.values import Dense, Sparse, Value, as_dense, as_sparse
from matfuse.values.lists import DmlList


def merged(name: str, before: Value, afters: Sequence[Value]) -> Value:
    """`before` with the cells that any of `afters` changed."""
    changed = [after for after in afters if after is not before]
    if len(changed) <= 1:
        return changed[0] if changed else before
    if isinstance(before, DmlList):
        columns = zip(before, *changed, strict=True)
        return DmlList([next((x for x in new if x is not old), old) for old, *new in columns], before.names)
    if any(getattr(after, "shape", None) != before.shape for after in changed):
        raise ShapeError(f"the iterations of `parfor` change the size of `{name}`, so cannot be combined")
    if all(isinstance(after, Sparse) for after in changed):
        return _merged_sparse(as_sparse(before), changed)
    old, result = _bits(as_dense(before)), np.array(as_dense(changed[0]))
    for after in map(as_dense, changed[1:]):
        np.copyto(result, after, where=_bits(after) != old)
    return result


def _bits(cells: Dense) -> np.ndarray:
    """Compared so, an untouched NaN has not changed."""
    return cells.view(np.int64)


def _merged_sparse(before: Sparse, afters: Sequence[Sparse]) -> Sparse:
    positions = np.unique(np.concatenate([matrix.positions() for matrix in (before, *afters)]))

    def spread(matrix: Sparse) -> Dense:
        cells = np.zeros(len(positions))
        cells[np.searchsorted(positions, matrix.positions())] = matrix.data
        return cells

    old, result = _bits(spread(before)), spread(before)
    for after in map(spread, afters):
        np.copyto(result, after, where=_bits(after) != old)
    return Sparse.from_positions(before.shape, positions[result != 0], result[result != 0])
