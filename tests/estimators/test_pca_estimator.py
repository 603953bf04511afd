import numpy as np
import pytest
from estimator_checks import assert_passes_checks, larger_than_memory
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import datasets, decomposition

from matfuse.sklearn import PCA

WINE, DIGITS = datasets.load_wine().data, datasets.load_digits().data
FITTED = ["components_", "explained_variance_", "explained_variance_ratio_", "singular_values_", "mean_"]
FITTED += ["noise_variance_", "n_components_"]


def exact(X, *arguments, **settings):
    return decomposition.PCA(*arguments, svd_solver="full", **settings).fit(X)


def assert_same_fit(ours, theirs, atol=1e-8):
    for name in FITTED:
        tolerance = atol * (name in ("components_", "mean_"))
        assert_allclose(
            getattr(ours, name), getattr(theirs, name), 1e-7, tolerance, err_msg=name, strict=True
        )


def with_deviations(rows, columns, deviations):
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.standard_normal((columns, len(deviations))))[0]
    return rng.standard_normal((rows, len(deviations))) * deviations @ axes.T


def test_checks():
    assert_passes_checks(PCA(2))


@pytest.mark.parametrize(
    "storage, k, whiten",
    [
        (np.asarray, None, False),
        (sparse.csr_array, 3, True),
        (sparse.csc_array, 0.9999, False),
        (np.asarray, 0, True),
    ],
)
def test_agrees_with_scikit_learn(storage, k, whiten):
    ours, theirs = PCA(k, whiten=whiten), exact(WINE, k, whiten=whiten)
    scores = ours.fit_transform(storage(WINE))
    assert_same_fit(ours, theirs)
    assert_allclose(scores, theirs.transform(WINE), atol=1e-7, strict=True)
    assert_allclose(ours.transform(storage(WINE)), scores)
    assert ours.score(WINE) == pytest.approx(theirs.score(WINE))
    if k != 0:
        assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores))


@pytest.mark.parametrize("shape, k", [((200, 10), None), ((200, 10), 7), ((12, 30), 8)])
def test_small_variances_keep_their_digits(shape, k):
    X = with_deviations(*shape, 10.0 ** np.arange(4, -6, -1))
    ours, theirs = PCA(k).fit(X), exact(X, k)
    assert_allclose(ours.explained_variance_, theirs.explained_variance_, rtol=1e-5)
    assert_allclose(ours.components_, theirs.components_, atol=1e-5)
    assert_allclose(ours.noise_variance_, theirs.noise_variance_, rtol=1e-5)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_far_from_the_origin(storage):
    X = DIGITS[:200] + 1e9 * (np.arange(64) % 2)
    assert_allclose(PCA(5).fit(storage(X)).components_, exact(DIGITS[:200], 5).components_, atol=1e-8)


@pytest.mark.parametrize("rows, k", [(200, 5), (30, 5), (30, 18)], ids=["tall", "wide", "wide and most"])
def test_weights_are_repeats(rows, k):
    X, w = DIGITS[:rows], np.arange(rows) % 4
    ours, theirs = PCA(k).fit(sparse.csr_array(X), sample_weight=w), exact(X.repeat(w, axis=0), k)
    for name in FITTED[:5]:
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-8, err_msg=name)


@pytest.mark.parametrize("rows", [30, 300])
def test_components_with_no_variance_are_orthonormal_too(rows):
    model = PCA().fit(DIGITS[:rows])
    assert_allclose(model.components_ @ model.components_.T, np.eye(min(rows, 64)), atol=1e-12)
    assert_allclose(model.singular_values_, exact(DIGITS[:rows]).singular_values_, atol=1e-9)


@pytest.mark.parametrize("deviations", [1 / np.arange(1, 301), np.ones(300)], ids=["falling", "flat"])
def test_a_few_components_of_many_columns(deviations):
    X = with_deviations(320, 300, deviations) + 2
    assert_same_fit(PCA(3, random_state=0).fit(X), exact(X, 3), atol=1e-6)


def test_the_seed_of_the_iteration_decides_only_last_digits():
    X = with_deviations(320, 300, 1 / np.arange(1, 301))
    one, again, other = (PCA(3, random_state=seed).fit(X).components_ for seed in (0, 0, 1))
    assert np.abs(one - again).max() < 1e-14 < np.abs(one - other).max() < 1e-6


def test_a_sparse_matrix_too_wide_for_its_scatter():
    X = sparse.random_array((60, 100_000), density=0.002, format="csr", random_state=0)
    expected = decomposition.PCA(2, random_state=0).fit(X)
    assert_allclose(PCA(2).fit(X).components_, expected.components_, atol=1e-8)


@pytest.mark.parametrize(
    "settings", [{"n_components": "mle"}, {"n_components": 14}, {"svd_solver": "arpack"}]
)
def test_refusals(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        PCA(**settings).fit(WINE)


def test_weights_that_are_shares_are_refused():
    with pytest.raises(ValueError, match="sample_weight counts copies"):
        PCA().fit(WINE, sample_weight=np.full(len(WINE), 1.0001 / len(WINE)))


def test_larger_than_memory():
    X = np.tile(WINE, (60, 1))
    with larger_than_memory(X) as spread:
        model = PCA(3)
        scores = model.fit_transform(spread)
    assert_same_fit(model, exact(X, 3))
    assert_allclose(scores.compute(), exact(X, 3).transform(X), atol=1e-7)
