"""Whether a Gram matrix can stand in for its data without losing many digits."""

import numpy as np

from matfuse.ir import Facts
from matfuse.ops.checks import require_square
from matfuse.ops.definition import operator
from matfuse.ops.library.linalg.methods import Cholesky, probe
from matfuse.values import Dense, Sparse, Tensor
from matfuse.values.memory import require_dense

WORST_GRAM_CONDITION = 1e4
POWER_STEPS = 8
LARGEST_MADE_DENSE = 4096  # rows of a sparse matrix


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
