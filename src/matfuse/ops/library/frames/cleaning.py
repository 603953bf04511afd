"""Dropping or moving the cells that do not belong in their columns."""

from itertools import combinations
from typing import Any

from matfuse.ops.definition import operator
from matfuse.ops.library.frames.schema import types_in
from matfuse.ops.library.frames.shared import frame_cells, like, pc
from matfuse.support.errors import ShapeError
from matfuse.values import Dense
from matfuse.values.frame import Column, Frame


def _keeping(column: Column, is_kept: Any) -> Column:
    return column._replace(cells=pc.if_else(is_kept, column.cells, None))


@operator("dropInvalidType", facts=like)
def DROP_INVALID_TYPE(F: Frame, schema: Frame) -> Frame:
    """Null for each cell that its column's type in `schema` could not hold."""
    fitting = map(frame_cells.fits, map(frame_cells.as_text, F.columns), types_in(schema, F))
    return Frame(map(_keeping, F.columns, fitting), F.shape[0])


@operator("dropInvalidLength", facts=like)
def DROP_INVALID_LENGTH(F: Frame, lengths: Dense) -> Frame:
    """Null for each cell with more characters than its column's entry in `lengths`, where -1 is no limit."""
    if lengths.shape != (1, F.shape[1]):
        rows, cols = lengths.shape
        raise ShapeError(
            f"`dropInvalidLength` needs a 1 x {F.shape[1]} matrix of lengths, not {rows} x {cols}"
        )
    columns = [
        _keeping(column, pc.less_equal(pc.utf8_length(frame_cells.as_text(column)), most))
        if most >= 0
        else column
        for column, most in zip(F.columns, lengths[0].tolist())
    ]
    return Frame(columns, F.shape[0])


@operator("valueSwap", facts=like)
def VALUE_SWAP(F: Frame, schema: Frame) -> Frame:
    """Swaps two strings of a row if one does not fit its type in `schema`, and each fits the other's."""
    types, columns = types_in(schema, F), list(F.columns)
    fitting = {at: frame_cells.fits(c.cells, types[at]) for at, c in enumerate(columns) if c.type == "STRING"}
    for i, j in combinations(fitting, 2):
        is_amiss = pc.invert(pc.and_(fitting[i], fitting[j]))
        if types[i] != types[j] and pc.any(is_amiss).as_py():
            a, b = columns[i].cells, columns[j].cells
            swaps = pc.and_(is_amiss, pc.and_(a.is_valid(), b.is_valid()))
            swaps = pc.and_(swaps, pc.and_(frame_cells.fits(a, types[j]), frame_cells.fits(b, types[i])))
            for at, own, other in ((i, a, b), (j, b, a)):
                columns[at] = columns[at]._replace(cells=pc.if_else(swaps, other, own))
                fitting[at] = pc.or_(fitting[at], swaps)
    return Frame(columns, F.shape[0])
