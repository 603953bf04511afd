"""The bitwise functions, which treat each number as a 32-bit signed integer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from matfuse.frontends.dml.builtins.cellwise import cellwise
from matfuse.ops.core.array_math import DOUBLE_MATH
from matfuse.ops.core.map import Cellwise, flat
from matfuse.support.errors import ArgumentError
from matfuse.values import Scalar


def _bitwise(name: str, combine: Callable[[Any, Any, Any], Any], doc: str, **properties: Any) -> Cellwise:
    def formula(m: Any, a: Any, b: Any) -> Any:
        return m.convert(combine(m, m.word(a), m.word(b)))

    def scalar(a: Scalar, b: Scalar) -> Scalar:
        if str in (type(a), type(b)):
            raise ArgumentError(f"`{name}` needs numbers, not a string")
        result = formula(DOUBLE_MATH, np.float64(a), np.float64(b))
        return int(result) if type(a) is type(b) is int else float(result)

    return cellwise(name, formula, doc, scalar=scalar, cost=8, derivative=flat, **properties)


BITWISE_AND = _bitwise(
    "bitwAnd", lambda m, a, b: a & b, "The bits set in both.", absorbs=(0, 1), commutes=True
)
BITWISE_OR = _bitwise("bitwOr", lambda m, a, b: a | b, "The bits set in either.", commutes=True)
BITWISE_XOR = _bitwise("bitwXor", lambda m, a, b: a ^ b, "The bits set in exactly one.", commutes=True)
SHIFT_LEFT = _bitwise(
    "bitwShiftL", lambda m, a, b: a << (b & 31), "`a` shifted left by `b` modulo 32 bits.", absorbs=(0,)
)
SHIFT_RIGHT = _bitwise(
    "bitwShiftR",
    lambda m, a, b: m.shift_right(a, b & 31),
    "`a` shifted right by `b` modulo 32 bits, keeping its sign.",
    absorbs=(0,),
)
