"""A compressed block of a matrix. It is groups of columns, each of which has few distinct rows.

A group is its kind, its columns, a dictionary of those rows, and where in the block each of them goes.
Groups that share a column, as those of a product do, add up. The names of the kinds are those of the
papers on compressed linear algebra.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np

from matfuse.io.description import Damage
from matfuse.io.formats.binary import matrix_block
from matfuse.io.formats.binary.codes import read_codes, require_within
from matfuse.io.formats.binary.sequence_file import Cursor
from matfuse.values import Dense, Matrix, Sparse, as_dense, best_storage
from matfuse.values.memory import require_dense
from matfuse.values.sparse import Indices

# A group's distinct rows; or their cells as one vector; or, if they are elsewhere, only how many they are.
Dictionary = Matrix | int
EVERY_ROW = slice(None)
SEGMENT = 0xFFFF  # rows that an OLE group counts from one start


class Kind(IntEnum):
    UNCOMPRESSED = 0
    RLE = 1  # runs of rows for each value
    OLE = 2  # a list of rows for each value
    DDC = 3  # a code for every row
    CONST = 4
    EMPTY = 5
    SDC = 6  # codes for some rows, and a default for the others
    SDC_SINGLE = 7  # with only one value, and so no codes
    SDC_SINGLE_ZEROS = 8  # and with zeros as the default
    SDC_ZEROS = 9
    SDC_FOR = 10  # with a "frame of reference": a row that is added to all
    DDC_FOR = 11
    DDC_LZW = 12
    DELTA_DDC = 13
    LINEAR = 14


def decode(cursor: Cursor, rows: int, cols: int, shared: Callable[[], list[Dictionary]]) -> Matrix:
    """The block after its size. `shared` gives the dictionaries of a matrix that keeps them apart."""
    _, _, count = cursor.unpack("qbi")  # first the non-zeros, and whether groups overlap; both may be wrong

    def kept_apart(group: int) -> Dictionary:
        if len(shared()) != count:
            raise Damage(f"it has {count} groups, and the .dict beside it has {len(shared())}")
        return shared()[group]

    require_dense(rows, cols)
    block = np.zeros((cols, rows))  # transposed, so that a group's columns are runs of memory
    for group in range(count):
        (kind,), columns = cursor.unpack("b"), _columns(cursor, cols)
        if kind != Kind.EMPTY:
            cells = _cells(kind, cursor, rows, len(columns), partial(kept_apart, group))
            with np.errstate(all="ignore"):
                block[columns] += cells.T
    return best_storage(np.ascontiguousarray(block.T))


def dictionary_list(cursor: Cursor) -> list[Dictionary]:
    """One for each group. With a negative count they have numbers, and a repeat is only its number."""
    (count,) = cursor.unpack("i")
    distinct: dict[int, Dictionary] = {}
    found = []
    for group in range(abs(count)):
        (number,) = cursor.unpack("i") if count < 0 else (group,)
        if number not in distinct:
            distinct[number] = _dictionary(cursor)
        found.append(distinct[number])
    if cursor.left:
        raise Damage(f"{cursor.left} bytes of the .dict beside it are left over")
    return found


def _cells(kind: int, cursor: Cursor, rows: int, width: int, kept_apart: Callable[[], Dictionary]) -> Dense:
    """The rest of a group, as its columns of the block."""
    if kind == Kind.UNCOMPRESSED:
        if (cells := _plain_block(cursor)).shape != (rows, width):
            raise Damage(f"an uncompressed group is not of {rows} rows and {width} columns")
        return as_dense(cells)
    if not Kind.RLE <= kind <= Kind.DDC_FOR:
        name = Kind(kind).name if kind in list(Kind) else kind
        raise Damage(f"column groups of kind {name} are not supported", hint='have it written as "binary"')
    values = _distinct_rows(_dictionary(cursor), width, kept_apart)
    places, codes = _places(Kind(kind), cursor, rows, values.shape[0])
    require_within(codes, values.shape[0])
    chosen: Dense = values.scipy()[codes].toarray() if isinstance(values, Sparse) else values[codes]
    if places is EVERY_ROW:
        cells = chosen
    else:
        cells = np.zeros((rows, width))
        if kind in (Kind.SDC, Kind.SDC_SINGLE):
            cells[:] = cursor.array(">f8", width)
        cells[places] = chosen
    with np.errstate(all="ignore"):
        return cells + cursor.array(">f8", width) if kind in (Kind.SDC_FOR, Kind.DDC_FOR) else cells


def _places(kind: Kind, cursor: Cursor, rows: int, choices: int) -> tuple[Any, Indices]:
    """The rows that take a value from the dictionary, and which each takes."""
    if kind == Kind.CONST:
        return EVERY_ROW, np.zeros(rows, int)
    if kind in (Kind.DDC, Kind.DDC_FOR):
        return EVERY_ROW, read_codes(cursor, rows)[0]
    if kind in (Kind.RLE, Kind.OLE):
        bounds, words = cursor.counted(">i4"), cursor.counted(">u2").astype(np.int64)
        cursor.unpack("b")  # whether some rows are left as zeros
        if len(bounds) != choices + 1 or bounds[0] or bounds[-1] != len(words) or (np.diff(bounds) < 0).any():
            raise Damage("the lists of a group's rows do not fit its dictionary")
        expand = _rows_of_runs if kind == Kind.RLE else _rows_of_segments
        lists = [expand(part, rows) for part in np.split(words, bounds[1:-1])]
        places, codes = np.concatenate(lists), np.repeat(np.arange(len(lists)), list(map(len, lists)))
        _require_ascending(np.sort(places), rows, "row")
        return places, codes
    _require_ascending(places := _offsets(cursor), rows, "row")
    is_single = kind in (Kind.SDC_SINGLE, Kind.SDC_SINGLE_ZEROS)
    return places, np.zeros(len(places), int) if is_single else read_codes(cursor, len(places))[0]


def _rows_of_runs(words: Indices, rows: int) -> Indices:
    """Pairs of the rows to pass over and the rows to take."""
    if len(words) % 2 or words.sum() > rows:
        raise Damage(f"a group's runs do not fit in {rows} rows")
    return np.flatnonzero(np.repeat(np.arange(len(words)) % 2, words))


def _rows_of_segments(words: Indices, rows: int) -> Indices:
    """For each segment a count, and so many rows within it."""
    found, at = [words[:0]], 0
    while at < len(words):
        found.append(words[at + 1 : at + 1 + words[at]] + SEGMENT * (len(found) - 1))
        at += 1 + words[at]
    if at != len(words):
        raise Damage("a list of a group's rows is cut short")
    return np.concatenate(found)


def _offsets(cursor: Cursor) -> Indices:
    """Up to two rows are stored as they are, and more as the steps between them."""
    (kind,) = cursor.unpack("b")
    if (count := {4: 0, 2: 1, 3: 2}.get(kind)) is not None:
        return cursor.array(">i4", count).astype(np.int64)
    if kind not in (0, 1, 5, 6):
        raise Damage(f"offsets of kind {kind} are damaged, or not supported")
    first, length, last = cursor.unpack("iii")
    cursor.take(4 * (kind == 0))  # the count of rows
    steps = cursor.array(">u2" if kind == 1 else "u1", length)
    # A zero is the longest step, after which no row is taken.
    reached = first + np.cumsum(np.where(steps, steps, np.iinfo(steps.dtype).max), dtype=np.int64)
    if (places := np.append(first, reached[steps != 0]))[-1] != last:
        raise Damage(f"a group's rows end at {places[-1]}, not at {last}")
    return places


def _columns(cursor: Cursor, cols: int) -> Indices:
    def between(start: int, stop: int) -> Indices:
        if not 0 <= start <= stop <= cols:
            raise Damage(f"a group's columns lie outside the block's {cols}")
        return np.arange(start, stop)

    parts: list[Indices] = []
    wanted = 1
    while len(parts) < wanted:
        match cursor.unpack("b")[0]:
            case 0 | 1 as kind:
                parts.append(cursor.array(">i4", kind + 1))
            case 2:
                parts.append(cursor.counted(">i4"))
            case 3:
                parts.append(between(*cursor.unpack("ii")))
            case 4:  # two runs, by their starts and lengths
                runs = cursor.unpack("ii"), cursor.unpack("ii")
                parts.append(np.concatenate([between(start, start + length) for start, length in runs]))
            case 5:  # the next two, joined
                wanted += 1
            case kind:
                raise Damage(f"lists of columns of kind {kind} are damaged, or not supported")
    columns: Indices = np.concatenate(parts, dtype=np.int64)
    if not len(columns):
        raise Damage("a group has no columns")
    _require_ascending(np.sort(columns), cols, "column")
    return columns


def _require_ascending(places: Indices, count: int, what: str) -> None:
    if len(places) and (places[0] < 0 or places[-1] >= count or (places[1:] <= places[:-1]).any()):
        raise Damage(f"a group names a {what} twice, or one outside the block's {count}")


def _dictionary(cursor: Cursor) -> Dictionary:
    match cursor.unpack("b")[0]:
        case 0:
            return cursor.counted(">f8")
        case 1:
            return _plain_block(cursor)
        case 2:  # bytes, and a scale
            (scale,), steps, _ = cursor.unpack("d"), cursor.counted("i1"), cursor.unpack("i")
            with np.errstate(all="ignore"):
                return np.asarray(scale * steps)
        case 3:
            (size,) = cursor.unpack("i")
            return _identity(size, 0, size)
        case 4:
            size, _, start, stop = cursor.unpack("ibii")
            return _identity(size, start, stop)
        case 5:
            return int(*cursor.unpack("i"))
        case kind:
            raise Damage(f"dictionaries of kind {kind} are damaged, or not supported")


def _identity(size: int, start: int, stop: int) -> Sparse:
    """Those columns of an identity matrix, above a row of zeros: the dictionary of a dummy code."""
    if not 0 <= start <= stop <= size:
        raise Damage(f"an identity matrix of size {size} has no columns from {start} to {stop}")
    require_dense(size, 2)
    indptr = np.clip(np.arange(size + 2) - start, 0, stop - start)
    return Sparse((size + 1, stop - start), indptr, np.arange(stop - start), np.ones(stop - start))


def _distinct_rows(stored: Dictionary, width: int, kept_apart: Callable[[], Dictionary]) -> Matrix:
    values = kept_apart() if isinstance(stored, int) else stored
    if isinstance(values, np.ndarray) and values.ndim == 1 and len(values) % width == 0:
        values = values.reshape(-1, width)
    if isinstance(values, int) or values.shape[1:] != (width,):
        raise Damage(f"a dictionary does not fit its group of {width} columns")
    # An identity matrix does not say whether its row of zeros is in use.
    if isinstance(stored, int) and not 0 <= values.shape[0] - stored <= isinstance(values, Sparse):
        raise Damage(f"a group has {stored} distinct rows, and the .dict beside it has {values.shape[0]}")
    return values


def _plain_block(cursor: Cursor) -> Matrix:
    rows, cols = cursor.unpack("ii")
    if min(rows, cols) < 0:
        raise Damage("a group has a negative size")
    block = matrix_block.decode(cursor, rows, cols)
    return Sparse.zeros(rows, cols) if block is None else block
