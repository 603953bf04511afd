"""Sparse algebra: power iteration on compressed rows, one short dot product for each."""

import numpy as np


def make(rng):
    starts = np.concatenate([[0], np.cumsum(rng.integers(5, 40, 40_000))])
    return starts, rng.integers(0, 40_000, starts[-1], dtype=np.int32), rng.random(starts[-1])


def run(starts, columns, values):
    x = np.ones(len(starts) - 1)
    for _ in range(5):
        y = np.empty_like(x)
        for row in range(len(x)):
            first, stop = starts[row], starts[row + 1]
            y[row] = values[first:stop] @ x[columns[first:stop]]
        x = y / np.linalg.norm(y)
    return x
