"""Python's own numbers. A step that would overflow 64 bits or raise an error is left to Python."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from matfuse.compiler.python.cells import COMPARISONS, ExactMath, converted, rule_for, selected
from matfuse.compiler.python.context import current
from matfuse.compiler.python.kinds import BOOL, FLOAT64, INT64, PYTHON_NUMBERS, SMALLEST
from matfuse.compiler.python.maps import keep_lazy_if_cheap, require_fits
from matfuse.compiler.python.merging import for_each_option
from matfuse.compiler.python.operands import (
    DEFINITIONS,
    defines,
    dtype_of,
    expect,
    is_scalar,
    scalar,
    type_of,
)
from matfuse.compiler.python.runs import read
from matfuse.compiler.python.values import Array, Either, Fails, Scalar, apply, same
from matfuse.loops.ir import F64, I64
from matfuse.loops.values import Value

EXACT = 2**53  # a float holds every int up to this
TOWER = (bool, int, float, complex)
BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
# The ufunc that does what each of `math`'s functions does.
MATH = {name: name for name in ("sqrt", "cbrt", "exp", "expm1", "exp2", "log", "log2", "log10", "log1p")}
MATH |= {name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "erf", "erfc", "hypot", "fmod")}
MATH |= {name: name for name in ("fabs", "copysign", "radians", "degrees", "isnan", "isinf", "isfinite")}
MATH |= {name: f"arc{name[1:]}" for name in ("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh")}
MATH["pow"] = "power"


def cell_as(number: Any, kind: type) -> Any:
    return converted(current().k, read(number), PYTHON_NUMBERS[kind])


def _math(element: str = F64) -> ExactMath:
    return ExactMath(current().k, element, is_scalar=True)


def _checked(name: str, a: Value, b: Value) -> Value:
    result: Any = rule_for(name, INT64).formula(_math(I64), a, b)
    constants = [each.number for each in (a, b) if each.number is not None]
    if not (constants and (result.number is not None or result is a or result is b)):
        current().require(~current().k.overflows(name, a, b))
    return result  # type: ignore[no-any-return]


def python_operator(name: str, *operands: Any) -> Any:
    """By the name of the ufunc that does the same to arrays."""
    cx, kind = current(), max(map(type_of, operands), key=TOWER.index)
    kind = int if kind is bool and name not in BITWISE else kind
    if (name == "divide" and kind is int) or (name in COMPARISONS and kind in (float, complex)):
        for whole in [cell_as(each, int) for each in operands if type_of(each) is int]:
            cx.require_all([whole <= EXACT, whole >= -EXACT])
        kind = max(kind, float, key=TOWER.index)
    cells = [cell_as(operand, kind) for operand in operands]
    if name in ("divide", "floor_divide", "remainder"):
        cx.require(cell_as(operands[1], bool))
    if kind is int and name not in COMPARISONS:
        return scalar(int, _on_ints(name, *cells))
    expect(name != "power" or kind is float)
    dtype = PYTHON_NUMBERS[kind]
    is_square = name == "power" and not isinstance(operands[1], Scalar) and operands[1] == 2
    result = cells[0] * cells[0] if is_square else rule_for(name, dtype).formula(_math(), *cells)
    if name in COMPARISONS:
        return scalar(bool, result)
    if name == "power" or kind is complex:
        cx.require(_math().is_finite(result))
    return scalar(float if kind is complex and name == "absolute" else kind, result)


def _on_ints(name: str, a: Value, b: Any = None) -> Any:
    cx, m = current(), _math(I64)
    if name in ("add", "subtract", "multiply"):
        return _checked(name, a, b)
    if name == "power":
        return _int_power(a, b)
    if name in ("negative", "absolute", "floor_divide"):
        cx.require(a != SMALLEST)
    if name in ("left_shift", "right_shift"):
        cx.require(b >= 0)
    result: Any = rule_for(name, INT64).formula(m, *[a] if b is None else [a, b])
    if name == "left_shift":
        cx.require_all([b < 63, m.shift_right(result, b & 63) == a])
    return result


def _int_power(base: Value, exponent: Value) -> Value:
    cx, k = current(), current().k
    cx.require_all([exponent >= 0, exponent < 64])
    if exponent.number == 2:
        return _checked("multiply", base, base)
    result = k.variable(1)
    with k.range(0, exponent):
        result.value = _checked("multiply", result.value, base)
    return result.value


def only_cell(value: Any) -> Any:
    """Of a number, or of an array that has one cell."""
    dtype_of(value)
    if isinstance(value, Array):
        current().require_all(same(size, 1) or size == 1 for size in value.shape)
        return Scalar(value.dtype.type, read(keep_lazy_if_cheap(value), (0,) * value.ndim))
    return value


def truth(value: Any) -> Any:
    return scalar(bool, converted(current().k, read(only_cell(value)), BOOL))


def _real(value: Any) -> Any:
    expect(dtype_of(value).kind != "c" and not getattr(value, "ndim", 0))
    return only_cell(value)


def _rounded(how: str | None, value: Any) -> Any:
    if dtype_of(value := _real(value)).kind == "f" and how:
        value = Scalar(float, current().k.intrinsic(how, cell_as(value, float)))
    elif how in ("floor", "ceil") and type_of(value) not in (int, bool):  # `math` takes it as a float
        current().require(_math().abs(cell_as(value, float)) < float(EXACT))
    require_fits(value, INT64)
    return scalar(int, cell_as(value, int))


ROUNDINGS = {int: None, math.trunc: None, round: "rint", math.floor: "floor", math.ceil: "ceil"}
DEFINITIONS.update({function: partial(_rounded, how) for function, how in ROUNDINGS.items()})


@defines(float)
def _float(value: Any, /) -> Any:
    return value if type_of(value) is float else Scalar(float, cell_as(_real(value), float))


@defines(complex)
def _complex(real: Any, imag: Any = None, /) -> Any:
    expect(is_scalar(real))
    cell = cell_as(real if imag is None else _real(real), complex)
    return Scalar(complex, cell if imag is None else cell._replace(imag=cell_as(_real(imag), float)))


@defines("item")
def _item(value: Any, /) -> Any:
    value = only_cell(value)
    kind = type(dtype_of(value).type().item())
    require_fits(value, PYTHON_NUMBERS[kind])
    return scalar(kind, cell_as(value, kind))


def _from_math(name: str, count: int, *operands: Any) -> Any:
    expect(len(operands) == count)
    result = rule_for(name, FLOAT64).formula(_math(), *[cell_as(_real(each), float) for each in operands])
    if name.startswith("is"):
        return scalar(bool, result)
    current().require(_math().is_finite(result))
    return Scalar(float, result)


for _name, _ufunc in MATH.items():
    DEFINITIONS[getattr(math, _name)] = partial(
        _from_math, _ufunc, getattr(getattr(np, _ufunc, None), "nin", 1)
    )


def _extreme(beats: Callable[[Any, Any], Any], *operands: Any) -> Any:
    """The first of the best, which keeps its own type. So a NaN wins only if it comes first."""
    expect(len(operands) != 1 or type(operands[0]) is tuple)
    if not (items := operands[0] if len(operands) == 1 else operands):
        raise Fails

    def better(best: Any, item: Any) -> Any:
        expect(is_scalar(best) and is_scalar(item))
        k, wins = current().k, read(apply(beats, item, best))
        if type_of(best) is not type_of(item):
            return (
                Either(wins.to(I64), (best, item)) if wins.number is None else item if wins.number else best
            )
        return scalar(type_of(best), selected(k, wins, read(item), read(best)))

    expect(all(is_scalar(each) or isinstance(each, Either) for each in items))
    best = items[0]
    for item in items[1:]:
        best = for_each_option(best, lambda a: for_each_option(item, lambda b: better(a, b)))  # noqa: B023
    return best


DEFINITIONS[min], DEFINITIONS[max] = partial(_extreme, operator.lt), partial(_extreme, operator.gt)


@defines(divmod)
def _divmod(a: Any, b: Any, /) -> Any:
    return apply(operator.floordiv, a, b), apply(operator.mod, a, b)


@defines(sum)
def _sum(items: Any, /, start: Any = 0) -> Any:
    expect(type(items) is tuple and type(start) is not tuple)
    for item in items:
        start = apply(operator.add, start, item)
    return start
