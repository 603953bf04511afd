"""A value's type, with all else that is known about it before it is computed."""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from matfuse.ir.polynomial import Polynomial

Dtype = np.dtype[Any]
Constant = bool | int | float | str | np.bool_ | np.number[Any]
Size = int | Polynomial | None  # a constant, an expression of symbols, or not known

BOOL, INT64, FLOAT64 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)
MOST_FACTORS = 12
SCALAR_TYPE_NAMES: dict[type, str] = {bool: "boolean", int: "int", float: "double", str: "string"}


class Kind(StrEnum):
    UNKNOWN = "unknown"
    NOTHING = "nothing"  # an omitted argument, an unset variable, or the result of `print`
    SCALAR = "scalar"
    TENSOR = "matrix"  # of any rank but 0; messages use DML's word
    FRAME = "frame"
    LIST = "list"
    FACTORS = "factorisation"  # of a square matrix; only the optimiser makes one
    TUPLE = "tuple"  # the several results of one operator


class Facts(NamedTuple):
    """None always means "not known".

    Kinds, sizes, dtypes and values are proved. `sparse` and `density` only guide plans: whatever depends on a
    storage converts its operand, and no density proves a cell zero.
    """

    kind: Kind = Kind.UNKNOWN
    sizes: tuple[Size, ...] = ()  # one for each axis of a tensor, a frame or a factorisation
    dtype: Dtype = FLOAT64  # of a tensor's cells or a NumPy scalar; Python's own numbers count as float64
    sparse: bool | None = None  # compressed rows, which only a matrix can have
    density: float = 1.0  # the expected share of cells that are stored
    scalar_type: type | None = None  # bool, int, float, str, or NumPy's type for any dtype but float64
    value: Any = None  # a scalar's value
    symbolic: Polynomial | None = None  # an int's value in terms of others, where it is no constant
    parts: tuple[Facts, ...] = ()  # a tuple's members
    remote: bool = False  # partitioned over workers
    encoding: str = ""  # of a matrix that must be decoded; `density` is then its share of the dense bytes

    @staticmethod
    def tensor(
        sizes: tuple[Size, ...], dtype: Dtype = FLOAT64, sparse: bool | None = False, density: float = 1.0
    ) -> Facts:
        """With no sizes, a scalar."""
        if not sizes:
            return Facts.scalar(float if dtype == FLOAT64 else dtype.type)
        sparse = sparse if len(sizes) == 2 else False
        return Facts(Kind.TENSOR, sizes, dtype, sparse, 1.0 if sparse is False else min(density, 1.0))

    @staticmethod
    def matrix(
        rows: Size = None, cols: Size = None, sparse: bool | None = False, density: float = 1.0
    ) -> Facts:
        """Of doubles."""
        return Facts(
            Kind.TENSOR, (rows, cols), FLOAT64, sparse, 1.0 if sparse is False else min(density, 1.0)
        )

    @staticmethod
    def scalar(scalar_type: type | None = None) -> Facts:
        is_numpys = scalar_type is not None and scalar_type not in SCALAR_TYPE_NAMES
        return Facts(Kind.SCALAR, (), np.dtype(scalar_type) if is_numpys else FLOAT64, None, 1.0, scalar_type)

    @staticmethod
    def constant(value: Constant | None) -> Facts:
        if value is None:
            return Facts(Kind.NOTHING)
        dtype = value.dtype if isinstance(value, np.generic) else FLOAT64
        return Facts(Kind.SCALAR, (), dtype, None, 1.0, type(value), value)

    @staticmethod
    def of_size(size: Size) -> Facts:
        """The int that has this value."""
        if isinstance(size, int):
            return Facts.constant(size)
        return Facts(Kind.SCALAR, scalar_type=int, symbolic=size)

    @staticmethod
    def of_kind(kind: Kind) -> Facts:
        """Any value of one of DML's kinds."""
        return Facts(kind, (None, None) if kind in (Kind.TENSOR, Kind.FRAME) else ())

    @staticmethod
    def several(*parts: Facts) -> Facts:
        return Facts(Kind.TUPLE, parts=parts)

    @property
    def is_tensor(self) -> bool:
        return self.kind is Kind.TENSOR

    @property
    def is_matrix(self) -> bool:
        return self.kind is Kind.TENSOR and len(self.sizes) == 2

    @property
    def is_scalar(self) -> bool:
        return self.kind is Kind.SCALAR

    @property
    def is_opaque(self) -> bool:
        """Whether too little is known to plan the work that reads this value."""
        if self.kind is Kind.TENSOR:
            return self.sparse is None or not self.is_sized
        return self.kind is Kind.UNKNOWN

    @property
    def decoded(self) -> Facts:
        return Facts.tensor(self.sizes, self.dtype) if self.encoding else self

    @property
    def as_size(self) -> Size:
        """The value of an int."""
        return self.value if type(self.value) is int else self.symbolic

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def is_sized(self) -> bool:
        """Whether every size is a constant, as in every graph that is optimised or planned."""
        sizes = self.sizes
        if len(sizes) == 2 and type(sizes[0]) is type(sizes[1]) is int:  # passes ask at every step
            return True
        return None not in map(constant_size, sizes)

    @property
    def rows(self) -> int | None:
        return constant_size(self.sizes[0]) if self.sizes else None

    @property
    def cols(self) -> int | None:
        return constant_size(self.sizes[1]) if len(self.sizes) > 1 else None

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes, with 1 for each that is no constant. What has no sizes counts as 1 x 1."""
        sizes: Any = self.sizes or (1, 1)
        if len(sizes) == 2 and type(sizes[0]) is type(sizes[1]) is int:
            return sizes  # type: ignore[no-any-return]
        return tuple([1 if size is None else size for size in map(constant_size, sizes)])

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    @property
    def stored(self) -> float:
        """The expected number of stored cells."""
        return self.cells * self.density

    @property
    def bytes(self) -> float:
        cell = self.dtype.itemsize
        if self.sparse:
            return (cell + 4) * self.stored + 4 * self.shape[0]
        return cell * (self.stored if self.encoding else self.cells)

    @property
    def size_text(self) -> str:
        return " x ".join(map(_size_text, self.sizes or (None, None)))

    def __str__(self) -> str:
        dtype = "" if self.dtype == FLOAT64 else f" {self.dtype}"
        if self.kind is Kind.TENSOR:
            storage = f"sparse {self.density:.2g}" if self.sparse else self.encoding or "dense"
            return f"{self.size_text} {'matrix' if self.sparse is None else storage}{dtype}"
        if self.kind in (Kind.FRAME, Kind.FACTORS):
            return f"{self.size_text} {self.kind}"
        return (
            SCALAR_TYPE_NAMES.get(self.scalar_type, str(self.dtype)) if self.scalar_type else self.kind.value
        )


def constant_size(size: Size) -> int | None:
    return None if isinstance(size, Polynomial) else size


def known_unequal(a: Size, b: Size) -> bool:
    return a != b and constant_size(a) is not None and constant_size(b) is not None


def broadcast_size(*sizes: Size) -> Size:
    """Of sizes that broadcast together. Of two different symbols, either may turn out to be 1."""
    spread = set(sizes) - {1}
    constants = set(map(constant_size, spread)) - {None}
    return constants.pop() if constants else None if len(spread) > 1 else next(iter(spread), 1)


@lru_cache(maxsize=1024)
def combine_sizes(operation: Callable[..., Polynomial], *sizes: Size) -> Size:
    """A sum, difference or product of sizes. One that has grown too long to be of use counts as not known."""
    known = [Polynomial.number(size) if isinstance(size, int) else size for size in sizes if size is not None]
    if len(known) < len(sizes):
        return None
    result = operation(*known)
    if result.constant is not None:
        return int(result.constant)
    return result if sum(map(len, result.terms)) <= MOST_FACTORS else None


def _size_text(size: Size) -> str:
    """A symbol that the compiler made, such as `?1`, would mean nothing in a message."""
    text = "?" if size is None else str(size)
    return "?" if "?" in text or "%" in text else f"({text})" if " " in text else text
