"""The names and types of a frame's columns: asking for them, detecting types, and converting."""

from matfuse.ir import Facts
from matfuse.ops.definition import operator
from matfuse.ops.library.frames.shared import frame_cells, frame_facts, like, one_row, pa, pc, row_texts
from matfuse.values.frame import Column, Frame
from matfuse.values.spellings import MARK

# SystemDS takes a decimal for FP32 if it is this short, or else this small.
SHORT_DECIMAL, SMALL_DECIMAL = 7, 1e4


def _row_facts(F: Facts) -> Facts:
    return frame_facts(1, F.cols)


@operator("colnames", facts=_row_facts, distributed="frames.header")
def COLUMN_NAMES(F: Frame) -> Frame:
    """The names of the columns, as one row."""
    return one_row(F.names)


@operator("typeof", facts=_row_facts, distributed="frames.header")
def COLUMN_TYPES(F: Frame) -> Frame:
    """The types of the columns, as one row."""
    return one_row(F.types)


@operator("detectSchema", facts=_row_facts)
def DETECT_SCHEMA(F: Frame) -> Frame:
    """The narrowest type for each column, as one row. `·n` follows it if there is a null, but for STRING."""
    types = zip(map(_narrowest, F.columns), (column.cells.null_count for column in F.columns))
    return one_row([f"{type}{MARK}n" if nulls and type != "STRING" else type for type, nulls in types])


@operator("applySchema", facts=like)
def APPLY_SCHEMA(F: Frame, schema: Frame) -> Frame:
    """The columns converted to the types that the one row of `schema` names."""
    return Frame(map(frame_cells.convert, F.columns, types_in(schema, F)), F.shape[0])


def types_in(schema: Frame, F: Frame) -> list[str]:
    return [frame_cells.type_named(name) for name in row_texts(schema, F.shape[1], "the schema")]


def _narrowest(column: Column) -> str:
    text = frame_cells.as_text(Column.of(column.name, column.type, column.cells.unique().drop_null()))
    text = text.filter(pc.not_equal(text, ""))
    if not len(text):
        return column.type

    def all_fit(type: str) -> bool:
        return bool(pc.all(frame_cells.fits(text, type, missing=())).as_py())

    if not all_fit("FP64"):
        return "CHARACTER" if all_fit("CHARACTER") else "STRING"
    numbers = frame_cells.parse(text, "FP64")
    if not pc.any(pc.is_nan(numbers)).as_py():
        for type in ("BOOLEAN", "INT32", "INT64"):
            if all_fit(type):
                return type
    # FP32 must print as the same decimal, and must not round a column that is binary already.
    singles = numbers.cast(pa.float32(), safe=False)
    kept = (singles if column.type == "FP64" else singles.cast(pa.string())).cast(pa.float64())
    is_modest = pc.or_(
        pc.less_equal(pc.utf8_length(text), SHORT_DECIMAL), pc.less(pc.abs(numbers), SMALL_DECIMAL)
    )
    survives = pc.or_(pc.and_(pc.equal(kept, numbers), is_modest), pc.invert(pc.is_finite(numbers)))
    return "FP32" if pc.all(survives).as_py() else "FP64"
