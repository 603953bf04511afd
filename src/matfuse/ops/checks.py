"""What the facts functions of many operators share."""

from __future__ import annotations

from collections.abc import Collection
from itertools import pairwise
from typing import Any

from numpy.linalg import LinAlgError

from matfuse.ir import Facts, Node, NodeBuilder
from matfuse.ir.facts import FLOAT64, Dtype, known_unequal
from matfuse.support.errors import ArgumentError, ShapeError, did_you_mean
from matfuse.values import Matrix, as_dense, as_sparse, prefers_sparse


class FactorisationError(ArgumentError, LinAlgError):
    """A matrix is singular, or lacks another property that a factorisation needs."""


class NotSquareError(ShapeError, LinAlgError):
    """A shape that no factorisation takes, which NumPy counts among the failures of linear algebra."""


def same(X: Facts, *_: Facts) -> Facts:
    """The facts of a result with the shape and storage of the first input."""
    return Facts.matrix(X.rows, X.cols, X.sparse, X.density)


def dense_like(X: Facts, *_: Facts) -> Facts:
    return Facts.matrix(X.rows, X.cols)


def sized(rows: int | None, cols: int | None, nonzeros: float | None, dtype: Dtype = FLOAT64) -> Facts:
    """A matrix in the storage that suits its expected count of non-zeros."""
    if cols is not None and cols <= 1:
        return Facts.tensor((rows, cols), dtype)
    if rows is None or cols is None or nonzeros is None:
        return Facts.tensor((rows, cols), dtype, None)
    return Facts.tensor(
        (rows, cols), dtype, prefers_sparse(rows, cols, nonzeros), nonzeros / max(rows * cols, 1)
    )


def stored_as(facts: Facts, matrix: Matrix) -> Matrix:
    return as_sparse(matrix) if facts.sparse else as_dense(matrix)


def first_input(build: NodeBuilder, first: Node, *_: Node) -> Node:
    """The expansion of an operator that has nothing to do."""
    return first


def require_choice(operator: str, parameter: str, given: Any, choices: Collection[str]) -> None:
    """None, a value that is not known yet, passes."""
    if given is not None and given not in choices:
        listed = ", ".join(f'"{choice}"' for choice in choices)
        raise ArgumentError(
            f'`{parameter}` of `{operator}` must be one of {listed}, not "{given}"',
            hint=did_you_mean(str(given), choices),
        )


def require_at_least(operator: str, least: int, **sizes: Facts) -> None:
    for name, size in sizes.items():
        if size.value is not None and not size.value >= least:
            raise ArgumentError(f"`{name}` of `{operator}` must be at least {least}, not {size.value}")


def require_square(operator: str, A: Facts) -> int | None:
    """The side, if it is known."""
    if known_unequal(A.rows, A.cols):
        raise NotSquareError(f"`{operator}` needs a square matrix, not a {A.size_text} one")
    return A.cols if A.rows is None else A.rows


def require_columns(operator: str, *vectors: Facts) -> None:
    """Those that are matrices must be column vectors of one length."""
    for vector in vectors:
        if vector.is_matrix and known_unequal(vector.cols, 1):
            raise ShapeError(
                f"`{operator}` needs a column vector, not a {vector.size_text} matrix",
                hint="t() makes a row a column" if vector.rows == 1 else None,
            )
    require_one_shape(operator, *vectors)


def require_one_shape(operator: str, *operands: Facts) -> None:
    matrices = [facts for facts in operands if facts.is_matrix]
    for a, b in pairwise(matrices):
        if known_unequal(a.rows, b.rows) or known_unequal(a.cols, b.cols):
            raise ShapeError(f"`{operator}` needs matrices of one shape, not {a.size_text} and {b.size_text}")


def require_shape(operator: str, parameter: str, given: Facts, rows: int | None, cols: int | None) -> None:
    if known_unequal(given.rows, rows) or known_unequal(given.cols, cols):
        wanted = Facts.matrix(rows, cols).size_text
        raise ShapeError(f"`{parameter}` of `{operator}` must be {wanted}, not {given.size_text}")


def times(*sizes: int | None) -> int | None:
    """The product of sizes, if all are known."""
    product = 1
    for size in sizes:
        if size is None:
            return None
        product *= size
    return product
