"""Matrix factorisations, on LAPACK."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from matfuse.ir import Facts
from matfuse.ops.checks import FactorisationError, dense_like
from matfuse.ops.definition import operator
from matfuse.ops.library.linalg.solvers import cubic_work, square_facts
from matfuse.values import Dense

# Products that are symmetric in exact arithmetic differ from their transposes by rounding.
ASYMMETRY_ALLOWED = 1e-10


def _tidy(array: Any) -> Dense:
    """C-ordered, and without negative zeros."""
    tidied: Dense = np.add(array, 0.0, order="C", dtype=np.float64)
    return tidied


def _require_finite(name: str, A: Dense) -> None:
    if not np.isfinite(A).all():
        raise FactorisationError(
            f"`{name}` was given a matrix with NaN or infinite cells", hint="replace() sets them"
        )


def _is_symmetric(A: Dense) -> bool:
    return bool(np.abs(A - A.T).max(initial=0) <= ASYMMETRY_ALLOWED * np.abs(A).max(initial=0))


def _iterate(name: str, routine: Callable[..., Any], A: Dense, **options: Any) -> Any:
    try:
        return routine(A, **options)
    except np.linalg.LinAlgError:
        raise FactorisationError(f"`{name}` did not converge on this matrix") from None


@operator("cholesky", facts=lambda A: square_facts("cholesky", A), work=cubic_work)
def CHOLESKY(A: Dense) -> Dense:
    """The lower triangular `L` with `L %*% t(L) = A`, for a symmetric, positive definite `A`."""
    _require_finite("cholesky", A)
    if not _is_symmetric(A):
        raise FactorisationError("`cholesky` needs a symmetric matrix")
    try:
        return _tidy(np.linalg.cholesky(A))
    except np.linalg.LinAlgError:
        raise FactorisationError("`cholesky` needs a positive definite matrix") from None


def _eigen_facts(A: Facts) -> Facts:
    vectors = square_facts("eigen", A)
    return Facts.several(Facts.matrix(vectors.rows, 1), vectors)


@operator("eigen", facts=_eigen_facts, work=lambda result, A: 10 * cubic_work(result, A), working_copies=3)
def EIGEN(A: Dense) -> tuple[Dense, Dense]:
    """The eigenvalues, ascending, and unit eigenvectors as columns. Complex eigenvalues are an error."""
    _require_finite("eigen", A)
    values, vectors = _iterate("eigen", np.linalg.eigh if _is_symmetric(A) else np.linalg.eig, A)
    # Rounding splits a repeated eigenvalue into a pair about this far from the real line.
    if np.abs(values.imag).max(initial=0) > 1e-7 * np.abs(A).max(initial=0):
        raise FactorisationError(
            "`eigen` was given a matrix with complex eigenvalues", hint="it is not symmetric"
        )
    if np.iscomplexobj(vectors):
        vectors = vectors.real + vectors.imag
        vectors /= np.linalg.norm(vectors, axis=0)
    order = np.argsort(values.real, kind="stable")
    return _tidy(values.real[order, None]), _tidy(vectors[:, order])


def _svd_facts(A: Facts) -> Facts:
    k = None if A.rows is None or A.cols is None else min(A.rows, A.cols)
    return Facts.several(Facts.matrix(A.rows, k), Facts.matrix(k, k), Facts.matrix(A.cols, k))


@operator("svd", facts=_svd_facts, work=lambda result, A: 10 * cubic_work(result, A), working_copies=4)
def SVD(A: Dense) -> tuple[Dense, Dense, Dense]:
    """The thin `[U, D, V]` with `A = U %*% D %*% t(V)`; the diagonal of `D` descends."""
    _require_finite("svd", A)
    if A.size == 0:  # LAPACK would still walk the other side
        return np.empty((len(A), 0)), np.empty((0, 0)), np.empty((A.shape[1], 0))
    U, values, Vt = _iterate("svd", np.linalg.svd, A, full_matrices=False)
    return _tidy(U), np.diag(_tidy(values)), _tidy(Vt.T)


@operator(
    "lu", facts=lambda A: Facts.several(*[square_facts("lu", A)] * 3), work=cubic_work, working_copies=2
)
def LU(A: Dense) -> tuple[Dense, Dense, Dense]:
    """`[P, L, U]` with `P %*% A = L %*% U`, by partial pivoting, for a square matrix that is not singular."""
    from scipy.linalg import lapack

    _require_finite("lu", A)
    if A.size == 0:
        return A, A, A
    factors, swaps, _ = lapack.dgetrf(A)  # `scipy.linalg.lu` holds the GIL, so Ctrl-C would wait for it
    if not factors.diagonal().all():
        raise FactorisationError("`lu` was given a singular matrix")
    identity, rows = np.eye(len(A)), list(range(len(A)))
    for row, other in enumerate(swaps.tolist()):
        rows[row], rows[other] = rows[other], rows[row]
    return identity[rows], _tidy(np.tril(factors, -1) + identity), _tidy(np.triu(factors))


@operator(
    "qr", facts=lambda A: Facts.several(dense_like(A), dense_like(A)), work=cubic_work, working_copies=2
)
def QR(A: Dense) -> tuple[Dense, Dense]:
    """`[H, R]`, both of the shape of `A`. The columns of `H` are the Householder vectors, not `Q`."""
    _require_finite("qr", A)
    if A.size == 0:
        return A, A
    packed, scales = np.linalg.qr(A, mode="raw")
    if (scales == 1).any():  # a zero pivot, which LAPACK reflects the other way
        return _reflect_columns(A)
    k = len(scales)
    H, R = np.zeros(A.shape), np.triu(packed.T)
    H[:, :k] = (np.tril(packed.T[:, :k], -1) + np.eye(len(A), k)) * scales
    # LAPACK leaves a column that is zero below its pivot; reflecting it negates a row.
    skipped = np.flatnonzero((scales == 0) & (R.diagonal() != 0))
    H[skipped, skipped] = 2
    R[skipped] *= -1
    return _tidy(H), _tidy(R)


def _reflect_columns(A: Dense) -> tuple[Dense, Dense]:
    H, R = np.zeros(A.shape), A.copy()
    for j in range(min(A.shape)):
        x = R[j:, j]
        if length := math.hypot(*x.tolist()):
            pivot = -length if x[0] > 0 else length
            h = H[j:, j]
            h[:] = x / -pivot
            h[0] += 1
            R[j:, j + 1 :] -= np.outer(h / h[0], h @ R[j:, j + 1 :])
            R[j, j] = pivot
    return _tidy(H), _tidy(np.triu(R))


@operator("sqrtMatrixJava", facts=lambda A: square_facts("sqrtMatrixJava", A), work=cubic_work)
def MATRIX_ROOT(A: Dense) -> Dense:
    """The principal square root of a symmetric matrix with no negative eigenvalue."""
    _require_finite("sqrtMatrixJava", A)
    if not _is_symmetric(A):
        raise FactorisationError("`sqrtMatrixJava` needs a symmetric matrix")
    values, vectors = _iterate("sqrtMatrixJava", np.linalg.eigh, A)
    if values.min(initial=0) < -ASYMMETRY_ALLOWED * values.max(initial=0):
        raise FactorisationError("`sqrtMatrixJava` was given a matrix with a negative eigenvalue")
    return _tidy((vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T)
