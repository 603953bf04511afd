"""Products of a joined matrix, which `compiler.reuse.parts` takes part by part."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from matfuse.ir import Facts, Node
from matfuse.ops.core.contract import PRODUCTS
from matfuse.ops.core.primitive import Primitive
from matfuse.values import Tensor, as_dense


class MultiplyParts(Primitive):
    """`X %*% B` or, if `flipped`, `t(X) %*% B`. Only for the second may `B` be joined too."""

    is_dense_algebra, working_copies = True, 0

    def __init__(self, flipped: bool) -> None:
        self.flipped, self.dense = flipped, PRODUCTS[flipped, False]
        self.name = f"{self.dense.name} by parts"

    def facts(self, *inputs: Facts) -> Facts:
        return self.dense.facts(*inputs)

    def work(self, result: Facts, *inputs: Facts) -> float:
        return self.dense.work(result, *inputs)

    def text(self, inputs: Sequence[Node], texts: Mapping[Node, str]) -> str:
        X, B = (texts[node] for node in inputs)
        return f"by_parts({f't({X})' if self.flipped else X} %*% {B})"

    def reference(self, *values: Any) -> Tensor:
        return self.dense.compute(*map(as_dense, values))
