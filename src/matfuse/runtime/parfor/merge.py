"""Combining what the workers of a `parfor` wrote, each into its own copy of the results."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from matfuse.support.errors import ShapeError
from matfuse.values import Dense, Matrix, Sparse, Value, as_dense, as_sparse
from matfuse.values.lists import DmlList


def merged(name: str, before: Value, afters: Sequence[Value]) -> Value:
    """`before` with the cells that any of `afters` changed."""
    changed = [after for after in afters if after is not before]
    if len(changed) <= 1:
        return changed[0] if changed else before
    if isinstance(before, DmlList):
        lists = [after for after in changed if isinstance(after, DmlList)]
        if len(lists) == len(changed):
            columns = zip(*[each.stored for each in (before, *lists)], strict=True)
            return DmlList(
                [next((x for x in new if x is not old), old) for old, *new in columns], before.names
            )
    elif isinstance(before, np.ndarray | Sparse):
        matrices = [x for x in changed if isinstance(x, np.ndarray | Sparse) and x.shape == before.shape]
        if len(matrices) == len(changed):
            return _merged_matrices(before, matrices)
    raise ShapeError(f"the iterations of `parfor` change the size of `{name}`, so cannot be combined")


def _merged_matrices(before: Matrix, afters: Sequence[Matrix]) -> Matrix:
    if all(isinstance(after, Sparse) for after in afters):
        return _merged_sparse(as_sparse(before), [*map(as_sparse, afters)])
    old, result = bits(as_dense(before)), np.array(as_dense(afters[0]))
    for after in map(as_dense, afters[1:]):
        np.copyto(result, after, where=bits(after) != old)
    return result


def bits(cells: Dense) -> np.ndarray:
    """Cells are compared by their bits, so that an untouched NaN does not count as changed."""
    return cells.view(np.int64)


def _merged_sparse(before: Sparse, afters: Sequence[Sparse]) -> Sparse:
    positions = np.unique(np.concatenate([matrix.positions() for matrix in (before, *afters)]))

    def spread(matrix: Sparse) -> Dense:
        cells = np.zeros(len(positions))
        cells[np.searchsorted(positions, matrix.positions())] = matrix.data
        return cells

    old, result = bits(spread(before)), spread(before)
    for after in map(spread, afters):
        np.copyto(result, after, where=bits(after) != old)
    return Sparse.from_positions(before.shape, positions[result != 0], result[result != 0])
