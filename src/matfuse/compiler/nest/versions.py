"""One block, for one kind of each variable: specialised, rewritten, and parted from its hoisted work."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from matfuse import transforms
from matfuse.compiler.context import Context
from matfuse.compiler.nest.hoisting import invariant_nodes, reading_columns_as_rows, without, worth_hoisting
from matfuse.compiler.specialise import specialise_at_any_size
from matfuse.ir import Facts, For, Graph, Kind, Node, While
from matfuse.ir.facts import constant_size
from matfuse.ir.graph import reachable
from matfuse.ir.polynomial import Polynomial
from matfuse.ir.split import split
from matfuse.loops.nest.operators import is_foreign, is_native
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
from matfuse.ops.core.view import SLICE
from matfuse.plan import cost, make_plan, placement
from matfuse.support.errors import Error
from matfuse.transforms.results import room_for_hoisting

# What the interpreter adds to the work itself.
SECONDS_PER_SCALAR_NODE = 0.4e-6
SECONDS_PER_TENSOR_NODE = 6e-6
SECONDS_FOR_NEW_SIZES = 100e-6  # between checking every operand at each run, and planning again

# The longest that native code may take over a block. Where sizes are constants the interpreter keeps its
# plan, which makes one tiled pass where native code makes several. Otherwise only Ctrl-C sets a limit.
LONGEST_SIZED, LONGEST_UNSIZED = 400e-6, 0.1
SECONDS_WORTH_REWRITING = 2e-6  # in each run
USUAL_DENSITY = 0.05


class Enclosing(NamedTuple):
    loop: For | While | int  # as for `Hoisted`
    assigned: frozenset[str]
    trips: float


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
    def invariant(self) -> set[Node]:
        """In the innermost loop."""
        return invariant_nodes(self.graph, self.loops[-1].assigned) if self.loops else set()

    @cached_property
    def foreign(self) -> set[Node]:
        """The nodes that must be left to the interpreter at each run."""
        found = {node for node in self.graph.nodes if is_foreign(node)}
        kept = reachable(worth_hoisting(self.graph, self.invariant))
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
        return NUMBERS.intersection(found) or frozenset({Tag.DOUBLE})  # a guess, as for an element of a list

    def version(self, context: Context, room: float) -> Version:
        """It may keep `room` bytes beyond the end of its innermost loop."""
        graph, longest = self._rewritten(context)
        if placement.is_forced(context.settings):
            longest = 1e-9  # so that only single cells stay here
        hoisted = []
        for depth, (loop, assigned, _) in enumerate(self.loops):
            trips = math.prod([inner.trips for inner in self.loops[depth:]])
            fits = room if depth + 1 < len(self.loops) else room_for_hoisting()
            turned = reading_columns_as_rows(graph, assigned, trips, fits)
            chosen = worth_hoisting(turned, invariant_nodes(turned, assigned))
            if chosen and cost.bytes_of(chosen) <= fits:
                room, graph = room - cost.bytes_of(chosen), turned
                head, graph = without(graph, chosen)
                is_sized, is_sparse = _is_sized(head), any(x.facts.sparse for x in head.variables.values())
                own = longest if not is_sized else 0 if is_sparse else min(longest, LONGEST_SIZED)
                hoisted.append(Hoisted(Code(head, self._types(head, own > 0), 1e9 * own), loop, is_sized))
        code = Code(graph, self.results, 1e9 * longest)
        return Version(self.inputs, tuple(hoisted), code, overhead(self.graph.nodes))

    def _rewritten(self, context: Context) -> tuple[Graph, float]:
        """The graph to lower, and the seconds beyond which the interpreter would be the quicker."""
        graph, observer = self.graph, context.observer
        if not _is_sized(graph):
            return graph, LONGEST_UNSIZED  # the rules need constants
        is_asked = context.settings.level >= 3 or observer.plans_everything
        is_settled = all(node.facts.scalar_type for node in graph.nodes if node.facts.is_scalar)
        if not (is_settled and (is_asked or self.seconds >= SECONDS_WORTH_REWRITING)):
            return graph, LONGEST_SIZED
        loop = None
        for _, assigned, trips in self.loops:
            loop = transforms.Loop(frozenset(graph.variables) - assigned, trips, loop)
        optimised = transforms.optimise_block(graph, loop)
        plan = make_plan(
            split(optimised.graph, optimised.hoisted).tail if optimised.hoisted else optimised.graph
        )
        observer.planned(graph, optimised, plan)
        before, after = [
            {node.op for node in each.nodes if is_foreign(node)} for each in (graph, optimised.graph)
        ]
        return optimised.graph if after <= before else graph, min(
            LONGEST_SIZED, 2 * plan.seconds + overhead(graph.nodes)
        )
