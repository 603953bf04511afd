"""Factors that follow from a matrix's parts give what the formed matrix does."""

import pickle
from functools import partial, reduce
from unittest import mock

import numpy as np
import precise
import pytest
import scipy.sparse as sp
from factor_uses import WRITTEN, N, assert_as_accurate, factorise, outcome, uses

from matfuse.ops.checks import FactorisationError
from matfuse.ops.library.linalg import factored as ops
from matfuse.ops.library.linalg import updates
from matfuse.ops.library.linalg.solvers import INVERSE
from matfuse.ops.signature import facts_of
from matfuse.values import Sparse, as_dense, as_sparse


def updated(make):
    def case(random):
        A, U, V, B = make(random)
        F = ops.FACTORISE_UPDATE.reference(factorise(A), U, V)
        A, U, V = map(as_dense, (A, U, V))
        return F, A + U @ V, A + U.astype(np.longdouble) @ V, B

    return case


def ridge(random, small, mean=0):
    X = random.normal(size=(8, N)) + mean
    return small * np.eye(N), X.T, X, X.T @ random.normal(size=(8, 3))


def mended_diagonal(random, small):
    """The update makes up for cells of the diagonal that are nearly 0, while others are vast."""
    U = random.normal(size=(N, 8))
    return np.diag(np.repeat([small, 1, 1, small**-0.5], [5, 10, 20, 5])), U, U.T, random.normal(size=(N, 3))


def mended_general(random, small):
    A = precise.orthogonal(random, N) * np.where(np.arange(N) < 2, small, 1) @ precise.orthogonal(random, N)
    return A, random.normal(size=(N, 3)) / 6, random.normal(size=(3, N)) / 6, random.normal(size=(N, 1))


def downdate(random, small):
    A, u = precise.symmetric(random, N, 10), random.normal(size=(N, 1))
    u *= np.sqrt((1 - small) / (u.T @ np.linalg.solve(A, u)))
    return A, u, -u.T, random.normal(size=(N, 3))


def sparse_update(random, small):
    U = as_sparse(random.normal(size=(N, 4)) * (random.random((N, 4)) < 0.3))
    return as_sparse(np.diag(random.uniform(1, 2, N) * small)), U, as_sparse(U.to_dense().T), np.eye(N, 3)


@pytest.mark.parametrize("small", [1, 1e-3, 1e-6, 1e-9, 1e-12])
@pytest.mark.parametrize(
    "make", [ridge, partial(ridge, mean=30), mended_diagonal, mended_general, downdate, sparse_update]
)
def test_accuracy_of_an_update(make, small):
    names = ["Woodbury"] if small >= 1e-3 else ["Woodbury", "Cholesky", "LU", WRITTEN]
    assert_as_accurate(updated(lambda random: make(random, small)), names)


@pytest.mark.parametrize("A", [2 * np.eye(N), np.diag(np.linspace(1, 2, N)), np.eye(N) + 0.1])
@pytest.mark.parametrize(("scales", "halves"), [(-0.003, 1), (np.linspace(1, 1 + 1e-9, N), 0)])
def test_an_update_by_a_multiple_of_a_transpose_takes_a_symmetric_product(A, scales, halves):
    def make(random):
        U = random.normal(size=(N, 5))
        return A, U, U.T * scales, random.normal(size=(N, 3))

    with mock.patch.object(updates, "gram_of", side_effect=updates.gram_of) as product:
        assert_as_accurate(updated(make), ["Woodbury"], seeds=3)
    assert product.call_count == 3 * halves


def test_an_update_forms_nothing_large():
    random, n = np.random.default_rng(0), 200_000
    d, U, b = random.uniform(1, 2, (n, 1)), random.normal(size=(n, 3)) / 400, random.normal(size=(n, 1))
    F = factorise(Sparse.from_scipy(sp.diags_array(d[:, 0])))
    twice = ops.FACTORISE_UPDATE(ops.FACTORISE_UPDATE(F, U, U.T), U[::-1], U.T)
    x = ops.SOLVE_WITH(twice, b, False, "solve")
    np.testing.assert_allclose(d * x + (U + U[::-1]) @ (U.T @ x), b, atol=1e-13)
    small = np.eye(3) + U.T @ ((U + U[::-1]) / d)
    assert ops.LOG_DETERMINANT_OF(twice)[1] == pytest.approx(np.log(d).sum() + np.log(np.linalg.det(small)))
    assert twice.name == "Woodbury" and facts_of(twice).bytes < 1e9


