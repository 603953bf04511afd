"""Ufuncs, and the other functions that work cell by cell."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from matfuse.api import lookalikes
from matfuse.api.array import Array, as_array, constant
from matfuse.api.errors import UnsupportedError
from matfuse.api.exchange import BOOL, FLOAT, INT, Dtype, Shape, dtype_for
from matfuse.api.functions.dispatch import FUNCTIONS, common_type, implements, number_type, unsupported
from matfuse.api.terms import Term, apply, transposed
from matfuse.ir import LITERAL, VARIABLE, Facts
from matfuse.ops.core import arithmetic as core
from matfuse.ops.core import elementary as own
from matfuse.ops.core.map import Cast, Cellwise, Ufunc
from matfuse.ops.core.view import TRANSPOSE
from matfuse.support.errors import ArgumentError, KindError, ShapeError

LARGEST = float(np.finfo(np.float64).max)
ROUNDING_KEEPS_INTS = np.floor(np.int64(0)).dtype == INT  # from NumPy 2.1


def common_shape(*shapes: Shape) -> Shape:
    if len(spread := set(shapes) - {()}) <= 1:
        return spread.pop() if spread else ()
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        a, b = [shape for shape in shapes if shape][:2]
        hint = "v[:, None] makes a vector a column" if len(a) != len(b) and a[0] == b[0] else None
        listed = " and ".join(map(str, shapes))
        raise ShapeError(f"shapes {listed} cannot be broadcast together", hint=hint) from None


def cells(op: Cellwise, *operands: Array | float, dtype: Dtype = FLOAT) -> Array:
    arrays = [operand if isinstance(operand, Array) else constant(operand) for operand in operands]
    shape = common_shape(*[array.shape for array in arrays])
    # A vector is a row beside a matrix. Vectors that all came from rows stay rows, and need no transposes.
    as_rows = len(shape) == 2 or all(array._term.op is TRANSPOSE for array in arrays if array.shape)
    term = apply(op, *[transposed(a._term) if a.ndim == 1 and as_rows else a._term for a in arrays])
    sparse = any(array._form.sparse for array in arrays) and bool(op.facts(*map(_facts, arrays)).sparse)
    result = Array(transposed(term) if len(shape) == 1 and as_rows else term, shape, dtype, sparse)
    lookalikes.review_cells(arrays, result)
    return result


def _facts(array: Array) -> Facts:
    """What may decide whether a result is sparse. The value of a traced scalar may not."""
    if array.shape:
        rows, cols = (1, *array.shape)[-2:]
        return Facts.matrix(rows, cols, array._form.sparse, 0.0)
    value = known_number(array)
    return Facts.scalar(float) if value is None else Facts.constant(value)


def known_number(array: Array) -> float | None:
    term = array._term
    is_known = not array.shape and term.op in (LITERAL, VARIABLE) and not term.trace
    return term.data if is_known else None


def by_ufunc(ufunc: np.ufunc, *arrays: Array) -> Array:
    """Any ufunc of real numbers that has no formula of ours, such as most of `scipy.special`."""
    if ufunc.signature is None and ufunc.nout == 1 and ufunc.nin <= 3:
        for dtype in (np.int64, np.float64) if number_type(*arrays) is INT else (np.float64,):
            for loop in ufunc.types:
                if loop[:-3] == np.dtype(dtype).char * ufunc.nin and np.dtype(loop[-1]).kind in "bif":
                    return cells(
                        Cast(FLOAT),
                        cells(
                            Ufunc(ufunc, np.dtype(loop[-1])),
                            *[cells(Cast(np.dtype(dtype)), a) for a in arrays],
                        ),
                        dtype=dtype_for(loop[-1]),
                    )
    raise unsupported(ufunc.__name__)


def _plain(op: Cellwise, result_type: Dtype | Callable[..., Dtype]) -> Callable[..., Array]:
    if isinstance(result_type, np.dtype):
        return lambda *arrays: cells(op, *arrays, dtype=result_type)
    return lambda *arrays: cells(op, *arrays, dtype=result_type(*arrays))


def _named(result_type: Dtype | Callable[..., Dtype], **ops: Cellwise) -> None:
    FUNCTIONS.update({name: _plain(op, result_type) for name, op in ops.items()})


_named(FLOAT, divide=core.DIVIDE, sqrt=core.SQRT, exp=core.EXP, log=core.LOG, log1p=own.LOG1P, fabs=core.ABS)
_named(FLOAT, sin=core.SIN, cos=core.COS, tan=core.TAN, sinh=core.SINH, cosh=core.COSH, tanh=core.TANH)
_named(FLOAT, arcsin=core.ASIN, arccos=core.ACOS, arctan=core.ATAN, rint=own.RINT, float_power=core.POWER)
_named(FLOAT, **{f"arc{name[1:]}" if name[0] == "a" else name: op for name, op in own.LIBM.items()})
_named(number_type, square=core.SQUARE, sign=core.SIGN)
_named(common_type, minimum=core.MINIMUM, maximum=core.MAXIMUM, absolute=core.ABS)
_named(common_type if ROUNDING_KEEPS_INTS else FLOAT, floor=core.FLOOR, ceil=core.CEIL, trunc=own.TRUNC)
_named(BOOL, equal=core.EQUAL, not_equal=core.UNEQUAL, less=core.LESS, less_equal=core.AT_MOST)
_named(BOOL, greater=core.GREATER, greater_equal=core.AT_LEAST, isnan=core.IS_NAN, isinf=core.IS_INFINITE)
_named(BOOL, logical_and=core.AND, logical_or=core.OR, logical_xor=core.XOR, logical_not=core.NOT)


@implements("add")
def add(a: Array, b: Array) -> Array:
    dtype = common_type(a, b)
    return cells(core.OR if dtype is BOOL else core.ADD, a, b, dtype=dtype)


@implements("multiply")
def multiply(a: Array, b: Array) -> Array:
    product = cells(core.MULTIPLY, a, b, dtype=common_type(a, b))
    lookalikes.review_product("`*`", "`.multiply`", a, b)
    return product


def _signed_type(name: str, *arrays: Array) -> Dtype:
    if common_type(*arrays) is BOOL:
        raise KindError(f"`{name}` is not defined for booleans", hint="use `^` or `~`, or astype(float)")
    return common_type(*arrays)


_named(lambda a, b: _signed_type("subtract", a, b), subtract=core.SUBTRACT)
_named(lambda a: _signed_type("negative", a), negative=core.NEGATE)


@implements("power")
def power(base: Array, exponent: Array) -> Array:
    dtype, known = number_type(base, exponent), known_number(exponent)
    if not exponent.shape:
        lookalikes.review_product("`**`", "`.power`", base, base)
    if not (base.shape or exponent.shape) and (known is None or known < 0):
        dtype = FLOAT  # as `2 ** -n` is for Python's own ints
    if known is None:
        return cells(core.POWER, base, exponent, dtype=dtype)
    if dtype is INT and known < 0:
        raise ArgumentError("integers cannot be raised to negative integer powers", hint="use astype(float)")
    return cells(core.POWER, base, known, dtype=dtype)


def _dividing(op: Cellwise) -> Callable[[Array, Array], Array]:
    def divide(a: Array, b: Array) -> Array:
        result = cells(op, a, b, dtype=number_type(a, b))
        return result if result.dtype is FLOAT or known_number(b) else cells(core.KEEP, b, result, dtype=INT)

    return divide


FUNCTIONS.update(floor_divide=_dividing(own.FLOOR_DIVIDE), remainder=_dividing(own.MODULUS))
FUNCTIONS.update(fmod=_dividing(own.LIBM["fmod"]))


def _bitwise(ufunc: np.ufunc, logical: Cellwise) -> None:
    def combine(*arrays: Array) -> Array:
        if common_type(*arrays) is FLOAT:
            hint = "`&` and `|` bind more tightly than comparisons: write (a > 0) & (b > 0)"
            raise KindError(f"`{ufunc.__name__}` needs booleans or integers, not floats", hint=hint)
        return (
            cells(logical, *arrays, dtype=BOOL) if common_type(*arrays) is BOOL else by_ufunc(ufunc, *arrays)
        )

    FUNCTIONS[ufunc.__name__] = combine


_bitwise(np.bitwise_and, core.AND)
_bitwise(np.bitwise_or, core.OR)
_bitwise(np.bitwise_xor, core.XOR)
_bitwise(np.invert, core.NOT)


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return np.nonzero(condition)
    test, yes, no = map(as_array, (condition, x, y))
    dtype = common_type(yes, no)
    # Beside a zero and a sparse array, the other choice is needed only at that array's non-zeros.
    if _is_zero(no._term) and (test._form.sparse or yes._form.sparse):
        return cells(core.KEEP, test, yes, dtype=dtype)
    if _is_zero(yes._term) and (no._form.sparse or _negated(test)):
        return cells(
            core.KEEP, Array(_negated(test) or apply(core.NOT, test._term), test.shape), no, dtype=dtype
        )
    return cells(core.IF_ELSE, test, yes, no, dtype=dtype)


def _is_zero(term: Term) -> bool:
    return term.op is LITERAL and term.data == 0


def _negated(test: Array) -> Term | None:
    """The `X` of `~X` or `X == 0`."""
    term = test._term
    return (
        term.inputs[0]
        if term.op is core.NOT or (term.op is core.EQUAL and _is_zero(term.inputs[1]))
        else None
    )


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = where(condition, choice, default)
    return default


@implements(np.astype)
def astype(x: Array, dtype: Any, *, copy: bool = True) -> Array:
    wanted = dtype_for(dtype)
    if wanted is BOOL and x.dtype is not BOOL:
        return cells(core.UNEQUAL, x, 0, dtype=BOOL)
    if wanted is INT and x.dtype is FLOAT:
        x = cells(own.TRUNC, x, dtype=INT)
    if x.dtype is not BOOL and np.dtype(dtype) != wanted:
        whole = cells(Cast(INT), x) if wanted is INT else x
        return cells(Cast(FLOAT), cells(Cast(np.dtype(dtype)), whole), dtype=wanted)
    return Array(x._term, x.shape, wanted, x._form.sparse)


@implements(np.clip, "clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    raised = as_array(a).copy() if low is None else np.maximum(as_array(a), low)
    return raised if high is None else np.minimum(raised, high)


@implements(np.round, np.around)
def round_(a: Array, decimals: int = 0) -> Array:
    scale = 10.0 ** abs(int(decimals))
    if a.dtype is not FLOAT and decimals >= 0:
        return a.__copy__()
    if decimals == 0:
        return cells(own.RINT, a)
    first, second = (core.MULTIPLY, core.DIVIDE) if decimals > 0 else (core.DIVIDE, core.MULTIPLY)
    return cells(second, cells(own.RINT, cells(first, a, scale)), scale, dtype=number_type(a))


@implements(np.nan_to_num)
def nan_to_num(x: Array, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if x.dtype is not FLOAT:
        return x.__copy__()
    high, low = LARGEST if posinf is None else posinf, -LARGEST if neginf is None else neginf
    result = select([x != x, x == math.inf, x == -math.inf], [nan, high, low], x)
    result = result.tocsr() if x._form.sparse else result
    if not copy:
        x[...] = result
    return result


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = astype(as_array(a), FLOAT), astype(as_array(b), FLOAT)
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return isclose(a, b, rtol, atol, equal_nan).all()


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any) -> Any:
    a, b = as_array(a1), as_array(a2)
    return (a == b).all() if a.shape == b.shape else False


@implements("logaddexp")
def logaddexp(a: Array, b: Array) -> Any:
    gap = where(a == b, 0.0, abs(cells(core.SUBTRACT, a, b)))  # equal infinities have no difference
    return np.maximum(a, b) + np.log1p(np.exp(-gap))


def _times_log(logarithm: Any) -> Callable[[Array, Array], Any]:
    return lambda x, y: cells(core.KEEP, (x != 0) | (y != y), x * logarithm(y))


def _refuse_zero_signs(*_: Array) -> Any:
    raise UnsupportedError("`signbit` is not supported: the sign of a zero is not kept", hint="use `X < 0`")


FUNCTIONS.update(
    positive=Array.__copy__,
    conjugate=Array.__copy__,
    copysign=lambda a, b: cells(own.COPYSIGN, a, b),
    signbit=_refuse_zero_signs,
    reciprocal=lambda a: (1.0 / a).astype(number_type(a)),
    divmod=lambda a, b: (a // b, a % b),
    modf=lambda a: (where(np.isinf(a), 0.0, a - cells(own.TRUNC, a)), cells(own.TRUNC, a)),
    isfinite=lambda a: cells(core.LESS, abs(a), math.inf, dtype=BOOL),
    fmax=lambda a, b: where((a >= b) | (b != b), a, b),
    fmin=lambda a, b: where((a <= b) | (b != b), a, b),
    heaviside=lambda a, at_zero: select([a == 0, a != a], [at_zero, math.nan], a > 0),
    **dict.fromkeys(["radians", "deg2rad"], lambda a: cells(core.MULTIPLY, a, math.pi / 180)),
    **dict.fromkeys(["degrees", "rad2deg"], lambda a: cells(core.MULTIPLY, a, 180 / math.pi)),
    # SciPy's
    expit=lambda a: 1.0 / (1.0 + np.exp(cells(core.NEGATE, a))),
    log_expit=lambda a: np.minimum(a, 0.0) - np.log1p(np.exp(cells(core.NEGATE, abs(a)))),
    xlogy=_times_log(np.log),
    xlog1py=_times_log(np.log1p),
)
FUNCTIONS.update(
    {
        np.copy: lambda a, order="K": a.__copy__(),
        np.real: Array.__copy__,
        np.fix: np.trunc,
        np.isposinf: lambda x: x == math.inf,
        np.isneginf: lambda x: x == -math.inf,
        np.iscomplexobj: lambda x: False,
        np.isrealobj: lambda x: True,
        np.result_type: lambda *given: np.result_type(
            *[a.dtype if isinstance(a, Array) else a for a in given]
        ),
    }
)
