"""The two generators behind seeded `rand` and `sample`, run on many streams and steps at once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matfuse.values import Dense

Words = NDArray[np.uint32]
States = NDArray[np.uint64]

# The 48-bit congruence of `java.util.Random`. States are kept in the top of 64 bits, where wrapping is free.
MULTIPLIER, INCREMENT = 0x5DEECE66D, 11
LONGEST_JUMP = 1 << 15


def congruence_states(seeds: Any) -> States:
    """The first state for each 64-bit seed."""
    states: States = (np.atleast_1d(seeds).astype(np.uint64) ^ np.uint64(MULTIPLIER)) << np.uint64(16)
    return states


@cache
def _jumps() -> tuple[States, States]:
    """`k + 1` steps take a state `s` to `factors[k] * s + offsets[k]`."""
    factors: Any = np.cumprod(np.full(LONGEST_JUMP, MULTIPLIER, np.uint64))
    offsets = np.cumsum(np.concatenate([np.ones(1, np.uint64), factors[:-1]])) * np.uint64(INCREMENT << 16)
    return factors, offsets


@cache
def _paired_jumps() -> tuple[States, ...]:
    return tuple(np.ascontiguousarray(table[parity::2]) for parity in (0, 1) for table in _jumps())


def congruence_bits(states: States, count: int, bits: int) -> States:
    """The top bits of each stream's next `count` states, a row for each stream. Advances `states`."""
    factors, offsets = _jumps()
    drawn = np.empty((len(states), count), np.uint64)
    for start in range(0, count, LONGEST_JUMP):
        piece = drawn[:, start : start + LONGEST_JUMP]
        piece[:] = states[:, None] * factors[: piece.shape[1]] + offsets[: piece.shape[1]]
        states[:] = piece[:, -1]
    drawn >>= np.uint64(64 - bits)
    return drawn


def congruence_units(states: States, count: int) -> Dense:
    """Each stream's next `count` doubles in [0, 1): 26 bits of one state and 27 of the next."""
    high_factors, high_offsets, low_factors, low_offsets = _paired_jumps()
    drawn = np.empty((len(states), count))
    for start in range(0, count, LONGEST_JUMP // 2):
        size = min(count - start, LONGEST_JUMP // 2)
        high, low = states[:, None] * high_factors[:size], states[:, None] * low_factors[:size]
        high += high_offsets[:size]
        low += low_offsets[:size]
        states[:] = low[:, -1]
        high >>= np.uint64(38)
        high <<= np.uint64(27)
        low >>= np.uint64(37)
        high |= low
        np.multiply(high.view(np.int64), 2.0**-53, out=drawn[:, start : start + size])
    return drawn


# WELL1024a, of Panneton, L'Ecuyer and Matsumoto.
SHORTEST_LANE = 512
MOST_STEPS_ON_INTS = 8192  # Python's own ints are quicker than NumPy for a short stream


def _well_steps(state: Sequence[Any], count: int) -> tuple[list[Any], list[Any]]:
    """The outputs and the new state. The 32 words are ints, or arrays with one for each stream."""
    w, outputs = list(state), []
    for _ in range(count):
        a = w[0] ^ w[3] ^ (w[3] >> 8)
        b = (w[24] ^ (w[24] << 19) ^ w[10] ^ (w[10] << 14)) & 0xFFFFFFFF
        out = (w[31] ^ (w[31] << 11) ^ a ^ (a << 7) ^ b ^ (b << 13)) & 0xFFFFFFFF
        w[0] = a ^ b
        w.insert(0, out)
        w.pop()
        outputs.append(out)
    return outputs, w


@cache
def _lane_jump(length: int) -> Words:
    """Row k is where a state with only bit k set is after so many steps. The generator is linear in bits."""
    single_bits = np.packbits(np.eye(1024, dtype=np.uint8), axis=1).view(np.uint32)
    return np.stack(_well_steps(list(single_bits.T), length)[1], axis=1)


def well_words(states: Words, count: int) -> Words:
    """The first `count` outputs from each row of 32 words, a row for each."""
    if len(states) * count <= MOST_STEPS_ON_INTS and len(states) < 32:
        return np.array([_well_steps(state, count)[0] for state in states.tolist()], np.uint32)
    # A long stream is cut into lanes, which run side by side from states reached by jumping ahead.
    length = max(SHORTEST_LANE, 1 << (count // 4).bit_length() // 2)  # balances jumps against steps
    lanes = np.empty((len(states), -(-count // length), 32), np.uint32)
    lanes[:, 0] = states
    for stream in lanes if lanes.shape[1] > 1 else ():
        for previous, lane in pairwise(stream):
            set_bits = np.flatnonzero(np.unpackbits(previous.view(np.uint8)))
            lane[:] = np.bitwise_xor.reduce(_lane_jump(length).take(set_bits, axis=0), axis=0)
    outputs, _ = _well_steps(list(lanes.reshape(-1, 32).T.copy()), min(count, length))
    return np.stack(outputs, axis=1).reshape(len(states), -1)[:, :count]
