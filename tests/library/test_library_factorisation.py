import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn.decomposition import NMF, PCA, TruncatedSVD


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("center", [False, True])
def test_pca(lib, wine, center, scale, storage):
    X = wine[0]
    mean = X.mean(axis=0) * center
    units = np.sqrt(((X - mean) ** 2).sum(axis=0) / (len(X) - 1)) if scale else 1
    expected = PCA(3) if center else TruncatedSVD(3, algorithm="arpack")
    scores = expected.fit_transform(X / units)

    Z, V, centring, factors = lib.pca(storage(X), K=3, center=center, scale=scale)
    assert_allclose(V, expected.components_.T, atol=1e-8)
    assert_allclose(Z, scores, atol=1e-6)
    assert (centring.size, factors.size) == (13 * center, 13 * scale)
    assert_allclose(lib.pcaTransform(X[:5], V, centring, factors), scores[:5], atol=1e-6)
    assert_allclose(lib.pcaInverse(Z, V, centring, factors), expected.inverse_transform(scores) * units)


def test_pca_of_constant_columns_and_only_components(lib, digits):
    X = digits[0]
    Z, V, *_ = lib.pca(X, K=4, onlyComponents=True)
    assert Z.size == 0
    assert_allclose(V, PCA(4).fit(X / np.where(X.std(axis=0), X.std(axis=0), 1)).components_.T, atol=1e-8)


@pytest.mark.parametrize("scale", [False, True])
def test_pca_of_more_columns_than_a_covariance_matrix_allows(lib, scale):
    X = sparse.random_array((150, 4500), density=0.05, format="csr", random_state=0)
    deviations = X.toarray().std(axis=0, ddof=1)
    units = np.where(deviations, deviations, 1) if scale else 1
    expected = PCA(2, svd_solver="full").fit_transform(X.toarray() / units)
    assert_allclose(lib.pca(X, scale=scale)[0], expected, atol=1e-3)


@pytest.mark.parametrize("shift", [0, 1e9], ids=["by iteration", "too far out for that"])
def test_pca_of_a_few_components_of_many_columns_keeps_its_digits(lib, shift):
    rng = np.random.default_rng(0)
    X = np.round(rng.normal(0, 9, (200, 2)) @ rng.standard_normal((2, 300)) + rng.normal(0, 9, (200, 300)))
    expected = PCA(2, svd_solver="full").fit(X / X.std(axis=0))
    assert_allclose(lib.pca(X + shift)[1], expected.components_.T, atol=1e-11)


@pytest.mark.parametrize("solver", ["als", "alsCG", "alsDS"])
def test_als_on_a_full_matrix_shrinks_its_singular_values(lib, iris, solver):
    X = iris[0]
    left, values, right = np.linalg.svd(X, full_matrices=False)
    U, V = getattr(lib, solver)(X, rank=2, reg=5, maxi=150, check=True, thr=1e-13, verbose=False)
    assert_allclose(U @ V, left[:, :2] * (values[:2] - 5) @ right[:2], atol=1e-4)


@pytest.mark.parametrize("solver, options", [("alsCG", {"regType": "wL2"}), ("alsCG", {}), ("alsDS", {})])
def test_als_reaches_a_stationary_point(lib, digits, solver, options):
    X = digits[0][:80] / 16
    seen = X != 0
    reg = 0.1 if options else 1
    U, V = getattr(lib, solver)(
        sparse.csr_array(X), rank=2, reg=reg, maxi=300, check=True, thr=1e-11, verbose=False, **options
    )
    rows, columns = (seen.sum(axis=1)[:, None], seen.sum(axis=0)) if options else (1, 1)
    error = seen * (U @ V - X)
    assert_allclose(error @ V.T, -reg * rows * U, atol=1e-3)
    assert_allclose(U.T @ error, -reg * columns * V, atol=1e-3)
    assert np.linalg.norm(error) < 0.6 * np.linalg.norm(X)


@pytest.mark.parametrize("solver", ["alsCG", "alsDS"])
def test_als_without_a_penalty_on_rows_with_too_few_ratings(lib, solver):
    X = np.array([[5.0, 0, 0, 0], [0, 0, 0, 0], [1, 2, 0, 0], [0, 3, 4, 0]])
    U, V = getattr(lib, solver)(X, rank=3, reg=0, verbose=False)
    assert_allclose((X != 0) * (U @ V), X, atol=1e-6)
    assert not U[1].any() and not V[:, 3].any()
    assert np.abs(U @ V).max() < 100


def test_als_predict(lib, iris):
    L, R = iris[0][:6], iris[0][6:9].T
    rated = np.arange(18).reshape(6, 3) % 4
    assert_allclose(
        lib.alsPredict(np.array([[5.0], [2], [5]]), rated, L, R), (L @ R * (rated == 0))[[4, 1, 4]]
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "name, beta, loss",
    [("pnmf", 1, lambda X, P: special.kl_div(X, P).sum()), ("gnmf", 2, lambda X, P: ((X - P) ** 2).sum())],
)
def test_nmf_fits_as_well_as_scikit_learns(lib, digits, name, beta, loss, storage):
    X = digits[0][:400]
    expected = NMF(6, init="random", solver="mu", beta_loss=beta, max_iter=150, tol=0, random_state=0)
    product = expected.fit_transform(X) @ expected.components_
    W, H = getattr(lib, name)(storage(X), 6, maxi=150, seed=1)
    assert min(W.min(), H.min()) >= 0
    assert loss(X, W @ H + 1e-12) < 1.04 * loss(X, product + 1e-12)


def test_pnmf_prints_a_falling_divergence(lib, digits, capsys):
    X = digits[0][:100]
    W, H = lib.pnmf(X, 4, seed=1)
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert len(losses) == 10 and losses == sorted(losses, reverse=True)
    assert losses[-1] == pytest.approx(special.kl_div(X, W @ H).sum())
