"""Solvers and factorisations, of one matrix or a stack of them."""

from __future__ import annotations

from typing import Any

import numpy as np

from matfuse.frontends.numpy.definitions.linalg import least_squares
from matfuse.frontends.numpy.definitions.shapes import arange
from matfuse.frontends.numpy.layout import Shape, padded
from matfuse.frontends.numpy.maps import cells
from matfuse.ops.core.elementary import EXACT_PRODUCT
from matfuse.ops.library.linalg.factorisations import CHOLESKY, EIGEN, SVD
from matfuse.ops.library.linalg.kronecker import KRONECKER
from matfuse.ops.library.linalg.solvers import DETERMINANT, INVERSE, LOG_DETERMINANT, SOLVE
from matfuse.transforms.gradients.library.notation import equivalent, pullback
from matfuse.transforms.gradients.rules import no_rule

inv, solve = np.linalg.inv, np.linalg.solve


def on_diagonal(n: int) -> Any:
    return arange(0, 1, n)[:, None] == arange(0, 1, n)


def mirrored(A: Any, lower: bool) -> Any:
    """The symmetric matrix that LAPACK reads from one triangle."""
    triangle = A if lower else A.mT
    return np.tril(triangle) + np.tril(triangle, -1).mT


def _halved_lower(A: Any) -> Any:
    """The lower triangle, with half the diagonal."""
    return np.tril(np.where(on_diagonal(A.shape[-1]), A / 2, A))


def _onto_triangle(G: Any, lower: bool) -> Any:
    """The transpose of `mirrored`."""
    triangle = _halved_lower(G + G.mT)
    return triangle if lower else triangle.mT


def _summed(G: Any, shape: Shape) -> Any:
    """Over the stack, where an operand was broadcast."""
    axes = [axis for axis, size in enumerate(padded(shape, G.ndim)) if size != G.shape[axis]]
    return G.sum(tuple(axes)).reshape(shape)


@pullback(SOLVE, solve)
def solution(g: Any, x: Any, A: Any, b: Any) -> Any:
    g, x = (g[..., None], x[..., None]) if b.ndim == 1 else (g, x)
    by_b = solve(A.mT, g)
    return _summed(-by_b @ x.mT, A.shape), _summed(by_b[..., 0] if b.ndim == 1 else by_b, b.shape)


@pullback(INVERSE, inv)
def inverse(g: Any, Y: Any, A: Any) -> Any:
    return -(Y.mT @ g @ Y.mT)


@pullback(DETERMINANT, np.linalg.det)
def determinant(g: Any, y: Any, A: Any) -> Any:
    return (g * y)[..., None, None] * inv(A).mT


@pullback(LOG_DETERMINANT, np.linalg.slogdet)
def log_determinant(g: Any, _: Any, A: Any) -> Any:
    return None if g[1] is None else g[1][..., None, None] * inv(A).mT


def _through_cholesky(g: Any, L: Any) -> Any:
    """From `dL = L Φ(inv(L) dA inv(L)')`, where Φ is `_halved_lower`. Only its symmetric part counts."""
    return solve(L.mT, solve(L.mT, _halved_lower(L.mT @ g)).mT)


@pullback(np.linalg.cholesky)
def cholesky_of_a_triangle(g: Any, L: Any, A: Any, upper: bool) -> Any:
    return _onto_triangle(_through_cholesky(g.mT, L.mT) if upper else _through_cholesky(g, L), not upper)


@pullback(CHOLESKY)
def cholesky_of_all(g: Any, L: Any, A: Any) -> Any:
    """DML's wants a symmetric matrix, which a step along this gradient leaves so."""
    G = _through_cholesky(g, L)
    return (G + G.mT) / 2


def _over_gaps(M: Any, values: Any) -> Any:
    """`M[i, j] / (values[j] - values[i])` off the diagonal. Unused vectors may have equal values."""
    diagonal = on_diagonal(M.shape[-1])
    gaps = np.where(diagonal, 1, values[..., None, :] - values[..., None])
    return cells(EXACT_PRODUCT, M, np.where(diagonal, 0, 1 / gaps))  # type: ignore[arg-type]


def _times_core(V: Any, by_values: Any, turns: Any) -> Any:
    """`V @ (diag(by_values) + turns)`, of which one may be missing."""
    scaled = None if by_values is None else V * by_values[..., None, :]
    return scaled if turns is None else V @ turns if scaled is None else scaled + V @ turns


@pullback(np.linalg.eigh)
def symmetric_eigen(g: Any, y: Any, A: Any, UPLO: str) -> Any:
    values, V = y
    turns = None if g[1] is None else _over_gaps(V.mT @ g[1], values)
    return _onto_triangle(_times_core(V, g[0], turns) @ V.mT, UPLO.upper() == "L")


