"""Driving the kernel of a loop nest: compiling it, entering it, and serving it each time that it returns."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import nullcontext, suppress
from functools import cached_property
from typing import NamedTuple

from matfuse.backends.cpu.nest_state import type_of
from matfuse.backends.reference.variables import Runner, Variables
from matfuse.compiler.loop_scopes import LoopScope
from matfuse.compiler.nest.compiling import SECONDS_PER_EXIT, CompiledNest, NestCompiler
from matfuse.compiler.nest.inference import changed
from matfuse.ir import Block, For, If, Statement, While
from matfuse.ir.program import all_writes, mentions, reads
from matfuse.loops.nest import words as w
from matfuse.loops.nest.checks import LARGEST_COUNT
from matfuse.loops.nest.program import Types
from matfuse.loops.nest.words import Exit, Reason
from matfuse.runtime.conditions import holds, iterations_of
from matfuse.runtime.interpreter import Interpreter
from matfuse.runtime.native_services import Allowance, Needs, Services
from matfuse.runtime.sampler import Sampler
from matfuse.support.errors import Error, LimitError
from matfuse.values.memory import refused_allocation

NANOSECONDS_BETWEEN_RETURNS = 4_000_000  # for Ctrl-C; a hundred times as long if every node misses the cache
FREE_EXITS = 32  # a kernel is dropped once its returns have cost that many more than it has saved
SECONDS_PER_FAILURE = 100e-6  # what a block loses when it is not native after all


class Interpreted(NamedTuple):
    """A statement for the interpreter, with the variables that must be handed over."""

    run: Runner
    names: list[str]
    results: list[str]


class NativeLoop:
    def __init__(self, runtime: Interpreter, loop: For | While, scope: LoopScope) -> None:
        self.runtime, self.scope = runtime, scope
        self.compiler = NestCompiler(runtime.context, loop, runtime.program.functions, scope)
        self.interpreted: dict[object, Interpreted] = {}
        self.needs = Needs()
        self.allowances = defaultdict[Statement, Allowance](lambda: Allowance(self.compiler.is_eager))
        self.credit = 0.0  # seconds saved, less those spent on returns
        self.lost = 0.0  # on blocks that failed since the last compilation

    def run(self, variables: Variables, values: range | None, done: int, trips: float) -> int | None:
        """Go on from the top of iteration `done`. Returns None at the end, or else the iterations done.

        It is compiled only if about `trips` iterations would repay that.
        """
        if values is not None and max(abs(values.start), abs(values.stop), abs(values.step)) >= LARGEST_COUNT:
            return done
        compiled = self.compiler.for_entry(variables, trips)
        if compiled is None:
            return done
        self.credit = max(self.credit, 0)
        try:
            return _Run(self, compiled, variables).from_top(values, done)
        except MemoryError as problem:
            raise (refused_allocation(problem) or LimitError("out of memory")).at(
                compiled.nest.loop.span
            ) from None

    def interpreter_for(self, exit: Exit, changeable: Collection[str]) -> Interpreted:
        if (key := exit.hoisted or exit.statement) not in self.interpreted:
            body = (Block(exit.hoisted) if exit.hoisted else exit.statement,)
            run = self.runtime.compile_body(body, None if exit.hoisted else self.scope)
            names = sorted((mentions(body) | changed(body)).intersection(changeable))
            self.interpreted[key] = Interpreted(run, names, sorted(all_writes(body)))
        return self.interpreted[key]


class _Run:
    """One run of the loop. Under `parfor`, several threads have one each."""

    def __init__(self, native: NativeLoop, compiled: CompiledNest, variables: Variables) -> None:
        self.native, self.variables, self.observer = native, variables, native.runtime.observer
        self.services = Services(native.needs)
        self._enter(compiled, compiled.nest.top, compiled.assigned)

    def _enter(self, compiled: CompiledNest, types: Types, assigned: Iterable[str]) -> None:
        self.compiled, self.state = compiled, compiled.enter(self.variables, types)
        self.kernel = compiled.kernel if self.state.fits(assigned) else compiled.checking_kernel
        for block, word in compiled.layout.allowances.items():
            self.state.words[word] = self.native.allowances[block].nanoseconds

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(self.observer)

    def from_top(self, values: range | None, done: int) -> int | None:
        self._set_counters(loop := self.compiled.nest.loop, values, done)
        try:
            reached = self._until_it_ends(loop, None if values is None else len(values), done)
        finally:
            self.services.close()
            self._report_times()
        self.compiled.leave(self.state, self.variables)  # not after an interrupt, which may strike half way
        return reached

    def _until_it_ends(self, loop: For | While, total: int | None, done: int) -> int | None:
        native, observer, place = self.native, self.observer, 0
        counters = self.state.layout.loops[loop]
        while True:
            state, words = self.state, self.state.words
            words[w.SAVED], gives_up = 0, native.credit < -FREE_EXITS * SECONDS_PER_EXIT
            with (
                self.sampler.watching(state) if observer.times_steps else nullcontext(),
                self.services.provided(words, NANOSECONDS_BETWEEN_RETURNS),
            ):
                place = self.kernel((state.array,), place, gives_up, 0, 0)
            native.credit = min(native.credit + 1e-9 * words[w.SAVED], 32 * FREE_EXITS * SECONDS_PER_EXIT)
            if observer.watches_loops and words[counters + w.DONE] > done:
                done = words[counters + w.DONE]
                observer.iterated(loop.span, done, total)
            if place == w.FINISHED:
                return None
            exit = state.layout.exits[place]
            if exit.reason is Reason.PAUSE:
                if gives_up and exit.statement is loop:
                    return int(words[counters + w.DONE])
            elif words[w.SHORT_SLOT] and state.make_room():
                words[w.ANSWER] = True
            elif words[w.OVERRUN]:
                self._try_the_interpreter(exit)
            else:
                native.credit -= SECONDS_PER_EXIT
                self._serve(exit, place)

    def _try_the_interpreter(self, exit: Exit) -> None:
        block = exit.statement
        assert isinstance(block, Block)
        words, allowance, start = self.state.words, self.native.allowances[block], time.perf_counter()
        self._interpret(exit)
        allowance.compare(words[w.OVERRUN], time.perf_counter() - start)
        words[self.state.layout.allowances[block]] = allowance.nanoseconds
        words[w.OVERRUN] = words[w.ANSWER] = 0

    def _serve(self, exit: Exit, place: int) -> None:
        statement, state, variables = exit.statement, self.state, self.variables
        if exit.reason in (Reason.STATEMENT, Reason.HOISTED):
            self._interpret(exit)
            if not exit.is_planned:
                self._recompile_if_it_pays(place)
            self.state.words[w.ANSWER] = False
            return
        state.unload(names := reads(statement) & state.changed, variables)
        if isinstance(statement, If | While):
            state.words[w.ANSWER] = holds(variables, statement.condition, statement.span)
        elif isinstance(statement, For):
            values = iterations_of(statement)(variables)
            if max(abs(values.start), abs(values.step)) >= 2**63:
                raise LimitError("a loop's bounds must fit in 64 bits", span=statement.span)
            self._set_counters(statement, values[:LARGEST_COUNT], 0)
        self._load(names, exit)

    def _interpret(self, exit: Exit) -> None:
        state, variables = self.state, self.variables
        run, names, results = self.native.interpreter_for(exit, state.changed)
        state.unload(names, variables)
        if exit.hoisted:
            variables.update(
                dict.fromkeys(results)
            )  # which fits no type, so after an error its block fails in turn
            with suppress(Error):
                run(variables)
        else:
            run(variables)
            self.native.compiler.observe(
                exit.statement, {name: type_of(variables.get(name)) for name in results}
            )
        self._load(names, exit)

    def _load(self, names: Collection[str], exit: Exit) -> None:
        self.state.load(names, self.variables, exit.types)
        if not self.state.fits(exit.assigned.intersection(names)):
            self.kernel = self.compiled.checking_kernel

    def _recompile_if_it_pays(self, place: int) -> None:
        """A block has failed. If that may be for the types that it was compiled for, go on with new ones."""
        native, old = self.native, self.state
        native.lost += SECONDS_PER_FAILURE
        compiled = native.compiler.recompiled(native.lost)
        if compiled is None or compiled is self.compiled:
            return
        native.lost = 0
        if (exit := compiled.layout.exits.get(place)) is None or exit.is_planned:
            return
        counters = old.array[w.FIRST_FREE : old.layout.first_slot].copy()
        self._report_times()
        self.compiled.leave(old, self.variables)
        self._enter(compiled, exit.types, exit.assigned)
        self.state.array[w.FIRST_FREE : old.layout.first_slot] = counters

    def _report_times(self) -> None:
        if self.observer.times_steps:
            self.sampler.report(self.state)

    def _set_counters(self, loop: Statement, values: range | None, done: int) -> None:
        assert isinstance(loop, For | While)
        words, at = self.state.words, self.state.layout.loops[loop]
        words[at + w.DONE] = done
        if values is not None:
            words[at + w.COUNT], words[at + w.FIRST], words[at + w.STEP] = (
                len(values),
                values.start,
                values.step,
            )
