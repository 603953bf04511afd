"""Parsing a stretch of CSV records with Arrow, as numbers or as a frame."""

from __future__ import annotations

import re
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from matfuse.io.description import Block, Damage, Description
from matfuse.io.formats.csv import notices
from matfuse.io.formats.csv.dialect import GROUP_MARKS, WRITTEN_WITH, Dialect, is_numeric
from matfuse.io.formats.csv.records import (
    STAND_IN,
    after_last_record,
    one_byte,
    records,
    unpadded,
    with_one_byte,
)
from matfuse.io.lines import decode
from matfuse.values import Dense
from matfuse.values.frame import Column, Frame, default_names
from matfuse.values.spellings import MISSING

FEW_COLUMNS = 8  # NumPy is slow to transpose so few, and quick to write them with a stride
USUAL_MISSING = ("NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "?")


class Parser:
    """Every method takes whole records, and raises `Damage` with a line among them."""

    def __init__(self, source: Description) -> None:
        self.source = source
        self.dialect: Dialect = source.layout
        self.sep = one_byte(self.dialect.sep)
        # With very many columns, nothing is made for each of them until a frame needs it.
        self.names = default_names(self.dialect.width * (source.is_frame or not self.dialect.is_wide))
        self.keeps_blank_lines = self.dialect.width == 1 and source.author is not None
        self.missing = MISSING if source.na_strings is None else ("",)
        # Arrow's numbers have one kind of null, so a stretch is quick if it has empty fields or missing ones.
        listed = USUAL_MISSING if source.na_strings is None else source.na_strings
        self.quick_ways = [
            ([""] if source.fill and "" not in listed else [], source.default),
            (listed, np.nan),
        ]
        if any(map(is_numeric, listed)):
            del self.quick_ways[0]  # it would take a listed number, such as -999, for that number

    def matrix(self, text: bytes, ends_file: bool) -> Block:
        text = self._prepared(text, ends_file)
        types, decimal = dict.fromkeys(self.names, pa.float64()), self.dialect.decimal or "."
        for nulls, null_value in () if self.dialect.is_wide else self.quick_ways:
            convert = pa.csv.ConvertOptions(column_types=types, null_values=nulls, decimal_point=decimal)
            with suppress(pa.ArrowInvalid, Damage):
                table = self._table(text, convert)
                columns = self._without_spare(text, table.columns, len(table))
                if not any(map(is_numeric, nulls)) or not (b" " in text or b"\t" in text):  # no padded -999
                    has_empty = "" in nulls and any(column.null_count for column in columns)
                    return self._block(_numbers(columns, len(table), null_value), has_empty)
        return self._matrix_from_strings(text)

    def _matrix_from_strings(self, text: bytes) -> Block:
        (runs, rows), cols = self._strings(text), self.dialect.cols
        cells = pa.concat_arrays(
            [pa.array([], pa.string()), *(chunk for run in runs for chunk in run.chunks)]
        )
        is_empty = cells.is_null().to_numpy(zero_copy_only=False)
        numbers = self._typed(text, cells, "FP64", 0, rows).to_numpy(zero_copy_only=False, writable=True)
        if "" not in (self.source.na_strings or ()) and is_empty.any():
            if not self.source.fill:
                row, col = np.argwhere(is_empty.reshape(cols, rows).T)[0]
                raise self._damage(text, "the field is empty, and `fill` is FALSE", row, col)
            numbers[is_empty] = self.source.default
        return self._block(numbers.reshape(cols, rows).T, is_empty.any())

    def _block(self, matrix: Dense, has_empty: bool) -> Block:
        return Block(matrix, notice=notices.on_empty_fields(self.source) if has_empty else None)

    def frame(self, text: bytes, ends_file: bool) -> Block:
        text = self._prepared(text, ends_file)
        (runs, rows), dialect = self._strings(text), self.dialect
        types = self.source.schema or ["STRING"] * dialect.cols
        names = [name or default for name, default in zip(dialect.names or self.names, self.names)]
        strings = (
            (_copied(runs[0].slice(at * rows, rows)) for at in range(dialect.cols))
            if dialect.is_wide
            else runs
        )
        columns = [
            Column.of(name, type, self._typed(text, cells, type, at, rows))
            for at, (name, type, cells) in enumerate(zip(names, types, strings))
        ]
        for at, (column, word) in enumerate(zip(columns, dialect.imputed or ())):
            columns[at] = column._replace(imputed=None if word in ("null", "") else word)
        for at, (column, word) in enumerate(zip(columns, dialect.distinct or ())):
            columns[at] = column._replace(distinct=int(word) if re.fullmatch("[0-9]{1,18}", word) else -1)
        return Block(Frame(columns), notice=notices.on_missing_words(self.source, columns))

    def _prepared(self, text: bytes, ends_file: bool) -> bytes:
        if not ends_file:
            return text
        sep = self.dialect.sep
        if b'"' in text and (end := after_last_record(text + b"\n", sep)) < len(text):
            raise Damage(
                "a quote is never closed", len(text[:end].splitlines()), hint="is the file cut short?"
            )
        if not self.dialect.filler:
            return text
        kept = len(text.rstrip(self.dialect.filler))
        line_end = re.compile(rb"[\r\n\x1a]|\Z").search(text, kept)
        return text[: line_end.start() if line_end and kept else 0]

    def _table(self, text: bytes, convert: Any, skips_spaces: bool = False) -> Any:
        text = with_one_byte(text, self.dialect.sep)
        is_blank = text.isspace() and not text.strip(b" \t\r\n") and self.sep.encode() not in text
        if not text or (is_blank and not self.keeps_blank_lines):
            return pa.schema(convert.column_types).empty_table()
        parse = pa.csv.ParseOptions(
            delimiter=self.sep,
            newlines_in_values=b'"' in text,
            ignore_empty_lines=not self.keeps_blank_lines,
            invalid_row_handler=(lambda row: "error" if row.text.strip() else "skip")
            if skips_spaces
            else None,
        )
        text = text if text.endswith((b"\n", b"\r")) else text + b"\n"  # Arrow needs one to find a first row
        read = pa.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=self.names)
        return pa.csv.read_csv(pa.BufferReader(text), read, parse, convert)

    def _strings(self, text: bytes) -> tuple[list[Any], int]:
        """The fields without their padding, and null where that leaves nothing; and the count of rows.

        They come as an array for each column or, if the table is wide, as one with all columns end to end.
        """
        import pyarrow.compute as pc

        if b"\0" in text:
            raise Damage("this is not text: it holds a zero byte", text.count(b"\n", 0, text.index(b"\0")))
        utf8 = text if text.isascii() else decode(text, self.source.encoding).encode()
        pads = "".join(pad for pad in " \t" if pad != self.sep and pad.encode() in utf8)
        if self.dialect.width == 1 and pads and not self.keeps_blank_lines and b'"' not in utf8:
            utf8 = re.sub(rb"(?<![^\r\n])[ \t]++(?![^\r\n])", b"", utf8)
        if pads and b'"' in utf8:
            utf8, pads = unpadded(with_one_byte(utf8, self.dialect.sep), self.sep, pads), ""
        try:
            columns, rows = self._fields(utf8)
        except pa.ArrowInvalid as refusal:
            raise self._ragged(text, refusal) from None
        if pads:
            columns = [pc.ascii_trim(cells, pads) for cells in columns]
            columns = [_without(cells, ("",)) for cells in columns]
        if self.sep == STAND_IN != self.dialect.sep:
            columns = [pc.replace_substring(cells, STAND_IN, self.dialect.sep) for cells in columns]
        return self._without_spare(text, columns, rows), rows

    def _fields(self, utf8: bytes) -> tuple[list[Any], int]:
        if self.dialect.is_wide:
            from matfuse.io.formats.csv.wide import fields_by_column

            fields = fields_by_column(with_one_byte(utf8, self.dialect.sep), self.sep, self.dialect.width)
            return [fields], len(fields) // self.dialect.width
        types = dict.fromkeys(self.names, pa.string())
        convert = pa.csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
        try:
            table = self._table(utf8, convert)
        except pa.ArrowInvalid:
            table = self._table(utf8, convert, skips_spaces=True)
        return table.columns, len(table)

    def _without_spare(self, text: bytes, runs: list[Any], rows: int) -> list[Any]:
        if not self.dialect.has_spare_field:
            return runs
        cols, kept = self.dialect.cols, len(runs[-1]) - rows
        if (spare := runs[-1].slice(kept)).null_count < rows:
            row = int(spare.is_valid().to_numpy().argmax())
            message = "the first rows end in a separator, and this one has a field after it"
            raise self._damage(text, message, row, cols, f"cols={cols + 1} reads that column too")
        return [runs[0].slice(0, kept)] if self.dialect.is_wide else runs[:-1]

    def _typed(self, text: bytes, cells: Any, type: str, first_column: int, rows: int) -> Any:
        """Cells as a type. They are one or more columns of `rows` rows, end to end."""
        from matfuse.values.frame_cells import TEXTS, UnfitCell, parse

        cells = written = _without(cells, self.source.na_strings or ())
        try:
            if type not in TEXTS:
                cells = self._with_points(cells, strictly=True)
            elif first_column in self.dialect.numeric:
                cells = self._with_points(_without(cells, self.missing, any_case=True), strictly=False)
            return parse(cells, type, self.missing)
        except UnfitCell as unfit:
            col, row = divmod(unfit.row, rows)
            field = written[unfit.row].as_py()
            message = str(UnfitCell(row, field, type))
            raise self._damage(text, message, row, first_column + col, self._hint(field)) from None

    def _with_points(self, cells: Any, strictly: bool) -> Any:
        """Numbers as programs write them: no grouping, and a decimal point."""
        import pyarrow.compute as pc

        mark = self.dialect.decimal
        if mark is None or self.source.author is not None:
            return cells
        plain = pc.replace_substring(
            pc.replace_substring_regex(cells, f"[{GROUP_MARKS[mark]}]", ""), ",", "."
        )
        # Among decimal commas, a point that groups no thousands must not pass for a decimal mark.
        others = (
            pc.replace_substring_regex(cells, r"([0-9])\.|\.([0-9])", "?")
            if strictly and mark == ","
            else cells
        )
        return pc.if_else(pc.match_substring_regex(cells, WRITTEN_WITH[mark]), plain, others)

    def _hint(self, field: str) -> str:
        if is_numeric(field) and not re.fullmatch(r"[-+0-9.]*" if self.dialect.decimal != "," else "", field):
            return 'say which decimal mark the file has: decimal="," or decimal="."'
        if re.search(r"[0-9][,;\t| ]+[-0-9]", field):
            return "if that is several fields, name their separator with `sep`"
        if self.source.is_frame:
            return "list it in `naStrings` if it means missing, or change the column's type in `schema`"
        return (
            "`naStrings` lists what means missing, header=TRUE and `skip` pass over lines at the top, "
            'and data_type="frame" reads text'
        )

    def _ragged(self, text: bytes, refusal: Exception) -> Damage:
        width = self.dialect.width
        for record in records(decode(text, self.source.encoding), self.dialect.sep):
            if len(record.fields) != width and record.fields not in ([], [""]):
                count = len(record.fields)
                return Damage(
                    f"this row has {count} field{'s' * (count != 1)}, and the first has {width}",
                    record.line,
                    min(count, width),
                    "`sep` names the separator, and `skip` passes over lines above the table",
                )
        return Damage(f"the rows from here on cannot be parsed: {refusal}", 0)

    def _damage(self, text: bytes, message: str, row: int, col: int, hint: str | None = None) -> Damage:
        found = records(decode(text, self.source.encoding), self.dialect.sep)
        rows = (record for record in found if self.keeps_blank_lines or record.fields not in ([], [""]))
        record = next(islice(rows, row, None), None)
        return Damage(message, record.line if record else 0, int(col), hint)


