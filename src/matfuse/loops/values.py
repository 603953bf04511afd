"""Values in generated code. Python's operators on them add statements to a function of the loop IR."""

from __future__ import annotations

import itertools
import operator
from typing import Any, TypeAlias

import numpy as np

from matfuse.loops.ir import (
    COMPARISONS,
    F32,
    F64,
    I8,
    I32,
    I64,
    MASK,
    POINTER,
    SIGNED,
    Body,
    Name,
    Operation,
)

LINE = 8  # doubles in a line of the cache

Operand: TypeAlias = "Value | int | float"
Size: TypeAlias = "Value | int"

# On sizes that are known, arithmetic is done at once, which spares LLVM much of its work.
FOLDED = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
FOLDED |= dict(
    zip(COMPARISONS, (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne))
)
LARGEST_FOLDED = 2**31


def element_of(dtype: np.dtype[Any]) -> str:
    """A boolean is a byte that holds 0 or 1."""
    if dtype.kind == "f":
        return F64 if dtype.itemsize == 8 else F32
    return SIGNED[dtype.itemsize] if dtype.kind == "i" else f"u{8 * dtype.itemsize}"


class Code:
    """A function that is being written. New statements go to the end of `body`."""

    def __init__(self) -> None:
        self._serials = itertools.count()
        self.body: Body = []
        self.masks: dict[int, Value] = {}  # by the serials of the 0s and 1s that stand for them

    def constant(self, number: Operand, element: str = I64, lanes: int = 1) -> Value:
        """A Python number as a value. A value stays what it is, spread over the lanes if it has one."""
        if isinstance(number, Value):
            return number.spread(lanes) if lanes > 1 else number
        return Value(self, element, lanes, -1, number)

    def alike(self, *operands: Operand) -> list[Value]:
        """The operands with one type and number of lanes."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        element = values[0].element if values else F64 if float in map(type, operands) else I64
        lanes = max([value.lanes for value in values], default=1)
        return [self.constant(operand, element, lanes) for operand in operands]

    def name(self, element: str, lanes: int = 1) -> Value:
        return Value(self, element, lanes, next(self._serials))

    def let(self, element: str, lanes: int, opcode: str, *operands: Name, attribute: Any = None) -> Value:
        """An operation that has a result."""
        result = Value(self, element, lanes, next(self._serials))
        self.body.append(Operation(result, opcode, operands, attribute))
        return result

    def do(self, opcode: str, *operands: Name, attribute: Any = None) -> None:
        self.body.append(Operation(None, opcode, operands, attribute))


class Value(Name):
    """A number or mask in each of `lanes` lanes. Python numbers and single lanes spread to match.

    Integers wrap around; `>>` shifts zeros in. No fast-math flag is ever set.
    """

    __slots__ = ("k",)

    def __init__(self, k: Code, element: str, lanes: int, serial: int, number: float | None = None) -> None:
        self.k, self.element, self.lanes, self.serial, self.number = k, element, lanes, serial, number

    def __bool__(self) -> bool:
        raise TypeError("a generated value is not known yet: use `with k.when(...)` or `k.where`")

    def _apply(self, opcode: str, left: Operand, right: Operand, attribute: Any = None) -> Value:
        a, b = self.k.alike(left, right)
        element = MASK if opcode in COMPARISONS else a.element
        if opcode == "!=" and b.number == 0 and a.serial in self.k.masks:
            return self.k.masks[a.serial]
        if a.element == I64 and opcode in FOLDED:
            x, y = a.number, b.number
            if x is not None and y is not None and max(abs(x), abs(y)) < LARGEST_FOLDED:
                return self.k.constant(FOLDED[opcode](x, y), element, a.lanes)
            if (opcode, y) in (("add", 0), ("subtract", 0), ("multiply", 1)) or (opcode, x) == (
                "multiply",
                0,
            ):
                return a
            if (opcode, x) in (("add", 0), ("multiply", 1)) or (opcode, y) == ("multiply", 0):
                return b
        return self.k.let(element, a.lanes, opcode, a, b, attribute=attribute)

    # fmt: off
    def __add__(self, other: Operand) -> Value: return self._apply("add", self, other)
    def __radd__(self, other: Operand) -> Value: return self._apply("add", other, self)
    def __sub__(self, other: Operand) -> Value: return self._apply("subtract", self, other)
    def __rsub__(self, other: Operand) -> Value: return self._apply("subtract", other, self)
    def __mul__(self, other: Operand) -> Value: return self._apply("multiply", self, other)
    def __rmul__(self, other: Operand) -> Value: return self._apply("multiply", other, self)
    def __truediv__(self, other: Operand) -> Value: return self._apply("divide", self, other)
    def __rtruediv__(self, other: Operand) -> Value: return self._apply("divide", other, self)
    def __floordiv__(self, other: Operand) -> Value: return self._apply("divide", self, other, "unsigned")
    def __rfloordiv__(self, other: Operand) -> Value: return self._apply("divide", other, self, "unsigned")
    def __mod__(self, other: Operand) -> Value: return self._apply("remainder", self, other, "unsigned")
    def __and__(self, other: Operand) -> Value: return self._apply("and", self, other)
    def __or__(self, other: Operand) -> Value: return self._apply("or", self, other)
    def __xor__(self, other: Operand) -> Value: return self._apply("xor", self, other)
    def __lshift__(self, other: Operand) -> Value: return self._apply("shift_left", self, other)
    def __rshift__(self, other: Operand) -> Value: return self._apply("shift_right", self, other)
    def __invert__(self) -> Value: return self ^ -1
    def __neg__(self) -> Value: return self * -1
    def __lt__(self, other: Operand) -> Value: return self._apply("<", self, other)
    def __le__(self, other: Operand) -> Value: return self._apply("<=", self, other)
    def __gt__(self, other: Operand) -> Value: return self._apply(">", self, other)
    def __ge__(self, other: Operand) -> Value: return self._apply(">=", self, other)
    def __eq__(self, other: Operand) -> Value: return self._apply("==", self, other)  # type: ignore[override]
    def __ne__(self, other: Operand) -> Value: return self._apply("!=", self, other)  # type: ignore[override]
    # fmt: on

    def to(self, element: str) -> Value:
        """The same number as another type. A float must fit the integer that it is truncated to."""
        if element == self.element:
            return self
        if (self.element, element) == (I64, F64) and self.number is not None:
            return self.k.constant(float(self.number), F64, self.lanes)
        return self.k.let(element, self.lanes, "convert", self)

    def bits_as(self, element: str) -> Value:
        return self if element == self.element else self.k.let(element, self.lanes, "bits", self)

    def any(self) -> Value:
        """Whether this mask holds in some lane."""
        return self if self.lanes == 1 else self.k.let(MASK, 1, "any", self)

    def lane(self, index: Size) -> Value:
        return self if self.lanes == 1 else self.k.let(self.element, 1, "lane", self, self.k.constant(index))

    def with_lane(self, index: int, value: Value) -> Value:
        return self.k.let(self.element, self.lanes, "with_lane", self, value, self.k.constant(index))

    def shuffle(self, order: list[int], other: Value | None = None) -> Value:
        """The lanes numbered in `order`, where those of `other` follow this one's."""
        if len(order) == 1:
            return (self if other is None or order[0] < self.lanes else other).lane(order[0] % self.lanes)
        second = self if other is None else other
        return self.k.let(self.element, len(order), "shuffle", self, second, attribute=order)

    def spread(self, lanes: int) -> Value:
        """A single lane repeated."""
        if lanes == self.lanes:
            return self
        assert self.lanes == 1
        if self.number is not None:
            return self.k.constant(self.number, self.element, lanes)
        return self.k.constant(0, self.element, lanes).with_lane(0, self).shuffle([0] * lanes)

    def padded(self, lanes: int, padding: float) -> Value:
        """More lanes, the new ones holding `padding`."""
        if lanes == self.lanes:
            return self
        if self.lanes == 1:
            return self.k.constant(padding, self.element, lanes).with_lane(0, self)
        order = [min(lane, self.lanes) for lane in range(lanes)]
        return self.shuffle(order, self.k.constant(padding, self.element, self.lanes))


