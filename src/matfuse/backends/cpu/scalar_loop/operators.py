"""Machine code for operators on scalars of known types. It agrees with their references bit for bit.

Whatever Python does exactly and doubles cannot, such as dividing ints beyond 2^53, fails a check instead.
"""

from __future__ import annotations

import math
import operator as python
from collections.abc import Callable
from typing import Any

from matfuse.backends.cpu.scalar_loop.values import Checked, Number, Tag, Typed, Unsupported, number
from matfuse.frontends.dml.builtins import bitwise
from matfuse.frontends.dml.builtins.arithmetic import POWER, QUOTIENT, REMAINDER
from matfuse.ir import Operator
from matfuse.loops.ir import BYTES, F64, I32, I64
from matfuse.loops.values import Value
from matfuse.loops.vector_math import VectorMath
from matfuse.ops.core import arithmetic, basics
from matfuse.ops.core.map import Cellwise
from matfuse.ops.library import casts, control

LARGEST_EXACT_INT = 2**53
SMALLEST_INT = -(2**63)


class ScalarMath(VectorMath):
    """For one number at a time the C library is as quick as inline code, and rounds as the reference does."""

    def product(self, a: Value, b: Value) -> Value:
        return a * b + 0.0

    def exp(self, x: Value) -> Value:
        return self.libm("exp", x)

    def log(self, x: Value) -> Value:
        return self.libm("log", x)

    def tanh(self, x: Value) -> Value:
        return self.libm("tanh", x)


def is_primitive(op: Operator) -> bool:
    return op in CONVERSIONS or isinstance(op, Cellwise)


def apply(c: Checked, op: Operator, *operands: Typed) -> Number:
    """A primitive operator, on operands that it is known to accept."""
    if not isinstance(op, Cellwise):
        return CONVERSIONS[op](c, *operands)
    on_tensors = any(operand.tag is Tag.CELL for operand in operands)
    if op in ON_SCALARS and not on_tensors:
        return ON_SCALARS[op](c, *operands)
    if not op.fusable or not (on_tensors or op.scalar == op.on_doubles):
        raise Unsupported
    result = op.formula(ScalarMath(c.k), *[operand.double for operand in operands])
    return Typed(Tag.CELL if on_tensors else Tag.DOUBLE, result)


def _are_ints(*operands: Typed) -> bool:
    return all(operand.tag is Tag.INT for operand in operands)


def _without_overflow(c: Checked, name: str, a: Value, b: Value) -> Typed:
    c.require(~c.k.overflows(name, a, b))
    return Typed(Tag.INT, c.k.let(I64, 1, name, a, b))


def _arithmetic(name: str, on_doubles: Callable[[Any, Any], Any]) -> Callable[..., Typed]:
    def emit(c: Checked, a: Typed, b: Typed) -> Typed:
        if _are_ints(a, b):
            return _without_overflow(c, name, a.value, b.value)
        return Typed(Tag.DOUBLE, on_doubles(a.double, b.double))

    return emit


def _is_exact(x: Typed) -> Value:
    return (x.value >= -LARGEST_EXACT_INT) & (x.value <= LARGEST_EXACT_INT)


def _divide(c: Checked, a: Typed, b: Typed) -> Typed:
    if Tag.DOUBLE not in (a.tag, b.tag):
        c.require(_is_exact(a) & _is_exact(b))
    return Typed(Tag.DOUBLE, a.double / b.double)


def _quotient(c: Checked, a: Typed, b: Typed) -> Typed:
    if not _are_ints(a, b):
        return Typed(Tag.DOUBLE, c.k.intrinsic("trunc", _divide(c, a, b).value) + 0.0)
    c.require((b.value != 0) & ((a.value != SMALLEST_INT) | (b.value != -1)))
    return Typed(Tag.INT, a.value / b.value)


def _remainder(c: Checked, a: Typed, b: Typed) -> Typed:
    whole = _quotient(c, a, b)
    element = whole.value.element
    return Typed(whole.tag, a.value.to(element) - whole.value * b.value.to(element))


def _negate(c: Checked, a: Typed) -> Typed:
    if _are_ints(a):
        c.require(a.value != SMALLEST_INT)
        return Typed(Tag.INT, -a.value)
    return Typed(Tag.DOUBLE, -a.double)


def _absolute(c: Checked, a: Typed) -> Typed:
    if _are_ints(a):
        return Typed(Tag.INT, c.k.larger(a.value, _negate(c, a).value))
    return Typed(Tag.DOUBLE, c.k.intrinsic("fabs", a.double))


def _power(c: Checked, a: Typed, b: Typed) -> Typed:
    result = c.k.variable(a.double * a.double)
    with c.k.when(b.double != 2.0):
        result.value = POWER.formula(ScalarMath(c.k), a.double, b.double)
    return Typed(Tag.DOUBLE, result.value)


