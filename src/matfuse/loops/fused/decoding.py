"""Decoding a tile of a compressed matrix, in cache."""

from __future__ import annotations

from matfuse.loops.builder import Kernel
from matfuse.loops.ir import BITS, I64
from matfuse.loops.values import Pointer, Size, Value


def decode(k: Kernel, table: Pointer, first_row: Value, rows: Value, cols: Size, out: Pointer) -> None:
    """A column at a time. `table` is the matrix's `column_table`."""
    with k.range(0, cols) as j:
        column, cells = table + 4 * j, out + j
        code_bytes, entries, stride = column[1], column.pointer(2), column[3]
        for size in (0, 1, 2):
            with k.when(code_bytes == size):
                codes = column.pointer(0, BITS[size]) + first_row if size else None
                with k.range(0, rows) as i:
                    entry = codes.load(i, 1).to(I64) if codes else first_row + i
                    cells[i * cols] = entries[entry * stride]
