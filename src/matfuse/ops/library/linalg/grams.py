"""How a Gram matrix `G = t(X) %*% X` can stand in for its data without losing many digits.

The error of `G %*% p` is in proportion to `|X|^2 |p|`, and that of `t(X) %*% (X %*% p)` to `|X| |X p|`. They
are alike unless `X` shrinks `p`. So either `G` must be well conditioned, or the directions that `X` shrinks
must go through `X` itself. Each needs to only once, and a loop then combines their images.
"""

import numpy as np

from matfuse.ir import Facts
from matfuse.ops.checks import require_square
from matfuse.ops.definition import operator
from matfuse.ops.library.linalg.methods import Cholesky, probe
from matfuse.values import Dense, Sparse, Tensor, as_dense
from matfuse.values.memory import require_dense
from matfuse.values.sparse import Cells

WORST_GRAM_CONDITION = 1e4
POWER_STEPS = 8
LARGEST_MADE_DENSE = 4096  # rows of a sparse matrix
CELLS_AT_ONCE = 1 << 17  # of `X`, so that they are still in cache for the second product


def _square_like(G: Facts, *_: Facts) -> Facts:
    return Facts.tensor(G.sizes, G.dtype)


def _verdict_facts(G: Facts) -> Facts:
    require_square("IS_WELL_CONDITIONED", G)
    return Facts.scalar(bool)


@operator(
    facts=_verdict_facts,
    work=lambda result, G: G.cells * (G.shape[0] / 2 + 100),
    is_dense_algebra=True,
)
def IS_WELL_CONDITIONED(G: Tensor) -> bool:
    """Whether a symmetric matrix is finite and positive definite, with a condition number under about 1e4.

    It is judged with a unit diagonal, and without its rows and columns of zeros. A large sparse matrix passes
    only if its diagonal dominates.
    """
    with np.errstate(all="ignore"):
        if isinstance(G, Sparse):
            if _is_dominant(G):
                return True
            if np.count_nonzero(np.diff(G.indptr)) > LARGEST_MADE_DENSE:
                return False
        scaled = _with_unit_diagonal(_used_part(G))
        if not len(scaled):
            return True
        # The least eigenvalue exceeds a bound just if the matrix stays positive definite without that much.
        bound = _largest_eigenvalue(scaled) / WORST_GRAM_CONDITION
        np.fill_diagonal(scaled, 1 - bound)
        return bool(np.isfinite(bound)) and Cholesky.overwriting(scaled.T) is not None


@operator(facts=_square_like, work=IS_WELL_CONDITIONED.work, is_dense_algebra=True)
def GRAM_COORDINATES(G: Tensor) -> Tensor:
    """The `C` for which `C %*% p` has the coordinates of `p` along the eigenvectors of `G`, once scaled.

    A well-conditioned matrix needs only the scaling.
    """
    G = as_dense(G)
    scales, vectors = _scales(G), np.eye(len(G))
    if np.isfinite(G).all() and not IS_WELL_CONDITIONED(G):
        used = np.ix_(*[G.any(axis=0)] * 2)
        vectors[used] = np.linalg.eigh((G / scales / scales[:, None])[used])[1]
    return np.multiply(vectors.T, scales, order="C").astype(G.dtype, copy=False)


@operator(
    facts=_square_like,
    work=lambda result, G, *_: 2 * G.cells * G.shape[0],
    is_dense_algebra=True,
    reads_strides=True,
)
def GRAM_IMAGES(G: Tensor, C: Tensor, X: Tensor, w: Tensor | None) -> Tensor:
    """`G %*% inv(C)`, as accurately as `t(X) %*% (w * (X %*% inv(C)))`."""
    G = as_dense(G)
    with np.errstate(all="ignore"):
        scales = _scales(G)[:, None].astype(G.dtype)
        basis = as_dense(C).T / scales / scales
        images = np.asarray(G @ basis, order="C")
        lengths = np.linalg.norm(images / scales, axis=0)
        if (is_weak := (lengths * WORST_GRAM_CONDITION < lengths.max(initial=0)) & G.any(axis=0)).any():
            images[:, is_weak] = _through(X, None if w is None else as_dense(w), basis[:, is_weak])
    return images


def _scales(G: Dense) -> Cells:
    """Powers of two, which round nothing, near the roots of the diagonal."""
    return np.asarray(np.ldexp(1.0, np.frexp(G.diagonal())[1] // 2))


def _through(X: Tensor, w: Dense | None, P: Dense) -> Dense:
    """`t(X) %*% (w * (X %*% P))`, a few rows at a time."""
    rows, total = X.scipy() if isinstance(X, Sparse) else X, np.zeros_like(P)
    count = max(CELLS_AT_ONCE // len(P), len(P))
    for start in range(0, X.shape[0], count):
        Y = (part := rows[start : start + count]) @ P
        total += part.T @ (Y if w is None else Y * w[start : start + count])
    return total


def _is_dominant(G: Sparse) -> bool:
    """By Gershgorin's circles."""
    rows, roots = G.row_of_each(), np.zeros(G.shape[0])
    roots[rows[rows == G.indices]] = np.sqrt(G.data[rows == G.indices])
    sums = np.bincount(rows, abs(G.data) / roots[rows] / roots[G.indices])
    return bool(sums.max(initial=0) < 2 - 2 / WORST_GRAM_CONDITION)


def _used_part(G: Tensor) -> Dense:
    if isinstance(G, Sparse):
        used, places = np.unique(np.concatenate([G.row_of_each(), G.indices]), return_inverse=True)
        part = np.zeros((len(used), len(used)))
        part[places[: G.nnz], places[G.nnz :]] = G.data
        return part
    is_used = G.diagonal() != 0
    return G if is_used.all() or G[~is_used].any() else G[np.ix_(is_used, is_used)]


def _with_unit_diagonal(G: Dense) -> Dense:
    """A new matrix of doubles. A diagonal cell that is not positive makes NaN."""
    require_dense(*G.shape)
    scales = 1 / np.sqrt(G.diagonal(), dtype=np.float64)
    scaled: Dense = np.multiply(G, scales, order="C")
    scaled *= scales[:, None]
    return scaled


def _largest_eigenvalue(G: Dense) -> float:
    x, length = probe(len(G))[:, 0] + 0.5, 1.0
    for _ in range(POWER_STEPS):
        x = G @ (x / np.sqrt(x @ x))
        length = float(np.sqrt(x @ x))
    return length if length != length else max(length, 1.0)
