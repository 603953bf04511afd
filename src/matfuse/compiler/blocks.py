"""Running one block: a plan for each combination of shapes that it meets, made once that pays."""

from __future__ import annotations

from functools import cached_property

from matfuse import transforms
from matfuse.backends.reference.variables import Runner, Variables
from matfuse.compiler.binding import Binder
from matfuse.compiler.guards import Variants
from matfuse.compiler.specialise import (
    Doomed,
    cut_at_unknowns,
    cut_in_the_middle,
    is_better_not_stored,
    specialise,
)
from matfuse.frontends.dml.builtins.cellwise import RightBroadcast
from matfuse.ir import Facts, Graph, Kind
from matfuse.ir.split import Halves, split
from matfuse.ops.calls import usual_meaning
from matfuse.ops.core.basics import IS_SET
from matfuse.ops.core.map import SCALARS, Cellwise
from matfuse.plan import Plan, cost, make_plan
from matfuse.plan.schedule import literal_plan
from matfuse.support.errors import Error

SECONDS_WORTH_PLANNING = 5e-3  # on the reference path, summed over the runs so far and those expected
SECONDS_WORTH_SPECIALISING = 1e-3  # in one run, for a block whose shapes keep changing
FEW_VARIANTS = 4
SMALL_SIDE = 16
MOST_CUTS_IN_A_ROW = 3  # after which a long block is halved, so that planning stays near linear
LONG_BLOCK = 100


class LoopScope:
    """What the blocks of a loop's body share."""

    def __init__(self, assigned: set[str]) -> None:
        self.assigned = assigned
        self.trips = 1.0  # as expected when the loop last started
        self.is_timed = False  # whether it reads the clock, across which no work may be hoisted
        self.hoisted: set[str] = set()  # temporaries that live until the loop ends

    def leave(self, variables: Variables) -> None:
        for name in tuple(self.hoisted):
            variables.pop(name, None)


