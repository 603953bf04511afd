"""`A + U %*% V`, applied through a factorisation of `A` and one of a small matrix: Woodbury's identity.

The identity is not stable, so each solution is refined by its residual. Where that does not settle, the
matrix is formed and factorised like any other.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from matfuse.ops.core.contract import PRODUCTS
from matfuse.ops.library.linalg.derived import Derived
from matfuse.ops.library.linalg.factors import Factors, gram_of, times
from matfuse.ops.library.linalg.halves import is_transpose_of
from matfuse.ops.library.linalg.lapack import blas, by_rows, copy_by_columns
from matfuse.ops.library.linalg.methods import WORST_CONDITION, Diagonal, Method, probe
from matfuse.ops.library.linalg.solvers import EPSILON
from matfuse.values import Dense, Matrix, Sparse, as_dense
from matfuse.values.sparse import Cells

WORST_ERROR = 1e-5  # of an unrefined solution; each of two refinements multiplies it by as much
LOSS_ALLOWED = 16  # times the error of rounding
TINY = float(np.finfo(float).tiny)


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

    def __init__(self, A: Factors, U: Matrix, V: Matrix, base: Method, small: Method) -> None:
        self.A, self.U, self.V, self.base, self.small = A, U, V, base, small
        self.n = base.n
        self.stored = 3 * (base.stored + 2 * self.n * small.n + small.stored)
        # One probe gives the size of a row before any cancellation, the condition, and the identity's error.
        p = probe(self.n)
        self.row_size = float(sum(map(np.linalg.norm, self.terms(p, False))) / np.linalg.norm(p))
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

    def pivots(self) -> Cells:
        """A determinant cannot be refined, so the identity must lose little more than rounding does."""
        loss = max(self.error, EPSILON * self.small.condition, EPSILON * self.base.condition)
        if not loss <= LOSS_ALLOWED * max(self._rounding, EPSILON * self.n**0.5):
            return np.full(self.n, np.nan)
        return np.concatenate([self.base.pivots(), self.small.pivots()])

    def inverse(self) -> Dense:
        if sides := self._sides():
            (Y, Z), inverse = sides, by_rows(self.base.inverse())
            before = inverse.diagonal().copy()
            # In Fortran's order, t(inverse) loses t(Z) %*% t(Y).
            blas("dgemm", "T", "T", self.n, self.n, self.small.n, -1.0, Z, Y, 1.0, inverse.T)
            if self._keeps_digits(before, inverse.diagonal()):
                return inverse
        return super().inverse()

    def inverse_diagonal(self) -> Cells:
        if sides := self._sides():
            before = self.base.inverse_diagonal()
            if self._keeps_digits(before, after := before - np.einsum("ik,ki->i", *sides)):
                return np.asarray(after)
        return super().inverse_diagonal()

    def _sides(self) -> tuple[Dense, Dense] | None:
        """`Y` and `Z` with `inv(A + U V) = inv(A) - Y Z`, if that needs no refining. In Fortran's order."""
        if not self.error <= LOSS_ALLOWED * self._rounding:
            return None
        Y, Z = self.base.solve(as_dense(self.U)), self.base.solve(as_dense(self.V).T, True).T
        return copy_by_columns(Y), copy_by_columns(self.small.solve(Z))

    def _keeps_digits(self, before: Cells, after: Cells) -> bool:
        """The probe may miss one large cell of `inv(A)` that the update takes away."""
        return bool(EPSILON * abs(before).max() <= LOSS_ALLOWED * self._rounding * abs(after).max())

    @cached_property
    def _rounding(self) -> float:
        """The error that refining leaves, and that the matrix would cause if it were formed."""
        return max(float(self._refine(probe(self.n), self._probed.copy(), False)[0]), EPSILON)

    def _through(self, X: Dense, transposed: bool, small: Method | None = None) -> Dense:
        """`U %*% V %*% X`, with the inverse of `small` between `U` and `V`."""
        first, last = (self.U, self.V) if transposed else (self.V, self.U)
        inner = times(first, X, transposed)
        return times(last, small.solve(inner, transposed) if small else inner, transposed)

    def _estimate(self, B: Dense, transposed: bool) -> Dense:
        Y = self.base.solve(B, transposed)
        Y -= self.base.solve(self._through(Y, transposed, self.small), transposed)
        return Y

    def terms(self, X: Dense, transposed: bool) -> list[Dense]:
        return [*self.A.terms(X, transposed), self._through(X, transposed)]

    def _refine(self, B: Dense, X: Dense, transposed: bool) -> Cells:
        """Improve `X` in place. By what share each column changed."""
        X += (correction := self._estimate(B - sum(self.terms(X, transposed)), transposed))
        return np.asarray((_heights(correction) - TINY) / _heights(X))

    def _is_accurate(self, B: Dense, X: Dense, transposed: bool) -> bool:
        """Judged by one random mixture of the columns, each scaled to a unit solution."""
        weights = np.copysign(1, probe(B.shape[1])) / _heights(X)[:, None]
        return bool(self._refine(B @ weights, X @ weights, transposed)[0] <= LOSS_ALLOWED * self._rounding)


class Updated(Derived):
    def __init__(self, base: Factors, U: Matrix, V: Matrix) -> None:
        self.base, self.U, self.V = base, U, V
        super().__init__(base.shape[0], base, U, V)

    def _formed(self) -> Matrix:
        A, product = self.base.matrix, PRODUCTS[False, False].compute(self.U, self.V)
        if isinstance(A, Sparse) and isinstance(product, Sparse):
            return Sparse.from_scipy(A.scipy() + product.scipy())
        total = as_dense(product)
        if isinstance(A, Sparse):
            total.reshape(-1)[A.positions()] += A.data
        else:
            total += A
        return total

    def _direct_method(self) -> Woodbury | None:
        base = self.base.method
        if not (base and self.U.shape[1]):
            return None
        small = self._inner_product(base)
        small.reshape(-1)[:: len(small) + 1] += 1
        if not (method := Factors(small).method):
            return None
        woodbury = Woodbury(self.base, self.U, self.V, base, method)
        return woodbury if woodbury.condition < WORST_CONDITION and woodbury.error < WORST_ERROR else None

    def _inner_product(self, base: Method) -> Dense:
        """`V %*% inv(A) %*% U`, by halves where it is symmetric."""
        U, V = self.U, self.V
        if isinstance(base, Diagonal) and isinstance(U, Sparse):
            return times(V, U.with_data(U.data / base.column[U.row_of_each(), 0]))
        U = as_dense(U)
        ratio = _ratio(V, U.T) if isinstance(V, np.ndarray) else None
        if ratio is not None and (half := base.half(U)):
            return gram_of((half[0], ratio * half[1]))
        return times(V, base.solve(U))

    def terms(self, X: Dense, transposed: bool) -> list[Dense]:
        if isinstance(self.direct, Woodbury):
            return self.direct.terms(X, transposed)
        return super().terms(X, transposed)

    def _largest_row_sums(self, transposed: bool) -> Cells | float:
        assert isinstance(self.direct, Woodbury)
        return self.direct.row_size * self.shape[0]
