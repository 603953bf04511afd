"""The contraction: a sum of products over named axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from matfuse.ir import Facts, IndexMaps, Routine
from matfuse.ir.facts import FLOAT64, known_unequal
from matfuse.ops.core.arithmetic import ADD
from matfuse.ops.core.primitive import Primitive
from matfuse.ops.signature import Parameter, facts_of
from matfuse.support.errors import KindError, ShapeError
from matfuse.values import Sparse, Tensor, as_dense, prefers_sparse
from matfuse.values.memory import require_dense
from matfuse.values.sparse import Cells

FEWEST_INT_PRODUCTS_FOR_BLAS = 1 << 12


def _nanoseconds(result: Facts, a: Facts, b: Facts) -> float:
    return 15 if a.sparse and b.sparse else 0.5 if a.sparse or b.sparse else 0


class Contract(Primitive):
    """`ik,kj->ij`, perhaps for each of a batch. Front ends bring all contractions to that with views.

    Plans also use the forms that read an operand as transposed, such as `ki,kj->ij`.
    """

    parameters = (Parameter.of("a", Tensor), Parameter.of("b", Tensor))
    doc = "The matrix product."
    routine = Routine("products.product", _nanoseconds, math.inf, spares_scipy=True, takes_ints=True)
    reads_strides = is_quadratic = True

    def __init__(self, left: str, right: str, output: str) -> None:
        self.maps = IndexMaps((left, right), output, ADD)
        self.flip_a, self.flip_b = left.endswith("i"), right.endswith("k")
        sides = ["t(.)" if flips else "." for flips in (self.flip_a, self.flip_b)]
        self.name = " %*% ".join(sides) if self.flip_a or self.flip_b else "%*%"

    def index_maps(self, result: Facts, *inputs: Facts) -> IndexMaps:
        return self.maps

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        a, b = self._oriented(inputs)
        if a.dtype != b.dtype or a.dtype.kind == "b" or not a.rank == b.rank == len(self.maps.output):
            raise KindError(f"cannot multiply {a} by {b}")
        if known_unequal(a.sizes[-1], b.sizes[-2]):
            raise inner_mismatch(a, b)
        batch = [other if size == 1 else size for size, other in zip(a.sizes[:-2], b.sizes)]
        sizes = (*batch, a.sizes[-2], b.sizes[-1])
        if a.sparse is False or b.sparse is False:
            return Facts.tensor(sizes, a.dtype)
        if a.is_opaque or b.is_opaque:
            return Facts.tensor(sizes, a.dtype, None)
        density = -math.expm1(-a.density * b.density * a.shape[1])
        rows, cols = a.shape[0], b.shape[1]
        return Facts.tensor(sizes, a.dtype, prefers_sparse(rows, cols, density * rows * cols), density)

    def work(self, result: Facts, *inputs: Facts) -> float:
        a, b = inputs
        return 2 * result.cells * a.shape[-2 if self.flip_a else -1] * a.density * b.density

    def reference(self, *values: Any) -> Tensor:
        a, b = values
        are_plain = (
            type(a) is type(b) is np.ndarray and a.ndim == b.ndim == 2 and a.dtype is b.dtype is FLOAT64
        )
        if not (are_plain and a.shape[not self.flip_a] == b.shape[self.flip_b]):
            self.facts(facts_of(a), facts_of(b))
        return self.compute(a, b)

    def bind(self, *inputs: Facts) -> Callable[..., Any]:
        return self.reference if any(facts.is_opaque for facts in inputs) else self.compute

    def compute(self, a: Tensor, b: Tensor) -> Tensor:
        left: Any = a.scipy() if isinstance(a, Sparse) else _for_blas(a)
        right: Any = b.scipy() if isinstance(b, Sparse) else _for_blas(b)
        left, right = left.T if self.flip_a else left, right.T if self.flip_b else right
        if isinstance(a, Sparse) and isinstance(b, Sparse):
            product = Sparse.from_scipy(left @ right, a.dtype)
            return product if self.facts(facts_of(a), facts_of(b)).sparse else as_dense(product)
        require_dense(
            *map(max, left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1], dtype=a.dtype
        )
        if a.dtype.kind in "iu" and _is_worth_blas(left, right) and self.is_exact_in_doubles(a, b):
            return np.asarray((left.astype(FLOAT64) @ right.astype(FLOAT64)).astype(np.int64), a.dtype)
        with np.errstate(all="ignore"):
            return np.ascontiguousarray(left @ right, a.dtype)  # NumPy sees that `t(X) %*% X` is symmetric

    def is_exact_in_doubles(self, a: Tensor, b: Tensor) -> bool:
        """Whether no sum of these ints can pass 2^53."""
        cells = [X.data if isinstance(X, Sparse) else X for X in (a, b)]
        left, right = [max(int(X.max(initial=0)), -int(X.min(initial=0))) for X in cells]
        return bool(left * right * a.shape[-2 if self.flip_a else -1] <= 2**53)

    def _oriented(self, inputs: tuple[Facts, ...]) -> tuple[Facts, Facts]:
        a, b = [facts if facts.sizes else Facts.matrix(sparse=None) for facts in inputs]
        return transposed(a) if self.flip_a else a, transposed(b) if self.flip_b else b


def transposed(X: Facts) -> Facts:
    return Facts.tensor(X.sizes[::-1], X.dtype, X.sparse, X.density)


def _for_blas(X: Cells) -> Cells:
    """BLAS takes any distance between rows, or between columns, but not both."""
    if X.flags.c_contiguous or (min(X.strides) == X.itemsize in X.strides[-2:] and min(X.shape[-2:]) > 1):
        return X
    return np.ascontiguousarray(X)


def _is_worth_blas(left: Any, right: Any) -> bool:
    """For ints, NumPy's own loop is 50 times slower."""
    are_dense = type(left) is type(right) is np.ndarray
    return are_dense and left.size * right.shape[-1] >= FEWEST_INT_PRODUCTS_FOR_BLAS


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


PRODUCTS: dict[tuple[bool, bool], Contract] = {
    (flip_a, flip_b): Contract("ki" if flip_a else "ik", "jk" if flip_b else "kj", "ij")
    for flip_a in (False, True)
    for flip_b in (False, True)
}
MATMUL = PRODUCTS[False, False]
MATMUL.register(["%*%"])
BATCHED_MATMUL: Contract = Contract("bik", "bkj", "bij")
