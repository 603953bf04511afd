"""Replacing a simple loop over rows, columns or cells by whole-matrix operations.

Sizes are unknown here, so the loop is versioned: the original runs whenever a run-time check fails, as
where it is short, counts down, or would end in an error.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from matfuse.frontends.dml.builtins.indexing import INDEX, LEFT_INDEX
from matfuse.ir import Block, Body, Builder, For, Function, Graph, If, Statement, While
from matfuse.ir.program import map_bodies
from matfuse.ops.calls import usual_meaning
from matfuse.transforms.passes.merging import merged

_conditions = itertools.count(1)


def vectorise_loops(body: Body, functions: Mapping[str, Function]) -> Body:
    return _vectorise(body, in_loop=False)


def _vectorise(body: Body, in_loop: bool) -> Body:
    statements: list[Statement] = []
    for statement in body:
        is_inner = in_loop or isinstance(statement, For | While)
        within = map_bodies(statement, lambda inner: _vectorise(inner, is_inner))  # noqa: B023
        guarded = isinstance(statement, For) and _guarded(statement, within, in_loop)
        statements += guarded or [within]
    return tuple(statements)


def _guarded(loop: For, fallback: Statement, in_loop: bool) -> list[Statement] | None:
    if not _is_simple(loop):
        return None
    from matfuse.transforms.passes.runtime_checks import IS_LONG
    from matfuse.transforms.passes.widening import widen_loop

    graph = _one_iteration(loop)
    vectorised = graph and widen_loop(loop, graph)
    # Around a loop over single cells, it is better that the whole nest be compiled as it stands.
    if not vectorised or (in_loop and not vectorised.has_vectors):
        return None
    condition, build = f"%vector{next(_conditions)}", Builder()
    build.span = loop.span
    step = build.variable(loop.step) if loop.step else build.literal(1)
    is_long = build.add(IS_LONG, build.variable(loop.start), build.variable(loop.stop), step)
    return [
        Block(build.finish({condition: is_long})),
        If(condition, (Block(vectorised.guard(condition)),), (), loop.span),
        If(condition, (Block(vectorised.graph),), (fallback,), loop.span),
    ]


def _is_simple(loop: For, depth: int = 2) -> bool:
    """Whether the body has no effects and no branches, and indexes something."""
    inner = [statement for statement in loop.body if not isinstance(statement, Block)]
    graphs = [statement.graph for statement in loop.body if isinstance(statement, Block)]
    if loop.parallel and (loop.parallel.options or loop.parallel.accumulators):
        return False
    if any(graph.effects for graph in graphs) or len(inner) >= depth:
        return False
    if inner:
        return isinstance(inner[0], For) and not inner[0].step and _is_simple(inner[0], depth - 1)
    return any(usual_meaning(node.op) in (INDEX, LEFT_INDEX) for graph in graphs for node in graph.nodes)


def _one_iteration(loop: For) -> Graph | None:
    """The body as one graph. An inner loop is vectorised, and its guard becomes one of the checks."""
    from matfuse.transforms.passes.widening import widen_loop

    graphs = []
    for statement in loop.body:
        if isinstance(statement, Block):
            graphs.append(statement.graph)
            continue
        assert isinstance(statement, For)
        graph = _one_iteration(statement)
        if not (vectorised := graph and widen_loop(statement, graph)) or vectorised.has_vectors:
            return None
        graphs += [vectorised.guard(None), vectorised.graph]
    return graphs[0] if len(graphs) == 1 else merged(*graphs)
