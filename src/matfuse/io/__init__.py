"""Reading and writing files, whole or in independent pieces. `formats` has a module for each format.

`read` and `write` do everything on one machine. To share a read out, `describe` the file, give each of
its `pieces` to `read_piece`, and `check_totals`, all inside `unchanged_during`. To share a write out, hand
the folder that `writing_parts` yields to each `write_part`.
"""

from matfuse.io.description import Block, Cells, Description, Piece
from matfuse.io.reading import (
    check_totals,
    describe,
    described,
    memory_for,
    pieces,
    read,
    read_described,
    read_piece,
    unchanged_during,
)
from matfuse.io.writing import part_rows_multiple, plan_write, write, write_list, write_part, writing_parts

__all__ = [
    "Block", "Cells", "Description", "Piece", "check_totals", "describe", "described", "memory_for",
    "part_rows_multiple", "pieces", "plan_write", "read", "read_described", "read_piece", "unchanged_during",
    "write", "write_list", "write_part", "writing_parts",
]  # fmt: skip
