"""Spread, order and correlation."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from matfuse.api.array import Array, as_array
from matfuse.api.exchange import BOOL, FLOAT, INT
from matfuse.api.functions.cells import cells, where
from matfuse.api.functions.dispatch import FUNCTIONS, implements, left_to_numpy, one_axis
from matfuse.api.functions.reductions import Reduction, mean, nanmean, total
from matfuse.api.functions.shapes import broadcast_to, ravel, reshaped, vstack
from matfuse.api.terms import apply
from matfuse.ops.core.arithmetic import DIVIDE
from matfuse.ops.core.reduce import Axis
from matfuse.ops.library.statistics.moments import COL_VARS, ROW_VARS, VAR
from matfuse.support.errors import ShapeError

SAMPLE_VARIANCES = {Axis.ALL: VAR, Axis.ROW: ROW_VARS, Axis.COL: COL_VARS}


@implements(np.var)
def var(
    a: Array, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False, correction: Any = None
) -> Array:
    reduction = Reduction(a, axis, keepdims)
    if a._form.sparse and reduction.count > 1:  # the deviations from the mean would be dense
        shape = () if reduction.direction is Axis.ALL else reduction.kept
        sample = Array(apply(SAMPLE_VARIANCES[reduction.direction], a._term), shape)
        squares = reshaped(sample, reduction.shape) * (reduction.count - 1)
    else:
        squares = total((a - mean(a, axis, keepdims=True)) ** 2, axis, keepdims=keepdims)
    return cells(
        DIVIDE, squares, np.maximum(reduction.count - (ddof if correction is None else correction), 0)
    )


@implements(np.std)
def std(a: Array, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False, correction: Any = None) -> Any:
    return np.sqrt(var(a, axis, ddof=ddof, keepdims=keepdims, correction=correction))


@implements(np.nanvar)
def nanvar(a: Array, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    present = a == a
    squares = total((a - nanmean(a, axis, keepdims=True)) ** 2, axis, keepdims=keepdims, where=present)
    freedom = total(present, axis, keepdims=keepdims) - ddof
    return where(freedom > 0, squares / freedom, math.nan)


@implements(np.nanstd)
def nanstd(a: Array, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    return np.sqrt(nanvar(a, axis, ddof=ddof, keepdims=keepdims))


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    a = as_array(a)
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    weights = as_array(weights)
    if weights.shape != a.shape:
        if axis is None or weights.shape != (a.shape[one_axis(axis, a.ndim)],):
            raise ShapeError(f"weights of shape {weights.shape} do not fit shape {a.shape} and axis {axis}")
        weights = weights[:, None] if one_axis(axis, a.ndim) == 0 else weights[None, :]
    return total(a * weights, axis, keepdims=keepdims) / total(weights, axis, keepdims=keepdims)


def _median(function: Callable[..., Any]) -> Callable[..., Array]:
    def median(a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
        reduction = Reduction(a, axis, keepdims)
        if not reduction.axes:
            return a.astype(FLOAT)
        if not a.size:
            return broadcast_to(as_array(math.nan), reduction.shape)
        return left_to_numpy(function, [a], reduction.shape, axis=tuple(reduction.axes))

    return median


def _quantile(function: Callable[..., Any]) -> Callable[..., Array]:
    def quantile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Any:
        a, q = as_array(a), as_array(q)
        a = a if a.shape else ravel(a)
        reduction = Reduction(a, axis, keepdims)
        reduction.require_cells(function.__name__)
        shape = q.shape + reduction.shape
        return left_to_numpy(function, [a, q], shape, axis=tuple(reduction.axes), method=method)

    return quantile


@implements(np.sort)
def sort(a: Array, axis: int | None = -1) -> Any:
    a = ravel(a) if axis is None else a
    return left_to_numpy(np.sort, [a], a.shape, dtype=a.dtype, axis=one_axis(axis or 0, a.ndim))


@implements(np.argsort)
def argsort(a: Array, axis: int | None = -1) -> Any:
    a = ravel(a) if axis is None else a
    return left_to_numpy(np.argsort, [a], a.shape, dtype=INT, axis=one_axis(axis or 0, a.ndim), kind="stable")


def _partitioning(function: Callable[..., Any]) -> Callable[..., Array]:
    def partition(a: Array, kth: Any, axis: int | None = -1) -> Any:
        a = ravel(a) if axis is None else a
        places = tuple(map(int, kth)) if np.ndim(kth) else int(kth)
        dtype = a.dtype if function is np.partition else INT
        return left_to_numpy(
            function, [a], a.shape, dtype=dtype, kth=places, axis=one_axis(axis or 0, a.ndim)
        )

    return partition


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    v = as_array(v)
    return reshaped(
        left_to_numpy(np.searchsorted, [as_array(a), v], v.shape or (1,), dtype=INT, side=side), v.shape
    )


@implements(np.isin)
def isin(element: Any, test_elements: Any, *, invert: bool = False) -> Any:
    x = as_array(element)
    found = left_to_numpy(np.isin, [x, as_array(test_elements)], x.shape or (1,), dtype=BOOL, invert=invert)
    return reshaped(found, x.shape)


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any) -> Any:
    x = as_array(x)
    return reshaped(left_to_numpy(np.interp, [x, as_array(xp), as_array(fp)], x.shape or (1,)), x.shape)


@implements(np.cov)
def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Any:
    given = [as_array(part) for part in (m, y) if part is not None]
    variables = vstack([part if rowvar or part.ndim < 2 else part.T for part in given])
    centred = variables.T - mean(variables.T, 0)
    freedom = len(centred) - (int(not bias) if ddof is None else ddof)
    return (centred.T @ centred / np.maximum(freedom, 0)).squeeze()


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariances = cov(x, y, rowvar)
    if not covariances.shape:
        return covariances / covariances
    deviations = np.sqrt(np.diag(covariances))
    return np.clip(covariances / deviations[:, None] / deviations, -1, 1)


FUNCTIONS.update({function: _median(function) for function in (np.median, np.nanmedian)})
FUNCTIONS.update({f: _quantile(f) for f in (np.quantile, np.percentile, np.nanquantile, np.nanpercentile)})
FUNCTIONS.update({function: _partitioning(function) for function in (np.partition, np.argpartition)})
