import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn.linear_model import Lasso, LogisticRegression, PoissonRegressor, Ridge

import matfuse as mf

families, links = sm.families, sm.families.links

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")


def with_ones(X):
    return np.column_stack([X, np.ones(len(X))])


def bundled(name):
    data = getattr(sm.datasets, name).load()
    y = np.asarray(data.endog, float)
    return np.asarray(data.exog, float), y.reshape(len(y), -1)


def printed_statistics(capsys):
    lines = [line.rsplit(",", 1) for line in capsys.readouterr().out.splitlines() if line[:1].isupper()]
    return {name: float(value) for name, value in lines}


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("icpt", [0, 1, 2])
@pytest.mark.parametrize("solver, options", [("lm", {}), ("lmDS", {}), ("lmCG", {"tol": 1e-12})])
def test_ridge_coefficients(lib, diabetes, solver, options, icpt, storage):
    X, y = diabetes
    units = X.std(axis=0, ddof=1) if icpt == 2 else 1
    expected = Ridge(alpha=30, fit_intercept=icpt > 0).fit(X / units, y.ravel())
    B = getattr(lib, solver)(storage(X), y, icpt=icpt, reg=30, verbose=False, **options)
    assert_allclose(B[:10, 0], expected.coef_ / units, rtol=1e-7)
    assert_allclose(lib.lmPredict(X, B, icpt=icpt).ravel(), expected.predict(X / units), rtol=1e-7)


def test_longley_keeps_its_digits(lib):
    X, y = bundled("longley")
    expected = sm.OLS(y, with_ones(X)).fit().params
    assert_allclose(lib.lmDS(X, y, icpt=1, reg=0, verbose=False).ravel(), expected, rtol=1e-7)


def test_a_feature_far_from_the_origin_keeps_its_digits(lib, diabetes):
    X, y = diabetes
    near = lib.lm(X, y, icpt=1, verbose=False)
    far = lib.lm(X + 1e9 * (np.arange(10) == 0), y, icpt=1, verbose=False)
    assert_allclose(far[:10], near[:10], rtol=1e-5)


@pytest.mark.parametrize("solver", ["lmDS", "lmCG"])
def test_repeated_and_constant_features(lib, diabetes, solver):
    X, y = diabetes
    wide = np.column_stack([X, X[:, 2], np.full(len(X), 0.1)])
    B = getattr(lib, solver)(wide, y, icpt=1, reg=0, verbose=False).ravel()
    assert_allclose(with_ones(wide) @ B, sm.OLS(y, with_ones(X)).fit().fittedvalues, rtol=1e-5)
    assert B[2] == pytest.approx(B[10])
    assert B[11] == pytest.approx(0, abs=1e-9)


def test_lm_on_more_features_than_the_direct_solver_takes(lib):
    X = sparse.random_array((300, 1500), density=0.02, format="csr", random_state=0)
    y = X @ np.ones((1500, 1))
    expected = Ridge(alpha=1).fit(X.toarray(), y.ravel())
    B = lib.lm(X, y, icpt=1, reg=1, tol=1e-10, verbose=False).ravel()
    assert_allclose(B, [*expected.coef_, expected.intercept_], atol=1e-7)


def test_lm_reports_r_squared(lib, diabetes, capsys):
    X, y = diabetes
    lib.lm(X, y, icpt=1)
    assert printed_statistics(capsys)["R2"] == pytest.approx(sm.OLS(y, with_ones(X)).fit().rsquared)


@pytest.mark.parametrize("history", [1, 5])
def test_lasso(lib, diabetes, history):
    X, y = diabetes[0] - diabetes[0].mean(axis=0), diabetes[1]
    expected = Lasso(alpha=5000 / len(X), fit_intercept=False, tol=1e-13, max_iter=100_000).fit(X, y).coef_
    w = lib.lasso(X, y, tau=5000, M=history, maxi=2000, verbose=False).ravel()
    assert_allclose(w, expected, rtol=1e-4)
    assert 0 < np.count_nonzero(w) < 10


