"""Convolution and its two gradients, each as one matrix product for a batch of images."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np

from matfuse.ir import Facts, Routine
from matfuse.ops.checks import require_shape
from matfuse.ops.definition import operator
from matfuse.ops.library.nn.windows import Sizes, Windows, by_columns, read_sizes, room
from matfuse.ops.signature import facts_of
from matfuse.support.errors import ShapeError
from matfuse.values import Dense, Matrix
from matfuse.values.lists import DmlList

# The two operands and the result of each operator.
ROLES = {
    "conv2d": ("X", "W", "dout"),
    "conv2d_backward_filter": ("X", "dout", "W"),
    "conv2d_backward_data": ("W", "dout", "X"),
}


class Convolution(NamedTuple):
    windows: Windows
    filters: int

    @classmethod
    def of(
        cls,
        name: str,
        a: Facts,
        b: Facts,
        input_shape: Sizes,
        filter_shape: Sizes,
        stride: Sizes,
        padding: Sizes,
    ) -> Self | None:
        """With the operands checked; None if the sizes are not known yet."""
        shape = read_sizes(name, "filter_shape", filter_shape, 4, 1)
        windows = Windows.of(name, input_shape, shape, stride, padding)
        if windows is None or shape is None:
            return None
        if shape[1] != windows.channels:
            raise ShapeError(f"the images have {windows.channels} channels, and the filters {shape[1]}")
        convolution = cls(windows, shape[0])
        for role, operand in zip(ROLES[name], (a, b)):
            require_shape(name, role, operand, *convolution.shape_of(role))
        return convolution

    def shape_of(self, role: str) -> tuple[int, int]:
        images = self.windows.images
        return {
            "X": (images, self.windows.image_cells),
            "W": (self.filters, self.windows.channels * self.windows.window_cells),
            "dout": (images, self.filters * self.windows.places),
        }[role]

    def batches(self) -> Iterator[slice]:
        return self.windows.batches(max(self.shape_of("W")) * self.windows.places)

    def patches(self, X: Matrix, some: slice) -> Dense:
        """A column for each place in each image, holding what the window covers there."""
        taps = self.windows.taps(self.windows.load(X, some))
        patches = np.empty((self.windows.channels, len(taps), *taps[0].shape[1:]))
        return np.stack(taps, axis=1, out=patches).reshape(self.shape_of("W")[1], -1)

    def by_filter(self, dout: Matrix, some: slice) -> Dense:
        """A row for each filter, with columns as in `patches`."""
        return by_columns(dout, some).reshape(self.filters, -1)


def _facts(name: str) -> Callable[..., Facts]:
    def facts(*inputs: Facts) -> Facts:
        convolution = Convolution.of(name, *inputs)
        return Facts.matrix(*convolution.shape_of(ROLES[name][2])) if convolution else Facts.matrix()

    return facts


def _work(name: str) -> Callable[..., float]:
    def work(result: Facts, *inputs: Facts) -> float:
        shapes = dict(zip(ROLES[name], (*inputs[:2], result)))
        return 2 * shapes["dout"].cells * shapes["W"].shape[1]

    return work


def _checked(name: str, a: Matrix, b: Matrix, *sizes: DmlList) -> Convolution:
    convolution = Convolution.of(name, facts_of(a), facts_of(b), *sizes)
    assert convolution is not None
    return convolution


@operator("conv2d", facts=_facts("conv2d"), work=_work("conv2d"), routine=Routine("convolution.forward", 1))
def CONV2D(
    X: Matrix, W: Dense, input_shape: DmlList, filter_shape: DmlList, stride: DmlList, padding: DmlList
) -> Dense:
    """Each image correlated with each filter, which is not flipped.

    `input_shape` is `[images, channels, height, width]`, and `filter_shape` is
    `[filters, channels, height, width]`. `stride` and `padding` are `[down, across]`.
    """
    convolution = _checked("conv2d", X, W, input_shape, filter_shape, stride, padding)
    out = room(*convolution.shape_of("dout"))
    with np.errstate(all="ignore"):
        for some in convolution.batches():
            out[some] = (W @ convolution.patches(X, some)).reshape(out.shape[1], -1).T
    return out


@operator(
    "conv2d_backward_filter",
    facts=_facts("conv2d_backward_filter"),
    work=_work("conv2d_backward_filter"),
    routine=Routine("convolution.backward_filter", 0.5),
)
def CONV2D_BACKWARD_FILTER(
    X: Matrix, dout: Matrix, input_shape: DmlList, filter_shape: DmlList, stride: DmlList, padding: DmlList
) -> Dense:
    """The gradient of `conv2d` for its filters, given that for its result."""
    convolution = _checked("conv2d_backward_filter", X, dout, input_shape, filter_shape, stride, padding)
    dW = np.zeros(convolution.shape_of("W"))
    with np.errstate(all="ignore"):
        for some in convolution.batches():
            dW += convolution.by_filter(dout, some) @ convolution.patches(X, some).T
    return dW


@operator(
    "conv2d_backward_data",
    facts=_facts("conv2d_backward_data"),
    work=_work("conv2d_backward_data"),
    routine=Routine("convolution.backward_data", 0.5, 0),
)
def CONV2D_BACKWARD_DATA(
    W: Dense, dout: Matrix, input_shape: DmlList, filter_shape: DmlList, stride: DmlList, padding: DmlList
) -> Dense:
    """The gradient of `conv2d` for its images, given that for its result."""
    convolution = _checked("conv2d_backward_data", W, dout, input_shape, filter_shape, stride, padding)
    windows, dX = convolution.windows, room(*convolution.shape_of("X"))
    with np.errstate(all="ignore"):
        for some in convolution.batches():
            patches = W.T @ convolution.by_filter(dout, some)
            patches = patches.reshape(windows.channels, windows.window_cells, *windows.out, -1)
            canvas = windows.canvas(some)
            for k, tap in enumerate(windows.taps(canvas)):
                tap += patches[:, k]
            windows.store(canvas, dX, some)
    return dX
