"""The Kronecker product, and its determinant from those of its factors."""

import numpy as np

from matfuse.ir import Facts
from matfuse.ops.checks import times
from matfuse.ops.definition import operator
from matfuse.ops.library.linalg.solvers import LOG_DETERMINANT, cubic_work, pivots_of, product_of
from matfuse.ops.runs import run_indices, starts_of
from matfuse.support.errors import KindError
from matfuse.values import Dense, Sparse, Tensor, as_sparse
from matfuse.values.memory import require_dense, require_sparse
from matfuse.values.sparse import Cells

SHORTEST_RUN = 8  # cells; NumPy spends longer on starting a shorter loop than on running it


def _kronecker_facts(A: Facts, B: Facts) -> Facts:
    if A.dtype != B.dtype or not (A.is_matrix and B.is_matrix):
        raise KindError(f"cannot take the Kronecker product of {A} and {B}")
    sizes = times(A.rows, B.rows), times(A.cols, B.cols)
    sparse = None if A.sparse is None or B.sparse is None else A.sparse or B.sparse
    return Facts.tensor(sizes, A.dtype, sparse, A.density * B.density)


@operator(
    facts=_kronecker_facts,
    work=lambda result, *_: result.stored * (400 if result.sparse else 8),
    is_dense_algebra=True,
    distributed="products.kronecker",
    is_quadratic=True,
)
def KRONECKER(A: Tensor, B: Tensor) -> Tensor:
    """The matrix of the blocks `A[i, j] * B`. It is sparse if either operand is."""
    with np.errstate(all="ignore"):
        if isinstance(A, Sparse) or isinstance(B, Sparse):
            return _of_sparse(as_sparse(A), as_sparse(B))
        return _of_dense(A, B)


def _of_dense(A: Cells, B: Cells) -> Cells:
    (m, n), (p, q) = A.shape, B.shape
    require_dense(m * p, n * q, dtype=A.dtype)
    result = np.empty((m * p, n * q), A.dtype)
    blocks = result.reshape(m, p, n, q)
    if B.size < SHORTEST_RUN:
        for row, col in np.ndindex(p, q):
            np.multiply(A, B[row, col], out=blocks[:, row, :, col])
    elif q >= SHORTEST_RUN or n * q == 1:
        np.multiply(A[:, None, :, None], B[:, None, :], out=blocks)
    else:  # whole rows at once, from operands that are widened first
        np.multiply(np.repeat(A, q, axis=1)[:, None], np.tile(B, n), out=blocks.reshape(m, p, n * q))
    return result


def _of_sparse(A: Sparse, B: Sparse) -> Sparse:
    """Row `(i, k)` holds row `k` of `B` once for each stored cell in row `i` of `A`."""
    (m, n), (p, q) = A.shape, B.shape
    require_sparse(m * p, 3 * A.nnz * B.nnz)
    in_a, in_b = np.diff(A.indptr).astype(np.int64), np.diff(B.indptr).astype(np.int64)
    copies = np.repeat(in_a, p)
    of_a = run_indices(np.repeat(A.indptr[:-1], p), copies)
    rows_of_b = np.repeat(np.tile(np.arange(p), m), copies)
    lengths = in_b[rows_of_b]
    of_b = run_indices(B.indptr[rows_of_b], lengths)
    indices = np.repeat(A.indices[of_a] * np.int64(q), lengths) + B.indices[of_b]
    data = np.repeat(A.data[of_a], lengths) * B.data[of_b]
    indptr = starts_of(np.outer(in_a, in_b).ravel())
    return Sparse((m * p, n * q), indptr, indices, data, A.dtype).without_zeros()


def _work_on_both(result: Facts, A: Facts, B: Facts) -> float:
    return cubic_work(result, A) + cubic_work(result, B)


@operator(work=_work_on_both)
def KRONECKER_DETERMINANT(A: Dense, B: Dense) -> float:
    """`det(A) ^ nrow(B) * det(B) ^ nrow(A)`, where neither power overflows unless the whole does."""
    return product_of(np.concatenate([np.tile(pivots_of(A), len(B)), np.tile(pivots_of(B), len(A))]))


@operator(work=_work_on_both)
def KRONECKER_LOG_DETERMINANT(A: Dense, B: Dense) -> tuple[float, float]:
    """The sign of that, and the logarithm of its magnitude."""
    (sign_a, log_a), (sign_b, log_b) = LOG_DETERMINANT(A), LOG_DETERMINANT(B)
    return sign_a ** len(B) * sign_b ** len(A) + 0.0, len(B) * log_a + len(A) * log_b
