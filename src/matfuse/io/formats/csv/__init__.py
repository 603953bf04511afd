"""Comma-separated values, after RFC 4180, and the many files that are nearly that."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import IO, Any

import numpy as np

from matfuse.io.description import Block, Damage, Description, Piece, Table
from matfuse.io.formats import Format, with_size
from matfuse.io.formats.csv.dialect import META_DISTINCT, META_IMPUTED, Dialect, sniff
from matfuse.io.formats.csv.records import after_last_record, before_bare_rows, records
from matfuse.io.lines import Cut, TextFile, after_last_line, decode
from matfuse.values import Matrix, as_dense, require_memory
from matfuse.values.frame import Frame, default_names
from matfuse.values.memory import require_dense

ROWS_AT_A_TIME = 2000  # at least, since Arrow has a cost for each column of each stretch
LARGEST_STRETCH = 1 << 25
BYTES_PER_COLUMN = 1000  # what Arrow takes for one of a frame, even with no rows


class Csv(Format[Table]):
    extensions = (".csv", ".tsv")
    holds_frames = True
    is_text = True

    def describe(self, given: Description) -> Description:
        given = replace(given, files=tuple(filter(os.path.getsize, given.files)) or given.files[:1])
        files = [TextFile(given, file) for file in given.files]
        try:
            dialect = sniff(given, files[0])
        except Damage as damage:
            raise damage.placed(files[0].name) from None
        cols = dialect.cols
        if cols == 0 and given.cols is None:
            raise given.error("the file is empty")
        if given.schema is not None and len(given.schema) != cols:
            raise given.error(f"the file has {cols} columns, and its schema has {len(given.schema)}")
        size = sum(file.text_size() for file in files)
        # A stated count of rows is believed only as far as the file could hold them.
        rows = size / dialect.bytes_per_row if given.rows is None else min(given.rows, size / max(cols, 1))
        memory = size + 4 * rows * cols if given.is_frame else 8 * rows * cols
        return replace(with_size(given, None, cols), layout=dialect, memory=memory)

    def whole(self, source: Description) -> list[Piece]:
        return [Piece(file, _start(source, file)) for file in source.files]

    def pieces(self, source: Description, size: int) -> list[Piece]:
        cut, filler, found = _cut(source) if source.is_frame else None, source.layout.filler, []
        for path, start, _ in self.whole(source):
            file = TextFile(source, path)
            *pieces, last = file.pieces(start, size, cut)
            # The rows that may be dropped must all be in the piece that ends the file.
            while pieces and not any(text.strip(filler) for _, text, _ in file.stretches(*last[1:])):
                last = pieces.pop()
            found += [*pieces, last._replace(stop=None)]
        return found

    def read(self, source: Description, piece: Piece) -> Iterator[Block]:
        from matfuse.io.formats.csv.cells import Parser

        if source.cols == 0:
            rows = source.rows or 0
            return iter([Block(Frame([], rows) if source.is_frame else np.empty((rows, 0)))])
        if not source.is_frame and not os.path.getsize(piece.file):
            require_dense(0, source.layout.cols)
            return iter([Block(np.empty((0, source.layout.cols)))])
        if source.is_frame:
            require_memory(BYTES_PER_COLUMN * source.layout.cols, f"a table of {source.cols} columns")
        parser = Parser(source)
        parse = parser.frame if source.is_frame else parser.matrix
        size = min(int(ROWS_AT_A_TIME * source.layout.bytes_per_row), LARGEST_STRETCH)
        return TextFile(source, piece.file).parsed(
            piece, parse, _cut(source), size * (not source.layout.is_wide)
        )

    def plan_write(self, target: Description) -> Description:
        sep = target.sep or ("\t" if target.path.lower().removesuffix(".gz").endswith(".tsv") else ",")
        if re.search(r"[-+.0-9A-Za-z]", sep) and len(sep) == 1:
            raise target.error(f'"{sep}" cannot separate fields, since it occurs in numbers')
        return replace(target, header=bool(target.header), sep=sep)

    def least_bytes(self, target: Description) -> int:
        blank = len("," if target.sparse or target.is_frame else "0,")
        return blank * target.shape[0] * target.shape[1] + (len("1.0,") - blank) * (target.nnz or 0)

    def write(self, value: Table, file: IO[bytes], target: Description, first_row: int | None) -> None:
        from matfuse.io.printing import write_rows

        sep = target.sep or ","
        if not value.shape[1]:
            return
        if not first_row:
            file.writelines(f"{sep.join(fields)}\n".encode() for fields in _top_lines(value, target, sep))
        lines = _frame_lines if isinstance(value, Frame) else partial(_matrix_lines, sparse=target.sparse)
        write_rows(file, value, lambda rows, _: lines(rows, sep), every_cell=True)


def _cut(source: Description) -> Cut:
    """Rows that may be dropped are held back until a row follows them, or the file ends."""
    dialect: Dialect = source.layout

    def cut(text: bytes) -> int:
        end = after_last_record(text, dialect.sep) if source.is_frame else after_last_line(text)
        return before_bare_rows(text, end, dialect.filler)

    return cut


def _start(source: Description, path: str) -> int:
    """Where a file's cells start. Only the first part needs the header, but Spark repeats it in each."""
    dialect: Dialect = source.layout
    if path == source.files[0] or dialect.names is None or source.author is not None:
        return dialect.start if path == source.files[0] else 0
    file = TextFile(source, path)
    line = b"".join(file.sample().splitlines(keepends=True)[:1])
    try:
        first = next(records(decode(line, None), dialect.sep), None)
    except Damage as damage:
        raise damage.placed(file.name) from None
    return file.first + len(line) if first and first.fields == dialect.names else 0


