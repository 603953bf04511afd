"""`aggregate`: a summary of the rows in each group."""

from typing import Any

import numpy as np

from matfuse.ir import Facts
from matfuse.ir.facts import known_unequal
from matfuse.ops.checks import (
    require_at_least,
    require_choice,
    require_columns,
)
from matfuse.ops.core.summation import sum_by_group
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.definition import operator
from matfuse.ops.library.casts import to_int
from matfuse.ops.library.grouping import category_count, check_categories
from matfuse.support.errors import ArgumentError, ShapeError
from matfuse.values import Dense, Matrix, Sparse, as_dense, best_storage
from matfuse.values.memory import require_dense
from matfuse.values.sparse import Indices

SUMMARIES = ("sum", "count", "mean", "variance", "centralmoment", "min", "max")


def _aggregate_facts(
    target: Facts, groups: Facts, fn: Facts, weights: Facts, count: Facts, order: Facts
) -> Facts:
    require_choice("aggregate", "fn", fn.value, SUMMARIES)
    require_columns("aggregate", groups, weights)
    require_at_least("aggregate", 0, ngroups=count)
    is_order_known = order.value is not None or not order.is_scalar
    if fn.value == "centralmoment" and is_order_known and to_int(order.value or 0) not in (2, 3, 4):
        raise ArgumentError('`aggregate` with fn="centralmoment" needs an `order` of 2, 3 or 4')
    if target.is_opaque or groups.is_opaque:
        return Facts.matrix(count.value, None, None)
    is_row = target.shape == (1, groups.rows)
    if not is_row and known_unequal(target.rows, groups.rows):
        raise ShapeError(f"`aggregate` has {groups.rows} groups for the {target.rows} rows of its target")
    return Facts.matrix(count.value, 1 if is_row else target.cols, None if target.sparse else False)


@operator(
    "aggregate",
    "groupedAggregate",
    facts=_aggregate_facts,
    work=lambda result, X, *_: 10 * X.stored,
    distributed="grouping.aggregate",
)
def AGGREGATE(
    target: Matrix,
    groups: Dense,
    fn: str,
    weights: Dense | None = None,
    ngroups: int | None = None,
    order: int | str | None = None,
) -> Matrix:
    """Row g summarises the rows of `target` in group g, column by column. An empty group gives 0.

    `fn` is `"sum"`, `"count"`, `"mean"`, `"variance"`, `"min"` or `"max"`, or `"centralmoment"` with an
    `order`. Weights are frequencies.
    """
    X = TRANSPOSE(target) if target.shape == (1, len(groups)) else target
    check_categories("aggregate", groups[:, 0])
    count = category_count("aggregate", groups) if ngroups is None else ngroups
    require_dense(count + 1, 1 if isinstance(X, Sparse) and fn == "sum" else X.shape[1])
    # Rows of groups beyond the last go to a spare one.
    rows = Groups(np.minimum(groups[:, 0], count + 1).astype(np.int64) - 1, count + 1, weights)
    with np.errstate(all="ignore"):
        summary = rows.summarise(X, fn, to_int(order or 2))
    if isinstance(summary, Sparse):
        return best_storage(summary.row_range(0, count))
    return summary[:count].copy()


class Groups:
    """The rows of a matrix, each with a group and a frequency weight."""

    def __init__(self, of_row: Indices, count: int, weights: Dense | None) -> None:
        self.of_row, self.count = of_row, count
        self.weights = None if weights is None else weights[:, 0]
        self.sizes = np.bincount(of_row, self.weights, count).astype(np.float64).reshape(-1, 1)

    def summarise(self, X: Matrix, fn: str, order: int) -> Matrix:
        if fn == "count":
            return np.repeat(self.sizes, X.shape[1], axis=1)
        if fn in ("min", "max"):
            return self.extremes(X, np.minimum if fn == "min" else np.maximum)
        sums = self.sums(X, is_compensated=fn in ("sum", "mean"))
        if fn == "sum":
            return sums
        means: Dense = np.where(self.sizes != 0, as_dense(sums) / self.sizes, 0.0)
        if fn == "mean":
            return means
        # Correct the rounding, so that equal values have no spread at all.
        means += np.where(self.sizes != 0, self.deviations(X, means, 1) / self.sizes, 0.0)
        if fn == "centralmoment":
            return self.deviations(X, means, order) / self.sizes
        has_spread = (self.sizes != 0) & (self.sizes != 1)
        return np.where(has_spread, self.deviations(X, means, 2) / (self.sizes - 1), 0.0)

    def sums(self, X: Matrix, is_compensated: bool = False) -> Matrix:
        if X.shape[1] == 1:
            terms = as_dense(X)[:, 0] if self.weights is None else as_dense(X)[:, 0] * self.weights
            if is_compensated:
                return sum_by_group(terms, self.of_row, self.count).reshape(-1, 1)
            return np.bincount(self.of_row, terms, self.count).astype(np.float64).reshape(-1, 1)
        import scipy.sparse

        n = len(self.of_row)
        cells = (np.ones(n) if self.weights is None else self.weights, self.of_row, np.arange(n + 1))
        members = scipy.sparse.csc_array(cells, shape=(self.count, n))
        if isinstance(X, Sparse):
            return Sparse.from_scipy(members.tocsr() @ X.scipy())
        return np.ascontiguousarray(members @ X)

    def deviations(self, X: Matrix, means: Dense, order: int) -> Dense:
        """The sums of `(x - mean) ^ order`."""
        if not isinstance(X, Sparse):
            cells = means.take(self.of_row, axis=0)
            np.subtract(X, cells, out=cells)
            cells **= order
            return as_dense(self.sums(cells))
        stored = X.with_data((X.data - means[self.of_row[X.row_of_each()], X.indices]) ** order)
        zeros = self.sizes - as_dense(self.sums(X.with_data(np.ones(X.nnz))))
        total: Dense = as_dense(self.sums(stored)) + np.where(zeros != 0, zeros * (-means) ** order, 0.0)
        return total

    def extremes(self, X: Matrix, pick: np.ufunc) -> Dense:
        """As in SystemDS, a weight multiplies its value."""
        cols = X.shape[1]
        weights: Any = np.ones(X.shape[0]) if self.weights is None else self.weights
        if isinstance(X, Sparse):
            rows = X.row_of_each()
            places, values = self.of_row[rows] * cols + X.indices, X.data * weights[rows]
        else:
            places, values = (
                (self.of_row[:, None] * cols + np.arange(cols)).ravel(),
                (X * weights[:, None]).ravel(),
            )
        members = np.bincount(self.of_row, minlength=self.count).reshape(-1, 1)
        stored = np.bincount(places, minlength=self.count * cols).reshape(self.count, cols)
        result = np.where((stored < members) | (members == 0), 0.0, np.inf if pick is np.minimum else -np.inf)
        pick.at(result.reshape(-1), places, values)
        return result
