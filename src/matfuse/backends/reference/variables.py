"""The variables of one running function."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TypeAlias
from weakref import getweakrefcount

import numpy as np

from matfuse.support.errors import Error, Span
from matfuse.values import Value, lineage

Variables: TypeAlias = dict[str, Value]
Runner: TypeAlias = Callable[[Variables], None]


def unset_variable(name: str, span: Span | None) -> Error:
    name = (
        name.partition(".")[2] or name if name.startswith("%") else name
    )  # as in the function that was inlined
    return Error(
        f"`{name}` has no value here", hint="the branch or loop that assigns it did not run", span=span
    )


def _references(value: object) -> int:
    return sys.getrefcount(value)


def _references_to_a_local() -> int:
    local = object()
    return _references(local)


_ONLY_THE_CALLER = _references_to_a_local()  # differs between Python versions


def is_unshared(value: Value) -> bool:
    """Whether this is a dense tensor that only the caller's own local variable holds.

    Another variable, a list, a view and a Python caller each hold a reference, so one count covers them all.
    The caller may then overwrite the tensor, so from here on no earlier result is taken for one of it.
    """
    if sys.getrefcount(value) != _ONLY_THE_CALLER or type(value) is not np.ndarray:
        return False
    if getweakrefcount(value):
        lineage.forget(value)
    return (flags := value.flags).owndata and flags.writeable
