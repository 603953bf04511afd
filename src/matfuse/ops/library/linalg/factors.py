"""A factorised matrix, as a value. It gives and raises what `solve`, `inv` and `det` do."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from matfuse.ops.core.contract import PRODUCTS
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.library.linalg.dense_choice import dense_method
from matfuse.ops.library.linalg.halves import SYMMETRIC_PRODUCT
from matfuse.ops.library.linalg.lapack import by_rows
from matfuse.ops.library.linalg.methods import Diagonal, Half, Method
from matfuse.ops.library.linalg.solvers import (
    DETERMINANT,
    INVERSE,
    LOG_DETERMINANT,
    ROUNDING,
    SOLVE,
    product_of,
)
from matfuse.ops.library.linalg.sparse_choice import sparse_method
from matfuse.values import Dense, Matrix, Sparse, Structured, as_dense
from matfuse.values.sparse import Cells

NEAR_SINGULAR = 16 * ROUNDING  # a solution this close to failing the test of `solve` is left to `solve`


def times(A: Matrix, X: Matrix, transposed: bool = False) -> Dense:
    return as_dense(PRODUCTS[transposed, False].compute(A, X))


class Factors(Structured):
    """`method` is None for a matrix that is singular, ill-conditioned or not finite: all goes as written.

    It holds a reference to its matrix, which keeps the runtime from overwriting that in place.
    """

    kind = "factorisation"
    _chosen: Method | None

    def __init__(self, A: Matrix) -> None:
        self.matrix, self.shape = A, (A.shape[0], A.shape[1])
        with np.errstate(all="ignore"):
            if not A.shape[0]:
                self._chosen = None
            else:
                self._chosen = sparse_method(A) if isinstance(A, Sparse) else dense_method(A)

    @property
    def method(self) -> Method | None:
        return self._chosen if self._chosen and self._chosen.is_trusted() else None

    @property
    def name(self) -> str:
        return self.method.name if self.method else "as written"

    @property
    def is_sparse(self) -> bool:
        return self.density < 0.5

    @property
    def density(self) -> float:
        return min(self._chosen.stored / self.shape[0] ** 2, 1.0) if self._chosen else 1.0

    def solve(self, B: Dense, transposed: bool, written: str) -> Dense:
        """In either order."""
        with np.errstate(all="ignore"):
            if self._chosen and B.size:
                X = self._chosen.solve(B, transposed)
                if np.isfinite(X.sum()) if written == "inv" else self._is_far_from_singular(B, X, transposed):
                    return X
            return self._solve_otherwise(B, transposed, written)

    def form(self, B: Dense, written: str) -> Dense:
        """`t(B) %*% inv(A) %*% B`."""
        with np.errstate(all="ignore"):
            if (half := self._half(B, written)) and np.isfinite((product := gram_of(half)).trace()):
                return product
            return B.T @ self.solve(B, False, written)

    def form_diagonal(self, B: Dense, written: str) -> Cells:
        with np.errstate(all="ignore"):
            if half := self._half(B, written):
                W, c = half
                if np.isfinite(squares := c * np.einsum("ij,ij->j", W, W)).all():
                    return np.asarray(squares)
            return np.asarray(np.einsum("ij,ij->j", B, self.solve(B, False, written)))

    def inverse(self) -> Dense:
        with np.errstate(all="ignore"):
            if self.method and np.isfinite((inverse := self.method.inverse()).trace()):
                return by_rows(inverse)
            return self._inverse_otherwise()

    def inverse_diagonal(self) -> Cells:
        with np.errstate(all="ignore"):
            if self.method and np.isfinite(diagonal := self.method.inverse_diagonal()).all():
                return diagonal
            return self._inverse_otherwise().diagonal().copy()

    def terms(self, X: Dense, transposed: bool) -> list[Dense]:
        """New matrices that add up to `A %*% X`, or to `t(A) %*% X`."""
        if isinstance(self._chosen, Diagonal):
            return [X * self._chosen.column]
        return [times(self.matrix, X, transposed)]

    def determinant(self) -> float:
        pivots = self._pivots()
        return float(DETERMINANT(as_dense(self.matrix))) if pivots is None else product_of(pivots)

    def log_determinant(self) -> tuple[float, float]:
        if (pivots := self._pivots()) is None:
            sign, logarithm = LOG_DETERMINANT(as_dense(self.matrix))
            return sign, logarithm
        return -1.0 if np.count_nonzero(pivots < 0) % 2 else 1.0, float(np.log(abs(pivots)).sum())

    def _pivots(self) -> Cells | None:
        with np.errstate(all="ignore"):
            pivots = self.method.pivots() if self.method else None
        return pivots if pivots is not None and np.isfinite(pivots).all() and pivots.all() else None

    def _inverse_otherwise(self) -> Dense:
        return self._written_inverse.copy()  # the caller may write to it

    def _solve_otherwise(self, B: Dense, transposed: bool, written: str) -> Dense:
        if written == "inv":
            return (self._written_inverse.T if transposed else self._written_inverse) @ B
        return as_dense(SOLVE(TRANSPOSE.reference(self.matrix) if transposed else self.matrix, B))

    @cached_property
    def _written_inverse(self) -> Dense:
        return as_dense(INVERSE.reference(self.matrix))

    def _half(self, B: Dense, written: str) -> Half | None:
        """None also if the whole solution is needed to test it."""
        method = self.method
        if not (method and B.size):
            return None
        if written == "solve" and method.condition * method.spread * NEAR_SINGULAR > 1:
            return None
        return method.half(B)

    def _is_far_from_singular(self, B: Dense, X: Dense, transposed: bool) -> bool:
        """Whether `X` is finite and surely passes the test of `solve`. For a few columns, a few rows tell."""
        assert self._chosen
        if B.shape[1] == 1 and abs(X).max() * self._chosen.largest_line * NEAR_SINGULAR < abs(B).max():
            return True
        rows = abs(B).argmax(axis=0) if 8 * B.shape[1] < len(B) else np.arange(len(B))
        least = (abs(B[rows]) / self._row_sums(rows, transposed)[:, None]).max(axis=0)
        largest = np.maximum(X.max(axis=0), -X.min(axis=0))
        return bool((largest * NEAR_SINGULAR <= least).all() and np.isfinite(largest).all())

    def _row_sums(self, rows: Cells, transposed: bool) -> Cells:
        """Of the magnitudes in these rows of the matrix or its transpose; or anything larger."""
        if isinstance(self.matrix, Sparse):
            return np.asarray(self._sparse_sums[transposed][rows])
        return np.asarray(abs((self.matrix.T if transposed else self.matrix)[rows]).sum(axis=1))

    @cached_property
    def _sparse_sums(self) -> list[Cells]:
        A = self.matrix
        assert isinstance(A, Sparse)
        return [np.bincount(lines, abs(A.data), A.shape[0]) for lines in (A.row_of_each(), A.indices)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Factors, (self.matrix,)

    def __repr__(self) -> str:
        return f"<{self.shape[0]} x {self.shape[1]} factorisation: {self.name}>"


def gram_of(half: Half) -> Dense:
    W, c = half
    product = as_dense(SYMMETRIC_PRODUCT(W.T, W))
    if c != 1:
        product *= c
    return product
