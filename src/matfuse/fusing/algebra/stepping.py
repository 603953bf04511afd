"""One call, in which regions run where they pay and Python takes the steps between."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from types import MethodType
from typing import Any, TypeVar

from matfuse.compiler.python.cursors import remaining_in
from matfuse.frontends.python import helpers, trees
from matfuse.frontends.python.steps import ITERATOR, TEMPORARY, Block, Branch, Do, End, Loop, Step
from matfuse.fusing.activation import Activation, Function, Scope
from matfuse.fusing.algebra.invariants import Kept, written_by
from matfuse.fusing.algebra.regions import Region, RegionPlan
from matfuse.fusing.algebra.survey import Survey
from matfuse.fusing.algebra.tracing import trace
from matfuse.fusing.payback import CLOCK, NOISE, Account
from matfuse.fusing.variants import compiling

T = TypeVar("T")

MOST_KEPT = 8  # regions that begin at one step
TURNS_TO_PAY = 3  # the first may have other types, and the second shows what is invariant
MOST_LOST = 0.05  # seconds, in the later turns of one run of a loop
SHARE_FOR_COPIES = 0.2  # of the memory


def _now() -> float:
    """Planning counts, since a region whose shapes keep changing is planned at every run."""
    return CLOCK.now() + CLOCK.stopped


def _is_inside(step: Step, loop: Loop) -> bool:
    return loop.number <= step.number < loop.end.number


def _is_operand(name: str) -> bool:
    return name.startswith(TEMPORARY) and not name.startswith(ITERATOR)


@dataclass
class Visit:
    """One run of a loop."""

    loop: Loop
    trips: float  # that are expected
    regions_before: int
    turns: int = 0
    is_promising: bool = False
    start: float = 0.0  # of the turns that are timed
    gain_before: float = 0.0  # those turns
    kept: dict[Region, Kept] = field(default_factory=dict)


class Stepping(Activation):
    def __init__(
        self, function: Function, block: Block, scope: Scope, account: Account | None, survey: Survey
    ) -> None:
        super().__init__(function, block, scope, account)
        self.survey, self.trial, self.mode = survey, None, function.mode
        self.numbers = {step.number for step in survey.steps}  # of those that mention algebra
        self.visits: list[Visit] = []
        self._traced_until: Step | None = None  # the end of a region whose steps Python is taking
        self._is_unknown = False  # whether the next step is one that has ended a region

    def advance(self, step: Step, is_repeated: bool) -> Step:
        while self.visits and not _is_inside(step, self.visits[-1].loop):
            self.visits.pop()
        if until := self._traced_until:
            if step.number < until.number and type(step) in (Do, Branch, End):
                return self._without_region(step, until)
            self._traced_until, self._is_unknown = None, step is until
        is_unknown, self._is_unknown = self._is_unknown, False
        if isinstance(step, Loop) and self._steps_through(step):
            return step.body
        has_algebra = bool(self.visits) or any(step.number <= n < self.block.end.number for n in self.numbers)
        if isinstance(step, Do) and has_algebra and not is_unknown:
            return self._from(step)
        if (kept := self._kept()) and (written := written_by(step, self.scope.variables)) != []:
            for each in kept:
                each.expose(written)
        if isinstance(step, Loop):
            return self._in_python(step) if self.account else self._as_usual(Block(step, step.end))
        if not has_algebra and (self.account is None or self.account.is_due()):
            return super().advance(step, is_repeated)
        return self._without_region(step, step.next if isinstance(step, Do) else step)

    def _kept(self) -> list[Kept]:
        return [each for visit in self.visits for each in visit.kept.values()]

    def _without_region(self, step: Step, until: Step) -> Step:
        """Where everything is compiled, so is the straight run of steps from there.

        It goes on to the end of a statement, unless that could hide a region or a write to what is kept.
        A helper with algebra in it is called instead, so that its twin looks for regions.
        """
        if self.account or not isinstance(step, Do) or (not self._traced_until and self._calls_algebra(step)):
            return self._in_python(step)
        end, may_go_on = step.next, not self._kept()
        while isinstance(end, Do) and (
            end.number < until.number
            or (may_go_on and end.number not in self.numbers and any(map(_is_operand, end.live)))
        ):
            end = end.next
        return self._as_usual(Block(step, end))

    def _calls_algebra(self, step: Do) -> bool:
        match getattr(step.node, "value", None):
            case ast.Call(ast.Name(name)) if step.number in self.numbers:
                callee = self.scope.variables.get(name)
                return helpers.is_helper(callee.__func__ if type(callee) is MethodType else callee)
        return False

    def _as_usual(self, block: Block) -> Step:
        outcome = Activation(self.function, block, self.scope, None).run()
        return block.end if outcome is None else self._leave(outcome)

    # Loops

    def _steps_through(self, loop: Loop) -> bool:
        """Whether to take its next turn step by step."""
        if not self.visits or self.visits[-1].loop is not loop:
            if loop in self.survey.barren or not any(loop.number < n < loop.end.number for n in self.numbers):
                return False
            trips = self.function.turns_of(loop)
            if loop.iterator and (count := remaining_in(self.scope.variables[loop.iterator])) is not None:
                trips = min(count, trips) if trees.may_end_early(loop.node) else count
            self.visits.append(Visit(loop, max(trips, 1), self.mode.running.regions))
            return True
        visit = self.visits[-1]
        visit.turns += 1
        has_paid = self.mode.running.regions > visit.regions_before
        if visit.turns <= TURNS_TO_PAY:
            visit.start, visit.gain_before = _now(), self.mode.running.gain
            goes_on = has_paid or (visit.is_promising and visit.turns < TURNS_TO_PAY)
        else:
            plain = self.function.seconds_per_turn(loop) * (visit.turns - TURNS_TO_PAY)
            is_slower = plain and _now() - visit.start > NOISE * plain + MOST_LOST
            lost = visit.gain_before - self.mode.running.gain
            goes_on = not (self.account and is_slower) and lost < MOST_LOST
        if not goes_on:
            self.survey.barren.add(self.visits.pop().loop)
        return goes_on

    # Regions

    def _from(self, step: Step) -> Step:
        """Runs the region that begins there, or else takes its first step."""
        region, values = self._region(step) or (None, [])
        if region and region.is_promising and self._has_run(region, values):
            return region.end
        if region and region.awaits_gradient and self.visits:
            self.visits[-1].is_promising = True
        values.clear()
        self._traced_until = region.end if region else step
        return self.advance(step, is_repeated=False)

    def _region(self, step: Step) -> tuple[Region, list[Any]] | None:
        visit = self.visits[-1] if self.visits else None
        key = step, self.block.end, self.mode.settings(), visit and int(visit.trips).bit_length() // 2
        known = self.function.regions.get(key, ())
        for region in known:
            if (values := region.reads.read(self.scope)) is not None:
                return region, values
        made = self._made(
            lambda: Region(trace(self.function.source, step, self.block.end, self.scope), self.mode)
        )
        if made is None or (values := made.reads.read(self.scope)) is None:
            return None
        self.function.regions[key] = (made, *known[: MOST_KEPT - 1])
        return made, values

    def _made(self, make: Callable[[], T]) -> T | None:
        start = _now()
        try:
            with compiling(None):
                return make()
        except Exception as error:
            self.mode.fault(self.function.source.code, error)
            return None
        finally:
            self.mode.running.gain -= _now() - start

    def _plan(self, region: Region, values: list[Any]) -> tuple[RegionPlan | None, dict[str, Any]]:
        """With the variables that its runs share. In a loop, it is made again when it sees what changes."""
        plan, visit = region.plan, self.visits[-1] if self.visits else None
        if plan is None:
            runs = visit.trips if visit else self.survey.calls_ahead
            plan = region.plan = self._made(lambda: RegionPlan(region, None, runs, values))
        if visit:
            visit.is_promising = True
        if not (visit and plan) or (plan.invariant is not None and not plan.pays):
            return plan, {}
        if region not in visit.kept:
            visit.kept[region] = Kept(SHARE_FOR_COPIES * region.settings.memory)
        kept, given = visit.kept[region], {name: values[each.slot] for name, each in region.inputs.items()}
        if not kept.is_new:
            unchanged = kept.unchanged(given)
            if plan.invariant is None or not plan.invariant <= unchanged:
                invariant = unchanged if plan.invariant is None else unchanged & plan.invariant
                plan = region.plan = self._made(lambda: RegionPlan(region, invariant, visit.trips, values))
        names = given if plan is None or plan.invariant is None else plan.invariant
        kept.watch({name: given[name] for name in names})
        if kept.plan is not plan:
            kept.plan, kept.variables = plan, {}
        return plan, kept.variables

    def _has_run(self, region: Region, values: list[Any]) -> bool:
        plan, shared = self._plan(region, values)
        if not (plan and plan.pays) or region.is_hindered():
            return False
        self.mode.running.regions += 1
        start = CLOCK.now()
        try:
            if not plan.run(values, shared):
                self.mode.running.gain -= CLOCK.now() - start
                return False
        except Exception as error:
            shared.clear()
            plan.pays = False
            self.mode.fault(self.function.source.code, error)
            return False
        region.reads.finish(values)
        variables = self.scope.variables
        for name, slot in region.assigned.items():
            if slot is None:
                variables.pop(name, None)
            else:
                variables[name] = values[slot]
        self.mode.running.gain += max(plan.saving, 0)
        if self.mode.report:
            plan.tell(self.mode.report, CLOCK.now() - start)
        self._is_unknown = True
        return True
