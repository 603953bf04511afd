"""Comparing each cell of a column with all of a row, by binary search."""

import math

import numpy as np

from matfuse.ir import Facts, IndexMaps
from matfuse.ops.definition import operator
from matfuse.values import Dense, Tensor, as_dense
from matfuse.values.sparse import Indices


def holding_range(u: Dense, ascending: Dense, op: str) -> tuple[Indices, Indices]:
    """For each of `u`, the start and length of the run of `ascending` against which `op` holds."""
    # NaN sorts last, and compares false.
    numbers = ascending[: np.searchsorted(ascending, np.nan)] if u.dtype.kind == "f" else ascending
    start, stop = np.zeros(len(u), np.int64), np.full(len(u), len(numbers))
    if op in ("==", "<", "<="):
        start = np.searchsorted(numbers, u, "right" if op == "<" else "left")
    if op in ("==", ">", ">="):
        stop = np.searchsorted(numbers, u, "left" if op == ">" else "right")
    return start, np.where(u == u, stop - start, 0)


@operator(
    facts=lambda column, row, op: Facts.matrix(column.rows, 1),
    work=lambda result, column, row, op: 30 * (column.cells + row.cells) * math.log2(row.cells + 1),
    index_maps=IndexMaps(("i_", "__"), "i_"),
)
def COUNT_HOLDING(column: Tensor, row: Tensor, op: str) -> Dense:
    """`rowSums(outer(column, row, op))` for a comparison, by binary search in the sorted row."""
    ascending = np.sort(as_dense(row)[0])
    counts = holding_range(as_dense(column)[:, 0], ascending, "==" if op == "!=" else op)[1]
    return (len(ascending) - counts if op == "!=" else counts).astype(np.float64).reshape(-1, 1)
