"""The cells of an encoded matrix. A kernel decodes a compressed one a tile at a time, and never stores it."""

from __future__ import annotations

from typing import Any

from matfuse.ir import Facts, IndexMaps, Node, NodeBuilder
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


def encoded_source(node: Node, encoding: str | None = None) -> Node | None:
    """What the node decodes, if it decodes a matrix of that encoding, or of any."""
    is_wanted = node.op is DECODE and encoding in (None, node.inputs[0].facts.encoding)
    return node.inputs[0] if is_wanted else None
