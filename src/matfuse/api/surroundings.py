"""The variables outside a function that its trace may have read."""

from __future__ import annotations

import pickle
import random
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dis import get_instructions
from functools import partial
from inspect import ismemberdescriptor
from itertools import pairwise
from operator import is_
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from matfuse.api.array import Array
from matfuse.api.buffers import bytes_of, fingerprint, overlap
from matfuse.api.errors import TraceError
from matfuse.api.exchange import is_labelled
from matfuse.api.places import warn
from matfuse.api.terms import Term
from matfuse.api.trees import has_weak_references, is_dict, leaves_of
from matfuse.values import Sparse

UNSET = object()
MOST_WATCHED = 200
MOST_ITEMS_WATCHED = 32
LARGEST_ALWAYS_COMPARED = 1 << 20  # bytes
SAME_DRAWS = "the function draws random numbers, which would be the same at every call"
DRAW_OUTSIDE = "draw them outside `jit`, and pass them in"

Reader = Callable[[], Any]


class Surroundings:
    """Tells when a global, an enclosing variable, or an attribute or item of one has been assigned or edited.

    It follows the names in the function's code, and in the functions of the same module that it names.
    """

    def __init__(self, function: Callable[..., Any], arguments: Iterable[Any]) -> None:
        self.watched: list[tuple[Reader, Any]] = []
        home = getattr(function, "__module__", None)
        names = {"__wrapped__": None}  # decorators lead to their functions
        found = {id(value): value for value in (function, *arguments)}
        named: set[int] = set()  # the values that the code may read, as opposed to their fellows in a dict
        followed: set[tuple[int, object]] = set()
        progress = -1
        # Over and over, since a name met later may open an object met earlier.
        while progress < len(followed) + len(names) and len(followed) < MOST_WATCHED:
            progress = len(followed) + len(names)
            for owner in list(found.values()):
                is_by_key = is_dict(owner) and not _is_iterated(owner, names)
                for key, read in _links(owner, names, home):
                    if not is_by_key or key in names:
                        named.add(id(read()))
                    if (id(owner), key) not in followed:
                        followed.add((id(owner), key))
                        value = read()
                        found[id(value)] = value
                        if not isinstance(value, ModuleType) and not isinstance(owner, MethodType | partial):
                            self.watched.append((read, value))
        self._contents = [
            Contents(value) for key, value in found.items() if key in named and _has_contents(value)
        ]
        generators = [value for value in found.values() if type(value).__module__.startswith("numpy.random")]
        self._generators = [*generators, np.random] if "random" in names else generators
        self._random_states = _states(self._generators)
        self._python_random_state = random.getstate()
        self.may_draw = any(
            isinstance(value, FunctionType) and value.__module__ == home and _makes_unseeded_generator(value)
            for value in found.values()
        )

    def finish(self, captured: Sequence[Any], overwritten: Sequence[Any]) -> None:
        """After tracing: refuse a draw or an update that calls could not repeat; forget what it assigned.

        The trace reads the `captured` data at each call, and took `+=` on the `overwritten` for `+`.
        """
        if _states(self._generators) != self._random_states:
            raise TraceError(SAME_DRAWS, hint=DRAW_OUTSIDE)
        # These are only signs of a draw: another thread may have drawn, or the generator may go unused.
        self.may_draw |= random.getstate() != self._python_random_state
        if self.may_draw:
            warn(f"{SAME_DRAWS}: {DRAW_OUTSIDE}")
        if any(read() is not value and _is_lost_update(value, read()) for read, value in self.watched):
            message = "the function updates an attribute or an outer variable, which calls would not do"
            raise TraceError(message, hint="return the new value, and assign it outside `jit`")
        self.watched = [(read, value) for read, value in self.watched if read() is value]
        self._contents = [contents for contents in self._contents if contents.are_unchanged()]
        outer = [contents.value for contents in self._contents]
        if any(overlap(array, value) for array in overwritten for value in outer):
            warn("an outer array is updated in place, but calls will not do that: return the new value")
        derived = {bytes_of(data) for data in captured if not any(overlap(data, value) for value in outer)}
        for contents in self._contents:
            contents.watch(any(overlap(data, contents.value) for data in captured), derived)

    def are_unchanged(self) -> bool:
        for read, value in self.watched:
            if read() is not value:
                return False
        return not self._contents or all(contents.are_unchanged() for contents in self._contents)


