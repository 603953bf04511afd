"""What a twin is told at the start of a call, and the account of its calls."""

from __future__ import annotations

from types import FunctionType
from typing import Any, Protocol

from matfuse.frontends.python.lowering import Program
from matfuse.frontends.python.snippets import Outcome
from matfuse.frontends.python.steps import Block
from matfuse.fusing.activation import without_our_frames
from matfuse.fusing.payback import CLOCK, Account

SHORT_CALL, UNTIMED = 1e-4, 63  # seconds; and how many calls are not timed after one so short
LONG_CALL = 1e-3  # a shorter one has no helper that is worth a twin


class Engine(Protocol):
    calls: int

    @property
    def program(self) -> Program: ...
    def helper(self, function: Any) -> Any: ...
    def variables_in(self, frame: dict[str, Any]) -> dict[str, Any]: ...
    def run(
        self, block: Block, variables: dict[str, Any], closure: FunctionType, account: Account | None
    ) -> Outcome: ...


class Call:
    """The twin's instructions for one call. If it is neither traced nor compiled, it is timed."""

    __slots__ = ("account", "engine", "helper", "is_compiled", "is_traced", "start")

    def __init__(self, engine: Engine, account: Calls | None, is_compiled: bool) -> None:
        self.engine, self.account, self.is_compiled, self.is_traced = engine, account, is_compiled, False
        self.helper = engine.helper if account and not 0 < account.per_turn < LONG_CALL else _itself
        self.start = CLOCK.now()

    def end(self) -> None:
        assert self.account
        self.account.add(CLOCK.now() - self.start)
        self.engine.calls += 1

    def run(self, frame: dict[str, Any], closure: FunctionType) -> Any:
        engine, account = self.engine, self.account
        runs = account.native_runs if account else 0
        try:
            outcome = engine.run(engine.program.body, engine.variables_in(frame), closure, account)
        except BaseException as error:
            error.__traceback__ = without_our_frames(error.__traceback__)
            raise
        engine.calls += 1
        if account:
            account.has_lost(CLOCK.now() - self.start, 1, account.native_runs > runs)
        assert isinstance(outcome, tuple)
        return outcome[0]


class Plain:
    """The instruction to call the user's own function."""

    is_traced = True


class Calls(Account):
    """The calls of a function with arguments of about one size."""

    untimed = 0  # how many of the next are not timed
    timed = 0

    def add(self, seconds: float) -> None:
        self.timed += 1
        # A first call is often slow, and any other may be interrupted.
        self.per_turn = (
            seconds if self.timed <= 2 else 0.75 * self.per_turn + 0.25 * min(seconds, 2 * self.per_turn)
        )
        self.untimed = UNTIMED if seconds < SHORT_CALL and self.timed > 1 else 0
        self.earlier += seconds + self.untimed * self.per_turn


def _itself(value: Any) -> Any:
    return value
