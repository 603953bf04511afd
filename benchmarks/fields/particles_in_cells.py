"""Physics: charge is scattered to a grid, and the field is gathered back."""

import numpy as np


def make(rng):
    return rng.uniform(0, 512, 1_000_000), rng.normal(size=1_000_000), 512


def run(x, v, cells):
    for _ in range(10):
        left = np.floor(x).astype(np.int64)
        right, share = (left + 1) % cells, x - left
        charge = np.bincount(left, weights=1 - share, minlength=cells)
        np.add.at(charge, right, share)
        field = np.cumsum(charge / charge.mean() - 1)
        v += 0.1 * (field[left] * (1 - share) + field[right] * share)
        x = (x + 0.1 * v) % cells
    return x.mean(), (v**2).sum()
