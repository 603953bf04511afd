"""From terms to a program that runs."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from matfuse.api import integers, options
from matfuse.api.exchange import to_value
from matfuse.api.places import warn
from matfuse.api.terms import Term, in_order
from matfuse.ir import LITERAL, VARIABLE, Block, Builder, Graph, Node, Operator, Program
from matfuse.runtime import Runtime
from matfuse.support.errors import Span
from matfuse.support.settings import Settings
from matfuse.values import Value

MOST_PROGRAMS_KEPT = 256


class Line(NamedTuple):
    op: Operator
    operands: tuple[Any, ...]  # the numbers of earlier lines; or a variable's name; or a literal and its repr
    span: Span | None = None


class Listing(NamedTuple):
    """Terms without their data. Equal listings share one program, with all that was compiled for it."""

    lines: tuple[Line, ...]
    results: tuple[tuple[str, int], ...]

    def graph(self) -> Graph:
        build = Builder()
        nodes: list[Node] = []
        for op, operands, build.span in self.lines:
            if op is LITERAL:
                nodes.append(build.literal(operands[0]))
            elif op is VARIABLE:
                nodes.append(build.variable(operands[0]))
            else:
                nodes.append(build.add(op, *[nodes[line] for line in operands]))
        return build.finish({name: nodes[line] for name, line in self.results})


@lru_cache(maxsize=MOST_PROGRAMS_KEPT)
def _runtime(listing: Listing, settings: Settings) -> Runtime:
    return Runtime(Program((Block(listing.graph()),)), settings, ledger=options.LEDGER)


class Computation:
    """Computes some terms, from the data at their leaves and the arguments of a traced function."""

    def __init__(
        self, roots: Sequence[Term], arguments: Sequence[str] = (), whole: Sequence[Term] = ()
    ) -> None:
        """`whole` are the roots that are wanted as integers or booleans."""
        largest = integers.largest_integer(roots, whole)
        self.names = list(arguments)  # then those of `captured`
        self.captured: list[Any] = []
        lines: dict[Line, int] = {}
        numbers: dict[Term, int] = {}
        names: dict[Hashable, str] = {}
        for term in in_order([*roots, *filter(None, [largest])]):
            if term.op is LITERAL:
                line = Line(LITERAL, (term.data, repr(term.data)))
            elif term.op is not VARIABLE:
                line = Line(term.op, tuple([numbers[source] for source in term.inputs]), term.span)
            elif term.trace:
                line = Line(VARIABLE, (arguments[term.data],))
            else:
                identity = _identity(term.data)
                if identity not in names:
                    names[identity] = f"{'.' * bool(arguments)}x{len(names) + 1}"
                    self.names.append(names[identity])
                    self.captured.append(term.data)
                line = Line(VARIABLE, (names[identity],))
            numbers[term] = lines.setdefault(line, len(lines))
        self.results = tuple(f"result{n + 1 if len(roots) > 1 else ''}" for n in range(len(roots)))
        self._checks_integers, self._has_warned = largest is not None, False
        if largest is not None:
            self.results, roots = (*self.results, "largest_integer"), [*roots, largest]
        self.listing = Listing(tuple(lines), tuple(zip(self.results, [numbers[root] for root in roots])))
        self._prepared: tuple[Settings, Runtime] | None = None

    def inputs(self, arguments: Sequence[Any] = ()) -> list[Value]:
        return [*map(to_value, arguments), *map(to_value, self.captured)]

    def run(self, inputs: list[Value]) -> list[Value]:
        settings, prepared = options.chosen(), self._prepared
        if prepared is None or prepared[0] is not settings:
            prepared = self._prepared = settings, _runtime(self.listing, settings)
        values = list(prepared[1].run(dict(zip(self.names, inputs)), self.results).values())
        if self._checks_integers and values.pop() >= integers.FIRST_INEXACT and not self._has_warned:
            warn(integers.INEXACT)
            self._has_warned = True
        return values


def _identity(data: Any) -> Hashable:
    """Equal for data that is surely the same, so that the optimiser can see that it is."""
    if type(data) is np.ndarray:
        return data.__array_interface__["data"][0], data.shape, data.strides, data.dtype
    return repr(data) if type(data) is float else id(data)
