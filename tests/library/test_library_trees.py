import json
from pathlib import Path

import numpy as np
import pytest
from estimator_checks import larger_than_memory
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import r2_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

EXHAUSTIVE = {"min_leaf": 1, "min_split": 2, "max_features": 1.0}


def binned(X, bins=16):
    return 1 + np.floor((bins - 1e-9) * (X - X.min(axis=0)) / np.ptp(X, axis=0))


def types(X, response):
    return np.array([[1.0] * X.shape[1] + [response]])


def column(*values):
    return np.array(values, float)[:, None]


@pytest.mark.parametrize("impurity", ["gini", "entropy"])
def test_classification_tree_has_scikit_learns_leaves(lib, wine, impurity):
    X, y = binned(wine[0]), wine[1]
    expected = DecisionTreeClassifier(
        criterion=impurity, max_depth=3, min_samples_leaf=7, min_samples_split=30, random_state=0
    ).fit(X, y)
    M = lib.decisionTree(
        X, y, types(X, 2), max_depth=4, min_leaf=7, min_split=30, max_features=1.0, impurity=impurity
    )
    assert M[0, 0] == expected.tree_.feature[0] + 1
    assert np.count_nonzero(M[0, ::2]) == expected.get_n_leaves() - 1
    assert_array_equal(lib.decisionTreePredict(X=X, ctypes=types(X, 2), M=M).ravel(), expected.predict(X))


@pytest.mark.parametrize("ratio", [0.0, 1.0])
def test_regression_tree_has_scikit_learns_leaves(lib, diabetes, ratio):
    X, y = binned(diabetes[0]), diabetes[1]
    expected = DecisionTreeRegressor(max_depth=5, min_samples_leaf=20, min_samples_split=50).fit(X, y)
    M = lib.decisionTree(
        X, y, types(X, 1), max_depth=6, max_features=1.0, max_dataratio=ratio, impurity="rss"
    )
    assert_allclose(lib.decisionTreePredict(X=X, ctypes=types(X, 1), M=M).ravel(), expected.predict(X))


def test_features_with_so_many_values_that_each_is_searched_alone(lib, iris):
    X, y = binned(iris[0]), iris[1]
    stretched = X * [1, 1, 3000, 1]
    models = [lib.decisionTree(Z, y, types(X, 2), max_depth=2, **EXHAUSTIVE) for Z in [X, stretched]]
    assert_array_equal(*(M[0, [0, 3, 5]] for M in models))


def test_layout_of_a_tree(lib):
    X, y = column(1, 2, 3, 4, 5, 6, 7), column(2, 2, 2, 2, 1, 1, 3)
    M = lib.decisionTree(X, y, types(X, 2), **EXHAUSTIVE)
    assert M.tolist() == [[1, 4, 0, 2, 1, 6, 0, 0, 0, 0, 0, 1, 0, 3]]
    for strategy in ["TT", "PTT", "GEMM"]:
        assert_array_equal(lib.decisionTreePredict(X=X, ctypes=types(X, 2), M=M, strategy=strategy), y)


def test_a_category_is_split_off_by_equality(lib):
    X, y, kinds = column(1, 2, 3, 4, 5), column(1, 1, 2, 1, 1), np.array([[2.0, 2]])
    M = lib.decisionTree(X, y, kinds, **EXHAUSTIVE)
    assert M.tolist() == [[-1, 3, 0, 2, 0, 1]]
    assert lib.decisionTreePredict(X=column(1, 3, 9), ctypes=kinds, M=M).ravel().tolist() == [1, 2, 1]


def test_a_tree_of_one_leaf(lib):
    X, y = column(1, 2, 3), column(2, 1, 2)
    M = lib.decisionTree(X, y, types(X, 2))
    assert M.tolist() == [[0, 2]]
    assert lib.decisionTreePredict(X=X, ctypes=types(X, 2), M=M).ravel().tolist() == [2, 2, 2]


@pytest.mark.parametrize("limit", ["max_features", "max_values"])
def test_random_candidates_vary_the_root(lib, iris, limit):
    X, y = binned(iris[0]), iris[1]

    def roots(power):
        options = EXHAUSTIVE | {limit: power, "max_depth": 2}
        return {tuple(lib.decisionTree(X, y, types(X, 2), seed=seed, **options)[0, :2]) for seed in range(6)}

    assert len(roots(1.0)) == 1
    assert len(roots(0.0)) > 1


def test_forest_classifies_as_well_as_scikit_learns(lib, wine):
    X, y = binned(wine[0]), wine[1]
    expected = RandomForestClassifier(11, random_state=0).fit(X[::2], y[::2, 0]).score(X[1::2], y[1::2, 0])
    M = lib.randomForest(
        X[::2], y[::2], types(X, 2), 11, sample_frac=0.7, feature_frac=0.7, min_leaf=1, min_split=2, seed=1
    )
    assert M[:, :13].sum(axis=1).tolist() == [9] * 11
    assert np.mean(lib.randomForestPredict(X=X[1::2], ctypes=types(X, 2), M=M) == y[1::2]) > expected - 0.04


