"""Comparing each cell of a column with all of a row, by binary search."""

from __future__ import annotations

import math

import numpy as np

from matfuse.ir import Facts, IndexMaps
from matfuse.ops.definition import operator
from matfuse.values import Dense
from matfuse.values.sparse import Indices


def holding_range(u: Dense, ascending: Dense, op: str) -> tuple[Indices, Indices]:
    """For each of `u`, the start and length of the run of `ascending` against which `op` holds."""
    numbers = ascending[: np.searchsorted(ascending, np.nan)]  # NaN sorts last, and compares false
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
def COUNT_HOLDING(column: Dense, row: Dense, op: str) -> Dense:
    """`rowSums(outer(column, row, op))` for a comparison, by binary search in the sorted row."""
    counts = holding_range(column[:, 0], np.sort(row[0]), "==" if op == "!=" else op)[1]
    return (row.size - counts if op == "!=" else counts).astype(np.float64).reshape(-1, 1)
