"""Reading and assigning variables, in their slots among the words."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from operator import or_

from matfuse.loops.fused.tiles import Entries, Pattern
from matfuse.loops.ir import I32, I64
from matfuse.loops.nest import sparse
from matfuse.loops.nest import words as w
from matfuse.loops.nest.checks import Number, Unsupported, number
from matfuse.loops.nest.program import NUMBERS, Tag, Type
from matfuse.loops.nest.tensors import Buffer, SparseRows, Tensor
from matfuse.loops.nest.workshop import Site, Workshop
from matfuse.loops.values import Pointer, Size


def words_of(site: Site, name: str) -> Pointer:
    return site.words + site.layout.slot(name)


def require_tag(b: Workshop, name: str, expected: Type) -> None:
    if not expected:
        raise Unsupported
    tag = words_of(b.site, name)[w.TAG]
    b.require(reduce(or_, [tag == each for each in sorted(expected)]))


def read_number(b: Workshop, name: str, expected: Type) -> Number:
    words = words_of(b.site, name)
    return number(NUMBERS.intersection(expected), words[w.TAG], words[w.BITS])


def read_matrix(b: Workshop, name: str, expected: Type, dies: bool) -> Tensor:
    ((tag, (known_rows, known_cols)),), words = expected.items(), words_of(b.site, name)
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
    buffer = Buffer(words.pointer(w.ADDRESS), stride, b.site.layout.slot(name), True, dies, False)
    return Tensor.stored(buffer, (rows, cols))


def assign_number(site: Site, name: str, value: Number) -> None:
    words = words_of(site, name)
    words[w.TAG], words[w.BITS] = value.tag, value.bits


def assign_matrices(site: Site, matrices: Mapping[str, tuple[Tag, Tensor]]) -> None:
    """All at once. Each variable swaps buffers with the slot that holds its value, so no cell is copied."""
    places = {name: X.place.buffer.slot for name, (_, X) in matrices.items() if X.is_whole and X.place.buffer}
    for name, (tag, X) in matrices.items():
        slot, words = site.layout.slot(name), words_of(site, name)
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
            site.layout.reserve(slot, site.layout.capacities.get(source, 0))  # the two will take turns
            for word in w.BUFFER:
                words[word], site.words[source + word] = site.words[source + word], words[word]
            places = {other: source if place == slot else place for other, place in places.items()}
