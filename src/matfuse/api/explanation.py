"""What an array is, and how it would be computed, for people to read."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

from matfuse.api import options
from matfuse.api.computation import Computation
from matfuse.diagnostics.explain import explanation, plans_for
from matfuse.ir.text import node_text
from matfuse.support import settings
from matfuse.values import Value

if TYPE_CHECKING:
    from matfuse.api.array import Array


class Explanation:
    """The inputs, the rewrites and the plan: text when printed, and a picture too in a notebook."""

    def __init__(self, computation: Computation, inputs: list[Value]) -> None:
        values = dict(zip(computation.names, inputs))
        with settings.use(options.chosen()):
            self._stages = plans_for(computation.listing.graph(), values)
            self._text = "\n".join([explanation(*stage) for stage in self._stages]).rstrip()

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__

    def __contains__(self, text: str) -> bool:
        return text in str(self)

    def _repr_html_(self) -> str:
        from matfuse.diagnostics.picture import plan_svg

        return "".join([*[plan_svg(stage.plan) for stage in self._stages], f"<pre>{escape(str(self))}</pre>"])


def describe(array: Array) -> str:
    """An array's `repr`, which computes nothing."""
    term = array._term
    kind = f"{' x '.join(map(str, array.shape))} {'sparse ' * array._form.sparse}{array.dtype}".strip()
    if term.trace:
        return f"<traced matfuse.Array, {kind}>"
    if not term.inputs:
        return f"<matfuse.Array, {kind}>"
    return f"<lazy matfuse.Array, {kind}: {node_text(Computation([term]).listing.graph().outputs['result'])}>"
