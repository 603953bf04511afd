"""What a twin is told at the start of a call, and the account of its calls."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any, Protocol

from matfuse.frontends.python.lowering import Program
from matfuse.frontends.python.snippets import Outcome
from matfuse.frontends.python.source import Source
from matfuse.frontends.python.steps import Block, Step
from matfuse.fusing import notes
from matfuse.fusing.activation import Scope, scope_of, without_our_frames
from matfuse.fusing.algebra.foresight import sure_seconds
from matfuse.fusing.algebra.survey import Survey
from matfuse.fusing.mode import Mode
from matfuse.fusing.payback import CLOCK, FIRST_LOOK, MOST_OPTIMISM, Account
from matfuse.fusing.variants import Variant

SHORT_CALL, UNTIMED = 1e-4, 63  # seconds; and how many calls are not timed after one so short
LEAST_LOOKED_AT = 100  # cells and counts in the arguments of a first call
MOST_GAIN = 20  # of machine code over NumPy, on large arrays
SLOW_START = 0.03  # seconds
LEAST_NOTED = 0.02  # seconds in all
LONG_CALL = 1e-3  # a shorter one has no helper that is worth a twin


class Engine(Protocol):
    calls: int
    mode: Mode

    @property
    def program(self) -> Program: ...
    def helper(self, function: Any) -> Any: ...
    def variant_for(
        self, block: Block, variables: dict[str, Any], closure: FunctionType, account: Account
    ) -> Variant | None: ...

    def is_worth_searching(self, survey: Survey, block: Block, scope: Scope) -> bool: ...
    def may_take_over(self, most_open: int) -> bool: ...

    def variables_in(self, frame: dict[str, Any]) -> dict[str, Any]: ...
    def run(
        self,
        block: Block,
        variables: dict[str, Any],
        closure: FunctionType,
        account: Account | None,
        survey: Survey | None,
    ) -> Outcome: ...


class Call:
    """The twin's instructions for one call. If it is neither traced nor compiled, it is timed."""

    __slots__ = (
        *("account", "engine", "helper", "is_compiled", "is_new", "is_searched", "is_traced", "patience"),
        *("start", "survey", "wants_code"),
    )

    def __init__(
        self, engine: Engine, account: Calls | None, wants_code: bool, survey: Survey, is_searched: bool
    ) -> None:
        """One that `is_searched` looks for regions of matrix algebra, in place of machine code."""
        self.engine, self.account, self.survey, self.is_traced = engine, account, survey, False
        self.wants_code, self.is_searched = wants_code, is_searched
        self.is_compiled = wants_code or is_searched
        self.helper = engine.helper if account and not 0 < account.per_turn < LONG_CALL else _itself
        self.is_new = not survey.is_fruitful if is_searched else bool(account and not account.compiled)
        self.patience = SLOW_START
        self.start = CLOCK.now()

    def end(self) -> None:
        assert self.account
        self.account.add(seconds := CLOCK.now() - self.start)
        if not self.is_searched:
            self.survey.add_rival(seconds)
        self.engine.calls += 1

    def has_been_slow(self) -> bool:
        """Whether a first call has now taken long enough to afford another look at the rest of it."""
        if (
            (account := self.account) is None
            or account.per_turn
            or (seconds := CLOCK.now() - self.start) < self.patience
        ):
            return False
        account.recent, self.patience = seconds, 2 * seconds
        self.wants_code, self.is_searched = True, self.survey.repays(seconds)
        return self.engine.may_take_over(0)

    def has_code(self, frame: dict[str, Any], closure: FunctionType, statement: int = 0) -> bool:
        """Whether to take the call over. Stepping through it is slow, unless machine code comes of it."""
        engine, account = self.engine, self.account
        block, variables = engine.program.rests[statement], engine.variables_in(frame)
        has_code = account is None
        if account and self.wants_code:
            variant = engine.variant_for(block, variables, closure, account)
            has_code = bool(variant and (variant.machine_code or (account.timed and variant.unit.stops)))
            if account.timed and not has_code:
                account.postpone(has_run_natively=False)
        scope, survey = scope_of(variables, closure), self.survey
        if account and not (account.timed or account.compiled):
            survey.least_rival = sure_seconds(block.first, scope)
            self.is_searched |= survey.repays(survey.least_rival)
        elif account and has_code and not account.compiled:
            survey.least_rival = survey.rival / MOST_GAIN
        self.is_searched = self.is_searched and engine.is_worth_searching(survey, block, scope)
        return has_code or self.is_searched

    def run(self, frame: dict[str, Any], closure: FunctionType, statement: int = 0) -> Any:
        engine, account, start = self.engine, self.account, CLOCK.now()
        runs, running, stopped = account.native_runs if account else 0, engine.mode.running, CLOCK.stopped
        regions, gain = running.regions, running.gain
        survey = self.survey if self.is_searched else None
        try:
            outcome = engine.run(
                engine.program.rests[statement], engine.variables_in(frame), closure, account, survey
            )
        except BaseException as error:
            error.__traceback__ = without_our_frames(error.__traceback__)
            raise
        engine.calls += 1
        seconds = CLOCK.now() - start
        if survey:
            planned, gain = CLOCK.stopped - stopped, running.gain - gain
            survey.add_stepped(seconds + planned, running.regions > regions, gain, is_eager=account is None)
            if account and not (statement or account.compiled or survey.is_fruitful):
                account.add(seconds)  # it was as good as a plain call
        elif account and statement:  # `end` is to count what the plain call would have taken
            self.start -= max(account.foreseen - seconds, 0)
        else:
            self.survey.add_rival(seconds)
            if account:
                account.add_compiled(seconds, account.native_runs > runs)
        assert isinstance(outcome, tuple)
        return outcome[0]


