import numpy as np
import pytest
from estimator_checks import assert_passes_checks, larger_than_memory
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets, ensemble, tree
from sklearn.base import is_classifier
from sklearn.metrics import r2_score
from statsmodels.datasets import randhie

from matfuse.sklearn import RandomForestClassifier, RandomForestRegressor
from matfuse.sklearn._dml import dml

WINE, DIGITS = datasets.load_wine(return_X_y=True), datasets.load_digits(return_X_y=True)
CANCER, DIABETES = datasets.load_breast_cancer(return_X_y=True), datasets.load_diabetes(return_X_y=True)
VISITS = (lambda table: (table.exog.to_numpy()[:6000], np.log1p(table.endog.to_numpy()[:6000])))(
    randhie.load()
)
RNG = np.random.default_rng(0)
SMOOTH = np.sinh(2 * RNG.normal(size=(250, 5)))  # with no ties, and so few rows that every threshold is tried
RESPONSES = np.column_stack([np.tanh(SMOOTH[:, 0]), np.sign(SMOOTH[:, 1])]) + RNG.normal(size=(250, 2))
WEIGHTS = RNG.exponential(size=250)

RANDOM_DRAWS = "a weight sets the chance that a row is drawn, so repeated rows give other samples"
LIKE_REPEATS = {
    f"check_sample_weight_equivalence_on_{kind}_data": RANDOM_DRAWS for kind in ("dense", "sparse")
}


def namesake(model):
    return getattr(ensemble, type(model).__name__)(**model.get_params())


@pytest.mark.parametrize("kind", [RandomForestClassifier, RandomForestRegressor])
def test_estimator_checks(kind):
    assert_passes_checks(kind(n_estimators=4), LIKE_REPEATS)


@pytest.mark.parametrize(
    "settings",
    [
        {"min_samples_leaf": 6},
        {"min_samples_leaf": 0.04, "min_samples_split": 0.2},
        {"min_weight_fraction_leaf": 0.05, "max_depth": 3},
        {"min_impurity_decrease": 0.012, "min_samples_leaf": 5},
    ],
    ids=str,
)
@pytest.mark.parametrize("criterion", ["squared_error", "gini", "entropy"])
@pytest.mark.parametrize("outputs", [0, slice(None)], ids=["one output", "two"])
def test_with_no_random_choice_a_tree_is_scikit_learns(settings, criterion, outputs):
    kind = RandomForestRegressor if criterion == "squared_error" else RandomForestClassifier
    model = kind(1, bootstrap=False, max_features=None, criterion=criterion, random_state=0, **settings)
    y = (np.digitize(RESPONSES, [-0.5, 1]) if is_classifier(model) else RESPONSES + 100)[:, outputs]
    ours, theirs = (each.fit(SMOOTH, y, WEIGHTS).estimators_[0] for each in (model, namesake(model)))
    # scikit-learn goes on to split a pure node if rounding leaves it an impurity.
    mixed = SMOOTH[theirs.tree_.impurity[theirs.apply(SMOOTH)] > 1e-12]
    compared = {
        "impurity": SMOOTH,
        "value": SMOOTH,
        "n_node_samples": mixed,
        "weighted_n_node_samples": mixed,
    }
    for name, rows in compared.items():
        mine, expected = (getattr(each.tree_, name)[each.apply(rows)] for each in (ours, theirs))
        assert_allclose(mine, expected, atol=1e-9, err_msg=name)
    assert (ours.tree_.threshold[0], ours.get_depth()) == (theirs.tree_.threshold[0], theirs.get_depth())


@pytest.mark.parametrize(
    ("kind", "data"),
    [(RandomForestClassifier, data) for data in (CANCER, DIGITS)]
    + [(RandomForestRegressor, data) for data in (DIABETES, VISITS)],
    ids=["cancer", "digits", "diabetes", "visits"],
)
def test_the_score_is_within_the_spread_of_scikit_learns_seeds(kind, data):
    X, y = data
    models = [kind(15, random_state=seed) for seed in range(4)]
    ours, theirs = (
        [model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) for model in some]
        for some in (models, map(namesake, models))
    )
    assert np.mean(ours) >= min(theirs)


def test_attributes_are_scikit_learns():
    model = RandomForestClassifier(oob_score=True, random_state=0).fit(*WINE)
    expected = namesake(model).fit(*WINE)
    for ours, theirs in ((model, expected), (model.estimators_[0], expected.estimators_[0])):
        for name in [name for name in vars(theirs) if name.endswith("_")]:
            assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name)), name
    assert model.oob_score_ == pytest.approx(expected.oob_score_, abs=0.03)
    assert np.corrcoef(model.feature_importances_, expected.feature_importances_)[0, 1] > 0.8
    assert "class: " in tree.export_text(model.estimators_[0])


