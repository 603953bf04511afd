"""Copying a tile of a strided view into C order, in cache."""

from __future__ import annotations

from collections.abc import Sequence

from matfuse.loops.builder import Kernel
from matfuse.loops.fused.tiles import cells_in, fill, is_one
from matfuse.loops.values import LINE, Pointer, Size, Value

COLUMNS_AHEAD, LONGEST_FETCHED = 16, 64


def pack(k: Kernel, source: Pointer, out: Pointer, sizes: Sequence[Size], strides: Sequence[Size]) -> None:
    """Axis by axis, from the outermost."""
    while len(sizes) > 1 and is_one(sizes[-1]):
        sizes, strides = sizes[:-1], strides[:-1]
    if len(sizes) > 1:
        step = cells_in(sizes[1:])
        with k.range(0, sizes[0]) as i:
            pack(k, source + i * strides[0], out + i * step, sizes[1:], strides[1:])
        return
    with k.when(k.constant(strides[0]) == 1) as otherwise:
        for [(j, lanes)] in k.vectors(0, sizes[0]):
            out[j] = source.load(j, lanes)
        otherwise()
        with k.range(0, sizes[0]) as j:
            out[j] = source.load(j * strides[0], 1)


def pad(
    k: Kernel,
    source: Pointer,
    out: Pointer,
    sizes: Sequence[Size],
    strides: Sequence[Size],
    window: Sequence[tuple[Size, Size]],
) -> None:
    """`source` goes from a start to a stop along each axis, perhaps outside the tile. The rest is zero."""
    low, high = [k.smaller(k.larger(bound, 0), sizes[0]) for bound in window[0]]
    step, first = cells_in(sizes[1:]), source + (low - window[0][0]) * strides[0]
    fill(k, out, 0, low * step)
    fill(k, out, high * step, sizes[0] * step)
    if all(map(is_one, sizes[1:])):
        pack(k, first, out + low, [high - low], strides)
        return
    with k.range(low, high) as i:
        pad(k, first + (i - low) * strides[0], out + i * step, sizes[1:], strides[1:], window[1:])


def pack_transposed(
    k: Kernel, source: Pointer, out: Pointer, rows: Value, width: Size, strides: Sequence[Size]
) -> None:
    """With the rows innermost, so that each line of a transposed matrix is fetched once."""
    with k.range(0, width) as j:
        column = source + j * strides[1]
        # Runs this short end before the processor sees a pattern in them.
        with (
            k.when((rows <= LONGEST_FETCHED) & (j + COLUMNS_AHEAD < width)),
            k.range(0, rows + LINE - 1, LINE) as i,
        ):
            column.prefetch(COLUMNS_AHEAD * strides[1] + i * strides[0])
        with k.range(0, rows) as i:
            out[i * width + j] = column.load(i * strides[0], 1)
