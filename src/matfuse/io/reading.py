"""Reading a value: finding out what a path holds, and putting its pieces together."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from matfuse.io import assembly, lists, metadata, scalar, storage
from matfuse.io.description import Block, Cells, Description, Piece, Table
from matfuse.io.formats import Format, format_by_extension, format_by_signature, format_named
from matfuse.io.lines import TextFile
from matfuse.support import output
from matfuse.support.errors import FileError
from matfuse.support.paths import require_local
from matfuse.values import Scalar
from matfuse.values.lists import DmlList

T = TypeVar("T")

MOST_TRIES = 20
SIGNATURE_BYTES = 256
CELL_LINE = re.compile(rb"[ \t]*[0-9]+[ \t]+[0-9]+[ \t]+\S.*")
JSON_LINE = re.compile(rb'\s*\{\s*("([^"\\]|\\.)*"\s*:.*)?\}\s*')
LIBSVM_LINE = re.compile(rb"\s*[-+.\w]+([ \t,]+([0-9]+|qid):[-+.\w]+)*[ \t,]*(#.*)?")


def read(path: str, parameters: Mapping[str, Any] = {}) -> Table | Scalar | DmlList:
    """The value in a file or a folder of parts. The parameters are those of DML's `read`."""
    if not storage.is_stream(path):
        return unchanged_during(path, lambda: read_described(described(path, parameters)))
    import shutil
    import tempfile

    with _explained(path), tempfile.NamedTemporaryFile() as copy, open(path, "rb") as stream:
        shutil.copyfileobj(stream, copy)
        copy.flush()
        return read_described(_completed(_located(path, parameters, copy.name)))


def describe(path: str, parameters: Mapping[str, Any] = {}) -> Description:
    """What the path holds, from its .mtd and its first lines. `rows` may be unknown unless it `is_placed`."""
    return unchanged_during(path, lambda: described(path, parameters))


def memory_for(path: str, parameters: Mapping[str, Any], room: float) -> float:
    """The estimated bytes that `read` takes. A file that is sure to take less than `room` is not parsed."""
    if storage.is_stream(path):
        return 0  # only this process can read it, and only once

    def estimate() -> float:
        if os.path.isfile(path):
            with open(path, "rb") as file:
                signed = format_by_signature(file.read(SIGNATURE_BYTES))
            growth = format_named(signed).most_growth if signed else Format.most_growth
            if (at_most := growth * os.path.getsize(path)) < room:
                return at_most
        given = _located(path, parameters, path)
        if given.data_type in ("scalar", "list"):
            return 2 * given.memory
        given = _with_format(given)
        return 2 * format_named(given.format).memory(given)

    return unchanged_during(path, estimate)


def unchanged_during(path: str, attempt: Callable[[], T]) -> T:
    """What `attempt` finds in the files at `path`, from a try during which no write replaced them."""
    for tries in range(MOST_TRIES):
        with _explained(path), storage.watching(path, bars_writes=tries > 0) as is_replaced:
            try:
                found = attempt()
            except Exception:
                if not is_replaced():
                    raise
            else:
                if not is_replaced():
                    return found
    raise FileError(f"{path} was replaced during each of {MOST_TRIES} tries to read it")


def described(path: str, parameters: Mapping[str, Any]) -> Description:
    """`describe`, for a caller that is inside `unchanged_during` already."""
    with _explained(path):
        return _completed(_located(path, parameters, path))


def read_described(source: Description) -> Table | Scalar | DmlList:
    with _explained(source.path):
        if source.data_type == "scalar":
            return scalar.read(source)
        if source.data_type == "list":
            return lists.read(source, read_described)
        format = format_named(source.format)
        parts = (part for piece in format.whole(source) for part in format.read(source, piece))
        value, nonzeros, entries = assembly.assemble(source, _with_notices_shown(parts))
        check_totals(source, value.shape[0], nonzeros, entries)
        return value


def _with_notices_shown(parts: Iterable[Block | Cells]) -> Iterator[Block | Cells]:
    notice = None
    for part in parts:
        notice = notice or getattr(part, "notice", None)
        yield part
    if notice:
        output.write(notice)


