"""Finding the user's own line."""

from __future__ import annotations

import ast
import linecache
import sys
import warnings
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from itertools import islice, takewhile
from traceback import walk_tb
from types import CodeType, FrameType
from typing import Literal

from matfuse.api.trees import Same
from matfuse.frontends.python.source import file_tree
from matfuse.support import output
from matfuse.support.errors import Error, Source, Span

NOT_THE_USERS = frozenset({"matfuse", "numpy", "scipy"})
REGISTRY = "__warningregistry__"  # where `warnings` remembers what a module has shown

Activity = Literal["calling", "operator", "reading an item", "writing an item", "other"]
Position = tuple[int | None, int | None, int | None, int | None]  # the first and last lines, and then columns


def here() -> Span:
    """The expression that the user's code is evaluating."""
    frame = users_frame()
    return _spans(Same(frame.f_code))[frame.f_lasti // 2]


def activity() -> Activity | None:
    """What the user's code is doing, or None if it has no source. NumPy does not say why it wants a value."""
    frame = users_frame()
    match _operations(Same(frame.f_code)).get(_position(frame)):
        case None:
            return "other" if _operations(Same(frame.f_code)) else None
        case ast.Subscript(ctx=context):
            return "reading an item" if isinstance(context, ast.Load) else "writing an item"
        case ast.Call():
            return "calling"
    return "operator"


def statement_start(frame: FrameType) -> tuple[int | None, ...]:
    """In `a += b`, both the addition and the assignment have the line and the column of `a`."""
    line, _, column, _ = _position(frame)
    return id(frame), line, column


def is_in_an_operator_method() -> bool:
    """Whether what the user's code has called is one such as `__matmul__`."""
    return _called_frame().f_code.co_name.endswith("__")


def is_guarded(caller: str) -> bool:
    """Whether a handler in the user's code would see an error, before it reaches the module `caller`."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__") != caller:
        if is_the_users(frame) and frame.f_code.co_exceptiontable:
            lines = _guarded_lines(Same(frame.f_code))
            if lines is None or frame.f_lineno in lines:
                return True
        frame = frame.f_back
    return False


@lru_cache(maxsize=64)
def _guarded_lines(key: Same) -> set[int] | None:
    """Those of some code inside a `try` with a handler, or a `suppress`. None if it has no source."""
    tree, own = file_tree(key.value), {line for _, _, line in key.value.co_lines()}
    bodies = [
        node.body
        for node in ast.walk(tree)
        if (isinstance(node, ast.Try) and node.handlers)
        or (isinstance(node, ast.With) and "suppress" in ast.unparse(node.items[0]))
        if node.lineno in own
    ]
    lines = {line for body in bodies for line in range(body[0].lineno, (body[-1].end_lineno or 0) + 1)}
    return lines if tree.body else None


def library_function() -> str | None:
    """The NumPy or SciPy function, if it is written in Python, that the user's code has called."""
    return _public_name(_called_frame())


def _called_frame() -> FrameType:
    frame, users = sys._getframe(1), users_frame()
    while frame.f_back and frame.f_back is not users:
        frame = frame.f_back
    return frame


def failed_library_function(error: BaseException) -> str | None:
    """The one that an exception came out of."""
    return _public_name(frame) if (frame := failed_frame(error)) else None


def failed_frame(error: BaseException) -> FrameType | None:
    """That of the call, in the user's code, that an exception came out of."""
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    inside = list(takewhile(lambda frame: not is_the_users(frame), reversed(frames)))
    return inside[-1] if inside else None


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


def _position(frame: FrameType) -> Position:
    return next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))


@lru_cache(maxsize=64)
def _operations(key: Same) -> dict[Position, ast.AST]:
    """The calls, operators and subscripts in the source of some code, by their positions."""
    code: CodeType = key.value
    known = set(code.co_positions())
    return {position: node for position, node in _operations_in(file_tree(code)) if position in known}


@lru_cache(maxsize=16)
def _operations_in(tree: ast.Module) -> list[tuple[Position, ast.AST]]:
    kinds = ast.Call, ast.Subscript, ast.BinOp, ast.Compare, ast.AugAssign
    nodes = [node for node in ast.walk(tree) if isinstance(node, kinds)]
    return [((node.lineno, node.end_lineno, node.col_offset, node.end_col_offset), node) for node in nodes]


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
