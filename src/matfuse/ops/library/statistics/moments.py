"""Variances, moments, covariances and products of cells."""

from __future__ import annotations

from typing import Any

import numpy as np

from matfuse.ir import Builder, Facts, IndexMaps, Kind, Node
from matfuse.ops.checks import require_columns
from matfuse.ops.composite import Do, building, evaluate, expansion
from matfuse.ops.core.arithmetic import (
    DIVIDE,
    EQUAL,
    IF_ELSE,
    MAXIMUM,
    MINIMUM,
    MULTIPLY,
    POWER,
    SQRT,
    SQUARE,
    SUBTRACT,
)
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import AGGREGATES, COL_SUMS, ROW_SUMS, SUM, Axis, Reduce
from matfuse.ops.definition import Definition, operator
from matfuse.ops.signature import facts_of
from matfuse.support.errors import ArgumentError
from matfuse.values import Dense, Matrix, Sparse, Value
from matfuse.values.sparse import Indices


def _groups(X: Sparse, total: Reduce) -> tuple[Indices, int]:
    """Which result each stored cell belongs to, and how many results there are."""
    if total.axis is Axis.ALL:
        return np.zeros(X.nnz, np.intp), 1
    groups, size = (X.row_of_each(), X.shape[0]) if total.axis is Axis.ROW else (X.indices, X.shape[1])
    return groups.astype(np.intp), size


def _shaped(results: Any, X: Matrix, total: Reduce) -> Value:
    if total.axis is Axis.ALL:
        return float(np.ravel(results)[0])
    return results.reshape(total.facts(facts_of(X)).shape)


def _sparse_squared_deviations(X: Sparse, total: Reduce) -> Value:
    (groups, size), n = _groups(X, total), total.count(X.shape)
    zeros = n - np.bincount(groups, minlength=size)
    with np.errstate(all="ignore"):
        means = np.bincount(groups, X.data, size) / max(n, 1)
        if not zeros.all():  # correct the rounding, so that equal cells have no spread at all
            means += (np.bincount(groups, X.data - means[groups], size) - zeros * means) / max(n, 1)
        deviations = X.data - means[groups]
        deviations *= deviations
        squares = np.bincount(groups, deviations, size) + np.where(zeros > 0, zeros * means**2, 0.0)
    return _shaped(squares, X, total)


def _less_mean(do: Do, X: Any, mean: Any, axis: Axis) -> Any:
    """Rounding can put the mean of equal cells beside them, which would give them a spread."""
    least, most = (do(AGGREGATES[fold, axis], X) for fold in (MINIMUM, MAXIMUM))
    return do(SUBTRACT, X, do(MINIMUM, do(MAXIMUM, mean, least), most))


def _variance(do: Do, X: Any, total: Reduce) -> Any:
    n = total.count(X.shape)
    if isinstance(X, Sparse):
        squares = _sparse_squared_deviations(X, total)
    else:
        mean = do(DIVIDE, do(total, X), float(max(n, 1)))
        squares = do(total, do(SQUARE, _less_mean(do, X, mean, total.axis)))
    # One value has variance 0. No values give NaN, but an empty row or column gives 0.
    return do(DIVIDE, squares, 0.0 if n == 0 and total.axis is Axis.ALL else float(max(n - 1, 1)))


def _spread(name: str, total: Reduce, takes_root: bool, doc: str) -> Definition:
    def formula(do: Do, X: Any) -> Any:
        variance = _variance(do, X, total)
        return do(SQRT, variance) if takes_root else variance

    def function(target: Matrix) -> Value:
        return formula(evaluate, target)

    def expand(build: Builder, X: Node) -> Node | None:
        return None if X.facts.sparse else formula(building(build), X)  # `X - mean` would visit every zero

    function.__doc__ = doc
    function.__annotations__["return"] = "float" if total.axis is Axis.ALL else "Dense"
    return (
        operator(name, facts=total.facts, expand=expand, index_maps=IndexMaps(("i_",), "i_"))
        if total.axis is Axis.ROW
        else operator(name, facts=total.facts, expand=expand, distributed="spreads.variance")
    )(function)


VAR = _spread("var", SUM, False, "The variance of all cells, divided by n - 1. That of one cell is 0.")
ROW_VARS = _spread("rowVars", ROW_SUMS, False, "The variance of each row.")
COL_VARS = _spread("colVars", COL_SUMS, False, "The variance of each column.")
SD = _spread("sd", SUM, True, "The square root of `var`.")
ROW_SDS = _spread("rowSds", ROW_SUMS, True, "The standard deviation of each row.")
COL_SDS = _spread("colSds", COL_SUMS, True, "The standard deviation of each column.")


