"""Reshaping a nest so that more of it can be native. The result means the same to the interpreter."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from functools import partial

from matfuse.ir import Block, Body, Builder, Call, For, Function, Graph, If, Node, Statement, While
from matfuse.ir.liveness import mark_last_uses
from matfuse.ir.program import count_nodes, map_bodies, reads, walk, with_callees, writes
from matfuse.ops.library.control import STOP
from matfuse.transforms.passes.block_merging import inline_call
from matfuse.transforms.passes.inlining import LARGEST_INLINED, lacks_an_argument

MOST_INLINED = 200  # statements

_temporaries = itertools.count()


def replacing(loop: For | While, change: Callable[[Statement], Body]) -> For | While:
    """With each block or call replaced by some statements. A `parfor` stays as it is."""
    changed = map_bodies(loop, partial(_replaced, change))
    assert isinstance(changed, For | While)
    return changed


def _replaced(change: Callable[[Statement], Body], body: Body) -> Body:
    statements: list[Statement] = []
    for old in body:
        if isinstance(old, Block | Call):
            statements += change(old)
        else:
            is_parallel = isinstance(old, For) and old.parallel
            statements.append(old if is_parallel else map_bodies(old, partial(_replaced, change)))
    return tuple(statements)


def with_calls_inlined(loop: For | While, functions: Mapping[str, Function]) -> For | While:
    room = MOST_INLINED

    def inlined(call: Statement, callers: tuple[str, ...] = ()) -> Body:
        nonlocal room
        if not isinstance(call, Call) or call.function in callers or room < 0:
            return (call,)
        function = functions[call.function]
        has_loop = any(isinstance(each, For | While) for each in walk(function.body))
        if has_loop and sum(map(count_nodes, with_callees(function.body, functions))) > LARGEST_INLINED:
            return (call,)  # its loops are compiled by themselves, and once for all callers
        given = {parameter.name for parameter in function.parameters}
        assigned = _surely_assigned(function.body, given)
        wanted = [result.name for result in function.results[: len(call.results)]]
        if lacks_an_argument(call, function) or not (assigned is None or assigned.issuperset(wanted)):
            return (call,)  # only a call has the message for these
        body = _in_place_of(call, inline_call(call, functions))
        room -= len(list(walk(body)))
        return _replaced(partial(inlined, callers=(*callers, call.function)), body)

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


def _assignments(graph: Graph, piece: Mapping[Node, int], foreign: set[Node]) -> dict[str, int]:
    """The piece that assigns each variable: once the new value exists, and the old one has been read."""
    assigned_in: dict[str, int] = {}
    for name, node in graph.outputs.items():
        readers = graph.readers[graph.variables[name]] if name in graph.variables else []
        number = max([piece.get(node, 0), *[piece[reader] for reader in readers]])
        assigned_in[name] = number + (node in foreign and number % 2 == 0)
    copied = {node.name for node in graph.outputs.values() if node.is_variable}
    if not copied.isdisjoint(graph.outputs):  # as in a swap, where `a = b` must read the old `b`
        together = [name for name, node in graph.outputs.items() if node.is_variable or name in copied]
        assigned_in |= dict.fromkeys(together, max(assigned_in.values()))
    return assigned_in


def _pieces(graph: Graph, piece: Mapping[Node, int], foreign: set[Node]) -> Body:
    """A value goes to a later piece in its own variable if that is assigned at once, or else a temporary."""
    assigned_in = _assignments(graph, piece, foreign)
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
