"""What a unit reads from Python when it starts, and the guards under which its code is right for that.

Each value has a *source*: how to get it from an earlier one. The first three are the function's variables,
its cells and its globals. No source runs any code of the user's.
"""

from __future__ import annotations

import operator
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from matfuse.compiler.python import kinds
from matfuse.compiler.python.code import Code
from matfuse.compiler.python.cursors import cursor_in
from matfuse.compiler.python.passing import Writer, incoming_array, incoming_scalar
from matfuse.compiler.python.state import State, address_of
from matfuse.compiler.python.values import ENTRY, UNBOUND, Compound, Container, Object, Unread, Unsupported
from matfuse.frontends.python.helpers import Transparent, is_helper
from matfuse.loops.ir import I64
from matfuse.loops.values import Value

VARIABLES, CELLS, GLOBALS = range(3)
MOST_ITEMS = 64  # of a tuple, list or dict that is read item by item
KEYS = (str, int, bool, type(None))

Getter = Callable[[Any, Any], Any]


class Access(NamedTuple):
    """How to read and write a place that outlives the function."""

    get: Getter
    set: Callable[[Any, Any, Any], None]


def _contents(cell: CellType, _: object) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def _attribute(owner: Any, name: str) -> Any:
    try:
        return object.__getattribute__(owner, name)
    except AttributeError:
        return UNBOUND


def class_attribute(kind: type, name: str) -> Any:
    """As it is stored, with no descriptor run."""
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return UNBOUND


ENTRY_OF_DICT = Access(lambda mapping, key: mapping.get(key, UNBOUND), operator.setitem)
CELL = Access(_contents, lambda cell, _, value: setattr(cell, "cell_contents", value))
ATTRIBUTE = Access(_attribute, object.__setattr__)


@dataclass
class Source:
    parent: int
    get: Getter
    key: Any
    holds: Callable[[Any], Any]


class Guards:
    """What is kept of an `Entry` once the code is written. It refers to no data."""

    def __init__(self) -> None:
        self.sources: list[Source] = []
        self.writers: list[tuple[int, Writer]] = []
        self.equal: list[tuple[int, int, int, int]] = []  # two arrays, each with an axis of the same size
        self.distinct: list[int] = []  # the mutable objects, of which no two may be one

    def read(self, roots: tuple[Any, ...]) -> list[Any] | None:
        values = list(roots)
        for source in self.sources:
            if not source.holds(value := source.get(values[source.parent], source.key)):
                return None
            if type(source.holds) is _SameAs and value is not values[source.holds.source]:
                return None
            values.append(value)
        for one, axis, other, its_axis in self.equal:
            if values[one].shape[axis] != values[other].shape[its_axis]:
                return None
        return values if len({id(values[each]) for each in self.distinct}) == len(self.distinct) else None

    def write(self, state: State, values: list[Any]) -> None:
        state.entry, state.start = values, time.perf_counter()
        for source, write in self.writers:
            write(state, values[source])

    def have_changed(self, values: list[Any]) -> bool:
        """Whether another thread, or a signal's handler, has assigned something that the code has read."""
        for source, value in zip(self.sources, values[GLOBALS + 1 :]):
            is_place = source.parent != VARIABLES and source.get in (
                ENTRY_OF_DICT.get,
                CELL.get,
                ATTRIBUTE.get,
            )
            is_data = type(value) not in (MethodType, BuiltinFunctionType)
            if is_place and is_data and source.get(values[source.parent], source.key) is not value:
                return True
        return False


@dataclass
class _SameAs:
    source: int

    def __call__(self, value: Any) -> bool:
        return True


