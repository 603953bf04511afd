"""The maps that both languages have: arithmetic, comparisons, logic and elementary functions."""

from __future__ import annotations

import math
import operator as python
from collections.abc import Callable
from functools import partial
from typing import Any

from matfuse.ir import Node, NodeBuilder
from matfuse.ops.core import scalars
from matfuse.ops.core.map import REAL, Cellwise, flat
from matfuse.ops.core.scalars import truth

NUMBERS, ANY = "iufc", "biufc"
MOST_MULTIPLICATIONS = 16

_arithmetic = partial(Cellwise, kinds=NUMBERS)
_test = partial(Cellwise, kinds=ANY, gives_mask=True)

ADD = _arithmetic(
    "+",
    lambda m, a, b: a + b,
    "The sum; strings are joined.",
    scalar=scalars.add,
    on_sizes=python.add,
    commutes=True,
    derivative=lambda y, a, b: (1, 1),
)
SUBTRACT = _arithmetic(
    "-",
    lambda m, a, b: a - b,
    "The difference.",
    scalar=scalars.subtract,
    on_sizes=python.sub,
    derivative=lambda y, a, b: (1, -1),
)
MULTIPLY = _arithmetic(
    "*",
    lambda m, a, b: m.product(a, b),
    "The product.",
    scalar=scalars.multiply,
    on_sizes=python.mul,
    absorbs=(0, 1),
    commutes=True,
    derivative=lambda y, a, b: (b, a),
)
DIVIDE = Cellwise(
    "/",
    lambda m, a, b: a / b,
    "The quotient, always a double.",
    kinds="fc",
    scalar=scalars.divide,
    cost=8,
    divisor=1,
    derivative=lambda y, a, b: (1 / b, -(y / b)),
)
NEGATE = _arithmetic(
    "negate",
    lambda m, a: m.negative(a),
    "The negative.",
    scalar=scalars.negate,
    on_sizes=python.neg,
    derivative=lambda y, a: -1,
)
SQUARE = _arithmetic("square", lambda m, a: a * a, "`a ^ 2`.", derivative=lambda y, a: 2 * a)
SQRT = Cellwise(
    "sqrt", lambda m, a: m.sqrt(a), "The square root.", kinds="fc", cost=12, derivative=lambda y, a: 0.5 / y
)


def _cheaper_power(build: NodeBuilder, base: Node, exponent: Node) -> Node | None:
    """Small whole powers of a tensor by repeated squaring, which is far cheaper than `pow`."""
    power, is_float = exponent.value, base.facts.dtype.kind == "f"
    if power is None or not base.facts.is_tensor or base.facts.dtype.kind == "c":
        return None
    if is_float and power in (0.5, -1):
        return build.add(SQRT, base) if power == 0.5 else build.add(DIVIDE, build.literal(1.0), base)
    if power not in range(1, MOST_MULTIPLICATIONS + 1):
        return None
    result = base
    for bit in f"{int(power):b}"[1:]:
        result = build.add(SQUARE, result)
        result = build.add(MULTIPLY, result, base) if bit == "1" else result
    return result


