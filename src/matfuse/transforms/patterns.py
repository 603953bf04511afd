"""The two sides of an equation: terms, written with Python's operators, that match and build nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from matfuse.ir import Node, Operator
from matfuse.ops.core.arithmetic import ADD, DIVIDE, MULTIPLY, NEGATE, SQUARE, SUBTRACT
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.view import TRANSPOSE
from matfuse.transforms.rewriter import Rewriter

Bindings = dict["Term", Node]


class Term:
    def matches(self, node: Node, bound: Bindings) -> Iterator[Bindings]:
        """Each way to extend `bound` so that the term stands for `node`."""
        raise NotImplementedError

    def build(self, rewriter: Rewriter, bound: Bindings) -> Node:
        raise NotImplementedError

    def __add__(self, other: Term | float) -> Apply:
        return Apply(ADD, self, other)

    def __sub__(self, other: Term | float) -> Apply:
        return Apply(SUBTRACT, self, other)

    def __rsub__(self, other: float) -> Apply:
        return Apply(SUBTRACT, other, self)

    def __mul__(self, other: Term | float) -> Apply:
        return Apply(MULTIPLY, self, other)

    def __rmul__(self, other: float) -> Apply:
        return Apply(MULTIPLY, other, self)

    def __truediv__(self, other: Term | float) -> Apply:
        return Apply(DIVIDE, self, other)

    def __matmul__(self, other: Term) -> Apply:
        return Apply(MATMUL, self, other)

    def __neg__(self) -> Apply:
        return Apply(NEGATE, self)

    def __pow__(self, exponent: int) -> Apply:
        assert exponent == 2, "graphs hold other whole powers as products"
        return Apply(SQUARE, self)


class Unknown(Term):
    """Stands for any node that its class admits; for the same one wherever it occurs."""

    def __init__(self, name: str) -> None:
        self.name = name

    @staticmethod
    def admits(node: Node) -> bool:
        return True

    def matches(self, node: Node, bound: Bindings) -> Iterator[Bindings]:
        if self not in bound:
            if self.admits(node):
                yield {**bound, self: node}
        elif bound[self] is node:
            yield bound

    def build(self, rewriter: Rewriter, bound: Bindings) -> Node:
        return bound[self]


class Constant(Term):
    """A number of either type, a string, or None for an omitted argument."""

    def __init__(self, value: float | str | None) -> None:
        self.value = value

    def matches(self, node: Node, bound: Bindings) -> Iterator[Bindings]:
        if node.is_literal and node.value == self.value:
            yield bound

    def build(self, rewriter: Rewriter, bound: Bindings) -> Node:
        return rewriter.literal(self.value)


class Apply(Term):
    def __init__(self, op: Operator, *operands: Term | float | str | None) -> None:
        self.op = op
        self.operands = tuple([term if isinstance(term, Term) else Constant(term) for term in operands])

    def matches(self, node: Node, bound: Bindings) -> Iterator[Bindings]:
        if node.op is self.op and len(node.inputs) == len(self.operands):
            yield from _match_each(self.operands, node.inputs, bound)
            if self.op.commutes:
                yield from _match_each(self.operands, node.inputs[::-1], bound)

    def build(self, rewriter: Rewriter, bound: Bindings) -> Node:
        if self.op is MATMUL:
            return rewriter.make(MATMUL, *[_build_factor(term, rewriter, bound) for term in self.operands])
        return rewriter.make(self.op, *[term.build(rewriter, bound) for term in self.operands])


class Computed(Term):
    """A part of a right side, or a guard, that Python works out from the nodes matched."""

    def __init__(self, text: str, compute: Callable[..., Any], operands: tuple[Term, ...]) -> None:
        self.text, self.compute, self.operands = text, compute, operands

    def build(self, rewriter: Rewriter, bound: Bindings) -> Any:
        return self.compute(rewriter, *[term.build(rewriter, bound) for term in self.operands])


def computed(text: str) -> Callable[[Callable[..., Any]], Callable[..., Computed]]:
    """Make `function(rewriter, *nodes)` usable in equations. Docs print it as `text`, formatted."""
    return lambda function: lambda *operands: Computed(text, function, operands)


def _match_each(terms: tuple[Term, ...], nodes: tuple[Node, ...], bound: Bindings) -> Iterator[Bindings]:
    if len(terms) == 1:
        yield from terms[0].matches(nodes[0], bound)
    else:
        for extended in terms[0].matches(nodes[0], bound):
            yield from _match_each(terms[1:], nodes[1:], extended)


def _build_factor(term: Term, rewriter: Rewriter, bound: Bindings) -> Node:
    if isinstance(term, Apply) and term.op is TRANSPOSE:
        return rewriter.transposed(term.operands[0].build(rewriter, bound))
    return term.build(rewriter, bound)
