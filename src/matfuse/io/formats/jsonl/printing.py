"""Rows as lines of JSON, which has no NaN or infinity. As in SystemDS's files, those are strings."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matfuse.io.printing import joined_runs
from matfuse.values import Dense
from matfuse.values.frame import Column, Frame
from matfuse.values.frame_cells import FLOATS, TEXTS, as_text, format_doubles, whole


def matrix_lines(rows: Dense, keys: list[str]) -> Any:
    """A matrix has no other way to say that a cell is missing, so its NaN is null."""
    cells = np.ascontiguousarray(rows).reshape(-1)
    values = format_doubles(cells)
    if not (is_finite := np.isfinite(cells)).all():
        values = pc.if_else(
            np.isnan(cells), "null", pc.if_else(is_finite, values, _between('"', values, '"'))
        )
    members = pc.binary_join_element_wise(pa.array(keys).take(np.arange(len(cells)) % len(keys)), values, "")
    return _between("{", joined_runs(members, np.arange(0, len(cells) + 1, len(keys)), ","), "}")


def frame_lines(rows: Frame, keys: list[str]) -> Any:
    members = [
        _between(key, _values(column).fill_null("null"), "") for key, column in zip(keys, rows.columns)
    ]
    return _between("{", pc.binary_join_element_wise(*members, ","), "}")


def _values(column: Column) -> Any:
    text = whole(as_text(column))
    if column.type in FLOATS:
        return pc.if_else(pc.is_finite(whole(column.cells)), text, _between('"', text, '"'))
    if column.type not in TEXTS:
        return text
    needs_escapes = pc.match_substring_regex(text, r'["\\\x00-\x1f]').fill_null(False)
    escaped = [json.dumps(cell, ensure_ascii=False) for cell in text.filter(needs_escapes).to_pylist()]
    return pc.replace_with_mask(_between('"', text, '"'), needs_escapes, pa.array(escaped, pa.string()))


def _between(before: str, texts: Any, after: str) -> Any:
    return pc.binary_join_element_wise(before, texts, after, "")
