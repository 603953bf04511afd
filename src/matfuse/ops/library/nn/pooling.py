"""The maximum or mean of each window of each channel, and their gradients."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from matfuse.ir import Facts, Routine
from matfuse.ops.checks import dense_like, require_shape
from matfuse.ops.definition import operator
from matfuse.ops.library.nn.windows import Sizes, Windows, by_columns, read_sizes, room
from matfuse.ops.signature import facts_of
from matfuse.values import Dense, Matrix
from matfuse.values.lists import DmlList
from matfuse.values.sparse import Cells


def _windows(name: str, operands: Sequence[Facts], sizes: Sequence[Sizes]) -> Windows | None:
    input_shape, pool_size, stride, padding = sizes
    windows = Windows.of(name, input_shape, read_sizes(name, "pool_size", pool_size, 2, 1), stride, padding)
    if windows:
        windows.check_images(name, operands[0])
        for dout in operands[1:]:
            require_shape(name, "dout", dout, windows.images, windows.channels * windows.places)
    return windows


def _facts(name: str) -> Callable[..., Facts]:
    def facts(*inputs: Facts) -> Facts:
        operands, X = inputs[:-4], inputs[0]
        windows = _windows(name, operands, inputs[-4:])
        if len(operands) == 2:
            return dense_like(X)
        return Facts.matrix(X.rows, windows.channels * windows.places if windows else None)

    return facts


def _checked(name: str, operands: Sequence[Matrix], *sizes: DmlList) -> tuple[Windows, Iterator[slice]]:
    windows = _windows(name, [facts_of(operand) for operand in operands], sizes)
    assert windows is not None
    return windows, windows.batches(2 * windows.image_cells)


def _fold(step: np.ufunc, taps: Sequence[Dense]) -> Dense:
    result = taps[0].copy()
    with np.errstate(all="ignore"):
        for tap in taps[1:]:
            step(result, tap, out=result)
    return result


def _winners(taps: Sequence[Dense]) -> Iterator[Cells]:
    """For each place in a window, the mask of the windows whose first largest cell is there."""
    largest = _fold(np.maximum, taps)
    is_unclaimed = np.ones(largest.shape, bool)
    for tap in taps:
        wins = (tap == largest) & is_unclaimed
        is_unclaimed ^= wins
        yield wins


@operator("max_pool", facts=_facts("max_pool"), routine=Routine("pooling.max_pool", 8))
def MAX_POOL(X: Matrix, input_shape: DmlList, pool_size: DmlList, stride: DmlList, padding: DmlList) -> Dense:
    """The largest cell in each window of each channel. Padding never wins."""
    windows, batches = _checked("max_pool", [X], input_shape, pool_size, stride, padding)
    out = room(windows.images, windows.channels * windows.places)
    for some in batches:
        largest = _fold(np.maximum, windows.taps(windows.load(X, some, -np.inf)))
        out[some] = largest.reshape(out[some].shape[::-1]).T
    return out


@operator("avg_pool", facts=_facts("avg_pool"), routine=Routine("pooling.avg_pool", 8))
def AVG_POOL(X: Matrix, input_shape: DmlList, pool_size: DmlList, stride: DmlList, padding: DmlList) -> Dense:
    """The mean of each window of each channel. Padding counts as zeros."""
    windows, batches = _checked("avg_pool", [X], input_shape, pool_size, stride, padding)
    out = room(windows.images, windows.channels * windows.places)
    for some in batches:
        sums = _fold(np.add, windows.taps(windows.load(X, some)))
        out[some] = (sums / windows.window_cells).reshape(out[some].shape[::-1]).T
    return out


@operator(
    "max_pool_backward", facts=_facts("max_pool_backward"), routine=Routine("pooling.max_pool_backward", 20)
)
def MAX_POOL_BACKWARD(
    X: Matrix, dout: Matrix, input_shape: DmlList, pool_size: DmlList, stride: DmlList, padding: DmlList
) -> Dense:
    """The gradient of `max_pool`: each window's goes to its first largest cell, in row order."""
    windows, batches = _checked("max_pool_backward", [X, dout], input_shape, pool_size, stride, padding)
    dX = room(*X.shape)
    for some in batches:
        taps, canvas = windows.taps(windows.load(X, some, -np.inf)), windows.canvas(some)
        gradient = np.ascontiguousarray(by_columns(dout, some)).reshape(taps[0].shape)
        is_finite = np.isfinite(gradient).all()
        with np.errstate(all="ignore"):
            for wins, credit in zip(_winners(taps), windows.taps(canvas)):
                credit += gradient * wins if is_finite else np.where(wins, gradient, 0.0)
        windows.store(canvas, dX, some)
    return dX


@operator(facts=lambda X, cells, *sizes: MAX_POOL.facts(X, *sizes))
def AT_LARGEST(
    X: Matrix, cells: Matrix, input_shape: DmlList, pool_size: DmlList, stride: DmlList, padding: DmlList
) -> Dense:
    """For each window, what `cells` holds in the place of the first largest cell of `X`."""
    windows, batches = _checked("max_pool", [X], input_shape, pool_size, stride, padding)
    out = room(windows.images, windows.channels * windows.places)
    for some in batches:
        taps, offers = windows.taps(windows.load(X, some, -np.inf)), windows.taps(windows.load(cells, some))
        out[some] = np.select([*_winners(taps)], offers).reshape(out[some].shape[::-1]).T
    return out


@operator(
    "avg_pool_backward", facts=_facts("avg_pool_backward"), routine=Routine("pooling.avg_pool_backward", 10)
)
def AVG_POOL_BACKWARD(
    X: Matrix, dout: Matrix, input_shape: DmlList, pool_size: DmlList, stride: DmlList, padding: DmlList
) -> Dense:
    """The gradient of `avg_pool`: each window's is shared equally among its cells."""
    windows, batches = _checked("avg_pool_backward", [X, dout], input_shape, pool_size, stride, padding)
    dX = room(*X.shape)
    for some in batches:
        canvas = windows.canvas(some)
        share = np.divide(by_columns(dout, some), windows.window_cells, order="C")
        with np.errstate(all="ignore"):
            for credit in windows.taps(canvas):
                credit += share.reshape(credit.shape)
        windows.store(canvas, dX, some)
    return dX
