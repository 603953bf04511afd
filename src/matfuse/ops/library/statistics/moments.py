"""Variances and products: of all cells, of each row or of each column."""

from typing import Any

import numpy as np

from matfuse.ir import IndexMaps, Node, NodeBuilder
from matfuse.ops.composite import Interpreter, building, evaluate
from matfuse.ops.core.arithmetic import (
    DIVIDE,
    MAXIMUM,
    MINIMUM,
    SQRT,
    SQUARE,
    SUBTRACT,
)
from matfuse.ops.core.elementary import EXACT_PRODUCT
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import AGGREGATES, COL_SUMS, ROW_SUMS, SUM, Axis, Reduce
from matfuse.ops.definition import Definition, operator
from matfuse.ops.signature import facts_of
from matfuse.values import Dense, Matrix, Sparse, Value
from matfuse.values.sparse import Cells, Indices


def _groups(X: Sparse, total: Reduce) -> tuple[Indices, int]:
    """Which result each stored cell belongs to, and how many results there are."""
    if total.axis is Axis.ALL:
        return np.zeros(X.nnz, np.intp), 1
    groups, size = (X.row_of_each(), X.shape[0]) if total.axis is Axis.ROW else (X.indices, X.shape[1])
    return groups.astype(np.intp), size


def _shaped(results: Cells, X: Matrix, total: Reduce) -> Dense | float:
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


MEAN_WITHIN = Cellwise(
    "within",
    lambda m, mean, least, most: m.minimum(m.maximum(mean, least), most),
    "A mean, held between the extremes of its cells. Only rounding tells it from the mean.",
    cost=2,
    derivative=lambda y, mean, least, most: (1, None, None),
)


def less_mean(apply: Interpreter, X: Any, mean: Any, axis: Axis) -> Any:
    """Rounding can put the mean of equal cells beside them, which would give them a spread."""
    least, most = (apply(AGGREGATES[fold, axis], X) for fold in (MINIMUM, MAXIMUM))
    return apply(SUBTRACT, X, apply(MEAN_WITHIN, mean, least, most))


def _variance(apply: Interpreter, X: Any, total: Reduce) -> Any:
    n = total.count(X.shape)
    if isinstance(X, Sparse):
        squares = _sparse_squared_deviations(X, total)
    else:
        mean = apply(DIVIDE, apply(total, X), float(max(n, 1)))
        squares = apply(total, apply(SQUARE, less_mean(apply, X, mean, Axis(total.axes))))
    # One value has variance 0. No values give NaN, but an empty row or column gives 0.
    return apply(DIVIDE, squares, 0.0 if n == 0 and total.axis is Axis.ALL else float(max(n - 1, 1)))


def _spread(name: str, total: Reduce, takes_root: bool, doc: str) -> Definition:
    def formula(apply: Interpreter, X: Any) -> Any:
        variance = _variance(apply, X, total)
        return apply(SQRT, variance) if takes_root else variance

    def function(target: Matrix) -> Value:
        spread: Value = formula(evaluate, target)
        return spread

    def expand(build: NodeBuilder, X: Node) -> Node | None:
        return None if X.facts.sparse else formula(building(build), X)  # `X - mean` would visit every zero

    function.__doc__ = doc
    function.__annotations__["return"] = float if total.axis is Axis.ALL else Dense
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


def _product(name: str, total: Reduce, doc: str) -> Definition:
    def function(target: Matrix) -> Value:
        with np.errstate(all="ignore"):
            if isinstance(target, Sparse):
                groups, size = _groups(target, total)
                has_zero = np.bincount(groups, minlength=size) < total.count(target.shape)
                products = np.ones(size)
                np.multiply.at(products, groups, target.data)
            else:
                products, has_zero = target.prod(total.axes), ~np.asarray(target.all(total.axes))
        return _shaped(np.where(has_zero, 0.0, products), target, total)

    function.__doc__ = doc
    function.__annotations__["return"] = float if total.axis is Axis.ALL else Dense
    kept = {Axis.ALL: "", Axis.ROW: "i_", Axis.COL: "_j"}[Axis(total.axes)]
    return operator(name, facts=total.facts, index_maps=IndexMaps(("ij",), kept, EXACT_PRODUCT))(function)


PROD = _product("prod", SUM, "The product of all cells. It is 0 if any is, even beside NaN or infinity.")
ROW_PRODS = _product("rowProds", ROW_SUMS, "The product of each row.")
COL_PRODS = _product("colProds", COL_SUMS, "The product of each column.")
