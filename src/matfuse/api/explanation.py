"""What an array is, and how it would be computed, for people to read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from matfuse.api import options
from matfuse.api.computation import Computation
from matfuse.frontends.numpy.tensor import Tensor
from matfuse.ir import Graph
from matfuse.ir.text import node_text
from matfuse.ops.core.view import COMPACT
from matfuse.support import settings


class Explanation:
    """The inputs, the rewrites and the plan: text when printed, and a picture too in a notebook."""

    def __init__(self, computation: Computation, arguments: Sequence[Any] = ()) -> None:
        from matfuse.diagnostics.explain import explanation, plans_for

        values = dict(zip(computation.names, computation.inputs(arguments)))
        with settings.use(chosen := options.chosen()):
            self._stages = plans_for(Graph.of(computation.graph(chosen)), values)
            self._text = "\n".join([explanation(*stage) for stage in self._stages]).rstrip()

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__

    def __contains__(self, text: str) -> bool:
        return text in str(self)

    def _repr_html_(self) -> str:
        from html import escape

        from matfuse.diagnostics.picture import plan_svg

        return "".join([*[plan_svg(stage.plan) for stage in self._stages], f"<pre>{escape(str(self))}</pre>"])


def describe(tensor: Tensor) -> str:
    """An array's `repr`, which computes nothing."""
    node = tensor.node
    kind = f"{' x '.join(map(str, tensor.shape))} {'sparse ' * tensor.is_sparse}{tensor.dtype}".strip()
    if node.trace:
        return f"<traced matfuse.Array, {kind}>"
    if node.is_leaf or node.op is COMPACT:
        return f"<matfuse.Array, {kind}>"
    return f"<lazy matfuse.Array, {kind}: {node_text(Graph.of(Computation([node]).flat).outputs['result'])}>"
