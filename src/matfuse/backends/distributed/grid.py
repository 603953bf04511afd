"""How a matrix is cut into blocks, and how blocks are cropped and put together."""

from __future__ import annotations

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from matfuse.values import Sparse, Tensor, as_dense, as_sparse, prefers_sparse
from matfuse.values.frame import Frame
from matfuse.values.lists import DmlList

Cuts = tuple[int, ...]  # where each run of rows or columns starts, and then where the last one ends


class Box(NamedTuple):
    """A rectangle, as two Python ranges."""

    top: int
    bottom: int
    left: int
    right: int

    @staticmethod
    def whole(shape: Sequence[int]) -> Box:
        rows, cols = shape
        return Box(0, rows, 0, cols)

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def cells(self) -> int:
        return max(self.bottom - self.top, 0) * max(self.right - self.left, 0)

    def meet(self, other: Box) -> Box:
        top, left = max(self.top, other.top), max(self.left, other.left)
        return Box(top, min(self.bottom, other.bottom), left, min(self.right, other.right))

    def shifted(self, down: int, across: int) -> Box:
        return Box(self.top + down, self.bottom + down, self.left + across, self.right + across)

    def within(self, outer: Box) -> Box:
        """The same cells, counted from the corner of `outer`."""
        return self.shifted(-outer.top, -outer.left)


class Grid(NamedTuple):
    """Blocks are numbered row by row. None is empty."""

    rows: Cuts
    cols: Cuts

    @staticmethod
    def panels(heights: Iterable[int], cols: int) -> Grid:
        return Grid(cuts_of(heights), (0, cols))

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows[-1], self.cols[-1]

    @property
    def across(self) -> int:
        return len(self.cols) - 1

    def boxes(self) -> list[Box]:
        return [Box(*rows, *cols) for rows in runs(self.rows) for cols in runs(self.cols)]

    def under(self, box: Box) -> list[tuple[int, Box]]:
        """The number and the box of each block that `box` touches."""
        return [
            (i * self.across + j, Box(self.rows[i], self.rows[i + 1], self.cols[j], self.cols[j + 1]))
            for i in _touched(self.rows, box.top, box.bottom)
            for j in _touched(self.cols, box.left, box.right)
        ]


def runs(cuts: Cuts) -> list[tuple[int, int]]:
    return list(itertools.pairwise(cuts))


def cuts_of(lengths: Iterable[int]) -> Cuts:
    return (0, *itertools.accumulate(lengths))


def even_cuts(size: int, count: int) -> Cuts:
    count = max(1, min(count, size))
    return tuple(size * part // count for part in range(count + 1))


def halved(cuts: Cuts) -> Cuts:
    """With every run that is more than half as long as the longest cut in two."""
    widest = longest(cuts)
    return tuple(
        sorted({*cuts, *((low + high) // 2 for low, high in runs(cuts) if 2 * (high - low) > widest)})
    )


def longest(cuts: Cuts) -> int:
    return max(high - low for low, high in runs(cuts))


def cuts_along(cuts: Cuts, taken: range) -> Cuts:
    """Where the indices `taken` pass from one run into another, as positions among them."""
    ends = cuts if taken.step > 0 else [cut - 1 for cut in cuts]
    before = {min(len(range(taken.start, end, taken.step)), len(taken)) for end in ends}
    return tuple(sorted(before))


def _touched(cuts: Cuts, start: int, stop: int) -> range:
    return range(bisect_right(cuts, start) - 1, bisect_left(cuts, stop))


def size_of(value: Any) -> int:
    """The bytes that a block, or a collection of them, takes."""
    if isinstance(value, Sparse):
        return value.data.nbytes + value.indices.nbytes + value.indptr.nbytes
    if isinstance(value, list | tuple | dict | DmlList):
        return sum(map(size_of, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, bytes) else int(getattr(value, "nbytes", 8))


def crop(box: Box, block: Any) -> Any:
    """Whole rows share the block's memory."""
    if isinstance(block, np.ndarray):
        return np.ascontiguousarray(block[box.top : box.bottom, box.left : box.right])
    if box.shape == block.shape:
        return block
    rows = block.row_range(box.top, box.bottom)
    if box.shape == rows.shape:
        return rows
    if isinstance(rows, Frame):
        return Frame(rows.columns[box.left : box.right])
    kept = np.flatnonzero((rows.indices >= box.left) & (rows.indices < box.right))
    indptr = np.searchsorted(kept, rows.indptr)
    return Sparse(box.shape, indptr, rows.indices[kept] - box.left, rows.data[kept], rows.dtype)


def assemble(shape: tuple[int, int], boxes: Sequence[Box], parts: Sequence[Any]) -> Any:
    """One value from parts that tile it, given row by row."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], Frame):
        return _stack_frames(parts)
    (dtype,) = {part.dtype for part in parts}
    stored = sum(part.nnz if isinstance(part, Sparse) else part.size for part in parts)
    if not (all(isinstance(part, Sparse) for part in parts) or prefers_sparse(*shape, stored)):
        whole = np.empty(shape, dtype)
        for box, part in zip(boxes, parts):
            whole[box.top : box.bottom, box.left : box.right] = as_dense(part)
        return whole
    return _assemble_sparse(shape, boxes, parts)


def _assemble_sparse(shape: tuple[int, int], boxes: Sequence[Box], matrices: Sequence[Tensor]) -> Sparse:
    parts, dtype = [as_sparse(matrix) for matrix in matrices], matrices[0].dtype
    lengths = np.zeros(shape[0], np.int64)
    for box, part in zip(boxes, parts):
        lengths[box.top : box.bottom] += np.diff(part.indptr)
    indptr = np.concatenate([[0], np.cumsum(lengths)])
    if all(box.shape[1] == shape[1] for box in boxes):
        indices = np.concatenate([part.indices for part in parts])
        return Sparse(shape, indptr, indices, np.concatenate([part.data for part in parts]), dtype)
    indices, data, filled = np.empty(indptr[-1], np.int64), np.empty(indptr[-1], dtype), indptr[:-1].copy()
    for box, part in zip(boxes, parts):
        counts = np.diff(part.indptr)
        at = np.arange(part.nnz) + np.repeat(filled[box.top : box.bottom] - part.indptr[:-1], counts)
        indices[at], data[at] = part.indices.astype(np.int64) + box.left, part.data
        filled[box.top : box.bottom] += counts
    return Sparse(shape, indptr, indices, data, dtype)


def _stack_frames(frames: Sequence[Frame]) -> Frame:
    import pyarrow as pa

    def stacked(*columns: Any) -> Any:
        chunks = [chunk for column in columns for chunk in column.cells.chunks]
        return columns[0]._replace(cells=pa.chunked_array(chunks, columns[0].cells.type))

    return Frame(map(stacked, *[frame.columns for frame in frames]))
