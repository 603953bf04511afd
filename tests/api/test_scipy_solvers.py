"""`scipy.linalg` under `jit`, and lazy arrays in SciPy's iterative solvers."""

import functools

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse.linalg import aslinearoperator, cg, eigsh, svds

import matfuse as mf

SOLVES = {
    "solve": lambda A, b: scipy.linalg.solve(A, b),
    "positive": lambda A, b: scipy.linalg.solve(A.conj().T @ A, b, assume_a="pos", overwrite_b=True),
    "triangular": lambda A, b: scipy.linalg.solve_triangular(A, b, lower=True, trans="T"),
    "cholesky": lambda A, b: scipy.linalg.cholesky(A.conj().T @ A, True) @ b,
    "upper factor": lambda A, b: cho_solve(cho_factor(A.conj().T @ A), b),
    "lower factor": lambda A, b: cho_solve(cho_factor(A.conj().T @ A, lower=True), b, check_finite=False),
    "lu": lambda A, b: scipy.linalg.lu_solve(scipy.linalg.lu_factor(A[::-1]), b, trans=1),
    "inverse": lambda A, b: scipy.linalg.inv(A) @ b,
    "determinant": lambda A, b: scipy.linalg.det(A) * b,
    "least squares": lambda A, b: scipy.linalg.lstsq(A[:, :3], b)[0],
    "residues": lambda A, b: abs(scipy.linalg.lstsq(A[:, :3], b)[1]),  # SciPy 1.18 may make them complex
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
@pytest.mark.parametrize("shape", [(5,), (5, 2)])
@pytest.mark.parametrize("name", SOLVES)
def test_a_solve_is_traced_and_gives_what_scipy_gives(name, shape, dtype, rng):
    compiled = mf.jit(SOLVES[name], dtypes="numpy")
    for _ in range(2):
        A, b = (rng.random((5, 5)) + 3 * np.eye(5)).astype(dtype), rng.random(shape).astype(dtype)
        given = b.copy()
        ours, expected = compiled(A, given), SOLVES[name](A, b.copy())
        assert (ours.dtype, ours.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(ours, expected, rtol=1e-3 if dtype is np.float32 else 1e-10)
        assert np.array_equal(given, b)


def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


class Ridge:
    def __init__(self, penalty):
        self.__penalty = penalty

    @logged
    def __call__(self, X, y):
        return self.solved(X.T @ X + self.__penalty * np.eye(X.shape[1]), X.T @ y)

    def solved(self, A, b):
        return np.stack([scipy.linalg.solve(A, column) for column in (b, 2 * b)])


def test_solves_are_found_in_helpers_methods_and_other_jit_functions(rng):
    X, y, model = rng.random((20, 3)), rng.random(20), Ridge(0.5)
    inner = mf.jit(lambda X, y: model(X, y))
    outer = mf.jit(lambda X, y: inner(X, y) + 1)
    np.testing.assert_allclose(outer(X, y), model(X, y) + 1)
    model._Ridge__penalty = 9.0
    np.testing.assert_allclose(inner(X, y), model(X, y))
    assert "solve" in str(inner.explain(X, y))


def test_a_factor_from_outside_serves_a_traced_right_hand_side(rng):
    A = rng.random((4, 4)) + 4 * np.eye(4)
    factor, b = scipy.linalg.lu_factor(A), rng.random(4)
    np.testing.assert_allclose(A @ mf.jit(lambda b: scipy.linalg.lu_solve(factor, b))(b), b)


def test_the_errors_of_a_solve_name_the_cause():
    factorise = mf.jit(lambda A, b: cho_solve(cho_factor(A), b))
    with pytest.raises(np.linalg.LinAlgError, match="`cholesky` failed"):
        factorise(-np.eye(3), np.ones(3))
    with pytest.raises(mf.ShapeError, match=r"shape \(3, 3\) for a right-hand side of shape \(4,\)"):
        factorise(np.eye(3), np.ones(4))
    with pytest.raises(mf.TraceError, match="still tracing"):
        mf.jit(lambda A: scipy.linalg.expm(A))(np.eye(3))


def test_a_centred_sparse_matrix_is_decomposed_without_being_formed(rng, peak_bytes):
    X = sp.random_array((40_000, 200), density=0.005, format="csr", random_state=rng)
    means = X.mean(axis=0)
    centred, found = mf.matrix(X) - means, np.empty(3)  # 64 MB
    assert peak_bytes(lambda: np.copyto(found, svds(centred, 3)[1])) < 16e6
    gram = (X.T @ X).toarray() - X.shape[0] * np.outer(means, means)
    np.testing.assert_allclose(sorted(found), np.sqrt(np.linalg.eigvalsh(gram)[-3:]))


def test_a_low_rank_matrix_is_solved_without_being_formed(rng):
    U, b = rng.normal(size=(100_000, 3)), rng.normal(size=100_000)
    low_rank = mf.matrix(U) @ U.T  # 80 GB
    values = eigsh(low_rank, 2, return_eigenvectors=False)
    np.testing.assert_allclose(sorted(values), np.linalg.eigvalsh(U.T @ U)[-2:])
    x, failed = cg(low_rank + sp.eye_array(len(U), format="csr"), b, rtol=1e-9)
    assert not failed
    np.testing.assert_allclose(U @ (U.T @ x) + x, b, atol=1e-5)


def test_the_adjoint_of_a_complex_operator_conjugates(rng):
    A, x = rng.random((4, 3)) + 1j * rng.random((4, 3)), rng.random((4, 2))
    operator = aslinearoperator(mf.matrix(A) * 2)
    np.testing.assert_allclose(operator.H @ x, 2 * A.conj().T @ x)
    np.testing.assert_allclose(operator @ x[:3, 0], 2 * A @ x[:3, 0])
