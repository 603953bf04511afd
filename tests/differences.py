"""Checking gradients against finite differences of the plain function."""

import contextlib
from unittest import mock

import numpy as np
import scipy.sparse as sp

import matfuse as mf
from matfuse.transforms.gradients import reverse

STEP = 1e-4


def dense(value):
    return value.toarray() if sp.issparse(value) else value


def slope(function, point, direction):
    """A central difference of the fourth order, of a function that gives a list of arrays."""

    def at(steps):
        return function(*[x + steps * STEP * v for x, v in zip(point, direction)])

    return [
        (8 * (dense(b) - dense(c)) - (dense(a) - dense(d))) / (12 * STEP)
        for a, b, c, d in zip(at(2), at(1), at(-1), at(-2))
    ]


def direction_like(x, rng):
    """Along a sparse matrix's stored cells only."""
    if sp.issparse(x):
        return sp.csr_array((rng.uniform(-1, 1, x.nnz), x.indices, x.indptr), shape=x.shape)
    return rng.uniform(-1, 1, np.shape(x))[()]


def assert_derivatives(plain, value_and_grad, hvp, point, tolerance=1e-7):
    """`value_and_grad(*point)` and `hvp(*point, direction)` give a gradient by each of `point`."""
    rng = np.random.default_rng(1)
    value, gradients = value_and_grad(*point)
    np.testing.assert_allclose(value, plain(*map(dense, point)), rtol=1e-10, atol=1e-12)
    direction = tuple([direction_like(x, rng) for x in point])
    for at, (x, gradient) in enumerate(zip(point, gradients, strict=True)):
        assert (np.shape(gradient), sp.issparse(gradient)) == (np.shape(x), sp.issparse(x))
        only = [v * (place == at) for place, v in enumerate(direction)]
        (want,) = slope(lambda *moved: [plain(*map(dense, moved))], point, only)
        terms = dense(gradient) * dense(direction[at])
        assert abs(np.sum(terms) - want) <= tolerance * (np.abs(terms).sum() + abs(value) + 1e-3), (
            f"by input {at}"
        )
    if hvp:
        wanted = slope(lambda *moved: value_and_grad(*moved)[1], point, direction)
        scale = max([np.abs(dense(each)).max(initial=1) for each in (*wanted, *gradients)])
        for got, want in zip(hvp(*point, direction), wanted, strict=True):
            np.testing.assert_allclose(dense(got), want, rtol=0, atol=10 * tolerance * scale)


def assert_differentiates(loss, *point, has_hessian=True, tolerance=1e-7):
    places = tuple(range(len(point)))
    hvp = mf.hvp(loss, places) if has_hessian else None
    assert_derivatives(loss, mf.value_and_grad(loss, places), hvp, point, tolerance)


@contextlib.contextmanager
def noting_rules():
    """The operators whose rules were asked for."""
    seen, rules_for = set(), reverse.rules_for
    with mock.patch.object(reverse, "rules_for", lambda op: seen.add(op) or rules_for(op)):
        yield seen
