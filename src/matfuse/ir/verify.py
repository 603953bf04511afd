"""Checking that a graph or a body is well formed. Tests run it after every pass."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from matfuse.ir.facts import Facts, constant_size
from matfuse.ir.graph import Graph
from matfuse.ir.node import Node
from matfuse.ir.program import Block, Body, Call, Function, all_reads, all_writes, walk
from matfuse.support.errors import Error


class Malformed(Exception):
    """A fault in the compiler, never in a program."""


def verify_graph(graph: Graph, sized: bool = False) -> None:
    """Order, interning, effects, and each node's type and shape. If `sized`, nothing may fail to fit."""
    effects, checks = set(graph.effects), set(graph.checks)
    serials = [node.serial for node in graph.effects]
    _require(serials == sorted(set(serials)), "the effects are out of order")
    seen: set[object] = set()
    for node in graph.nodes:
        _require(all(source.serial < node.serial for source in node.inputs), "precedes an input", node)
        key = (node.op, node.inputs) if not node.is_leaf else (node.op, node.name, repr(node.value))
        _require(node in effects or key not in seen, "occurs twice", node)
        seen.add(key)
        if node.is_leaf:
            continue
        has_effect = node.op.has_effect(*[source.facts for source in node.inputs])
        _require(has_effect == (node in effects), "is wrongly listed, or not listed, as an effect", node)
        try:
            inferred = node.op.infer(*node.inputs)
        except Error as error:
            _require(not sized and node in checks, f"can only fail ({error.message})", node)
        else:
            _require(_type(inferred) == _type(node.facts), f"should be {inferred}", node)
        if sized:
            _require(
                not any(source.facts.is_opaque for source in node.inputs), "reads an unsized value", node
            )


def verify_rewrite(before: Graph, after: Graph) -> None:
    """That `after`, with its sizes known, reads no more and gives the same effects and kinds of output."""
    verify_graph(after, sized=True)
    _require(after.variables.keys() <= before.variables.keys(), "a new variable is read")
    _require(
        [node.op for node in before.effects] == [node.op for node in after.effects], "the effects changed"
    )
    _require(before.outputs.keys() == after.outputs.keys(), "the outputs changed")
    for name, node in before.outputs.items():
        _require(_type(node.facts) == _type(after.outputs[name].facts), f"`{name}` was {node.facts}")


def verify_body(body: Body, functions: Mapping[str, Function], given: Iterable[str] | None = None) -> None:
    """Every block, and that every call resolves. With `given`, that all else that is read is assigned."""
    if given is not None:
        unassigned = all_reads(body) - all_writes(body) - set(given)
        _require(not unassigned, f"nothing assigns {sorted(unassigned)}")
    for statement in walk(body):
        if isinstance(statement, Block):
            verify_graph(statement.graph)
        elif isinstance(statement, Call):
            _verify_call(statement, functions)


def _verify_call(call: Call, functions: Mapping[str, Function]) -> None:
    _require(call.function in functions, f"there is no function `{call.function}`")
    callee = functions[call.function]
    names = {parameter.name for parameter in callee.parameters}
    required = {parameter.name for parameter in callee.parameters if parameter.default is None}
    _require(required <= call.arguments.keys() <= names, f"the arguments of `{callee.name}` do not fit")
    _require(len(call.results) <= len(callee.results), f"`{callee.name}` has fewer results")


def _type(facts: Facts) -> tuple[object, ...]:
    return facts.kind, tuple(map(constant_size, facts.sizes)), facts.dtype, facts.scalar_type


def _require(holds: bool, complaint: str, node: Node | None = None) -> None:
    if not holds:
        raise Malformed(f"{node!r} {complaint}" if node else complaint)
