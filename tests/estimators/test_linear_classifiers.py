import numpy as np
import pytest
from estimator_checks import assert_passes_checks, larger_than_memory
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn import datasets, linear_model, svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

from matfuse.sklearn import LinearSVC, LogisticRegression

BOTH = [LogisticRegression, LinearSVC]
NAMESAKES = {LogisticRegression: linear_model.LogisticRegression, LinearSVC: svm.LinearSVC}
EXACT = {LogisticRegression: {"solver": "newton-cg"}, LinearSVC: {"dual": False}}
REAL = {
    name: getattr(datasets, f"load_{name}")(return_X_y=True) for name in ["wine", "breast_cancer", "digits"]
}
X, y = datasets.load_iris(return_X_y=True)
X, y = scale(X)[20:] + 0.5, y[20:]  # classes of unequal sizes
WEIGHTS = np.random.default_rng(0).exponential(size=len(y)) * (np.arange(len(y)) % 7 > 0)

pytestmark = pytest.mark.usefixtures("interpreted_while_loops")


def objective(model, X, y):
    scores, observed = model.decision_function(X), y[:, None] == model.classes_
    penalty = np.sum(model.coef_**2) / 2
    if isinstance(model, svm.LinearSVC):
        sides = 2 * (observed[:, 1] if scores.ndim == 1 else observed) - 1
        loss = np.sum(np.maximum(1 - sides * scores, 0) ** 2)
        return model.C * loss + penalty + np.sum(model.intercept_**2) / 2
    scores = np.column_stack([0 * scores, scores]) if scores.ndim == 1 else scores
    return penalty - model.C * np.sum(special.log_softmax(scores, axis=1)[observed])


def assert_agrees(kind, X, y, weights=None, **settings):
    settings |= {"tol": 1e-10, "max_iter": 10_000}
    expected = NAMESAKES[kind](**settings | EXACT[kind]).fit(X, y, weights)
    model = kind(**settings).fit(X, y, weights)
    for name in [name for name in vars(expected) if name.endswith("_")]:
        ours, theirs = getattr(model, name), getattr(expected, name)
        assert (np.shape(ours), np.asarray(ours).dtype) == (np.shape(theirs), np.asarray(theirs).dtype), name
        if name != "n_iter_":
            assert_allclose(ours, theirs, atol=2e-5, err_msg=name)


@pytest.mark.parametrize("kind", BOTH)
def test_estimator_checks(kind):
    assert_passes_checks(kind())


@pytest.mark.parametrize("data", REAL)
@pytest.mark.parametrize("kind", BOTH)
def test_the_objective_is_no_worse(kind, data, recwarn):
    ours = objective(kind().fit(*REAL[data]), *REAL[data])
    assert not recwarn
    best = NAMESAKES[kind](**EXACT[kind], tol=1e-4 if data == "digits" else 1e-8).fit(*REAL[data])
    assert ours <= objective(best, *REAL[data]) * (1 + 1e-6)


@pytest.mark.parametrize("labels", [y, y == 2], ids=["three", "two"])
@pytest.mark.parametrize(
    "settings",
    [{"C": 0.05}, {"fit_intercept": False}, {"class_weight": "balanced"}, {"class_weight": {0: 0.2, 1: 3}}],
    ids=str,
)
@pytest.mark.parametrize("kind", BOTH)
def test_fitted_attributes(kind, settings, labels):
    assert_agrees(kind, X, labels, WEIGHTS, **settings)


def test_intercept_scaling():
    assert_agrees(LinearSVC, X, y, intercept_scaling=7)


def test_no_penalty():
    sepals = X[:, :1]
    assert_agrees(LogisticRegression, sepals, y, C=np.inf)
    unpenalised = LogisticRegression(penalty=None).fit(sepals, y)
    assert_allclose(unpenalised.coef_, LogisticRegression(C=np.inf).fit(sepals, y).coef_)


def test_no_penalty_on_classes_that_can_be_separated(recwarn):
    rng = np.random.default_rng(0)
    wide, weights = rng.standard_normal((len(y), 300)) + 5, rng.random(len(y))
    model = LogisticRegression(C=np.inf, class_weight="balanced").fit(wide, y, weights)
    assert model.predict_proba(wide)[np.arange(len(y)), y].min() > 1 - 1e-6
    assert not recwarn


