"""Lines of `row column value`, which the text format and Matrix Market share."""

from __future__ import annotations

import re
from typing import IO, Any

import numpy as np

from matfuse.io.description import Cells, Damage
from matfuse.values import Matrix, as_sparse
from matfuse.values.sparse import index_type
from matfuse.values.spellings import NUMBER, quoted

COMMENT = re.compile(rb"(?m)^[ \t]*[%#][^\r\n]*")
ONE_SPACE = bytes.maketrans(b"\t\x1a", b"  ")


def parse_fields(text: bytes, types: list[Any]) -> list[Any]:
    """A vector for each field of the lines. `types` are NumPy's; blank lines and comments are passed over."""
    try:
        return _columns(text, types)
    except ValueError:
        text = _tidied(text)
    try:
        return _columns(text, types)
    except ValueError as refusal:
        raise _first_damage(text, types) or Damage(
            f"cannot parse the lines from here on: {refusal}", 0
        ) from None


def parse_cells(text: bytes, shape: tuple[int, int], has_values: bool = True) -> Cells:
    """The cells, checked to lie inside the matrix. `0 0 0` stands for no cell."""
    index = index_type(*shape)
    rows, cols, *rest = parse_fields(text, [index, index, np.float64][: 2 + has_values])
    values = rest[0] if has_values else np.ones(len(rows))
    if len(rows) and (min(rows.min(), cols.min()) < 1 or rows.max() > shape[0] or cols.max() > shape[1]):
        is_cell = (rows != 0) | (cols != 0) | (values != 0)
        is_outside = np.column_stack([(rows < 1) | (rows > shape[0]), (cols < 1) | (cols > shape[1])])
        for at, field in np.argwhere(is_outside & is_cell[:, None])[:1]:
            if min(rows[at], cols[at]) < 1:
                message = f"there is no cell ({rows[at]}, {cols[at]}): rows and columns count from 1"
            else:
                message = f"cell ({rows[at]}, {cols[at]}) is outside the {shape[0]} x {shape[1]} matrix"
            raise Damage(message, line_of_entry(text, at), int(field))
        rows, cols, values = rows[is_cell], cols[is_cell], values[is_cell]
    return Cells(rows - 1, cols - 1, values, len(rows))


def line_of_entry(text: bytes, entry: int) -> int:
    return [number for number, line in enumerate(_tidied(text).splitlines()) if line][entry]


def write_cells(matrix: Matrix, file: IO[bytes], first_row: int) -> None:
    import pyarrow.compute as pc

    from matfuse.io.printing import integers, write_rows
    from matfuse.values.frame_cells import format_doubles

    def lines(rows: Matrix, start: int) -> Any:
        cells = as_sparse(rows)
        row_numbers = integers(cells.row_of_each().astype(np.int64) + (first_row + start + 1))
        return pc.binary_join_element_wise(
            row_numbers, integers(cells.indices + 1), format_doubles(cells.data), " "
        )

    write_rows(file, matrix, lines, every_cell=False)


def _columns(text: bytes, types: list[Any]) -> list[Any]:
    """Raises `ValueError` unless the lines are tidy and whole."""
    import pyarrow as pa
    import pyarrow.csv

    if b"x" in text or b"X" in text:  # Arrow would read 0x10 as 16
        raise ValueError("a number holds an x")
    if not text or text.isspace():
        return [np.empty(0, type) for type in types]
    names = [str(at) for at in range(len(types))]
    text = text if text.endswith(b"\n") else text + b"\n"
    table = pa.csv.read_csv(
        pa.BufferReader(text),
        pa.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
        pa.csv.ParseOptions(delimiter=" ", quote_char=False),
        pa.csv.ConvertOptions(column_types=dict(zip(names, map(pa.from_numpy_dtype, types))), null_values=[]),
    )
    chunks = [cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks() for cells in table.columns]
    return [np.frombuffer(chunk.buffers()[1], type, len(chunk)) for chunk, type in zip(chunks, types)]


def _tidied(text: bytes) -> bytes:
    """The same lines, with one space between fields and no comments."""
    text = text.translate(ONE_SPACE).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"%" in text or b"#" in text:
        text = COMMENT.sub(b"", text)
    while b"  " in text:
        text = text.replace(b"    ", b" ").replace(b"  ", b" ")
    text = text.replace(b"\n ", b"\n").replace(b" \n", b"\n").strip(b" ")
    # Fortran writes 1.5D+03.
    return re.sub(rb"(?<=[0-9.])[dD](?=[-+]?[0-9])", b"e", text) if b"D" in text or b"d" in text else text


def _first_damage(text: bytes, types: list[Any]) -> Damage | None:
    for number, line in enumerate(text.splitlines()):
        fields = line.decode(errors="replace").split(" ") if line else []
        if fields and len(fields) != len(types):
            message = f"this line has {len(fields)} field{'s' * (len(fields) != 1)}, not {len(types)}"
            return Damage(message, number, min(len(fields), len(types)))
        for at, (field, type) in enumerate(zip(fields, types)):
            if type is np.float64:
                if not re.match(NUMBER, field):
                    return Damage(f"{quoted(field)} is not a number", number, at)
            elif not re.fullmatch(r"-?[0-9]{1,19}", field) or abs(int(field)) > np.iinfo(type).max:
                return Damage(f"{quoted(field)} is not a {('row', 'column')[at]} of the matrix", number, at)
    return None
