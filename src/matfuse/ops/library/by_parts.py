"""Products of a joined matrix, which `compiler.reuse.parts` takes part by part."""

from __future__ import annotations

from typing import Any

from matfuse.ir import Facts
from matfuse.ops.core.decode import EncodedProduct
from matfuse.values import Tensor, as_dense


class MultiplyParts(EncodedProduct):
    manner, is_dense_algebra = "by parts", True

    def work(self, result: Facts, *inputs: Facts) -> float:
        return self.dense.work(result, *inputs)

    def reference(self, *values: Any) -> Tensor:
        return self.dense.compute(*map(as_dense, values))
