"""What the optimiser is told about the loop around a block, and what it reports."""

from __future__ import annotations

from typing import NamedTuple

from matfuse.ir import Graph, Node
from matfuse.support.errors import Span


class Loop(NamedTuple):
    """The innermost loop around a block."""

    invariant: frozenset[str]  # the variables that the loop never assigns
    trips: float  # how often the block is expected to run in one run of the loop


class Firing(NamedTuple):
    """One use of a rule."""

    rule: str
    span: Span | None


class Optimised(NamedTuple):
    graph: Graph
    fired: list[Firing]
    hoisted: tuple[Node, ...] = ()  # to be computed once per run of the loop, at their first use
