"""Comparing, replacing and dropping the cells of frames."""

from contextlib import suppress
from typing import Any

import numpy as np

from matfuse.ops.checks import dense_like, require_choice
from matfuse.ops.definition import operator
from matfuse.ops.library.frames.shared import column_of, frame_cells, like, pa, pc
from matfuse.support.errors import ArgumentError, ShapeError
from matfuse.values import Dense, Scalar
from matfuse.values.frame import Column, Frame, default_names
from matfuse.values.text import format_scalar


def _comparison(symbol: str, function: str) -> None:
    def compare_columns(name: str, a: Column, b: Column) -> Column:
        type = frame_cells.widest([a.type, b.type])
        x, y = frame_cells.convert(a, type).cells, frame_cells.convert(b, type).cells
        holds = pc.call_function(function, [x, y])
        if holds.null_count:  # null equals null, and is neither less nor more than anything
            both = pc.and_(x.is_null(), y.is_null())
            with_null = pc.invert(both) if symbol == "!=" else both if "=" in symbol else False
            holds = pc.coalesce(holds, with_null)
        return Column.of(name, "BOOLEAN", holds)

    def compare(A: Frame, B: Frame) -> Frame:
        """Two frames of one size, cell by cell: numbers by value, and strings by character code."""
        if A.shape != B.shape:
            a, b = (" x ".join(map(str, frame.shape)) for frame in (A, B))
            raise ShapeError(f"cannot compare a {a} frame with a {b} frame")
        return Frame(map(compare_columns, default_names(A.shape[1]), A.columns, B.columns), A.shape[0])

    def with_scalar(F: Frame, x: Scalar, order: int) -> Dense:
        marks = np.empty(F.shape)
        for at, column in enumerate(F.columns):
            holds = pc.call_function(function, _comparable(column, x)[::order])
            marks[:, at] = holds.fill_null(symbol == "!=").to_numpy()
        return marks

    def frame_first(F: Frame, x: Scalar) -> Dense:
        """A matrix with 1 for each cell of a frame where it holds. Beside a number, text is parsed."""
        return with_scalar(F, x, 1)

    def scalar_first(x: Scalar, F: Frame) -> Dense:
        """The same, with the scalar on the left."""
        return with_scalar(F, x, -1)

    operator(symbol, facts=like)(compare)
    operator(symbol, facts=dense_like)(frame_first)
    operator(symbol, facts=lambda x, F: dense_like(F))(scalar_first)


def _comparable(column: Column, x: Scalar) -> list[Any]:
    """The cells and the scalar as one type: text if both are text, or if the scalar is no number."""
    scalar = column_of(x)
    if isinstance(x, str):
        is_number = column.type not in frame_cells.TEXTS and frame_cells.fits(scalar.cells, "FP64")[0].as_py()
        type = column.type if is_number and frame_cells.fits(scalar.cells, column.type)[0].as_py() else None
        type = type or ("FP64" if is_number else "STRING")
    elif column.type in frame_cells.TEXTS:
        type = "FP64"
    else:
        type = "FP32" if column.type == "FP32" else frame_cells.widest([column.type, scalar.type])
    return [frame_cells.convert(column, type).cells, frame_cells.convert(scalar, type).cells[0]]


_comparison("==", "equal")
_comparison("!=", "not_equal")
_comparison("<", "less")
_comparison("<=", "less_equal")
_comparison(">", "greater")
_comparison(">=", "greater_equal")


def _spelled(value: Scalar, column: Column) -> Scalar:
    """The number, or for a boolean column the boolean, that prints as this text, if there is one."""
    if column.type == "BOOLEAN" and isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    for kind in (int, float) if isinstance(value, str) else ():
        with suppress(ValueError):
            if format_scalar(number := kind(value)) == value:
                return number
    return value


@operator("replace", facts=like)
def FRAME_REPLACE(target: Frame, pattern: Scalar, replacement: Scalar) -> Frame:
    """Whole cells that equal `pattern`, replaced. A number and its text match, as do NaN and null."""
    given = pattern, replacement

    def matches(column: Column, pattern: Scalar) -> Any:
        if pattern != pattern:
            return pc.or_(column.cells.is_null(nan_is_null=True), _equal(frame_cells.as_text(column), "NaN"))
        if column.type in frame_cells.TEXTS:
            return _equal(column.cells, format_scalar(pattern))
        if isinstance(pattern, str) or isinstance(pattern, bool) != (column.type == "BOOLEAN"):
            return None
        if column.type in frame_cells.FLOATS:
            return _equal(column.cells, pa.scalar(float(pattern), column.cells.type))
        is_whole = isinstance(pattern, int) or (pattern.is_integer() and abs(pattern) < 2**63)
        return (
            _equal(column.cells, pattern if isinstance(pattern, int) else int(pattern)) if is_whole else None
        )

    def replaced(column: Column) -> Column:
        old, replacement = (x if column.type in frame_cells.TEXTS else _spelled(x, column) for x in given)
        found = matches(column, old)
        if found is None or not pc.any(found).as_py():
            return column
        new = column_of(format_scalar(replacement) if column.type == "STRING" else replacement, column.name)
        # The column widens if its type would change the replacement.
        try:
            fits = frame_cells.convert(new, column.type).cells[0].as_py() == new.cells[0].as_py()
        except ArgumentError:
            fits = False
        type = (
            column.type if fits or replacement != replacement else frame_cells.widest([column.type, new.type])
        )
        cells = pc.if_else(
            found, frame_cells.convert(new, type).cells[0], frame_cells.convert(column, type).cells
        )
        return column._replace(type=type, cells=cells)

    return Frame(map(replaced, target.columns), target.shape[0])


@operator("removeEmpty")
def FRAME_REMOVE_EMPTY(
    target: Frame, margin: str, select: Dense | None = None, empty__return: bool = True
) -> Frame:
    """The rows or columns that `select` marks; without it, those with a cell that is not null, 0 or FALSE."""
    require_choice("removeEmpty", "margin", margin, ("rows", "cols"))
    (rows, cols), by_rows = target.shape, margin == "rows"
    if select is None:
        is_filled = np.array([_is_filled(column) for column in target.columns], bool).reshape(cols, rows)
        kept = np.asarray(is_filled.any(axis=0 if by_rows else 1))
    elif select.size != (rows if by_rows else cols) or min(select.shape) > 1:
        wanted = f"{rows} x 1" if by_rows else f"1 x {cols}"
        raise ShapeError(
            f"`select` of `removeEmpty` must be {wanted}, not {select.shape[0]} x {select.shape[1]}"
        )
    else:
        kept = select.reshape(-1) != 0
    if not kept.any() and empty__return:
        columns = target.columns if by_rows else [Column("C1", "STRING", pa.array([], pa.string()))]
        return Frame(
            (Column.of(c.name, c.type, pa.nulls(1 if by_rows else rows, c.cells.type)) for c in columns), 1
        )
    if by_rows:
        return Frame((c._replace(cells=c.cells.filter(kept)) for c in target.columns), int(kept.sum()))
    return Frame((column for column, keep in zip(target.columns, kept) if keep), rows)


def _equal(cells: Any, value: Any) -> Any:
    return pc.equal(cells, value).fill_null(False)


def _is_filled(column: Column) -> Any:
    empty = "0" if column.type in frame_cells.TEXTS else False if column.type == "BOOLEAN" else 0
    return pc.not_equal(column.cells, empty).fill_null(False).to_numpy()
