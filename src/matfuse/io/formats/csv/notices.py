"""Fields that other programs write for a missing value, and that SystemDS's rules read as a value."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from matfuse.io.description import Description
from matfuse.support.output import Notice
from matfuse.values.frame import Column
from matfuse.values.spellings import quoted

# Those spellings of `MISSING` that are seldom meant as a category.
LIKELY_MISSING = ("NA", "N/A", "n/a", "<NA>", "#N/A", "NULL", "null", "NaN", "nan", "\\N", "?")


def on_empty_fields(source: Description) -> Notice | None:
    """For a matrix with some. A program that says it wrote the file means zeros."""
    if source.author is not None or source.stated & {"default", "fill"} or "" in (source.na_strings or ()):
        return None
    message = (
        f"{source.path}: empty fields are read as 0. If they are missing values, as pandas writes them, "
        "say default=NaN; default=0 keeps the zeros without this warning"
    )
    return Notice(message, "empty fields")


def on_missing_words(source: Description, columns: list[Column]) -> Notice | None:
    import pyarrow.compute as pc

    if source.author is not None or source.na_strings is not None:
        return None
    for at, column in enumerate(columns):
        is_text = column.type == "STRING" and at not in source.layout.numeric
        if is_text and pc.any(found := pc.is_in(column.cells, _likely_missing())).as_py():
            word = quoted(column.cells.filter(found)[0].as_py())
            message = (
                f"{source.path}: {word} in column `{column.name}` is read as text, so it is a category "
                f"and is not imputed. If it means missing, say naStrings=[{word}]; "
                'naStrings=[""] keeps the text without this warning'
            )
            return Notice(message, "missing words")
    return None


@cache
def _likely_missing() -> Any:
    """From buffers, since `pa.array` would import pandas."""
    ends = np.cumsum([0, *map(len, LIKELY_MISSING)], dtype=np.int32)
    buffers = map(pa.py_buffer, (ends, "".join(LIKELY_MISSING).encode()))
    return pa.StringArray.from_buffers(len(LIKELY_MISSING), *buffers)
