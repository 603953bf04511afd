"""Operators that only move cells: slices, updates, concatenation and reshaping."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from matfuse.backends.distributed.blocks import Block, Piece, Window
from matfuse.backends.distributed.cluster import itself
from matfuse.backends.distributed.grid import Box, Grid, cuts_along, even_cuts, halved, longest, runs
from matfuse.backends.distributed.job import Job, form
from matfuse.backends.distributed.partitioned import AnyFrame, AnyMatrix, Partitioned
from matfuse.ops.core import concat
from matfuse.ops.core.array_math import as_scalar
from matfuse.ops.core.reshape import RESHAPE
from matfuse.ops.core.update import UPDATE, Update, sparse_replace
from matfuse.ops.core.view import BROADCAST, Slice
from matfuse.ops.library.diagonals import DIAG
from matfuse.ops.library.joining import CBIND_LIST
from matfuse.ops.library.printing import TO_STRING
from matfuse.ops.signature import facts_of
from matfuse.values import Number, Sparse, Tensor, Value, as_dense, as_sparse, prefers_sparse
from matfuse.values.lists import DmlList


class Patch(NamedTuple):
    """The cells that `source` has in `box`, moved down and across."""

    source: Partitioned
    box: Box
    down: int = 0
    across: int = 0


def from_patches(job: Job, grid: Grid, patches: Sequence[Patch], size: float | None = None) -> Partitioned:
    """The value that these patches tile. A block that it shares with a source is not touched."""
    blocks: list[Block | None] = []
    calls, cells = [], 0
    for box in grid.boxes():
        parts: list[tuple[Box, Piece]] = []
        for source, extent, down, across in patches:
            wanted = extent.meet(box.shifted(-down, -across))
            if wanted.cells:
                corner = wanted.shifted(down, across).within(box)
                parts += [(at.shifted(corner.top, corner.left), piece) for at, piece in source.parts(wanted)]
        parts.sort(key=lambda part: (part[0].left, part[0].top))
        block, select, _ = parts[0][1]
        if len(parts) == 1 and select is None and (block.stage or block.path):
            blocks.append(block)
        else:
            blocks.append(None)
            calls.append([Window(box.shape, [at for at, _ in parts], [piece for _, piece in parts])])
            cells += box.cells
    size = job.size if size is None else size
    new_size = max(size * cells / Box.whole(grid.shape).cells, min(size, 2 * job.cluster.small))
    made = iter(job.blocks(itself, calls, new_size) if calls else ())
    return type(patches[0].source)(job.cluster, grid, [block or next(made) for block in blocks])


def slice_(job: Job, X: AnyMatrix, *window: int | None) -> Value:
    assert isinstance(job.op, Slice)
    rows, cols = _ranges(X, window, job.op.steps)
    if job.op.steps == (1, 1):
        return part_of(job, X, _hull(rows, cols))
    source = job.partitioned(X)
    grid = Grid(*map(cuts_along, source.grid, (rows, cols))) if source is X else job.grid()
    calls = []
    for box in grid.boxes():
        taken = rows[box.top : box.bottom], cols[box.left : box.right]
        hull = _hull(*taken)
        calls.append([source.window(hull), *_window_within(hull, *taken)])
    return job.build(grid, job.op.reference, calls)


def part_of(job: Job, X: AnyMatrix | AnyFrame, box: Box) -> Partitioned:
    source = job.partitioned(X)
    size = source.size * box.cells / Box.whole(source.shape).cells
    grid = Grid(*map(cuts_along, source.grid, (range(box.top, box.bottom), range(box.left, box.right))))
    if source is not X and source.kind == "matrix":
        grid = job.grid(box.shape, size)
    return from_patches(job, grid, [Patch(source, box, -box.top, -box.left)], size)


@form(takes_empty=True)
def update(job: Job, X: AnyMatrix, value: AnyMatrix | Number, *window: int | None) -> Any:
    """Blocks that the window misses are shared with `X`."""
    assert isinstance(job.op, Update)
    rows, cols = _ranges(X, window, job.op.steps)
    if not (rows and cols):
        return X
    if job.op.steps == (1, 1) and facts_of(value).sizes == X.shape:
        return value
    if job.result.cells == 1:
        return NotImplemented
    target = job.partitioned(X)
    new = job.partitioned(value) if isinstance(value, np.ndarray | Sparse | Partitioned) else value
    added = new.size if isinstance(new, Partitioned) else X.dtype.itemsize * len(rows) * len(cols) * bool(new)
    size = min(target.size + added, X.dtype.itemsize * job.result.cells)
    grid = _fitted(job, target.grid, size) if target is X else job.grid(size=size)
    shared = target.blocks if target is X and grid == target.grid else []

    calls = {} if shared else {at: [job.op, target.window(box)] for at, box in enumerate(grid.boxes())}
    for part in Grid(*map(cuts_along, grid, (rows, cols))).boxes():
        written = rows[part.top : part.bottom], cols[part.left : part.right]
        ((at, box),) = grid.under(_hull(*written))
        cells = new.window(part) if isinstance(new, Partitioned) else new
        calls[at] = [job.op, target.window(box), cells, *_window_within(box, *written)]
    new_size = max(size * len(calls) / len(grid.boxes()), min(size, 2 * job.cluster.small))
    blocks = dict(enumerate(shared)) | dict(zip(calls, job.blocks(_updated, [*calls.values()], new_size)))
    return Partitioned(job.cluster, grid, [*blocks.values()])


def pad(job: Job, X: AnyMatrix, top: int, rows: int, left: int, cols: int) -> Any:
    zeros = job.apply(BROADCAST, as_scalar(np.zeros(1, X.dtype)), rows, cols)
    return job.apply(UPDATE, zeros, X, top, X.shape[0], left, X.shape[1])


def _updated(op: Update, block: Tensor, value: Tensor | Number | None = None, *window: int) -> Tensor:
    """A sparse block stays so if it can: that it would fit if dense says nothing of the whole matrix."""
    if value is None:
        return block
    if isinstance(block, Sparse):
        rows, cols = _ranges(block, window, op.steps)
        cells = value if isinstance(value, Sparse) else as_sparse(BROADCAST(value, len(rows), len(cols)))
        if prefers_sparse(*block.shape, block.nnz + cells.nnz):
            return sparse_replace(block, cells, rows, cols)
    return op.reference(as_dense(block), value, *window)


def _ranges(X: AnyMatrix, window: Sequence[int | None], steps: Sequence[int]) -> list[range]:
    """The rows and the columns that a window takes."""
    return [
        range(size) if start is None or count is None else range(start, start + count * step, step)
        for size, start, count, step in zip(X.shape, window[::2], window[1::2], steps)
    ]


def _hull(rows: range, cols: range) -> Box:
    (top, last_row), (left, last_col) = sorted((rows[0], rows[-1])), sorted((cols[0], cols[-1]))
    return Box(top, last_row + 1, left, last_col + 1)


def _window_within(box: Box, rows: range, cols: range) -> tuple[int, int, int, int]:
    return rows.start - box.top, len(rows), cols.start - box.left, len(cols)


@form(takes_empty=True, shuffles=True)
def bind(job: Job, *matrices: AnyMatrix) -> Any:
    assert isinstance(job.op, concat.Concat)
    if job.result.cells < 2:
        return NotImplemented
    axis = job.op.axis
    sources = [job.partitioned(matrix) for matrix in matrices if 0 not in matrix.shape]
    patches, cuts = [], [0]
    for source in sources:
        down, across = (cuts[-1], 0) if axis == concat.DOWN else (0, cuts[-1])
        patches.append(Patch(source, Box.whole(source.shape), down, across))
        cuts += [cuts[-1] + cut for cut in source.grid[axis][1:]]
    largest, size = max(sources, key=lambda source: source.size), sum([source.size for source in sources])
    if axis == concat.DOWN:
        grid = Grid(tuple(cuts), largest.grid.cols)
    else:
        grid = Grid(largest.grid.rows, (0, cuts[-1]) if largest.grid.across == 1 else tuple(cuts))
    if len(grid.boxes()) == 1:
        grid = job.grid(grid.shape, size)
    return from_patches(job, _fitted(job, grid, size), patches, size)


@form(takes_empty=True)
def bind_list(job: Job, items: DmlList) -> Any:
    if not len(items) or not all(facts_of(item).is_matrix for item in items):
        return NotImplemented
    return job.apply(concat.CBIND if job.op is CBIND_LIST else concat.RBIND, *items)


@form(shuffles=True)
def roll(job: Job, X: AnyMatrix, shift: int) -> Value:
    source, (rows, cols) = job.partitioned(X), X.shape
    shift %= rows
    patches = [
        Patch(source, Box(0, rows - shift, 0, cols), shift),
        Patch(source, Box(rows - shift, rows, 0, cols), shift - rows),
    ]
    return from_patches(job, source.grid if source is X else job.grid(), patches)


@form(shuffles=True)
def reshape(job: Job, X: AnyMatrix, *_: int | None) -> Value:
    source, parts, (rows, cols) = job.partitioned(X), job.cluster.parts_for(job.size), job.result.shape
    # Each block must be one run of cells in reading order.
    grid = Grid(even_cuts(rows, parts), even_cuts(cols, parts // rows))
    calls = []
    for box in grid.boxes():
        first = box.top * cols + box.left
        calls.append([box.shape, [source.window(run) for run in _boxes_of_run(first, box.cells, X.shape[1])]])
    return job.build(grid, _reshaped, calls)


def diag(job: Job, X: AnyMatrix) -> Value:
    source, size = job.partitioned(X), X.shape[0]
    rows = source.grid.rows if len(source.grid.rows) > 2 else even_cuts(size, job.cluster.parts_for(job.size))
    if X.shape[1] == 1:
        calls = [(source.window(Box(top, bottom, 0, 1)), top, size) for top, bottom in runs(rows)]
        return job.build(Grid(rows, (0, size)), _diagonal_rows, calls)
    squares = [[source.window(Box(top, bottom, top, bottom))] for top, bottom in runs(rows)]
    return job.build(Grid(rows, (0, 1)), DIAG.reference, squares)


@form(previews=True)
def to_string(job: Job, X: AnyMatrix, rows: int, cols: int, *options: Any) -> Any:
    shown = Box(0, min(rows, X.shape[0]), 0, min(cols, X.shape[1]))
    if not isinstance(X, Partitioned) or X.is_on_driver or not shown.cells or shown.shape == X.shape:
        return NotImplemented
    return TO_STRING(part_of(job, X, shown).collect(), rows, cols, *options)


def _fitted(job: Job, grid: Grid, size: float) -> Grid:
    """The grid, with its rows cut further if its blocks would be too large."""
    rows, cols = grid
    bytes_in_a_row = size * longest(cols) / Box.whole(grid.shape).cells
    while longest(rows) > 1 and longest(rows) * bytes_in_a_row > 2 * job.cluster.block_size:
        rows = halved(rows)
    return Grid(rows, cols)


def _boxes_of_run(first: int, count: int, cols: int) -> list[Box]:
    """The end of a row, whole rows and the start of a row, that hold `count` cells from the `first` on."""
    (top, left), (bottom, right) = divmod(first, cols), divmod(first + count, cols)
    if top == bottom:
        return [Box(top, top + 1, left, right)]
    boxes = [Box(top, top + 1, left, cols), Box(top + 1, bottom, 0, cols), Box(bottom, bottom + 1, 0, right)]
    return [box for box in boxes if box.cells]


def _reshaped(shape: tuple[int, int], parts: Sequence[Tensor]) -> Any:
    flat = [RESHAPE(part, 1, part.shape[0] * part.shape[1]) for part in parts]
    return RESHAPE(concat.join(flat, concat.ACROSS), *shape)


def _diagonal_rows(column: Tensor, top: int, size: int) -> Sparse:
    height = column.shape[0]
    cells = as_dense(column)[:, 0].copy()
    return Sparse(
        (height, size), np.arange(height + 1), top + np.arange(height), cells, cells.dtype
    ).without_zeros()
