"""Where a run's time and memory went."""

from __future__ import annotations

import sys
import threading
from collections import Counter, defaultdict
from typing import TYPE_CHECKING, NamedTuple

from matfuse.compiler.observer import Observer
from matfuse.ir import Graph
from matfuse.ops.signature import facts_of
from matfuse.plan import Plan, Step
from matfuse.support.errors import Source, Span
from matfuse.values import Value

if TYPE_CHECKING:
    from matfuse.transforms import Firing, Optimised

Line = tuple[Source, int]
PLANS_KEPT_PER_BLOCK = 2


class Cost:
    def __init__(self) -> None:
        self.runs = 0
        self.seconds = 0.0
        self.bytes = 0.0  # of the largest result

    def add(self, seconds: float, size: float, runs: int = 1) -> None:
        self.runs += runs
        self.seconds += seconds
        self.bytes = max(self.bytes, size)


class Planned(NamedTuple):
    lines: tuple[Line, ...]
    plan: Plan
    fired: list[Firing]


class Profile(Observer):
    times_steps = True

    def __init__(self, keeps_plans: bool = False) -> None:
        self.plans_everything = keeps_plans
        self.seconds = 0.0  # the whole run's, which whoever ran it fills in
        self.by_operator: defaultdict[str, Cost] = defaultdict(Cost)
        self.by_line: defaultdict[Line, Cost] = defaultdict(Cost)
        self.by_step: dict[Step, Cost] = {}  # for the plans that are kept
        self.compiling, self.reuse = Cost(), Cost()
        self.plans: list[Planned] = []
        self.plans_made: Counter[tuple[Line, ...]] = Counter()
        self._lock = threading.Lock()

    def planned(self, before: Graph, optimised: Optimised, plan: Plan) -> None:
        spans = [before.spans.get(node) for node in before.nodes if not node.is_leaf]
        lines = tuple(dict.fromkeys((span.source, span.line) for span in spans if span))
        with self._lock:
            self.plans_made[lines] += 1
            if self.plans_everything and self.plans_made[lines] <= PLANS_KEPT_PER_BLOCK:
                self.plans.append(Planned(lines, plan, optimised.fired))
                self.by_step.update({step: Cost() for step in plan.steps})

    def compiled(self, what: str, seconds: float) -> None:
        with self._lock:
            self.compiling.add(seconds, 0)

    def reused(self, what: str, seconds: float) -> None:
        with self._lock:
            self.reuse.add(seconds, 0)

    def ran(self, step: Step, span: Span | None, seconds: float, results: tuple[Value, ...]) -> None:
        size = sum(map(_bytes_of, results))
        with self._lock:
            self.by_operator[step.title].add(seconds, size)
            if span:
                self.by_line[span.source, span.line].add(seconds, size)
            if step in self.by_step:
                self.by_step[step].add(seconds, size)

    def ran_natively(self, title: str, span: Span | None, runs: int, seconds: float) -> None:
        with self._lock:
            self.by_operator[title].add(seconds, 0, runs)
            if span:
                self.by_line[span.source, span.line].add(seconds, 0, runs)


def peak_memory() -> int | None:
    """The most bytes that this process has held, where the system tells."""
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _bytes_of(value: Value) -> float:
    if isinstance(value, tuple):
        return sum(map(_bytes_of, value))
    if value is None or isinstance(value, int | float | str):
        return 0
    facts = facts_of(value)
    return facts.bytes if facts.is_tensor else getattr(value, "nbytes", 0)
