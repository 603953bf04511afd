"""Spread, order and correlation."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from matfuse.frontends.numpy.definitions.cells import squared_magnitude, where
from matfuse.frontends.numpy.definitions.joining import vstack
from matfuse.frontends.numpy.definitions.reductions import Reduction, mean, nanmean, ratio, total
from matfuse.frontends.numpy.definitions.shapes import permuted, ravel, reshaped, spread
from matfuse.frontends.numpy.dispatch import define_each, defines, left_to_numpy, one_axis, several_axes
from matfuse.frontends.numpy.dtypes import reduced_dtype
from matfuse.frontends.numpy.maps import common_dtype, converted
from matfuse.frontends.numpy.nodes import apply, cast
from matfuse.frontends.numpy.tensor import Tensor, as_tensor, constant
from matfuse.ir.facts import BOOL, FLOAT64, INT64
from matfuse.ops.library.statistics.moments import COL_VARS, ROW_VARS, VAR
from matfuse.support.errors import ShapeError

SAMPLE_VARIANCES = {(0, 1): VAR, (1,): ROW_VARS, (0,): COL_VARS}


@defines(np.var)
def var(
    a: Tensor, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False, correction: Any = None
) -> Tensor:
    reduction = Reduction(a, axis, keepdims)
    if a.is_sparse and reduction.count > 1 and a.dtype.kind != "c":  # the deviations would be dense
        sample = apply(SAMPLE_VARIANCES[reduction.axes], cast(a.node, FLOAT64))
        squares = Tensor(sample, reduction.shape, FLOAT64) * (reduction.count - 1)
    else:
        squares = total(squared_magnitude(a - mean(a, axis, keepdims=True)), axis, keepdims=keepdims)
    freedom = np.maximum(reduction.count - (ddof if correction is None else correction), 0)
    return ratio(squares, freedom, reduced_dtype(np.var, a.dtype))


@defines(np.std)
def std(a: Tensor, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False, correction: Any = None) -> Any:
    return np.sqrt(var(a, axis, ddof=ddof, keepdims=keepdims, correction=correction))


@defines(np.nanvar)
def nanvar(a: Tensor, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    present, deviations = a == a, a - nanmean(a, axis, keepdims=True)
    squares = total(squared_magnitude(deviations), axis, keepdims=keepdims, where=present)
    freedom = total(present, axis, keepdims=keepdims) - ddof
    return where(freedom > 0, ratio(squares, freedom, squares.dtype), math.nan)


@defines(np.nanstd)
def nanstd(a: Tensor, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    return np.sqrt(nanvar(a, axis, ddof=ddof, keepdims=keepdims))


@defines(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    a = as_tensor(a).__copy__()
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    weights = as_tensor(weights).__copy__()
    if weights.shape != a.shape:
        axes = [] if axis is None else several_axes(axis, a.ndim)
        if not axes or weights.shape != tuple(a.shape[place] for place in axes):
            raise ShapeError(f"weights of shape {weights.shape} do not fit shape {a.shape} and axis {axis}")
        shape = tuple(size if place in axes else 1 for place, size in enumerate(a.shape))
        weights = reshaped(permuted(weights, [axes.index(place) for place in sorted(axes)]), shape)
    weights = converted(weights, common_dtype(converted(a, reduced_dtype(np.mean, a.dtype)), weights))
    return total(a * weights, axis, keepdims=keepdims) / total(weights, axis, keepdims=keepdims)


def _median(function: Callable[..., Any]) -> Callable[..., Tensor]:
    def median(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
        reduction, dtype = Reduction(a, axis, keepdims), reduced_dtype(function, a.dtype)
        if not reduction.axes:
            return converted(a, dtype)
        if not a.size:
            return spread(constant(math.nan, dtype), reduction.shape)
        return left_to_numpy(function, [a], reduction.shape, axis=reduction.axes)

    return median


def _quantile(function: Callable[..., Any]) -> Callable[..., Tensor]:
    def quantile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Any:
        a, q = as_tensor(a), as_tensor(q)
        a = a if a.shape else ravel(a)
        a = converted(a, FLOAT64) if a.dtype == BOOL else a
        q = converted(q, a.dtype if q.is_weak and a.dtype.kind == "f" else FLOAT64)
        reduction = Reduction(a, axis, keepdims)
        reduction.require_cells(function.__name__)
        return left_to_numpy(function, [a, q], q.shape + reduction.shape, axis=reduction.axes, method=method)

    return quantile


@defines(np.sort)
def sort(a: Tensor, axis: int | None = -1) -> Any:
    a = ravel(a) if axis is None else a
    return left_to_numpy(np.sort, [a], a.shape, axis=one_axis(axis or 0, a.ndim))


@defines(np.argsort)
def argsort(a: Tensor, axis: int | None = -1) -> Any:
    a = ravel(a) if axis is None or not a.shape else a
    return left_to_numpy(np.argsort, [a], a.shape, axis=one_axis(axis or 0, a.ndim), kind="stable")


def _partitioning(function: Callable[..., Any]) -> Callable[..., Tensor]:
    def partition(a: Tensor, kth: Any, axis: int | None = -1) -> Any:
        a = ravel(a) if axis is None else a
        places = tuple(map(int, kth)) if np.ndim(kth) else int(kth)
        dtype = a.dtype if function is np.partition else INT64
        return left_to_numpy(
            function, [a], a.shape, dtype=dtype, kth=places, axis=one_axis(axis or 0, a.ndim)
        )

    return partition


@defines(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    v = as_tensor(v)
    return left_to_numpy(np.searchsorted, [as_tensor(a), v], v.shape, side=side)


@defines(np.isin)
def isin(element: Any, test_elements: Any, *, invert: bool = False) -> Any:
    x = as_tensor(element)
    return left_to_numpy(np.isin, [x, as_tensor(test_elements)], x.shape, invert=invert)


@defines(np.interp)
def interp(x: Any, xp: Any, fp: Any) -> Any:
    x = as_tensor(x)
    return left_to_numpy(np.interp, [x, as_tensor(xp), as_tensor(fp)], x.shape)


@defines(np.cov)
def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Any:
    given = [as_tensor(part) for part in (m, y) if part is not None]
    if any(part.ndim > 2 for part in given):
        raise ShapeError("`cov` needs vectors or matrices")
    variables = vstack([part if rowvar or part.ndim < 2 else part.T for part in given])
    samples = converted(variables, np.result_type(variables.dtype, FLOAT64)).T
    centred = samples - mean(samples, 0)
    freedom = len(centred) - (int(not bias) if ddof is None else ddof)
    return ratio(centred.T @ centred.conj(), np.maximum(freedom, 0), centred.dtype).squeeze()


@defines(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariances = cov(x, y, rowvar)
    if not covariances.shape:
        return covariances / covariances
    deviations = np.sqrt(np.diag(covariances).real)
    correlations = covariances / deviations[:, None] / deviations
    return correlations if correlations.dtype.kind == "c" else np.clip(correlations, -1, 1)


define_each({function: _median(function) for function in (np.median, np.nanmedian)})
define_each({f: _quantile(f) for f in (np.quantile, np.percentile, np.nanquantile, np.nanpercentile)})
define_each({function: _partitioning(function) for function in (np.partition, np.argpartition)})
