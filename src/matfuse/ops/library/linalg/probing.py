"""Operators that test whether a product cancels, by comparing it with one whose terms are scrambled."""

import numpy as np

from matfuse.ir import Facts, Node, NodeBuilder
from matfuse.ir.facts import FLOAT64
from matfuse.ops.core.arithmetic import AT_LEAST, MULTIPLY, SQUARE, SUBTRACT
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.reduce import SUM
from matfuse.ops.core.view import size_of
from matfuse.ops.definition import operator
from matfuse.ops.library.linalg.factored import SOLVE_WITH
from matfuse.ops.library.linalg.factors import Factors
from matfuse.ops.library.linalg.methods import probe
from matfuse.values import Dense, Tensor, as_dense


@operator(
    work=lambda result, F, B, *_: 2 * SOLVE_WITH.work(B, F, B), is_dense_algebra=True, reads_strides=True
)
def SOLVE_KEEPS_DIGITS(F: Factors, B: Dense, scrambled: Dense, limit: float, transposed: bool) -> bool:
    """Whether the solution for `B` is at least `1 / limit` of that for `scrambled`."""
    if not F.method:
        return False
    with np.errstate(all="ignore"):
        kept, terms = np.hsplit(abs(F.method.solve(np.hstack([B, scrambled]), transposed)), 2)
    return bool(limit * kept.max() >= terms.max())


@operator(facts=lambda rows, cols: Facts.tensor((size_of(rows), size_of(cols)), FLOAT64))
def PROBES(rows: int, cols: int) -> Dense:
    """Fixed numbers with no pattern, whose squares are 1 on average."""
    return np.asarray(probe(rows * cols).reshape(rows, cols) * np.sqrt(2))


def _on_partitions(build: NodeBuilder, A: Node, B: Node, limit: Node) -> Node:
    add = build.add
    squares = add(SUM, add(SQUARE, add(MULTIPLY, add(MATMUL, A, B), limit)))
    terms = add(SUM, add(MATMUL, add(SQUARE, A), add(SQUARE, B)))
    return add(AT_LEAST, add(SUBTRACT, squares, terms), build.literal(0.0))


@operator(work=lambda result, A, B, _: 4 * A.cells * B.shape[1], expand=_on_partitions, reads_strides=True)
def PRODUCT_KEEPS_DIGITS(A: Tensor, B: Tensor, limit: float) -> bool:
    """Whether a small product is at least `1 / limit` of what its terms would add up to with random signs."""
    A, B = (as_dense(each).astype(np.float64) for each in (A, B))
    with np.errstate(all="ignore"):
        return bool(((limit * A @ B) ** 2).sum() - (A**2 @ B**2).sum() >= 0)
