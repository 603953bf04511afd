"""A gradient that a `fuse` function calls."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import matfuse as mf

rng = np.random.default_rng(0)
X, y = np.asfortranarray(rng.normal(size=(300, 5))), rng.normal(size=300)
S = sp.random_array((300, 40), density=0.05, format="csc", rng=rng)


def squares(w, X, y, penalty=0.0):
    return ((X @ w - y) ** 2).mean() + (penalty * w @ w if penalty > 0 else 0)


def masked(factors):
    return ((S != 0) * (S - factors["U"] @ factors["V"].T) ** 2).sum()


slope = mf.grad(squares)


def descends(w, X, y):
    momentum = np.zeros_like(w)
    for _ in range(8):
        momentum = 0.5 * momentum + slope(w - 0.05 * momentum, X, y, penalty=0.25)
        w = w - 0.1 * momentum
    return w


def makes_its_own(w, X, y):
    total = 0.0
    for step in range(8):
        value, (by_w, by_y) = mf.value_and_grad(squares, (0, 2))(w, X, y, 0.1 * (step % 2))
        w, total = w - 0.1 * by_w, total + value + by_y[0]
    return np.append(w, total)


def reads_a_global(U, V):
    for _ in range(8):
        U = U - 0.01 * mf.grad(of_U)(U, V)
    return U


def of_U(U, V):
    return masked({"U": U, "V": V})


def gets_a_dict(factors):
    U = factors["U"]
    for _ in range(4):
        found = mf.grad(masked)(factors)
        U = U + found["U"][0, 0]
    return U


class Annealed:
    def loss(self, w):
        return self.heat * (w**2).sum()

    def run(self, w):
        for step in range(8):
            self.heat = 1.0 + step // 3
            w = w - 0.1 * mf.grad(self.loss)(w)
        return w


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """A loop stops looking for regions once planning has cost it too long, which depends on the machine."""
    monkeypatch.setattr("matfuse.fusing.algebra.stepping.MOST_LOST", np.inf)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (descends, (np.ones(5), X, y)),
        (makes_its_own, (np.ones(5), X, y)),
        (reads_a_global, (np.ones((300, 2)), np.ones((40, 2)))),
    ],
)
def test_it_joins_the_algebra_around_it(function, arguments, region_runs):
    assert_allclose(mf.fuse(function, strict=True)(*arguments), function(*arguments), rtol=1e-11)
    assert len(region_runs) >= 4
    report = mf.fuse(function).explain(*arguments)
    assert "as matrix algebra" in report and "Python" not in report


def test_what_cannot_join_is_compiled_by_itself():
    factors = {"U": np.ones((300, 2)), "V": np.ones((40, 2))}
    assert_allclose(mf.fuse(gets_a_dict, strict=True)(factors), gets_a_dict(factors))
    assert "compiled by itself, as a gradient" in mf.fuse(gets_a_dict).explain(factors)


def test_it_sees_what_the_caller_has_just_assigned():
    want = Annealed().run(np.ones(3))
    with mf.configure(level=3):
        assert_allclose(mf.fuse(Annealed.run)(Annealed(), np.ones(3)), want)
    assert_allclose(want, 0.8**3 * 0.6**3 * 0.4**2)


def test_a_flag_that_the_loop_computes_is_not_compiled_in():
    def loss(w, X, is_heavy, scale):
        return ((X @ w) ** 2).mean() * scale * (2 if is_heavy else 1)

    def run(w, X):
        for _ in range(14):
            w = w - 0.05 * mf.grad(loss)(w, X, w @ w < 4, 1.5)
        return w

    assert_allclose(mf.fuse(run, strict=True)(np.ones(5), X), run(np.ones(5), X))


def test_data_that_is_not_finite_gives_the_same_as_without_fuse():
    def loss(w, X, y):
        return np.nansum((X @ w - y) ** 2)

    def run(w, X, y):
        for _ in range(4):
            w = w - 0.001 * mf.grad(loss)(w, X, y)
        return w

    gaps = np.where(y > 1, np.nan, y)
    found = mf.fuse(run, strict=True)(np.ones(5), X, gaps)
    assert np.isfinite(found).all()
    assert_allclose(found, run(np.ones(5), X, gaps))
