"""The Python around a region: what it reads from outside, under guards, and how it hands back its results.

Both are lists of calls that fill the slots of a list of values. None runs any code of the user's.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from functools import partial
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from matfuse.compiler.python import kinds
from matfuse.compiler.python.entry import MOST_ITEMS, class_attribute
from matfuse.compiler.python.objects import HARMLESS, PLAIN_LOOKUPS, PLAIN_STORES
from matfuse.frontends.python.helpers import Transparent, is_helper

VALUES = frozenset(
    {*kinds.NUMBERS, str, range, type(None), type(...)}
)  # which are compared, and never change
FUNCTIONS = (FunctionType, BuiltinFunctionType, np.ufunc, type(np.sum))


class Unknown(Exception):
    """A region cannot hold this step."""


class Outside:
    """A value that Python supplies at each run. `example` is this run's, and is dropped after the trace."""

    def __init__(self, slot: int, example: Any) -> None:
        self.slot, self.example = slot, example
        self.name = ""  # of its variable or attribute
        self.cells_of: Outside | None = None  # an array that this one only transposes or reshapes


class Call:
    __slots__ = ("function", "holds", "operands", "slot")

    def __init__(self, slot: int, function: Callable[..., Any], operands: list[int]) -> None:
        self.slot, self.function, self.operands = slot, function, operands
        self.holds: Callable[[Any], bool] = lambda value: True


class Reads:
    """Its first slots hold the function's variables, its cells and its globals."""

    def __init__(self) -> None:
        self.slots: list[Any] = [None] * 3
        self.before: dict[int, Call] = {}
        self.after: list[Call] = []

    def new_slot(self, constant: Any = None) -> int:
        self.slots.append(constant)
        return len(self.slots) - 1

    def read(self, roots: tuple[Any, ...]) -> list[Any] | None:
        """None if a guard fails. Errors and warnings are left for Python to give, at the user's line."""
        values = [*roots, *self.slots[3:]]
        try:
            with np.errstate(all="raise"):
                for call in self.before.values():
                    value = values[call.slot] = call.function(*[values[slot] for slot in call.operands])
                    if not call.holds(value):
                        return None
        except Exception:
            return None
        return values

    def finish(self, values: list[Any]) -> None:
        for call in self.after:
            values[call.slot] = call.function(*[values[slot] for slot in call.operands])

    def later(self, function: Callable[..., Any], *operands: int) -> int:
        self.after.append(Call(self.new_slot(), function, [*operands]))
        return self.after[-1].slot


class Reader:
    """Makes calls on examples, and notes them for later runs."""

    def __init__(self, roots: tuple[Any, ...]) -> None:
        self.reads = Reads()
        self.roots = [Outside(slot, root) for slot, root in enumerate(roots)]
        self.pins: dict[int, Any] = {}
        self._places: dict[Any, Outside] = {}
        self._owners: dict[Outside, Outside] = {}  # of the methods that have been looked up

    def call(self, function: Callable[..., Any], /, *operands: Any, **named: Any) -> Outside:
        if named:
            return self.call(partial(call_with_names, function, tuple(named)), *operands, *named.values())
        given = [self._outside(operand) for operand in operands]
        with np.errstate(all="raise"):
            example = function(*[each.example for each in given])
        call = Call(self.reads.new_slot(), function, [each.slot for each in given])
        call.holds = partial(_has_outline, type(example), _outline(example))
        self.reads.before[call.slot] = call
        return Outside(call.slot, example)

    def place(self, get: Callable[[Any, Any], Any], owner: Outside, key: Any) -> Outside:
        """A variable, an attribute or an item. To read it twice gives one value, as the algebra must see."""
        if (place := (get, owner.slot, type(key), key)) not in self._places:
            found = self._places[place] = self.call(get, owner, key)
            self._owners[found] = owner
            found.name = owner.name if key == "cell_contents" else key if type(key) is str else ""
        return self._places[place]

    def owner_of(self, method: Outside) -> Outside:
        """Its `self`, which is known for the object that it was looked up in, if it is that."""
        own, owner = self.place(getattr, method, "__self__"), self._owners.get(method)
        return owner if owner and self.pinned(self.call(operator.is_, own, owner)) else own

    def folded(self, result: Outside) -> Any:
        """The value of a call on constants, which need not be made again."""
        del self.reads.before[result.slot]
        return result.example

    def pinned(self, value: Any) -> Any:
        """The example, which later runs must have too."""
        if not isinstance(value, Outside):
            return value
        kind = type(example := value.example)
        is_fixed = issubclass(kind, type | ModuleType | np.dtype) or (
            kind in FUNCTIONS and not is_helper(example)
        )
        is_bound = kind is BuiltinFunctionType and not isinstance(example.__self__, ModuleType | None)
        if not (kind in VALUES or is_fixed) or is_bound:
            raise Unknown
        self.pins[value.slot] = example
        return example

    def finished(self) -> Reads:
        for slot, example in self.pins.items():
            self.reads.before[slot].holds = partial(_is_same, example)
        return self.reads

    def items(self, value: Any) -> Any:
        """Of a tuple or a short list."""
        if isinstance(value, tuple | list):
            return value
        if not isinstance(value, Outside) or type(value.example) not in (tuple, list):
            raise Unknown
        if (count := self.pinned(self.call(len, value))) > MOST_ITEMS:
            raise Unknown
        return [self.place(operator.getitem, value, at) for at in range(count)]

    def opened(self, value: Any) -> Any:
        """Containers with their items in view, and all but arrays and numbers pinned."""
        if not isinstance(value, Outside):
            return mapped(self.opened, value) if is_container(value) else value
        kind = type(example := value.example)
        if kind is slice:
            return slice(
                *[self.opened(self.place(getattr, value, part)) for part in ("start", "stop", "step")]
            )
        if kind in (tuple, list):
            return kind(map(self.opened, self.items(value)))
        is_data = kind is np.ndarray or kind in kinds.NUMBERS or kinds.is_sparse(example)
        return value if is_data else self.pinned(value)

    def _outside(self, value: Any) -> Outside:
        if isinstance(value, Outside):
            return value
        if is_container(value):
            return self.call(builder_of(value), *items_of(value))
        return Outside(self.reads.new_slot(value), value)


