"""Reading an encoded matrix: as it is held, or decoded, which a kernel does a tile at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from matfuse.ir import Facts, IndexMaps, Node, NodeBuilder
from matfuse.ops.core.contract import PRODUCTS
from matfuse.ops.core.primitive import Primitive
from matfuse.values.encoded import decoded


class Decode(Primitive):
    name = "decode"
    working_copies = 0

    def facts(self, *inputs: Facts) -> Facts:
        return inputs[0].decoded._replace(remote=False)

    def index_maps(self, result: Facts, *inputs: Facts) -> IndexMaps:
        return IndexMaps(("i_",), "i_")

    def expand(self, build: NodeBuilder, *inputs: Node) -> Node | None:
        return None if inputs[0].facts.encoding else inputs[0]

    def work(self, result: Facts, *inputs: Facts) -> float:
        return result.cells / 2

    def reference(self, *values: Any) -> Any:
        return decoded(values[0])


DECODE: Decode = Decode()


class OnEncoded(Primitive):
    """Works on an encoded matrix as it is held, and so always in this process."""

    working_copies = 0


class EncodedProduct(OnEncoded):
    """`X %*% B` or, if `flipped`, `t(X) %*% B`, for an encoded `X`. Only in the second may `B` be encoded."""

    manner: str  # how plans say that it is taken

    def __init__(self, flipped: bool) -> None:
        self.flipped, self.dense = flipped, PRODUCTS[flipped, False]
        self.name = f"{self.dense.name} {self.manner}"

    def facts(self, *inputs: Facts) -> Facts:
        return self.dense.facts(*inputs)

    def text(self, inputs: Sequence[Node], texts: Mapping[Node, str]) -> str:
        X, B = (texts[node] for node in inputs)
        return f"{self.manner.replace(' ', '_')}({f't({X})' if self.flipped else X} %*% {B})"


def encoded_source(node: Node, encoding: str | None = None) -> Node | None:
    """What the node decodes, if it decodes a matrix of that encoding, or of any."""
    is_wanted = node.op is DECODE and encoding in (None, node.inputs[0].facts.encoding)
    return node.inputs[0] if is_wanted else None
