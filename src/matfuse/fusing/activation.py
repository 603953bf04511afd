"""One call of a function, in which machine code runs as far as it can and Python takes the steps between."""

from __future__ import annotations

import ast
import os
from collections.abc import Mapping
from contextlib import nullcontext
from functools import lru_cache
from types import CellType, CodeType, FunctionType, TracebackType
from typing import Any, NamedTuple, Protocol

from matfuse.compiler.python import code
from matfuse.compiler.python.exits import Exit, Why
from matfuse.compiler.python.kinds import LARGEST
from matfuse.frontends.python.gradients import BY_ITSELF
from matfuse.frontends.python.helpers import OWN_FOLDER
from matfuse.frontends.python.lowering import Program
from matfuse.frontends.python.snippets import (
    BROKE,
    CONTINUED,
    HOOKS,
    Outcome,
    caller_code,
    snippet_code,
    unbound_error,
)
from matfuse.frontends.python.source import Source
from matfuse.frontends.python.steps import (
    TEMPORARY,
    Block,
    Branch,
    Do,
    End,
    Jump,
    Loop,
    Next,
    Opaque,
    Return,
    Step,
)
from matfuse.fusing.mode import Mode, refuse
from matfuse.fusing.payback import CLOCK, TOLERATED, Account
from matfuse.fusing.variants import Site, Variant, collector_paused

QUICK = 2e-4  # seconds: a run that fails sooner has gained less than its exit costs
WINDOW = 0.005  # seconds of plain turns, in which a loop's machine code has to prove itself
SECONDS_PER_BROKEN_TURN, FREE_TURNS = 1e-4, 4  # such a turn has an exit, and steps that Python takes
LEAST_STEPPED = 5e-4  # seconds a turn
ENGINE_FOLDERS = tuple(os.path.join(OWN_FOLDER, name, "") for name in ("fusing", "compiler", "frontends"))


class Function(Protocol):
    """What is kept of a function between its calls."""

    mode: Mode
    source: Source
    hooks: CellType
    regions: dict[Any, tuple[Any, ...]]

    @property
    def program(self) -> Program: ...
    def site(self, first: Step, end: Step) -> Site: ...
    def sibling(self, source: Source) -> Function: ...
    def turns_of(self, loop: Step) -> float: ...
    def seconds_per_turn(self, loop: Step) -> float: ...


class Scope(NamedTuple):
    variables: dict[str, Any]
    cells: dict[str, CellType]
    globals: dict[str, Any]


class Departure(NamedTuple):
    """How machine code has exited, with the variables of each frame."""

    site: Site
    variant: Variant
    exit: Exit
    scopes: list[Scope]
    error: BaseException | None
    result: Any  # if it was a surprise
    was_quick: bool


