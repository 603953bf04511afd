"""Reading and replacing a rectangle of a frame. The bounds are those of `ops.library.bounds`."""

from matfuse.ir import Facts
from matfuse.ops.definition import operator
from matfuse.ops.library.bounds import extent, to_range
from matfuse.ops.library.frames.shared import column_of, frame_cells, frame_facts, like, pa
from matfuse.support.errors import ShapeError
from matfuse.values import Scalar
from matfuse.values.frame import Column, Frame
from matfuse.values.text import format_scalar


def _index_facts(F: Facts, top: Facts, bottom: Facts, left: Facts, right: Facts) -> Facts:
    return frame_facts(extent(top, bottom, F.rows, "row"), extent(left, right, F.cols, "column"))


@operator("[]", facts=_index_facts, work=lambda result, *_: result.shape[1], distributed="frames.index")
def FRAME_INDEX(
    target: Frame, top: int | None, bottom: int | None, left: int | None, right: int | None
) -> Frame:
    """A rectangle of a frame, with its names and types."""
    rows = to_range(top, bottom, target.shape[0], "row")
    c0, c1 = to_range(left, right, target.shape[1], "column")
    return Frame(target.columns[c0:c1], target.shape[0]).row_range(*rows)


@operator("[]=", facts=like)
def FRAME_LEFT_INDEX(
    target: Frame,
    value: Frame | Scalar,
    top: int | None,
    bottom: int | None,
    left: int | None,
    right: int | None,
) -> Frame:
    """A frame with one rectangle replaced. The new cells take the types of their columns."""
    r0, r1 = to_range(top, bottom, target.shape[0], "row")
    c0, c1 = to_range(left, right, target.shape[1], "column")
    rows, cols = value.shape if isinstance(value, Frame) else (1, 1)
    if (rows, cols) != (r1 - r0, c1 - c0):
        what = f"a {rows} x {cols} frame" if isinstance(value, Frame) else "a scalar"
        hint = None if isinstance(value, Frame) else "frame(value, rows=, cols=) fills a range"
        raise ShapeError(f"cannot assign {what} to a {r1 - r0} x {c1 - c0} range", hint=hint)
    if not isinstance(value, Frame):
        value = Frame([column_of(format_scalar(value) if target.columns[c0].type == "STRING" else value)])

    def replaced(old: Column, new: Column) -> Column:
        cells = frame_cells.convert(new._replace(name=old.name), old.type, first_row=r0).cells
        chunks = [*old.cells[:r0].chunks, *cells.chunks, *old.cells[r1:].chunks]
        return old._replace(cells=pa.chunked_array([frame_cells.whole(pa.chunked_array(chunks, cells.type))]))

    columns = list(target.columns)
    columns[c0:c1] = map(replaced, columns[c0:c1], value.columns)
    return Frame(columns, target.shape[0])
