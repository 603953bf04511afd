"""NumPy's .npy, for arrays of real numbers with up to two dimensions. A vector is read as a column."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Iterator
from dataclasses import replace
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np

from matfuse.io.description import Block, Damage, Description, Piece
from matfuse.io.formats import Format, with_size
from matfuse.values import Dense, Matrix, Sparse, as_dense

CELLS_AT_A_TIME = 1 << 20


class Header(NamedTuple):
    shape: tuple[int, ...]
    is_by_columns: bool
    dtype: np.dtype[Any]

    @property
    def matrix_shape(self) -> tuple[int, int]:
        if len(self.shape) > 2 or self.dtype.kind not in "biuf":
            raise Damage(f"a matrix cannot hold an array of {self.dtype} with shape {self.shape}")
        rows, cols, *_ = (*self.shape, 1, 1)
        return rows, cols


def read_header(file: IO[bytes], size: int) -> Header:
    """The header of an array that takes `size` bytes in all, checked against that."""
    try:
        with warnings.catch_warnings(action="ignore"):  # the header is parsed as a Python literal
            is_first_version = np.lib.format.read_magic(file) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0
                if is_first_version
                else np.lib.format.read_array_header_2_0
            )
            header = Header(*read(file))
    except (ValueError, TypeError, SyntaxError, TokenError) as fault:
        raise Damage(f"this is not a NumPy array: {str(fault)[:100]}") from None
    if header.dtype.hasobject:
        raise Damage("this array holds Python objects, which are never loaded")
    wanted, present = math.prod(header.shape) * header.dtype.itemsize, size - file.tell()
    if wanted != present or not all(0 <= length < 2**56 for length in header.shape):
        raise Damage(f"an array of shape {header.shape} takes {wanted} bytes, and the file has {present}")
    return header


def as_doubles(array: Any) -> Dense:
    with np.errstate(all="ignore"):  # a long double may overflow, and a NaN may signal
        return np.asarray(array, np.float64)


def write_doubles(matrix: Matrix, file: IO[bytes]) -> None:
    """Every cell, row by row, as it would lie in memory."""
    rows, cols = matrix.shape
    step = max(CELLS_AT_A_TIME // max(cols, 1), 1)
    for start in range(0, rows if cols else 0, step):
        stop = min(start + step, rows)
        run = matrix.row_range(start, stop) if isinstance(matrix, Sparse) else matrix[start:stop]
        file.write(np.ascontiguousarray(as_dense(run)).data)


class Npy(Format[Matrix]):
    extensions = (".npy",)
    signature = rb"\x93NUMPY"
    has_metadata = False

    def describe(self, given: Description) -> Description:
        shapes = [_mapped(given, file).shape for file in given.files]
        if len({cols for _, cols in shapes}) > 1:
            raise given.error("its parts have different numbers of columns")
        rows, cols = sum(rows for rows, _ in shapes), shapes[0][1]
        return replace(with_size(given, rows, cols), memory=8.0 * rows * cols)

    def pieces(self, source: Description, size: int) -> list[Piece]:
        """Runs of rows."""
        step = max(size // max(8 * (source.cols or 0), 1), 1)
        lengths = {file: len(_mapped(source, file)) for file in source.files}
        return [
            Piece(file, at, at + step)
            for file, rows in lengths.items()
            for at in range(0, max(rows, 1), step)
        ]

    def read(self, source: Description, piece: Piece) -> Iterator[Block]:
        """In runs of rows, between which Ctrl-C is heard."""
        matrix = _mapped(source, piece.file)[piece.start : piece.stop]
        step = max(CELLS_AT_A_TIME // matrix.shape[1], 1) if matrix.size else len(matrix) + 1
        for start in range(0, max(len(matrix), 1), step):
            yield Block(as_doubles(matrix[start : start + step]))

    def least_bytes(self, target: Description) -> int:
        return 8 * target.shape[0] * target.shape[1]

    def write(self, value: Matrix, file: IO[bytes], target: Description, first_row: int | None) -> None:
        header = {"descr": np.dtype(np.float64).str, "fortran_order": False, "shape": value.shape}
        np.lib.format.write_array_header_1_0(file, header)
        write_doubles(value, file)


def _mapped(source: Description, path: str) -> Any:
    try:
        with open(path, "rb") as file:
            header = read_header(file, os.path.getsize(path))
            if 0 in (shape := header.matrix_shape):
                return np.empty(shape)
            return np.memmap(
                file, header.dtype, "r", file.tell(), shape, "F" if header.is_by_columns else "C"
            )
    except Damage as damage:
        raise damage.placed(source.name_of(path)) from None


FORMAT = Npy()
