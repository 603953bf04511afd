"""`rand` and `sample`, drawing what `ops.library.random` describes.

A sparse matrix takes two walks over its masks: one counts each row's cells, and one writes them in place.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from matfuse.backends.cpu.routines.compiling import arguments, in_pieces, kernel, piece_length
from matfuse.backends.cpu.routines.generators import Congruence, Stream, Well, normal_stream, poisson_stream
from matfuse.loops.builder import Kernel
from matfuse.loops.ir import F64, I32, I64
from matfuse.loops.values import Value
from matfuse.ops.library.random import blocks as random_blocks
from matfuse.ops.library.random.blocks import BLOCK, SKIP_ERROR, Draw, log_of_miss, skips
from matfuse.ops.library.random.generators import UNSEEDED, concrete_draw
from matfuse.ops.library.random.streams import States, congruence_states
from matfuse.ops.library.random.values import LARGEST_MULTIPLIED_RATE, poisson_threshold
from matfuse.values import Dense, Matrix, Sparse, require_memory
from matfuse.values.memory import require_dense
from matfuse.values.sparse import index_type

MASKS_AT_ONCE = 1 << 16
DRAWS_IN_A_CALL = 1 << 22


def rand(
    rows: int, cols: int, low: float, high: float, sparsity: float, pdf: str, rate: float, seed: int
) -> Matrix | None:
    if pdf == "uniform" and low == high and sparsity == 1:
        return None
    return draw_rows(concrete_draw(rows, cols, low, high, sparsity, pdf, rate, seed), 0, rows)


def draw_rows(draw: Draw, start: int, stop: int) -> Matrix:
    """Rows `start` to `stop - 1`, as `random_blocks.draw_rows` gives them."""
    rows, cols = stop - start, draw.cols
    if 0 in (rows, cols, draw.sparsity) or (draw.pdf == "poisson" and draw.rate >= LARGEST_MULTIPLIED_RATE):
        return random_blocks.draw_rows(draw, start, stop)
    if draw.is_sparse:
        require_memory(12 * draw.sparsity * rows * cols + 4 * rows, f"a sparse {rows} x {cols} random matrix")
    else:
        require_dense(rows, cols)
    across, first, last = -(-cols // BLOCK), start // BLOCK, -(-stop // BLOCK)
    require_memory(48 * last * across, f"seeding the blocks of a {draw.rows} x {cols} random matrix")
    seeds = np.empty(last * across, np.uint64)
    _block_seeds()((congruence_states(np.uint64(draw.seed % 2**64)), seeds), 0, len(seeds), 0, 0)
    top, height = first * BLOCK, min(last * BLOCK, draw.rows) - first * BLOCK
    blocks = _Blocks(draw, seeds[first * across :], height)
    matrix = blocks.sparse() if draw.is_sparse else blocks.dense()
    if blocks.in_doubt[0]:
        return random_blocks.draw_rows(draw, start, stop)
    if height == rows:
        return matrix
    first, last = start - top, stop - top
    return matrix.row_range(first, last) if isinstance(matrix, Sparse) else matrix[first:last].copy()


class _Blocks:
    """Whole rows of blocks, `height` rows of cells in all."""

    def __init__(self, draw: Draw, seeds: States, height: int) -> None:
        self.draw, self.count, self.shape = draw, len(seeds), (height, draw.cols)
        self.across = -(-draw.cols // BLOCK)
        masks = seeds
        if draw.sparsity < 1:  # from the reference, since the last bit of one logarithm changes a whole mask
            batches = range(0, len(seeds), MASKS_AT_ONCE)
            masks = np.concatenate([draw.masks(seeds[at : at + MASKS_AT_ONCE]) for at in batches])
        heights, widths = ((BLOCK, size % BLOCK or BLOCK) for size in self.shape)
        skipping = np.array([skips(m, n, draw.sparsity) for m in heights for n in widths], np.int64)
        miss = log_of_miss(draw.sparsity) if draw.sparsity < 1 else 0
        threshold = poisson_threshold(draw.rate) if draw.pdf == "poisson" else 0
        numbers = draw.sparsity, miss, draw.low, draw.high - draw.low, threshold
        self.in_doubt = np.zeros(1, np.int64)  # set if the last digit of a logarithm could change a skip
        self.given = arguments(seeds, masks, skipping, self.in_doubt, *self.shape, *numbers)
        size = min(height, BLOCK) * min(draw.cols, BLOCK)
        self.piece = piece_length(16 + 4 * size * draw.sparsity if skipping[0] else size)

    def dense(self) -> Dense:
        is_full = self.draw.sparsity == 1
        matrix = np.empty(self.shape) if is_full else np.zeros(self.shape)
        in_pieces(_fill_dense(self.draw.pdf, is_full), (*self.given, matrix), self.count, self.piece)
        return matrix

    def sparse(self) -> Sparse:
        def by_bands(compiled: Any, *outputs: Any) -> None:
            length = -(-self.piece // self.across) * self.across  # so that no two threads share a row
            in_pieces(compiled, (*self.given, *outputs), self.count, length, self.piece)

        ends = np.zeros(self.shape[0] + 1, np.int64)
        by_bands(_count_rows(), ends[1:])
        np.cumsum(ends, out=ends)
        index = index_type(*self.shape, int(ends[-1]))
        indptr, indices, data = ends.astype(index), np.empty(ends[-1], index), np.empty(ends[-1])
        by_bands(_fill_sparse(self.draw.pdf, I32 if index is np.int32 else I64), ends, indices, data)
        return Sparse(self.shape, indptr, indices, data).without_zeros()


@kernel
def _block_seeds(k: Kernel) -> None:
    source, seeds, well = Congruence(k, k.array(I64)[0]), k.array(I64), Well(k)
    with k.range(0, 32) as at:
        well.words[at] = source.bits(32)
    with k.range(k.start, k.stop) as block:
        seeds[block] = well.step() << 32 | well.step()


class _Walk:
    """Emits a visit to each chosen cell of the blocks from `k.start` to `k.stop`."""

    def __init__(self, k: Kernel) -> None:
        self.k, self.seeds, self.masks, self.skipping = k, k.array(I64), k.array(I64), k.array(I64)
        self.in_doubt, self.rows, self.cols = k.array(I64), k.size(), k.size()
        self.sparsity, self.log_of_miss, self.low, self.span, self.threshold = (k.number() for _ in range(5))

    def cells(self, pdf: str, is_full: bool, visit: Callable[[Value, Value, Stream], None]) -> None:
        """`visit(row, col, value)` calls `value` once, or never."""
        k = self.k
        across = (self.cols + (BLOCK - 1)) // BLOCK
        with k.range(k.start, k.stop) as block:
            top, left = block // across * BLOCK, block % across * BLOCK
            m, n = k.smaller(self.rows - top, BLOCK), k.smaller(self.cols - left, BLOCK)
            value = self._stream(pdf, self.seeds[block])
            value()  # the first went to seed the mask
            if is_full:
                with k.range(top, top + m) as row, k.range(left, left + n) as col:
                    visit(row, col, value)
                return
            mask = Congruence(k, self.masks[block])
            with k.when(self.skipping[(m < BLOCK).to(I64) * 2 + (n < BLOCK).to(I64)] != 0) as otherwise:
                reached = k.variable(0.0)
                with k.loop() as go_on_while:
                    length = k.call("log", mask.unit()) / self.log_of_miss
                    skip = k.intrinsic("ceil", length * (1 - SKIP_ERROR))
                    reached.value += skip
                    go_on_while(reached.value <= (m * n).to(F64))
                    with k.when(skip < length * (1 + SKIP_ERROR)):
                        self.in_doubt[0] = 1
                    within = reached.value.to(I64) - 1
                    visit(top + within // n, left + within % n, value)
                otherwise()
                with k.range(top, top + m) as row, k.range(left, left + n) as col:  # noqa: SIM117
                    with k.when(mask.unit() <= self.sparsity):
                        visit(row, col, value)

    def _stream(self, pdf: str, seed: Value) -> Stream:
        if pdf == "normal":
            return normal_stream(self.k, seed)
        if pdf == "poisson":
            return poisson_stream(self.k, seed, self.threshold)
        source = Congruence.seeded(self.k, seed)
        return lambda: source.unit() * self.span + self.low


@kernel
def _fill_dense(k: Kernel, pdf: str, is_full: bool) -> None:
    walk, matrix = _Walk(k), k.array()

    def store(row: Value, col: Value, value: Stream) -> None:
        matrix[row * walk.cols + col] = value()

    walk.cells(pdf, is_full, store)


@kernel
def _count_rows(k: Kernel) -> None:
    walk, counts = _Walk(k), k.array(I64)

    def count(row: Value, col: Value, value: Stream) -> None:
        counts[row] += 1

    walk.cells("uniform", False, count)


@kernel
def _fill_sparse(k: Kernel, pdf: str, index: str) -> None:
    walk, next_free, indices, data = _Walk(k), k.array(I64), k.array(index), k.array()

    def append(row: Value, col: Value, value: Stream) -> None:
        at = next_free[row]
        next_free[row], indices[at], data[at] = at + 1, col, value()

    walk.cells(pdf, False, append)


def sample(population: int, size: int, replace: bool | int, seed: int | None) -> Dense | None:
    """Only a seeded sample without repeats: the reference draws the others with NumPy."""
    if seed is None and not isinstance(replace, bool):
        replace, seed = False, replace
    if replace or seed is None or seed == UNSEEDED or population >= 2**31 or size == 0:
        return None
    require_dense(size, 1)
    slots = np.arange(1.0, size + 1).reshape(size, 1).copy()
    given = arguments(congruence_states(np.uint64(seed % 2**64)), slots, size, population)
    steps = population - 1
    in_pieces(_reservoir_and_shuffle(), given, steps, max(steps, 1), DRAWS_IN_A_CALL)
    return slots


@kernel
def _reservoir_and_shuffle(k: Kernel) -> None:
    """The first `population - size` steps fill the reservoir, and the next `size - 1` shuffle it."""
    state, slots, size, population = k.array(I64), k.array(), k.size(), k.size()
    source, offered = Congruence(k, state[0]), population - size
    with k.range(k.start, k.smaller(k.stop, offered)) as step, k.when(source.below(size + step + 1) < size):
        slots[source.below(size)] = size + step + 1
    with k.range(k.larger(k.start, offered) - offered, k.stop - offered) as i:
        other = i + source.below(size - i)
        slots[i], slots[other] = slots[other], slots[i]
    state[0] = source.state.value
