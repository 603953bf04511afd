"""What differs between a function under `fuse`, one under `fuse(strict=True)` and a run for `explain`."""

from __future__ import annotations

import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NoReturn

import numpy as np

from matfuse.compiler.payback import Ledger
from matfuse.compiler.python.context import Hints
from matfuse.frontends.python.source import lines_of
from matfuse.fusing.report import Report
from matfuse.support.errors import Source, Span
from matfuse.support.settings import Settings
from matfuse.support.version import VERSION
from matfuse.support.warning_filters import loud_action


class CompilerFault(RuntimeWarning):
    """A mistake of ours, after which the plain code runs."""


class Running(threading.local):
    def __init__(self) -> None:
        self.activations: list[Any] = []
        self.regions = 0  # how many that pay have been met
        self.gain = 0.0  # the seconds that their plans promise, less those for planning and for spoilt runs


@dataclass(eq=False)
class Mode:
    settings: Callable[[], Settings]
    is_strict: bool = False
    report: Report | None = None
    hints: Hints = field(default_factory=Hints)
    ledger: Ledger = field(default_factory=Ledger)
    running: Running = field(default_factory=Running)
    warned: set[CodeType] = field(default_factory=set)

    def level(self) -> int:
        """As `configure` has it: 0 is plain Python, 2 compiles what pays, and 3 everything."""
        level = self.settings().level
        return 3 if level and (self.is_strict or self.report) else level

    def obstacle(self) -> str:
        """Machine code reports no floating-point errors, so it may not run while somebody asks for them."""
        if (actions := set(np.geterr().values())) - {"warn", "ignore"}:
            return "`np.errstate` asks to hear of floating-point errors"
        special: dict[str, str] = getattr(sys.modules.get("scipy.special"), "geterr", dict)()
        if any(action != "ignore" for kind, action in special.items() if kind != "memory"):
            return "`scipy.special.errstate` asks to hear of errors"
        heeds_filters = "warn" in actions and not (self.is_strict or self.report)
        return "a filter asks for NumPy's warnings" if heeds_filters and loud_action(RuntimeWarning) else ""

    def fault(self, code: CodeType, error: Exception) -> None:
        """With little stack or memory left, failing to compile is no fault."""
        if isinstance(error, RecursionError | MemoryError):
            return
        place = traceback.extract_tb(error.__traceback__)[-1]
        fault = CompilerFault(
            f"matfuse {VERSION} failed to compile `{code.co_qualname}`, which runs as plain Python instead. "
            "Please report this, with the function and these words: "
            f"{error!r} in {place.name}, line {place.lineno}"
        )
        fault.__cause__ = error
        if self.is_strict:
            raise fault
        if code not in self.warned:
            warnings.warn_explicit(fault, CompilerFault, code.co_filename, code.co_firstlineno)
            self.warned.add(code)


def refuse(code: CodeType, line: int, reason: str) -> NoReturn:
    from matfuse.frontends.numpy.errors import UnsupportedError

    span = Span(Source(code.co_filename, "".join(lines_of(code))), line)
    hint = "without `strict=True`, Python runs this and the rest is still compiled"
    raise UnsupportedError(f"this is left to Python, since {reason}", hint=hint, span=span)


if sys.version_info >= (3, 12):

    def is_traced() -> bool:
        """Whether a debugger, or a tool for coverage, follows this thread."""
        tool = sys.monitoring.get_tool
        return bool(sys.gettrace() or tool(sys.monitoring.DEBUGGER_ID) or tool(sys.monitoring.COVERAGE_ID))

else:
    is_traced = sys.gettrace
