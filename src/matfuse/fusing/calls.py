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
from matfuse.fusing.activation import without_our_frames
from matfuse.fusing.payback import CLOCK, FIRST_LOOK, Account
from matfuse.fusing.variants import Variant

SHORT_CALL, UNTIMED = 1e-4, 63  # seconds; and how many calls are not timed after one so short
LEAST_LOOKED_AT = 100  # cells and counts in the arguments of a first call
MOST_OPTIMISM = 8
SLOW_START = 0.03  # seconds
LEAST_NOTED = 0.02  # seconds in all
LONG_CALL = 1e-3  # a shorter one has no helper that is worth a twin


class Engine(Protocol):
    calls: int

    @property
    def program(self) -> Program: ...
    def helper(self, function: Any) -> Any: ...
    def variant_for(
        self, block: Block, variables: dict[str, Any], closure: FunctionType, account: Account
    ) -> Variant | None: ...

    def may_take_over(self, most_open: int) -> bool: ...

    def variables_in(self, frame: dict[str, Any]) -> dict[str, Any]: ...
    def run(
        self, block: Block, variables: dict[str, Any], closure: FunctionType, account: Account | None
    ) -> Outcome: ...


class Call:
    """The twin's instructions for one call. If it is neither traced nor compiled, it is timed."""

    __slots__ = ("account", "engine", "helper", "is_compiled", "is_new", "is_traced", "patience", "start")

    def __init__(self, engine: Engine, account: Calls | None, is_compiled: bool) -> None:
        self.engine, self.account, self.is_compiled, self.is_traced = engine, account, is_compiled, False
        self.helper = engine.helper if account and not 0 < account.per_turn < LONG_CALL else _itself
        self.is_new = bool(account and not account.compiled)
        self.patience = SLOW_START
        self.start = CLOCK.now()

    def end(self) -> None:
        assert self.account
        self.account.add(CLOCK.now() - self.start)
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
        return self.engine.may_take_over(0)

    def has_code(self, frame: dict[str, Any], closure: FunctionType, statement: int = 0) -> bool:
        """Whether to take the call over. Stepping through it is slow, unless machine code comes of it."""
        engine, account = self.engine, self.account
        assert account
        variant = engine.variant_for(
            engine.program.rests[statement], engine.variables_in(frame), closure, account
        )
        has_code = bool(variant and (variant.machine_code or (account.timed and variant.unit.stops)))
        if account.timed and not has_code:
            account.postpone(has_run_natively=False)
        return has_code

    def run(self, frame: dict[str, Any], closure: FunctionType, statement: int = 0) -> Any:
        engine, account, start = self.engine, self.account, CLOCK.now()
        runs = account.native_runs if account else 0
        try:
            outcome = engine.run(
                engine.program.rests[statement], engine.variables_in(frame), closure, account
            )
        except BaseException as error:
            error.__traceback__ = without_our_frames(error.__traceback__)
            raise
        engine.calls += 1
        if account and statement:  # `end` is to count what the plain call would have taken
            self.start -= max(account.foreseen - (CLOCK.now() - start), 0)
        elif account:
            account.add_compiled(CLOCK.now() - start, account.native_runs > runs)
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
