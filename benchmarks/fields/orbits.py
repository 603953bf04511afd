"""Physics: leapfrog steps of bodies that all attract one another, with a last axis of 3."""

import numpy as np


def make(rng):
    return rng.normal(size=(500, 3)), rng.normal(size=(500, 3)) / 10, rng.random(500) / 500


def pull(places, masses):
    apart = places[None, :, :] - places[:, None, :]
    weight = ((apart**2).sum(-1) + 0.01) ** -1.5
    return (apart * (weight * masses)[:, :, None]).sum(1)


def run(places, speeds, masses):
    for _ in range(25):
        speeds += 0.01 * pull(places, masses)
        places += 0.01 * speeds
    return 0.5 * np.sum(masses[:, None] * speeds**2)
