"""Physics: a Julia set, in which a mask picks the points that are still near."""

import numpy as np


def make(rng):
    return 700, 60


def run(side, steps):
    line = np.linspace(-1.4, 1.4, side)
    z = line + 1j * line[:, None]
    lasted = np.zeros(z.shape, dtype=np.int32)
    for _ in range(steps):
        near = np.abs(z) < 2
        z[near] = z[near] ** 2 + (-0.4 + 0.3j)
        lasted[near] += 1
    return lasted
