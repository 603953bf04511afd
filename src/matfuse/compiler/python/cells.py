"""What a ufunc does to one cell, or to a vector of them, with NumPy's own signs of zero."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from matfuse.backends.cpu.vector_library import VectorFunction, vector_function
from matfuse.compiler.python.kinds import Dtype
from matfuse.compiler.python.values import Cell, Complex, Unsupported
from matfuse.loops.builder import Kernel
from matfuse.loops.ir import BITS, BYTES, F32, F64, I64, MASK
from matfuse.loops.values import Operand, Value, Variable, element_of
from matfuse.loops.vector_math import FORMATS, VectorMath
from matfuse.ops.core.ufuncs import UFUNCS

COST_OF_A_CALL = 100  # of C's library, which takes one lane at a time
COST_OF_A_VECTOR_CALL = 35
ONLY_ON_DOUBLES = ("log10",)  # the vector function for singles misses the powers of ten


def element_for(dtype: Dtype) -> str:
    """That of a cell in a register, or of each part of a complex one."""
    if dtype.kind == "c":
        return F64 if dtype.itemsize == 16 else F32
    return MASK if dtype.kind == "b" else element_of(dtype)


def constant_cell(k: Kernel, number: Any, dtype: Dtype) -> Cell:
    element = element_for(dtype)
    if dtype.kind == "c":
        return Complex(k.constant(float(number.real), element), k.constant(float(number.imag), element))
    return k.constant(float(number) if dtype.kind == "f" else int(number), element)


def converted(k: Kernel, cell: Cell, dtype: Dtype) -> Any:
    """As `astype` does it."""
    element = element_for(dtype)
    if isinstance(cell, Complex):
        if dtype.kind not in "bc":
            raise Unsupported("it discards an imaginary part")
        real, imag = cell
        return (real != 0) | (imag != 0) if dtype.kind == "b" else Complex(real.to(element), imag.to(element))
    if dtype.kind == "c":
        return Complex(cell.to(element), k.constant(0.0, element))
    if dtype.kind == "b":
        return cell if cell.element == MASK else cell != 0
    return VectorMath(k, element).convert(cell)


def selected(k: Kernel, mask: Value, yes: Any, no: Any) -> Cell:
    if isinstance(yes, Complex):
        return Complex(k.where(mask, yes.real, no.real), k.where(mask, yes.imag, no.imag))
    return k.where(mask, yes, no)


def spread(cell: Cell, lanes: int) -> Any:
    if isinstance(cell, Complex):
        return Complex(cell.real.spread(lanes), cell.imag.spread(lanes))
    return cell.spread(lanes)


class ExactMath(VectorMath):
    """A lone number goes to C's library, as in Python's `math`, and an array's cells to its vector one."""

    def __init__(self, k: Kernel, element: str, is_scalar: bool = False) -> None:
        super().__init__(k, element)
        self.is_scalar = is_scalar

    def negative(self, x: Value) -> Value:
        if self.is_whole:
            return 0 - x
        size = BYTES[x.element]
        return (x.bits_as(BITS[size]) ^ 1 << 8 * size - 1).bits_as(x.element)

    def product(self, a: Value, b: Value) -> Value:
        return a * b

    def exp(self, x: Value) -> Value:
        return self.libm("exp", x) if self.is_scalar else super().exp(x)

    def log(self, x: Value) -> Value:
        return self.libm("log", x) if self.is_scalar else super().log(x)

    def tanh(self, x: Value) -> Value:
        return self.libm("tanh", x) if self.is_scalar else super().tanh(x)

    def has_vectors_for(self, name: str) -> bool:
        return name == "fmod" or self._vector_function(name) is not None

    def _vector_function(self, name: str) -> VectorFunction | None:
        element = F64 if name in ONLY_ON_DOUBLES else self.element
        return vector_function(name, 1 + (name in ("pow", "atan2", "hypot")), element, self.k.target)

    def libm(self, name: str, *cells: Operand) -> Value:
        """Even one cell is given to the vector function, so that equal cells have equal results."""
        k, values = self.k, self.k.alike(*cells)
        if name == "fmod" and values[0].lanes > 1 and not self.is_whole:
            return self._fmod(*values)
        if self.is_scalar or self.is_whole or name == "cbrt" or not (function := self._vector_function(name)):
            return super().libm(name, *values)
        element, count, width = (
            F64 if name in ONLY_ON_DOUBLES else self.element,
            values[0].lanes,
            function.lanes,
        )
        pieces = []
        for first in range(0, count, width):
            order = [min(lane, count - 1) for lane in range(first, first + width)]
            given = [
                each if count == width else each.spread(width) if count == 1 else each.shuffle(order)
                for each in values
            ]
            pieces.append(k.call(function.symbol, *[each.to(element) for each in given]).to(self.element))
        while len(pieces) > 1:
            pairs = itertools.zip_longest(pieces[::2], pieces[1::2])
            pieces = [a.shuffle([*range(2 * a.lanes)], b) for a, b in pairs]
        result = pieces[0] if pieces[0].lanes == count else pieces[0].shuffle([*range(count)])
        # Its cosine can be an ulp above 1, of which an arccosine would be NaN.
        return k.larger(-1.0, k.smaller(1.0, result)) if name in ("sin", "cos") else result

    def _divide(self, opcode: str, a: Value, b: Value) -> Value:
        """Processors divide no vectors of ints. Below 2^52, doubles give the same."""
        k, (a, b), divide = self.k, self.k.alike(a, b), partial(super()._divide, opcode)
        if a.lanes == 1:
            return divide(a, b)
        wide = a.element if BYTES[a.element] == 8 else I64
        x, y = a.to(F64), b.to(F64)
        quotient = (x / y).to(I64).to(wide)
        result = (quotient if opcode == "divide" else a.to(wide) - quotient * b.to(wide)).to(a.element)
        # The lanes that a mask leaves out hold 0 / 0, and C has no result for that either.
        result = k.where(y == 0.0, a if opcode == "divide" else k.constant(0, a.element), result)
        return (
            self._mended(result, k.intrinsic("fabs", x) < 2.0**52, divide, a, b)
            if wide == a.element
            else result
        )

    def _fmod(self, a: Value, b: Value) -> Value:
        """One exact multiplication gives it, unless the quotient is vast, infinite or NaN."""
        k, size, divisor = self.k, self.abs(a), self.abs(b)
        quotient = self.trunc(size / divisor)
        rest = k.intrinsic("fma", quotient, 0.0 - divisor, size)
        result = self.copysign(k.where(rest < 0, rest + divisor, rest), a)
        is_right = (quotient < 2.0 ** FORMATS[a.element].mantissa_bits) & (divisor < math.inf)
        return self._mended(result, is_right, partial(super().libm, "fmod"), a, b)

    def _mended(self, result: Value, is_right: Value, slow: Callable[..., Value], *operands: Value) -> Value:
        """If some lane is not right, all are computed the slow way, one by one."""
        k, found = self.k, Variable(self.k, result)
        with k.when((~is_right).any()), k.range(0, result.lanes) as lane:
            one = slow(*[each.lane(lane) for each in operands])
            found.value = k.where(k.lane_numbers(result.lanes) == lane, one, found.value)
        return found.value

    def is_finite(self, x: Cell) -> Value:
        return (
            self.is_finite(x.real) & self.is_finite(x.imag)
            if isinstance(x, Complex)
            else self.abs(x) < math.inf
        )


