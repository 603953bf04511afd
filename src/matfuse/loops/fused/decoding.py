"""Decoding a tile of a compressed matrix, in cache."""

from __future__ import annotations

from matfuse.loops.builder import Kernel
from matfuse.loops.ir import BITS, I64
from matfuse.loops.values import Pointer, Size, Value

ROWS_AT_ONCE = 4


def decode(k: Kernel, table: Pointer, first_row: Value, rows: Value, cols: Size, out: Pointer) -> None:
    """A column at a time. `table` is the matrix's `column_table`."""
    with k.range(0, cols) as j:
        column = table + 5 * j
        cells, code_bytes, entries, stride = out + column[0], column[2], column.pointer(3), column[4]
        for size in (0, 1, 2):
            with k.when(code_bytes == size):
                codes = column.pointer(1, BITS[size]) + first_row if size else None
                for [(first, count)] in k.vectors(0, rows, width=ROWS_AT_ONCE):
                    run = [first + at for at in range(count)]
                    picked = [codes.load(i, 1).to(I64) if codes else first_row + i for i in run]
                    for at, cell in enumerate([entries[entry * stride] for entry in picked]):
                        (cells + first * cols)[at * cols] = cell
