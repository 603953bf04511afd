"""Compensated sums with NumPy.

Adding and then subtracting a large enough power of two splits each term into a high part, on a grid coarse
enough that those parts add up exactly in any order, and a small rest (Rump, Ogita and Oishi's extraction).
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from matfuse.values import Dense
from matfuse.values.sparse import Indices

FEW_TERMS = 512
CELLS_AT_ONCE = 1 << 16


def split(terms: Dense, bound: Any) -> tuple[Dense, Dense]:
    """High and low parts of terms whose magnitudes, within each sum, add up to at most `bound`."""
    with np.errstate(all="ignore"):
        grid = np.ldexp(4.0, np.frexp(bound)[1])
        exact = np.isfinite(bound) & np.isfinite(grid)
        grid = np.where(exact, grid, 0.0)
        high = (terms + grid) - grid
        return high, terms - high if exact.all() else np.where(exact, terms - high, 0.0)


def compensated_sum(X: Dense, axis: int | None) -> Any:
    if axis is None:
        X, axis = X.reshape(-1), 0
        if len(X) <= FEW_TERMS:
            try:
                return math.fsum(X.tolist())
            except (OverflowError, ValueError):
                pass  # infinities, which the general way handles
    step = max(16, CELLS_AT_ONCE * len(X) // max(X.size, 1))  # pieces that stay in cache
    with np.errstate(all="ignore"):
        parts = [_high_and_low_sums(X[start : start + step], axis) for start in range(0, len(X), step)]
        if axis == 1:
            return np.concatenate([high + low for high, low in parts])
        high, low = parts[0] if len(parts) == 1 else _high_and_low_sums(np.concatenate(parts), 0)
        return high + low


def sum_by_group(terms: Dense, groups: Indices, count: int) -> Dense:
    bounds = np.bincount(groups, np.abs(terms), count)
    high, low = split(terms, bounds[groups])
    return np.add(np.bincount(groups, high, count), np.bincount(groups, low, count), dtype=np.float64)


def _high_and_low_sums(X: Dense, axis: int) -> tuple[Any, Any]:
    high, low = split(X, np.abs(X).sum(axis, keepdims=True))
    return high.sum(axis), low.sum(axis)
