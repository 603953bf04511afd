"""Cellwise operators that NumPy has and DML lacks, or defines otherwise."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np

from matfuse.ir import Builder, Node
from matfuse.ops.core import arithmetic
from matfuse.ops.core.map import Cellwise


def _floored(m: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """C's exact remainder, and where it must move by `b` to take the sign of `b`."""
    rest = m.libm("fmod", a, b)
    return rest, ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))


def _modulus(m: Any, a: Any, b: Any) -> Any:
    rest, moves = _floored(m, a, b)
    return m.where(moves, rest + b, rest)


def _floor_divide(m: Any, a: Any, b: Any) -> Any:
    # Not floor(a / b): the quotient may round up to a whole number, as 1 / 0.1 does.
    rest, moves = _floored(m, a, b)
    whole = (a - rest) / b - m.number(moves)
    return m.where(b == 0, a / b, m.floor(whole) + m.number(whole - m.floor(whole) > 0.5))


def _log1p(m: Any, a: Any) -> Any:
    # The factor undoes the rounding of 1 + a, so that the kernels' vector logarithm serves.
    rounded = 1.0 + a
    corrected = m.log(rounded) * (a / (rounded - 1.0))
    return m.where((rounded == 1) | (rounded == math.inf), a, corrected)


class Power(arithmetic.Power):
    def expand(self, build: Builder, *inputs: Node) -> Node | None:
        if inputs[0].facts.is_matrix and inputs[1].value == 0.5:
            return build.add(arithmetic.SQRT, inputs[0])  # as NumPy's `**` does
        return super().expand(build, *inputs)


POWER = Power("^", lambda m, a, b: m.libm("pow", a, b), "The power. `1 ** nan` is 1.", cost=150)
MODULUS = Cellwise("mod", _modulus, "The remainder that has the sign of `b`.", cost=100)
FLOOR_DIVIDE = Cellwise("floor_divide", _floor_divide, "The quotient, rounded down.", cost=120)
RINT = Cellwise("rint", lambda m, a: m.rint(a), "The nearest whole number; halves go to the even one.")
TRUNC = Cellwise("trunc", lambda m, a: m.trunc(a), "Rounded toward zero.")
LOG1P = Cellwise("log1p", _log1p, "`log(1 + a)`, accurate near zero.", cost=45)
COPYSIGN = Cellwise("copysign", lambda m, a, b: m.copysign(a, b), "`a` with the sign of `b`.", absorbs=(0,))
KEEP = Cellwise(
    "keep",
    lambda m, test, a: m.where(test != 0, a, 0.0),
    "`a` where `test` is non-zero, else 0, even if `a` is NaN.",
    absorbs=(0, 1),
)


def _wrapping(dtype: str) -> Cellwise:
    low, span = float(np.iinfo(dtype).min), 2.0 ** np.iinfo(dtype).bits
    return Cellwise(
        dtype, lambda m, a: a - span * m.floor((a - low) / span), "Wrapped into this type's range."
    )


# What `astype` does to a number on its way into a type that is narrower than ours.
NARROWINGS = {
    "float32": Cellwise("float32", lambda m, a: m.single(a), "Rounded to single precision."),
    "float16": Cellwise(
        "float16",
        lambda m, a: np.float64(np.float16(a)),
        "Rounded to half precision.",
        cost=20,
        fusable=False,
    ),
    **{f"{sign}int{bits}": _wrapping(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32)},
    "uint64": _wrapping("uint64"),
}


def _from_libm(name: str, operands: int) -> Cellwise:
    formulas: dict[int, Any] = {1: lambda m, a: m.libm(name, a), 2: lambda m, a, b: m.libm(name, a, b)}
    return Cellwise(name, formulas[operands], f"C's `{name}`.", cost=100)


LIBM = {
    **{name: _from_libm(name, 1) for name in ("expm1", "exp2", "log2", "log10", "asinh", "acosh", "atanh")},
    **{name: _from_libm(name, 2) for name in ("fmod", "atan2", "hypot")},
}


class Ufunc(Cellwise):
    """Any other NumPy or SciPy ufunc, run by itself between kernels on cells of type `dtype`."""

    MOST_OPERANDS = 3

    def __init__(self, ufunc: np.ufunc, dtype: type) -> None:
        def run(*cells: Any) -> Any:
            return np.asarray(ufunc(*[np.asarray(cell, dtype) for cell in cells]), np.float64)

        formulas: list[Any] = [
            lambda m, a: run(a),
            lambda m, a, b: run(a, b),
            lambda m, a, b, c: run(a, b, c),
        ]
        super().__init__(ufunc.__name__, formulas[ufunc.nin - 1], "A ufunc.", cost=100, fusable=False)
        self.made_from = (ufunc, dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return from_ufunc, self.made_from


@cache
def from_ufunc(ufunc: np.ufunc, dtype: type) -> Ufunc:
    return Ufunc(ufunc, dtype)
