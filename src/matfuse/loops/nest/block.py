"""One block of a nest: what is stored, what is overwritten, and how the variables stay intact until its end.

Matrices are written in place as late as possible. If a check can still fail after such a write, the old cells
are saved first, and put back when it does.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from matfuse.ir import Graph, Node
from matfuse.ir.polynomial import Polynomial
from matfuse.loops.fused.tiles import is_one
from matfuse.loops.ir import F64, I64, Body
from matfuse.loops.nest import scans, slots, sparse
from matfuse.loops.nest import words as w
from matfuse.loops.nest.builders import BlockBuilder
from matfuse.loops.nest.checks import Number, Typed, Unsupported, is_same
from matfuse.loops.nest.program import NUMBERS, TAG_OF_TYPE, Code, Tag, Types
from matfuse.loops.nest.tensors import (
    Affine,
    Buffer,
    Cells,
    Formula,
    Pair,
    Reader,
    Tensor,
    parts,
    with_leaves,
)
from matfuse.loops.values import Size, Value
from matfuse.ops.core.arithmetic import ADD, SUBTRACT
from matfuse.ops.core.concat import Concat
from matfuse.ops.core.update import Update
from matfuse.ops.core.view import size_of
from matfuse.ops.library.bounds import Range

LARGEST_EXPRESSION = 48  # parts, beyond which registers run out
LARGEST_REPLACED_BY_A_COPY = 1024  # cells


def replaced_variable(graph: Graph, node: Node) -> Node | None:
    """The large variable that this map's result will replace, such as the `W` of `W = W - step`."""
    if not (node.op.is_cellwise and node.facts.is_sized and node.facts.cells > LARGEST_REPLACED_BY_A_COPY):
        return None
    olds = [graph.variables.get(name) for name, value in graph.outputs.items() if value is node]
    same = [old for old in olds if old and old.facts.sizes == node.facts.sizes]
    return same[0] if same and not graph.readers[node] else None


def schedule(graph: Graph) -> list[Node]:
    """Each write in place comes after all that does not depend on it."""

    def may_overwrite(node: Node) -> bool:
        adds_sparse = node.op in (ADD, SUBTRACT) and any(source.facts.sparse for source in node.inputs)
        return adds_sparse or isinstance(node.op, Update | Concat) or bool(replaced_variable(graph, node))

    writing = set(filter(may_overwrite, graph.nodes))
    writes_before: dict[Node, int] = {}
    for node in graph.nodes:
        writes_before[node] = max([writes_before[x] for x in node.inputs], default=0) + (node in writing)
    return sorted(graph.nodes, key=lambda node: (writes_before[node], node not in writing))


