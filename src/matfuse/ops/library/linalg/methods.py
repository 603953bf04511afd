"""The factorisations of a dense or banded matrix. Threads can share one."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from matfuse.ops.library.linalg.lapack import blas, copy_by_columns, either_way, integers, lapack, mirrored
from matfuse.values import Dense
from matfuse.values.sparse import Cells

WORST_CONDITION = 1e10  # beyond it, everything is computed as written


@lru_cache(maxsize=4)
def probe(n: int) -> Dense:
    """A fixed column of numbers between -1 and 1, with no pattern that a matrix is likely to share."""
    steps = np.arange(1.0, n + 1)
    column: Dense = np.sin(steps * np.sqrt(steps + 0.5) * 7.3).reshape(n, 1)
    column.flags.writeable = False
    return column


class Method:
    """How to apply the inverse of one n x n matrix, which has no zero pivot."""

    name: str
    n: int
    stored: float  # the cells that a solve reads
    condition = 1.0  # as estimated, for the scaled matrix
    largest_line = math.inf  # at least the sum of the magnitudes in any row or column

    def solve(self, B: Dense, transposed: bool = False) -> Dense:
        """A new matrix, in either order."""
        raise NotImplementedError

    def pivots(self) -> Cells:
        """Numbers whose product is the determinant."""
        raise NotImplementedError

    def inverse(self) -> Dense:
        return self.solve(np.eye(self.n).T)

    def is_sound(self, row_sizes: Cells, column_sizes: Cells | float = 1.0) -> bool:
        """Whether the matrix is finite, and well conditioned once divided by these sizes.

        The solution for a random column is about as long as the inverse is large.
        """
        x = self.solve(probe(self.n) * row_sizes[:, None])[:, 0]
        return self._judged_by(x * column_sizes) and bool(row_sizes.all())

    def is_trusted(self) -> bool:
        """Most methods are tested before they are chosen. One that is not solves to NaN if it fails."""
        return True

    def _judged_by(self, x: Cells) -> bool:
        self.condition = float(np.sqrt(x @ x))
        return self.condition < WORST_CONDITION


class Diagonal(Method):
    name = "diagonal"

    def __init__(self, diagonal: Cells) -> None:
        self.n = self.stored = len(diagonal)
        self.column = np.array(diagonal).reshape(-1, 1)

    def solve(self, B: Dense, transposed: bool = False) -> Dense:
        return np.asarray(B / self.column)

    def pivots(self) -> Cells:
        return self.column[:, 0]

    def inverse(self) -> Dense:
        return np.diag(1 / self.column[:, 0])


class Triangular(Method):
    """It reads one triangle of the given matrix, in place."""

    name = "triangular"

    def __init__(self, A: Dense, lower: bool) -> None:
        self.n, self.stored = len(A), A.size / 2
        self.cells, self.is_transposed = either_way(A)
        self.half = "UL"[lower != self.is_transposed]

    def solve(self, B: Dense, transposed: bool = False) -> Dense:
        return self.overwrite(copy_by_columns(B), transposed)

    def overwrite(self, X: Dense, transposed: bool) -> Dense:
        how = "NT"[transposed != self.is_transposed]
        if X.shape[1] == 1:
            blas("dtrsv", self.half, how, "N", self.n, self.cells, X[:, 0], 1)
        else:
            blas("dtrsm", "L", self.half, how, "N", *X.shape, 1.0, self.cells, X)
        return X

    def pivots(self) -> Cells:
        return self.cells.diagonal()

    def inverse(self) -> Dense:
        inverse = copy_by_columns(self.cells)
        lapack("dtrtri", self.half, "N", self.n, inverse)
        return inverse.T if self.is_transposed else inverse


class GivenTriangular(Triangular):
    """A pass over the matrix costs as much as a solve, so the probe waits to go with the first solve."""

    _verdict: bool | None = None

    def solve(self, B: Dense, transposed: bool = False) -> Dense:
        if self._verdict is None and not transposed:
            X = super().solve(np.hstack([B, probe(self.n) * self.pivots()[:, None]]))
            self._verdict = self._judged_by(X[:, -1])
            return X[:, :-1] if self._verdict else B * np.nan
        return super().solve(B, transposed) if self.is_trusted() else B * np.nan

    def is_trusted(self) -> bool:
        if self._verdict is None:
            with np.errstate(all="ignore"):
                self.solve(np.empty((self.n, 0)))
        return bool(self._verdict)


class Cholesky(Method):
    """`A = L %*% t(L)`. Of the array that holds `L`, the upper triangle is not set."""

    name = "Cholesky"
    spread: float  # the largest diagonal cell of `A` over the least

    def __init__(self, L: Dense) -> None:
        self.n, self.stored, self.root = len(L), L.size, Triangular(L, lower=True)

    @staticmethod
    def overwriting(A: Dense) -> Cholesky | None:
        """From the lower triangle of a matrix in Fortran's order. None unless it is positive definite."""
        cholesky = Cholesky(A)
        cholesky.spread = A.diagonal().max() / A.diagonal().min()
        return cholesky if lapack("dpotrf", "L", len(A), A) else None

    def solve(self, B: Dense, transposed: bool = False) -> Dense:
        return self.root.overwrite(self.root.solve(B), transposed=True)

    def pivots(self) -> Cells:
        return np.repeat(self.root.pivots(), 2)

    def inverse(self) -> Dense:
        inverse = copy_by_columns(self.root.cells.T if self.root.is_transposed else self.root.cells)
        lapack("dpotri", "L", self.n, inverse)
        return mirrored(inverse).T


