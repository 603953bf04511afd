import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN, KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

COVARIANCES = {"VVV": "full", "EEE": "tied", "VVI": "diag", "VII": "spherical"}


def inertia(X, centres):
    return cdist(X, centres, "sqeuclidean").min(axis=1).sum()


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_kmeans_is_as_tight_as_scikit_learns(lib, digits, storage):
    X = digits[0]
    centres, labels = lib.kmeans(storage(X), k=10, runs=5, seed=1)
    assert inertia(X, centres) < 1.005 * KMeans(10, n_init=5, random_state=0).fit(X).inertia_
    assert_array_equal(labels.ravel() - 1, cdist(X, centres).argmin(axis=1))
    assert_array_equal(lib.kmeansPredict(storage(X), centres), labels)


def test_kmeans_far_from_the_origin(lib, iris):
    X = iris[0]
    centres, labels = lib.kmeans(X + 1e8, k=3, seed=1)
    assert inertia(X, centres - 1e8) == pytest.approx(KMeans(3, n_init=10, random_state=0).fit(X).inertia_)
    assert_array_equal(lib.kmeansPredict(X + 1e8, centres), labels)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("k", [1, 3, 5, 12])
def test_kmeans_with_few_distinct_points(lib, k):
    X = np.repeat([[0.0, 1], [4, 1], [2, 7]], 4, axis=0)
    centres, _ = lib.kmeans(X, k=k, runs=2, seed=1)
    assert inertia(X, centres) == pytest.approx(128 if k == 1 else 0)


@pytest.mark.parametrize("model", COVARIANCES)
def test_gmm(lib, iris, model):
    X = iris[0]
    expected = GaussianMixture(3, covariance_type=COVARIANCES[model], tol=1e-11, max_iter=999, random_state=0)
    expected.fit(X)
    labels, chances, _, bic, mu, factors, weight = lib.gmm(X, 3, model, iter=999, tol=1e-11, seed=1)
    assert bic == pytest.approx(expected.bic(X))

    ours, theirs = mu[:, 0].argsort(), expected.means_[:, 0].argsort()
    assert_allclose(mu[ours], expected.means_[theirs], atol=1e-4)
    assert_allclose(weight[0, ours], expected.weights_[theirs], atol=1e-4)
    assert_allclose(chances[:, ours], expected.predict_proba(X)[:, theirs], atol=1e-3)
    wanted = expected.precisions_cholesky_
    if model != "EEE":
        wanted = wanted[theirs[ours.argsort()]]
    assert_allclose(factors.ravel(), wanted.ravel(), atol=1e-2)

    again = lib.gmmPredict(X[::7], weight, mu, factors, model)
    assert_array_equal(again[0], labels[::7])
    assert_allclose(again[1], chances[::7], atol=1e-9)


def test_gmm_from_a_random_start(lib, iris):
    X, y = iris
    labels, *_ = lib.gmm(X, 2, "VVI", init_params="random", seed=1)
    assert adjusted_rand_score(labels.ravel(), y.ravel() == 1) == 1


@pytest.mark.parametrize("eps, least", [(0.45, 5), (0.35, 3), (0.01, 1), (0.05, 9)])
def test_dbscan(lib, iris, eps, least):
    X = iris[0]
    expected = DBSCAN(eps, min_samples=least).fit(X)
    members, model = lib.dbscan(X, eps, least)
    members, core = members.ravel(), expected.core_sample_indices_
    assert_array_equal(members == 0, expected.labels_ == -1)
    assert adjusted_rand_score(members[core], expected.labels_[core]) == 1
    assert all(name == np.flatnonzero(members == name).max() + 1 for name in set(members) - {0})
    assert_array_equal(model, X[members > 0])


def test_dbscan_on_more_points_than_one_band(lib):
    X = np.random.default_rng(0).uniform(0, 10, (2500, 2))
    members, _ = lib.dbscan(X, 0.2, 1)
    assert adjusted_rand_score(members.ravel(), DBSCAN(0.2, min_samples=1).fit_predict(X)) == 1


@pytest.mark.parametrize("shift", [0, 1e7])
def test_dist(lib, wine, shift):
    X = wine[0] + shift
    assert_allclose(lib.dist(X), cdist(X, X), rtol=1e-9)
