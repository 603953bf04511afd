"""The factorisations of a dense or banded matrix. Threads can share one."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from matfuse.ops.library.linalg.lapack import (
    blas,
    copy_by_columns,
    either_way,
    integers,
    lapack,
    lu_routine,
    mirrored,
)
from matfuse.ops.library.linalg.solvers import signed
from matfuse.values import Dense
from matfuse.values.sparse import Cells
from matfuse.values.structure import bands

WORST_CONDITION = 1e10  # beyond it, everything is computed as written

Half = tuple[Dense, float]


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
    spread = math.inf  # at least how many times scaling has lowered the condition number

    def solve(self, B: Dense, transposed: bool = False) -> Dense:
        """A new matrix, in either order. It is NaN if the method cannot find it accurately."""
        raise NotImplementedError

    def pivots(self) -> Cells:
        """Numbers whose product is the determinant. The first `n` are in proportion to the matrix.

        They are NaN if the method cannot find them accurately.
        """
        raise NotImplementedError

    def inverse(self) -> Dense:
        return self.solve(np.eye(self.n).T)

    def inverse_diagonal(self) -> Cells:
        return self.inverse().diagonal().copy()

    def half(self, B: Dense) -> Half | None:
        """If it is known to be definite, `W` and `c` with `t(B) %*% inv(A) %*% B = c * t(W) %*% W`."""
        return None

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
        return np.diag(self.inverse_diagonal())

    def inverse_diagonal(self) -> Cells:
        return 1 / self.pivots()

    def half(self, B: Dense) -> Half | None:
        least, greatest = self.column.min(), self.column.max()
        if least == greatest:
            return B, float(1 / least)
        return (B / np.sqrt(self.column), 1.0) if least > 0 else None


class Triangular(Method):
    """It reads one triangle of the given matrix, in place."""

    name = "triangular"

    def __init__(self, A: Dense, lower: bool) -> None:
        self.n, self.stored = len(A), A.size / 2
        self.cells, self.is_transposed = either_way(A)
        self.triangle = "UL"[lower != self.is_transposed]

    def solve(self, B: Dense, transposed: bool = False) -> Dense:
        return self.overwrite(copy_by_columns(B), transposed)

    def overwrite(self, X: Dense, transposed: bool) -> Dense:
        how = "NT"[transposed != self.is_transposed]
        if X.shape[1] == 1:
            blas("dtrsv", self.triangle, how, "N", self.n, self.cells, X[:, 0], 1)
        else:
            blas("dtrsm", "L", self.triangle, how, "N", *X.shape, 1.0, self.cells, X)
        return X

    def pivots(self) -> Cells:
        return self.cells.diagonal()

    def inverse(self) -> Dense:
        inverse = copy_by_columns(self.cells)
        lapack("dtrtri", self.triangle, "N", self.n, inverse)
        return inverse.T if self.is_transposed else inverse

    def inverse_diagonal(self) -> Cells:
        return 1 / self.pivots()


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

    def __init__(self, L: Dense, diagonal: Cells) -> None:
        """`diagonal` is that of `A`."""
        self.n, self.stored, self.root = len(L), L.size, Triangular(L, lower=True)
        self.spread, self.largest_line = diagonal.max() / diagonal.min(), len(L) * diagonal.max()

    @staticmethod
    def overwriting(A: Dense) -> Cholesky | None:
        """From the lower triangle of a matrix in Fortran's order. None unless it is positive definite."""
        cholesky = Cholesky(A, A.diagonal())
        return cholesky if lapack("dpotrf", "L", len(A), A) else None

    def solve(self, B: Dense, transposed: bool = False) -> Dense:
        return self.root.overwrite(self.root.solve(B), transposed=True)

    def pivots(self) -> Cells:
        return self.root.pivots() ** 2

    def inverse(self) -> Dense:
        inverse = copy_by_columns(self.root.cells.T if self.root.is_transposed else self.root.cells)
        lapack("dpotri", "L", self.n, inverse)
        return mirrored(inverse).T

    def inverse_diagonal(self) -> Cells:
        """The squared lengths of the columns of `inv(L)`."""
        inverse, squares = self.root.inverse(), np.empty(self.n)
        for start, stop in bands(self.n):
            parts = np.tril(inverse[start:stop, start:stop]), inverse[stop:, start:stop]
            squares[start:stop] = sum(np.einsum("ij,ij->j", part, part) for part in parts)
        return squares

    def half(self, B: Dense) -> Half:
        return self.root.solve(B), 1.0


class Multiple(Method):
    """Of `c * A`, given a method for `A`."""

    def __init__(self, method: Method, c: float) -> None:
        self.method, self.c, self.name, self.n, self.stored = method, c, method.name, method.n, method.stored
        self.condition, self.spread = method.condition, method.spread
        self.largest_line = abs(c) * method.largest_line

    def solve(self, B: Dense, transposed: bool = False) -> Dense:
        return self._divided(self.method.solve(B, transposed))

    def pivots(self) -> Cells:
        pivots = self.method.pivots()
        return np.concatenate([self.c * pivots[: self.n], pivots[self.n :]])

    def inverse(self) -> Dense:
        return self._divided(self.method.inverse())

    def inverse_diagonal(self) -> Cells:
        return self._divided(self.method.inverse_diagonal())

    def half(self, B: Dense) -> Half | None:
        return (half[0], half[1] / self.c) if (half := self.method.half(B)) else None

    def _divided(self, X: Cells) -> Cells:
        X /= self.c
        return X


class Lu(Method):
    """With the partial pivoting of `solve` itself, so it is as accurate as that is."""

    name = "LU"

    def __init__(self, A: Dense) -> None:
        self.n, self.stored = len(A), A.size
        self.cells, self.swaps = copy_by_columns(A), integers(len(A))
        lapack(lu_routine(self.n), self.n, self.n, self.cells, self.swaps)

    def solve(self, B: Dense, transposed: bool = False) -> Dense:
        X = copy_by_columns(B)
        lapack("dgetrs", "NT"[transposed], *X.shape, self.cells, self.swaps, X)
        return X

    def pivots(self) -> Cells:
        return signed(self.cells.diagonal(), self.swaps - 1)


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
        return signed(self.diagonal, self.swaps - 1)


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
        return signed(self.cells[sum(self.widths)], self.swaps - 1)