class Pointer:
    """An address of numbers. Nothing checks its bounds. Indexing widens an integer to 64 bits."""

    __slots__ = ("base", "element", "k", "skipped")

    def __init__(self, base: Value, element: str, skipped: int = 0) -> None:
        self.k, self.base, self.element = base.k, base, element
        self.skipped = skipped  # a constant offset, which takes no statement until it is used

    @property
    def address(self) -> Value:
        return self._moved(self.k.constant(self.skipped)) if self.skipped else self.base

    def _moved(self, count: Value) -> Value:
        return self.k.let(POINTER, 1, "offset", self.base, count, attribute=self.element)

    def __add__(self, count: Size) -> Pointer:
        if isinstance(count, Value) and count.number is None:
            return Pointer(self._moved(count), self.element, self.skipped)
        known = count.number if isinstance(count, Value) else count
        return Pointer(self.base, self.element, self.skipped + int(known or 0))

    def __getitem__(self, index: Size) -> Value:
        value = self.load(index, 1)
        return value.to(I64) if self.element in (I32, I8) else value

    def __setitem__(self, index: Size, value: Operand) -> None:
        """Store all the value's lanes, from `index` on."""
        stored = value.to(self.element) if isinstance(value, Value) else self.k.constant(value, self.element)
        self.k.do("store", (self + index).address, stored)

    def load(self, index: Size, lanes: int, mask: Value | None = None) -> Value:
        masks = () if mask is None else (mask,)
        return self.k.let(self.element, lanes, "load", (self + index).address, *masks)

    def store(self, value: Value, mask: Value | None = None) -> None:
        self.k.do("store", self.address, value, *(() if mask is None else (mask,)))

    def gather(self, offsets: Value, mask: Value | None = None) -> Value:
        """A lane from each of those numbers of bytes further on."""
        mask = self.k.constant(1, MASK, offsets.lanes) if mask is None else mask
        return self.k.let(self.element, offsets.lanes, "gather", self.address, offsets, mask)

    def scatter(self, value: Value, offsets: Value, mask: Value | None = None) -> None:
        mask = self.k.constant(1, MASK, offsets.lanes) if mask is None else mask
        self.k.do("scatter", self.address, value, offsets, mask)

    def pointer(self, index: Size, element: str = F64) -> Pointer:
        """The address that is kept in this word."""
        return Pointer(self.k.let(POINTER, 1, "load", (self + index).address), element)

    def prefetch(self, index: Size, level: int = 1) -> None:
        """Start fetching a line into the cache of that level. Any address is safe."""
        self.k.do("prefetch", (self + index).address, attribute=level)

    def viewed_as(self, element: str) -> Pointer:
        return self if element == self.element else Pointer(self.address, element)

    def is_same(self, other: Pointer) -> Value:
        return self.address == other.address


class Variable:
    """A value that loops and branches may change. LLVM keeps it in a register."""

    def __init__(self, k: Code, initial: Value) -> None:
        self.k, self.name = k, k.let(initial.element, initial.lanes, "variable")
        self.value = initial

    @property
    def value(self) -> Value:
        return self.k.let(self.name.element, self.name.lanes, "get", self.name)

    @value.setter
    def value(self, value: Operand) -> None:
        self.k.do("set", self.name, self.k.constant(value, self.name.element, self.name.lanes))
