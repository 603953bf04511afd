"""Code sinking: moving a value that may be large to the block that reads it, where fusion may avoid it.

A value made before a branch is copied into both arms, or moved past them if neither mentions it. One made
before a loop moves into the one block that reads it, and is hoisted again if it is worth storing after all.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from matfuse.frontends.dml.builtins.cellwise import RightBroadcast
from matfuse.frontends.dml.builtins.means import Mean
from matfuse.frontends.dml.builtins.outer import OUTER
from matfuse.ir import Block, Body, Builder, For, Function, Graph, If, Node, Statement, While
from matfuse.ir.graph import reachable
from matfuse.ir.program import all_writes, map_bodies, mentions, reads, walk
from matfuse.ops.calls import usual_meaning
from matfuse.ops.core.arithmetic import SUBTRACT
from matfuse.ops.core.basics import LENGTH, NCOL, NROW
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import Reduce
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.library.casts import DECLARED
from matfuse.ops.library.diagonals import DIAG
from matfuse.transforms.passes.merging import merged

MOST_MOVED = 80  # nodes
STATEMENTS_AHEAD = 6

_temporaries = itertools.count(1)


def sink_values(body: Body, functions: Mapping[str, Function]) -> Body:
    return _sink(body, Counter(name for statement in walk(body) for name in reads(statement)))


def _sink(body: Body, readers: Counter[str]) -> Body:
    ahead, done = list(reversed(body)), list[Statement]()
    while ahead:
        statement = ahead.pop()
        if isinstance(statement, Block) and ahead and not statement.graph.has_barrier:
            if isinstance(ahead[-1], If):
                statement = Block(_towards_branch(statement.graph, ahead[-1], ahead, readers))
            elif isinstance(ahead[-1], For | While):
                graph, ahead[-1] = _into_loop(statement.graph, ahead[-1], readers)
                statement = Block(graph)
        done.append(map_bodies(statement, lambda inner: _sink(inner, readers)))
    return tuple(done)


def _towards_branch(graph: Graph, branch: If, ahead: list[Statement], readers: Counter[str]) -> Graph:
    """What stays of the graph. What moves is put among the statements `ahead`, whose last is the branch."""
    later = ahead[-2 : -STATEMENTS_AHEAD - 1 : -1]
    if halves := _divide(graph, _soon_read([branch, *later]) - {branch.condition}, readers):
        stays, moves = halves
        if _can_pass(moves, branch):
            ahead[-2:-1] = reversed(_after(moves, tuple(later[:1])))
            return stays
        if not _soon_read([branch]).isdisjoint(moves.outputs):
            ahead[-1] = replace(
                branch, then=_after(moves, branch.then), otherwise=_after(moves, branch.otherwise)
            )
            return stays
    return graph


def _into_loop(graph: Graph, loop: For | While, readers: Counter[str]) -> tuple[Graph, Statement]:
    """The graph still assigns the value, in case it outlives the loop; if not, that is dead code."""
    if isinstance(loop, For) and loop.parallel:
        return graph, loop
    for position, block in enumerate(loop.body):
        if not isinstance(block, Block):
            continue
        wanted = {
            name
            for name, node in block.graph.variables.items()
            if readers[name] == 1 and name in graph.outputs and _is_algebra_on(node, block.graph)
        }
        if not (halves := _divide(graph, wanted, readers)):
            continue
        stays, moves = halves
        is_timed = any(isinstance(s, Block) and s.graph.has_barrier for s in walk((loop,)))
        if not is_timed and all_writes((loop,)).isdisjoint({*moves.variables, *moves.outputs}):
            reader = merged(moves, block.graph)
            reader = replace(reader, outputs={name: reader.outputs[name] for name in block.graph.outputs})
            body = (*loop.body[:position], Block(reader), *loop.body[position + 1 :])
            return replace(graph, outputs={**stays.outputs, **graph.outputs}), replace(loop, body=body)
    return graph, loop


def _is_algebra_on(variable: Node, graph: Graph) -> bool:
    """Whether rules or fusion could see through every use of it."""
    return variable not in graph.outputs.values() and all(map(_is_movable, graph.readers[variable]))


def _soon_read(statements: Sequence[Statement]) -> set[str]:
    """The variables read by the next few blocks, in branches too, up to the first loop, call or barrier."""
    names: set[str] = set()
    for statement in statements[:STATEMENTS_AHEAD]:
        if isinstance(statement, If):
            names |= _soon_read(statement.then) | _soon_read(statement.otherwise)
        elif isinstance(statement, Block) and not statement.graph.has_barrier:
            names.update(statement.graph.variables)
        else:
            break
    return names


def _divide(graph: Graph, soon: set[str], readers: Counter[str]) -> tuple[Graph, Graph] | None:
    """The block without the large values that are read soon, and a block that assigns those."""
    wanted = {name for name in soon & graph.outputs.keys() if name not in graph.variables}
    if not wanted:
        return None
    large: set[Node] = set()
    for node in graph.nodes:
        if _may_be_large(node, large):
            large.add(node)
    wanted = {name for name in wanted if graph.outputs[name] in large}
    if not wanted:
        return None
    needed = [node for name, node in graph.outputs.items() if readers[name] and name not in wanted]
    # These need no cells.
    sizes = {node for node in graph.nodes if usual_meaning(node.op) in (NROW, NCOL, LENGTH)}
    fixed = set(reachable([*graph.effects, *needed, *itertools.filterfalse(_is_movable, graph.nodes)], sizes))
    moved = {name: node for name, node in graph.outputs.items() if node not in fixed}
    nodes = reachable(moved.values(), stop=fixed)
    if wanted.isdisjoint(moved) or len(nodes) > MOST_MOVED:
        return None

    outputs = {name: node for name, node in graph.outputs.items() if name not in moved}
    holders = {node: name for name, node in graph.variables.items() if name not in outputs}
    holders |= {node: name for name, node in outputs.items()}
    build, new = Builder(), dict[Node, Node]()
    for node in nodes:
        build.span = graph.spans.get(node)
        if node in fixed and not node.is_literal:
            if node not in holders:
                holders[node] = f"%sunk{next(_temporaries)}"
                outputs[holders[node]] = node
            new[node] = build.variable(holders[node])
        else:
            new[node] = build.like(node, tuple([new[source] for source in node.inputs]))
    # Checking the shapes of what moves keeps any error where it was.
    stays = Graph(outputs, graph.effects, (*graph.checks, *moved.values()), graph.spans)
    return stays, build.finish({name: new[node] for name, node in moved.items()})


def _may_be_large(node: Node, large: set[Node]) -> bool:
    """Whether it may be far larger than what it is made from. `t(A) %*% B` seldom is."""
    op = usual_meaning(node.op)
    if op is MATMUL:
        return usual_meaning(node.inputs[0].op) is not TRANSPOSE
    if (
        isinstance(op, RightBroadcast)
        and op.cellwise is SUBTRACT
        and isinstance(usual_meaning(node.inputs[1].op), Mean)
    ):
        return True  # centring makes a sparse matrix dense
    if isinstance(op, Cellwise | RightBroadcast) or op in (TRANSPOSE, DECLARED):
        return not large.isdisjoint(node.inputs)
    return op is OUTER or op is DIAG


def _is_movable(node: Node) -> bool:
    """Whether it can fail only by its operands' kinds and shapes, and is no input of the block."""
    op = usual_meaning(node.op)
    kinds = Cellwise | RightBroadcast | Reduce | Mean
    is_algebra = isinstance(op, kinds) or op in (MATMUL, TRANSPOSE, DIAG, OUTER, DECLARED)
    return is_algebra and not (node.facts.is_scalar and isinstance(op, Cellwise | RightBroadcast))


def _can_pass(moves: Graph, branch: If) -> bool:
    inside: Iterable[Statement] = walk((branch,))
    if not all(isinstance(s, If) or (isinstance(s, Block) and not s.graph.has_barrier) for s in inside):
        return False
    return all_writes((branch,)).isdisjoint(moves.variables) and mentions((branch,)).isdisjoint(moves.outputs)


def _after(graph: Graph, body: Body) -> Body:
    if body and isinstance(body[0], Block) and not body[0].graph.has_barrier:
        return (Block(merged(graph, body[0].graph)), *body[1:])
    return (Block(graph), *body)