def test_an_update_of_a_singular_matrix_is_formed():
    def make(random):
        U = random.normal(size=(N, 3))
        return np.diag(np.arange(N, dtype=float)), U, U.T, random.normal(size=(N, 3))

    assert_as_accurate(updated(make), ["Cholesky"])


def test_an_update_that_makes_a_singular_matrix_raises():
    u = np.full((64, 1), 1 / 8)
    F = ops.FACTORISE_UPDATE(factorise(np.eye(64)), u, -u.T)
    for written in "solve", "inv":
        with pytest.raises(FactorisationError, match=f"`{written}` was given a singular matrix"):
            ops.SOLVE_WITH(F, np.eye(64, 1), False, written)


def inverse_with_update(random, condition, noise, scale=1.0):
    """The information form of a Kalman filter. With little noise, the covariance form cancels."""
    P, H = precise.symmetric(random, N, condition), random.normal(size=(4, N))
    base = ops.FACTORISE_MULTIPLE(ops.FACTORISE_INVERSE(factorise(P)), scale, False)
    exact = scale * precise.eliminated(P, np.eye(N))[0] + (H.T / noise).astype(np.longdouble) @ H
    F = ops.FACTORISE_UPDATE(base, H.T / noise, H)
    return F, scale * INVERSE(P) + H.T / noise @ H, exact, random.normal(size=(N, 3))


@pytest.mark.parametrize("scale", [1.0, 0.9])
@pytest.mark.parametrize("noise", [100, 1, 1e-4, 1e-8])
@pytest.mark.parametrize("condition", [10, 1e4, 1e8, 1e12])
def test_accuracy_of_an_update_of_an_inverse(condition, noise, scale):
    names = ["Woodbury"] if condition < 1e8 and noise >= 1e-4 else ["Woodbury", "Cholesky", "LU", WRITTEN]
    assert_as_accurate(lambda random: inverse_with_update(random, condition, noise, scale), names)


@pytest.mark.parametrize("condition", [10, 1e5])
@pytest.mark.parametrize("kind", [precise.general, precise.symmetric, precise.lower])
def test_accuracy_of_an_inverse(kind, condition):
    def case(random):
        A = kind(random, N, condition)
        F = ops.FACTORISE_INVERSE(factorise(A))
        return F, INVERSE(A), precise.eliminated(A, np.eye(N))[0], random.normal(size=(N, 3))

    assert_as_accurate(case, ["product"])


def test_the_inverse_of_a_singular_matrix_raises_though_nothing_needs_its_cells():
    half = np.random.default_rng(0).normal(size=(N, 5))
    with pytest.raises(FactorisationError, match="`inv` was given a singular matrix"):
        ops.FACTORISE_INVERSE(factorise(half @ half.T))


def test_the_inverse_of_an_inverse_is_a_matrix_of_its_own():
    A = precise.general(np.random.default_rng(0), N, 10)
    twice = ops.INVERSE_OF(ops.FACTORISE_INVERSE(factorise(A)))
    assert (twice == A).all() and not np.shares_memory(twice, A)


@pytest.mark.parametrize(("c", "divides"), [(2 * np.pi, False), (-3.0, True), (1e-9, False), (1e9, True)])
@pytest.mark.parametrize(
    ("kind", "name"),
    [(precise.general, "LU"), (precise.symmetric, "Cholesky"), (precise.lower, "triangular")],
)
def test_accuracy_of_a_multiple(kind, name, c, divides):
    def case(random):
        A, scaled = kind(random, N, 1e4), np.divide if divides else np.multiply
        F = ops.FACTORISE_MULTIPLE(factorise(A), c, divides)
        return F, scaled(A, c), scaled(A.astype(np.longdouble), c), random.normal(size=(N, 3))

    assert_as_accurate(case, [name])


def test_a_scalar_that_undoes_a_scale_costs_the_determinant_no_digits():
    F = ops.FACTORISE_MULTIPLE(factorise(np.diag(np.full(900, 2.0**-200))), 2.0**200, False)
    assert ops.LOG_DETERMINANT_OF(F) == (1, 0)


def assert_as_written(F, A):
    assert F.name == WRITTEN
    for both in uses(F, A, np.eye(N, 3)).values():
        ours, written = map(outcome, both)
        assert ours == written if isinstance(written, str) else np.allclose(ours, written, equal_nan=True)


