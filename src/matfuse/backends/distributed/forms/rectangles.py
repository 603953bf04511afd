"""Operators that only move rectangles of cells: indexing, left indexing, binding and reshaping."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from matfuse.backends.distributed.blocks import Block, Piece, Window
from matfuse.backends.distributed.cluster import itself
from matfuse.backends.distributed.grid import Box, Grid, cuts_between, even_cuts, halved, longest, runs
from matfuse.backends.distributed.job import Job, takes_empty
from matfuse.backends.distributed.partitioned import Partitioned
from matfuse.ops.core import concat
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.library.bounds import to_range
from matfuse.ops.library.construction import RESHAPE
from matfuse.ops.library.diagonals import DIAG
from matfuse.ops.library.joining import CBIND_LIST
from matfuse.ops.library.printing import TO_STRING
from matfuse.ops.library.rearranging import REV
from matfuse.ops.signature import facts_of
from matfuse.values import Matrix, Sparse, Value, as_dense
from matfuse.values.lists import DmlList


class Patch(NamedTuple):
    """The cells that `source` has in `box`, moved down and across."""

    source: Partitioned
    box: Box
    down: int = 0
    across: int = 0


def mosaic(job: Job, grid: Grid, patches: Sequence[Patch], size: float | None = None) -> Partitioned:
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
        block, cut, _ = parts[0][1]
        if len(parts) == 1 and cut is None and (block.stage or block.path):
            blocks.append(block)
        else:
            blocks.append(None)
            calls.append([Window(box.shape, [at for at, _ in parts], [piece for _, piece in parts])])
            cells += box.cells
    size = job.size if size is None else size
    new_size = max(size * cells / Box.whole(grid.shape).cells, min(size, 2 * job.cluster.small))
    made = iter(job.blocks(itself, calls, new_size) if calls else ())
    return type(patches[0].source)(job.cluster, grid, [block or next(made) for block in blocks])


def box_of(shape: tuple[int, int], top: Value, bottom: Value, left: Value, right: Value) -> Box:
    return Box(*to_range(top, bottom, shape[0], "row"), *to_range(left, right, shape[1], "column"))


def index(job: Job, X: Value, *bounds: Value) -> Value:
    return part_of(job, X, box_of(X.shape, *bounds))


def _as_bounds(job: Job, window: Sequence[Any]) -> list[Any] | None:
    if job.op.steps != (1, 1):
        return None
    return [
        b for s, n in zip(window[::2], window[1::2]) for b in ((None, None) if n is None else (s + 1, s + n))
    ]


def slice_(job: Job, X: Value, *window: Any) -> Value:
    return index(job, X, *bounds) if (bounds := _as_bounds(job, window)) else NotImplemented


def update(job: Job, X: Value, value: Value, *window: Any) -> Value:
    return left_index(job, X, value, *bounds) if (bounds := _as_bounds(job, window)) else NotImplemented


def part_of(job: Job, X: Value, box: Box) -> Partitioned:
    source = job.partitioned(X)
    size = source.size * box.cells / Box.whole(source.shape).cells
    rows, cols = source.grid
    grid = Grid(cuts_between(rows, box.top, box.bottom), cuts_between(cols, box.left, box.right))
    if source is not X and source.kind == "matrix":
        grid = job.grid(box.shape, size)
    return mosaic(job, grid, [Patch(source, box, -box.top, -box.left)], size)


def left_index(job: Job, X: Value, value: Value, *bounds: Value) -> Value:
    target, (rows, cols) = job.partitioned(X), X.shape
    top, bottom, left, right = box_of(X.shape, *bounds)
    new = job.partitioned(np.array([[float(value)]]) if facts_of(value).is_scalar else value)
    around = [
        Box(0, top, 0, cols),
        Box(top, bottom, 0, left),
        Box(top, bottom, right, cols),
        Box(bottom, rows, 0, cols),
    ]
    size = min(target.size + new.size, 8 * rows * cols)
    grid = _fitted(job, target.grid, size) if target is X else job.grid(size=size)

    # Blocks that the new cells miss are taken whole, not as the several patches that would cover them.
    touched = [box for _, box in grid.under(Box(top, bottom, left, right))]
    hull = Box(touched[0].top, touched[-1].bottom, touched[0].left, touched[-1].right)
    outside = [Box(0, hull.top, 0, cols), Box(hull.bottom, rows, 0, cols)]
    outside += [hull._replace(left=0, right=hull.left), hull._replace(left=hull.right, right=cols)]
    patches = [Patch(target, part.meet(hull)) for part in around] + [Patch(target, box) for box in outside]
    return mosaic(job, grid, [*patches, Patch(new, Box.whole(new.shape), top, left)], size)


@takes_empty
def bind(job: Job, *matrices: Value) -> Value:
    filled = [matrix for matrix in matrices if 0 not in matrix.shape]
    if job.result.cells < 2:
        return NotImplemented
    return joined(job, filled, concat.ACROSS if job.op is concat.CBIND else concat.DOWN)


def joined(job: Job, values: Sequence[Value], axis: int) -> Partitioned:
    sources = [job.partitioned(value) for value in values]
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
    if len(grid.boxes()) == 1 and largest.kind == "matrix":
        grid = job.grid(grid.shape, size)
    return mosaic(job, _fitted(job, grid, size), patches, size)


@takes_empty
def bind_list(job: Job, items: DmlList) -> Value:
    if not len(items) or not all(facts_of(item).is_matrix for item in items):
        return NotImplemented
    return job.apply(concat.CBIND if job.op is CBIND_LIST else concat.RBIND, *items)


def rev(job: Job, X: Value) -> Value:
    source, rows = job.partitioned(X), X.shape[0]
    grid = source.grid if len(source.blocks) > 1 else job.grid()
    flipped = Grid(tuple(rows - cut for cut in reversed(grid.rows)), grid.cols)
    mirrored = [box._replace(top=rows - box.bottom, bottom=rows - box.top) for box in flipped.boxes()]
    return job.build(flipped, REV.reference, [[source.window(box)] for box in mirrored])


def roll(job: Job, X: Value, shift: int) -> Value:
    source, (rows, cols) = job.partitioned(X), X.shape
    shift %= rows
    patches = [
        Patch(source, Box(0, rows - shift, 0, cols), shift),
        Patch(source, Box(rows - shift, rows, 0, cols), shift - rows),
    ]
    return mosaic(job, source.grid if source is X else job.grid(), patches)


def reshape(job: Job, X: Value, rows: int, cols: int, byrow: bool) -> Value:
    if not byrow:
        return job.apply(TRANSPOSE, job.apply(RESHAPE, job.apply(TRANSPOSE, X), cols, rows, True))
    source, parts = job.partitioned(X), job.cluster.parts_for(job.size)
    # Each block must be one run of cells in reading order.
    grid = Grid(even_cuts(rows, parts), even_cuts(cols, parts // rows))
    calls = []
    for box in grid.boxes():
        first = box.top * cols + box.left
        calls.append([box.shape, [source.window(run) for run in _boxes_of_run(first, box.cells, X.shape[1])]])
    return job.build(grid, _reshaped, calls)


def diag(job: Job, X: Value) -> Value:
    source, size = job.partitioned(X), X.shape[0]
    rows = source.grid.rows if len(source.grid.rows) > 2 else even_cuts(size, job.cluster.parts_for(job.size))
    if X.shape[1] == 1:
        calls = [(source.window(Box(top, bottom, 0, 1)), top, size) for top, bottom in runs(rows)]
        return job.build(Grid(rows, (0, size)), _diagonal_rows, calls)
    squares = [[source.window(Box(top, bottom, top, bottom))] for top, bottom in runs(rows)]
    return job.build(Grid(rows, (0, 1)), DIAG.reference, squares)


def to_string(job: Job, X: Value, rows: int, cols: int, *options: Any) -> Value:
    """Only the corner that is shown comes to the driver."""
    shown = Box(0, min(rows, X.shape[0]), 0, min(cols, X.shape[1]))
    if not isinstance(X, Partitioned) or X.is_at_hand or not shown.cells or shown.shape == X.shape:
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


def _reshaped(shape: tuple[int, int], parts: Sequence[Matrix]) -> Value:
    flat = [RESHAPE(part, 1, part.shape[0] * part.shape[1]) for part in parts]
    return RESHAPE(concat.join(flat, concat.ACROSS), *shape)


def _diagonal_rows(column: Matrix, top: int, size: int) -> Matrix:
    height = column.shape[0]
    cells = as_dense(column)[:, 0].copy()
    return Sparse((height, size), np.arange(height + 1), top + np.arange(height), cells).without_zeros()
