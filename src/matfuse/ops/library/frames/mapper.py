"""Applying a lambda to a frame's cells, rows, columns or pairs of cells. The result's columns are strings."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matfuse.io.threads import in_parallel
from matfuse.ops.library.frames.java.conversions import as_text, assigned, non_null
from matfuse.ops.library.frames.java.kernels import NoKernel, has_kernels, run_kernels
from matfuse.ops.library.frames.java.library.helpers import words_of_row
from matfuse.ops.library.frames.java.members import invoke
from matfuse.ops.library.frames.java.tree import Expression, closure
from matfuse.ops.library.frames.java.values import Thrown, as_cell, as_units, object_text
from matfuse.support.errors import ArgumentError, ShapeError
from matfuse.values import frame_cells, require_memory
from matfuse.values.frame import Column, Frame, default_names
from matfuse.values.spellings import quoted

FEWEST_FOR_ARROW = 100  # a kernel's call costs as much as some dozens of cells
PIECE = 1 << 16  # the cells that a thread takes at once
SAMPLED_CELLS = 2048


class _Failure(Exception):
    """The lambda threw for this argument."""

    def __init__(self, argument: Any, cause: Thrown) -> None:
        self.argument, self.cause = argument, cause

    def error(self, place: str) -> ArgumentError:
        return ArgumentError(f"the lambda of `map` fails for {place}", label=str(self.cause))


def of_cells(body: Expression) -> Callable[[Frame], Frame]:
    """Null stays null, and never reaches the lambda."""
    text = _as_cell_text(body)
    function, kernels = closure(text), text if has_kernels(text) else None

    def mapped(column: Column) -> Any:
        cells = frame_cells.as_text(column)
        try:
            if len(cells) < FEWEST_FOR_ARROW:
                return _one_by_one(function, cells)
            chunks = cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]
            run = partial(_chunk, function, kernels)
            # Kernels release the GIL. Closures do not, and find more repeats in longer chunks.
            results = in_parallel(run, _pieces(chunks)) if kernels else map(run, chunks)
            return pa.chunked_array(list(results), pa.string())
        except _Failure as failure:
            row = pc.index(cells, failure.argument).as_py() + 1
            raise failure.error(
                f"{quoted(failure.argument)}, in row {row} of column `{column.name}`"
            ) from None

    return lambda frame: _frame(map(mapped, frame.columns), *frame.shape)


def _pieces(chunks: list[Any]) -> list[Any]:
    return [chunk.slice(at, PIECE) for chunk in chunks for at in range(0, len(chunk), PIECE)]


def _as_cell_text(body: Expression) -> Expression:
    return invoke("String", "valueOf", None, [body]) if body.type == "char[]" else as_text(body)


def _chunk(function: Callable[[str], str], kernels: Expression | None, cells: Any) -> Any:
    """A lambda has no effects, so it runs once for each distinct cell, unless a kernel is faster yet."""
    if kernels and not _repeats_often(cells):
        with suppress(NoKernel):
            return _by_kernels(function, kernels, cells)
        kernels = None
    coded = cells.dictionary_encode()
    if kernels:
        with suppress(NoKernel):
            return _by_kernels(function, kernels, coded.dictionary).take(coded.indices)
    return _one_by_one(function, coded.dictionary).take(coded.indices)


def _repeats_often(cells: Any) -> bool:
    sample = cells.take(np.arange(0, len(cells), max(len(cells) // SAMPLED_CELLS, 1)))
    return bool(2 * len(sample.unique()) < len(sample))


def _by_kernels(function: Callable[[str], str], kernels: Expression, cells: Any) -> Any:
    is_plain = pc.string_is_ascii(cells).fill_null(False)
    if not is_plain.true_count:
        raise NoKernel
    if not is_plain.false_count:
        return run_kernels(kernels, cells)
    plain, others = run_kernels(kernels, cells.filter(is_plain)), cells.filter(pc.invert(is_plain))
    results = pc.replace_with_mask(cells, is_plain, plain)
    if others.null_count == len(others):
        return results
    return pc.replace_with_mask(results, pc.invert(is_plain), _chunk(function, None, others))


def _one_by_one(function: Callable[[str], str], cells: Any) -> Any:
    results: list[str | None] = []
    for cell in cells.to_pylist():
        try:
            results.append(None if cell is None else as_cell(function(as_units(cell))))
        except Thrown as thrown:
            raise _Failure(cell, thrown) from None
    return pa.array(results, pa.string())


def of_lines(body: Expression, by_rows: bool) -> Callable[[Frame], Frame]:
    """The lambda takes a row or a column as a `String[]`, nulls included, and gives one as long."""
    function = closure(non_null(assigned(body, "String[]", "with a `margin`, the lambda's result")))
    kind = "row" if by_rows else "column"

    def mapped(number: int, line: Iterable[str | None]) -> list[str]:
        try:
            results = function(cells := list(line))
        except Thrown as thrown:
            raise _Failure(line, thrown).error(f"{kind} {number}") from None
        if len(results) != len(cells):
            raise ShapeError(
                f"the lambda of `map` gives {len(results)} cells for the {len(cells)} of {kind} {number}"
            )
        return [as_cell(object_text(result)) for result in results]

    def apply(frame: Frame) -> Frame:
        columns = [*map(_units, frame.columns)]
        lines = [mapped(*line) for line in enumerate(zip(*columns) if by_rows else columns, 1)]
        return _frame(zip(*lines) if by_rows and lines else lines or columns, *frame.shape)

    return apply


def of_pairs(body: Expression) -> Callable[[Frame], Frame]:
    """For the n cells of the first column, an n x n frame: the results above its diagonal, and else "0.0"."""
    function = closure(_as_cell_text(body))

    def apply(frame: Frame) -> Frame:
        rows = frame.shape[0]
        require_memory(12 * rows**2, f"a {rows} x {rows} frame")
        if not frame.columns:
            raise ShapeError("a lambda with two parameters needs a frame with a column")
        cells = _units(frame.columns[0])

        def column(j: int, y: str | None) -> Any:
            results: dict[str | None, str] = {}
            for i, x in enumerate(cells[:j]):
                try:
                    if x not in results:
                        results[x] = "0.0" if x is None or y is None else as_cell(function((x, y)))
                except Thrown as thrown:
                    raise _Failure((x, y), thrown).error(f"rows {i + 1} and {j + 1}") from None
            return [results[x] for x in cells[:j]] + ["0.0"] * (rows - j)

        return _frame(map(column, range(rows), cells), rows, rows)

    return apply


def words_of(frame: Frame) -> Frame:
    words = words_of_row([cell for row in zip(*map(_units, frame.columns)) for cell in row])
    return _frame([[*map(as_cell, words)]], len(words), 1)


def _units(column: Column) -> list[str | None]:
    return [cell and as_units(cell) for cell in frame_cells.as_text(column).to_pylist()]


def _frame(columns: Iterable[Any], rows: int, cols: int) -> Frame:
    return Frame(
        (Column.of(name, "STRING", cells) for name, cells in zip(default_names(cols), columns)), rows
    )
