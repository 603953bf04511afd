"""Applying the rules to a graph, bottom-up.

A replacement is itself rewritten before it is judged, so a step that only pays two steps later, such as
distributing a product in order to regroup it, is taken too.
"""

from __future__ import annotations

from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import AbstractContextManager, contextmanager
from enum import Enum
from fractions import Fraction
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from matfuse.ir import Builder, Graph, Node, Operator
from matfuse.ir.facts import FLOAT64, Dtype
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.library.guards import Daring
from matfuse.ops.library.linalg.solvers import INVERSE, SOLVE
from matfuse.plan import cost, placement
from matfuse.support import settings
from matfuse.support.errors import LimitError
from matfuse.transforms.estimate import Estimator
from matfuse.transforms.results import Firing, Loop
from matfuse.transforms.traits import Traits, is_link
from matfuse.values.structure import Structure

LEAST_GAIN = 0.1  # of the work that a rewrite touches; less is not worth a change in rounding
DEEPEST_TRIAL = 10
# Effort counts the equations tried and the nodes built and compared. It is rationed, so that time is linear
# in the size of a block. One node may overdraw it; later ones then go untried, until their stakes repay it.
EFFORT_AT_HAND = 5000
EFFORT_PER_NODE = 1
MOST_EFFORT_AT_A_NODE = 2000
EFFORT_PER_SECOND = 1000  # that a node might save. So much effort takes about 40 ms


Candidate = Callable[[], Node]  # builds a replacement, which is worth avoiding where effort has run out
Proposer = Callable[["Rewriter", Node], Iterable[Candidate]]


class Policy(Enum):
    ALWAYS = "always"
    UNLESS_DEARER = "unless it costs more"
    IF_CHEAPER = "if it costs less"


class Entry(NamedTuple):
    """One way into a rule, with what makes most nodes quick to refuse."""

    rule: str
    policy: Policy
    root: Operator | type[Operator]
    propose: Proposer
    needs: frozenset[Operator] = frozenset()  # operators that must be among the root's inputs'
    needs_any: frozenset[Operator] | None = None
    is_equation: bool = False
    is_general: bool = False  # for every rank and dtype, and not only matrices of floats or signed ints


class Step(NamedTuple):
    rule: str
    presumed: tuple[Node, ...]  # shared values that it pays to bypass if their other readers do so too


class RewriteCycle(RuntimeError):
    """Unconditional rules undo one another: a fault in the rules, never in a program."""


