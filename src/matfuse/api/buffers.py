"""The plain arrays that a traced function reads, which Python may edit in place behind the trace's back."""

from __future__ import annotations

import zlib
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from matfuse.api.errors import TraceError
from matfuse.api.exchange import is_labelled
from matfuse.values import Sparse

if TYPE_CHECKING:
    from matfuse.api.terms import Term

NDArray = np.ndarray[Any, Any]

LARGEST_COPIED = 1 << 25  # bytes
CELLS_SAMPLED = 1021  # a prime, so that the samples do not all fall in one column


def buffers_of(value: Any) -> list[NDArray]:
    """The arrays that hold the numbers of an ndarray, a sparse array or a pandas table."""
    if isinstance(value, np.ndarray):
        return [np.asarray(value)]
    if Sparse.is_scipy(value):
        stored = value if value.format in ("csr", "csc") else value.tocoo()
        return [stored.data, *(stored.coords if stored.format == "coo" else (stored.indices, stored.indptr))]
    if is_labelled(value):
        table = value.to_frame() if value.ndim == 1 else value
        return [table.select_dtypes(["number", "bool"]).to_numpy(np.float64, na_value=np.nan)]
    return []


def fingerprint(value: Any, sampled: bool = False) -> Hashable:
    """What changes when the value's cells do; if `sampled`, when many of them do."""
    prints: list[Hashable] = []
    for buffer in buffers_of(value):
        cells = buffer.ravel("K")[:: max(buffer.size // CELLS_SAMPLED, 1) | 1 if sampled else 1]
        is_vast = cells.nbytes > LARGEST_COPIED and not cells.dtype.hasobject
        prints += [buffer.shape, zlib.crc32(cells.view(np.uint8).data) if is_vast else cells.tobytes()]
    return tuple(prints)


def bytes_of(value: Any) -> int:
    return sum(buffer.nbytes for buffer in buffers_of(value))


def overlap(a: Any, b: Any) -> bool:
    return any(np.may_share_memory(x, y) for x in buffers_of(a) for y in buffers_of(b))


class Buffers:
    """Those of one trace.

    `total += traced` cannot write to an ndarray, and only rebinds the name. To find out whether anything
    reads the old array afterwards, a second trace `scrambles` it there: the two must come out the same.
    """

    def __init__(self, scrambles: bool = False) -> None:
        self._scrambles = scrambles
        self._reads: list[tuple[Term, Hashable, Any]] = []  # with the data's fingerprint and a copy, then
        self._latest: dict[int, tuple[Hashable, Any]] = {}
        self.overwritten: list[NDArray] = []
        self._unscrambled: list[NDArray] = []

    def note_read(self, term: Term) -> None:
        is_vast = bytes_of(term.data) > LARGEST_COPIED
        cells = fingerprint(term.data, is_vast)
        if self._latest.get(id(term.data), (None,))[0] != cells:
            self._latest[id(term.data)] = cells, None if is_vast and not self._scrambles else term.data.copy()
        self._reads.append((term, *self._latest[id(term.data)]))

    def note_overwrite(self, array: NDArray) -> None:
        self.overwritten.append(array)
        if self._scrambles and array.flags.writeable:
            self._unscrambled.append(array.copy())
            noise = np.random.default_rng(0).choice([-99, -7, 7, 99], array.shape)
            array[...] = ~array if array.dtype == bool else array + noise

    def settle(self) -> None:
        """Give each term the cells that it read, if they have been edited since."""
        for term, cells, copy in self._reads:
            if fingerprint(term.data, bytes_of(term.data) > LARGEST_COPIED) != cells:
                if copy is None:
                    raise TraceError(
                        "the function edits a large ndarray after combining it with a traced array",
                        hint="edit a copy of it",
                    )
                term.data = copy
        self._reads, self._latest = [], {}

    def restore(self) -> None:
        writeable = [array for array in self.overwritten if array.flags.writeable]
        for array, cells in reversed(list(zip(writeable, self._unscrambled))):
            array[...] = cells
