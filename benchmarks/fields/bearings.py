"""Geodesy: the initial bearing between pairs of places, in float32 trigonometry."""

import numpy as np


def make(rng):
    return tuple(rng.uniform(-1.5, 1.5, (4, 8_000_000)).astype(np.float32))


def run(north, east, to_north, to_east):
    turn = to_east - east
    ahead = np.cos(north) * np.sin(to_north) - np.sin(north) * np.cos(to_north) * np.cos(turn)
    return np.degrees(np.abs(np.arctan2(np.sin(turn) * np.cos(to_north), ahead)))
