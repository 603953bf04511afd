"""Weather: waves on a staggered grid, in many small steps with walls."""

import numpy as np


def make(rng):
    return 1 + rng.random((120, 120)) / 100, np.zeros((121, 120)), np.zeros((120, 121)), 2500


def run(h, u, v, steps):
    for _ in range(steps):
        u[1:-1] -= 0.1 * (h[1:] - h[:-1]) + 0.001 * u[1:-1]
        v[:, 1:-1] -= 0.1 * (h[:, 1:] - h[:, :-1]) + 0.001 * v[:, 1:-1]
        u[0], u[-1], v[:, 0], v[:, -1] = 0, 0, 0, 0
        h -= 0.1 * h * (u[1:] - u[:-1] + v[:, 1:] - v[:, :-1])
