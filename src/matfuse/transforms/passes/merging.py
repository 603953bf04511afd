"""Joining blocks that run one after another into one graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from matfuse.ir import Builder, Constant, For, Graph, Kind, Node, Parallel
from matfuse.ops.calls import Choice
from matfuse.ops.core.basics import IS_SET
from matfuse.ops.library.casts import DECLARED
from matfuse.support.errors import CallSite, Span

LARGEST_MERGED = 1000  # nodes


class Renaming(NamedTuple):
    """How the variables and spans of an inlined function appear in its caller."""

    prefix: str = ""
    calls: tuple[CallSite, ...] = ()  # innermost first
    # Parameters that the function never changes go by the caller's names, and so stay invariant in its loops.
    borrowed: Mapping[str, str] = {}
    updated: Mapping[str, str] = {}  # so do those that it hands back to the same variable

    def name(self, variable: str) -> str:
        return self.borrowed.get(variable) or self.updated.get(variable) or self.prefix + variable

    def span(self, span: Span) -> Span:
        return span._replace(inlined=span.inlined + self.calls) if self.calls else span

    def header(self, loop: For) -> For:
        """The loop with all but its body renamed."""
        name, parallel = self.name, loop.parallel
        if parallel:
            options = {option: name(variable) for option, variable in parallel.options.items()}
            parallel = Parallel(
                tuple(map(name, parallel.results)), tuple(map(name, parallel.accumulators)), options
            )
        bounds = name(loop.start), name(loop.stop), loop.step and name(loop.step)
        return For(name(loop.variable), *bounds, loop.body, self.span(loop.span), parallel)


UNRENAMED = Renaming()


class OpenBlock:
    """A block that more graphs may still be appended to."""

    def __init__(self) -> None:
        self.build = Builder()
        self.assigned: dict[str, Node] = {}
        self.size = 0
        self._checks: list[Node] = []

    def read(self, name: str, constants: Mapping[str, Constant]) -> Node:
        if name in self.assigned:
            return self.assigned[name]
        return self.build.literal(constants[name]) if name in constants else self.build.variable(name)

    def assign(self, values: Mapping[str, Node]) -> None:
        self._checks += [self.assigned[name] for name in values if name in self.assigned]
        self.assigned.update(values)

    def append(
        self, graph: Graph, constants: Mapping[str, Constant], renaming: Renaming = UNRENAMED
    ) -> dict[str, Node]:
        """Add a graph, and return its assignments."""
        build = self.build
        new: dict[Node, Node] = {}
        for node in graph.nodes:
            span = graph.spans.get(node)
            build.span = renaming.span(span) if span else renaming.calls[0].span if renaming.calls else None
            if node.is_variable:
                new[node] = self.read(renaming.name(node.name), constants)
            elif node.op is IS_SET and new[node.inputs[0]].name != renaming.name(node.inputs[0].name):
                new[node] = build.literal(True)
            else:
                new[node] = self._simplest(node, tuple([new[source] for source in node.inputs]))
        self.size += len(new)
        self._checks += [new[node] for node in graph.checks]
        self._checks += [new[node] for name, node in graph.outputs.items() if name in renaming.borrowed]
        outputs = {
            renaming.name(name): new[n] for name, n in graph.outputs.items() if name not in renaming.borrowed
        }
        self.assign(outputs)
        return outputs

    def finish(self) -> Graph:
        return self.build.finish(self.assigned, [node for node in self._checks if node.inputs])

    def _simplest(self, old: Node, inputs: tuple[Node, ...]) -> Node:
        build, op = self.build, old.op
        is_settled_declaration = op is DECLARED and inputs[0].facts.kind is not Kind.UNKNOWN
        if (isinstance(op, Choice) or is_settled_declaration) and (simpler := op.expand(build, *inputs)):
            node = simpler
        else:
            node = build.like(old, inputs)
        is_constant = node.value is not None and all(source.is_literal for source in node.inputs)
        return build.literal(node.value) if is_constant and node not in build.effects[-1:] else node


def merged(*graphs: Graph) -> Graph:
    block = OpenBlock()
    for graph in graphs:
        block.append(graph, {})
    return block.finish()
