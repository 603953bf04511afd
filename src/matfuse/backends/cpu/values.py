"""Values in generated code. Python's operators on them emit instructions."""

from __future__ import annotations

import itertools
import struct
from typing import Any, TypeAlias

import numpy as np

# The elements of values. `I32` and `I8` are indices and flags, which widen as they are read; cells are not.
F64, F32, I64, I32, I8, MASK = "double", "float", "i64", "i32", "i8", "i1"
BITS = {1: "u8", 2: "u16", 4: "u32", 8: I64}  # an integer of each size
SIGNED = {1: "s8", 2: "s16", 4: "s32", 8: I64}
BYTES = {F64: 8, F32: 4, I32: 4, I8: 1, "u64": 8, "ptr": 8, MASK: 0}
BYTES |= {element: size for table in (BITS, SIGNED) for size, element in table.items()}
FLOATS = (F64, F32)

Operand: TypeAlias = "Value | int | float"
Size: TypeAlias = "Value | int"


def element_of(dtype: np.dtype[Any]) -> str:
    """A boolean is a byte that holds 0 or 1."""
    if dtype.kind == "f":
        return F64 if dtype.itemsize == 8 else F32
    return SIGNED[dtype.itemsize] if dtype.kind == "i" else f"u{8 * dtype.itemsize}"


def is_unsigned(element: str) -> bool:
    return element[0] == "u" or element == MASK


def vector_type(element: str, lanes: int = 1) -> str:
    name = f"i{element[1:]}" if element[0] in "su" else element  # LLVM's integers have no sign
    return name if lanes == 1 else f"<{lanes} x {name}>"


def constant_text(number: float, element: str, lanes: int) -> str:
    if element in FLOATS:
        text = "0x" + struct.pack(">d", number if element == F64 else np.float32(number)).hex()
    else:
        half = 1 << 8 * (BYTES.get(element) or 8) - 1
        text = str((int(number) + half) % (2 * half) - half)
    return text if lanes == 1 else f"splat ({vector_type(element)} {text})"