def test_hundreds_of_correlated_features_are_decorrelated_once_steps_prove_slow():
    rng = np.random.default_rng(0)
    walks = rng.standard_normal((2000, 210)).cumsum(axis=1)
    labels = walks[:, 20] - walks[:, 25] + rng.logistic(size=2000) > 0
    best = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(walks, labels)
    model = LogisticRegression().fit(walks, labels)
    assert objective(model, walks, labels) <= objective(best, walks, labels) * (1 + 1e-7)
    assert model.n_iter_ <= 4


@pytest.mark.parametrize("kind", BOTH)
def test_a_signal_in_the_differences_of_hundreds_of_nearly_equal_features(kind):
    rng = np.random.default_rng(0)
    differences = rng.standard_normal((600, 210))
    features = 100 * rng.standard_normal((600, 1)) + differences / 100 + 500
    labels = differences[:, 0] - differences[:, 1] + rng.logistic(size=600) > 0
    solver = {"solver": "newton-cholesky"} if kind is LogisticRegression else {}
    best = NAMESAKES[kind](**solver, tol=1e-10).fit(features, labels)
    ours = objective(kind().fit(features, labels), features, labels)
    assert ours <= objective(best, features, labels) * (1 + 1e-6)


def test_machines_with_few_rows_inside_their_margins_converge_soon():
    assert LinearSVC().fit(*REAL["digits"]).n_iter_ < 250


@pytest.mark.parametrize("kind", BOTH)
def test_many_sparse_features(kind):
    noise = sparse.random_array((len(y), 300), density=0.02, random_state=0)
    assert_agrees(kind, sparse.hstack([X, noise], format="csr"), y, WEIGHTS)


@pytest.mark.parametrize("kind", BOTH)
def test_single_precision(kind):
    single = X.astype(np.float32)
    assert kind().fit(single, y).coef_.dtype == NAMESAKES[kind]().fit(single, y).coef_.dtype


@pytest.mark.parametrize("kind", BOTH)
def test_an_array_larger_than_memory(kind):
    features, labels = scale(REAL["breast_cancer"][0]), REAL["breast_cancer"][1]
    model = kind(C=0.001, tol=0.1)
    with larger_than_memory(features) as big:
        there = model.fit(big, labels).coef_
    assert_allclose(there, model.fit(features, labels).coef_, atol=1e-9)


@pytest.mark.parametrize("kind", BOTH)
def test_tol_max_iter_and_verbose(kind, capsys):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        assert kind(max_iter=2, verbose=1).fit(X, y).n_iter_ == 2
    assert len(capsys.readouterr().out.splitlines()) == 2
    assert kind(tol=0.3).fit(X, y).n_iter_ < kind().fit(X, y).n_iter_


@pytest.mark.parametrize("labels", [y, y == 2], ids=["three", "two"])
def test_warm_start(labels):
    model = LogisticRegression(warm_start=True).fit(X, labels)
    assert model.n_iter_ > 2 > model.fit(X, labels).n_iter_
    expected = LogisticRegression(C=0.1).fit(X, labels)
    assert_allclose(model.set_params(C=0.1).fit(X, labels).coef_, expected.coef_, atol=1e-3)


def test_a_warm_start_that_saturates_the_probabilities_gives_the_cold_fit():
    other, labels = X * 1e4, y[::-1]
    model = LogisticRegression(warm_start=True).fit(X, y).fit(other, labels)
    expected = linear_model.LogisticRegression(C=1e8, tol=1e-8).fit(X, labels)
    assert_allclose(model.predict_proba(other), expected.predict_proba(X), atol=1e-2)


@pytest.mark.parametrize("labels", [y, y == 2], ids=["three", "two"])
@pytest.mark.parametrize("outlier", [-999_999, 999_999])
def test_a_code_for_a_missing_value_does_not_end_the_fit_early(labels, outlier):
    coded = X.copy()
    coded[0 if outlier < 0 else -1, 3] = outlier  # on the side of its class, where it costs nothing
    expected = linear_model.LogisticRegression(tol=1e-10, solver="newton-cg")
    expected.fit(X[1:] if outlier < 0 else X[:-1], labels[1:] if outlier < 0 else labels[:-1])
    reached = objective(LogisticRegression().fit(coded, labels), coded, labels)
    assert reached <= objective(expected, coded, labels) * (1 + 1e-6)


def test_callbacks_are_refused():
    with pytest.raises(NotImplementedError, match="callbacks"):
        LogisticRegression().set_callbacks()
