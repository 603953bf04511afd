"""Reading and assigning variables, in their slots among the words."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from operator import or_

from matfuse.loops.fused.tiles import Entries, Pattern
from matfuse.loops.ir import I32, I64
from matfuse.loops.nest import sparse
from matfuse.loops.nest import words as w
from matfuse.loops.nest.builders import BlockBuilder, NestBuilder
from matfuse.loops.nest.checks import Number, Unsupported, number
from matfuse.loops.nest.program import NUMBERS, Tag, Type
from matfuse.loops.nest.tensors import Buffer, SparseRows, Tensor
from matfuse.loops.values import Pointer, Size


def words_of(builder: NestBuilder, name: str) -> Pointer:
    return builder.words + builder.layout.slot(name)


def require_tag(b: BlockBuilder, name: str, expected: Type) -> None:
    if not expected:
        raise Unsupported
    tag = words_of(b.builder, name)[w.TAG]
    b.require(reduce(or_, [tag == each for each in sorted(expected)]))


def read_number(b: BlockBuilder, name: str, expected: Type) -> Number:
    words = words_of(b.builder, name)
    return number(NUMBERS.intersection(expected), words[w.TAG], words[w.BITS])


def read_matrix(b: BlockBuilder, name: str, expected: Type, dies: bool) -> Tensor:
    ((tag, (known_rows, known_cols)),), words = expected.items(), words_of(b.builder, name)
    rows: Size = words[w.ROWS] if known_rows is None else known_rows
    cols: Size = words[w.COLS] if known_cols is None else known_cols
    if tag is Tag.SPARSE:
        count = b.k.constant(rows)
        pattern = Pattern(words.pointer(w.INDPTR, I32), words.pointer(w.INDICES, I32), count, count)
        return sparse.as_tensor(
            SparseRows(Entries(words.pointer(w.DATA), pattern), (rows, cols), words[w.SOURCE])
        )
    if tag not in (Tag.DENSE, Tag.SPREAD):
        raise Unsupported
    stride = words[w.STRIDE] if known_cols is None else cols
    buffer = Buffer(words.pointer(w.ADDRESS), stride, b.builder.layout.slot(name), True, dies, False)
    return Tensor.stored(buffer, (rows, cols))


def assign_number(builder: NestBuilder, name: str, value: Number) -> None:
    words = words_of(builder, name)
    words[w.TAG], words[w.BITS] = value.tag, value.bits


def assign_matrices(builder: NestBuilder, matrices: Mapping[str, tuple[Tag, Tensor]]) -> None:
    """All at once. Each variable swaps buffers with the slot that holds its value, so no cell is copied."""
    places = {name: X.place.buffer.slot for name, (_, X) in matrices.items() if X.is_whole and X.place.buffer}
    for name, (tag, X) in matrices.items():
        slot, words = builder.layout.slot(name), words_of(builder, name)
        words[w.TAG], (words[w.ROWS], words[w.COLS]) = tag, X.sizes
        if X.pattern:
            cells, pattern = X.pattern.entries
            for word, array in ((w.INDPTR, pattern.starts), (w.INDICES, pattern.columns), (w.DATA, cells)):
                words[word] = array.address.to(I64)
            words[w.SOURCE] = X.pattern.source
            continue
        source = places.pop(name)
        assert source and X.place.buffer
        words[w.STRIDE] = X.place.buffer.stride
        if source != slot:
            builder.layout.reserve(slot, builder.layout.capacities.get(source, 0))  # the two will take turns
            for word in w.BUFFER:
                words[word], builder.words[source + word] = builder.words[source + word], words[word]
            places = {other: source if place == slot else place for other, place in places.items()}
