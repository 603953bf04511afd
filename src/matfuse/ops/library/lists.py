"""Making lists, taking them apart, and changing copies of them."""

from typing import cast

import numpy as np

from matfuse.ir import Facts, Kind
from matfuse.ops.core.basics import AS_SCALAR
from matfuse.ops.definition import operator
from matfuse.ops.library.bounds import to_range
from matfuse.ops.signature import describe, facts_of
from matfuse.support.errors import ArgumentError, ShapeError
from matfuse.values import Dense, Matrix, Scalar, Value
from matfuse.values.encoded import decoded
from matfuse.values.lists import DmlList


@operator("list", work=lambda *_: 0, reads_cells=False, encoded_from=0)
def LIST(*items: Value) -> DmlList:
    """A list of any values. Either all are named, as in `list(rate=0.1, W=W)`, or none."""
    return DmlList(items)


@operator("named list", work=lambda *_: 0, reads_cells=False, encoded_from=0)
def NAMED_LIST(*names_and_items: Value) -> DmlList:
    """What `list(a=x, b=y)` becomes; its inputs are "a", x, "b", y."""
    return DmlList(names_and_items[1::2], map(str, names_and_items[::2]))


# Its facts keep those of its elements, since they are often an image's sizes.
@operator("vector", facts=lambda *items: Facts(Kind.LIST, parts=items), reads_cells=False)
def VECTOR(*items: Value) -> DmlList:
    """The list that `[a, b]` stands for."""
    return DmlList(items)


@operator("length", reads_cells=False)
def LIST_LENGTH(L: DmlList) -> int:
    """The number of elements."""
    return len(L)


@operator("nrow", reads_cells=False)
def LIST_ROWS(L: DmlList) -> int:
    """The number of elements."""
    return len(L)


@operator("ncol")
def LIST_COLUMNS(L: DmlList) -> int:
    """1: a list counts as a column."""
    return 1


@operator("append", work=lambda *_: 0, reads_cells=False, encoded_from=1)
def APPEND(L: DmlList, item: Value) -> DmlList:
    """A list with one more element: `item`, even if a list, or what a list of one holds, with its name."""
    return L + (item if isinstance(item, DmlList) and len(item) == 1 else DmlList([item]))


@operator("remove", reads_cells=False)
def REMOVE(L: DmlList, position: int | str) -> tuple[DmlList, DmlList]:
    """The list without one element, and a list of that element."""
    start, stop = _range(L, position, position)
    return L.part(0, start) + L.part(stop, len(L)), L.part(start, stop)


@operator("[]", reads_cells=False)
def LIST_INDEX(target: DmlList, top: Value, bottom: Value, left: Value, right: Value) -> DmlList:
    """A list of some elements: `L[2]`, `L[2:3]` or `L["name"]`."""
    _require_one_index(left, right)
    return target.part(*_range(target, top, bottom))


@operator("[]=", reads_cells=False)
def LIST_LEFT_INDEX(
    target: DmlList, value: Value, top: Value, bottom: Value, left: Value, right: Value
) -> DmlList:
    """A list with some elements replaced by those of another list, or one by any other value."""
    _require_one_index(left, right)
    start, stop = _range(target, top, bottom)
    new = value.stored if isinstance(value, DmlList) else (value,)
    if len(new) != stop - start:
        raise ShapeError(
            f"cannot assign {len(new)} value(s) to {stop - start} element(s) of a list",
            hint="to store a list as one element, wrap it in list()" if stop - start == 1 else None,
        )
    return DmlList((*target.stored[:start], *new, *target.stored[stop:]), target.names)


def _require_one_index(left: Value, right: Value) -> None:
    if left is not None and to_range(left, right, 2**63, "column") != (0, 1):
        raise ShapeError("a list takes one index, not a row and a column")


def _range(L: DmlList, low: Value, high: Value) -> tuple[int, int]:
    low, high = (L.position_of(end) + 1 if isinstance(end, str) else end for end in (low, high))
    return to_range(low, high, len(L), "element")


def only_element(L: DmlList, name: str) -> Value:
    """The one value in a list, however many lists of one are around it."""
    item: Value = L
    while isinstance(item, DmlList):
        if len(item) != 1:
            raise ShapeError(f"`{name}` needs a list of one element, not of {len(item)}")
        item = item.items[0]
    return item


def column_of(L: DmlList) -> Dense:
    """A list of numbers as a column."""
    for position, item in enumerate(L, 1):
        if not isinstance(item, int | float):
            raise ArgumentError(
                f"a matrix holds numbers, and element {position} of the list is {describe(facts_of(item))}",
                hint="rbind() and cbind() join a list of matrices" if facts_of(item).is_matrix else None,
            )
    return np.array(L.items, np.float64).reshape(-1, 1)


@operator("as.scalar", "castAsScalar")
def LIST_AS_SCALAR(L: DmlList) -> Scalar:
    """The one element of a list, which keeps its type."""
    item = only_element(L, "as.scalar")
    return item if isinstance(item, int | float | str) else float(AS_SCALAR.reference(item))


@operator("as.matrix", reads_cells=False, encoder="element")
def LIST_AS_MATRIX(L: DmlList) -> Matrix:
    """The one matrix in a list, or a list of numbers as a column."""
    return cast(Matrix, decoded(stored_matrix(L)))


def stored_matrix(L: DmlList) -> Value:
    """An encoded or a partitioned one is handed on unread."""
    while len(L) == 1 and isinstance(L.stored[0], DmlList):
        L = L.stored[0]
    if len(L) == 1 and facts_of(L.stored[0]).is_matrix:
        return L.stored[0]
    return column_of(L)


@operator("as.list", reads_cells=False)
def AS_LIST(L: DmlList) -> DmlList:
    """The list inside a list of one list. Any other list is unchanged."""
    return L.stored[0] if len(L) == 1 and isinstance(L.stored[0], DmlList) else L
