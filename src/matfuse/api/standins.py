"""Objects that pass for a function or a bound method, where a true one cannot do what `fuse` promises."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from operator import attrgetter
from types import FunctionType, MethodType
from typing import Any, Self

from matfuse.frontends.python.helpers import Transparent
from matfuse.frontends.python.snippets import function_like


def found_by_name(function: Any) -> Any:
    """What pickle would find under its name."""
    found: Any = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        found = getattr(found, "__dict__", {}).get(name)
        found = found.__func__ if type(found) is staticmethod else found
    return found


def copy_of(function: FunctionType) -> FunctionType:
    twin = function_like(function, function.__code__, {})
    return functools.update_wrapper(twin, function, updated=())  # type: ignore[return-value]


class StandIn(Transparent):
    """It has the attributes of its `func`, and `isinstance` takes it for one of that kind."""

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "func"), name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.func)

    __annotations__ = property(attrgetter("func.__annotations__"))

    def __repr__(self) -> str:
        return repr(self.func)


class Fused(StandIn):
    def __init__(self, func: Any, fuse_again: Callable[[Any], Any]) -> None:
        vars(self).update(vars(func), func=func, _fuse_again=fuse_again)
        self.__module__, self.__doc__ = func.__module__, func.__doc__

    def standing_for(self, original: Any, explain: Callable[..., Any]) -> Self:
        """For a callable object, whose attributes it has from now on."""
        self.__wrapped__, self.explain = original, explain
        return self

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None or type(self.func) is MethodType else Bound(self, instance)

    def __eq__(self, other: Any) -> bool:
        """A table whose keys are functions, filled before this one was fused, still finds it."""
        return self is other or (type(self.func) is FunctionType and self.__wrapped__ is other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__) if type(self.func) is FunctionType else id(self)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> Any:
        """cloudpickle takes it for a function, and so asks only if a worker can import it."""
        if type(self.func) is not MethodType and found_by_name(self) is self:
            return self.__qualname__
        return self._fuse_again, (self.__wrapped__,)


class Bound(StandIn):
    __slots__ = ()

    def __init__(self, function: Fused, instance: Any) -> None:
        self.__func__, self.func = function, MethodType(function.func, instance)

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.func.__doc__  # type: ignore[no-any-return]

    def explain(self, *arguments: Any, **named: Any) -> Any:
        return self.func.explain(self.__self__, *arguments, **named)

    def __eq__(self, other: Any) -> bool:
        return bool(self.func == (other.func if type(other) is Bound else other))

    def __hash__(self) -> int:
        return hash(self.func)

    def __reduce__(self) -> tuple[Any, ...]:
        return Bound, (self.__func__, self.__self__)
