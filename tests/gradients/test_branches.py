"""Branches that are not taken, kinks and ties."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import matfuse as mf

pytestmark = pytest.mark.usefixtures("level")
NAN = np.nan


@pytest.mark.parametrize(
    ("loss", "point", "gradient", "curvature"),
    [
        (lambda x: np.where(x > 0, np.log(x), 0), [-1, 0, 2], [0, 0, 0.5], [0, 0, -0.25]),
        (lambda x: np.where(x > 0, x * np.sqrt(x), x), [-1, 0, 4], [1, 1, 3], [0, 0, 0.375]),
        (lambda x: np.where(x == 0, 1, np.sin(x) / x), [0, np.pi], [0, -1 / np.pi], [0, 2 / np.pi**2]),
        (lambda x: np.where(x > 30, x, np.log1p(np.exp(x))), [1000, 0], [1, 0.5], [0, 0.25]),
        (lambda x: np.nansum((x - np.array([NAN, 1, 2])) ** 2), [1, 1, 1], [0, 0, -2], [0, 2, 2]),
        (lambda x: np.log(x)[x > 0].sum(), [0, 1], [0, 1], [0, -1]),
        (lambda x: np.log(x)[[1, 1]], [0, 1], [0, 2], [0, -2]),
        (lambda x: np.sqrt(x)[1:], [0, 1], [0, 0.5], [0, -0.25]),
        (lambda x: np.sqrt(np.maximum(x, 0)), [-1, 1], [0, 0.5], [0, -0.25]),
        (lambda x: np.where(x.sum() > 0, np.log(x).sum(), (x**2).sum()), [-3, 0], [-6, 0], [2, 2]),
        (lambda x: np.sqrt(np.maximum(x[0] ** 2 * np.array([0, 4]), 0)), [1], [2], [0]),
        (lambda x: np.logaddexp(np.logaddexp(x[0] - np.inf, x[1] - np.inf), x[1]), [1, 2], [0, 1], [0, 0]),
        (
            lambda x: np.logaddexp.reduce(np.logaddexp.reduce(x[:, None] + [0, -np.inf])),
            [0, 0],
            [0.5] * 2,
            [0, 0],
        ),
        # Smooth, though their parts are not
        (lambda x: np.logaddexp(0, x), [0, 800, -800], [0.5, 1, 0], [0.25, 0, 0]),
        (lambda x: scipy.special.expit(x), [0, 800, -800], [0.25, 0, 0], [0, 0, 0]),
        (lambda x: scipy.special.log_expit(x), [0, -800], [0.5, 1], [-0.25, 0]),
        (lambda x: scipy.special.xlogy(x, np.e), [0, 1], [1, 1], [0, 0]),
        (lambda x: np.linalg.norm(x) ** 2, [0, 0], [0, 0], [2, 2]),
        (lambda x: abs(x) ** 2, [0, -1], [0, -2], [2, 2]),
        (lambda x: x ** np.arange(3.0), [0, 0, 0], [0, 1, 0], [0, 0, 2]),
        (lambda x: np.array([0, 1.0]) ** x, [2, 2], [0, 0], [0, 0]),
        (lambda x: x.prod(), [0, 2, 3], [6, 0, 0], [5, 3, 2]),
    ],
)
def test_no_nan_and_no_lost_curvature(loss, point, gradient, curvature):
    total, x = (lambda x: loss(x).sum()), np.array(point, float)
    assert_allclose(mf.grad(total)(x), gradient, atol=1e-14)
    assert_allclose(mf.hvp(total)(x, np.ones_like(x)), curvature, atol=1e-14)


def test_a_guard_reaches_through_sums():
    def directions(X):
        lengths = np.sqrt((X**4).sum(1, keepdims=True))
        return np.where(lengths > 0, X / lengths, 0).sum()

    assert_allclose(mf.grad(directions)(np.array([[0.0, 0], [1, 0]])), [[0, 0], [-1, 1]])


def test_rows_with_missing_values_that_no_branch_takes_do_not_spoil_a_product():
    def loss(w, X, y, is_known):
        return np.where(is_known, (X @ w - y) ** 2, 0).sum()

    X, y, w = np.array([[1, 2], [NAN, 1], [3, np.inf], [0, 1]]), np.array([3, 1, 1, 0.0]), np.ones(2)
    is_known = np.isfinite(X).all(1)
    known = X[is_known]
    assert_allclose(mf.grad(loss)(w, X, y, is_known), 2 * known.T @ (known @ w - y[is_known]))
    assert_allclose(mf.hvp(loss)(w, w, X, y, is_known), 2 * known.T @ known @ w)


def zeroed(residuals):
    residuals[1] = 0
    return residuals


@pytest.mark.parametrize(
    "known",
    [lambda r: r[np.array([True, False, True])], lambda r: r[[0, 2]], lambda r: r[::2], zeroed],
    ids=["mask", "indices", "slice", "overwritten"],
)
def test_nor_do_rows_that_are_left_out_in_other_ways(known):
    X, w = np.array([[1, 2], [NAN, 1], [3, 1]]), np.array([0.5, -1])

    def loss(w, X, known):
        return (known(np.tanh(X @ np.outer(w, w)) @ w) ** 2).sum()

    assert_allclose(mf.grad(loss)(w, X, known), mf.grad(loss)(w, X[::2], np.positive))
    assert_allclose(mf.hvp(loss)(w, w, X, known), mf.hvp(loss)(w, w, X[::2], np.positive))


def test_nan_in_the_branch_that_is_taken_stays():
    assert np.isnan(
        mf.grad(lambda x: np.where(x < 0, np.sqrt(x), 0).sum())(np.array([-1.0, 1]))
    ).tolist() == [1, 0]
    X = np.array([[NAN, 1], [1, 1]])
    assert np.isnan(mf.grad(lambda w, X: np.where(X[:, 1] > 0, X @ w, 0).sum())(np.ones(2), X)[0])


@pytest.mark.parametrize(
    ("loss", "point", "gradient"),
    [
        (lambda x: abs(x).sum(), [0, -2], [0, -1]),
        (lambda x: np.maximum(x, 0).sum(), [0, 1, -1], [0.5, 1, 0]),
        (lambda x: np.clip(x, 0, 1).sum(), [0, 0.5, 1, 2], [0.5, 1, 0.5, 0]),
        (lambda x: np.fmax(x[0], x[1]), [1, 1], [1, 0]),
        (lambda x: x.max(), [2, 1, 2, 2, 2], [0.25, 0, 0.25, 0.25, 0.25]),
        (lambda x: np.maximum.accumulate(x).sum(), [1, 0, 1], [2, 0, 1]),
        (lambda x: np.sort(x) @ np.arange(3), [5, 1, 5], [1, 0, 2]),
        (lambda x: np.linalg.norm(x), [0, 0], [0, 0]),
        (lambda x: x.std() + np.hypot(x[0] - 1, x[1] - 1), [1, 1], [0, 0]),
        (lambda x: np.sqrt(x).sum(), [0, 4], [np.inf, 0.25]),
        (lambda x: np.floor(x).sum() + np.sign(x).sum() + x.astype(int).sum(), [0, 1], [0, 0]),
        (lambda x: np.linalg.eigvalsh(np.diag(x)).sum(), [1, 1], [1, 1]),
    ],
)
def test_what_is_chosen_at_kinks_and_ties(loss, point, gradient):
    assert_allclose(mf.grad(loss)(np.array(point, float)), gradient)
