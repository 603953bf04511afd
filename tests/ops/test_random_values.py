"""The vectorised draws against the same generators stepped one number at a time."""

import itertools
import math

import numpy as np
import pytest
import scipy.stats
from ops.harness import assert_close, column, matrix, value_of
from support import run_dml

from matfuse.ops.library.random.blocks import Draw, block_seeds, draw_rows, skips
from matfuse.values import Sparse, as_dense

pytestmark = pytest.mark.last_digits

WORD = 2**32


def congruence(seed, bits):
    state = (seed ^ 0x5DEECE66D) % 2**48
    for count in itertools.cycle(bits):
        state = (state * 0x5DEECE66D + 11) % 2**48
        yield state >> (48 - count)


def units(seed):
    numbers = congruence(seed, (26, 27))
    return ((high * 2**27 + low) / 2**53 for high, low in zip(numbers, numbers))


def well(words):
    for i in itertools.count(0, -1):
        w0, w3, w10, w24, w31 = (words[(i + k) % 32] for k in (0, 3, 10, 24, 31))
        a, b = w0 ^ w3 ^ (w3 >> 8), (w24 ^ (w24 << 19) ^ w10 ^ (w10 << 14)) % WORD
        words[i % 32] = a ^ b
        words[(i + 31) % 32] = out = (w31 ^ (w31 << 11) ^ a ^ (a << 7) ^ b ^ (b << 13)) % WORD
        yield out


def seeds_of_blocks(seed):
    words = well(list(itertools.islice(congruence(seed, [32]), 32)))
    return (high * WORD + low for high, low in zip(words, words))


def normals(seed):
    stream = units(seed)
    for u, v in zip(stream, stream):
        yield from (math.sqrt(-2 * math.log(u)) * wave(2 * math.pi * v) for wave in (math.cos, math.sin))


def poissons(seed, rate):
    words = list(divmod(seed, WORD))
    for k in range(2, 32):
        x = words[k - 2] - WORD * (words[k - 2] >= 2**31)
        words.append((1812433253 * (x ^ (x >> 30)) + k) % WORD)
    stream, product, factors = well(words), 1.0, 0
    for high, low in zip(stream, stream):
        product, factors = product * ((high >> 6) * 2**26 + (low >> 6)) / 2**52, factors + 1
        if product < math.exp(-rate):
            yield factors - 1
            product, factors = 1.0, 0


def chosen(mask, m, n, p):
    if skips(m, n, p):
        reached = itertools.accumulate(math.ceil(math.log(u) / math.log(1 - p)) for u in mask)
        return [position - 1 for position in itertools.takewhile(lambda position: position <= m * n, reached)]
    return [position for position, u in zip(range(m * n), mask) if u <= p]


def slowly(draw):
    X, seeds = np.zeros((draw.rows, draw.cols)), seeds_of_blocks(draw.seed)
    for top, left in itertools.product(range(0, draw.rows, 1000), range(0, draw.cols, 1000)):
        block, seed = X[top : top + 1000, left : left + 1000], next(seeds)
        values = {"uniform": units(seed), "normal": normals(seed), "poisson": poissons(seed, draw.rate)}[
            draw.pdf
        ]
        mask = units(max(-(2**63), min(int(next(values) * 2**63), 2**63 - 1)))
        for position, u in zip(chosen(mask, *block.shape, draw.sparsity), values):
            value = draw.low + (draw.high - draw.low) * u if draw.pdf == "uniform" else u
            block[divmod(position, block.shape[1])] = value
    return X


