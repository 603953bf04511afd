"""Turning columns of Arrow strings into the lines of a text file."""

from __future__ import annotations

from collections.abc import Callable
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matfuse.io.description import Table
from matfuse.io.threads import in_parallel
from matfuse.values import Sparse
from matfuse.values.frame import Frame

CELLS_AT_A_TIME = 1 << 17


def write_rows(file: IO[bytes], value: Table, lines: Callable[[Any, int], Any], every_cell: bool) -> None:
    """Write `lines(rows, first_row)`, Arrow strings without line ends, for each run of the value's rows."""
    rows, cols = value.shape
    if isinstance(value, Sparse) and not every_cell:
        work = value.indptr + np.arange(rows + 1)
        starts = np.unique(
            np.searchsorted(work, np.arange(0, work[-1], CELLS_AT_A_TIME), "right") - 1
        ).tolist()
    else:
        starts = list(range(0, rows, max(CELLS_AT_A_TIME // max(cols, 1), 1)))

    def encode(span: tuple[int, int]) -> Any:
        run = value.row_range(*span) if isinstance(value, Sparse | Frame) else value[span[0] : span[1]]
        return ended(lines(run, span[0]))

    for text in in_parallel(encode, zip(starts, [*starts[1:], rows])):
        file.write(text)


def ended(lines: Any) -> Any:
    """The bytes of the lines, each with its line end."""
    if isinstance(lines, pa.ChunkedArray):
        lines = lines.combine_chunks()
    if not len(lines):
        return b""
    _, offsets, text = pc.binary_join_element_wise(lines, "", "\n").buffers()
    return text[: int(np.frombuffer(offsets, np.int32)[len(lines)])]


def joined_runs(fields: Any, starts: Any, sep: str) -> Any:
    """For each i, the fields from `starts[i]` up to `starts[i + 1]`, joined."""
    return pc.binary_join(pa.ListArray.from_arrays(pa.array(starts, pa.int32()), fields), sep)


def integers(numbers: Any) -> Any:
    return pa.array(numbers).cast(pa.string())
