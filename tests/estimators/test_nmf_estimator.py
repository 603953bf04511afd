import numpy as np
import pytest
from estimator_checks import assert_passes_checks, larger_than_memory
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import datasets, decomposition
from sklearn.exceptions import ConvergenceWarning

from matfuse.sklearn import NMF, _nmf

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

DIGITS = datasets.load_digits().data[:200]
START = {"W": np.random.default_rng(0).random((200, 4)), "H": np.random.default_rng(1).random((4, 64))}
SOLVERS = [{}, {"solver": "mu"}, {"solver": "mu", "beta_loss": "kullback-leibler"}]
PENALTY = {"alpha_W": 0.01, "alpha_H": 0.03, "l1_ratio": 0.3}


def both(X, start=None, **settings):
    """Our W and model, and scikit-learn's."""
    models = [kind(4, **settings) for kind in (NMF, decomposition.NMF)]
    return [(m.fit_transform(X, **{k: F.copy() for k, F in (start or {}).items()}), m) for m in models]


def test_checks():
    assert_passes_checks(NMF(2, tol=3e-3))


@pytest.mark.parametrize("storage, penalty", [(np.asarray, {}), (sparse.csr_array, PENALTY)])
@pytest.mark.parametrize("solver", SOLVERS, ids=str)
def test_from_a_given_start_it_takes_scikit_learns_steps(solver, storage, penalty):
    X = storage(DIGITS)
    (W, ours), (expected, theirs) = both(X, START, init="custom", tol=0.01, **solver, **penalty)
    assert_allclose(W, expected, atol=1e-6)
    assert_allclose(ours.components_, theirs.components_, atol=1e-6)
    assert ours.n_iter_ == theirs.n_iter_ < 200
    assert ours.reconstruction_err_ == pytest.approx(theirs.reconstruction_err_)
    if "beta_loss" in solver:  # scikit-learn's transform then adds the l1 penalty again at each update
        for model in (ours, theirs):
            model.set_params(l1_ratio=0)
    assert_allclose(ours.transform(X[:20]), theirs.transform(X[:20]), atol=1e-6)


def test_transform_in_batches(monkeypatch):
    model = NMF(4, tol=0, max_iter=5).fit(DIGITS)
    whole = model.transform(DIGITS)
    monkeypatch.setattr(_nmf, "ROWS_IN_CACHE", 120)
    assert_allclose(model.transform(sparse.csc_array(DIGITS)), whole, atol=1e-12)


@pytest.mark.parametrize("init", [None, "nndsvd", "nndsvda"])
def test_starts_from_singular_vectors(init):
    (W, ours), (expected, theirs) = both(DIGITS, init=init, max_iter=1, random_state=0)
    assert_allclose(W, expected, atol=1e-3)
    assert_allclose(ours.components_, theirs.components_, atol=1e-3)


@pytest.mark.parametrize("init", ["random", "nndsvdar"])
def test_error_is_within_the_spread_of_scikit_learns_seeds(init):
    fits = [both(DIGITS, init=init, random_state=seed) for seed in range(3)]
    ours, theirs = np.array([[model.reconstruction_err_ for _, model in pair] for pair in fits]).T
    assert len(set(ours)) == 3 and np.median(ours) <= max(theirs) * (1 + 1e-4)


@pytest.mark.parametrize("solver", SOLVERS, ids=str)
def test_weights_are_repeats(solver):
    w = np.arange(200) % 3
    weighted = NMF(4, max_iter=20, **solver, **PENALTY).fit(DIGITS, sample_weight=w)
    repeated = NMF(4, max_iter=20, **solver, **PENALTY).fit(DIGITS.repeat(w, axis=0))
    assert_allclose(weighted.components_, repeated.components_, atol=1e-8)
    assert weighted.reconstruction_err_ == pytest.approx(repeated.reconstruction_err_)


@pytest.mark.parametrize("solver, lines", [("cd", 10), ("mu", 1)])
def test_verbose_and_running_out_of_iterations(solver, lines, capsys):
    with pytest.warns(ConvergenceWarning, match="max_iter=10"):
        NMF(4, solver=solver, max_iter=10, verbose=1).fit(DIGITS)
    assert len(capsys.readouterr().out.splitlines()) == lines


@pytest.mark.parametrize(
    "settings, given, complaint",
    [
        ({"beta_loss": "itakura-saito", "solver": "mu"}, {}, "does not support beta_loss"),
        ({"beta_loss": "kullback-leibler"}, {}, "needs solver='mu'"),
        ({"init": "custom"}, {"H": START["H"]}, "needs both"),
        ({"init": "custom", "n_components": 3}, START, "W must have the shape"),
        ({"init": "nndsvd", "n_components": 65}, {}, "needs n_components <="),
    ],
)
def test_refusals(settings, given, complaint):
    with pytest.raises(ValueError, match=complaint):
        NMF(**settings).fit(DIGITS, **given)


def test_larger_than_memory():
    X = np.tile(DIGITS, (10, 1))
    with larger_than_memory(X) as spread:
        model = NMF(2, max_iter=2).fit(spread)
    assert_allclose(model.components_, NMF(2, max_iter=2).fit(X).components_, atol=1e-8)
