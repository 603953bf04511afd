"""Dense algebra: a Newton step for each of many points, as batches of 3 x 3 products and solves."""

import numpy as np


def make(rng):
    return rng.normal(size=(400_000, 3, 3)), rng.normal(size=(400_000, 3))


def run(J, residuals):
    normal = J.transpose(0, 2, 1) @ J + np.eye(3)
    slope = np.einsum("nij,ni->nj", J, residuals)
    return np.linalg.solve(normal, slope[..., None])[..., 0]
