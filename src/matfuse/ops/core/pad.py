"""The pad: a tensor inside a margin of zeros. It is the transpose of a slice."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from matfuse.ir import Facts, Node
from matfuse.ops.core.view import View, size_of
from matfuse.values import as_dense
from matfuse.values.padded import Padded


class Pad(View):
    """`PAD(X, start, size, ...)`, with a pair for each axis of the result. Kernels never store it."""

    name = "pad"
    distributed = "rectangles.pad"
    cannot_grow = gives_strides = False

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        return Facts.tensor(tuple(map(size_of, inputs[2::2])), inputs[0].dtype)

    def keeps_order(self, result: Facts, X: Facts) -> bool:
        return False

    def __call__(self, X: Any, *numbers: Any) -> Any:
        return self.strided(X, *numbers).to_dense()

    sharing = __call__

    def strided(self, X: Any, *numbers: Any) -> Any:
        return Padded(as_dense(X), numbers[::2], numbers[1::2])

    def text(self, inputs: Sequence[Node], texts: Mapping[Node, str]) -> str:
        return f"pad({texts[inputs[0]]}, before={', '.join([texts[start] for start in inputs[1::2]])})"


PAD: Pad = Pad()
