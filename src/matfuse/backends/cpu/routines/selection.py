"""Quantiles in one read of the values, after Floyd and Rivest.

A sample gives cuts on both sides of each wanted rank. One scan keeps the few values between those cuts and
counts the rest, which leaves a short weighted column with the same quantile, for the reference to finish.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from matfuse.backends.cpu.pool import run_tasks
from matfuse.backends.cpu.routines.compiling import CELLS_IN_A_PIECE, arguments, count_pieces, kernel, two_sum
from matfuse.loops.builder import Kernel
from matfuse.loops.ir import I64
from matfuse.ops.core.summation import compensated_sum
from matfuse.ops.library.statistics.order_statistics import INTER_QUARTILE_MEAN, WEIGHTED_QUANTILE
from matfuse.support import settings
from matfuse.values import Dense, Value

MOST_PROBABILITIES = 16  # each takes a scan
MARGIN = 4  # standard deviations of a rank within the sample; a miss only sends the work to the reference
GOLDEN_RATIO = (1 + 5**0.5) / 2
WIDEST_VECTOR = 8


def median(x: Dense, weights: Dense | None) -> Value:
    return quantile(x, 0.5) if weights is None else None


def quantile(x: Dense, p: Dense | float) -> Value:
    if isinstance(p, np.ndarray):
        if not 0 < len(p) <= MOST_PROBABILITIES:
            return None
        found = []
        for each in p:
            if (summary := _summary(x, each.tolist())) is None:
                return None
            found.append(WEIGHTED_QUANTILE(*summary, each.reshape(1, 1)))
        return np.concatenate(found)
    summary = _summary(x, [p])
    return summary and WEIGHTED_QUANTILE(*summary, p)


def inter_quartile_mean(x: Dense, weights: Dense | None) -> Value:
    summary = _summary(x, [0.25, 0.75]) if weights is None else None
    return summary and INTER_QUARTILE_MEAN(*summary)


def _summary(x: Dense, probabilities: Sequence[float]) -> tuple[Dense, Dense] | None:
    """A few values and weights that have the ranks of `x` near each probability, and its sum between two."""
    n = len(x)
    if n == 0 or not all(0 <= p <= 1 for p in probabilities):
        return None
    cuts = _cuts(x[:, 0], probabilities)
    if cuts != sorted(cuts):
        return None
    below, through, kept, between = _scan(x, cuts)
    ranks = [(max(math.floor(p * n) - 1, 1), min(math.ceil(p * n) + 1, n)) for p in probabilities]
    for (low, high), before, last in zip(ranks, below[0::2], through[1::2]):
        if low <= before or high > last:
            return None
    # The outer cuts stand for all beyond them, and equal cuts share their cells out only once.
    starts, stops = [0, *map(max, below[1:], through)], [*through[:-1], n]
    counted = [(cut, stop - start) for cut, start, stop in zip(cuts, starts, stops) if stop > start]
    if len(cuts) > 2 and (count := starts[2] - stops[1]):
        if not math.isfinite(between):
            return None
        counted.append((min(max(between / count, cuts[1]), cuts[2]), count))
    kept.sort()
    marks, counts = np.array(sorted(counted)).reshape(-1, 2).T
    places = np.searchsorted(kept, marks)
    return _merged(np.insert(kept, places, marks), np.insert(np.ones(len(kept)), places, counts), ranks)


def _merged(values: Dense, weights: Dense, ranks: list[tuple[int, int]]) -> tuple[Dense, Dense] | None:
    """Sorted values, with those outside the ranges of ranks made one at each end, and one between ranges."""
    ends = np.cumsum(weights)
    (first, gap_start), (gap_stop, last) = np.searchsorted(ends, [ranks[0], ranks[-1]]).tolist()
    weights[first] = ends[first]
    weights[last] += ends[-1] - ends[last]
    kept = np.arange(first, last + 1)
    if gap_stop - gap_start > 2:
        gap = slice(gap_start + 1, gap_stop)
        with np.errstate(all="ignore"):
            mean = compensated_sum(values[gap] * weights[gap], None) / weights[gap].sum()
        if not math.isfinite(mean):
            return None
        values[gap.start] = min(max(mean, values[gap.start]), values[gap.stop - 1])
        weights[gap.start] = weights[gap].sum()
        kept = np.r_[first : gap.start + 1, gap.stop : last + 1]
    return values[kept].reshape(-1, 1), weights[kept].reshape(-1, 1)


def _cuts(x: Dense, probabilities: Sequence[float]) -> list[float]:
    size = min(math.ceil(len(x) ** (2 / 3)), 1 << 16)
    places = np.arange(size) * GOLDEN_RATIO % 1 * len(x)  # spread evenly, and in step with no period
    sample = np.sort(np.fmin(x[places.astype(np.int64)], math.inf))
    cuts = []
    for p in probabilities:
        margin = MARGIN * math.sqrt(p * (1 - p) * size) + MARGIN
        low, high = math.floor(p * size - margin), math.ceil(p * size + margin)
        cuts += [
            float(sample[low]) if low >= 0 else -math.inf,
            float(sample[high]) if high < size else math.inf,
        ]
    return cuts


def _scan(x: Dense, cuts: list[float]) -> tuple[list[int], list[int], Dense, float]:
    """The counts below and through each cut, the values within each pair, and the sum between two pairs."""
    pieces, threads = count_pieces(len(x), CELLS_IN_A_PIECE), settings.current().threads
    counts, sums = np.zeros((pieces, 2, len(cuts)), np.int64), np.zeros((pieces, 2, WIDEST_VECTOR))
    scratch = [np.empty(min(len(x), CELLS_IN_A_PIECE) + 1) for _ in range(min(threads, pieces))]
    kept, compiled = [np.empty(0)] * pieces, _count_and_keep(len(cuts))

    def task(piece: int, worker: int) -> None:
        start = piece * CELLS_IN_A_PIECE
        given = arguments(x, scratch[worker], counts[piece], sums[piece], *cuts)
        count = compiled(given, start, min(start + CELLS_IN_A_PIECE, len(x)), 0, 0)
        kept[piece] = scratch[worker][:count].copy()

    run_tasks(task, pieces, threads)
    below, through = counts.sum(axis=0).tolist()
    is_safe = np.abs(sums).max() < 1e308 / sums.size
    return below, through, np.concatenate(kept), math.fsum(sums.ravel().tolist()) if is_safe else math.nan


@kernel
def _count_and_keep(k: Kernel, cut_count: int) -> None:
    x, kept, counts, sums = k.array(), k.array(), k.array(I64), k.array()
    cuts = [k.number().spread(k.lanes) for _ in range(cut_count)]
    below, through = ([k.variable(0, k.lanes) for _ in cuts] for _ in range(2))
    total, error, count = k.variable(0.0, k.lanes), k.variable(0.0, k.lanes), k.variable(0)
    for ((at, lanes),) in k.vectors(k.start, k.stop):
        cells = x.load(at, lanes).padded(k.lanes, math.nan)
        is_below, is_through = [cells < cut for cut in cuts], [cells <= cut for cut in cuts]
        for counter, mask in zip([*below, *through], [*is_below, *is_through]):
            counter.value += mask.to(I64)
        in_gap = [~low & high for low, high in zip(is_through, is_below[1:])]
        if cut_count > 2:
            total.value, lost = two_sum(total.value, k.where(in_gap[1], cells, 0.0))
            error.value += lost
        is_kept = in_gap[0] | in_gap[-1]
        with k.when(is_kept.any()):
            for lane in range(lanes):
                kept[count.value] = cells.lane(lane)
                count.value += is_kept.lane(lane).to(I64)
    for at, counter in enumerate([*below, *through]):
        counts[at] = sum([counter.value.lane(lane) for lane in range(k.lanes)])
    sums[0], sums[WIDEST_VECTOR] = total.value, error.value
    k.finish(count.value)