class Entry:
    def __init__(self, k: Code, roots: tuple[Any, ...]) -> None:
        self.k, self.guards, self.examples = k, Guards(), list(roots)
        self._sources: dict[Any, int] = {}
        self._values: dict[int, Any] = {}
        self._sizes: dict[int, tuple[Value, int, int]] = {}
        self._mutable: dict[int, int] = {}
        self._first_tests: dict[int, Any] = {}
        self.identified(GLOBALS)

    def source(self, parent: int, get: Getter, key: Any = None) -> int:
        """At first, all that is assumed is whether there is such a value."""
        if (parent, get, key) not in self._sources:
            example = get(self.examples[parent], key)
            holds = partial(operator.is_ if example is UNBOUND else operator.is_not, UNBOUND)
            self.guards.sources.append(Source(parent, get, key, holds))
            self._sources[parent, get, key] = len(self.examples)
            self.examples.append(example)
        return self._sources[parent, get, key]

    def constant(self, value: Any) -> int:
        """A source for something that guards have already made certain."""
        return self.source(GLOBALS, _the_key, value)

    def unread(self, parent: int, get: Getter, key: Any = None) -> Any:
        source = self.source(parent, get, key)
        return UNBOUND if self.examples[source] is UNBOUND else Unread(source)

    def assume(self, source: int, holds: Callable[[Any], Any]) -> None:
        """The first test replaces that of whether it is there. Each other gets a source of its own."""
        test = getattr(holds, "__code__", None) or getattr(holds, "func", type(holds))
        if self._first_tests.setdefault(source, test) is not test:
            source = self.source(source, _the_parent, test)
        self.guards.sources[source - GLOBALS - 1].holds = holds

    def exactly(self, source: int) -> Any:
        """The value, which must be the same at every run."""
        example = self.examples[source]
        kind = type(example)
        if kind in (str, bytes) or kinds.is_number(example) or isinstance(example, np.dtype):
            self.assume(source, lambda value: type(value) is kind and value == example)
        else:
            self.assume(source, partial(operator.is_, example))
        return example

    def identified(self, source: int) -> int:
        """The first source of this mutable object, so that a write by one name is seen by the others."""
        first = self._mutable.setdefault(id(self.examples[source]), source)
        if first == source:
            self.guards.distinct += [source] * (source not in self.guards.distinct)
        elif first < source:
            self.assume(source, _SameAs(first))
        else:
            self.assume(self.source(source, _the_parent, first), _SameAs(first))
        return first

    def namespace(self, parent: int, name: str) -> int:
        """The source of an attribute that is a dict of variables."""
        source = self.identified(self.source(parent, getattr, name))
        if isinstance(self._values.get(source), Container):
            raise Unsupported("it uses variables that are also the items of a dict")
        return source

    def iterator(self, name: str) -> Any:
        def compound(value: Any) -> Any:
            parts = [self.value(part.source) for part in value]
            inner = len(parts) - 1 if parts[0] is zip else 1 if parts[0] is enumerate else 0
            return Compound(parts[0], (*map(compound, parts[1 : 1 + inner]), *parts[1 + inner :]))

        cursor = self.value(self.source(VARIABLES, cursor_in, name))
        return self.unread(VARIABLES, ENTRY_OF_DICT.get, name) if cursor is None else compound(cursor)

    def value(self, source: int) -> Any:
        """What is known of it, under a guard."""
        if source not in self._values:
            self._values[source] = self._classify(source, self.examples[source])
        return self._values[source]

    def has_read_items(self, container: Container) -> bool:
        return (container.source, _length, None) in self._sources

    def items(self, container: Container) -> tuple[Any, ...]:
        assert container.source is not None
        source, example = container.source, self.examples[container.source]
        if container.type is list:
            self.exactly(self.source(source, _length))
            return tuple(self.unread(source, operator.getitem, at) for at in range(len(example)))
        keys = self.source(source, _keys)
        self.assume(keys, partial(operator.eq, self.examples[keys]))
        return tuple((key, self.unread(source, ENTRY_OF_DICT.get, key)) for key in example)

    def _classify(self, source: int, example: Any) -> Any:
        kind = type(example)
        if (layout := kinds.array_kind(example)) is not None:
            return self._array(source, example, layout)
        if kinds.is_number(example) and kind is not bool:
            self.assume(source, lambda value: type(value) is kind and kinds.is_number(value))
            number = self._incoming(source, partial(incoming_scalar, self.k, kind, source))
            if number.dtype.kind in "iu":
                self.k.expected.set(number.cell, int(example))
            return number
        if kind is tuple and (length := len(example)) <= MOST_ITEMS:
            self.assume(source, lambda value: type(value) is tuple and len(value) == length)
            return tuple(self.unread(source, operator.getitem, at) for at in range(length))
        if parts := _parts(example):
            self.assume(source, lambda value: type(value) is kind and _parts(value) == parts)
            found = tuple(self.value(self.source(source, getattr, name)) for name in parts[1:])
            return slice(*found) if kind is slice else Compound(parts[0], found)
        if issubclass(kind, Transparent):
            self.assume(source, lambda value: type(value) is kind)
            return self.value(self.source(source, getattr, "func"))
        if _is_fixed(example):
            return self.exactly(source)
        self.assume(source, partial(_has_outline, _outline(example)))
        if kind is FunctionType:
            self.exactly(self.source(source, getattr, "__code__"))
        elif kind not in (np.ndarray, int) and (source := self.identified(source)) in self._values:
            return self._values[source]
        is_container = kind is list or (kind is dict and all(type(key) in KEYS for key in example))
        is_namespace = source == GLOBALS or self.guards.sources[source - GLOBALS - 1].key in NAMESPACES
        return Container(kind, None, source) if is_container and not is_namespace else Object(example, source)

    def _array(self, source: int, example: Any, layout: kinds.ArrayKind) -> Any:
        short, expected = kinds.short_sizes(example.shape), self.k.expected
        self.assume(
            source,
            lambda value: kinds.array_kind(value) == layout and kinds.short_sizes(value.shape) == short,
        )
        with self.k.rewriting(self.k.prologue):
            sizes = [size or self._size(source, axis) for axis, size in enumerate(short)]
        array = self._incoming(source, partial(incoming_array, self.k, layout, source, ENTRY, sizes))
        for size, number in zip(
            (array.place.data, *array.place.strides), (address_of(example), *example.strides)
        ):
            expected.set(size, number)
        return array

    def _size(self, source: int, axis: int) -> Value:
        """Sizes that are equal now are one value to the code, which then need not compare them."""
        if (number := self.examples[source].shape[axis]) in self._sizes:
            value, other, its_axis = self._sizes[number]
            self.guards.equal.append((source, axis, other, its_axis))
            return value
        value = self.k.incoming(word := self.k.new_words(1), I64)
        self.k.expected.set(value, number)
        self.guards.writers.append(
            (source, lambda state, array: state.ints.__setitem__(word, array.shape[axis]))
        )
        self._sizes[number] = value, source, axis
        return value

    def _incoming(self, source: int, load: Callable[[], tuple[Any, Writer]]) -> Any:
        with self.k.rewriting(self.k.prologue):
            value, write = load()
        self.guards.writers.append((source, write))
        return value


