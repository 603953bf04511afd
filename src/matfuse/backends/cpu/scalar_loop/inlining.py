"""A call inside a scalar loop, as statements of the loop on variables of its own.

They change nothing of the caller's until the last of them. So if any cannot run, the interpreter makes the
whole call afresh.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from matfuse.backends.cpu.scalar_loop.values import Unsupported
from matfuse.ir import Block, Body, Builder, Call, For, Function, Graph, If, Node, Statement, While
from matfuse.ir.program import all_writes, map_bodies, mentions
from matfuse.ops.library.casts import DECLARED


class Inlined(NamedTuple):
    body: Body
    locals: frozenset[str]
    matrices: frozenset[str]  # the caller's, which the body reads where they are


def inline(call: Call, function: Function, prefix: str) -> Inlined:
    """Raises `Unsupported` for a function that assigns a matrix parameter, or a call that can only fail."""
    given = [parameter for parameter in function.parameters if parameter.name in call.arguments]
    shared = {each.name: call.arguments[each.name] for each in given if each.declared.is_matrix}
    body = function.body
    for parameter in reversed(function.parameters):
        if parameter not in given:
            if parameter.default is None:
                raise Unsupported
            body = parameter.default + body

    def renamed(name: str) -> str:
        return shared.get(name, prefix + name)

    copied = {renamed(name): source for name, source in call.arguments.items() if name not in shared}
    results = {name: renamed(result.name) for name, result in zip(call.results, function.results)}
    body = _renamed(body, renamed, frozenset(shared))
    if not all_writes(body).isdisjoint(shared.values()):
        raise Unsupported
    names = mentions(body) | {*copied, *results.values()}
    return Inlined(
        (_assignments(copied, *shared.values()), *body, _assignments(results)),
        frozenset(names.difference(shared.values())),
        frozenset(shared.values()),
    )


def _assignments(sources: dict[str, str], *checked: str) -> Block:
    build = Builder()
    outputs = {name: build.variable(source) for name, source in sources.items()}
    return Block(build.finish(outputs, [build.variable(name) for name in checked]))


def _renamed(body: Body, new: Callable[[str], str], matrices: frozenset[str]) -> Body:
    def statement(old: Statement) -> Statement:
        old = map_bodies(old, lambda inner: _renamed(inner, new, matrices))
        match old:
            case Block():
                return Block(graph(old.graph))
            case If() | While():
                return replace(old, condition=new(old.condition))
            case For():
                start, stop, step = new(old.start), new(old.stop), old.step and new(old.step)
                return replace(old, variable=new(old.variable), start=start, stop=stop, step=step)
            case Call():
                arguments = {parameter: new(name) for parameter, name in old.arguments.items()}
                return replace(old, arguments=arguments, results=tuple(map(new, old.results)))
        raise Unsupported

    def graph(old: Graph) -> Graph:
        def visit(build: Builder, node: Node, inputs: tuple[Node, ...]) -> Node | None:
            if node.op is DECLARED and node.inputs[0].name in matrices and inputs[1].value == "matrix":
                return inputs[0]  # checked on the way in
            return build.variable(new(node.name)) if node.is_variable else None

        copy = old.rebuild(visit)
        outputs = {
            new(name): node
            for name, node in copy.outputs.items()
            if name not in matrices or node.name != new(name)
        }
        return replace(copy, outputs=outputs)

    return tuple(map(statement, body))
