"""A random matrix with the same cells as SystemDS draws for the same seed.

The matrix is cut into blocks, each with a seed of its own. That starts a stream of values, whose first
seeds a second stream, the mask, which chooses the cells that take the others. Blocks of one shape are drawn
together, as the rows of one array.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from matfuse.ops.core.concat import DOWN, join
from matfuse.ops.library.random.rounding import nearest_log
from matfuse.ops.library.random.streams import (
    States,
    congruence_bits,
    congruence_states,
    congruence_units,
    well_words,
)
from matfuse.ops.library.random.values import (
    first_normal_values,
    normal_values,
    poisson_values,
    uniform_values,
)
from matfuse.ops.runs import CELLS_AT_ONCE, tiles
from matfuse.values import Dense, Matrix, Sparse, as_sparse, prefers_sparse, require_memory
from matfuse.values.memory import require_dense
from matfuse.values.sparse import Indices

BLOCK = 1000
SKIP_ERROR = 2.0**-49  # how far, relatively, any library's logarithm may move a skip before it is rounded up


class Draw(NamedTuple):
    """Everything that settles a random matrix."""

    rows: int
    cols: int
    low: float
    high: float
    sparsity: float
    pdf: str  # uniform, normal or poisson
    rate: float
    seed: int

    @property
    def is_sparse(self) -> bool:
        return prefers_sparse(self.rows, self.cols, self.sparsity * self.rows * self.cols)

    def stream(self, seeds: States, count: int) -> Dense:
        if self.pdf == "poisson":
            return poisson_values(seeds, count, self.rate)
        return (uniform_values if self.pdf == "uniform" else normal_values)(seeds, count)

    def cell_values(self, seeds: States, count: int) -> Dense:
        """What the first `count` chosen cells of each block hold."""
        values = self.stream(seeds, count + 1)[:, 1:]
        if self.pdf == "uniform" and (self.low, self.high) != (0, 1):
            with np.errstate(all="ignore"):
                values *= self.high - self.low
                values += self.low
        return values

    def masks(self, seeds: States) -> States:
        """Every bit of a block's first value goes into its mask, and so decides the whole pattern."""
        first = first_normal_values(seeds) if self.pdf == "normal" else self.stream(seeds, 1)[:, 0]
        first = np.clip(first, -1, 1) * 2.0**63
        return congruence_states(np.where(first < 2.0**63, first, 0).astype(np.int64) - (first >= 2.0**63))


def block_seeds(seed: int, count: int) -> States:
    """The seeds of the first `count` blocks, taken row by row."""
    state = congruence_bits(congruence_states(np.uint64(seed % 2**64)), 32, 32).astype(np.uint32)
    words = well_words(state, 2 * count)[0].astype(np.uint64)
    seeds: States = words[0::2] << np.uint64(32) | words[1::2]
    return seeds


def skips(m: int, n: int, sparsity: float) -> bool:
    """Whether an m x n block jumps from one chosen cell to the next, rather than deciding for each.

    It does if SystemDS would store it sparse, so this is SystemDS's estimate of the bytes either way.
    """
    nonzeros = math.floor(sparsity * m * n)
    density = nonzeros / m / n
    if n == 1 or density >= 0.4 or nonzeros == 0:
        return n > 1 and nonzeros == 0
    cells = math.ceil(density * m * n)
    filled_rows = min(m, cells)
    return 48 + 8 * m + filled_rows * (88 + math.floor(12 * max(4, cells / filled_rows))) < 96 + 8 * m * n


class Region(NamedTuple):
    """A rectangle of whole blocks, with the seed of each in its place."""

    seeds: States
    rows: int
    cols: int


