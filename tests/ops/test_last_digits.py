"""Where the last digit of a logarithm or a power decides something discrete, the processor must not.

`.ci/run` runs the tests marked `last_digits` again, with the wider vector code off.
"""

import itertools
import math
import os
import subprocess
import sys
from decimal import Context, Decimal

import numpy as np
import pytest
from ops.harness import value_of
from ops.test_random_values import poissons, seeds_of_blocks, units
from support import LEVELS, dml_values

from matfuse.backends.cpu.routines import random as compiled
from matfuse.ops.library.random import blocks as random_blocks
from matfuse.ops.library.random.blocks import Draw
from matfuse.ops.library.random.rounding import nearest_cos, nearest_exp, nearest_log
from matfuse.values import as_dense

pytestmark = pytest.mark.last_digits

EXACT = Context(80)
PATTERN = """
X = rand(rows=30, cols=40, sparsity=0.2, pdf="normal", seed=s)
print(as.integer(sum((X != 0) * matrix(seq(1, 1200) ^ 2, 30, 40))))
"""
# What SystemDS 3.4.0 prints, for seeds at which NumPy's AVX-512 code or the C library rounds the wrong way.
FROM_SYSTEMDS = {
    76: 119227893, 428: 115099735, 557: 115808096, 985: 121635463, 1383: 126732729, 1538: 102604001,
    1968: 116639379, 2002: 116882678, 2148: 106232136, 2920: 129903300, 2947: 107032588,
}  # fmt: skip


def exact_log(x):
    return float(EXACT.ln(Decimal(x)))


@pytest.mark.parametrize("level", LEVELS)
def test_a_seed_gives_the_pattern_that_it_gives_in_systemds(level, capsys):
    for seed in FROM_SYSTEMDS:
        dml_values(PATTERN, {"s": seed}, level=level)
    assert list(map(int, capsys.readouterr().out.split())) == list(FROM_SYSTEMDS.values())


def test_masks_are_the_same_without_the_wider_vector_code():
    program = (
        "from matfuse.ops.library.random.blocks import Draw, block_seeds\n"
        "print(Draw(30, 40, 0, 1, 0.2, 'normal', 1, 1).masks(block_seeds(1, 20_000)).tolist())"
    )
    narrow = {
        "NPY_DISABLE_CPU_FEATURES": " ".join(np.show_config("dicts")["SIMD Extensions"].get("found", [])),
        "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2,-FMA,-FMA4",
    }
    usual, without = (
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | changes)
        for changes in ({}, narrow)
    )
    assert usual.count(b",") == 19_999 and usual == without


def test_the_functions_give_the_nearest_double():
    x = np.random.default_rng(0).random(3000)
    assert nearest_log(x).tolist() == list(map(exact_log, x))
    assert nearest_exp(-40 * x).tolist() == [float(EXACT.exp(Decimal(-40 * each))) for each in x]
    assert nearest_log([0, 1]).tolist() == [-math.inf, 0]

    def cosine(angle):  # from a tiny angle, doubled
        value = EXACT.subtract(1, EXACT.divide(EXACT.power(Decimal(angle), 2), 2 * 4**45))
        for _ in range(45):
            value = EXACT.fma(EXACT.multiply(2, value), value, -1)
        return float(value)

    assert nearest_cos(2 * math.pi * x).tolist() == list(map(cosine, 2 * math.pi * x))


def draws_whose_first_skip_is_nearly_whole():
    for seed in range(1, 60):
        unit = next(units(int(next(units(next(seeds_of_blocks(seed)))) * 2**63)))
        sparsity = 1 - unit ** (1 / 7)
        if 0.1 < sparsity < 0.3:
            first = math.ceil(exact_log(unit) / exact_log(1 - sparsity))
            yield Draw(30, 40, 1.0, 2.0, sparsity, "uniform", 1.0, seed), first


@pytest.mark.parametrize("toward", [-math.inf, math.inf])
def test_a_skip_does_not_depend_on_how_a_logarithm_rounds(toward, monkeypatch):
    log = np.log
    monkeypatch.setattr(np, "log", lambda x: np.nextafter(log(x), x.dtype.type(toward)))
    for draw, first in draws_whose_first_skip_is_nearly_whole():
        assert np.flatnonzero(as_dense(random_blocks.draw_rows(draw, 0, 30)))[0] + 1 == first


def test_compiled_code_leaves_only_a_doubtful_skip_to_the_reference(monkeypatch):
    monkeypatch.setattr(random_blocks, "draw_rows", lambda *_: "left")
    for draw, _ in draws_whose_first_skip_is_nearly_whole():
        assert compiled.draw_rows(draw, 0, 30) == "left"
        assert compiled.draw_rows(draw._replace(sparsity=0.1), 0, 30).shape == (30, 40)


@pytest.mark.parametrize("level", [0, 3])
def test_a_poisson_value_changes_at_the_rate_where_its_product_says(level):
    def first_cell(rate):
        return next(itertools.islice(poissons(next(seeds_of_blocks(5)), rate), 1, 2))

    low, high = 2.0, 6.0
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if first_cell(middle) == first_cell(2.0) else (low, middle)
    assert first_cell(low) != first_cell(high)
    for rate in (low, high):
        drawn = value_of('rand(rows=40, cols=50, pdf="poisson", lambda=rate, seed=5)', level, rate=rate)
        assert drawn[0, 0] == first_cell(rate)


@pytest.mark.parametrize("level", [0, 3])
@pytest.mark.parametrize(
    ("formula", "function"),
    [("log(x)", math.log), ("exp(x)", math.exp), ("x ^ 0.3", lambda x: x**0.3), ("tanh(x)", math.tanh)],
)
def test_scalars_have_the_c_librarys_digits_at_every_level(formula, function, level):
    script = f"R = matrix(0, 3000, 1); x = 0.0; for (i in 1:3000) {{ x = x + 0.001; R[i, 1] = {formula} }}"
    want = list(map(function, itertools.accumulate([0.001] * 3000)))
    assert dml_values(script, None, "R", level)["R"][:, 0].tolist() == want
