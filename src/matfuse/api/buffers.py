"""The plain arrays that a traced function reads, which Python may edit in place behind the trace's back."""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Hashable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from matfuse.api.errors import TraceError
from matfuse.api.exchange import is_labelled
from matfuse.api.places import statement_start, users_frame
from matfuse.frontends.numpy.nodes import Recorded
from matfuse.values import Sparse
from matfuse.values.sparse import Cells

LARGEST_COPIED = 1 << 25  # bytes
CELLS_SAMPLED = 1000


def has_buffers(value: Any) -> bool:
    return isinstance(value, np.ndarray) or Sparse.is_scipy(value) or is_labelled(value)


def buffers_of(value: Any) -> list[Cells]:
    """The arrays that hold the numbers of an ndarray, a sparse array or a pandas table. May be copies."""
    if isinstance(value, np.ndarray):
        return [np.asarray(value), *([np.asarray(value.mask)] if hasattr(value, "mask") else [])]
    if Sparse.is_scipy(value):
        stored = value if value.format in ("csr", "csc") else value.tocoo()
        return [stored.data, *(stored.coords if stored.format == "coo" else (stored.indices, stored.indptr))]
    if is_labelled(value):
        table = value.to_frame() if value.ndim == 1 else value
        return [table.select_dtypes(["number", "bool"], "complex").to_numpy(np.float64, na_value=np.nan)]
    return []


def fingerprint(value: Any, sampled: bool = False) -> Hashable:
    """What changes when the value's cells do; if `sampled`, when many of them do."""
    prints: list[Hashable] = []
    for buffer in buffers_of(value):
        cells = buffer.ravel("K")
        cells = cells[_places(len(cells))] if sampled and len(cells) > CELLS_SAMPLED else cells
        is_vast = cells.nbytes > LARGEST_COPIED and not cells.dtype.hasobject
        prints += [buffer.shape, zlib.crc32(cells.view(np.uint8).data) if is_vast else cells.tobytes()]
    return tuple(prints)


@lru_cache(maxsize=64)
def _places(size: int) -> Cells:
    """At random, since any fixed stride misses whole columns of some width."""
    return np.sort(np.random.default_rng(0).integers(size, size=CELLS_SAMPLED))


def bytes_of(value: Any) -> int:
    return sum(buffer.nbytes for buffer in buffers_of(value))


def overlap(a: Any, b: Any) -> bool:
    return any(np.may_share_memory(x, y) for x in buffers_of(a) for y in buffers_of(b))


class Overwrite:
    """An ndarray whose name `+=` could only rebind. If no other name leads to it, it dies right then."""

    def __init__(self, array: Cells) -> None:
        while isinstance(array.base, np.ndarray):
            array = array.base
        rebinding = statement_start(users_frame())
        self.has_alias = True

        def on_death(_: object) -> None:
            self.has_alias = statement_start(users_frame()) != rebinding

        self.array = weakref.ref(array, on_death)


class Buffers:
    """Those of one trace. One that `scrambles` spoils each overwritten array, to show who still reads it."""

    def __init__(self, scrambles: bool = False) -> None:
        self._scrambles = scrambles
        self._reads: list[Read] = []
        self._latest: dict[int, Read] = {}
        self.overwrites: list[Overwrite] = []

    def note_read(self, leaf: Recorded) -> None:
        cells, latest = _cells_now(leaf.data), self._latest.get(id(leaf.data))
        if latest is None or latest.cells != cells:
            is_vast = bytes_of(leaf.data) > LARGEST_COPIED
            latest = self._latest[id(leaf.data)] = Read(leaf, cells, None if is_vast else leaf.data.copy())
        self._reads.append(latest._replace(leaf=leaf))

    def note_overwrite(self, array: Cells) -> None:
        self.overwrites.append(overwrite := Overwrite(array))
        for leaf, _, copy in self._reads:  # which must not keep it alive
            if overlap(leaf.data, overwrite.array()):
                leaf.data = leaf.data.copy() if copy is None else copy
        if self._scrambles:
            noise = np.random.default_rng(0).choice([-99, -7, 7, 99], array.shape)
            array[...] = ~array if array.dtype == bool else np.nan_to_num(array, posinf=0, neginf=0) + noise

    def settle(self, only: Recorded | None = None) -> None:
        """Give each leaf the cells that it read, if they have been edited since."""
        for leaf, cells, copy in self._reads:
            if only in (None, leaf) and _cells_now(leaf.data) != cells:
                if copy is None:
                    raise TraceError(
                        "the function edits a large ndarray after combining it with a traced array",
                        hint="edit a copy of it",
                    )
                leaf.data = copy

    def count_reads(self, value: Any) -> int:
        """At how many places of the user's code the trace reads the value itself."""
        return len({read.leaf.span for read in self._reads if overlap(read.leaf.data, value)})


class Read(NamedTuple):
    leaf: Recorded
    cells: Hashable  # the fingerprint of its data, then
    copy: Any  # None if that is too large


def _cells_now(data: Any) -> Hashable:
    return fingerprint(data, sampled=bytes_of(data) > LARGEST_COPIED)
