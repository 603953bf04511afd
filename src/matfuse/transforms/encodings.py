"""Moving work from a decoded matrix to its encoded form. It follows the algebra, which saw a dense matrix.

What is left of `DECODE` fuses with its readers, if it decodes a compressed matrix.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from matfuse.ir import Builder, Facts, Graph, Kind, Node
from matfuse.ir.facts import FLOAT64
from matfuse.ir.graph import reachable
from matfuse.ops.core.concat import CBIND, Concat
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.decode import DECODE, encoded_source
from matfuse.ops.core.gather import Gather
from matfuse.ops.core.map import Cellwise, Converting
from matfuse.ops.core.reduce import Axis, Reduce
from matfuse.ops.core.view import COMPACT, TRANSPOSE, Slice
from matfuse.ops.library.by_parts import MultiplyParts
from matfuse.ops.library.compression.compress import DECOMPRESS
from matfuse.ops.library.compression.on_codes import (
    BIND_CODES,
    WIDEST_ON_CODES,
    FoldCodes,
    MapCodes,
    MultiplyCodes,
    PartOfCodes,
)
from matfuse.plan.cost import CELLS_IN_CACHE
from matfuse.values.compressed import Compressed
from matfuse.values.joined import Joined

COMPRESSED, JOINED = Compressed.encoding, Joined.encoding
FEWEST_ROWS_ON_CODES = 4096  # a shorter slice is decoded, unless it is much of its matrix


def on_encodings(graph: Graph, encoded: Mapping[str, Facts], invariant: Collection[str] = ()) -> Graph:
    """The graph for these encoded variables. A loop around it leaves the `invariant` ones unchanged."""
    graph = graph.rebuild(_Pusher(graph, encoded, invariant).visit)
    return replace(graph, outputs={name: encoded_source(x) or x for name, x in graph.outputs.items()})


def _factors(product: Node) -> tuple[Node, Node, bool]:
    """`A`, `B` and whether it is `t(A) %*% B`, for a product."""
    left, right = product.inputs
    return (left.inputs[0], right, True) if left.op is TRANSPOSE else (left, right, False)


class _Pusher:
    def __init__(self, graph: Graph, encoded: Mapping[str, Facts], invariant: Collection[str]) -> None:
        self.graph, self.encoded, self.invariant = graph, encoded, invariant
        self.codes_of: dict[Node, Node] = {}  # for a map on codes, the matrix whose codes it shares

    def visit(self, build: Builder, node: Node, inputs: tuple[Node, ...]) -> Node | None:
        op = node.op
        if node.name in self.encoded:
            return build.add(DECODE, build.variable(node.name, self.encoded[node.name]))
        if op is MATMUL:
            product = Node(op, inputs, node.facts)
            return self._product_on_codes(build, product) or self._product_by_parts(build, product, node)
        if not any(map(encoded_source, inputs)):
            return None
        if (first := op.encoded_from) is not None:
            return build.add(op, *inputs[:first], *[encoded_source(x) or x for x in inputs[first:]])
        if op is COMPACT:
            return inputs[0]
        if isinstance(op, Concat) and not any(encoded_source(x, COMPRESSED) for x in inputs):
            return build.add(op, *[encoded_source(x) or x for x in inputs])
        packed = [encoded_source(x, COMPRESSED) or x for x in inputs]
        if not any(x.facts.encoding for x in packed) or node.facts.is_opaque or not node.facts.cells:
            return None
        if isinstance(op, Reduce) and op.axis in (Axis.ALL, Axis.COL):
            by_column = build.add(FoldCodes(op.fold), *packed)
            return by_column if op.axis is Axis.COL else build.add(op, by_column)
        if isinstance(op, Cellwise) and not isinstance(op, Converting):
            result = self._map(build, op, node, packed)
        elif isinstance(op, Slice | Gather) and packed[0].facts.encoding and _takes_lines(op, inputs):
            result = build.add(PartOfCodes(op), packed[0], *inputs[1:])
            if not _is_large_part(node, packed[0]):
                return build.add(DECOMPRESS, build.add(DECODE, result))
        elif (
            op is CBIND
            and not node.facts.sparse
            and sum(x.facts.bytes for x in packed) < node.facts.bytes / 2
        ):
            result = build.add(BIND_CODES, *packed)
        else:
            return None
        return result and build.add(DECODE, result)

    def _map(self, build: Builder, op: Cellwise, node: Node, operands: list[Node]) -> Node | None:
        packed = [x for x in operands if x.facts.encoding]
        codes = {self.codes_of.get(x, x) for x in packed}
        are_rows = all(x.shape[0] == 1 and not x.facts.sparse for x in operands if x not in packed)
        if len(codes) > 1 or not are_rows or packed[0].shape != node.shape:
            return None
        self.codes_of[mapped := build.add(MapCodes(op), *operands)] = codes.pop()
        return mapped

    def _product_on_codes(self, build: Builder, product: Node) -> Node | None:
        A, B, is_flipped = _factors(product)
        if X := encoded_source(A, COMPRESSED):
            if _suits_codes(X, B, product):
                return build.add(
                    MultiplyCodes(is_flipped), X, (is_flipped and encoded_source(B, COMPRESSED)) or B
                )
        elif (X := encoded_source(B, COMPRESSED)) and A.facts.sparse is False:
            rows = A if is_flipped else build.add(TRANSPOSE, A)  # a %*% X is t(t(X) %*% t(a))
            if _suits_codes(X, rows, product):
                return build.add(TRANSPOSE, build.add(MultiplyCodes(True), X, rows))
        return None

    def _product_by_parts(self, build: Builder, product: Node, old: Node) -> Node | None:
        """A loop that keeps multiplying a joined matrix by new values is better served by one copy of it."""
        A, B, is_flipped = _factors(product)
        X = encoded_source(A, JOINED)
        if X is None or B.facts.sparse or B.facts.dtype != FLOAT64 or product.facts.cells > A.facts.cells / 4:
            return None
        varies = any(x.is_variable and x.name not in self.invariant for x in reachable([old]))
        if (varies and X.name in self.invariant) or (A is not B and self._is_copied_anyway(X)):
            return None
        return build.add(MultiplyParts(is_flipped), X, (is_flipped and encoded_source(B, JOINED)) or B)

    def _is_copied_anyway(self, X: Node) -> bool:
        readers = self.graph.readers
        pending = readers[self.graph.variables[X.name]]
        pending = [each for node in pending for each in (readers[node] if node.op is TRANSPOSE else [node])]
        return any(not (node.op is MATMUL or node.op.encoded_from is not None) for node in pending)


def _suits_codes(X: Node, B: Node, product: Node) -> bool:
    """A kernel takes the products in between: too wide for codes, and with a side that stays in cache."""
    if B.facts.sparse or B.facts.kind is not Kind.TENSOR or not product.facts.cells:
        return False
    if B.shape[1] <= min(WIDEST_ON_CODES, max(X.shape[1] / 2, 1)) and not encoded_source(B, COMPRESSED):
        return True
    return min(B.facts.cells, product.facts.cells) > CELLS_IN_CACHE and product.facts.cells <= X.facts.cells


def _takes_lines(op: Slice | Gather, inputs: tuple[Node, ...]) -> bool:
    """Whether it takes whole rows and columns."""
    return isinstance(op, Slice) or op.picks_slices(inputs[1].shape)


def _is_large_part(part: Node, whole: Node) -> bool:
    rows, cols = part.shape
    return cols > 1 and (rows >= FEWEST_ROWS_ON_CODES or 4 * rows >= whole.shape[0])
