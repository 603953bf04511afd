"""Dividing a pass into tiles that stay in cache, and chunks that threads take in turn.

Both depend on the operands alone, never on the number of threads, and so neither do the sums.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from matfuse.loops.fused.phases import Phases
from matfuse.loops.fused.tile_program import Opcode
from matfuse.values import Sparse

TILE_BYTES = 48 * 1024
LARGEST_TILE_BYTES = 32 << 20  # where a product wants more rows than fit in cache
GATHERED_WEIGHT = 0.7  # gathered rows may spill a little into the second cache
ROWS_IN_STEP = 24  # a multiple of every height of a product's register block
MOST_TILE_ROWS = 1008
SECONDS_PER_CHUNK = 150e-6  # enough to repay waking a thread
SECONDS_PER_CALL = 0.05  # after which a kernel returns to Python, for Ctrl-C
MOST_CHUNKS = 64
TOTAL_CELLS_PER_SECOND = 1e7  # of the pass: how many partial sums are cheap to clear and combine
FEWEST_CHUNKS = 2  # even if their totals are large
WANT_ROWS = (Opcode.MULTIPLY, Opcode.ACCUMULATE, Opcode.DECODE)


class Tiling(NamedTuple):
    tile_rows: int
    capacity: int  # the most entries that the sparse inputs have together in one tile
    bounds: list[int]  # chunk c has the rows from bounds[c] up to bounds[c + 1]
    rows_per_call: int


def choose_tiling(
    phases: Phases, widths: Sequence[int], rows: int, seconds: float, sparse: Sequence[Sparse]
) -> Tiling:
    tile_rows = min(rows, _tile_rows(phases, widths, sum(matrix.nnz for matrix in sparse) / rows))
    tiles = -(-rows // tile_rows)
    total_cells = sum(
        2 * widths[each.space.width]
        for at, each in enumerate(phases.program)
        if each.opcode is Opcode.FOLD and phases.is_total(at)
    )
    affordable = max(
        FEWEST_CHUNKS, 1 << int(seconds * TOTAL_CELLS_PER_SECOND / (total_cells + 1)).bit_length() >> 1
    )
    chunks = max(1, min(int(seconds / SECONDS_PER_CHUNK), MOST_CHUNKS, affordable, tiles))
    if sparse:
        entries = sum(_entries_before_tiles(matrix, tile_rows) for matrix in sparse)
        assert isinstance(entries, np.ndarray)
        work = entries + np.arange(tiles + 1) * tile_rows
        starts = np.searchsorted(work, np.arange(chunks) * (work[-1] / chunks)).tolist()
        capacity = int(np.diff(entries).max())
    else:
        starts, capacity = [tiles * chunk // chunks for chunk in range(chunks)], 0
    bounds = sorted({min(rows, start * tile_rows) for start in starts} | {rows})
    return Tiling(tile_rows, capacity, bounds, tile_rows * max(1, int(tiles * SECONDS_PER_CALL / seconds)))


def _tile_rows(phases: Phases, widths: Sequence[int], entries_per_row: float) -> int:
    program = phases.program
    cells_per_row = 1.0
    for at, each in enumerate(program):
        is_stored = at in phases.outputs and not phases.is_total(at)
        if each.opcode in (Opcode.TILE, Opcode.STORED) or at in phases.buffered or is_stored:
            cells = widths[each.space.width] if each.space.pattern is None else entries_per_row
            cells_per_row += cells * each.dtype.itemsize / 8
        if each.opcode is Opcode.DOTS and len(phases.readers[V := each.arguments[1]]) > 1:
            cells_per_row += entries_per_row * widths[program[V].space.width] * GATHERED_WEIGHT  # read again
    fitting = int(TILE_BYTES / 8 / cells_per_row)
    # A dense product fills its register blocks, and a transpose its cache lines, only with several rows.
    wants_rows = any(
        (each.opcode in WANT_ROWS or (each.opcode is Opcode.PACK and each.flipped))
        and all(program[x].space.pattern is None for x in each.arguments)
        for each in program
    )
    if wants_rows and 8 * cells_per_row * ROWS_IN_STEP > LARGEST_TILE_BYTES:
        return max(int(LARGEST_TILE_BYTES / 8 / cells_per_row), 1)
    if wants_rows or fitting > ROWS_IN_STEP:
        return min(max(round(fitting / ROWS_IN_STEP), 1) * ROWS_IN_STEP, MOST_TILE_ROWS)
    return max(fitting, 1)


def _entries_before_tiles(matrix: Sparse, tile_rows: int) -> np.ndarray:
    return np.append(matrix.indptr[:-1:tile_rows], matrix.nnz).astype(np.int64)
