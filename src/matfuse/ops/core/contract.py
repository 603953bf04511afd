"""The matrix product and the transpose."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from matfuse.ir import Facts, Routine
from matfuse.ir.facts import known_unequal
from matfuse.ops.definition import Builtin, operator
from matfuse.ops.signature import Parameter, facts_of
from matfuse.support.errors import ShapeError
from matfuse.values import Matrix, Sparse, Value, as_dense, prefers_sparse
from matfuse.values.memory import require_dense, require_sparse

TRANSPOSE_TILE = 256


def transposed(X: Facts) -> Facts:
    return Facts.matrix(X.cols, X.rows, X.sparse, X.density)


def _transpose_nanoseconds(result: Facts, X: Facts) -> float:
    return 10 if X.sparse else 3 * (min(X.shape) > 1)


def _product_nanoseconds(result: Facts, a: Facts, b: Facts) -> float:
    return 15 if a.sparse and b.sparse else 0.5 if a.sparse or b.sparse else 0


@operator(
    "t",
    facts=transposed,
    routine=Routine("copying.transpose", _transpose_nanoseconds, 1 << 16, spares_scipy=True),
)
def TRANSPOSE(X: Matrix) -> Matrix:
    """The transpose."""
    if isinstance(X, Sparse):
        require_sparse(X.shape[1], X.nnz)
        by_columns = X.scipy().tocsc()
        return Sparse(X.shape[::-1], by_columns.indptr, by_columns.indices, by_columns.data, X.dtype)
    if min(X.shape) <= 1 or len(X) <= TRANSPOSE_TILE:
        return X.reshape(X.shape[::-1]) if 1 in X.shape else X.T.copy()
    result = np.empty(X.shape[::-1])
    for start in range(0, len(X), TRANSPOSE_TILE):  # so that the strided side stays in cache
        result[:, start : start + TRANSPOSE_TILE] = X[start : start + TRANSPOSE_TILE].T
    return result


class Product(Builtin):
    """`a %*% b`. Plans use the forms that read an operand as transposed; graphs hold only `MATMUL`."""

    parameters = (Parameter.of("a", Matrix), Parameter.of("b", Matrix))
    doc = "The matrix product."
    routine = Routine("products.product", _product_nanoseconds, math.inf, spares_scipy=True)

    def __init__(self, name: str, flip_a: bool, flip_b: bool) -> None:
        self.name, self.flip_a, self.flip_b = name, flip_a, flip_b

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        a, b = self._oriented(inputs)
        if known_unequal(a.cols, b.rows):
            raise inner_mismatch(a, b)
        if a.sparse is False or b.sparse is False:
            return Facts.matrix(a.rows, b.cols)
        if a.is_opaque or b.is_opaque:
            return Facts.matrix(a.rows, b.cols, None)
        density = -math.expm1(-a.density * b.density * a.shape[1])
        rows, cols = a.shape[0], b.shape[1]
        return Facts.matrix(rows, cols, prefers_sparse(rows, cols, density * rows * cols), density)

    def work(self, result: Facts, *inputs: Facts) -> float:
        a, b = self._oriented(inputs)
        return 2 * a.stored * b.shape[1] * b.density

    def reference(self, *values: Value) -> Value:
        a, b = values
        fit = type(a) is type(b) is np.ndarray and a.shape[not self.flip_a] == b.shape[self.flip_b]
        if not fit:
            self.facts(facts_of(a), facts_of(b))
        return self.compute(a, b)

    def bind(self, *inputs: Facts) -> Callable[..., Value]:
        return self.reference if any(facts.is_opaque for facts in inputs) else self.compute

    def compute(self, a: Matrix, b: Matrix) -> Matrix:
        left: Any = a.scipy() if isinstance(a, Sparse) else a
        right: Any = b.scipy() if isinstance(b, Sparse) else b
        left, right = left.T if self.flip_a else left, right.T if self.flip_b else right
        if isinstance(a, Sparse) and isinstance(b, Sparse):
            product = Sparse.from_scipy(left @ right)
            return product if self.facts(facts_of(a), facts_of(b)).sparse else as_dense(product)
        require_dense(left.shape[0], right.shape[1])
        with np.errstate(all="ignore"):
            return np.ascontiguousarray(left @ right)  # NumPy sees that `t(X) %*% X` is symmetric

    def _oriented(self, inputs: tuple[Facts, ...]) -> tuple[Facts, Facts]:
        a, b = inputs
        return transposed(a) if self.flip_a else a, transposed(b) if self.flip_b else b


def inner_mismatch(a: Facts, b: Facts) -> ShapeError:
    hint = None
    if a.rows == b.rows:
        hint = "the row counts agree; try t() on the left"
    elif a.cols == b.cols:
        hint = "the column counts agree; try t() on the right"
    return ShapeError(
        f"cannot multiply a {a.size_text} matrix by a {b.size_text} matrix",
        label=f"{a.cols} columns on the left, {b.rows} rows on the right",
        hint=hint,
    )


MATMUL = Product("%*%", False, False)
MATMUL.register(["%*%"])
PRODUCTS = {
    (False, False): MATMUL,
    (True, False): Product("t(.) %*% .", True, False),
    (False, True): Product(". %*% t(.)", False, True),
    (True, True): Product("t(.) %*% t(.)", True, True),
}
