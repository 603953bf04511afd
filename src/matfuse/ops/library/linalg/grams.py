"""How a Gram matrix `G = t(X) %*% X` can stand in for its data without losing many digits.

The error of `G %*% p` is in proportion to `|X|^2 |p|`, and that of `t(X) %*% (X %*% p)` to `|X| |X p|`. They
are alike unless `X` shrinks `p`. So either `G` must be well conditioned, or a `p` that shrinks must go
another way.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from matfuse.ir import Facts, Kind
from matfuse.ops.checks import require_square
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.definition import operator
from matfuse.ops.library.linalg.methods import Cholesky, probe
from matfuse.values import Dense, Sparse, Structured, Tensor, as_dense
from matfuse.values.memory import require_dense
from matfuse.values.sparse import Cells

WORST_GRAM_CONDITION = 1e4
POWER_STEPS = 8
LARGEST_MADE_DENSE = 4096  # rows of a sparse matrix
CELLS_AT_ONCE = 1 << 17


class Gram(Structured):
    """`t(X) %*% diag(w) %*% X`, with the data for the products that it would lose digits in."""

    kind = "factorisation"

    def __init__(self, G: Dense, X: Tensor, w: Dense | None, keeps_images: bool) -> None:
        self.G, self.X, self.w, self.keeps_images = G, X, w, keeps_images
        self.shape, self.dtype = (len(G), len(G)), G.dtype
        is_indefinite = w is not None and w.min() < 0  # then the diagonal does not bound the other cells
        squares = self._squares() if is_indefinite else G.diagonal()
        self.used = squares != 0
        # Powers of two round nothing.
        self.scales = np.ldexp(1.0, np.frexp(squares)[1] // 2).astype(G.dtype)[:, None]
        size = len(G) if is_indefinite else _largest_eigenvalue(G / self.scales / self.scales.T)
        limits = np.finfo(G.dtype)
        is_in_range = np.isfinite(G).all() and (squares[self.used] > limits.tiny / limits.eps).all()
        self.weakest = size / WORST_GRAM_CONDITION if is_in_range and not self._has_underflowed() else np.nan

    def times(self, P: Dense) -> Dense:
        product: Dense = self.G @ P
        scaled = (P * self.scales)[self.used]
        if (abs((P * product).sum(axis=0)) >= self.weakest * (scaled * scaled).sum(axis=0)).all():
            return product
        # Whole numbers and zeros may give exact results, which no other basis would.
        is_whole = P[self.used] % 1 == 0
        if not (self.keeps_images and self.weakest > 0 and np.isfinite(scaled).all()) or is_whole.any():
            return self._through_data(P)
        images, vectors = self._images
        return np.asarray(images @ (vectors.T @ scaled))

    @cached_property
    def _images(self) -> tuple[Dense, Dense]:
        """Of the eigenvectors of the scaled matrix, and those. The weak ones go through the data."""
        values, vectors = np.linalg.eigh((self.G / self.scales / self.scales.T)[np.ix_(self.used, self.used)])
        basis = np.zeros((len(self.G), len(values)), self.dtype)
        basis[self.used] = vectors / self.scales[self.used]
        images, is_weak = self.G @ basis, abs(values) < self.weakest
        images[:, is_weak] = self._through_data(basis[:, is_weak])
        return images, vectors

    def _through_data(self, P: Dense) -> Dense:
        total = np.zeros(P.shape, self.dtype)
        for rows, weights in self._pieces():
            total += rows.T @ (weights * (rows @ P))
        return total

    def _has_underflowed(self) -> bool:
        """Whether a column that is not zero has a square that is."""
        pieces = () if self.used.all() else self._pieces()
        return any((abs(rows[:, ~self.used]).T @ (weights != 0)).any() for rows, weights in pieces)

    def _squares(self) -> Cells:
        return np.asarray(sum((rows * rows).T @ abs(weights) for rows, weights in self._pieces()))[:, 0]

    def _pieces(self) -> Iterator[tuple[Any, Any]]:
        """Rows and their weights, so few that they are still in cache for a second product."""
        X, (height, side) = self.X, self.X.shape
        cells, stored = (X.scipy(), X.nnz) if isinstance(X, Sparse) else (X, X.size)
        count = max(CELLS_AT_ONCE * height // max(stored, 1), side)
        weights = np.broadcast_to(self.dtype.type(1), (height, 1)) if self.w is None else self.w
        for start in range(0, height, count):
            yield cells[start : start + count], weights[start : start + count]

    def __reduce__(self) -> tuple[Any, ...]:
        return Gram, (self.G, self.X, self.w, self.keeps_images)


@operator(
    facts=lambda G, *_: Facts(Kind.FACTORS, G.sizes, G.dtype, False),
    work=lambda result, G, *_: 10 * POWER_STEPS * G.cells,
    is_dense_algebra=True,
    reads_strides=True,
    working_copies=0,
)
def GRAM(G: Tensor, X: Tensor, w: Tensor | None, keeps_images: bool) -> Gram:
    """`G`, which is `t(X) %*% diag(w) %*% X`, ready to be applied."""
    with np.errstate(all="ignore"):
        return Gram(as_dense(G), X, None if w is None else as_dense(w), keeps_images)


@operator(
    facts=lambda G, P: Facts.tensor(P.sizes, P.dtype),
    work=lambda result, G, P: MATMUL.work(result, Facts.tensor(G.sizes, G.dtype), result),
    is_dense_algebra=True,
    reads_strides=True,
)
def APPLY_GRAM(G: Gram, P: Tensor) -> Tensor:
    """`G %*% P`, as accurately as `t(X) %*% (w * (X %*% P))`."""
    with np.errstate(all="ignore"):
        return np.ascontiguousarray(G.times(as_dense(P)))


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
