"""`rand` and `sample`. With a seed they give SystemDS's values; without one, each call is an effect."""

import os
from collections.abc import Iterator

import numpy as np

from matfuse.ir import Facts, Kind, Node, NodeBuilder, Routine
from matfuse.ops.checks import require_at_least, require_choice, sized, times
from matfuse.ops.core.view import BROADCAST
from matfuse.ops.definition import operator
from matfuse.ops.library.random.blocks import Draw, draw_rows
from matfuse.ops.library.random.streams import States, congruence_bits, congruence_states
from matfuse.support.errors import ArgumentError
from matfuse.values import Dense, Matrix
from matfuse.values.memory import require_dense

UNSEEDED = -1
DISTRIBUTIONS = ("uniform", "normal", "poisson", "cb_uniform", "cb_normal")
LARGEST_RATE = 1e18


def concrete_draw(
    rows: int, cols: int, low: float, high: float, sparsity: float, pdf: str, rate: float, seed: int
) -> Draw:
    """What `RAND` draws for these converted arguments. If they have no seed, it gets a fresh one."""
    seed = int.from_bytes(os.urandom(7)) if seed == UNSEEDED else seed
    return Draw(rows, cols, low, high, sparsity, pdf.lower().removeprefix("cb_"), rate, seed)


def _is_constant(low: Facts, high: Facts, sparsity: Facts, pdf: Facts) -> bool:
    return (
        pdf.value == "uniform" and low.value is not None and low.value == high.value and sparsity.value == 1
    )


def _rand_facts(
    rows: Facts, cols: Facts, low: Facts, high: Facts, sparsity: Facts, pdf: Facts, rate: Facts, seed: Facts
) -> Facts:
    require_at_least("rand", 0, rows=rows, cols=cols)
    require_choice("rand", "pdf", pdf.value and pdf.value.lower(), DISTRIBUTIONS)
    if sparsity.value is not None and not 0 <= sparsity.value <= 1:
        raise ArgumentError(f"`sparsity` of `rand` must be from 0 to 1, not {sparsity.value}")
    is_poisson = str(pdf.value).lower() == "poisson"
    if is_poisson and rate.value is not None and not 0 < rate.value < LARGEST_RATE:
        raise ArgumentError(f"`lambda` of `rand` must be above 0 and below 1e18, not {rate.value}")
    if _is_constant(low, high, sparsity, pdf):
        return BROADCAST.facts(low, rows, cols)
    if sparsity.value == 1:
        return Facts.matrix(rows.value, cols.value)
    cells = times(rows.value, cols.value)
    return sized(rows.value, cols.value, None if None in (cells, sparsity.value) else cells * sparsity.value)


def _as_fill(build: NodeBuilder, rows: Node, cols: Node, low: Node, *options: Node) -> Node | None:
    is_constant = _is_constant(low.facts, *[option.facts for option in options[:3]])
    return build.add(BROADCAST, low, rows, cols) if is_constant else None


def _rand_work(result: Facts, *options: Facts) -> float:
    """Choosing which cells are filled costs more than filling them, and even empty blocks are visited."""
    sparsity = options[4]
    return (20 if sparsity.value == 1 else 200) * max(result.stored, result.cells * 1e-5)


def _may_be_unseeded(seed: Facts) -> bool:
    return not isinstance(seed.value, int | float) or -2 < seed.value <= UNSEEDED


@operator(
    "rand",
    "Rand",
    facts=_rand_facts,
    expand=_as_fill,
    work=_rand_work,
    effect=lambda *inputs: _may_be_unseeded(inputs[-1]) and not _is_constant(*inputs[2:6]),
    routine=Routine("random.rand", 0.5),
    distributed="sources.rand",
)
def RAND(
    rows: int = 1,
    cols: int = 1,
    min: float = 0.0,
    max: float = 1.0,
    sparsity: float = 1.0,
    pdf: str = "uniform",
    lambda_: float = 1.0,
    seed: int = -1,
) -> Matrix:
    """A random matrix: `"uniform"` from `min` to `max`, `"normal"`, or `"poisson"` with mean `lambda`.

    `sparsity` is the share of cells that are drawn; the others are 0.
    """
    if pdf == "uniform" and min == max and sparsity == 1:
        filled: Matrix = BROADCAST(min, rows, cols)
        return filled
    return draw_rows(concrete_draw(rows, cols, min, max, sparsity, pdf, lambda_, seed), 0, rows)


