"""Frames: tables whose columns each have a name and a type. Arrow is imported only once one is made."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from matfuse.support.errors import ArgumentError
from matfuse.values.kinds import Structured

ARROW_TYPES = {
    "STRING": "string",
    "FP64": "double",
    "FP32": "float",
    "INT64": "int64",
    "INT32": "int32",
    "BOOLEAN": "bool",
    "CHARACTER": "string",
}


class Column(NamedTuple):
    name: str
    type: str  # a key of ARROW_TYPES
    cells: Any  # an Arrow chunked array of that type
    # Only the columns of a fitted transform have these.
    distinct: int = -1
    imputed: str | None = None

    @property
    def is_fitted(self) -> bool:
        return self.distinct >= 0 or self.imputed is not None

    @staticmethod
    def of(name: str, type: str, cells: Any) -> Column:
        """From an Arrow array, a NumPy vector or a list, whose values are of that type already."""
        import pyarrow as pa

        if not isinstance(cells, pa.Array | pa.ChunkedArray):
            try:
                cells = pa.array(cells, pa.type_for_alias(ARROW_TYPES[type]))
            except UnicodeEncodeError as fault:
                raise ArgumentError(
                    f"a frame cannot hold {fault.object[:60]!a}: it is not valid Unicode"
                ) from None
        return Column(name, type, pa.chunked_array([cells]) if isinstance(cells, pa.Array) else cells)


class Frame(Structured):
    """A table of equally long columns, in which any cell may be null."""

    kind = "frame"

    def __init__(self, columns: Iterable[Column], rows: int = 0) -> None:
        """`rows` matters only when there are no columns."""
        self.columns = tuple(columns)
        self.shape = (len(self.columns[0].cells) if self.columns else rows, len(self.columns))

    @staticmethod
    def from_arrow(table: Any) -> Frame:
        """From an Arrow table. Categories are decoded, small types widened, and dates become strings."""
        return Frame(map(_from_arrow, table.column_names, table.columns), table.num_rows)

    def to_arrow(self) -> Any:
        """An Arrow table on the same memory."""
        import pyarrow as pa

        return pa.Table.from_arrays([column.cells for column in self.columns], names=self.names)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def types(self) -> list[str]:
        return [column.type for column in self.columns]

    @property
    def nbytes(self) -> int:
        return sum(column.cells.nbytes for column in self.columns)

    def named(self, names: Sequence[str]) -> Frame:
        return Frame((column._replace(name=name) for column, name in zip(self.columns, names)), self.shape[0])

    def row_range(self, start: int, stop: int) -> Frame:
        """Rows `start` to `stop - 1`, sharing their cells."""
        rows = max(min(stop, self.shape[0]) - start, 0)
        return Frame((c._replace(cells=c.cells.slice(start, rows)) for c in self.columns), rows)

    def __reduce__(self) -> tuple[Any, ...]:
        import pyarrow as pa

        # Arrow pickles all of the array that a slice was cut from, so each chunk is copied first.
        def compact(cells: Any) -> Any:
            return pa.chunked_array([pa.concat_arrays([chunk]) for chunk in cells.chunks], cells.type)

        return Frame, ([c._replace(cells=compact(c.cells)) for c in self.columns], self.shape[0])

    def __repr__(self) -> str:
        return f"<{self.shape[0]} x {self.shape[1]} frame>"


def default_names(count: int) -> list[str]:
    return [f"C{number}" for number in range(1, count + 1)]


def _from_arrow(name: str, cells: Any) -> Column:
    import pyarrow as pa

    source = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    if pa.types.is_boolean(source):
        kind = "BOOLEAN"
    elif pa.types.is_integer(source):
        kind = "INT32" if source.bit_width < 32 or source == pa.int32() else "INT64"
    elif pa.types.is_floating(source) or pa.types.is_decimal(source):
        kind = "FP32" if source.bit_width <= 32 and not pa.types.is_decimal(source) else "FP64"
    else:
        kind = "STRING"
    try:
        cells = cells.cast(source)
        if pa.types.is_decimal(source):  # Arrow's own cast multiplies by 0.01, and so rounds twice
            cells = cells.cast(pa.string())
        return Column(name, kind, cells.cast(pa.type_for_alias(ARROW_TYPES[kind])))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as refusal:
        raise ArgumentError(f"a frame cannot hold column `{name}`, of type {source}: {refusal}") from None