class Plain:
    """The instruction to call the user's own function."""

    is_traced = True


class Calls(Account):
    """The calls of a function with arguments of about one size."""

    def __init__(self, turns_of: Callable[[Step], float], source: Source, size: int) -> None:
        super().__init__(turns_of)
        self.timed = self.untimed = 0  # how many have been timed; and how many of the next will not be
        self._source, self._size, self.compiled = source, size, 0
        self._is_in_doubt = False
        self._noted, self._promised = LEAST_NOTED, 0.0
        if note := notes.recalled(source, size):
            self.is_cached, self._promised = note.was_compiled, note.total
            self.per_turn = self.ahead = note.plain
            self.patience = 8 * note.total if note.has_lost else FIRST_LOOK * (not note.was_compiled)

    def wants_code(self, size: int) -> bool:
        """A first call is looked at before it runs. If the result is in doubt, a plain one is timed."""
        if self._is_in_doubt:
            return False
        return self.is_due() if self.per_turn else size >= LEAST_LOOKED_AT and not self.timed

    def add(self, seconds: float) -> None:
        self.timed, self._is_in_doubt = self.timed + 1, False
        # A first call is often slow, and any other may be interrupted.
        self.per_turn = (
            seconds if self.timed <= 2 else 0.75 * self.per_turn + 0.25 * min(seconds, 2 * self.per_turn)
        )
        self.untimed = UNTIMED if seconds < SHORT_CALL and self.timed > 1 else 0
        self.earlier += seconds + self.untimed * self.per_turn
        # A function that has been called again and again is likely to be called many times more.
        optimism = min(2 * self.timed**2, MOST_OPTIMISM)
        self.ahead = max((optimism - 1) * self.earlier, self._promised - self.earlier)
        self._note(self.earlier)

    def add_compiled(self, seconds: float, has_run_natively: bool) -> None:
        self.compiled += 1
        has_lost = bool(self.timed) and self.has_lost(seconds, 1, has_run_natively)
        # Fresh pages slow a first call. If later ones are not clearly faster either, a plain one is timed.
        self._is_in_doubt = (
            not self.timed and self.compiled > 1 and seconds > (self.per_turn or self.foreseen)
        )
        total = self.earlier + self.compiled * (self.per_turn or self.foreseen)
        self._note(total, has_lost and has_run_natively, is_news=self.compiled == 1)

    def _note(self, total: float, has_lost: bool = False, is_news: bool = False) -> None:
        """Each time that the total has doubled."""
        if total >= self._noted or has_lost or is_news:
            self._noted, was_compiled = 2 * total, self.is_cached or self.native_runs > 0
            notes.keep(
                self._source,
                self._size,
                notes.Note(self.per_turn or self.foreseen, total, was_compiled, has_lost),
            )


def _itself(value: Any) -> Any:
    return value
