"""Putting the blocks or cells that a format reads together as one value."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from matfuse.io.description import Block, Cells, Description, Table
from matfuse.support import settings
from matfuse.values import (
    Dense,
    Matrix,
    Sparse,
    as_dense,
    as_sparse,
    best_storage,
    prefers_sparse,
    require_memory,
)
from matfuse.values.frame import Frame
from matfuse.values.memory import require_dense
from matfuse.values.sparse import Doubles, Indices, index_type


def assemble(source: Description, parts: Iterable[Block | Cells]) -> tuple[Table, int | None, int | None]:
    """The value in its best storage, its count of non-zeros, and the count of entries if it came as cells."""
    parts = iter(parts)
    first = next(parts, None)
    rest: Iterator[Any] = chain([first] if first else [], parts)
    if source.is_frame:
        return _frame(source, list(rest)), None, None
    entries = None
    if isinstance(first, Cells):
        cells = _joined(rest, _cells_expected(source))
        matrix, entries = from_cells(source.shape, cells), cells.entries
    elif first is not None and first.row is None:
        matrix = _stacked(source, (block.value for block in rest), source.memory)
    else:
        matrix = _placed((source.rows or 0, source.cols or 0), list(rest))
    return *_in_best_storage(matrix), entries


def gather(source: Description, parts: Iterable[Block | Cells]) -> list[Block | Cells]:
    """What one piece holds, in as few parts as it can be."""
    found: list[Any] = list(parts)
    if found and isinstance(found[0], Cells):
        return [_joined(found)]
    if found and found[0].row is None:
        values = [block.value for block in found]
        value = stack_frames(values) if source.is_frame else _stacked(source, values, 0)
        return [Block(value, notice=next(filter(None, (block.notice for block in found)), None))]
    return found if source.is_frame else [block._replace(value=_native(block.matrix)) for block in found]


def from_cells(shape: tuple[int, int], cells: Cells) -> Matrix:
    rows, cols, values = cells.rows, cells.cols, cells.values
    if not prefers_sparse(*shape, len(values)):
        require_dense(*shape)
        positions = rows.astype(np.int64) * shape[1] + cols
        if cells.repeats_add:
            return (
                np.bincount(positions, values, shape[0] * shape[1]).astype(float, copy=False).reshape(shape)
            )
        dense = np.zeros(shape)
        dense.put(positions, values)
        return dense
    require_memory(16 * shape[0], f"a sparse matrix with {shape[0]} rows")
    if not _ascend(rows, cols):
        if shape[1] <= len(values) and _ascend(cols, rows):  # as most of Matrix Market's collections are
            turned = _from_ascending(shape[::-1], cols, rows, values).scipy().T.tocsr()
            return Sparse(shape, turned.indptr, turned.indices, turned.data)
        summed = Sparse.from_cells(shape, rows, cols, values)
        if cells.repeats_add or summed.nnz == len(values):
            return summed
        order = np.lexsort((cols, rows))  # stable, so the last of a run is the last in the file
        order = order[np.append((np.diff(rows[order]) != 0) | (np.diff(cols[order]) != 0), True)]
        rows, cols, values = rows[order], cols[order], values[order]
    return _from_ascending(shape, rows, cols, values)


def _from_ascending(shape: tuple[int, int], rows: Indices, cols: Indices, values: Doubles) -> Sparse:
    indptr = np.searchsorted(
        rows, np.arange(shape[0] + 1, dtype=np.result_type(rows, index_type(shape[0] + 1)))
    )
    return Sparse(shape, indptr, cols, values).without_zeros()


def stack_frames(frames: list[Frame]) -> Frame:
    """Frames of one schema, one below another, with the first one's names."""
    import pyarrow as pa

    def chunks(at: int) -> list[Any]:
        return [chunk for frame in frames for chunk in frame.columns[at].cells.chunks]

    columns = enumerate(frames[0].columns)
    return Frame(
        (column._replace(cells=pa.chunked_array(chunks(at), column.cells.type)) for at, column in columns),
        sum(frame.shape[0] for frame in frames),
    )


def _ascend(rows: Any, cols: Any) -> bool:
    if (rows[1:] < rows[:-1]).any():
        return False
    return bool(((cols[1:] > cols[:-1]) | (rows[1:] != rows[:-1])).all())


def _cells_expected(source: Description) -> int:
    """Those of a sparse matrix with the estimated size, as far as the budget has room for them."""
    size = min(source.memory - 4 * source.shape[0], settings.current().memory / 2)
    return max(round(size / 12), 0)


