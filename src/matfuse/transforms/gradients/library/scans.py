"""Running sums, products and extremes, and the products of whole axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from matfuse.frontends.numpy.definitions.indexing import scatter
from matfuse.frontends.numpy.definitions.shapes import arange
from matfuse.frontends.numpy.nodes import Recorded
from matfuse.ops.core.arithmetic import ADD, MULTIPLY
from matfuse.ops.core.scan import Scan
from matfuse.ops.library.recurrence import CUMSUMPROD
from matfuse.ops.library.statistics import moments
from matfuse.transforms.gradients import rules
from matfuse.transforms.gradients.library.notation import as_pullback, pullback
from matfuse.transforms.gradients.rules import Gain
from matfuse.transforms.gradients.terms import Term


def _later(a: Any, by: int, fill: float) -> Any:
    """Each cell moved so far along the first axis."""
    return np.concatenate([np.full_like(a[:by], fill), a[:-by]])


def _carried_back(g: Any, factors: Any) -> Any:
    """`s[i] = g[i] + factors[i + 1] * s[i + 1]`, by doubling. A quotient of products would fail at a zero."""
    g, factors, reach = g[::-1], _later(factors[::-1], 1, 0), 1
    while reach < len(g):
        g, factors = g + factors * _later(g, reach, 0), factors * _later(factors, reach, 0)
        reach *= 2
    return g[::-1]


def _running_product(g: Any, y: Any, X: Any) -> Any:
    return _carried_back(g, X) * _later(y, 1, 1)


def _running_extreme(g: Any, y: Any, X: Any) -> Any:
    """Of equal cells, the latest so far has the gradient."""
    places = arange(0, 1, len(X)).reshape(-1, *[1] * (X.ndim - 1))
    total: Any = np.zeros_like(X)
    winners: Any = np.maximum.accumulate(np.where(y == X, places, 0))
    scatter(total, {0: winners}, g, adds=True)
    return total


def _along(rule: Callable[..., Any], axis: int, *tensors: Any) -> Any:
    return np.moveaxis(rule(*[np.moveaxis(each, axis, 0) for each in tensors]), 0, axis)


@rules.pullback(Scan)
def scan(node: Recorded, g: Term) -> list[Gain]:
    assert isinstance(node.op, Scan)
    fold, axis = node.op.fold, node.op.axis
    if fold is ADD:
        return as_pullback(lambda g, *_: np.flip(np.cumsum(np.flip(g, axis), axis), axis))(node, g)
    rule = _running_product if fold is MULTIPLY else _running_extreme
    return as_pullback(partial(_along, rule, axis))(node, g if fold is MULTIPLY else g.exact)


@pullback(CUMSUMPROD)
def recurrence(g: Any, y: Any, X: Any) -> Any:
    carried = _carried_back(g, X[:, 1:])
    return np.hstack([carried, carried * _later(y, 1, 0)])


@pullback(np.prod)
def product(g: Any, _: Any, X: Any, axis: tuple[int, ...]) -> Any:
    """The slope by a cell is the product of all before it, times that of all after it."""
    first = range(len(axis))
    moved = np.moveaxis(X, axis, first)
    cells = moved.reshape(math.prod(moved.shape[: len(axis)]), g.size)
    before, after = [_later(np.cumprod(each, 0), 1, 1) for each in (cells, cells[::-1])]
    return np.moveaxis((g.ravel() * before * after[::-1]).reshape(moved.shape), first, axis)


for _op, _axes in ((moments.PROD, (0, 1)), (moments.ROW_PRODS, (1,)), (moments.COL_PRODS, (0,))):
    pullback(_op)(partial(product, axis=_axes))
