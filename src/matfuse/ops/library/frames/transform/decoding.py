"""Undoing a fitted transform: a matrix to a frame."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matfuse.ops.library.frames.transform.metadata import bins_of, categories_of, output_starts
from matfuse.ops.library.frames.transform.spec import Transform
from matfuse.support.errors import ShapeError
from matfuse.values import Matrix, as_dense, as_sparse
from matfuse.values.frame import Column, Frame
from matfuse.values.frame_cells import format_doubles
from matfuse.values.memory import require_dense
from matfuse.values.sparse import Doubles, Indices


def decode(matrix: Matrix, transforms: Sequence[Transform], meta: Frame) -> Frame:
    starts = output_starts(transforms, meta)
    if matrix.shape[1] != starts[-1]:
        raise ShapeError(f"the transform makes {starts[-1]} columns, and the matrix has {matrix.shape[1]}")
    is_dummy = np.array([transform.is_dummy for transform in transforms], bool)
    numbers = (
        _gathered(matrix, is_dummy, starts) if is_dummy.any() else np.array(as_dense(matrix).T, order="C")
    )
    return Frame(map(_decoded, numbers, transforms, meta.columns), matrix.shape[0])


def _gathered(
    matrix: Matrix, is_dummy: np.ndarray[tuple[int, ...], np.dtype[np.bool]], starts: Indices
) -> Doubles:
    """A number for each cell of the frame, by columns. Of several set dummy columns, the largest counts."""
    require_dense(len(is_dummy), matrix.shape[0])
    cells = as_sparse(matrix)
    order = np.argsort(np.nan_to_num(cells.data, nan=-np.inf), kind="stable")
    rows, cols, values = cells.row_of_each()[order], cells.indices[order], cells.data[order]
    owners = np.searchsorted(starts, cols, "right") - 1
    numbers = np.zeros((len(is_dummy), matrix.shape[0]))
    numbers[is_dummy] = np.nan
    numbers[owners, rows] = np.where(is_dummy[owners] & ~np.isnan(values), cols - starts[owners] + 1, values)
    return numbers


def _decoded(numbers: Doubles, transform: Transform, fitted: Column) -> Column:
    if transform.coding == "recode":
        labels, codes = categories_of(fitted)
    elif transform.coding == "bin":
        lows, highs = bins_of(fitted)
        labels, codes = format_doubles(lows / 2 + highs / 2), np.arange(1, len(lows) + 1)
    else:
        return Column.of(fitted.name, "FP64", numbers)
    return Column.of(fitted.name, "STRING", labels.take(pc.index_in(np.rint(numbers), pa.array(codes * 1.0))))
