"""Variances in one pass."""

from __future__ import annotations

import numpy as np

from matfuse.backends.distributed.job import Job
from matfuse.backends.distributed.partitioned import AnyMatrix
from matfuse.ops.core.arithmetic import DIVIDE, SQUARE, SUBTRACT
from matfuse.ops.core.reduce import COL_SUMS, SUM
from matfuse.ops.library.statistics import moments
from matfuse.values import Matrix, Value, as_dense


def variance(job: Job, X: AnyMatrix) -> Value:
    """The spread within the blocks, and that of their means."""
    by_column = job.result.is_matrix
    grid, calls = job.panels(X)
    if by_column and 16 * X.shape[1] * len(calls) > 2 * job.cluster.block_size:
        centred = job.apply(SUBTRACT, X, job.apply(DIVIDE, job.apply(COL_SUMS, X), float(X.shape[0])))
        squares = as_dense(job.local(job.apply(COL_SUMS, job.apply(SQUARE, centred))))
        total = X.shape[0]
    else:
        means, variances = np.array(job.gather(_moments, [[*call, by_column] for call in calls])).swapaxes(
            0, 1
        )
        counts = np.diff(grid.rows).reshape(-1, 1) * (1 if by_column else X.shape[1])
        total = counts.sum()
        with np.errstate(all="ignore"):
            shifts = means - (means * (counts / total)).sum(axis=0)
            squares = (variances * (counts - 1) + counts * shifts**2).sum(axis=0, keepdims=True)
    spread = squares / max(total - 1, 1)
    spread = np.sqrt(spread) if job.op in (moments.SD, moments.COL_SDS) else spread
    return spread if by_column else float(spread[0, 0])


def _moments(block: Matrix, by_column: bool) -> list[Value]:
    total, spread = (COL_SUMS, moments.COL_VARS) if by_column else (SUM, moments.VAR)
    return [np.ravel(total.compute(block)) / total.count(block.shape), np.ravel(spread.reference(block))]