@pytest.mark.parametrize("divides", [False, True])
@pytest.mark.parametrize("c", [0.0, np.inf, np.nan])
def test_a_scalar_that_is_zero_or_not_finite_goes_as_written(c, divides):
    A = precise.symmetric(np.random.default_rng(0), N, 10)
    with np.errstate(all="ignore"):
        assert_as_written(ops.FACTORISE_MULTIPLE(factorise(A), c, divides), A / c if divides else A * c)


def links_of(text, random, condition, spread=10):
    """A capital is a lower triangle, and a small letter its transpose; but "+" and "-" are diagonals."""
    L, M = (np.linalg.cholesky(precise.symmetric(random, N, condition)) for _ in range(2))
    d = precise.scales(random, N, spread)
    known = {"L": L, "l": L.T, "M": M, "m": M.T, "+": d, "-": d * random.choice([-1, 1], (N, 1))}
    kinds = "".join("d" if letter in "+-" else "L" if letter.isupper() else "U" for letter in text)
    return kinds, [known[letter] for letter in text]


def product_of(links, dtype=float):
    return reduce(np.matmul, [(np.diag(x[:, 0]) if x.shape[1] == 1 else x).astype(dtype) for x in links])


@pytest.mark.parametrize(("condition", "spread"), [(10, 10), (1e4, 10), (10, 1e5), (1e12, 1)])
@pytest.mark.parametrize("text", ["Ll", "lL", "L+l", "L-l", "Lm", "LM", "+Ll+", "-L+m", "LMml"])
def test_accuracy_of_a_chain(text, condition, spread):
    def case(random):
        kinds, links = links_of(text, random, condition, spread)
        F = ops.FACTORISE_CHAIN(kinds, *links)
        return F, product_of(links), product_of(links, np.longdouble), random.normal(size=(N, 3))

    direct = "Cholesky" if text == "Ll" else "chain"
    assert_as_accurate(
        case, [direct, *["Cholesky", "LU", "triangular", WRITTEN] * (condition * spread > 100)]
    )


@pytest.mark.parametrize("cell", [0, np.nan])
@pytest.mark.parametrize("spoilt", [0, 1])
def test_a_chain_with_a_singular_or_non_finite_link_goes_as_written(spoilt, cell):
    kinds, links = links_of("L+l", np.random.default_rng(0), 10)
    links[spoilt][0, 0] = cell
    assert_as_written(ops.FACTORISE_CHAIN(kinds, *links), product_of(links))


def test_derived_factors_form_nothing_and_can_be_sent_to_processes():
    random = np.random.default_rng(0)
    kinds, links = links_of("L+l", random, 10)
    U, b = random.normal(size=(N, 2)), random.normal(size=(N, 1))
    parts = [ops.FACTORISE_CHAIN(kinds, *links)]
    parts.append(ops.FACTORISE_INVERSE(parts[-1]))
    parts.append(ops.FACTORISE_MULTIPLE(parts[-1], 3.0, True))
    parts.append(F := ops.FACTORISE_UPDATE(parts[-1], U, U.T))
    expected = np.linalg.solve(np.linalg.inv(product_of(links)) / 3 + U @ U.T, b)
    for each in F, pickle.loads(pickle.dumps(F)):
        np.testing.assert_allclose(ops.SOLVE_WITH(each, b, False, "solve"), expected, atol=1e-11)
    assert not any("matrix" in vars(part) for part in parts)


@pytest.mark.parametrize("least", [1, 1e-7])
def test_the_inverse_of_an_update_is_one_product_unless_a_cell_cancels(least):
    U = np.random.default_rng(0).normal(size=(N, 3)) / 3
    A = np.diag([least, *[1.0] * (N - 1)])
    F, exact = ops.FACTORISE_UPDATE(factorise(A), U, U.T), np.linalg.inv(A + U @ U.T)
    with mock.patch.object(
        updates.Woodbury, "solve", autospec=True, side_effect=updates.Woodbury.solve
    ) as solve:
        np.testing.assert_allclose(ops.INVERSE_OF(F), exact, atol=1e-13)
        np.testing.assert_allclose(ops.DIAGONAL_OF_INVERSE(F)[:, 0], exact.diagonal(), atol=1e-13)
    assert F.name == "Woodbury" and solve.call_count == 2 * (least < 1)
