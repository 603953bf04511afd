import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.spatial.distance import cdist
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import MinMaxScaler

import matfuse as mf


def test_scale(lib, wine):
    X = wine[0]
    Z, centre, spread = lib.scale(X)
    assert_allclose(Z, stats.zscore(X, ddof=1), atol=1e-10)
    assert_allclose(lib.scaleApply(X[:3], centre, spread), Z[:3])

    Z, centre, spread = lib.scale(X, scale=False)
    assert_allclose(Z, X - X.mean(axis=0), atol=1e-10)
    assert spread.size == 0
    Z, centre, spread = lib.scale(sparse.csr_array(X), center=False)
    assert_allclose((Z**2).sum(axis=0), len(X) - 1)
    assert_allclose(lib.scaleApply(X, centre, spread), Z)


def test_scale_of_constant_distant_and_missing_values(lib):
    X = np.array([[0.1, 1e12 + 1, 1], [0.1, 1e12 + 2, np.nan], [0.1, 1e12 + 3, 5]])
    assert_allclose(lib.scale(X)[0], [[0, -1, 1], [0, 0, np.nan], [0, 1, 5]], atol=1e-15)


@pytest.mark.parametrize("shift", [0, -3, 2])
def test_normalize(lib, digits, shift):
    X = digits[0][:200] + shift
    expected = MinMaxScaler().fit(X[:100])
    Y, low, high = lib.normalize(sparse.csr_array(X[:100]))
    assert_allclose(Y, expected.transform(X[:100]), atol=1e-14)
    assert_allclose(lib.normalizeApply(X[100:] - 2, low, high), expected.transform(X[100:] - 2), atol=1e-14)


@pytest.mark.parametrize("name, strategy", [("imputeByMean", "mean"), ("imputeByMedian", "median")])
def test_impute(lib, diabetes, name, strategy):
    X = np.where(np.random.default_rng(0).random((442, 10)) < 0.1, np.nan, diabetes[0])
    expected = SimpleImputer(strategy=strategy).fit(X).statistics_
    expected[1] = stats.mode(X[:, 1], nan_policy="omit").mode
    filled, values = getattr(lib, name)(X, 1.0 * (np.arange(10) == 1)[None])
    assert_allclose(values[0], expected)
    assert_allclose(filled, np.where(np.isnan(X), expected, X))


def test_mode_of_ties_zeros_and_fractions(lib):
    X = np.array([[1, 1, 3, 3, 2, np.nan], [0, np.nan, 0, 0, 7, 7], [-0.5, 2, -0.5, np.nan, 9, 1]]).T
    filled, values = lib.imputeByMode(X)
    assert values.tolist() == [[3, 0, -0.5]]
    assert_array_equal(filled, np.where(np.isnan(X), values, X))


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("step", [1, 0.5, 100], ids=["codes", "fractions", "far apart"])
def test_modes_by_counting_and_by_sorting(lib, storage, step):
    X = step * np.array([[-1, -1, 2, 2, np.nan, np.nan, np.nan], [0, 0, 0, 3, 3, 1, np.nan], [2] * 7]).T
    assert lib.imputeByMode(storage(X))[1].tolist() == [[2 * step, 0, 2 * step]]


@pytest.mark.parametrize("step", [1, 100])
def test_univar_counts_tied_modes_beside_a_numeric_column(lib, step):
    X = np.array([[1, 1, 3, 3, 4], [0.5, 0.5, 0.5, 0.5, 0.5], [2, 5, 5, 5, 6]]).T * step
    statistics = lib.univar(X, np.array([[2, 1, 3]]))
    assert statistics[14:].tolist() == [[4 * step, 0, 6 * step], [3 * step, 0, 5 * step], [2, 0, 1]]
    assert not statistics[:14, [0, 2]].any()
    assert statistics[3:6, 1].tolist() == [0.5 * step, 0, 0]


