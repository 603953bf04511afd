"""Arguments and results, nesting, and what is refused."""

import collections
import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.special
from numpy.testing import assert_allclose

import matfuse as mf

Pair = collections.namedtuple("Pair", "left right")
x, y = np.array([1.0, 2.0, 3.0]), np.array([0.5, -1.0, 2.0])


def cubes(a, b=1.0):
    return (b * a**3).sum()


def test_argnums():
    assert_allclose(mf.grad(cubes)(x, y), 3 * y * x**2)
    assert_allclose(mf.grad(cubes, -1)(x, y), x**3)
    assert_allclose(mf.grad(cubes)(x, b=y), 3 * y * x**2)
    by_b, by_a = both = mf.grad(cubes, [1, 0])(x, y)
    assert type(both) is tuple
    assert_allclose([by_a, by_b], [3 * y * x**2, x**3])
    assert len(mf.grad(cubes, (0,))(x)) == 1


def test_one_array_as_two_arguments_is_two_variables():
    assert_allclose(mf.grad(cubes)(x, x), 3 * x**3)
    assert_allclose(mf.jit(lambda a: mf.grad(lambda b: (b * a).sum())(a))(x), x)


def test_containers_come_back_as_they_went_in():
    def loss(model):
        return cubes(model["pair"].left, model["pair"].right) + model["rates"][0] ** 2

    found = mf.grad(loss)({"pair": Pair(x, y), "rates": [3.0, np.ones((2, 2))], "nothing": None})
    assert list(found) == ["pair", "rates", "nothing"] and found["nothing"] is None
    assert type(found["pair"]) is Pair and type(found["rates"]) is list
    assert_allclose(found["pair"].right, x**3)
    assert found["rates"][0] == 6.0 and found["rates"][1].tolist() == [[0, 0], [0, 0]]


def test_has_aux():
    def loss(a):
        return cubes(a), {"doubled": 2 * a, "name": "cubes"}

    (value, aux), found = mf.value_and_grad(loss, has_aux=True)(x)
    assert (value, type(value), aux["name"], aux["doubled"].tolist()) == (36, np.float64, "cubes", [2, 4, 6])
    assert_allclose(found, 3 * x**2)
    assert_allclose(mf.grad(loss, has_aux=True)(x)[0], found)
    assert_allclose(mf.hvp(loss, has_aux=True)(x, y)[0], 6 * x * y)


def test_the_vector_follows_the_last_argument_that_is_differentiated():
    assert_allclose(mf.hvp(cubes)(x, np.array([1, 0, 2], np.int8), y), 6 * x * y * [1, 0, 2])
    assert_allclose(mf.hvp(lambda b, a: cubes(a, b), 1)(y, x, x), 6 * x * y * x)
    assert_allclose(mf.hvp(cubes, (0, 1))(x, y, (0 * x, 1 + 0 * x)), [3 * x**2, 0 * x])
    found = mf.hvp(lambda p: cubes(p["a"], p["b"]))({"a": x, "b": y}, {"b": 0 * x, "a": y})
    assert_allclose(found["a"], 6 * x * y * y)


def test_gradients_nest():
    assert mf.grad(mf.grad(mf.grad(np.sin)))(0.5) == pytest.approx(-np.cos(0.5))
    # The inner gradient is 1 whatever `a` is. It would be 2 if the two variables were confused.
    assert mf.grad(lambda a: a * mf.grad(lambda b: a + b)(a))(1.0) == 1

    def after_a_step(rate, w):
        return cubes(w - rate * mf.grad(cubes)(w))

    assert mf.grad(after_a_step)(0.1, x) == pytest.approx((-9 * x**2 * (x - 0.3 * x**2) ** 2).sum())


class Model:
    def __init__(self, weight):
        self.weight = weight

    @mf.fuse
    def fused(self, a):
        return cubes(a, self.weight)

    def __call__(self, a):
        return cubes(a, self.weight)


@pytest.mark.parametrize(
    "function",
    [
        mf.jit(lambda a: cubes(a, y)),
        mf.fuse(lambda a: cubes(a, y)),
        lambda a: mf.jit(cubes, static="b")(a * y, 1.0) * 0 + mf.fuse(cubes)(a, y),
        Model(y),
        Model(y).fused,
        mf.fuse(Model(y)),
    ],
)
def test_any_kind_of_function(function):
    assert_allclose(mf.grad(function)(x), 3 * y * x**2)


def test_a_gradient_is_part_of_the_jit_function_that_calls_it(traces):
    step = mf.jit(lambda a, b: a - 0.1 * mf.grad(cubes)(a, b))
    assert_allclose(step(x.astype(np.float32), y), x - 0.3 * y * x**2)
    assert str(step.explain(np.ones(999), np.ones(999))).count("fused rows") == 1 and not traces


