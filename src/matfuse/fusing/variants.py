"""The compiled forms of one place in a function. Each is right for the values that pass its guards."""

from __future__ import annotations

import ctypes
import gc
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from matfuse.backends.cpu import jit
from matfuse.backends.cpu.standing_team import standing_team
from matfuse.compiler.payback import has_loaded_llvm
from matfuse.compiler.python import code
from matfuse.compiler.python.context import GO_ON, Callback, OutOfTime
from matfuse.compiler.python.exits import Exit, Why
from matfuse.compiler.python.specialise import Unit, specialise
from matfuse.compiler.python.state import State, address_of
from matfuse.compiler.python.work import Work
from matfuse.frontends.python.lowering import Program
from matfuse.frontends.python.steps import Step
from matfuse.fusing.mode import Mode
from matfuse.fusing.payback import CLOCK, Account
from matfuse.loops.ir import Target

MOST_BUILDS = 32  # for one place, after which values of new kinds are left to Python
MOST_FAILURES = 8
CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int64)

_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling._at_fork_reinit,  # type: ignore[attr-defined]
    )


@contextmanager
def compiling(account: Account | None) -> Iterator[None]:
    """One thread at a time compiles. The clock stands still, and the account is charged."""
    with _compiling:
        start = time.perf_counter()
        try:
            with collector_paused():
                yield
        finally:
            CLOCK.stopped += (seconds := time.perf_counter() - start)
            if account:
                account.spent += seconds


@contextmanager
def collector_paused() -> Iterator[None]:
    """Our many new objects would start a walk over the whole heap, whose length no budget can foresee.

    It also keeps them young. Their cycles are freed at once, since they may hold a user's generator or file.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.collect(0)
        if was_enabled:
            gc.enable()


class Variant:
    """Without machine code it only tells where Python's own steps are, after which other code may begin."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.machine_code: Any = None
        self.is_stale = False  # it is right, but has met values that other code would serve better
        self.failures = Counter[Step]()
        self._idle: list[tuple[State, Any]] = []

    def compile(self, threads: int) -> None:
        self.machine_code = jit.compile_kernel(self.unit.k)
        if self.unit.work.uses_threads:
            standing_team(threads)

    def run(self, values: list[Any], most_turns: int, threads: int) -> tuple[Exit, tuple[State, Any]]:
        """The memory that it gives is to be released once the exit has been taken."""
        try:
            state, _ = memory = self._idle.pop()
        except IndexError:
            state, _ = memory = self._new_memory()
        self.unit.guards.write(state, values)
        state.ints[code.TURNS], state.ints[code.MOST_TURNS] = 0, most_turns
        if self.unit.work.uses_threads:
            state.team = standing_team(threads)
            state.ints[code.TEAM], state.ints[code.THREADS] = (
                0 if state.team is None else address_of(state.team),
                threads,
            )
        return self.unit.exits[self.machine_code((state.words,), 0, 0, 0, 0)], memory

    def release(self, memory: tuple[State, Any]) -> None:
        """An error may have stopped a callback half way, with a freed buffer still in its slot."""
        is_sound = memory[0].error is None
        memory[0].clear()
        if is_sound:
            self._idle.append(memory)

    def _new_memory(self) -> tuple[State, Any]:
        state = State(self.unit.k.word_count, self.unit.slots)
        next(server := _serve(state, self.unit.callbacks))
        state.ints[code.CALLBACK] = ctypes.cast(pointer := CALLBACK(server.send), ctypes.c_void_p).value or 0
        return state, pointer


def _serve(state: State, callbacks: Sequence[Callback]) -> Generator[None, int, None]:
    """A generator resumes inside its `try`. At the start of a function, ctypes would drop a Ctrl-C."""
    while True:
        try:
            while True:
                number = yield
                if state.error is None:
                    state.ints[code.STATUS] = callbacks[number](state) or GO_ON
        except GeneratorExit:
            return
        except BaseException as error:
            state.error = error


