"""Making the nodes of a function that is differentiated: in primitives, and each with its sizes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from matfuse.backends.reference.variables import Variables
from matfuse.frontends.numpy.evaluation import Evaluator, Pin
from matfuse.frontends.numpy.nodes import Recorded, literal, variable
from matfuse.ir import Constant, Facts, Kind, Node, Operator
from matfuse.ir.flat import FlatGraph
from matfuse.ops.definition import Definition
from matfuse.ops.library.bounds import Range
from matfuse.ops.library.files import READ, WRITE
from matfuse.ops.signature import facts_of
from matfuse.runtime.gradients import lists
from matfuse.transforms.gradients import Activity
from matfuse.transforms.gradients.rules import no_rule
from matfuse.values import Value


class Recording:
    """It is a `NodeBuilder`, so operators expand in it.

    Effects happen as they are met. After one, or a look at a value that depends on a matrix, the recording
    `is_passing`: it serves only the call that made it.
    """

    def __init__(self, run: Callable[[FlatGraph, Variables], None]) -> None:
        self.variables: Variables = {}  # the arguments, and the results of effects
        self.pins: list[Pin] = []
        self.is_passing = self._has_written = False
        self.activities: list[Activity] = []
        self.in_use: Callable[[], set[Recorded]] = set
        self._evaluator = Evaluator(run, lambda leaf: self.variables[leaf.data])

    def leaf(self, name: str, value: Value, facts: Facts) -> Recorded:
        if facts.value is not None or facts.kind is Kind.NOTHING:
            return literal(facts.value)
        node = variable(name, facts._replace(remote=False))
        node.trace, self.variables[name] = self, value
        return node

    def literal(self, value: Constant | None) -> Recorded:
        return literal(value)

    def add(self, op: Operator, *operands: Node) -> Recorded:
        inputs: tuple[Any, ...] = operands
        if picked := lists.without_lists(op, inputs, self.add, self.value_of):
            return picked
        if isinstance(op, Definition) and op.reads_cells and self._is_active(*inputs):
            inputs = self._with_options_settled(op, inputs)
        node = Recorded(op, inputs, op.infer(*inputs))
        if node.value is not None and not op.has_effect(*[source.facts for source in inputs]):
            return literal(node.value)
        if simpler := op.expand(self, *inputs):
            return simpler  # type: ignore[return-value]
        if op.has_effect(*[source.facts for source in inputs]) or (
            node.facts.kind is Kind.LIST and op not in lists.MAKERS
        ):
            return self._outcome(node)
        if isinstance(op, Range) and op.name == "count":  # so that a window which moves keeps its sizes
            return literal(self.value_of(node))
        if _is_open(node.facts):
            (value,) = self._computed(node)
            node.facts = _without_value(facts_of(value))
        return node

    def value_of(self, node: Recorded) -> Any:
        if node.is_literal:
            return node.value
        if pin := Pin.of(node, self.variables):
            self.pins.append(pin)
            return pin.value
        return self._computed(node)[0]

    def _is_active(self, *nodes: Recorded) -> bool:
        return any(node in activity for activity in self.activities for node in nodes)

    def _with_options_settled(self, op: Definition, inputs: tuple[Recorded, ...]) -> tuple[Recorded, ...]:
        """A rule, or an expansion, may depend on any option: a string, a flag or a count."""
        if op.has_effect(*[source.facts for source in inputs]):
            return inputs
        return tuple(
            [
                literal(parameter.convert(self.value_of(node)))
                if node.facts.is_scalar
                and float not in parameter.types
                and parameter.fits(node.facts, loosely=False)
                else node
                for parameter, node in zip(op.each_parameter(), inputs)
            ]
        )

    def _computed(self, node: Recorded) -> list[Any]:
        self.is_passing = True
        return self._evaluator.values([node], self.in_use().__contains__)

    def _outcome(self, node: Recorded) -> Recorded:
        """Its result is data from now on, so it may not vary with what the gradient is taken by."""
        self._has_written |= node.op is WRITE and self._is_active(node)
        if node.facts.kind is not Kind.NOTHING and self._is_active(node):
            raise no_rule(f"`{node.op.name}`")
        if node.op is READ and self._has_written:
            raise no_rule("a `read` after a `write` of what the gradient is taken by")

        def leaf(value: Value) -> Recorded:
            return self.leaf(f"%{len(self.variables)}", value, _without_value(facts_of(value)))

        (result,) = self._computed(node)
        parts = [lists.map_list(leaf, part) for part in (result if isinstance(result, tuple) else [result])]
        return lists.closed(tuple(parts) if isinstance(result, tuple) else parts[0])


def _is_open(facts: Facts) -> bool:
    """Whether only its value can tell its sizes or its type."""
    if facts.kind in (Kind.TUPLE, Kind.FRAME):
        return not (facts.parts or facts.is_sized) or any(map(_is_open, facts.parts))
    return facts.is_opaque or (facts.is_scalar and facts.scalar_type is None)


def _without_value(facts: Facts) -> Facts:
    return facts._replace(value=None, remote=False, parts=tuple(map(_without_value, facts.parts)))
