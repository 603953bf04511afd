"""Sums, extremes and their kin, over some axes or over all cells."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from matfuse.frontends.numpy.definitions.cells import where
from matfuse.frontends.numpy.definitions.shapes import along_one_axis, arange, ravel, reshaped, spread
from matfuse.frontends.numpy.dispatch import define_each, defines, left_to_numpy, one_axis, several_axes
from matfuse.frontends.numpy.dtypes import for_arithmetic, reduced_dtype
from matfuse.frontends.numpy.layout import Layout, Shape
from matfuse.frontends.numpy.maps import cells, converted, detached, holding_dtype
from matfuse.frontends.numpy.nodes import apply, cast, unordered
from matfuse.frontends.numpy.tensor import Tensor, as_tensor, constant
from matfuse.ir.facts import BOOL, FLOAT64, INT64, Dtype
from matfuse.ops.core.arg_extreme import ArgExtreme
from matfuse.ops.core.arithmetic import ADD, DIVIDE, MAXIMUM, MINIMUM, MULTIPLY
from matfuse.ops.core.elementary import LOG_OF_TOTAL
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import UFUNCS, Reduce
from matfuse.ops.core.scan import Scan
from matfuse.support.errors import ShapeError

# Fused, an argmax is two folds and a test. Along a wide axis that pays only if the cells are never stored.
WIDEST_FUSED_ARGMAX, WIDEST_UNSTORED_ARGMAX = 256, 1 << 16


class Reduction:
    """What NumPy's `axis` and `keepdims` ask of an array."""

    def __init__(self, a: Tensor, axis: Any, keepdims: bool) -> None:
        is_all = axis is None or (not a.shape and axis in (0, -1))  # NumPy lends a scalar one axis
        self.axes = tuple(range(a.ndim) if is_all else sorted(several_axes(axis, a.ndim)))
        self.count = math.prod(a.shape[place] for place in self.axes)
        self.kept: Shape = tuple(1 if place in self.axes else size for place, size in enumerate(a.shape))
        dropped = tuple(size for place, size in enumerate(a.shape) if place not in self.axes)
        self.shape: Shape = self.kept if keepdims else dropped

    def require_cells(self, name: str) -> None:
        if not self.count:
            raise ShapeError(f"`{name}` of no cells is not defined")

    def fold(self, a: Tensor, op: Cellwise, dtype: Dtype) -> Tensor:
        """`dtype` must hold the values of `a`."""
        layout = Layout(a.shape)
        axes, node = layout.places(self.axes), a.node
        if len(axes) == len(layout.axes):  # the order of the cells does not matter
            node = unordered(node)
        if axes:
            reduce = Reduce(op, None if len(axes) == len(layout.axes) else axes)
            node = apply(reduce, cast(node, _folding_dtype(a, op, dtype)))
        return Tensor(node, self.shape, dtype)


def _folding_dtype(a: Tensor, op: Cellwise, dtype: Dtype) -> Dtype:
    if op in (MINIMUM, MAXIMUM):
        return holding_dtype([a], dtype)
    counts_floats = a.dtype == BOOL and a.node.facts.dtype.kind == "f" and dtype == INT64
    return FLOAT64 if counts_floats else for_arithmetic(dtype)


