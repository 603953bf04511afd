"""New arrays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from matfuse.compiler.python import kinds
from matfuse.compiler.python.context import current
from matfuse.compiler.python.foresight import as_fast_in_numpy, note_plain
from matfuse.compiler.python.kinds import FLOAT64, INT64, Dtype
from matfuse.compiler.python.maps import cast, keep_lazy_if_cheap, moved, positions, require_fits
from matfuse.compiler.python.memory import allocate
from matfuse.compiler.python.numbers import cell_as
from matfuse.compiler.python.operands import (
    DEFINITIONS,
    array,
    constant,
    defines,
    dtype_named,
    dtype_of,
    expect,
    is_scalar,
    is_wide_integer,
    larger,
    require_equal,
    require_stretches,
    shape_of,
    size,
    sizes,
    type_of,
)
from matfuse.compiler.python.runs import read, write
from matfuse.compiler.python.scans import copy_cells, tabulated
from matfuse.compiler.python.state import LARGEST_KEPT
from matfuse.compiler.python.values import Array, Term, apply, integer, known, same
from matfuse.loops.ir import F64
from matfuse.loops.values import Size, Value

MOST_CELLS = 2.0**44


def checked(shape: Sequence[Size]) -> Sequence[Size]:
    """Sizes that the user gave, whose product must not overflow."""
    cx = current()
    expect(len(shape) <= kinds.MOST_AXES)
    cx.require_all(length >= 0 for length in shape)
    cells = math.prod(
        [
            cx.k.constant(larger(length, 1)).to(F64) if isinstance(length, Value) else float(max(length, 1))
            for length in shape
        ],
        start=1.0,
    )
    cx.require(cells < MOST_CELLS)
    return shape


def _order(name: Any, rank: int) -> Sequence[int]:
    expect(constant(name) in ("C", "F"))
    return range(rank) if name == "C" else range(rank)[::-1]


def filled(shape: Sequence[Size], dtype: Dtype, order: Sequence[int], value: Any) -> Array:
    """None leaves it as it is found."""
    is_zero = type(value) is int and value == 0
    if value is not None:
        expect(dtype_of(value).kind != "c" or dtype.kind == "c")
        require_stretches(shape_of(value), shape)
        if type_of(value) is int:
            require_fits(value, dtype)
    result = allocate(shape, dtype, order, is_zeroed=is_zero)
    note_plain(shape, dtype.itemsize * (value is not None), 0)
    if is_zero:
        with current().k.when(current().k.constant(result.size * dtype.itemsize) <= LARGEST_KEPT):
            copy_cells(result, value)
    elif value is not None:
        copy_cells(result, value)
    return result


def _new(value: Any, shape: Any, dtype: Any = None, order: Any = "C") -> Array:
    lengths = checked(sizes(shape))
    return filled(lengths, dtype_named(dtype, FLOAT64), _order(order, len(lengths)), value)


def _like(value: Any, a: Any, dtype: Any = None) -> Array:
    expect(len(array(a).ranked) == sum(not same(length, 1) for length in a.shape), "a broadcast array")
    return filled(a.shape, dtype_named(dtype, a.dtype), a.order, value)


for _name, _value in {"empty": None, "zeros": 0, "ones": 1}.items():
    DEFINITIONS[getattr(np, _name)] = partial(_new, _value)
    DEFINITIONS[getattr(np, f"{_name}_like")] = partial(_like, _value)


@defines(np.ndarray)
def uninitialised(shape: Any, dtype: Any = None) -> Array:
    return _new(None, shape, dtype)


@defines(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Array:
    return _new(fill_value, shape, dtype_named(dtype, dtype_of(fill_value)), order)


@defines(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None) -> Array:
    dtype_of(fill_value)
    return _like(fill_value, a, dtype)


@defines(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Array:
    expect(is_wide_integer(k))
    numbers = diagonal_numbers(checked(sizes((N, N if M is None else M))))
    return cast(apply(np.equal, numbers, integer(size(k))), dtype_named(dtype, FLOAT64))  # type: ignore[no-any-return]


def diagonal_numbers(shape: Sequence[Size]) -> Array:
    """Each cell's column, less its row."""
    with as_fast_in_numpy():
        return positions(shape[1]) - positions(shape[0])[:, None]  # type: ignore[no-any-return]


@defines(np.identity)
def identity(n: Any, dtype: Any = None) -> Array:
    return eye(n, dtype=dtype)