class Rule(NamedTuple):
    formula: Callable[..., Cell]  # of an `ExactMath` and the cells
    cost: float = 1
    calls: tuple[str, ...] = ()  # the functions of C's library that make it dear

    def cost_for(self, m: ExactMath) -> float:
        is_vector = self.calls and all(map(m.has_vectors_for, self.calls))
        return COST_OF_A_VECTOR_CALL * len(self.calls) if is_vector else self.cost


RULES: dict[tuple[str, str], Rule] = {}  # by the ufunc's name and the kind of its operands


def _rules(kinds: str, cost: float = 1, /, **formulas: Callable[..., Any]) -> None:
    RULES.update({(name, kind): Rule(each, cost) for name, each in formulas.items() for kind in kinds})


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda m, *cells: function(*cells)


def _as_is(m: ExactMath, a: Cell) -> Cell:
    return a


def _shift(move: Callable[[ExactMath, Value, Value], Value], fills_with_sign: bool) -> Callable[..., Value]:
    def formula(m: ExactMath, a: Value, count: Value) -> Value:
        bits = 8 * BYTES[a.element]
        beyond = m.where(a < 0, -1, 0) if fills_with_sign else 0
        return m.where((count >= 0) & (count < bits), move(m, a, count & bits - 1), beyond)

    return formula


