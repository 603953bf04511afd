"""Running one block, and deciding how far to compile it.

as written   each operator's reference, which checks its operands at every run. For blocks of scalars, and
             for cheap blocks whose shapes keep changing
baseline     specialised to the shapes that it meets, but neither rewritten nor fused
optimised    through every stage, once the baseline has taken, or is expected to take, 5 ms in all
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from functools import cached_property, partial

from matfuse.backends.reference.variables import Runner, Variables
from matfuse.compiler import stages
from matfuse.compiler.context import Context
from matfuse.compiler.guards import MOST_KEPT, SCALAR_TYPES, GuardedCache
from matfuse.compiler.loop_scopes import HoistedBlock
from matfuse.compiler.loop_scopes import LoopScope as LoopScope
from matfuse.compiler.specialise import AlwaysFails, cut_after_joins, cut_at_unknowns, cut_in_the_middle
from matfuse.compiler.stages import Compilation, Job, Parts
from matfuse.compiler.structures import StructuredBlock, Structures, worth_testing
from matfuse.ir import Facts, Graph, Kind, Node
from matfuse.ir.split import Halves
from matfuse.ops.calls import usual_meaning
from matfuse.ops.core.basics import IS_SET
from matfuse.ops.core.concat import Concat
from matfuse.plan import cost
from matfuse.plan.schedule import literal_plan
from matfuse.transforms import Loop
from matfuse.values.encoded import decode_variables

SECONDS_WORTH_OPTIMISING = 5e-3  # in baseline code, summed over the runs so far and those expected
# An unrolled loop may have far more nodes than any block of DML, and optimising each takes this long.
VAST_BLOCK, SECONDS_TO_OPTIMISE_A_NODE = 2000, 2e-4
SECONDS_WORTH_SPECIALISING = 1e-3  # in one run, for a block whose shapes keep changing
MISSES_THAT_MEAN_CHANGE = 4
SMALL_SIDE = 16
MOST_CUTS_IN_A_ROW = 3  # after which a long block is halved, so that planning stays near linear
LONG_BLOCK = 100
SMALLEST_COMPRESSED = 32 << 20  # bytes of a matrix that may be compressed unasked


def block_runner(
    context: Context, graph: Graph, last_uses: frozenset[str], loop: LoopScope | None = None
) -> Runner:
    block = BlockRunner(context, graph, last_uses, loop)
    return block.run if context.settings.level > 0 else block.run_as_written


class BlockRunner:
    """Finds the code whose guards hold, and compiles the block afresh if there is none."""

    def __init__(
        self, context: Context, graph: Graph, last_uses: frozenset[str], loop: LoopScope | None, cuts: int = 0
    ) -> None:
        self.context, self.graph, self.last_uses, self.loop, self.cuts = context, graph, last_uses, loop, cuts
        self.cache: GuardedCache | None = None
        self.cheap_with: dict[str, Facts] | None = None  # the largest inputs with which a run proved cheap
        self.misses: Counter[int] = Counter()  # in each run of the loop

    def run(self, variables: Variables) -> None:
        cache = self.cache
        ((cache and cache.runners.get(cache.guards(variables))) or self._compile(variables))(variables)

    def run_as_written(self, variables: Variables) -> None:
        self._as_written(variables)

    @cached_property
    def _as_written(self) -> Runner:
        job = Job(self.context, {}, self.last_uses)
        return _function(Compilation(Parts(literal_plan(self.graph)), job, after=stages.plan))

    def _unspecialised(self, known: dict[str, Facts]) -> Runner:
        if encoded := [name for name, facts in known.items() if facts.encoding]:
            return CutBlock(partial(decode_variables, names=encoded), self._as_written).run
        return self._as_written

    def _compile(self, variables: Variables) -> Runner:
        values = {name: variables.get(name) for name in self.graph.variables}
        earlier = self.cache or GuardedCache(tuple(values), self._likely_constants(values))
        cache = self.cache = earlier.admitting(values)
        known = cache.facts(values)
        try:
            runner = self._unspecialised(known) if self._runs_as_written(known) else self._specialised(known)
        except AlwaysFails as failure:
            BlockRunner(self.context, failure.before, frozenset(), None).run(variables)
            raise failure.error from None
        cache.add(variables, runner)
        if self.loop and self._keeps_changing:
            self.loop.misses += 1
        if self.loop and cache.misses <= MOST_KEPT:
            self.misses[self.loop.runs_ended] += 1
        return runner

    @property
    def _keeps_changing(self) -> bool:
        return self.cache is not None and self.cache.misses >= MISSES_THAT_MEAN_CHANGE

    def _likely_constants(self, values: Variables) -> Variables:
        """Sizes, options and exponents shape a plan. Other doubles, and NumPy's scalars, are arguments."""
        if not self._makes_tensors and SCALAR_TYPES.issuperset(map(type, values.values())):
            return {}
        exponents = {
            node.inputs[at].name
            for node in self.graph.nodes
            for at in usual_meaning(node.op).likely_constants
        }
        return {
            name: value
            for name, value in values.items()
            if (type(value) in (bool, int, str) or (type(value) is float and name in exponents))
            and not (self.loop and self.loop.will_change(name))
        }

    @cached_property
    def _makes_tensors(self) -> bool:
        """Whether it may make more than scalars out of scalars."""
        return any(
            node.facts.kind not in (Kind.SCALAR, Kind.NOTHING)
            for node in self.graph.nodes
            if not (node.is_leaf or usual_meaning(node.op).is_cellwise)
        )

    def _runs_as_written(self, known: dict[str, Facts]) -> bool:
        for name, node in self.graph.variables.items():
            readers = self.graph.readers[node]
            if known[name].kind is Kind.NOTHING and not (readers and all(r.op is IS_SET for r in readers)):
                return True  # to fail where the unset variable is first read
        if not self._makes_tensors and all(facts.is_scalar for facts in known.values()):
            return True
        cheap = self.cheap_with
        if cheap is None or not self._keeps_changing:
            return False
        return all(_is_about_as_small(facts, cheap[name]) for name, facts in known.items())

    def _specialised(self, known: dict[str, Facts]) -> Runner:
        job = Job(self.context, known, self.last_uses, hoists=not (self.loop and self.loop.is_timed))
        graph = stages.specialise(self.graph, job)
        if self.context.encodes and any(node.op.encoder == "compress" for node in graph.checks):
            from matfuse.compiler.compressed_reads import with_reads_compressed

            graph = with_reads_compressed(graph)
        needs_cut = any(source.facts.is_opaque for check in graph.checks for source in check.inputs)
        if needs_cut and self.cuts >= MOST_CUTS_IN_A_ROW and len(graph.nodes) > LONG_BLOCK:
            halves = cut_in_the_middle(graph)
            if len(halves.tail.nodes) < 0.9 * len(graph.nodes):
                head = BlockRunner(self.context, halves.head, self._dead_after(halves), self.loop, self.cuts)
                return self._then_tail(head.run, halves)
        if cut := cut_at_unknowns(graph) or (cut_after_joins(graph) if self.context.encodes else None):
            return self._then_tail(self._tiered(cut.head, job._replace(last_uses=self._dead_after(cut))), cut)
        return self._tiered(graph, job, is_whole=True)

    def _dead_after(self, halves: Halves) -> frozenset[str]:
        return self.last_uses.difference(halves.tail.variables)

    def _then_tail(self, head: Runner, halves: Halves) -> Runner:
        if self.loop:
            self.loop.note_temporaries(halves.head)
        last_uses = self.last_uses.intersection(halves.tail.variables).union(halves.head.outputs)
        tail = BlockRunner(self.context, halves.tail, last_uses, self.loop, self.cuts + 1)
        return CutBlock(head, tail.run).run

    def _tiered(self, graph: Graph, job: Job, is_whole: bool = False) -> Runner:
        # Baseline code would wait for workers at every step, or decode whole matrices.
        is_costly = any(facts.remote or facts.encoding for facts in job.facts.values())
        if self.context.settings.level >= 3 or self.context.observer.plans_everything or is_costly:
            return self._optimised(graph, job)
        baseline = Compilation(graph, self._in_loop(graph, job)._replace(optimises=False), stages.specialise)
        steps = baseline.after(stages.plan).body.steps
        seconds = sum([_seconds(step.outputs[0], job.last_uses) for step in steps])
        if is_whole and seconds < SECONDS_WORTH_SPECIALISING:
            before = self.cheap_with or job.facts
            self.cheap_with = {
                name: max(facts, before[name], key=lambda f: f.cells) for name, facts in job.facts.items()
            }
        price = max(SECONDS_WORTH_OPTIMISING, SECONDS_TO_OPTIMISE_A_NODE * (len(graph.nodes) - VAST_BLOCK))
        if seconds * (baseline.job.loop.trips if baseline.job.loop else 1) >= price:
            return self._optimised(graph, job)
        return TieredBlock(_function(baseline), seconds, price, lambda: self._optimised(graph, job)).run

    def _optimised(self, graph: Graph, job: Job) -> Runner:
        compile = partial(self._assuming, graph, job)
        return StructuredBlock(names, compile).run if (names := worth_testing(graph)) else compile({})[0]

    def _assuming(self, graph: Graph, job: Job, structures: Structures) -> tuple[Runner, Structures]:
        job = self._in_loop(graph, job)._replace(structures=structures)
        compilation = Compilation(graph, job, after=stages.specialise)
        for planned in compilation.plans():
            self.context.observer.planned(*planned)
        assumed = compilation.after(stages.rewrite).assumed
        body = _function(compilation)
        if self.context.encodes and (names := _large_matrices(compilation.after(stages.plan).body.graph)):
            from matfuse.compiler import compressed_copies

            body = compressed_copies.compressing(compilation, body, names)
        if self.loop and compilation.after(stages.hoist).preheaders:
            return HoistedBlock(compilation, body, self.loop).run, assumed
        return body, assumed

    def _in_loop(self, graph: Graph, job: Job) -> Job:
        """The job, with what is known of the surrounding loops by now."""
        if self.loop is None:
            return job
        loop = self.loop.known_to(graph)
        # If shapes change only between runs of the loop, as in a search over sizes, a plan lasts a run.
        is_short_lived = self._keeps_changing and (
            self.misses[self.loop.runs_ended] >= MISSES_THAT_MEAN_CHANGE or self.misses.total() >= MOST_KEPT
        )
        return job._replace(loop=Loop(loop.invariant, 1) if is_short_lived else loop)


