"""The cellwise operators: arithmetic, comparisons, logic and elementary functions."""

from __future__ import annotations

import math
import operator as python
from collections.abc import Callable
from typing import Any

from matfuse.ir import Builder, Node
from matfuse.ops.core import scalars
from matfuse.ops.core.map import Cellwise, cellwise
from matfuse.ops.core.scalars import truth

ADD = cellwise("+", lambda m, a, b: a + b, "The sum; strings are joined.", scalar=scalars.add, commutes=True)
SUBTRACT = cellwise("-", lambda m, a, b: a - b, "The difference.", scalar=scalars.subtract)
MULTIPLY = cellwise(
    "*",
    lambda m, a, b: m.product(a, b),
    "The product.",
    scalar=scalars.multiply,
    absorbs=(0, 1),
    commutes=True,
)
DIVIDE = cellwise("/", lambda m, a, b: a / b, "The quotient, always a double.", scalar=scalars.divide, cost=8)
QUOTIENT = cellwise(
    "%/%",
    lambda m, a, b: m.trunc(a / b) + 0.0,
    "The quotient, rounded toward zero.",
    scalar=scalars.quotient,
    cost=10,
)
REMAINDER = cellwise(
    "%%",
    lambda m, a, b: a - m.trunc(a / b) * b,
    "`a - (a %/% b) * b`, which has the sign of `a`.",
    scalar=scalars.remainder,
    cost=12,
)
NEGATE = Cellwise("negate", lambda m, a: 0.0 - a, "The negative.", scalar=scalars.negate)
NEGATE.register(["-"])
SQUARE = Cellwise("square", lambda m, a: a * a, "`a ^ 2`.")


class Power(Cellwise):
    MOST_MULTIPLICATIONS = 16

    def expand(self, build: Builder, *inputs: Node) -> Node | None:
        """Small whole powers of a matrix by repeated squaring, which is far cheaper than `pow`."""
        base, exponent = inputs[0], inputs[1].value
        if (
            not base.facts.is_matrix
            or exponent not in range(-1, self.MOST_MULTIPLICATIONS + 1)
            or exponent == 0
        ):
            return None
        if exponent == -1:
            return build.add(DIVIDE, build.literal(1.0), base)
        power = base
        for bit in f"{int(exponent):b}"[1:]:
            power = build.add(SQUARE, power)
            power = build.add(MULTIPLY, power, base) if bit == "1" else power
        return power


POWER = cellwise(
    "^",
    lambda m, a, b: m.where((m.abs(a) == 1) & ~(m.abs(b) < math.inf), math.nan, m.libm("pow", a, b)),
    "The power. `1 ^ NaN` and `1 ^ Inf` are NaN.",
    cost=150,
    define=Power,
)
MINIMUM = cellwise(
    "min pmin", lambda m, a, b: m.minimum(a, b), "The smaller.", scalar=scalars.extreme(min), commutes=True
)
MAXIMUM = cellwise(
    "max pmax", lambda m, a, b: m.maximum(a, b), "The larger.", scalar=scalars.extreme(max), commutes=True
)


def _comparison(symbol: str, compare: Callable[[Any, Any], Any]) -> Cellwise:
    return cellwise(
        symbol,
        lambda m, a, b: m.number(compare(a, b)),
        "1 where the comparison holds, else 0; TRUE or FALSE for scalars.",
        scalar=scalars.comparison(compare),
        commutes=symbol in ("==", "!="),
    )


EQUAL = _comparison("==", python.eq)
UNEQUAL = _comparison("!=", python.ne)
LESS = _comparison("<", python.lt)
AT_MOST = _comparison("<=", python.le)
GREATER = _comparison(">", python.gt)
AT_LEAST = _comparison(">=", python.ge)

AND = cellwise(
    "&",
    lambda m, a, b: m.number((a != 0) & (b != 0)),
    "Whether both are non-zero.",
    scalar=lambda a, b: truth(a) & truth(b),
    absorbs=(0, 1),
    commutes=True,
)
OR = cellwise(
    "|",
    lambda m, a, b: m.number((a != 0) | (b != 0)),
    "Whether either is non-zero.",
    scalar=lambda a, b: truth(a) | truth(b),
    commutes=True,
)
XOR = cellwise(
    "xor",
    lambda m, a, b: m.number((a != 0) ^ (b != 0)),
    "Whether exactly one is non-zero.",
    scalar=lambda a, b: truth(a) ^ truth(b),
    commutes=True,
)
NOT = cellwise("!", lambda m, a: m.number(a == 0), "Whether it is zero.", scalar=lambda a: not truth(a))
IF_ELSE = cellwise(
    "ifelse",
    lambda m, test, yes, no: m.where(test != 0, yes, no),
    "`yes` where `test` is non-zero, else `no`. A chosen scalar keeps its type.",
    scalar=lambda test, yes, no: yes if truth(test) else no,
)
IS_NAN = cellwise(
    "isNaN isNA is.na is.nan", lambda m, a: m.number(a != a), "Whether it is NaN.", scalar=lambda a: a != a
)
IS_INFINITE = cellwise(
    "isInf is.infinite",
    lambda m, a: m.number(m.abs(a) == math.inf),
    "Whether it is infinite.",
    scalar=lambda a: a in (math.inf, -math.inf),
)

ABS = cellwise("abs", lambda m, a: m.abs(a), "The magnitude.", scalar=scalars.absolute)
SIGN = cellwise("sign", lambda m, a: m.where(a > 0, 1.0, m.where(a < 0, -1.0, a)), "-1, 0 or 1.")
FLOOR = cellwise("floor", lambda m, a: m.floor(a), "Rounded down.")
CEIL = cellwise("ceil ceiling", lambda m, a: m.ceil(a), "Rounded up.")
ROUND = cellwise(
    "round",
    lambda m, a: m.floor(a) + m.number(a - m.floor(a) >= 0.5),
    "The nearest whole number; halves go up.",
    cost=4,
)
SQRT = cellwise("sqrt", lambda m, a: m.sqrt(a), "The square root.", cost=12)
EXP = cellwise("exp", lambda m, a: m.exp(a), "The exponential.", cost=20)
LOG = cellwise("log", lambda m, a: m.log(a), "The natural logarithm.", cost=30)
LOG_TO_BASE = cellwise("log", lambda m, a, base: m.log(a) / m.log(base), "The logarithm to a base.", cost=70)
TANH = cellwise("tanh", lambda m, a: m.tanh(a), "The hyperbolic tangent.", cost=40)


def _from_libm(name: str, doc: str) -> Cellwise:
    return cellwise(name, lambda m, a: m.libm(name, a), doc, cost=100)


SIN = _from_libm("sin", "The sine.")
COS = _from_libm("cos", "The cosine.")
TAN = _from_libm("tan", "The tangent.")
ASIN = _from_libm("asin", "The inverse sine.")
ACOS = _from_libm("acos", "The inverse cosine.")
ATAN = _from_libm("atan", "The inverse tangent.")
SINH = _from_libm("sinh", "The hyperbolic sine.")
COSH = _from_libm("cosh", "The hyperbolic cosine.")
