"""Sums of products: inline while they are small, and else by NumPy's BLAS."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from matfuse.compiler.python import kinds, library
from matfuse.compiler.python.context import current
from matfuse.compiler.python.definitions.shapes import ravel, reshape, transpose
from matfuse.compiler.python.merging import chosen
from matfuse.compiler.python.operands import array, axes_of, constant, defines, expect, require_equal
from matfuse.compiler.python.scans import At, read, stored
from matfuse.compiler.python.values import Array, Method, apply, integer, product, same
from matfuse.loops.values import Value

# The multiplications at which BLAS, with its threads, repays the few microseconds of a call through Python.
LEAST_FOR_BLAS = {1: 1 << 17, 2: 1 << 12}  # by the rank of the result


@defines(operator.matmul, np.matmul, np.dot, "dot")
def matmul(a: Any, b: Any, /) -> Any:
    expect(array(a).ndim <= 2 and array(b).ndim <= 2)
    dtype = np.result_type(a.dtype, b.dtype)
    expect(dtype.kind != "b")
    require_equal(a.shape[-1], b.shape[0])
    if a.ndim == b.ndim == 1:
        return np.sum(a * b, dtype=dtype)
    expect(dtype.kind != "c")  # BLAS has its own way with complex infinities
    stored(a), stored(b)
    shape = a.shape[:-1] + b.shape[1:]

    def inline() -> Any:
        total = np.sum((a[..., None] if b.ndim == 2 else a) * b, a.ndim - 1, dtype=dtype)
        return total if total.is_in_c_order else stored(apply(Method("copy"), total))

    def by_blas() -> Any:
        ones, rank = tuple(same(length, 1) for length in shape), len(shape)
        kind = kinds.ArrayKind(dtype, ones, (False,) * rank, tuple(range(rank)), True, True, True)
        found = library.call(np.matmul, [a, b], {}, kind)
        return Array(dtype, shape, found.order, found.place)

    is_large = product([*shape, b.shape[0]]) >= LEAST_FOR_BLAS[len(shape)]
    if isinstance(is_large, Value):
        return chosen([(is_large, by_blas), (None, inline)])
    return by_blas() if is_large else inline()


@defines(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    return matmul(apply(Method("conj"), ravel(a)), ravel(b))


@defines(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    return matmul(a, transpose(b))


@defines(np.outer)
def outer(a: Any, b: Any) -> Any:
    a, b = [each if array(each).ndim == 1 else ravel(each) for each in (a, b)]
    return a[:, None] * b


@defines(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    """One matrix product, with the summed axes moved together."""
    if type(axes := constant(axes)) is int:
        axes = tuple(range(-axes, 0)), tuple(range(axes))
    expect(type(axes) is tuple and len(axes) == 2 and None not in axes)
    left, right = axes_of(axes[0], array(a).ndim), axes_of(axes[1], array(b).ndim)
    rows, columns = (
        [axis for axis in range(x.ndim) if axis not in summed] for x, summed in ((a, left), (b, right))
    )
    expect(len(left) == len(right) and rows + columns)
    for i, j in zip(left, right):
        require_equal(a.shape[i], b.shape[j])

    def as_matrix(x: Array, down: list[int], across: list[int]) -> Array:
        lengths = [integer(product(x.shape[axis] for axis in group)) for group in (down, across)]
        return reshape(transpose(x, (*down, *across)), tuple(lengths))

    shape = [*[a.shape[axis] for axis in rows], *[b.shape[axis] for axis in columns]]
    return reshape(matmul(as_matrix(a, rows, left), as_matrix(b, right, columns)), tuple(map(integer, shape)))


@defines(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    """Each window of the padded signal times the reversed kernel, which is the shorter."""
    expect(array(a).ndim == array(v).ndim == 1 and a.dtype.kind == v.dtype.kind == "f")
    width = v.shape[0]
    current().require_all([width > 0, width <= a.shape[0]])
    margins = {"full": (width - 1, width - 1), "same": (width // 2, (width - 1) // 2), "valid": (0, 0)}
    expect(constant(mode) in margins)
    current().require(read(np.all(np.isfinite(v)), At(())))  # or the padding would not be zero in effect
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(a, margins[mode]), width)
    return np.sum(windows * np.copy(v[::-1]), 1)
