"""The geometry of a window that slides over images.

A matrix holds an image in each row, laid out by channel, height and width. Work is done on batches laid out
(channel, height, width, image), so that whatever the window's size, NumPy's inner loops are long.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from matfuse.ir import Facts
from matfuse.ops.checks import require_shape
from matfuse.ops.runs import tiles
from matfuse.ops.signature import describe, facts_of, truncate
from matfuse.support.errors import ArgumentError, ShapeError
from matfuse.values import Dense, Matrix, Sparse
from matfuse.values.lists import DmlList
from matfuse.values.memory import require_dense

CELLS_IN_BATCH = 1 << 18
Sizes = DmlList | Facts  # a vector such as `[2, 2]`, or what is known of one


def read_sizes(operator: str, parameter: str, vector: Sizes, count: int, least: int) -> list[int] | None:
    """None if they are not known yet."""
    parts = vector.parts if isinstance(vector, Facts) else tuple(map(facts_of, vector))
    if isinstance(vector, Facts) and (not parts or any(part.value is None for part in parts)):
        return None
    if len(parts) != count:
        raise ArgumentError(f"`{parameter}` of `{operator}` must hold {count} numbers, not {len(parts)}")
    for part in parts:
        if part.scalar_type not in (int, float) or not part.value >= least:
            given = part.value if part.scalar_type in (int, float) else describe(part)
            raise ArgumentError(f"`{parameter}` of `{operator}` must hold numbers from {least}, not {given}")
    return [truncate(part.value) for part in parts]


class Windows(NamedTuple):
    images: int
    channels: int
    size: tuple[int, int]
    window: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int]

    @staticmethod
    def of(
        operator: str, input_shape: Sizes, window: list[int] | None, stride: Sizes, padding: Sizes
    ) -> Windows | None:
        shape = read_sizes(operator, "input_shape", input_shape, 4, 0)
        steps = read_sizes(operator, "stride", stride, 2, 1)
        margins = read_sizes(operator, "padding", padding, 2, 0)
        if shape is None or window is None or steps is None or margins is None:
            return None
        pairs = [(pair[-2], pair[-1]) for pair in (shape, window, steps, margins)]
        windows = Windows(shape[0], shape[1], *pairs)
        if min(windows.out) < 1:
            raise ShapeError(
                "a {} x {} window does not fit in a {} x {} image, padding included".format(
                    *windows.window, *windows.padded
                )
            )
        return windows

    @property
    def padded(self) -> tuple[int, int]:
        return self.size[0] + 2 * self.padding[0], self.size[1] + 2 * self.padding[1]

    @property
    def out(self) -> tuple[int, int]:
        """How many places the window takes, down and across."""
        down, across = (
            (side - w) // step + 1 for side, w, step in zip(self.padded, self.window, self.stride)
        )
        return down, across

    @property
    def places(self) -> int:
        return self.out[0] * self.out[1]

    @property
    def image_cells(self) -> int:
        return self.channels * self.size[0] * self.size[1]

    @property
    def window_cells(self) -> int:
        return self.window[0] * self.window[1]

    def check_images(self, operator: str, X: Facts) -> None:
        require_shape(operator, "X", X, self.images, self.image_cells)

    def batches(self, cells_for_each: int) -> Iterator[slice]:
        require_dense(1, max(cells_for_each, self.channels * self.padded[0] * self.padded[1]))
        return tiles(self.images, cells_for_each, CELLS_IN_BATCH)

    def canvas(self, some: slice, fill: float = 0.0) -> Dense:
        """Room for some images and their padding."""
        return np.full((self.channels, *self.padded, some.stop - some.start), fill)

    def interior(self, canvas: Dense) -> Dense:
        (top, left), (height, width) = self.padding, self.size
        return canvas[:, top : top + height, left : left + width]

    def load(self, X: Matrix, some: slice, fill: float = 0.0) -> Dense:
        """Some images on a canvas."""
        canvas = self.canvas(some, fill)
        interior = self.interior(canvas)
        interior[:] = by_columns(X, some).reshape(interior.shape)
        return canvas

    def store(self, canvas: Dense, X: Dense, some: slice) -> None:
        X[some].reshape(len(X[some]), self.channels, *self.size)[:] = self.interior(canvas).transpose(
            3, 0, 1, 2
        )

    def taps(self, canvas: Dense) -> list[Dense]:
        """For each cell of the window, row by row, a view of what it covers at every place."""
        (down, across), (high, wide) = self.stride, self.out
        return [
            canvas[:, i : i + down * high : down, j : j + across * wide : across]
            for i in range(self.window[0])
            for j in range(self.window[1])
        ]


def by_columns(X: Matrix, some: slice) -> Dense:
    """Some rows of a matrix, as columns."""
    return (X.row_range(some.start, some.stop).to_dense() if isinstance(X, Sparse) else X[some]).T


def room(rows: int, cols: int) -> Dense:
    require_dense(rows, cols)
    return np.empty((rows, cols))
