"""Where in each row its largest or smallest cell is."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from matfuse.ir import Facts, IndexMaps, Node, NodeBuilder
from matfuse.ops.composite import building
from matfuse.ops.core.arithmetic import EQUAL, IF_ELSE, IS_NAN
from matfuse.ops.core.reduce import ROW_MAXS, ROW_MINS, Reduce
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.definition import operator
from matfuse.ops.library.construction import SEQ
from matfuse.ops.runs import tiles
from matfuse.values import Dense, Matrix, Sparse

FEWEST_CELLS_WORTH_FUSING = 1 << 18


def _facts(X: Facts) -> Facts:
    return Facts.matrix(X.rows, 1)


def _as_aggregates(extreme: Reduce, build: NodeBuilder, X: Node) -> Node | None:
    """More arithmetic than the reference, but a kernel can then avoid storing a computed `X`."""
    if X.is_leaf or X.facts.sparse or X.facts.cells < FEWEST_CELLS_WORTH_FUSING:
        return None
    apply = building(build)
    best = apply(extreme, apply(IF_ELSE, apply(IS_NAN, X), -math.inf if extreme is ROW_MAXS else math.inf, X))
    columns = apply(TRANSPOSE, apply(SEQ, 1.0, float(X.shape[1]), None))
    position: Node = apply(ROW_MAXS, apply(IF_ELSE, apply(EQUAL, X, best), columns, 1.0))
    return position


@operator(
    "rowIndexMax", facts=_facts, expand=partial(_as_aggregates, ROW_MAXS), index_maps=IndexMaps(("i_",), "i_")
)
def ROW_INDEX_MAX(target: Matrix) -> Dense:
    """The column of each row's largest cell: the last of equal ones, and never a NaN if there is a number."""
    return _last_largest(target, 1.0)


@operator(
    "rowIndexMin", facts=_facts, expand=partial(_as_aggregates, ROW_MINS), index_maps=IndexMaps(("i_",), "i_")
)
def ROW_INDEX_MIN(target: Matrix) -> Dense:
    """The column of each row's smallest cell, chosen as `rowIndexMax` chooses."""
    return _last_largest(target, -1.0)


def _last_largest(X: Matrix, sign: float) -> Dense:
    rows, cols = X.shape
    if cols == 0:
        return np.zeros((rows, 1))
    if isinstance(X, Sparse):
        return _last_largest_of_sparse(X, sign).reshape(rows, 1)
    found = np.empty(rows)
    first_best, best = (np.argmax, np.fmax) if sign > 0 else (np.argmin, np.fmin)
    for some in tiles(rows, cols):
        backwards = (
            X[some].reshape(-1)[::-1].copy().reshape(-1, cols)
        )  # one long copy turns the rows over too
        at = first_best(backwards, axis=1)
        if np.isnan(backwards.take(at + np.arange(0, backwards.size, cols))).any():  # `argmax` stops at a NaN
            is_best = backwards == best.reduce(backwards, axis=1, keepdims=True)
            at = np.where(is_best.any(axis=1), is_best.argmax(axis=1), cols - 1)
        found[some] = cols - at[::-1]
    return found.reshape(rows, 1)


def _last_largest_of_sparse(X: Sparse, sign: float) -> Dense:
    (rows, cols), row_of, values = X.shape, X.row_of_each(), X.data if sign > 0 else -X.data
    counts = np.diff(X.indptr)
    has_zero = counts < cols
    best = np.where(has_zero, 0.0, -math.inf)
    filled = np.flatnonzero(counts)
    best[filled] = np.fmax(best[filled], np.fmax.reduceat(values, X.indptr[filled]))
    # The last zero comes just before the unbroken run of stored cells that ends the row.
    found, is_zero_best = np.ones(rows), has_zero & (best == 0)
    if is_zero_best.any():
        cells_to_row_end = np.repeat(X.indptr[1:], counts) - np.arange(X.nnz)
        last_zero = cols - np.bincount(row_of[X.indices + cells_to_row_end == cols], minlength=rows)
        found[is_zero_best] = last_zero[is_zero_best]
    winners = np.flatnonzero(values == np.repeat(best, counts))
    np.maximum.at(found, row_of[winners], X.indices[winners] + 1.0)
    return found
