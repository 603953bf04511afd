"""Chains of cellwise products and sums."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial, reduce

from matfuse.ir import Node, Operator
from matfuse.ops.core.arithmetic import ADD, MULTIPLY, SQUARE
from matfuse.ops.core.contract import MATMUL
from matfuse.transforms.rewriter import Candidate, Rewriter
from matfuse.transforms.rule import Rewrite, procedure, rule
from matfuse.transforms.rules.vocabulary import (
    IF_CHEAPER,
    UNLESS_DEARER,
    Matrix,
    Operand,
    any_structured,
    as_double,
    is_full,
    without_ints,
)

LONGEST_SUM = 16  # terms; factoring rebuilds a product at each term of its sum, and each is looked into again


@procedure(UNLESS_DEARER, MULTIPLY, over=[MULTIPLY, SQUARE], example="R = B * x * A * 2 * t(y) * B * S")
def cell_product_order(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """A chain of `*` becomes `(matrices * row vectors) * (scalars * column vectors)`.

    Equal factors become powers. Among factors of one kind the sparsest come first, then the loop-invariant
    ones, and matrix products last. A link that something else reads ends the chain, and so does an `outer`.
    """
    is_inner = len(rewriter.readers) == 1 and _is_link(rewriter.readers[0], MULTIPLY)
    if Matrix.admits(node) and _is_link(node, MULTIPLY) and not is_inner:
        yield partial(_regroup, rewriter, node)


@procedure(UNLESS_DEARER, MATMUL, over=[ADD], example="R = t(U) %*% (x + (y + U %*% t(V[1, ])))")
def inner_product_joins_last(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """In a sum that is a factor of a product, the other terms are added up before a matrix product is.

    `t(X) %*% (a + (b + X %*% v))` is `t(X) %*% ((a + b) + X %*% v)`. Chains of `*` are always so.
    """
    for position, factor in enumerate(node.inputs):
        if _is_link(factor, ADD) and rewriter.is_private(factor):
            terms = _operands(rewriter, factor, ADD, LONGEST_SUM)
            products = [term for term in terms if term.op is MATMUL]
            others = [term for term in terms if term.op is not MATMUL]
            is_plain = all(is_full(term, factor) for term in terms)
            if len(products) == 1 and len(others) > 1 and is_plain and products[0] not in factor.inputs:
                inputs = list(node.inputs)
                inputs[position] = _fold(rewriter, ADD, others + products)
                yield partial(rewriter.make, MATMUL, *inputs)


@rule(IF_CHEAPER, example="R = S * (U %*% t(V)) + S * (V %*% t(U))")
def common_cell_factor(A: Matrix, b: Operand, c: Operand) -> Iterator[Rewrite]:
    """One multiplication, and for a sparse `A` one pass over its non-zeros, instead of two."""
    yield Rewrite(A * b + A * c, becomes=A * (as_double(b) + c), when=[any_structured(A)])
    yield Rewrite(A * b - A * c, becomes=A * (as_double(b) - c), when=[any_structured(A)])


def _is_link(node: Node, op: Operator) -> bool:
    return node.op is op and any(is_full(source, node) for source in node.inputs)


def _operands(rewriter: Rewriter, root: Node, op: Operator, most: float = math.inf) -> list[Node]:
    operands: list[Node] = []
    pending = list(root.inputs[::-1])
    while pending:
        node = pending.pop()
        if len(operands) + len(pending) + 2 <= most and _is_link(node, op) and rewriter.is_private(node):
            pending += node.inputs[::-1]
        else:
            operands.append(node)
    return operands


def _regroup(rewriter: Rewriter, root: Node) -> Node:
    exponents: Counter[Node] = Counter()
    for factor in _operands(rewriter, root, MULTIPLY):
        exponent = 1
        while factor.op is SQUARE and rewriter.is_private(factor) and factor.facts.is_matrix:
            factor, exponent = factor.inputs[0], 2 * exponent
        exponents[factor] += exponent

    def rank(factor: Node) -> tuple[float, bool, bool, bool]:
        is_invariant = factor in rewriter.estimator.invariant
        return factor.facts.density, not factor.is_literal, not is_invariant, _holds_product(factor)

    matrices, rows, scalars, columns = kinds = tuple[list[Node], ...](([], [], [], []))
    for factor in sorted(exponents, key=rank):
        if is_full(factor, root):
            kind = matrices
        else:
            kind = scalars if factor.facts.cells == 1 else rows if factor.shape[0] == 1 else columns
        kind.append(_power(rewriter, without_ints(rewriter, factor), exponents[factor]))
    halves = [
        _fold(rewriter, MULTIPLY, _products(rewriter, pair)) for pair in (kinds[:2], kinds[2:]) if any(pair)
    ]
    regrouped = _fold(rewriter, MULTIPLY, halves)
    return rewriter.simplify(regrouped, readers=[regrouped])  # as a link, which is not ordered again


def _products(rewriter: Rewriter, groups: Iterable[list[Node]]) -> list[Node]:
    return [_fold(rewriter, MULTIPLY, group) for group in groups if group]


def _fold(rewriter: Rewriter, op: Operator, operands: list[Node]) -> Node:
    return reduce(partial(rewriter.plain, op), operands)


def _power(rewriter: Rewriter, base: Node, exponent: int) -> Node:
    power = base
    for bit in f"{exponent:b}"[1:]:
        power = rewriter.plain(SQUARE, power)
        power = rewriter.plain(MULTIPLY, power, base) if bit == "1" else power
    return power


def _holds_product(node: Node) -> bool:
    return node.op is MATMUL or any(source.op is MATMUL for source in node.inputs)
