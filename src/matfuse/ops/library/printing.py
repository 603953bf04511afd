"""Turning values into text, and printing it."""

from collections.abc import Callable

from matfuse.ir import Kind
from matfuse.ops.calls import Choice
from matfuse.ops.core.view import SLICE
from matfuse.ops.definition import operator
from matfuse.ops.signature import facts_of
from matfuse.support import output
from matfuse.values import Matrix, Scalar, Value, as_dense, as_sparse, require_memory
from matfuse.values.lists import DmlList
from matfuse.values.text import format_cell, format_scalar

LIST_OPENING = "List containing:\n["


def text_of(value: Value) -> str:
    """What `toString` gives by default, for a value of any kind."""
    if isinstance(value, int | float | str):
        return format_scalar(value)
    return str(Choice("toString", 1, ()).reference(value))


@operator("print", effect=True, only_tells=True)
def PRINT(x: Value = "") -> None:
    """Prints a value and a line break. A matrix, frame or list appears as `toString` gives it."""
    output.write(text_of(x) + "\n")


@operator("print", effect=True, only_tells=True)
def PRINT_FORMATTED(format: str, first: Value, *more: Value) -> None:
    """Prints values by a format of Java's kind, such as `"%5d: %.2f"`."""
    from matfuse.values.formats import format_values

    values = [x if isinstance(x, int | float | str) else text_of(x) for x in (first, *more)]
    output.write(format_values(format, values) + "\n")


@operator("warning", effect=True, only_tells=True)
def WARNING(message: Scalar, once: bool = False) -> None:
    """Prints a message on standard error, and carries on. With `once`, a run does not repeat it.

    From Python it goes through `warnings`. SystemDS has no such function.
    """
    text = format_scalar(message)
    output.write(output.Notice(text, text if once else None))


def _list_text(outermost: DmlList, text_of_element: Callable[[Value], str]) -> str:
    """Without recursion, since a loop can nest lists to any depth."""
    pieces, pending = [LIST_OPENING], [enumerate(outermost)]
    while pending:
        for position, item in pending[-1]:
            pieces.append(", " * (position > 0))
            if isinstance(item, DmlList):
                pieces.append(LIST_OPENING)
                pending.append(enumerate(item))
                break
            pieces.append(text_of_element(item))
        else:
            pieces.append("]")
            pending.pop()
    return "".join(pieces)


@operator("toString", distributed="rectangles.to_string")
def TO_STRING(
    target: Matrix | Scalar | DmlList,
    rows: int = 100,
    cols: int = 100,
    decimal: int = 3,
    sparse: bool = False,
    sep: str = " ",
    linesep: str = "\n",
) -> str:
    """The first `rows` and `cols` of a matrix as text. `sparse=TRUE` gives a line for each non-zero cell."""
    if isinstance(target, int | float | str):
        return format_scalar(target)

    def element(item: Value) -> str:
        if facts_of(item).kind is Kind.FRAME:
            return f"\nFrame:\n{text_of(item)}"
        text = str(TO_STRING(item, rows, cols, decimal, sparse, sep, linesep))
        return f"\nMatrix:\n{text}" if facts_of(item).is_matrix else text

    if isinstance(target, DmlList):
        return _list_text(target, element)
    rows, cols = (size if most < 0 else min(most, size) for most, size in zip((rows, cols), target.shape))
    if rows == 0 or cols == 0:
        require_memory(0 if sparse else rows * len(linesep), f"the text of {rows} rows")
        return "" if sparse else linesep * rows
    corner = SLICE(target, 0, rows, 0, cols)
    if sparse:
        cells = as_sparse(corner)
        require_memory(cells.nnz * (max(decimal, 0) + 7), f"the text of {cells.nnz} cells")
        places = zip((cells.row_of_each() + 1).tolist(), (cells.indices + 1).tolist(), cells.data.tolist())
        return "".join(f"{i}{sep}{j}{sep}{format_cell(x, decimal)}{linesep}" for i, j, x in places)
    require_memory(rows * cols * (max(decimal, 0) + 3), f"the text of a {rows} x {cols} matrix")
    lines = (sep.join([format_cell(x, decimal) for x in row.tolist()]) for row in as_dense(corner))
    return "".join(line + linesep for line in lines)
