"""What all the estimators promise."""

import inspect
import pickle
import subprocess
import sys

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

import matfuse.sklearn as ours
from matfuse.api.scripts import Function

X, y = datasets.load_iris(return_X_y=True)
NAMES = ["sepal length", "sepal width", "petal length", "petal width"]
SMALL = {"n_estimators": 3, "n_components": 2, "n_clusters": 3, "random_state": 0}
WITH_NAMESAKES = [name for name in ours.__all__ if name != "ALS"]

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def small(name):
    model = getattr(ours, name)()
    return model.set_params(**{key: SMALL[key] for key in SMALL.keys() & model.get_params()})


def result(model, X):
    method = getattr(model, "predict", None) or getattr(model, "transform", None)
    return method(X) if method else model.labels_


def namesake(name):
    return next(base for base in getattr(ours, name).__mro__[1:] if base.__name__ == name)


@pytest.mark.parametrize("name", ours.__all__)
def test_the_library_does_the_fit(name, monkeypatch):
    def refuse(*_, **__):
        raise NotImplementedError

    monkeypatch.setattr(Function, "__call__", refuse)
    model = small(name)
    for method in {"fit", "fit_predict", "fit_transform", "partial_fit"}.intersection(dir(model)):
        with pytest.raises(NotImplementedError):
            getattr(model, method)(X, y)


@pytest.mark.parametrize("name", WITH_NAMESAKES)
def test_parameters_and_fitted_attributes_are_the_namesakes(name):
    model = small(name)
    assert inspect.signature(type(model)) == inspect.signature(namesake(name))
    expected = namesake(name)(**model.get_params()).fit(X, y)
    fitted = [each for each in dir(expected) if each[-1] == "_" != each[0] and hasattr(expected, each)]
    model.fit(X, y)
    assert [each for each in fitted if not hasattr(model, each)] == []


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("DBSCAN", "metric", "cosine"),
        ("RandomForestClassifier", "max_leaf_nodes", 9),
        ("RandomForestRegressor", "criterion", "poisson"),
        ("RandomForestRegressor", "monotonic_cst", [1, 0, 0, 0]),
        ("LogisticRegression", "solver", "liblinear"),
        ("LinearSVC", "multi_class", "crammer_singer"),
    ],
)
def test_a_setting_that_the_library_lacks_is_refused_by_name(name, setting, value):
    with pytest.raises(ValueError, match=f"{name} does not support {setting}="):
        small(name).set_params(**{setting: value}).fit(X, y)


def test_a_subclass_may_add_parameters():
    class Scaled(ours.Ridge):
        def __init__(self, alpha=1.0, scale=1):
            super().__init__(alpha)
            self.scale = scale

    assert_array_equal(clone(Scaled(2, 3)).fit(X, y).coef_, ours.Ridge(2).fit(X, y).coef_)


@pytest.mark.parametrize("name", ours.__all__)
def test_tables_sparse_and_dask_arrays_give_the_arrays_result(name):
    expected = result(pickle.loads(pickle.dumps(clone(small(name)).fit(X, y))), X)
    for table, column in ((pd.DataFrame(X, columns=NAMES), pd.Series), (pl.DataFrame(X, NAMES), pl.Series)):
        model = small(name).fit(table, column(y))
        assert list(model.feature_names_in_) == NAMES
        assert_allclose(result(model, table), expected, atol=1e-6)
    chunked = da.from_array(X, chunks=(60, 2))
    model_of_chunks = small(name).fit(chunked, da.from_array(y))
    assert_allclose(result(model_of_chunks, X), expected, atol=1e-6)
    assert_allclose(result(model_of_chunks, chunked), expected, atol=1e-3)  # NMF iterates on each block
    if name != "DBSCAN":  # which has no model to apply
        with pytest.raises(ValueError, match="feature names"):
            result(model, table[NAMES[::-1]])
    assert_allclose(result(small(name).fit(sparse.csc_array(X), y), X), expected, atol=1e-3)


@pytest.mark.parametrize("name", [name for name in ours.__all__ if hasattr(small(name), "transform")])
def test_set_output_makes_tables_of_all_but_dask_arrays(name):
    model = small(name).set_output(transform="pandas")
    expected = model.fit_transform(X)
    assert list(expected.columns) == list(model.get_feature_names_out())
    chunked = da.from_array(X, chunks=(60, -1))
    fitted = model.fit_transform(chunked)
    assert not isinstance(fitted, pd.DataFrame)
    assert_allclose(fitted, expected, atol=1e-3)
    assert isinstance(model.transform(chunked), da.Array)


@pytest.mark.parametrize("name", ours.__all__)
def test_a_dask_array_of_sparse_blocks_is_refused_with_the_cause(name):
    with pytest.raises(ValueError, match="Dask array of sparse blocks"):
        small(name).fit(da.from_array(X, chunks=(60, -1)).map_blocks(sparse.csr_array), y)


@pytest.mark.parametrize("name", [name for name in ours.__all__ if is_classifier(small(name))])
@pytest.mark.parametrize(
    "labels",
    [
        np.array(["c", "a", "b"])[y],
        y > 0,
        y * 10 - 7,
        pd.Categorical.from_codes(y, ["x", "y", "z"]),
        y.tolist(),
    ],
    ids=["strings", "booleans", "gaps", "categories", "list"],
)
def test_labels_of_any_type(name, labels):
    assert np.mean(small(name).fit(X, labels).predict(X) == np.asarray(labels)) > 0.9


def test_a_search_over_pipelines_in_two_processes():
    pipeline = Pipeline([("reduce", small("PCA")), ("model", small("Ridge"))])
    models = ["Lasso", "LinearRegression", "LinearSVC", "LogisticRegression", "PoissonRegressor", "KMeans"]
    models += ["GaussianMixture", "RandomForestClassifier", "RandomForestRegressor"]
    grid = [{"model": [*map(small, models)]}, {"reduce": [*map(small, ["NMF", "ALS"])]}]
    order = np.random.default_rng(0).permutation(len(y))
    apart, here = (
        GridSearchCV(pipeline, grid, n_jobs=jobs, cv=2, error_score="raise").fit(X[order], y[order])
        for jobs in (2, 1)
    )
    assert_allclose(apart.cv_results_["mean_test_score"], here.cv_results_["mean_test_score"], atol=1e-6)
    assert apart.best_score_ > 0.9


def test_without_scikit_learn_the_error_names_the_extra():
    code = "import sys; sys.modules['sklearn'] = None; import matfuse.sklearn"
    assert (
        "`sklearn` extra"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
