"""Putting a graph's work in order, and gathering into each fusion group all that can share its pass."""

from __future__ import annotations

from itertools import islice
from operator import attrgetter

from matfuse.ir import Graph, Node
from matfuse.ops.library.control import STOP_IF
from matfuse.plan import cost
from matfuse.plan.expose import with_rows_exposed
from matfuse.plan.fusion import MOST_NODES, Fusion
from matfuse.plan.steps import Fused, Operation, Plan, Step
from matfuse.plan.strides import uncopied_views
from matfuse.plan.tiled_forms import absorbing_transposes, is_sparse

MOST_LOOKED_AT = 2 * MOST_NODES  # when searching ahead, which keeps planning linear
MOST_BROUGHT_FORWARD = 12
SMALL_BYTES = 64e6
STORE_AND_READ = 2.5  # passes over a value's bytes: fresh pages cost more than their traffic


def literal_plan(graph: Graph) -> Plan:
    """Every node by itself, in program order."""
    return Plan(graph, [Operation(node) for node in graph.nodes if not node.is_leaf])


def make_plan(graph: Graph, fuse: bool = True) -> Plan:
    """The steps for a graph whose sizes are known."""
    if fuse:
        graph = with_rows_exposed(graph)
        return Plan(graph, _Scheduler(graph).steps)
    needed = set(graph.roots)
    sources: dict[Node, tuple[Node, ...]] = {}
    for node in reversed(graph.nodes):
        if node in needed and not node.is_leaf:
            sources[node] = absorbing_transposes(node)[1]
            needed.update(sources[node])
    uncopied = uncopied_views(graph, sources)
    return Plan(graph, [Operation.avoiding_copies(node, uncopied) for node in reversed(sources)])


class _Scheduler:
    """Takes the stored values in program order. Each starts a group, which later ones join if they can."""

    def __init__(self, graph: Graph) -> None:
        self.fusion = fusion = Fusion(graph)
        self.uncopied = uncopied_views(graph, fusion.sources, fusion.forms, fusion.stored)
        self.strided = {view for view, is_in_order in self.uncopied.items() if not is_in_order}
        self.effects, self.outputs = set(graph.effects), set(graph.outputs.values())
        self.stops = [node for node in graph.effects if node.op is STOP_IF]
        self.done = {node for node in graph.nodes if node.is_leaf}
        # For each node, its readers that are still to run.
        self.waiting: dict[Node, dict[Node, None]] = {node: {} for node in graph.nodes}
        for node in fusion.order:
            for source in fusion.sources[node]:
                self.waiting[source][node] = None
        self.steps: list[Step] = []
        for node in fusion.order:
            if node in fusion.stored and node not in self.done:
                self._schedule(node, look_ahead=True)

    def _schedule(self, node: Node, look_ahead: bool) -> None:
        if node not in self.fusion.forms:
            self.steps.append(Operation.avoiding_copies(node, self.uncopied))
            self.done.add(node)
            self._retire(node)
            return
        group = self.fusion.cone(node, self.done)
        searched: set[Node] = set()
        while look_ahead and not (tiles := self._tiled_inputs(group)) <= searched:
            searched |= tiles  # a result that joins may bring in other tiles, which have readers too
            for candidate in self._neighbours(group, self.fusion.forms[node].rows):
                self._try_to_join(group, candidate)
        nodes = tuple(sorted(group, key=attrgetter("serial")))
        outputs = self._choose_outputs(nodes)
        self.steps.append(Fused(nodes, outputs, self.fusion.forms, self.fusion.share, self.strided))
        self.done.update(outputs)

    def _tiled_inputs(self, group: set[Node]) -> set[Node]:
        forms = self.fusion.forms
        return {source for node in group for source, tiled, _ in forms[node].operands if tiled} - group

    def _neighbours(self, group: set[Node], rows: int) -> list[Node]:
        """Later results that read the same tiles."""
        pending = sorted(group | self._tiled_inputs(group), key=attrgetter("serial"))
        seen = set(pending)
        for node in pending:  # it grows as we go
            for reader in islice(self.waiting[node], MOST_LOOKED_AT):
                form = self.fusion.forms.get(reader)
                if reader not in seen and form and form.rows == rows and len(seen) < MOST_LOOKED_AT:
                    seen.add(reader)
                    pending.append(reader)
        return sorted((seen & self.fusion.stored) - group - self.done, key=attrgetter("serial"))

    def _try_to_join(self, group: set[Node], candidate: Node) -> None:
        if candidate in self.done or candidate in group or len(group) >= MOST_NODES:
            return
        cone = self.fusion.cone(candidate, self.done)
        if len(group | cone) > MOST_NODES:
            return
        saved = cost.bytes_of((cone & group) | (self._tiled_inputs(cone) & self._tiled_inputs(group)))
        held_early = cost.bytes_of((cone & self.fusion.stored) - group - self.outputs)
        first = self._prerequisites(cone, group | cone)
        if not saved or first is None or (held_early > SMALL_BYTES and cone.isdisjoint(group)):
            return
        if (
            sum(map(cost.node_seconds, first))
            > cost.seconds(saved, 0) + len(first) * 2 * cost.SECONDS_PER_STEP
        ):
            return
        for node in first:
            if node in self.fusion.stored and node not in self.done:
                self._schedule(node, look_ahead=False)
        group |= cone

    def _prerequisites(self, cone: set[Node], group: set[Node]) -> list[Node] | None:
        """What must run before the cone; None if that is much, has an effect or waits for the group."""
        pending = [
            source
            for node in cone
            for source in self.fusion.sources[node]
            if self.fusion.sources[node].count(source) > self.fusion.inline[node].count(source)
        ]
        found: set[Node] = set()
        while pending:
            node = pending.pop()
            if node in self.done or node in found:
                continue
            if node in group or node in self.effects or len(found) == MOST_BROUGHT_FORWARD:
                return None
            if node not in self.fusion.forms and node.op.reads_cells and self._follows_a_stop(node):
                return None
            found.add(node)
            pending += self.fusion.sources[node]
        return sorted(found, key=attrgetter("serial"))

    def _follows_a_stop(self, node: Node) -> bool:
        """Whether it reads a tensor after a check still to run, which may keep it from failing."""
        is_pending = any(stop.serial < node.serial and stop not in self.done for stop in self.stops)
        return is_pending and any(source.facts.is_tensor for source in node.inputs)

    def _choose_outputs(self, nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        """Those that must be stored, and those that a later group had better read than compute again."""
        outputs = []
        for node in reversed(nodes):
            if node in self.fusion.stored or (self.waiting[node] and self._is_cheaper_stored(node)):
                outputs.append(node)
            elif self.waiting[node]:
                continue
            self._retire(node)
        return tuple(reversed(outputs))

    def _is_cheaper_stored(self, node: Node) -> bool:
        share = self.fusion.share
        if (share[node] < 1 and not is_sparse(node)) or node.facts.bytes > self.fusion.largest_intermediate:
            return False
        cone = self.fusion.cone(node, self.done)
        again = sum([cost.reading_seconds(source.facts) for source in self._tiled_inputs(cone)])
        again += cost.fused_seconds(cone, share)
        return again > cost.seconds(STORE_AND_READ * node.facts.bytes, 0)

    def _retire(self, node: Node) -> None:
        for source in self.fusion.sources[node]:
            self.waiting[source].pop(node, None)
