"""Matrices made from nothing. Each block has exactly the cells that it would have in the local matrix."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from matfuse.backends.distributed.grid import Box, Cuts, Grid, crop, even_cuts, runs
from matfuse.backends.distributed.job import Job
from matfuse.backends.distributed.partitioned import AnyMatrix, Partitioned
from matfuse.ops.core.view import BROADCAST
from matfuse.ops.library.random.blocks import BLOCK, Draw, draw_rows
from matfuse.ops.library.random.generators import concrete_draw
from matfuse.ops.library.recurrence import PROGRESSION
from matfuse.support import settings
from matfuse.values import Matrix, Number, Sparse, Value

TERMS_AT_ONCE = 1 << 20
CELLS_WORTH_COMPILING = 1 << 20


def broadcast(job: Job, x: AnyMatrix | Number, *_: int) -> Value:
    grid = job.grid()
    if job.result.sparse:
        return job.build(grid, Sparse.zeros, [(*box.shape, job.result.dtype) for box in grid.boxes()])
    if not isinstance(x, np.ndarray | Sparse | Partitioned):
        return job.build(grid, np.full, [(box.shape, x, job.result.dtype) for box in grid.boxes()])
    source = job.partitioned(x)
    own = Grid(*[cuts if size > 1 else (0, 1) for cuts, size in zip(grid, x.shape)])
    windows = source.windows(own, len(grid.boxes()) // len(own.boxes()))
    numbers = np.arange(len(windows)).reshape(-1, own.across)
    repeated = np.broadcast_to(numbers, (len(grid.rows) - 1, grid.across)).flat
    calls = [(windows[number], *box.shape) for number, box in zip(repeated, grid.boxes())]
    return job.build(grid, BROADCAST.reference, calls)


def rand(
    job: Job, rows: int, cols: int, low: float, high: float, sparsity: float, pdf: str, *rest: Any
) -> Any:
    if pdf == "uniform" and low == high and sparsity == 1:
        return job.apply(BROADCAST, low, rows, cols)
    # The seed is fixed here, so a block that is lost is drawn the same again.
    draw = concrete_draw(rows, cols, low, high, sparsity, pdf, *rest)
    parts = job.cluster.parts_for(job.size)
    if rows >= BLOCK * parts or cols <= BLOCK or job.size * min(BLOCK / rows, 1) <= job.cluster.block_size:
        grid = job.grid()
        grid = Grid(_on_block_edges(grid.rows), grid.cols) if rows >= 10 * BLOCK * parts else grid
    else:  # a task draws whole blocks of the generator's, and a full row of those would be too large
        down = _on_block_edges(even_cuts(rows, parts))
        grid = Grid(down, _on_block_edges(even_cuts(cols, -(-parts // (len(down) - 1)))))
    return job.build(grid, _draw, [(draw, box) for box in grid.boxes()])


def progression(job: Job, first: float, step: float, _: int) -> Value:
    grid, calls = job.grid(), []
    for start, stop in runs(grid.rows):
        calls.append((first, step, stop - start))
        first = _after(first, step, stop - start)
    return job.build(grid, PROGRESSION.reference, calls)


def iota(job: Job, start: int, step: int, count: int) -> Value:
    grid = job.grid()
    calls = [(start + step * low, step, high - low) for low, high in runs(grid.rows)]
    return job.build(grid, job.op.reference, calls)


def _on_block_edges(cuts: Cuts) -> Cuts:
    return tuple(sorted({*(cut - cut % BLOCK for cut in cuts), cuts[-1]}))


def _draw(draw: Draw, box: Box) -> Matrix:
    left, right = box.left - box.left % BLOCK, min(box.right + -box.right % BLOCK, draw.cols)
    if right - left < draw.cols:
        drawn = draw_rows(draw, box.top, box.bottom, left, right)
    else:
        drawn = _drawer(box.cells * draw.sparsity)(draw, box.top, box.bottom)
    cells: Matrix = crop(box.shifted(-box.top, -left), drawn)
    return cells


def _drawer(cells: float) -> Callable[[Draw, int, int], Matrix]:
    if settings.current().level > 0 and cells >= CELLS_WORTH_COMPILING:
        from matfuse.backends.cpu import jit
        from matfuse.backends.cpu.routines import random

        if jit.is_available():
            return random.draw_rows
    return draw_rows


def _after(value: float, step: float, count: int) -> float:
    """`seq` adds repeatedly, so where a block starts depends on the rounding of every step before it."""
    for done in range(0, count, TERMS_AT_ONCE):
        value = float(PROGRESSION(value, step, min(TERMS_AT_ONCE, count - done) + 1)[-1, 0])
    return value
