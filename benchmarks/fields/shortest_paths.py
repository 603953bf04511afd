"""Graphs: all shortest paths, by relaxing through one node at a time, in int32."""

import numpy as np


def make(rng):
    return (rng.integers(1, 1000, (700, 700), dtype=np.int32),)


def run(lengths):
    for via in range(len(lengths)):
        np.minimum(lengths, lengths[:, via, None] + lengths[via], out=lengths)