class CutBlock:
    """A block in two parts. The tail is specialised to the results of the head."""

    def __init__(self, head: Runner, tail: Runner) -> None:
        self.head, self.tail = head, tail

    def run(self, variables: Variables) -> None:
        self.head(variables)
        self.tail(variables)


class TieredBlock:
    """Runs baseline code, which takes about `seconds` a run, until its runs add up to `price`."""

    def __init__(
        self, baseline: Runner, seconds: float, price: float, optimise: Callable[[], Runner]
    ) -> None:
        self.current, self.seconds, self.price, self.optimise = baseline, seconds, price, optimise
        self.spent = 0.0

    def run(self, variables: Variables) -> None:
        if self.spent < self.price:
            self.spent += self.seconds
            if self.spent >= self.price:
                self.current = self.optimise()
        self.current(variables)


def _seconds(node: Node, last_uses: Collection[str]) -> float:
    """In baseline code. An append to a variable that dies copies only what is added."""
    first = node.inputs[0] if isinstance(node.op, Concat) else None
    if first and first.name in last_uses and node.op.gains_in_place(*[part.facts for part in node.inputs]):
        return cost.SECONDS_PER_STEP + cost.seconds(2 * cost.bytes_of(node.inputs[1:]), 0)
    return cost.reference_node_seconds(node)


def _large_matrices(graph: Graph) -> list[str]:
    """The dense variables that would be read from main memory at every run."""
    return [
        name
        for name, node in graph.variables.items()
        if node.facts.is_matrix
        and not (node.facts.sparse or node.facts.remote or node.facts.encoding)
        and node.facts.bytes >= SMALLEST_COMPRESSED
        and node.shape[0] >= node.shape[1] > 1
    ]


def _function(compilation: Compilation) -> Runner:
    return compilation.after(stages.generate).body.function


def _is_about_as_small(now: Facts, before: Facts) -> bool:
    if (
        now.remote
        or now.encoding
        or (now.kind, now.rank, now.sparse) != (before.kind, before.rank, before.sparse)
    ):
        return False
    return all(size <= 2 * max(earlier, SMALL_SIDE) for size, earlier in zip(now.shape, before.shape))