class BlockRunner:
    def __init__(
        self, binder: Binder, graph: Graph, last_uses: frozenset[str], loop: LoopScope | None, cuts: int = 0
    ) -> None:
        self.binder, self.graph, self.last_uses, self.loop, self.cuts = binder, graph, last_uses, loop, cuts
        self.variants: Variants | None = None
        self.cheap_with: dict[str, Facts] | None = None  # the largest inputs with which a run proved cheap

    def run(self, variables: Variables) -> None:
        variants = self.variants
        ((variants and variants.find(variables)) or self._new_variant(variables))(variables)

    @cached_property
    def reference(self) -> Runner:
        """The block as written, for any values."""
        return self.binder.runner(literal_plan(self.graph), self.last_uses)

    def _new_variant(self, variables: Variables) -> Runner:
        values = {name: variables.get(name) for name in self.graph.variables}
        earlier = self.variants or Variants(tuple(values), self._likely_constants(values))
        variants = self.variants = earlier.admitting(values)
        known = variants.facts(values)
        if self._runs_as_written(known):
            runner = self.reference
        else:
            try:
                runner = self._specialised(known)
            except Doomed as doomed:
                BlockRunner(self.binder, doomed.before, frozenset(), None).run(variables)
                raise doomed.error from None
        variants.add(variables, runner)
        return runner

    @property
    def _keeps_changing(self) -> bool:
        return self.variants is not None and self.variants.count >= FEW_VARIANTS

    def _likely_constants(self, values: Variables) -> Variables:
        """Sizes, options and exponents shape a plan; other doubles are only ever arguments."""
        if not self._makes_matrices and SCALARS.issuperset(map(type, values.values())):
            return {}
        exponents = {node.inputs[1].name for node in self.graph.nodes if node.op.name == "^"}
        return {
            name: value
            for name, value in values.items()
            if (type(value) in (bool, int, str) or (type(value) is float and name in exponents))
            and not (self.loop and name in self.loop.assigned)
        }

    @cached_property
    def _makes_matrices(self) -> bool:
        return any(
            node.facts.kind not in (Kind.SCALAR, Kind.NOTHING)
            for node in self.graph.nodes
            if not (node.is_leaf or isinstance(usual_meaning(node.op), Cellwise | RightBroadcast))
        )

    def _runs_as_written(self, known: dict[str, Facts]) -> bool:
        for name, node in self.graph.variables.items():
            readers = self.graph.readers[node]
            if known[name].kind is Kind.NOTHING and not (readers and all(r.op is IS_SET for r in readers)):
                return True  # to fail where the unset variable is first read
        if not self._makes_matrices and all(facts.is_scalar for facts in known.values()):
            return True
        cheap = self.cheap_with
        if cheap is None or not self._keeps_changing:
            return False
        return all(_is_about_as_small(facts, cheap[name]) for name, facts in known.items())

    def _specialised(self, known: dict[str, Facts]) -> Runner:
        graph = specialise(self.graph, known)
        if graph.checks and self.cuts >= MOST_CUTS_IN_A_ROW and len(graph.nodes) > LONG_BLOCK:
            halves = cut_in_the_middle(graph)
            if len(halves.tail.nodes) < 0.9 * len(graph.nodes):
                head = BlockRunner(self.binder, halves.head, self._dead_after(halves), self.loop, self.cuts)
                return self._then_tail(head.run, halves)
        if cut := cut_at_unknowns(graph):
            head_only = Graph(cut.head.outputs, cut.head.effects, (), cut.head.spans)
            return self._then_tail(self._adaptive(head_only, self._dead_after(cut), known), cut)
        return self._adaptive(graph, self.last_uses, known, whole=True)

    def _dead_after(self, halves: Halves) -> frozenset[str]:
        return self.last_uses.difference(halves.tail.variables)

    def _then_tail(self, head: Runner, halves: Halves) -> Runner:
        if self.loop:
            varying = set(halves.head.effects)
            for node in halves.head.nodes:
                if node.name in self.loop.assigned or not varying.isdisjoint(node.inputs):
                    varying.add(node)
            self.loop.assigned.update(name for name, node in halves.head.outputs.items() if node in varying)
        last_uses = self.last_uses.intersection(halves.tail.variables).union(halves.head.outputs)
        tail = BlockRunner(self.binder, halves.tail, last_uses, self.loop, self.cuts + 1).run

        def run(variables: Variables) -> None:
            head(variables)
            tail(variables)

        return run

    def _adaptive(
        self, graph: Graph, last_uses: frozenset[str], known: dict[str, Facts], whole: bool = False
    ) -> Runner:
        """The reference path until the time spent there would have paid for a plan."""
        if self.binder.settings.level >= 3 or self.binder.observer.plans_everything:
            return self._planned(graph, last_uses)
        plain = make_plan(graph, fuse=False)
        seconds = sum([cost.reference_node_seconds(step.outputs[0]) for step in plain.steps])
        if whole and seconds < SECONDS_WORTH_SPECIALISING:
            before = self.cheap_with or known
            self.cheap_with = {
                name: max(facts, before[name], key=lambda f: f.cells) for name, facts in known.items()
            }
        if seconds * self._expected_runs >= SECONDS_WORTH_PLANNING:
            return self._planned(graph, last_uses)
        current, spent = self.binder.runner(plain, last_uses, steady=self._steady(graph)), 0.0

        def run(variables: Variables) -> None:
            nonlocal current, spent
            if spent < SECONDS_WORTH_PLANNING:
                spent += seconds
                if spent >= SECONDS_WORTH_PLANNING:
                    current = self._planned(graph, last_uses)
            current(variables)

        return run

    @property
    def _expected_runs(self) -> float:
        return self.loop.trips if self.loop and not self._keeps_changing else 1

    def _steady(self, graph: Graph) -> frozenset[str]:
        return frozenset(graph.variables) - self.loop.assigned if self.loop else frozenset()

    def _planned(self, graph: Graph, last_uses: frozenset[str]) -> Runner:
        steady = self._steady(graph)
        loop = transforms.Loop(steady, self._expected_runs) if self.loop and not self.loop.is_timed else None
        optimised = transforms.optimise_block(graph, loop)
        runs = self._expected_runs
        if not (self.loop and optimised.hoisted):
            return self.binder.runner(self._plan(graph, optimised), last_uses, runs, steady)

        once, each_time = split(
            optimised.graph,
            optimised.hoisted,
            lambda node: node not in optimised.hoisted and is_better_not_stored(node),
        )
        prepare = self.binder.runner(self._plan(once, transforms.Optimised(once, [], ())), ())
        rest = self.binder.runner(self._plan(graph, optimised, each_time), last_uses, runs, steady)
        self.loop.hoisted.update(once.outputs)
        witness = next(iter(once.outputs))

        def run(variables: Variables) -> None:
            if witness not in variables:
                try:
                    prepare(variables)
                except Error:  # let it fail again in its turn, after the effects that come before it
                    self.binder.runner(make_plan(graph), last_uses)(variables)
                    return
            rest(variables)

        return run

    def _plan(self, before: Graph, optimised: transforms.Optimised, part: Graph | None = None) -> Plan:
        plan = make_plan(part or optimised.graph)
        self.binder.observer.planned(before, optimised, plan)
        return plan


def _is_about_as_small(now: Facts, before: Facts) -> bool:
    if now.remote or now.kind is not before.kind or now.sparse != before.sparse:
        return False
    return all(size <= 2 * max(earlier, SMALL_SIDE) for size, earlier in zip(now.shape, before.shape))
