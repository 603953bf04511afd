"""`A + U %*% V`, applied through a factorisation of `A` and one of a small matrix: Woodbury's identity.

The identity is not stable, so each solution is refined by its residual. Where that does not settle, the
matrix is formed and factorised like any other.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from matfuse.ops.core.contract import PRODUCTS
from matfuse.ops.library.linalg.factors import Factors
from matfuse.ops.library.linalg.halves import SYMMETRIC_PRODUCT, is_transpose_of
from matfuse.ops.library.linalg.methods import WORST_CONDITION, Cholesky, Diagonal, Method, probe
from matfuse.values import Dense, Matrix, Sparse, as_dense
from matfuse.values.sparse import Cells

EPSILON = 2.0**-52
WORST_ERROR = 1e-5  # of an unrefined solution; each of two refinements multiplies it by as much
LOSS_ALLOWED = 16  # times the error of rounding
TINY = float(np.finfo(float).tiny)


def _times(A: Matrix, X: Matrix, transposed: bool = False) -> Dense:
    return as_dense(PRODUCTS[transposed, False].compute(A, X))


def _heights(X: Dense) -> Cells:
    """The largest magnitude in each column, or for one of zeros the least that can be divided by."""
    return np.asarray(np.maximum(X.max(axis=0), -X.min(axis=0)) + TINY)


def _ratio(A: Dense, B: Dense) -> float | None:
    """The `c` with `A = c * B`, as far as a probe tells. A wrong one would show in the identity's error."""
    if is_transpose_of(A, B.T):
        return 1.0
    a, b = (probe(len(A))[:, 0] @ each for each in (A, B))
    ratio = float((a @ b) / (b @ b))
    return ratio if np.linalg.norm(a - ratio * b) <= LOSS_ALLOWED * EPSILON * np.linalg.norm(a) else None


class Woodbury(Method):
    """`inv(A + U V) = inv(A) - inv(A) U inv(I + V inv(A) U) V inv(A)`. An unsettled solution is NaN."""

    name = "Woodbury"

    def __init__(self, whole: Updated, base: Method, small: Method) -> None:
        self.A, self.U, self.V, self.base, self.small = whole.base, whole.U, whole.V, base, small
        self.n = base.n
        self.stored = 3 * (base.stored + 2 * self.n * small.n + small.stored)
        # One probe gives the size of a row before any cancellation, the condition, and the identity's error.
        p = probe(self.n)
        self.row_size = float(sum(map(np.linalg.norm, self._terms(p, False))) / np.linalg.norm(p))
        self._probed = self._estimate(p, False)
        self.condition = self.row_size * float(np.linalg.norm(self._probed))
        self.error = float(self._refine(p, self._probed, False)[0])

    def solve(self, B: Dense, transposed: bool = False) -> Dense:
        X = self._estimate(B, transposed)
        if B.shape[1] > 2 and self._is_accurate(B, X, transposed):
            return X
        change = self._refine(B, X, transposed).max()
        if change * max(change, self.error) <= EPSILON:  # the error that is left
            return X
        # What a second refinement changes is the rounding of the residual, which no solver avoids.
        return X if self._refine(B, X, transposed).max() <= EPSILON * self.condition else X * np.nan

    @cached_property
    def keeps_determinant(self) -> bool:
        """A determinant cannot be refined, so the identity must lose little more than rounding does."""
        rounding = self._refine(probe(self.n), self._probed.copy(), False)[0]
        loss = max(self.error, EPSILON * self.small.condition, EPSILON * self.base.condition)
        return bool(loss <= LOSS_ALLOWED * max(rounding, EPSILON * self.n**0.5))

    def pivots(self) -> Cells:
        return np.concatenate([self.base.pivots(), self.small.pivots()])

    def _through(self, X: Dense, transposed: bool, small: Method | None = None) -> Dense:
        """`U %*% V %*% X`, with the inverse of `small` between `U` and `V`."""
        first, last = (self.U, self.V) if transposed else (self.V, self.U)
        inner = _times(first, X, transposed)
        return _times(last, small.solve(inner, transposed) if small else inner, transposed)

    def _estimate(self, B: Dense, transposed: bool) -> Dense:
        Y = self.base.solve(B, transposed)
        Y -= self.base.solve(self._through(Y, transposed, self.small), transposed)
        return Y

    def _terms(self, X: Dense, transposed: bool) -> list[Dense]:
        if isinstance(self.base, Woodbury):
            return [*self.base._terms(X, transposed), self._through(X, transposed)]
        own = (
            X * self.base.column if isinstance(self.base, Diagonal) else _times(self.A.matrix, X, transposed)
        )
        return [own, self._through(X, transposed)]

    def _refine(self, B: Dense, X: Dense, transposed: bool) -> Cells:
        """Improve `X` in place. By what share each column changed."""
        X += (correction := self._estimate(B - sum(self._terms(X, transposed)), transposed))
        return np.asarray((_heights(correction) - TINY) / _heights(X))

    def _is_accurate(self, B: Dense, X: Dense, transposed: bool) -> bool:
        """Judged by one random mixture of the columns, each scaled to a unit solution."""
        weights = np.copysign(1, probe(B.shape[1])) / _heights(X)[:, None]
        return bool(self._refine(B @ weights, X @ weights, transposed)[0] <= LOSS_ALLOWED * EPSILON)


