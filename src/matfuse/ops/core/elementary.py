"""Further maps, for which DML has no name."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from matfuse.ops.core.arithmetic import ABS, EXP, KEEP, OR, SIGN, SQRT
from matfuse.ops.core.map import Cellwise, flat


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


def _beside(zero: Any, other: Any) -> Any:
    """The slope of an exact product by one factor. Where its zero beats a NaN, the product is flat."""
    return KEEP(OR(zero, ABS(other) < math.inf), other).branch


def _log_add_exp(m: Any, a: Any, b: Any) -> Any:
    return m.maximum(a, b) + _log1p(m, m.exp(0.0 - m.abs(GAP.formula(m, a, b))))


MODULUS = Cellwise(
    "mod",
    _modulus,
    "The remainder that has the sign of `b`.",
    kinds="iuf",
    cost=100,
    derivative=lambda y, a, b: (1, -FLOOR_DIVIDE(a, b)),
)
FLOOR_DIVIDE: Cellwise = Cellwise(
    "floor_divide", _floor_divide, "The quotient, rounded down.", kinds="iuf", cost=120, derivative=flat
)
RINT = Cellwise(
    "rint", lambda m, a: m.rint(a), "The nearest whole number; halves go to the even one.", derivative=flat
)
TRUNC = Cellwise("trunc", lambda m, a: m.trunc(a), "Rounded toward zero.", derivative=flat)
LOG1P = Cellwise(
    "log1p", _log1p, "`log(1 + a)`, accurate near zero.", cost=45, derivative=lambda y, a: 1 / (1 + a)
)
COPYSIGN = Cellwise(
    "copysign",
    lambda m, a, b: m.copysign(a, b),
    "`a` with the sign of `b`.",
    absorbs=(0,),
    derivative=lambda y, a, b: (SIGN(a) * SIGN(y), None),
)

EXACT_PRODUCT = Cellwise(
    "exact_product",
    lambda m, a, b: m.where((a == 0) | (b == 0), 0.0, a * b),
    "`a * b`, but 0 if either is, even beside NaN or an infinity.",
    cost=3,
    absorbs=(0, 1),
    commutes=True,
    derivative=lambda y, a, b: (_beside(a, b), _beside(b, a)),
)
GAP = Cellwise(
    "gap",
    lambda m, a, b: m.where(a == b, 0.0, a - b),
    "`a - b`, but 0 for equal infinities.",
    cost=2,
    derivative=lambda y, a, b: (1, -1),
)

# These are smooth, and formulas with `max`, `abs` or `where` would give them kinks or NaN in a gradient.
EXPIT: Cellwise = Cellwise(
    "expit",
    lambda m, a: 1.0 / (1.0 + m.exp(0.0 - a)),
    "The logistic function.",
    cost=30,
    derivative=lambda y, a: y * EXPIT(-a),
)
LOG_ADD_EXP = Cellwise(
    "logaddexp",
    _log_add_exp,
    "`log(exp(a) + exp(b))`, with no overflow.",
    cost=70,
    derivative=lambda y, a, b: (EXPIT(GAP(a, b)), EXPIT(GAP(b, a))),
)
LOG_OF_TOTAL = Cellwise(
    "log_of_total",
    lambda m, a: m.log(a),
    "The logarithm of a sum of exponentials. If they are all 0, they have no gradient.",
    cost=30,
    derivative=lambda y, a: (1 / a).exact,
)
TIMES_LOG = Cellwise(
    "times_log",
    lambda m, x, log, of: m.where((x != 0) | (of != of), x * log, 0.0),
    "`x * log`, where `log` is a logarithm `of` something. It is 0 where `x` is, unless `of` is NaN.",
    absorbs=(0,),
    derivative=lambda y, x, log, of: (log, x.exact, None),
)

BIT_AND = Cellwise("bitwise_and", lambda m, a, b: a & b, "The bits set in both.", kinds="iu", absorbs=(0, 1))
BIT_OR = Cellwise("bitwise_or", lambda m, a, b: a | b, "The bits set in either.", kinds="iu")
BIT_XOR = Cellwise("bitwise_xor", lambda m, a, b: a ^ b, "The bits set in exactly one.", kinds="iu")
BIT_NOT = Cellwise("invert", lambda m, a: ~a, "The bits that are not set.", kinds="iu")


def _from_libm(name: str, derivative: Callable[..., Any]) -> Cellwise:
    formulas: dict[int, Any] = {2: lambda m, a: m.libm(name, a), 3: lambda m, a, b: m.libm(name, a, b)}
    formula, kinds = formulas[derivative.__code__.co_argcount], "iuf" if name == "fmod" else "f"
    return Cellwise(name, formula, f"C's `{name}`.", kinds=kinds, cost=100, derivative=derivative)


_DERIVATIVES: dict[str, Callable[..., Any]] = {
    "expm1": lambda y, a: EXP(a),
    "exp2": lambda y, a: math.log(2) * y,
    "log2": lambda y, a: (1 / math.log(2)) / a,
    "log10": lambda y, a: (1 / math.log(10)) / a,
    "asinh": lambda y, a: 1 / LIBM["hypot"](a, 1),
    "acosh": lambda y, a: 1 / (SQRT(a - 1) * SQRT(a + 1)),
    "atanh": lambda y, a: 1 / ((1 - a) * (1 + a)),
    "atan2": lambda y, a, b: (b / (a**2 + b**2), -a / (a**2 + b**2)),
    "hypot": lambda y, a, b: (y.holds.exact * (a / y), y.holds.exact * (b / y)),
    "fmod": lambda y, a, b: (1, -RINT((a - y) / b)),
}
LIBM: dict[str, Cellwise] = {name: _from_libm(name, derivative) for name, derivative in _DERIVATIVES.items()}
