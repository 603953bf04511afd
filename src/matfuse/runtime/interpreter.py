"""What the runners of statements need from the `Runtime` that made them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Protocol

from matfuse.backends.reference.variables import Runner
from matfuse.compiler.blocks import LoopScope
from matfuse.compiler.context import Context
from matfuse.compiler.observer import Observer
from matfuse.compiler.payback import Ledger
from matfuse.compiler.workers import Workers
from matfuse.ir import Body, Program
from matfuse.support.settings import Settings


class Interpreter(Protocol):
    program: Program
    context: Context
    settings: Settings
    observer: Observer
    ledger: Ledger
    workers: Workers

    def compile_body(self, body: Body, loop: LoopScope | None = None) -> Runner: ...

    def compile_routine(self, body: Body, results: Iterable[str]) -> Runner: ...

    def for_workers(self) -> Callable[..., Interpreter]:
        """A picklable maker of interpreters with the same functions: `Runtime`, given its program."""