@pytest.mark.parametrize("level", [0, 2, 3])
def test_distances_are_exactly_symmetric(lib, cancer, level):
    with mf.configure(level=level):
        D = lib.dist(cancer[0][:203])
    assert_array_equal(D, D.T)
    assert_allclose(D, cdist(cancer[0][:203], cancer[0][:203]), rtol=1e-7)


def test_winsorize(lib, wine):
    X = wine[0][:101]
    limits = np.quantile(X, [0.1, 0.8], axis=0, method="inverted_cdf")
    X = np.vstack([X, np.full(13, np.nan)])
    Y, low, high = lib.winsorize(X, 0.1, 0.8, False)
    assert_allclose(np.vstack([low, high]), limits)
    assert_allclose(Y, np.clip(X, *limits))


@pytest.mark.parametrize("method", [0, 1, 2])
def test_outliers_in_one_round(lib, wine, method):
    X = wine[0][:101]
    first, third = np.quantile(X, [0.25, 0.75], axis=0, method="inverted_cdf")
    far = (first - 1.2 * (third - first) > X) | (third + 1.2 * (third - first) < X)
    expected = [X[~far.any(axis=1)], np.where(far, 0, X), np.where(far, np.nan, X)][method]
    Y, _, _, gap, k, given = lib.outlierByIQR(X, 1.2, method, 1, False)
    assert far.any()
    assert_array_equal(Y, expected)
    assert_allclose(gap[0], third - first)
    assert (k, given) == (1.2, method)


@pytest.mark.parametrize("method", [0, 1, 2])
def test_outliers_until_none_is_left(lib, cancer, method):
    X = cancer[0][:, 12:14]
    once = lib.outlierByIQR(X, 1.5, method, 1, False)[0]
    Y, first, third, gap, *_ = lib.outlierByIQR(X, 1.5, method, 0, False)
    assert not np.any((Y != 0) & ((first - 1.5 * gap > Y) | (third + 1.5 * gap < Y)))
    assert np.sum(Y > 0) < np.sum(once > 0)


def test_one_hot(lib, iris):
    assert_array_equal(lib.toOneHot(iris[1], 4), iris[1] == np.arange(1, 5))


@pytest.mark.parametrize("contiguous", [True, False])
def test_split_keeps_rows_of_zeros_with_their_labels(lib, contiguous):
    y = np.arange(100.0)[:, None]
    train, test, y_train, y_test = lib.split(y % 3 * np.ones(2), y, 0.29, contiguous, 5)
    assert len(train) == 29
    assert sorted([*y_train.ravel(), *y_test.ravel()]) == list(range(100))
    assert_array_equal(np.vstack([train, test]), np.vstack([y_train, y_test]) % 3 * np.ones(2))
    assert (y_train.max() == 28) == contiguous


@pytest.mark.parametrize("convert", [lambda table: table, pd.DataFrame.to_numpy])
def test_the_missing_value_of_pandas_is_imputed(lib, convert):
    table = pd.DataFrame({"a": [1, pd.NA, 3], "b": [0.5, 1.5, pd.NA], "c": [True, pd.NA, True]})
    for given in (table, table.convert_dtypes()):
        filled, _ = lib.imputeByMean(convert(given), np.zeros((1, 3)))
        assert filled.tolist() == [[1, 0.5, 1], [2, 1.5, 1], [3, 1, 1]]


def test_split_keeps_a_table_with_text_and_makes_one_of_numbers_a_matrix(lib):
    table = pd.DataFrame({"kind": list("abcd"), "size": [1, 2, 3, 4]})
    train, _, _, labels = lib.split(table, table["size"], f=0.5)
    assert (train.to_pydict(), labels.tolist()) == ({"kind": ["a", "b"], "size": [1, 2]}, [[3], [4]])
    assert lib.split(np.eye(4), table["kind"], f=0.5)[3].to_pydict() == {"kind": ["c", "d"]}
    assert lib.split(table[["size"]], [5, 6, 7, 8], f=0.5)[0].tolist() == [[1], [2]]
