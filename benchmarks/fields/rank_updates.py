"""Dense algebra: updates of rank two, between products with vectors."""

import numpy as np


def make(rng):
    return rng.random((2500, 2500)) / 2500, rng.random(2500), rng.random(2500)


def run(H, step, change):
    for _ in range(6):
        image = H @ change
        H += np.outer(step, step) / (step @ change) - np.outer(image, image) / (change @ image)
        step, change = 0.5 * H.T @ step, change + step
    return step
