"""DML's arithmetic on scalars, where types matter: ints stay ints, and strings join and compare."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from matfuse.support.errors import ArgumentError
from matfuse.values import Scalar, require_memory
from matfuse.values.text import format_scalar

LARGEST_INT = 2**63 - 1


def add(a: Any, b: Any) -> Any:
    if type(a) is int and type(b) is int:
        return _in_range(a + b)
    if type(a) is str or type(b) is str:
        a, b = format_scalar(a), format_scalar(b)
        require_memory(2 * (len(a) + len(b)), "joining these strings")
        return a + b
    return float(a) + b


def subtract(a: Any, b: Any) -> Any:
    return _in_range(a - b) if _both_ints("-", a, b) else float(a) - b


def multiply(a: Any, b: Any) -> Any:
    return _in_range(a * b) if _both_ints("*", a, b) else float(a) * b


def divide(a: Any, b: Any) -> float:
    _both_ints("/", a, b)
    if b:
        return float(a / b)
    return math.copysign(math.inf, a) * math.copysign(1, b) if a and a == a else math.nan


def quotient(a: Any, b: Any) -> Any:
    if not _both_ints("%/%", a, b):
        exact = divide(a, b)
        return float(math.trunc(exact)) if math.isfinite(exact) else exact
    if b == 0:
        raise ArgumentError(
            "cannot divide an int by zero", hint="with doubles, the result is Infinity or NaN"
        )
    return _in_range(abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1))


def remainder(a: Any, b: Any) -> Any:
    return a - quotient(a, b) * b


def negate(a: Any) -> Any:
    return _in_range(-a) if _both_ints("-", a, 0) else -float(a)


def absolute(a: Any) -> Any:
    return _in_range(abs(a)) if _both_ints("abs", a, 0) else abs(float(a))


def extreme(choose: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """`min` or `max`, in which NaN wins."""

    def pick(a: Any, b: Any) -> Any:
        if _both_ints(choose.__name__, a, b):
            return choose(a, b)
        return math.nan if a != a or b != b else float(choose(a, b))

    return pick


def comparison(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    """Beside a string, a number compares as its text."""

    def test(a: Any, b: Any) -> bool:
        if type(a) is str or type(b) is str:
            return compare(format_scalar(a), format_scalar(b))
        return compare(a, b)

    return test


def truth(a: Scalar) -> bool:
    """Any number but zero is true, NaN too."""
    if type(a) is str:
        raise ArgumentError("expected TRUE, FALSE or a number, not a string")
    return bool(a)


def _both_ints(name: str, a: Any, b: Any) -> bool:
    if type(a) is str or type(b) is str:
        raise ArgumentError(f"`{name}` needs numbers, not a string", hint="as.double() parses one")
    return type(a) is int and type(b) is int


def _in_range(number: int) -> int:
    if not -LARGEST_INT - 1 <= number <= LARGEST_INT:
        raise ArgumentError("the result overflows a 64-bit int", hint="as.double() makes an operand a double")
    return number
