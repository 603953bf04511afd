"""The mathematics that cell formulas use, as vector instructions.

`exp`, `log` and `tanh` are inline, within 2 ulp, and right at NaN, the infinities and subnormals.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from matfuse.backends.cpu.builder import Kernel
from matfuse.backends.cpu.values import F64, I64, Operand, Value, vector_type

# ln 2 in two parts; the first has 21 zero bits at its end, so its product with an exponent is exact.
LN2_HIGH = float.fromhex("0x1.62e42fee00000p-1")
LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
MANTISSA_BITS = 52
EXPONENT_BIAS = 1023
ONE_BITS = EXPONENT_BIAS << MANTISSA_BITS
ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
SMALLEST_NORMAL = 2.0**-1022


class VectorMath:
    """The `m` of a cell formula; `ops.cellwise.ArrayMath` is its twin on NumPy arrays."""

    def __init__(self, k: Kernel) -> None:
        self.k = k

    def where(self, mask: Value, yes: Operand, no: Operand) -> Value:
        return self.k.where(mask, self.k.constant(yes, F64), self.k.constant(no, F64))

    def number(self, mask: Value) -> Value:
        return self.k.where(mask, 1.0, 0.0)

    is_whole = False

    def negative(self, a: Value) -> Value:
        return 0.0 - a

    def convert(self, a: Value) -> Value:
        return a

    def product(self, a: Value, b: Value) -> Value:
        return self.k.multiply_add(a, b, 0.0)

    def minimum(self, a: Operand, b: Operand) -> Value:
        x, y = self.k.alike(a, b)
        return self.k.where(x != x, x, self.k.smaller(x, y))

    def maximum(self, a: Operand, b: Operand) -> Value:
        x, y = self.k.alike(a, b)
        return self.k.where(x != x, x, self.k.larger(x, y))

    def abs(self, x: Value) -> Value:
        return self.k.intrinsic("fabs", x)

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

    def single(self, x: Value) -> Value:
        narrow = self.k.emit("float", x.lanes, f"fptrunc {x} to {vector_type('float', x.lanes)}")
        return self.k.emit(F64, x.lanes, f"fpext {narrow} to {x.type}")

    def libm(self, name: str, *cells: Operand) -> Value:
        values = self.k.alike(*cells)
        return self.k.vector(
            [self.k.call(name, *[v.lane(lane) for v in values]) for lane in range(values[0].lanes)]
        )

    def exp(self, x: Value) -> Value:
        """e^x = 2^n e^r, with n whole and |r| <= ln(2) / 2, where 14 terms of the series are enough."""
        k = self.k
        x = k.larger(-746.0, k.smaller(710.0, x))
        # Adding 1.5 * 2^52 rounds to a whole number, and leaves it in the low bits.
        shift = 1.5 * 2.0**MANTISSA_BITS + 2 * EXPONENT_BIAS
        shifted = k.multiply_add(x, 1 / math.log(2), shift)
        n = shifted - shift
        r = k.multiply_add(n, -LN2_LOW, k.multiply_add(n, -LN2_HIGH, x))
        tail = self._polynomial(r, [1 / math.factorial(power) for power in range(2, 14)])
        series = k.multiply_add(r * r, tail, r) + 1.0
        # 2^n as two factors, so that each is normal even where the result overflows or is subnormal.
        exponents = shifted.bits_as(I64)
        half = exponents >> 1
        return (
            series * (half << MANTISSA_BITS).bits_as(F64) * (exponents - half << MANTISSA_BITS).bits_as(F64)
        )

    def log(self, x: Value) -> Value:
        """x = 2^n (1 + f), with 1 + f near 1; ln(1 + f) = 2 atanh(s), with s = f / (2 + f)."""
        k = self.k
        subnormal = x < SMALLEST_NORMAL
        bits = k.where(subnormal, x * 2.0**54, x).bits_as(I64) + (ONE_BITS - ROOT_HALF_BITS)
        f = ((bits & (1 << MANTISSA_BITS) - 1) + ROOT_HALF_BITS).bits_as(F64) - 1.0
        # The exponent, placed in the low bits of 2^52, which is then taken away again.
        exponent = (bits >> MANTISSA_BITS | EXPONENT_BIAS + MANTISSA_BITS << MANTISSA_BITS).bits_as(F64)
        offset = 2.0**MANTISSA_BITS + EXPONENT_BIAS
        n = exponent - k.where(subnormal, offset + 54, offset)
        s = f / (f + 2.0)
        z = s * s
        # 2 atanh(s) = f - s (f - T), where T = 2 z / 3 + 2 z^2 / 5 + ...: f is exact and the rest is small.
        series = z * self._polynomial(z, [2 / (2 * power + 1) for power in range(1, 11)])
        result = k.multiply_add(n, LN2_HIGH, f + k.multiply_add(s, series - f, n * LN2_LOW))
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
        return self.k.constant(terms[0], F64, x.lanes)
