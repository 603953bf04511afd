"""The plumbing that every front end needs: sizes, several results, and casts between a scalar and a cell."""

from operator import mul
from typing import Any

import numpy as np

from matfuse.ir import Facts, Kind, Node, NodeBuilder, Operator
from matfuse.ir.facts import combine_sizes
from matfuse.ops.core.array_math import as_scalar
from matfuse.ops.definition import operator
from matfuse.support.errors import ShapeError
from matfuse.values import Dense, Matrix, Tensor, Value, as_dense
from matfuse.values.frame import Frame


@operator("nrow", facts=lambda X: Facts.of_size(X.sizes[0]), reads_cells=False, reads_part=True)
def NROW(X: Matrix | Frame) -> int:
    """The number of rows."""
    return int(X.shape[0])


@operator("ncol", facts=lambda X: Facts.of_size(X.sizes[1]), reads_cells=False, reads_part=True)
def NCOL(X: Matrix | Frame) -> int:
    """The number of columns."""
    return int(X.shape[1])


@operator(
    "length",
    facts=lambda X: Facts.of_size(combine_sizes(mul, *X.sizes)),
    reads_cells=False,
    reads_part=True,
)
def LENGTH(X: Matrix | Frame) -> int:
    """The number of cells."""
    return int(X.shape[0] * X.shape[1])


def _cell_facts(X: Facts) -> Facts:
    if X.cells != 1:
        raise ShapeError(f"`as.scalar` needs a 1 x 1 matrix, not a {X.size_text} one")
    return Facts.tensor((), X.dtype)


@operator("as.scalar", "castAsScalar", facts=_cell_facts)
def AS_SCALAR(X: Tensor) -> float:
    """The one cell of a 1 x 1 matrix."""
    cell: float = as_scalar(as_dense(X))
    return cell


@operator("as.matrix", facts=lambda x: Facts.matrix(1, 1))
def AS_MATRIX(x: float) -> Dense:
    """A number as a 1 x 1 matrix."""
    return np.array([[x]])


class Result(Operator):
    """`RESULT(results, i)`: one of an operator's several results, counting from 0."""

    name = "result"
    reads_cells = False

    def __reduce__(self) -> str:
        return "RESULT"

    def facts(self, *inputs: Facts) -> Facts:
        results, position = inputs
        return results.parts[position.value] if position.value < len(results.parts) else Facts()

    def reference(self, *values: Any) -> Any:
        return values[0][values[1]]

    def work(self, result: Facts, *inputs: Facts) -> float:
        return 0


class IsSet(Operator):
    """`IS_SET(variable)`: whether it has a value. No other operator may be given an unset variable."""

    name = "exists"
    reads_cells = False

    def __reduce__(self) -> str:
        return "IS_SET"

    def facts(self, *inputs: Facts) -> Facts:
        return Facts.scalar(bool)

    def reference(self, *values: Value) -> bool:
        return values[0] is not None

    def expand(self, build: NodeBuilder, *inputs: Node) -> Node:
        return build.literal(inputs[0].facts.kind is not Kind.NOTHING)


RESULT = Result()
IS_SET = IsSet()


def size_node(build: NodeBuilder, X: Node, axis: int) -> Node:
    """A matrix's number of rows or columns: a literal, unless it is symbolic."""
    size = X.facts.sizes[axis]
    return build.literal(size) if isinstance(size, int) else build.add((NROW, NCOL)[axis], X)