# As in `prod`, a zero wins even against NaN.
PRODUCT_OF_PARTS = Cellwise("prod", lambda m, a, b: m.where((a == 0) | (b == 0), 0.0, a * b), "")


def _product(name: str, total: Reduce, doc: str) -> Definition:
    def function(target: Matrix) -> Value:
        with np.errstate(all="ignore"):
            if isinstance(target, Sparse):
                groups, size = _groups(target, total)
                has_zero = np.bincount(groups, minlength=size) < total.count(target.shape)
                products = np.ones(size)
                np.multiply.at(products, groups, target.data)
            else:
                products, has_zero = target.prod(total.axis.value), ~target.all(total.axis.value)
        return _shaped(np.where(has_zero, 0.0, products), target, total)

    function.__doc__ = doc
    function.__annotations__["return"] = "float" if total.axis is Axis.ALL else "Dense"
    kept = {Axis.ALL: "", Axis.ROW: "i_", Axis.COL: "_j"}[total.axis]
    return operator(name, facts=total.facts, index_maps=IndexMaps(("ij",), kept, PRODUCT_OF_PARTS))(function)


PROD = _product("prod", SUM, "The product of all cells. It is 0 if any is, even beside NaN or infinity.")
ROW_PRODS = _product("rowProds", ROW_SUMS, "The product of each row.")
COL_PRODS = _product("colProds", COL_SUMS, "The product of each column.")


def _is_omitted(operand: Any) -> bool:
    return operand is None or (isinstance(operand, Node) and operand.facts.kind is Kind.NOTHING)


def _count(do: Do, x: Any, weights: Any) -> Any:
    return float(x.shape[0]) if _is_omitted(weights) else do(SUM, weights)


def _total(do: Do, x: Any, weights: Any) -> Any:
    return do(SUM, x if _is_omitted(weights) else do(MULTIPLY, x, weights))


def _mean(do: Do, x: Any, weights: Any) -> Any:
    return do(DIVIDE, _total(do, x, weights), _count(do, x, weights))


def _centred(do: Do, x: Any, weights: Any) -> Any:
    return _less_mean(do, x, _mean(do, x, weights), Axis.ALL)


def _moment(do: Do, x: Any, weights: Any, order: int) -> Any:
    return _mean(do, do(POWER, _centred(do, x, weights), order), weights)


def _covariance(do: Do, x: Any, y: Any, weights: Any) -> Any:
    n = _count(do, x, weights)
    products = _total(do, do(MULTIPLY, _centred(do, x, weights), _centred(do, y, weights)), weights)
    return do(DIVIDE, products, do(IF_ELSE, do(EQUAL, n, 1.0), 1.0, do(SUBTRACT, n, 1.0)))


def _of_columns(name: str, *vectors: Facts) -> Facts:
    require_columns(name, *vectors)
    return Facts.scalar(float)


@operator("mean", "avg", facts=lambda *columns: _of_columns("mean", *columns), expand=expansion(_mean))
def WEIGHTED_MEAN(x: Dense, weights: Dense) -> float:
    """The mean of a column in which each value counts as often as its weight says."""
    return float(_mean(evaluate, x, weights))


def _moment_facts(*inputs: Facts) -> Facts:
    if inputs[-1].value not in (None, 2, 3, 4):
        raise ArgumentError(f"`order` of `moment` must be 2, 3 or 4, not {inputs[-1].value}")
    return _of_columns("moment", *inputs[:-1])


def _expand_moment(build: Builder, x: Node, *rest: Node) -> Node | None:
    weights, order = rest[0] if len(rest) == 2 else None, rest[-1].value
    return None if order is None else _moment(building(build), x, weights, int(order))


@operator("moment", "centralMoment", facts=_moment_facts, expand=_expand_moment)
def MOMENT(x: Dense, order: int) -> float:
    """The central moment of a column, of order 2, 3 or 4, divided by n."""
    return float(_moment(evaluate, x, None, order))


@operator("moment", "centralMoment", facts=_moment_facts, expand=_expand_moment)
def WEIGHTED_MOMENT(x: Dense, weights: Dense, order: int) -> float:
    """The same with frequency weights: n is their sum."""
    return float(_moment(evaluate, x, weights, order))


@operator("cov", facts=lambda *columns: _of_columns("cov", *columns), expand=expansion(_covariance))
def COV(x: Dense, y: Dense, weights: Dense | None = None) -> float:
    """The covariance of two columns, divided by n - 1. With frequency weights, n is their sum."""
    return float(_covariance(evaluate, x, y, weights)) + 0.0
