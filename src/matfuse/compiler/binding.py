"""Choosing what runs each step: a kernel, a routine or the reference, here or on workers."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Set
from functools import partial
from typing import Any, NamedTuple, TypeGuard

from matfuse.backends.cpu import blas
from matfuse.backends.reference.codegen import Bound
from matfuse.compiler import routines
from matfuse.compiler.checked import CheckedStep, Compiler
from matfuse.compiler.context import Context
from matfuse.compiler.observer import Observer
from matfuse.compiler.remote import PlacedPlan
from matfuse.compiler.reuse import history
from matfuse.ir import Kind, Node
from matfuse.ir.text import node_text
from matfuse.ops.core.view import Slice, View
from matfuse.ops.library.by_parts import MultiplyParts
from matfuse.ops.library.guards import Checked
from matfuse.plan import Fused, Operation, Plan, Step
from matfuse.plan.text import value_names
from matfuse.support.errors import Span
from matfuse.transforms import Loop

NO_LOOP = Loop(frozenset(), 1)
# Of a step that looks for an earlier result, which takes about 20 microseconds.
SHORTEST_REUSED, FEWEST_CELLS = 1e-3, 1 << 13


class BoundPlan(NamedTuple):
    plan: Plan
    last_uses: Collection[str]
    functions: dict[Step, Bound]


class Binder:
    """`long_way` compiles what runs if a check of accuracy fails."""

    def __init__(self, context: Context, loop: Loop | None = None, long_way: Compiler | None = None) -> None:
        self.context, self.loop, self.long_way = context, loop or NO_LOOP, long_way

    def bind(
        self, placed: PlacedPlan, last_uses: Collection[str], read_as_planned: Set[str] = frozenset()
    ) -> BoundPlan:
        """Outputs may be left encoded, but for those that other plans will read with the facts known now."""
        plan, functions = placed.plan, {}
        outputs = set(plan.graph.outputs.values())
        plain = {node for name, node in plan.graph.outputs.items() if name in read_as_planned}
        for step in plan.steps:
            dying = [
                plan.last_reader[node] is step
                and node not in outputs
                and step.inputs.count(node) == 1
                and (node.name in last_uses if node.is_variable else not node.is_literal)
                for node in step.inputs
            ]
            if isinstance(step, Fused):
                bound = self._fused(step, plan, dying)
            elif isinstance(step.op, Checked) and self.long_way:
                function = CheckedStep(step.op, self.long_way, step in placed.undecided)
                bound = Bound(function, kind="or else the long way")
            else:
                bound = self._operation(step, any(dying[:1]))
            span = plan.graph.spans.get(step.outputs[0])
            if self.context.encodes:
                bound = self._reusing(step, plan, bound)
            if step in placed.undecided and self.context.offload:
                bound = bound.wrapped(partial(self.context.offload, step, span))
            if self.context.encodes and not bound.in_place and _may_be_left_encoded(step, plan, plain):
                bound = self._encoding(step, span, bound)
            if self.context.observer.times_steps:
                bound = bound.wrapped(partial(TimedStep, self.context.observer, step, span))
            functions[step] = bound
        return BoundPlan(plan, last_uses, functions)

    def _reusing(self, step: Step, plan: Plan, bound: Bound) -> Bound:
        node = step.outputs[0]
        if node.op.is_barrier:
            return bound.wrapped(lambda function: partial(history.with_nothing_kept, function))
        if not (node.op.reads_cells and _handles_many_cells(step) and step.seconds >= SHORTEST_REUSED):
            return bound
        if node in plan.graph.effects:
            return bound.wrapped(lambda function: partial(history.with_room, node.facts.bytes, function))
        from matfuse.compiler.reuse.steps import ReusingStep

        def bind_part(part: Fused) -> Callable[..., Any]:
            return self._fused(part, plan, [False] * len(part.inputs)).function

        return ReusingStep(step, bind_part, self.context.observer).wrap(bound)

    def _encoding(self, step: Operation, span: Span | None, bound: Bound) -> Bound:
        from matfuse.compiler.encoders import Site

        site = Site(step.op, bound.function, span, is_in_loop=self.loop is not NO_LOOP)
        return bound._replace(function=getattr(site, step.op.encoder or ""))

    def _operation(self, step: Operation, first_dies: bool = False) -> Bound:
        overwrites = first_dies and step.op.gains_in_place(*[node.facts for node in step.inputs])
        in_place = step.op.bind_in_place() if overwrites else None
        reference: Callable[..., Any]
        if step.is_strided and isinstance(step.op, View):
            return Bound(step.op.strided, kind="view, with no copy")
        if isinstance(step.op, MultiplyParts):
            from matfuse.compiler.reuse.parts import multiply

            return Bound(partial(multiply, step.op, self.context.observer), kind="part by part")
        if isinstance(step.op, Slice) and step.inputs[0].name in self.loop.invariant:
            reference = step.op.sharing
        elif step.outputs[0].facts.kind is Kind.UNKNOWN:
            reference = step.op.reference  # its check may have failed, and must fail again when it runs
        else:
            reference = step.op.bind(*[node.facts for node in step.inputs])
        if self.context.settings.level == 0:
            return Bound(reference, in_place)
        if blas.is_tall_product(step):
            return Bound(blas.tall_product, in_place, kind="BLAS, on a run of rows for each thread")
        if blas.is_short_call(step):
            reference = blas.ShortCall(reference)
        observer, accounts = self.context.observer, self.context.ledger.shared_account
        function = routines.accelerated(step, reference, observer, accounts)
        kind = "reference" if function is reference else "routine, once it pays"
        return Bound(function, in_place, kind=kind)

    def _fused(self, step: Fused, plan: Plan, dying: list[bool]) -> Bound:
        from matfuse.backends.reference.unfused import Unfused
        from matfuse.compiler.fused import FusedStep

        # Its parts read tiles of their own, which no loop leaves unchanged.
        unfused = partial(Unfused, step, plan.graph.spans, Binder(self.context)._operation)
        bound = FusedStep(step, unfused, self.context, self.loop.trips).bound(dying)
        return bound._replace(kind="kernel, once it pays")


def _handles_many_cells(step: Step) -> bool:
    """A quick test, which spares small steps the estimate of their time."""
    return any(
        node.facts.sizes and node.facts.cells >= FEWEST_CELLS for node in (*step.inputs, *step.outputs)
    )


def _may_be_left_encoded(step: Step, plan: Plan, plain: Set[Node]) -> TypeGuard[Operation]:
    if not (isinstance(step, Operation) and step.op.encoder):
        return False
    (result,) = step.outputs
    is_read = result in plan.last_reader or result in plain
    return not is_read and (result.facts.is_opaque or _handles_many_cells(step))


class TimedStep:
    def __init__(
        self, observer: Observer, step: Step, span: Span | None, function: Callable[..., Any]
    ) -> None:
        self.observer, self.step, self.span, self.function = observer, step, span, function

    def __call__(self, *values: Any) -> Any:
        start = time.perf_counter()
        result = self.function(*values)
        results = result if isinstance(self.step, Fused) else (result,)
        self.observer.ran(self.step, self.span, time.perf_counter() - start, results)
        return result


def bound_text(bound: BoundPlan) -> str:
    """With the tile program of each kernel."""
    from matfuse.loops.fused.lowering import lower
    from matfuse.loops.fused.tile_program import program_text

    lines, names = [], value_names(bound.plan)
    for step, each in bound.functions.items():
        lines.append(
            f"{step.title}: {each.kind}" + f"; may overwrite operand {each.reuses}" * bool(each.in_place)
        )
        if isinstance(step, Fused):
            inputs = [names.get(node) or node_text(node) for node in step.inputs]
            lines += [f"    {line}" for line in program_text(lower(step).program, inputs).splitlines()]
    return "\n".join(lines)
