"""Values while a function is compiled.

What is known then stands for itself: `3`, `None`, `np.sum`, and tuples and slices of any values. Everything
else is a `Symbol`. Python's operators and NumPy's functions on a symbol write code, so a definition can be
written in NumPy.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from matfuse.compiler.python.kinds import NUMBERS, Dtype
from matfuse.loops.values import Size, Value

# What gives a call its meaning, for the symbols' operators: `f(function, arguments, keywords)`.
caller: ContextVar[Callable[[Any, Sequence[Any], dict[str, Any]], Any]] = ContextVar("caller")


class Unsupported(Exception):
    """Machine code cannot do this. NumPy may, or else Python will. The message says why."""


class Fails(Exception):
    """Python is certain to raise an error here."""


class Unbound:
    def __repr__(self) -> str:
        return "unbound"


UNBOUND = Unbound()


class Method(NamedTuple):
    """As a function of its object and its arguments."""

    name: str

    def __call__(self, owner: Any, /, *arguments: Any, **named: Any) -> Any:
        return getattr(owner, self.name)(*arguments, **named)


class Complex(NamedTuple):
    real: Value
    imag: Value


Cell: TypeAlias = Value | Complex  # a bool is a mask


def apply(function: Any, /, *arguments: Any, **named: Any) -> Any:
    return caller.get()(function, arguments, named)


class Symbol:
    __slots__ = ()


def _forward(function: Any) -> Any:
    return lambda *operands: apply(function, *operands)


def _reflected(function: Any) -> Any:
    return lambda self, other: apply(function, other, self)


class Numeric(Symbol):
    dtype: Dtype
    shape: tuple[Size, ...]

    __add__, __radd__ = _forward(operator.add), _reflected(operator.add)
    __sub__, __rsub__ = _forward(operator.sub), _reflected(operator.sub)
    __mul__, __rmul__ = _forward(operator.mul), _reflected(operator.mul)
    __truediv__, __rtruediv__ = _forward(operator.truediv), _reflected(operator.truediv)
    __and__, __or__, __invert__ = _forward(operator.and_), _forward(operator.or_), _forward(operator.invert)
    __lt__, __le__, __gt__, __ge__ = map(_forward, (operator.lt, operator.le, operator.gt, operator.ge))
    __neg__, __abs__, __matmul__ = _forward(operator.neg), _forward(abs), _forward(operator.matmul)
    __getitem__, __setitem__ = _forward(operator.getitem), _forward(operator.setitem)
    __iter__ = None

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **named: Any) -> Any:
        return apply(ufunc, *operands, **named)

    def __array_function__(self, function: Any, types: Any, arguments: Any, named: Any) -> Any:
        return apply(function, *arguments, **named)

    def __bool__(self) -> bool:
        raise Unsupported("an option is not known until the code runs")

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Scalar(Numeric):
    """One of Python's numbers, or of NumPy's. `source` is its place among the entry's values, if any.

    After a join, `path_source` says that for the path taken, or is 0. So `best is np.nan` still holds.
    """

    shape = ()

    def __init__(self, kind: type, cell: Cell, source: int | None = None) -> None:
        self.type, self.dtype, self.cell, self.source = kind, NUMBERS[kind], cell, source
        self.path_source: Size = source or 0


class Along(NamedTuple):
    """A position along an operand's axis: `first`, plus `step` for each along the result's `axis`."""

    axis: int | None = None
    first: Size = 0
    step: Size = 1
    period: Size | None = None  # at which it wraps round to 0


class Picked(NamedTuple):
    """A position that an array of ints gives. They are in range; with a `length`, some may be negative."""

    indices: Term
    length: Size | None


class Term(NamedTuple):
    """An operand with its index map, which has an entry for each of its axes. With none it is broadcast."""

    value: Any
    axes: tuple[Along | Picked, ...] | None = None


class Place(NamedTuple):
    """Where an array's cells are. `owner` numbers the Python object that keeps them alive.

    `token` tells array objects apart: 0 is the owner itself. `origin` names the allocation, if it is known,
    and two arrays with different origins cannot overlap.
    """

    data: Value
    strides: tuple[Size, ...]  # in bytes
    owner: Size
    token: Size
    is_dense: bool
    origin: int | None
    whole: Term | None = None  # the dense array of which it is a view, if that is known


ENTRY = -1  # the origin of all the arrays that the code was given


class Formula(NamedTuple):
    """Cells that are computed where they are read. With no terms, each is its own position in a vector."""

    cell: Callable[..., Cell]  # of the terms' cells
    terms: tuple[Term, ...]
    replay: Callable[..., Any]  # gives the same array from the real operands
    operands: tuple[Any, ...]
    cost: float = 0  # of this operator alone, in additions
    is_view: bool = False  # of its one term, whose memory it will share
    is_dense: bool = True
    mask: Array | None = None  # if it is a *selection*: the cells of its one term at which this holds


class Array(Numeric):
    """It has a formula until something needs its cells in memory. From then on it has a place."""

    def __init__(
        self,
        dtype: Dtype,
        shape: Iterable[Size],
        order: Iterable[int],
        cells: Place | Formula,
        is_writeable: bool = True,
    ) -> None:
        self.dtype, self.shape, self.order = dtype, tuple(map(known, shape)), tuple(order)
        self.cells, self.is_writeable = cells, is_writeable

    @property
    def place(self) -> Place:
        assert isinstance(self.cells, Place)
        return self.cells

    @property
    def formula(self) -> Formula | None:
        return self.cells if isinstance(self.cells, Formula) else None

    @property
    def mask(self) -> Array | None:
        return self.cells.mask if isinstance(self.cells, Formula) else None

    @property
    def is_selection(self) -> bool:
        return self.mask is not None

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def ranked(self) -> list[int]:
        """The axes along which the address moves, from the longest stride to the shortest."""
        strides = self.cells.strides if isinstance(self.cells, Place) else (1,) * self.ndim
        return [axis for axis in self.order if not (same(self.shape[axis], 1) or same(strides[axis], 0))]

    @property
    def is_dense(self) -> bool:
        return self.cells.is_dense

    @property
    def is_in_c_order(self) -> bool:
        return self.ranked == sorted(self.ranked)


@dataclass(eq=False)
class Compound(Symbol):
    """What `build(*parts)` gives, and cannot change: a range, a bound method, a private iterator."""

    build: Any
    parts: tuple[Any, ...]


@dataclass(frozen=True)
class Container(Symbol):
    """A list or a dict. Its items, or its pairs, are kept beside the variables as a tuple."""

    type: type
    identity: Hashable  # where the code makes it
    source: int | None = None  # or where the entry found it


@dataclass(eq=False)
class Object(Symbol):
    """One that stays in Python. The entry has it at `source`; or the code made it, and knows its owner."""

    example: Any
    source: int | None = None
    owner: Size = 0


@dataclass(frozen=True)
class Unread(Symbol):
    """One of the entry's values, of which nothing is assumed until it is used."""

    source: int


