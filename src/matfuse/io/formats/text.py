"""The text format: a line of `row column value` for each cell that is set."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np

from matfuse.io.cell_lines import parse_cells, write_cells
from matfuse.io.description import Block, Cells, Damage, Description, Piece, Table
from matfuse.io.formats import Format, matrix_memory
from matfuse.io.lines import TextFile, decode
from matfuse.values import require_memory
from matfuse.values.frame import Column, Frame, default_names
from matfuse.values.spellings import quoted

ANY_SHAPE = (2**62, 2**62)
# Rows -1 and -2 hold each column's count of distinct values and its imputed value.
FRAME_CELL = re.compile(r"[ \t]*(-?[0-9]{1,18})[ \t]+([0-9]{1,18})(?:[ \t]+(.*))?")
DISTINCT_ROW, IMPUTED_ROW = -1, -2
BYTES_PER_LINE = 16


class TextCells(Format[Table]):
    extensions = (".ijv",)
    also_opens = ("mm",)
    holds_frames = True
    is_text = True

    def describe(self, given: Description) -> Description:
        size = sum(TextFile(given, file).text_size() for file in given.files)
        if given.rows is None or given.cols is None:
            rows, cols = self._extent(given)
            given = replace(given, rows=rows if given.rows is None else given.rows)
            given = replace(given, cols=cols if given.cols is None else given.cols)
        if given.is_frame:
            return replace(given, memory=size + 4.0 * given.shape[0] * given.shape[1])
        memory = matrix_memory(*given.shape, min(given.nnz or size, size / BYTES_PER_LINE))
        return replace(given, is_placed=True, memory=memory)

    def whole(self, source: Description) -> list[Piece]:
        # A frame's cells may be in any file, so it is read in one go.
        return super().whole(source)[: 1 if source.is_frame else None]

    def pieces(self, source: Description, size: int) -> list[Piece]:
        if source.is_frame:
            return self.whole(source)
        return [piece for file in source.files for piece in TextFile(source, file).pieces(0, size)]

    def read(self, source: Description, piece: Piece) -> Iterator[Block | Cells]:
        if source.is_frame:
            return iter([Block(_read_frame(source))])
        return TextFile(source, piece.file).parsed(piece, lambda text, _: parse_cells(text, source.shape))

    def least_bytes(self, target: Description) -> int:
        return len("1 1 1.0\n") * (target.nnz or 0)

    def write(self, value: Table, file: IO[bytes], target: Description, first_row: int | None) -> None:
        if isinstance(value, Frame):
            _write_frame(value, file, target, first_row or 0)
        elif target.nnz == 0 and not first_row:
            file.write(b"0 0 0\n")
        else:
            write_cells(value, file, first_row or 0)

    def _extent(self, given: Description) -> tuple[int, int]:
        """The last row and the last column that have a cell."""
        if given.is_frame:
            places = [(row, col) for row, col, *_ in _frame_cells(given)]
        else:
            unbounded = replace(given, rows=given.rows or ANY_SHAPE[0], cols=given.cols or ANY_SHAPE[1])
            parts: Any = (part for piece in self.whole(given) for part in self.read(unbounded, piece))
            places = [(int(part.rows.max()) + 1, int(part.cols.max()) + 1) for part in parts if part.entries]
        if max(places, default=(0, 0))[0] < 1:
            raise given.error("the file has no cell to tell its size by", "give `rows` and `cols`")
        return max(row for row, _ in places), max(col for _, col in places)


def _frame_cells(source: Description) -> Iterator[tuple[int, int, str | None, str, int]]:
    """Each cell's row, column and text, and the file and line that it is on."""
    for path in source.files:
        file = TextFile(source, path)
        try:
            content = decode(b"".join(text for _, text, _ in file.stretches()), source.encoding)
        except Damage as damage:
            raise damage.placed(file.name) from None
        for number, line in enumerate(re.split(r"\r\n?|\n", content)):
            if match := FRAME_CELL.fullmatch(line.rstrip(" \t")):
                if (match[1], match[2]) != ("0", "0"):
                    yield int(match[1]), int(match[2]), match[3], file.name, number
            elif line.strip():
                raise Damage(f"expected `row column value`, not {quoted(line)}", number).placed(file.name)


def _read_frame(source: Description) -> Frame:
    import pyarrow as pa

    from matfuse.values.frame_cells import TEXTS, UnfitCell, parse

    rows, cols = source.shape
    require_memory(16 * (rows + 100) * cols, f"a {rows} x {cols} frame")
    types = source.schema or ["STRING"] * cols
    if len(types) != cols:
        raise source.error(f"the frame has {cols} columns, and its schema has {len(types)}")
    # Two more rows at the end, which the negative row numbers reach.
    table = np.full((cols, rows + 2), None)
    for row, col, text, name, line in _frame_cells(source):
        if not (1 <= col <= cols and IMPUTED_ROW <= row <= rows and row):
            raise Damage(f"cell ({row}, {col}) is outside the {rows} x {cols} frame", line).placed(name)
        table[col - 1, row - (row > 0)] = text or None
    columns = []
    for at, (name, type, texts) in enumerate(zip(default_names(cols), types, table)):
        try:
            cells = pa.array(texts[:rows], pa.string())
            if source.is_from_systemds and type not in TEXTS:
                cells = cells.fill_null("0")  # it leaves out 0 and FALSE
            column = Column.of(name, type, parse(cells, type))
        except UnfitCell as unfit:
            *_, name, line = [cell for cell in _frame_cells(source) if cell[:2] == (unfit.row + 1, at + 1)][
                -1
            ]
            raise Damage(str(unfit), line, 2).placed(name) from None
        distinct = int(texts[DISTINCT_ROW]) if re.fullmatch("[0-9]{1,18}", texts[DISTINCT_ROW] or "") else -1
        imputed = None if texts[IMPUTED_ROW] == "null" else texts[IMPUTED_ROW]
        columns.append(column._replace(distinct=distinct, imputed=imputed))
    return Frame(columns, rows)


def _write_frame(frame: Frame, file: IO[bytes], target: Description, first_row: int) -> None:
    import pyarrow as pa
    import pyarrow.compute as pc

    from matfuse.io.printing import integers, write_rows
    from matfuse.values.frame_cells import as_text, whole

    def lines(run: Frame, start: int) -> Any:
        rows, cols = run.shape
        cells = pa.concat_arrays([whole(as_text(column)) for column in run.columns])
        if pc.any(pc.match_substring_regex(cells, r"[\r\n]|^[ \t]|[ \t]$")).as_py():
            raise target.error('format "text" cannot hold line ends or padding in a cell', 'format="csv" can')
        row, col = np.divmod(np.arange(rows * cols), cols)
        places = integers(row + first_row + start + 1), integers(col + 1)
        return pc.binary_join_element_wise(*places, cells.take(col * rows + row), " ").drop_null()

    for number, column in enumerate(frame.columns if first_row == 0 else (), 1):
        if column.is_fitted:
            file.write(f"{IMPUTED_ROW} {number} {column.imputed or 'null'}\n".encode())
            file.write(f"{DISTINCT_ROW} {number} {column.distinct}\n".encode())
    if frame.columns:
        write_rows(file, frame, lines, every_cell=True)


FORMAT = TextCells()
