"""Finding the user's own line."""

from __future__ import annotations

import linecache
import sys
import warnings
from bisect import bisect
from contextlib import AbstractContextManager
from dis import Instruction, get_instructions
from functools import lru_cache, partial
from itertools import takewhile
from operator import attrgetter
from traceback import walk_tb
from types import CodeType, FrameType
from typing import Literal

from matfuse.api.trees import Same
from matfuse.support import output
from matfuse.support.errors import Error, Source, Span

NOT_THE_USERS = frozenset({"matfuse", "numpy", "scipy"})
REGISTRY = "__warningregistry__"  # where `warnings` remembers what a module has shown


def here() -> Span:
    """The expression that the user's code is evaluating."""
    frame = users_frame()
    return _spans(Same(frame.f_code))[frame.f_lasti // 2]


def activity() -> Literal["calling", "operator", "reading an item", "writing an item", "other"]:
    """What the user's code is doing. NumPy does not say why it wants a value, or has an `out` argument."""
    frame = users_frame()
    instructions = _instructions(frame.f_code)
    instruction = instructions[bisect(instructions, frame.f_lasti, key=attrgetter("offset")) - 1]
    if instruction.opname in ("BINARY_SUBSCR", "BINARY_SLICE") or instruction.argrepr == "[]":
        return "reading an item"
    if instruction.opname in ("STORE_SUBSCR", "STORE_SLICE"):
        return "writing an item"
    if "CALL" in instruction.opname:
        return "calling"
    return "operator" if instruction.opname in ("BINARY_OP", "COMPARE_OP") else "other"


def next_store(frame: FrameType) -> int | None:
    """The offset of the instruction that ends the assignment under way."""
    later = (step for step in _instructions(frame.f_code) if step.offset > frame.f_lasti)
    return next((step.offset for step in later if step.opname.startswith("STORE")), None)


def library_function() -> str | None:
    """The NumPy or SciPy function, if it is written in Python, that the user's code has called."""
    frame, users = sys._getframe(1), users_frame()
    while frame.f_back and frame.f_back is not users:
        frame = frame.f_back
    return _public_name(frame)


def failed_library_function(error: BaseException) -> str | None:
    """The one that an exception came out of."""
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    inside = list(takewhile(lambda frame: not is_the_users(frame), reversed(frames)))
    return _public_name(inside[-1]) if inside else None


def _public_name(frame: FrameType) -> str | None:
    package = frame.f_globals.get("__name__", "").partition("._")[0]
    name = frame.f_code.co_name
    if name == "__init__":
        name = type(frame.f_locals.get("self")).__name__
    is_public = package.startswith(("numpy", "scipy")) and not name.startswith(("_", "wrapper"))
    return f"{package}.{name}" if is_public else None


class blaming_the_user:
    """Places the errors that have no place yet."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Error):
            error.at(here())


def warn(message: str, frame: FrameType | None = None) -> None:
    """Warn at the user's line: in `frame`, which may be another thread's, or else on this thread."""
    frame = frame or users_frame()
    module, registry = frame.f_globals.get("__name__", ""), frame.f_globals.setdefault(REGISTRY, {})
    warnings.warn_explicit(message, UserWarning, frame.f_code.co_filename, frame.f_lineno, module, registry)


def warning_the_user() -> AbstractContextManager[None]:
    """Inside it, what DML and the file readers warn of goes through `warnings`."""
    return output.sent_to(output.Console(output.current(), partial(warn, frame=users_frame())))


def users_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and not is_the_users(frame):
        frame = frame.f_back
    return frame


def is_the_users(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] not in NOT_THE_USERS


@lru_cache(maxsize=64)
def _instructions(code: CodeType) -> list[Instruction]:
    return list(get_instructions(code))


@lru_cache(maxsize=256)
def _spans(key: Same) -> list[Span]:
    """The span of each instruction of some code."""
    code: CodeType = key.value
    source = Source(code.co_filename, "".join(linecache.getlines(code.co_filename)))
    return [
        Span(
            source,
            line or code.co_firstlineno,
            (start or 0) + 1,
            end - (start or 0) if end and line == last else 0,
        )
        for line, last, start, end in code.co_positions()
    ]
