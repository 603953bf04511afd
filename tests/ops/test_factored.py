"""Factors give what `solve`, `inv` and `det` give: about as accurately, and with the same errors."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import precise
import pytest
import scipy.sparse as sp
from factor_uses import WRITTEN, N, assert_as_accurate, factorise, outcome, uses

from matfuse.backends.reference.variables import is_unshared
from matfuse.ir import Facts, Kind
from matfuse.ops.checks import FactorisationError
from matfuse.ops.library.linalg import factored as ops
from matfuse.ops.library.linalg import lapack
from matfuse.ops.library.linalg.grams import IS_WELL_CONDITIONED
from matfuse.ops.library.linalg.solvers import INVERSE, SOLVE
from matfuse.ops.signature import facts_of
from matfuse.plan import cost
from matfuse.support import settings
from matfuse.values import Sparse, as_dense, as_sparse


def whole(make):
    def case(random):
        A = make(random)
        return factorise(A), A, as_dense(A), random.normal(size=(A.shape[0], 3))

    return case


KINDS = {
    "general": (precise.general, "LU"),
    "symmetric": (precise.symmetric, "Cholesky"),
    "nearly symmetric": (precise.nearly_symmetric, "Cholesky"),
    "not quite symmetric": (partial(precise.nearly_symmetric, ulps=1e3), "LU"),
    "negative definite": (lambda *given: -precise.symmetric(*given), "Cholesky"),
    "indefinite": (precise.indefinite, "LU"),
    "large mean": (precise.gram_of_large_mean, "Cholesky"),
    "lower": (precise.lower, "triangular"),
    "upper": (lambda *given: precise.lower(*given).T.copy(), "triangular"),
    "sparse band": (lambda *given: as_sparse(precise.banded(*given)), "banded"),
}


@pytest.mark.parametrize("condition", [10, 1e5, 1e8, 1e12])
@pytest.mark.parametrize("kind", KINDS)
def test_accuracy_at_any_condition(kind, condition):
    make, name = KINDS[kind]
    # Dividing its rows by their diagonal cells often leaves a triangular matrix well conditioned.
    names = [name] if condition < 1e10 else [WRITTEN, *["triangular"] * (name == "triangular")]
    assert_as_accurate(whole(lambda random: make(random, N, condition)), names)


@pytest.mark.parametrize("spread", [1e6, 1e20])
@pytest.mark.parametrize("axes", ["rows", "columns", "both"])
@pytest.mark.parametrize("kind", ["general", "symmetric", "lower"])
def test_accuracy_with_bad_scaling(kind, axes, spread):
    def scaled(random):
        scales = precise.scales(random, N, spread) / spread**0.5
        factors = {"rows": scales, "columns": scales.T, "both": scales * scales.T}
        return KINDS[kind][0](random, N, 100) * factors[axes]

    is_cholesky = (kind, axes) == ("symmetric", "both")
    is_given_up = spread > 1e10 and axes != "rows" and not is_cholesky
    name = "Cholesky" if is_cholesky else "triangular" if kind == "lower" else "LU"
    assert_as_accurate(whole(scaled), [WRITTEN if is_given_up else name])


@pytest.mark.skipif(lapack._bundled() is None, reason="this NumPy has no OpenBLAS of its own")
@pytest.mark.parametrize(("threads", "routine"), [(2, "dgetrf2"), (64, "dgetrf")])
def test_either_lu_routine_pivots_as_numpy_does(threads, routine):
    A = np.random.default_rng(0).normal(size=(450, 450))
    with settings.use(replace(settings.current(), threads=threads)):
        assert lapack.lu_routine(450) == routine
        F = factorise(A)
    assert F.name == "LU" and F.log_determinant() == pytest.approx(np.linalg.slogdet(A), rel=1e-13)
    np.testing.assert_allclose(F.solve(A[:, :3], False, "solve"), np.eye(450, 3), atol=1e-11)


def test_a_slight_asymmetry_that_adds_up_is_not_ignored():
    A = np.eye(300) + np.triu(np.full((300, 300), 4 * precise.EPSILON), 1) + 1e-30
    assert factorise(A).name == "LU"


def grid(side):
    line = sp.diags_array([-1.0, 2.5, -1.3], offsets=[-1, 0, 1], shape=(side, side))
    return sp.kronsum(line, line)


def shuffled(A):
    order = np.random.default_rng(0).permutation(A.shape[0])
    return A.tocsr()[order][:, order]


def scattered(n, per_row):
    return sp.random_array((n, n), density=per_row / n, rng=0) + (per_row + 1) * sp.eye_array(n)


@pytest.mark.parametrize(
    ("A", "storages", "name"),
    [
        (sp.diags_array(np.linspace(-2, 3, 200)), "both", "diagonal"),
        (sp.diags_array([1, 0.5, -2], offsets=[-1, 0, 1], shape=(40, 40)), "sparse", "tridiagonal"),
        (sp.diags_array([1, 0.5, -1], offsets=[-1, 0, 1], shape=(200, 200)), "both", "tridiagonal"),
        (sp.diags_array([1, 3, 0.5, -1], offsets=[-5, 0, 1, 2], shape=(200, 200)), "both", "banded"),
        (shuffled(grid(23)), "sparse", "sparse LU"),
        (sp.triu(scattered(510, 9)), "sparse", "sparse LU"),
        (scattered(510, 20), "both", "LU"),
    ],
)
def test_structure_is_found(A, storages, name):
    B = np.random.default_rng(0).normal(size=(A.shape[0], 2))
    for matrix in [Sparse.from_scipy(A), *[A.toarray()] * (storages == "both")]:
        F = factorise(matrix)
        assert F.name == name
        for ours, written in uses(F, matrix, B).values():
            expected = np.asarray(written())
            np.testing.assert_allclose(ours(), expected, rtol=1e-8, atol=1e-9 * abs(expected).max())


def spoilt(A, how):
    A = A.copy()
    if how == "zero row":
        A[7] = A[:, 7] = 0
    elif how == "dependent":
        A[7] = A[8] / 3 + A[9]
        A[:, 7] = A[:, 8] / 3 + A[:, 9]
    else:
        A[7, 7 if "diagonal" in how else 6] = A[7 if "diagonal" in how else 6, 7] = float(how[:3])
        A = np.tril(A) if not A[0, 1] else A
    return A


@pytest.mark.parametrize("how", ["zero row", "dependent", "nan", "inf", "nan diagonal", "inf diagonal"])
@pytest.mark.parametrize("storage", [as_dense, as_sparse])
@pytest.mark.parametrize("make", [precise.general, precise.symmetric, precise.lower, precise.banded])
def test_a_singular_or_non_finite_matrix_goes_exactly_as_written(make, storage, how):
    random = np.random.default_rng(0)
    A, B = storage(spoilt(make(random, N, 10), how)), random.normal(size=(N, 3))
    before, F = as_dense(A).copy(), factorise(A)
    for each in F, ops.FACTORISE_UPDATE(F, np.zeros((N, 1)), np.zeros((1, N))):
        assert each.name == WRITTEN
        for use, both in uses(each, A, B).items():
            ours, written = map(outcome, both)
            assert type(ours) is type(written)
            if use == "diagonal" and not isinstance(ours, str):  # summed in another order
                np.testing.assert_array_equal(np.isnan(ours), np.isnan(written))
            else:
                np.testing.assert_array_equal(ours, written)
    np.testing.assert_array_equal(as_dense(A), before)


@pytest.mark.parametrize("how", ["sound", "zero row", "nan", "inf diagonal", "ill-conditioned"])
def test_a_triangular_matrix_is_tested_by_whichever_use_comes_first(how):
    random = np.random.default_rng(0)
    A, B = precise.lower(random, N, 10), np.eye(N)[:, -2:]
    A = A if how == "sound" else A + 9 * np.tri(N, k=-1) if how == "ill-conditioned" else spoilt(A, how)
    for use in uses(None, A, B):
        ours, written = map(outcome, uses(F := factorise(A), A, B)[use])
        assert F.name == ("triangular" if how == "sound" else WRITTEN)
        if isinstance(written, str):
            assert ours == written
        else:
            np.testing.assert_allclose(ours, written, atol=1e-12)


@pytest.mark.parametrize("cell", [np.nan, np.inf])
@pytest.mark.parametrize("make", [precise.symmetric, precise.lower])
def test_a_non_finite_right_hand_side_spreads_as_written(make, cell):
    random = np.random.default_rng(0)
    A, B = make(random, N, 10), random.normal(size=(N, 3))
    B[9, 0] = cell
    F = factorise(A)
    assert F.name != WRITTEN
    for both in uses(F, A, B).values():
        np.testing.assert_array_equal(*[np.isfinite(outcome(compute)) for compute in both])


def test_a_solve_keeps_its_own_test_of_singularity():
    """The matrix is well conditioned once scaled, and yet `solve` refuses it for this right-hand side."""
    A = np.eye(N)
    A[:3, :3] = [[1, 1 - 1e-8, 0], [1 - 1e-8, 1, 1e9], [0, 1e9, 1e30]]
    F, refused, taken = factorise(A), np.eye(N)[:, 1:2], np.eye(N)[:, 5:6]
    assert F.name == "Cholesky" and (ops.SOLVE_WITH(F, taken, False, "solve") == taken).all()
    for use in "solve", "form":
        assert [*map(outcome, uses(F, A, refused)[use])] == ["`solve` was given a singular matrix"] * 2


def test_the_inverse_as_written_is_computed_once():
    F = factorise(precise.general(np.random.default_rng(0), N, 1e12))
    with mock.patch("numpy.linalg.inv", side_effect=np.linalg.inv) as inv:
        ops.SOLVE_WITH(F, np.eye(N, 2), False, "inv"), ops.INVERSE_FORM(F, np.eye(N, 2), "inv")
    assert inv.call_count == 1


@pytest.mark.parametrize(("n", "columns"), [(0, 2), (1, 1), (3, 0), (N, 0)])
def test_empty_and_tiny_operands(n, columns):
    A, B = np.eye(n) + 1, np.ones((n, columns))
    assert ops.SOLVE_WITH.reference(factorise(A), B, False, "solve").shape == (n, columns)
    np.testing.assert_allclose(ops.INVERSE_FORM.reference(factorise(A), B, "inv"), B.T @ INVERSE(A) @ B)
    assert ops.DETERMINANT_OF.reference(factorise(A)) == pytest.approx(n + 1)


def test_factors_keep_their_matrix_from_being_overwritten():
    A = np.tril(np.ones((N, N)))
    assert bool(is_unshared(A))
    F = factorise(A)
    assert F.name == "triangular" and not bool(is_unshared(A))


def test_factors_are_shared_by_threads_and_sent_to_processes():
    U = np.random.default_rng(0).normal(size=(N, 8))
    F, columns = ops.FACTORISE_UPDATE(factorise(np.eye(N)), U, U.T), np.eye(N)[:, :, None]
    with ThreadPoolExecutor(4) as pool:
        solved = list(pool.map(lambda b: ops.SOLVE_WITH(F, b, False, "inv"), columns))
    sent = pickle.loads(pickle.dumps(F))
    assert sent.name == "Woodbury"
    np.testing.assert_allclose(np.hstack(solved), ops.INVERSE_OF(sent), atol=1e-13)
    assert facts_of(F)[:2] == (Kind.FACTORS, (N, N))


def test_scipys_routines_serve_where_numpys_cannot_be_found():
    with (
        mock.patch.object(lapack, "_bundled", lambda: None),
        mock.patch.object(lapack, "_routine", lapack._routine.__wrapped__),
    ):
        for make, name in KINDS.values():
            assert_as_accurate(whole(lambda random, make=make: make(random, N, 10)), [name], seeds=1)


@pytest.mark.skipif(lapack._bundled() is None, reason="this NumPy has no OpenBLAS of its own")
def test_scipy_is_not_imported():
    code = (
        "import sys, numpy as np; from matfuse.ops.library.linalg.factored import *;"
        "from matfuse.ops.library.linalg.grams import *; A = np.eye(40) + 1;"
        "print(IS_WELL_CONDITIONED(A), round(DETERMINANT_OF(FACTORISE(A))), 'scipy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["True", "41", "False"]


@pytest.mark.parametrize(
    "A", [Facts.matrix(240, 240), Facts.matrix(3000, 3000), Facts.matrix(10**5, 10**5, True, 5e-5)]
)
def test_factorising_and_solving_is_priced_a_fifth_below_solve(A):
    def price(op, *inputs):
        return cost.operation_seconds(op, op.facts(*inputs), *inputs)

    B, options = Facts.matrix(A.rows, 3), map(Facts.constant, (False, "solve"))
    both = price(ops.FACTORISE, A) + price(ops.SOLVE_WITH, ops.FACTORISE.facts(A), B, *options)
    assert both < 0.8 * price(SOLVE, A, B)


@pytest.mark.parametrize("written", ["solve", "inv"])
def test_reciprocals_raise_for_a_zero(written):
    np.testing.assert_array_equal(ops.RECIPROCALS(np.array([[2.0], [-4]]), written), [[0.5], [-0.25]])
    with pytest.raises(FactorisationError, match=f"`{written}` was given a singular matrix"):
        ops.RECIPROCALS(np.array([[2.0], [0]]), written)


@pytest.mark.parametrize("storage", [as_dense, as_sparse])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_condition_of_a_gram_matrix(storage, dtype):
    def verdict(G):
        return IS_WELL_CONDITIONED.reference(storage(G.astype(dtype)))

    random = np.random.default_rng(0)
    good, scales = precise.symmetric(random, N, 3e3), precise.scales(random, N, 1e9)
    assert verdict(good) is True and verdict(good * scales * scales.T) and verdict(spoilt(good, "zero row"))
    assert verdict(np.zeros((3, 3))) and verdict(np.eye(N) + 0.01)
    bad = [precise.symmetric(random, N, 1e5), precise.indefinite(random, N, 10), -good, 1 - np.eye(N)]
    bad += [spoilt(good, how) for how in ("dependent", "nan", "inf", "nan diagonal", "inf diagonal")]
    assert [verdict(G) for G in bad] == [False] * len(bad)
