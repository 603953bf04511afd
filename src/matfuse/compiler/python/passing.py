"""Numbers and arrays on their way between Python and machine code, through the words."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from matfuse.compiler.python.cells import element_for
from matfuse.compiler.python.code import Code
from matfuse.compiler.python.kinds import NUMBERS, ArrayKind
from matfuse.compiler.python.state import Geometry, State, address_of
from matfuse.compiler.python.values import Array, Complex, Place, Scalar, known
from matfuse.loops.ir import FLOATS, I64, POINTER
from matfuse.loops.values import Size, Value

Reader: TypeAlias = Callable[[State], Any]
Writer: TypeAlias = Callable[[State, Any], None]

FORMATS = {"b": "q", "i": "q", "u": "Q", "f": "d"}


def incoming_scalar(k: Code, kind: type, source: int | None = None) -> tuple[Scalar, Writer]:
    dtype, word = NUMBERS[kind], k.new_words(2)
    element = element_for(dtype)
    if dtype.kind == "c":
        both = Complex(k.incoming(word, element), k.incoming(word + 1, element))
        pack = struct.Struct("dd").pack_into
        return Scalar(kind, both, source), lambda state, z: pack(state.ints, 8 * word, z.real, z.imag)
    pack, plain = struct.Struct(FORMATS[dtype.kind]).pack_into, float if dtype.kind == "f" else int
    return Scalar(kind, k.incoming(word, element), source), lambda state, x: pack(
        state.ints, 8 * word, plain(x)
    )


def incoming_array(
    k: Code, kind: ArrayKind, owner: Size, origin: int | None, known_sizes: Sequence[Size | None] = ()
) -> tuple[Array, Writer]:
    rank, given = len(kind.ones), known_sizes or [1 if is_one else None for is_one in kind.ones]
    word, pack = k.new_words(1 + 2 * rank), struct.Struct(f"{1 + 2 * rank}q").pack_into
    shape = [k.incoming(word + 1 + axis, I64) if size is None else size for axis, size in enumerate(given)]
    moving = [axis for axis in kind.order if not (kind.ones[axis] or kind.repeats[axis])]
    fixed: dict[int, Size] = {axis: 0 for axis in range(rank) if kind.repeats[axis]}
    stride: Size = kind.dtype.itemsize
    for axis in reversed(moving if kind.is_dense else moving[-1:] if kind.is_unit else []):
        fixed[axis], stride = stride, known(stride * shape[axis])
    strides = [
        fixed[axis] if axis in fixed else k.incoming(word + 1 + rank + axis, I64) for axis in range(rank)
    ]
    place = Place(k.incoming(word, POINTER), tuple(strides), owner, 0, kind.is_dense, origin)

    def write(state: State, array: Any) -> None:
        pack(state.ints, 8 * word, address_of(array), *array.shape, *array.strides)

    return Array(kind.dtype, shape, kind.order, place, kind.is_writeable), write


def word_reader(k: Code, value: Size) -> Reader:
    if not isinstance(value, Value) or value.number is not None:
        number = value.number if isinstance(value, Value) else value
        return lambda state: number
    word = k.home(value)
    if value.element in FLOATS:
        return lambda state: state.floats[word]
    return (
        (lambda state: state.ints[word] % 2**64) if value.element == "u64" else lambda state: state.ints[word]
    )


def sizes_reader(k: Code, sizes: Sequence[Size]) -> Callable[[State], list[int]]:
    sizes = [*map(known, sizes)]
    words = [(k.home(size), 0) if isinstance(size, Value) else (None, size) for size in sizes]
    return lambda state: [number if word is None else state.ints[word] for word, number in words]


def scalar_reader(k: Code, scalar: Scalar) -> Reader:
    kind, source = scalar.type, word_reader(k, scalar.path_source)
    if scalar.source is not None:
        return lambda state: state.entry[source(state)]
    if isinstance(scalar.cell, Complex):
        real, imag = (word_reader(k, part) for part in scalar.cell)
        read: Reader = lambda state: complex(real(state), imag(state))  # noqa: E731
    else:
        read = word_reader(k, scalar.cell)
    return lambda state: state.entry[found] if (found := source(state)) else kind(read(state))


def array_reader(k: Code, array: Array) -> Callable[[State], tuple[int, int, Geometry]]:
    """Gives its owner, its token and its geometry."""
    place, rank, dtype, is_writeable = array.place, array.ndim, array.dtype, array.is_writeable
    read = sizes_reader(k, [place.owner, place.token, place.data, *array.shape, *place.strides])

    def geometry(state: State) -> tuple[int, int, Geometry]:
        owner, token, address, *sizes = read(state)
        return owner, token, Geometry(dtype, address, tuple(sizes[:rank]), tuple(sizes[rank:]), is_writeable)

    return geometry