@pytest.mark.parametrize("icpt", [0, 1, 2])
def test_steplm_chooses_as_a_search_by_aic_does(lib, diabetes, icpt):
    X, y = with_ones(diabetes[0]), diabetes[1]
    always = [10] if icpt else []
    chosen, least = [], np.inf
    while True:
        aic, best = min((sm.OLS(y, X[:, [*chosen, j, *always]]).fit().aic, j) for j in range(10))
        if aic >= least or best in chosen:
            break
        chosen, least = [*chosen, best], aic
    chosen += always
    B, S = lib.steplm(X[:, :10], y, icpt=icpt, verbose=False)
    assert (S - 1).tolist() == [chosen]
    assert_allclose(B[chosen, 0], sm.OLS(y, X[:, chosen]).fit().params, rtol=1e-6)
    assert np.count_nonzero(B) == len(chosen)


def test_steplm_when_no_feature_helps(lib):
    X, y = np.array([[1.0, -1, 1, -1]]).T, np.array([[2.0, 2, 4, 4]]).T
    B, S = lib.steplm(X, y, icpt=1, verbose=False)
    assert (B.tolist(), S.tolist()) == ([[0], [3]], [[0]])


MODELS = {
    "gaussian": ("scotland", {}, families.Gaussian()),
    "gaussian log": ("scotland", {"link": 1, "lpow": 0}, families.Gaussian(links.Log())),
    "gaussian inverse": ("scotland", {"link": 1, "lpow": -1}, families.Gaussian(links.InversePower())),
    "poisson": ("cpunish", {"vpow": 1}, families.Poisson()),
    "poisson sqrt": ("scotland", {"vpow": 1, "link": 1, "lpow": 0.5}, families.Poisson(links.Sqrt())),
    "poisson identity": ("scotland", {"vpow": 1, "link": 1, "lpow": 1}, families.Poisson(links.Identity())),
    "tweedie": ("cpunish", {"vpow": 1.5, "link": 1, "lpow": 0}, families.Tweedie(var_power=1.5)),
    "gamma": ("scotland", {"vpow": 2}, families.Gamma()),
    "gamma log": ("scotland", {"vpow": 2, "link": 1, "lpow": 0}, families.Gamma(links.Log())),
    "inverse gaussian": ("scotland", {"vpow": 3}, families.InverseGaussian()),
    "logit": ("spector", {"dfam": 2}, families.Binomial()),
    "probit": ("spector", {"dfam": 2, "link": 3}, families.Binomial(links.Probit())),
    "cloglog": ("spector", {"dfam": 2, "link": 4}, families.Binomial(links.CLogLog())),
    "cauchit": ("spector", {"dfam": 2, "link": 5}, families.Binomial(links.Cauchy())),
    "binomial counts": ("star98", {"dfam": 2}, families.Binomial()),
}


@pytest.mark.parametrize("data, options, family", MODELS.values(), ids=MODELS)
def test_glm_families(lib, data, options, family):
    X, Y = bundled(data)
    expected = sm.GLM(Y, with_ones(X), family).fit(tol=1e-13, maxiter=500)
    B = lib.glm(X, Y, icpt=1, tol=1e-14, verbose=False, **options)
    assert_allclose(B.ravel(), expected.params, rtol=1e-4)
    assert_allclose(lib.glmPredict(X, B, **options)[:, 0], expected.fittedvalues, rtol=1e-4)


@pytest.mark.parametrize("model", ["gamma", "poisson", "binomial counts"])
def test_glm_without_an_intercept_at_the_default_tolerance(lib, model):
    data, options, family = MODELS[model]
    X, Y = bundled(data)
    expected = sm.GLM(Y, X, family).fit()
    B = lib.glm(X, Y, verbose=False, **options)
    assert_allclose(lib.glmPredict(X, B, **options)[:, 0], expected.fittedvalues, rtol=1e-3)


def test_glm_penalty_on_standardised_features(lib, diabetes):
    X, y = diabetes
    Z = stats.zscore(X, ddof=1)
    expected = PoissonRegressor(alpha=5000 / len(X), solver="newton-cholesky", tol=1e-12).fit(Z, y.ravel())
    B = lib.glm(X, y, vpow=1, icpt=2, reg=5000, tol=1e-12, verbose=False)
    assert_allclose(B[:, 1], [*expected.coef_, expected.intercept_], rtol=1e-6)
    assert_allclose(with_ones(X) @ B[:, 0], with_ones(Z) @ B[:, 1])


