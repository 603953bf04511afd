"""The reference's sums and extremes, at the shapes where it rearranges the rows."""

import math

import numpy as np
import pytest

from matfuse.ops.core.reduce import COL_MAXS, COL_MINS, COL_SUMS, ROW_SUMS

SHAPES = [(9001, 1), (9001, 3), (4096, 2), (9001, 20), (70, 128), (30, 129)]


@pytest.mark.parametrize("shape", SHAPES)
def test_sums_survive_cancellation(shape):
    X = np.random.default_rng(0).random(shape)
    X[0], X[-1] = X[0] + 1e12, X[-1] - 1e12
    np.testing.assert_allclose(COL_SUMS.reference(X)[0], [math.fsum(x) for x in X.T], rtol=1e-14)
    X = np.hstack([X[:, :1] + 1e12, X, X[:, :1] - 1e12])[1:-1]
    np.testing.assert_allclose(ROW_SUMS.reference(X)[:, 0], [math.fsum(x) for x in X], rtol=1e-14)


@pytest.mark.parametrize("row", [0, 5000, 9000])
def test_a_cell_that_is_not_finite_reaches_only_its_own_column(row):
    X = np.ones((9001, 4))
    X[row] = [np.nan, np.inf, -np.inf, 2]
    np.testing.assert_array_equal(COL_SUMS.reference(X), [[np.nan, np.inf, -np.inf, 9002]])
    np.testing.assert_array_equal(COL_MINS.reference(X), [[np.nan, 1, -np.inf, 1]])
    np.testing.assert_array_equal(COL_MAXS.reference(X), [[np.nan, np.inf, 1, 2]])
