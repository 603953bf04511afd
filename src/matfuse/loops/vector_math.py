"""The mathematics that cell formulas use, as vector instructions.

`exp`, `log` and `tanh` are inline, within 2 ulp, and right at NaN, the infinities and subnormals.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from matfuse.loops.builder import Kernel
from matfuse.loops.ir import BYTES, F32, F64, FLOATS, I64, is_unsigned
from matfuse.loops.values import Operand, Value


class Format(NamedTuple):
    """What the elementary functions need to know of a type of float."""

    bits: str  # the integer of the same size
    mantissa_bits: int
    bias: int  # of the exponent
    root_half: int  # the bits of sqrt(1 / 2)
    ln2: tuple[float, float]  # the first part ends in zeros, so its product with an exponent is exact
    exp_range: tuple[float, float]  # beyond which `exp` is 0 or infinite
    exp_terms: int
    log_terms: int


LN2_DOUBLE = float.fromhex("0x1.62e42fee00000p-1"), float.fromhex("0x1.a39ef35793c76p-33")
LN2_SINGLE = float.fromhex("0x1.62e4p-1"), math.log(2) - float.fromhex("0x1.62e4p-1")
FORMATS = {
    F64: Format(I64, 52, 1023, 0x3FE6A09E667F3BCD, LN2_DOUBLE, (-746.0, 710.0), 14, 10),
    F32: Format("u32", 23, 127, 0x3F3504F3, LN2_SINGLE, (-104.0, 89.0), 8, 4),
}


class VectorMath:
    """The `m` of a cell formula on one type of cell; `ArrayMath` is the same on NumPy's arrays."""

    def __init__(self, k: Kernel, element: str = F64) -> None:
        self.k, self.element, self.is_whole = k, element, element not in FLOATS

    def where(self, mask: Value, yes: Operand, no: Operand) -> Value:
        return self.k.where(mask, self.k.constant(yes, self.element), self.k.constant(no, self.element))

    def number(self, mask: Value) -> Value:
        return self.where(mask, 1, 0)

    def convert(self, x: Value) -> Value:
        """A float that an int cannot hold has no defined result. It gets the one that x86 gives NumPy."""
        if not self.is_whole or x.element not in FLOATS:
            return x.to(self.element)
        via = I64 if BYTES[self.element] == 8 or self.element == "u32" else "s32"
        limit = 2.0 ** (8 * BYTES[via] - 1)
        whole = self.k.where(self.k.intrinsic("fabs", x) < limit, x.to(via), -limit).to(self.element)
        if self.element != "u64":
            return whole
        return self.k.where(x >= limit, self.where(x < 2 * limit, x.to(self.element), 0), whole)

    def negative(self, x: Value) -> Value:
        return 0 - x

    def product(self, a: Value, b: Value) -> Value:
        return self.k.multiply_add(a, b, 0)

    def saturated(self, x: Value, element: str) -> Value:
        """Truncated to the nearest signed integer of that type. NaN gives 0."""
        k, limit = self.k, 2 ** (8 * BYTES[element] - 1)
        return k.where(x >= limit, limit - 1, k.where(x <= -limit, -limit, k.where(x == x, x.to(element), 0)))

    def word(self, x: Value) -> Value:
        return self.saturated(x, "s32")

    def shift_right(self, a: Value, count: Value) -> Value:
        return self.k.where(a < 0, ~(~a >> count), a >> count)

    def quotient(self, a: Value, b: Value) -> Value:
        return self.trunc(a / b) + 0.0

    def exact_quotient(self, a: Value, b: Value) -> Value:
        quotient = self._divide("divide", a, b)
        return self.where(
            b == 0, 0, quotient if is_unsigned(self.element) else self.where(b == -1, -a, quotient)
        )

    def _divide(self, opcode: str, a: Value, b: Value) -> Value:
        """By 1 in place of the divisors at which the processor may trap."""
        signed = not is_unsigned(self.element)
        a, b = self.k.alike(a, self.where((b == 0) | (b == -1) if signed else b == 0, 1, b))
        return self.k.let(a.element, a.lanes, opcode, a, b)

    def minimum(self, a: Operand, b: Operand) -> Value:
        x, y = self.k.alike(a, b)
        return self.k.where(x != x, x, self.k.smaller(x, y))

    def maximum(self, a: Operand, b: Operand) -> Value:
        x, y = self.k.alike(a, b)
        return self.k.where(x != x, x, self.k.larger(x, y))

    def abs(self, x: Value) -> Value:
        return self.where(x < 0, -x, x) if self.is_whole else self.k.intrinsic("fabs", x)

    def copysign(self, magnitude: Operand, sign: Operand) -> Value:
        return self.k.intrinsic("copysign", magnitude, sign)

    def sqrt(self, x: Value) -> Value:
        return self.k.intrinsic("sqrt", x)

    def floor(self, x: Value) -> Value:
        return self.k.intrinsic("floor", x)

    def ceil(self, x: Value) -> Value:
        return self.k.intrinsic("ceil", x)

    def trunc(self, x: Value) -> Value:
        return self.k.intrinsic("trunc", x)

    def rint(self, x: Value) -> Value:
        return self.k.intrinsic("rint", x)

    def libm(self, name: str, *cells: Operand) -> Value:
        values = self.k.alike(*cells)
        if self.is_whole:
            assert name == "fmod", "no other function of C's is defined for ints"
            return self._divide("remainder", *values)
        name += "f" * (self.element == F32)
        return self.k.vector(
            [self.k.call(name, *[v.lane(lane) for v in values]) for lane in range(values[0].lanes)]
        )

    def exp(self, x: Value) -> Value:
        """e^x = 2^n e^r, with n whole and |r| <= ln(2) / 2, where a few terms of the series are enough."""
        k, f = self.k, FORMATS[self.element]
        x = k.larger(f.exp_range[0], k.smaller(f.exp_range[1], x))
        # Adding this rounds to a whole number, and leaves it in the low bits.
        shift = 1.5 * 2.0**f.mantissa_bits + 2 * f.bias
        shifted = k.multiply_add(x, 1 / math.log(2), shift)
        n = shifted - shift
        r = k.multiply_add(n, -f.ln2[1], k.multiply_add(n, -f.ln2[0], x))
        tail = self._polynomial(r, [1 / math.factorial(power) for power in range(2, f.exp_terms)])
        series = k.multiply_add(r * r, tail, r) + 1.0
        # 2^n as two factors, so that each is normal even where the result overflows or is subnormal.
        exponents = shifted.bits_as(f.bits)
        half = exponents >> 1
        first, second = ((part << f.mantissa_bits).bits_as(x.element) for part in (half, exponents - half))
        return series * first * second

    def log(self, x: Value) -> Value:
        """x = 2^n (1 + u), with 1 + u near 1; ln(1 + u) = 2 atanh(s), with s = u / (2 + u)."""
        k, f = self.k, FORMATS[self.element]
        subnormal, width = x < 2.0 ** (1 - f.bias), f.mantissa_bits
        bits = k.where(subnormal, x * 2.0**54, x).bits_as(f.bits) + ((f.bias << width) - f.root_half)
        u = ((bits & (1 << width) - 1) + f.root_half).bits_as(x.element) - 1.0
        # The exponent, placed in the low bits of a large power of two, which is then taken away again.
        exponent = (bits >> width | f.bias + width << width).bits_as(x.element)
        offset = 2.0**width + f.bias
        n = exponent - self.where(subnormal, offset + 54, offset)
        s = u / (u + 2.0)
        z = s * s
        # 2 atanh(s) = u - s (u - T), where T = 2 z / 3 + 2 z^2 / 5 + ...: u is exact and the rest is small.
        series = z * self._polynomial(z, [2 / (2 * power + 1) for power in range(1, f.log_terms + 1)])
        result = k.multiply_add(n, f.ln2[0], u + k.multiply_add(s, series - u, n * f.ln2[1]))
        special = k.where(x == 0.0, -math.inf, k.where(x < 0.0, math.nan, x))
        return k.where((x > 0.0) & (x < math.inf), result, special)

    def tanh(self, x: Value) -> Value:
        """1 - 2 / (e^2x + 1), except near 0 where that cancels: there, x - x z / (z + 3 + z / (5 + ...))."""
        k = self.k
        a = self.abs(x)
        z = a * a
        top, bottom = [17.0], [1.0]
        for odd in range(15, 1, -2):  # the continued fraction, from the inside out, as two polynomials in z
            top, bottom = [odd * t + b for t, b in zip([*top, 0.0], [0.0, *bottom, 0.0])], top
        scaled = z * self._polynomial(z, bottom)
        near = a < 0.625
        dividend = k.where(near, a * scaled, 2.0)
        divisor = k.where(near, self._polynomial(z, top) + scaled, self.exp(a + a) + 1.0)
        return self.copysign(k.where(near, a, 1.0) - dividend / divisor, x)

    def _polynomial(self, x: Value, coefficients: Sequence[float]) -> Value:
        """By Estrin's scheme: pairs of terms, then pairs of pairs, so that few steps wait for one another."""
        terms: list[Operand] = list(coefficients)
        while terms[-1] == 0:
            terms.pop()
        while len(terms) > 1:
            pairs: list[Operand] = [
                self.k.multiply_add(x, high, low) for low, high in zip(terms[::2], terms[1::2])
            ]
            terms, x = pairs + terms[2 * len(pairs) :], x * x
        return self.k.constant(terms[0], x.element, x.lanes)
