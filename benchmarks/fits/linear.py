"""Linear models. The features are standardised and correlated, and half of them matter.

Each peer has the quickest of its solvers on this data, and its default tolerance.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn import linear_model, svm

import matfuse as mf
import matfuse.sklearn as ours
from fits import Race

FEATURES, FACTORS, CLASSES = 100, 5, 5
SPARSE_FEATURES, CELLS_IN_A_ROW = 5_000, 40
LASSO_ALPHA = 0.01


def features(rows: int, rng: np.random.Generator, columns: int = FEATURES) -> Any:
    loadings = rng.standard_normal((FACTORS, columns)) / 2
    X = rng.standard_normal((rows, columns))
    for part in np.array_split(X, 1 + rows // 2000):
        part += rng.standard_normal((len(part), FACTORS)) @ loadings
        part /= np.sqrt(1 + np.sum(loadings**2, axis=0))
    return X


def scored(rows: int, columns: int = 1) -> tuple[Any, Any, np.random.Generator]:
    rng = np.random.default_rng(0)
    X = features(rows, rng)
    return X, X @ (rng.standard_normal((FEATURES, columns)) * (rng.random((FEATURES, 1)) < 0.5)) / 4, rng


def numbers(rows: int) -> tuple[Any, Any]:
    X, scores, rng = scored(rows)
    return X, scores[:, 0] + rng.standard_normal(rows)


def counts(rows: int) -> tuple[Any, Any]:
    X, scores, rng = scored(rows)
    return X, rng.poisson(np.exp(scores[:, 0] / 3)).astype(float)


def classes(k: int, rows: int) -> tuple[Any, Any]:
    X, scores, rng = scored(rows, k)
    return X, 1.0 + np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)


def words(rows: int) -> tuple[Any, Any]:
    """Counts of words, of which some are far commoner than others."""
    rng = np.random.default_rng(0)
    chosen = (SPARSE_FEATURES * rng.random(rows * CELLS_IN_A_ROW) ** 3).astype(np.int32)
    starts = np.arange(0, len(chosen) + 1, CELLS_IN_A_ROW, dtype=np.int32)
    X = sparse.csr_array((np.ones(len(chosen)), chosen, starts), shape=(rows, SPARSE_FEATURES))
    X.sum_duplicates()
    return X, X @ rng.standard_normal(SPARSE_FEATURES) + rng.standard_normal(rows)


def matrix_of(model: Any) -> Any:
    """An estimator's coefficients as the library holds them, with the intercepts last."""
    if not hasattr(model, "coef_"):
        return model
    slopes = np.atleast_2d(model.coef_).T
    return np.vstack([slopes, np.broadcast_to(model.intercept_, slopes.shape[1])])


def scores_of(model: Any, X: Any) -> tuple[Any, Any]:
    """The linear predictors, and the slopes."""
    B = matrix_of(model)
    return X @ B[: X.shape[1]] + B[X.shape[1] :].sum(axis=0), B[: X.shape[1]]


def squares(model: Any, X: Any, y: Any, l2: float = 1, l1: float = 0) -> float:
    fitted, slopes = scores_of(model, X)
    return np.sum((y - fitted[:, 0]) ** 2) + l2 * np.sum(slopes**2) + 2 * len(y) * l1 * np.abs(slopes).sum()


def deviance(model: Any, X: Any, y: Any) -> float:
    scores, slopes = scores_of(model, X)
    return 2 * np.sum(special.kl_div(y, np.exp(scores[:, 0]))) + np.sum(slopes**2)


def log_loss(model: Any, X: Any, y: Any) -> float:
    scores, slopes = scores_of(model, X)
    if scores.shape[1] < y.max():  # the library's baseline is the last class, and scikit-learn's the first
        scores = np.insert(scores, 0 if hasattr(model, "coef_") else scores.shape[1], 0, axis=1)
    return (
        np.sum(slopes**2) / 2
        - special.log_softmax(scores, axis=1)[np.arange(len(y)), y.astype(int) - 1].sum()
    )


def hinge_loss(model: Any, X: Any, y: Any) -> float:
    scores, _ = scores_of(model, X)
    sides = 2 * (y[:, None] == np.unique(y)[-scores.shape[1] :]) - 1
    return np.sum(np.maximum(1 - sides * scores, 0) ** 2) + np.sum(matrix_of(model) ** 2) / 2


def fitting(kind: Any, **settings: Any) -> Any:
    return lambda X, y: kind(**settings).fit(X, y)


def calling(name: str, **settings: Any) -> Any:
    return lambda X, y: getattr(mf.lib, name)(X, y, verbose=False, **settings)


def poisson(kind: Any, **settings: Any) -> Any:
    return lambda X, y: kind(alpha=1 / len(y), **settings).fit(X, y)


