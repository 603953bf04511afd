"""What a rewrite saves, as the planner would run both forms, found without planning either.

A demand says how a value is needed, such as stored, or sampled at non-zeros. Meeting it takes time, which
`plan.cost` gives, and puts demands on the value's inputs. Two forms are compared by following their demands
until those meet.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from heapq import heappop, heappush
from typing import NamedTuple

from matfuse.ir import Graph, Kind, Node
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.decode import DECODE
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.view import BROADCAST, TRANSPOSE, View
from matfuse.plan import cost
from matfuse.plan.tiled_forms import can_fuse, is_sparse, is_symmetric, tiled_form
from matfuse.support import settings
from matfuse.transforms.results import Loop, room_for_hoisting

LONGEST_COMPARISON = 150  # nodes, beyond those in proportion to what the rule built
NEGLIGIBLE_SHARE = 0.02
HOLD_CELLS = (Kind.TENSOR, Kind.FACTORS)

# The ways to demand a value. A positive number means that many of its cells, at a sparse operand's non-zeros.
READ, STORED, FUSED = -1.0, -2.0, -3.0


class Demand(NamedTuple):
    node: Node
    how: float
    runs: float  # of the block, which share its cost; more than 1 for hoisted work


class Saving(NamedTuple):
    seconds: float
    touched: float  # the time of the old form, as far as it was followed
    presumed: tuple[Node, ...]  # shared values that were credited to their readers in equal parts
    compared: int  # how many nodes it took to tell


class Estimator:
    def __init__(self, loop: Loop | None, uses: Mapping[Node, int]) -> None:
        self._nest = [(each, trips) for each, trips in loop.nest() if trips > 1] if loop else []
        self.trips = self._nest[-1][1] if self._nest else 1.0  # runs of the block, in all the loops around it
        self.uses = uses
        self.kept: set[Node] = set()  # computed whatever happens to their readers
        self.unstored: set[Node] = set()  # those of them that need not leave the kernel that makes them
        self.invariant: dict[Node, float] = {}  # with how many runs of the block it stays unchanged for
        self.room = room_for_hoisting()
        # Level 3 treats every matrix as if it were large.
        self.overhead = cost.SECONDS_PER_STEP if settings.current().level < 3 else 0.0
        self._steps: dict[Demand, tuple[float, list[Demand]]] = {}

    @staticmethod
    def of(graph: Graph, loop: Loop | None) -> Estimator:
        """One that knows every node of a finished graph."""
        estimator, effects = Estimator(loop, {}), set(graph.effects)
        for node in graph.nodes:
            if node not in effects:
                estimator.note(node)
        return estimator

    def note(self, node: Node) -> None:
        """Learn of a new pure node."""
        if node.is_variable:
            runs = max([trips for loop, trips in self._nest if node.name in loop.invariant], default=1.0)
        else:
            runs = min(map(self.unchanged_for, node.inputs), default=self.trips) if self._nest else 1.0
        if runs > 1:
            self.invariant[node] = runs

    def unchanged_for(self, node: Node) -> float:
        """How many runs of the block in a row give it the same value."""
        return self.invariant.get(node, 1.0)

    def can_hoist(self, node: Node) -> bool:
        return node in self.invariant and node.facts.bytes <= self.room and node.op is not BROADCAST

    def saving(self, old: Node, new: Node, is_nested: bool, built: int) -> Saving:
        """Per run of the block. A value with k readers is credited to each at 1/k of its time.

        One that is computed for other readers is free, but within a trial a single reader may be about to go.
        """
        # For each node, how the old form demands it and with what share, and how the new form does.
        demanded: dict[Node, tuple[dict[Demand, float], set[Demand]]] = {}
        latest_first: list[tuple[int, Node]] = []

        def sides(node: Node) -> tuple[dict[Demand, float], set[Demand]]:
            if node not in demanded:
                demanded[node] = {}, set()
                heappush(latest_first, (-node.serial, node))
            return demanded[node]

        for demand in self.stored(old):
            sides(old)[0][demand] = max(self.uses.get(old, 0), 1)
        sides(new)[1].update(self.stored(new))
        freed = added = common = 0.0
        presumed = []
        while latest_first and len(demanded) < LONGEST_COMPARISON + 4 * built:
            node = heappop(latest_first)[1]
            before, after = demanded[node]
            readers = max(self.uses.get(node, 0), 1)
            is_free = node in self.kept or (not before and self.uses.get(node, 0) > is_nested)
            for demand, share in before.items():
                seconds, needs = self.step(demand)
                if demand in after or node in self.unstored:
                    common += seconds if demand.how == READ else 0.0
                elif demand.how == READ or not is_free:
                    share = min(share / readers, 1.0)
                    freed += share * seconds
                    if share < 0.99 and demand.how in (STORED, FUSED):
                        presumed.append(node)
                    for need in needs if share > NEGLIGIBLE_SHARE else ():
                        shares = sides(need.node)[0]
                        shares[need] = shares.get(need, 0.0) + share
            # What one new reader stores, another reads.
            is_stored = any(demand.how == STORED for demand in after - before.keys())
            for demand in {d._replace(how=READ) if is_stored and d.how == FUSED else d for d in after}:
                if demand not in before and node not in self.unstored and (demand.how == READ or not is_free):
                    seconds, needs = self.step(demand)
                    added += seconds
                    for need in needs:
                        sides(need.node)[1].add(need)
        unfinished = any(set(demanded[node][0]) != demanded[node][1] for _, node in latest_first)
        return Saving(-1.0 if unfinished else freed - added, freed + common, tuple(presumed), len(demanded))

    def demands(self, graph: Graph) -> dict[Node, set[Demand]]:
        """How each node of a whole graph is demanded."""
        found: dict[Node, set[Demand]] = {}
        pending = [demand for root in graph.roots for demand in self.stored(root)]
        while pending:
            demand = pending.pop()
            if demand not in (known := found.setdefault(demand.node, set())):
                known.add(demand)
                pending += self.step(demand)[1]
        return found

    def stored(self, node: Node, runs: float = 1.0) -> list[Demand]:
        runs = max(runs, self.invariant[node]) if self.can_hoist(node) else runs
        return [Demand(node, STORED, runs)] if node.inputs else []

    def step(self, demand: Demand) -> tuple[float, list[Demand]]:
        """The time that a demand takes itself, and what it demands in turn."""
        if demand not in self._steps:
            node, how, runs = demand
            if how == READ:
                seconds, needs = cost.reading_seconds(node.facts), list[Demand]()
            else:
                seconds, needs = self._compute(node, how, runs)
                if how == STORED and node.facts.is_tensor and node.op.reads_cells and not _is_free(node):
                    seconds += self.overhead + cost.seconds(node.facts.bytes, 0)
            self._steps[demand] = seconds / runs, needs
        return self._steps[demand]

    def _compute(self, node: Node, how: float, runs: float) -> tuple[float, list[Demand]]:
        op, facts, inputs = node.op, node.facts, node.inputs
        tensors = [source for source in dict.fromkeys(inputs) if source.facts.kind in HOLD_CELLS]
        needs = [demand for n in set(inputs).difference(tensors) for demand in self.stored(n, runs)]
        if not tensors:
            return 0.0, needs
        if op is MATMUL:
            return self._product(node, how, runs)
        if op.reads_part or _is_free(node):  # its operands must exist, but are not read whole
            work = op.work(facts, *[source.facts for source in inputs])
            needs += [demand for source in tensors for demand in self.stored(source, runs)]
            return cost.seconds(facts.dtype.itemsize * work, 0), needs
        is_fused = can_fuse(node) and not isinstance(op, View)
        samples = 0.0 if not (is_fused and op.is_cellwise) else facts.stored + 1 if facts.sparse else how
        seconds = cost.computing_seconds(node, samples if samples > 0 else None)
        if is_fused and len(merged := [source for source in tensors if source.facts.sparse]) > 1:
            seconds += cost.merging_seconds(merged) / 2  # as often as not, they have one pattern
        for source in tensors:
            is_sampled = samples > 0 and source.shape == node.shape and not source.facts.sparse
            needs += self._operand(source, samples if is_sampled else FUSED if is_fused else STORED, runs)
        return seconds, needs

    def _product(self, node: Node, how: float, runs: float) -> tuple[float, list[Demand]]:
        a, b = node.inputs
        left, right = (n.inputs[0] if n.op is TRANSPOSE and n not in self.kept else n for n in (a, b))
        seconds = cost.computing_seconds(node)
        if left is not a and right is b and left is not right:
            form = tiled_form(node)
            seconds /= 2 if form and form.fold and is_symmetric(form) else 1
        elif left is right and a is not b:
            seconds /= 2
        ways = (FUSED, FUSED if left is not a and right is b else STORED)
        ways = (ways[1],) * 2 if left is right else ways
        if how > 0 and not (a.facts.sparse or b.facts.sparse):
            sampled = cost.dot_product_seconds(node, how)
            if sampled < seconds + cost.seconds(node.facts.bytes, 0):
                seconds, ways = sampled, (STORED, STORED)
        return seconds, list({*self._operand(left, ways[0], runs), *self._operand(right, ways[1], runs)})

    def _operand(self, node: Node, how: float, runs: float) -> Iterator[Demand]:
        """How an input arrives that its reader would like `how`."""
        outlasts_reader = self.can_hoist(node) and self.invariant[node] > runs
        is_hoisted = outlasts_reader and how < 0 and not _is_as_cheap_as_reading(node)
        if how == STORED or is_hoisted or node in self.kept or not _stays_in_its_tile(node):
            yield Demand(node, READ, runs)
            yield from self.stored(node, runs)
        else:
            yield Demand(node, how, runs)


def _is_free(node: Node) -> bool:
    """Whether it is all of a tensor, in the same order."""
    facts = [source.facts for source in node.inputs]
    return (
        node.op.cannot_grow and not node.op.reads_part and cost.moves_only_work(node.op, node.facts, *facts)
    )


def _is_as_cheap_as_reading(node: Node) -> bool:
    tensors = {source for source in node.inputs if source.facts.is_tensor}
    return isinstance(node.op, Cellwise) and node.op.cost == 1 and len(tensors) == 1


def _stays_in_its_tile(node: Node) -> bool:
    """Whether the kernel that reads it can compute it."""
    if node.op is MATMUL:
        return not is_sparse(node.inputs[1]) or node.inputs[0].shape[0] == 1
    return (node.op.is_cellwise or node.op is DECODE) and can_fuse(node)
