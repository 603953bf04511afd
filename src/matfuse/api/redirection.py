"""Tracing through `scipy.linalg`, whose functions ask no operand what they should do.

If one of them has refused a traced array, the function is traced again as a copy made from its source. In the
copy, `f(x)` reads `redirected(f)(x)`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

from matfuse.api.array import Array, call_definition
from matfuse.api.places import failed_frame
from matfuse.api.trees import leaves_of
from matfuse.frontends.python import helpers
from matfuse.frontends.python.snippets import REDIRECT, function_like, redirected_code
from matfuse.frontends.python.source import NoSource, source_of


def would_help(error: Exception) -> bool:
    """The wrapper that lets a solve take stacks is in `scipy._lib`."""
    frame = failed_frame(error)
    return bool(frame and frame.f_globals.get("__name__", "").startswith(("scipy.linalg", "scipy._lib")))


def redirected(function: Any) -> Any:
    """A definition in place of SciPy's function, and a copy in place of the user's."""
    from matfuse.frontends.numpy.definitions.solvers import DEFINITIONS

    if isinstance(function, helpers.Transparent):
        return redirected(function.func)
    if type(function) is partial:
        return partial(redirected(function.func), *function.args, **function.keywords)
    if type(function) is MethodType:
        return MethodType(redirected(function.__func__), function.__self__)
    if type(function) is not FunctionType:
        method = inspect.getattr_static(type(function), "__call__", None)
        is_own = type(method) is FunctionType and helpers.is_helper(method)
        return MethodType(redirected(method), function) if is_own else function
    if function in DEFINITIONS:
        return partial(_solve, function, DEFINITIONS[function])
    if not helpers.is_helper(function):
        return function
    plain = helpers.plain(function)
    try:
        return function_like(plain, redirected_code(source_of(plain.__code__)), {REDIRECT: _CELL})
    except NoSource:
        return plain


_CELL = CellType(redirected)


def _solve(function: Any, definition: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    if not any(isinstance(leaf, Array) for leaf in leaves_of((arguments, named))):
        return function(*arguments, **named)
    given = inspect.signature(function).bind(*arguments, **named).arguments
    # A plan may read an operand again, so none is overwritten.
    return call_definition(definition, {k: v for k, v in given.items() if not k.startswith("overwrite")})
