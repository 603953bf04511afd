"""What the races with one right answer share. It has none of its own."""

import numpy as np

from fits import Race

SOME = np.r_[0:50, -50:0]  # the rows that are checked where each has its own answer

RACES: list[Race] = []


def exact_race(*fields) -> Race:
    return Race(*fields, allowance=1e-9, unit=1.0)


def error(found, right) -> float:
    """The largest, relative to the right value where that exceeds 1."""
    return float(np.max(np.abs(found - np.asarray(right)) / np.maximum(np.abs(right), 1)))


def random(seed=0):
    return np.random.default_rng(seed)


def features(columns):
    """Each column has a range of its own."""

    def data(rows):
        X = random().random((rows, columns))
        X -= random(1).random(columns)
        X *= random(2).uniform(1, 10, columns)
        return (X,)

    return data
