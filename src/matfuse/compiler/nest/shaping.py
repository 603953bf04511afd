"""Reshaping a nest so that more of it can be native. The result means the same to the interpreter."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import TypeVar

from matfuse.ir import Block, Body, Builder, Call, For, Function, Graph, If, Node, Statement, While
from matfuse.ir.liveness import mark_last_uses
from matfuse.ir.program import map_bodies, reads, walk, writes
from matfuse.ops.library.control import STOP
from matfuse.transforms.passes.block_merging import inline_call
from matfuse.transforms.passes.inlining import lacks_an_argument

LoopStatement = TypeVar("LoopStatement", For, While)
MOST_INLINED = 200  # statements

_temporaries = itertools.count()


def replacing(loop: LoopStatement, change: Callable[[Statement], Body]) -> LoopStatement:
    """With each block or call replaced by some statements. A `parfor` stays as it is."""

    def in_body(body: Body) -> Body:
        return tuple([new for old in body for new in in_statement(old)])

    def in_statement(old: Statement) -> Body:
        if isinstance(old, Block | Call):
            return change(old)
        return (old,) if isinstance(old, For) and old.parallel else (map_bodies(old, in_body),)

    return map_bodies(loop, in_body)  # type: ignore[return-value]


def with_calls_inlined(loop: LoopStatement, functions: Mapping[str, Function]) -> LoopStatement:
    room = MOST_INLINED

    def inlined(call: Statement, callers: tuple[str, ...] = ()) -> Body:
        nonlocal room
        if not isinstance(call, Call) or call.function in callers or room < 0:
            return (call,)
        function = functions[call.function]
        given = {parameter.name for parameter in function.parameters}
        assigned = _surely_assigned(function.body, given)
        wanted = [result.name for result in function.results[: len(call.results)]]
        if lacks_an_argument(call, function) or not (assigned is None or assigned.issuperset(wanted)):
            return (call,)  # only a call has the message for these
        body = _in_place_of(call, inline_call(call, functions))
        room -= len(list(walk(body)))
        holder = While((), "", body, call.span)
        return replacing(holder, lambda inner: inlined(inner, (*callers, call.function))).body

    return replacing(loop, inlined)


def _surely_assigned(body: Body, assigned: set[str]) -> set[str] | None:
    """None if the body always stops the program."""
    for statement in body:
        if isinstance(statement, Block) and any(effect.op is STOP for effect in statement.graph.effects):
            return None
        if isinstance(statement, If):
            ends = [_surely_assigned(branch, assigned) for branch in (statement.then, statement.otherwise)]
            if not (reached := [end for end in ends if end is not None]):
                return None
            assigned = set.intersection(*reached)
        elif isinstance(statement, For) and not (
            statement.step or statement.parallel
        ):  # it runs at least once
            assigned = _surely_assigned(statement.body, assigned) or assigned
        elif not isinstance(statement, For):
            assigned = assigned | writes(statement)
    return assigned


def _in_place_of(statement: Block | Call, body: Body) -> Body:
    """The body with its last uses marked, so that it leaves set just what the statement would."""
    return mark_last_uses(body, (reads(statement) - statement.last_uses) | writes(statement))


def cut(block: Block, foreign: set[Node], is_worthwhile: Callable[[list[Node]], bool]) -> Body:
    """The block as several, with the `foreign` nodes apart from those that can be native.

    Native pieces have even numbers. An effect keeps its place: after all before it, and before all after it.
    """
    graph, effects = block.graph, set(block.graph.effects)
    piece: dict[Node, int] = {}
    earliest = latest = 0
    for node in graph.nodes:
        if not node.is_leaf:
            number = max([latest if node in effects else earliest, *[piece.get(x, 0) for x in node.inputs]])
            piece[node] = number = number + (number % 2 != (node in foreign))
            earliest, latest = number if node in effects else earliest, max(latest, number)
    for number in range(0, latest + 1, 2):
        members = [node for node in piece if piece[node] == number]
        if members and not is_worthwhile(members):  # it joins the interpreted pieces on both sides
            return cut(block, {*foreign, *members}, is_worthwhile)
    return _in_place_of(block, _pieces(graph, piece, foreign))


def _pieces(graph: Graph, piece: Mapping[Node, int], foreign: set[Node]) -> Body:
    # A variable is assigned once its value exists, and its old value has been read for the last time.
    assigned_in: dict[str, int] = {}
    for name, node in graph.outputs.items():
        old = graph.variables.get(name)
        number = max([piece.get(node, 0), *[piece[reader] for reader in graph.readers.get(old, ())]])  # type: ignore[arg-type]
        assigned_in[name] = number + (node in foreign and number % 2 == 0)
    if any(node.name in graph.outputs for node in graph.outputs.values() if node.is_variable):
        last = max(assigned_in.values())  # as in a swap: `a = b` must read the old `b`
        copied = {node.name for node in graph.outputs.values()}
        assigned_in |= {
            name: last for name, node in graph.outputs.items() if node.is_variable or name in copied
        }
    carriers = {node: name for name, node in graph.outputs.items() if assigned_in[name] == piece.get(node)}
    leaving = {x for node in piece for x in node.inputs if piece.get(x, piece[node]) < piece[node]}
    leaving |= {
        node for name, node in graph.outputs.items() if piece.get(node, assigned_in[name]) < assigned_in[name]
    }
    carriers = {
        node: carriers.get(node) or f"%piece{next(_temporaries)}" for node in piece if node in leaving
    }

    def block_of(number: int) -> Block:
        build, made = Builder(), dict[Node, Node]()

        def value(node: Node) -> Node:
            if node not in made:
                build.span = graph.spans.get(node)
                made[node] = (
                    build.like(node, ()) if node.is_leaf else build.variable(carriers[node], node.facts)
                )
            return made[node]

        for node in [node for node in piece if piece[node] == number]:
            inputs = tuple(map(value, node.inputs))
            build.span = graph.spans.get(node)
            made[node] = build.add(node.op, *inputs)
        outputs = {name: value(node) for node, name in carriers.items() if piece[node] == number}
        outputs |= {name: value(node) for name, node in graph.outputs.items() if assigned_in[name] == number}
        return Block(build.finish(outputs, [made[x] for x in graph.checks if piece.get(x) == number]))

    return tuple(map(block_of, sorted({*piece.values(), *assigned_in.values()})))