class Lu(Method):
    """With the partial pivoting of `solve` itself, so it rounds as that does."""

    name = "LU"

    def __init__(self, A: Dense) -> None:
        self.n, self.stored = len(A), A.size
        self.cells, self.swaps = copy_by_columns(A), integers(len(A))
        lapack("dgetrf", self.n, self.n, self.cells, self.swaps)

    def solve(self, B: Dense, transposed: bool = False) -> Dense:
        X = copy_by_columns(B)
        lapack("dgetrs", "NT"[transposed], *X.shape, self.cells, self.swaps, X)
        return X

    def pivots(self) -> Cells:
        return _signed(self.cells.diagonal(), self.swaps)


class Tridiagonal(Method):
    """LAPACK solves with three diagonals three times as fast as with a general band."""

    name = "tridiagonal"

    def __init__(self, band: Dense) -> None:
        self.n, self.stored, self.swaps = band.shape[1], band.size, integers(band.shape[1])
        filled, above, self.diagonal, below = band
        self.diagonals = below, self.diagonal, above[1:], filled
        lapack("dgttrf", self.n, *self.diagonals, self.swaps)

    def solve(self, B: Dense, transposed: bool = False) -> Dense:
        X = copy_by_columns(B)
        lapack("dgttrs", "NT"[transposed], *X.shape, *self.diagonals, self.swaps, X)
        return X

    def pivots(self) -> Cells:
        return _signed(self.diagonal, self.swaps)


class Banded(Method):
    """LU of a matrix with only `below` diagonals under the main one, and `above` over it."""

    name = "banded"

    def __init__(self, band: Dense, below: int, above: int) -> None:
        self.n, self.stored, self.widths = band.shape[1], band.size, (below, above)
        self.cells, self.swaps = band, integers(self.n)
        lapack("dgbtrf", self.n, self.n, below, above, band, self.swaps)

    def solve(self, B: Dense, transposed: bool = False) -> Dense:
        X = copy_by_columns(B)
        lapack("dgbtrs", "NT"[transposed], self.n, *self.widths, X.shape[1], self.cells, self.swaps, X)
        return X

    def pivots(self) -> Cells:
        return _signed(self.cells[sum(self.widths)], self.swaps)


def _signed(pivots: Cells, swaps: Cells) -> Cells:
    """Each exchange of rows negates the determinant. LAPACK counts rows from 1."""
    return np.where(swaps == np.arange(1, len(swaps) + 1), pivots, -pivots)
