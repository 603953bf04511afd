"""How NumPy's shapes are held in the IR, and how NumPy would hold their cells in memory."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from matfuse.ir.facts import Dtype

Shape = tuple[int, ...]
T = TypeVar("T")


class Form(NamedTuple):
    """What an array is to NumPy."""

    shape: Shape
    dtype: Dtype
    sparse: bool = False  # whether it is promised as a sparse array, however it is stored


class Layout:
    """The axes that the IR sees of some shapes of one rank.

    The algebra is written for matrices. So a vector is a column, and beyond two dimensions an axis is left
    out if it has size 1 in all the shapes, unless it is among those to `keep`.
    """

    def __init__(self, *shapes: Shape, keep: Iterable[int] = ()) -> None:
        self.axes = list(range(len(shapes[0])))
        if len(self.axes) > 2:
            self.axes = sorted({*keep, *[axis for axis in self.axes if any(s[axis] != 1 for s in shapes)]})

    def held(self, by_axis: Sequence[T], padding: T) -> tuple[T, ...]:
        """One item for each of the IR's axes."""
        return *[by_axis[axis] for axis in self.axes], *[padding] * (2 - len(self.axes))

    def sizes(self, shape: Shape) -> Shape:
        return self.held(shape, 1)

    def places(self, axes: Iterable[int]) -> tuple[int, ...]:
        """The IR's numbers for those of `axes` that it sees."""
        return tuple([self.axes.index(axis) for axis in axes if axis in self.axes])


def held_sizes(shape: Shape) -> Shape:
    """Those of the node that holds an array by itself."""
    if len(shape) > 2:
        return Layout(shape).sizes(shape)
    return (*shape, 1) if len(shape) == 1 else shape


def padded(shape: Shape, rank: int) -> Shape:
    """As broadcasting reads it."""
    return (1,) * (rank - len(shape)) + shape


def strides_in_c_order(shape: Shape) -> Shape:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def reshaped_strides(shape: Shape, strides: Shape, new: Shape) -> Shape | None:
    """Those of a reshaped view, or None where NumPy must copy because the cells are not evenly spaced."""
    if 0 in shape:
        return strides_in_c_order(new)
    runs: list[tuple[int, int]] = []  # the count and stride of evenly spaced cells, from the outermost in
    for size, stride in zip(shape, strides):
        if size != 1:
            joins = runs and runs[-1][1] == size * stride
            runs.append((runs.pop()[0] * size if joins else size, stride))
    found = []
    for size in reversed(new):
        count, stride = runs.pop() if size != 1 else (1, 0)
        if count % size:
            return None
        found.append(stride)
        runs += [(count // size, stride * size)] * (count > size)
    return tuple(found[::-1])
