"""The two storages of a matrix, and the choice between them."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from matfuse.values.encoded import Encoded
from matfuse.values.padded import Padded
from matfuse.values.sparse import Sparse

Dense: TypeAlias = NDArray[np.float64]
Matrix: TypeAlias = Dense | Sparse
Tensor: TypeAlias = NDArray[Any] | Sparse  # of any dtype and, if dense, of any rank

# Vector loops over every cell are about this much cheaper, cell for cell, than loops over stored ones.
DENSEST_SPARSE = 0.25
SMALLEST_SPARSE = 1024  # cells


def as_dense(matrix: Matrix) -> Dense:
    return matrix.to_dense() if isinstance(matrix, (Sparse, Padded, Encoded)) else matrix


def as_sparse(matrix: Matrix) -> Sparse:
    return matrix if isinstance(matrix, Sparse) else Sparse.from_dense(as_dense(matrix))


def count_nonzeros(matrix: Matrix) -> int:
    return matrix.nnz if isinstance(matrix, Sparse) else int(np.count_nonzero(matrix))


def prefers_sparse(rows: int, cols: int, nonzeros: float) -> bool:
    return cols > 1 and rows * cols >= SMALLEST_SPARSE and nonzeros < DENSEST_SPARSE * rows * cols


def best_storage(matrix: Matrix) -> Matrix:
    """The matrix in whichever storage suits its count of non-zeros."""
    rows, cols = matrix.shape
    if prefers_sparse(rows, cols, 0) and prefers_sparse(rows, cols, count_nonzeros(matrix)):
        return as_sparse(matrix)
    return as_dense(matrix)
