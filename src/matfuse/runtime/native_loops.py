"""Driving the kernel of a scalar loop: entering it, and interpreting the statement at each side exit."""

from __future__ import annotations

import time
from typing import NamedTuple

from matfuse.backends.cpu import jit
from matfuse.backends.cpu.scalar_loop.nest import FINISHED, OUTERMOST_TOP, Nest
from matfuse.backends.cpu.scalar_loop.state import COLS, COUNT, DONE, FIRST, FUEL, ROWS, STEP, Layout, State
from matfuse.backends.cpu.scalar_loop.values import LARGEST_COUNT, Tag
from matfuse.backends.reference.variables import Runner, Variables, is_unshared
from matfuse.compiler.blocks import LoopScope
from matfuse.ir import Block, For, Statement, While
from matfuse.runtime.conditions import holds
from matfuse.runtime.interpreter import Interpreter

NODES_BETWEEN_RETURNS = 1 << 22  # for Ctrl-C: a few milliseconds, and half a second if each misses the cache
FREE_EXITS = 32  # after so many side exits, a kernel is dropped unless it averages two iterations for each
LARGEST_NEST = 4000  # nodes


class TypedKernel(NamedTuple):
    tags: list[frozenset[Tag]]  # what each variable may hold on entry, in the layout's order
    kernel: jit.Compiled


class NativeLoop:
    def __init__(self, runtime: Interpreter, loop: For | While, scope: LoopScope) -> None:
        self.runtime, self.loop, self.scope = runtime, loop, scope
        self.layout = layout = Layout(loop, runtime.program.functions)
        self.names = [*layout.numbers, *layout.matrices]
        self.written_matrices = layout.written.intersection(layout.matrices)
        self.nodes = sum([len(s.graph.nodes) if isinstance(s, Block) else 1 for s in layout.statements])
        self.compiled: TypedKernel | None = None
        self.runners: dict[Statement, Runner] = {}
        self.credit = float(FREE_EXITS)

    def run(self, variables: Variables, values: range | None, done: int) -> int | None:
        """Go on from the top of iteration `done`. Returns None at the end, or else the iterations done."""
        state, counters = State(self.layout), self.layout.loops[self.loop]
        words = state.words
        words[counters + DONE] = done
        if values is not None:
            if max(abs(values.start), abs(values.stop), abs(values.step)) >= LARGEST_COUNT:
                return done
            words[counters + COUNT], words[counters + FIRST] = len(values), values.start
            words[counters + STEP] = values.step
        self.credit = max(self.credit, FREE_EXITS)
        kernel = self._enter(state, variables, may_refuse=True)
        if kernel is None:
            return done
        place, fuel, observer = OUTERMOST_TOP, NODES_BETWEEN_RETURNS // self.nodes, self.runtime.observer
        try:
            while True:
                assert kernel is not None
                words[FUEL] = fuel
                place = kernel(state.arguments, place, self.credit < 0, 0, 0)
                self.credit = min(self.credit + (fuel - words[FUEL]) / 2, 32 * FREE_EXITS)
                if observer.watches_loops and words[counters + DONE] > done:
                    done = words[counters + DONE]
                    observer.iterated(self.loop.span, done, None if values is None else len(values))
                if place == FINISHED:
                    return None
                if place % 2:
                    self.credit -= 1
                    state.unload(variables)
                    self._interpret(self.layout.statements[place // 2], variables)
                    kernel = self._enter(state, variables, may_refuse=False)
                elif place == OUTERMOST_TOP and words[FUEL] > 0:
                    return int(words[counters + DONE])
        finally:
            if state.arguments:
                state.unload(variables)

    def _enter(self, state: State, variables: Variables, may_refuse: bool) -> jit.Compiled | None:
        """Load the variables, and give a kernel that is right for their types."""
        tags = state.load(variables, {name for name in self.written_matrices if _owns(variables, name)})
        compiled = self.compiled
        if compiled and all(map(frozenset.__contains__, compiled.tags, tags)):
            return compiled.kernel
        if self.nodes > LARGEST_NEST:
            return None
        start = time.perf_counter()
        # The interpreter forgets a dead variable, so any number that the nest assigns may come back unset.
        assigned = self.layout.written - self.written_matrices
        known = compiled.tags if compiled else [frozenset([Tag.OTHER] * (n in assigned)) for n in self.names]
        shapes = {
            name: (state.words[at + ROWS], state.words[at + COLS])
            for name, at in self.layout.matrices.items()
        }
        if not jit.is_available():
            return None
        nest = Nest(
            self.layout,
            {name: old | {new} for name, old, new in zip(self.names, known, tags)},
            shapes,
            jit.target_named(self.runtime.settings.target),
        )
        if may_refuse and not nest.is_worth_compiling:
            return None
        kernel = jit.compile_kernel(nest.k)
        self.compiled = TypedKernel([nest.tags[name] for name in self.names], kernel)
        self.runtime.observer.compiled("scalar loop", time.perf_counter() - start)
        return kernel

    def _interpret(self, statement: Statement, variables: Variables) -> None:
        if isinstance(statement, While):
            holds(variables, statement.condition, statement.span)
            raise AssertionError("a kernel leaves a `while` only for a condition that is an error")
        if statement not in self.runners:
            self.runners[statement] = self.runtime.compile_body((statement,), self.scope)
        self.runners[statement](variables)


def _owns(variables: Variables, name: str) -> bool:
    if name not in variables:
        return False
    value = variables.pop(name)
    owned = is_unshared(value)
    variables[name] = value
    return owned
