"""Weather: implicit mixing in each column of air, as tridiagonal solves along the last axis."""

import numpy as np


def make(rng):
    return rng.random((160, 160, 100)), rng.random((160, 160, 101))


def run(t, mixing):
    levels = t.shape[2]
    upper, known = np.zeros_like(t), np.zeros_like(t)
    for k in range(levels):
        below, above = mixing[:, :, k] * (k > 0), mixing[:, :, k + 1] * (k < levels - 1)
        pivot = 1 / (1 + below + above - below * upper[:, :, k - 1])
        upper[:, :, k] = above * pivot
        known[:, :, k] = (t[:, :, k] + below * known[:, :, k - 1]) * pivot
    t[:, :, -1] = known[:, :, -1]
    for k in range(levels - 2, -1, -1):
        t[:, :, k] = known[:, :, k] + upper[:, :, k] * t[:, :, k + 1]