def test_arguments_are_left_as_they_are():
    def loss(a):
        a *= 2
        a[0] = 0
        return cubes(a)

    given = x.copy()
    assert_allclose(mf.grad(loss)(given), [0, 96, 216])
    assert given.tolist() == x.tolist()


def test_it_pickles():
    assert_allclose(pickle.loads(pickle.dumps(mf.grad(cubes, 1)))(x, y), x**3)


@pytest.mark.parametrize("method", ["Newton-CG", "trust-ncg", "trust-krylov", "trust-constr"])
def test_scipy_minimises_with_it(method, rng):
    def loss(w, X, labels):
        return np.logaddexp(0, -labels * (X @ w)).mean() + 0.01 * np.linalg.norm(w) ** 2

    X = rng.normal(size=(200, 4))
    labels = np.sign(X @ np.arange(4) + rng.normal(size=200))
    found = scipy.optimize.minimize(
        mf.value_and_grad(loss), np.zeros(4), args=(X, labels), jac=True, hessp=mf.hvp(loss), method=method
    )
    assert_allclose(
        found.x, scipy.optimize.minimize(loss, np.zeros(4), args=(X, labels), tol=1e-9).x, atol=2e-3
    )


def opaque(a):
    smoothed = np.unwrap(a)
    return smoothed.sum()


REFUSED = {
    "`numpy.unwrap`": (lambda: mf.grad(opaque)(x), "np.unwrap(a)"),
    "`scipy.linalg.expm`": (lambda: mf.grad(lambda a: scipy.linalg.expm(np.diag(a)).sum())(x), "expm("),
    "cannot differentiate `j0`": (lambda: mf.grad(lambda a: scipy.special.j0(a).sum())(x), "j0(a)"),
    "cannot differentiate `nanmedian`": (lambda: mf.grad(lambda a: np.nanmedian(a))(x), "nanmedian(a)"),
    "cannot differentiate through conversion": (lambda: mf.grad(lambda a: sum(a.tolist()))(x), "tolist"),
    "through complex numbers": (lambda: mf.grad(lambda a: abs(a * 1j).sum())(x), "1j"),
    "by `a`, which holds int64": (lambda: mf.grad(cubes)(np.arange(3)), "np.arange(3)"),
    "by `b`, which holds int64": (lambda: mf.grad(cubes, 1)(x, 2), "(x, 2)"),
    "which holds complex128": (lambda: mf.grad(cubes)(x + 0j), "0j"),
    "which holds a `str`": (lambda: mf.grad(cubes)([x, "name"]), '"name"'),
    "not an array of shape (3,)": (lambda: mf.grad(lambda a: np.exp(a))(x), "np.exp(a)"),
    "not an array of shape (1,)": (lambda: mf.grad(lambda a: a[:1])(x), "a[:1]"),
    "not a scalar of type int64": (lambda: mf.grad(lambda a: a.argmax())(x), "argmax"),
    "not a `tuple` of 2": (lambda: mf.grad(lambda a: (a.sum(), a))(x), "(a.sum(), a)"),
    "not a `NoneType`": (lambda: mf.grad(lambda a: None)(x), "None"),
    "must return a pair": (lambda: mf.grad(cubes, has_aux=True)(x), "has_aux"),
    "the call has 1 positional": (lambda: mf.grad(cubes, 1)(x, b=y), "b=y"),
    "names an argument twice": (lambda: mf.grad(cubes, (0, -2))(x, y), "(0, -2)"),
    "must be an int": (lambda: mf.grad(cubes, "a"), '"a"'),
    "takes a function": (lambda: mf.grad(x), "mf.grad(x)"),
    "must have the form of the gradient": (lambda: mf.hvp(cubes)(x, y[:2]), "y[:2]"),
    "`jit` is still tracing": (
        lambda: mf.jit(mf.grad(lambda a: a.sum() if a[0] > 0 else 0.0))(x),
        "a[0] > 0",
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_differentiated_is_an_error_at_its_line(message):
    attempt, line = REFUSED[message]
    with pytest.raises(mf.Error) as raised:
        attempt()
    assert message in raised.value.message
    assert line in raised.value.span.source_line


def test_an_operation_with_no_rule_is_harmless_beside_the_gradient():
    def loss(a, b):
        return cubes(a) * scipy.special.j0(b).sum() * (scipy.special.j0(a[0]) > 0), np.nanmedian(a)

    found, median = mf.grad(loss, has_aux=True)(x, y)
    assert_allclose(found, 3 * x**2 * scipy.special.j0(y).sum())
    assert median == 2