class Contents:
    """What an outer array or container holds. Whatever plain Python worked out from that is in the trace."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._is_sampled = bytes_of(value) > LARGEST_ALWAYS_COMPARED
        self._seen = self._now()

    def watch(self, is_read_in_place: bool, derived_sizes: Collection[int]) -> None:
        """Only a large matrix that each call reads afresh stays sampled: comparing it would cost a call."""
        if self._is_sampled and (
            not is_read_in_place or self.value.ndim < 2 or bytes_of(self.value) in derived_sizes
        ):
            self._is_sampled = False
            self._seen = self._now()

    def are_unchanged(self) -> bool:
        now = self._now()
        if isinstance(now, list):
            return len(now) == len(self._seen) and all(map(is_, now, self._seen))
        return bool(now == self._seen)

    def _now(self) -> Any:
        if is_dict(self.value):
            return [*self.value, *self.value.values()]
        return list(self.value) if isinstance(self.value, list) else fingerprint(self.value, self._is_sampled)


def _has_contents(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        owner = value.base if isinstance(value.base, np.ndarray) else value
        return bool(value.flags.writeable or owner.flags.writeable)
    return isinstance(value, list | dict) or Sparse.is_scipy(value) or is_labelled(value)


def _is_iterated(mapping: dict[Any, Any], names: Collection[str]) -> bool:
    """Whether the code may reach entries that it does not name."""
    return "values" in names or "items" in names or not any(key in names for key in mapping)


def _links(owner: Any, names: dict[str, None], home: str | None) -> Iterator[tuple[object, Reader]]:
    """What code that uses `names` could reach from `owner`. A function adds the names that it uses."""
    if isinstance(owner, MethodType):
        yield from (("self", lambda: owner.__self__), ("function", lambda: owner.__func__))
    elif isinstance(owner, partial):
        yield "function", lambda: owner.func
    elif isinstance(owner, FunctionType):
        if owner.__module__ == home or home is None:
            used = [step for code in _nested(owner.__code__) for step in get_instructions(code)]
            names.update(dict.fromkeys(step.argval for step in used if isinstance(step.argval, str)))
            yield from _entries(owner.__globals__, [s.argval for s in used if s.opname == "LOAD_GLOBAL"])
            for position, cell in enumerate(owner.__closure__ or ()):
                yield position, partial(_contents, cell)
    elif is_dict(owner):
        yield from _entries(owner, list(owner) if len(owner) <= MOST_ITEMS_WATCHED else names)
    elif isinstance(owner, list | tuple):
        if len(owner) <= MOST_ITEMS_WATCHED:
            yield from ((position, partial(_item, owner, position)) for position in range(len(owner)))
    elif isinstance(owner, Array):
        yield "cells", lambda: owner._term
    elif isinstance(owner, property):
        yield "getter", lambda: owner.fget
    elif not isinstance(owner, ModuleType):
        kinds = [kind for kind in type(owner).__mro__ if kind.__module__ == home]
        slots = [name for kind in kinds for name, kept in vars(kind).items() if ismemberdescriptor(kept)]
        own = [name for name in names if name in slots or name in getattr(owner, "__dict__", ())]
        # Weakly, or a method's traces would keep its instance alive.
        held = weakref.ref(owner) if has_weak_references(owner) else lambda: owner
        yield from ((name, partial(_slot if name in slots else _attribute, held, name)) for name in own)
        for kind in kinds:
            yield from (((kind, name), read) for name, read in _entries(vars(kind), names))


def _is_lost_update(before: Any, after: Any) -> bool:
    """Whether data gave way to a traced value. A place that held none, like a layer's cache, is scratch."""
    return any(map(_is_traced, leaves_of(after))) and any(
        (isinstance(leaf, np.ndarray | np.number | int | float | Array | Term) and not _is_traced(leaf))
        or Sparse.is_scipy(leaf)
        for leaf in leaves_of(before)
    )


def _is_traced(value: Any) -> bool:
    term = value._term if isinstance(value, Array) else value
    return isinstance(term, Term) and term.trace is not None


def _states(generators: list[Any]) -> bytes:
    return pickle.dumps([each.get_state() if isinstance(each, ModuleType) else each for each in generators])


def _makes_unseeded_generator(function: FunctionType) -> bool:
    """Whether its code holds `default_rng()` or `RandomState()`, with nothing between the brackets."""
    steps = [step for code in _nested(function.__code__) for step in get_instructions(code)]
    return any(
        name.argval in ("default_rng", "RandomState") and call.opname in ("PRECALL", "CALL") and call.arg == 0
        for name, call in pairwise(step for step in steps if step.opname != "PUSH_NULL")
    )


def _entries(mapping: Any, names: Iterable[Any]) -> list[tuple[object, Reader]]:
    return [(name, partial(mapping.get, name, UNSET)) for name in names if name in mapping]


def _attribute(owner: Reader, name: str) -> Any:
    return getattr(owner(), "__dict__", {}).get(name, UNSET)


def _slot(owner: Reader, name: str) -> Any:
    return getattr(owner(), name, UNSET)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNSET


def _item(items: Sequence[Any], position: int) -> Any:
    return items[position] if position < len(items) else UNSET


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
