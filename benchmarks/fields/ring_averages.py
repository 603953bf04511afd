"""Signals: the mean of a detector's image in each ring, by one mask a ring."""

import numpy as np


def make(rng):
    return rng.random((800, 800)), 200


def run(image, rings):
    rows, columns = np.mgrid[: image.shape[0], : image.shape[1]]
    radius = np.hypot(rows - 399.5, columns - 399.5)
    means = np.zeros(rings)
    for ring in range(rings):
        means[ring] = image[(radius >= 2 * ring) & (radius < 2 * ring + 2)].mean()
    return means
