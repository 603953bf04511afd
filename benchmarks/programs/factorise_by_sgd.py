"""Matrix factorisation one rating at a time: rows chosen by data, updated in place."""

import numpy as np


def make(rng):
    n = 150_000
    users, items = rng.integers(0, 5000, n, dtype=np.int32), rng.integers(0, 2000, n, dtype=np.int32)
    return (
        users,
        items,
        rng.integers(1, 6, n).astype(np.uint8),
        rng.random((5000, 16)) / 2,
        rng.random((2000, 16)) / 2,
    )


def run(users, items, ratings, P, Q, rate=0.01, penalty=0.02):
    squared = 0.0
    for u, i, rating in zip(users, items, ratings):
        p = P[u].copy()
        error = rating - p @ Q[i]
        P[u] += rate * (error * Q[i] - penalty * p)
        Q[i] += rate * (error * p - penalty * Q[i])
        squared += error**2
    return np.sqrt(squared / len(ratings))
