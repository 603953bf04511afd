"""Joining frames side by side or one below another, and repeating a row."""

import numpy as np

from matfuse.ops.definition import operator
from matfuse.ops.library.frames.shared import frame_cells, like, pa
from matfuse.support.errors import ShapeError
from matfuse.values.frame import Column, Frame, default_names

MOST_CHUNKS = 64  # a frame that grows in a loop is copied once in so many turns


def _require_equal(name: str, frames: tuple[Frame, ...], axis: int) -> None:
    for other in frames[1:]:
        if other.shape[axis] != frames[0].shape[axis]:
            a, b = (" x ".join(map(str, frame.shape)) for frame in (frames[0], other))
            raise ShapeError(
                f"cannot `{name}` a {a} frame and a {b} frame",
                label=f"their {('rows', 'columns')[axis]} must be as many",
            )


@operator("cbind", "append")
def FRAME_CBIND(F: Frame, *more: Frame) -> Frame:
    """Frames side by side. If a name would repeat, all the columns are numbered afresh."""
    _require_equal("cbind", (F, *more), 0)
    joined = Frame((column for frame in (F, *more) for column in frame.columns), F.shape[0])
    return (
        joined if len(set(joined.names)) == joined.shape[1] else joined.named(default_names(joined.shape[1]))
    )


@operator("rbind")
def FRAME_RBIND(F: Frame, *more: Frame) -> Frame:
    """Frames one below another, with the first one's names and types wide enough for all."""
    _require_equal("rbind", (F, *more), 1)

    def stacked(*columns: Column) -> Column:
        type = frame_cells.widest(
            [column.type for column in columns if len(column.cells)] or [columns[0].type]
        )
        chunks = [chunk for column in columns for chunk in frame_cells.convert(column, type).cells.chunks]
        cells = pa.chunked_array(chunks, frame_cells.arrow_type(type))
        return Column.of(
            columns[0].name, type, cells.combine_chunks() if len(chunks) > MOST_CHUNKS else cells
        )

    frames = (F, *more)
    return Frame(map(stacked, *(frame.columns for frame in frames)), sum(frame.shape[0] for frame in frames))


@operator("freplicate", facts=like)
def REPLICATE(F: Frame, row: Frame) -> Frame:
    """A frame with the size and names of `F`, in which every row is `row`."""
    if row.shape != (1, F.shape[1]):
        raise ShapeError(f"`freplicate` needs a 1 x {F.shape[1]} row, not {row.shape[0]} x {row.shape[1]}")
    firsts = np.zeros(F.shape[0], np.int32)
    columns = (Column(name, c.type, c.cells.take(firsts)) for name, c in zip(F.names, row.columns))
    return Frame(columns, F.shape[0])
