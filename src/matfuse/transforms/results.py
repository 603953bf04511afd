"""What the optimiser is told about the loop around a block, and what it reports."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from matfuse.ir import Graph, Node
from matfuse.ops.library.guards import Daring as Daring
from matfuse.support import settings
from matfuse.support.errors import Span
from matfuse.values.structure import Structure

SHARE_OF_MEMORY_FOR_HOISTING = 0.4


def room_for_hoisting() -> float:
    return SHARE_OF_MEMORY_FOR_HOISTING * settings.current().memory


class Loop(NamedTuple):
    """A loop around a block."""

    invariant: frozenset[str]  # the variables that the loop never assigns
    trips: float  # how many iterations one run of the loop is expected to have
    outer: Loop | None = None  # the loop around this one, if work may be hoisted out of that too

    def nest(self) -> Iterator[tuple[Loop, float]]:
        """This loop and those around it, each with how often the block runs in one run of it."""
        loop: Loop | None = self
        trips = 1.0
        while loop:
            trips *= loop.trips
            yield loop, trips
            loop = loop.outer


class Firing(NamedTuple):
    """One use of a rule."""

    rule: str
    span: Span | None


class Optimised(NamedTuple):
    graph: Graph
    fired: list[Firing]
    hoisted: tuple[Node, ...] = ()  # computed at their first use, and kept while a loop leaves them unchanged
    assumed: Mapping[str, Structure] = {}  # it is right only for variables with these structures
