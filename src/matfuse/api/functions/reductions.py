"""Sums, extremes and their kin, over an axis or over all cells."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from matfuse.api.array import Array, as_array
from matfuse.api.exchange import BOOL, INT, Dtype, Shape
from matfuse.api.functions.cells import astype, cells, where
from matfuse.api.functions.dispatch import FUNCTIONS, implements, left_to_numpy, number_type, one_axis
from matfuse.api.functions.shapes import broadcast_to, ravel, reshaped
from matfuse.api.terms import apply, transposed
from matfuse.ir import Operator
from matfuse.ops.core.arithmetic import ADD, DIVIDE, MAXIMUM, MINIMUM, NEGATE
from matfuse.ops.core.gather import ROW_ARGMAX
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import AGGREGATES, Axis
from matfuse.ops.core.scan import CUMMAX, CUMMIN, CUMSUM, ROW_CUMSUM
from matfuse.ops.core.view import TRANSPOSE
from matfuse.support.errors import ShapeError


class Reduction:
    """What NumPy's `axis` and `keepdims` ask of an array."""

    def __init__(self, a: Array, axis: Any, keepdims: bool) -> None:
        is_all = axis is None or (not a.shape and axis in (0, -1))  # NumPy lends a scalar one axis
        given = range(a.ndim) if is_all else axis if isinstance(axis, tuple) else (axis,)
        self.axes = sorted(one_axis(place, a.ndim) for place in given)
        if len(set(self.axes)) < len(self.axes):
            raise ShapeError(f"axis {axis} repeats")
        self.count = math.prod(a.shape[place] for place in self.axes)
        self.direction = Axis.ALL if len(self.axes) in (0, a.ndim) else Axis((self.axes[0],))
        self.kept: Shape = tuple(1 if place in self.axes else size for place, size in enumerate(a.shape))
        dropped = tuple(size for place, size in enumerate(a.shape) if place not in self.axes)
        self.shape: Shape = self.kept if keepdims else dropped

    def require_cells(self, name: str) -> None:
        if not self.count:
            raise ShapeError(f"`{name}` of no cells is not defined")

    def fold(self, a: Array, op: Cellwise, dtype: Dtype) -> Array:
        if not self.axes:
            return astype(a, dtype)
        if self.direction is Axis.ALL:
            whole = a._term.inputs[0] if a._term.op is TRANSPOSE else a._term
            return reshaped(Array(apply(AGGREGATES[op, Axis.ALL], whole), (), dtype), self.shape)
        return reshaped(Array(apply(AGGREGATES[op, self.direction], a._term), self.kept, dtype), self.shape)


