"""A block of a matrix in SystemDS's binary format."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from matfuse.io.description import Damage
from matfuse.io.formats.binary.sequence_file import Cursor, Writer, layout_of
from matfuse.values import Matrix, Sparse, as_dense, as_sparse
from matfuse.values.memory import require_dense

EMPTY, ULTRA_SPARSE, SPARSE, DENSE, EMBEDDINGS = range(5)
IN_A_ROW = np.dtype([("col", ">i4"), ("value", ">f8")])
IN_A_COLUMN = np.dtype([("row", ">i4"), ("value", ">f8")])
ANYWHERE = np.dtype([("row", ">i4"), ("col", ">i4"), ("value", ">f8")])
DENSEST_SPARSE_BLOCK = 0.4


class Wrapping(NamedTuple):
    """How a file holds such blocks: as objects of which class, and after what bytes."""

    block_class: str = "org.apache.sysds.runtime.matrix.data.MatrixBlock"
    mark: bytes = b""

    @property
    def classes(self) -> tuple[str, str]:
        return "org.apache.sysds.runtime.matrix.data.MatrixIndexes", self.block_class

    @property
    def empty_record(self) -> np.dtype[Any]:
        value = [("mark", "u1", (len(self.mark),)), ("rows", ">i4"), ("cols", ">i4"), ("kind", "i1")]
        return layout_of(key=[("row", ">i8"), ("col", ">i8")], value=value)


def decode(cursor: Cursor, rows: int, cols: int) -> Matrix | None:
    """The block after its size, or None if it is empty. A dense one is a big-endian view of the file."""
    (kind,) = cursor.unpack("b")
    if kind == EMPTY:
        return None
    if kind == DENSE:
        return cursor.array(">f8", rows * cols).reshape(rows, cols)
    if kind == EMBEDDINGS:
        return _embeddings(cursor, rows, cols)
    if kind == ULTRA_SPARSE:
        cells = cursor.counted(IN_A_COLUMN if cols == 1 else ANYWHERE)
        row, col = cells["row"], cells["col"] if cols != 1 else np.zeros(len(cells), np.int32)
    elif kind == SPARSE:
        (count,) = cursor.unpack("q" if rows * cols >= 2**31 else "i")
        counts, cells = _sparse_rows(cursor, rows, count)
        row, col = np.repeat(np.arange(rows), counts), cells["col"]
    else:
        raise Damage(f"there is no block type {kind}")
    positions = row.astype(np.int64) * cols + col
    if ((row < 0) | (row >= rows) | (col < 0) | (col >= cols)).any():
        raise Damage(f"a cell lies outside its {rows} x {cols} block")
    order = np.argsort(positions, kind="stable")
    if not np.diff(positions := positions[order]).all():
        raise Damage("a block has two values for one cell")
    return Sparse.from_positions((rows, cols), positions, cells["value"][order].astype(np.float64))


def _embeddings(cursor: Cursor, rows: int, cols: int) -> Matrix:
    """Each row is so many vectors, given by their numbers. The distinct vectors follow, to the end."""
    in_a_row, length = cursor.unpack("ii")
    if min(in_a_row, length) < 1 or in_a_row * length != cols:
        hint = "SystemDS loses the cells of word embeddings over 1000 rows or columns: have it write CSV"
        raise Damage(f"{in_a_row} embeddings of length {length} do not fill {cols} columns", hint=hint)
    numbers = cursor.array(">i4", rows * in_a_row)
    vectors = cursor.array(">f8", cursor.left // (8 * length) * length).reshape(-1, length)
    if ((numbers < 0) | (numbers >= len(vectors))).any():
        raise Damage(f"a row names none of the block's {len(vectors)} embeddings")
    require_dense(rows, cols)
    return vectors.take(numbers, axis=0).reshape(rows, cols)


def _sparse_rows(cursor: Cursor, rows: int, count: int) -> tuple[list[int], Any]:
    """Each row is a count and then so many cells, all in words of four bytes."""
    if count < 0:
        raise Damage("a block has a negative count of cells")
    words = cursor.array(">i4", rows + 3 * count)
    native, counts, at = memoryview(words.astype(np.int32)), [], 0  # type: ignore[arg-type]
    is_cell = np.ones(len(words), bool)
    while at < len(words) and native[at] >= 0:
        counts.append(native[at])
        is_cell[at] = False
        at += 1 + 3 * native[at]
    if at != len(words) or len(counts) != rows:
        raise Damage("the rows of a sparse block do not add up to its count of cells")
    return counts, words[is_cell].view(IN_A_ROW)


def write_blocks(
    file: IO[bytes], wrapping: Wrapping, matrix: Matrix, size: int, first_band: int, every_block: bool
) -> None:
    """Without `every_block`, a sparse matrix's empty blocks are left out, but for the last."""
    writer = Writer(file, wrapping.classes)
    (rows, cols), across = matrix.shape, -(-matrix.shape[1] // size)
    for number, top in enumerate(range(0, rows if cols else 0, size), first_band + 1):
        bottom = min(top + size, rows)
        if isinstance(matrix, Sparse):
            filled = _sparse_blocks(band := matrix.row_range(top, bottom), size)
            # The last block shows the size of the matrix even without a .mtd.
            wanted = np.arange(0 if every_block else across - (bottom == rows), across)
            empty = np.setdiff1d(wanted, band.indices // size)
            records = np.zeros(len(empty), wrapping.empty_record)
            records["key"]["row"], records["key"]["col"] = number, empty + 1
            records["value"]["mark"], records["value"]["rows"] = list(wrapping.mark), bottom - top
            records["value"]["cols"] = np.minimum(size, cols - empty * size)
            writer.extend(records)
        else:
            filled = enumerate(np.split(matrix[top:bottom], range(size, cols, size), axis=1))
        for at, block in filled:
            writer.append(struct.pack(">qq", number, at + 1), [wrapping.mark, *encode(block)])


def _sparse_blocks(band: Sparse, size: int) -> Iterator[tuple[int, Matrix]]:
    """Those that have cells, each with its place from the left."""
    order = np.argsort(band.indices // size, kind="stable")
    row, col, data = band.row_of_each()[order], band.indices[order], band.data[order]
    block_cols = col // size
    for block_col in np.unique(block_cols).tolist():
        run, left = slice(*np.searchsorted(block_cols, [block_col, block_col + 1])), block_col * size
        indptr = np.searchsorted(row[run], np.arange(band.shape[0] + 1))
        shape = band.shape[0], min(size, band.shape[1] - left)
        yield block_col, Sparse(shape, indptr, col[run] - left, data[run])


def encode(block: Matrix) -> list[Any]:
    rows, cols = block.shape
    if isinstance(block, Sparse):
        count, has_negative_zero = block.nnz, False
    else:
        count = int(np.count_nonzero(block.view(np.int64)))
        has_negative_zero = count < DENSEST_SPARSE_BLOCK * block.size and count != np.count_nonzero(block)
    if count == 0:
        return [struct.pack(">iib", rows, cols, EMPTY)]
    if count >= DENSEST_SPARSE_BLOCK * rows * cols or has_negative_zero:
        return [struct.pack(">iib", rows, cols, DENSE), as_dense(block).astype(">f8", order="C")]
    sparse = as_sparse(block)
    kind = ULTRA_SPARSE if count < rows else SPARSE
    cells = np.empty(count, IN_A_ROW if kind == SPARSE else IN_A_COLUMN if cols == 1 else ANYWHERE)
    fields = {"row": sparse.row_of_each(), "col": sparse.indices, "value": sparse.data}
    for name in cells.dtype.names or ():
        cells[name] = fields[name]
    words = cells.view(">i4")
    if kind == SPARSE:
        words = np.insert(words, 3 * sparse.indptr[:-1], np.diff(sparse.indptr))
    return [struct.pack(">iibi", rows, cols, kind, count), words]
