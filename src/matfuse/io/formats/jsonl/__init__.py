"""JSON lines: an object on each line is a row, and each of its keys a column."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np

from matfuse.io.description import AUTHOR, Block, Damage, Description, Piece, Table
from matfuse.io.formats import Format, with_size
from matfuse.io.formats.jsonl.records import (
    Kinds,
    Layout,
    arrow_columns,
    kinds_in,
    layout_for,
    line_of_row,
    python_columns,
)
from matfuse.io.lines import TextFile, decode
from matfuse.values import as_dense
from matfuse.values.frame import Column, Frame, default_names


class JsonLines(Format[Table]):
    extensions = (".jsonl", ".ndjson")
    holds_frames = True
    is_text = True

    def describe(self, given: Description) -> Description:
        """Any line may bring a new key or a wider type, so this takes a pass over the file."""
        layout, rows = _as_we_wrote_it(given) or _surveyed(given)
        if not rows and given.cols is None and given.schema is None:
            raise given.error("the file is empty")
        if not rows:
            layout = {(name,): "FP64" for name in default_names(given.cols or len(given.schema or ()))}
        if given.schema is not None and len(given.schema) != len(layout):
            raise given.error(f"the file has {len(layout)} columns, and its schema has {len(given.schema)}")
        if given.data_type is None and "STRING" in layout.values():
            given = replace(given, data_type="frame")
        memory = 8.0 * rows * len(layout) + given.is_frame * _text_size(given) / 2
        return replace(with_size(given, rows, len(layout)), layout=layout, memory=memory)

    def memory(self, given: Description) -> float:
        """From the first lines alone."""
        sample = TextFile(given, given.files[0]).sample()
        try:
            kinds, rows = kinds_in(sample, given.encoding)
        except Damage:
            return self.describe(given).memory
        return _text_size(given) * max(8 * rows * len(kinds) / max(len(sample), 1), 0.5)

    def pieces(self, source: Description, size: int) -> list[Piece]:
        return [piece for file in source.files for piece in TextFile(source, file).pieces(0, size)]

    def read(self, source: Description, piece: Piece) -> Iterator[Block]:
        return TextFile(source, piece.file).parsed(piece, lambda text, _: Block(_value(source, text)))

    def least_bytes(self, target: Description) -> int:
        return len('"":0,') * target.shape[0] * target.shape[1]

    def write(self, value: Table, file: IO[bytes], target: Description, first_row: int | None) -> None:
        from matfuse.io.formats.jsonl.printing import frame_lines, matrix_lines
        from matfuse.io.printing import write_rows

        if isinstance(value, Frame) and any(column.is_fitted for column in value.columns):
            raise target.error("JSON lines cannot hold what a transform has fitted", 'format="csv" can')
        names = value.names if isinstance(value, Frame) else default_names(value.shape[1])
        for name in (name for name, count in Counter(names).items() if count > 1):
            raise target.error(f"two columns are named `{name}`, and the keys of a line must differ")
        keys = [f"{json.dumps(name, ensure_ascii=False)}:" for name in names]

        def lines(rows: Any, _: int) -> Any:
            return frame_lines(rows, keys) if isinstance(rows, Frame) else matrix_lines(as_dense(rows), keys)

        if keys:
            write_rows(file, value, lines, every_cell=True)
        else:
            file.write(b"{}\n" * value.shape[0])


def _text_size(source: Description) -> float:
    return sum(TextFile(source, file).text_size() for file in source.files)


def _as_we_wrote_it(given: Description) -> tuple[Layout, int] | None:
    """Our own files have every key in the first line, and the types in the .mtd."""
    if given.author != AUTHOR or not given.rows or given.rows * len("{}") > _text_size(given):
        return None
    file = TextFile(given, given.files[0])
    try:
        keys, _ = kinds_in(file.sample().partition(b"\n")[0], given.encoding)
    except Damage as damage:
        raise damage.placed(file.name) from None
    types = given.schema or ["FP64"] * len(keys)
    return (dict(zip(keys, types)), given.rows) if len(keys) == len(types) == given.cols else None


def _surveyed(given: Description) -> tuple[Layout, int]:
    """Python looks only at the first lines, and at stretches that do not fit the columns found before."""
    known: Kinds = {}
    layout: Layout = {}
    rows = 0

    def survey(text: bytes, _: bool) -> tuple[Kinds, int]:
        parsed = arrow_columns(text, layout)
        return kinds_in(text, given.encoding) if parsed is None else ({}, parsed[1])

    def note(found: Kinds) -> Layout:
        for key, kinds in found.items():
            known.setdefault(key, set()).update(kinds)
        return layout_for(known, is_final=False)

    for path in given.files:
        file = TextFile(given, path)
        try:
            layout = note(kinds_in(file.sample(), given.encoding)[0])
        except Damage as damage:
            raise damage.placed(file.name) from None
        for found, count in file.parsed(Piece(path), survey):
            layout, rows = note(found) if found else layout, rows + count
    return layout_for(known, is_final=True), rows


def _value(source: Description, text: bytes) -> Table:
    from matfuse.values.frame_cells import UnfitCell, as_doubles, as_text, parse

    layout: Layout = source.layout
    found, rows = arrow_columns(text, layout) or python_columns(text, source.encoding, layout)
    wanted = source.schema or (layout.values() if source.is_frame else ["FP64"] * len(layout))
    columns = []
    for (key, type), wanted_type, cells in zip(layout.items(), wanted, found):
        column = Column.of("/".join(key), "STRING" if cells.type == "string" else type, cells)
        try:
            if column.type == "STRING" and type != "STRING":
                column = Column.of(column.name, type, parse(cells, type))
            if type != wanted_type and (source.is_frame or type == "STRING"):
                column = Column.of(column.name, wanted_type, parse(as_text(column), wanted_type))
        except UnfitCell as unfit:
            line = line_of_row(decode(text, source.encoding), unfit.row)
            hint = None if source.is_frame else 'data_type="frame" reads text'
            raise Damage(f"under `{column.name}`, {unfit}", line, hint=hint) from None
        columns.append(column)
    if source.is_frame:
        return Frame(columns, rows)
    return np.array([as_doubles(column) for column in columns]).reshape(len(columns), rows).T


FORMAT = JsonLines()