def _extreme(beats: Callable[[Any, Any], Any]) -> Callable[..., Typed]:
    def emit(c: Checked, a: Typed, b: Typed) -> Typed:
        if _are_ints(a, b):
            return Typed(Tag.INT, c.k.where(beats(b.value, a.value), b.value, a.value))
        x, y = a.double, b.double
        return Typed(Tag.DOUBLE, c.k.where(y != y, y, c.k.where(beats(y, x), y, x)))

    return emit


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[..., Typed]:
    def emit(c: Checked, a: Typed, b: Typed) -> Typed:
        if a.value.element == b.value.element:
            return Typed.boolean(compare(a.value, b.value))
        c.require((a.double != b.double) | _is_exact(b if a.tag is Tag.DOUBLE else a))
        return Typed.boolean(compare(a.double, b.double))

    return emit


def _logic(combine: Callable[[Any, Any], Any]) -> Callable[..., Typed]:
    return lambda c, a, b: Typed.boolean(combine(a.value != 0, b.value != 0))


def _choose(c: Checked, test: Typed, yes: Typed, no: Typed) -> Number:
    holds, k = test.value != 0, c.k
    return number(yes.tags | no.tags, k.where(holds, yes.tag, no.tag), k.where(holds, yes.bits, no.bits))


def _saturated(c: Checked, x: Value, element: str) -> Value:
    """A double truncated to the nearest integer of that type; NaN is 0."""
    k, limit = c.k, 2 ** (8 * BYTES[element] - 1)
    return k.where(x >= limit, limit - 1, k.where(x <= -limit, -limit, k.where(x == x, x.to(element), 0)))


def _bitwise(instruction: str) -> Callable[..., Typed]:
    def emit(c: Checked, a: Typed, b: Typed) -> Typed:
        x, y = _saturated(c, a.double, I32), _saturated(c, b.double, I32)
        y = y & 31 if instruction in ("shift_left", "ashr") else y
        word = (
            (x.to(I64) >> y.to(I64)).to(I32) if instruction == "ashr" else c.k.let(I32, 1, instruction, x, y)
        )
        return Typed(Tag.INT, word.to(I64)) if _are_ints(a, b) else Typed(Tag.DOUBLE, word.to(F64))

    return emit


def _as_integer(c: Checked, x: Typed) -> Typed:
    return Typed(Tag.INT, _saturated(c, x.value, I64) if x.value.element == F64 else x.value)


def _assert(c: Checked, condition: Typed) -> Typed:
    c.require(condition.value != 0)
    return condition  # which nothing reads


ON_SCALARS: dict[Operator, Callable[..., Number]] = {
    arithmetic.ADD: _arithmetic("add", python.add),
    arithmetic.SUBTRACT: _arithmetic("subtract", python.sub),
    arithmetic.MULTIPLY: _arithmetic("multiply", python.mul),
    arithmetic.DIVIDE: _divide,
    QUOTIENT: _quotient,
    REMAINDER: _remainder,
    arithmetic.NEGATE: _negate,
    arithmetic.ABS: _absolute,
    POWER: _power,
    arithmetic.MINIMUM: _extreme(python.lt),
    arithmetic.MAXIMUM: _extreme(python.gt),
    arithmetic.EQUAL: _comparison(python.eq),
    arithmetic.UNEQUAL: _comparison(python.ne),
    arithmetic.LESS: _comparison(python.lt),
    arithmetic.AT_MOST: _comparison(python.le),
    arithmetic.GREATER: _comparison(python.gt),
    arithmetic.AT_LEAST: _comparison(python.ge),
    arithmetic.AND: _logic(python.and_),
    arithmetic.OR: _logic(python.or_),
    arithmetic.XOR: _logic(python.xor),
    arithmetic.NOT: lambda c, a: Typed.boolean(a.value == 0),
    arithmetic.IF_ELSE: _choose,
    arithmetic.IS_NAN: lambda c, a: Typed.boolean(a.value != a.value),
    arithmetic.IS_INFINITE: lambda c, a: Typed.boolean(c.k.intrinsic("fabs", a.double) == math.inf),
    bitwise.BITWISE_AND: _bitwise("and"),
    bitwise.BITWISE_OR: _bitwise("or"),
    bitwise.BITWISE_XOR: _bitwise("xor"),
    bitwise.SHIFT_LEFT: _bitwise("shift_left"),
    bitwise.SHIFT_RIGHT: _bitwise("ashr"),
}

CONVERSIONS: dict[Operator, Callable[..., Number]] = {
    casts.AS_DOUBLE: lambda c, x: Typed(Tag.DOUBLE, x.double),
    casts.AS_INTEGER: _as_integer,
    casts.AS_BOOLEAN: lambda c, x: Typed.boolean(x.value != 0),
    basics.AS_SCALAR: lambda c, x: Typed(Tag.DOUBLE, x.double),
    basics.AS_MATRIX: lambda c, x: Typed(Tag.CELL, x.double),
    control.ASSERT: _assert,
}
