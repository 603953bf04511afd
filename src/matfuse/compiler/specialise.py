"""Rebuilding a block with the facts of its variables, and cutting it where a size depends on data."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from contextlib import suppress

from matfuse.ir import Builder, Facts, Graph, Kind, Node, Operator
from matfuse.ir.facts import constant_size
from matfuse.ir.graph import NOTHING_KNOWN
from matfuse.ir.polynomial import Polynomial
from matfuse.ir.split import Halves, split
from matfuse.ops.core.concat import Concat
from matfuse.ops.core.contract import MATMUL, Contract
from matfuse.ops.core.decode import DECODE
from matfuse.ops.core.view import TRANSPOSE, Transpose
from matfuse.plan import cost
from matfuse.support.errors import Error

TYPICAL_SIZE = 1000
FEWEST_JOINED_CELLS = 1 << 18  # a smaller `rbind` or `cbind` is copied at once


class AlwaysFails(Exception):
    """With these facts the block must raise `error`. `before` holds the effects that come before it."""

    def __init__(self, before: Graph, error: Error) -> None:
        self.before, self.error = before, error


class _Specialiser(Builder):
    """A builder that folds constants and expands operators as they are added, and names what is not known."""

    def __init__(self) -> None:
        super().__init__()
        self.unchecked: list[Node] = []
        self._simplified: dict[Node, Node] = {}
        self._symbols = (Polynomial.symbol(f"?{number}") for number in itertools.count(1))

    def variable(self, name: str, facts: Facts = NOTHING_KNOWN) -> Node:
        is_open = facts.scalar_type is int and facts.as_size is None
        return super().variable(name, Facts.of_size(Polynomial.symbol(name)) if is_open else facts)

    def _infer(self, op: Operator, inputs: tuple[Node, ...]) -> Facts:
        """A new symbol stands for each int or size that is not known, so that later ones can be related."""
        facts = op.infer(*inputs)
        if facts.scalar_type is int and facts.as_size is None:
            return Facts.of_size(next(self._symbols))
        if facts.is_tensor and None in facts.sizes:
            return facts._replace(sizes=tuple([next(self._symbols) if n is None else n for n in facts.sizes]))
        return facts

    def add(self, op: Operator, *inputs: Node) -> Node:
        effects_before = len(self.effects)
        node = super().add(op, *inputs)
        if node in self._simplified:
            return self._simplified[node]
        if node in self.failures:
            before = Graph({}, tuple(self.effects[:effects_before]), (), self.spans)
            raise AlwaysFails(before, self.failures[node])
        is_effect = len(self.effects) > effects_before
        simpler = None
        if any(source.facts.is_opaque for source in inputs):
            if (simpler := self._of_opaque(node)) and is_effect:
                del self.effects[effects_before]
        elif node.value is not None and not is_effect:
            simpler = self.literal(node.value)
        elif op.checks_bounds:
            self.unchecked.append(node)
        elif (simpler := op.expand(self, *inputs)) and is_effect:
            del self.effects[effects_before]
        self._simplified[node] = simpler or node
        return simpler or node

    def _of_opaque(self, node: Node) -> Node | None:
        self.unchecked.append(node)
        return None

    def specialise(self, graph: Graph, known: Mapping[str, Facts]) -> tuple[Graph, dict[Node, Node]]:
        def visit(build: Builder, node: Node, _: tuple[Node, ...]) -> Node | None:
            if not node.is_variable:
                return None
            facts = known[node.name].decoded
            return build.variable(node.name, facts) if facts.value is None else build.literal(facts.value)

        new = self.copy(graph, visit)
        return self.finish({name: new[node] for name, node in graph.outputs.items()}, self.unchecked), new


class _SymbolicSpecialiser(_Specialiser):
    """It goes on through sizes that are symbols, for code that takes them at run time."""

    def add(self, op: Operator, *inputs: Node) -> Node:
        node = super().add(op, *inputs)
        if node.facts.is_opaque and node.inputs:
            self.unchecked.append(node)
        return node

    def _infer(self, op: Operator, inputs: tuple[Node, ...]) -> Facts:
        facts = super()._infer(op, inputs)
        if not facts.is_matrix or facts.sparse is not None:
            return facts
        if not any(source.facts.sparse for source in inputs):
            return facts._replace(sparse=op.is_quadratic)  # as a table or a diagonal matrix mostly is
        with suppress(Error):  # the storage that it would have if its operands were large
            facts = facts._replace(
                sparse=op.facts(*[_of_typical_size(source.facts) for source in inputs]).sparse
            )
        return facts._replace(sparse=facts.sparse is not False)

    def _of_opaque(self, node: Node) -> Node | None:
        if node.value is not None and node not in self.effects:
            return self.literal(node.value)
        are_typed = all(source.facts.kind is not Kind.UNKNOWN for source in node.inputs)
        simpler = node.op.expand(self, *node.inputs) if are_typed and node.op.expands_at_any_size else None
        return simpler or super()._of_opaque(node)


def _of_typical_size(facts: Facts) -> Facts:
    return facts._replace(sizes=tuple([constant_size(size) or TYPICAL_SIZE for size in facts.sizes]))


def specialise(graph: Graph, known: Mapping[str, Facts]) -> Graph:
    """The graph in primitives, with every size that `known` settles. Raises `AlwaysFails` for a shape error.

    A value that nothing reads is dropped, unless its shapes could not be checked yet.
    """
    return _Specialiser().specialise(graph, known)[0]


def specialise_at_any_size(graph: Graph, known: Mapping[str, Facts]) -> tuple[Graph, dict[Node, Node]]:
    """As `specialise`, with what each node became. Whatever runs it must check the sizes that are symbols."""
    return _SymbolicSpecialiser().specialise(graph, known)


def cut_at_unknowns(graph: Graph) -> Halves | None:
    """Split off the results whose size or storage is known only once they exist, such as that of `read`."""
    if not graph.checks:
        return None
    effects = set(graph.effects)
    waiting: set[Node] = set()
    unknowns: list[Node] = []
    for node in graph.nodes:
        if any(source in waiting or source.facts.is_opaque for source in node.inputs):
            if node in effects:
                break  # nothing later may run, or fail, before this effect
            waiting.add(node)
        elif node.facts.is_opaque:
            unknowns.append(node)
    if not unknowns:
        return None
    earlier_effects = [node for node in graph.effects if node.serial < unknowns[-1].serial]
    return split(graph, [*unknowns, *earlier_effects], repeat=is_cheaper_to_recompute)


def cut_after_joins(graph: Graph) -> Halves | None:
    """Split off each large `X` of a `t(X) %*% X` that is joined here, so that it can stay in its parts."""
    joins = [
        X
        for node in graph.nodes
        if node.op is MATMUL
        and isinstance((X := node.inputs[1]).op, Concat)
        and node.inputs[0].op is TRANSPOSE
        and node.inputs[0].inputs == (X,)
        and X.facts.sparse is False
        and X.facts.cells >= FEWEST_JOINED_CELLS
    ]
    if not joins:
        return None
    first = min(joins, key=lambda X: X.serial)
    earlier_effects = [node for node in graph.effects if node.serial < first.serial]
    return split(graph, [first, *earlier_effects], repeat=is_cheaper_to_recompute)


def cut_in_the_middle(graph: Graph) -> Halves:
    return split(graph, graph.nodes[: len(graph.nodes) // 2], repeat=is_cheaper_to_recompute)


def is_cheaper_to_recompute(node: Node) -> bool:
    """Whether it should not be stored across a cut: a transpose, or what far outweighs its operands."""
    if isinstance(node.op, Contract):
        return node.facts.bytes > 4 * cost.bytes_of(node.inputs)
    return node.op is DECODE or (isinstance(node.op, Transpose) and not node.facts.is_opaque)
