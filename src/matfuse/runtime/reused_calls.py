"""Skipping a call whose function has had the same arguments before in this run."""

from __future__ import annotations

import time
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from matfuse.backends.reference.variables import Variables
from matfuse.compiler.reuse.history import CURRENT
from matfuse.ir import Block, Call, Evaluate, Function
from matfuse.ir.program import walk
from matfuse.ops.calls import usual_meaning
from matfuse.runtime.functions import DEPTH, Callee
from matfuse.runtime.interpreter import Interpreter
from matfuse.support import output
from matfuse.values import Value

SHORTEST_CALL = 1e-3  # seconds
LARGE_ARGUMENT = 1 << 14  # cells, with which a first call is expected to be long
MOST_PRINTED = 1000  # pieces of text, which are printed again in place of the call


class ReusingCallee:
    def __init__(self, runtime: Interpreter, callee: Callee) -> None:
        self.runtime, self.callee, self.function = runtime, callee, callee.function
        self.seconds: float | None = None  # of the last call that ran

    def call(self, variables: Variables, wanted: int) -> list[Value]:
        if self.seconds is None and any(getattr(x, "size", 0) >= LARGE_ARGUMENT for x in variables.values()):
            self.seconds = SHORTEST_CALL
        # The call that begins a run has no depth, and can never be met again in that run.
        start, history = time.perf_counter(), CURRENT.get() if DEPTH in variables else None
        if not (history and (self.seconds or 0) >= SHORTEST_CALL and self._is_repeatable):
            results = self.callee.call(variables, wanted)
            self.seconds = time.perf_counter() - start
            return results
        names = tuple(sorted(variables.keys() - {DEPTH}))
        key = history.key((self.function, wanted, names), *[history.digest(variables[x]) for x in names])
        kept: Any = history.results.find(key)
        if kept is not None:
            found, seconds, printed = kept
            for item in printed:
                output.write(item)
            self.runtime.observer.reused(f"a call of {self.function.name}", seconds)
            return list(found)
        printed, sink = [], output.current()

        def show(item: str | output.Notice) -> None:
            if len(printed) <= MOST_PRINTED:
                printed.append(item)
            sink(item)

        with output.sent_to(show):
            results = self.callee.call(variables, wanted)
        self.seconds = seconds = time.perf_counter() - start
        history.name(tuple(results), key)
        if len(printed) <= MOST_PRINTED and seconds >= SHORTEST_CALL:
            history.results.offer(key, (tuple(results), seconds, tuple(printed)), seconds, self)
        return results

    @cached_property
    def _is_repeatable(self) -> bool:
        return is_repeatable(self.function, self.runtime.program.functions)


def is_repeatable(outermost: Function, functions: Mapping[str, Function]) -> bool:
    """Whether its arguments settle its results and what it prints, and it does nothing else."""
    pending, seen = [outermost], {outermost}
    while pending:
        function = pending.pop()
        called = [function.derivative.function] if function.derivative else []
        defaults = [statement for each in function.parameters for statement in each.default or ()]
        for statement in walk((*defaults, *function.body)):
            effects = statement.graph.effects if isinstance(statement, Block) else ()
            if isinstance(statement, Evaluate) or not all(usual_meaning(x.op).only_tells for x in effects):
                return False
            called += [statement.function] if isinstance(statement, Call) else []
        pending += (new := {functions[key] for key in called} - seen)
        seen |= new
    return True
