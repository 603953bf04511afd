"""Java's operators: the types that each takes and gives, and its arithmetic."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from matfuse.ops.library.frames.java.conversions import (
    NUMERIC,
    as_text,
    assigned,
    converted,
    fits_as_constant,
    is_subtype,
    non_null,
    promoted,
    type_of,
    unboxed,
)
from matfuse.ops.library.frames.java.tree import Choice, Constant, Expression, call
from matfuse.ops.library.frames.java.values import BITS, BLANKS, BOXES, Thrown, to_single, wrapper
from matfuse.support.errors import ArgumentError
from matfuse.values import require_memory

Binary = Callable[[Any, Any], Any]


def nonzero(divisor: int) -> int:
    if divisor == 0:
        raise Thrown("ArithmeticException", "an integer is divided by zero")
    return divisor


def _quotient(a: int, b: int) -> int:
    """Rounded towards zero."""
    size = abs(a) // abs(nonzero(b))
    return size if (a < 0) == (b < 0) else -size


def _divide(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _remainder(a: float, b: float) -> float:
    return math.fmod(a, b) if b and not math.isinf(a) else math.nan


RING: dict[str, Binary] = {"+": operator.add, "-": operator.sub, "*": operator.mul}
BITWISE: dict[str, Binary] = {"&": operator.and_, "|": operator.or_, "^": operator.xor}
INTEGRAL = RING | BITWISE | {"/": _quotient, "%": lambda a, b: a - b * _quotient(a, b)}
FLOATING = RING | {"/": _divide, "%": _remainder}
EQUALITY: dict[str, Binary] = {"==": operator.eq, "!=": operator.ne}
COMPARISONS = EQUALITY | {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
SHIFTS = ("<<", ">>", ">>>")


def unary(symbol: str, operand: Expression) -> Expression:
    type = unboxed(operand.type)
    if type not in {"!": ("boolean",), "~": BITS}.get(symbol, NUMERIC):
        raise ArgumentError(f"Java's `{symbol}` does not apply to `{operand.type}`")
    if symbol == "!":
        return call("boolean", "!", operator.not_, converted(operand, "boolean"))
    type = promoted(type)
    if symbol == "+":
        return converted(operand, type)
    return binary("*" if symbol == "-" else "^", operand, Constant("int", -1))


def binary(symbol: str, left: Expression, right: Expression) -> Expression:
    types = {unboxed(left.type), unboxed(right.type)}
    if symbol == "+" and "String" in types:
        return call("String", "String +", operator.add, as_text(left), as_text(right))
    if symbol in EQUALITY and left.type not in BOXES and right.type not in BOXES:
        return _identity(symbol, left, right)
    if types == {"boolean"}:
        left, right = converted(left, "boolean"), converted(right, "boolean")
        if symbol == "&&":
            return Choice("boolean", left, right, Constant("boolean", False))
        if symbol == "||":
            return Choice("boolean", left, Constant("boolean", True), right)
        if run := (BITWISE | EQUALITY).get(symbol):
            return call("boolean", f"boolean {symbol}", run, left, right)
    if symbol in SHIFTS and types <= BITS.keys():
        return _shift(symbol, left, right)
    if types <= set(NUMERIC):
        type = promoted(*types)
        operands = converted(left, type), converted(right, type)
        if run := COMPARISONS.get(symbol):
            return call("boolean", f"{type} {symbol}", run, *operands)
        if run := (INTEGRAL if type in BITS else FLOATING).get(symbol):
            return call(type, f"{type} {symbol}", _within(type, run), *operands)
    hint = "a cell is a `String`; read a number from it with `Double.parseDouble`"
    raise ArgumentError(
        f"Java's `{symbol}` does not apply to `{left.type}` and `{right.type}`",
        hint=hint if "String" in types and types & set(NUMERIC) else None,
    )


def _within(type: str, exact: Binary) -> Binary:
    if type == "double":
        return exact
    narrow = to_single if type == "float" else wrapper(type)
    return lambda a, b: narrow(exact(a, b))


def _shift(symbol: str, left: Expression, right: Expression) -> Expression:
    type = promoted(left.type)
    bits = BITS[type]
    shifts: dict[str, Binary] = {
        "<<": lambda a, count: a << count % bits,
        ">>": lambda a, count: a >> count % bits,
        ">>>": lambda a, count: a % (1 << bits) >> count % bits,
    }
    run = _within(type, shifts[symbol])
    return call(type, f"{type} {symbol}", run, converted(left, type), converted(right, "long"))


def _identity(symbol: str, left: Expression, right: Expression) -> Expression:
    if "null" not in (left.type, right.type):
        raise ArgumentError(
            f"Java's `{symbol}` compares the addresses of a `{left.type}` and a `{right.type}`, "
            "not their values",
            hint=f"write `{'!' * (symbol == '!=')}a.equals(b)`",
        )
    return call("boolean", f"null {symbol}", operator.is_ if symbol == "==" else operator.is_not, left, right)


def conditional(condition: Expression, then: Expression, otherwise: Expression) -> Expression:
    type = _common_type(then, otherwise)
    condition = assigned(condition, "boolean", "the condition of `?:`")
    return Choice(type, condition, converted(then, type), converted(otherwise, type))


def _common_type(a: Expression, b: Expression) -> str:
    if a.type == b.type:
        return a.type
    types = {unboxed(a.type), unboxed(b.type)}
    if len(types) == 1 or types == {"byte", "short"}:
        return max(types)
    if types <= set(NUMERIC):
        narrow = [
            unboxed(x.type) for x, other in ((a, b), (b, a)) if fits_as_constant(other, unboxed(x.type))
        ]
        return narrow[0] if narrow else promoted(*types)
    first, second = (BOXES.get(x.type, x.type) for x in (a, b))
    return second if is_subtype(first, second) else first if is_subtype(second, first) else "Object"


def instance_of(operand: Expression, type: str) -> Expression:
    def holds(value: Any) -> bool:
        return value is not None and type in ("Object", BOXES.get(type_of(value), type_of(value)))

    if operand.type in BOXES or type in BOXES:
        raise ArgumentError(f"Java's `instanceof` does not apply to `{operand.type}` and `{type}`")
    return call("boolean", "instanceof", holds, converted(operand, "Object"))


def element(array: Expression, index: Expression) -> Expression:
    if not array.type.endswith("[]"):
        hint = "`charAt` gives a character; with `margin=1` or `margin=2` the parameter is an array"
        raise ArgumentError(f"a `{array.type}` is no array", hint=hint if array.type == "String" else None)
    type, index = array.type.removesuffix("[]"), assigned(index, "int", "an index")
    return call(type, "[]", _element, non_null(array), index, gives_null=type not in BOXES)


def _element(array: list[Any], at: int) -> Any:
    if not 0 <= at < len(array):
        raise Thrown("ArrayIndexOutOfBoundsException", f"an array of length {len(array)} has no index {at}")
    return array[at]


def array_of(type: str, elements: Sequence[Expression]) -> Expression:
    operands = [assigned(each, type, "an element of the array") for each in elements]
    return call(f"{type}[]", "{}", lambda *values: list(values), *operands)


def blank_array(type: str, length: Expression) -> Expression:
    def allocate(count: int) -> list[Any]:
        if count < 0:
            raise Thrown("NegativeArraySizeException", str(count))
        require_memory(8 * count, f"an array of {count} elements")
        return [BLANKS.get(type)] * count

    return call(f"{type}[]", "new []", allocate, assigned(length, "int", "the length of an array"))