class Code:
    """The instructions of one function, as LLVM's text."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._declarations: set[str] = set()
        self._entry: list[str] = []
        self._lines: list[str] = []

    def constant(self, number: Operand, element: str = I64, lanes: int = 1) -> Value:
        """A Python number as a value. A value stays what it is, spread over the lanes if it has one."""
        if isinstance(number, Value):
            return number.spread(lanes) if lanes > 1 else number
        return Value(self, element, lanes, constant_text(number, element, lanes))

    def alike(self, *operands: Operand) -> list[Value]:
        """The operands with one type and number of lanes."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        element = values[0].element if values else F64 if float in map(type, operands) else I64
        lanes = max([value.lanes for value in values], default=1)
        return [self.constant(operand, element, lanes) for operand in operands]

    def emit(self, element: str, lanes: int, instruction: str) -> Value:
        """Any LLVM instruction that has a result."""
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return Value(self, element, lanes, name)

    def line(self, instruction: str) -> None:
        self._lines.append(instruction)

    def declare(self, declaration: str) -> None:
        self._declarations.add(declaration)

    def allocate(self, type_text: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._entry.append(f"{name} = alloca {type_text}")
        return name


class Value:
    """A number or mask in each of `lanes` lanes. Python numbers and single lanes spread to match.

    Integers wrap around; `>>` shifts zeros in. No fast-math flag is ever set.
    """

    __slots__ = ("element", "k", "lanes", "ref")

    def __init__(self, k: Code, element: str, lanes: int, ref: str) -> None:
        self.k, self.element, self.lanes, self.ref = k, element, lanes, ref

    @property
    def type(self) -> str:
        return vector_type(self.element, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value is not known yet: use `with k.when(...)` or `k.where`")

    def _arithmetic(self, other: Operand, on_doubles: str, on_integers: str, swap: bool = False) -> Value:
        a, b = self.k.alike(self, other)
        a, b = (b, a) if swap else (a, b)
        return self.k.emit(
            a.element, a.lanes, f"{on_doubles if a.element in FLOATS else on_integers} {a}, {b.ref}"
        )

    def _compare(self, other: Operand, on_doubles: str, on_integers: str) -> Value:
        a, b = self.k.alike(self, other)
        on_integers = on_integers.replace("s", "u") if is_unsigned(a.element) else on_integers
        test = f"fcmp {on_doubles}" if a.element in FLOATS else f"icmp {on_integers}"
        return self.k.emit(MASK, a.lanes, f"{test} {a}, {b.ref}")

    # fmt: off
    def __add__(self, other: Operand) -> Value: return self._arithmetic(other, "fadd", "add")
    def __radd__(self, other: Operand) -> Value: return self._arithmetic(other, "fadd", "add", swap=True)
    def __sub__(self, other: Operand) -> Value: return self._arithmetic(other, "fsub", "sub")
    def __rsub__(self, other: Operand) -> Value: return self._arithmetic(other, "fsub", "sub", swap=True)
    def __mul__(self, other: Operand) -> Value: return self._arithmetic(other, "fmul", "mul")
    def __rmul__(self, other: Operand) -> Value: return self._arithmetic(other, "fmul", "mul", swap=True)
    def __truediv__(self, other: Operand) -> Value: return self._arithmetic(other, "fdiv", "")
    def __rtruediv__(self, other: Operand) -> Value: return self._arithmetic(other, "fdiv", "", swap=True)
    def __floordiv__(self, other: Operand) -> Value: return self._arithmetic(other, "", "udiv")  # of sizes
    def __mod__(self, other: Operand) -> Value: return self._arithmetic(other, "", "urem")  # of sizes
    def __and__(self, other: Operand) -> Value: return self._arithmetic(other, "", "and")
    def __or__(self, other: Operand) -> Value: return self._arithmetic(other, "", "or")
    def __xor__(self, other: Operand) -> Value: return self._arithmetic(other, "", "xor")
    def __lshift__(self, other: Operand) -> Value: return self._arithmetic(other, "", "shl")
    def __rshift__(self, other: Operand) -> Value: return self._arithmetic(other, "", "lshr")
    def __invert__(self) -> Value: return self ^ -1
    def __neg__(self) -> Value: return self * -1
    def __lt__(self, other: Operand) -> Value: return self._compare(other, "olt", "slt")
    def __le__(self, other: Operand) -> Value: return self._compare(other, "ole", "sle")
    def __gt__(self, other: Operand) -> Value: return self._compare(other, "ogt", "sgt")
    def __ge__(self, other: Operand) -> Value: return self._compare(other, "oge", "sge")
    def __eq__(self, other: Operand) -> Value: return self._compare(other, "oeq", "eq")  # type: ignore[override]
    def __ne__(self, other: Operand) -> Value: return self._compare(other, "une", "ne")  # type: ignore[override]
    # fmt: on

    def to(self, element: str) -> Value:
        """The same number as another type. A float must fit the integer that it is truncated to."""
        if element == self.element:
            return self
        grows = BYTES[element] > BYTES[self.element]
        if self.element in FLOATS and element in FLOATS:
            how = "fpext" if grows else "fptrunc"
        elif self.element in FLOATS:
            how = "fptoui" if is_unsigned(element) else "fptosi"
        elif element in FLOATS:
            how = "uitofp" if is_unsigned(self.element) else "sitofp"
        elif BYTES[element] == BYTES[self.element]:
            return Value(self.k, element, self.lanes, self.ref)
        else:
            how = "trunc" if not grows else "zext" if is_unsigned(self.element) else "sext"
        return self.k.emit(element, self.lanes, f"{how} {self} to {vector_type(element, self.lanes)}")

    def bits_as(self, element: str) -> Value:
        return self.k.emit(element, self.lanes, f"bitcast {self} to {vector_type(element, self.lanes)}")

    def lane(self, index: Size) -> Value:
        if self.lanes == 1:
            return self
        return self.k.emit(self.element, 1, f"extractelement {self}, {self.k.constant(index)}")

    def shuffle(self, order: list[int], other: Value | None = None) -> Value:
        """The lanes numbered in `order`, where those of `other` follow this one's."""
        if len(order) == 1:
            return (self if other is None or order[0] < self.lanes else other).lane(order[0] % self.lanes)
        picks = ", ".join(f"i32 {lane}" for lane in order)
        second = f"{self.type} poison" if other is None else other
        return self.k.emit(
            self.element, len(order), f"shufflevector {self}, {second}, <{len(order)} x i32> <{picks}>"
        )

    def spread(self, lanes: int) -> Value:
        """A single lane repeated."""
        if lanes == self.lanes:
            return self
        assert self.lanes == 1
        first = f"insertelement {vector_type(self.element, lanes)} poison, {self}, i64 0"
        return self.k.emit(self.element, lanes, first).shuffle([0] * lanes)

    def padded(self, lanes: int, padding: float) -> Value:
        """More lanes, the new ones holding `padding`."""
        if lanes == self.lanes:
            return self
        if self.lanes == 1:
            filled = self.k.constant(padding, self.element, lanes)
            return self.k.emit(self.element, lanes, f"insertelement {filled}, {self}, i64 0")
        order = [min(lane, self.lanes) for lane in range(lanes)]
        return self.shuffle(order, self.k.constant(padding, self.element, self.lanes))


class Pointer:
    """An address of numbers. Nothing checks its bounds. Indexing widens an integer to 64 bits."""

    __slots__ = ("element", "k", "ref")

    def __init__(self, k: Code, element: str, ref: str) -> None:
        self.k, self.element, self.ref = k, element, ref

    def __add__(self, count: Size) -> Pointer:
        if isinstance(count, int) and count == 0:
            return self
        moved = self.k.emit(
            "ptr", 1, f"getelementptr {vector_type(self.element)}, ptr {self.ref}, {self.k.constant(count)}"
        )
        return Pointer(self.k, self.element, moved.ref)

    def __getitem__(self, index: Size) -> Value:
        value = self.load(index, 1)
        return value.to(I64) if self.element in (I32, I8) else value

    def __setitem__(self, index: Size, value: Operand) -> None:
        """Store all the value's lanes, from `index` on."""
        stored = value.to(self.element) if isinstance(value, Value) else self.k.constant(value, self.element)
        self.k.line(f"store {stored}, ptr {(self + index).ref}, align {BYTES[self.element]}")

    def load(self, index: Size, lanes: int) -> Value:
        loaded = vector_type(self.element, lanes)
        return self.k.emit(
            self.element, lanes, f"load {loaded}, ptr {(self + index).ref}, align {BYTES[self.element]}"
        )

    def prefetch(self, index: Size, level: int = 1) -> None:
        """Start fetching a line into the cache of that level. Any address is safe."""
        self.k.declare("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.k.line(f"call void @llvm.prefetch.p0(ptr {(self + index).ref}, i32 0, i32 {4 - level}, i32 1)")

    def viewed_as(self, element: str) -> Pointer:
        return Pointer(self.k, element, self.ref)

    def is_same(self, other: Pointer) -> Value:
        return self.k.emit(MASK, 1, f"icmp eq ptr {self.ref}, {other.ref}")


class Variable:
    """A value that loops and branches may change. LLVM keeps it in a register."""

    def __init__(self, k: Code, initial: Value) -> None:
        self.k, self.element, self.lanes = k, initial.element, initial.lanes
        self.slot = k.allocate(initial.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return self.k.emit(
            self.element, self.lanes, f"load {vector_type(self.element, self.lanes)}, ptr {self.slot}"
        )

    @value.setter
    def value(self, value: Operand) -> None:
        self.k.line(f"store {self.k.constant(value, self.element, self.lanes)}, ptr {self.slot}")