def _remainder(m: ExactMath, a: Value, b: Value) -> Value:
    rest = UFUNCS["remainder"].formula(m, a, b)
    return m.where(rest == 0, m.copysign(0.0, b), rest)


def _floor_divide(m: ExactMath, a: Value, b: Value) -> Value:
    quotient = UFUNCS["floor_divide"].formula(m, a, b)
    return m.where(quotient == 0, m.copysign(0.0, a / b), quotient)


def _times(m: ExactMath, a: Complex, b: Complex) -> Complex:
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _over(m: ExactMath, a: Complex, b: Complex) -> Cell:
    """Smith's method: scaled by the larger part of the divisor, so that no square overflows."""
    is_real_larger = m.abs(b.real) >= m.abs(b.imag)
    large, small = m.where(is_real_larger, b.real, b.imag), m.where(is_real_larger, b.imag, b.real)
    ratio = small / large
    scale = 1.0 / (large + small * ratio)
    real = m.where(is_real_larger, a.real + a.imag * ratio, a.real * ratio + a.imag)
    imag = m.where(is_real_larger, a.imag - a.real * ratio, a.imag * ratio - a.real)
    by_zero = Complex(a.real / m.abs(large), a.imag / m.abs(large))
    return selected(m.k, (large == 0) & (small == 0), by_zero, Complex(real * scale, imag * scale))


def _magnitude(m: ExactMath, z: Complex) -> Value:
    """C's `hypot` is needed only where a square overflows or vanishes."""
    k, limits = m.k, np.finfo(np.float64 if m.element == F64 else np.float32)
    if m.is_scalar:
        return m.libm("hypot", *z)
    square = z.real * z.real + z.imag * z.imag
    is_safe = (square < math.inf) & (
        (square > float(limits.tiny / limits.eps)) | ((z.real == 0) & (z.imag == 0))
    )
    result = Variable(k, m.sqrt(square))
    with k.when((~is_safe).any()):
        result.value = k.where(is_safe, result.value, m.libm("hypot", *z))
    return result.value


def _exp(m: ExactMath, z: Complex) -> Complex:
    radius, has_angle = m.exp(z.real), m.is_finite(z.imag)
    real = m.where(~has_angle & (m.abs(z.real) == math.inf), radius, radius * m.libm("cos", z.imag))
    imag = m.where(~has_angle & (z.real == -math.inf), 0.0, radius * m.libm("sin", z.imag))
    return Complex(real, m.where(z.imag == 0, z.imag, imag))


for _name, _op in UFUNCS.items():
    if not _op.gives_mask:
        _rules("".join(set(_op.kinds) & set(_op.fusable) - set("bc")), _op.cost, **{_name: _op.formula})