def pieces(source: Description, size: int) -> list[Piece]:
    """Pieces of about `size` bytes of the files. A compressed file is one piece."""
    with _explained(source.path):
        return format_named(source.format).pieces(source, max(size, 1))


def read_piece(source: Description, piece: Piece) -> list[Block | Cells]:
    """A piece's cells: one block that lies below the previous piece's, one `Cells`, or placed blocks."""
    with _explained(source.path):
        return assembly.gather(source, format_named(source.format).read(source, piece))


def check_totals(source: Description, rows: int, nonzeros: int | None, entries: int | None = None) -> None:
    """Raise unless all the pieces together are what was promised. `entries` sums `Cells.entries`."""
    if entries is not None:
        format_named(source.format).check_entries(source, entries)
    hint = "is the file cut short, or was it changed after its size was recorded?"
    if source.rows is not None and rows != source.rows:
        raise source.error(f"the file has {rows} rows, but {source.size_from} says {source.rows}", hint)
    changes_cells = source.default != 0 or source.na_strings
    if None not in (source.nnz, nonzeros) and nonzeros != source.nnz and not changes_cells:
        raise source.error(
            f"the file has {nonzeros} non-zeros, but {source.size_from} says {source.nnz}", hint
        )


def _located(path: str, parameters: Mapping[str, Any], place: str) -> Description:
    """What the call and the .mtd say of the data at `place`, with its files or a list's elements."""
    data, recorded = storage.locate(place)
    given = metadata.combine(path, parameters, recorded)
    if lists.is_list(given, data):
        return lists.describe(given, data, parameters, lambda *element: _completed(_located(*element)))
    return replace(given, files=storage.files_in(data, path))


def _completed(given: Description) -> Description:
    if given.data_type in ("scalar", "list"):
        return given
    given = _with_format(given)
    source = format_named(given.format).describe(given)
    return replace(source, data_type=source.data_type or "matrix")


def _with_format(given: Description) -> Description:
    if given.data_type is None and given.schema is not None:
        given = replace(given, data_type="frame")
    given = replace(given, format=_format_of(given))
    if given.is_frame and not format_named(given.format).holds_frames:
        raise given.error(f'format "{given.format}" holds matrices, not frames', "as.frame() converts one")
    return given


def _format_of(given: Description) -> str:
    text = TextFile(given, next((file for file in given.files if os.path.getsize(file)), given.files[0]))
    signed = format_by_signature(text.start) or (text.encoding and format_by_signature(text.sample()))
    if given.format is not None:
        opened = (given.format, *format_named(given.format).also_opens)
        if signed and signed not in opened:
            raise given.error(f'the file is in format "{signed}", not "{given.format}"')
        return signed or given.format
    named = format_by_extension(given.path) or format_by_extension(text.file)
    if signed or (named and named != "csv"):
        return signed or named or ""
    lines = [line for line in text.sample().splitlines()[:1000] if line.strip() and line[:1] != b"#"]
    has_csv_options = (given.header, given.sep, given.decimal, given.skip) != (None,) * 4
    if lines and not (named or has_csv_options) and JSON_LINE.fullmatch(lines[0]):
        if len(lines) == len(given.files) == 1:
            raise given.error(
                "this may be a JSON document, or one row of JSON lines", 'say format="jsonl" for a row'
            )
        return "jsonl"
    if not has_csv_options and all(map(CELL_LINE.fullmatch, lines)):
        if given.rows is not None and given.cols is not None and (lines or not named):
            return "text"
        if lines and not named and all(len(line.split()) == 3 for line in lines):
            raise given.error(
                "the lines may be `row column value` cells, or a table of three columns",
                'say format="text" for cells, or format="csv" for a table',
            )
    is_libsvm = any(b":" in line for line in lines) and all(map(LIBSVM_LINE.fullmatch, lines))
    return "libsvm" if is_libsvm and not named and not given.is_frame else "csv"


@contextmanager
def _explained(path: str) -> Iterator[None]:
    require_local(path)
    if not path:
        raise FileError(f"{path!r} is not a file name")
    try:
        yield
    except OSError as fault:
        raise FileError(f"cannot read {path}: {fault.strerror or fault}") from None
