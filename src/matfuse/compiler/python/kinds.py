"""The kind of a real value: all that compiled code may assume about it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Dtype: TypeAlias = np.dtype[Any]

BOOL, INT64, FLOAT64 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)
DTYPES = {dtype.type: dtype for dtype in map(np.dtype, "?bhilBHILfdFD")}
PYTHON_NUMBERS: dict[type, Dtype] = {bool: BOOL, int: INT64, float: FLOAT64, complex: np.dtype(complex)}
NUMBERS: dict[type, Dtype] = DTYPES | PYTHON_NUMBERS
SMALLEST, LARGEST = -(2**63), 2**63 - 1
MOST_AXES = 8
LONGEST_SHORT = 4  # a size up to this is a constant to the code


class ArrayKind(NamedTuple):
    dtype: Dtype
    ones: tuple[bool, ...]  # for each axis, whether its size is 1, so that it broadcasts
    repeats: tuple[bool, ...]  # whether its stride is 0
    order: tuple[int, ...]  # the axes from the longest stride to the shortest
    is_unit: bool  # neighbours along the last of those are adjacent
    is_dense: bool  # there are no gaps between the cells
    is_writeable: bool


def is_number(value: Any) -> bool:
    return type(value) in NUMBERS and (type(value) is not int or SMALLEST <= value <= LARGEST)


def is_supported(dtype: Dtype) -> bool:
    return dtype.type in DTYPES and dtype.isnative and dtype.metadata is None


def is_sparse(value: Any) -> bool:
    """Of one of SciPy's own classes."""
    return type(value).__module__.startswith("scipy.sparse") and sys.modules["scipy.sparse"].issparse(value)


def is_generator(value: Any) -> bool:
    module = sys.modules.get("numpy.random")
    return module is not None and type(value) in (module.Generator, module.RandomState)


def array_kind(value: Any) -> ArrayKind | None:
    """None unless it is a plain, aligned array of numbers."""
    if type(value) is not np.ndarray or value.dtype.metadata is not None:
        return None
    return _array_kind(value.dtype, value.dtype.type, value.shape, value.strides, value.flags.num)


@lru_cache(maxsize=4096)
def short_sizes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """With 0 for each of the others."""
    return tuple(size if size <= LONGEST_SHORT else 0 for size in shape)


ALIGNED, WRITEABLE, WARNS_ON_WRITE = 0x100, 0x400, 1 << 31


@lru_cache(maxsize=4096)
def _array_kind(
    dtype: Dtype, scalar: type, shape: tuple[int, ...], strides: tuple[int, ...], flags: int
) -> ArrayKind | None:
    if not (is_supported(dtype) and flags & ALIGNED and len(shape) <= MOST_AXES):
        return None
    ones = tuple(size == 1 for size in shape)
    is_writeable = bool(flags & WRITEABLE) and not flags & WARNS_ON_WRITE
    if 0 in shape:  # its strides say nothing
        return ArrayKind(
            dtype, ones, (False,) * len(shape), tuple(range(len(shape))), True, True, is_writeable
        )
    repeats = tuple(stride == 0 and size > 1 for size, stride in zip(shape, strides))
    moving = [axis for axis in range(len(shape)) if not (ones[axis] or repeats[axis])]
    ranked = sorted(moving, key=lambda axis: -abs(strides[axis]))
    is_dense, expected = not any(repeats), dtype.itemsize
    for axis in reversed(ranked):
        is_dense, expected = is_dense and strides[axis] == expected, expected * shape[axis]
    if is_writeable and not is_dense and _may_overlap_itself(shape, strides, dtype.itemsize):
        return None
    is_unit = not ranked or strides[ranked[-1]] == dtype.itemsize
    return ArrayKind(dtype, ones, repeats, completed(ranked, len(shape)), is_unit, is_dense, is_writeable)


def _may_overlap_itself(shape: Sequence[int], strides: Sequence[int], extent: int) -> bool:
    """As one from `as_strided` may. Then `a += 1` must not be done cell by cell."""
    for stride, size in sorted((abs(stride), size) for size, stride in zip(shape, strides) if size > 1):
        if stride < extent:
            return True
        extent += stride * (size - 1)
    return False


def completed(ranked: Sequence[int], rank: int) -> tuple[int, ...]:
    """An order of all the axes, in which those that are not ranked stay in their places."""
    following = iter(ranked)
    return tuple(next(following) if axis in ranked else axis for axis in range(rank))


def conforms(value: Any, kind: ArrayKind) -> bool:
    """Whether code for that kind is right for the value, which may have more axes of size 1."""
    found = array_kind(value)
    if found is None or found == kind:
        return found is not None
    if found.dtype.type is not kind.dtype.type or len(found.ones) != len(kind.ones):
        return False
    if (found.repeats, found.is_writeable) != (kind.repeats, kind.is_writeable):
        return False
    ranked = [[axis for axis in each.order if not found.ones[axis]] for each in (found, kind)]
    is_like = ranked[0] == ranked[1] and found.is_dense >= kind.is_dense and found.is_unit >= kind.is_unit
    return all(has >= wanted for has, wanted in zip(found.ones, kind.ones)) and (is_like or not value.size)


def empty(shape: Sequence[int], dtype: Dtype, order: Sequence[int], is_zeroed: bool = False) -> Any:
    """An array that owns its cells, with its axes in that order in memory."""
    if sorted(order) == list(order) or sorted(order, reverse=True) == list(order):
        return (np.zeros if is_zeroed else np.empty)(
            shape, dtype, "C" if sorted(order) == list(order) else "F"
        )
    model = np.empty((2,) * len(order), bool).transpose(np.argsort(order))
    return (np.zeros_like if is_zeroed else np.empty_like)(model, dtype, shape=tuple(shape))


def laid_out(cells: Any, dtype: Dtype, order: Sequence[int]) -> Any:
    """A copy in that type and order."""
    np.copyto(result := empty(cells.shape, dtype, order), cells, "unsafe")
    return result
