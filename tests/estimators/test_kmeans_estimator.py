import numpy as np
import pytest
from estimator_checks import assert_passes_checks, larger_than_memory
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster, datasets
from sklearn.exceptions import ConvergenceWarning

from matfuse.sklearn import KMeans

WINE, DIGITS = datasets.load_wine().data, datasets.load_digits().data
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(WINE))


def test_checks():
    assert_passes_checks(KMeans(2))


@pytest.mark.parametrize(
    "storage, w, settings",
    [
        (np.asarray, None, {}),
        (sparse.csr_array, WEIGHTS, {"tol": 0}),
        (np.asarray, None, {"tol": 0.5}),
        (np.asarray, WEIGHTS, {"max_iter": 2}),
    ],
)
def test_from_given_centres_it_takes_scikit_learns_steps(storage, w, settings):
    X = storage(WINE)
    ours, theirs = (kind(5, init=WINE[:5], **settings).fit(X, None, w) for kind in (KMeans, cluster.KMeans))
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    assert_array_equal(ours.labels_, theirs.labels_, strict=True)
    assert_array_equal(ours.predict(X), theirs.predict(X), strict=True)
    assert_allclose(ours.transform(X), theirs.transform(X))
    assert (ours.n_iter_, ours.inertia_) == (theirs.n_iter_, pytest.approx(theirs.inertia_))
    assert ours.score(X, sample_weight=WEIGHTS) == pytest.approx(theirs.score(X, sample_weight=WEIGHTS))


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_inertia_is_within_the_spread_of_scikit_learns_seeds(init):
    ours, theirs = (
        [kind(10, init=init, n_init=1, random_state=seed).fit(DIGITS).inertia_ for seed in range(5)]
        for kind in (KMeans, cluster.KMeans)
    )
    assert len(set(ours)) > 1 and np.median(ours) <= max(theirs)


def test_the_best_of_n_init_runs_wins(capsys):
    model = KMeans(6, n_init=4, verbose=1, random_state=0).fit(WINE)
    printed = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert len(printed) == 4 and model.inertia_ == pytest.approx(min(printed)) != max(printed)


def test_a_function_gives_the_starts():
    starts = [WINE[:3], WINE[50:53]]
    model = KMeans(3, init=lambda X, k, random_state: starts.pop(), n_init=2, max_iter=1).fit(WINE)
    each = [cluster.KMeans(3, init=WINE[at : at + 3], max_iter=1).fit(WINE).inertia_ for at in (0, 50)]
    assert model.inertia_ == pytest.approx(min(each))


def test_the_sample_of_many_rows_keeps_small_distant_clusters():
    X = np.random.default_rng(0).standard_normal((30_000, 2))
    X[:2] += 3000
    X[2:4] -= 3000
    assert sorted(np.bincount(KMeans(3, random_state=0).fit(X).labels_)) == [2, 2, 29_996]


def test_tight_clusters_far_from_the_origin_keep_their_inertia():
    rng = np.random.default_rng(0)
    X = 1e6 + np.repeat(rng.normal(0, 1e4, (3, 2)), 20, axis=0) + rng.normal(0, 1e-3, (60, 2))
    model = KMeans(3, random_state=0).fit(X)
    assert model.inertia_ == pytest.approx(20 * X.reshape(3, 20, 2).var(axis=1).sum())


def test_equal_starts_part_and_the_first_of_equally_near_centres_is_predicted():
    model = KMeans(2, init=[[0.0], [0.0]]).fit([[-1.0], [-1.0], [1.0], [1.0]])
    assert model.inertia_ == 0 and model.predict([[0.0]]) == 0


def test_a_row_midway_is_shared_during_the_fit():
    model = KMeans(2, init=[[-1.0], [1.0]], max_iter=1).fit([[-1.0], [0.0], [1.0]])
    assert_allclose(model.cluster_centers_, [[-2 / 3], [2 / 3]])


def test_a_centre_with_no_rows_moves_to_the_worst_served():
    model = KMeans(2, init=[[0.0], [99.0]]).fit([[0.0], [1.0], [5.0], [-50.0]], sample_weight=[1, 1, 1, 0])
    assert_allclose(model.cluster_centers_, [[0.5], [5]])


def test_too_few_distinct_rows_warn():
    with pytest.warns(ConvergenceWarning, match="only 2 distinct clusters"):
        assert KMeans(3, random_state=0).fit(np.repeat(np.eye(2), 3, axis=0)).inertia_ == 0


def test_larger_than_memory():
    X = datasets.make_blobs(6000, 20, centers=2, random_state=0)[0]
    with larger_than_memory(X) as spread:
        model = KMeans(2, random_state=0).fit(spread)
    assert model.inertia_ == pytest.approx(cluster.KMeans(2, random_state=0).fit(X).inertia_)
    assert_array_equal(model.labels_, cdist(X, model.cluster_centers_).argmin(axis=1))