class Activation:
    survey: Any = None  # if it looks for regions

    def __init__(self, function: Function, block: Block, scope: Scope, account: Account | None) -> None:
        """With no account, everything is compiled."""
        self.function, self.block, self.scope, self.account = function, block, scope, account
        self.outcome: Outcome = None
        self.stops: Mapping[Step, str] = {}  # Python's own steps, after each of which machine code may go on
        self.may_enter = True
        self._start, self._broken_turns = CLOCK.now(), 0
        is_loop = isinstance(block.first, Loop) and block.end is block.first.end
        self.trial = Trial(account) if account and is_loop and account.loop is block.first else None

    def run(self, departure: Departure | None = None, depth: int = 0) -> Outcome:
        """From the start of its block; or, for an inlined helper, from where machine code has left it."""
        end, variables, trial = self.block.end, self.scope.variables, self.trial
        (running := self.function.mode.running.activations).append(self)
        try:
            step = self._resume(departure, depth) if departure else self.block.first
            is_repeated = False
            while step is not end:
                following = self.advance(step, is_repeated)
                for name in _dead_between(step, following):
                    variables.pop(name, None)
                step, is_repeated = following, following.number <= step.number
        except BaseException:
            for name in [name for name in variables if name.startswith(TEMPORARY)]:
                del variables[name]  # as Python empties its stack, which may close a generator
            raise
        finally:
            running.pop()
        if trial:
            trial.has_lost(is_over=True)
        return self.outcome

    def advance(self, step: Step, is_repeated: bool) -> Step:
        """Takes that step, or many from it on, and gives the one to go on from."""
        if isinstance(step, Loop) and self._is_better_plain(step, is_repeated):
            return self._in_python(step)
        if isinstance(step, Loop) or (self.may_enter and isinstance(step, Do | Next)):
            return self._natively(step)
        return self._in_python(step)

    def _is_better_plain(self, loop: Loop, is_repeated: bool) -> bool:
        """A loop that keeps leaving machine code goes on in Python, where its watch may put it on trial."""
        if self.trial and loop is self.block.first:
            return self.trial.has_lost()
        self._broken_turns += is_repeated
        lost = (self._broken_turns - FREE_TURNS) * SECONDS_PER_BROKEN_TURN
        return bool(self.account) and is_repeated and lost > TOLERATED * (CLOCK.now() - self._start)

    # Machine code

    def _natively(self, step: Step) -> Step:
        """Gives the step to go on from."""
        site, report = self.function.site(step, self.block.end), self.function.mode.report
        self.may_enter = False
        if (obstacle := self.function.mode.obstacle()) or not (found := site.find(self.scope, self.account)):
            self.stops = {step: obstacle} if obstacle else {}
            return self._without_code(step)
        variant, values = found
        self.stops = variant.unit.stops
        if not variant.machine_code:
            del found, values
            return self._without_code(step)
        trial = self.trial if step is self.block.first else None
        exit, memory = variant.run(
            values, trial.window if trial else LARGEST, self.function.mode.settings().threads
        )
        was_quick = (state := memory[0]).seconds() < QUICK
        site.note_run(variant, exit, state)
        if self.account:
            self.account.native_runs += 1
        if trial:
            trial.turns += state.ints[code.TURNS]
        if report:
            report.add_native(variant.unit, state)
        scopes = [self.scope]
        for frame, variables in zip(exit.frames[1:], exit.restore(state, self.scope.variables)[1:]):
            scopes.append(_scope_of_helper(values[frame.function], frame.program.source, variables))
        departure = Departure(site, variant, exit, scopes, state.error, state.unexpected, was_quick)
        variant.release(memory)
        del found, values, scopes
        return self._resume(departure, 0)

    def _without_code(self, step: Step) -> Step:
        """A slow turn of the loop on trial is stepped through, since a later part of it may be compiled."""
        if (trial := self.trial) and step is self.block.first and isinstance(step, Loop):
            trial.turns += 1
            if self.stops and trial.account.per_turn > LEAST_STEPPED:
                return step.body
            trial.has_lost(is_over=True)
        return self._in_python(step)

    def _resume(self, departure: Departure, depth: int) -> Step:
        """Takes the step at which this frame was left."""
        exit, source = departure.exit, self.function.source
        step, self.stops, self.may_enter = exit.frames[depth].step, departure.variant.unit.stops, False
        for name in _dead_between(None, step, tuple(self.scope.variables)):
            del self.scope.variables[name]
        if depth + 1 < len(exit.frames):
            program = exit.frames[depth + 1].program
            helper = Activation(
                self.function.sibling(program.source), program.body, departure.scopes[depth + 1], self.account
            )
            return self._completed(step, self._at(step, helper.run, departure, depth + 1)[0])
        if (error := departure.error) is not None:
            if _passes_through(error.__traceback__, source.code):
                raise error
            self._at(step, _throw, error)
        if exit.why is Why.SURPRISED:
            if exit.on_surprise and exit.on_surprise(departure.result):
                departure.site.drop(departure.variant)
            return self._completed(step, departure.result)
        if exit.why in (Why.DONE, Why.PAUSED):
            return step
        following = self._in_python(step)
        if exit.why in (Why.FAILED, Why.MISPREDICTED):
            self.may_enter |= self.account is None
        if exit.why is Why.FAILED and departure.was_quick:
            departure.site.note_failure(departure.variant, step)
        return following

    def _completed(self, step: Step, result: Any) -> Step:
        match step.node:
            case ast.Assign([ast.Name(name)]) | ast.AugAssign(ast.Name(name)):
                self.scope.variables[name] = result
        self.may_enter = self.account is None or step in self.stops
        return step.next

    # Python

    def _in_python(self, step: Step) -> Step:
        mode, source = self.function.mode, self.function.source
        reason = step.what if isinstance(step, Opaque) else self.stops.get(step, "")
        if reason not in ("", BY_ITSELF) and mode.is_strict:
            refuse(source.code, step.line, reason)
        self.may_enter |= step in self.stops or isinstance(step, Opaque)
        if not mode.report or isinstance(step, End | Jump):
            return self._take(step)
        start = CLOCK.now() - mode.report.seconds
        try:
            return self._take(step)
        finally:
            mode.report.add_python(source, step, reason, max(CLOCK.now() - mode.report.seconds - start, 0))

    def _take(self, step: Step) -> Step:
        variables = self.scope.variables
        if isinstance(step, Do | Opaque) or (isinstance(step, Loop) and self.account):
            if (outcome := self._snippet(step)) is None:
                return step.end if isinstance(step, Loop) else step.next
            if isinstance(outcome, tuple):
                return self._leave(outcome)
            assert isinstance(step, Opaque) and step.loop
            return self._jump(step.loop, outcome == BROKE)
        if isinstance(step, Branch):
            is_taken = self._snippet(step) == BROKE if isinstance(step, Next) else variables[step.test]
            return step.then if is_taken else step.otherwise
        if isinstance(step, Jump):
            return self._jump(step.loop, step.leaves)
        if isinstance(step, Return):
            return self._leave((variables.pop(step.result),))
        return step.body if isinstance(step, Loop) else step.next

    def _jump(self, loop: Loop, leaves: bool) -> Step:
        if loop.number < self.block.first.number:
            return self._leave(BROKE if leaves else CONTINUED)
        return loop.end if leaves else loop

    def _leave(self, outcome: Outcome) -> Step:
        self.outcome = outcome
        return self.block.end

    def _snippet(self, step: Step) -> Outcome:
        variables, cells, namespace = self.scope
        made = _snippet_code(self.function.source, step)
        closure = tuple([self.function.hooks if name == HOOKS else cells[name] for name in made.co_freevars])
        try:
            return FunctionType(made, namespace, None, None, closure)(variables)  # type: ignore[no-any-return]
        except NameError as error:
            if (instead := unbound_error(self.function.source, step, error)) is None:
                raise
        raise instead

    def _at(self, step: Step, function: Any, *arguments: Any) -> Any:
        """A call that tracebacks show at the step's line."""
        return FunctionType(caller_code(self.function.source, step), self.scope.globals)(
            function, arguments, {}
        )