def _joined(parts: Iterable[Cells], expected: int = 0) -> Cells:
    """With a count of cells to expect, each part is copied as it comes, while later ones are being parsed."""
    parts = iter(parts)
    first = next(parts)
    # Room that is never reached is never touched, and so takes no memory.
    room: list[Any] = [np.empty(expected, field.dtype) for field in first[:3]]
    later: list[Cells] = []  # those that do not fit
    filled = entries = 0
    for part in chain([first], parts):
        entries, stop = entries + part.entries, filled + len(part.values)
        if later or stop > len(room[0]) or any(a.dtype != b.dtype for a, b in zip(room, part[:3])):
            later.append(part)
            continue
        for field, run in zip(room, part[:3]):
            field[filled:stop] = run
        filled = stop
    for field in room:
        field.resize(filled, refcheck=False)
    if later:
        room = [np.concatenate([field, *(part[at] for part in later)]) for at, field in enumerate(room)]
    return Cells(room[0], room[1], room[2], entries, first.repeats_add)


def _frame(source: Description, blocks: list[Block]) -> Frame:
    if not blocks:
        raise source.error("the file holds no frame")
    row = 0
    for block in sorted(blocks, key=lambda block: block.row or 0):
        if block.row not in (None, row):
            raise source.error(f"rows are missing or repeated after row {row}")
        row += block.value.shape[0]
    frames = [block.frame for block in sorted(blocks, key=lambda block: block.row or 0)]
    if any(frame.types != frames[0].types for frame in frames):
        from matfuse.values.frame_cells import convert, widest

        types = [widest(types) for types in zip(*(frame.types for frame in frames))]
        frames = [Frame(map(convert, frame.columns, types)) for frame in frames]
    return stack_frames(frames)


def _stacked(source: Description, blocks: Iterable[Matrix], expected_bytes: float) -> Matrix:
    blocks = iter(blocks)
    first = next(blocks)
    cols = first.shape[1]
    is_vast = expected_bytes > settings.current().memory / 2
    if isinstance(first, Sparse) or (is_vast and isinstance(best_storage(np.asarray(first)), Sparse)):
        sparse = [as_sparse(block) for block in chain([first], blocks)]
        counts = np.concatenate([[0], *(np.diff(block.indptr) for block in sparse)])
        indices, data = np.concatenate([b.indices for b in sparse]), np.concatenate([b.data for b in sparse])
        return Sparse((len(counts) - 1, cols), np.cumsum(counts), indices, data)
    expected_rows = expected_bytes / (8 * max(cols, 1))
    require_dense(int(expected_rows * (1 if source.rows else 0.7)), cols)  # an estimate may be too high
    # Rows that are never reached are never touched, and so take no memory.
    room = round(expected_rows * (1 if source.rows or is_vast else 1.1))
    matrix, row = np.empty((room, cols)), 0
    for block in chain([first], blocks):
        stop = row + block.shape[0]
        if stop > len(matrix):
            require_dense(stop, cols, existing=matrix.nbytes)
            matrix.resize((stop + stop // 8, cols), refcheck=False)
        matrix[row:stop], row = as_dense(block), stop
    matrix.resize((row, cols), refcheck=False)
    return matrix


def _placed(shape: tuple[int, int], blocks: list[Block]) -> Matrix:
    if len(blocks) == 1 and blocks[0].value.shape == shape:
        return _native(blocks[0].matrix)
    placed = [(block.matrix, block.row or 0, block.col) for block in blocks]
    stored = sum(value.nnz if isinstance(value, Sparse) else value.size for value, _, _ in placed)
    if not prefers_sparse(*shape, stored):
        require_dense(*shape)
        matrix = np.zeros(shape)
        for value, row, col in placed:
            matrix[row : row + value.shape[0], col : col + value.shape[1]] = as_dense(value)
        return matrix
    index = index_type(*shape)
    parts = [Cells(np.empty(0, index), np.empty(0, index), np.empty(0), 0)]
    for value, row, col in placed:
        sparse = as_sparse(_native(value))
        rows, cols = sparse.row_of_each().astype(index) + row, sparse.indices.astype(index) + col
        parts.append(Cells(rows, cols, sparse.data, 0))
    return from_cells(shape, _joined(parts))


def _native(value: Matrix) -> Matrix:
    """A dense block may be a view of the file, in the file's type and order."""
    if not isinstance(value, np.ndarray):
        return value
    require_dense(*value.shape)
    return np.require(value, np.float64, ["C", "O", "E"])


def _in_best_storage(matrix: Matrix) -> tuple[Matrix, int]:
    """`best_storage`, except that a negative zero, which sparse storage would lose, counts as a cell."""
    if isinstance(matrix, Sparse):
        return matrix if prefers_sparse(*matrix.shape, matrix.nnz) else matrix.to_dense(), matrix.nnz
    nonzeros = _count_nonzeros(matrix)
    if (
        prefers_sparse(len(matrix), matrix.shape[1], nonzeros)
        and np.count_nonzero(matrix.view(np.int64)) == nonzeros
    ):
        return as_sparse(matrix), nonzeros
    return matrix, nonzeros


def _count_nonzeros(matrix: Dense) -> int:
    # NumPy counts booleans several times faster than doubles.
    cells, step = matrix.reshape(-1), 1 << 16
    return sum(int(np.count_nonzero(cells[at : at + step] != 0)) for at in range(0, len(cells), step))
