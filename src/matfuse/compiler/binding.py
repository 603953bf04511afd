"""Choosing what runs each step: a kernel, a routine or the reference, here or on workers."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from matfuse.backends.cpu import blas
from matfuse.backends.reference.codegen import Bound, generate
from matfuse.backends.reference.variables import Runner
from matfuse.compiler import remote, routines
from matfuse.compiler.observer import Observer
from matfuse.compiler.payback import Account
from matfuse.ir import Kind, Operator
from matfuse.ops.core.view import Slice
from matfuse.plan import Fused, Operation, Plan, Step
from matfuse.support.errors import Span
from matfuse.support.settings import Settings


class Binder:
    def __init__(self, settings: Settings, observer: Observer) -> None:
        self.settings, self.observer = settings, observer
        self._accounts: defaultdict[Operator, Account] = defaultdict(Account)

    def runner(
        self, plan: Plan, last_uses: Collection[str], expected_runs: float = 1, steady: Collection[str] = ()
    ) -> Runner:
        """`steady` names the variables that the surrounding loop never assigns."""

        def bind(step: Step, span: Span | None, dying: list[bool]) -> Bound:
            if isinstance(step, Fused):
                bound = self._fused(step, plan, dying, expected_runs)
            else:
                bound = self._operation(step, any(dying[:1]), steady)

            def wrapped(function: Callable[..., Any]) -> Callable[..., Any]:
                function = remote.placed(step, function, span)
                return self._timed(function, step, span) if self.observer.times_steps else function

            return Bound(wrapped(bound.function), bound.in_place and wrapped(bound.in_place), bound.reuses)

        return generate(plan, last_uses, bind)

    def _operation(self, step: Operation, first_dies: bool = False, steady: Collection[str] = ()) -> Bound:
        facts = [node.facts for node in step.inputs]
        in_place = step.op.bind_in_place() if first_dies else None
        # A node of unknown kind may be one whose check has failed, and must fail again when it runs.
        function = step.op.reference if step.outputs[0].facts.kind is Kind.UNKNOWN else step.op.bind(*facts)
        if isinstance(step.op, Slice) and step.inputs[0].name in steady:
            function = step.op.sharing
        if self.settings.level > 0:
            function = blas.tall_product if blas.is_tall_product(step) else function
            function = routines.accelerated(step, function, self.observer, self._accounts.__getitem__)
        return Bound(function, in_place)

    def _fused(self, step: Fused, plan: Plan, dying: list[bool], expected_runs: float) -> Bound:
        from matfuse.backends.reference.unfused import Unfused
        from matfuse.compiler.fused import FusedStep

        unfused = partial(Unfused, step, plan.graph.spans, self._operation)
        return FusedStep(step, unfused, self.observer, expected_runs).bound(dying)

    def _timed(self, function: Callable[..., Any], step: Step, span: Span | None) -> Callable[..., Any]:
        def run(*values: Any) -> Any:
            start = time.perf_counter()
            result = function(*values)
            results = result if isinstance(step, Fused) else (result,)
            self.observer.ran(step, span, time.perf_counter() - start, results)
            return result

        return run
