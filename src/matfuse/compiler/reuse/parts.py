"""Products of joined matrices, part by part, so that each part's share is computed only once in a run.

For folds `A` and `B`, `t(rbind(A, B)) %*% rbind(A, B)` is `t(A) %*% A + t(B) %*% B`. For a column `c` beside
`X`, it has the blocks `t(X) %*% X`, `t(X) %*% c` and `t(c) %*% c`.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from matfuse.backends.cpu import blas
from matfuse.compiler.observer import Observer
from matfuse.compiler.reuse.history import CURRENT, History
from matfuse.ops.core.concat import ACROSS, DOWN
from matfuse.ops.core.contract import MATMUL, PRODUCTS
from matfuse.ops.library.by_parts import MultiplyParts
from matfuse.ops.signature import facts_of
from matfuse.plan import cost
from matfuse.values import Dense, as_dense
from matfuse.values.joined import Joined, Part
from matfuse.values.memory import require_dense

MOST_CHUNKS = 64
ROWS_PER_COLUMN = 16  # in a chunk, so that its product is small beside it
FEWEST_CHUNK_CELLS = 1 << 17
EXPECTED_MORE = 2  # times as many products of single columns as have been asked for so far
LINE_BYTES = 64
LEAST_WORK_FOR_THREADS = 5e8
SECONDS_FOR_A_PART = 40e-6  # to look its product up, and to add that
MOST_SHARE_SPENT = 0.6  # of the time for the whole product, if taking it by parts is to count as a gain


def multiply(op: MultiplyParts, observer: Observer, X: Any, B: Any) -> Any:
    history = CURRENT.get()
    if history is None or not isinstance(X, Joined):
        return op.reference(X, B)
    require_dense(X.shape[op.flipped], B.shape[1])
    B = B if isinstance(B, Joined) else as_dense(B)
    with np.errstate(all="ignore"):
        if not op.flipped:
            return _times(X, as_dense(B))
        crossing = _Crossing(history, observer)
        product = np.array(crossing.cross(X, B), order="C")
    for side in (X, B):
        if isinstance(side, Joined):
            side.note_outcome(has_gained=crossing.seconds < MOST_SHARE_SPENT * _seconds(X, B))
    return product


def _times(X: Part, B: Dense) -> Dense:
    if not isinstance(X, Joined):
        return as_dense(MATMUL.compute(X, B))
    if X.axis == DOWN:
        return np.concatenate([_times(part, B) for part in X.parts])
    return _total([_times(part, B[span]) for part, span in zip(X.parts, X.spans())])


class _Crossing:
    def __init__(self, history: History, observer: Observer) -> None:
        self.history, self.observer = history, observer
        self.seconds = 0.0  # that it has spent, by the cost model

    def cross(self, A: Part, B: Part) -> Dense:
        """`t(A) %*% B`."""
        if isinstance(A, Joined) and A.axis == ACROSS:
            return self._gram(A.parts) if A is B else np.vstack([self.cross(part, B) for part in A.parts])
        if isinstance(B, Joined) and B.axis == ACROSS:
            return np.hstack([self.cross(A, part) for part in B.parts])
        if joined := next((side for side in (A, B) if isinstance(side, Joined)), None):
            left = [_rows(A, span) for span in joined.spans()]
            return self._sum(left, left if A is B else [_rows(B, span) for span in joined.spans()])
        assert not isinstance(A, Joined) and not isinstance(B, Joined)
        return self._of_columns(A, B)

    def _gram(self, parts: Sequence[Part]) -> Dense:
        blocks: list[list[Dense]] = []
        for i, left in enumerate(parts):
            blocks.append([row[i].T for row in blocks] + [self.cross(left, right) for right in parts[i:]])
        return np.block(blocks)

    def _sum(self, left: Sequence[Part], right: Sequence[Part]) -> Dense:
        """Terms that another thread has begun come last, by when they should be ready."""
        terms, under_way = dict[int, Dense](), self.history.under_way
        for waits in (True, False):
            for at, (A, B) in enumerate(zip(left, right)):
                if at not in terms and not (waits and under_way and self._key(A, B) in under_way):
                    terms[at] = self.cross(A, B)
        return _total([terms[at] for at in range(len(left))])

    def _key(self, A: Part, B: Part) -> bytes:
        digests = [self.history.digest(side, _seconds(A, B)) for side in (A, B)]
        return self.history.key(MultiplyParts, *digests)

    def _of_columns(self, A: Dense, B: Dense) -> Dense:
        """A side may be some columns of a wider matrix, as each candidate in a stepwise selection is.

        Once such products have cost as much as one for all its columns would, that one is taken.
        """
        wide_A, rows = _widened(A)
        wide_B, cols = (wide_A, rows) if A is B else _widened(B)
        if wide_A is A and wide_B is B:
            return self._remembered(A, B)
        results, losses = self.history.results, self.history.losses
        if results.find(self._key(A, B)) is None:
            lost = losses.add(self._key(wide_A, wide_B), _seconds(A, B))
            if EXPECTED_MORE * lost >= _seconds(wide_A, wide_B) and results.has_room(
                8 * wide_A.shape[1] * wide_B.shape[1]
            ):
                return self._remembered(wide_A, wide_B, is_wanted=True)[rows, cols]
        return self._remembered(A, B)

    def _remembered(self, A: Dense, B: Dense, is_wanted: bool = False) -> Dense:
        history, key, seconds = self.history, self._key(A, B), _seconds(A, B)
        self.seconds += SECONDS_FOR_A_PART
        product: Any = history.results.find(key)
        if product is not None:
            self.observer.reused("a part of a product", seconds)
            return product  # type: ignore[no-any-return]
        history.under_way.add(key)
        try:
            product = self._computed(A, B)
            if is_wanted or A is B:
                history.results.keep(key, product, seconds)
            else:
                history.results.offer(key, product, seconds, MultiplyParts)
        finally:
            history.under_way.discard(key)
        return product  # type: ignore[no-any-return]

    def _computed(self, A: Dense, B: Dense) -> Any:
        if len(chunks := _chunks(A, B)) > 1:
            left = [A[rows] for rows in chunks]
            return self._sum(left, left if A is B else [B[rows] for rows in chunks])
        self.seconds += _seconds(A, B)
        return crossed(A, B)


def crossed(A: Dense, B: Dense) -> Any:
    is_long = 2 * A.size * B.shape[1] >= LEAST_WORK_FOR_THREADS
    return blas.tall_product(A, B) if is_long else PRODUCTS[True, False].compute(A, B)


def _seconds(A: Part, B: Part) -> float:
    a, b = facts_of(A), facts_of(B)
    lines = sum(
        [LINE_BYTES * len(X) for X in (A, B) if isinstance(X, np.ndarray) and not X.flags.c_contiguous]
    )
    return cost.seconds(a.bytes + b.bytes + lines, 2 * a.cells * b.shape[1])


def _widened(X: Dense) -> tuple[Dense, slice]:
    """All the columns of the matrix that it is a view of, and which of them it has."""
    whole: Any = X.base
    is_window = isinstance(whole, np.ndarray) and whole.flags.c_contiguous and whole.strides == X.strides
    if not (is_window and whole.dtype == X.dtype and whole.shape[1] > X.shape[1]):
        return X, slice(None)
    top, left = divmod((X.ctypes.data - whole.ctypes.data) // X.itemsize, whole.shape[1])
    return whole[top : top + len(X)], slice(left, left + X.shape[1])


def _rows(X: Part, rows: slice) -> Part:
    """A whole part, where the rows are one."""
    if not isinstance(X, Joined):
        return X[rows]
    if X.axis == ACROSS:
        return X.like([_rows(part, rows) for part in X.parts])
    parts = [
        part if rows.start <= span.start and span.stop <= rows.stop else _rows(part, _within(rows, span))
        for part, span in zip(X.parts, X.spans())
        if span.start < rows.stop and rows.start < span.stop
    ]
    return parts[0] if len(parts) == 1 else X.like(parts)


def _within(rows: slice, span: slice) -> slice:
    return slice(max(rows.start - span.start, 0), min(rows.stop, span.stop) - span.start)


def _chunks(A: Dense, B: Dense) -> list[slice]:
    """A long run of a matrix's rows is cut at fixed places, which other runs of that matrix will share.

    So `rbind(X[1:a, ], X[b:n, ])` finds most of its work done, wherever `a` and `b` are.
    """
    whole = A.base
    if not (isinstance(whole, np.ndarray) and A.flags.c_contiguous and whole.size > A.size):
        return []
    row_bytes, widest = A.shape[1] * A.itemsize, max(A.shape[1], B.shape[1])
    length = max(
        whole.nbytes // row_bytes // MOST_CHUNKS, ROWS_PER_COLUMN * widest, FEWEST_CHUNK_CELLS // widest
    )
    top = (A.ctypes.data - whole.ctypes.data) // row_bytes
    cuts = range(-top % length or length, len(A), length) if len(A) > 2 * length else ()
    return [slice(start, stop) for start, stop in pairwise([0, *cuts, len(A)])]


def _total(terms: Sequence[Dense]) -> Dense:
    total = terms[0].copy()
    for term in terms[1:]:
        total += term
    return total
