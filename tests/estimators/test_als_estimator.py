import doctest
from pathlib import Path

import numpy as np
import pytest
from estimator_checks import assert_passes_checks, larger_than_memory
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV

from matfuse.sklearn import ALS

USERS, ITEMS, STARS = np.loadtxt(
    Path(__file__).parents[2] / "examples/data/ratings.csv", int, delimiter=",", skiprows=1, unpack=True
)
RATINGS = sparse.csr_array((STARS.astype(float), (USERS - 1, ITEMS - 1)))
DENSE = RATINGS.toarray()


@pytest.fixture(scope="module")
def model():
    return ALS(3, alpha=2, random_state=0).fit(RATINGS)


def test_checks():
    assert_passes_checks(ALS(2, tol=0.01))


def test_the_example_in_the_docstring():
    (example,) = doctest.DocTestFinder(recurse=False).find(ALS)
    assert doctest.DocTestRunner().run(example) == (0, 4)


def test_a_full_matrix_has_its_singular_values_shrunk():
    X = DENSE[:30, :20] + 1
    left, values, right = np.linalg.svd(X, full_matrices=False)
    model = ALS(2, alpha=5, tol=1e-14, max_iter=500, random_state=0)
    completed = model.inverse_transform(model.fit_transform(X))
    assert_allclose(completed, left[:, :2] * (values[:2] - 5) @ right[:2], atol=1e-4)


def test_a_new_user_gets_a_ridge_regression_on_the_rated_items(model):
    user = np.where(np.arange(120) % 9, np.nan, 4.0)
    V = model.components_[:, ::9]
    expected = np.linalg.solve(V @ V.T + 2 * np.eye(3), V @ user[::9])
    assert_allclose(model.transform([user, 0 * user]), [expected, np.zeros(3)])


def test_nan_is_unknown_as_zero_is(model):
    with_nan = ALS(3, alpha=2, random_state=0).fit(np.where(DENSE, DENSE, np.nan))
    assert_allclose(with_nan.components_, model.components_, atol=1e-6)
    stored_nan = RATINGS.copy()
    stored_nan.data[0] = np.nan
    assert_allclose(model.transform(stored_nan), model.transform(np.nan_to_num(stored_nan.toarray())))


def test_vast_ratings_do_not_overflow(model):
    vast = ALS(3, alpha=2e100, random_state=0).fit(RATINGS * 1e100)
    assert_allclose(vast.components_ / 1e50, model.components_, atol=1e-6)


def test_score_is_on_ratings_that_were_hidden(model):
    predicted, w = np.zeros_like(DENSE), 1 + np.arange(len(DENSE)) % 3
    for part in range(5):
        hidden = np.arange(120) % 5 == part
        predicted[:, hidden] = model.inverse_transform(model.transform(DENSE * ~hidden))[:, hidden]
    cells = DENSE.nonzero()
    expected = r2_score(DENSE[cells], predicted[cells], sample_weight=w[cells[0]])
    assert model.score(RATINGS, sample_weight=w) == pytest.approx(expected)


def test_a_grid_search_prefers_neither_too_few_factors_nor_too_many():
    search = GridSearchCV(ALS(tol=0.01, random_state=0), {"n_components": [1, 4, 12]}, cv=2, refit=False)
    assert search.fit(RATINGS).best_params_ == {"n_components": 4}


def test_stopping_and_seeds(model):
    assert ALS(3, alpha=2, tol=0.1, random_state=0).fit(RATINGS).n_iter_ < model.n_iter_
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        one, other = (ALS(3, max_iter=2, random_state=seed).fit(RATINGS) for seed in (0, 1))
    assert one.n_iter_ == 2 and not np.allclose(one.components_, other.components_)


@pytest.mark.parametrize("cell, complaint", [(np.inf, "infinite"), (np.nan, "no known rating")])
def test_refusals(cell, complaint):
    with pytest.raises(ValueError, match=complaint):
        ALS().fit([[cell, 0], [0, 0]])


def test_larger_than_memory():
    X = np.tile(DENSE, (4, 1))
    with larger_than_memory(X) as spread:
        model = ALS(2, max_iter=1, tol=0, random_state=0).fit(spread)
    assert_allclose(model.components_, ALS(2, max_iter=1, tol=0, random_state=0).fit(X).components_)
