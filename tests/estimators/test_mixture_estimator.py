import numpy as np
import pytest
from estimator_checks import assert_passes_checks, larger_than_memory
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets, mixture
from sklearn.exceptions import ConvergenceWarning

from matfuse.sklearn import GaussianMixture

IRIS = datasets.load_iris().data
SKEWED = np.eye(4) + 0.3
PRECISIONS = {"full": [SKEWED] * 3, "tied": SKEWED, "diag": np.full((3, 4), 2.0), "spherical": [1.0, 2, 3]}
FITTED = ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_", "lower_bounds_"]
FITTED += ["lower_bound_", "n_iter_", "converged_"]


def started(kind, covariance_type="full", **settings):
    start = {"weights_init": [0.2, 0.3, 0.5], "means_init": IRIS[::50]}
    start["precisions_init"] = np.array(PRECISIONS[covariance_type])
    return kind(3, covariance_type=covariance_type, **start | settings)


def assert_same_fit(ours, theirs):
    for name in FITTED:
        assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-6, 1e-9, err_msg=name, strict=True)


def test_checks():
    reason = "it takes any estimator of sparse rows with predict_proba for a classifier, and reads its tags"
    assert_passes_checks(
        GaussianMixture(),
        dict.fromkeys(["check_estimator_sparse_array", "check_estimator_sparse_matrix"], reason),
    )


@pytest.mark.parametrize("covariance_type", PRECISIONS)
def test_from_a_given_start_it_takes_scikit_learns_steps(covariance_type):
    ours, theirs = (
        started(kind, covariance_type, tol=1e-4, reg_covar=0.01, random_state=0).fit(IRIS)
        for kind in (GaussianMixture, mixture.GaussianMixture)
    )
    assert_same_fit(ours, theirs)
    for method in ("predict", "predict_proba", "score_samples", "score", "bic", "aic"):
        assert_allclose(getattr(ours, method)(IRIS), getattr(theirs, method)(IRIS), atol=1e-9, strict=True)
    assert_allclose(ours.sample(5)[0], theirs.sample(5)[0], atol=1e-6)


@pytest.mark.parametrize("covariance_type", PRECISIONS)
def test_weights_of_sparse_rows_are_repeats(covariance_type):
    w = np.random.default_rng(0).integers(0, 4, len(IRIS))
    ours = started(GaussianMixture, covariance_type).fit(sparse.csr_array(IRIS), sample_weight=w)
    theirs = started(mixture.GaussianMixture, covariance_type).fit(IRIS.repeat(w, axis=0))
    assert_same_fit(ours, theirs)
    assert ours.score(IRIS, sample_weight=w) == pytest.approx(theirs.score(IRIS.repeat(w, axis=0)))


@pytest.mark.parametrize("init", ["kmeans", "k-means++", "random", "random_from_data"])
def test_likelihood_is_within_the_spread_of_scikit_learns_seeds(init):
    ours, theirs = (
        [kind(3, init_params=init, random_state=seed).fit(IRIS).score(IRIS) for seed in range(5)]
        for kind in (GaussianMixture, mixture.GaussianMixture)
    )
    assert np.median(ours) >= min(theirs) - 1e-3


def test_more_components_than_share_one_pass():
    start = {"means_init": IRIS[::8], "weights_init": np.full(19, 1 / 19), "precisions_init": [SKEWED] * 19}
    ours, theirs = (
        kind(19, reg_covar=0.01, tol=0.1, **start).fit(IRIS)
        for kind in (GaussianMixture, mixture.GaussianMixture)
    )
    assert_same_fit(ours, theirs)


def test_each_kind_of_start():
    def start(init):
        return GaussianMixture(3, init_params=init, max_iter=0, random_state=0).fit(IRIS).means_

    for init in ("k-means++", "random_from_data"):
        assert all(np.isclose(IRIS, mean).all(axis=1).any() for mean in start(init))
    assert_allclose(start("random"), [IRIS.mean(axis=0)] * 3, atol=0.3)
    assert_allclose(min(map(tuple, start("kmeans"))), IRIS[:50].mean(axis=0))


def test_more_runs_find_a_likelier_mixture():
    one, several = (GaussianMixture(6, n_init=runs, random_state=0).fit(IRIS) for runs in (1, 5))
    assert several.lower_bound_ > one.lower_bound_


def test_a_warm_start_goes_on_from_the_last_fit():
    ours, theirs = (
        started(kind, max_iter=2, warm_start=True) for kind in (GaussianMixture, mixture.GaussianMixture)
    )
    for model in (ours, theirs):
        with pytest.warns(ConvergenceWarning):
            model.fit(IRIS).fit(IRIS)
    assert_same_fit(ours, theirs)
    with pytest.raises(ValueError, match="warm_start needs"):
        ours.set_params(n_components=2).fit(IRIS)


def test_verbose_prints_at_its_interval(capsys):
    model = started(GaussianMixture, verbose=1, verbose_interval=2).fit(IRIS)
    printed = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert_allclose(printed, model.lower_bounds_[1::2])


@pytest.mark.parametrize("covariance_type", PRECISIONS)
def test_far_from_the_origin(covariance_type):
    near = started(GaussianMixture, covariance_type).fit(IRIS)
    far = started(GaussianMixture, covariance_type, means_init=IRIS[::50] + 1e8).fit(IRIS + 1e8)
    assert_allclose(far.score_samples(IRIS + 1e8), near.score_samples(IRIS), atol=1e-5)


@pytest.mark.parametrize(
    "name, value",
    [
        ("weights_init", [0.5, 0.5, 0.5]),
        ("means_init", IRIS[:2]),
        ("precisions_init", -np.array([SKEWED] * 3)),
    ],
)
def test_a_bad_start_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        GaussianMixture(3, **{name: value}).fit(IRIS)


def test_larger_than_memory():
    X = datasets.make_blobs(6000, 20, centers=2, random_state=0)[0]
    with larger_than_memory(X) as spread:
        model = GaussianMixture(2, random_state=0).fit(spread)
    here = GaussianMixture(2, random_state=0).fit(X)
    assert_same_fit(model, here)
    assert_array_equal(np.bincount(here.predict(X)), [3000, 3000])