@defines(np.arange)
def arange(*bounds: Any, dtype: Any = None) -> Array:
    expect(0 < len(bounds) < 4 and all(map(is_wide_integer, bounds)))
    start, stop, step = map(size, (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3])
    expect(isinstance(step, int) and step != 0 and dtype_named(dtype, INT64) in (INT64, FLOAT64))
    current().require_all(test for bound in (start, stop) for test in (bound < 2**52, bound > -(2**52)))
    assert isinstance(step, int)
    count = known((larger(stop - start if step > 0 else start - stop, 0) + abs(step) - 1) // abs(step))
    numbers = positions(checked([count])[0])
    numbers = numbers if same(start, 0) and step == 1 else numbers * step + integer(start)
    return numbers if dtype_named(dtype, INT64) == INT64 else cast(numbers, FLOAT64)


@defines(np.linspace)
def linspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, *, dtype: Any = None) -> Array:
    expect(dtype_named(dtype, FLOAT64) == FLOAT64)
    cx, count = current(), size(num)
    expect(
        all(type_of(end) in (int, float, np.float64, np.int64) and is_scalar(end) for end in (start, stop))
    )
    first, last = cell_as(start, float), cell_as(stop, float)
    step = (last - first) / cx.k.constant(count - bool(constant(endpoint))).to(F64)
    cx.require_all([count > 1, step != 0.0])

    def cell(i: Size) -> Value:
        between = cx.k.constant(i).to(F64) * step + first
        return cx.k.where(cx.k.constant(i) == count - 1, last, between) if endpoint else between

    return tabulated(checked([count]), FLOAT64, cell)


@defines(np.meshgrid)
def meshgrid(*vectors: Any, indexing: Any = "xy") -> tuple[Array, ...]:
    expect(constant(indexing) in ("xy", "ij") and all(array(each).ndim == 1 for each in vectors))
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = checked([vectors[axis].shape[0] for axis in axes])
    lines = [each[(slice(None), *[None] * (len(axes) - 1 - axis))] for each, axis in zip(vectors, axes)]
    return tuple(stretched(line, shape) for line in lines)


def stretched(value: Array, shape: Sequence[Size]) -> Array:
    """A copy in C order, broadcast to that shape."""
    term = Term(keep_lazy_if_cheap(value, is_stretched=True))
    return moved(term, shape, range(len(shape)), _copied_to, tuple(map(integer, shape)))


def _copied_to(cells: Any, shape: tuple[int, ...]) -> Any:
    return np.broadcast_to(cells, shape).copy()


@defines(np.mgrid)
def mgrid(key: Any) -> Any:
    parts = key if type(key) is tuple else (key,)
    expect(all(type(part) is slice and part.step is None for part in parts))
    current().require_all(
        size(part.stop) >= (0 if part.start is None else size(part.start)) for part in parts
    )
    lines = [arange(0 if part.start is None else part.start, part.stop) for part in parts]
    return apply(np.stack, meshgrid(*lines, indexing="ij")) if type(key) is tuple else lines[0]


@defines(np.array)
def from_items(object: Any, dtype: Any = None, *, copy: Any = True) -> Any:
    expect(copy is True)
    if isinstance(object, Array):
        return cast(object, dtype_named(dtype, object.dtype))
    shape, leaves = [], [object]
    while leaves and all(type(leaf) is tuple for leaf in leaves):
        expect(len({len(leaf) for leaf in leaves}) == 1)
        shape.append(len(leaves[0]))
        leaves = [item for leaf in leaves for item in leaf]
    expect(leaves and len({len(shape_of(leaf)) for leaf in leaves}) == 1)
    dtype = dtype_named(dtype, np.result_type(*{dtype_of(leaf) for leaf in leaves}))
    for leaf in leaves:
        expect(dtype_of(leaf).kind != "c" or dtype.kind == "c")
        if is_scalar(leaf):
            require_fits(leaf, dtype)
        for length, first in zip(shape_of(leaf), shape_of(leaves[0])):
            require_equal(length, first)
    result = allocate([*shape, *shape_of(leaves[0])], dtype)
    for index, leaf in zip(itertools.product(*map(range, shape)), leaves):
        copy_cells(result[index], leaf) if shape_of(leaf) else write(result, index, read(leaf))
    return result


@defines(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None) -> Any:
    is_itself = isinstance(a, Array) and dtype_named(dtype, a.dtype) == a.dtype
    return a if is_itself else from_items(a, dtype)


@defines(np.ascontiguousarray)
def ascontiguousarray(a: Any) -> Any:
    expect(array(a).is_dense and a.is_in_c_order)
    return a


@defines("astype", np.astype)
def astype(x: Any, dtype: Any, *, copy: Any = True) -> Any:
    expect(dtype is not None and type(copy) is bool)
    return (
        x if constant(copy) is False and dtype_named(dtype) == array(x).dtype else cast(x, dtype_named(dtype))
    )


@defines(np.copy)
def copy(a: Any) -> Any:
    return cast(array(a), a.dtype)


@defines("copy")
def copy_in_c_order(a: Any) -> Any:
    return cast(array(a), a.dtype, range(a.ndim))


def _as_scalar(dtype: Dtype, value: Any, /) -> Any:
    expect(is_scalar(value))
    require_fits(value, dtype)
    return cast(value, dtype)


DEFINITIONS.update({kind: partial(_as_scalar, dtype) for kind, dtype in kinds.DTYPES.items()})


@defines("fill")
def fill(a: Any, value: Any, /) -> None:
    expect(is_scalar(value))
    array(a)[...] = value
