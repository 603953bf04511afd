"""Valid code that means something else under `jit` than in NumPy and SciPy is warned of, at its line."""

from random import random

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.random import default_rng

import matfuse as mf

pytestmark = pytest.mark.filterwarnings("error")

SQUARE = np.arange(9.0).reshape(3, 3)


def returns_only_the_loss(U, model):
    U += 1
    return U.sum()


def writes_through_a_view(U, model):
    row = U[0]
    row[1] = 5
    return row


def updates_an_item(U, model):
    model["W"] -= U
    return U


def replaces_an_item(U, model):
    model["W"] = model["W"] - U


def calls_another(U, model):
    return mf.jit(returns_only_the_loss)(U, model)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (returns_only_the_loss, "U"),
        (writes_through_a_view, "U"),
        (updates_an_item, "model"),
        (replaces_an_item, "model"),
        (calls_another, "U"),
    ],
)
def test_an_update_that_is_lost(function, name):
    with pytest.warns(UserWarning, match=f"`{name}` is changed in place and not returned") as caught:
        mf.jit(function)(SQUARE, {"W": SQUARE})
    assert [warning.filename for warning in caught] == [__file__]


def test_updates_that_are_returned_or_private():
    @mf.jit
    def step(U, V, model, X, rate):
        rate *= 0.5
        X = X.copy()
        X -= rate
        U += X
        V *= 2
        model["W"] = model["W"] - U
        return U, V.T, model

    U, V, model = step(SQUARE, SQUARE, {"W": SQUARE}, SQUARE, 2.0)
    assert np.array_equal([U, V, model["W"]], [2 * SQUARE - 1, 2 * SQUARE.T, 1 - SQUARE])


@pytest.mark.parametrize(
    "function", [lambda M, v: M * v, lambda M, v: v * M.T, lambda M, v: 0.85 * M * M, lambda M, v: M**2]
)
def test_an_operator_that_scipy_matrices_take_for_a_product(function):
    v = np.arange(3.0)
    with pytest.warns(UserWarning, match="a matrix product for SciPy"):
        result = mf.jit(function)(sp.csr_matrix(SQUARE), v)
    assert np.array_equal(result.toarray(), function(SQUARE, v))
    mf.jit(function)(sp.csr_array(SQUARE), v)


def test_scipy_matrices_where_nothing_is_in_doubt():
    M, wide = mf.matrix(sp.csr_matrix(SQUARE)), mf.matrix(sp.csr_matrix(SQUARE[:2]))
    ours = [2 * M, M.multiply(M), M.power(2), (M @ SQUARE) * SQUARE, wide * wide, wide**2]
    assert [float(result.sum()) for result in ours] == [
        72,
        204,
        204,
        (SQUARE @ SQUARE * SQUARE).sum(),
        55,
        55,
    ]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + np.random.default_rng().random(3),
        lambda x: x + default_rng().random(),
        lambda x: x * random(),
    ],
)
def test_a_draw_that_every_call_would_repeat(function):
    with pytest.warns(UserWarning, match="the same at every call"):
        mf.jit(function)(SQUARE)


def test_a_seeded_draw_is_meant_to_repeat():
    def function(x):
        return x + default_rng(5).random(3)

    assert np.array_equal(mf.jit(function)(SQUARE), function(SQUARE))


@pytest.mark.parametrize("kind", [sp.csr_matrix, lambda cells: cells.view(np.matrix)])
@pytest.mark.parametrize(
    "function",
    [
        lambda X: X / X.sum(1),
        lambda X: X / np.sqrt(X.mean(axis=-1) + 1).astype(float),
        lambda X: X / X.sum(0).T,
        lambda X: X / X[:, 2],
    ],
)
def test_a_column_of_a_matrix_type_that_spreads_as_a_row(kind, function):
    f = mf.jit(function)
    f(sp.csr_array(SQUARE))
    with pytest.warns(UserWarning, match=r"keep it a column: write `v\[:, None\]`"):
        result = f(kind(SQUARE))
    np.testing.assert_allclose(sp.csr_array(result).toarray(), function(SQUARE))


def test_vectors_of_a_scipy_matrix_where_nothing_is_in_doubt():
    def function(X):
        sums = X.sum(1)
        return (
            X / sums[:, None],
            X / sums.ravel(),
            X / X.sum(0),
            X / X.sum(1, keepdims=True),
            X / X[1],
            X / (X @ SQUARE).sum(1),
        )

    for ours, expected in zip(mf.jit(function)(sp.csr_matrix(SQUARE)), function(SQUARE)):
        np.testing.assert_allclose(ours.toarray(), expected)


TABLE = pd.DataFrame({"a": [1.0, 2, 4, 8], "b": [0.0, 3, 1, 5]})
WEIGHTS = pd.Series({"a": 1.0, "b": 10})


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda t: (t - t.mean()) / t.std(), "takes all cells here"),
        (lambda t: (t * 2).cumsum(), "takes all cells here"),
        (lambda t: t.var(axis=0), "`ddof=0` here"),
        (lambda t: t[0], "picks rows here"),
    ],
)
def test_a_default_that_differs_in_pandas(function, words):
    f = mf.jit(function)
    expected = f(TABLE.to_numpy())
    with pytest.warns(UserWarning, match=words):
        np.testing.assert_array_equal(f(TABLE), expected)


def test_labels_and_gaps_are_looked_at_in_every_call():
    product, sums = mf.jit(lambda t, w: t @ w), mf.jit(lambda t: (t + 1).sum(axis=0))
    assert (product(TABLE, WEIGHTS).tolist(), sums(TABLE).tolist()) == ([1, 32, 14, 58], [19, 13])
    with pytest.warns(UserWarning, match="matched by position") as caught:
        product(TABLE, WEIGHTS[::-1])
        product(TABLE, WEIGHTS[::-1])
    assert len(caught) == 1
    with pytest.warns(UserWarning, match="matched by position"):
        mf.jit(lambda t: t @ WEIGHTS)(TABLE[["b", "a"]])
    with pytest.warns(UserWarning, match="indexed by position"):
        mf.jit(lambda s: s / s[1])(TABLE["a"][1:])
    with pytest.warns(UserWarning, match="which pandas skips"):
        sums(TABLE.replace(3, np.nan))


def test_tables_where_nothing_is_in_doubt():
    def function(t, y):
        known = np.where(np.isnan(t), 0, t)
        return (
            np.nanmean(t, axis=0),
            known.sum(),
            known.T @ y,
            known.std(axis=0, ddof=1),
            np.isnan(t).sum(axis=0),
            (known.T @ y).std(),
            y[1],
        )

    given = TABLE.replace(3, np.nan), TABLE["a"]
    for ours, expected in zip(mf.jit(function)(*given), function(*given)):
        np.testing.assert_allclose(ours, expected)


def test_todense_of_a_scipy_matrix_is_a_matrix_too():
    with pytest.warns(UserWarning, match="keep it a column"):
        mf.jit(lambda X: X / X.todense().sum(1))(sp.csr_matrix(SQUARE))


@pytest.mark.parametrize("function", [lambda X: X.sum(1) * X.sum(0), lambda X: X.sum(1) @ X.sum(0)])
def test_a_column_and_a_row_of_a_scipy_matrix_that_meet_as_vectors(function):
    with pytest.warns(UserWarning, match="a column and a row"):
        np.testing.assert_array_equal(mf.jit(function)(sp.csr_matrix(SQUARE)), function(SQUARE))
