"""Naive Bayes, and a search over a grid."""

from functools import cache

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import MultinomialNB

from fits.exact import SOME, error, exact_race, features, random
from matfuse import lib, load

WORDS, WORDS_IN_A_ROW, CLASSES = 5000, 40, 10
PENALTIES = np.logspace(-2, 5, 8)
SEARCH = """
squaredError = function(Matrix[Double] X, Matrix[Double] y, Matrix[Double] B) return (Matrix[Double] loss) {
  loss = as.matrix(mean((y - X %*% B) ^ 2))
}
search = function(Matrix[Double] X, Matrix[Double] y, Matrix[Double] penalties) return (Matrix[Double] B) {
  [B, best] = gridSearch(X=X, y=y, train="lm", predict="squaredError", params=list("reg"),
    paramValues=list(penalties), cv=TRUE, cvk=5, verbose=FALSE)
}
"""


def documents(rows):
    """Counts of words. A row has one word from each run of the vocabulary."""
    run = WORDS // WORDS_IN_A_ROW
    words = random().integers(0, run, (rows, WORDS_IN_A_ROW), np.int32)
    words += np.arange(0, WORDS, run, np.int32)
    counts = random(1).integers(1, 4, words.size, np.int8).astype(float)
    starts = np.arange(0, words.size + 1, WORDS_IN_A_ROW, np.int32)
    X = sparse.csr_array((counts, words.ravel(), starts), (rows, WORDS))
    return X, random(2).integers(1, CLASSES + 1, rows)


def conditionals_error(found, X, y):
    counts = (y == 1) @ X + 1
    return error(np.log(found[0]), np.log(counts / counts.sum()))


def with_model(rows):
    X, y = documents(rows)
    fit = MultinomialNB().fit(X[:10_000], y[:10_000])
    return X, fit, np.exp(fit.class_log_prior_), np.exp(fit.feature_log_prob_)


def wrong_labels(found, X, fit, prior, conditionals):
    right = (X[SOME].toarray() @ np.log(conditionals).T + np.log(prior)).argmax(1) + 1
    return np.mean(found[SOME] != right)


def regression(rows):
    (X,) = features(20)(rows)
    return X, X @ random(3).normal(0, 0.01, 20) + random(4).standard_normal(rows)


@cache
def searching():
    return load(SEARCH).search


def their_search(X, y):
    search = GridSearchCV(Ridge(fit_intercept=False), {"alpha": PENALTIES}, scoring="neg_mean_squared_error")
    return search.fit(X, y).best_estimator_.coef_


def search_error(found, X, y):
    folds = list(zip(np.split(X, 5), np.split(y, 5)))
    grams, moments = np.array([A.T @ A for A, _ in folds]), np.array([A.T @ b for A, b in folds])

    def fitted(penalty, kept):
        return np.linalg.solve(grams[kept].sum(0) + penalty * np.eye(20), moments[kept].sum(0))

    def held_out_error(penalty):
        fits = [fitted(penalty, np.arange(5) != fold) for fold in range(5)]
        return sum(b @ gram @ b - 2 * b @ moment for b, gram, moment in zip(fits, grams, moments))

    return error(found.ravel(), fitted(min(PENALTIES, key=held_out_error), slice(None)))


RACES = [
    exact_race(
        "naiveBayes",
        "5,000 words, 40 in a row, 10 classes",
        3_000_000,
        documents,
        lambda X, y: lib.naiveBayes(X, y, verbose=False)[1],
        lambda X, y: np.exp(MultinomialNB().fit(X, y).feature_log_prob_),
        conditionals_error,
    ),
    exact_race(
        "naiveBayesPredict",
        "the same",
        3_000_000,
        with_model,
        lambda X, fit, *model: lib.naiveBayesPredict(X, *model)[1][:, 0],
        lambda X, fit, *model: fit.predict(X),
        wrong_labels,
    ),
    exact_race(
        "gridSearch",
        "8 penalties of `lm`, 5 folds, 20 columns",
        400_000,
        regression,
        lambda X, y: searching()(X, y, PENALTIES),
        their_search,
        search_error,
    ),
]
