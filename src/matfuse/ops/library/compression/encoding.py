"""Compressing a matrix that arrives in runs of rows.

First each column of each run gets codes of its own. Then, a column at a time, the runs' dictionaries are
united, and the column joins a group in which there is room for it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np

from matfuse.values import Dense
from matfuse.values.compressed import Codes, Compressed, Group
from matfuse.values.memory import require_dense
from matfuse.values.sparse import Cells

CELLS_IN_A_RUN = 1 << 22
FEWEST_ROWS_IN_A_RUN = 1 << 12
MOST_ENTRIES = 1 << 16  # in one column's dictionary
ROWS_FOR_EACH_ENTRY = 4  # a column with more distinct values than that stays as it is
ROWS_FOR_EACH_JOINT_ENTRY = 64  # in a group of columns, so that its dictionary is small beside its codes
MOST_JOINT_ENTRIES = 256
SAMPLED_ROWS = 1 << 12
MOST_OPEN_GROUPS = 16
DEPENDENT_SHARE = 0.75  # of the combinations of two columns' values; if no more occur, they are recoded


class Column(NamedTuple):
    """Its cells are `values[codes]`, or with no codes `values`."""

    values: Cells
    codes: Cells | None


def factorised(cells: Cells) -> Column:
    """Cells are equal if their bits are."""
    bits, codes = np.unique(cells.view(np.int64), return_inverse=True)
    if len(bits) > MOST_ENTRIES or 2 * len(bits) > max(len(cells), 512):
        return Column(np.array(cells), None)
    return Column(bits.view(np.float64), codes.astype(code_type(len(bits))))


def factorise_by_sorting(run: Dense) -> list[Column]:
    return [factorised(cells) for cells in run.T]


def code_type(entries: int) -> type[np.unsignedinteger]:
    return np.uint8 if entries <= 256 else np.uint16


def runs_of(X: Dense) -> list[Dense]:
    step = max(CELLS_IN_A_RUN // X.shape[1], FEWEST_ROWS_IN_A_RUN)
    return [X[start : start + step] for start in range(0, len(X), step)]


def expected_bytes_per_row(X: Dense, rows: float = 0) -> float:
    """Once it is compressed, to judge by a sample. `X` may be only the first of so many rows."""
    sample = np.sort(X[:: max(len(X) // 1024, 1)].view(np.int64), axis=0)
    distinct = 1 + np.count_nonzero(np.diff(sample, axis=0), axis=0)
    # A sample of `s` rows from `d` values has about `s * s / 2d` repeats.
    most = min(MOST_ENTRIES, max(len(X), rows) / ROWS_FOR_EACH_ENTRY)
    is_plain = distinct > most * -np.expm1(-len(sample) / most) + 1
    return float(np.sum(np.where(is_plain, 8, np.where(distinct > 256, 2, np.log2(distinct) / 7))))


class Encoder:
    """With a `spill` file, what it has taken waits there, so that only the result need fit in memory."""

    def __init__(self, cols: int, spill: IO[bytes] | None = None) -> None:
        self.rows, self.spill = 0, spill
        self._pieces: list[list[Callable[[], Column]]] = [[] for _ in range(cols)]

    def add(self, run: Sequence[Column]) -> None:
        for pieces, column in zip(self._pieces, run, strict=True):
            pieces.append(self._kept(column))
        self.rows += len(run[0].values if run[0].codes is None else run[0].codes)

    def finish(self) -> Compressed:
        plain: list[int] = []
        groups = list(_grouped(self._coded_columns(plain), self.rows))
        if plain:
            require_dense(self.rows, len(plain))
            cells = np.empty((self.rows, len(plain)))
            for at, position in enumerate(plain):
                cells[:, at] = _cells([piece() for piece in self._pieces[position]])
                self._pieces[position].clear()
            groups.append(Group(np.array(plain), cells, None))
        return Compressed(self.rows, groups)

    def _kept(self, column: Column) -> Callable[[], Column]:
        if (file := self.spill) is None:
            return lambda: column
        start, has_codes = file.tell(), column.codes is not None
        np.save(file, column.values)
        if column.codes is not None:
            np.save(file, column.codes)

        def load() -> Column:
            file.seek(start)
            return Column(np.load(file), np.load(file) if has_codes else None)

        return load

    def _coded_columns(self, plain: list[int]) -> Iterator[Group]:
        """The positions of the other columns are added to `plain`."""
        for position, pieces in enumerate(self._pieces):
            values, codes = _united([piece() for piece in pieces], self.rows)
            if codes is None or ROWS_FOR_EACH_ENTRY * len(values) > self.rows:
                plain.append(position)
            else:
                pieces.clear()
                yield Group(np.array([position]), values[:, None], Codes(codes, len(values)))


def _cells(pieces: Sequence[Column]) -> Cells:
    return np.concatenate([values if codes is None else values[codes] for values, codes in pieces])


def _united(pieces: Sequence[Column], rows: int) -> Column:
    """One dictionary for all the runs of a column."""
    if any(codes is None for _, codes in pieces):
        cells = _cells(pieces)
        is_hopeless = len(np.unique(cells[: 2 * MOST_ENTRIES].view(np.int64))) > MOST_ENTRIES
        return Column(cells, None) if is_hopeless else factorised(cells)
    bits = np.unique(np.concatenate([values for values, _ in pieces]).view(np.int64))
    if len(bits) > MOST_ENTRIES:
        return Column(_cells(pieces), None)
    united, start = np.empty(rows, code_type(len(bits))), 0
    for values, codes in pieces:
        assert codes is not None
        new_codes = np.searchsorted(bits, values.view(np.int64)).astype(united.dtype)
        united[start : (start := start + len(codes))] = _recoded(codes, new_codes)
    return Column(bits.view(np.float64), united)


def _recoded(codes: Cells, new_codes: Cells) -> Cells:
    if codes.itemsize == new_codes.itemsize == 1:  # three times as fast as `take`, which widens its indices
        return np.frombuffer(codes.tobytes().translate(new_codes.tobytes().ljust(256)), np.uint8)
    return new_codes.take(codes)


def _grouped(columns: Iterable[Group], rows: int) -> Iterator[Group]:
    """Each goes to the fullest group that has room for it. Fewer groups mean fewer codes to read."""
    most = min(MOST_JOINT_ENTRIES, rows // ROWS_FOR_EACH_JOINT_ENTRY)
    open_groups: list[Group] = []
    for group in _dependent_together(columns, most):
        fitting = [each for each in open_groups if len(each.dictionary) * len(group.dictionary) <= most]
        if fitting:
            open_groups.remove(fullest := max(fitting, key=lambda each: len(each.dictionary)))
            group = _combined(fullest, group)
        open_groups.append(group)
        if len(open_groups) > MOST_OPEN_GROUPS:
            open_groups.sort(key=lambda each: len(each.dictionary))
            yield open_groups.pop()
    yield from open_groups


def _dependent_together(columns: Iterable[Group], most: int) -> Iterator[Group]:
    """Neighbours of which few combinations occur, as the indicators of one category, with codes for those."""
    last = None
    for column in columns:
        if last and (both := _if_dependent(last, column, most)):
            last = both
            continue
        if last:
            yield last
        last = column
    if last:
        yield last


def _if_dependent(a: Group, b: Group, most: int) -> Group | None:
    assert a.codes and b.codes
    if a.codes.entries * b.codes.entries > MOST_ENTRIES:
        return None
    step = max(len(a.codes.array) // SAMPLED_ROWS, 1)
    x, y = a.codes.array[::step].astype(np.intp), b.codes.array[::step]
    of_a, of_b, of_both = [np.count_nonzero(np.bincount(each)) for each in (x, y, x * b.codes.entries + y)]
    if of_both > min(DEPENDENT_SHARE * of_a * of_b, most):
        return None
    pairs = _pairs(a.codes, b.codes)
    if len(used := np.flatnonzero(pairs.counts)) > most:
        return None
    new_codes = (np.cumsum(pairs.counts > 0) - 1).astype(code_type(len(used)))
    return _of_pairs(a, b, used, Codes(_recoded(pairs.array, new_codes), len(used)))


def _combined(a: Group, b: Group) -> Group:
    """With a code for every combination, whether or not it occurs."""
    assert a.codes and b.codes
    pairs = _pairs(a.codes, b.codes)
    return _of_pairs(a, b, np.arange(pairs.entries), pairs)


def _pairs(a: Codes, b: Codes) -> Codes:
    if a.entries == 1:
        return b
    entries = a.entries * b.entries
    array = np.multiply(a.array, b.entries, dtype=code_type(entries))
    array += b.array
    return Codes(array, entries)


def _of_pairs(a: Group, b: Group, pairs: Cells, codes: Codes) -> Group:
    of_a, of_b = np.divmod(pairs, len(b.dictionary))
    dictionary = np.hstack([a.dictionary[of_a], b.dictionary[of_b]])
    return Group(np.append(a.columns, b.columns), dictionary, codes)
