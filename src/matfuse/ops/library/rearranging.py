"""The same rows in another order."""

import math

import numpy as np

from matfuse.ir import Facts, IndexMaps, Routine
from matfuse.ops.checks import same
from matfuse.ops.core.view import SLICE
from matfuse.ops.definition import operator
from matfuse.ops.library.bounds import to_range
from matfuse.ops.library.distinct import differs_from_previous
from matfuse.ops.runs import take_rows
from matfuse.support.errors import ShapeError
from matfuse.values import Dense, Matrix, Sparse, as_dense
from matfuse.values.sparse import Indices

FEW_ROWS = 512


@operator("roll", facts=same, index_maps=IndexMaps(("_j",), "_j"), distributed="rectangles.roll")
def ROLL(X: Matrix, shift: int) -> Matrix:
    """The rows moved down by `shift`; those that leave the bottom come back at the top."""
    shift %= max(X.shape[0], 1)
    if isinstance(X, Sparse):
        return take_rows(X, np.roll(np.arange(X.shape[0]), shift))
    return np.roll(X, shift, axis=0)


def stable_order(keys: Dense, decreasing: bool) -> Indices:
    """The positions that sort `keys`, with equal ones in their first order. NaN is the largest."""
    n, keys = len(keys), -keys if decreasing else keys
    if n <= FEW_ROWS or n >= 2**31 or (keys[:-1] <= keys[1:]).all():
        order = np.argsort(keys, kind="stable")
    else:
        # NumPy's unstable sort is vectorised and several times quicker, even with the ties mended afterwards.
        order = np.argsort(keys)
        is_new = differs_from_previous(keys[order])
        if not is_new.all():
            order = np.sort(np.cumsum(is_new) << 32 | order) & 0xFFFFFFFF
    return np.roll(order, np.count_nonzero(np.isnan(keys))) if decreasing else order


def _order_facts(target: Facts, by: Facts, decreasing: Facts, index_return: Facts) -> Facts:
    if by.value is not None and target.cols is not None:
        to_range(by.value, by.value, target.cols, "column")
    if by.is_matrix and not by.is_opaque and min(by.shape) != 1:
        raise ShapeError(f"`by` of `order` must be a number or a vector, not a {by.size_text} matrix")
    if index_return.value is None:
        return Facts.matrix(target.rows, None, None)
    return Facts.matrix(target.rows, 1) if index_return.value else same(target)


def _order_work(result: Facts, target: Facts, by: Facts, *_: Facts) -> float:
    return 4 * (result.stored + by.cells * target.shape[0] * math.log2(target.shape[0] + 1))


@operator(
    "order",
    facts=_order_facts,
    work=_order_work,
    routine=Routine("sorting.order", 0.6, 1 << 15),
    working_copies=2,
    distributed="sorting.order",
)
def ORDER(
    target: Matrix, by: Dense | int = 1, decreasing: bool = False, index__return: bool = False
) -> Matrix:
    """The rows sorted by one column or a vector of them, or the positions that they come from.

    Equal rows keep their order in both directions. NaN is the largest value.
    """
    rows, cols = target.shape
    columns = by.ravel().tolist() if isinstance(by, np.ndarray) else [by]
    columns = [to_range(column, column, cols, "column")[1] for column in columns]
    if cols == 1 and not index__return:
        values = np.sort(as_dense(target), axis=0)
        return values[::-1].copy() if decreasing else values
    order = None
    for column in reversed(columns):
        keys = as_dense(SLICE(target, None, None, column - 1, 1)).reshape(rows)
        order = (
            stable_order(keys, decreasing) if order is None else order[stable_order(keys[order], decreasing)]
        )
    assert order is not None
    return order.astype(np.float64)[:, None] + 1 if index__return else take_rows(target, order)
