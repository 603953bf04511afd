"""Compressed matrices: for each group of columns, a small code for each row and a dictionary of rows."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from matfuse.values.encoded import Encoded
from matfuse.values.memory import format_bytes, require_dense
from matfuse.values.sparse import Cells, Indices

CELLS_DECODED_AT_ONCE = 1 << 16  # they are written group by group, so they should stay in cache


class Codes:
    """One uint8 or uint16 for each row. Matrices that differ only in their dictionaries share them."""

    def __init__(self, array: Cells, entries: int) -> None:
        self.array, self.entries = np.ascontiguousarray(array), entries

    @cached_property
    def counts(self) -> Indices:
        """How many rows have each code. Some may have none."""
        return np.bincount(self.array, minlength=self.entries)


class Group:
    """Row `i` has `dictionary[codes.array[i]]` in these columns.

    Columns with too many distinct values have no codes: their dictionary has a row for each of the matrix's.
    """

    def __init__(self, columns: Indices, dictionary: Cells, codes: Codes | None) -> None:
        self.columns, self.dictionary, self.codes = columns, np.ascontiguousarray(dictionary), codes

    @property
    def nbytes(self) -> int:
        return self.dictionary.nbytes + (self.codes.array.nbytes if self.codes else 0)

    def with_rows(self, rows: slice | Indices) -> Group:
        if self.codes is None:
            return Group(self.columns, self.dictionary[rows], None)
        return Group(self.columns, self.dictionary, Codes(self.codes.array[rows], self.codes.entries))


class Compressed(Encoded):
    """Each column is in one group. Every cell keeps its bits, a negative zero and a NaN too."""

    encoding = "compressed"

    def __init__(self, rows: int, groups: Iterable[Group]) -> None:
        self.groups = tuple(groups)
        self.shape = (rows, sum([len(group.columns) for group in self.groups]))

    @cached_property
    def nbytes(self) -> int:
        return sum([group.nbytes for group in self.groups])

    @property
    def density(self) -> float:
        return self.nbytes / max(8 * self.shape[0] * self.shape[1], 1)

    def __getitem__(self, rows: slice | Indices) -> Compressed:
        """Some of its rows. A run of them shares their codes."""
        if not isinstance(rows, slice):
            return Compressed(len(rows), [group.with_rows(rows) for group in self.groups])
        if (run := range(self.shape[0])[rows]) == range(self.shape[0]):
            return self
        return Compressed(len(run), [group.with_rows(rows) for group in self.groups])

    def with_columns(self, wanted: Indices) -> Compressed:
        if np.array_equal(wanted, np.arange(self.shape[1])):
            return self
        group_of, place = np.empty((2, self.shape[1]), np.intp)
        for number, group in enumerate(self.groups):
            group_of[group.columns], place[group.columns] = number, np.arange(len(group.columns))
        groups = []
        for number in np.unique(group_of[wanted]):
            group, columns = self.groups[number], np.flatnonzero(group_of[wanted] == number)
            is_whole = np.array_equal(wanted[columns], group.columns)
            dictionary = group.dictionary if is_whole else group.dictionary[:, place[wanted[columns]]]
            groups.append(Group(columns, dictionary, group.codes))
        return Compressed(self.shape[0], groups)

    def to_dense(self) -> Cells:
        require_dense(*self.shape)
        dense, step = np.empty(self.shape), max(CELLS_DECODED_AT_ONCE // max(self.shape[1], 1), 512)
        for start in range(0, self.shape[0], step):
            rows = slice(start, start + step)
            for group in self.groups:
                cells = group.dictionary.take(group.codes.array[rows], 0) if group.codes else None
                dense[rows, group.columns] = group.dictionary[rows] if cells is None else cells
        return dense

    @cached_property
    def column_table(self) -> Indices:
        """What a kernel needs to decode each column, group after group.

        That is the column's position, the address of its codes, the bytes in one (0 if it has none), the
        address of its first entry in the dictionary, and the cells from one entry to the next.
        """
        rows = []
        for group in self.groups:
            codes = (group.codes.array.ctypes.data, group.codes.array.itemsize) if group.codes else (0, 0)
            first, count = group.dictionary.ctypes.data, len(group.columns)
            rows += [(column, *codes, first + 8 * at, count) for at, column in enumerate(group.columns)]
        return np.array(rows, np.int64)

    def __reduce__(self) -> tuple[object, ...]:
        return Compressed, (self.shape[0], self.groups)  # without the addresses

    def __repr__(self) -> str:
        return f"<{self.shape[0]} x {self.shape[1]} compressed matrix in {format_bytes(self.nbytes)}>"