def test_glm_labels_for_no(lib):
    X, y = bundled("spector")
    plain = lib.glm(X, y, dfam=2, icpt=1, verbose=False)
    assert_allclose(lib.glm(X, 2 * y - 1, dfam=2, yneg=-1, icpt=1, verbose=False), plain)
    assert_allclose(lib.glm(X, 2 - y, dfam=2, yneg=2, icpt=1, verbose=False), plain)


def test_glm_warns_of_separable_classes(lib, iris, recwarn):
    X, y = iris
    lib.glm(X, y == 1, dfam=2, icpt=1, reg=1, verbose=False)
    assert not recwarn
    with pytest.warns(UserWarning, match="X separates the classes"):
        lib.glm(X, y == 1, dfam=2, icpt=1, verbose=False)


def test_probit_means_far_into_the_tail(lib):
    eta = np.linspace(-30, 8, 381)[:, None]
    chances = lib.glmPredict(eta, np.ones((1, 1)), dfam=2, link=3)
    assert_allclose(chances[:, :1], stats.norm.cdf(eta), rtol=1e-11)


def test_glm_statistics(lib, capsys):
    X, y = bundled("cpunish")
    expected = sm.GLM(y, with_ones(X), families.Poisson()).fit()
    B = lib.glm(X, y, vpow=1, icpt=1, disp=2, tol=1e-12)
    fit = printed_statistics(capsys)
    assert fit["TERMINATION_CODE"] == 1
    assert fit["DEVIANCE_SCALED"] == pytest.approx(expected.deviance / 2)
    assert fit["DISPERSION_EST"] == pytest.approx(expected.pearson_chi2 / expected.df_resid)

    lib.glmPredict(X, B, ytest=y, vpow=1, disp=2)
    test = printed_statistics(capsys)
    assert test["PEARSON_X2,,TRUE"] == pytest.approx(expected.pearson_chi2 / 2)
    assert test["DEVIANCE_G2_PVAL,,FALSE"] == pytest.approx(stats.chi2.sf(expected.deviance, 10))
    assert test["R2,1,"] == pytest.approx(1 - np.sum(expected.resid_response**2) / (len(y) * y.var()))


def test_glm_predict_statistics_of_classes(lib, capsys):
    X, y = bundled("spector")
    expected = sm.GLM(y, with_ones(X), families.Binomial()).fit()
    lib.glmPredict(X, expected.params[:, None], ytest=y, dfam=2)
    test = printed_statistics(capsys)
    assert test["PEARSON_X2,,FALSE"] == pytest.approx(expected.pearson_chi2)
    assert test["DEVIANCE_G2_BY_DF,,FALSE"] == pytest.approx(expected.deviance / expected.df_resid)
    # The score equations of a logit make the log-likelihood equal its expectation.
    assert test["LOGLHOOD_Z,,FALSE"] == pytest.approx(0, abs=1e-6)


def test_glm_predict_multinomial(lib, iris):
    X, y = iris
    expected = LogisticRegression(max_iter=500).fit(X, y.ravel())
    B = np.vstack([expected.coef_.T, expected.intercept_])
    assert_allclose(lib.glmPredict(X, B[:, :2] - B[:, 2:], dfam=3), expected.predict_proba(X))


@pytest.mark.parametrize(
    ("name", "option"), [("lmPredict", {"icpt": 1}), ("glmPredict", {"intercept": True})]
)
def test_an_intercept_that_was_not_announced_is_warned_of(lib, name, option):
    predict, X, B = getattr(lib, name), np.eye(2), np.array([1.0, 2, 10])
    with pytest.warns(UserWarning, match="taken for an intercept") as caught:
        assert predict(X, B).ravel().tolist() == predict(X, B, **option).ravel().tolist() == [11, 12]
        assert predict(X, B[:2]).ravel().tolist() == [1, 2]
    assert len(caught) == 1
    with pytest.raises(mf.Stopped, match="B must be 4 x 1"):
        predict(np.eye(3), B, **option)
