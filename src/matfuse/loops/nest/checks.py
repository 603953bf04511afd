"""Code that may give up, and DML's dynamically typed numbers in it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from matfuse.loops.builder import Kernel
from matfuse.loops.ir import F64, I64
from matfuse.loops.nest.program import Tag
from matfuse.loops.values import Size, Value

LARGEST_COUNT = 2**61  # of indices and loop bounds, so that their differences cannot overflow


class Unsupported(Exception):
    """The statement being lowered must be left to the interpreter."""


@dataclass(frozen=True, eq=False)
class Typed:
    """A number whose type is known while compiling. A boolean is the integer 0 or 1."""

    tag: Tag
    value: Value

    @staticmethod
    def from_bits(tag: Tag, bits: Value) -> Typed:
        return Typed(tag, bits.bits_as(F64) if tag is Tag.DOUBLE else bits)

    @property
    def tags(self) -> frozenset[Tag]:
        return frozenset({self.tag})

    @property
    def bits(self) -> Value:
        return self.value.bits_as(I64)

    @property
    def double(self) -> Value:
        return self.value.to(F64)


@dataclass(frozen=True, eq=False)
class Tagged:
    """A number with one of several types, such as a sum that starts as the int 0."""

    tags: frozenset[Tag]
    tag: Value
    bits: Value


Number = Typed | Tagged


def number(tags: frozenset[Tag], tag: Value, bits: Value) -> Number:
    if not tags:
        raise Unsupported
    return Tagged(tags, tag, bits) if len(tags) > 1 else Typed.from_bits(min(tags), bits)


def is_same(a: Size, b: Size) -> bool:
    """Whether two sizes are known to be equal while compiling."""
    return a is b or (isinstance(a, int) and isinstance(b, int) and a == b)


def known(size: Size) -> Size:
    """As a Python int, if it is a constant."""
    return int(size.number) if isinstance(size, Value) and size.number is not None else size


class Checked:
    """Writes the code of one statement, which leaves the section `failed` if anything is amiss."""

    def __init__(self, k: Kernel, failed: int) -> None:
        self.k, self.failed = k, failed
        self.failures = 0  # the ways to leave it, so far

    def require(self, condition: Value | bool) -> None:
        if isinstance(condition, Value) and condition.number is None:
            self.failures += 1
            self.k.leave(self.failed, unless=condition)
        elif not (condition.number if isinstance(condition, Value) else condition):
            raise Unsupported

    def fail(self) -> None:
        self.failures += 1
        self.k.leave(self.failed)

    def equal(self, a: Size, b: Size) -> Size:
        """Require it of two sizes, and give the one that says more."""
        if not is_same(a, b):
            self.require(a == b)
        return b if isinstance(b, int) else a

    def by_type(self, operands: Sequence[Number], compute: Callable[..., Number]) -> Number:
        """Write `compute(*typed)` once for each combination of types that the operands may have."""
        k = self.k
        varying = next((operand for operand in operands if isinstance(operand, Tagged)), None)
        if varying is None:
            return compute(*operands)
        tag, bits, tags = k.variable(0), k.variable(0), frozenset[Tag]()
        for case in sorted(varying.tags):
            with k.when(varying.tag == case):
                typed = Typed.from_bits(case, varying.bits)
                try:
                    result = self.by_type([typed if each is varying else each for each in operands], compute)
                except Unsupported:
                    self.fail()
                else:
                    tag.value, bits.value, tags = result.tag, result.bits, tags | result.tags
        return number(tags, tag.value, bits.value)

    def count(self, operand: Number) -> Size:
        """As an index, a size or a loop's bound: truncated."""

        def truncated(x: Typed) -> Typed:
            if x.value.number is None:
                if x.tag is Tag.DOUBLE:
                    self.require(self.k.intrinsic("fabs", x.value) < LARGEST_COUNT)
                else:
                    self.require((x.value > -LARGEST_COUNT) & (x.value < LARGEST_COUNT))
                return Typed(Tag.INT, x.value.to(I64))
            self.require(abs(x.value.number) < LARGEST_COUNT)
            return Typed(Tag.INT, self.k.constant(int(x.value.number)))

        return known(self.by_type([operand], truncated).bits)

    def double(self, operand: Number) -> Value:
        if isinstance(operand, Typed):
            return operand.double
        as_int = operand.bits.to(F64)
        return self.k.where(operand.tag == Tag.DOUBLE, operand.bits.bits_as(F64), as_int)
