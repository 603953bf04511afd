import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.svm import LinearSVC

import matfuse as mf


@pytest.mark.parametrize("icpt", [0, 1, 2])
def test_logistic_regression_of_two_classes(lib, cancer, icpt):
    X, y = cancer
    units = X.std(axis=0, ddof=1) if icpt == 2 else 1
    expected = LogisticRegression(C=0.5, fit_intercept=icpt > 0, solver="newton-cholesky", tol=1e-12)
    expected.fit(X / units, y.ravel() == 1)
    B = lib.multiLogReg(X, y, icpt=icpt, reg=2, tol=1e-11, maxii=0, verbose=False)
    assert_allclose(B[:30, 0], expected.coef_[0] / units, rtol=1e-5)
    chances, _, accuracy = lib.multiLogRegPredict(X, B, y)
    assert_allclose(chances[:, ::-1], expected.predict_proba(X / units), atol=1e-7)
    assert accuracy == pytest.approx(100 * expected.score(X / units, y.ravel() == 1))


def test_multinomial_regression_with_zero_as_the_baseline(lib):
    data = sm.datasets.anes96.load()
    X, y = np.asarray(data.exog, float), np.asarray(data.endog, float)[:, None]
    expected = sm.MNLogit(y.ravel(), np.column_stack([X, np.ones(len(X))])).fit(disp=False)
    B = lib.multiLogReg(X, y, reg=0, tol=1e-9, verbose=False)
    assert_allclose(B, expected.params, atol=1e-6)
    _, labels, accuracy = lib.multiLogRegPredict(X, B, y)
    assert_array_equal(labels.ravel() % 7, expected.predict(expected.model.exog).argmax(axis=1))
    assert accuracy == pytest.approx(100 * np.mean(labels % 7 == y))
    assert np.isnan(lib.multiLogRegPredict(X, B)[2])


@pytest.mark.filterwarnings("error::UserWarning")
def test_multinomial_regression_on_sparse_digits(lib, digits):
    X, y = digits
    B = lib.multiLogReg(sparse.csr_array(X[::2]), y[::2], verbose=False)
    expected = LogisticRegression(max_iter=1000).fit(X[::2] / 16, y[::2, 0]).score(X[1::2] / 16, y[1::2, 0])
    assert lib.multiLogRegPredict(X[1::2], B, y[1::2])[2] / 100 > expected - 0.02


def svm(intercept):
    return LinearSVC(C=1 / (2 * 3), fit_intercept=intercept, dual=False, tol=1e-12, max_iter=10_000)


@pytest.mark.parametrize("intercept", [False, True])
def test_l2svm(lib, cancer, intercept):
    X, y = stats.zscore(cancer[0]), cancer[1]
    expected = svm(intercept).fit(X, y.ravel())
    options = {"intercept": intercept, "reg": 3, "epsilon": 1e-16, "maxIterations": 1000}
    for labels in [y, 2 * y - 3]:
        w = lib.l2svm(X, labels, **options)
        assert_allclose(w[:30, 0], expected.coef_[0], atol=1e-5)
    scores, labels = lib.l2svmPredict(X, w)
    assert_allclose(scores.ravel(), expected.decision_function(X), atol=1e-4)
    assert_array_equal(labels.ravel() + 1, expected.predict(X))


@pytest.mark.parametrize("empty_columns", [0, 300])
def test_l2svm_shares_its_intercept_with_a_constant_feature(lib, iris, empty_columns):
    X, y = np.column_stack([iris[0], np.full(150, 2), np.zeros((150, empty_columns))]), iris[1] == 2
    expected = svm(True).fit(X, y.ravel())
    w = lib.l2svm(X, y, intercept=True, reg=3, epsilon=1e-16, maxIterations=1000)
    assert_allclose(w.ravel(), [*expected.coef_[0], *expected.intercept_], atol=1e-5)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_msvm(lib, iris, storage):
    X, y = iris
    expected = svm(True).fit(X, y.ravel())
    W = lib.msvm(storage(X), y, intercept=True, reg=3, epsilon=1e-16, maxIterations=1000)
    assert_allclose(W, np.vstack([expected.coef_.T, expected.intercept_]), atol=1e-5)
    assert_array_equal(lib.msvmPredict(X, W)[1].ravel(), expected.predict(X))


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("parts", [1, 4], ids=["few classes", "many"])
def test_naive_bayes(lib, digits, storage, parts):
    X, y = digits
    y = y + 10 * (np.arange(len(y)) % parts)[:, None]
    expected = MultinomialNB(alpha=0.5).fit(X, y.ravel())
    prior, conditionals = lib.naiveBayes(storage(X), y, laplace=0.5, verbose=False)
    assert_allclose(np.log(conditionals), expected.feature_log_prob_)
    scores, labels = lib.naiveBayesPredict(storage(X), prior, conditionals)
    assert_allclose(scores, expected.predict_joint_log_proba(X))
    assert_array_equal(labels.ravel(), expected.predict(X))


def test_naive_bayes_without_smoothing_rules_classes_out(lib):
    X = np.array([[2.0, 0], [1, 3]])
    model = lib.naiveBayes(X, np.array([[1.0], [2]]), laplace=0, verbose=False)
    scores, _ = lib.naiveBayesPredict(np.eye(2), *model)
    assert_allclose(np.exp(scores), [[1 / 2, 1 / 8], [0, 3 / 8]])


def test_a_class_zero_comes_last_with_one_warning():
    script = "B = multiLogReg(X=X, Y=y, verbose=FALSE); [P, labels, accuracy] = multiLogRegPredict(X, B, y)"
    X, y = np.arange(8.0), np.array([0, 0, 0, 1, 0, 1, 1, 1])
    with pytest.warns(UserWarning, match="labels of 0 or less become the last class") as caught:
        as_given, from_one = (mf.run(script, {"X": X, "y": y + shift}, "P")["P"] for shift in (0, 1))
    assert len(caught) == 1
    assert_allclose(as_given[:, ::-1], from_one, rtol=1e-5)
    assert from_one[0, 0] > 0.5
