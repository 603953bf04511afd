import numpy as np
import pytest
import statsmodels.api as sm
from estimator_checks import assert_passes_checks, larger_than_memory
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn import datasets, linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures

from matfuse.sklearn import Lasso, LinearRegression, PoissonRegressor, Ridge

ALL = [LinearRegression, Ridge, Lasso, PoissonRegressor]
X, y = datasets.load_diabetes(return_X_y=True, scaled=False)
Z = (X - X.mean(axis=0)) / X.std(axis=0)
WEIGHTS = np.random.default_rng(0).exponential(size=len(y)) * (np.arange(len(y)) % 7 > 0)
HOT = OneHotEncoder().fit_transform(X[:, :5].round())  # 442 x 288, sparse, with dependent columns
LONGLEY = sm.datasets.longley.load()
REAL = {
    "unscaled": (X, y),
    "longley": (np.asarray(LONGLEY.exog), np.asarray(LONGLEY.endog)),
    "collinear": (PolynomialFeatures().fit_transform(X), y),
    "wide": (PolynomialFeatures().fit_transform(Z)[:40], y[:40]),
    "sparse": (HOT, y),
}
# What takes scikit-learn to the very minimum.
EXACT = {
    "Lasso": {"tol": 1e-13, "max_iter": 10**6},
    "PoissonRegressor": {"tol": 1e-11, "solver": "newton-cholesky"},
}

pytestmark = pytest.mark.usefixtures("interpreted_while_loops")


def namesake(model, **changes):
    return getattr(linear_model, type(model).__name__)(**model.get_params() | changes)


def objective(model, X, y):
    fitted, alpha, b = model.predict(X), getattr(model, "alpha", 0), model.coef_
    if isinstance(model, linear_model.PoissonRegressor):
        return np.mean(special.xlogy(y, y / fitted) - y + fitted) + alpha / 2 * b @ b
    if isinstance(model, linear_model.Lasso):
        return np.mean((y - fitted) ** 2) / 2 + alpha * abs(b).sum()
    return np.sum((y - fitted) ** 2) + alpha * b @ b


def assert_agrees(model, X, y, sample_weight=None, rtol=1e-6):
    expected = namesake(model, **EXACT.get(type(model).__name__, {})).fit(X, y, sample_weight)
    model.fit(X, y, sample_weight)
    for name in [name for name in vars(expected) if name.endswith("_")]:
        ours, theirs = getattr(model, name), getattr(expected, name)
        if theirs is None:
            continue
        assert (np.shape(ours), np.asarray(ours).dtype) == (np.shape(theirs), np.asarray(theirs).dtype), name
        if name not in ("n_iter_", "dual_gap_", "solver_"):
            assert_allclose(ours, theirs, rtol=0, atol=rtol * np.max(np.abs(theirs)), err_msg=name)


@pytest.mark.parametrize("kind", ALL)
def test_estimator_checks(kind):
    assert_passes_checks(kind())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("data", REAL)
@pytest.mark.parametrize("kind", ALL)
def test_the_objective_is_no_worse(kind, data):
    ours, theirs = (objective(model.fit(*REAL[data]), *REAL[data]) for model in (kind(), namesake(kind())))
    assert ours <= theirs * (1 + 1e-6) + 1e-15


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["even", "weighted"])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    "model", [LinearRegression(), Ridge(30), Lasso(2), PoissonRegressor(alpha=3, tol=1e-10)], ids=str
)
def test_fitted_attributes(model, fit_intercept, weights):
    assert_agrees(clone(model).set_params(fit_intercept=fit_intercept), X / 50, y, weights)


@pytest.mark.parametrize("targets", [1, 2])
@pytest.mark.parametrize("kind", [LinearRegression, Ridge, Lasso])
def test_columns_of_targets(kind, targets):
    assert_agrees(kind(), Z, np.column_stack([y, np.sqrt(y)])[:, :targets])


def test_a_ridge_for_each_target():
    assert_agrees(Ridge(np.array([1.0, 500])), Z, np.column_stack([y, y]))
    with pytest.raises(ValueError, match="alpha has 2 values, but y has 1"):
        Ridge(np.array([1.0, 2])).fit(Z, y)


