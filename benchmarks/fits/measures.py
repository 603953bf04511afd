"""Measures of a model's quality, statistics, and the functions of `scipy.special`."""

import math

import numpy as np
from scipy import special, stats
from scipy.spatial.distance import cdist
from sklearn import metrics

from fits.exact import SOME, error, exact_race, features, random
from matfuse import lib


def labels(classes):
    def data(rows):
        truth = random().integers(1, classes + 1, rows)
        guesses = np.where(random(1).random(rows) < 0.8, truth, np.roll(truth, 1))
        return guesses, truth

    return data


def scores(rows):
    truth = random().integers(0, 2, rows)
    return truth, random(1).standard_normal(rows) + truth


def predictions(rows):
    return random().random(rows), random(1).random(rows)


def area(truth, scored):
    negatives = np.sort(scored[truth == 0])
    return np.searchsorted(negatives, np.sort(scored[truth == 1])).mean() / len(negatives)


def counts(guesses, truth):
    return np.bincount(10 * guesses + truth - 11).reshape(10, 10)


def f1(guesses, truth):
    hits = np.count_nonzero((guesses == 1) & (truth == 1))
    return 2 * hits / (2 * hits + np.count_nonzero(guesses != truth))


def mean_error(power, guesses, truth):
    pieces = zip(np.array_split(guesses, 1000), np.array_split(truth, 1000))
    return math.fsum([np.sum(np.abs(a - b) ** power) for a, b in pieces]) / len(truth)


def error_race(name, theirs, right):
    return exact_race(
        name,
        "one target",
        80_000_000,
        predictions,
        lambda guesses, truth: getattr(lib, name)(guesses, truth)[0],
        lambda guesses, truth: theirs(truth, guesses),
        lambda found, *data: error(found, right(*data)),
    )


def described(X):
    """What `univar` gives for numeric columns, but for what follows from the rest."""
    about = stats.describe(X)
    middles = np.median(X, axis=0), stats.trim_mean(X, 0.25)
    return np.array([*about.minmax, about.mean, about.variance, about.skewness, about.kurtosis, *middles])


def univar_error(found, X):
    """`univar` divides the moments by powers of the sample's deviation, and SciPy by the population's."""
    found, shrink = found[[0, 1, 3, 4, 8, 9, 12, 13], :2], len(X) / (len(X) - 1)
    found[4], found[5] = found[4] * shrink**1.5, (found[5] + 3) * shrink**2 - 3
    return error(found, described(X[:, :2]))


def precise(X):
    return X[SOME].astype(np.longdouble)


RACES = [
    exact_race(
        "auc",
        "two classes",
        4_000_000,
        scores,
        lambda truth, scored: lib.auc(truth, scored),
        metrics.roc_auc_score,
        lambda found, *data: error(found, area(*data)),
    ),
    exact_race(
        "confusionMatrix",
        "10 classes",
        12_000_000,
        labels(10),
        lambda guesses, truth: lib.confusionMatrix(guesses, truth)[0],
        lambda guesses, truth: metrics.confusion_matrix(truth, guesses).T,
        lambda found, *data: error(found, counts(*data)),
    ),
    exact_race(
        "f1Score",
        "two classes",
        15_000_000,
        labels(2),
        lambda guesses, truth: lib.f1Score(guesses, truth),
        lambda guesses, truth: metrics.f1_score(truth, guesses),
        lambda found, *data: error(found, f1(*data)),
    ),
    error_race("mse", metrics.mean_squared_error, lambda *data: mean_error(2, *data)),
    error_race("mae", metrics.mean_absolute_error, lambda *data: mean_error(1, *data)),
    error_race("rmse", metrics.root_mean_squared_error, lambda *data: mean_error(2, *data) ** 0.5),
    exact_race(
        "cor",
        "50 columns, against `numpy.corrcoef`",
        3_000_000,
        features(50),
        lambda X: lib.cor(X),
        lambda X: np.corrcoef(X, rowvar=False),
        lambda found, X: error(found[0, 1:3], [stats.pearsonr(X[:, 0], X[:, j])[0] for j in (1, 2)]),
    ),
    exact_race(
        "dist",
        "20 columns",
        14_000,
        features(20),
        lambda X: lib.dist(X),
        metrics.euclidean_distances,
        lambda found, X: error(found[SOME], cdist(X[SOME], X)),
    ),
    exact_race(
        "univar",
        "20 numeric columns",
        1_000_000,
        features(20),
        lambda X: lib.univar(X, np.ones((1, X.shape[1]))),
        described,
        univar_error,
        lambda found, X: error(found[:, :2], described(X[:, :2])),
    ),
    exact_race(
        "softmax",
        "10 columns",
        10_000_000,
        features(10),
        lambda X: lib.softmax(X),
        lambda X: special.softmax(X, axis=1),
        lambda found, X: error(found[SOME], np.exp(precise(X)) / np.exp(precise(X)).sum(1, keepdims=True)),
    ),
    exact_race(
        "sigmoid",
        "20 columns",
        9_000_000,
        features(20),
        lambda X: lib.sigmoid(X),
        special.expit,
        lambda found, X: error(found[SOME], 1 / (1 + np.exp(-precise(X)))),
    ),
    exact_race(
        "logSumExp",
        "along rows of 10",
        6_000_000,
        features(10),
        lambda X: lib.logSumExp(X, "rows")[:, 0],
        lambda X: special.logsumexp(X, axis=1),
        lambda found, X: error(found[SOME], np.log(np.exp(precise(X)).sum(1))),
    ),
]
