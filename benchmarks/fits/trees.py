"""Trees and forests. The loss is that on rows which the fit has not seen."""

import numpy as np
from sklearn import datasets, ensemble, tree

import matfuse as mf
import matfuse.sklearn as ours
from fits import Race

UNSEEN = 20_000
TYPES = np.array([[1.0] * 20 + [2]])
SEEDS_SPREAD = 0.01  # of the share of wrong labels, between scikit-learn's seeds

# The library's defaults, as scikit-learn says them.
LIMITS = {"max_depth": 9, "min_samples_leaf": 20, "min_samples_split": 50, "random_state": 0}
FOREST = {"n_estimators": 16, "max_samples": 0.1, "max_features": 5, "n_jobs": -1, **LIMITS}


def classes(rows):
    X, y = datasets.make_classification(rows + UNSEEN, 20, n_informative=10, n_classes=3, random_state=0)
    return X[:rows], y[:rows] + 1.0, X[rows:], y[rows:] + 1.0


def binned(rows):
    X, y, unseen, truth = classes(rows)
    edges = np.quantile(X[:10_000], np.arange(1, 32) / 32, axis=0).T
    X, unseen = (np.array([*map(np.searchsorted, edges, part.T)], float).T.copy() + 1 for part in (X, unseen))
    return X, y, unseen, truth


def responses(rows):
    X, y = datasets.make_friedman1(rows + UNSEEN, 10, noise=1, random_state=0)
    return X[:rows], y[:rows], X[rows:], y[rows:]


def wrong(model, X, y, unseen, truth):
    return 1 - model.score(unseen, truth)


def wrong_by(predict):
    return lambda M, X, y, unseen, truth: np.mean(predict(X=unseen, ctypes=TYPES, M=M).ravel() != truth)


def wrong_by_vote(forest, X, y, unseen, truth):
    """The library's forest counts votes, where scikit-learn's `predict` would average probabilities."""
    votes = sum(np.eye(3)[each.predict(unseen).astype(int)] for each in forest.estimators_)
    return np.mean(votes.argmax(axis=1) + 1 != truth)


def unlike_a_walk(found, X, y, M, _):
    """The share of the first labels that differ from those of a plain walk down each tree."""

    def leaf(nodes, x, place=1):
        feature, value = nodes[place - 1]
        return leaf(nodes, x, 2 * place + (x[int(feature) - 1] > value)) if feature else int(value)

    trees = (M if len(M) == 1 else M[:, X.shape[1] :]).reshape(len(M), -1, 2)
    votes = np.array([np.bincount([leaf(nodes, x) for nodes in trees], minlength=4) for x in X[:1000]])
    return np.mean(votes[np.arange(1000), found[:1000, 0].astype(int)] < votes.max(axis=1))


def fitted(fit, model):
    """Many rows to label, with our model and theirs of the first 100,000."""

    def data(rows):
        X, y, _, _ = classes(max(rows, 100_000))
        return X[:rows], y[:rows], fit(X[:100_000], y[:100_000]), model.fit(X[:100_000], y[:100_000])

    return data


def our_tree(X, y, *_):
    return mf.lib.decisionTree(X, y, TYPES, max_features=1.0, seed=1)


def our_forest(X, y, *_):
    return mf.lib.randomForest(X, y, TYPES, seed=1)


def tree_race(name, about, rows, data):
    return Race(
        name,
        about,
        rows,
        data,
        our_tree,
        lambda X, y, *_: tree.DecisionTreeClassifier(**LIMITS).fit(X, y),
        wrong_by(mf.lib.decisionTreePredict),
        wrong,
        SEEDS_SPREAD,
        1,
    )


def estimator_race(name, about, rows, data):
    def fit_with(module):
        return lambda X, y, *_: getattr(module, name)(n_jobs=-1, random_state=0).fit(X, y)

    return Race(name, about, rows, data, fit_with(ours), fit_with(ensemble), wrong, None, SEEDS_SPREAD / 2, 1)


def prediction_race(name, about, rows, fit, model):
    return Race(
        name,
        about,
        rows,
        fitted(fit, model),
        lambda X, y, M, _: getattr(mf.lib, name)(X=X, ctypes=TYPES, M=M),
        lambda X, y, _, theirs: theirs.predict(X),
        unlike_a_walk,
        lambda *_: 0,
    )


RACES = [
    tree_race("decisionTree", "20 continuous features", 150_000, classes),
    tree_race("decisionTree (bins)", "20 features of 32 bins", 500_000, binned),
    Race(
        "randomForest",
        "20 continuous features, 16 trees",
        400_000,
        classes,
        our_forest,
        lambda X, y, *_: ensemble.RandomForestClassifier(**FOREST).fit(X, y),
        wrong_by(mf.lib.randomForestPredict),
        wrong_by_vote,
        SEEDS_SPREAD,
        1,
    ),
    prediction_race(
        "decisionTreePredict", "10 levels", 8_000_000, our_tree, tree.DecisionTreeClassifier(**LIMITS)
    ),
    prediction_race(
        "randomForestPredict", "16 trees", 3_000_000, our_forest, ensemble.RandomForestClassifier(**FOREST)
    ),
    estimator_race("RandomForestClassifier", "20 features, 100 trees", 25_000, classes),
    estimator_race("RandomForestRegressor", "10 features, 100 trees", 15_000, responses),
]
