"""Variances in one pass, and the checks with which the optimiser guards an expanded square."""

from __future__ import annotations

from typing import Any

import numpy as np

from matfuse.backends.distributed.job import Job
from matfuse.backends.distributed.partitioned import AnyMatrix
from matfuse.ops.core.arithmetic import AND, AT_LEAST, DIVIDE, LESS, MULTIPLY, SQUARE, SUBTRACT
from matfuse.ops.core.contract import MATMUL, PRODUCTS
from matfuse.ops.core.reduce import COL_SUMS, MIN, ROW_SUMS, SUM
from matfuse.ops.library.guards import CANCELLED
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


def squared_distance(
    job: Job, quick: AnyMatrix | float, terms: Value, X: AnyMatrix, U: Value, H: Value, rows: int, _: int
) -> Any:
    if _is_trusted(job, quick, terms):
        return quick
    squares = job.apply(SQUARE, job.apply(SUBTRACT, X, U if H is None else job.apply(MATMUL, U, H)))
    total = SUM if isinstance(quick, float) else ROW_SUMS if quick.shape == (rows, 1) else COL_SUMS
    return job.apply(total, squares)


def unless_gram_cancelled(job: Job, quick: Value, terms: Value, X: AnyMatrix, centre: Value) -> Any:
    diagonal = np.diagonal(as_dense(job.local(quick))).reshape(1, -1)
    if _is_trusted(job, diagonal, as_dense(job.local(terms)).reshape(1, -1)):
        return quick
    centred = job.apply(SUBTRACT, X, centre)
    return job.apply(PRODUCTS[True, False], centred, centred)


def _is_trusted(job: Job, quick: Value, terms: Value) -> bool:
    kept_digits = job.apply(AT_LEAST, quick, job.apply(MULTIPLY, terms, CANCELLED))
    holds = job.apply(AND, kept_digits, job.apply(LESS, quick, np.inf))
    return bool(holds if isinstance(quick, float) else job.apply(MIN, holds))