@defines(np.sum, "add.reduce")
def total(
    a: Tensor, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Any:
    terms: Any = a if where is True else np.where(where, a, False)
    result = Reduction(terms, axis, keepdims).fold(terms, ADD, reduced_dtype(np.sum, a.dtype))
    return result if initial is None else result + converted(as_tensor(initial), result.dtype)


def _extreme(op: Cellwise) -> Callable[..., Any]:
    def extreme(a: Tensor, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Any:
        reduction, start = Reduction(a, axis, keepdims), None
        if initial is None:
            reduction.require_cells(op.name)
        else:
            start = converted(as_tensor(initial), a.dtype)
            if not reduction.count:
                return spread(start, reduction.shape)
        if a.dtype.kind == "c":
            result = left_to_numpy(UFUNCS[op].reduce, [a], reduction.shape, axis=reduction.axes)
        else:
            result = reduction.fold(a, op, a.dtype)
        return result if start is None else UFUNCS[op](result, start)

    return extreme


largest = defines(np.max, np.amax, "maximum.reduce")(_extreme(MAXIMUM))
smallest = defines(np.min, np.amin, "minimum.reduce")(_extreme(MINIMUM))


def ratio(a: Tensor, count: Any, dtype: Dtype) -> Tensor:
    """Of a sum and a count, which does not widen it."""
    working = for_arithmetic(dtype)
    divisor = converted(count.__copy__(), working) if isinstance(count, Tensor) else count
    return converted(cells(DIVIDE, converted(a, working), divisor), dtype)


@defines(np.mean)
def mean(a: Tensor, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
    count: Any = Reduction(a, axis, keepdims).count
    if where is not True:
        count = total(np.broadcast_to(as_tensor(where), a.shape), axis, keepdims=keepdims)  # type: ignore[arg-type]
    dtype = reduced_dtype(np.mean, a.dtype)
    return ratio(
        total(converted(a, for_arithmetic(dtype)), axis, keepdims=keepdims, where=where), count, dtype
    )


@defines(np.count_nonzero)
def count_nonzero(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    return total(converted(a, BOOL), axis, keepdims=keepdims)


@defines(np.any, "logical_or.reduce")
def any_(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    return count_nonzero(a, axis, keepdims=keepdims) != 0


@defines(np.all, "logical_and.reduce")
def all_(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    return count_nonzero(a, axis, keepdims=keepdims) == Reduction(a, axis, keepdims).count


@defines(np.ptp)
def ptp(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    return largest(a, axis, keepdims=keepdims) - smallest(a, axis, keepdims=keepdims)


@defines(np.prod, "multiply.reduce")
def prod(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    reduction = Reduction(a, axis, keepdims)
    return left_to_numpy(np.prod, [a], reduction.shape, axis=reduction.axes)


@defines("logaddexp.reduce")
def logsumexp(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = converted(a, np.logaddexp(a, a).dtype)
    peak = largest(a, axis, keepdims=True, initial=None if a.size else -math.inf)
    shift = detached(where(np.isfinite(peak), peak, 0.0))
    result = cells(LOG_OF_TOTAL, total(np.exp(a - shift), axis, keepdims=True)) + shift
    return reshaped(result, Reduction(a, axis, keepdims).shape)


def _place_of(op: Cellwise) -> Callable[..., Tensor]:
    def place_of_extreme(a: Tensor, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        reduction = Reduction(a, axis, keepdims)
        reduction.require_cells(f"arg{op.name}")
        if axis is None or a.ndim < 2:
            a, axis = reshaped(a, (1, a.size)), 1
        axis = one_axis(axis, a.ndim)
        width = a.shape[axis]
        streams = axis > 0 and a.shape[0] > 1 and isinstance(unordered(a.node).op, Cellwise | Reduce)
        widest = WIDEST_UNSTORED_ARGMAX if streams else WIDEST_FUSED_ARGMAX
        if a.node.facts.sparse is not False or a.dtype.kind == "c" or width > widest:
            layout = Layout(a.shape, keep=[axis])
            node = apply(ArgExtreme(op, *layout.places([axis])), a.laid(layout))
            return Tensor(node, reduction.shape, INT64)
        wins = a == Reduction(a, axis, keepdims=True).fold(a, op, a.dtype)
        wins = wins | np.isnan(a) if a.dtype.kind == "f" else wins
        places = where(wins, along_one_axis(arange(0, 1, width), axis, a.ndim), constant(width, INT64))
        return reshaped(smallest(places, axis, keepdims=True), reduction.shape)

    return place_of_extreme


def _running(op: Cellwise, function: Callable[..., Any]) -> Callable[..., Tensor]:
    def accumulate(a: Tensor, axis: int | None = None) -> Tensor:
        a = ravel(a) if axis is None or not a.shape else a
        place, dtype = one_axis(axis or 0, a.ndim), reduced_dtype(function, a.dtype)
        if a.dtype.kind not in op.kinds + "b":
            return left_to_numpy(function, [a], a.shape, axis=place)  # type: ignore[no-any-return]
        layout = Layout(a.shape, keep=[place])
        node = apply(Scan(op, *layout.places([place])), a.laid(layout, _folding_dtype(a, op, dtype)))
        return Tensor(node, a.shape, dtype)

    return accumulate


def _skipping_nan(function: Callable[..., Any], neutral: float) -> Callable[..., Tensor]:
    def skip(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
        if a.dtype.kind not in "fc":
            return function(a, axis, keepdims=keepdims)
        result = function(where(np.isnan(a), neutral, a), axis, keepdims=keepdims)
        return (
            where(all_(a != a, axis, keepdims=keepdims), math.nan, result) if math.isinf(neutral) else result
        )

    return skip


@defines(np.nanmean)
def nanmean(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    if a.dtype.kind not in "fc":
        return mean(a, axis, keepdims=keepdims)
    present = Reduction(a, axis, keepdims).count - converted(
        count_nonzero(a != a, axis, keepdims=keepdims), FLOAT64
    )
    return ratio(np.nansum(a, axis, keepdims=keepdims), present, a.dtype)


define_each(
    {
        np.argmax: _place_of(MAXIMUM),
        np.argmin: _place_of(MINIMUM),
        **dict.fromkeys([np.cumsum, "add.accumulate"], _running(ADD, np.cumsum)),
        **dict.fromkeys([np.cumprod, "multiply.accumulate"], _running(MULTIPLY, np.cumprod)),
        "maximum.accumulate": _running(MAXIMUM, np.maximum.accumulate),
        "minimum.accumulate": _running(MINIMUM, np.minimum.accumulate),
        np.nansum: _skipping_nan(total, 0.0),
        np.nanprod: _skipping_nan(prod, 1.0),
        np.nanmax: _skipping_nan(largest, -math.inf),
        np.nanmin: _skipping_nan(smallest, math.inf),
    }
)
