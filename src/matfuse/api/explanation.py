"""What an array is, and how it would be computed, for people to read."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING, NamedTuple

from matfuse.api import options
from matfuse.api.computation import Computation
from matfuse.compiler.specialise import Doomed, cut_at_unknowns, specialise
from matfuse.diagnostics.explain import explanation
from matfuse.ir import Block, Facts, Graph, Program
from matfuse.ir.text import node_text
from matfuse.ops.signature import facts_of
from matfuse.plan import Plan, make_plan
from matfuse.runtime import Runtime
from matfuse.support import settings
from matfuse.transforms import Optimised, optimise_block
from matfuse.values import Value

if TYPE_CHECKING:
    from matfuse.api.array import Array


class Stage(NamedTuple):
    written: Graph
    optimised: Optimised
    plan: Plan


class Explanation:
    """The inputs, the rewrites and the plan: text when printed, and a picture too in a notebook."""

    def __init__(self, computation: Computation, inputs: list[Value]) -> None:
        values = dict(zip(computation.names, inputs))
        with settings.use(options.chosen()):
            self._stages = _stages(computation.listing.graph(), values)
            self._text = "\n".join([explanation(*stage) for stage in self._stages]).rstrip()

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__

    def __contains__(self, text: str) -> bool:
        return text in str(self)

    def _repr_html_(self) -> str:
        from matfuse.diagnostics.picture import plan_svg

        return "".join([*[plan_svg(stage.plan) for stage in self._stages], f"<pre>{escape(str(self))}</pre>"])


def _facts(value: Value) -> Facts:
    return Facts.scalar(type(value)) if isinstance(value, int | float) else facts_of(value)


def _stages(graph: Graph, values: dict[str, Value]) -> list[Stage]:
    """Work is run only where its result's size or storage decides the plan for the rest."""
    stages: list[Stage] = []
    while True:
        try:
            graph = specialise(graph, {name: _facts(values[name]) for name in graph.variables})
        except Doomed as doomed:
            raise doomed.error from None
        cut = cut_at_unknowns(graph)
        if cut is None:
            return [*stages, _planned(graph)]
        head, graph = Graph(cut.head.outputs, (), (), cut.head.spans), cut.tail
        stages.append(_planned(head))
        values = values | Runtime(Program((Block(head),))).run(values, list(head.outputs))


def _planned(graph: Graph) -> Stage:
    if settings.current().level == 0:
        return Stage(graph, Optimised(graph, [], ()), make_plan(graph, fuse=False))
    optimised = optimise_block(graph, None)
    return Stage(graph, optimised, make_plan(optimised.graph))


def describe(array: Array) -> str:
    """An array's `repr`, which computes nothing."""
    term = array._term
    kind = f"{' x '.join(map(str, array.shape))} {'sparse ' * array._form.sparse}{array.dtype}".strip()
    if term.trace:
        return f"<traced matfuse.Array, {kind}>"
    if not term.inputs:
        return f"<matfuse.Array, {kind}>"
    return f"<lazy matfuse.Array, {kind}: {node_text(Computation([term]).listing.graph().outputs['result'])}>"
