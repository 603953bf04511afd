"""`rowIndexMax` and `rowIndexMin`, which differ from `ArgExtreme` on ties and on NaN."""

import math
from functools import partial

import numpy as np

from matfuse.ir import Facts, IndexMaps, Node, NodeBuilder
from matfuse.ir.facts import FLOAT64
from matfuse.ops.composite import building
from matfuse.ops.core.arg_extreme import ArgExtreme
from matfuse.ops.core.arithmetic import EQUAL, IF_ELSE, IS_NAN
from matfuse.ops.core.iota import Iota
from matfuse.ops.core.reduce import ROW_MAXS, ROW_MINS, Reduce
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.definition import operator
from matfuse.ops.runs import take_rows, tiles
from matfuse.values import Dense, Matrix, Sparse, as_dense
from matfuse.values.sparse import Cells

FEWEST_CELLS_WORTH_FUSING = 1 << 18


def _facts(X: Facts) -> Facts:
    return Facts.matrix(X.rows, 1)


def _worst(extreme: Reduce) -> float:
    return -math.inf if extreme is ROW_MAXS else math.inf


def _as_aggregates(extreme: Reduce, build: NodeBuilder, X: Node) -> Node | None:
    """More arithmetic than the reference, but a kernel can then avoid storing a computed `X`."""
    if X.is_leaf or X.facts.sparse or X.facts.cells < FEWEST_CELLS_WORTH_FUSING:
        return None
    apply = building(build)
    best = apply(extreme, apply(IF_ELSE, apply(IS_NAN, X), _worst(extreme), X))
    columns = apply(TRANSPOSE, apply(Iota(FLOAT64), 1, 1, X.shape[1]))
    position: Node = apply(ROW_MAXS, apply(IF_ELSE, apply(EQUAL, X, best), columns, 1.0))
    return position


@operator(
    "rowIndexMax", facts=_facts, expand=partial(_as_aggregates, ROW_MAXS), index_maps=IndexMaps(("i_",), "i_")
)
def ROW_INDEX_MAX(target: Matrix) -> Dense:
    """The column of each row's largest cell: the last of equal ones, and never a NaN if there is a number."""
    return _last_place(ROW_MAXS, target)


@operator(
    "rowIndexMin", facts=_facts, expand=partial(_as_aggregates, ROW_MINS), index_maps=IndexMaps(("i_",), "i_")
)
def ROW_INDEX_MIN(target: Matrix) -> Dense:
    """The column of each row's smallest cell, chosen as `rowIndexMax` chooses."""
    return _last_place(ROW_MINS, target)


def _last_place(extreme: Reduce, X: Matrix) -> Dense:
    """The first place in `X` turned by half a circle, which takes one long copy."""
    rows, cols = X.shape
    places = np.zeros((rows, 1))
    if isinstance(X, Sparse) and cols:
        numbers = X.data[::-1].copy()
        numbers[np.isnan(numbers)] = _worst(extreme)
        turned = Sparse(X.shape, X.nnz - X.indptr[::-1], cols - 1 - X.indices[::-1], numbers)
        places[::-1] = cols - ArgExtreme(extreme.fold, 1).reference(turned)
        full = np.flatnonzero(np.diff(X.indptr) == cols)  # with no zero, what stands for a NaN might win
        places[full] = _last_place(extreme, as_dense(take_rows(X, full)))
    elif isinstance(X, np.ndarray) and cols:
        for some in tiles(rows, cols):
            places[some][::-1] = cols - _first_place(extreme, X[some].ravel()[::-1].copy().reshape(-1, cols))
    return places


def _first_place(extreme: Reduce, X: Dense) -> Cells:
    """From 0, among the numbers of each row. In a row of nothing but NaN it is the last."""
    places: Cells = ArgExtreme(extreme.fold, 1).reference(X)  # which stops at a NaN
    if not np.isnan(X.take(places[:, 0] + np.arange(0, X.size, X.shape[1]))).any():
        return places
    is_best = np.equal(X, (np.fmax if extreme is ROW_MAXS else np.fmin).reduce(X, axis=1, keepdims=True))
    places[:, 0] = np.where(is_best.any(axis=1), is_best.argmax(axis=1), X.shape[1] - 1)
    return places
