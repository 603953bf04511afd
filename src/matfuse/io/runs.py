"""Reading a matrix a run of rows at a time, for a reader that never holds it whole."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from matfuse.io import reading, storage
from matfuse.io.description import Block, Description
from matfuse.io.formats import format_named
from matfuse.support import output
from matfuse.values import Dense

T = TypeVar("T")


class _NotInRuns(Exception):
    """The file gives sparse rows or single cells."""


def read_in_runs(
    path: str, parameters: Mapping[str, Any], consume: Callable[[Description, Iterator[Dense]], T]
) -> T | None:
    """What `consume` makes of the runs; None unless the file holds a matrix as dense rows, in order."""

    def attempt() -> T | None:
        source = reading.described(path, parameters)
        if source.data_type != "matrix" or source.is_placed or not source.cols:
            return None
        try:
            return consume(source, _runs(source))
        except _NotInRuns:
            return None

    return None if storage.is_stream(path) else reading.unchanged_during(path, attempt)


def _runs(source: Description) -> Iterator[Dense]:
    format, rows, nonzeros, notice = format_named(source.format), 0, 0, None
    for piece in format.whole(source):
        for part in format.read(source, piece):
            if not (isinstance(part, Block) and part.row is None and isinstance(part.value, np.ndarray)):
                raise _NotInRuns
            rows, notice = rows + len(part.value), notice or part.notice
            nonzeros += 0 if source.nnz is None else int(np.count_nonzero(part.value))
            yield np.asarray(part.value, np.float64)
    reading.check_totals(source, rows, nonzeros)
    if notice:
        output.write(notice)
