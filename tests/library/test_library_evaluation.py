import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats
from sklearn import metrics
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

import matfuse as mf

SQUARED_ERROR = """
loss = function(Matrix[Double] X, Matrix[Double] y, Matrix[Double] B) return (Matrix[Double] error) {
  error = mse(X=lmPredict(X=X, B=B), Y=y)
}
"""


def searched(call, X, y):
    script = f"{SQUARED_ERROR}\n[B, opt] = {call}\nbest = as.matrix(opt)"
    results = mf.run(script, inputs={"X": X, "y": y}, outputs=["B", "best"])
    return results["B"].ravel(), results["best"].ravel().tolist()


@pytest.mark.parametrize("verbose", [False, True])
def test_grid_search_by_cross_validation(diabetes, verbose, capsys):
    X, y = diabetes[0][:60], diabetes[1][:60]
    grid = {"fit_intercept": [False, True], "alpha": [0.001, 3, 100, 1e5]}
    expected = GridSearchCV(Ridge(), grid, cv=4, scoring="neg_mean_squared_error").fit(X, y.ravel())
    B, best = searched(
        f"""gridSearch(X=X, y=y, train="lm", predict="loss", numB=11, params=list("icpt", "reg"),
          paramValues=list(seq(0, 1), matrix("0.001 3 100 1e5", 4, 1)), cv=TRUE, cvk=4,
          verbose={str(verbose).upper()})""",
        X,
        y,
    )
    shown = [float(line.split()[2]) for line in capsys.readouterr().out.splitlines() if line]
    assert_allclose(sorted(shown), sorted(-expected.cv_results_["mean_test_score"]) * verbose, rtol=1e-6)
    assert best == [expected.best_params_["fit_intercept"], expected.best_params_["alpha"]]
    assert_allclose(B, [*expected.best_estimator_.coef_, expected.best_estimator_.intercept_], rtol=1e-6)


def test_grid_search_flattens_and_pads_a_model_of_several_columns(lib, iris):
    X, y = iris
    B, best = searched(
        """gridSearch(X=X, y=y, train="msvm", predict="mistakes", numB=16, params=list("reg"),
          paramValues=list(matrix("1e5 0.1", 2, 1)), trainArgs=list(X=X, Y=y, reg=1),
          dataArgs=list("X", "Y"), cv=TRUE, cvk=10, verbose=FALSE)
        mistakes = function(Matrix[Double] X, Matrix[Double] y, Matrix[Double] W) return (Double count) {
          [scores, labels] = msvmPredict(X, W)
          count = sum(labels != y)
        }""",
        X,
        y,
    )
    assert best == [0.1]
    assert_allclose(B, [*lib.msvm(X, y, reg=0.1).T.ravel(), 0, 0, 0, 0])


def test_confusion_matrix(lib, digits):
    y = digits[1]
    predicted = np.where(digits[0][:, 20:21] > 12, 11, y)
    counts, shares = lib.confusionMatrix(predicted, y)
    assert_array_equal(counts.T, metrics.confusion_matrix(y, predicted))
    assert_allclose(shares.T, metrics.confusion_matrix(y, predicted, normalize="true"))


def test_auc_with_ties_and_f1(lib, cancer):
    X, y = cancer
    scores = -np.round(X[:, :1])
    assert lib.auc(2 * y - 3, scores) == pytest.approx(metrics.roc_auc_score(y, scores))
    assert lib.auc(y - 1, 0 * scores) == 0.5
    predicted = 1.0 + (scores > -14)
    assert lib.f1Score(predicted, y) == pytest.approx(metrics.f1_score(y, predicted, pos_label=1))


@pytest.mark.parametrize(
    "name, measure, power",
    [
        ("mae", metrics.mean_absolute_error, 1),
        ("mse", metrics.mean_squared_error, 2),
        ("rmse", metrics.root_mean_squared_error, 1),
    ],
)
def test_errors(lib, iris, name, measure, power):
    X, Y = iris[0][:, :2], iris[0][:, 2:]
    error, quantiles = getattr(lib, name)(X, Y, np.array([[0.25], [0.5]]))
    assert_allclose(error, [[measure(X.ravel(), Y.ravel())]])
    assert_allclose(quantiles, [np.quantile(abs(X - Y) ** power, [0.25, 0.5], method="inverted_cdf")])
    assert getattr(lib, name)(X, Y)[1].size == 0


@pytest.mark.parametrize("prepare", [np.asarray, sparse.csr_array, lambda X: X + 1e9])
def test_correlation(lib, digits, prepare):
    X = digits[0][:, :20]
    with np.errstate(invalid="ignore"):
        expected = np.corrcoef(X.T)
    assert_allclose(lib.cor(prepare(X)), expected, atol=1e-12)


def test_univar(lib, wine):
    x, y = wine[0][:176, 0], np.array([1, 4, 2, 4, 1, 6, 2, 3] * 22)
    n, sd = len(x), x.std(ddof=1)
    numeric = [x.min(), x.max(), np.ptp(x), x.mean(), sd**2, sd, stats.sem(x), sd / x.mean()]
    numeric += [stats.moment(x, 3) / sd**3, stats.moment(x, 4) / sd**4 - 3]
    numeric += [np.sqrt(6 * n * (n - 1) / ((n - 2) * (n + 1) * (n + 3)))]
    numeric += [np.sqrt(24 * n * (n - 1) ** 2 / ((n - 3) * (n - 2) * (n + 3) * (n + 5)))]
    numeric += [np.median(x), stats.trim_mean(x, 0.25), 0, 0, 0]
    categorical = [0] * 14 + [6, 4, 3]
    statistics = lib.univar(np.column_stack([x, y, y]), np.array([[1.0, 2, 3]]))
    assert_allclose(statistics.T, [numeric, categorical, categorical])


def test_activations_do_not_overflow(lib):
    S = np.array([[1, 2, -800], [1000, 999, -np.inf], [-1000, -1001, 0.5]])
    assert_allclose(lib.sigmoid(S), special.expit(S))
    assert_allclose(lib.softmax(S), special.softmax(S, axis=1))


@pytest.mark.parametrize("margin, axis", [("rows", 1), ("row", 1), ("cols", 0), ("col", 0), ("none", None)])
def test_log_sum_exp(lib, margin, axis):
    S = np.array([[1000, 999, -np.inf], [-np.inf] * 3, [-1000, -1001, -np.inf]])
    assert_allclose(lib.logSumExp(S, margin), special.logsumexp(S, axis=axis, keepdims=True))