class Site:
    """The variants that go from one step towards the end of a block."""

    def __init__(self, mode: Mode, program: Program, first: Step, end: Step) -> None:
        self.mode, self.program, self.first, self.end = mode, program, first, end
        self.variants: list[Variant] = []
        self.builds = 0
        self._looked = 0.0  # the seconds after which writing the code was last given up

    def find(self, roots: tuple[Any, ...], account: Account | None) -> tuple[Variant, list[Any]] | None:
        """One for these values, with what it reads of them. With no account, compiling is free."""
        try:
            found = self.matching(roots)
            is_renewed = bool(found and found[0].is_stale and self.builds < MOST_BUILDS)
            if is_renewed := is_renewed and found is not None and self._wants_code(found[0].unit, account):
                self.drop(found[0])
                found = None
            if found and (found[0].machine_code or not self._wants_code(found[0].unit, account)):
                return found
            if self.builds >= MOST_BUILDS:
                return None
            if not (found or is_renewed) and account and account.time_to_look(Work()) <= 2.5 * self._looked:
                account.is_waiting = True
                return None
            with compiling(account):
                start = time.perf_counter()
                try:
                    self._build(found and found[0], roots, account, is_renewed)
                except OutOfTime:
                    assert account
                    account.is_waiting, self._looked = True, time.perf_counter() - start
                    return None
            return self.matching(roots)
        except Exception as error:
            self.mode.fault(self.program.source.code, error)
            self.builds, self.variants = MOST_BUILDS, []
        return None

    def drop(self, variant: Variant) -> None:
        self.variants = [each for each in self.variants if each is not variant]

    def note_run(self, variant: Variant, exit: Exit, state: State) -> None:
        """Learns from what the code has assumed in vain."""
        if outgrown := state.ints[code.OUTGROWN]:
            self.mode.hints.of(variant.unit.watched[outgrown - 1]).is_large = variant.is_stale = True
            state.ints[code.OUTGROWN] = 0
        if exit.why is Why.MISPREDICTED:
            self.mode.hints.of(exit.frames[-1].step).is_irregular = variant.is_stale = True

    def note_failure(self, variant: Variant, step: Step) -> None:
        """Python has taken a step that machine code could not. If that is common, the code stops trying."""
        variant.failures[step] += 1
        if variant.failures[step] >= MOST_FAILURES and step not in variant.unit.stops:
            hint = self.mode.hints.of(step)
            hint.obstacle = "its operands are often beyond what machine code can take" * hint.is_demoted
            hint.is_demoted = True
            self.drop(variant)

    def matching(self, roots: tuple[Any, ...]) -> tuple[Variant, list[Any]] | None:
        for variant in self.variants:
            if (values := variant.unit.guards.read(roots)) is not None:
                return variant, values
        return None

    def _wants_code(self, unit: Unit, account: Account | None) -> bool:
        """A few scalar steps between two of Python's own are not worth an entry and an exit, at any level."""
        work, is_whole = unit.work, not any(unit.stops.values())
        has_work = (
            work.scans or work.calls or work.repeats or (work.has_operations and is_whole) or self.mode.report
        )
        return bool(has_work) and (account is None or account.affords(unit)) and jit.is_available()

    def _build(
        self, variant: Variant | None, roots: tuple[Any, ...], account: Account | None, is_renewed: bool
    ) -> None:
        def written(target: Target, seconds: Callable[[Work], float] = lambda work: math.inf) -> Unit:
            place = self.program, self.first, self.end
            return specialise(*place, roots, self.mode.hints, target, bool(self.mode.report), seconds)

        def real_target() -> Target:
            return jit.target_named(self.mode.settings().target)

        if variant is None:
            target = real_target() if has_loaded_llvm() and jit.is_available() else jit.likely_host()
            variant = Variant(
                written(target, account.time_to_look) if account and not is_renewed else written(target)
            )
            self.variants, self.builds = [*self.variants, variant], self.builds + 1
            if not self._wants_code(variant.unit, None if is_renewed else account):
                return
        if not variant.machine_code:
            self.drop(variant)
            target, k = real_target(), variant.unit.k
            if (k.target.lanes, k.target.has_masks) == (target.lanes, target.has_masks):
                k.target = target
            variant = Variant(variant.unit if k.target == target else written(target))
            variant.compile(self.mode.settings().threads)
            self.variants = [variant, *self.variants]
