"""Sorting, and what is read off sorted cells; variances. Equal cells keep their order."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from matfuse.ops.library.statistics import moments, order_statistics
from matfuse.transforms.gradients.library.notation import equivalent
from matfuse.transforms.gradients.rules import no_rule


@equivalent(np.sort)
def sort(a: Any, axis: int) -> Any:
    return np.take_along_axis(a, np.argsort(a, axis), axis)


@equivalent(np.partition)
def partition(a: Any, kth: Any, axis: int) -> Any:
    """By their ranks, since `argpartition` may leave the cells in another order."""
    ranks = np.argsort(np.argsort(np.partition(a, kth, axis), axis), axis)
    return np.take_along_axis(sort(a, axis), ranks, axis)


def _between(cells: Any, places: Any) -> Any:
    """Along the first axis, at places that need not be whole."""
    low = np.clip(np.floor(places), 0, max(len(cells) - 2, 0))
    first, second = [cells[np.minimum(at, len(cells) - 1).astype(int)] for at in (low, low + 1)]
    beyond = (places - low).reshape(*places.shape, *[1] * (cells.ndim - 1))
    return first * (1 - beyond) + second * beyond


@equivalent(np.quantile)
def quantile(a: Any, q: Any, axis: tuple[int, ...], method: str = "linear") -> Any:
    if method != "linear":
        raise no_rule(f"a quantile with `method={method!r}`")
    count = math.prod([a.shape[place] for place in axis])
    cells = np.moveaxis(a, axis, range(len(axis))).reshape(count, -1)
    return _between(sort(cells, 0), q * (count - 1))


@equivalent(np.percentile)
def percentile(a: Any, q: Any, **options: Any) -> Any:
    return quantile(a, q / 100, **options)


@equivalent(np.median)
def median(a: Any, axis: tuple[int, ...]) -> Any:
    return quantile(a, np.full_like(a, 0.5, shape=()), axis)


@equivalent(np.interp)
def interp(x: Any, xp: Any, fp: Any) -> Any:
    """At a knot, the slope is that on its right, or for the last one on its left."""
    if len(xp) == 1:
        return np.broadcast_to(fp[0], x.shape)
    at = np.clip(np.searchsorted(xp, x, "right") - 1, 0, len(xp) - 2)
    beyond = (x - xp[at]) / (xp[at + 1] - xp[at])
    beyond = np.where(x < xp[0], 0, np.where(x > xp[-1], 1, beyond))
    return fp[at] * (1 - beyond) + fp[at + 1] * beyond


@equivalent(order_statistics.QUANTILE)
def quantile_of_a_column(x: Any, p: Any) -> Any:
    cells, n = sort(x.ravel(), 0), len(x)
    rank = np.maximum(np.ceil(p * np.full_like(x, n, shape=())), 1).astype(int)
    if rank.ndim or n % 2:
        return cells[rank - 1]
    return (cells[rank - 1] + cells[np.where((p == 0) | (rank == n), rank - 1, rank)]) / 2


@equivalent(order_statistics.MEDIAN)
def median_of_a_column(x: Any, weights: Any) -> Any:
    return median(x, (0, 1)) if weights is None else None


def _spread(X: Any, axis: Any, takes_root: bool) -> Any:
    """Only that of a sparse matrix is still a call."""
    count = X.size if axis is None else X.shape[axis]
    variance = ((X - X.mean(axis, keepdims=True)) ** 2).sum(axis) / max(count - 1, 1)
    return np.sqrt(variance) if takes_root else variance


for _axis, _variance, _deviation in (
    (None, moments.VAR, moments.SD),
    (1, moments.ROW_VARS, moments.ROW_SDS),
    (0, moments.COL_VARS, moments.COL_SDS),
):
    equivalent(_variance)(partial(_spread, axis=_axis, takes_root=False))
    equivalent(_deviation)(partial(_spread, axis=_axis, takes_root=True))
