"""A block of a frame in SystemDS's binary format."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matfuse.io.description import Damage
from matfuse.io.formats.binary.codes import read_codes, require_within
from matfuse.io.formats.binary.sequence_file import Cursor
from matfuse.support.errors import ArgumentError
from matfuse.values import require_memory
from matfuse.values.frame import Column, Frame, default_names
from matfuse.values.frame_cells import convert, whole

CODES = {"FP32": 3, "FP64": 4, "INT32": 5, "INT64": 6, "BOOLEAN": 7, "STRING": 8, "CHARACTER": 12}
TYPES = {9: "STRING", 10: "STRING", 11: "STRING"} | {code: type for type, code in CODES.items()}
STRINGS, BIT_SET, CHARACTERS, RAGGED, OPTIONAL, CODED, HASHES_64, HASHES_32 = 0, 2, 7, 8, 9, 10, 11, 12
# The kinds of array that are a number for each row.
PLAIN = {
    1: ("BOOLEAN", "u1"),
    3: ("INT32", ">i4"),
    4: ("INT64", ">i8"),
    5: ("FP32", ">f4"),
    6: ("FP64", ">f8"),
}
KINDS = {type: kind for kind, (type, _) in PLAIN.items()}
LONGEST_STRING = 0xFFFF


def decode(cursor: Cursor, rows: int, cols: int, dictionary_of: Callable[[int], Cursor]) -> Frame:
    """The block after its size. A column may have its dictionary elsewhere, under its number."""
    (is_plain,) = cursor.unpack("b")
    if cols > cursor.left:
        raise Damage(f"a block of {cursor.left} bytes cannot hold {cols} columns")
    require_memory(8 * rows * cols, f"a {rows} x {cols} block of a frame")
    columns = []
    for at, name in enumerate(default_names(cols)):
        (code,), distinct, imputed = cursor.unpack("b"), -1, None
        if abs(code) not in TYPES:
            raise Damage(f"there is no column type {code}")
        if not is_plain:
            name, (distinct,), imputed = _string(cursor) or name, cursor.unpack("q"), _string(cursor) or None
        if code < 0 or not rows:
            stored = "STRING", pa.nulls(rows, pa.string())
        elif cursor.buffer[cursor.at : cursor.at + 1] == bytes([CODED]):
            stored = _coded_array(cursor, rows, partial(dictionary_of, at))
        else:
            stored = _array(cursor, rows)
        try:
            column = convert(Column.of(name, *stored), TYPES[abs(code)])
        except ArgumentError as unfit:
            raise Damage(unfit.message) from None
        columns.append(column._replace(distinct=max(distinct, -1), imputed=imputed))
    return Frame(columns, rows)


def encode(block: Frame, is_first: bool) -> list[Any]:
    """Only the first block holds the names and what a transform noted."""
    is_plain = not is_first or (
        block.names == default_names(block.shape[1]) and not any(column.is_fitted for column in block.columns)
    )
    parts: list[Any] = [struct.pack(">iib", *block.shape, is_plain)]
    for column in block.columns:
        parts.append(struct.pack("b", CODES[column.type]))
        if not is_plain:
            parts += [_utf(column.name), struct.pack(">q", column.distinct), _utf(column.imputed or "")]
        parts += _encoded_array(column) if block.shape[0] else []
    return parts


def _coded_array(cursor: Cursor, rows: int, kept_apart: Callable[[], Cursor]) -> tuple[str, Any]:
    """A code for each row, and then the dictionary, unless that is kept apart."""
    cursor.take(1)
    codes, choices = read_codes(cursor, rows)
    if not cursor.unpack("b")[0]:
        (choices,) = (cursor := kept_apart()).unpack("i")
    require_within(codes, choices)
    require_memory(8 * choices, f"a dictionary of {choices} values")
    type, values = _array(cursor, choices)
    return type, values.take(codes.astype(np.int64))


def _array(cursor: Cursor, rows: int, depth: int = 0) -> tuple[str, Any]:
    (kind,) = cursor.unpack("b")
    if kind in PLAIN:
        type, stored = PLAIN[kind]
        numbers = cursor.array(stored, rows)
        return type, pa.array(numbers.astype(bool if type == "BOOLEAN" else numbers.dtype.newbyteorder("=")))
    if kind == STRINGS:
        cursor.unpack("q")
        return "STRING", _strings(cursor, rows)
    if kind == BIT_SET:
        cursor.unpack("i")
        return "BOOLEAN", pa.array(cursor.bits(rows).astype(bool))
    if kind == CHARACTERS:
        units = cursor.array(">u2", rows).tolist()
        return "CHARACTER", pa.array(
            [chr(u) if u and not 0xD800 <= u < 0xE000 else None for u in units], pa.string()
        )
    if kind in (HASHES_64, HASHES_32):
        hashes = cursor.array(">u8" if kind == HASHES_64 else ">u4", rows).tolist()
        return "STRING", pa.array([f"{hash:x}" for hash in hashes], pa.string())
    if kind == OPTIONAL and depth < 2:
        (type, cells), (mask_type, is_present) = _array(cursor, rows, depth + 1), _array(cursor, rows, 2)
        if mask_type == "BOOLEAN":
            return type, pc.if_else(is_present, cells, None)
    if kind == RAGGED and depth < 2:
        _, count = cursor.unpack("ii")
        if 0 <= count <= rows:
            type, cells = _array(cursor, count, depth + 1)
            return type, pa.concat_arrays([cells, pa.nulls(rows - count, cells.type)])
    raise Damage(f"columns of kind {kind} are damaged, or not supported")


def _encoded_array(column: Column) -> list[Any]:
    cells = whole(column.cells)
    if column.type == "STRING":
        return [struct.pack(">bq", STRINGS, 0), _encoded_strings(cells.fill_null(""))]
    if column.type == "CHARACTER":
        units = "".join(text or "\0" for text in cells.to_pylist()).encode("utf-16-be")
        if len(units) != 2 * len(cells):
            raise Damage(f"column `{column.name}` has a character of more than 16 bits")
        values = [bytes([CHARACTERS]), units]
    else:
        kind = KINDS[column.type]
        filled = cells.fill_null(False if column.type == "BOOLEAN" else 0)
        values = [bytes([kind]), filled.to_numpy(zero_copy_only=False).astype(PLAIN[kind][1])]
    if not cells.null_count:
        return values
    is_present = cells.is_valid().to_numpy(zero_copy_only=False)
    return [bytes([OPTIONAL]), *values, bytes([KINDS["BOOLEAN"]]), is_present.astype(np.uint8)]


def _strings(cursor: Cursor, rows: int) -> Any:
    """Each is a length of two bytes and then its text. An empty one is null."""
    buffer, at, starts = cursor.buffer[cursor.at :], 0, [0]
    try:
        for _ in range(rows):
            starts.append(at := at + 2 + (buffer[at] << 8 | buffer[at + 1]))
    except IndexError:
        raise Damage("a column of strings is cut short") from None
    stored, places = cursor.array(np.uint8, at), np.array(starts)
    text = np.delete(stored, np.append(places[:-1], places[:-1] + 1))
    offsets = (places - 2 * np.arange(rows + 1)).astype(np.int32)
    try:
        cells = pa.Array.from_buffers(pa.binary(), rows, [None, pa.py_buffer(offsets), pa.py_buffer(text)])
        cells = cells.cast(pa.string())
    except pa.ArrowInvalid:  # Java's variant of UTF-8 differs here
        again = Cursor(stored.data)
        cells = pa.array([_string(again) for _ in range(rows)], pa.string())
    return cells if np.diff(offsets).all() else pc.if_else(np.diff(offsets) > 0, cells, None)


def _encoded_strings(cells: Any) -> Any:
    _, offsets, text = cells.buffers()
    starts = np.frombuffer(offsets, np.int32)[cells.offset :][: len(cells) + 1]
    stored, lengths = np.frombuffer(text or b"", np.uint8)[starts[0] : starts[-1]], np.diff(starts)
    if lengths.max() > LONGEST_STRING or stored.min(initial=1) == 0 or stored.max(initial=0) >= 0xF0:
        return b"".join(map(_utf, cells.to_pylist()))
    return np.insert(stored, np.repeat(starts[:-1] - starts[0], 2), lengths.astype(">u2").view(np.uint8))


def _string(cursor: Cursor) -> str:
    """Java's variant of UTF-8: NUL takes two bytes, and each half of a surrogate pair three."""
    raw = bytes(cursor.take(int.from_bytes(cursor.take(2))))
    if raw.isascii():
        return raw.decode()
    try:
        halves = raw.replace(b"\xc0\x80", b"\0").decode(errors="surrogatepass")
    except UnicodeDecodeError:
        raise Damage("a string is not UTF-8") from None
    return halves.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _utf(text: str) -> bytes:
    if not text.isascii():
        text = re.sub("[\U00010000-\U0010ffff]", _surrogate_pair, text)
    raw = text.encode(errors="surrogatepass").replace(b"\0", b"\xc0\x80")
    if len(raw) > LONGEST_STRING:
        raise Damage(f'the binary format cannot hold a cell of over {LONGEST_STRING} bytes; "csv" can')
    return len(raw).to_bytes(2) + raw


def _surrogate_pair(match: re.Match[str]) -> str:
    return "".join(map(chr, struct.unpack(">HH", match[0].encode("utf-16-be"))))
