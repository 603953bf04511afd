"""Lines of JSON as columns. Arrow parses those that fit a known layout, and Python's `json` any others."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from matfuse.io.description import Damage
from matfuse.io.lines import decode
from matfuse.values import require_memory
from matfuse.values.frame import ARROW_TYPES
from matfuse.values.spellings import quoted

Key = tuple[str, ...]  # from the outermost object inwards
Kinds = dict[Key, set[str]]  # the narrowest column type of each value under a key, or one of the next three
Layout = dict[Key, str]  # each column's type

NULL, LONG, NOT_FINITE = "null", "an integer of over 64 bits", "NaN or an infinity, as a string"
NOT_FINITE_TEXTS = ("NaN", "Infinity", "-Infinity")
LINE_END = re.compile(r"\r\n?|\n")
ONE_OBJECT_A_LINE = "each line must hold one whole object; pandas writes that with lines=True"


def kinds_in(text: bytes, encoding: str | None) -> tuple[Kinds, int]:
    """What is under each key, in the order that they first appear, and the count of rows."""
    kinds: Kinds = {}
    rows = 0
    for rows, (_, row) in enumerate(_rows(text, encoding), 1):  # noqa: B007
        for key, value in row.items():
            kinds.setdefault(key, set()).add(_kind(value))
    return kinds, rows


def layout_for(kinds: Kinds, is_final: bool) -> Layout:
    """Until it `is_final`, a type is NULL if Arrow would otherwise pass over a value that changes it."""

    def type_for(found: set[str]) -> str:
        is_open = not found or (LONG in found and not found & {"FP64", "STRING"})
        return NULL if is_open and not is_final else _widest(found)

    objects = {key[:depth] for key in kinds for depth in range(1, len(key))}
    return {
        key: type_for(found - {NULL}) for key, found in kinds.items() if found != {NULL} or key not in objects
    }


def arrow_columns(text: bytes, layout: Layout) -> tuple[list[Any], int] | None:
    """The columns and the count of rows, if each line is plainly one object that fits the layout."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.json

    text = text.strip(b" \t\r\n")
    if not layout or not text.startswith(b"{"):
        return None
    characters = np.frombuffer(text, np.uint8)
    ends_a_line = characters[:-1] == ord("\n")
    _require_room(int(np.count_nonzero(ends_a_line)), layout)
    try:
        table = pa.json.read_json(
            pa.BufferReader(text),
            pa.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            pa.json.ParseOptions(pa.schema(_fields(layout)), unexpected_field_behavior="error"),
        )
        table.validate(full=True)
        columns = [
            table[key[0]] if len(key) == 1 else pc.struct_field(table[key[0]], key[1:]) for key in layout
        ]
    except (pa.ArrowException, UnicodeError, KeyError):
        return None
    is_one_a_line = table.num_rows == 1 + np.count_nonzero(ends_a_line & (characters[1:] == ord("{")))
    return (columns, table.num_rows) if is_one_a_line else None


def python_columns(text: bytes, encoding: str | None, layout: Layout) -> tuple[list[Any], int]:
    """The columns as text, and the count of rows."""
    import pyarrow as pa

    rows = []
    for line, row in _rows(text, encoding):
        for key in (key for key in row.keys() - layout.keys() if row[key] is not None):
            hint = "was the file changed after its .mtd was written?"
            raise Damage(f"the first line has no key `{'/'.join(key)}`", line, hint=hint)
        rows.append(row)
    _require_room(len(rows), layout)
    return [pa.array([_text(row.get(key)) for row in rows], pa.string()) for key in layout], len(rows)


def line_of_row(text: str, row: int) -> int:
    return [number for number, line in enumerate(LINE_END.split(text)) if line.strip()][row]


def _require_room(rows: int, layout: Layout) -> None:
    """Short lines may make a large table, if each has other keys."""
    require_memory(8 * rows * len(layout), f"a table of {len(layout)} columns")


def _rows(text: bytes, encoding: str | None) -> Iterator[tuple[int, dict[Key, Any]]]:
    """Each row's line, and its values."""
    parse = json.JSONDecoder(object_pairs_hook=_distinct).decode
    for number, line in enumerate(LINE_END.split(decode(text, encoding))):
        if not (line := line.strip().removeprefix("\ufeff")):  # files that were joined keep their marks
            continue
        try:
            if not isinstance(record := parse(line), dict):
                raise Damage(f"expected an object, not {quoted(line)}", hint=ONE_OBJECT_A_LINE)
            if "\\ud" in line or "\\uD" in line:
                json.dumps(record, ensure_ascii=False).encode()
            row = dict(_flattened(record, ()))
        except json.JSONDecodeError as fault:
            message = f"this is not JSON at character {fault.pos + 1}: {fault.msg.removesuffix(' at')}"
            raise Damage(message, number, hint=ONE_OBJECT_A_LINE) from None
        except UnicodeEncodeError:
            raise Damage("a string holds half of a surrogate pair", number) from None
        except (ValueError, RecursionError):
            raise Damage("a number is too long, or objects are nested too deeply", number) from None
        except Damage as damage:
            damage.line = number
            raise
        yield number, row


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        repeated = next(key for (key, _), first in zip(pairs, [*found, None]) if key != first)
        raise Damage(f"the key `{repeated}` is there twice")
    return found


def _flattened(record: dict[str, Any], outer: Key) -> Iterator[tuple[Key, Any]]:
    for name, value in record.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, (*outer, name))
        else:
            yield (*outer, name), None if isinstance(value, dict) else value


def _kind(value: Any) -> str:
    match value:
        case None:
            return NULL
        case bool():
            return "BOOLEAN"
        case int():
            return "INT64" if -(2**63) <= value < 2**63 else LONG
        case float():
            return "FP64"
    return NOT_FINITE if value in NOT_FINITE_TEXTS else "STRING"


def _widest(kinds: set[str]) -> str:
    """Long integers among integers stay text, which keeps their digits."""
    if kinds in ({"BOOLEAN"}, {"INT64"}):
        return next(iter(kinds))
    is_numbers = kinds <= {"INT64", "FP64", LONG, NOT_FINITE} and ("FP64" in kinds or LONG not in kinds)
    return "FP64" if is_numbers else "STRING"


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if type(value) is int or (type(value) is float and value - value == 0):
        return repr(value)
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _fields(layout: Layout) -> list[Any]:
    """Arrow's, for the outermost object. There are none for a key with both objects and other values."""
    import pyarrow as pa

    members: dict[str, Layout] = {}
    for key, type in layout.items():
        members.setdefault(key[0], {})[key[1:]] = type
    return [
        pa.field(name, ARROW_TYPES.get(inner[()], NULL) if () in inner else pa.struct(_fields(inner)))
        for name, inner in members.items()
        if () not in inner or len(inner) == 1
    ]
