"""DML's dynamically typed scalars in generated code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from matfuse.ir import Facts
from matfuse.loops.builder import Kernel
from matfuse.loops.ir import F64, I64
from matfuse.loops.values import Value


class Tag(IntEnum):
    """What a variable holds."""

    OTHER = 0  # nothing, or something that stays with the interpreter
    BOOL = 1
    INT = 2
    DOUBLE = 3
    CELL = 4  # a 1 x 1 matrix
    DENSE = 5
    SPARSE = 6


TAG_OF_TYPE = {bool: Tag.BOOL, int: Tag.INT, float: Tag.DOUBLE}
FACTS = {**{tag: Facts.scalar(kind) for kind, tag in TAG_OF_TYPE.items()}, Tag.CELL: Facts.matrix(1, 1)}
LARGEST_COUNT = 2**61  # of indices and loop bounds, so that their differences cannot overflow


class Unsupported(Exception):
    """The statement being emitted must be left to the interpreter."""


@dataclass(frozen=True, eq=False)
class Typed:
    """A value whose type is known while compiling. A boolean is the integer 0 or 1."""

    tag: Tag
    value: Value

    @staticmethod
    def from_bits(tag: Tag, bits: Value) -> Typed:
        return Typed(tag, bits.bits_as(F64) if tag in (Tag.DOUBLE, Tag.CELL) else bits)

    @staticmethod
    def boolean(mask: Value) -> Typed:
        return Typed(Tag.BOOL, mask.to(I64))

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
    """A value with one of several types, such as a sum that starts as the int 0."""

    tags: frozenset[Tag]
    tag: Value
    bits: Value


Number = Typed | Tagged


def number(tags: frozenset[Tag], tag: Value, bits: Value) -> Number:
    if not tags:
        raise Unsupported
    return Tagged(tags, tag, bits) if len(tags) > 1 else Typed.from_bits(min(tags), bits)


class Checked:
    """Emits code for one statement, which leaves by the label `failed` if anything is amiss."""

    def __init__(self, k: Kernel, failed: int) -> None:
        self.k, self.failed = k, failed

    def require(self, condition: Value) -> None:
        self.k.leave(self.failed, unless=condition)

    def fail(self) -> None:
        self.k.leave(self.failed)

    def by_type(self, operands: Sequence[Number], compute: Callable[..., Number]) -> Number:
        """Emit `compute(*typed)` once for each combination of types that the operands may have."""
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

    def count(self, operand: Number) -> Value:
        """As an index or a loop's bound: truncated."""

        def truncated(x: Typed) -> Typed:
            self.require((x.value > -LARGEST_COUNT) & (x.value < LARGEST_COUNT))
            return Typed(Tag.INT, x.value.to(I64))

        return self.by_type([operand], truncated).bits

    def double(self, operand: Number) -> Value:
        return self.by_type([operand], lambda x: Typed(Tag.DOUBLE, x.double)).bits.bits_as(F64)

    def condition(self, operand: Number) -> Value:
        def truth(x: Typed) -> Typed:
            if x.tag is Tag.CELL:
                raise Unsupported
            return Typed.boolean(x.value != 0)

        return self.by_type([operand], truth).bits != 0
