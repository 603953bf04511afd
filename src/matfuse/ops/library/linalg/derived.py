"""Factorisations that follow from a matrix's parts: of a multiple, an inverse, or a product of triangles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np

from matfuse.ops.core.arithmetic import DIVIDE, MULTIPLY
from matfuse.ops.library.linalg.factors import Factors
from matfuse.ops.library.linalg.halves import is_transpose_of
from matfuse.ops.library.linalg.methods import Cholesky, Diagonal, Half, Method, Multiple, Triangular, probe
from matfuse.values import Dense, Matrix, as_dense
from matfuse.values.sparse import Cells


class Derived(Factors):
    """The matrix is formed, and factorised like any other, only for what its `direct` method cannot do."""

    def __init__(self, n: int, *parts: object) -> None:
        self.shape, self._parts = (n, n), parts
        with np.errstate(all="ignore"):
            self.direct = self._direct_method()
        self._chosen = self.direct or self._whole.method

    def _direct_method(self) -> Method | None:
        raise NotImplementedError

    def _formed(self) -> Matrix:
        raise NotImplementedError

    def _largest_row_sums(self, transposed: bool) -> Cells | float:
        """Bounds on those of the magnitudes, for a matrix that has a direct method."""
        raise NotImplementedError

    @cached_property
    def matrix(self) -> Matrix:  # type: ignore[override]
        with np.errstate(all="ignore"):
            return self._formed()

    @cached_property
    def _whole(self) -> Factors:
        return Factors(self.matrix)

    def _pivots(self) -> Cells | None:
        return self._whole._pivots() if (pivots := super()._pivots()) is None else pivots

    def _inverse_otherwise(self) -> Dense:
        return self._whole.inverse()

    def _solve_otherwise(self, B: Dense, transposed: bool, written: str) -> Dense:
        return self._whole.solve(B, transposed, written)

    def _row_sums(self, rows: Cells, transposed: bool) -> Cells:
        if self.direct:
            return np.broadcast_to(self._largest_row_sums(transposed), self.shape[0])[rows]
        return super()._row_sums(rows, transposed)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._parts


class Scaled(Derived):
    """Of `A * c`, or of `A / c`."""

    def __init__(self, base: Factors, c: float, divides: bool) -> None:
        self.base, self.c, self.divides = base, c, divides
        self.scale = (1 / c if c else math.inf) if divides else c
        super().__init__(base.shape[0], base, c, divides)

    def _direct_method(self) -> Method | None:
        method = self.base.method
        return Multiple(method, self.scale) if method and 0 < abs(self.scale) < math.inf else None

    def _formed(self) -> Matrix:
        matrix: Matrix = (DIVIDE if self.divides else MULTIPLY).reference(self.base.matrix, self.c)
        return matrix

    def terms(self, X: Dense, transposed: bool) -> list[Dense]:
        return [self.scale * term for term in self.base.terms(X, transposed)]

    def _row_sums(self, rows: Cells, transposed: bool) -> Cells:
        return abs(self.scale) * self.base._row_sums(rows, transposed)


class ByProduct(Method):
    """The inverse of `inv(A)` is `A`."""

    name = "product"

    def __init__(self, A: Factors, method: Method) -> None:
        self.A, self.method = A, method
        self.n, self.stored, self.condition = method.n, method.stored, method.condition

    def solve(self, B: Dense, transposed: bool = False) -> Dense:
        return reduce(np.add, self.A.terms(B, transposed))

    def pivots(self) -> Cells:
        return 1 / self.method.pivots()

    def inverse(self) -> Dense:
        return as_dense(self.A.matrix).copy()

    def inverse_diagonal(self) -> Cells:
        A = self.A.matrix
        return np.array(A.diagonal() if isinstance(A, np.ndarray) else A.scipy().diagonal())


class Inverted(Derived):
    """Of `inv(A)`. The factors of `A` tell whether that would raise, and give the residuals of an update."""

    def __init__(self, base: Factors) -> None:
        self.base = base
        super().__init__(base.shape[0], base)

    def _direct_method(self) -> Method | None:
        return ByProduct(self.base, self.base.method) if self.base.method else None

    def _formed(self) -> Matrix:
        return self.base.inverse()

    def terms(self, X: Dense, transposed: bool) -> list[Dense]:
        return [self.base.solve(X, transposed, "inv")]

    def _largest_row_sums(self, transposed: bool) -> float:
        n = self.shape[0]
        return n * float(np.linalg.norm(self.base.solve(probe(n), transposed, "inv")))


class Chain(Method):
    """Of a product whose links each have a method. With `is_mirrored`, the last are the first transposed."""

    name = "chain"

    def __init__(self, links: Sequence[Method], is_mirrored: bool) -> None:
        self.links, self.is_mirrored = links, is_mirrored
        self.n, self.stored = links[0].n, sum(link.stored for link in links)

    def solve(self, B: Dense, transposed: bool = False) -> Dense:
        return reduce(lambda X, link: link.solve(X, transposed), self.links[:: -1 if transposed else 1], B)

    def pivots(self) -> Cells:
        return reduce(np.multiply, [link.pivots() for link in self.links])

    def half(self, B: Dense) -> Half | None:
        if not self.is_mirrored:
            return None
        middle, has_middle = divmod(len(self.links), 2)
        W = Chain(self.links[:middle], False).solve(B)
        return self.links[middle].half(W) if has_middle else (W, 1.0)


class Chained(Derived):
    """Of a product of lower ("L") and upper ("U") triangular matrices, and of diagonal ones ("d") as columns.

    A solve with one of those is as accurate as its cells are, however the matrix is scaled.
    """

    def __init__(self, kinds: str, *links: Dense) -> None:
        self.kinds, self.links = kinds, links
        self._lengths: dict[bool, Cells] = {}
        super().__init__(len(links[0]), kinds, *links)

    def _direct_method(self) -> Method | None:
        methods = [
            Diagonal(link) if kind == "d" else Triangular(link, lower=kind == "L")
            for kind, link in zip(self.kinds, self.links)
        ]
        if not all(method.pivots().all() for method in methods):
            return None
        pairs = [*zip(self.links, self.links[::-1])][: len(self.links) // 2]
        is_mirrored = all(
            np.array_equal(a, b) if a.shape[1] == 1 else is_transpose_of(a, b) for a, b in pairs
        )
        if is_mirrored and self.kinds == "LU":
            diagonal = np.einsum("ij,ij->i", self.links[0], self.links[0])
            cholesky, roots = Cholesky(self.links[0], diagonal), np.sqrt(diagonal)
            return cholesky if cholesky.is_sound(roots, roots) else None
        chain = Chain(methods, is_mirrored)
        return chain if chain.is_sound(self._row_lengths(False)) else None

    def _formed(self) -> Matrix:
        links = [np.diag(link[:, 0]) if kind == "d" else link for kind, link in zip(self.kinds, self.links)]
        return reduce(np.matmul, links)

    def terms(self, X: Dense, transposed: bool) -> list[Dense]:
        for kind, link in self._from_the_right(transposed):
            X = X * link if kind == "d" else link @ X
        return [X]

    def _from_the_right(self, transposed: bool) -> list[tuple[str, Dense]]:
        pairs = [*zip(self.kinds, self.links)]
        return (
            [(kind, link if kind == "d" else link.T) for kind, link in pairs] if transposed else pairs[::-1]
        )

    def _row_lengths(self, transposed: bool) -> Cells:
        """As they would be if the terms of each cell had random signs, and so did not cancel."""
        if transposed not in self._lengths:
            squares = np.ones(self.shape[0])
            for kind, link in self._from_the_right(transposed):
                is_diagonal = kind == "d"
                squares = (
                    squares * link[:, 0] ** 2 if is_diagonal else np.einsum("ij,ij,j->i", link, link, squares)
                )
            self._lengths[transposed] = np.sqrt(squares)
        return self._lengths[transposed]

    def _largest_row_sums(self, transposed: bool) -> Cells:
        triangles = len(self.kinds) - self.kinds.count("d")
        return np.asarray(self._row_lengths(transposed) * self.shape[0] ** (triangles / 2))
