"""Collecting nodes into blocks, and blocks and other statements into bodies."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from matfuse import ir
from matfuse.ir import Builder, Node

LONGEST_BLOCK = 200  # statements; planning a block costs more than linear time


class Emitter:
    """Writes the statements of one function, or of the main script."""

    def __init__(self, temporaries: itertools.count[int]) -> None:
        self.held: list[Node] = []  # operands of unfinished expressions; they outlive the end of a block
        self._temporaries = temporaries
        self._statements: list[ir.Statement] = []
        self._start_block()

    def _start_block(self) -> None:
        self.build = Builder()
        self._assigned: dict[str, Node] = {}
        self._unread: set[str] = set()
        self._checks: list[Node] = []
        self._length = 0

    def read(self, name: str) -> Node:
        self._unread.discard(name)
        return self._assigned.get(name) or self.build.variable(name)

    def is_assigned_in_block(self, name: str) -> bool:
        return name in self._assigned

    def assign(self, name: str, value: Node) -> None:
        if name in self._unread:
            self.check(self._assigned[name])
        self._assigned[name] = value
        self._unread.add(name)

    def check(self, value: Node) -> None:
        """Keep the errors of a value that nothing may read."""
        if not value.is_leaf:
            self._checks.append(value)

    def temporary(self) -> str:
        return f"%{next(self._temporaries)}"

    def store(self, value: Node) -> str:
        """A variable that has this value when the block ends, which must be before any other assignment."""
        if value.is_variable and value.name not in self._assigned:
            return value.name
        for name, assigned in self._assigned.items():
            if assigned is value:
                return name
        self.assign(name := self.temporary(), value)
        return name

    def release(self, count: int) -> list[Node]:
        """Take back the values that were held last."""
        start = len(self.held) - count
        values, self.held[start:] = self.held[start:], []
        return values

    def end_statement(self) -> None:
        self._length += 1
        if self._length >= LONGEST_BLOCK:
            self.end_block()

    def end_block(self) -> None:
        kept = [value if value.is_literal else self.store(value) for value in self.held]
        finished = self.build
        if self._assigned or self._checks or finished.effects or finished.failures:
            self._statements.append(ir.Block(finished.finish(self._assigned, self._checks)))
        self._start_block()
        self.build.span = finished.span
        self.held[:] = [self.read(at) if isinstance(at, str) else self.build.literal(at.value) for at in kept]

    def emit(self, statement: ir.Statement) -> None:
        self.end_block()
        self._statements.append(statement)

    @contextmanager
    def nested(self) -> Iterator[list[ir.Statement]]:
        """Collect the statements of an inner body, in the list that this gives."""
        self.end_block()
        outer, self._statements = self._statements, []
        yield self._statements
        self.end_block()
        self._statements = outer
