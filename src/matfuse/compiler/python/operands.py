"""The table of definitions, and the forms in which they want their operands."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from matfuse.compiler.python import kinds
from matfuse.compiler.python.context import current
from matfuse.compiler.python.kinds import NUMBERS, PYTHON_NUMBERS, Dtype, is_number
from matfuse.compiler.python.values import (
    Array,
    Cell,
    Either,
    Fails,
    Method,
    Scalar,
    Unsupported,
    is_constant,
    known,
    same,
)
from matfuse.loops.ir import I64, MASK
from matfuse.loops.values import Size, Value

F = TypeVar("F", bound=Callable[..., Any])

# By a function, or by its full name if its module is not always loaded.
DEFINITIONS: dict[Any, Callable[..., Any]] = {}


def defines(*keys: Any) -> Callable[[F], F]:
    """A name with no dot is an array's method. A definition may leave out the last of NumPy's parameters.

    It raises `Unsupported`, before it writes to any operand, for whatever it does not cover.
    """

    def register(definition: F) -> F:
        for key in keys:
            DEFINITIONS[Method(key) if isinstance(key, str) and "." not in key else key] = definition
        return definition

    return register


def expect(condition: object, what: str = "these operands") -> None:
    if not condition:
        raise Unsupported(f"there is no definition for {what}")


def type_of(value: Any) -> type:
    return (
        value.type if isinstance(value, Scalar) else np.ndarray if isinstance(value, Array) else type(value)
    )


def is_scalar(value: Any) -> bool:
    return isinstance(value, Scalar) or is_number(value)


def is_python_number(value: Any) -> bool:
    return is_scalar(value) and type_of(value) in PYTHON_NUMBERS


def is_integer(value: Any) -> bool:
    return is_scalar(value) and dtype_of(value).kind in "iu"


def dtype_of(value: Any) -> Dtype:
    expect(isinstance(value, Array) or is_scalar(value))
    return value.dtype if isinstance(value, Array) else NUMBERS[type_of(value)]


def shape_of(value: Any) -> tuple[Size, ...]:
    return value.shape if isinstance(value, Array) else ()


def scalar(kind: type, cell: Cell) -> Any:
    is_known = isinstance(cell, Value) and cell.number is not None and cell.element in (I64, MASK)
    return kind(cell.number) if is_known and isinstance(cell, Value) else Scalar(kind, cell)


def array(value: Any) -> Array:
    """An operand that has to be an array with at least one axis."""
    expect(isinstance(value, Array) and value.ndim)
    return value  # type: ignore[no-any-return]


def in_c_order(value: Any) -> Array:
    """For a definition whose result is in C order, as NumPy's is only if the operand is."""
    expect(array(value).is_in_c_order, "this order in memory")
    return array(value)


def is_wide_integer(value: Any) -> bool:
    """NumPy's Python code computes with a narrower or unsigned one in its own type, which may overflow."""
    return type_of(value) in (int, np.int64) and is_integer(value)


def size(value: Any) -> Size:
    if isinstance(value, Value):
        return value
    expect(is_integer(value))
    if not isinstance(value, Scalar):
        expect(value <= kinds.LARGEST)
        return int(value)
    assert isinstance(value.cell, Value)
    whole = value.cell.to(I64)
    if value.type is np.uint64:
        current().require(whole >= 0)
    return known(whole)


def as_one_size(either: Either) -> Size:
    """Its options are all ints."""
    expect(np.uint64 not in map(type_of, either.options))
    found = size(either.options[0])
    for number, option in enumerate(either.options[1:], 1):
        found = current().k.where(either.tag == number, size(option), found)
    return found


def sizes(value: Any) -> list[Size]:
    return [*map(size, value if type(value) is tuple else [value])]


def constant(value: Any) -> Any:
    """An option. One that is an argument of the function becomes a guard."""
    if isinstance(value, Scalar) and value.source is not None and value.dtype.kind in "iu":
        return current().entry.exactly(value.source)
    if type(value) is tuple:
        return tuple(map(constant, value))
    expect(is_constant(value), "an option that is computed")
    return value


def dtype_named(given: Any, default: Any = None) -> Dtype:
    try:
        dtype: Dtype = np.dtype(default if given is None else constant(given))
    except TypeError:
        raise Fails from None
    expect(kinds.is_supported(dtype), f"arrays of {dtype}")
    return dtype


def axis_of(axis: Any, rank: int) -> int:
    expect(is_integer(axis))
    if not -rank <= (found := operator.index(constant(axis))) < rank:
        raise Fails
    return found % rank


def axes_of(axes: Any, rank: int) -> list[int]:
    """None is all of them."""
    found = [
        axis_of(axis, rank)
        for axis in (range(rank) if axes is None else axes if type(axes) is tuple else [axes])
    ]
    expect(len(set(found)) == len(found))
    return found


def require_equal(a: Size, b: Size) -> None:
    if not same(a, b):
        current().k.expected.infer(a, b)
        current().k.expected.infer(b, a)
        current().require(a == b)


def broadcast(*shapes: Sequence[Size]) -> tuple[Size, ...]:
    """Only a size that is known to be 1 stretches. One that turns out to be 1 fails the check."""
    result: list[Size] = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        along = [shape[axis] for shape in shapes if len(shape) >= -axis and not same(shape[axis], 1)]
        result.append(chosen := min(along, key=lambda each: isinstance(each, Value), default=1))
        for other in along:
            require_equal(other, chosen)
    return tuple(result)


def require_stretches(shape: Sequence[Size], to: Sequence[Size]) -> None:
    expect(len(shape) <= len(to))
    for given, wanted in zip(reversed(shape), reversed(to)):
        if not same(given, 1):
            require_equal(given, wanted)


def smaller(a: Size, b: Size) -> Size:
    a, b = known(a), known(b)
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else current().k.smaller(a, b)


def larger(a: Size, b: Size) -> Size:
    a, b = known(a), known(b)
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else current().k.larger(a, b)
