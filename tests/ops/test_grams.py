"""A Gram matrix that is applied through its images loses no more digits than its data does."""

from unittest import mock

import numpy as np
import precise
import pytest

from matfuse.ops.library.linalg import grams
from matfuse.ops.library.linalg.grams import GRAM_COORDINATES, GRAM_IMAGES
from matfuse.values import as_dense, as_sparse

ROWS, SIDE = 9000, 20


def graded(random, condition):
    return np.linalg.qr(random.normal(size=(ROWS, SIDE)))[0] @ precise.general(random, SIDE, condition)


def one_hot(random, _):
    groups = np.eye(8)[random.integers(8, size=ROWS)]
    return np.hstack([groups, np.ones((ROWS, 1)), np.zeros((ROWS, 1)), random.normal(size=(ROWS, SIDE - 10))])


def large_mean(random, condition):
    return (random.normal(size=(ROWS, SIDE)) + condition) * precise.scales(random, SIDE, 1e6).T


def applied(X, w, P):
    dense = as_dense(X)
    G = dense.T @ (dense if w is None else w * dense)
    C = GRAM_COORDINATES.reference(G)
    return GRAM_IMAGES.reference(G, C, X, w) @ (C @ P), G @ P


@pytest.mark.parametrize("storage", [as_dense, as_sparse])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("condition", [1e4, 1e6])
@pytest.mark.parametrize("make", [graded, large_mean])
def test_the_direction_that_the_data_shrinks_most_keeps_its_digits(make, condition, is_weighted, storage):
    random = np.random.default_rng(0)
    X, w = make(random, condition), random.uniform(1, 2, (ROWS, 1)) if is_weighted else None
    lengths = np.linalg.norm(X, axis=0)
    _, sizes, directions = np.linalg.svd(X / lengths, full_matrices=False)
    p, long, weights = (directions[-1] / lengths)[:, None], X.astype(np.longdouble), 1 if w is None else w

    def error(q):
        """As a solver meets it: in the norm of the inverse."""
        gap = (q - long.T @ (weights * (long @ p)))[:, 0].astype(float) / lengths
        return np.linalg.norm(directions @ gap / sizes)

    ours, through_gram = map(error, applied(storage(X), w, p))
    assert ours <= 100 * error(X.T @ (weights * (X @ p))) < through_gram


@pytest.mark.parametrize(("make", "weak"), [(graded, 0), (one_hot, 1), (large_mean, SIDE - 1)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_only_the_weak_directions_go_through_the_data(make, weak, dtype):
    random = np.random.default_rng(0)
    X, P = make(random, 1e3 if weak else 10).astype(dtype), random.normal(size=(SIDE, 2)).astype(dtype)
    with mock.patch.object(grams, "_through", side_effect=grams._through) as through:
        ours, plain = applied(X, None, P)
    assert ours.dtype == dtype and precise.error_of(ours, plain) < 1000 * np.finfo(dtype).eps
    assert sum(call.args[2].shape[1] for call in through.call_args_list) == weak


def test_a_column_of_zeros_takes_nothing_from_its_cell_and_gives_nothing():
    X, p = one_hot(np.random.default_rng(0), None), np.ones((SIDE, 1))
    p[9] = 1e100
    ours, plain = applied(X, None, p)
    assert ours[9] == 0 and precise.error_of(ours, plain) < 1e-14


@pytest.mark.parametrize("cell", [np.nan, np.inf])
def test_data_that_is_not_finite_spoils_the_product(cell):
    X = graded(np.random.default_rng(0), 10)
    X[5, 5] = cell
    with np.errstate(all="ignore"):
        assert not np.isfinite(applied(X, None, np.ones((SIDE, 1)))[0]).any()
