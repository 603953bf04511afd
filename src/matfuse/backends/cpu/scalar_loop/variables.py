"""The kernel's side of the state: reading and writing variables, and the cells of matrices."""

from __future__ import annotations

from dataclasses import dataclass, replace

from matfuse.backends.cpu.scalar_loop.state import BITS, COLS, IS_WRITABLE, ROWS, TAG, Layout
from matfuse.backends.cpu.scalar_loop.values import Checked, Number, Tag, Unsupported, number
from matfuse.loops.builder import Kernel
from matfuse.loops.ir import I32, I64
from matfuse.loops.values import Pointer, Value

Tags = dict[str, frozenset[Tag]]  # all that each variable may hold, anywhere in the nest


@dataclass(frozen=True, eq=False)
class Matrix:
    """A variable's matrix, with the writes that the block has made so far, which are stored at its end."""

    name: str
    tags: frozenset[Tag]
    words: Pointer
    data: Pointer
    indptr: Pointer
    indices: Pointer
    pending: tuple[tuple[Value, Value], ...] = ()  # positions and values

    def size(self, axis: int) -> Value:
        return self.words[(ROWS, COLS)[axis]]

    def read(self, k: Kernel, row: Value, col: Value) -> Value:
        position = row * self.size(1) + col
        if Tag.SPARSE not in self.tags:
            cell = self.data[position]
        else:
            found = k.variable(0.0)
            with k.when(self.words[TAG] == Tag.DENSE) as otherwise:
                found.value = self.data[position]
                otherwise()
                low, high = k.variable(self.indptr[row]), k.variable(self.indptr[row + 1])
                with k.loop() as go_on_while:
                    go_on_while(low.value < high.value)
                    middle = low.value + high.value >> 1
                    there = self.indices[middle]
                    found.value = k.where(there == col, self.data[middle], found.value)
                    low.value = k.where(there <= col, middle + 1, low.value)
                    high.value = k.where(there >= col, middle, high.value)
            cell = found.value
        for written, value in self.pending:
            cell = k.where(position == written, value, cell)
        return cell

    def written(self, c: Checked, row: Value, col: Value, value: Value) -> Matrix:
        if not self.pending:
            c.require(self.words[IS_WRITABLE] != 0)
        return replace(self, pending=(*self.pending, (row * self.size(1) + col, value)))

    def store(self) -> None:
        for position, value in self.pending:
            self.data[position] = value


class Variables:
    """Assigning a variable adds to its `tags`. The nest is emitted again until they no longer grow."""

    def __init__(self, k: Kernel, layout: Layout, tags: Tags) -> None:
        self.layout, self.tags, self.words = layout, dict(tags), k.array(I64)
        self.matrices = {
            name: Matrix(name, tags[name], self.words + at, k.array(), k.array(I32), k.array(I32))
            for name, at in layout.matrices.items()
        }

    def matrix(self, c: Checked, name: str) -> Matrix:
        self._require_native(c, name, self.layout.matrices[name])
        return self.matrices[name]

    def number(self, c: Checked, name: str) -> Number:
        at = self._offset(name)
        return number(self._require_native(c, name, at), self.words[at + TAG], self.words[at + BITS])

    def assign(self, name: str, value: Number) -> None:
        at = self._offset(name)
        self.tags[name] |= value.tags
        self.words[at + BITS] = value.bits
        if len(self.tags[name]) > 1:
            self.words[at + TAG] = value.tag

    def forget(self, name: str) -> None:
        if name in self.layout.numbers:
            self.tags[name] |= {Tag.OTHER}
            self.words[self.layout.numbers[name] + TAG] = Tag.OTHER

    def _offset(self, name: str) -> int:
        if name not in self.layout.numbers:
            raise Unsupported
        return self.layout.numbers[name]

    def _require_native(self, c: Checked, name: str, at: int) -> frozenset[Tag]:
        native = self.tags[name] - {Tag.OTHER}
        if not native:
            raise Unsupported
        if native != self.tags[name]:
            c.require(self.words[at + TAG] != Tag.OTHER)
        return native
