"""One block, for one kind of each variable: specialised, rewritten, and parted from its hoisted work."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from matfuse import transforms
from matfuse.compiler.context import Context
from matfuse.compiler.specialise import specialise_at_any_size
from matfuse.ir import Facts, For, Graph, Kind, Node, While
from matfuse.ir.facts import constant_size
from matfuse.ir.graph import reachable
from matfuse.ir.polynomial import Polynomial
from matfuse.ir.split import split
from matfuse.loops.nest.operators import is_native, lowering_of
from matfuse.loops.nest.program import (
    NUMBERS,
    TAG_OF_TYPE,
    TYPE_OF_TAG,
    Code,
    Hoisted,
    Tag,
    Type,
    Types,
    Version,
)
from matfuse.ops.core.iota import Iota
from matfuse.ops.core.view import SLICE, View
from matfuse.plan import cost, make_plan, placement
from matfuse.support.errors import Error

# What the interpreter adds to the work itself.
SECONDS_PER_SCALAR_NODE = 0.4e-6
SECONDS_PER_TENSOR_NODE = 2.5e-6
SECONDS_FOR_NEW_SIZES = 100e-6  # between checking every operand at each run, and planning again

# The longest that native code may take over a block. Where sizes are constants the interpreter keeps its
# plan, which makes one tiled pass where native code makes several. Otherwise only Ctrl-C sets a limit.
LONGEST_SIZED, LONGEST_UNSIZED = 400e-6, 0.1
SECONDS_WORTH_REWRITING = 2e-6  # in each run
LARGEST_HOISTED = 1 << 16  # cells, unless an operand has more
USUAL_DENSITY = 0.05


class Enclosing(NamedTuple):
    loop: For | While | int  # as for `Hoisted`
    assigned: frozenset[str]


def facts_of_type(name: str, expected: Type, density: float | None) -> Facts:
    """Of a type that has one kind."""
    if len(expected) != 1:
        return Facts.scalar() if expected else Facts()
    ((tag, known),) = expected.items()
    if tag is Tag.STRING:
        return Facts.scalar(str)
    if tag in NUMBERS:
        kind = TYPE_OF_TAG[tag]
        return Facts.scalar(kind) if known[0] is None else Facts.constant(kind(known[0]))
    rows, cols = [
        Polynomial.symbol(f"?{name}.{axis}") if size is None else size for axis, size in enumerate(known)
    ]
    return Facts.matrix(rows, cols, tag is not Tag.DENSE, density or USUAL_DENSITY)


def type_of_facts(facts: Facts) -> Type:
    """For a value that the interpreter makes."""
    if facts.is_matrix:
        return {Tag.SPARSE if facts.sparse else Tag.DENSE: tuple(map(constant_size, facts.sizes))}
    if facts.scalar_type in TAG_OF_TYPE:
        return {TAG_OF_TYPE[facts.scalar_type]: (None if facts.scalar_type is float else facts.value,)}
    return {Tag.STRING: ()} if facts.scalar_type is str else {}


def overhead(nodes: Sequence[Node]) -> float:
    on_tensors = [
        node for node in nodes if any(x.facts.is_tensor for x in (node, *node.inputs)) and node.inputs
    ]
    is_sized = all(node.facts.is_sized for node in on_tensors)
    on_scalars = sum([not node.is_literal for node in nodes]) - len(on_tensors)
    return (
        SECONDS_PER_TENSOR_NODE * len(on_tensors)
        + SECONDS_PER_SCALAR_NODE * on_scalars
        + SECONDS_FOR_NEW_SIZES * (not is_sized)
    )


def _is_foreign(node: Node) -> bool:
    return not (node.is_leaf or lowering_of(node))


def _is_sized(graph: Graph) -> bool:
    return not any(node.facts.is_opaque for node in graph.nodes)


def _seconds(graph: Graph) -> float:
    return sum([max(cost.node_seconds(node) - cost.SECONDS_PER_STEP, 0) for node in graph.nodes])


class Specialised:
    """Raises `AlwaysFails` if these types are an error."""

    def __init__(
        self, written: Graph, inputs: Types, densities: Mapping[str, float], loops: Sequence[Enclosing]
    ) -> None:
        self.inputs, self.loops = inputs, loops
        known = {
            name: facts_of_type(name, inputs.get(name, {}), densities.get(name)) for name in written.variables
        }
        self.graph, self.made = specialise_at_any_size(written, known)

    @cached_property
    def foreign(self) -> set[Node]:
        """The nodes that must be left to the interpreter at each run."""
        steady = _invariant(self.graph, self.loops[-1].assigned) if self.loops else set()
        found = {node for node in self.graph.nodes if _is_foreign(node)}
        kept = reachable(self._worth_hoisting(self.graph, steady))
        found -= set(kept) if not any(node.facts.is_opaque for node in kept) else set()
        return found | {node for node in self.graph.outputs.values() if not is_native(node.facts)}

    @cached_property
    def seconds(self) -> float:
        return _seconds(self.graph)

    @cached_property
    def results(self) -> Types:
        return self._types(self.graph, not self.foreign)

    def _types(self, graph: Graph, are_native: bool) -> Types:
        tags: dict[Node, frozenset[Tag]] = {}
        rows_of_sparse: set[Node] = set()
        for node in graph.nodes:
            if node.facts.is_scalar:
                tags[node] = self._number_tags(node, tags)
            elif Tag.SPARSE in self.inputs.get(node.name, ()) or (
                node.op is SLICE
                and node.inputs[0] in rows_of_sparse
                and node.inputs[4].facts.kind is Kind.NOTHING
            ):
                rows_of_sparse.add(node)

        def type_of(node: Node) -> Type:
            given = type_of_facts(node.facts)
            if are_native and Tag.SPARSE in given and node not in rows_of_sparse:
                return {Tag.SPREAD: given[Tag.SPARSE]}
            return given or dict.fromkeys(tags.get(node, ()), (None,))

        return {name: type_of(node) for name, node in graph.outputs.items()}

    def _number_tags(self, node: Node, tags: Mapping[Node, frozenset[Tag]]) -> frozenset[Tag]:
        """Where the facts do not settle a number's type, try each type that its operands may have."""
        if node.facts.scalar_type or node.is_variable:
            return NUMBERS.intersection(type_of_facts(node.facts) or self.inputs.get(node.name, ()))
        choices = [
            [Facts.scalar(TYPE_OF_TAG[tag]) for tag in tags[x]] if tags.get(x) else [x.facts]
            for x in node.inputs
        ]
        found: set[Tag] = set()
        for operands in itertools.islice(itertools.product(*choices), 81):
            try:
                given = type_of_facts(node.op.facts(*operands))
            except Error:
                continue
            found.update(
                given or [tag for x in node.inputs[1:] for tag in tags.get(x, ())]
            )  # as for `ifelse`
        return NUMBERS.intersection(found)

    def version(self, context: Context, trips: float) -> Version:
        """`trips` is how often it is expected to run."""
        graph, observer = self.graph, context.observer
        longest = LONGEST_SIZED if _is_sized(graph) else LONGEST_UNSIZED
        is_asked = context.settings.level >= 3 or observer.plans_everything
        is_settled = all(node.facts.scalar_type for node in graph.nodes if node.facts.is_scalar)
        if _is_sized(graph) and is_settled and (is_asked or self.seconds >= SECONDS_WORTH_REWRITING):
            invariant = frozenset(graph.variables) - self.loops[-1].assigned if self.loops else frozenset()
            optimised = transforms.optimise_block(graph, transforms.Loop(invariant, trips))
            each_time = (
                split(optimised.graph, optimised.hoisted).tail if optimised.hoisted else optimised.graph
            )
            plan = make_plan(each_time)
            observer.planned(graph, optimised, plan)
            longest = min(longest, 2 * plan.seconds + overhead(graph.nodes))
            if {x.op for x in optimised.graph.nodes if _is_foreign(x)} <= {
                x.op for x in graph.nodes if _is_foreign(x)
            }:
                graph = optimised.graph
        if placement.is_forced(context.settings):
            longest = 1e-9  # so that only single cells stay here
        hoisted = []
        for loop, assigned in self.loops:
            if chosen := self._worth_hoisting(graph, _invariant(graph, assigned)):
                head, graph = split(graph, chosen, lambda node, chosen=chosen: node not in chosen)  # type: ignore[misc]
                is_sized = _is_sized(head)
                is_sparse = any(node.facts.sparse for node in head.variables.values())
                own = (
                    0
                    if is_sized and is_sparse
                    else 1e9 * min(longest, LONGEST_SIZED if is_sized else longest)
                )
                hoisted.append(Hoisted(Code(head, self._types(head, bool(own)), own), loop, is_sized))
        return Version(
            self.inputs, tuple(hoisted), Code(graph, self.results, 1e9 * longest), overhead(self.graph.nodes)
        )

    @staticmethod
    def _worth_hoisting(graph: Graph, invariant: set[Node]) -> list[Node]:
        """The last invariant values that took work, as long as they are small and of a known type."""
        took_work: set[Node] = set()
        for node in graph.nodes:
            if node in invariant and not node.is_leaf:
                is_free = isinstance(node.op, View | Iota) or not node.op.reads_cells
                on_tensors = any(x.facts.is_tensor and x.facts.sizes != (1, 1) for x in node.inputs)
                if _is_foreign(node) or (on_tensors and not is_free) or not took_work.isdisjoint(node.inputs):
                    took_work.add(node)
        needed, chosen = {*graph.outputs.values(), *graph.effects}, []
        for node in reversed(graph.nodes):
            if node in needed:
                if node in took_work and _can_keep(node):
                    chosen.append(node)
                else:
                    needed.update(node.inputs)
        return chosen


def _can_keep(node: Node) -> bool:
    facts = node.facts
    if not facts.is_tensor:
        return facts.scalar_type in TAG_OF_TYPE and not node.op.checks_bounds
    if isinstance(node.op, View) or facts.sparse or not is_native(facts):
        return False
    if not facts.is_sized:
        return not node.op.is_quadratic or 1 in facts.sizes
    return facts.cells <= max(LARGEST_HOISTED, *[source.facts.stored for source in node.inputs])


def _invariant(graph: Graph, assigned: frozenset[str]) -> set[Node]:
    found, effects = set[Node](), set(graph.effects)
    for node in graph.nodes:
        if node.name not in assigned and node not in effects and found.issuperset(node.inputs):
            found.add(node)
    return found
