"""A frame as text."""

from matfuse.ir import Facts
from matfuse.ops.checks import require_at_least
from matfuse.ops.definition import operator
from matfuse.ops.library.frames.shared import frame_cells
from matfuse.values.frame import Column, Frame
from matfuse.values.text import format_cell, format_scalar


def _text_facts(target: Facts, rows: Facts, cols: Facts, *_: Facts) -> Facts:
    require_at_least("toString", 0, rows=rows, cols=cols)
    return Facts.scalar(str)


@operator("toString", facts=_text_facts, distributed="frames.to_string")
def FRAME_TO_STRING(
    target: Frame,
    rows: int = 100,
    cols: int = 100,
    decimal: int = 3,
    sparse: bool = False,
    sep: str = " ",
    linesep: str = "\n",
) -> str:
    """A frame's size, and the names, types and cells of its first `rows` and `cols`."""
    corner = Frame(target.columns[:cols], target.shape[0]).row_range(0, rows)
    lines = [
        [f"# FRAME: nrow = {target.shape[0]}, ncol = {target.shape[1]}"],
        ["#", *corner.names],
        ["#", *corner.types],
        *zip(*(_shown(column, 3 if decimal < 0 else decimal) for column in corner.columns)),
    ]
    return "".join(sep.join(line) + linesep for line in lines)


def _shown(column: Column, decimal: int) -> list[str]:
    cells = (frame_cells.as_text(column) if column.type == "FP32" else column.cells).to_pylist()
    return [
        "null"
        if cell is None
        else format_cell(cell, decimal)
        if column.type == "FP64"
        else format_scalar(cell)
        for cell in cells
    ]
