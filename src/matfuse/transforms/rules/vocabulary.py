"""The words that equations are written in: kinds of unknown, functions, and guards."""

from __future__ import annotations

from functools import partial

from matfuse.ir import Node
from matfuse.ops.core.basics import AS_MATRIX, AS_SCALAR, NCOL
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import COL_SUMS, ROW_SUMS, SUM
from matfuse.ops.core.view import SLICE, TRANSPOSE
from matfuse.ops.library.diagonals import DIAG
from matfuse.ops.library.linalg.solvers import INVERSE
from matfuse.transforms.patterns import Apply, Term, Unknown, computed
from matfuse.transforms.rewriter import Policy, Rewriter

ALWAYS, UNLESS_DEARER, IF_CHEAPER = Policy.ALWAYS, Policy.UNLESS_DEARER, Policy.IF_CHEAPER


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
ncol = partial(Apply, NCOL)
as_scalar = partial(Apply, AS_SCALAR)
as_matrix = partial(Apply, AS_MATRIX)


def rows(X: Term, start: Term | int, count: Term) -> Apply:
    return Apply(SLICE, X, start, count, None, None)


@computed("`{0}` is no vector")
def is_wide_and_tall(_: Rewriter, a: Node) -> bool:
    return min(a.shape) > 1


@computed("`{0}` has fewer cells than `{1}`")
def is_smaller(_: Rewriter, a: Node, b: Node) -> bool:
    return a.facts.cells < b.facts.cells


@computed("the result is a vector")
def gives_vector(_: Rewriter, A: Node, B: Node) -> bool:
    return A.shape[1] == 1 or B.shape[0] == 1


def is_full(operand: Node, of: Node) -> bool:
    """Whether an operand of a cellwise node has that node's shape, and so does not broadcast."""
    return operand.facts.is_matrix and operand.shape == of.shape


def is_cellwise_matrix(node: Node) -> bool:
    return isinstance(node.op, Cellwise) and Matrix.admits(node)
