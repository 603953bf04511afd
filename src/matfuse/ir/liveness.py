"""Live-variable analysis: drop assignments that nothing reads, and mark where each value is last used."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from matfuse.ir.graph import Graph
from matfuse.ir.program import (
    Block,
    Body,
    Call,
    For,
    Free,
    If,
    Statement,
    While,
    mentions,
    merges,
    reads,
    writes,
)

Names = frozenset[str]


def mark_last_uses(body: Body, needed_after: Iterable[str]) -> Body:
    """The body with dead outputs pruned, `last_uses` filled in, and `Free` wherever else a value dies."""
    return _Liveness().body(body, frozenset(needed_after))[0]


class _Liveness:
    def __init__(self) -> None:
        self._summaries: dict[Statement, tuple[Names, Names]] = {}

    def body(self, body: Body, live: Names) -> tuple[Body, Names]:
        """The marked body, and what is live before it, given what is live after."""
        marked: list[Statement] = []
        now = set(live)
        for statement in reversed(body):
            # Only the variables that it names are handed down, or each branch would copy all that are live.
            after = frozenset(mentions((statement,)) & now)
            statement, before, lingering = self._statement(statement, after)
            now -= after
            now |= before
            marked += _free(lingering - after)
            if not (isinstance(statement, Block) and not statement.graph.roots):
                marked.append(statement)
        return tuple(reversed(marked)), frozenset(now)

    def _statement(self, statement: Statement, after: Names) -> tuple[Statement, Names, Names]:
        """The marked statement, what is live before it, and what may still be set after it."""
        if isinstance(statement, If):
            then, before_then = self.body(statement.then, after)
            otherwise, before_otherwise = self.body(statement.otherwise, after)
            before = before_then | before_otherwise
            then = _free(before - before_then) + then
            otherwise = _free(before - before_otherwise) + otherwise
            return replace(statement, then=then, otherwise=otherwise), before | {statement.condition}, after
        if isinstance(statement, While):
            at_head = self._summary((statement,))[0] | after
            body, before_body = self.body(statement.body, at_head)
            test, before = self.body(statement.test, before_body | after | {statement.condition})
            return replace(statement, test=test, body=_free(after - before_body) + body), before, before_body
        if isinstance(statement, For):
            at_head = self._summary(statement.body)[0] - {statement.variable} | after | merges(statement)
            body, before_body = self.body(statement.body, at_head)
            body = _free(at_head - before_body - {statement.variable}) + body
            return replace(statement, body=body), at_head | reads(statement), at_head

        if isinstance(statement, Block):
            statement = Block(_without_dead_outputs(statement.graph, after))
        read, written = frozenset(reads(statement)), frozenset(writes(statement))
        surviving = after - written
        if isinstance(statement, Block | Call):
            return replace(statement, last_uses=read - surviving), surviving | read, written
        return statement, surviving | read, read | written

    def _summary(self, body: Body) -> tuple[Names, Names]:
        """What the body may read before assigning it, and what it surely assigns."""
        exposed: set[str] = set()
        assigned: set[str] = set()
        for statement in body:
            if statement not in self._summaries:
                self._summaries[statement] = self._summarise(statement)
            needs, gives = self._summaries[statement]
            exposed |= needs - assigned
            assigned |= gives
        return frozenset(exposed), frozenset(assigned)

    def _summarise(self, statement: Statement) -> tuple[Names, Names]:
        own = frozenset(reads(statement))
        if isinstance(statement, If):
            then, otherwise = self._summary(statement.then), self._summary(statement.otherwise)
            return own | then[0] | otherwise[0], then[1] & otherwise[1]
        if isinstance(statement, While):
            needs, gives = self._summary(statement.test)
            return needs | (own | self._summary(statement.body)[0]) - gives, gives
        if isinstance(statement, For):
            return own | self._summary(statement.body)[0] - {statement.variable}, frozenset()
        return own, frozenset(writes(statement))


def _free(names: Names) -> Body:
    return (Free(names),) if names else ()


def _without_dead_outputs(graph: Graph, live: Names) -> Graph:
    if live.issuperset(graph.outputs):
        return graph
    outputs = {name: node for name, node in graph.outputs.items() if name in live}
    unread = [node for name, node in graph.outputs.items() if name not in live and not node.is_leaf]
    return Graph(outputs, graph.effects, tuple(dict.fromkeys([*graph.checks, *unread])), graph.spans)
