"""`rowIndexMax` and `rowIndexMin`, which differ from `ArgExtreme` on ties and on NaN."""

import math
from functools import partial

import numpy as np

from matfuse.ir import Facts, IndexMaps, Node, NodeBuilder, Routine
from matfuse.ir.facts import FLOAT64
from matfuse.ops.composite import building
from matfuse.ops.core.arg_extreme import ArgExtreme
from matfuse.ops.core.arithmetic import EQUAL, IF_ELSE, IS_NAN
from matfuse.ops.core.iota import Iota
from matfuse.ops.core.primitive import Primitive
from matfuse.ops.core.reduce import ROW_MAXS, ROW_MINS, Reduce
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.definition import operator
from matfuse.ops.runs import tiles
from matfuse.values import Dense, Matrix, Sparse
from matfuse.values.sparse import Cells

FEWEST_CELLS_WORTH_FUSING = 1 << 18


def _facts(X: Facts) -> Facts:
    return Facts.matrix(X.rows, 1)


def _worst(extreme: Reduce) -> float:
    return -math.inf if extreme is ROW_MAXS else math.inf


def _better(extreme: Reduce) -> np.ufunc:
    """Of two cells, passing over NaN."""
    return np.fmax if extreme is ROW_MAXS else np.fmin


def _nanoseconds(result: Facts, X: Facts) -> float:
    """For each stored cell. NumPy also spends time on each row."""
    return (4 if X.sparse else 1) + 25 * result.cells / max(X.stored, 1)


def _as_aggregates(extreme: Reduce, build: NodeBuilder, X: Node) -> Node | None:
    """More arithmetic than one search, but a kernel can then avoid storing a computed `X`."""
    is_computed = X.op.is_cellwise or isinstance(X.op, Primitive)  # what a library operator gives is stored
    if not is_computed or X.facts.sparse or X.facts.cells < FEWEST_CELLS_WORTH_FUSING:
        return None
    apply = building(build)
    best = apply(extreme, apply(IF_ELSE, apply(IS_NAN, X), _worst(extreme), X))
    columns = apply(TRANSPOSE, apply(Iota(FLOAT64), 1, 1, X.shape[1]))
    position: Node = apply(ROW_MAXS, apply(IF_ELSE, apply(EQUAL, X, best), columns, 1.0))
    return position


@operator(
    "rowIndexMax",
    facts=_facts,
    expand=partial(_as_aggregates, ROW_MAXS),
    index_maps=IndexMaps(("i_",), "i_"),
    routine=Routine("extremes.of_largest", _nanoseconds),
)
def ROW_INDEX_MAX(target: Matrix) -> Dense:
    """The column of each row's largest cell: the last of equal ones, and never a NaN if there is a number."""
    return _last_place(ROW_MAXS, target)


@operator(
    "rowIndexMin",
    facts=_facts,
    expand=partial(_as_aggregates, ROW_MINS),
    index_maps=IndexMaps(("i_",), "i_"),
    routine=Routine("extremes.of_smallest", _nanoseconds),
)
def ROW_INDEX_MIN(target: Matrix) -> Dense:
    """The column of each row's smallest cell, chosen as `rowIndexMax` chooses."""
    return _last_place(ROW_MINS, target)


def _last_place(extreme: Reduce, X: Matrix) -> Dense:
    rows, cols = X.shape
    if isinstance(X, Sparse) and cols:
        return _last_place_in_sparse(extreme, X).reshape(rows, 1)
    places = np.zeros((rows, 1))
    if isinstance(X, np.ndarray) and cols:
        for some in tiles(rows, cols):  # the first place in a tile turned by half a circle, in one long copy
            places[some][::-1] = cols - _first_place(extreme, X[some].ravel()[::-1].copy().reshape(-1, cols))
    return places


def _last_place_in_sparse(extreme: Reduce, X: Sparse) -> Dense:
    (rows, cols), counts, better = X.shape, np.diff(X.indptr), _better(extreme)
    has_zero, filled, row_of = counts < cols, np.flatnonzero(counts), X.row_of_each()
    best, places = np.where(has_zero, 0.0, _worst(extreme)), np.ones(rows)
    best[filled] = better(best[filled], better.reduceat(X.data, X.indptr[filled]))
    if (zero_wins := has_zero & (best == 0)).any():
        # A row's last zero comes just before the cells that are stored without a gap up to its end.
        to_row_end = np.repeat(X.indptr[1:], counts) - np.arange(X.nnz)
        gapless = np.bincount(row_of[X.indices + to_row_end == cols], minlength=rows)
        places = np.where(zero_wins, cols - gapless, places)
    winners = np.flatnonzero(X.data == np.repeat(best, counts))
    np.maximum.at(places, row_of[winners], X.indices[winners] + 1.0)
    return places


def _first_place(extreme: Reduce, X: Dense) -> Cells:
    """From 0, among the numbers of each row. In a row of nothing but NaN it is the last."""
    places: Cells = ArgExtreme(extreme.fold, 1).reference(X)  # which stops at a NaN
    if not np.isnan(X.take(places[:, 0] + np.arange(0, X.size, X.shape[1]))).any():
        return places
    is_best = np.equal(X, _better(extreme).reduce(X, axis=1, keepdims=True))
    places[:, 0] = np.where(is_best.any(axis=1), is_best.argmax(axis=1), X.shape[1] - 1)
    return places
