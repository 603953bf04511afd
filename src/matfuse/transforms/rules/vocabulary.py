"""The words that equations are written in: kinds of unknown, functions, and guards."""

from __future__ import annotations

from functools import partial

from matfuse.ir import Node
from matfuse.ops.core.arithmetic import ADD, DIVIDE, MULTIPLY, NEGATE, SUBTRACT
from matfuse.ops.core.basics import AS_MATRIX, AS_SCALAR, NCOL, NROW
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import COL_SUMS, ROW_SUMS, SUM, Reduce
from matfuse.ops.core.view import BROADCAST, SLICE, TRANSPOSE
from matfuse.ops.library.diagonals import DIAG
from matfuse.ops.library.linalg.solvers import INVERSE, SOLVE
from matfuse.transforms.patterns import Apply, Term, Unknown, computed
from matfuse.transforms.rewriter import Policy, Rewriter

ALWAYS, UNLESS_DEARER, IF_CHEAPER = Policy.ALWAYS, Policy.UNLESS_DEARER, Policy.IF_CHEAPER

LINEAR = frozenset({ADD, SUBTRACT, NEGATE, MULTIPLY, DIVIDE})  # in one operand, given small others
DEEPEST_STRUCTURE = 6


class Matrix(Unknown):
    """A matrix with at least one cell."""

    @staticmethod
    def admits(node: Node) -> bool:
        return node.facts.is_matrix and not node.facts.is_opaque and node.facts.cells > 0


class Column(Unknown):
    """A matrix of one column."""

    @staticmethod
    def admits(node: Node) -> bool:
        return Matrix.admits(node) and node.facts.cols == 1


class Row(Unknown):
    """A matrix of one row."""

    @staticmethod
    def admits(node: Node) -> bool:
        return Matrix.admits(node) and node.facts.rows == 1


class Number(Unknown):
    """A scalar that is no boolean or string."""

    @staticmethod
    def admits(node: Node) -> bool:
        return node.facts.scalar_type not in (None, bool, str)


class Operand(Unknown):
    """A matrix or a number."""

    @staticmethod
    def admits(node: Node) -> bool:
        return Matrix.admits(node) or Number.admits(node)


t = partial(Apply, TRANSPOSE)
total = partial(Apply, SUM)
row_sums = partial(Apply, ROW_SUMS)
col_sums = partial(Apply, COL_SUMS)
diag = partial(Apply, DIAG)
inv = partial(Apply, INVERSE)
solve = partial(Apply, SOLVE)
fill = partial(Apply, BROADCAST)
nrow = partial(Apply, NROW)
ncol = partial(Apply, NCOL)
as_scalar = partial(Apply, AS_SCALAR)
as_matrix = partial(Apply, AS_MATRIX)


def rows(X: Term, start: Term | int, count: Term) -> Apply:
    return Apply(SLICE, X, start, count, None, None)


def without_ints(rewriter: Rewriter, operand: Node) -> Node:
    """Ints that each met a matrix could overflow if a rule let them meet each other."""
    is_int = operand.facts.scalar_type in (int, bool)
    return rewriter.plain(MULTIPLY, operand, rewriter.literal(1.0)) if is_int else operand


as_double = computed("{0}")(without_ints)


@computed("`{0}` and `{1}` have one shape")
def same_shape(_: Rewriter, a: Node, b: Node) -> bool:
    return a.facts.is_matrix and b.facts.is_matrix and a.shape == b.shape


@computed("`{0}` has the shape of `{1} %*% {2}`")
def has_shape_of_product(_: Rewriter, X: Node, U: Node, H: Node) -> bool:
    return X.shape == (U.shape[0], H.shape[1])


@computed("`{0}` is no vector")
def is_wide_and_tall(_: Rewriter, a: Node) -> bool:
    return min(a.shape) > 1


@computed("`{0}` is a column")
def is_column(_: Rewriter, a: Node) -> bool:
    return a.shape[1] == 1


@computed("`{0}` has fewer cells than `{1}`")
def is_smaller(_: Rewriter, a: Node, b: Node) -> bool:
    return a.facts.cells < b.facts.cells


@computed("`{0}` has a cell for each column of `{1}`")
def spans_columns(_: Rewriter, r: Node, X: Node) -> bool:
    return r.shape[1] == X.shape[1]


@computed("`{0}` has a cell for each row of `{1}`")
def spans_rows(_: Rewriter, v: Node, X: Node) -> bool:
    return v.shape[0] == X.shape[0]


@computed("the result is a vector")
def gives_vector(_: Rewriter, A: Node, B: Node) -> bool:
    return A.shape[1] == 1 or B.shape[0] == 1


@computed("`{0}` is sparse")
def is_sparse(_: Rewriter, a: Node) -> bool:
    return bool(a.facts.sparse)


@computed("`{0}` is dense")
def is_dense(_: Rewriter, a: Node) -> bool:
    return not a.facts.sparse


@computed("`{0}` is loop-invariant")
def is_invariant(rewriter: Rewriter, a: Node) -> bool:
    return a in rewriter.estimator.invariant


@computed("some of them has structure")
def any_structured(rewriter: Rewriter, *nodes: Node) -> bool:
    """Whether taking an expression apart can possibly pay; it spares the trial where it cannot."""
    return any(has_structure(rewriter, node) for node in nodes)


def has_structure(rewriter: Rewriter, node: Node, depth: int = DEEPEST_STRUCTURE) -> bool:
    """Whether it is sparse, loop-invariant, a product or the like, or linear in such a matrix."""
    if not node.facts.is_matrix:
        return False
    if (
        node.facts.sparse
        or node.op in (MATMUL, DIAG, BROADCAST, INVERSE)
        or node in rewriter.estimator.invariant
    ):
        return True
    if depth == 0 or not (node.op in LINEAR or node.op is TRANSPOSE):
        return False
    whole = [source for source in node.inputs if node.op is TRANSPOSE or is_full(source, node)]
    if len(whole) > 1 and node.op in (MULTIPLY, DIVIDE):
        return False
    return not whole or any(has_structure(rewriter, source, depth - 1) for source in whole)


def is_full(operand: Node, of: Node) -> bool:
    """Whether an operand of a cellwise node has that node's shape, and so does not broadcast."""
    return operand.facts.is_matrix and operand.shape == of.shape


def is_cellwise_matrix(node: Node) -> bool:
    return isinstance(node.op, Cellwise) and Matrix.admits(node)


def spread_sum(rewriter: Rewriter, op: Reduce, operand: Node, shape: tuple[int, ...]) -> Node:
    """The sums that `op` takes of an operand once it is broadcast to `shape`; they may still broadcast."""
    repeats = op.count(shape) / op.count(operand.shape)
    sums = rewriter.make(op, operand) if operand.facts.is_matrix else operand
    return rewriter.make(MULTIPLY, sums, rewriter.literal(repeats))