@equivalent(np.linalg.eigvalsh)
def symmetric_eigenvalues(A: Any, UPLO: Any) -> Any:
    return np.linalg.eigh(A, UPLO).eigenvalues


@pullback(EIGEN)
def eigen(g: Any, y: Any, A: Any) -> Any:
    """The matrix need not be symmetric. Each vector keeps its length, so the adjoint along it is dropped."""
    values, V = y[0].ravel(), y[1]
    turns = None if g[1] is None else _over_gaps(V.T @ (g[1] - V * (V * g[1]).sum(0)), values)
    return _times_core(inv(V).T, None if g[0] is None else g[0].ravel(), turns) @ V.T


def _through_svd(gU: Any, gs: Any, gV: Any, U: Any, s: Any, V: Any) -> Any:
    """The factors are thin. A vector turns within their span, and out of it if they are not square."""
    row, terms = s[..., None, :], [] if gs is None else [(U * gs[..., None, :]) @ V.mT]
    for g, own, other, is_left in ((gU, U, V, True), (gV, V, U, False)):
        if g is not None:
            inside = own.mT @ g
            moved = own @ (_over_gaps(inside - inside.mT, s**2) * row)
            if own.shape[-2] > own.shape[-1]:
                moved = moved + cells(EXACT_PRODUCT, g - own @ inside, 1 / row)
            terms.append(moved @ other.mT if is_left else other @ moved.mT)
    return sum(terms[1:], terms[0])


@equivalent(np.linalg.svd)
def singular_values(A: Any, compute_uv: bool = True, full_matrices: bool = False) -> Any:
    return None if compute_uv else np.linalg.svd(A, full_matrices=False).S


@pullback(np.linalg.svd)
def svd(g: Any, y: Any, A: Any, full_matrices: bool) -> Any:
    (gU, gs, gVh), (U, s, Vh), k = g, y, min(A.shape[-2:])
    if (gU is not None and U.shape[-1] > k) or (gVh is not None and Vh.shape[-2] > k):
        raise no_rule("the vectors of `svd` without `full_matrices=False`")
    if gU is None and gVh is None and full_matrices:  # so that a second derivative meets only thin factors
        U, s, Vh = np.linalg.svd(A, full_matrices=False)
    return _through_svd(gU, gs, None if gVh is None else gVh.mT, U[..., :k], s, Vh.mT[..., :k])


@pullback(SVD)
def svd_with_a_diagonal(g: Any, y: Any, A: Any) -> Any:
    gs = None if g[1] is None else np.diagonal(g[1])
    return _through_svd(g[0], gs, g[2], y[0], np.diagonal(y[1]), y[2])


@equivalent(np.linalg.qr)
def triangle_of_qr(A: Any, mode: str) -> Any:
    return np.linalg.qr(A).R if mode == "r" else None


@pullback(np.linalg.qr)
def qr(g: Any, y: Any, A: Any, mode: str) -> Any:
    Q, R = y
    if R.shape[-2] != R.shape[-1]:
        raise no_rule("a `qr` whose `R` is not square")
    gQ, gR = [np.zeros_like(part) if each is None else each for each, part in zip(g, y)]
    return solve(R, (gQ + Q @ mirrored(R @ gR.mT - gQ.mT @ Q, lower=True)).mT).mT


@equivalent(np.linalg.pinv)
def symmetric_pseudoinverse(A: Any, rcond: Any, hermitian: bool) -> Any:
    return np.linalg.pinv(mirrored(A, lower=True), rcond) if hermitian else None


@pullback(np.linalg.pinv)
def pseudoinverse(g: Any, P: Any, A: Any, **_: Any) -> Any:
    """For changes that keep the rank."""
    left, right = g.mT @ P @ P.mT, P.mT @ P @ g.mT
    return left - A @ (P @ left) + right - (right @ P) @ A - P.mT @ g @ P.mT


@equivalent(least_squares)
def least_squares_solution(A: Any, b: Any, rcond: float | None) -> Any:
    limit = np.finfo(A.dtype).eps * max(A.shape) if rcond is None else rcond
    return np.linalg.pinv(A, limit) @ b, np.zeros_like(A, shape=()), np.linalg.svdvals(A)


@pullback(KRONECKER)
def kronecker(g: Any, _: Any, A: Any, B: Any) -> Any:
    blocks = g.reshape(len(A), len(B), A.shape[1], B.shape[1])
    return np.einsum("ikjl,kl->ij", blocks, B), np.einsum("ikjl,ij->kl", blocks, A)
