"""Compensated sums with NumPy.

Adding and then subtracting a large enough power of two splits each term into a high part, on a grid coarse
enough that those parts add up exactly in any order, and a small rest (Rump, Ogita and Oishi's extraction).
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from matfuse.values import Dense
from matfuse.values.sparse import Cells, Indices

FEW_TERMS = 512
CELLS_AT_ONCE = 1 << 16
SHORTEST_GOOD_ROW = 512
WIDEST_TURNED = 24  # NumPy sums each row by a call, so narrow ones are quicker to sum as columns


def split(terms: Dense, bound: Any) -> tuple[Dense, Dense]:
    """High and low parts of terms whose magnitudes, within each sum, add up to at most `bound`."""
    with np.errstate(all="ignore"):
        high, exact = _high_parts(terms, bound)
        return high, terms - high if exact.all() else np.where(exact, terms - high, 0.0)


def _high_parts(terms: Dense, bound: Any) -> tuple[Dense, Any]:
    """With whether the split is exact. Where it is not, the high part is the whole term."""
    grid = np.ldexp(4.0, np.frexp(bound)[1])
    exact = np.isfinite(bound) & np.isfinite(grid)
    grid = np.where(exact, grid, 0.0)
    high = terms + grid
    high -= grid
    return high, exact


def compensated_sum(X: Dense, axis: int | None) -> Any:
    if axis is None:
        X, axis = X.reshape(-1), 0
        if len(X) <= FEW_TERMS:
            try:
                return math.fsum(X.tolist())
            except (OverflowError, ValueError):
                pass  # infinities, which the general way handles
    with np.errstate(all="ignore"):
        if axis == 1:
            return np.concatenate([high + low for high, low in _sums_of_pieces(X, 1)])
        if halves := side_by_side(X):
            wide, rest = halves
            parts = [*[np.reshape(pair, (-1, X.shape[1])) for pair in _sums_of_pieces(wide, 0)], rest]
        else:
            parts = _sums_of_pieces(X, 0)
        high, low = parts[0] if len(parts) == 1 else _high_and_low_sums(np.concatenate(parts), 0)
        return high + low


def side_by_side(X: Cells) -> tuple[Cells, Cells] | None:
    """A tall, narrow matrix with several rows in each row, and the rows left over.

    NumPy folds down columns by a call for each row, which costs far more than a narrow row's arithmetic.
    """
    count = SHORTEST_GOOD_ROW // X.shape[-1] if X.ndim == 2 and X.size and X.flags.c_contiguous else 0
    if count < 4 or len(X) < 16 * count:
        return None
    whole = len(X) // count * count
    return X[:whole].reshape(-1, count * X.shape[1]), X[whole:]


def _sums_of_pieces(X: Dense, axis: int) -> list[Any]:
    step = max(16, CELLS_AT_ONCE * len(X) // max(X.size, 1))  # pieces that stay in cache
    return [_high_and_low_sums(X[start : start + step], axis) for start in range(0, len(X), step)]


def sum_by_group(terms: Dense, groups: Indices, count: int) -> Dense:
    bounds = np.bincount(groups, np.abs(terms), count)
    high, low = split(terms, bounds[groups])
    return np.add(np.bincount(groups, high, count), np.bincount(groups, low, count), dtype=np.float64)


def _high_and_low_sums(X: Dense, axis: int) -> tuple[Any, Any]:
    if axis == 1 and X.shape[1] <= WIDEST_TURNED < len(X):
        X, axis = X.T.copy(), 0
    parts, exact = _high_parts(X, np.abs(X).sum(axis, keepdims=True))
    high = parts.sum(axis)
    np.subtract(X, parts, out=parts)  # with two temporaries, the allocator would fetch fresh pages each time
    return high, (parts if exact.all() else np.where(exact, parts, 0.0)).sum(axis)
