"""A Gram matrix that a loop keeps loses no more digits than its data does."""

import pickle
from unittest import mock

import numpy as np
import precise
import pytest

from matfuse.ops.library.linalg.grams import APPLY_GRAM, GRAM, Gram
from matfuse.values import as_dense, as_sparse

ROWS, SIDE = 9000, 20


def graded(random, condition):
    return np.linalg.qr(random.normal(size=(ROWS, SIDE)))[0] @ precise.general(random, SIDE, condition)


def one_hot(random, _):
    groups = np.eye(8)[random.integers(8, size=ROWS)]
    return np.hstack([groups, np.ones((ROWS, 1)), np.zeros((ROWS, 1)), random.normal(size=(ROWS, SIDE - 10))])


def large_mean(random, condition):
    return (random.normal(size=(ROWS, SIDE)) + condition) * precise.scales(random, SIDE, 1e6).T


def applied(X, w, P, keeps_images=True):
    """Ours, and the plain product."""
    dense = as_dense(X)
    G = dense.T @ (dense if w is None else w * dense)
    gram = pickle.loads(pickle.dumps(GRAM.reference(G, X, w, keeps_images)))
    return APPLY_GRAM.reference(gram, P), G @ P


def weakest(X):
    """The direction that the data shrinks most."""
    lengths = np.linalg.norm(X, axis=0)
    used = lengths > 0
    p = np.full((SIDE, 1), 0.5, X.dtype)
    p[used, 0] = np.linalg.svd(X[:, used] / lengths[used], full_matrices=False)[2][-1] / lengths[used]
    return p


@pytest.mark.parametrize("keeps_images", [False, True])
@pytest.mark.parametrize("storage", [as_dense, as_sparse])
@pytest.mark.parametrize("least_weight", [None, 1, -1])
@pytest.mark.parametrize("condition", [1e4, 1e6])
@pytest.mark.parametrize("make", [graded, large_mean])
def test_the_direction_that_the_data_shrinks_most_keeps_its_digits(
    make, condition, least_weight, storage, keeps_images
):
    random = np.random.default_rng(0)
    X, w = make(random, condition), least_weight and random.uniform(least_weight, 2, (ROWS, 1))
    lengths = np.linalg.norm(X, axis=0)
    _, sizes, directions = np.linalg.svd(X / lengths, full_matrices=False)
    p, long, weights = weakest(X), X.astype(np.longdouble), 1 if w is None else w

    def error(q):
        """As a solver meets it: in the norm of the inverse."""
        gap = (q - long.T @ (weights * (long @ p)))[:, 0].astype(float) / lengths
        return np.linalg.norm(directions @ gap / sizes)

    ours, through_gram = map(error, applied(storage(X), w, p, keeps_images))
    assert ours <= 100 * error(X.T @ (weights * (X @ p))) < through_gram


@pytest.mark.parametrize(("make", "weak"), [(graded, 0), (one_hot, 1), (large_mean, SIDE - 1)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_only_the_weak_directions_go_through_the_data_and_only_once(make, weak, dtype):
    random = np.random.default_rng(0)
    X = make(random, 1e3 if weak else 10).astype(dtype)
    gram, strong = GRAM(G := X.T @ X, X, None, True), (X[:1] / G.diagonal().clip(1e-30)).T
    with mock.patch.object(Gram, "_through_data", autospec=True, side_effect=Gram._through_data) as through:
        assert (APPLY_GRAM(gram, strong) == G @ strong).all() and not through.called
        for P in (np.hstack([weakest(X) + strong * tiny, strong]) for tiny in (1e-5, 1e-6)):
            ours = APPLY_GRAM.reference(gram, P + (P == 0) * dtype(1e-30))
            assert (
                ours.dtype == dtype and precise.error_of(ours[:, 1:], G @ strong) < 1e3 * np.finfo(dtype).eps
            )
    assert sum(call.args[1].shape[1] for call in through.call_args_list) == weak


def test_a_column_of_zeros_takes_nothing_from_its_cell_and_gives_nothing():
    X = one_hot(np.random.default_rng(0), None)
    p = weakest(X) + 1e-6 / 3
    plain = X.T @ (X @ p)
    p[9] = 1e100
    ours, _ = applied(X, None, p)
    assert ours[9] == 0 and precise.error_of(ours, plain) < 1e-9


@pytest.mark.parametrize("cell", [np.nan, np.inf])
def test_data_that_is_not_finite_spoils_the_product(cell):
    X = graded(np.random.default_rng(0), 10)
    X[5, 5] = cell
    with np.errstate(all="ignore"):
        assert not np.isfinite(applied(X, None, np.full((SIDE, 1), 0.5))[0]).any()


@pytest.mark.parametrize("scale", [1e-200, 1e-158, 1e160])
def test_data_whose_squares_are_out_of_range_is_multiplied_as_written(scale):
    X, p = graded(np.random.default_rng(0), 10) * scale, np.full((SIDE, 1), 0.3 / scale)
    with np.errstate(all="ignore"):
        assert precise.error_of(applied(X, None, p)[0], X.T @ (X @ p)) < 1e-14
