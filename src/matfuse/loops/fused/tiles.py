"""How generated code sees the tile that it is working on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import mul
from typing import NamedTuple

from matfuse.loops.builder import Kernel
from matfuse.loops.values import Pointer, Size, Value


class Rows(NamedTuple):
    """Dense rows, one after another."""

    cells: Pointer
    width: Size

    def row(self, index: Size) -> Pointer:
        return self.cells + index * self.width


class Pattern(NamedTuple):
    """The entries of row `i` of the tile are numbered from `starts[i]` up to `starts[i + 1]`."""

    starts: Pointer
    columns: Pointer
    rows: Value
    last_readable: Value  # an entry at or after the tile's last

    @property
    def first(self) -> Value:
        return self.starts[0]

    @property
    def end(self) -> Value:
        return self.starts[self.rows]

    @contextmanager
    def each_row(self, k: Kernel) -> Iterator[tuple[Value, Value, Value]]:
        """Gives the row, its first entry, and the end of its entries."""
        with k.range(0, self.rows) as i:
            yield i, self.starts[i], self.starts[i + 1]


class Entries(NamedTuple):
    """A value for each entry of a pattern, under the entry's number."""

    cells: Pointer
    pattern: Pattern


def is_one(size: Size) -> bool:
    return isinstance(size, int) and size == 1


def cells_in(sizes: Sequence[Size]) -> Size:
    return reduce(mul, sizes) if sizes else 1


def fill(k: Kernel, cells: Pointer, start: Size, stop: Size) -> None:
    for [(j, lanes)] in k.vectors(start, stop):
        cells[j] = k.constant(0, cells.element, lanes)
