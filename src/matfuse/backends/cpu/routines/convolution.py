"""Convolution and its gradients, with no matrix of patches.

A patch's cell lies at the sum of two offsets into a padded image: one for the window's place, one for the
cell within the window. So all three operators are one product whose left operand and result are reached
through tables of offsets:

    out[out_rows[i] + out_cols[n]] += sum over j of A[a_rows[i] + a_cols[j]] * B[j, n]
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from matfuse.backends.cpu import jit
from matfuse.backends.cpu.pool import run_tasks
from matfuse.backends.cpu.routines.compiling import arguments, count_pieces, kernel, piece_length
from matfuse.loops.builder import Kernel
from matfuse.loops.ir import I64, Target
from matfuse.ops.library.nn.convolution import Convolution
from matfuse.ops.library.nn.windows import room
from matfuse.ops.signature import facts_of
from matfuse.support import settings
from matfuse.values import Dense, Matrix, Sparse
from matfuse.values.lists import DmlList
from matfuse.values.memory import require_dense
from matfuse.values.sparse import Indices

ROWS_IN_A_BLOCK = 6
MULTIPLICATIONS_PER_CELL = 16  # that take as long as moving one cell
MULTIPLICATIONS_IN_A_CALL = 1 << 28
MOST_PARTIAL_SUMS = 16


class Offsets(NamedTuple):
    rows: Indices
    cols: Indices


def _vectors_in_a_block(target: Target) -> int:
    """Across the block of sums, which stays in registers."""
    return 2 if target.registers == 16 or target.lanes == 8 else 4


class _Plan:
    def __init__(self, name: str, a: Matrix, b: Matrix, *sizes: DmlList) -> None:
        convolution = Convolution.of(name, facts_of(a), facts_of(b), *sizes)
        assert convolution is not None
        self.shape_of, self.windows = convolution.shape_of, convolution.windows
        windows, (height, width) = self.windows, self.windows.padded
        require_dense(windows.channels, height * width)
        down, across = (np.arange(count) * step for count, step in zip(windows.out, windows.stride))
        channel, i, j = np.indices((windows.channels, *windows.window)).reshape(3, -1)
        self.patches = Offsets((down[:, None] * width + across).ravel(), (channel * height + i) * width + j)
        self.maps = Offsets(np.arange(windows.places), np.arange(convolution.filters) * windows.places)
        multiplications = windows.places * len(channel) * convolution.filters
        self.batch = piece_length(multiplications / MULTIPLICATIONS_PER_CELL + windows.image_cells)
        self.threads, self.compiled = settings.current().threads, _indirect_product()
        target = jit.target_named(settings.current().target)
        self.panel_width = _vectors_in_a_block(target) * target.lanes

    def batches(self) -> list[slice]:
        images = self.windows.images
        return [slice(start, min(start + self.batch, images)) for start in range(0, images, self.batch)]

    def canvas(self, some: slice) -> tuple[Dense, Dense]:
        """Zeros for some padded images, and the part that is not padding."""
        canvas = np.zeros((some.stop - some.start, self.windows.channels, *self.windows.padded))
        (top, left), (height, width) = self.windows.padding, self.windows.size
        return canvas, canvas[:, :, top : top + height, left : left + width]

    def padded(self, X: Matrix, some: slice) -> Dense:
        if self.windows.padding == (0, 0):
            return _rows(X, some)
        canvas, interior = self.canvas(some)
        interior[:] = _rows(X, some).reshape(interior.shape)
        return canvas

    def panels(self, B: Dense) -> Dense:
        """A stack of right operands, each cut into strips of columns that are contiguous and equally wide."""
        width = self.panel_width
        packed = np.zeros((len(B), count_pieces(B.shape[2], width), B.shape[1], width))
        for at in range(packed.shape[1]):
            strip = B[:, :, at * width : at * width + width]
            packed[:, at, :, : strip.shape[2]] = strip
        return packed

    def multiply(self, A: Dense, a: Offsets, B: Dense, out: Dense, to: Offsets) -> Iterator[int]:
        """For each image, the first axis of `A`. `B` and `out` have as many, or one for all."""
        steps = [array.size // len(array) * (len(array) > 1) for array in (A, B, out)]
        given = arguments(A, *a, B, out, *to, len(A), len(a.cols), len(to.cols), *steps)
        call = ROWS_IN_A_BLOCK * (1 + MULTIPLICATIONS_IN_A_CALL // (ROWS_IN_A_BLOCK * len(A) * B[0].size))
        for start in range(0, len(a.rows), call):
            yield self.compiled(given, start, min(start + call, len(a.rows)), 0, 0)


def _rows(X: Matrix, some: slice) -> Dense:
    return X.row_range(some.start, some.stop).to_dense() if isinstance(X, Sparse) else X[some]


def forward(X: Matrix, W: Dense, *sizes: DmlList) -> Dense:
    plan = _Plan("conv2d", X, W, *sizes)
    out, filters, batches = room(*plan.shape_of("dout")), plan.panels(W.T[None]), plan.batches()

    def task(at: int, worker: int) -> Iterator[int]:
        out[batches[at]] = 0
        return plan.multiply(plan.padded(X, batches[at]), plan.patches, filters, out[batches[at]], plan.maps)

    run_tasks(task, len(batches), plan.threads)
    return out


def backward_filter(X: Matrix, dout: Matrix, *sizes: DmlList) -> Dense:
    plan = _Plan("conv2d_backward_filter", X, dout, *sizes)
    (filters, taps), batches = plan.shape_of("W"), plan.batches()
    sums = np.zeros((min(len(batches), MOST_PARTIAL_SUMS), taps, filters))
    by_tap, to = Offsets(*plan.patches[::-1]), Offsets(np.arange(taps) * filters, np.arange(filters))

    def task(at: int, worker: int) -> Iterator[int]:
        for some in batches[at :: len(sums)]:
            maps = _rows(dout, some).reshape(-1, filters, plan.windows.places).transpose(0, 2, 1)
            yield from plan.multiply(plan.padded(X, some), by_tap, plan.panels(maps), sums[at : at + 1], to)

    run_tasks(task, len(sums), plan.threads)
    with np.errstate(all="ignore"):
        return np.ascontiguousarray(sums.sum(axis=0).T)


def backward_data(W: Dense, dout: Matrix, *sizes: DmlList) -> Dense:
    plan = _Plan("conv2d_backward_data", W, dout, *sizes)
    dX, filters, batches = room(*plan.shape_of("X")), plan.panels(W[None]), plan.batches()

    def task(at: int, worker: int) -> Iterator[int]:
        canvas, interior = plan.canvas(batches[at])
        yield from plan.multiply(_rows(dout, batches[at]), plan.maps, filters, canvas, plan.patches)
        dX[batches[at]].reshape(interior.shape)[:] = interior

    run_tasks(task, len(batches), plan.threads)
    return dX


@kernel
def _indirect_product(k: Kernel) -> None:
    """Rows `start` to `stop` of the product, for every image."""
    A, a_rows, a_cols, B = k.array(), k.array(I64), k.array(I64), k.array()
    out, out_rows, out_cols = k.array(), k.array(I64), k.array(I64)
    images, depth, cols, a_step, b_step, out_step = (k.size() for _ in range(6))
    vectors = _vectors_in_a_block(k.target)
    width = vectors * k.lanes
    block = k.local_array(ROWS_IN_A_BLOCK * width)
    with k.range(0, images) as image, k.range(0, cols, width) as left:
        panel = B + (image * b_step + left * depth)
        with k.range(k.start, k.stop, ROWS_IN_A_BLOCK) as top:
            # Beyond the last row it repeats that one, and drops the sums.
            rows = [
                A + (image * a_step + a_rows[k.smaller(top + i, k.stop - 1)]) for i in range(ROWS_IN_A_BLOCK)
            ]
            sums = [[k.variable(0.0, k.lanes) for _ in range(vectors)] for _ in rows]
            with k.range(0, depth) as j:
                right = [panel.load(j * width + at * k.lanes, k.lanes) for at in range(vectors)]
                offset = a_cols[j]
                for row, row_sums in zip(rows, sums):
                    cell = row[offset].spread(k.lanes)
                    for total, vector in zip(row_sums, right):
                        total.value = k.multiply_add(cell, vector, total.value)
            for at, total in enumerate(total for row_sums in sums for total in row_sums):
                block[at * k.lanes] = total.value
            height, count = k.smaller(k.stop - top, ROWS_IN_A_BLOCK), k.smaller(cols - left, width)
            with k.when(count == width) as otherwise:
                offsets = [out_cols[left + n] for n in range(width)]
                with k.range(0, height) as i:
                    target = out + (image * out_step + out_rows[top + i])
                    for n, place in enumerate(offsets):
                        target[place] += block[i * width + n]
                otherwise()
                with k.range(0, height) as i, k.range(0, count) as c:
                    out[image * out_step + out_rows[top + i] + out_cols[left + c]] += block[i * width + c]
