"""Definite assignment: the variables that surely hold a value of their inferred type at each statement.

Native code keeps that true by itself. Python checks it of each value that it hands over, so the kernel that
runs while all of those fit need not look at these variables' tags.
"""

from __future__ import annotations

from collections.abc import Iterable

from matfuse.ir import Block, Body, For, Free, If, Statement, While
from matfuse.ir.program import mentions, writes
from matfuse.loops.nest.program import TypedNest, branch_taken

Names = frozenset[str]


class Assigned:
    def __init__(self, nest: TypedNest) -> None:
        self.nest = nest
        self.before: dict[Statement, Names] = {}  # for a `while`, before its condition is read
        self.after: dict[Statement, Names] = {}
        self._tops: dict[Statement, Names] = {}
        self._loop(nest.loop, frozenset(nest.given))
        self.top = self._tops[nest.loop]

    def _body(self, body: Body, names: Names) -> Names:
        for statement in body:
            self.before[statement] = names
            types = self.nest.after[statement]
            names = self.after[statement] = frozenset(filter(types.get, self._statement(statement, names)))
        return names

    def _statement(self, statement: Statement, names: Names) -> Iterable[str]:
        match statement:
            case Free():
                return names - statement.variables
            case Block():
                return names - statement.last_uses | writes(statement)
            case If():
                if (taken := branch_taken(statement, self.nest.before[statement])) is not None:
                    return self._body(taken, names)
                return self._body(statement.then, names) & self._body(statement.otherwise, names)
            case While() | For(parallel=None):
                return self._loop(statement, names)
        return names - mentions((statement,))

    def _loop(self, loop: For | While, names: Names) -> Names:
        names &= self._tops.get(loop, names)  # or the passes would double with each loop around it
        while True:
            if isinstance(loop, While):
                leaving = self.before[loop] = self._body(loop.test, names)
                following = names & self._body(loop.body, leaving)
            else:
                leaving = following = names & self._body(loop.body, names | {loop.variable})
            if following == names:
                self._tops[loop] = names
                return leaving
            names = following
