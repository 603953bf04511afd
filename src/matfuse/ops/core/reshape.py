"""The reshape: the same cells, in C order, under other sizes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from matfuse.ir import Facts, IndexMaps, Kind, Node, NodeBuilder
from matfuse.ir.index_maps import WHOLE
from matfuse.ops.composite import Interpreter
from matfuse.ops.core.basics import AS_SCALAR
from matfuse.ops.core.view import BROADCAST, TRANSPOSE, View, size_of
from matfuse.values import Sparse, Tensor, prefers_sparse
from matfuse.values.sparse import Cells


class Reshape(View):
    """`RESHAPE(X, *sizes)`. A first size of None is that of `X`, so that each row is reshaped by itself."""

    name = "reshape"
    distributed = "rectangles.reshape"
    reads_strides = False

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        X, first, *others = inputs
        dense = Facts.tensor(
            (
                (X.sizes or (None,))[0] if first.kind is Kind.NOTHING else size_of(first),
                *map(size_of, others),
            ),
            X.dtype,
        )
        if X.sparse is False or dense.rank != 2 or dense.cols == 1:
            return dense
        sparse = (
            None
            if X.is_opaque or dense.is_opaque
            else prefers_sparse(dense.shape[0], dense.shape[1], X.stored)
        )
        return Facts.tensor(dense.sizes, X.dtype, sparse, X.density)

    def index_maps(self, result: Facts, *inputs: Facts) -> IndexMaps | None:
        X, *sizes = inputs
        if sizes[0].kind is not Kind.NOTHING:
            return None
        return IndexMaps(("i".ljust(X.rank, WHOLE), *[""] * len(sizes)), "i".ljust(result.rank, WHOLE))

    def expand(self, build: NodeBuilder, *inputs: Node) -> Node | None:
        X, *sizes = inputs
        result = self.facts(*[node.facts for node in inputs])
        if result.is_opaque:
            return None
        shape = result.shape
        if shape == X.shape:
            return X
        if X.op is self or (X.op is TRANSPOSE and 1 in X.shape):
            return build.add(self, X.inputs[0], *map(build.literal, shape))
        if len(shape) == 2 and 1 in shape and shape == X.shape[::-1]:
            return build.add(TRANSPOSE, X)
        is_by_rows = shape[0] == X.shape[0] and sizes[0].facts.kind is not Kind.NOTHING
        return build.add(self, X, build.literal(None), *sizes[1:]) if is_by_rows else None

    def work(self, result: Facts, *inputs: Facts) -> float:
        return result.stored if inputs[0].sparse else 0

    def text(self, inputs: Sequence[Node], texts: Mapping[Node, str]) -> str:
        return f"reshape({', '.join([texts[node] or str(inputs[0].facts.rows) for node in inputs])})"

    def of_dense(self, X: Cells, *numbers: Any) -> Cells:
        return X.reshape(len(X) if numbers[0] is None else numbers[0], *numbers[1:])

    def of_sparse(self, X: Sparse, *numbers: Any) -> Tensor:
        rows, cols = int(X.shape[0] if numbers[0] is None else numbers[0]), int(math.prod(numbers[1:]))
        if len(numbers) == 2 and prefers_sparse(rows, cols, X.nnz):
            return Sparse.from_positions((rows, cols), X.positions(), X.data, X.dtype)
        return self.of_dense(X.to_dense(), *numbers)


RESHAPE: Reshape = Reshape()


def laid_out(apply: Interpreter, X: Any, sizes: tuple[int, ...]) -> Any:
    """A node or a value under other sizes, or with none as a scalar, by the simplest operator for that."""
    old = X.facts.sizes if isinstance(X, Node) else getattr(X, "shape", ())
    if old == sizes:
        return X
    if not old or not sizes:
        return apply(BROADCAST, X, *sizes) if sizes else apply(AS_SCALAR, X)
    is_flipped_vector = len(old) == 2 and 1 in old and old == sizes[::-1]
    return apply(TRANSPOSE, X) if is_flipped_vector else apply(RESHAPE, X, *sizes)
