"""Margins, sliding windows and the like, each a choice of cells."""

from __future__ import annotations

from operator import index
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from matfuse.frontends.numpy.definitions.indexing import along
from matfuse.frontends.numpy.definitions.joining import concatenate, flip
from matfuse.frontends.numpy.definitions.shapes import (
    along_one_axis,
    arange,
    moveaxis,
    ravel,
    sizes_from,
    spread,
)
from matfuse.frontends.numpy.dispatch import defines, several_axes
from matfuse.frontends.numpy.errors import unsupported
from matfuse.frontends.numpy.maps import converted
from matfuse.frontends.numpy.tensor import Tensor, View, as_tensor
from matfuse.support.errors import ArgumentError, ShapeError

REPEATING = ("edge", "reflect", "symmetric", "wrap")
MOST_SHIFTS = 32  # a longer filter is one product with all its windows


@defines(np.pad)
def pad(array: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Tensor:
    result, filler = as_tensor(array).__copy__(), as_tensor(constant_values)
    if mode not in ("constant", *REPEATING) or filler.shape:
        raise unsupported(f"pad(mode={mode!r})" if not filler.shape else "pad with several `constant_values`")
    for axis, widths in enumerate(np.broadcast_to(np.asarray(pad_width), (result.ndim, 2)).tolist()):
        if min(map(index, widths)) < 0:
            raise ArgumentError("`pad` takes no negative width")
        if mode in REPEATING:
            places = np.pad(np.arange(result.shape[axis]), widths, mode)  # type: ignore[call-overload]
            result = along(result, axis, places) if any(widths) else result
            continue
        shapes = [(*result.shape[:axis], width, *result.shape[axis + 1 :]) for width in widths]
        before, after = [spread(converted(filler, result.dtype), shape) for shape in shapes]
        result = concatenate([before, result, after], axis)
    return result


@defines(sliding_window_view)
def sliding_windows(x: Tensor, window_shape: Any, axis: Any = None) -> Tensor:
    sizes = sizes_from(window_shape)
    axes = list(range(x.ndim)) if axis is None else several_axes(axis, x.ndim)
    if len(sizes) != len(axes) or not all(0 < size <= x.shape[at] for size, at in zip(sizes, axes)):
        raise ShapeError(f"windows of shape {sizes} do not fit axes {axes} of shape {x.shape}")

    def read(base: Tensor) -> Tensor:
        for size, at in zip(sizes, axes):
            places = arange(0, 1, base.shape[at] - size + 1)[:, None] + arange(0, 1, size)
            base = moveaxis(along(base, at, places), at + 1, -1)
        return base

    return x.view(View(read, None, (*x.strides, *[x.strides[at] for at in axes])))


@defines(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    short, long = sorted([as_tensor(each).__copy__() for each in (v, a)], key=lambda each: each.size)
    if long.ndim > 1 or short.ndim > 1 or not short.size:
        raise ShapeError("`convolve` takes two vectors that are not empty")
    taps = short.size
    margins = {"full": (taps - 1, taps - 1), "same": (taps // 2, (taps - 1) // 2), "valid": (0, 0)}
    if mode not in margins:
        raise ArgumentError(f'`mode` must be "full", "same" or "valid", not {mode!r}')
    signal, weights = pad(ravel(long), margins[mode]), flip(ravel(short))
    if taps > MOST_SHIFTS:
        return sliding_windows(signal, taps) @ weights
    first, *others = [signal[at : signal.size - taps + 1 + at] * weights[at] for at in range(taps)]
    return sum(others, first)


@defines(np.meshgrid)
def meshgrid(*xi: Any, indexing: str = "xy", sparse: bool = False) -> tuple[Tensor, ...]:
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids = [along_one_axis(as_tensor(x), axis, len(xi)) for x, axis in zip(xi, axes)]
    shape = np.broadcast_shapes(*[grid.shape for grid in grids])
    return tuple([grid if sparse else spread(grid, shape) for grid in grids])


@defines(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = as_tensor(x).__copy__()
    result: Any = np.zeros_like(x)
    for coefficient in as_tensor(p):
        result = result * x + coefficient
    return result