@pytest.mark.parametrize("kind", ALL)
def test_single_precision(kind):
    single, double = kind().fit(Z.astype(np.float32), y), kind().fit(Z, y)
    assert single.coef_.dtype == single.intercept_.dtype == np.float32
    assert_allclose(single.predict(Z), double.predict(Z), rtol=1e-4)


@pytest.mark.parametrize("columns", [slice(50), slice(None)], ids=["solved", "iterated"])
@pytest.mark.parametrize("kind", ALL)
def test_sparse_gives_the_dense_model(kind, columns):
    S, model = sparse.csc_array(HOT[:, columns]), kind(tol=1e-9)
    dense = clone(model).fit(S.toarray(), y, WEIGHTS)
    assert_allclose(
        model.fit(S, y, WEIGHTS).predict(S)[WEIGHTS > 0], dense.predict(S)[WEIGHTS > 0], rtol=1e-6
    )
    if kind is not Lasso:  # whose coefficients are not unique here
        assert_allclose(model.coef_, dense.coef_, atol=1e-5)


@pytest.mark.parametrize("kind", ALL)
def test_an_array_larger_than_memory(kind):
    with larger_than_memory(Z) as big:
        model = kind().fit(big, y, WEIGHTS)
    assert_allclose(model.coef_, kind().fit(Z, y, WEIGHTS).coef_, rtol=1e-7)


@pytest.mark.parametrize("rows", [slice(30), slice(None)], ids=["wide", "tall"])
@pytest.mark.parametrize("model", [LinearRegression(), Ridge(1e-3)], ids=str)
def test_dependent_features_get_the_shortest_coefficients(model, rows):
    repeated = np.column_stack([Z, 3 * Z, Z[:, ::-1] + Z, np.full((len(y), 5), 0.1)])
    assert_agrees(model, repeated[rows], y[rows], WEIGHTS[rows] + 0.1)


@pytest.mark.parametrize("shape", [(200, 12), (12, 200)], ids=["tall", "wide"])
def test_a_condition_number_of_1e10_keeps_its_digits(shape):
    rng = np.random.default_rng(0)
    U, V = (np.linalg.qr(rng.standard_normal((size, 12)))[0] for size in shape)
    singular, b = np.logspace(0, -10, 12), V.sum(axis=1)
    A = U * singular @ V.T
    model = LinearRegression(fit_intercept=False, tol=1e-12).fit(A, A @ b)
    assert_allclose(model.singular_, singular, rtol=1e-4)
    assert_allclose(model.coef_, b, atol=1e-5)
    model.set_params(tol=1e-5).fit(A, A @ b)
    assert model.rank_ == namesake(model).fit(A, A @ b).rank_


@pytest.mark.parametrize("kind", [LinearRegression, Ridge, Lasso])
def test_a_feature_far_from_the_origin(kind):
    near = np.column_stack([X, X[:, 0]])
    assert_allclose(kind().fit(near + 1e9 * (near[0] == 59), y).predict(near + 1e9 * (near[0] == 59)),
                    kind().fit(near, y).predict(near), rtol=1e-6)  # fmt: skip


@pytest.mark.parametrize("model", [Ridge(0), Lasso(0), PoissonRegressor(alpha=0)], ids=str)
def test_without_a_penalty_the_units_of_features_do_not_matter(model):
    rescaled = Z * np.logspace(-9, 9, 10)
    assert_allclose(clone(model).fit(rescaled, y).predict(rescaled), model.fit(Z, y).predict(Z), rtol=1e-7)


@pytest.mark.parametrize("kind", ALL)
def test_a_feature_that_varies_only_in_rows_of_almost_no_weight(kind):
    counts = X[:, 1] == 1
    both = np.column_stack([Z, 1.1 * counts, 0.7 * counts])
    model, expected = kind().fit(both, y, np.where(counts, 1, 1e-18)), kind().fit(both[counts], y[counts])
    assert_allclose(model.predict(both[counts]), expected.predict(both[counts]), rtol=1e-4)