def power_slopes(y: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """`a ^ 0` is flat in `a`, and `0 ^ b` in `b`, though the other factor of each slope is infinite at 0."""
    return b.exact * a ** (b - 1), y.exact * LOG(a)


POWER = _arithmetic(
    "^",
    lambda m, a, b: m.libm("pow", a, b),
    "The power. `1 ^ NaN` is 1.",
    fusable="f",
    cost=150,
    expand=_cheaper_power,
    derivative=power_slopes,
)
POWER.likely_constants = (1,)


def _share(winner: Any, loser: Any) -> Any:
    """1 where the first is the larger, and a half at a tie."""
    return ((winner > loser) + 0.5 * EQUAL(winner, loser)).exact


MINIMUM = Cellwise(
    "min",
    lambda m, a, b: m.minimum(a, b),
    "The smaller.",
    kinds=REAL,
    scalar=scalars.extreme(min),
    commutes=True,
    derivative=lambda y, a, b: (_share(b, a), _share(a, b)),
)
MAXIMUM = Cellwise(
    "max",
    lambda m, a, b: m.maximum(a, b),
    "The larger.",
    kinds=REAL,
    scalar=scalars.extreme(max),
    commutes=True,
    derivative=lambda y, a, b: (_share(a, b), _share(b, a)),
)
ABS = Cellwise(
    "abs",
    lambda m, a: m.abs(a),
    "The magnitude.",
    kinds=REAL,
    scalar=scalars.absolute,
    derivative=lambda y, a: SIGN(a).exact,
)
SIGN: Cellwise = Cellwise(
    "sign", lambda m, a: m.where(a > 0, 1, m.where(a < 0, -1, a)), "-1, 0 or 1.", kinds="if", derivative=flat
)


def _comparison(symbol: str, compare: Callable[[Any, Any], Any]) -> Cellwise:
    is_equality = symbol in ("==", "!=")
    return _test(
        symbol,
        lambda m, a, b: m.number(compare(a, b)),
        "1 where the comparison holds, else 0; TRUE or FALSE for scalars.",
        kinds=ANY if is_equality else REAL,
        scalar=scalars.comparison(compare),
        commutes=is_equality,
    )


EQUAL = _comparison("==", python.eq)
UNEQUAL = _comparison("!=", python.ne)
LESS = _comparison("<", python.lt)
AT_MOST = _comparison("<=", python.le)
GREATER = _comparison(">", python.gt)
AT_LEAST = _comparison(">=", python.ge)

AND = _test(
    "&",
    lambda m, a, b: m.number((a != 0) & (b != 0)),
    "Whether both are non-zero.",
    scalar=lambda a, b: truth(a) & truth(b),
    absorbs=(0, 1),
    commutes=True,
)
OR = _test(
    "|",
    lambda m, a, b: m.number((a != 0) | (b != 0)),
    "Whether either is non-zero.",
    scalar=lambda a, b: truth(a) | truth(b),
    commutes=True,
)
XOR = _test(
    "xor",
    lambda m, a, b: m.number((a != 0) ^ (b != 0)),
    "Whether exactly one is non-zero.",
    scalar=lambda a, b: truth(a) ^ truth(b),
    commutes=True,
)
NOT = _test("!", lambda m, a: m.number(a == 0), "Whether it is zero.", scalar=lambda a: not truth(a))
IS_NAN = _test("isNaN", lambda m, a: m.number(a != a), "Whether it is NaN.", scalar=lambda a: a != a)
IS_INFINITE = _test(
    "isInf",
    lambda m, a: m.number(m.abs(a) == math.inf),
    "Whether it is infinite.",
    kinds="f",
    scalar=lambda a: a in (math.inf, -math.inf),
)
IF_ELSE = Cellwise(
    "ifelse",
    lambda m, test, yes, no: m.where(test != 0, yes, no),
    "`yes` where `test` is non-zero, else `no`. A chosen scalar keeps its type.",
    kinds=ANY,
    scalar=lambda test, yes, no: yes if truth(test) else no,
    derivative=lambda y, test, yes, no: (None, test.holds.branch, NOT(test).branch),
)
KEEP = Cellwise(
    "keep",
    lambda m, test, a: m.where(test != 0, a, False),
    "`a` where `test` is non-zero, else 0, even if `a` is NaN.",
    kinds=ANY,
    absorbs=(0, 1),
    derivative=lambda y, test, a: (None, test.holds.branch),
)

FLOOR = Cellwise("floor", lambda m, a: m.floor(a), "Rounded down.", derivative=flat)
CEIL = Cellwise("ceil", lambda m, a: m.ceil(a), "Rounded up.", derivative=flat)
EXP = Cellwise(
    "exp", lambda m, a: m.exp(a), "The exponential.", kinds="fc", cost=20, derivative=lambda y, a: y
)
LOG = Cellwise(
    "log", lambda m, a: m.log(a), "The natural logarithm.", kinds="fc", cost=30, derivative=lambda y, a: 1 / a
)
TANH = Cellwise(
    "tanh",
    lambda m, a: m.tanh(a),
    "The hyperbolic tangent.",
    kinds="fc",
    cost=40,
    derivative=lambda y, a: 1 - y**2,
)


def _from_libm(name: str, doc: str, derivative: Callable[..., Any]) -> Cellwise:
    return Cellwise(name, lambda m, a: m.libm(name, a), doc, kinds="fc", cost=100, derivative=derivative)


SIN: Cellwise = _from_libm("sin", "The sine.", lambda y, a: COS(a))
COS: Cellwise = _from_libm("cos", "The cosine.", lambda y, a: -SIN(a))
TAN = _from_libm("tan", "The tangent.", lambda y, a: 1 + y**2)
ASIN = _from_libm("asin", "The inverse sine.", lambda y, a: 1 / SQRT((1 - a) * (1 + a)))
ACOS = _from_libm("acos", "The inverse cosine.", lambda y, a: -1 / SQRT((1 - a) * (1 + a)))
ATAN = _from_libm("atan", "The inverse tangent.", lambda y, a: 1 / (1 + a**2))
SINH: Cellwise = _from_libm("sinh", "The hyperbolic sine.", lambda y, a: COSH(a))
COSH: Cellwise = _from_libm("cosh", "The hyperbolic cosine.", lambda y, a: SINH(a))