class Values:
    """The value of each node that has been lowered. `operators.py` computes them."""

    def __init__(self, b: BlockBuilder, code: Code, inputs: Types, last_uses: Collection[str]) -> None:
        self.b, self.k, self.graph, self.results = b, b.k, code.graph, code.results
        self.inputs, self.last_uses = inputs, last_uses
        self.numbers: dict[Node, Number] = {}
        self.tensors: dict[Node, Tensor] = {}
        self.undoing = ExitStack()
        self._unread = {node: len(readers) for node, readers in self.graph.readers.items()}
        self._live: dict[Node, None] = {}  # matrices that a later node reads
        self._sizes: dict[Polynomial, Size] = {}  # equal sizes are one value, which spares comparing them
        self._indices: dict[Node, Value] = {}
        self._assigned: dict[str, tuple[Tag, Tensor]] = {}
        self._names: dict[Node, list[str]] = {}
        for name, node in self.graph.outputs.items():
            self._names.setdefault(node, []).append(name)

    # Operands

    def number(self, node: Node) -> Number:
        """A 1 x 1 matrix may stand for one."""
        if node in self.numbers:
            return self.numbers[node]
        if node in self.tensors:
            X = self.dense(node)
            for size in X.sizes:
                self.b.equal(size, 1)
            return Typed(Tag.DOUBLE, Reader(self.k, 0, 0)[X.cells])
        tag = TAG_OF_TYPE.get(type(node.value)) if node.is_literal else None
        if tag is None or (tag is Tag.INT and abs(node.value) >= 2**63):
            raise Unsupported
        return Typed(tag, self.k.constant(node.value, F64 if tag is Tag.DOUBLE else I64))

    def index(self, node: Node) -> Value:
        """Truncated, but an int may be of any size."""
        if node not in self._indices:
            given = self.number(node)
            self._indices[node] = (
                given.bits if given.tags == {Tag.INT} else self.k.constant(self.b.count(given))
            )
        return self._indices[node]

    def size(self, node: Node) -> Size:
        expression = size_of(node.facts)
        if isinstance(expression, int):
            return expression
        if expression not in self._sizes:
            given = self.number(node)
            size = given.bits if isinstance(node.op, Range) else self.b.count(given)
            if expression is None:
                return size
            self._sizes[expression] = size
        return self._sizes[expression]

    def tensor(self, node: Node) -> Tensor:
        """A number is a 1 x 1 matrix."""
        return self.tensors.get(node) or Tensor((1, 1), self.b.double(self.number(node)))

    def dense(self, node: Node) -> Tensor:
        """With no pattern."""
        X = self.tensor(node)
        return sparse.spread(self.b, X) if X.pattern else X

    def repeated(self, X: Tensor, sizes: Pair) -> Cells:
        """The cells of a matrix that broadcasts to these sizes. What is read many times is computed once."""
        if X.is_single or not any(is_one(mine) and not is_one(size) for mine, size in zip(X.sizes, sizes)):
            return X.cells
        is_ready = isinstance(X.cells, Affine) and (is_one(X.sizes[1]) or is_one(X.cells.strides[1]))
        return X.cells if is_ready or isinstance(X.cells, Value) else scans.evaluated(self.b, X).cells

    def copy(self, X: Tensor, key: Hashable = None) -> Tensor:
        return sparse.spread(self.b, X, key) if X.pattern else scans.evaluated(self.b, X, key)

    def key(self, node: Node) -> Hashable:
        """For memory that will hold the node's value."""
        return (node, None) if node in self._names else None

    # Nodes

    def read(self, node: Node) -> Number | Tensor:
        expected = self.inputs.get(node.name, {})
        if not node.facts.is_tensor:
            return slots.read_number(self.b, node.name, expected)
        dies = node.name in self.last_uses or node.name in self.graph.outputs
        X = slots.read_matrix(self.b, node.name, expected, dies)
        self._sizes.update(
            {a: size for a, size in zip(node.facts.sizes, X.sizes) if isinstance(a, Polynomial)}
        )
        is_updated = any(isinstance(x.op, Update) and x.inputs[0] is node for x in self.graph.readers[node])
        value = self.graph.outputs.get(node.name)
        is_updated |= value is not None and replaced_variable(self.graph, value) is node
        if is_updated and (buffer := _free_buffer(X)):
            self._require_writable(buffer, X.sizes)  # now, while there is nothing to undo
        return X

    def begin(self, node: Node) -> None:
        for source in set(node.inputs):
            self._unread[source] -= 1
            if not self._unread[source]:
                self._live.pop(source, None)

    def end(self, node: Node, value: Number | Tensor) -> None:
        """Keep the node's value: as an expression if one reader will evaluate it, and else in memory."""
        if not isinstance(value, Tensor):
            self.numbers[node] = value
            return
        X = value
        if any(X is self.tensors.get(source) for source in node.inputs):
            X = replace(X, is_whole=False)  # only one node may take over a buffer
        old = replaced_variable(self.graph, node)
        if old and isinstance(X.cells, Formula) and not X.pattern and _free_buffer(self.tensors[old]):
            self.overwrite(result := self.overwritable(node, old), X)
            X = result
        for name in self._names.get(node, ()):
            self._assigned[name] = assigned = self._as_result(node, name, X)
            X = X if X.pattern else assigned[1]
        is_shared = sum([reader.op.reads_cells for reader in self.graph.readers[node]]) > 1 and not X.pattern
        if X.is_single:
            X = Tensor((1, 1), sparse.total(self.b, X) if X.pattern else Reader(self.k, 0, 0)[X.cells])
        elif isinstance(X.cells, Formula) and (is_shared or len(list(parts(X.cells))) > LARGEST_EXPRESSION):
            X = self.copy(X)
        if any(is_one(size) and expected != 1 for size, expected in zip(X.sizes, node.facts.sizes)):
            # A front end allowed for a broadcast only where it knew of the 1.
            X = Tensor((self.k.constant(X.sizes[0]), self.k.constant(X.sizes[1])), self.copy(X).cells)
        self.tensors[node] = X
        if self._unread[node]:
            self._live[node] = None

    def commit(self) -> None:
        """Assign the variables. Nothing can fail from here on."""
        builder = self.b.builder
        numbers = {
            name: self.number(node) for name, node in self.graph.outputs.items() if name not in self._assigned
        }
        if not all(value.tags <= NUMBERS.intersection(self.results[name]) for name, value in numbers.items()):
            raise Unsupported
        for name in sorted(set(self.last_uses).difference(self.graph.outputs)):
            slots.words_of(builder, name)[w.TAG] = Tag.UNSET
        slots.assign_matrices(
            builder, {name: each for name, each in self._assigned.items() if not self._is_as_before(name)}
        )
        for name, value in numbers.items():
            slots.assign_number(builder, name, value)

    def _is_as_before(self, name: str) -> bool:
        """Whether at most its cells have changed."""
        (tag, new), old = self._assigned[name], self.tensors.get(self.graph.variables.get(name))  # type: ignore[arg-type]
        if not (old and old.is_whole and new.is_whole and tag in self.inputs[name]):
            return False
        is_at_home = new.place.buffer is not None and new.place.buffer.slot == self.b.builder.layout.slot(
            name
        )
        return is_at_home and all(map(is_same, old.sizes, new.sizes))

    def _as_result(self, node: Node, name: str, X: Tensor) -> tuple[Tag, Tensor]:
        ((tag, (_, cols)),) = self.results[name].items()
        if tag is Tag.SPARSE:
            if X.cells is not X.pattern or X.is_flipped:
                raise Unsupported
            return tag, X
        buffer = _free_buffer(X)
        if not (buffer and buffer.slot and (cols is None or is_same(buffer.stride, cols))):
            X = self.copy(X, (node, name))
        assert X.place.buffer
        X.place.buffer.is_free = False
        return tag, X

    # Writing in place

    def overwritable(self, node: Node, old: Node) -> Tensor:
        """The matrix `old`, or a copy if something needs it afterwards, to be changed into `node`."""
        X = self.tensor(old)
        if not (buffer := _free_buffer(X)):
            return self.copy(X, self.key(node))
        self._require_writable(buffer, X.sizes)
        for other in self._live:
            if any(leaf.buffer is buffer for leaf in self.tensors[other].leaves):
                self.tensors[other] = self.copy(self.tensors[other])
        return replace(X)

    def overwrite(self, window: Tensor, value: Tensor) -> None:
        value = self.apart_from(window, Tensor(window.sizes, value.cells))
        with self.writing(window):
            scans.fill(self.b, window, value, is_shared=not window.is_single)

    def extendable(self, old: Node, sizes: Pair) -> Tensor | None:
        """The variable `old` with larger sizes, if nothing needs it afterwards."""
        buffer, words = _free_buffer(self.tensor(old)), self.b.words
        if not (buffer and buffer.slot and buffer.is_variable) or old in self._live:
            return None
        has_room = words[buffer.slot + w.CAPACITY] > sizes[0] * buffer.stride
        self.b.require_room(buffer.slot, sizes, has_room & (self.k.constant(sizes[1]) <= buffer.stride))
        buffer.is_writable = True
        return Tensor.stored(buffer, sizes)

    def apart_from(self, window: Tensor, X: Tensor) -> Tensor:
        """The same matrix, but reading that window's buffer only at the cell which is being written."""

        def overlaps(leaf: Affine) -> bool:
            return leaf.buffer is window.place.buffer and not leaf.is_same(window.place)

        def distinct(leaf: Affine) -> Pair:
            rows, cols = [1 if is_same(stride, 0) else size for size, stride in zip(X.sizes, leaf.strides)]
            return rows, cols

        def copied(leaf: Affine) -> Cells:
            return self.copy(Tensor(distinct(leaf), leaf)).cells if overlaps(leaf) else leaf

        if not X.pattern and any(
            overlaps(leaf) and all(map(is_same, distinct(leaf), X.sizes)) for leaf in X.leaves
        ):
            return self.copy(X)
        return replace(X, cells=with_leaves(X.cells, copied))

    @contextmanager
    def writing(self, window: Tensor) -> Iterator[None]:
        """Around the code that overwrites a window."""
        body, position = self.k.body, len(self.k.body)
        yield
        if window.place.buffer and window.place.buffer.is_variable:
            self.undoing.enter_context(self._undone_on_failure(window, body, position))

    @contextmanager
    def _undone_on_failure(self, window: Tensor, body: Body, position: int) -> Iterator[None]:
        """Around all the rest of the block. Only at its end is it known whether that can fail."""
        b, k, outer, failures = self.b, self.k, self.b.failed, self.b.failures
        with k.section() as b.failed:
            yield
        b.failed, b.step = outer, None
        if b.failures > failures:
            saving: Body = []
            with k.writing(saving):
                saved = (
                    Tensor((1, 1), Reader(k, 0, 0)[window.cells]) if window.is_single else self.copy(window)
                )
            body[position:position] = saving
            scans.fill(b, window, saved, is_shared=False)
            b.fail()

    def _require_writable(self, buffer: Buffer, sizes: Pair) -> None:
        if buffer.slot and not buffer.is_writable:
            self.b.require_room(buffer.slot, sizes, self.b.words[buffer.slot + w.CAPACITY] > 0)
            buffer.is_writable = True


def _free_buffer(X: Tensor) -> Buffer | None:
    buffer = X.place.buffer if X.is_whole else None
    return buffer if buffer and buffer.is_free else None