def _top_lines(value: Table, target: Description, sep: str) -> Iterator[list[str]]:
    def field(text: str) -> str:
        return '"' + text.replace('"', '""') + '"' if re.search(_needs_quotes(sep), text) else text

    if target.header:
        yield list(map(field, value.names if isinstance(value, Frame) else default_names(value.shape[1])))
    if isinstance(value, Frame) and any(column.is_fitted for column in value.columns):
        yield [META_IMPUTED, *("null" if c.imputed is None else field(c.imputed) for c in value.columns)]
        yield [META_DISTINCT, *(str(column.distinct) for column in value.columns)]


def _needs_quotes(sep: str) -> str:
    marks = "".join(f"\\x{ord(mark):02x}" if mark.isascii() else mark for mark in sep)
    return f'["\r\n{marks}]|^[ \t\ufeff]|[ \t]$'


def _matrix_lines(rows: Matrix, sep: str, sparse: bool) -> Any:
    import pyarrow as pa

    from matfuse.io.printing import joined_runs
    from matfuse.values.frame_cells import format_doubles

    cells = np.ascontiguousarray(as_dense(rows)).reshape(-1)
    is_set = cells.view(np.int64) != 0  # a negative zero keeps its sign
    if is_set.all():
        fields = format_doubles(cells)
    else:
        spellings = pa.concat_arrays([pa.array(["" if sparse else "0"]), format_doubles(cells[is_set])])
        fields = spellings.take(np.cumsum(is_set) * is_set)
    return joined_runs(fields, np.arange(0, len(cells) + 1, rows.shape[1]), sep)


def _frame_lines(rows: Frame, sep: str) -> Any:
    import pyarrow.compute as pc

    from matfuse.values.frame_cells import TEXTS, as_text

    def fields(text: Any) -> Any:
        is_unsafe = pc.match_substring_regex(text, _needs_quotes(sep))
        if not pc.any(is_unsafe).as_py():
            return text
        escaped = pc.replace_substring(text, '"', '""')
        return pc.if_else(is_unsafe, pc.binary_join_element_wise('"', escaped, '"', ""), text)

    columns = [fields(column.cells) if column.type in TEXTS else as_text(column) for column in rows.columns]
    return pc.binary_join_element_wise(*columns, sep, null_handling="replace")


FORMAT = Csv()
