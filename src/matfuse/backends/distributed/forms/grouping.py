"""`table` and `aggregate`: each block is summarised by category, and the summaries are folded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from matfuse.backends.distributed.blockwise import fold_parts, folded, sink_of_partials
from matfuse.backends.distributed.grid import Cuts, Grid, even_cuts, runs
from matfuse.backends.distributed.job import Job, form, grouped
from matfuse.backends.distributed.partitioned import AnyMatrix
from matfuse.ops.core.arithmetic import ADD, MAXIMUM, MINIMUM
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import MAX
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.library.casts import to_int
from matfuse.ops.library.group_summaries import AGGREGATE
from matfuse.ops.library.grouping import TABLE
from matfuse.ops.signature import facts_of
from matfuse.values import Dense, Matrix, Sparse, Value, as_dense


@form(shuffles=True)
def table(
    job: Job,
    A: AnyMatrix,
    B: AnyMatrix | float,
    weights: AnyMatrix | float,
    rows: int | None,
    cols: int | None,
) -> Any:
    operands = [job.apply(TRANSPOSE, each) if facts_of(each).rows == 1 else each for each in (A, B, weights)]
    _, windows = job.panels(*[operand for operand in operands if not isinstance(operand, float)])
    calls = [[each if isinstance(each, float) else row.pop(0) for each in operands] for row in windows]
    if rows is None or cols is None or min(rows, cols) < 0:
        largest = np.max(job.gather(_largest_categories, calls), axis=0)
        if largest.max() >= 2**53 or largest.min() < 1:
            return NotImplemented  # to be refused, or left empty
        rows, cols = map(int, largest)
    if rows * cols == 0:
        return NotImplemented
    size = min(8 * rows * cols, 12 * A.shape[0] * A.shape[1] + 4 * rows)
    if 8 * rows * cols <= job.cluster.small:
        return _fold_over(job, ADD, (rows, cols), _whole_table, [[*call, rows, cols] for call in calls])
    grid = Grid(even_cuts(rows, job.cluster.parts_for(size)), (0, cols))
    arrivals, _ = job.shuffle(_bucket_tables, [[grid.rows, cols, *call] for call in calls], size)
    return job.build(
        grid, _add_tables, [(box.shape, arrivals[at]) for at, box in enumerate(grid.boxes())], size
    )


def _largest_categories(A: Matrix, B: Any, _: Value) -> tuple[float, float]:
    a, b = np.broadcast_arrays(as_dense(A), as_dense(B))
    counted = (a == a) & (b == b)
    return a.max(initial=0, where=counted), b.max(initial=0, where=counted)


def _whole_table(*arguments: Value) -> tuple[Matrix]:
    return (TABLE.reference(*arguments),)


def _bucket_tables(cuts: Cuts, cols: int, *operands: Any) -> tuple[dict[int, Matrix], None]:
    a, b, weights = (cells.reshape(-1, 1) for cells in np.broadcast_arrays(*map(as_dense, operands)))
    # Categories out of range go to the first or last run, where `table` refuses or drops them.
    shares = np.clip(np.searchsorted(cuts, a[:, 0] - 1, "right") - 1, 0, len(cuts) - 2)
    heights = [bottom - top for top, bottom in runs(cuts)]
    return {
        share: TABLE(a[at] - cuts[share], b[at], weights[at], heights[share], cols)
        for share, at in grouped(shares)
    }, None


def _add_tables(shape: tuple[int, int], tables: Sequence[Matrix]) -> Value:
    return fold_parts(ADD, tables) if tables else Sparse.zeros(*shape)


def aggregate(
    job: Job,
    X: AnyMatrix,
    groups: AnyMatrix,
    fn: str,
    weights: AnyMatrix | None,
    count: int | None,
    order: Any,
) -> Any:
    X = job.apply(TRANSPOSE, X) if X.shape == (1, groups.shape[0]) else X
    largest = job.apply(MAX, groups) if count is None else count
    if not 1 <= largest <= job.cluster.block_size / (8 * X.shape[1]):
        return NotImplemented
    shape = (int(largest), X.shape[1])
    _, calls = job.panels(X, groups, *([] if weights is None else [weights]))

    def over_blocks(fold: Cellwise, name: str, centre: Any = None, power: int = 2) -> Dense:
        partials = [[name, shape[0], centre, power, *call] for call in calls]
        return as_dense(job.local(_fold_over(job, fold, shape, _summarise, partials)))

    if fn in ("sum", "count"):
        return over_blocks(ADD, fn)
    if fn in ("min", "max"):
        members = over_blocks(ADD, "members")
        return np.where(members != 0, over_blocks(MINIMUM if fn == "min" else MAXIMUM, fn), 0.0)
    sizes = over_blocks(ADD, "count")
    with np.errstate(all="ignore"):
        means = np.where(sizes != 0, over_blocks(ADD, "sum") / sizes, 0.0)
        if fn == "mean":
            return means
        centre = job.whole(means, len(calls))
        if fn == "centralmoment":
            return over_blocks(ADD, "deviations", centre, to_int(order)) / sizes
        has_spread = (sizes != 0) & (sizes != 1)
        return np.where(has_spread, over_blocks(ADD, "deviations", centre) / (sizes - 1), 0.0)


def _summarise(
    name: str,
    count: int,
    centre: Matrix,
    power: int,
    X: Matrix,
    groups: Matrix,
    weights: Matrix | None = None,
) -> tuple[Matrix]:
    def of(cells: Matrix, fn: str, weights: Matrix | None) -> Dense:
        return as_dense(AGGREGATE.reference(cells, groups, fn, weights, count, None))

    if name == "members":
        return (of(X, "count", None),)
    if name == "deviations":
        of_row = np.minimum(as_dense(groups)[:, 0], count).astype(np.int64) - 1
        return (of((as_dense(X) - as_dense(centre)[of_row]) ** power, "sum", weights),)
    if name in ("min", "max"):
        return (
            np.where(of(X, "count", None) != 0, of(X, name, weights), np.inf if name == "min" else -np.inf),
        )
    return (of(X, name, weights),)


def _fold_over(job: Job, fold: Cellwise, shape: tuple[int, int], function: Any, calls: list[Any]) -> Any:
    sink = sink_of_partials(job.cluster, 8 * shape[0] * shape[1], len(calls))
    parts = job.cluster.run(job.title, function, calls, [sink])
    return folded(job.cluster, job.title, fold, Grid((0, shape[0]), (0, shape[1])), parts, sink)
