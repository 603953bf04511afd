"""What all the blocks of one program are compiled with."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from matfuse.compiler.observer import Observer
from matfuse.compiler.payback import Ledger
from matfuse.plan import Step
from matfuse.support.errors import Span
from matfuse.support.settings import Settings

# Wraps the function that runs a step here, in one that may send the step to workers instead.
Offload: TypeAlias = Callable[[Step, Span | None, Callable[..., Any]], Callable[..., Any]]


class Context(NamedTuple):
    settings: Settings
    observer: Observer
    ledger: Ledger
    offload: Offload | None = None  # None where every step must run in this process, as on a worker
    encodes: bool = False  # whether variables may hold encoded matrices, and steps may reuse earlier results
