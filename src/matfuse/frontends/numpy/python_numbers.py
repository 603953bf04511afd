"""Python's operators on Python's own numbers, whose results stay weak and whose ints never wrap."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from matfuse.frontends.numpy.dtypes import INT64_RANGE
from matfuse.frontends.numpy.maps import converted
from matfuse.frontends.numpy.nodes import Recorded, apply, cast
from matfuse.frontends.numpy.operators import CheckedCast
from matfuse.frontends.numpy.recorder import recorder
from matfuse.frontends.numpy.tensor import Tensor, as_tensor, huge_int
from matfuse.ir.facts import BOOL, FLOAT64, INT64
from matfuse.ops.core.call import ScalarCall


def floor_divide(a: int, b: int) -> int:
    return a // b if b else 0


def remainder(a: int, b: int) -> int:
    return a % b if b else 0


BITWISE: dict[np.ufunc, Callable[..., Any]] = {
    np.bitwise_and: operator.and_, np.bitwise_or: operator.or_, np.bitwise_xor: operator.xor,
}  # fmt: skip
ON_INTS: dict[np.ufunc, Callable[..., Any]] = BITWISE | {
    np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul, np.power: operator.pow,
    np.negative: operator.neg, np.absolute: operator.abs, np.invert: operator.invert,
    np.floor_divide: floor_divide, np.remainder: remainder,
    np.left_shift: operator.lshift, np.right_shift: operator.rshift,
}  # fmt: skip
COMPARISONS: dict[np.ufunc, Callable[..., Any]] = {
    np.equal: operator.eq, np.not_equal: operator.ne, np.less: operator.lt, np.less_equal: operator.le,
    np.greater: operator.gt, np.greater_equal: operator.ge,
}  # fmt: skip

OPERATORS: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide,
    "mod": np.remainder, "pow": np.power, "neg": np.negative, "pos": np.positive, "abs": np.absolute,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "invert": np.invert,
    "lshift": np.left_shift, "rshift": np.right_shift, "eq": np.equal, "ne": np.not_equal,
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
}  # fmt: skip


def python_operator(ufunc: np.ufunc, *operands: Tensor | complex) -> Tensor:
    """The operator that NumPy's arrays give to `ufunc`, on weak scalars."""
    numbers = [huge_int(a) if type(a) is int and a not in INT64_RANGE else as_tensor(a) for a in operands]
    # Where NumPy's scalars pass for Python's, booleans keep NumPy's meaning.
    if ufunc in ON_INTS and ufunc not in BITWISE and not recorder.get().widens:
        numbers = [converted(a, INT64) if a.dtype == BOOL else a for a in numbers]
    are_ints = all(a.dtype.kind in "iu" for a in numbers)
    if are_ints and ufunc in COMPARISONS:
        result = Tensor(apply(ScalarCall(COMPARISONS[ufunc], bool), *map(python_int, numbers)), (), BOOL)
    elif not (are_ints and ufunc in ON_INTS):
        result = ufunc(*numbers)
    elif ufunc is np.power and _may_be_negative(numbers[1]):
        result = converted(numbers[0], FLOAT64) ** converted(numbers[1], FLOAT64)
    else:
        exact = apply(ScalarCall(ON_INTS[ufunc], int), *map(python_int, numbers))
        result = Tensor(apply(CheckedCast(INT64), exact), (), INT64)
    result.is_weak = True
    return result


def python_int(a: Tensor) -> Recorded | int:
    """A whole scalar as an input that is Python's own int, of any size."""
    node = a.node
    if isinstance(node.op, CheckedCast) and node.inputs[0].facts.scalar_type is int:
        return node.inputs[0]
    return int(node.value) if node.is_literal else apply(ScalarCall(int, int), cast(node, a.dtype))


def _may_be_negative(exponent: Tensor) -> bool:
    """Its sign chooses between an int and a float. Where dtypes are widened, a float serves for both."""
    if exponent.node.known is not None:
        return bool(exponent.node.known < 0)
    return recorder.get().widens or bool(exponent < 0)