def is_container(value: Any) -> bool:
    return isinstance(value, tuple | list | slice)


def items_of(container: Any) -> Any:
    return (container.start, container.stop, container.step) if type(container) is slice else container


def builder_of(container: Any) -> Callable[..., Any]:
    """What makes another such from its items."""
    kind = type(container)
    return (lambda *items: kind(items)) if kind in (tuple, list) else kind


def mapped(change: Callable[[Any], Any], container: Any) -> Any:
    return builder_of(container)(*map(change, items_of(container)))


def with_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    return mapped(partial(with_leaves, change), tree) if is_container(tree) else change(tree)


def leaves_of(tree: Any) -> Iterator[Any]:
    if is_container(tree):
        for item in items_of(tree):
            yield from leaves_of(item)
    else:
        yield tree


def call_with_names(function: Callable[..., Any], names: tuple[str, ...], *operands: Any) -> Any:
    count = len(operands) - len(names)
    return function(*operands[:count], **dict(zip(names, operands[count:])))


def attribute(owner: Any, name: str) -> Any:
    """One that is stored, or a method. Raises if the user's code would compute it."""
    kind = type(owner)
    if kind is ModuleType:
        return vars(owner)[name]
    if kind in (list, dict) or kinds.is_generator(owner):
        return getattr(owner, name)
    declared = class_attribute(kind, name)
    is_computed = hasattr(type(declared), "__get__") and not isinstance(declared, (*HARMLESS, Transparent))
    if is_computed or class_attribute(kind, "__getattribute__") not in PLAIN_LOOKUPS:
        raise Unknown
    return object.__getattribute__(owner, name)


def getter_of(owner: Any, name: str) -> Any:
    """The function behind a property, or else None."""
    declared = class_attribute(type(owner), name)
    is_plain = class_attribute(type(owner), "__getattribute__") in PLAIN_LOOKUPS
    return declared.fget if is_plain and type(declared) is property else None


def can_store(owner: Any, name: str) -> bool:
    """Whether assigning that attribute only stores it."""
    kind = type(owner)
    declared = class_attribute(kind, name)
    is_slot = type(declared) is MemberDescriptorType and "__slots__" in vars(declared.__objclass__)
    has_room = is_slot or (not hasattr(type(declared), "__set__") and kind.__dictoffset__ != 0)
    is_plain = class_attribute(kind, "__setattr__") in PLAIN_STORES and not name.startswith("__")
    return has_room and is_plain and not kinds.is_sparse(owner)


def _outline(value: Any) -> Any:
    if type(value) is np.ndarray:
        return value.dtype, value.shape, value.strides, value.flags.aligned
    if type(value) is FunctionType:
        return value.__code__
    if type(value) not in VALUES and kinds.is_sparse(value):
        return value.dtype, value.shape, int(value.nnz).bit_length()
    return None


def _has_outline(kind: type, outline: Any, value: Any) -> bool:
    return type(value) is kind and (outline is None or bool(_outline(value) == outline))


def _is_same(example: Any, value: Any) -> bool:
    is_compared = type(value) is type(example) and (type(value) in VALUES or isinstance(value, np.dtype))
    return value is example or (is_compared and bool(value == example))
