"""`fuse`: a function that means what it meant, and runs as machine code where that is faster."""

from __future__ import annotations

import functools
import linecache
import os
import pickle
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any, TypeVar, overload

from matfuse.api import options
from matfuse.api.copies import copied
from matfuse.api.places import here
from matfuse.api.standins import Fused, copy_of, found_by_name
from matfuse.frontends.python import helpers
from matfuse.frontends.python.source import NoSource, names_a_method, source_of
from matfuse.fusing.engine import Engines, shared_engines
from matfuse.fusing.mode import Mode, refuse
from matfuse.fusing.report import Report
from matfuse.support.errors import ArgumentError, KindError
from matfuse.support.warning_filters import loud_action

T = TypeVar("T", bound=Callable[..., Any] | ModuleType)


@overload
def fuse(function: T, /, *, strict: bool = False) -> T: ...
@overload
def fuse(*, strict: bool = False) -> Callable[[T], T]: ...
def fuse(function: Any = ..., /, *, strict: bool = False) -> Any:
    """Speed up a function, a method or a lambda; or, in place, all those of a class or a module.

    It gives the same results, changes its arguments in the same way and raises the same errors. Only rounding
    may differ. It starts as plain Python, and moves to machine code once that pays.

    strict      compile at once, and raise `UnsupportedError` at a line that would be left to Python

    Its `explain(*arguments)` tells which lines are compiled, and its `__wrapped__` is the plain function.
    """
    if function is ...:
        return functools.partial(fuse, strict=strict)
    if isinstance(function, ModuleType | type):
        return _fuse_members(function, strict)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(fuse(function.__func__, strict=strict))
    if isinstance(function, MethodType):
        return fuse(function.__func__, strict=strict).__get__(function.__self__)
    if type(function) is functools.partial:
        return functools.partial(fuse(function.func, strict=strict), *function.args, **function.keywords)
    if not callable(function):
        message = f"`fuse` takes a function, a class or a module, not a `{type(function).__name__}`"
        raise KindError(message, hint="options are named, as in `@mf.fuse(strict=True)`", span=here())
    if isinstance(function, Fused):
        function = function.func
    if type(function) is not FunctionType:
        return _fuse_object(function, strict)
    twin = _twin(plain := helpers.plain(function), strict)
    # Only an object can bind `explain` to `self`, or be pickled while its name is still the plain function's.
    is_method = names_a_method(plain.__qualname__)
    needs_object = (is_method or found_by_name(plain) is plain) and not plain.__name__.endswith("__")
    return (
        Fused(twin, functools.partial(fuse, strict=strict))
        if needs_object and not _calls_itself(plain)
        else twin
    )


def _twin(plain: FunctionType, is_strict: bool) -> FunctionType:
    twin, engines = copy_of(plain), shared_engines(options.chosen, is_strict)
    if os.environ.get("MATFUSE_DISABLE", "0") in ("", "0"):
        linecache.lazycache(plain.__code__.co_filename, plain.__globals__)
        helpers.note_fused(plain)
        try:
            twin = engines.twin(plain)
            engines.prepare_helpers(plain)
        except NoSource as reason:
            if is_strict:
                refuse(plain.__code__, plain.__code__.co_firstlineno, str(reason))
        except Exception as error:
            engines.mode.fault(plain.__code__, error)
    functools.update_wrapper(twin, plain)
    vars(twin)["explain"] = functools.partial(explain, plain)
    return twin


def _calls_itself(plain: FunctionType) -> bool:
    """Python's calls of a true function are faster than those of an object, and need no stack of C's."""
    try:
        return source_of(plain.__code__).calls_itself
    except NoSource:
        return False


def _fuse_members(owner: Any, is_strict: bool) -> Any:
    """Those that were defined in it, under each of the names that they have there."""
    module, twins = owner.__name__ if isinstance(owner, ModuleType) else owner.__module__, dict[Any, Any]()
    for name, member in list(vars(owner).items()):
        function = member.__func__ if isinstance(member, staticmethod | classmethod) else member
        if getattr(function, "__module__", None) != module:
            continue
        if isinstance(member, type) and member.__qualname__.startswith(
            f"{getattr(owner, '__qualname__', '')}.".lstrip(".")
        ):
            _fuse_members(member, is_strict)
        elif type(function) is FunctionType:
            if function not in twins:
                twins[function] = fuse(function, strict=is_strict)
            setattr(owner, name, twins[function] if member is function else type(member)(twins[function]))
    return owner


def _fuse_object(function: Any, is_strict: bool) -> Any:
    """An object is fused by its `__call__`. What is written in C, or compiled already, stays as it is."""
    method = type(function).__call__
    if helpers.is_helper(method) and type(method) is FunctionType:
        fused = Fused(
            MethodType(_twin(method, is_strict), function), functools.partial(fuse, strict=is_strict)
        )
        return fused.standing_for(function, functools.partial(explain, method, function))
    if is_strict:
        raise KindError(
            f"`fuse(strict=True)` needs a Python function, not a `{type(function).__name__}`", span=here()
        )
    return function


def explain(function: FunctionType, /, *arguments: Any, **named: Any) -> Report:
    """Runs it on copies of the arguments, compiling all that it can, and tells what became of each line."""
    try:
        arguments, named = copied((arguments, named))
    except (TypeError, pickle.PicklingError) as error:
        raise ArgumentError(f"`explain` works on copies of the arguments, and {error}", span=here()) from None
    report = Report()
    try:
        report.begin(source_of(function.__code__))
    except NoSource as reason:
        report.remark = f"All of `{function.__qualname__}` is left to Python, since {reason}."
        return report
    Engines(Mode(options.chosen, report=report)).twin(function)(*arguments, **named)
    if not report.seconds:
        report.remark = "Nothing was compiled, since the level is 0 or a debugger is at work."
    elif action := loud_action(RuntimeWarning):
        report.remark = (
            f'While a warnings filter says "{action}" for `RuntimeWarning`, only `strict` compiles.'
        )
    return report