@implements(np.sum, "add.reduce")
def total(
    a: Array, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Any:
    a = a if where is True else np.where(where, a, False)  # type: ignore[assignment]
    result = Reduction(a, axis, keepdims).fold(a, ADD, number_type(a))
    return result if initial is None else result + initial


def _extreme(name: str, op: Cellwise) -> Callable[..., Array]:
    def extreme(a: Array, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Array:
        reduction = Reduction(a, axis, keepdims)
        if initial is None:
            reduction.require_cells(name)
            return reduction.fold(a, op, a.dtype)
        start = as_array(initial).astype(a.dtype)
        if not reduction.count:
            return broadcast_to(start, reduction.shape)
        return cells(op, reduction.fold(a, op, a.dtype), start, dtype=a.dtype)

    return extreme


largest = implements(np.max, np.amax, "maximum.reduce")(_extreme("max", MAXIMUM))
smallest = implements(np.min, np.amin, "minimum.reduce")(_extreme("min", MINIMUM))


@implements(np.mean)
def mean(a: Array, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Array:
    count: Any = Reduction(a, axis, keepdims).count
    if where is not True:
        count = total(broadcast_to(as_array(where), a.shape), axis, keepdims=keepdims)
    return cells(DIVIDE, total(a, axis, keepdims=keepdims, where=where), count)


@implements(np.count_nonzero)
def count_nonzero(a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    return total(a.astype(BOOL), axis, keepdims=keepdims)


@implements(np.any, "logical_or.reduce")
def any_(a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    return count_nonzero(a, axis, keepdims=keepdims) != 0


@implements(np.all, "logical_and.reduce")
def all_(a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    return count_nonzero(a, axis, keepdims=keepdims) == Reduction(a, axis, keepdims).count


@implements(np.ptp)
def ptp(a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    return largest(a, axis, keepdims=keepdims) - smallest(a, axis, keepdims=keepdims)


@implements(np.prod, "multiply.reduce")
def prod(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    reduction = Reduction(a, axis, keepdims)
    if not reduction.axes:
        return astype(a, number_type(a))
    result = left_to_numpy(np.prod, [a], reduction.shape, dtype=number_type(a), axis=tuple(reduction.axes))
    return result  # type: ignore[no-any-return]


@implements("logaddexp.reduce")
def logsumexp(a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    peak = largest(a, axis, keepdims=True)
    shift = where(np.isfinite(peak), peak, 0.0)
    result = np.log(total(np.exp(a - shift), axis, keepdims=True)) + shift
    return reshaped(result, Reduction(a, axis, keepdims).shape)


@implements(np.argmax)
def argmax(a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    reduction = Reduction(a, axis, keepdims)
    reduction.require_cells("argmax")
    rows = (
        a if reduction.direction is Axis.ROW else a.T if reduction.direction is Axis.COL else a.reshape(1, -1)
    )
    return reshaped(Array(apply(ROW_ARGMAX, rows._term), (len(rows),), INT), reduction.shape)


@implements(np.argmin)
def argmin(a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    Reduction(a, axis, keepdims).require_cells("argmin")
    return argmax(cells(NEGATE, a), axis, keepdims=keepdims)


@implements(np.cumsum, "add.accumulate")
def cumsum(a: Array, axis: int | None = None) -> Array:
    a = ravel(a) if axis is None or not a.shape else a
    return Array(
        apply(ROW_CUMSUM if one_axis(axis or 0, a.ndim) else CUMSUM, a._term), a.shape, number_type(a)
    )


@implements(np.cumprod, "multiply.accumulate")
def cumprod(a: Array, axis: int | None = None) -> Any:
    a = ravel(a) if axis is None or not a.shape else a
    return left_to_numpy(np.cumprod, [a], a.shape, dtype=number_type(a), axis=one_axis(axis or 0, a.ndim))


def _running(down_columns: Operator) -> Callable[..., Array]:
    def accumulate(a: Array, axis: int) -> Array:
        if one_axis(axis, a.ndim):
            return Array(transposed(apply(down_columns, transposed(a._term))), a.shape, a.dtype)
        return Array(apply(down_columns, a._term), a.shape, a.dtype)

    return accumulate


def _skipping_nan(function: Callable[..., Any], neutral: float) -> Callable[..., Array]:
    def skip(a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
        if a.dtype != float:
            return function(a, axis, keepdims=keepdims)
        result = function(where(np.isnan(a), neutral, a), axis, keepdims=keepdims)
        return (
            where(all_(a != a, axis, keepdims=keepdims), math.nan, result) if math.isinf(neutral) else result
        )

    return skip


@implements(np.nanmean)
def nanmean(a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    present = Reduction(a, axis, keepdims).count - count_nonzero(a != a, axis, keepdims=keepdims)
    return np.nansum(a, axis, keepdims=keepdims) / present


FUNCTIONS.update(
    {
        "maximum.accumulate": _running(CUMMAX),
        "minimum.accumulate": _running(CUMMIN),
        np.nansum: _skipping_nan(total, 0.0),
        np.nanprod: _skipping_nan(prod, 1.0),
        np.nanmax: _skipping_nan(largest, -math.inf),
        np.nanmin: _skipping_nan(smallest, math.inf),
    }
)
