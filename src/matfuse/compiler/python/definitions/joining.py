"""Arrays that are put together from parts of others."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from matfuse.compiler.python.context import current
from matfuse.compiler.python.definitions.creation import checked, diagonal_numbers
from matfuse.compiler.python.definitions.shapes import along, expand_dims, ravel
from matfuse.compiler.python.foresight import note_plain
from matfuse.compiler.python.kinds import BOOL, laid_out
from matfuse.compiler.python.maps import keep_lazy_if_cheap, moved, require_fits, where
from matfuse.compiler.python.memory import allocate, dense_strides, placed_view, view
from matfuse.compiler.python.operands import (
    DEFINITIONS,
    array,
    axes_of,
    axis_of,
    broadcast,
    constant,
    defines,
    expect,
    in_c_order,
    is_integer,
    is_scalar,
    is_wide_integer,
    require_equal,
    size,
    sizes,
)
from matfuse.compiler.python.runs import read
from matfuse.compiler.python.scans import copy_cells, stored, tabulated
from matfuse.compiler.python.values import Along, Array, Term, apply, integer, known, same
from matfuse.loops.values import Size


def _run(a: Array, axis: int, first: Size, count: Size) -> Array:
    """`count` positions along an axis, which are known to be there."""
    shape = [count if each == axis else length for each, length in enumerate(stored(a).shape)]
    term = Term(a, tuple(Along(each, first if each == axis else 0) for each in range(a.ndim)))
    return placed_view(term, shape, a.order, a.is_dense and a.ranked[:1] == [axis])


def _join(result: Array, parts: Sequence[Array], axis: int) -> Array:
    for part, first in zip(parts, accumulate([part.shape[axis] for part in parts], initial=0)):
        note_plain(part.shape, 2 * result.dtype.itemsize, 0)
        copy_cells(_run(result, axis, first, part.shape[axis]), part)
    return result


@defines(np.concatenate)
def concatenate(arrays: Any, /, axis: Any = 0) -> Array:
    expect(type(arrays) is tuple and len({in_c_order(each).ndim for each in arrays}) == 1)
    shape, axis = list(arrays[0].shape), axis_of(axis, arrays[0].ndim)
    for part in arrays:
        expect(part.is_dense or part.ndim == 1)
        for other in {*range(len(shape))} - {axis}:
            require_equal(part.shape[other], shape[other])
    shape[axis] = known(sum(part.shape[axis] for part in arrays))
    return _join(allocate(shape, np.result_type(*[part.dtype for part in arrays])), arrays, axis)


@defines(np.stack)
def stack(arrays: Any, axis: Any = 0) -> Array:
    expect(type(arrays) is tuple)
    return concatenate(tuple(expand_dims(each, axis) for each in arrays), axis)


@defines(np.hstack)
def hstack(tup: Any) -> Array:
    expect(type(tup) is tuple and tup)
    return concatenate(tup, 0 if array(tup[0]).ndim == 1 else 1)


def _stack_of_matrices(axis: int, tup: Any) -> Array:
    expect(type(tup) is tuple)
    return concatenate(
        tuple(expand_dims(each, axis) if array(each).ndim == 1 else each for each in tup), axis
    )


DEFINITIONS.update(
    {np.vstack: partial(_stack_of_matrices, 0), np.column_stack: partial(_stack_of_matrices, 1)}
)


@defines(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Array:
    axes = axes_of(0 if axis is None and array(a).ndim == 1 else axis, array(a).ndim)
    shifts = sizes(shift) if type(shift) is tuple else sizes(shift) * len(axes)
    expect((axis is not None or a.ndim == 1) and len(shifts) == len(axes) > 0)
    expect(len(a.ranked) == sum(not same(length, 1) for length in a.shape), "a broadcast array")
    along = [*map(Along, range(a.ndim))]
    for each, count in zip(axes, shifts):
        current().require((length := a.shape[each]) > 0)
        if same(count, 1) or same(count, -1):
            first = known(length - 1 if same(count, 1) else 1)
        else:
            first = known(length - size(apply(np.remainder, count, length)))
        along[each] = Along(each, first, 1, length)
    replay = partial(_rolled, axes=tuple(axes), order=a.order)
    return moved(Term(keep_lazy_if_cheap(a), tuple(along)), a.shape, a.order, replay, shift)


def _rolled(a: Any, shift: Any, axes: tuple[int, ...], order: Sequence[int]) -> Any:
    return laid_out(np.roll(a, shift, axes), a.dtype, order)


@defines(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = ...) -> Array:
    cx, a = current(), stored(in_c_order(array))
    widths = pad_width if type(pad_width) is tuple else (pad_width, pad_width)
    pairs = [*map(sizes, [widths] * a.ndim if all(map(is_integer, widths)) else widths)]
    expect(len(pairs) == a.ndim and all(len(pair) == 2 for pair in pairs))
    cx.require_all(test for pair in pairs for width in pair for test in (width >= 0, width < 1 << 40))
    shape = checked([known(before + length + after) for length, (before, after) in zip(a.shape, pairs)])
    if constant(mode) == "constant":
        value = 0 if constant_values is ... else constant_values
        expect(is_scalar(value))
        require_fits(value, a.dtype)
        result = middle = allocate(shape, a.dtype)
        note_plain(shape, 2 * a.dtype.itemsize, 0)
        for axis, (before, after) in enumerate(pairs):
            for first, count in ((0, before), (before + a.shape[axis], after)):
                if not same(count, 0):
                    copy_cells(_run(middle, axis, first, count), value)
            middle = _run(middle, axis, before, a.shape[axis])
        copy_cells(middle, a)
        return result
    expect(mode == "edge" and constant_values is ...)
    cx.require(a.size > 0)

    def nearest(*index: Size) -> Any:
        inside = [
            cx.k.larger(0, cx.k.smaller(i - before, n - 1))
            for i, n, (before, _) in zip(index, a.shape, pairs)
        ]
        return read(a, tuple(inside))

    return tabulated(shape, a.dtype, nearest)


@defines(np.repeat, "repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Array:
    a, axis = (ravel(a), 0) if axis is None else (array(a), axis_of(axis, array(a).ndim))
    before, after = a.shape[: axis + 1], a.shape[axis + 1 :]
    shape = checked([*before, times := size(repeats), *after])
    result = allocate([*before[:-1], known(before[-1] * times), *after], a.dtype)
    note_plain(shape, a.dtype.itemsize, 0)
    order = range(len(shape))
    copy_cells(
        view(result, shape, dense_strides(shape, a.dtype, order), order, True), expand_dims(a, axis + 1)
    )
    return result


@defines(np.cross)
def cross(a: Any, b: Any) -> Array:
    expect(
        all(same(in_c_order(each).shape[-1], 3) and each.dtype.kind == "f" for each in (a, b))
        and a.dtype == b.dtype
    )
    result = allocate([*broadcast(a.shape[:-1], b.shape[:-1]), 3], a.dtype)
    for axis in range(3):
        (p, q), (r, s) = [[each[..., (axis + shift) % 3] for shift in (1, 2)] for each in (a, b)]
        copy_cells(result[..., axis], p * s - q * r)
    return result


def _triangle(test: np.ufunc, m: Any, k: Any = 0) -> Any:
    expect(in_c_order(m).ndim == 2 and is_wide_integer(k))
    return where(apply(test, diagonal_numbers(m.shape), integer(size(k))), m, m.dtype.type(0), m.dtype)


DEFINITIONS.update(
    {np.triu: partial(_triangle, np.greater_equal), np.tril: partial(_triangle, np.less_equal)}
)


@defines(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1) -> Any:
    expect(constant(n) in range(1, 5))
    axis = axis_of(axis, array(a).ndim)
    for _ in range(constant(n)):
        a = apply(
            np.not_equal if a.dtype == BOOL else np.subtract,
            a[along(axis, slice(1, None))],
            a[along(axis, slice(-1))],
        )
    return a


@defines(np.gradient)
def gradient(f: Any, spacing: Any = 1.0, /, *, axis: Any = None) -> Any:
    """Central differences inside, and one-sided ones at the two ends."""
    expect(stored(array(f)).dtype.kind == "f" and is_scalar(spacing))
    results = []
    for each in range(f.ndim) if axis is None else [axis_of(axis, f.ndim)]:
        n = f.shape[each]
        current().require(n > 1)
        part = partial(_run, f, each)
        first, last = (part(1, 1) - part(0, 1)) / spacing, (part(n - 1, 1) - part(n - 2, 1)) / spacing
        middle = (part(2, n - 2) - part(0, n - 2)) / apply(operator.mul, 2.0, spacing)
        results.append(_join(np.empty_like(f), [first, middle, last], each))
    return results[0] if len(results) == 1 else tuple(results)


@defines(np.take, "take")
def take(a: Any, indices: Any, axis: Any = None) -> Any:
    expect(isinstance(indices, Array) and indices.dtype != BOOL)
    expect(constant(axis) == 0 or (array(a).ndim == 1 and axis is None))
    return array(a)[indices]