COMPARISONS = {"less": operator.lt, "less_equal": operator.le, "greater": operator.gt}
COMPARISONS |= {"greater_equal": operator.ge, "equal": operator.eq, "not_equal": operator.ne}
_rules("biuf", **{name: _plain(compare) for name, compare in COMPARISONS.items()})
_rules("b", **dict.fromkeys(["logical_and", "bitwise_and", "multiply", "minimum"], _plain(operator.and_)))
_rules("b", **dict.fromkeys(["logical_or", "bitwise_or", "add", "maximum"], _plain(operator.or_)))
_rules("b", **dict.fromkeys(["logical_xor", "bitwise_xor"], _plain(operator.xor)))
_rules("b", **dict.fromkeys(["logical_not", "invert"], _plain(operator.invert)), absolute=_as_is)
_rules("iuf", logical_and=lambda m, a, b: (a != 0) & (b != 0), logical_or=lambda m, a, b: (a != 0) | (b != 0))
_rules("iuf", logical_not=lambda m, a: a == 0, positive=_as_is, conjugate=_as_is)
_rules("iu", floor=_as_is, ceil=_as_is, trunc=_as_is, left_shift=_shift(lambda m, a, n: a << n, False))
_rules("i", right_shift=_shift(ExactMath.shift_right, True))
_rules("u", right_shift=_shift(lambda m, a, n: a >> n, False), absolute=_as_is)
_rules("f", COST_OF_A_CALL, remainder=_remainder, floor_divide=_floor_divide)
_rules(
    "f", COST_OF_A_CALL, **{name: lambda m, a, name=name: m.libm(name, a) for name in ("erf", "erfc", "cbrt")}
)
_rules("f", 30, expit=lambda m, a: 1.0 / (1.0 + m.exp(-a)))
_rules("fc", isfinite=ExactMath.is_finite)
_rules(
    "f",
    isnan=lambda m, a: a != a,
    isinf=lambda m, a: m.abs(a) == math.inf,
    signbit=lambda m, a: m.copysign(1.0, a) < 0,
    sign=lambda m, a: UFUNCS["sign"].formula(m, a) + 0.0,
    reciprocal=lambda m, a: 1.0 / a,
    fmax=lambda m, a, b: m.where((a >= b) | (b != b), a, b),
    fmin=lambda m, a, b: m.where((a <= b) | (b != b), a, b),
    **dict.fromkeys(["radians", "deg2rad"], lambda m, a: a * (math.pi / 180)),
    **dict.fromkeys(["degrees", "rad2deg"], lambda m, a: a * (180 / math.pi)),
)
_rules(
    "c",
    4,
    add=lambda m, a, b: Complex(a.real + b.real, a.imag + b.imag),
    subtract=lambda m, a, b: Complex(a.real - b.real, a.imag - b.imag),
    multiply=_times,
    square=lambda m, a: _times(m, a, a),
    negative=lambda m, a: Complex(m.negative(a.real), m.negative(a.imag)),
    conjugate=lambda m, a: Complex(a.real, m.negative(a.imag)),
    positive=_as_is,
    equal=lambda m, a, b: (a.real == b.real) & (a.imag == b.imag),
    not_equal=lambda m, a, b: (a.real != b.real) | (a.imag != b.imag),
    isnan=lambda m, a: (a.real != a.real) | (a.imag != a.imag),
)
_rules("c", 30, divide=_over)
_rules("c", COST_OF_A_CALL, exp=_exp, absolute=_magnitude)

# The vector library's cube roots of cubes are not exact, so `cbrt` is not among these.
CALLS = {name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "erf", "erfc", "hypot", "fmod")}
CALLS |= {name: name for name in ("exp2", "expm1", "log2", "log10")}
CALLS |= {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")}
CALLS |= {"power": "pow", "float_power": "pow", "remainder": "fmod", "floor_divide": "fmod"}
for _key, _calls in {
    **{(name, "f"): (called,) for name, called in CALLS.items()},
    **{(name, kind): ("fmod",) for name in ("fmod", "remainder", "floor_divide") for kind in "iu"},
    ("exp", "c"): ("sin", "cos"),
    ("absolute", "c"): ("hypot",),
}.items():
    RULES[_key] = RULES[_key]._replace(calls=_calls)


def rule_for(name: str, dtype: Dtype) -> Rule:
    if (name, dtype.kind) not in RULES:
        raise Unsupported(f"`{name}` has no formula for {dtype}")
    return RULES[name, dtype.kind]
