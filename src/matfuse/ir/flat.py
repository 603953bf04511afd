"""A graph as plain tuples: hashable, equal for equal graphs, and pickled without recursion."""

from __future__ import annotations

from typing import NamedTuple

from matfuse.ir.facts import Constant, Facts
from matfuse.ir.node import LITERAL, VARIABLE, Operator
from matfuse.support.errors import Span


class Literal:
    """A constant that is compared as it is written: 1, 1.0 and True differ, and NaN equals itself."""

    def __init__(self, value: Constant | None) -> None:
        self.value, self._text = value, repr(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and other._text == self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __repr__(self) -> str:
        return self._text


class Variable(NamedTuple):
    name: str
    facts: Facts = Facts()


class Line(NamedTuple):
    op: Operator
    inputs: tuple[int, ...] = ()  # the numbers of earlier lines
    leaf: Literal | Variable | None = None
    span: Span | None = None

    @staticmethod
    def of(leaf: Literal | Variable, span: Span | None = None) -> Line:
        return Line(LITERAL if isinstance(leaf, Literal) else VARIABLE, (), leaf, span)


class FlatGraph(NamedTuple):
    """`Graph.flat` makes one, and `Graph.of` builds the graph again."""

    lines: tuple[Line, ...]
    outputs: tuple[tuple[str, int], ...]
    checks: tuple[int, ...] = ()
