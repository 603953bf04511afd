"""Compiled `rand` and `sample` draw the reference's numbers."""

import numpy as np
import pytest
from support import dml_values

from matfuse.backends.cpu.routines.random import draw_rows
from matfuse.ops.library.random import blocks as random_blocks
from matfuse.values import as_dense

pytestmark = pytest.mark.last_digits


@pytest.mark.parametrize(
    "options",
    [
        "rows=1, cols=1",
        "rows=2003, cols=2, min=-3, max=0.1",
        "rows=3, cols=2005",
        "rows=2100, cols=2500, sparsity=0.0002",
        "rows=40, cols=45, sparsity=0.39",
        "rows=3000, cols=1, sparsity=0.1",
        "rows=2100, cols=3, sparsity=0.1, min=2, max=2",
        "rows=1001, cols=1001, sparsity=0.002, pdf='poisson', lambda=0.5",
        "rows=30, cols=50, pdf='poisson', lambda=39",
    ],
)
def test_the_same_bits(check, options):
    check(f"rand({options}, seed=-42)")


@pytest.mark.parametrize("options", ["rows=1001, cols=3", "rows=1500, cols=1100, sparsity=0.001"])
def test_normal_values_differ_only_as_logarithms_may(check, options):
    check(f"rand({options}, pdf='normal', seed=9876543210)", tolerance=1e-15)


@pytest.mark.parametrize("sizes", ["1, 1", "10, 4", "64, 64", "5000, 33"])
def test_sample(check, sizes):
    check(f"sample({sizes}, FALSE, 42)")
    check(f"sample({sizes}, 7)")


@pytest.mark.parametrize("sparsity", [1, 0.5, 0.01])
def test_a_range_of_rows(sparsity):
    draw = random_blocks.Draw(3500, 30, 0.0, 1.0, sparsity, "uniform", 1.0, 5)
    whole = as_dense(random_blocks.draw_rows(draw, 0, 3500))
    for start, stop in [(1000, 2000), (999, 3001), (3400, 3500)]:
        np.testing.assert_array_equal(as_dense(draw_rows(draw, start, stop)), whole[start:stop])


def test_unseeded_draws_differ():
    drawn = dml_values("A = rand(rows=50, cols=50); B = rand(rows=50, cols=50)", None, "AB", level=3)
    assert not (drawn["A"] == drawn["B"]).any()
    assert abs(drawn["A"].mean() - 0.5) < 0.05