def _numbers(columns: list[Any], rows: int, null_value: float) -> Dense:
    """Columns of doubles as a matrix. Arrow's own conversions to NumPy would import pandas."""
    matrix = np.empty((rows, len(columns)), order="C" if len(columns) <= FEW_COLUMNS else "F")
    for column, cells in zip(matrix.T, columns):
        row = 0
        for chunk in cells.chunks:
            run = column[row : row + len(chunk)]
            validity, values = chunk.buffers()
            run[:] = np.frombuffer(values or b"", np.float64, len(chunk))
            if chunk.null_count:
                is_valid = np.unpackbits(np.frombuffer(validity, np.uint8), count=len(run), bitorder="little")
                run[is_valid == 0] = null_value
            row += len(chunk)
    return matrix


def _copied(cells: Any) -> Any:
    """Arrow 17's `if_else` misreads strings that are a slice of others."""
    return pa.concat_arrays(cells.chunks) if len(cells) else cells


def _without(cells: Any, words: tuple[str, ...], any_case: bool = False) -> Any:
    import pyarrow.compute as pc

    if not words:
        return cells
    listed = pc.is_in(pc.ascii_lower(cells) if any_case else cells, pa.array(words, pa.string()))
    return pc.if_else(listed, None, cells) if pc.any(listed).as_py() else cells