class Rewriter(Builder):
    """Builds the rewritten graph. `kept` are the old nodes known to be computed whatever their readers do."""

    def __init__(
        self,
        entries_for: Callable[[Operator, bool], Iterable[Entry]],
        loop: Loop | None,
        kept: Set[Node] = frozenset(),
        structures: Mapping[str, Structure] = {},
        daring: Daring = Daring.BOLD,
    ) -> None:
        super().__init__()
        self._entries_for = entries_for
        self.fired: list[Firing] = []
        self.has_judged = False  # whether any rule was taken for its cost
        self.presumed: set[Node] = set()
        self.new: dict[Node, Node] = {}  # what each old node became
        self.uses: Counter[Node] = Counter()  # readers in the new graph, counting those still to be visited
        self.estimator = Estimator(loop, self.uses)
        self.traits = Traits(structures, self.estimator.invariant)
        self.may_search, self.daring = True, daring  # of the search for sums of products
        self.readers: list[Node] = []  # old readers of the node in hand; none for what rules build
        self._kept = kept
        self._trail: list[Step] = []
        self._done: dict[Node, tuple[Node, list[Step]]] = {}
        self._active: dict[Node, tuple[int, int]] = {}  # the depth of trial, and the trail's length, on entry
        self._depth = 0
        self._effort = 0  # spent so far
        self._ration = EFFORT_AT_HAND
        self._limit = 0  # the effort at which trials end for the node in hand

    def rewrite(self, graph: Graph) -> Graph:
        new, roots = self.new, set(graph.roots)
        for old in graph.nodes:
            self.span = graph.spans.get(old)
            readers, is_kept = graph.readers[old], old in roots or old in self._kept
            node = self._copy(old, tuple([new[source] for source in old.inputs]))
            if node.inputs and not node.facts.is_opaque:
                # A solver is not left to a reader that comes after an effect, since it may raise.
                is_due = old.op in (SOLVE, INVERSE) and _has_effect_before(graph, old, readers)
                node = self._visit(node, [] if is_kept or is_due else readers)
            new[old] = node
            self._count(node, len(readers) + is_kept)
            for source in set(old.inputs):
                self._count(new[source], -1)
            if is_kept:
                self.estimator.kept.add(node)
                if old not in roots and isinstance(node.op, Cellwise):
                    self.estimator.unstored.add(node)
        self.failures.clear()  # of trials; the old graph's are among its checks
        outputs = {name: new[node] for name, node in graph.outputs.items()}
        return self.finish(outputs, [new[node] for node in graph.checks])

    def add(self, op: Operator, *inputs: Node) -> Node:
        """A node fails on a dtype that it lacks, or if it would break the budget. So do its readers."""
        known = len(self._interned)
        node = super().add(op, *inputs)
        if len(self._interned) > known and placement.fits_nowhere(node, settings.current()):
            self.failures[node] = LimitError("the rewritten form would need too much memory")
        for source in inputs if self.failures else ():
            if source in self.failures:
                self.failures[node] = self.failures[source]
        return node

    def make(self, op: Operator, *inputs: Node) -> Node:
        """The best form of `op(*inputs)`."""
        return self.simplify(self.plain(op, *inputs))

    def plain(self, op: Operator, *inputs: Node) -> Node:
        """`op(*inputs)` with no rule applied, but folded if it is constant."""
        node = self.add(op, *inputs)
        return node if node.value is None else self.literal(node.value)

    def number(self, value: Fraction | float, dtype: Dtype) -> Node:
        """A literal of that dtype. An int wraps around, as the arithmetic that it stands for would."""
        if dtype.kind == "i":
            return self.literal(np.uint64(int(value) % 2**64).astype(dtype))
        return self.literal(float(value) if dtype == FLOAT64 else dtype.type(float(value)))

    def mention(self, words: str) -> None:
        """For `-explain`: what the rule in hand has done."""
        self._trail.append(Step(words, ()))

    def spend(self, effort: int) -> None:
        self._effort += effort

    def building(self) -> AbstractContextManager[None]:
        """What a search builds is not searched again."""
        return self.searching(self.daring, may_search=False)

    @contextmanager
    def searching(self, daring: Daring, may_search: bool = True) -> Iterator[None]:
        before, self.may_search, self.daring = (self.may_search, self.daring), may_search, daring
        yield
        self.may_search, self.daring = before

    @contextmanager
    def in_place_of(self, node: Node) -> Iterator[None]:
        """The errors of what is built inside it point at that node's source."""
        before, self.span = self.span, self.spans.get(node, self.span)
        yield
        self.span = before

    def transposed(self, node: Node) -> Node:
        """The transpose as a factor of a product, where it costs nothing and so is best left alone."""
        return node.inputs[0] if node.op is TRANSPOSE else self.add(TRANSPOSE, node)

    def existing(self, op: Operator, *inputs: Node) -> Node | None:
        """`op(*inputs)`, if the graph computes it anyway."""
        node = self._interned.get((op, inputs))
        return node if node and self.uses[node] else None

    def is_private(self, node: Node) -> bool:
        """Whether at most one node reads it."""
        return self.uses[node] <= 1 and node not in self.estimator.kept

    def simplify(self, node: Node, readers: list[Node] | None = None) -> Node:
        if known := self._done.get(node):
            self._trail += known[1]
            return known[0]
        start = len(self._trail)
        if entered := self._active.get(node):
            if entered[0] == self._depth:
                raise RewriteCycle(" -> ".join(step.rule for step in self._trail[entered[1] :]))
            return node
        rooted = self._entries_for(node.op, self._effort < self._limit and self._depth < DEEPEST_TRIAL)
        below = {source.op for source in node.inputs}
        entries = [
            entry
            for entry in rooted
            if entry.needs <= below and (entry.needs_any is None or not below.isdisjoint(entry.needs_any))
        ]
        if entries and not all(map(_is_in_matrix_algebra, (node, *node.inputs))):
            entries = [entry for entry in entries if entry.is_general]
        if not entries or node.facts.is_opaque:
            return node
        self._active[node] = self._depth, start
        best = self._apply_best(node, entries, readers or [])
        del self._active[node]
        if best is not node or not readers:  # a rule may have held back because of these very readers
            self._done[node] = best, self._trail[start:]
        return best

    def _visit(self, node: Node, readers: list[Node]) -> Node:
        self._ration += EFFORT_PER_NODE + int(
            min(self._stake(node) * EFFORT_PER_SECOND, MOST_EFFORT_AT_A_NODE)
        )
        self._limit = self._effort + MOST_EFFORT_AT_A_NODE * (self._effort < self._ration)
        is_in_chain = is_link(node, readers) and node.inputs[0] in self.traits.unsearched
        if node.op is TRANSPOSE and readers and (is_in_chain or all(each.op is MATMUL for each in readers)):
            self._trail += [Step("double_transpose", ())] * (node.inputs[0].op is TRANSPOSE)
            best = self.transposed(node.inputs[0])
        else:
            best = self.simplify(node, readers)
        if is_link(best, readers):
            self.traits.links.add(best)
            self.traits.unsearched.add(best)
        else:
            best = self._with_links_searched(best)
        if self._trail:
            self.fired += [Firing(name, self.span) for name in dict.fromkeys(s.rule for s in self._trail)]
            self.presumed.update(*[step.presumed for step in self._trail])
            self._trail.clear()
        return best

    def _with_links_searched(self, node: Node, depth: int = DEEPEST_TRIAL) -> Node:
        """A link was left to its reader's search, which may not have come, or not have opened it."""
        unsearched = self.traits.unsearched
        if node in unsearched:
            unsearched.remove(node)
            node = node if node.op is TRANSPOSE else self.simplify(node)
        if depth and not unsearched.isdisjoint(node.inputs):
            inputs = [self._with_links_searched(x, depth - 1) if x in unsearched else x for x in node.inputs]
            node = self.plain(node.op, *inputs)
        return node

    def _stake(self, node: Node) -> float:
        """Roughly the most that rewriting a node could save."""
        work = sum([self.traits.work.get(part, 0.0) for part in (node, *node.inputs)])
        return self.estimator.trips * cost.seconds(cost.bytes_of(node.inputs), work)

    def _apply_best(self, node: Node, entries: list[Entry], readers: list[Node]) -> Node:
        trail, start = self._trail, len(self._trail)
        best, best_gain, best_steps = node, -float("inf"), []
        for entry in entries:
            name, policy = entry.rule, entry.policy
            if policy is not Policy.ALWAYS and self._effort >= self._limit:
                break
            self.readers = readers
            self._effort += policy is not Policy.ALWAYS and entry.is_equation
            for build in entry.propose(self, node):
                trail.append(Step(name, ()))
                size = len(self._interned)
                if policy is Policy.ALWAYS:
                    if self.can_replace(node, candidate := build()):
                        return candidate
                elif self.can_replace(node, candidate := self._try(build)):
                    saving = self.estimator.saving(
                        node, candidate, self._depth > 0, len(self._interned) - size
                    )
                    self._effort += saving.compared
                    least = LEAST_GAIN if policy is Policy.IF_CHEAPER else -1e-9
                    if saving.seconds > max(least * saving.touched, best_gain):
                        best, best_gain = candidate, saving.seconds
                        best_steps = [Step(name, saving.presumed), *trail[start + 1 :]]
                del trail[start:]
        trail += best_steps
        self.has_judged |= best is not node and self._depth == 0
        return best

    def can_replace(self, old: Node, new: Node) -> bool:
        """The guard of every rule: the type and the shape stay, and so does sparsity that readers need."""
        was, now = old.facts, new.facts
        return (
            new is not old
            and (was.kind, was.sizes, was.dtype, was.scalar_type)
            == (now.kind, now.sizes, now.dtype, now.scalar_type)
            and (not was.sparse or bool(now.sparse) or 1 in was.shape)
            and not (now.is_opaque or new in self.failures)
        )

    def _try(self, build: Callable[[], Node]) -> Node:
        size = len(self._interned)
        self._depth += 1
        candidate = build()
        self._depth -= 1
        self._effort += 1 + (len(self._interned) - size) * (self._depth == 0)
        return candidate

    def _copy(self, old: Node, inputs: tuple[Node, ...]) -> Node:
        if old.is_leaf or any(new.facts != was.facts for new, was in zip(inputs, old.inputs)):
            return self.like(old, inputs)
        # Inferring facts is most of the cost of a node, and these are known already.
        if known := self._interned.get(key := (old.op, inputs)):
            return known
        node = Node(old.op, inputs, old.facts)
        if old.op.has_effect(*[source.facts for source in inputs]):
            self.effects.append(node)
            return self._intern(node, node)
        return self._intern(key, node)

    def _intern(self, key: object, node: Node) -> Node:
        if key is not node:  # effects are their own keys
            self.estimator.note(node)
        self.traits.note(node)
        return super()._intern(key, node)

    def _count(self, node: Node, change: int) -> None:
        """A node counts as a reader of its inputs for as long as it has readers itself."""
        uses, pending = self.uses, [(node, change)]
        while pending:
            node, change = pending.pop()
            before = uses.get(node, 0)
            uses[node] = before + change
            if change and (before == 0 or before + change == 0):
                pending += [(source, 1 if before == 0 else -1) for source in set(node.inputs)]


def _has_effect_before(graph: Graph, node: Node, readers: list[Node]) -> bool:
    after = bisect(graph.effects, node.serial, key=attrgetter("serial"))
    return any(
        effect.serial < reader.serial for effect in graph.effects[after : after + 1] for reader in readers
    )


def _is_in_matrix_algebra(node: Node) -> bool:
    return node.facts.rank <= 2 and node.facts.dtype.kind in "fi"