def test_each_tree_is_grown_on_its_sample_and_scored_on_the_rest():
    X, y = DIABETES
    model = RandomForestRegressor(12, max_samples=0.4, oob_score=True, random_state=0).fit(X, y)
    is_out = np.array([~np.isin(np.arange(len(y)), rows) for rows in model.estimators_samples_])
    found = np.array([each.predict(X) for each in model.estimators_])
    assert {len(rows) for rows in model.estimators_samples_} == {176}
    assert_allclose(found[~is_out], np.broadcast_to(y, found.shape)[~is_out])
    assert_allclose(model.oob_prediction_, np.average(found, 0, is_out))
    assert model.oob_score_ == r2_score(y, model.oob_prediction_)


@pytest.mark.parametrize("bootstrap", [True, False])
@pytest.mark.parametrize(
    ("class_weight", "shares"),
    [("balanced", [1, 1]), ("balanced_subsample", [1, 1]), ({0: 1, 1: 9}, [212, 9 * 357])],
)
def test_class_weights_reach_the_root(class_weight, shares, bootstrap):
    model = RandomForestClassifier(
        20, max_depth=1, class_weight=class_weight, bootstrap=bootstrap, random_state=0
    )
    roots = [each.tree_.value[0, 0] for each in model.fit(*CANCER).estimators_]
    assert_allclose(np.mean(roots, axis=0), np.divide(shares, sum(shares)), atol=0.015)


@pytest.mark.parametrize(("given", "roots"), [(None, 1), (1, 13), ("log2", 6), (0.25, 6)])
def test_fewer_features_vary_the_root(given, roots):
    model = RandomForestClassifier(60, max_depth=1, max_features=given, bootstrap=False, random_state=0)
    found = len({each.tree_.feature[0] for each in model.fit(*WINE).estimators_})
    assert found == roots if given in (None, 1) else roots <= found < 13


def test_a_seed_decides_the_forest_on_any_threads_and_in_any_steps():
    expected = RandomForestClassifier(6, random_state=1, n_jobs=1).fit(*WINE).predict_proba(WINE[0])
    model = RandomForestClassifier(2, random_state=1, n_jobs=3, warm_start=True).fit(*WINE)
    first = model.estimators_[0]
    assert_array_equal(model.set_params(n_estimators=6).fit(*WINE).predict_proba(WINE[0]), expected)
    assert model.estimators_[0] is first
    with pytest.raises(ValueError, match="same classes"):
        model.set_params(n_estimators=7).fit(WINE[0], WINE[1] + 1)


@pytest.mark.parametrize("rows", [30, 3000])
@pytest.mark.parametrize("like", [-9, 9, None], ids=["low", "high", "neither"])
def test_missing_values_go_where_they_belong(rows, like):
    x = np.linspace(-1, 1, rows)
    is_missing = np.arange(rows) % 3 == 0
    y = is_missing if like is None else np.where(is_missing, like, x) > 0.3
    X = np.where(is_missing, np.nan, x)[:, None]
    assert RandomForestClassifier(1, max_depth=1, bootstrap=False).fit(X, y).score(X, y) > 0.995


def test_outliers_and_near_twins_do_not_hide_a_split():
    x = np.r_[1 + np.arange(2000) * 2.0**-23, 1e30, -1e30][:, None]
    y = np.arange(2002) // 7 % 2
    assert RandomForestClassifier(1, bootstrap=False).fit(x, y).score(x, y) == 1


def test_a_vast_sparse_matrix_stays_sparse_and_gives_the_same_trees():
    X = sparse.random_array((4000, 4), density=0.3, format="csr", rng=RNG, data_sampler=RNG.standard_normal)
    y = np.sin(X @ np.arange(4.0))
    vast = sparse.hstack([X, sparse.csr_array((4000, 30_000))], format="csr")
    _, ranks, _ = dml("shared/growth", "ranked")(vast)
    dense_ranks = dml("shared/growth", "ranked")(X.toarray())[1]
    assert ranks.nnz == X.nnz and np.ptp(ranks[:4].toarray() - dense_ranks, axis=1).max() == 0
    settings = {"n_estimators": 1, "max_depth": 1, "bootstrap": False}
    found = RandomForestRegressor(**settings).fit(vast, y).predict(vast)
    assert_allclose(found, RandomForestRegressor(**settings).fit(X, y).predict(X))


def test_a_dask_array_larger_than_memory():
    X, y = datasets.make_classification(
        6000, 20, n_clusters_per_class=1, class_sep=2, shuffle=False, random_state=0
    )
    with larger_than_memory(X) as vast:
        with pytest.warns(UserWarning, match="each tree sees only"):
            model = RandomForestClassifier(8, random_state=0).fit(vast, y)
        predicted = model.predict(vast).compute(scheduler="synchronous")
        few = RandomForestClassifier(2, max_samples=50, random_state=0).fit(vast, y)
    assert np.mean(predicted == y) > 0.97  # although the rows are sorted by class
    for each, rows in zip(few.estimators_, few.estimators_samples_, strict=True):
        assert len(rows) == 50
        assert_array_equal(each.predict(X[rows]), y[rows])
