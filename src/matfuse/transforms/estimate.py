"""What a rewrite saves, as the planner would run both forms, found without planning either.

A value is wanted in some way, such as stored or sampled at non-zeros. That costs time of its own, and in
turn wants its inputs in some way. Two forms are compared by following those wants until they meet.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from heapq import heappop, heappush
from typing import NamedTuple

from matfuse.ir import Facts, Graph, Node
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import Reduce
from matfuse.ops.core.view import BROADCAST, TRANSPOSE, Slice
from matfuse.ops.library.guards import SQUARED_DISTANCE, UNLESS_GRAM_CANCELLED
from matfuse.plan import cost
from matfuse.support import settings
from matfuse.transforms.results import Loop

SHARE_OF_MEMORY_FOR_HOISTING = 0.4
LONGEST_COMPARISON = 150  # nodes, beyond those in proportion to what the rule built
NEGLIGIBLE_SHARE = 0.02
TRANSPOSE_SLOWDOWN = 2
SECONDS_PER_TRANSPOSED_NONZERO = 10 * cost.SECONDS_PER_NONZERO

# The ways to want a value. A positive number means that many of its cells, at a sparse operand's non-zeros.
READ, STORED, FUSED = -1.0, -2.0, -3.0


class Want(NamedTuple):
    node: Node
    how: float
    once: bool  # for a whole run of the loop, not for each iteration


class Saving(NamedTuple):
    seconds: float
    touched: float  # the time of the old form, as far as it was followed
    presumed: tuple[Node, ...]  # shared values that were credited to their readers in equal parts
    compared: int  # how many nodes it took to tell


class Estimator:
    def __init__(self, loop: Loop | None, uses: Mapping[Node, int]) -> None:
        self.loop = loop if loop and loop.trips > 1 else None
        self.trips = self.loop.trips if self.loop else 1.0
        self.uses = uses
        self.kept: set[Node] = set()  # computed whatever happens to their readers
        self.unstored: set[Node] = set()  # those of them that need not leave the scan that makes them
        self.invariant: set[Node] = set()
        chosen = settings.current()
        self.room = SHARE_OF_MEMORY_FOR_HOISTING * chosen.memory
        # Level 3 treats every matrix as if it were large.
        self.overhead = cost.SECONDS_PER_STEP if chosen.level < 3 else 0.0
        self._steps: dict[Want, tuple[float, list[Want]]] = {}

    def note(self, node: Node) -> None:
        """Learn of a new pure node."""
        if self.loop and (
            node.name in self.loop.invariant if node.is_variable else self.invariant.issuperset(node.inputs)
        ):
            self.invariant.add(node)

    def can_hoist(self, node: Node) -> bool:
        return node in self.invariant and node.facts.bytes <= self.room and node.op is not BROADCAST

    def stake(self, node: Node) -> float:
        """Roughly the most that rewriting a node could save."""
        products = [part for part in (node, *node.inputs) if part.op is MATMUL]
        work = sum([2 * part.facts.stored * part.inputs[0].shape[1] for part in products])
        return self.trips * cost.seconds(cost.bytes_of(node.inputs), work)

    def saving(self, old: Node, new: Node, is_nested: bool, built: int) -> Saving:
        """Per run of the block. A value with k readers is credited to each at 1/k of its time.

        One that is computed for other readers is free, but within a trial a single reader may be about to go.
        """
        # For each node, how the old form wants it and with what share, and how the new form does.
        wanted: dict[Node, tuple[dict[Want, float], set[Want]]] = {}
        latest_first: list[tuple[int, Node]] = []

        def sides(node: Node) -> tuple[dict[Want, float], set[Want]]:
            if node not in wanted:
                wanted[node] = {}, set()
                heappush(latest_first, (-node.serial, node))
            return wanted[node]

        for want in self.stored(old):
            sides(old)[0][want] = max(self.uses.get(old, 0), 1)
        sides(new)[1].update(self.stored(new))
        freed = added = common = 0.0
        presumed = []
        while latest_first and len(wanted) < LONGEST_COMPARISON + 4 * built:
            node = heappop(latest_first)[1]
            before, after = wanted[node]
            readers = max(self.uses.get(node, 0), 1)
            is_free = node in self.kept or (not before and self.uses.get(node, 0) > is_nested)
            for want, share in before.items():
                seconds, needs = self.step(want)
                if want in after or node in self.unstored:
                    common += seconds if want.how == READ else 0.0
                elif want.how == READ or not is_free:
                    share = min(share / readers, 1.0)
                    freed += share * seconds
                    if share < 0.99 and want.how in (STORED, FUSED):
                        presumed.append(node)
                    for need in needs if share > NEGLIGIBLE_SHARE else ():
                        shares = sides(need.node)[0]
                        shares[need] = shares.get(need, 0.0) + share
            for want in after:
                if want not in before and node not in self.unstored and (want.how == READ or not is_free):
                    seconds, needs = self.step(want)
                    added += seconds
                    for need in needs:
                        sides(need.node)[1].add(need)
        unfinished = any(set(wanted[node][0]) != wanted[node][1] for _, node in latest_first)
        return Saving(-1.0 if unfinished else freed - added, freed + common, tuple(presumed), len(wanted))

    def wants(self, graph: Graph) -> dict[Node, set[Want]]:
        """How each node of a whole graph is wanted."""
        found: dict[Node, set[Want]] = {}
        pending = [want for root in graph.roots for want in self.stored(root)]
        while pending:
            want = pending.pop()
            if want not in (known := found.setdefault(want.node, set())):
                known.add(want)
                pending += self.step(want)[1]
        return found

    def stored(self, node: Node, once: bool = False) -> list[Want]:
        once = once or self.can_hoist(node)
        return [Want(node, STORED, once)] if node.inputs else []

    def step(self, want: Want) -> tuple[float, list[Want]]:
        """The time that a want takes itself, and what it wants in turn."""
        if want not in self._steps:
            node, how, once = want
            if how == READ:
                seconds, needs = cost.seconds(node.facts.bytes, 0), list[Want]()
            else:
                seconds, needs = self._compute(node, how, once)
                if how == STORED and node.facts.is_matrix and not _is_view(node):
                    seconds += self.overhead + cost.seconds(node.facts.bytes, 0)
            self._steps[want] = seconds / self.trips if once else seconds, needs
        return self._steps[want]

    def _compute(self, node: Node, how: float, once: bool) -> tuple[float, list[Want]]:
        op, facts, inputs = node.op, node.facts, node.inputs
        matrices = [source for source in dict.fromkeys(inputs) if source.facts.is_matrix]
        needs = [want for n in set(inputs) if not n.facts.is_matrix for want in self.stored(n, once)]
        if not matrices:
            return 0.0, needs
        if op is MATMUL:
            return self._product(node, how, once)
        if op is SQUARED_DISTANCE or op is UNLESS_GRAM_CANCELLED:  # it hardly ever reads the operands
            return self.overhead, [want for source in set(inputs) for want in self.stored(source, once)]
        seconds = cost.arithmetic_seconds(op, facts, *[source.facts for source in inputs])
        if isinstance(op, Cellwise) and op.fusable:
            samples = facts.stored + 1 if facts.sparse else how
            cells = min(samples, facts.cells) if samples > 0 else facts.cells
            seconds = cost.seconds(0, op.cost * cells, cost.VECTOR_OPERATIONS_PER_SECOND)
            if len(merged := [source.facts.stored for source in matrices if source.facts.sparse]) > 1:
                seconds += sum(merged) * cost.SECONDS_PER_MERGED_ENTRY / 2
            for source in matrices:
                is_sampled = samples > 0 and source.shape == node.shape and not source.facts.sparse
                needs += self._operand(source, samples if is_sampled else FUSED, once)
        elif isinstance(op, Reduce):
            seconds = cost.seconds(0, inputs[0].facts.stored, cost.VECTOR_OPERATIONS_PER_SECOND)
            needs += self._operand(inputs[0], FUSED, once)
        elif isinstance(op, Slice):
            seconds = cost.seconds(8 * op.work(facts, inputs[0].facts), 0)
            needs += self.stored(inputs[0], once)
        elif _is_view(node):
            return 0.0, self.stored(inputs[0], once)
        else:
            if op is TRANSPOSE:
                seconds = transpose_seconds(facts)
            needs += [want for source in matrices for want in self._operand(source, STORED, once)]
        return seconds, needs

    def _product(self, node: Node, how: float, once: bool) -> tuple[float, list[Want]]:
        a, b = node.inputs
        left, right = (n.inputs[0] if n.op is TRANSPOSE and n not in self.kept else n for n in (a, b))
        seconds = cost.arithmetic_seconds(MATMUL, node.facts, a.facts, b.facts)
        if left is right and a is not b:
            seconds /= 2
        ways = (FUSED, FUSED if left is not a and right is b else STORED)
        if how > 0 and not (a.facts.sparse or b.facts.sparse):
            sampled = cost.seconds(0, how * (2 * a.shape[1] + 4), cost.SCATTERED_OPERATIONS_PER_SECOND)
            if sampled < seconds + cost.seconds(node.facts.bytes, 0):
                seconds, ways = sampled, (STORED, STORED)
        return seconds, list({*self._operand(left, ways[0], once), *self._operand(right, ways[1], once)})

    def _operand(self, node: Node, how: float, once: bool) -> Iterator[Want]:
        """How an input arrives that its reader would like `how`."""
        is_hoisted = not once and how < 0 and self.can_hoist(node) and not _is_as_cheap_as_reading(node)
        if how == STORED or is_hoisted or node in self.kept or not _is_fusable(node):
            yield Want(node, READ, once)
            yield from self.stored(node, once)
        else:
            yield Want(node, how, once)


def transpose_seconds(facts: Facts) -> float:
    """Beyond reading and writing it."""
    if facts.sparse:
        return facts.stored * SECONDS_PER_TRANSPOSED_NONZERO
    return cost.seconds(TRANSPOSE_SLOWDOWN * facts.bytes, 0)


def _is_view(node: Node) -> bool:
    return node.op is TRANSPOSE and 1 in node.shape and not node.facts.sparse


def _is_as_cheap_as_reading(node: Node) -> bool:
    matrices = {source for source in node.inputs if source.facts.is_matrix}
    return isinstance(node.op, Cellwise) and node.op.cost == 1 and len(matrices) == 1


def _is_fusable(node: Node) -> bool:
    return node.op is MATMUL or (isinstance(node.op, Cellwise) and node.op.fusable)
