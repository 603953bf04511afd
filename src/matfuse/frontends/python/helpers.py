"""Which of the functions that fused code calls are compiled with it."""

from __future__ import annotations

import inspect
import os
import sys
import sysconfig
from functools import cache
from operator import attrgetter
from types import FunctionType
from typing import Any

from matfuse.frontends.python.snippets import HOOKS

OWN_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
KNOWN = ("numpy", "scipy")  # whose functions have definitions, or are called from machine code
_fused_files: set[str] = set()


class Transparent:
    """A call of it is a call of its `func`, with no frame between."""

    func: Any
    __call__ = property(attrgetter("func"))


def note_fused(function: FunctionType) -> None:
    """Its file is the user's own, even if it is installed."""
    _fused_files.add(function.__code__.co_filename)


def is_helper(function: Any) -> bool:
    """Whether it is the user's own Python function. A library's is called as it is."""
    if type(function) is not FunctionType:
        return issubclass(type(function), Transparent)
    filename = function.__code__.co_filename
    return not filename.startswith(_library_folders()) or (
        filename in _fused_files and _package(function) not in KNOWN
    )


def is_users_module(name: str | None) -> bool:
    filename = getattr(sys.modules.get(name or ""), "__file__", None)
    return name == "__main__" or (isinstance(filename, str) and not filename.startswith(_library_folders()))


def plain(function: FunctionType) -> FunctionType:
    """The function that this is the twin of, or else itself."""
    if HOOKS not in function.__code__.co_freevars or not function.__closure__:
        return function
    hooks = function.__closure__[function.__code__.co_freevars.index(HOOKS)].cell_contents
    found: FunctionType = hooks.plain
    return found


def bound(
    function: FunctionType, arguments: Any, named: dict[str, Any], default: Any
) -> dict[str, Any] | None:
    """Each parameter's value, or None if the call would fail. `default(attribute, key)` gives a default."""
    code = function.__code__
    positional = code.co_varnames[: code.co_argcount]
    keywords = code.co_varnames[code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount]
    others = iter(code.co_varnames[code.co_argcount + code.co_kwonlyargcount :])
    values, rest = dict(zip(positional, arguments)), tuple(arguments[len(positional) :])
    extra = {name: value for name, value in named.items() if name not in keywords}
    if any(name in values for name in named if name in keywords):
        return None
    values |= {name: value for name, value in named.items() if name in keywords}
    for flag, surplus in ((inspect.CO_VARARGS, rest), (inspect.CO_VARKEYWORDS, extra)):
        if code.co_flags & flag:
            values[next(others)] = surplus
        elif surplus:
            return None
    for position, name in enumerate(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]):
        if name in values:
            continue
        if position >= len(positional) and name in (function.__kwdefaults__ or ()):
            values[name] = default("__kwdefaults__", name)
        elif 0 < len(positional) - position <= len(function.__defaults__ or ()):
            values[name] = default("__defaults__", position - len(positional))
        else:
            return None
    return values


def default_in(defaults: Any, key: Any) -> Any:
    """One of a function's `__defaults__` or `__kwdefaults__`, or a new object if it has been taken away."""
    try:
        return defaults[key]
    except (LookupError, TypeError):
        return object()


def _package(function: FunctionType) -> str:
    return str(function.__globals__.get("__name__")).partition(".")[0]


@cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    return *[folder + os.sep for folder in (*folders, OWN_FOLDER)], "<frozen "
