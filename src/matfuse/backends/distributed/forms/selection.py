"""Keeping some of a matrix's rows, columns or cells."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from matfuse.backends.distributed.grid import Box, Grid, even_cuts
from matfuse.backends.distributed.job import Job, form
from matfuse.backends.distributed.partitioned import AnyMatrix, stacked
from matfuse.ops.core.arithmetic import UNEQUAL
from matfuse.ops.core.reduce import COL_MAXS, SUM
from matfuse.ops.core.view import SLICE, TRANSPOSE
from matfuse.ops.library.cleaning import LOWER_TRIANGLE, REMOVE_EMPTY
from matfuse.ops.library.diagonals import DIAG
from matfuse.ops.library.distinct import CONTAINS, UNIQUE
from matfuse.values import Dense, Matrix, Sparse, Value, as_dense
from matfuse.values.sparse import Indices


def remove_empty(job: Job, X: AnyMatrix, margin: str, select: AnyMatrix | None, returns_empty: bool) -> Value:
    rows, cols = X.shape
    if select is not None:
        select = _fitted(job, select, (rows, 1) if margin == "rows" else (1, cols))
    size = job.partitioned(X).size
    if margin == "rows":
        _, windows = job.panels(X, *([] if select is None else [select]))
        calls = [(block, margin, *(chosen or [None]), False) for block, *chosen in windows]
        blocks = job.blocks(REMOVE_EMPTY.reference, calls, size)
        is_empty = not any(block.summary.shape[0] for block in blocks)
        return np.zeros((int(returns_empty), cols)) if is_empty else stacked(job.cluster, blocks)

    select = job.apply(COL_MAXS, job.apply(UNEQUAL, X, 0.0)) if select is None else select
    width = int(job.apply(SUM, job.apply(UNEQUAL, select, 0.0)))
    if width == 0:
        return np.zeros((rows, int(returns_empty)))
    grid, windows = job.panels(X)
    chosen = job.whole(select, len(windows))
    calls = [(block, margin, chosen, False) for (block,) in windows]
    return job.build(Grid(grid.rows, (0, width)), REMOVE_EMPTY.reference, calls, size * width / cols)


def _fitted(job: Job, vector: AnyMatrix, shape: tuple[int, int]) -> AnyMatrix:
    """A selector may lie either way, and may be too long."""
    if vector.shape[0] < shape[0] or vector.shape[1] < shape[1]:
        vector = job.apply(TRANSPOSE, vector)
    return vector if vector.shape == shape else job.apply(SLICE, vector, 0, shape[0], 0, shape[1])


def triangle(job: Job, X: AnyMatrix, diag: bool, values: bool) -> Value:
    source = job.partitioned(X)
    grid = source.grid if len(source.blocks) > 1 and (values or not source.is_sparse) else job.grid()
    side = -1 if job.op is LOWER_TRIANGLE else 1
    calls = [(window, box, side, diag, values) for window, box in zip(source.windows(grid), grid.boxes())]
    return job.build(grid, _triangle, calls)


def _triangle(block: Matrix, box: Box, side: int, diag: bool, values: bool) -> Matrix:
    def is_kept(rows: Indices, cols: Indices) -> NDArray[np.bool_]:
        return side * (cols.astype(np.int64) - rows + (box.left - box.top)) >= int(not diag)

    if isinstance(block, Sparse) and values:
        return block.keeping(is_kept(block.row_of_each(), block.indices))
    rows, cols = np.arange(block.shape[0])[:, None], np.arange(block.shape[1])
    return np.where(is_kept(rows, cols), as_dense(block) if values else 1.0, 0.0)


def trace(job: Job, A: AnyMatrix) -> Any:
    return job.apply(SUM, job.apply(DIAG, A))


def contains(job: Job, X: AnyMatrix, pattern: Value) -> Value:
    pattern = job.local(pattern)
    return any(job.gather(CONTAINS.reference, [(block, pattern) for (block,) in job.panels(X)[1]]))


@form(shuffles=True)
def distinct(job: Job, X: AnyMatrix, direction: str, *_: str) -> Any:
    """Of all cells. Each block's distinct values are shuffled by range, so no task sees them all."""
    if direction != "rc":
        return NotImplemented
    size = job.partitioned(X).size
    blocks = job.blocks(UNIQUE.reference, [(block, direction) for (block,) in job.panels(X)[1]], size)
    values = stacked(job.cluster, blocks)
    parts = job.cluster.parts_for(values.size)
    windows = [[window] for window in values.windows(values.grid)]
    sample = np.unique(np.concatenate(job.gather(_spaced, [[*window, 16 * parts] for window in windows])))
    splitters = sample[list(even_cuts(len(sample), parts)[1:-1])]
    arrivals, _notes = job.shuffle(_bucket_values, [[*window, splitters] for window in windows], values.size)
    shares = job.blocks(_merge_values, [[arrivals[share]] for share in sorted(arrivals)], values.size)
    found = stacked(job.cluster, shares)
    return found if job.op is UNIQUE else found.shape[0]


def _spaced(column: Matrix, count: int) -> Dense:
    return as_dense(column)[:: max(1, column.shape[0] // count), 0]


def _bucket_values(column: Matrix, splitters: Dense) -> tuple[dict[int, Matrix], None]:
    cells = as_dense(column)
    parts = np.split(cells, np.searchsorted(cells[:, 0], splitters))
    return {share: part for share, part in enumerate(parts) if len(part)}, None


def _merge_values(parts: list[Dense]) -> Any:
    return UNIQUE(np.concatenate(parts))
