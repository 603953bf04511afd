"""Compiled `rowIndexMax` and `rowIndexMin`."""

import numpy as np
import pytest
from guarded import between_fences

from matfuse.backends.cpu import jit
from matfuse.loops.builder import Kernel
from matfuse.loops.extremes import last_extreme
from matfuse.values import Sparse

RANDOM = np.random.default_rng(0)
POOLS = [
    [-2.0, -1.0, 0.0, -0.0, 1.0, 2.0],
    [np.nan, np.nan, np.nan, -np.inf, np.inf, 0.0],
    [np.nan, -np.inf],
    [np.nan, np.inf],
    [np.nan],
    [0.0, 0.0, 0.0, np.nan],
    [0.0, 1.0, 1.0, 2.0, 2.0],
    [0.0, -1.0, -1.0, -2.0, -2.0],
    [0.0],
    RANDOM.normal(size=1000),
]


def awkward(cols):
    return np.vstack([RANDOM.choice(pool, (40, cols)) for pool in POOLS])


def by_definition(X, largest):
    def column(row):
        numbers = [(x if largest else -x, at) for at, x in enumerate(row, 1) if x == x]
        return max(numbers, default=(0, 1))[1]

    return np.array([[column(row)] for row in X.tolist()], float)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("storage", [np.asarray, Sparse.from_dense], ids=["dense", "sparse"])
def test_the_last_extreme_number_wins(check, storage, largest):
    for cols in (1, 2, 3, 4, 5, 7, 8, 9, 16, 23, 301):
        X = awkward(cols)
        got = check("rowIndexMax(X)" if largest else "rowIndexMin(X)", X=storage(X))
        np.testing.assert_array_equal(got, by_definition(X, largest))


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("cols", [1, 2, 3, 6, 8, 21])
def test_a_width_may_be_compiled_in(cols, largest):
    k = Kernel(jit.target_named("512"))
    cells, columns = k.array(), k.array()
    with k.range(k.start, k.stop) as row:
        columns[row] = last_extreme(k, cells + row * cols, cols, largest) + 1
    X = awkward(cols)
    got = np.empty((len(X), 1))
    between_fences(jit.compile_kernel(k))((X, got), 0, len(X), 0, 0)
    np.testing.assert_array_equal(got, by_definition(X, largest))
