"""Products on the codes of a compressed matrix, and decoding one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from matfuse.backends.cpu.routines.compiling import arguments, count_pieces, in_pieces, kernel, piece_length
from matfuse.loops.builder import Kernel
from matfuse.loops.fused import decoding
from matfuse.loops.ir import BITS, I64
from matfuse.loops.values import Pointer, Size, Value
from matfuse.ops.library.compression.on_codes import MultiplyCodes
from matfuse.values import Dense
from matfuse.values.compressed import Compressed, Group
from matfuse.values.memory import require_dense
from matfuse.values.sparse import Cells

MOST_GROUPS_AT_ONCE = 7  # their addresses stay in registers
CELLS_IN_A_TILE = 1 << 11  # of the dense side, which stays in cache while every group passes over it
CELLS_IN_A_DECODED_TILE = 1 << 12
MOST_TALLIES = 8  # each piece of rows has its own, so that sums do not depend on the number of threads
ROWS_IN_A_CALL = 1 << 20


def product(op: MultiplyCodes, X: Compressed, B: Any) -> Dense:
    return op.compute(X, B, _look_up, _tally, decode)


def decode(X: Compressed | Dense) -> Dense:
    if not isinstance(X, Compressed):
        return X
    require_dense(*X.shape)
    cells, (rows, cols) = np.empty(X.shape), X.shape
    given = arguments(X.column_table, cells, cols, max(CELLS_IN_A_DECODED_TILE // cols, 16))
    in_pieces(_decode_rows(), given, rows, piece_length(cols))
    return cells


class Batches(NamedTuple):
    """Groups whose codes have one size, in batches of `length`. The last may repeat a group, as padding."""

    positions: list[int]
    addresses: Cells  # of their codes
    code_bytes: int
    length: int
    entries: int  # in each one's table

    @staticmethod
    def of(groups: Sequence[Group]) -> Iterator[Batches]:
        """A table is as long as the longest beside it, so very long ones are kept apart."""
        classes: dict[tuple[int, int], list[int]] = {}
        codes = [group.codes for group in groups if group.codes]
        for at, each in enumerate(codes):
            classes.setdefault(
                (each.array.itemsize, max(each.entries - 1, 128).bit_length() // 2), []
            ).append(at)
        for (code_bytes, _), positions in classes.items():
            length = count_pieces(len(positions), count_pieces(len(positions), MOST_GROUPS_AT_ONCE))
            padded = positions + positions[:1] * (-len(positions) % length)
            addresses = np.array([codes[at].array.ctypes.data for at in padded], np.int64)
            entries = 1 << max(max(codes[at].entries for at in positions) - 1, 128).bit_length()
            yield Batches(positions, addresses, code_bytes, length, entries)


def _look_up(groups: Sequence[Group], tables: Sequence[Cells], result: Dense) -> None:
    (rows, width), is_first = result.shape, True
    for batches in Batches.of(groups):
        packed = np.zeros((len(batches.addresses), batches.entries, width))
        for room, at in zip(packed, batches.positions):
            room[: len(tables[at])] = tables[at]
        given = arguments(batches.addresses, len(packed), packed, result, is_first)
        compiled = _add_looked_up(batches.code_bytes, batches.length, batches.entries, width)
        in_pieces(compiled, given, rows, piece_length(len(packed) * width / 8))
        is_first = False
    if is_first:
        result[...] = 0


def _tally(groups: Sequence[Group], B: Dense) -> list[Cells]:
    (rows, width), found = B.shape, dict[int, Cells]()
    B = np.ascontiguousarray(B)
    for batches in Batches.of(groups):
        count = len(batches.addresses)
        length = max(count_pieces(rows, MOST_TALLIES), 16 * batches.entries, piece_length(count * width))
        tallies = np.zeros((count_pieces(rows, length), count, batches.entries, width))
        compiled = _add_by_code(batches.code_bytes, batches.length, batches.entries, width)
        in_pieces(compiled, arguments(batches.addresses, count, tallies, B), rows, length, ROWS_IN_A_CALL)
        found |= dict(zip(batches.positions, tallies.sum(axis=0)))
    return [found[at][: len(group.dictionary)] for at, group in enumerate(groups)]


class _Pass:
    """The loops that both products share: over tiles of rows, and over batches of groups."""

    def __init__(self, k: Kernel, code_bytes: int, length: int, entries: int, width: int) -> None:
        self.k, self.element, self.length, self.entries, self.width = (
            k,
            BITS[code_bytes],
            length,
            entries,
            width,
        )
        self.addresses, self.count = k.array(I64), k.size()

    def tiles(self) -> Iterator[tuple[Value, Value]]:
        k, step = self.k, CELLS_IN_A_TILE // self.width
        with k.range(k.start, k.stop, step) as start:
            yield start, k.smaller(start + step, k.stop)

    def entries_of(self, tables: Pointer, start: Value, stop: Value) -> Iterator[tuple[Size, list[Pointer]]]:
        """Gives a row's offset in the dense side, and the entry of its code in each table of a batch."""
        k, size = self.k, self.entries * self.width
        with k.range(0, self.count, self.length) as first:
            codes = [self.addresses.pointer(first + at, self.element) for at in range(self.length)]
            own = tables + first * size
            with k.range(start, stop) as row:
                places = [each.load(row, 1).to(I64) * self.width for each in codes]
                yield row * self.width, [own + at * size + place for at, place in enumerate(places)]


@kernel
def _add_looked_up(k: Kernel, code_bytes: int, length: int, entries: int, width: int) -> None:
    each = _Pass(k, code_bytes, length, entries, width)
    tables, result, clears = k.array(), k.array(), k.size()
    for start, stop in each.tiles():
        with k.when(clears != 0):
            for [(at, lanes)] in k.vectors(start * width, stop * width):
                result[at] = k.constant(0, result.element, lanes)
        for row, found in each.entries_of(tables, start, stop):
            for [(j, lanes)] in k.vectors(0, width):
                terms = [entry.load(j, lanes) for entry in found]
                result[row + j] = sum(terms, result.load(row + j, lanes))


@kernel
def _add_by_code(k: Kernel, code_bytes: int, length: int, entries: int, width: int) -> None:
    each = _Pass(k, code_bytes, length, entries, width)
    tallies, B = k.array() + k.slot * each.count * (entries * width), k.array()
    for start, stop in each.tiles():
        for row, found in each.entries_of(tallies, start, stop):
            for [(j, lanes)] in k.vectors(0, width):
                cells = B.load(row + j, lanes)
                for entry in found:
                    entry[j] = entry.load(j, lanes) + cells


@kernel
def _decode_rows(k: Kernel) -> None:
    table, cells, cols, step = k.array(I64), k.array(), k.size(), k.size()
    with k.range(k.start, k.stop, step) as start:
        decoding.decode(k, table, start, k.smaller(step, k.stop - start), cols, cells + start * cols)