def test_positive():
    assert_agrees(LinearRegression(positive=True), X, y, WEIGHTS)
    assert_agrees(Lasso(positive=True), X, y, WEIGHTS)
    stacked = np.vstack([Z, np.sqrt(50) * np.eye(10)]), np.pad(y, (0, 10))
    expected = linear_model.LinearRegression(positive=True, fit_intercept=False).fit(*stacked).coef_
    assert_allclose(Ridge(50, positive=True, fit_intercept=False).fit(Z, y).coef_, expected, rtol=1e-8)
    assert expected.min() == 0


def test_a_lasso_with_more_features_in_use_than_a_working_set_holds():
    S = sparse.random_array((3000, 1500), density=0.01, format="csr", random_state=0)
    target = S @ np.random.default_rng(0).standard_normal(1500)
    model = Lasso(1e-4, tol=1e-7)
    assert_agrees(model, S, target, rtol=1e-5)
    assert np.count_nonzero(model.coef_) > 1024


def test_the_duality_gap_bounds_what_is_left():
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        early = Lasso(0.05, max_iter=1).fit(HOT, y)
    loose, best = Lasso(0.05, tol=90).fit(HOT, y), Lasso(0.05).fit(HOT, y)
    assert 0 < objective(early, HOT, y) - objective(best, HOT, y) <= early.dual_gap_
    assert best.dual_gap_ <= 1e-6 * objective(best, HOT, y) < loose.dual_gap_


@pytest.mark.parametrize("kind", [Ridge, PoissonRegressor])
def test_tol_and_max_iter_end_a_fit_early(kind):
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        early = kind(max_iter=1).fit(HOT, y)
    least = objective(kind().fit(HOT, y), HOT, y) * (1 + 1e-6)
    assert objective(early, HOT, y) > least < objective(kind(tol=50).fit(HOT, y), HOT, y)


@pytest.mark.parametrize("kind", [Lasso, PoissonRegressor])
def test_warm_start(kind):
    model = kind(warm_start=True, tol=1e-6).fit(Z, y)
    cold, coefficients = model.n_iter_, model.coef_
    assert model.fit(Z, y).n_iter_ < cold
    assert_allclose(model.coef_, coefficients, atol=1e-5)
    assert_allclose(
        model.set_params(alpha=9).fit(Z, y).coef_, kind(alpha=9, tol=1e-6).fit(Z, y).coef_, atol=1e-5
    )
    with pytest.raises(ValueError, match="warm_start needs coef_ of shape"):
        model.fit(Z[:, :3], y)


def test_verbose(capsys):
    model = PoissonRegressor(verbose=1).fit(Z, y)
    assert len(capsys.readouterr().out.splitlines()) == model.n_iter_


@pytest.mark.parametrize("kind", [LinearRegression, Ridge, Lasso])
def test_x_is_never_overwritten(kind):
    given = X.copy()
    kind(copy_X=False).fit(given, y, WEIGHTS + 1)
    assert_array_equal(given, X)


def test_refusals():
    with pytest.raises(ValueError, match="a count cannot be negative"):
        PoissonRegressor().fit(Z, y - 100)
    with pytest.raises(NotImplementedError, match="no path"):
        Lasso.path(Z, y)


@pytest.mark.parametrize("factor", [1e3, 1e5])
def test_a_warm_start_whose_means_are_huge_or_overflow_gives_the_cold_fit(factor):
    model = PoissonRegressor(alpha=0, warm_start=True).fit(Z, y).fit(Z * factor, y)
    expected = linear_model.PoissonRegressor(alpha=0, **EXACT["PoissonRegressor"]).fit(Z, y)
    assert_allclose(model.predict(Z * factor), expected.predict(Z), rtol=1e-3)


def test_huge_counts_without_an_intercept():
    ones = np.column_stack([Z, np.ones(len(y))])
    model = PoissonRegressor(alpha=0, fit_intercept=False).fit(ones, y * 1e10)
    expected = linear_model.PoissonRegressor(alpha=0, **EXACT["PoissonRegressor"]).fit(Z, y)
    assert_allclose(model.predict(ones), expected.predict(Z) * 1e10, rtol=1e-3)
