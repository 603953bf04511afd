"""Preparing data: scaling, imputing, clipping, encoding and splitting."""

import numpy as np
from scipy import sparse, stats
from sklearn import impute, model_selection, preprocessing

from fits.exact import SOME, error, exact_race, features, random
from matfuse import lib

FEW = slice(0, 2)  # the columns that are checked in full


def with_scaler(kind):
    def data(rows):
        (X,) = features(20)(rows)
        return X, kind().fit(X[:1000])

    return data


def with_gaps(data):
    def make(rows):
        (X,) = data(rows)
        X.ravel()[random(1).integers(0, X.size, X.size // 20)] = np.nan
        return (X,)

    return make


def categories(rows):
    return (np.floor(10 * random().random((rows, 20)) ** 2) + 1,)


def standardised(ddof):
    return lambda found, X: error(found[:, FEW], stats.zscore(X[:, FEW].T.copy(), axis=1, ddof=ddof).T)


def mapped(X, least, most):
    return (X - least) / (most - least)


def commonest(x):
    return np.bincount(x.astype(int)).argmax()


def imputing_race(name, rows, data, ours, strategy, statistic):
    def loss(found, X):
        right = [np.where(np.isnan(x), statistic(x[~np.isnan(x)]), x) for x in X.T[FEW]]
        return error(found.T[FEW], right)

    theirs = impute.SimpleImputer(strategy=strategy).fit_transform
    return exact_race(name, "20 columns, 5% missing", rows, with_gaps(data), ours, theirs, loss)


def clipping_error(below, above):
    """Each limit is the mean of the values at some offsets from its rank, on which the two sides differ."""

    def loss(found, X):
        ascending, cut = np.sort(X[:, FEW], axis=0), len(X) // 20
        limits = ascending[np.add(below, cut)].mean(0), ascending[np.add(above, -cut)].mean(0)
        return error(found[:, FEW], np.clip(X[:, FEW], *limits))

    return loss


def one_hot(y):
    """Dense or sparse, as `toOneHot` gives it."""
    encoder = preprocessing.OneHotEncoder(categories=[np.arange(1, 11)], sparse_output=len(y) > 1_000_000)
    return encoder.fit_transform(y[:, None])


def one_hot_error(found, y):
    found = sparse.csr_array(found)
    return error(found @ np.arange(1.0, 11), y) + error(found @ np.ones(10), 1)


def numbered(rows):
    return *features(20)(rows), np.arange(float(rows))


def split_error(parts, X, y):
    """Every row is in one part, with its own label, and the training rows are spread over the whole."""
    rows = [labels.ravel().astype(int) for labels in parts[2:]]
    wrong = sum(error(part[SOME], X[at[SOME]]) for part, at in zip(parts, rows))
    wrong += error(np.bincount(np.concatenate(rows), minlength=len(y)), 1)
    return wrong + (len(rows[0]) != len(y) * 7 // 10) + (abs(rows[0].mean() / len(y) - 0.5) > 0.02)


RACES = [
    exact_race(
        "scale",
        "20 columns",
        6_000_000,
        features(20),
        lambda X: lib.scale(X)[0],
        preprocessing.StandardScaler().fit_transform,
        standardised(ddof=1),
        standardised(ddof=0),
    ),
    exact_race(
        "scaleApply",
        "20 columns",
        9_000_000,
        with_scaler(preprocessing.StandardScaler),
        lambda X, fit: lib.scaleApply(X, fit.mean_[None], fit.scale_[None]),
        lambda X, fit: fit.transform(X),
        lambda found, X, fit: error(found[SOME], (X[SOME] - fit.mean_) / fit.scale_),
    ),
    exact_race(
        "normalize",
        "20 columns",
        9_000_000,
        features(20),
        lambda X: lib.normalize(X)[0],
        preprocessing.MinMaxScaler().fit_transform,
        lambda found, X: error(found[SOME, 0], mapped(X[SOME, 0], X[:, 0].min(), X[:, 0].max())),
    ),
    exact_race(
        "normalizeApply",
        "20 columns",
        9_000_000,
        with_scaler(preprocessing.MinMaxScaler),
        lambda X, fit: lib.normalizeApply(X, fit.data_min_[None], fit.data_max_[None]),
        lambda X, fit: fit.transform(X),
        lambda found, X, fit: error(found[SOME], mapped(X[SOME], fit.data_min_, fit.data_max_)),
    ),
    imputing_race(
        "imputeByMean",
        4_000_000,
        features(20),
        lambda X: lib.imputeByMean(X, np.zeros((1, 20)))[0],
        "mean",
        np.mean,
    ),
    imputing_race(
        "imputeByMedian",
        800_000,
        features(20),
        lambda X: lib.imputeByMedian(X, np.zeros((1, 20)))[0],
        "median",
        np.median,
    ),
    imputing_race(
        "imputeByMode", 2_000_000, categories, lambda X: lib.imputeByMode(X)[0], "most_frequent", commonest
    ),
    exact_race(
        "winsorize",
        "20 columns",
        1_000_000,
        features(20),
        lambda X: lib.winsorize(X)[0],
        lambda X: stats.mstats.winsorize(X, (0.05, 0.05), axis=0).data,
        clipping_error([-1, 0], [-1, 0]),
        clipping_error([0], [-1]),
    ),
    exact_race(
        "toOneHot",
        "10 classes",
        20_000_000,
        lambda rows: (random().integers(1, 11, rows),),
        lambda y: lib.toOneHot(y, 10),
        one_hot,
        one_hot_error,
    ),
    exact_race(
        "split",
        "20 columns, a random 70%",
        8_000_000,
        numbered,
        lambda X, y: lib.split(X, y, 0.7, False, 1),
        lambda X, y: model_selection.train_test_split(X, y, train_size=0.7, random_state=1),
        split_error,
    ),
]
