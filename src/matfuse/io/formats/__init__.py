"""A module for each format, under the name that `format=` gives it. Its `FORMAT` is a `Format`.

All are imported to find a file's format, so each imports pyarrow and SciPy only where it uses them.
"""

from __future__ import annotations

import importlib
import os
import pkgutil
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import IO, Any, Generic, TypeVar

from matfuse.io.description import Block, Cells, Description, Piece, Table
from matfuse.support.errors import ArgumentError, did_you_mean

Held = TypeVar("Held", bound=Table)


class Format(Generic[Held]):
    """`Held` is `Matrix`, or `Table` if it `holds_frames`."""

    extensions: tuple[str, ...] = ()
    signature: bytes | None = None  # a pattern for the start of every such file
    also_opens: tuple[str, ...] = ()  # formats whose files SystemDS reads under this one's name
    holds_frames = False
    has_metadata = True  # whether `write` puts a .mtd beside it
    is_text = False  # text may be compressed
    part_rows_multiple: int | None = 1  # what a part's first row must be a multiple of; None: no parts
    joins_parts = False  # whether parts are put end to end, as one file
    most_growth = 2000.0  # bytes in memory for a byte of a file, compressed zeros included

    def describe(self, given: Description) -> Description:
        """Add what the file says of itself: `cols` and `memory`; and `rows`, if it sets `is_placed`."""
        raise NotImplementedError

    def memory(self, given: Description) -> float:
        """The estimated bytes of the value, if they can be had with less work than `describe` does."""
        return self.describe(given).memory

    def pieces(self, source: Description, size: int) -> list[Piece]:
        """Pieces of about `size` bytes each."""
        return self.whole(source)

    def whole(self, source: Description) -> list[Piece]:
        """A piece for each file."""
        return [Piece(file) for file in source.files]

    def read(self, source: Description, piece: Piece) -> Iterator[Block | Cells]:
        raise NotImplementedError

    def check_entries(self, source: Description, entries: int) -> None:
        """Given the sum of `Cells.entries`, raise if some are missing."""

    def plan_write(self, target: Description) -> Description:
        """Fill in the defaults of the options that the .mtd records."""
        return target

    def least_bytes(self, target: Description) -> int:
        """A size that the file is sure to reach, before any gzip."""
        return 0

    def write(self, value: Held, file: IO[bytes], target: Description, first_row: int | None) -> None:
        """Write the value, or with `first_row` the part of it that starts there, counting from 0."""
        raise NotImplementedError


@cache
def all_formats() -> dict[str, Format[Any]]:
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    return {name: importlib.import_module(f"{__name__}.{name}").FORMAT for name in names}


def format_named(name: str | None) -> Format[Any]:
    formats = all_formats()
    if name not in formats:
        hint = did_you_mean(name or "", formats) or f"the formats are {', '.join(formats)}"
        raise ArgumentError(f'there is no file format "{name}"', hint=hint)
    return formats[name]


def format_by_extension(path: str) -> str | None:
    extension = os.path.splitext(path.lower().removesuffix(".gz"))[1]
    return next((name for name, format in all_formats().items() if extension in format.extensions), None)


def format_by_signature(start: bytes) -> str | None:
    signed = (name for name, f in all_formats().items() if f.signature and re.match(f.signature, start))
    return next(signed, None)


def with_size(given: Description, rows: int | None, cols: int) -> Description:
    """Record the size that the file states, which must be the one that was asked for."""
    for what, stated, found in (("rows", given.rows, rows), ("columns", given.cols, cols)):
        if stated is not None and found is not None and stated != found:
            raise given.error(f"the file has {found} {what}, but {given.size_from} says {stated}")
    return replace(given, rows=given.rows if rows is None else rows, cols=cols)


def matrix_memory(rows: float, cols: int, nonzeros: float) -> float:
    return min(8.0 * rows * cols, 12.0 * nonzeros + 4.0 * rows) if cols > 1 else 8.0 * rows
