"""Further maps, for which DML has no name."""

from __future__ import annotations

import math
from typing import Any

from matfuse.ops.core.map import Cellwise


def _floored(m: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """C's exact remainder, and where it must move by `b` to take the sign of `b`."""
    rest = m.libm("fmod", a, b)
    return rest, ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))


def _modulus(m: Any, a: Any, b: Any) -> Any:
    rest, moves = _floored(m, a, b)
    return m.where(moves, rest + b, rest)


def _floor_divide(m: Any, a: Any, b: Any) -> Any:
    rest, moves = _floored(m, a, b)
    if m.is_whole:
        return m.exact_quotient(a - rest, b) - m.number(moves)
    # Not floor(a / b): the quotient may round up to a whole number, as 1 / 0.1 does.
    whole = (a - rest) / b - m.number(moves)
    return m.where(b == 0, a / b, m.floor(whole) + m.number(whole - m.floor(whole) > 0.5))


def _log1p(m: Any, a: Any) -> Any:
    # The factor undoes the rounding of 1 + a, so that the kernels' vector logarithm serves.
    rounded = 1.0 + a
    corrected = m.log(rounded) * (a / (rounded - 1.0))
    return m.where((rounded == 1) | (rounded == math.inf), a, corrected)


MODULUS = Cellwise("mod", _modulus, "The remainder that has the sign of `b`.", kinds="iuf", cost=100)
FLOOR_DIVIDE = Cellwise("floor_divide", _floor_divide, "The quotient, rounded down.", kinds="iuf", cost=120)
RINT = Cellwise("rint", lambda m, a: m.rint(a), "The nearest whole number; halves go to the even one.")
TRUNC = Cellwise("trunc", lambda m, a: m.trunc(a), "Rounded toward zero.")
LOG1P = Cellwise("log1p", _log1p, "`log(1 + a)`, accurate near zero.", cost=45)
COPYSIGN = Cellwise("copysign", lambda m, a, b: m.copysign(a, b), "`a` with the sign of `b`.", absorbs=(0,))

BIT_AND = Cellwise("bitwise_and", lambda m, a, b: a & b, "The bits set in both.", kinds="iu", absorbs=(0, 1))
BIT_OR = Cellwise("bitwise_or", lambda m, a, b: a | b, "The bits set in either.", kinds="iu")
BIT_XOR = Cellwise("bitwise_xor", lambda m, a, b: a ^ b, "The bits set in exactly one.", kinds="iu")
BIT_NOT = Cellwise("invert", lambda m, a: ~a, "The bits that are not set.", kinds="iu")


def _from_libm(name: str, operands: int, kinds: str = "f") -> Cellwise:
    formulas: dict[int, Any] = {1: lambda m, a: m.libm(name, a), 2: lambda m, a, b: m.libm(name, a, b)}
    return Cellwise(name, formulas[operands], f"C's `{name}`.", kinds=kinds, cost=100)


LIBM = {
    **{name: _from_libm(name, 1) for name in ("expm1", "exp2", "log2", "log10", "asinh", "acosh", "atanh")},
    **{name: _from_libm(name, 2) for name in ("atan2", "hypot")},
    "fmod": _from_libm("fmod", 2, "iuf"),
}