@dataclass(eq=False)
class Either(Symbol):
    """The option that `tag` numbers. After `total = 0`, a loop may leave an int or a float."""

    tag: Value
    options: tuple[Any, ...]


class Lifted(Symbol):
    """What a variable holds in many turns of a loop at once. None outlives `lifting`."""


def known(size: Size) -> Size:
    return int(size.number) if isinstance(size, Value) and size.number is not None else size


def same(a: Size, b: Size) -> bool:
    """Whether they are known to be equal."""
    a, b = known(a), known(b)
    return a == b if isinstance(a, int) and isinstance(b, int) else a is b


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return known(total)


def integer(size: Size) -> Any:
    """As a Python int."""
    return Scalar(int, size) if isinstance(size := known(size), Value) else size


def parts_of(value: Any) -> Sequence[Any]:
    """The values that it holds. Those of a container are not among them."""
    if type(value) is tuple:
        return value
    if type(value) is slice:
        return value.start, value.stop, value.step
    if isinstance(value, Array):
        return value.cells.operands if isinstance(value.cells, Formula) else ()
    return value.parts if isinstance(value, Compound) else value.options if isinstance(value, Either) else ()


def with_parts(value: Any, parts: Iterable[Any]) -> Any:
    """A tuple, a slice or a compound like this one."""
    if isinstance(value, Compound):
        return Compound(value.build, tuple(parts))
    return tuple(parts) if type(value) is tuple else slice(*parts)


def has_parts(value: Any) -> bool:
    return type(value) in (tuple, slice, Compound)


def is_constant(value: Any) -> bool:
    return not isinstance(value, Symbol | Value) and all(map(is_constant, parts_of(value)))
