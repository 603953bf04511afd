"""Tracing through functions that ask no operand what they should do, such as those of `scipy.linalg`.

If one of them has refused a traced array, the function is traced again as a copy made from its source. In the
copy, `f(x)` reads `redirected(substitute_for, f)(x)`.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from types import CellType, FunctionType, MethodType
from typing import Any

from matfuse.api.array import Array, call_definition
from matfuse.api.places import failed_frame
from matfuse.api.trees import leaves_of
from matfuse.frontends.python import helpers
from matfuse.frontends.python.snippets import REDIRECT, function_like, redirected_code
from matfuse.frontends.python.source import NoSource, source_of

Substitutes = Callable[[Any], Callable[..., Any] | None]

_code_of = lru_cache(maxsize=256)(lambda code, _: redirected_code(source_of(code)))


def redirected(substitute_for: Substitutes, function: Any) -> Any:
    """A substitute in place of a library's function, and a copy in place of the user's."""
    again = partial(redirected, substitute_for)
    if isinstance(function, helpers.Transparent):
        return again(function.func)
    if type(function) is partial:
        return partial(again(function.func), *function.args, **function.keywords)
    if substitute := substitute_for(function):
        return substitute
    if type(function) is MethodType:
        return MethodType(again(function.__func__), function.__self__)
    if type(function) is not FunctionType:
        method = inspect.getattr_static(type(function), "__call__", None)
        is_own = type(method) is FunctionType and helpers.is_helper(method)
        return MethodType(again(method), function) if is_own else function
    if not helpers.is_helper(function):
        return function
    plain = helpers.plain(function)
    try:
        code = _code_of(plain.__code__, plain.__code__.co_filename)  # equal code may come from two files
    except NoSource:
        return plain
    return function_like(plain, code, {REDIRECT: CellType(again)})


def is_from_a_solver(error: Exception) -> bool:
    """The wrapper that lets a solve take stacks is in `scipy._lib`."""
    frame = failed_frame(error)
    return bool(frame and frame.f_globals.get("__name__", "").startswith(("scipy.linalg", "scipy._lib")))


def solver_for(function: Any) -> Callable[..., Any] | None:
    if type(function) is not FunctionType or "scipy.linalg" not in sys.modules:
        return None
    from matfuse.frontends.numpy.definitions.solvers import DEFINITIONS

    return partial(_solve, function, DEFINITIONS[function]) if function in DEFINITIONS else None


def _solve(function: Any, definition: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    if not any(isinstance(leaf, Array) for leaf in leaves_of((arguments, named))):
        return function(*arguments, **named)
    given = inspect.signature(function).bind(*arguments, **named).arguments
    # A plan may read an operand again, so none is overwritten.
    return call_definition(definition, {k: v for k, v in given.items() if not k.startswith("overwrite")})
