"""Sums, extremes and statistics."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from matfuse.compiler.python.context import current
from matfuse.compiler.python.contractions import contracted, factors_of
from matfuse.compiler.python.definitions.creation import asarray, checked, filled
from matfuse.compiler.python.definitions.shapes import ravel
from matfuse.compiler.python.folds import Running, combiner, reduced
from matfuse.compiler.python.foresight import as_fast_in_numpy, note_plain, typical
from matfuse.compiler.python.formulas import cost_of
from matfuse.compiler.python.kinds import BOOL, FLOAT64, INT64, LARGEST, Dtype
from matfuse.compiler.python.maps import cast, mapped, positions
from matfuse.compiler.python.memory import allocate
from matfuse.compiler.python.nests import each_index
from matfuse.compiler.python.operands import (
    DEFINITIONS,
    array,
    axes_of,
    axis_of,
    constant,
    defines,
    dtype_named,
    expect,
    in_c_order,
    larger,
    require_equal,
    size,
    type_of,
)
from matfuse.compiler.python.runs import Index, read, write
from matfuse.compiler.python.scans import store_dear_parts, stored
from matfuse.compiler.python.scatters import MOST_COMPUTED, scatter_cells
from matfuse.compiler.python.values import Along, Array, Method, Picked, Term, apply, integer, product
from matfuse.loops.ir import F64, SIGNED
from matfuse.loops.values import Size, Value

REDUCTIONS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
REDUCTIONS |= {"amax": np.maximum, "amin": np.minimum, "any": np.logical_or, "all": np.logical_and}
USUAL_BINS = 255


@cache
def _total_type(ufunc: np.ufunc, dtype: Dtype) -> Dtype:
    return ufunc.reduce(np.ones(1, dtype)).dtype  # type: ignore[no-any-return]


def _reduce(ufunc: np.ufunc, a: Any, axis: Any = None, *, dtype: Any = None, keepdims: Any = False) -> Any:
    a = array(asarray(a))
    axes, total = axes_of(axis, a.ndim), dtype_named(dtype, _total_type(ufunc, a.dtype))
    expect(axes and (total == BOOL or np.can_cast(a.dtype, total, "same_kind")))
    expect(ufunc is not np.multiply or total.kind != "c")  # where even a factor of 1 changes an infinity
    if ufunc is np.add and a.dtype == total and a.ndim > 2 and len(factors := factors_of(a)) > 1:
        return contracted(factors, axes, total, bool(constant(keepdims)), whole=a)
    return reduced(ufunc, a, axes, total, bool(constant(keepdims)))


for _name, _ufunc in REDUCTIONS.items():
    DEFINITIONS[getattr(np, _name)] = DEFINITIONS[Method(_name)] = partial(_reduce, _ufunc)


@defines("reduce")
def reduce(ufunc: Any, array: Any, axis: Any = 0, *, keepdims: Any = False) -> Any:
    expect(ufunc in REDUCTIONS.values())
    return _reduce(ufunc, array, axis, keepdims=keepdims)


def _count(a: Array, axis: Any, fewer: Any = 0) -> Any:
    """NumPy warns of a mean of nothing."""
    count = product(a.shape[each] for each in axes_of(axis, a.ndim)) - size(fewer)
    current().require(count > 0)
    return integer(count)


def _inexact(a: Any) -> Array:
    a = array(asarray(a))
    return a if a.dtype.kind in "fc" else cast(a, FLOAT64)  # type: ignore[no-any-return]


def _squared_magnitude(a: Any) -> Any:
    return np.square(np.real(a)) + np.square(np.imag(a)) if a.dtype.kind == "c" else np.square(a)


@defines(np.mean, "mean")
def mean(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = _inexact(a)
    count = _count(a, axis)
    return np.sum(a, axis, keepdims=keepdims) / count


@defines(np.var, "var")
def var(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    a = stored(array(asarray(a)))
    count = _count(a, axis, ddof)
    return np.sum(_squared_magnitude(a - mean(a, axis, keepdims=True)), axis, keepdims=keepdims) / count


@defines(np.std, "std")
def std(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return np.sqrt(var(a, axis, ddof=ddof, keepdims=keepdims))


@defines(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x, order = _inexact(x), constant(ord)
    axes = axes_of(axis, x.ndim)
    expect(len(axes) == 1 or (order is None and axis is None) or (order in (None, "fro") and len(axes) == 2))
    if order in (None, 2) or (order == "fro" and len(axes) == 2):
        return np.sqrt(np.sum(_squared_magnitude(x), axis, keepdims=keepdims))
    expect(order in (1, math.inf))
    return (np.sum if order == 1 else np.max)(abs(x), axis, keepdims=keepdims)


@defines(np.trace, "trace")
def trace(a: Any) -> Any:
    return np.sum(apply(np.diagonal, array(a)))


@defines("scipy.special.logsumexp")
def logsumexp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    """The largest terms are kept out of the sum, so that `log1p` does not lose the small ones."""
    expect(stored(in_c_order(a)).dtype == FLOAT64)
    top = np.max(a, axis, keepdims=True)
    current().require(read(np.all(np.isfinite(top))))
    ties = np.sum(np.equal(a, top), axis, keepdims=keepdims)
    rest = np.sum(np.where(a < top, np.exp(a - top), 0.0), axis, keepdims=keepdims)
    return np.log1p(rest + (ties - 1)) + np.max(top, axis, keepdims=keepdims)


@defines("scipy.special.softmax")
def softmax(x: Any, axis: Any = None) -> Any:
    expect(stored(array(x)).dtype.kind == "f")
    weights: Any = stored(np.exp(x - np.max(x, axis, keepdims=True)))
    return weights / np.sum(weights, axis, keepdims=True)


def _lines(a: Any, axis: Any) -> tuple[Array, int]:
    """With no axis, all the cells are one line."""
    a = array(asarray(a))
    store_dear_parts([stored(a) if cost_of(a) > MOST_COMPUTED else a])
    return (a if a.ndim == 1 else ravel(a), 0) if axis is None else (a, axis_of(axis, a.ndim))


def _with(index: Sequence[Size], axis: int, position: Size) -> Index:
    return (*index[:axis], position, *index[axis:])


def _position_of_best(ufunc: np.ufunc, a: Any, axis: Any = None) -> Any:
    """The first of the best, or else the first NaN. Two folds in vectors are faster than one search."""
    k, (a, axis) = current().k, _lines(a, axis)
    expect(a.dtype.kind != "c")
    numbers = positions(a.shape[axis])[(slice(None), *[None] * (a.ndim - 1 - axis))]

    def if_best(cell: Any, best: Any, position: Any) -> Value:
        return k.where((cell == best) | (cell != cell), position, LARGEST)

    with as_fast_in_numpy():
        best = reduced(ufunc, a, [axis], a.dtype, keepdims=a.ndim > 1)
        found = mapped(if_best, [a, best, numbers], INT64, _if_best, 3)
        return reduced(np.minimum, found, [axis], INT64, order=range(a.ndim - 1))


def _if_best(cells: Any, best: Any, numbers: Any) -> Any:
    return np.where((cells == best) | (cells != cells), numbers, LARGEST)


for _name, _ufunc in {"argmax": np.maximum, "argmin": np.minimum}.items():
    DEFINITIONS[getattr(np, _name)] = DEFINITIONS[Method(_name)] = partial(_position_of_best, _ufunc)


def _accumulate(ufunc: np.ufunc, a: Any, axis: Any = None) -> Array:
    k, (a, axis) = current().k, _lines(a, axis)
    expect(a.ndim == 1 or (in_c_order(a) and axis == a.ndim - 1))
    current().require(a.shape[axis] > 0)
    dtype = _total_type(ufunc, a.dtype)
    result, combine, cells = allocate(a.shape, dtype), combiner(ufunc, dtype), cast(a, dtype)

    def line(index: Index) -> None:
        total = Running(read(cells, _with(index, axis, 0)))
        write(result, _with(index, axis, 0), total.value)
        with k.range(1, a.shape[axis]) as position:
            total.value = combine(total.value, read(cells, at := _with(index, axis, position)))
            write(result, at, total.value)

    each_index(a.shape[:axis], range(axis), line, typical(a.shape[axis]) * (4 + cost_of(a)))
    return result


for _name, _ufunc in {"cumsum": np.add, "cumprod": np.multiply}.items():
    DEFINITIONS[getattr(np, _name)] = DEFINITIONS[Method(_name)] = partial(_accumulate, _ufunc)


def _tally(bins: Array, length: Size, weights: Array | None) -> Array:
    """The bins are in range."""
    counts = filled(checked([length]), INT64 if weights is None else FLOAT64, (0,), 0)
    term = Term(counts, (Picked(Term(bins, (Along(0),)), None),))
    scatter_cells(term, bins.shape, (0,), 1 if weights is None else cast(weights, FLOAT64), np.add)
    return counts


@defines(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Array:
    cx = current()
    expect(array(x).ndim == 1 and x.dtype.kind in "iu" and np.can_cast(x.dtype, INT64))
    if weights is not None:
        expect(array(weights).ndim == 1 and weights.dtype.kind != "c")
        require_equal(weights.shape[0], x.shape[0])
    cx.require(size(minlength) >= 0)
    note_plain(x.shape, 16 + 8 * (x.dtype != INT64), 20)
    # As an unsigned number, a negative bin is the largest.
    unsigned = np.dtype(f"u{x.dtype.itemsize}")
    largest = size(np.max(cast(stored(x) if cost_of(x) > MOST_COMPUTED else x, unsigned)))
    cx.require(largest < min(np.iinfo(x.dtype).max + 1, 1 << 62))
    cx.k.expected.set(largest, min(np.iinfo(x.dtype).max, USUAL_BINS))
    return _tally(x, larger(largest + 1, size(minlength)), weights)


@defines(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, *, weights: Any = None) -> tuple[Any, Any]:
    """Into equal bins. Scaling finds a cell's bin to within one, and the edges then decide."""
    cx, k, count = current(), current().k, size(bins)
    expect(stored(array(a)).dtype == FLOAT64 and a.ndim == 1)
    expect(range is None or (type(range) is tuple and len(range) == 2))
    expect(all(type_of(end) in (int, float, np.float64) for end in range or ()))
    if weights is not None:
        expect(array(weights).ndim == 1 and weights.dtype == FLOAT64)
        require_equal(weights.shape[0], a.shape[0])
    ends = [apply(float, end) for end in range or (np.min(a), np.max(a))]
    edges, (low, high) = apply(np.linspace, *ends, count + 1), map(read, ends)
    cx.require_all([high - low < math.inf, read(np.all(edges[:-1] < edges[1:]))])
    beyond = k.constant(count).to(F64)
    step, scale = (high - low) / beyond, beyond / (high - low)
    cx.require(scale < math.inf)

    def bin_of(x: Value) -> Value:
        """One more than the last, if it is in none."""
        found = k.larger(k.smaller(k.intrinsic("floor", (x - low) * scale), beyond - 1.0), 0.0)
        found = k.where(x < found * step + low, found - 1.0, found)
        found = k.where((x >= (found + 1.0) * step + low) & (found < beyond - 1.0), found + 1.0, found)
        return k.where((x >= low) & (x <= high) & (found >= 0.0), found, beyond).to(SIGNED[4])

    cx.require(count < 1 << 30)
    note_plain(a.shape, 0, 100)
    found = stored(mapped(bin_of, [a], np.dtype(np.int32), np.zeros_like, 15))
    return np.copy(_tally(found, count + 1, weights)[:-1]), edges
