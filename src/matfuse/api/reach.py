"""What a function can reach outside itself, by the names in its code."""

from __future__ import annotations

import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from inspect import ismemberdescriptor
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from matfuse.api.buffers import has_buffers
from matfuse.api.handles import Handle
from matfuse.api.mentions import Mentions, mentions_in
from matfuse.api.trees import has_weak_references, is_dict, leaves_of
from matfuse.frontends.python import helpers

UNSET = object()
MOST_WATCHED = 200
MOST_ITEMS_WATCHED = 32
ATOMS = (bool, int, float, complex, str, bytes, type(None))
READ_ANY_ATTRIBUTE = ("getattr", "vars", "__dict__", "asdict", "astuple")
NO_PART_OF_A_RESULT = ("__init__", "__post_init__", "__repr__", "__str__", "__eq__", "__hash__")
STATELESS = ("builtins", "functools", "matfuse", "numpy", "types")  # packages, as far as their objects go

Reader = Callable[[], Any]
Links = Iterator[tuple[object, Reader]]


class Reach:
    """It follows the names in the function's code, and in the functions of its module that this names.

    If `is_thorough`, it follows them into all of the user's modules. It notes where it had to give up.
    """

    def __init__(self, function: Callable[..., Any], arguments: Iterable[Any], is_thorough: bool) -> None:
        self._is_thorough, self._modules = is_thorough, {getattr(function, "__module__", None)}
        self.names: dict[str, None] = {"__wrapped__": None}  # decorators lead to their functions
        self.mentions: dict[CodeType, Mentions] = {}
        self.found = {id(value): value for value in (function, *arguments)}
        self.followed: dict[tuple[int, object], int] = {}
        self.variables: list[tuple[Reader, Any]] = []  # which may be assigned anew, with their values
        self.is_complete = True
        progress = -1
        # Over and over, since a name met later may open an object met earlier.
        while progress < len(self.followed) + len(self.names) and len(self.followed) < MOST_WATCHED:
            progress = len(self.followed) + len(self.names)
            for owner in list(self.found.values()):
                self._follow(owner)
        self.is_complete &= len(self.followed) < MOST_WATCHED

    def uses(self) -> Counter[int]:
        """How often the code reads each value, by its id: under its name, a copy's or a parameter's."""
        counts = sum((each.uses for each in self.mentions.values()), Counter[str]())
        aliases = defaultdict[str, list[str]](list)
        for each in self.mentions.values():
            for name, copy in each.copies:
                aliases[name].append(copy)
            for name, callee, place in each.passed:
                parameters = [*filter(None, [_parameter(x, place) for x in self._codes_named(callee)])]
                aliases[name] += parameters
                counts[name] -= bool(parameters)
        uses = Counter[int]()
        for (_, key), value in self.followed.items():
            if not isinstance(key, str):
                uses[value] += 1
                continue
            names = [key]
            for name in names:  # it grows as we go
                names += set(aliases[name]).difference(names)
            uses[value] += sum([counts[name] for name in names])
        return uses

    def _codes_named(self, name: str) -> list[CodeType]:
        """Of the functions that were followed."""
        values = [self.found[value] for (_, key), value in self.followed.items() if key == name]
        codes = [helpers.plain(each).__code__ for each in values if isinstance(each, FunctionType)]
        return [code for code in self.mentions if code.co_name == name or code in codes]

    def _follow(self, owner: Any) -> None:
        for key, read in self._links(owner):
            if (id(owner), key) not in self.followed:
                value = read()
                self.followed[id(owner), key], self.found[id(value)] = id(value), value
                if not isinstance(value, ModuleType) and not isinstance(owner, MethodType | partial):
                    self.variables.append((read, value))

    def _is_the_users(self, module: str | None) -> bool:
        return module in self._modules or (self._is_thorough and helpers.is_users_module(module))

    def _links(self, owner: Any) -> Links:
        if isinstance(owner, helpers.Transparent):
            yield "function", lambda: owner.func
        elif isinstance(owner, MethodType):
            yield from (("self", lambda: owner.__self__), ("function", lambda: owner.__func__))
        elif isinstance(owner, staticmethod | classmethod):
            yield "function", lambda: owner.__func__
        elif isinstance(owner, partial):
            yield from enumerate((lambda: owner.func, lambda: owner.args, lambda: owner.keywords))
        elif isinstance(owner, FunctionType):
            yield from self._of_function(owner)
        elif is_dict(owner):
            yield from _entries(owner, self._keys_to_follow(owner.items(), len(owner)))
        elif isinstance(owner, list | tuple | deque):
            for position in self._keys_to_follow(enumerate(owner), len(owner)):
                yield position, partial(_item, owner, position)
        elif isinstance(owner, Handle):
            yield "cells", lambda: owner._tensor.node
        elif isinstance(owner, property):
            yield "getter", lambda: owner.fget
        elif isinstance(owner, ModuleType):
            is_open, entries = self._is_thorough and self._is_the_users(owner.__name__), vars(owner)
            yield from _entries(entries, [x for x in self.names if is_open or has_buffers(entries.get(x))])
        else:
            yield from self._of_object(owner)

    def _of_function(self, function: FunctionType) -> Links:
        """It adds the names that it uses."""
        is_helper = self._is_thorough and helpers.is_helper(function)
        if not (is_helper or None in self._modules or self._is_the_users(function.__module__)):
            return
        text = helpers.plain(function).__code__
        mentions = self.mentions[text] = mentions_in(text, text.co_filename)
        self.names.update(dict.fromkeys(mentions.names))
        yield from _entries(function.__globals__, mentions.globals)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            yield name, partial(_contents, cell)
        for defaults in ("__defaults__", "__kwdefaults__"):
            given = getattr(function, defaults)
            if (self._is_thorough and given) or not all(isinstance(x, ATOMS) for x in leaves_of(given)):
                yield defaults, partial(_slot, weakref.ref(function), defaults)
        if self._is_thorough:
            yield from (((vars, name), read) for name, read in _entries(vars(function), self.names))

    def _keys_to_follow(self, items: Iterable[tuple[Any, Any]], count: int) -> list[Any]:
        """Of a long container, only some. `Contents` sees the others replaced, but not edited."""
        if count <= MOST_ITEMS_WATCHED:
            return [key for key, _ in items]
        keys = []
        for key, item in items:
            if key in self.names or has_buffers(item):
                keys.append(key)
            elif not (isinstance(item, ATOMS) or type(item).__module__ == "numpy"):
                self.is_complete = False
        return keys

    def _of_object(self, owner: Any) -> Links:
        kind, stored = owner if isinstance(owner, type) else type(owner), getattr(owner, "__dict__", {})
        kinds = kind.__mro__[:-1] if self._is_the_users(kind.__module__) else ()
        if isinstance(owner, Iterator) or (not kinds and self._may_hide_state(owner)):
            self.is_complete = False
        self._modules.update(each.__module__ for each in kinds if each.__module__ != "builtins")
        slots = [name for each in kinds for name, kept in vars(each).items() if ismemberdescriptor(kept)]
        reads_any = (
            self._is_thorough and kind is not owner and any(x in self.names for x in READ_ANY_ATTRIBUTE)
        )
        own = (
            [*slots, *stored] if reads_any and kinds else [x for x in self.names if x in slots or x in stored]
        )
        # Weakly, or a method's traces would keep its instance alive.
        held = weakref.ref(owner) if has_weak_references(owner) else lambda: owner
        yield from ((name, partial(_slot if name in slots else _attribute, held, name)) for name in own)
        for each in kinds:
            special = [x for x, member in vars(each).items() if _is_called_unnamed(x, member)]
            yield from (((each, x), read) for x, read in _entries(vars(each), [*self.names, *special]))

    def _may_hide_state(self, owner: Any) -> bool:
        """Whether it is a library's object whose methods are called, such as a fitted scaler."""
        if (
            isinstance(owner, type)
            or has_buffers(owner)
            or type(owner).__module__.partition(".")[0] in STATELESS
        ):
            return False
        members = [getattr(type(owner), name, None) for name in ("__getitem__", *self.names)]
        return callable(owner) or any(callable(member) or isinstance(member, property) for member in members)


def _is_called_unnamed(name: str, member: Any) -> bool:
    """As `__call__` and `__getitem__` are."""
    return name.startswith("__") and type(member) is FunctionType and name not in NO_PART_OF_A_RESULT


def _parameter(code: CodeType, place: int | str) -> str | None:
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if isinstance(place, str):
        return place if place in names else None
    place += names[:1] in [("self",), ("cls",)]
    return names[place] if place < code.co_argcount else None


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
