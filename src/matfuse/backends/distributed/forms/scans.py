"""Cumulative aggregates: each block runs on from the carry of the blocks above it.

The carries are the same aggregate of the blocks' totals. Where the totals do not fit in the driver they are a
partitioned matrix themselves, and the same is done to them, for as many levels as it takes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from matfuse.backends.distributed.blocks import Sink
from matfuse.backends.distributed.grid import Box, Grid, crop, even_cuts, runs
from matfuse.backends.distributed.job import Job
from matfuse.backends.distributed.partitioned import AnyMatrix, Partitioned
from matfuse.ops.core.concat import DOWN, join
from matfuse.ops.core.reduce import UFUNCS, Reduce
from matfuse.ops.core.scan import Scan
from matfuse.ops.library.recurrence import CUMSUMPROD
from matfuse.values import Tensor, Value, as_dense

BlockFunction = Callable[[Tensor], Tensor]


def cumulative(job: Job, X: AnyMatrix) -> Value:
    source = job.partitioned(X)
    grid = source.panels() if job.op is CUMSUMPROD or len(source.blocks) == 1 else source.grid
    if job.size > 2 * job.cluster.block_size * len(grid.boxes()):  # sparse blocks, dense sums
        grid = Grid(even_cuts(X.shape[0], job.cluster.parts_for(job.size)), grid.cols)
    return _scanned(job, source, grid, job.size)


def _scanned(job: Job, source: Partitioned, grid: Grid, size: float) -> Partitioned:
    scan, windows = job.routine(job.op, source), source.windows(grid)
    carries: list[Any] = [None] * grid.across
    if len(grid.rows) > 2:
        fold = job.op.fold if isinstance(job.op, Scan) else None
        total = job.routine(Reduce(fold, (0,)), source) if fold and fold in UFUNCS else None
        calls = [(scan, total, window) for window in windows[: -grid.across]]
        carries += _carries(job, Grid(tuple(range(len(grid.rows) - 1)), grid.cols), calls)
    result = Grid(grid.rows, (0, 1)) if job.op is CUMSUMPROD else grid
    return job.build(result, _run_on, [(scan, *pair) for pair in zip(carries, windows)], size)


def _carries(job: Job, grid: Grid, calls: list[Any]) -> list[Any]:
    """What each block but the top ones starts from. `grid` has a row for each run of rows but the last."""
    cluster, size = job.cluster, job.result.dtype.itemsize * Box.whole(grid.shape).cells
    sink = Sink.DRIVER if size <= cluster.block_size else cluster.sink(size)
    totals = Partitioned(cluster, grid, cluster.make(job.title, _total, calls, sink))
    if sink is Sink.DRIVER:
        running = job.partitioned(job.op.reference(totals.collect()))
    else:
        height = max(2, cluster.block_size * grid.across * grid.shape[0] // size)
        running = _scanned(
            job, totals, Grid(even_cuts(grid.shape[0], -(-grid.shape[0] // height)), grid.cols), size
        )
    columns = [(0, 1)] if job.op is CUMSUMPROD else runs(grid.cols)
    return [running.window(Box(row, row + 1, *run)) for row in range(grid.shape[0]) for run in columns]


def _total(scan: BlockFunction, total: BlockFunction | None, block: Tensor) -> Tensor:
    """One row that has the effect of the whole block."""
    if total:
        return total(block)
    running = as_dense(_last_row(scan(block)))
    if running.shape[1] == block.shape[1]:
        return running.copy()
    return np.array([[running[0, 0], as_dense(block)[:, 1].prod()]])  # cumsumprod: `y + w * before`


def _last_row(X: Tensor) -> Tensor:
    row: Tensor = crop(Box(X.shape[0] - 1, X.shape[0], 0, X.shape[1]), X)
    return row


def _run_on(scan: BlockFunction, carry: Tensor | None, block: Tensor) -> Tensor:
    if carry is None:
        return scan(block)
    first = np.zeros((1, block.shape[1]), block.dtype)
    first[:, : carry.shape[1]] = as_dense(carry)
    running = scan(join([first, block], DOWN))
    rest: Tensor = crop(Box(1, running.shape[0], 0, running.shape[1]), running)
    return rest
