"""`table`, which is how DML gathers and scatters: `table(seq(1, n), index, n, m) %*% X` picks rows of `X`."""

from __future__ import annotations

from collections.abc import Hashable

from matfuse.loops.fused.tiles import Entries, Pattern, is_one
from matfuse.loops.ir import F64, I32, I64
from matfuse.loops.nest import sparse
from matfuse.loops.nest.builders import BlockBuilder
from matfuse.loops.nest.checks import is_same
from matfuse.loops.nest.tensors import Affine, Pair, Reader, SparseRows, Tensor


def table(
    b: BlockBuilder, down: Tensor, across: Tensor, weights: Tensor, sizes: Pair, key: Hashable
) -> Tensor:
    """Of three columns. A category that is NaN or outside the table is left to the reference."""
    k, count = b.k, down.sizes[0]
    counts_rows = (
        isinstance(down.cells, Affine) and down.cells.buffer is None and is_same(down.cells.offset, 1)
    )
    is_indicator = counts_rows and is_one(down.place.strides[0])
    b.charge(sparse.NANOSECONDS_PER_ENTRY, count)
    if is_indicator:
        b.equal(count, sizes[0])
        starts, columns, data = [b.new((count + 1, 1)).place.cells for _ in range(3)]
        pattern = Pattern(starts.viewed_as(I32), columns.viewed_as(I32), k.constant(count), k.constant(count))
        pattern.starts[count] = count
        result = sparse.as_tensor(SparseRows(Entries(data, pattern), sizes, k.constant(0), True))
    else:
        result = sparse.zeros(b, sizes, key)
    with k.range(0, count) as at:
        cell = Reader(k, at, 0)
        for category, size in [*zip((down, across), sizes)][is_indicator:]:
            b.require((cell[category.cells] >= 1) & (cell[category.cells] < k.constant(size + 1).to(F64)))
        i, j = [cell[category.cells].to(I64) - 1 for category in (down, across)]
        if is_indicator:
            pattern.starts[at], pattern.columns[at], data[at] = at, j, cell[weights.cells]
        else:
            target = Reader(k, i, j)
            target[result.place] = target[result.cells] + cell[weights.cells]
    return result
