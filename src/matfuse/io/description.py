"""What is known of a file before its cells are read, and the shapes in which they arrive."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any, NamedTuple

from matfuse.support.errors import FileError
from matfuse.support.output import Notice
from matfuse.values import Matrix
from matfuse.values.frame import Frame
from matfuse.values.sparse import Doubles, Indices

AUTHOR = "matfuse"

Table = Matrix | Frame


@dataclass(frozen=True)
class Description:
    """A file's parameters, from the call, the .mtd and the file itself. None means "not said"."""

    path: str  # as messages name it
    files: tuple[str, ...] = ()  # absolute, in reading order
    data_type: str | None = None
    format: str | None = None
    value_type: str | None = None
    rows: int | None = None
    cols: int | None = None
    nnz: int | None = None
    schema: tuple[str, ...] | None = None
    header: bool | None = None
    sep: str | None = None
    index_sep: str = ":"
    zero_based: bool | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip: int | None = None
    fill: bool = True
    default: float = 0.0
    na_strings: tuple[str, ...] | None = None
    sparse: bool = False
    dataset: str | None = None
    block_size: int = 1000
    description: str | None = None
    stated: frozenset[str] = frozenset()  # the fields that the call or the .mtd gave
    author: str | None = None  # set only in a .mtd that a program wrote
    size_from: str = "the call of `read`"
    is_placed: bool = False  # its pieces say where their cells lie; otherwise they lie one below another
    layout: Any = None  # what else the format found out
    memory: float = 0.0  # the estimated bytes of the value

    @property
    def is_frame(self) -> bool:
        return self.data_type == "frame"

    @property
    def is_from_systemds(self) -> bool:
        """SystemDS gives the user's name as the author."""
        return self.author not in (None, AUTHOR)

    @property
    def shape(self) -> tuple[int, int]:
        """Once both are known."""
        assert self.rows is not None and self.cols is not None
        return self.rows, self.cols

    def name_of(self, file: str) -> str:
        """One of `files`, as messages name it."""
        is_part = os.path.isdir(self.path) or len(self.files) > 1
        return os.path.join(self.path, os.path.basename(file)) if is_part else self.path

    def error(self, message: str, hint: str | None = None) -> FileError:
        return FileError(f"{self.path}: {message}", hint=hint)


class Piece(NamedTuple):
    """A stretch of one file that can be read alone: bytes, or whatever the format counts in."""

    file: str
    start: int = 0
    stop: int | None = None


class Block(NamedTuple):
    """A rectangle of cells, placed from 0. With no `row`, it lies right below the block before it."""

    value: Table
    row: int | None = None
    col: int = 0
    notice: Notice | None = None  # about how its cells were read

    @property
    def matrix(self) -> Matrix:
        assert not isinstance(self.value, Frame)
        return self.value

    @property
    def frame(self) -> Frame:
        assert isinstance(self.value, Frame)
        return self.value


class Cells(NamedTuple):
    """Single cells of a matrix in any order, placed from 0."""

    rows: Indices
    cols: Indices
    values: Doubles
    entries: int  # how many lines of the file they were
    repeats_add: bool = False  # otherwise the last value for a place wins


class Damage(Exception):
    """A fault inside a stretch of a file. Its line counts from 0 there, and the caller adds the offset."""

    def __init__(
        self, message: str, line: int | None = None, field: int | None = None, hint: str | None = None
    ) -> None:
        super().__init__(message)
        self.line, self.field, self.hint = line, field, hint

    def placed(self, name: str, lines_before: int = 0) -> FileError:
        place = "" if self.line is None else f", line {lines_before + self.line + 1}"
        place += "" if self.field is None else f", field {self.field + 1}"
        return FileError(f"{name}{place}: {self}", hint=self.hint)
