"""DML's names for the common maps, and the maps to which it gives a meaning of its own."""

from __future__ import annotations

import math

from matfuse.frontends.dml.builtins.cellwise import cellwise, offer
from matfuse.ir import Node, NodeBuilder
from matfuse.ops.core import arithmetic, scalars
from matfuse.ops.core.map import Cellwise, flat

NAMES = {
    arithmetic.NEGATE: "-",
    arithmetic.MINIMUM: "min pmin",
    arithmetic.MAXIMUM: "max pmax",
    arithmetic.IS_NAN: "isNaN isNA is.na is.nan",
    arithmetic.IS_INFINITE: "isInf is.infinite",
    arithmetic.CEIL: "ceil ceiling",
}
UNNAMED = (arithmetic.SQUARE, arithmetic.POWER, arithmetic.KEEP)

for _op in vars(arithmetic).values():
    if isinstance(_op, Cellwise) and _op not in UNNAMED:
        offer(_op, NAMES.get(_op, ""))


def _plain_power(build: NodeBuilder, base: Node, exponent: Node) -> Node | None:
    is_finite = exponent.value is not None and base.facts.is_matrix and math.isfinite(exponent.value)
    return build.add(arithmetic.POWER, base, exponent) if is_finite else None


POWER = Cellwise(
    "^",
    lambda m, a, b: m.where((m.abs(a) == 1) & ~(m.abs(b) < math.inf), math.nan, m.libm("pow", a, b)),
    "The power. `1 ^ NaN` and `1 ^ Inf` are NaN.",
    cost=150,
    expand=_plain_power,
    derivative=arithmetic.power_slopes,
)
POWER.likely_constants = (1,)
offer(POWER)
QUOTIENT = cellwise(
    "%/%",
    lambda m, a, b: m.quotient(a, b),
    "The quotient, rounded toward zero.",
    kinds="if",
    scalar=scalars.quotient,
    cost=10,
    derivative=flat,
)
REMAINDER = cellwise(
    "%%",
    lambda m, a, b: a - m.quotient(a, b) * b,
    "`a - (a %/% b) * b`, which has the sign of `a`.",
    kinds="if",
    scalar=scalars.remainder,
    cost=12,
    derivative=lambda y, a, b: (1, -QUOTIENT(a, b)),
)
ROUND = cellwise(
    "round",
    lambda m, a: m.floor(a) + m.number(a - m.floor(a) >= 0.5),
    "The nearest whole number; halves go up.",
    cost=4,
    derivative=flat,
)
LOG_TO_BASE = cellwise(
    "log",
    lambda m, a, base: m.log(a) / m.log(base),
    "The logarithm to a base.",
    cost=70,
    derivative=lambda y, a, base: (1 / (a * arithmetic.LOG(base)), -y / (base * arithmetic.LOG(base))),
)