NAMESPACES = ("__dict__", "__globals__", "__builtins__")


def _the_key(_: object, key: Any) -> Any:
    return key


def _the_parent(value: Any, _: object) -> Any:
    return value


def _length(items: Any, _: object) -> int:
    return len(items)


def _keys(mapping: Any, _: object) -> list[Any]:
    return [(type(key), key) for key in mapping]


def _parts(value: Any) -> tuple[Any, ...]:
    """What builds such a value, and from which of its attributes."""
    kind = type(value)
    if kind in (slice, range):
        return kind, "start", "stop", "step"
    if kind is MethodType and is_helper(value.__func__):
        return kind, "__func__", "__self__"
    if kind in (MethodType, BuiltinFunctionType):
        owner = value.__self__
        is_known = type(owner) in (np.ndarray, np.ufunc, list, dict) or kinds.is_generator(owner)
        if is_known or kinds.is_sparse(owner):
            return (getattr, "__self__", "__name__") if getattr(owner, value.__name__, None) == value else ()
    return ()


def _is_fixed(value: Any) -> bool:
    """Whether it is a constant to the code, and another one needs other code."""
    kind = type(value)
    if kind is BuiltinFunctionType:
        return value.__self__ is None or issubclass(type(value.__self__), ModuleType | type)
    if kind is FunctionType:
        return (not is_helper(value) and "<locals>" not in value.__qualname__) or _is_from_a_library(value)
    is_plain = kind in (bool, str, type(None), type(...), np.ufunc, type(np.sum), np.finfo, np.iinfo)
    is_indexer = any(value is each for each in (np.mgrid, np.ogrid, np.r_, np.c_, np.s_))
    return is_plain or is_indexer or issubclass(kind, type | ModuleType | np.dtype)


def _is_from_a_library(function: FunctionType) -> bool:
    return str(function.__module__).partition(".")[0] in ("numpy", "scipy")


def _outline(value: Any) -> Any:
    """All that is assumed of an object that stays in Python."""
    if kinds.is_sparse(value):
        return type(value), value.dtype, value.ndim
    if type(value) in (np.ndarray, int, tuple):  # that code cannot hold, while it can hold others
        return (
            type(value),
            kinds.array_kind(value),
            kinds.is_number(value),
            type(value) is tuple and len(value),
        )
    return type(value), type(value) is FunctionType and is_helper(value)


def _has_outline(outline: Any, value: Any) -> bool:
    return type(value) is outline[0] and bool(_outline(value) == outline)
