"""What the frame operators share. Every script imports them and few use one, so Arrow loads at first use."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from matfuse.ir import Facts, Kind
from matfuse.ir.facts import Size
from matfuse.support.errors import ShapeError
from matfuse.values import Scalar
from matfuse.values.frame import Column, Frame, default_names


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)


pa: Any = _LazyModule("pyarrow")
pc: Any = _LazyModule("pyarrow.compute")
if TYPE_CHECKING:
    from matfuse.values import frame_cells
else:
    frame_cells = _LazyModule("matfuse.values.frame_cells")

__all__ = ["column_of", "frame_cells", "frame_facts", "like", "one_row", "pa", "pc", "row_texts"]

A = TypeVar("A")
B = TypeVar("B")

FEWEST_ROWS_FOR_THREADS = 4096
SCALAR_TYPES: dict[type, str] = {bool: "BOOLEAN", int: "INT64", float: "FP64", str: "STRING"}


def across_columns(frame: Frame, function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """`map`, on several threads if the frame's columns are long enough to repay starting them."""
    from matfuse.io.threads import in_parallel

    return in_parallel(function, items) if frame.shape[0] >= FEWEST_ROWS_FOR_THREADS else map(function, items)


def frame_facts(rows: Size = None, cols: Size = None) -> Facts:
    return Facts(Kind.FRAME, (rows, cols))


def like(F: Facts, *_: Facts) -> Facts:
    """The facts of a frame with the shape of the first input."""
    return frame_facts(F.rows, F.cols)


def column_of(value: Scalar, name: str = "C1") -> Column:
    return Column.of(name, SCALAR_TYPES[type(value)], [value])


def one_row(texts: Sequence[str]) -> Frame:
    return Frame(
        (Column.of(name, "STRING", [text]) for name, text in zip(default_names(len(texts)), texts)), 1
    )


def row_texts(row: Frame, cols: int, what: str) -> list[str]:
    """The cells of a frame that must have one row, with a cell for each of `cols` columns."""
    if row.shape != (1, cols):
        raise ShapeError(f"{what} must be a 1 x {cols} frame, not {row.shape[0]} x {row.shape[1]}")
    return [frame_cells.as_text(column)[0].as_py() or "" for column in row.columns]
