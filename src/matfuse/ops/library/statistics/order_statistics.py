"""Medians and quantiles, by selection. Nothing is interpolated, and NaN counts as the largest value."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from matfuse.ir import Facts, Routine
from matfuse.ops.checks import require_columns
from matfuse.ops.core.summation import compensated_sum
from matfuse.ops.definition import operator
from matfuse.support.errors import ArgumentError, ShapeError
from matfuse.values import Dense, Value

MOST_SELECTIONS = 64  # for more ranks than these, one sort is quicker
FEW_VALUES = 2048


def _select(values: Dense, ranks: Sequence[int]) -> None:
    """Put the values at these ascending ranks, from 0, in their sorted places, smaller ones before them."""
    if len(ranks) > MOST_SELECTIONS:
        values.sort()
    elif ranks:
        half = len(ranks) // 2
        middle = ranks[half]
        values.partition(middle)  # one rank at a time, for which NumPy has a vectorised routine
        _select(values[:middle], ranks[:half])
        _select(values[middle + 1 :], [rank - middle - 1 for rank in ranks[half + 1 :]])


def _select_weighted(values: Dense, weights: Dense, ranks: Dense) -> Dense:
    """The values at these ranks, from 0, when each counts as often as its weight says."""
    if len(values) <= FEW_VALUES or len(ranks) > MOST_SELECTIONS:
        order = np.argsort(values)
        return values[order[np.searchsorted(np.cumsum(weights[order]), ranks, "right")]]
    sample = np.sort(values[:: len(values) // 99])
    pivot = sample[len(sample) // 2]
    is_below = values < pivot if pivot == pivot else values == values
    is_above = ~(values <= pivot) if pivot == pivot else np.zeros(len(values), bool)
    below, through = weights @ is_below, weights @ ~is_above
    found = np.full(len(ranks), pivot)
    for wanted, side, skipped in ((ranks < below, is_below, 0), (ranks >= through, is_above, through)):
        if wanted.any():
            kept = np.flatnonzero(side)
            found[wanted] = _select_weighted(values[kept], weights[kept], ranks[wanted] - skipped)
    return found


def _at_ranks(x: Dense, weights: Dense | None, ranks: Sequence[int]) -> Dense:
    """The values at these ranks, which count from 1."""
    places = np.array(ranks, np.int64) - 1
    if weights is not None:
        return _select_weighted(x[:, 0], weights[:, 0], places.astype(np.float64))
    values = x[:, 0].copy()
    _select(values, sorted(set(places.tolist())))
    return values[places]


def _count(x: Dense, weights: Dense | None) -> int:
    if (
        weights is not None
        and not ((weights >= 0) & (weights < 2**53) & (weights == np.floor(weights))).all()
    ):
        raise ArgumentError("the weights of a quantile must be whole numbers, and not negative")
    count = len(x) if weights is None else int(weights.sum())
    if count == 0:
        raise ShapeError("there is no quantile of no values")
    if count >= 2**53:
        raise ArgumentError("the weights of a quantile must add up to less than 2^53")
    return count


def _rank(p: float, count: int) -> int:
    if not 0 <= p <= 1:
        raise ArgumentError(f"a quantile is at a probability from 0 to 1, not {p:g}")
    return max(1, math.ceil(p * count))


def _quantile(x: Dense, weights: Dense | None, p: Dense | float) -> Dense | float:
    n = _count(x, weights)
    if isinstance(p, np.ndarray):
        return _at_ranks(x, weights, [_rank(each, n) for each in p[:, 0].tolist()]).reshape(-1, 1)
    k = _rank(p, n)
    if n % 2 or p == 0 or k == n:
        return float(_at_ranks(x, weights, [k])[0])
    low, high = _at_ranks(x, weights, [k, k + 1]).tolist()
    return float((low + high) / 2 if math.isfinite(low + high) else low / 2 + high / 2)


def _number_from(name: str) -> Callable[..., Facts]:
    def facts(*columns: Facts) -> Facts:
        require_columns(name, *columns)
        return Facts.scalar(float)

    return facts


def _quantile_facts(*inputs: Facts) -> Facts:
    *columns, p = inputs
    require_columns("quantile", *columns)
    require_columns("quantile", p)
    return Facts.matrix(p.rows, 1) if p.is_matrix else Facts.scalar(float)


def _selection_work(result: Facts, x: Facts, *_: Facts) -> float:
    return 10 * x.cells


@operator(
    "quantile",
    facts=_quantile_facts,
    work=_selection_work,
    routine=Routine("selection.quantile", 0.5, 1 << 18),
    distributed="quantiles.quantile",
)
def QUANTILE(x: Dense, p: Dense | float) -> Value:
    """The value of rank `ceil(p * n)` in a column, for each of a column of probabilities.

    For a single number `p` and an even n, it is the mean of that value and the next.
    """
    return _quantile(x, None, p)


@operator("quantile", facts=_quantile_facts, work=_selection_work, distributed="quantiles.quantile")
def WEIGHTED_QUANTILE(x: Dense, weights: Dense, p: Dense | float) -> Value:
    """The same when each value counts a whole number of times."""
    return _quantile(x, weights, p)


@operator(
    "median",
    facts=_number_from("median"),
    work=_selection_work,
    routine=Routine("selection.median", 0.5, 1 << 18),
    distributed="quantiles.median",
)
def MEDIAN(x: Dense, weights: Dense | None = None) -> float:
    """The median of a column, in which each value may count a whole number of times."""
    return float(_quantile(x, weights, 0.5))


@operator(
    "interQuartileMean",
    facts=_number_from("interQuartileMean"),
    work=_selection_work,
    routine=Routine("selection.inter_quartile_mean", 3, 1 << 15),
    distributed="quantiles.inter_quartile_mean",
)
def INTER_QUARTILE_MEAN(x: Dense, weights: Dense | None = None) -> float:
    """The mean of the middle half of a column. The values at its edges count in part."""
    n = _count(x, weights)
    first, last = n // 4, n - n // 4 - 1
    if weights is None:
        values = x[:, 0].copy()
        _select(values, sorted({first, last}))
        low, high = values[[first, last]].tolist()
        terms, of_low = values[first + 1 : last], first + 1 - n / 4
        of_high = of_low
    else:
        low, high = _at_ranks(x, weights, [first + 1, last + 1]).tolist()
        counts, is_inside = weights[:, 0], (x[:, 0] > low) & (x[:, 0] < high)
        of_low = float(counts @ (x[:, 0] <= low)) - n / 4
        of_high = n / 2 - of_low - float(counts @ is_inside)
        with np.errstate(all="ignore"):
            terms = x[is_inside, 0] * counts[is_inside]
    if not low < high:
        return float(high)
    return float((float(compensated_sum(terms, None)) + low * of_low + high * of_high) / (n / 2))