def _sample_facts(population: Facts, size: Facts, replace: Facts, seed: Facts) -> Facts:
    require_at_least("sample", 1, range=population)
    require_at_least("sample", 0, size=size)
    if (population.value or 0) >= 2**63:
        raise ArgumentError("`range` of `sample` must be below 2^63")
    is_known = replace.value is not None and (seed.value is not None or not seed.is_scalar)
    replaces = not is_known or _options(replace.value, seed.value)[0]
    if not replaces and None not in (population.value, size.value) and size.value > population.value:
        raise ArgumentError(
            f"cannot sample {size.value} distinct numbers from {population.value}",
            hint="a third argument of TRUE allows repeats",
        )
    return Facts.matrix(size.value, 1)


def _options(replace: bool | int, seed: int | None) -> tuple[bool, int]:
    """Whether to replace, and the seed: a third and last argument that is a number is the seed."""
    if seed is None:
        return (replace, UNSEEDED) if isinstance(replace, bool) else (False, replace)
    return bool(replace), seed


def _sample_has_effect(population: Facts, size: Facts, replace: Facts, seed: Facts) -> bool:
    if seed.kind is Kind.NOTHING and replace.scalar_type is not bool:
        return _may_be_unseeded(replace)
    return _may_be_unseeded(seed)


def _sample_work(result: Facts, population: Facts, size: Facts, replace: Facts, seed: Facts) -> float:
    """With a seed and no repeats, a number is drawn for each member of the population."""
    is_direct = replace.value is True or _sample_has_effect(population, size, replace, seed)
    return result.cells + (0 if is_direct else float(population.value or 0))


@operator(
    "sample",
    facts=_sample_facts,
    effect=_sample_has_effect,
    work=_sample_work,
    routine=Routine("random.sample", 300),
)
def SAMPLE(range_: int, size: int, replace: bool | int = False, seed: int | None = None) -> Dense:
    """A column of `size` whole numbers from 1 to `range`.

    A third and last argument that is a number is the seed.
    """
    replace, seed = _options(replace, seed)
    require_dense(size, 1)
    if seed == UNSEEDED:
        drawn: Dense = np.add(np.random.default_rng().choice(range_, size, replace), 1, dtype=np.float64)
    else:
        state = congruence_states(np.uint64(seed % 2**64))
        drawn = (_with_repeats if replace else _without_repeats)(state, range_, size)
    return drawn.reshape(size, 1)


def _with_repeats(state: States, population: int, size: int) -> Dense:
    drawn = np.empty(0)
    while len(drawn) < size:
        high, low = congruence_bits(state, 2 * (size - len(drawn)), 32).reshape(-1, 2).T
        wide = ((high.astype(np.int64) << 32) + low.astype(np.int32)) & (2**63 - 1)
        rest = wide % population
        drawn = np.concatenate([drawn, rest[wide - rest <= 2**63 - population] + 1.0])
    return drawn


def _without_repeats(state: States, population: int, size: int) -> Dense:
    """Reservoir sampling, then a shuffle. How many numbers each step draws depends on those before it."""
    if population >= 2**31:
        raise ArgumentError("with a seed and no repeats, `range` of `sample` must be below 2^31")

    def numbers() -> Iterator[int]:
        while True:
            yield from congruence_bits(state, min(2 * population, 1 << 14), 31)[0].tolist()

    stream = numbers()

    def below(n: int) -> int:
        for r in stream:
            if n & (n - 1) == 0:
                return n * r >> 31
            if r - r % n + n <= 2**31:
                return r % n
        raise AssertionError("the stream is endless")

    slots = list(range(1, size + 1))
    for k in range(size + 1, population + 1 if size else 0):
        if below(k) < size:
            slots[below(size)] = k
    for i in range(size - 1):
        other = i + below(size - i)
        slots[i], slots[other] = slots[other], slots[i]
    return np.array(slots, np.float64)
