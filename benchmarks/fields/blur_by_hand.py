"""Images: a 3 x 3 filter and its energy, written cell by cell."""

import numpy as np


def make(rng):
    return rng.random((420, 420)), rng.random((3, 3))


def run(image, weights):
    height, width = image.shape
    result, energy = np.zeros((height - 2, width - 2)), 0.0
    for y in range(height - 2):
        for x in range(width - 2):
            total = 0.0
            for i in range(3):
                for j in range(3):
                    total += weights[i, j] * image[y + i, x + j]
            result[y, x] = total
            energy += total * total
    return result, energy
