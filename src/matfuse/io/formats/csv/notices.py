"""Fields that other programs write for a missing value, and that SystemDS's rules read as a value."""

from __future__ import annotations

from matfuse.io.description import Description
from matfuse.output import Notice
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


def on_missing_words(source: Description, text: bytes, columns: list[Column]) -> Notice | None:
    import pyarrow as pa
    import pyarrow.compute as pc

    if source.author is not None or source.na_strings is not None:
        return None
    words = pa.array([word for word in LIKELY_MISSING if word.encode() in text], pa.string())
    for column in columns if len(words) else ():
        if column.type == "STRING" and (row := pc.index(pc.is_in(column.cells, words), True).as_py()) >= 0:
            word = quoted(column.cells[row].as_py())
            message = (
                f"{source.path}: {word} in column `{column.name}` is read as text, so it is a category "
                f"and is not imputed. If it means missing, say naStrings=[{word}]; "
                'naStrings=[""] keeps the text without this warning'
            )
            return Notice(message, "missing words")
    return None
