"""Making frames, and turning them back into matrices and scalars."""

import numpy as np

from matfuse.ir import Facts
from matfuse.ops.checks import dense_like, first_input, require_at_least
from matfuse.ops.definition import operator
from matfuse.ops.library.frames.shared import column_of, frame_cells, frame_facts, like, row_texts
from matfuse.ops.library.lists import only_element
from matfuse.ops.signature import describe, facts_of
from matfuse.support.errors import ArgumentError, ShapeError
from matfuse.values import Dense, Scalar, require_memory
from matfuse.values.frame import Column, Frame, default_names
from matfuse.values.lists import DmlList
from matfuse.values.memory import require_dense
from matfuse.values.text import format_scalar


def _texts(items: DmlList | Scalar, what: str) -> list[str]:
    texts = []
    for value in items if isinstance(items, DmlList) else [items]:
        if not isinstance(value, Scalar):
            raise ArgumentError(f"{what} must be scalars, not {describe(facts_of(value))}")
        texts.append(str(value).lower() if isinstance(value, bool) else format_scalar(value))
    return texts


def _new_facts(data: Facts, rows: Facts, cols: Facts, schema: Facts) -> Facts:
    require_at_least("frame", 0, rows=rows, cols=cols)
    return frame_facts(rows.value, cols.value)


@operator("frame", facts=_new_facts)
def NEW_FRAME(
    data: DmlList | Scalar, rows: int, cols: int, schema: DmlList | Frame | str = "STRING"
) -> Frame:
    """A frame filled by rows from all its cells, from one row that repeats, or from one value."""
    require_memory(8 * (rows + 100) * cols, f"a {rows} x {cols} frame")
    texts = _texts(data, "the cells of a frame")
    if len(texts) not in (1, cols, rows * cols):
        raise ShapeError(f"a {rows} x {cols} frame needs 1, {cols} or {rows * cols} values, not {len(texts)}")
    if isinstance(schema, Frame):
        types = row_texts(schema, cols, "the schema")
    else:
        types = ",".join(_texts(schema, "the types of a schema")).split(",")
    if len(types) not in (1, cols):
        raise ShapeError(f"a frame with {cols} columns needs as many types, not {len(types)}")

    def column(at: int, name: str) -> Column:
        given = Column.of(name, "STRING", texts if len(texts) == 1 else texts[at::cols])
        type = frame_cells.type_named(types[at % len(types)])
        if type in frame_cells.INTEGERS and isinstance(data, float):
            given = column_of(data, name)
        given = frame_cells.convert(given, type)
        return (
            given
            if len(given.cells) == rows
            else given._replace(cells=given.cells.take(np.zeros(rows, np.int32)))
        )

    return Frame((column(at, name) for at, name in enumerate(default_names(cols))), rows)


@operator("as.frame", facts=like, distributed="frames.as_frame")
def MATRIX_AS_FRAME(X: Dense, names: DmlList | None = None) -> Frame:
    """A matrix as a frame of FP64 columns."""
    labels = default_names(X.shape[1]) if names is None else _texts(names, "column names")
    if len(labels) != X.shape[1]:
        raise ShapeError(f"a frame with {X.shape[1]} columns needs as many names, not {len(labels)}")
    # A copy even of a single column, since the runtime may write over a matrix that nothing else holds.
    columns = np.array(X.T, order="C")
    return Frame((Column.of(name, "FP64", cells) for name, cells in zip(labels, columns)), X.shape[0])


@operator("as.frame", facts=lambda x: frame_facts(1, 1))
def SCALAR_AS_FRAME(x: Scalar) -> Frame:
    """A scalar as a 1 x 1 frame of its own type."""
    return Frame([column_of(x)])


@operator("as.frame", facts=like, expand=first_input, distributed="frames.unchanged")
def FRAME_AS_FRAME(F: Frame) -> Frame:
    """A frame, unchanged."""
    return F


@operator("as.frame")
def LIST_AS_FRAME(L: DmlList) -> Frame:
    """The one element of a list, as a frame."""
    item = only_element(L, "as.frame")
    if isinstance(item, Frame):
        return item
    frame: Frame = (
        SCALAR_AS_FRAME(item) if isinstance(item, Scalar) else MATRIX_AS_FRAME.reference(item, None)
    )
    return frame


@operator("as.matrix", facts=dense_like, distributed="frames.as_matrix")
def FRAME_AS_MATRIX(F: Frame) -> Dense:
    """A frame's cells as numbers: strings are parsed, TRUE is 1, and null is NaN."""
    require_dense(*F.shape)
    matrix = np.empty(F.shape)
    for at, column in enumerate(F.columns):
        matrix[:, at] = frame_cells.as_doubles(column)
    return matrix


@operator("as.scalar", "castAsScalar")
def FRAME_AS_SCALAR(F: Frame) -> Scalar:
    """The one cell of a 1 x 1 frame, in its column's type. Null is "null" among strings, else NaN."""
    if F.shape != (1, 1):
        raise ShapeError(f"`as.scalar` needs a 1 x 1 frame, not a {F.shape[0]} x {F.shape[1]} one")
    value: Scalar | None = F.columns[0].cells[0].as_py()
    if value is None:
        return "null" if F.columns[0].type in frame_cells.TEXTS else np.nan
    return value
