"""Cellwise functions that are not ufuncs, and ufuncs that are short formulas in others."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from matfuse.compiler.python import maps
from matfuse.compiler.python.definitions.creation import from_items
from matfuse.compiler.python.indexing import scatter
from matfuse.compiler.python.kinds import BOOL
from matfuse.compiler.python.memory import view
from matfuse.compiler.python.operands import (
    DEFINITIONS,
    array,
    constant,
    defines,
    dtype_of,
    expect,
    is_python_number,
    is_scalar,
    shape_of,
    type_of,
)
from matfuse.compiler.python.runs import read
from matfuse.compiler.python.scans import stored
from matfuse.compiler.python.values import Array, Scalar, apply


def result_type(*operands: Any) -> Any:
    return np.result_type(
        *[type_of(each)() if is_python_number(each) else dtype_of(each) for each in operands]
    )


@defines(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return nonzero(condition)
    expect(len(choices) == 2)
    result = maps.where(condition, choices[0], choices[1], result_type(*choices))
    return result if isinstance(result, Array) else from_items(result)


@defines(np.nonzero, "nonzero")
def nonzero(a: Any) -> tuple[Array, ...]:
    expect(array(a).ndim == 1)
    return (stored(maps.positions(a.shape[0])[a if a.dtype == BOOL else maps.cast(a, BOOL)]),)


@defines(np.clip, "clip")
def clip(a: Any, low: Any, high: Any, /) -> Any:
    expect(dtype_of(a).kind in "iuf" and not is_python_number(a) and low is not None and high is not None)
    dtype = result_type(a, low, high)
    return np.minimum(np.maximum(a if a.dtype == dtype else maps.cast(a, dtype), low), high)


@defines(np.round, np.around, "round")
def rounded(a: Any, decimals: Any = 0) -> Any:
    expect(dtype_of(a).kind == "f" and constant(decimals) in range(16))
    scale = 10.0 ** constant(decimals)
    return apply(np.rint, a) if scale == 1 else np.rint(apply(np.multiply, a, scale)) / scale


def _part(which: int, val: Any) -> Any:
    if dtype_of(val).kind != "c":
        expect(which == 0 and type_of(val) is not bool)
        return val
    dtype = np.finfo(dtype_of(val)).dtype
    if is_scalar(val):
        return Scalar(float if type_of(val) is complex else dtype.type, read(val)[which])
    part = view(stored(val), val.shape, val.place.strides, val.order, False, which * dtype.itemsize)
    part.dtype = dtype
    return part


DEFINITIONS.update({np.real: partial(_part, 0), np.imag: partial(_part, 1)})


@defines("conj", "conjugate")
def conjugate(a: Any) -> Any:
    expect(not is_python_number(a))
    return a if dtype_of(a).kind != "c" else apply(np.conjugate, a)


@defines("outer")
def outer(ufunc: Any, a: Any, b: Any, /) -> Any:
    expect(isinstance(ufunc, np.ufunc))
    return apply(ufunc, array(a)[(..., *[None] * array(b).ndim)], b)


@defines("at")
def at(ufunc: Any, a: Any, indices: Any, b: Any, /) -> None:
    """Unlike `a[indices] += b`, it takes a repeated index each time."""
    expect(ufunc in (np.add, np.subtract, np.multiply, np.maximum, np.minimum) and isinstance(indices, Array))
    expect(
        result_type(array(a), dtype_of(b).type(0)) == a.dtype
        and a.dtype != BOOL
        and not shape_of(b)[indices.ndim + a.ndim - 1 :]
    )
    scatter(maps.require_writeable(a), indices, b, ufunc)


@defines(np.copyto)
def copyto(dst: Any, src: Any, *, where: Any = True) -> None:
    maps.store_result(dst, array(src), where)
