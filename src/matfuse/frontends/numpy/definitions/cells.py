"""Ufuncs, and the other functions that work cell by cell."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from matfuse.frontends.numpy.dispatch import define_cellwise, define_each, defines, left_to_numpy
from matfuse.frontends.numpy.dtypes import native, widest
from matfuse.frontends.numpy.errors import UnsupportedError
from matfuse.frontends.numpy.maps import by_ufunc, cells, common_dtype, converted, widened
from matfuse.frontends.numpy.nodes import Recorded
from matfuse.frontends.numpy.recorder import recorder
from matfuse.frontends.numpy.tensor import Tensor, View, as_tensor
from matfuse.ir.facts import BOOL, FLOAT64
from matfuse.ops.core import arithmetic as core
from matfuse.ops.core import elementary as own
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.ufuncs import UFUNCS
from matfuse.support.errors import ArgumentError


def _maps(kinds: str | None = None, /, **ops: Cellwise) -> None:
    """By default, for all the kinds that each is right for."""
    for name, op in ops.items():
        define_cellwise(kinds or op.kinds, **{name: partial(cells, op)})


_maps(**UFUNCS)
_maps("b", bitwise_and=core.AND, bitwise_or=core.OR, bitwise_xor=core.XOR, invert=core.NOT)
_maps("b", add=core.OR, multiply=core.MULTIPLY)
_maps("biu", fmin=core.MINIMUM, fmax=core.MAXIMUM)


def _whole_power(base: Tensor, exponent: Tensor) -> Tensor:
    known = exponent.node.known
    if recorder.get().widens and not (base.shape or exponent.shape) and (known is None or known < 0):
        return cells(core.POWER, converted(base, FLOAT64), converted(exponent, FLOAT64))  # as `2 ** -n` is
    if known is None or known == 0:
        return by_ufunc(np.power, [base, exponent], base.dtype)
    if known < 0:
        raise ArgumentError("integers cannot be raised to negative integer powers", hint="use astype(float)")
    power = base
    for bit in f"{known:b}"[1:]:
        power = cells(core.SQUARE, power)
        power = cells(core.MULTIPLY, power, base) if bit == "1" else power
    return power


def _by_whole(op: Cellwise) -> Callable[[Tensor, Tensor], Tensor]:
    """An int divided by 0 gives 0, so a sparse divisor gives a sparse result."""
    return lambda a, b: cells(core.KEEP, b, cells(op, a, b)) if b.is_sparse else cells(op, a, b)


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    """A known exponent is a literal, so that a small whole one becomes products."""
    return cells(core.POWER, base, exponent if exponent.node.known is None else exponent.node.known)


@defines(np.where)
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return np.nonzero(condition)
    test, yes, no = map(as_tensor, (condition, x, y))
    dtype = common_dtype(yes, no)
    # Even Python's ints wrap here.
    yes, no = converted(yes.__copy__(), dtype), converted(no.__copy__(), dtype)
    test = test if test.dtype == dtype else converted(test, BOOL)
    # Beside a zero and a sparse array, the other choice is needed only at that array's non-zeros.
    if no.node.value == 0 and (test.is_sparse or yes.is_sparse):
        return cells(core.KEEP, test, yes)
    negated = _negated(test)
    if yes.node.value == 0 and (no.is_sparse or negated):
        kept = Tensor(negated, test.shape, negated.facts.dtype) if negated else cells(core.NOT, test)
        return cells(core.KEEP, kept if kept.dtype == dtype else converted(kept, BOOL), no)
    return cells(core.IF_ELSE, test, yes, no)


def _negated(test: Tensor) -> Recorded | None:
    """The `X` of `~X` or `X == 0`."""
    node = test.node
    is_negation = node.op is core.NOT or (node.op is core.EQUAL and node.inputs[1].value == 0)
    return node.inputs[0] if is_negation else None


@defines(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    *choices, result = map(as_tensor, (*choicelist, default))
    result = converted(result, common_dtype(*choices, result))
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = where(condition, choice, result)
    return result


@defines(np.astype)
def astype(x: Tensor, dtype: Any, *, copy: bool = True) -> Tensor:
    if not (copy or recorder.get().widens) and x.dtype == dtype:
        return x
    is_too_wide = recorder.get().widens and np.dtype(dtype).itemsize > widest(dtype).itemsize
    return widened(converted(x.__copy__(), widest(dtype) if is_too_wide else native(dtype)))


@defines(np.clip, "clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    result = as_tensor(a).__copy__()
    bounds = (a_min if min is None else min, np.maximum, -1), (a_max if max is None else max, np.minimum, 1)
    for bound, limit, side in bounds:
        if type(bound) is int and result.dtype.kind in "iu":  # one beyond the dtype's range limits nothing
            limits = np.iinfo(result.dtype)
            bound = None if side * bound > side * (limits.max if side > 0 else limits.min) else bound
        result = result if bound is None else limit(result, bound)
    return result


@defines(np.round, np.around)
def round_(a: Tensor, decimals: int = 0) -> Any:
    if a.dtype.kind in "biu":
        return a.__copy__() if decimals >= 0 else converted(round_(converted(a, FLOAT64), decimals), a.dtype)
    a, scale = a.__copy__(), 10.0 ** abs(decimals)
    return (
        np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale if decimals else np.rint(a)
    )


@defines(np.nan_to_num)
def nan_to_num(x: Tensor, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if x.dtype.kind not in "fc":
        return x.__copy__()
    if x.dtype.kind == "c":
        parts = [nan_to_num(part, True, nan, posinf, neginf) for part in (real(x), imag(x))]
        result = parts[0] + 1j * parts[1]
    else:
        largest = float(np.finfo(x.dtype).max)
        high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
        result = converted(select([x != x, x == math.inf, x == -math.inf], [nan, high, low], x), x.dtype)
    if not copy:
        x[...] = result
    return x.like(result.node, x.shape)


@defines(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = as_tensor(a), as_tensor(b)
    b = converted(b, common_dtype(b, as_tensor(1.0), *[a] * b.is_weak))
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@defines(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return isclose(a, b, rtol, atol, equal_nan).all()


@defines(np.array_equal)
def array_equal(a1: Any, a2: Any) -> Any:
    a, b = as_tensor(a1), as_tensor(a2)
    return (a == b).all() if a.shape == b.shape else False


def with_part(z: Any, cells: Any, part: str) -> Any:
    result = z.copy()
    setattr(result, part, cells)
    return result


def _complex_part(z: Tensor, part: str) -> Tensor:
    dtype = native(np.finfo(z.dtype).dtype)

    def read(base: Tensor) -> Any:
        return (
            converted(base, dtype)
            if part == "real"
            else left_to_numpy(np.imag, [base], base.shape, dtype=dtype)
        )

    def write(base: Tensor, value: Tensor) -> None:
        base.assign(left_to_numpy(with_part, [base, value], base.shape, dtype=base.dtype, part=part))

    return z.view(View(read, write, tuple([2 * stride for stride in z.strides])))


@defines(np.real)
def real(val: Tensor) -> Any:
    return _complex_part(val, "real") if val.dtype.kind == "c" else val[...]


@defines(np.imag)
def imag(val: Tensor) -> Any:
    return _complex_part(val, "imag") if val.dtype.kind == "c" else np.zeros_like(val)


def squared_magnitude(a: Tensor) -> Any:
    return (a * a.conj()).real if a.dtype.kind == "c" else a**2


def _times_log(logarithm: Any) -> Callable[[Tensor, Tensor], Any]:
    return lambda x, y: cells(own.TIMES_LOG, x, logarithm(y), y)


def _refuse_zero_signs(*_: Tensor) -> Any:
    raise UnsupportedError("`signbit` is not supported: the sign of a zero is not kept", hint="use `X < 0`")


define_cellwise("biufc", positive=Tensor.__copy__)
define_cellwise("biuf", conjugate=Tensor.__copy__)
define_cellwise("biu", floor=Tensor.__copy__, ceil=Tensor.__copy__, trunc=Tensor.__copy__)
define_cellwise("iu", power=_whole_power)
define_cellwise("iu", floor_divide=_by_whole(own.FLOOR_DIVIDE), remainder=_by_whole(own.MODULUS))
define_cellwise(core.POWER.kinds.strip("iu"), power=_power)
define_cellwise("iuf", divmod=lambda a, b: (a // b, a % b))
define_cellwise(
    "f",
    signbit=_refuse_zero_signs,
    reciprocal=lambda a: cells(core.DIVIDE, 1, a),
    modf=lambda a: (where(np.isinf(a), 0.0, a - np.trunc(a)), np.trunc(a)),
    isfinite=lambda a: cells(core.LESS, abs(a), math.inf),
    fmax=lambda a, b: where((a >= b) | (b != b), a, b),
    fmin=lambda a, b: where((a <= b) | (b != b), a, b),
    heaviside=lambda a, at_zero: select([a == 0, a != a], [at_zero, math.nan], a > 0),
    logaddexp=partial(cells, own.LOG_ADD_EXP),
    **dict.fromkeys(["radians", "deg2rad"], lambda a: cells(core.MULTIPLY, a, math.pi / 180)),
    **dict.fromkeys(["degrees", "rad2deg"], lambda a: cells(core.MULTIPLY, a, 180 / math.pi)),
    # SciPy's
    expit=partial(cells, own.EXPIT),
    log_expit=lambda a: -cells(own.LOG_ADD_EXP, -a, 0),
    xlogy=_times_log(np.log),
    xlog1py=_times_log(np.log1p),
)
define_each(
    {
        np.copy: lambda a, order="K": a.__copy__(),
        np.fix: lambda x: np.trunc(x),
        np.angle: lambda z: np.arctan2(imag(z), real(z)),
        np.isposinf: lambda x: x == math.inf,
        np.isneginf: lambda x: x == -math.inf,
        np.iscomplexobj: lambda x: x.dtype.kind == "c",
        np.isrealobj: lambda x: x.dtype.kind != "c",
        np.result_type: lambda *given: np.result_type(
            *[
                (a.dtype.type().item() if a.is_weak else a.dtype) if isinstance(a, Tensor) else a
                for a in given
            ]
        ),
    }
)
