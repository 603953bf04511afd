"""The diagonal of a matrix of any dtype."""

import numpy as np

from matfuse.ir import Facts
from matfuse.ir.facts import FLOAT64, known_unequal
from matfuse.ops.checks import require_square, sized
from matfuse.ops.core.summation import compensated_sum
from matfuse.ops.definition import operator
from matfuse.ops.signature import describe
from matfuse.support.errors import KindError, ShapeError
from matfuse.values import Number, Sparse, Tensor, as_dense, prefers_sparse
from matfuse.values.sparse import Cells


def _require_matrix(name: str, X: Facts) -> None:
    if not X.is_matrix:
        raise KindError(f"`{name}` needs a matrix, not {describe(X)}")


def _diag_facts(X: Facts) -> Facts:
    _require_matrix("diag", X)
    if X.cols == 1:
        return sized(X.rows, X.rows, X.rows, X.dtype)
    if known_unequal(X.rows, X.cols):
        raise ShapeError(
            f"`diag` needs a column vector or a square matrix, not a {X.size_text} matrix",
            hint="t() makes a row a column" if X.rows == 1 else None,
        )
    return (
        Facts.tensor((X.rows, None), X.dtype, None) if X.cols is None else Facts.tensor((X.cols, 1), X.dtype)
    )


def _diagonal_of(X: Tensor) -> Cells:
    """The cells (i, i), as a flat array."""
    if not isinstance(X, Sparse):
        return X.diagonal().copy()
    cells = np.zeros(min(X.shape), X.dtype)
    on_it = np.flatnonzero(X.row_of_each() == X.indices)
    cells[X.indices[on_it]] = X.data[on_it]
    return cells


@operator(
    "diag",
    facts=_diag_facts,
    work=lambda result, X: max(result.stored, X.stored * bool(X.sparse)),
    distributed="rectangles.diag",
    is_quadratic=True,
)
def DIAG(X: Tensor) -> Tensor:
    """A square matrix with a column on its diagonal, or the diagonal of a square matrix as a column."""
    n = X.shape[0]
    if X.shape[1] != 1:
        return _diagonal_of(X).reshape(n, 1)
    cells = as_dense(X)[:, 0]
    if not prefers_sparse(n, n, n):
        return np.diag(cells)
    return Sparse((n, n), np.arange(n + 1), np.arange(n), cells.copy(), X.dtype).without_zeros()


def _trace_facts(A: Facts) -> Facts:
    _require_matrix("trace", A)
    require_square("trace", A)
    return Facts.tensor((), A.dtype)


@operator(
    "trace",
    "tr",
    facts=_trace_facts,
    work=lambda result, A: A.stored if A.sparse else A.shape[0],
    distributed="selection.trace",
)
def TRACE(A: Tensor) -> Number:
    """The sum of a square matrix's diagonal."""
    cells = _diagonal_of(A)
    with np.errstate(all="ignore"):
        total: Number = (
            float(compensated_sum(cells, None)) if A.dtype == FLOAT64 else cells.sum(dtype=A.dtype)
        )
    return total