def test_forest_regresses_as_well_as_scikit_learns(lib, diabetes):
    X, y = binned(diabetes[0]), diabetes[1]
    expected = RandomForestRegressor(12, min_samples_leaf=5, max_features=4, max_depth=4, random_state=0)
    expected.fit(X[::2], y[::2, 0])
    M = lib.randomForest(
        X[::2], y[::2], types(X, 1), 12, sample_frac=0.63, max_depth=5, min_leaf=5, min_split=10, seed=1
    )
    predicted = lib.randomForestPredict(X=X[1::2], ctypes=types(X, 1), M=M)
    assert r2_score(y[1::2], predicted) > expected.score(X[1::2], y[1::2, 0]) - 0.04


@pytest.mark.last_digits
@pytest.mark.parametrize("impurity", ["gini", "entropy", "rss"])
def test_no_last_digit_chooses_between_a_feature_and_its_mirror_image(lib, impurity):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x = rng.integers(1, 6, (60, 1))
        y = rng.random((60, 1)) if impurity == "rss" else rng.integers(1, 5, (60, 1))
        for X in (np.hstack([x, 6 - x]), np.hstack([6 - x, x])):
            M = lib.decisionTree(X, y, types(X, 1 + (impurity != "rss")), 3, impurity=impurity, **EXHAUSTIVE)
            assert set(M[0, ::2]) == {0, 2}


@pytest.mark.parametrize("stored", [np.array, sparse.csr_array])
def test_continuous_features_give_scikit_learns_thresholds(lib, wine, stored):
    X, y = np.maximum(wine[0] - np.quantile(wine[0], 0.2, axis=0), 0) * (-1) ** np.arange(13), wine[1]
    expected = DecisionTreeClassifier(max_depth=2, min_samples_leaf=9, random_state=0).fit(X, y)
    M = lib.decisionTree(stored(X), y, types(X, 2), max_depth=3, min_leaf=9, min_split=2, max_features=1.0)
    assert_allclose(M[0, :2], [expected.tree_.feature[0] + 1, expected.tree_.threshold[0]], rtol=1e-6)
    found = lib.decisionTreePredict(X=stored(X), ctypes=types(X, 2), M=M)
    assert_array_equal(found.ravel(), expected.predict(X))


def test_a_category_beside_continuous_features(lib):
    X = np.column_stack([np.arange(80) % 4 * 2 + 1, np.linspace(-1, 1, 80)])
    y, kinds = (X[:, :1] == 5) * 10 + (X[:, 1:] > 0.0), np.array([[2.0, 1, 1]])
    M = lib.randomForest(X, y, kinds, 3, sample_frac=1, **EXHAUSTIVE)
    assert M[:, 2:4].tolist() == [[-1, 5]] * 3
    assert_allclose(lib.randomForestPredict(X=X, ctypes=kinds, M=M), y, atol=1e-12)


def seeded_models(lib):
    X, y = datasets.load_wine(return_X_y=True)
    X, kinds = binned(X[:, :6], 9), np.array([[1.0, 2, 1, 1, 2, 1, 2]])
    options = {"max_depth": 4, "min_leaf": 2, "min_split": 4, "seed": 3}
    return [
        lib.decisionTree(X, y + 1, kinds, **options),
        lib.decisionTree(X, X[:, 0] / 7 + y, types(X, 1), max_values=0.6, **options),
        lib.randomForest(X, y + 1, kinds, 2, 0.5, 0.7, impurity="entropy", **options),
    ]


def test_a_seed_gives_the_trees_that_it_gave_in_the_release(lib):
    released = json.loads((Path(__file__).parent / "stored" / "seeded_trees.json").read_text())
    for found, expected in zip(seeded_models(lib), released, strict=True):
        assert_allclose(np.abs(found), expected, rtol=1e-12)  # the release did not mark categories by a sign


def test_trees_of_features_that_do_not_fit_in_memory(lib):
    X = np.random.default_rng(0).integers(1, 9, (2000, 12)).astype(float)
    y, options = X[:, :1] * (X[:, 5:6] > 3), {"max_depth": 3, "max_features": 0.7, "seed": 1}
    expected = lib.decisionTree(X, y, types(X, 1), **options)
    with larger_than_memory(X) as vast:
        assert_allclose(lib.decisionTree(vast, y, types(X, 1), **options), expected)
        found = np.asarray(lib.decisionTreePredict(X=vast, ctypes=types(X, 1), M=expected))
    assert_array_equal(found, lib.decisionTreePredict(X=X, ctypes=types(X, 1), M=expected))


def test_large_whole_numbers_are_split_at_a_whole_number(lib):
    X, y = column(1, 200_000, 400_002), column(1, 1, 2)
    assert lib.decisionTree(X, y, types(X, 2), **EXHAUSTIVE).tolist() == [[1, 300_000, 0, 1, 0, 2]]
