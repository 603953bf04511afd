"""Parquet, through Arrow. A matrix is a table of double columns."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Any

import numpy as np

from matfuse.io import progress
from matfuse.io.description import Block, Description, Piece, Table
from matfuse.io.formats import Format, with_size
from matfuse.support import settings
from matfuse.support.errors import ArgumentError
from matfuse.support.output import Notice
from matfuse.values import Dense, Sparse, as_dense, require_memory
from matfuse.values.frame import Column, Frame, default_names

CELLS_PER_GROUP = 1 << 22
FEWEST_ROWS_PER_GROUP = 64
CELLS_AT_A_TIME, FEWEST_ROWS_AT_A_TIME = 1 << 20, 1 << 14
UNNAMED_INDEXES = ("__index_level_", "__null_dask_index__")  # how pandas and Dask store row labels
COLUMNS_AT_A_TIME = 4096  # Arrow takes 4 KB for each that it is reading
BYTES_PER_FOOTER_BYTE = 8  # once Arrow has parsed it
DISTINCT, IMPUTED = b"matfuse.distinct", b"matfuse.imputed"  # what a transform noted of a column
SNAPPY_BEST_RATIO = 22  # three bytes repeat at most 64


class Parquet(Format[Table]):
    extensions = (".parquet",)
    signature = rb"PAR1[\x00-\x1f]"
    holds_frames = True

    def describe(self, given: Description) -> Description:
        rows, size, names = 0, 0, None
        for path in given.files:
            with _opened(given, path) as file:
                groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
                rows += sum(group.num_rows for group in groups)
                size += sum(group.total_byte_size for group in groups)
                schema = file.schema_arrow
                if names is None:
                    given = _with_kind_and_labels(given, schema)
                found = [name for name in schema.names if not _is_label(given, name)]
            if names not in (None, found):
                raise given.error("its parts have different columns")
            names = found
            del file, groups, schema  # a wide file's are large
        assert names is not None
        if given.schema is not None and len(given.schema) != len(names):
            raise given.error(f"the file has {len(names)} columns, and its schema has {len(given.schema)}")
        memory = max(8 * rows * len(names), size if given.is_frame else 0)
        return replace(with_size(given, rows if names else None, len(names)), memory=memory)

    def pieces(self, source: Description, size: int) -> list[Piece]:
        """Runs of row groups."""
        pieces = []
        for path in source.files:
            with _opened(source, path) as file:
                edges, filled = [0], 0
                for at in range(file.num_row_groups):
                    if filled >= size:
                        edges, filled = [*edges, at], 0
                    group = file.metadata.row_group(at)
                    filled += max(group.total_byte_size, 8 * group.num_rows * group.num_columns)
            pieces += [Piece(path, *span) for span in zip(edges, [*edges[1:], None])]
        return pieces

    def read(self, source: Description, piece: Piece) -> Iterator[Block]:
        import pyarrow as pa

        name = source.name_of(piece.file)
        # Arrow has one pool for the whole process, so a smaller share of the cores cannot use it.
        use_threads = settings.current().threads >= pa.cpu_count()
        if source.cols == 0:
            yield Block(Frame([], source.rows or 0) if source.is_frame else np.empty((source.rows or 0, 0)))
            return
        with _opened(source, piece.file) as file:
            groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
            total = sum(group.total_byte_size for group in groups)
            if not groups:
                yield Block(_value(source, [file.schema_arrow.empty_table()]))
            try:
                for at in range(len(groups))[piece.start : piece.stop]:
                    cells = groups[at].num_rows * groups[at].num_columns
                    require_memory(max(8 * cells, groups[at].total_byte_size), f"a row group of {name}")
                    for tables in _tables(file, at, source.is_frame, use_threads):
                        yield Block(_value(source, tables), notice=_notice(source))
                    progress.report(name, total * at // len(groups), total)
            finally:
                progress.report(name, total, total)

    def least_bytes(self, target: Description) -> int:
        return 0 if target.is_frame else 8 * target.shape[0] * target.shape[1] // SNAPPY_BEST_RATIO

    def write(self, value: Table, file: IO[bytes], target: Description, first_row: int | None) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        rows, cols = value.shape
        step = max(CELLS_PER_GROUP // max(cols, 1), FEWEST_ROWS_PER_GROUP)

        def table(start: int, stop: int) -> Any:
            if isinstance(value, Frame):
                return value.row_range(start, stop).to_arrow()
            run = as_dense(value.row_range(start, stop) if isinstance(value, Sparse) else value[start:stop])
            return pa.table(list(np.ascontiguousarray(run.T)), default_names(cols))

        schema = table(0, 0).schema
        if isinstance(value, Frame):
            schema = pa.schema(map(_noted_field, schema, value.columns))
        with pq.ParquetWriter(
            file, schema, use_dictionary=target.is_frame, write_page_checksum=True
        ) as writer:
            for start in range(0, rows, step):
                writer.write_table(table(start, min(start + step, rows)), row_group_size=step)


def _noted_field(field: Any, column: Column) -> Any:
    notes = {DISTINCT: str(column.distinct)} if column.distinct >= 0 else {}
    return field.with_metadata(notes if column.imputed is None else notes | {IMPUTED: column.imputed})


def _noted_column(column: Column, field: Any) -> Column:
    notes = field.metadata or {}
    if re.fullmatch(rb"[0-9]{1,18}", notes.get(DISTINCT, b"")):
        column = column._replace(distinct=int(notes[DISTINCT]))
    return column._replace(imputed=notes[IMPUTED].decode()) if IMPUTED in notes else column


def _is_number(type: Any) -> bool:
    import pyarrow as pa

    return any(
        test(type)
        for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    )


def _with_kind_and_labels(given: Description, schema: Any) -> Description:
    """`layout` becomes the columns that are a data frame's named index, and so no part of a matrix.

    A frame keeps them, as does a matrix whose stated size counts them, or that has no other column.
    """
    try:
        index = (schema.pandas_metadata or {}).get("index_columns", ())
        named = {name for name in index if isinstance(name, str) and not name.startswith(UNNAMED_INDEXES)}
    except (ValueError, AttributeError, TypeError):
        named = set()
    given = replace(given, layout=sorted(named.intersection(schema.names)))
    cols = sum(not _is_label(given, name) for name in schema.names)
    has_text = not all(_is_number(field.type) or field.name.startswith(UNNAMED_INDEXES) for field in schema)
    if given.data_type is None and has_text:
        given = replace(given, data_type="frame")
    stated = given.cols or len(given.schema or ())
    return replace(given, layout=[]) if (stated != cols if stated else given.is_frame or not cols) else given


def _is_label(source: Description, name: str) -> bool:
    return name.startswith(UNNAMED_INDEXES) or name in source.layout


def _notice(source: Description) -> Notice | None:
    if not source.layout or "cols" in source.stated or source.is_frame:
        return None
    message = (
        f"{source.path}: the data frame's index ({', '.join(source.layout)}) is left out of the matrix. "
        f'cols={source.cols} does that without this warning, and data_type="frame" keeps it'
    )
    return Notice(message, "index")


def _runs(columns: int) -> Iterator[range]:
    return (range(columns)[left : left + COLUMNS_AT_A_TIME] for left in range(0, columns, COLUMNS_AT_A_TIME))


def _tables(file: Any, at: int, is_frame: bool, use_threads: bool) -> Iterator[Iterable[Any]]:
    """For each run of a row group's rows, tables that lie side by side. A tall matrix has several runs."""
    import pyarrow as pa

    group = file.metadata.row_group(at)
    runs, rows = _runs(group.num_columns), max(CELLS_AT_A_TIME // group.num_columns, FEWEST_ROWS_AT_A_TIME)
    if is_frame or group.num_rows <= rows or group.num_columns > COLUMNS_AT_A_TIME:
        yield (file.read_row_group(at, run, use_threads) for run in runs)
        return
    for batch in file.iter_batches(rows, [at], use_threads=use_threads):
        yield [pa.Table.from_batches([batch])]


def _value(source: Description, tables: Iterable[Any]) -> Frame | Dense:
    """From tables that lie side by side."""
    from matfuse.values.frame_cells import convert

    def without_labels(table: Any) -> Any:
        table.validate(full=True)
        return table.select([at for at, name in enumerate(table.column_names) if not _is_label(source, name)])

    tables = map(without_labels, tables)
    if not source.is_frame:
        runs = list(map(_numbers, tables))
        return (runs[0] if len(runs) == 1 else np.concatenate(runs)).T
    columns = [
        _noted_column(column, field)
        for table in tables
        for column, field in zip(Frame.from_arrow(table).columns, table.schema)
    ]
    if source.schema:
        columns = [
            old._replace(type=type, cells=convert(old, type).cells)
            for old, type in zip(columns, source.schema)
        ]
    return Frame(columns)


def _numbers(table: Any) -> Dense:
    """A row for each column."""
    import pyarrow as pa

    from matfuse.values.frame_cells import as_doubles

    shape, types = table.shape[::-1], set(table.schema.types)
    # Many short columns of one type are converted as one.
    if shape[0] > shape[1] and len(types) == 1 and _is_number(type := types.pop()):
        cells = pa.chunked_array([chunk for column in table.columns for chunk in column.chunks], type)
        table = pa.table([cells], table.column_names[:1])
    return np.array([as_doubles(column) for column in Frame.from_arrow(table).columns]).reshape(shape)


@contextmanager
def _opened(source: Description, path: str) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        # Arrow's threads need the interpreter to let go of a Python file's bytes, and can hang its exit.
        with pa.OSFile(os.fsencode(path)) as stream:
            size = stream.size()
            stream.seek(max(size - 8, 0))
            footer = min(int.from_bytes(stream.read(4), "little"), size)
            require_memory(BYTES_PER_FOOTER_BYTE * footer, f"the list of the columns of {source.path}")
            # Arrow's own limits are for a million entries, but each takes a byte of the footer at least.
            limit = min(max(footer, 1_000_000), 2**31 - 1)
            file = pq.ParquetReader()
            file.open(
                stream,
                pre_buffer=False,
                page_checksum_verification=True,
                thrift_container_size_limit=limit,
                thrift_string_size_limit=limit,
            )
            yield file
    except ArgumentError as unfit:
        raise source.error(unfit.message) from None
    except (pa.ArrowException, OSError, UnicodeDecodeError) as fault:
        raise source.error(f"cannot read it as Parquet: {str(fault).strip()}") from None


FORMAT = Parquet()
