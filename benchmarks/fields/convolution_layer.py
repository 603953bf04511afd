"""Neural networks: a convolution as a broadcast product for each position, then pooling."""

import numpy as np


def make(rng):
    return rng.random((8, 42, 42, 16), dtype=np.float32), rng.normal(size=(3, 3, 16, 32)).astype(np.float32)


def run(images, filters):
    n, side = len(images), images.shape[1] - 2
    maps = np.empty((n, side, side, filters.shape[3]), dtype=np.float32)
    for y in range(side):
        for x in range(side):
            maps[:, y, x] = (images[:, y : y + 3, x : x + 3, :, None] * filters).sum(axis=(1, 2, 3))
    return np.maximum(maps, 0).reshape(n, side // 2, 2, side // 2, 2, -1).mean(axis=(2, 4))
