import numpy as np
import pytest
from estimator_checks import assert_passes_checks, larger_than_memory
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import cluster, datasets

from matfuse.sklearn import DBSCAN

RNG = np.random.default_rng(0)
DIGITS = datasets.load_digits().data[:900]
CASES = {
    "iris, where many pairs are just eps apart": (datasets.load_iris().data, 0.5, 5),
    "digits": (DIGITS, 21, 5),
    "sparse digits": (sparse.csr_array(DIGITS * (DIGITS > 13)), 28, 4),
    "a line": (RNG.normal(size=(3000, 1)), 0.004, 6),
    "a plane, with shared borders": (RNG.random((4000, 2)), 0.02, 6),
    "far from the origin": (RNG.random((2000, 3)) + 1e8, 0.07, 4),
    "large neighbourhoods": (RNG.normal(size=(2500, 2)), 0.8, 600),
    "repeated points": (RNG.integers(0, 4, (2000, 2)) ** 2, 1, 130),
    "every point a core": (RNG.random((500, 2)), 0.03, 1),
    "only noise": (RNG.random((100, 4)), 1e-3, 2),
    "one point": (np.ones((1, 2)), 1, 1),
}


def assert_agrees(model, X, weights=None):
    expected = cluster.DBSCAN(**model.get_params()).fit(X, sample_weight=weights)
    assert_array_equal(model.labels_, expected.labels_, strict=True)
    assert_array_equal(model.core_sample_indices_, expected.core_sample_indices_, strict=True)
    assert (model.components_.shape, model.components_.dtype) == (expected.components_.shape, X.dtype)


def test_estimator_checks():
    assert_passes_checks(DBSCAN())


@pytest.mark.parametrize(("X", "eps", "least"), CASES.values(), ids=CASES)
def test_the_labels_are_scikit_learns(X, eps, least):
    assert_agrees(DBSCAN(eps, min_samples=least).fit(X), X)


def test_weights():
    X, weights = RNG.random((1500, 2)), RNG.integers(0, 9, 1500) / 2
    assert_agrees(DBSCAN(0.025, min_samples=9, n_jobs=1).fit(X, sample_weight=weights), X, weights)


def test_a_dask_array_larger_than_memory():
    X = np.repeat(RNG.random((25_000, 2)) * [500, 1], 7, axis=1)
    with larger_than_memory(X) as vast:
        model = DBSCAN(0.45).fit(vast)
    assert model.labels_.max() > 5
    assert_agrees(model, X)


@pytest.mark.parametrize("held", [np.asarray, sparse.csr_array])
def test_many_columns_with_groups_too_far_apart_for_products(held):
    X = RNG.normal(size=(450, 20)) / 10
    X[150:300, 0] += 1e7
    X[300:] -= 1e9
    expected = cluster.DBSCAN(0.45, algorithm="ball_tree").fit(X)  # which takes differences
    model = DBSCAN(0.45).fit(held(X))
    assert 100 < len(expected.core_sample_indices_) < 350
    assert_array_equal(model.core_sample_indices_, expected.core_sample_indices_)
    assert_array_equal(model.labels_, expected.labels_)


def test_a_radius_whose_square_overflows():
    assert DBSCAN(1e200).fit_predict(RNG.normal(size=(9, 2))).tolist() == [0] * 9
