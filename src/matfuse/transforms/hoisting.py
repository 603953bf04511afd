"""Choosing the loop-invariant values to compute once and keep, and the loop that each is kept for."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace

from matfuse.ir import Graph, Node
from matfuse.ir.split import Halves, split
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.view import TRANSPOSE
from matfuse.plan import cost
from matfuse.transforms.estimate import READ, STORED, Demand, Estimator
from matfuse.transforms.results import Loop

LEAST_PAYBACK = 1.5  # the time saved over the loop, as a multiple of the time that storing takes
LONGEST_FOLLOWED = 50  # demands; a longer invariant expression is surely worth keeping


def choose_hoisted(graph: Graph, estimator: Estimator) -> tuple[Node, ...]:
    """From the last invariant value back: keep it if that pays and fits, or else consider its inputs."""
    if not any(node.inputs and node in estimator.invariant for node in graph.nodes):
        return ()
    each_time = Estimator(None, estimator.uses)
    each_time.kept = set(graph.roots)
    demands = each_time.demands(graph)
    scanned = {n for node in graph.nodes if node not in estimator.invariant for n in _operands(node)}
    needed, room, hoisted = set(graph.roots), estimator.room, []
    for node in reversed(graph.nodes):
        if node not in needed or not node.inputs:
            continue
        if estimator.can_hoist(node) and node.facts.bytes <= room and not node.facts.is_opaque:
            ways = [demand for demand in demands.get(node, ()) if demand.how != READ]
            if ways and _pays(node, ways, each_time, scanned, estimator.invariant[node]):
                hoisted.append(node)
                room -= node.facts.bytes
                continue
        needed.update(node.inputs)
    return tuple(reversed(hoisted))


def separate(
    graph: Graph, hoisted: Collection[Node], loop: Loop, repeat: Callable[[Node], bool] = lambda node: True
) -> tuple[Graph, dict[int, Graph]]:
    """The work of each iteration, and the preheaders by how many loops they leave, the outermost first.

    A preheader is a block of the next loop out, so it hoists in its turn. `repeat` is as for `split`.
    """
    preheader, body = split(graph, hoisted, lambda node: node not in hoisted and repeat(node))
    preheaders, depth, held = {}, 1, 0.0
    while loop.outer and preheader.outputs:
        loop = loop.outer
        outer, inner = _hoist_again(preheader, loop, held, repeat)
        preheaders[depth], preheader = inner, outer
        depth, held = depth + 1, held + cost.bytes_of(inner.outputs.values())
    preheaders[depth] = preheader
    return body, {depth: each for depth, each in reversed(preheaders.items()) if each.outputs}


def _hoist_again(preheader: Graph, loop: Loop, held: float, repeat: Callable[[Node], bool]) -> Halves:
    """Its invariant results move out as they are, since they are stored in any case."""
    estimator = Estimator.of(preheader, loop)
    estimator.room -= held + cost.bytes_of(preheader.outputs.values())
    moved = {name: node for name, node in preheader.outputs.items() if node in estimator.invariant}
    rest = replace(preheader, outputs={n: node for n, node in preheader.outputs.items() if n not in moved})
    hoisted = {*moved.values(), *choose_hoisted(rest, estimator)}
    head, tail = split(rest, hoisted, lambda node: node not in hoisted and repeat(node))
    return Halves(replace(head, outputs={**moved, **head.outputs}), tail)


def _pays(node: Node, ways: list[Demand], estimator: Estimator, scanned: set[Node], trips: float) -> bool:
    if not node.facts.is_tensor:
        return not all(source.facts.is_scalar and not source.inputs for source in node.inputs)
    if any(demand.how == STORED for demand in ways):
        return True
    reading = cost.reading_seconds(node.facts)
    if node.facts.sparse and any(source.facts.sparse and source in scanned for source in node.inputs):
        reading += 2 * cost.merging_seconds([node])  # one more pattern to merge
    again = _seconds(ways, estimator, scanned)
    once = _seconds([Demand(node, STORED, 1.0)], estimator, set())
    return trips * (again - reading) > LEAST_PAYBACK * once


def _seconds(demands: list[Demand], estimator: Estimator, scanned: set[Node]) -> float:
    """The time for some demands and all that they need, less the values that the loop uses in any case."""
    seen, pending, total = set(demands), list(demands), 0.0
    while pending and len(seen) < LONGEST_FOLLOWED:
        demand = pending.pop()
        seconds, needs = estimator.step(demand)
        total += seconds
        pending += [need for need in needs if need not in seen and need.node not in scanned]
        seen.update(needs)
    return total


def _operands(node: Node) -> list[Node]:
    inputs = node.inputs if node.op.reads_cells else ()
    return [n.inputs[0] if node.op is MATMUL and n.op is TRANSPOSE else n for n in inputs]
