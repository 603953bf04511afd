"""Graphs of nodes: the straight-line work of one block."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any

from matfuse.ir.facts import Constant, Facts
from matfuse.ir.flat import FlatGraph, Line, Literal, Variable
from matfuse.ir.node import LITERAL, VARIABLE, Node, Operator
from matfuse.support.errors import Error, Span

NOTHING_KNOWN = Facts()


def reachable(roots: Iterable[Node], stop: Container[Node] = ()) -> list[Node]:
    """The roots and all that they depend on, in program order, not looking behind the nodes in `stop`."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        node = pending.pop()
        if node not in stop:
            for source in node.inputs:
                if source not in seen:
                    seen.add(source)
                    pending.append(source)
    return sorted(seen, key=attrgetter("serial"))


@dataclass(frozen=True, eq=False)
class Graph:
    """Reads variables, performs its effects in order, and then assigns all its outputs at once."""

    outputs: Mapping[str, Node]
    effects: tuple[Node, ...]
    checks: tuple[Node, ...]  # values that nothing reads, kept until their shapes are proved to fit
    spans: Mapping[Node, Span]

    @property
    def roots(self) -> tuple[Node, ...]:
        return (*self.effects, *self.checks, *self.outputs.values())

    @property
    def has_barrier(self) -> bool:
        return any(effect.op.is_barrier for effect in self.effects)

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node in use, in program order."""
        return reachable(self.roots)

    @cached_property
    def variables(self) -> dict[str, Node]:
        """The variables that it reads."""
        return {node.name: node for node in self.nodes if node.is_variable}

    @cached_property
    def readers(self) -> dict[Node, list[Node]]:
        """For each node, the distinct nodes that take it as an input."""
        readers: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for source in dict.fromkeys(node.inputs):
                readers[source].append(node)
        return readers

    def rebuild(self, visit: Callable[[Builder, Node, tuple[Node, ...]], Node | None]) -> Graph:
        """A new graph, made bottom-up.

        `visit(build, node, inputs)` gets each old node with its new inputs, and returns its replacement,
        or None to keep it. What it builds inherits the old node's span.
        """
        build = Builder()
        new = build.copy(self, visit)
        return build.finish(
            {name: new[node] for name, node in self.outputs.items()}, [new[node] for node in self.checks]
        )

    def flat(self, bare: bool = False) -> FlatGraph:
        """If `bare`, without spans or the variables' facts, so that it says only what is computed."""
        at = {node: number for number, node in enumerate(self.nodes)}

        def line(node: Node) -> Line:
            span = None if bare else self.spans.get(node)
            if node.is_variable:
                return Line.of(Variable(node.name, NOTHING_KNOWN if bare else node.facts), span)
            if node.is_literal:
                return Line.of(Literal(node.value), span)
            return Line(node.op, tuple([at[source] for source in node.inputs]), None, span)

        outputs = tuple([(name, at[node]) for name, node in self.outputs.items()])
        return FlatGraph(tuple(map(line, self.nodes)), outputs, tuple([at[node] for node in self.checks]))

    @staticmethod
    def of(flat: FlatGraph, known: Mapping[str, Facts] | None = None) -> Graph:
        """`known` gives variables other facts than those that they were flattened with."""
        build = Builder()
        nodes: list[Node] = []
        for op, inputs, leaf, build.span in flat.lines:
            if leaf is None:
                nodes.append(build.add(op, *[nodes[line] for line in inputs]))
            elif isinstance(leaf, Literal):
                nodes.append(build.literal(leaf.value))
            else:
                nodes.append(build.variable(leaf.name, (known or {}).get(leaf.name, leaf.facts)))
        outputs = {name: nodes[line] for name, line in flat.outputs}
        return build.finish(outputs, [nodes[line] for line in flat.checks])

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph.of, (self.flat(),)


class Builder:
    """Makes the nodes of one graph. Asking twice for the same pure node gives one node."""

    def __init__(self) -> None:
        self.span: Span | None = None  # given to the nodes made from now on
        self.effects: list[Node] = []
        self.spans: dict[Node, Span] = {}
        # Nodes that can only fail. They fail if and when they are reached, so dead code is no error.
        self.failures: dict[Node, Error] = {}
        self._interned: dict[object, Node] = {}

    def literal(self, value: Constant | None) -> Node:
        """A constant; None stands for an omitted argument."""
        key = (LITERAL, repr(value))  # tells 1, 1.0 and True apart, and finds NaN again
        return self._interned.get(key) or self._intern(key, Node(LITERAL, (), Facts.constant(value)))

    def variable(self, name: str, facts: Facts = NOTHING_KNOWN) -> Node:
        """The value that a variable has when the block starts."""
        key = (VARIABLE, name)
        return self._interned.get(key) or self._intern(key, Node(VARIABLE, (), facts, name))

    def add(self, op: Operator, *inputs: Node) -> Node:
        key = (op, inputs)
        if known := self._interned.get(key):
            return known
        try:
            node = Node(op, inputs, self._infer(op, inputs))
        except Error as error:
            node = Node(op, inputs, NOTHING_KNOWN)
            self.failures[node] = error.at(self.span)
        if op.has_effect(*[source.facts for source in inputs]):
            self.effects.append(node)
            return self._intern(node, node)
        return self._intern(key, node)

    def like(self, node: Node, inputs: tuple[Node, ...]) -> Node:
        """A node of another graph, on new inputs."""
        if node.is_literal:
            return self.literal(node.value)
        return self.variable(node.name, node.facts) if node.is_variable else self.add(node.op, *inputs)

    def copy(
        self, graph: Graph, visit: Callable[[Builder, Node, tuple[Node, ...]], Node | None]
    ) -> dict[Node, Node]:
        """Add the nodes of `graph`, as `Graph.rebuild` describes, and return what each became."""
        new: dict[Node, Node] = {}
        for node in graph.nodes:
            self.span = graph.spans.get(node)
            inputs = tuple([new[source] for source in node.inputs])
            new[node] = visit(self, node, inputs) or self.like(node, inputs)
        return new

    def finish(self, outputs: Mapping[str, Node], checks: Iterable[Node] = ()) -> Graph:
        """The graph that assigns `outputs`. Values overwritten on the way belong in `checks`."""
        pending = dict.fromkeys([*checks, *self.failures])
        return Graph(dict(outputs), tuple(self.effects), tuple(pending), self.spans)

    def _infer(self, op: Operator, inputs: tuple[Node, ...]) -> Facts:
        return op.infer(*inputs)

    def _intern(self, key: object, node: Node) -> Node:
        self._interned[key] = node
        if self.span is not None:
            self.spans[node] = self.span
        return node
