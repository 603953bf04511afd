"""The maximum or mean of each window, and their gradients, a channel of an image at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from matfuse.backends.cpu.routines.compiling import arguments, in_pieces, kernel, piece_length
from matfuse.loops.builder import Kernel
from matfuse.loops.ir import F64, MASK
from matfuse.loops.values import Pointer, Size, Value
from matfuse.loops.vector_math import VectorMath
from matfuse.ops.library.nn.windows import Windows, read_sizes, room
from matfuse.values import Dense, Sparse

LARGEST_UNROLLED_WINDOW = 9


def _pool(name: str, *inputs: Any) -> Dense | None:
    *operands, input_shape, pool_size, stride, padding = inputs
    is_max, is_backward = name.startswith("max"), len(operands) == 2
    windows = Windows.of(name, input_shape, read_sizes(name, "pool_size", pool_size, 2, 1), stride, padding)
    assert windows is not None
    widths = windows.image_cells, windows.channels * windows.places
    for operand, width in zip(operands, widths):
        if isinstance(operand, Sparse) or operand.shape != (windows.images, width) or operand.size == 0:
            return None
    result = room(windows.images, widths[not is_backward])
    images, pooled, gradient = (*operands, result) if is_backward else (operands[0], result, np.empty(0))
    geometry = (*windows.size, *windows.window, *windows.stride, *windows.padding, *windows.out)
    unrolled = windows.window if windows.window_cells <= LARGEST_UNROLLED_WINDOW else None
    in_pieces(
        _slide(is_max, is_backward, unrolled, windows.padding != (0, 0)),
        arguments(images, pooled, gradient, *geometry),
        windows.images * windows.channels,
        piece_length(2 * windows.places * windows.window_cells),
    )
    return result


max_pool, max_pool_backward = partial(_pool, "max_pool"), partial(_pool, "max_pool_backward")
avg_pool, avg_pool_backward = partial(_pool, "avg_pool"), partial(_pool, "avg_pool_backward")


@kernel
def _slide(k: Kernel, is_max: bool, is_backward: bool, unrolled: tuple[int, int] | None, pads: bool) -> None:
    all_images, all_pooled, all_gradients = k.array(), k.array(), k.array()
    height, width, high, wide, down, across, above, before, out_height, out_width = (
        k.size() for _ in range(10)
    )

    def places(top: Value, left: Value) -> Iterator[tuple[Size, Size]]:
        if unrolled:
            yield from ((top + i, left + j) for i in range(unrolled[0]) for j in range(unrolled[1]))
            return
        with k.range(top, top + high) as i, k.range(left, left + wide) as j:
            yield i, j

    def taps(top: Value, left: Value) -> Iterator[tuple[Value, Value]]:
        """For each cell of a window, row by row: a safe position, and whether that is the cell or padding."""
        for row, col in places(top, left):
            i, j = k.constant(row), k.constant(col)
            is_inside = (i >= 0) & (i < height) & (j >= 0) & (j < width) if pads else k.constant(1, MASK)
            yield k.where(is_inside, i * width + j, 0), is_inside

    def largest(image: Pointer, top: Value, left: Value) -> tuple[Value, Value]:
        """The maximum, and its first position, which is -1 if it is NaN or padding."""
        best, where = k.variable(-math.inf), k.variable(-2)
        for position, is_inside in taps(top, left):
            cell = k.where(is_inside, image[position], -math.inf)
            wins = (cell > best.value) | (where.value == -2)
            where.value = k.where(wins, k.where(is_inside, position, -1), where.value)
            best.value = VectorMath(k).maximum(cell, best.value)
        return best.value, k.where(best.value != best.value, -1, where.value)

    with k.range(k.start, k.stop) as plane:
        image, gradient = (start + plane * height * width for start in (all_images, all_gradients))
        pooled, cells = all_pooled + plane * out_height * out_width, (high * wide).to(F64)
        for ((at, lanes),) in k.vectors(0, height * width) if is_backward else ():
            gradient[at] = k.constant(0.0, F64, lanes)
        with k.range(0, out_height) as y, k.range(0, out_width) as x:
            top, left, place = y * down - above, x * across - before, y * out_width + x
            if is_max and is_backward:
                winner = largest(image, top, left)[1]
                with k.when(winner >= 0):
                    gradient[winner] += pooled[place]
            elif is_max:
                pooled[place] = largest(image, top, left)[0]
            elif is_backward:
                share = pooled[place] / cells
                for position, is_inside in taps(top, left):
                    gradient[position] += k.where(is_inside, share, 0.0)
            else:
                total = k.variable(0.0)
                for position, is_inside in taps(top, left):
                    total.value += k.where(is_inside, image[position], 0.0)
                pooled[place] = total.value / cells