def draw_rows(draw: Draw, start: int, stop: int, left: int = 0, right: int | None = None) -> Matrix:
    """Rows `start` to `stop - 1` of the matrix. Whole blocks are drawn, so cut at multiples of 1000.

    `left` and `right` choose columns likewise, and must be such multiples, or the edge.
    """
    right = draw.cols if right is None else right
    rows, cols = stop - start, right - left
    if draw.is_sparse:
        require_memory(12 * draw.sparsity * rows * cols + 4 * rows, f"a sparse {rows} x {cols} random matrix")
    else:
        require_dense(rows, cols)
    if rows == 0 or cols == 0 or draw.sparsity == 0:
        return Sparse.zeros(rows, cols) if draw.is_sparse else np.zeros((rows, cols))
    across, first, last = -(-draw.cols // BLOCK), start // BLOCK, -(-stop // BLOCK)
    require_memory(48 * last * across, f"seeding the blocks of a {draw.rows} x {draw.cols} random matrix")
    seeds = block_seeds(draw.seed, last * across).reshape(last, across)
    top = first * BLOCK
    region = Region(
        seeds[first:, left // BLOCK : -(-right // BLOCK)], min(last * BLOCK, draw.rows) - top, cols
    )
    if draw.is_sparse:
        return _draw_sparse(draw, region).row_range(start - top, stop - top)
    matrix = _draw_dense(draw, region)
    return matrix if region.rows == rows else matrix[start - top : stop - top].copy()


class Batch(NamedTuple):
    """Blocks of one shape, and the first row and column of each."""

    seeds: States
    tops: Indices
    lefts: Indices
    m: int
    n: int


def _batches(draw: Draw, region: Region) -> Iterator[Batch]:
    for down, m in _equal_blocks(region.rows):
        for across, n in _equal_blocks(region.cols):
            tops, lefts = np.repeat(down, len(across)), np.tile(across, len(down))
            drawn = _enough_skips(m * n, draw.sparsity) if skips(m, n, draw.sparsity) else m * n
            for some in tiles(len(tops), drawn):
                seeds = region.seeds[tops[some], lefts[some]]
                yield Batch(seeds, tops[some] * BLOCK, lefts[some] * BLOCK, m, n)


def _equal_blocks(size: int) -> Iterator[tuple[Indices, int]]:
    whole, rest = divmod(size, BLOCK)
    if whole:
        yield np.arange(whole), BLOCK
    if rest:
        yield np.array([whole]), rest


def _draw_dense(draw: Draw, region: Region) -> Dense:
    matrix = np.zeros((region.rows, region.cols))
    for batch in _batches(draw, region):
        if draw.sparsity < 1:
            positions, values = _chosen_cells(draw, batch, region.cols)
            matrix.reshape(-1)[positions] = values
            continue
        blocks = draw.cell_values(batch.seeds, batch.m * batch.n)
        for block, top, left in zip(blocks, batch.tops.tolist(), batch.lefts.tolist()):
            matrix[top : top + batch.m, left : left + batch.n] = block.reshape(batch.m, batch.n)
    return matrix


def _draw_sparse(draw: Draw, region: Region) -> Sparse:
    (seeds, height, cols), bands = region, []
    for some in tiles(len(seeds), math.ceil(draw.sparsity * BLOCK * cols), 4 * CELLS_AT_ONCE):
        band = Region(seeds[some], min(some.stop * BLOCK, height) - some.start * BLOCK, cols)
        cells = [_chosen_cells(draw, batch, cols) for batch in _batches(draw, band)]
        positions, values = (np.concatenate(arrays) for arrays in zip(*cells))
        order = np.argsort(positions) if seeds.shape[1] > 1 else slice(None)
        bands.append(Sparse.from_positions((band.rows, cols), positions[order], values[order]))
    return bands[0] if len(bands) == 1 else as_sparse(join(bands, DOWN))


def _chosen_cells(draw: Draw, batch: Batch, cols: int) -> tuple[Indices, Dense]:
    """`row * cols + col` and the value of each cell that the masks choose."""
    size = batch.m * batch.n
    if skips(batch.m, batch.n, draw.sparsity):
        reached = _skip(draw.masks(batch.seeds), size, draw.sparsity)
        is_chosen = reached <= size
        within = reached[is_chosen].astype(np.int64) - 1
    else:
        is_chosen = congruence_units(draw.masks(batch.seeds), size) <= draw.sparsity
        within = np.flatnonzero(is_chosen) % size
    counts = np.count_nonzero(is_chosen, axis=1)
    most = int(counts.max())
    values = draw.cell_values(batch.seeds, most)[np.arange(most) < counts[:, None]]
    corners = np.repeat(batch.tops * cols + batch.lefts, counts)
    return corners + within + within // batch.n * (cols - batch.n), values


def _enough_skips(size: int, sparsity: float) -> int:
    return int(size * sparsity + 4 * math.sqrt(size * sparsity)) + 3


@lru_cache(maxsize=64)
def log_of_miss(sparsity: float) -> float:
    """The logarithm of the chance that a cell is not chosen."""
    return float(nearest_log(1 - sparsity)) or -sparsity


def _skip(masks: States, size: int, sparsity: float) -> Dense:
    """The positions, from 1, that geometric skips reach; every row goes beyond `size`."""
    gaps = np.empty((len(masks), 0))
    while (gaps.sum(axis=1) <= size).any():
        units = congruence_units(masks, _enough_skips(size, sparsity))
        with np.errstate(all="ignore"):
            lengths = np.log(units) / log_of_miss(sparsity)
            more = np.ceil(lengths * (1 - SKIP_ERROR))
            if (in_doubt := more < lengths * (1 + SKIP_ERROR)).any():
                more[in_doubt] = np.ceil(nearest_log(units[in_doubt]) / log_of_miss(sparsity))
        gaps = np.concatenate([gaps, more], axis=1)
    return np.cumsum(gaps, axis=1)
