"""Finding the cheapest factorisation of a sparse matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from matfuse.ops.library.linalg.dense_choice import (
    WIDEST_BAND,
    banded_method,
    dense_method,
    diagonal_method,
)
from matfuse.ops.library.linalg.methods import Method
from matfuse.ops.library.linalg.solvers import stays_sparse
from matfuse.ops.signature import facts_of
from matfuse.values import Dense, Sparse
from matfuse.values.sparse import Cells

SMALLEST_FOR_SPARSE_LU = 500  # rows; a smaller matrix is factorised as dense within 3 ms
EMPTIEST_BAND = 16  # cells in the band for each that is stored
SPARSE_LU_SLOWDOWN = 4  # against dense LU, for each operation that the envelope would take
WITHOUT_FILL = {"permc_spec": "NATURAL", "diag_pivot_thresh": 0, "relax": 1, "panel_size": 1}  # if triangular


class SparseLu(Method):
    name = "sparse LU"

    def __init__(self, A: Sparse, **options: Any) -> None:
        from scipy.sparse.linalg import splu

        self.lu = splu(A.scipy().tocsc(), **options)
        self.n, self.stored = A.shape[0], self.lu.nnz

    def solve(self, B: Dense, transposed: bool = False) -> Dense:
        X: Dense = self.lu.solve(B, "NT"[transposed])
        return X

    def pivots(self) -> Cells:
        return np.append(self.lu.U.diagonal(), [_sign(self.lu.perm_r), _sign(self.lu.perm_c)])


def sparse_method(A: Sparse) -> Method | None:
    """None if the matrix is singular, ill-conditioned or not finite."""
    n, rows = A.shape[0], A.row_of_each()
    if not np.diff(A.indptr).all():
        return None
    offsets = rows - A.indices
    below, above = int(offsets.max(initial=0)), -int(offsets.min(initial=0))
    if not below and not above:
        return diagonal_method(A.data)
    if max(below, above) <= n * WIDEST_BAND and (below + above) * n <= EMPTIEST_BAND * A.nnz:
        return banded_method(n, rows, A.indices, A.data)
    is_triangular = not (below and above)
    if n < SMALLEST_FOR_SPARSE_LU or not (is_triangular or stays_sparse(facts_of(A)) or _fills_little(A)):
        return dense_method(A.to_dense())
    sizes = np.bincount(rows, abs(A.data), n)
    if not np.isfinite(sizes).all():
        return None
    try:
        method = SparseLu(A, **WITHOUT_FILL) if is_triangular else SparseLu(A)
    except RuntimeError:  # a zero pivot
        return None
    return method if method.is_sound(sizes) else None


def _fills_little(A: Sparse) -> bool:
    """Whether sparse LU should beat dense LU, judged by the envelope of an ordering that is quick to find."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    n = A.shape[0]
    place = np.argsort(reverse_cuthill_mckee(A.scipy()))
    rows, cols = place[A.row_of_each()], place[A.indices]
    widths = np.zeros(n)
    np.maximum.at(widths, np.maximum(rows, cols), abs(rows - cols).astype(float))
    return bool(SPARSE_LU_SLOWDOWN * (widths @ widths) < n**3 / 3)


def _sign(permutation: Cells) -> float:
    """A cycle of k places takes k - 1 exchanges. Each place finds the least on its cycle by doubling."""
    n = len(permutation)
    least, jump = np.arange(n), permutation
    for _ in range(n.bit_length()):
        least, jump = np.minimum(least, least[jump]), jump[jump]
    return -1.0 if np.count_nonzero(least != np.arange(n)) % 2 else 1.0
