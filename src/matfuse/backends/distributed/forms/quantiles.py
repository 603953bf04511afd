"""Exact medians and quantiles, without moving the column.

Each block is sorted where it is. Pivots then narrow in on the ranks that matter, until each of those ranks
is at a pivot. Every interval between pivots then stands as one weighted value in a small column that has the
same answer.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from matfuse.backends.distributed.blocks import Piece
from matfuse.backends.distributed.job import Job
from matfuse.backends.distributed.partitioned import AnyMatrix
from matfuse.ops.library.statistics import order_statistics as local
from matfuse.values import Dense, Matrix, as_dense

PIVOTS_IN_A_ROUND = 1 << 14
FEWEST_PIVOTS = 4  # that a block offers for an interval

Sorted = tuple[Dense, Dense | None]  # values, with their weights


def median(job: Job, x: AnyMatrix, weights: AnyMatrix | None) -> Any:
    return local.MEDIAN(*_equivalent(job, x, weights, lambda n: _ranks_at([0.5], n)))


def quantile(job: Job, x: AnyMatrix, *rest: Any) -> Any:
    weights, p = rest[0] if len(rest) == 2 else None, rest[-1]
    if not isinstance(p, float):
        p = as_dense(job.local(p))
    return local.WEIGHTED_QUANTILE(*_equivalent(job, x, weights, lambda n: _ranks_at(np.ravel(p), n)), p)


def inter_quartile_mean(job: Job, x: AnyMatrix, weights: AnyMatrix | None) -> Any:
    return local.INTER_QUARTILE_MEAN(*_equivalent(job, x, weights, lambda n: [n // 4 + 1, n - n // 4]))


def _ranks_at(probabilities: Any, n: int) -> list[int]:
    ranks = [max(1, math.ceil(p * n)) for p in probabilities if 0 <= p <= 1]
    return [*ranks, *(min(rank + 1, n) for rank in ranks)]


def _equivalent(
    job: Job, x: AnyMatrix, weights: AnyMatrix | None, ranks_of: Callable[[int], list[int]]
) -> tuple[Dense, Dense]:
    """Values and weights that agree with the column at the ranks, from 1, that `ranks_of(n)` names."""
    _, calls = job.panels(*([x] if weights is None else [x, weights]))
    size = 8 * x.shape[0] * len(calls[0])
    blocks = [Piece(block) for block in job.blocks(_sort, calls, size)]
    pivots, wanted = np.empty(0), np.zeros(1, np.intp)
    while True:
        each = max(FEWEST_PIVOTS, PIVOTS_IN_A_ROUND // (len(blocks) * len(wanted)))
        offers = job.gather(_offer, [(block, pivots, wanted, each) for block in blocks])
        pivots = np.unique(np.concatenate([pivots, *offers]))
        parts = np.array(job.gather(_weigh, [(block, pivots) for block in blocks]))
        counts = parts[:, 0].sum(axis=0)
        if not counts.any():
            return np.zeros((1, 1)), np.zeros((1, 1))
        intervals = np.unique(np.searchsorted(np.cumsum(counts), ranks_of(int(counts.sum()))))
        if not (intervals % 2 == 0).any():
            break
        # Only the pivots at or around the wanted ranks are still of use.
        near = np.unique(np.clip([(intervals - 1) // 2, intervals // 2], 0, len(pivots) - 1))
        lows = intervals[intervals % 2 == 0] // 2
        pivots, wanted = pivots[near], 2 * np.searchsorted(near, lows)

    with np.errstate(all="ignore"):
        values = np.nansum(parts[:, 1] * (parts[:, 0] / counts), axis=0)
    edges = np.concatenate([[-np.inf], np.where(pivots == pivots, pivots, np.inf), [np.inf]])
    values[::2] = np.clip(values[::2], np.nextafter(edges[:-1], np.inf), np.nextafter(edges[1:], -np.inf))
    values[1::2] = pivots
    return values[counts > 0].reshape(-1, 1), counts[counts > 0].reshape(-1, 1)


def _sort(x: Matrix, weights: Matrix | None = None) -> Sorted:
    values = as_dense(x)[:, 0]
    if weights is None:
        return np.sort(values), None
    counts = as_dense(weights)[:, 0]
    if counts.any():
        local.MEDIAN(np.zeros((len(counts), 1)), as_dense(weights))  # refuses bad weights in its own words
    order = np.argsort(values)
    order = order[counts[order] > 0]
    return values[order], counts[order]


def _edges(values: Dense, pivots: Dense) -> Any:
    """Where each interval starts and ends: even ones lie between pivots, and odd ones are equal to one."""
    sides = np.column_stack(
        [np.searchsorted(values, pivots, "left"), np.searchsorted(values, pivots, "right")]
    )
    return np.concatenate([[0], sides.ravel(), [len(values)]])


def _offer(block: Sorted, pivots: Dense, intervals: Any, count: int) -> Dense:
    """Evenly spaced values from each of these intervals, their ends included."""
    edges = _edges(block[0], pivots)
    starts, stops = edges[intervals], edges[intervals + 1]
    places = np.linspace(starts[starts < stops], stops[starts < stops] - 1, count).astype(np.int64)
    offered: Dense = block[0][np.unique(places)]
    return offered


def _weigh(block: Sorted, pivots: Dense) -> Dense:
    """The weight and the mean of each interval."""
    values, weights = block
    edges = _edges(values, pivots)
    lengths = np.diff(edges)
    found, filled = np.zeros((2, len(lengths))), lengths > 0
    if filled.any():
        starts = edges[:-1][filled]
        counts = lengths[filled] if weights is None else np.add.reduceat(weights, starts)
        shares = np.repeat(1 / counts, lengths[filled])  # scaling first cannot overflow
        found[:, filled] = (
            counts,
            np.add.reduceat(values * (shares if weights is None else shares * weights), starts),
        )
    return found
