"""`order` by sample sort: rows are shuffled by splitters drawn from a sample, and each share is sorted."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from matfuse.backends.distributed.job import Job, form, grouped
from matfuse.backends.distributed.partitioned import AnyMatrix, stacked
from matfuse.ops.core.concat import DOWN, join
from matfuse.ops.core.view import SLICE
from matfuse.ops.library.bounds import to_range
from matfuse.ops.library.rearranging import ORDER
from matfuse.ops.runs import take_rows
from matfuse.values import Dense, Matrix, Value, as_dense

SAMPLES_FOR_A_BLOCK = 64
LAST = np.iinfo(np.int64).max


@form(shuffles=True)
def order(job: Job, X: AnyMatrix, by: AnyMatrix | int, decreasing: bool, returns_index: bool) -> Value:
    listed = [by] if isinstance(by, int) else as_dense(job.local(by)).ravel().tolist()
    columns = [to_range(column, column, X.shape[1], "column")[1] for column in listed]
    grid, windows = job.panels(X)
    calls = [(window, top, columns, decreasing) for (window,), top in zip(windows, grid.rows)]
    size = 8 * X.shape[0] * (len(columns) + 1) if returns_index else job.size
    parts = job.cluster.parts_for(size)

    step = max(1, X.shape[0] // (SAMPLES_FOR_A_BLOCK * parts))
    sample = np.concatenate(job.gather(_sample, [(step, *call) for call in calls]))
    sample = sample[np.lexsort(sample.T[::-1])]
    splitters = sample[len(sample) * np.arange(1, parts) // parts]

    arrivals, _ = job.shuffle(_bucket_rows, [(splitters, returns_index, *call) for call in calls], size)
    keys = np.array([range(1, len(columns) + 1) if returns_index else columns], np.float64)
    sort = job.routine(ORDER, X, keys, decreasing, False)
    shares = [(sort, arrivals[number], keys, decreasing, returns_index) for number in sorted(arrivals)]
    return stacked(job.cluster, job.blocks(_sort, shares, job.size))


def _key_columns(block: Matrix, columns: Sequence[int]) -> Dense:
    return np.hstack([as_dense(SLICE(block, None, None, column - 1, 1)) for column in columns])


def _ranked(keys: Dense, top: int, decreasing: bool) -> Any:
    """Integers that ascend in the wanted order, and last the row's number, which settles every tie."""
    bits = (keys + 0.0).view(np.int64)
    bits = np.where(keys != keys, LAST, np.where(bits < 0, bits ^ LAST, bits))
    return np.column_stack([~bits if decreasing else bits, top + np.arange(len(keys))])


def _sample(step: int, block: Matrix, top: int, columns: Sequence[int], decreasing: bool) -> Any:
    return _ranked(_key_columns(block, columns), top, decreasing)[::step].copy()


def _bucket_rows(
    splitters: Any, returns_index: bool, block: Matrix, top: int, columns: Sequence[int], decreasing: bool
) -> tuple[dict[int, Matrix], None]:
    keys = _key_columns(block, columns)
    ranked = _ranked(keys, top, decreasing)
    shares = np.searchsorted(splitters[:, 0], ranked[:, 0])
    tied = np.flatnonzero(splitters[np.minimum(shares, len(splitters) - 1), 0] == ranked[:, 0])
    together = np.lexsort(np.concatenate([splitters, ranked[tied]]).T[::-1])
    is_row = together >= len(splitters)
    shares[tied[together[is_row] - len(splitters)]] = np.cumsum(~is_row)[is_row]

    rows = np.column_stack([keys, ranked[:, -1] + 1.0]) if returns_index else block
    return {share: take_rows(rows, at) for share, at in grouped(shares)}, None


def _sort(
    sort: Callable[..., Matrix], parts: Sequence[Matrix], keys: Dense, decreasing: bool, returns_index: bool
) -> Matrix:
    """The parts come in the order of their rows, so a stable sort keeps that among equals."""
    rows = sort(join(parts, DOWN), keys, decreasing, False)
    return as_dense(rows)[:, -1:].copy() if returns_index else rows
