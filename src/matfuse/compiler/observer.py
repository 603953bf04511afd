"""Watching a run: the base of `-explain`, `-stats`, reports and progress."""

from __future__ import annotations

from typing import TYPE_CHECKING

from matfuse.ir import Graph
from matfuse.plan import Plan, Step
from matfuse.support.errors import Span
from matfuse.values import Value

if TYPE_CHECKING:
    from matfuse.loops.nest.control import LoweredNest
    from matfuse.transforms import Optimised


class Observer:
    """Under `parfor`, several threads may call these at once."""

    plans_everything = False  # optimise and plan even blocks too cheap to repay it
    times_steps = False
    watches_loops = False

    def planned(self, before: Graph, optimised: Optimised, plan: Plan) -> None:
        """A block, or work hoisted from one, has a new plan."""

    def compiled(self, what: str, seconds: float) -> None:
        """Machine code was generated."""

    def ran(self, step: Step, span: Span | None, seconds: float, results: tuple[Value, ...]) -> None:
        """A step finished. Called only if `times_steps`."""

    def reused(self, what: str, seconds: float) -> None:
        """An earlier result has served in place of about that much work."""

    def nested(self, nest: LoweredNest) -> None:
        """A nest of loops has become one native function."""

    def ran_natively(self, title: str, span: Span | None, runs: int, seconds: float) -> None:
        """All the runs of one step in one run of such a function. Called only if `times_steps`."""

    def iterated(self, loop: Span, done: int, total: int | None) -> None:
        """A loop finished an iteration. Called only if `watches_loops`."""

    def loop_ended(self, loop: Span) -> None:
        """Called only if `watches_loops`."""