@pytest.mark.parametrize("pdf", ["uniform", "normal", "poisson"])
@pytest.mark.parametrize(
    ("rows", "cols", "sparsity"),
    [
        (1, 1, 1),
        (2003, 9, 1),
        (3, 2005, 0.6),
        (2500, 1, 0.1),
        (30, 40, 0.2),
        (2100, 3200, 0.0005),
        (40_001, 30, 0.002),
    ],
)
def test_rand_is_the_stream_of_its_seed(pdf, rows, cols, sparsity):
    draw = Draw(rows, cols, -2.0, 5.0, sparsity, pdf, 2.5, seed=-(rows * 2**33) - cols)
    call = (
        f'rand(rows={rows}, cols={cols}, min=-2, max=5, sparsity={sparsity}, pdf="{pdf}", lambda=2.5, seed=s)'
    )
    assert_close(value_of(call, s=draw.seed), slowly(draw), 1e-14 if pdf == "normal" else 0)


def test_values_that_systemds_gave_for_seed_42():
    assert int(block_seeds(42, 1)[0]) == 14879323068270695240
    assert_close(
        value_of("rand(rows=1, cols=2, seed=42)"), matrix([0.15115960081840563, 0.5928143554598188]), 0
    )
    assert_close(value_of('rand(rows=1, cols=4, pdf="poisson", lambda=3, seed=42)'), matrix([7, 4, 3, 2]))
    assert_close(value_of("sample(10, 4, 42)"), column([3, 4, 2, 6]))
    assert_close(value_of("sample(10, 4, TRUE, 42)"), column([6, 3, 6, 8]))


def test_jumping_ahead_gives_the_same_block_seeds():
    assert block_seeds(7, 6000).tolist() == list(itertools.islice(seeds_of_blocks(7), 6000))


@pytest.mark.parametrize("sparsity", [0.001, 0.5])
def test_a_part_is_the_same_as_in_the_whole(sparsity):
    draw = Draw(2100, 1300 if sparsity < 0.1 else 1010, 0.0, 1.0, sparsity, "uniform", 1.0, 3)
    whole = as_dense(draw_rows(draw, 0, 2100))
    assert_close(draw_rows(draw, 990, 1020), whole[990:1020], 0)
    assert_close(draw_rows(draw, 1000, 2100, 1000), whole[1000:, 1000:], 0)


def test_a_vast_sparse_draw_costs_its_nonzeros_and_blocks():
    X = value_of("rand(rows=300000, cols=300000, sparsity=1e-6, seed=1)")
    assert isinstance(X, Sparse) and abs(X.nnz - 90_000) < 1500


@pytest.mark.parametrize("level", [0, 2, 3])
@pytest.mark.parametrize(
    ("draw", "differ"),
    [
        ("rand(rows=9, cols=9)", True),
        ("rand(rows=9, cols=9, seed=none)", True),
        ("rand(rows=9, cols=9, seed=3)", False),
        ("sample(1e6, 20)", True),
        ("sample(1e6, 20, TRUE)", True),
        ("sample(1e6, 20, none)", True),
        ("sample(100, 20, 3)", False),
    ],
)
def test_only_unseeded_draws_differ(draw, differ, level):
    script = f"none = -1; for (i in 1:3) {{ print(sum({draw} * 1.5)); print(sum({draw} * 1.5)) }}"
    assert len(set(run_dml(script, level).split())) == (6 if differ else 1)


@pytest.mark.parametrize(
    ("options", "distribution"),
    [('pdf="NORMAL"', scipy.stats.norm()), ('pdf="poisson", lambda=90', scipy.stats.poisson(90))],
)
def test_distributions_have_their_moments(options, distribution):
    X = value_of(f"rand(rows=1500, cols=100, {options}, seed=1)")
    assert X.mean() == pytest.approx(distribution.mean(), abs=0.02 * distribution.std())
    assert X.std() == pytest.approx(distribution.std(), rel=0.02)


@pytest.mark.parametrize("seed", ["", ", 5"])
def test_samples_without_repeats_are_permutations(seed):
    assert sorted(value_of(f"sample(500, 500{seed})")[:, 0]) == list(range(1, 501))
    assert value_of(f"sample(500, 0{seed})").shape == (0, 1)