class Updated(Factors):
    def __init__(self, base: Factors, U: Matrix, V: Matrix) -> None:
        self.base, self.U, self.V, self.shape = base, U, V, base.shape
        with np.errstate(all="ignore"):
            self.woodbury = self._woodbury()
        self._chosen = self.woodbury or self.formed.method

    @cached_property
    def matrix(self) -> Matrix:  # type: ignore[override]
        A, product = self.base.matrix, PRODUCTS[False, False].compute(self.U, self.V)
        if isinstance(A, Sparse) and isinstance(product, Sparse):
            return Sparse.from_scipy(A.scipy() + product.scipy())
        total = as_dense(product)
        with np.errstate(all="ignore"):
            if isinstance(A, Sparse):
                total.reshape(-1)[A.positions()] += A.data
            else:
                total += A
        return total

    @cached_property
    def formed(self) -> Factors:
        return Factors(self.matrix)

    def inverse(self) -> Dense:
        inverse = super().inverse()
        return self.formed.inverse() if self.woodbury and np.isnan(inverse[0, 0]) else inverse

    def _woodbury(self) -> Woodbury | None:
        base = self.base.method
        if not (base and self.U.shape[1]):
            return None
        small = self._inner_product(base)
        small.reshape(-1)[:: len(small) + 1] += 1
        if not (method := Factors(small).method):
            return None
        woodbury = Woodbury(self, base, method)
        return woodbury if woodbury.condition < WORST_CONDITION and woodbury.error < WORST_ERROR else None

    def _inner_product(self, base: Method) -> Dense:
        """`V %*% inv(A) %*% U`, by halves where it is symmetric."""
        U, V = self.U, self.V
        if isinstance(base, Diagonal) and isinstance(U, Sparse):
            return _times(V, U.with_data(U.data / base.column[U.row_of_each(), 0]))
        U = as_dense(U)
        ratio = _ratio(V, U.T) if isinstance(V, np.ndarray) else None
        if isinstance(base, Diagonal) and base.column.min() == base.column.max():
            if ratio is None:
                return np.asarray(_times(V, U) / base.column[0])
            W, ratio = U, ratio / float(base.column[0, 0])
        elif ratio is not None and isinstance(base, Diagonal) and base.column.min() > 0:
            W = U / np.sqrt(base.column)
        elif ratio is not None and isinstance(base, Cholesky):
            W = base.root.solve(U)
        else:
            return _times(V, base.solve(U))
        product = as_dense(SYMMETRIC_PRODUCT(W.T, W))
        product *= ratio
        return product

    def _pivots(self) -> Cells | None:
        if self.woodbury and self.woodbury.keeps_determinant:
            return self.woodbury.pivots()
        return self.formed._pivots()

    def _solve_otherwise(self, B: Dense, transposed: bool, written: str) -> Dense:
        return self.formed.solve(B, transposed, written)

    def _row_sums(self, rows: Cells, transposed: bool) -> Cells:
        if self.woodbury:
            return np.full(len(rows), self.woodbury.row_size * self.shape[0])
        return super()._row_sums(rows, transposed)

    def __reduce__(self) -> tuple[Any, ...]:
        return Updated, (self.base, self.U, self.V)
