"""Operators on numbers. They run the formula that kernels run on cells, and agree with the reference exactly.

Whatever Python does exactly and doubles cannot, such as dividing ints beyond 2^53, fails a check instead.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from matfuse.ir import Facts, Operator
from matfuse.loops.ir import F64, I64
from matfuse.loops.nest.checks import Checked, Number, Typed, Unsupported, number
from matfuse.loops.nest.program import TAG_OF_TYPE, TYPE_OF_TAG, Tag
from matfuse.loops.values import Operand, Value
from matfuse.loops.vector_math import VectorMath
from matfuse.ops.core.arithmetic import IF_ELSE
from matfuse.ops.core.map import Cellwise
from matfuse.ops.library import casts, control

LARGEST_EXACT_INT = 2**53
SMALLEST_INT = -(2**63)


class CellMath(VectorMath):
    """For one cell at a time the C library is as quick as inline code."""

    def exp(self, x: Value) -> Value:
        return self.libm("exp", x)

    def log(self, x: Value) -> Value:
        return self.libm("log", x)

    def tanh(self, x: Value) -> Value:
        return self.libm("tanh", x)

    def libm(self, name: str, *cells: Operand) -> Value:
        if name != "pow":
            return super().libm(name, *cells)
        base, exponent = self.k.alike(*cells)
        result = self.k.variable(base * base)
        if exponent.number != 2:
            with self.k.when(exponent != 2.0):
                result.value = super().libm(name, base, exponent)
        return result.value


class DoubleMath(CellMath):
    """A scalar keeps the sign of a zero, as Python's floats do."""

    def product(self, a: Value, b: Value) -> Value:
        return a * b

    def negative(self, x: Value) -> Value:
        return -x

    def minimum(self, a: Operand, b: Operand) -> Value:
        return super().minimum(b, a)

    def maximum(self, a: Operand, b: Operand) -> Value:
        return super().maximum(b, a)


class Int(Value):
    """An int of DML's: a sum, difference or product that would wrap around fails its check."""

    __slots__ = ("c",)

    def __init__(self, c: Checked, value: Value) -> None:
        super().__init__(value.k, I64, 1, value.serial, value.number)
        self.c = c

    def _apply(self, opcode: str, left: Operand, right: Operand, attribute: Any = None) -> Value:
        if opcode not in ("add", "subtract", "multiply"):
            return super()._apply(opcode, left, right, attribute)
        self.c.require(~self.c.k.overflows(opcode, *self.k.alike(left, right)))
        return Int(self.c, super()._apply(opcode, left, right))


class IntMath(VectorMath):
    def __init__(self, c: Checked) -> None:
        super().__init__(c.k, I64)
        self.c = c

    def product(self, a: Value, b: Value) -> Value:
        return a * b

    def quotient(self, a: Value, b: Value) -> Value:
        self.c.require((b != 0) & ((a != SMALLEST_INT) | (b != -1)))
        return Int(self.c, a / b)


def takes(op: Operator) -> bool:
    return op in CONVERSIONS or (isinstance(op, Cellwise) and "f" in op.fusable)


def apply(c: Checked, op: Operator, *operands: Typed) -> Number:
    """A primitive operator, on operands that it is known to accept."""
    if op in CONVERSIONS:
        return CONVERSIONS[op](c, *operands)
    if not (isinstance(op, Cellwise) and takes(op)):
        raise Unsupported
    result_type = op.facts(*[Facts.scalar(TYPE_OF_TAG[operand.tag]) for operand in operands]).scalar_type
    if result_type not in TAG_OF_TYPE:
        raise Unsupported
    tag, are_whole = TAG_OF_TYPE[result_type], all(operand.tag is not Tag.DOUBLE for operand in operands)
    if are_whole and tag is not Tag.DOUBLE and "i" in op.kinds:
        whole: Value = op.formula(IntMath(c), *[Int(c, operand.value) for operand in operands])
        return Typed(tag, Value(c.k, I64, 1, whole.serial, whole.number))  # addresses need no such checks
    if op.gives_mask or (are_whole and op.divisor is not None):  # where Python does not round the ints first
        for x in [operand.value for operand in operands if operand.tag is Tag.INT]:
            c.require((x >= -LARGEST_EXACT_INT) & (x <= LARGEST_EXACT_INT))
    result: Value = op.formula(DoubleMath(c.k), *[operand.double for operand in operands])
    return Typed(
        tag, (result != 0).to(I64) if tag is Tag.BOOL else result.to(F64 if tag is Tag.DOUBLE else I64)
    )


def _choose(c: Checked, test: Typed, yes: Typed, no: Typed) -> Number:
    """The chosen number keeps its type."""
    holds, k = test.value != 0, c.k
    return number(yes.tags | no.tags, k.where(holds, yes.tag, no.tag), k.where(holds, yes.bits, no.bits))


def _as_integer(c: Checked, x: Typed) -> Typed:
    return Typed(Tag.INT, DoubleMath(c.k).saturated(x.value, I64) if x.tag is Tag.DOUBLE else x.value)


def _assert(c: Checked, condition: Typed) -> Typed:
    c.require(condition.value != 0)
    return condition  # which nothing reads


CONVERSIONS: dict[Operator, Callable[..., Number]] = {
    IF_ELSE: _choose,
    casts.AS_DOUBLE: lambda c, x: Typed(Tag.DOUBLE, x.double),
    casts.AS_INTEGER: _as_integer,
    casts.AS_BOOLEAN: lambda c, x: Typed(Tag.BOOL, (x.value != 0).to(I64)),
    control.ASSERT: _assert,
}
