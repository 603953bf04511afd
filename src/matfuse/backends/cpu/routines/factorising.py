"""Giving each column of a run of rows its dictionary and codes, by hashing."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from matfuse.backends.cpu.jit import Compiled
from matfuse.backends.cpu.routines.compiling import arguments, kernel
from matfuse.loops.builder import Kernel
from matfuse.loops.ir import BITS, I64
from matfuse.ops.library.compression.encoding import Column, factorised
from matfuse.values import Dense

MOST_VALUES = 256  # a column with more is left to the reference
SLOT_BITS = 10
SPREADER = 0x9E3779B97F4A7C15 - 2**64  # 2^64 over the golden ratio
CELLS_IN_A_TILE = 1 << 12
COLUMNS_AT_ONCE = 64


def factoriser() -> Callable[[Dense], list[Column]]:
    """Any thread may call what it gives."""
    return partial(_factorise, _hash_columns())


def _factorise(compiled: Compiled, run: Dense) -> list[Column]:
    run, (rows, cols) = np.ascontiguousarray(run), run.shape
    slots, values = np.zeros((cols, 1 << SLOT_BITS), np.uint16), np.empty((cols, MOST_VALUES))
    counts, codes = np.zeros(cols, np.int64), np.empty((cols, rows), np.uint8)
    step = CELLS_IN_A_TILE // min(cols, COLUMNS_AT_ONCE)
    compiled(arguments(run, rows, cols, step, slots, values, counts, codes), 0, rows, 0, 0)
    return [
        Column(values[j, :count].copy(), codes[j]) if count <= MOST_VALUES else factorised(run[:, j])
        for j, count in enumerate(counts.tolist())
    ]


@kernel
def _hash_columns(k: Kernel) -> None:
    """A slot holds one more than a code, or 0. A column is given up once its count passes `MOST_VALUES`."""
    run, rows, cols, step = k.array(I64), k.size(), k.size(), k.size()
    all_slots, all_values, counts, all_codes = k.array(BITS[2]), k.array(I64), k.array(I64), k.array(BITS[1])
    with k.range(k.start, k.stop, step) as start, k.range(0, cols) as j, k.section() as column:
        slots, values, codes = (
            all_slots + (j << SLOT_BITS),
            all_values + j * MOST_VALUES,
            all_codes + j * rows,
        )
        k.leave(column, unless=counts[j] <= MOST_VALUES)
        with k.range(start, k.smaller(start + step, k.stop)) as i:
            bits = run[i * cols + j]
            slot = k.variable((bits ^ bits >> 32) * SPREADER >> 64 - SLOT_BITS)
            with k.loop() as go_on_if:
                with k.when(slots[slot.value].to(I64) == 0):
                    counts[j] = count = counts[j] + 1
                    k.leave(column, unless=count <= MOST_VALUES)
                    slots[slot.value], values[count - 1] = count, bits
                codes[i] = code = slots[slot.value].to(I64) - 1
                go_on_if(values[code] != bits)
                slot.value = slot.value + 1 & (1 << SLOT_BITS) - 1