class Trial:
    """A loop's compiled turns are timed in windows that double, for as long as they are the faster."""

    def __init__(self, account: Account) -> None:
        self.account, self.turns = account, 0
        self.window = max(1, int(WINDOW / max(account.per_turn, 1e-9)))
        self._start, self._runs = CLOCK.now(), account.native_runs

    def has_lost(self, is_over: bool = False) -> bool:
        account = self.account
        if not self.turns or (not is_over and self.turns < self.window and account.native_runs > self._runs):
            return False
        has_lost = account.has_lost(CLOCK.now() - self._start, self.turns, account.native_runs > self._runs)
        self.turns, self.window = 0, min(2 * self.window, LARGEST)
        self._start, self._runs = CLOCK.now(), account.native_runs
        return has_lost


@lru_cache(maxsize=1 << 16)
def _snippet_code(source: Source, step: Step) -> CodeType:
    with collector_paused() if isinstance(step, Loop) else nullcontext():
        return snippet_code(source, step)


@lru_cache(maxsize=1 << 16)
def _dead_between(step: Step | None, following: Step, held: tuple[str, ...] = ()) -> tuple[str, ...]:
    """The temporaries that Python would have let go of by then."""
    names = step.live | step.writes if step else held
    return tuple(name for name in names if name.startswith(TEMPORARY) and name not in following.live)


def scope_of(variables: dict[str, Any], closure: FunctionType) -> Scope:
    cells = dict(zip(closure.__code__.co_freevars, closure.__closure__ or ()))
    return Scope(variables, cells, closure.__globals__)


def _scope_of_helper(helper: FunctionType, source: Source, variables: dict[str, Any]) -> Scope:
    scope = scope_of(variables, helper)
    for name in source.cells - scope.cells.keys():
        scope.cells[name] = CellType(variables.pop(name)) if name in variables else CellType()
    return scope


def _throw(error: BaseException) -> None:
    raise error


def _passes_through(trace: TracebackType | None, function: CodeType) -> bool:
    while trace and trace.tb_frame.f_code.co_filename != function.co_filename:
        trace = trace.tb_next
    return trace is not None


def without_our_frames(trace: TracebackType | None) -> TracebackType | None:
    kept = []
    while trace:
        if not trace.tb_frame.f_code.co_filename.startswith(ENGINE_FOLDERS):
            kept.append(trace)
        trace = trace.tb_next
    for entry in reversed(kept):
        entry.tb_next, trace = trace, entry
    return trace
