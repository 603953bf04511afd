"""Guards on globals: the variables outside a function that its trace may have read."""

from __future__ import annotations

import pickle
import random
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from inspect import ismemberdescriptor
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from matfuse.api.buffers import Buffers, has_buffers
from matfuse.api.contents import Contents, has_contents
from matfuse.api.errors import TraceError
from matfuse.api.handles import Handle
from matfuse.api.mentions import Mentions, mentions_in
from matfuse.api.places import warn
from matfuse.api.trees import has_weak_references, is_dict, leaves_of
from matfuse.frontends.numpy.nodes import Recorded
from matfuse.frontends.python import helpers
from matfuse.values import Sparse

UNSET = object()
MOST_WATCHED = 200
MOST_ITEMS_WATCHED = 32
SAME_DRAWS = "the function draws random numbers, which would be the same at every call"
DRAW_OUTSIDE = "draw them outside `jit`, and pass them in"

Reader = Callable[[], Any]


class GlobalGuards:
    """Tells when a global, an enclosing variable, or an attribute or item of one has been assigned or edited.

    It follows the names in its code, and in the methods and the functions of its module that it names. If
    `is_thorough`, it follows them into all of the user's modules.
    """

    def __init__(
        self, function: Callable[..., Any], arguments: Iterable[Any], is_thorough: bool = False
    ) -> None:
        self.watched: list[tuple[Reader, Any]] = []
        home = getattr(function, "__module__", None)
        code = Code({home}, {"__wrapped__": None}, {}, is_thorough)  # decorators lead to their functions
        names = code.names
        found = {id(value): value for value in (function, *arguments)}
        followed: dict[tuple[int, object], int] = {}
        progress = -1
        # Over and over, since a name met later may open an object met earlier.
        while progress < len(followed) + len(names) and len(followed) < MOST_WATCHED:
            progress = len(followed) + len(names)
            for owner in list(found.values()):
                for key, read in _links(owner, code):
                    if (id(owner), key) not in followed:
                        value = read()
                        followed[id(owner), key], found[id(value)] = id(value), value
                        if not isinstance(value, ModuleType) and not isinstance(owner, MethodType | partial):
                            self.watched.append((read, value))
        uses, self._uses = sum((each.uses for each in code.mentions.values()), Counter[str]()), Counter[int]()
        for (_, key), value in followed.items():
            self._uses[value] += uses[key] if isinstance(key, str) else 1
        self._contents = [Contents(value) for value in found.values() if has_contents(value)]
        generators = [value for value in found.values() if type(value).__module__.startswith("numpy.random")]
        self._generators = [*generators, np.random] if "random" in names else generators
        self._random_states = _states(self._generators)
        self._python_random_state = random.getstate()
        self.may_draw = any(each.makes_unseeded_generator for each in code.mentions.values())
        has_iterator = any(isinstance(value, Iterator) for value in found.values())
        self._is_complete = len(followed) < MOST_WATCHED and not has_iterator and "print" not in names

    def can_vouch(self) -> bool:
        """After tracing: whether a call does nothing that the trace and these guards do not account for."""
        has_drawn = (
            _states(self._generators) != self._random_states or random.getstate() != self._python_random_state
        )
        return self._is_complete and not (self.may_draw or has_drawn) and self.hold()

    def finish(self, buffers: Buffers) -> None:
        """After tracing: refuse a draw or an update that calls could not repeat; forget what it assigned."""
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
        for contents in self._contents:
            contents.watch(self._uses[id(contents.value)], buffers.count_reads(contents.value))

    def __bool__(self) -> bool:
        """Whether there is anything to check."""
        return bool(self.watched or self._contents)

    def hold(self) -> bool:
        for read, value in self.watched:
            if read() is not value:
                return False
        return not self._contents or all(contents.are_unchanged() for contents in self._contents)


class Code(NamedTuple):
    """The user's functions, as far as they have been found."""

    modules: set[str | None]
    names: dict[str, None]  # that they use
    mentions: dict[CodeType, Mentions]
    is_thorough: bool

    def has(self, module: str | None) -> bool:
        return module in self.modules or (self.is_thorough and helpers.is_users_module(module))


def _links(owner: Any, code: Code) -> Iterator[tuple[object, Reader]]:
    """What the code could reach from `owner`. A function adds the names that it uses."""
    names = code.names
    if isinstance(owner, helpers.Transparent):
        yield "function", lambda: owner.func
    elif isinstance(owner, MethodType):
        yield from (("self", lambda: owner.__self__), ("function", lambda: owner.__func__))
    elif isinstance(owner, partial):
        yield from enumerate((lambda: owner.func, lambda: owner.args, lambda: owner.keywords))
    elif isinstance(owner, FunctionType):
        if (
            code.has(owner.__module__)
            or None in code.modules
            or (code.is_thorough and helpers.is_helper(owner))
        ):
            text = helpers.plain(owner).__code__
            mentions = code.mentions[text] = mentions_in(text, text.co_filename)
            names.update(dict.fromkeys(mentions.names))
            yield from _entries(owner.__globals__, mentions.globals)
            for name, cell in zip(owner.__code__.co_freevars, owner.__closure__ or ()):
                yield name, partial(_contents, cell)
            for defaults in ("__defaults__", "__kwdefaults__"):
                if any(map(has_buffers, leaves_of(getattr(owner, defaults)))):
                    yield defaults, partial(getattr, owner, defaults)
    elif is_dict(owner):
        is_short = len(owner) <= MOST_ITEMS_WATCHED
        yield from _entries(
            owner, [key for key in owner if is_short or key in names or has_buffers(owner[key])]
        )
    elif isinstance(owner, list | tuple | deque):
        for position, item in enumerate(owner):
            if len(owner) <= MOST_ITEMS_WATCHED or has_buffers(item):
                yield position, partial(_item, owner, position)
    elif isinstance(owner, Handle):
        yield "cells", lambda: owner._tensor.node
    elif isinstance(owner, property):
        yield "getter", lambda: owner.fget
    elif isinstance(owner, ModuleType):
        is_open = code.is_thorough and code.has(owner.__name__)
        yield from _entries(
            vars(owner), [name for name in names if is_open or has_buffers(vars(owner).get(name))]
        )
    else:
        kinds = type(owner).__mro__[:-1] if code.has(type(owner).__module__) else ()
        code.modules.update(kind.__module__ for kind in kinds if kind.__module__ != "builtins")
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
        (isinstance(leaf, np.ndarray | np.number | int | float | Handle | Recorded) and not _is_traced(leaf))
        or Sparse.is_scipy(leaf)
        for leaf in leaves_of(before)
    )


def _is_traced(value: Any) -> bool:
    node = value._tensor.node if isinstance(value, Handle) else value
    return isinstance(node, Recorded) and node.trace is not None


def _states(generators: list[Any]) -> bytes:
    return pickle.dumps([each.get_state() if isinstance(each, ModuleType) else each for each in generators])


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
