"""A table of very many columns, for each of which Arrow would take 4 KB, is parsed as one long column."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

# A separator becomes a line end, and a line end a line with a control character. Quotes hide both alike.
MARKS = {"\n": "\x1e", "\r": "\x1d"}
UNUSED_SEPARATOR = "\x1c"


def fields_by_column(text: bytes, sep: str, width: int) -> Any:
    """The first column's strings, then the second's, and so on. Raises `ArrowInvalid` if it is ragged."""
    fields = _one_column(text, sep)
    is_mark = pc.or_(*[pc.equal(fields, mark) for mark in MARKS.values()]).fill_null(False)
    ends = np.flatnonzero(is_mark.to_numpy(zero_copy_only=False))
    counts = np.diff(ends, prepend=-1) - 1
    for end, count in zip(ends[counts != width], counts[counts != width]):
        if count > 1 or (fields[end - 1].as_py() or "").strip():
            raise pa.ArrowInvalid(f"expected {width} fields, not {count}")
    fields = fields.take((ends[counts == width] + np.arange(-width, 0)[:, None]).ravel())
    if b'"' in text:
        for mark in MARKS.values():
            fields = pc.replace_substring(fields, f"\n{mark}\n", mark)
        for stand_in, original in [("\n", sep), *[(mark, end) for end, mark in MARKS.items()]]:
            fields = pc.replace_substring(fields, stand_in, original)
    return fields


def _one_column(text: bytes, sep: str) -> Any:
    for end, mark in MARKS.items():
        text = text.replace(end.encode(), f"\n{mark}\n".encode())
    text = text.replace(sep.encode(), b"\n") + b"\n\x1e\n"
    table = pa.csv.read_csv(
        pa.BufferReader(text),
        pa.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=["field"]),
        pa.csv.ParseOptions(
            delimiter=UNUSED_SEPARATOR, newlines_in_values=b'"' in text, ignore_empty_lines=False
        ),
        pa.csv.ConvertOptions(
            column_types={"field": pa.string()}, null_values=[""], strings_can_be_null=True
        ),
    )
    return table.column(0)
