"""A stable, threaded `order`, on top of NumPy's vectorised sort of plain numbers.

Each key's leading bits and its row number share one word, so sorting the words sorts the rows and keeps equal
ones in order. The few rows that only the dropped bits tell apart are put right afterwards.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from matfuse.backends.cpu.pool import run_tasks
from matfuse.backends.cpu.routines.compiling import CELLS_IN_A_PIECE, arguments, in_pieces, kernel
from matfuse.backends.cpu.routines.copying import take_rows
from matfuse.loops.builder import Kernel
from matfuse.loops.ir import F64, I64
from matfuse.ops.core.view import SLICE
from matfuse.ops.library.bounds import to_range
from matfuse.ops.runs import run_indices
from matfuse.support import settings
from matfuse.values import Dense, Matrix, Sparse, as_dense
from matfuse.values.sparse import Indices

LARGEST_WORD = 2**63 - 1
LONGEST_SORT = 1 << 24  # for one call, during which Ctrl-C waits
PIECE = CELLS_IN_A_PIECE // 4


def order(target: Matrix, by: Dense | int, decreasing: bool, index_return: bool) -> Matrix | None:
    rows, cols = target.shape
    columns = by.ravel().tolist() if isinstance(by, np.ndarray) else [by]
    columns = [to_range(column, column, cols, "column")[0] for column in columns]
    if rows == 0:
        return None
    if cols == 1 and not index_return:
        values = as_dense(target).copy()
        _sort(values.reshape(rows))
        return values[::-1].copy() if decreasing else values
    positions = None
    for column in reversed(columns):
        keys = _keys(target, column, decreasing)
        positions = _stable_order(keys) if positions is None else positions[_stable_order(keys[positions])]
    assert positions is not None
    return np.add(positions, 1, dtype=np.float64)[:, None] if index_return else take_rows(target, positions)


def _sort(values: Any) -> None:
    """In place. Medians split the values until every thread has a part."""
    threads, parts = settings.current().threads, [values]
    while len(parts[0]) > (PIECE if len(parts) < threads else LONGEST_SORT):
        run_tasks(lambda at, _, parts=parts: parts[at].partition(len(parts[at]) // 2), len(parts), threads)  # type: ignore[misc]
        parts = [half for part in parts for half in (part[: len(part) // 2], part[len(part) // 2 :])]
    run_tasks(lambda at, _: parts[at].sort(), len(parts), threads)


def _keys(X: Matrix, column: int, decreasing: bool) -> Indices:
    """Integers that ascend as the rows should."""
    if isinstance(X, Sparse):
        X, column = as_dense(SLICE(X, None, None, column, 1)), 0
    keys = np.empty(len(X), np.int64)
    in_pieces(_ordered_bits(), arguments(X, keys, X.shape[1], column, -int(decreasing)), len(X), PIECE)
    return keys


@kernel
def _ordered_bits(k: Kernel) -> None:
    X, keys, cols, column, flip = k.array(), k.array(I64), k.size(), k.size(), k.size()
    with k.range(k.start, k.stop) as row:
        cell = X[row * cols + column] + 0.0  # the two zeros are equal
        bits = cell.bits_as(I64)
        infinity = k.constant(math.inf, F64).bits_as(I64)
        keys[row] = k.where(cell != cell, infinity + 1, k.where(bits < 0, bits ^ LARGEST_WORD, bits)) ^ flip


def _stable_order(keys: Indices) -> Indices:
    n, least = len(keys), keys.min(keepdims=True)
    row_bits = (n - 1).bit_length()
    dropped = max((int(keys.max()) - int(least[0])).bit_length() + row_bits - 63, 0)
    words, positions = np.empty(n, np.int64), np.empty(n, np.int64)
    in_pieces(_pack(), arguments(keys, words, least, dropped, row_bits), n, PIECE)
    _sort(words)
    is_descent = np.empty(n, np.bool_)
    in_pieces(_unpack(), arguments(keys, words, positions, is_descent, row_bits), n, PIECE)
    leads = words[np.flatnonzero(is_descent)] >> row_bits << row_bits
    if len(leads):
        leads = leads[np.diff(leads, prepend=-1) != 0]
        starts = np.searchsorted(words, leads)
        unsure = run_indices(starts, np.searchsorted(words, leads + ((1 << row_bits) - 1), "right") - starts)
        rows = positions[unsure]
        positions[unsure] = rows[np.argsort(keys[rows], kind="stable")]
    return positions


@kernel
def _pack(k: Kernel) -> None:
    keys, words, least, dropped, row_bits = k.array(I64), k.array(I64), k.array(I64)[0], k.size(), k.size()
    with k.range(k.start, k.stop) as row:
        words[row] = keys[row] - least >> dropped << row_bits | row


@kernel
def _unpack(k: Kernel) -> None:
    keys, words, positions, is_descent = k.array(I64), k.array(I64), k.array(I64), k.array("i8")
    row_mask = (k.constant(1) << k.size()) - 1
    with k.range(k.start, k.stop) as at:
        word, before = words[at], words[k.larger(at - 1, 0)]
        positions[at], is_descent[at] = word & row_mask, 0
        with k.when((word ^ before) <= row_mask):
            is_descent[at] = keys[word & row_mask] < keys[before & row_mask]
