"""The streams of uniform, normal and Poisson values that fill the blocks of a random matrix.

Each function gives the first `count` values for each of several block seeds, a row for each.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from matfuse.ops.library.random.rounding import nearest_cos, nearest_exp, nearest_log
from matfuse.ops.library.random.streams import States, Words, congruence_states, congruence_units, well_words
from matfuse.ops.runs import CELLS_AT_ONCE
from matfuse.values import Dense
from matfuse.values.sparse import Indices

LARGEST_MULTIPLIED_RATE = 40


def uniform_values(seeds: States, count: int) -> Dense:
    return congruence_units(congruence_states(seeds), count)


def normal_values(seeds: States, count: int) -> Dense:
    """By the Box-Muller transform."""
    values = uniform_values(seeds, count + count % 2)
    radius, angle = np.sqrt(-2 * np.log(values[:, 0::2])), 2 * math.pi * values[:, 1::2]
    np.multiply(radius, np.cos(angle), out=values[:, 0::2])
    np.multiply(radius, np.sin(angle), out=values[:, 1::2])
    return values[:, :count]


def first_normal_values(seeds: States) -> Dense:
    """The first of each block's normal values, with the same bits on every processor."""
    u, v = uniform_values(seeds, 2).T
    first: Dense = np.sqrt(-2 * nearest_log(u)) * nearest_cos(2 * math.pi * v)
    return first


@lru_cache(maxsize=64)
def poisson_threshold(rate: float) -> float:
    return float(nearest_exp(-rate))


def poisson_values(seeds: States, count: int, rate: float) -> Dense:
    """How many uniforms multiply to less than exp(-rate), less one. A large rate is left to NumPy."""
    if rate >= LARGEST_MULTIPLIED_RATE:
        return np.array(
            [np.random.default_rng(seed).poisson(rate, count) for seed in seeds.tolist()], np.float64
        )
    spare = 1
    while (values := _poisson_in_pieces(_well_states(seeds), count, rate, spare)) is None:
        spare *= 2
    return values


def _poisson_in_pieces(states: Words, count: int, rate: float, spare: int) -> Dense | None:
    """None in the rare event that some stream needs more uniforms than were drawn for it."""

    def enough(values: int) -> int:
        return int(values * (rate + 1) + spare * (16 + 6 * math.sqrt(values * rate)))

    piece = min(count, int(CELLS_AT_ONCE / 4 / (rate + 1)))
    words = well_words(states, 2 * (enough(count) + enough(piece)))
    values, used = np.empty((len(states), count)), np.zeros((len(states), 1), np.int64)
    for start in range(0, count, piece):
        size = min(piece, count - start)
        if used.max() > enough(count):
            return None
        at = 2 * (used + np.arange(enough(size)))
        high, low = (np.take_along_axis(words, at + half, axis=1) >> 6 for half in (0, 1))
        starts = _starts_of_values((high * 2.0**26 + low) * 2.0**-52, size, rate)
        if starts[:, -1].max() >= enough(size):
            return None
        values[:, start : start + size] = np.diff(starts) - 1
        used += starts[:, -1:]
    return values


def _well_states(seeds: States) -> Words:
    words = np.empty((32, len(seeds)), np.uint32)
    words[0], words[1] = seeds >> np.uint64(32), seeds.astype(np.uint32)
    for k in range(2, 32):
        earlier = words[k - 2].view(np.int32)
        words[k] = (earlier ^ (earlier >> 30)).view(np.uint32) * np.uint32(1812433253) + np.uint32(k)
    return np.ascontiguousarray(words.T)


def _starts_of_values(uniforms: Dense, count: int, rate: float) -> Indices:
    """Where in each row the factors of its first `count + 1` values start."""
    stream, threshold = uniforms.reshape(-1), poisson_threshold(rate)
    # Where the next value starts if one starts here: past each factor that leaves the product large enough.
    onward = np.arange(1, len(stream) + 2)
    products, factors = stream.copy(), 1
    while (goes_on := products >= threshold).any():
        onward[: len(products)] += goes_on
        products = products[:-1]
        products *= stream[factors:]
        factors += 1
    np.minimum(onward, len(stream), out=onward)
    # Composing that map with itself doubles the starts found.
    starts = firsts = np.arange(len(uniforms))[:, None] * uniforms.shape[1]
    while starts.shape[1] <= count:
        starts = np.concatenate([starts, onward[starts]], axis=1)
        onward = onward[onward]
    within_rows: Indices = starts[:, : count + 1] - firsts
    return within_rows