ridge = fitting(linear_model.Ridge)
sparse_ridge = fitting(linear_model.Ridge, solver="sparse_cg")
least_squares = partial(squares, l2=0)
lasso_loss = partial(squares, l2=0, l1=LASSO_ALPHA)
logistic, their_poisson = fitting(linear_model.LogisticRegression), poisson(linear_model.PoissonRegressor)
machine = fitting(svm.LinearSVC, dual=False)
two, several = partial(classes, 2), partial(classes, CLASSES)
MACHINE = {"intercept": True, "reg": 0.5, "epsilon": 1e-7}
DENSE, WORDS = f"{FEATURES} features", f"{SPARSE_FEATURES:,} sparse features"
TWO, SEVERAL = f"{DENSE}, 2 classes", f"{DENSE}, {CLASSES} classes"

FITS = [
    Race(
        "LinearRegression",
        DENSE,
        600_000,
        numbers,
        fitting(ours.LinearRegression),
        fitting(linear_model.LinearRegression),
        least_squares,
    ),
    Race("Ridge", DENSE, 2_000_000, numbers, fitting(ours.Ridge), ridge, squares),
    Race(
        "Lasso",
        DENSE,
        1_500_000,
        numbers,
        fitting(ours.Lasso, alpha=LASSO_ALPHA),
        fitting(linear_model.Lasso, alpha=LASSO_ALPHA, precompute=True),
        lasso_loss,
    ),
    Race(
        "LogisticRegression", SEVERAL, 500_000, several, fitting(ours.LogisticRegression), logistic, log_loss
    ),
    Race(
        "PoissonRegressor", DENSE, 1_500_000, counts, poisson(ours.PoissonRegressor), their_poisson, deviance
    ),
    Race("LinearSVC", TWO, 400_000, two, fitting(ours.LinearSVC), machine, hinge_loss),
    Race("lm", DENSE, 2_000_000, numbers, calling("lm", icpt=1, reg=1.0), ridge, squares),
    Race("lmDS", DENSE, 2_000_000, numbers, calling("lmDS", icpt=1, reg=1.0), ridge, squares),
    Race("lmCG", WORDS, 500_000, words, calling("lmCG", icpt=1, reg=1.0, tol=1e-5), sparse_ridge, squares),
    Race(
        "lasso",
        DENSE,
        1_500_000,
        numbers,
        lambda X, y: mf.lib.lasso(X, y, tau=LASSO_ALPHA * len(y), verbose=False),
        fitting(linear_model.Lasso, alpha=LASSO_ALPHA, precompute=True, fit_intercept=False),
        lasso_loss,
    ),
    Race(
        "glm",
        f"{DENSE}, Poisson",
        1_500_000,
        counts,
        calling("glm", vpow=1.0, icpt=1, reg=1.0),
        their_poisson,
        deviance,
    ),
    Race("multiLogReg", TWO, 1_500_000, two, calling("multiLogReg", icpt=1, tol=1e-4), logistic, log_loss),
    Race("l2svm", TWO, 400_000, two, calling("l2svm", **MACHINE), machine, hinge_loss),
    Race("msvm", SEVERAL, 150_000, several, calling("msvm", **MACHINE), machine, hinge_loss),
]


def with_model(data: Any, fit: Any, rows: int) -> tuple[Any, Any, Any]:
    """Rows to predict, a model that scikit-learn has fitted, and its coefficients."""
    X, y = data(rows)
    model = fit(X[:2000], y[:2000])
    return X, model, matrix_of(model)


def error_from(method: Any) -> Any:
    return lambda result, X, model, B: np.abs(result.ravel() - method(X, model, B).ravel()).max()


def predicting(name: str, about: str, data: Any, fit: Any, call: Any, method: str = "predict") -> Race:
    def theirs(X: Any, model: Any, B: Any) -> Any:
        return getattr(model, method)(X)

    return Race(
        name,
        about,
        3_000_000,
        partial(with_model, data, fit),
        lambda X, model, B: call(X, B),
        theirs,
        error_from(theirs),
        allowance=1e-9,
        unit=1,
    )


PREDICTIONS = [
    predicting("lmPredict", DENSE, numbers, ridge, lambda X, B: mf.lib.lmPredict(X, B, icpt=1)),
    predicting(
        "glmPredict",
        f"{DENSE}, Poisson",
        counts,
        their_poisson,
        lambda X, B: mf.lib.glmPredict(X, B, intercept=True, vpow=1.0),
    ),
    predicting(
        "multiLogRegPredict",
        SEVERAL,
        several,
        logistic,
        lambda X, B: mf.lib.multiLogRegPredict(X, B[:, :-1] - B[:, -1:])[0],
        "predict_proba",
    ),
    predicting(
        "l2svmPredict", TWO, two, machine, lambda X, B: mf.lib.l2svmPredict(X, B)[0], "decision_function"
    ),
    predicting("msvmPredict", SEVERAL, several, machine, lambda X, B: mf.lib.msvmPredict(X, B)[1]),
]

RACES = FITS + PREDICTIONS
