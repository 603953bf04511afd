"""The types of a nest's variables at each statement: carried forward from its entry until nothing widens.

A size that differs between two visits becomes a symbol, so a matrix that grows is planned once.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

from matfuse.compiler.context import Context
from matfuse.compiler.nest import shaping
from matfuse.compiler.nest.versions import Enclosing, Specialised, overhead, type_of_facts
from matfuse.compiler.specialise import AlwaysFails
from matfuse.ir import Block, Body, Call, For, Free, Function, If, Node, Statement, While
from matfuse.ir.graph import reachable
from matfuse.ir.program import all_writes, mentions, reads, walk, writes
from matfuse.loops.nest.program import (
    NUMBERS,
    Tag,
    Type,
    TypedNest,
    Types,
    Version,
    all_joined,
    branch_taken,
    expected_trips,
)
from matfuse.ops.core.concat import Concat
from matfuse.ops.core.update import Update
from matfuse.plan import cost
from matfuse.transforms.results import room_for_hoisting

MOST_VERSIONS = 4
# A larger block is not cut, since the interpreter may fuse across the cut.
# Nor is one from which only the interpreter can hoist work.
LARGEST_PASSED = 1 << 16  # cells
LONGEST_CUT = 200e-6  # seconds


def freed(statement: Statement) -> frozenset[str]:
    if isinstance(statement, Free):
        return statement.variables
    return statement.last_uses if isinstance(statement, Block | Call) else frozenset()


def changed(body: Body) -> frozenset[str]:
    """The variables that it may assign or forget."""
    return frozenset(all_writes(body).union(*map(freed, walk(body))))


def used_by(statements: Iterable[Statement]) -> frozenset[str]:
    """The variables that they themselves read or assign. Those of a branch that cannot run need no type."""
    return frozenset([name for each in statements for name in (*reads(each), *writes(each))])


class Observed(NamedTuple):
    entry: Types  # of the variables, whenever the nest was reached
    results: Mapping[Statement, Types]  # that statements have given when the interpreter ran them
    densities: Mapping[str, float]


class Inference:
    def __init__(
        self,
        loop: For | While,
        observed: Observed,
        functions: Mapping[str, Function],
        around: list[Enclosing],
        trips: float,
    ) -> None:
        self.loop, self.observed, self.functions = loop, observed, functions
        self.before: dict[Statement, Types] = {}
        self.after: dict[Statement, Types] = {}
        self.tops: dict[Statement, Types] = {}
        self.blocks: dict[Block, list[Specialised]] = {}
        self._specialised: dict[tuple[Block, str], Specialised | None] = {}
        self._loops = around  # the outermost first
        self._loop(loop, observed.entry, trips)

    def nest(self, context: Context, set_at_start: Container[str]) -> TypedNest:
        statements = {statement: number for number, statement in enumerate(walk((self.loop,)))}
        versions: dict[Block, list[Version]] = {block: [] for block in self.blocks}
        room = room_for_hoisting()
        for block, found in self.blocks.items():
            for each in [each for each in found if not each.foreign]:
                versions[block].append(version := each.version(context, room))
                room -= sum([cost.bytes_of(part.code.graph.outputs.values()) for part in version.hoisted])
        seconds = {block: max([x.seconds for x in found], default=0) for block, found in self.blocks.items()}
        names = tuple(sorted(mentions((self.loop,)) | changed((self.loop,))))
        top, used = self.tops[self.loop], used_by(self.before)
        given = tuple([name for name in self.observed.entry if name in set_at_start and name in used])
        return TypedNest(self.loop, statements, names, given, self.before, self.after, top, versions, seconds)

    @property
    def has_vectors(self) -> bool:
        """Whether it computes more than single cells, and so gains from knowing sizes."""
        found = [each for versions in self.blocks.values() for each in versions if not each.foreign]
        return any(_visits_several_cells(node) for each in found for node in each.graph.nodes)

    def cut(self, statement: Statement, exit_seconds: float) -> Body:
        """A block with some foreign nodes, such as a `print` or a `rand`, in pieces; if that pays."""
        found = self.blocks.get(statement) if isinstance(statement, Block) else None
        if not (isinstance(statement, Block) and found and (last := found[-1]).foreign):
            return (statement,)
        made = [node for node in last.graph.nodes if node.inputs and not isinstance(node.op, Update | Concat)]
        is_large = last.seconds > LONGEST_CUT or any(node.facts.cells > LARGEST_PASSED for node in made)
        if is_large or any(node.facts.is_tensor for node in last.foreign & last.invariant):
            return (statement,)

        def expansion(node: Node) -> list[Node]:
            operands = {last.made[source] for source in node.inputs}
            return [each for each in reachable([last.made[node]], operands) if each not in operands]

        def is_worthwhile(piece: list[Node]) -> bool:
            return overhead([each for node in piece for each in expansion(node)]) > exit_seconds

        written = statement.graph
        foreign = {
            node for node in written.nodes if not last.foreign.isdisjoint([last.made[node], *expansion(node)])
        }
        return shaping.cut(statement, foreign, is_worthwhile)

    def _body(self, body: Body, types: Types) -> Types:
        for statement in body:
            self.before[statement] = types
            types = self.after[statement] = self._statement(statement, types)
        return types

    def _statement(self, statement: Statement, types: Types) -> Types:
        seen = self.observed.results.get(statement, {})
        if isinstance(statement, If):
            if (taken := branch_taken(statement, types)) is not None:
                return all_joined(self._body(taken, types), seen)
            return all_joined(self._body(statement.then, types), self._body(statement.otherwise, types))
        if isinstance(statement, While) or (isinstance(statement, For) and not statement.parallel):
            return all_joined(self._loop(statement, types, expected_trips(statement, types)), seen)
        results: Types = {}
        if isinstance(statement, Block):
            found = self.blocks[statement] = list(self._versions(statement, types))
            results = reduce(all_joined, [each.results for each in found], results)
            if not all(each.foreign for each in found):
                seen = all_joined(results, seen)
        elif isinstance(statement, Call):
            declared = [result.declared for result in self.functions[statement.function].results]
            results = dict(zip(statement.results, map(type_of_facts, declared)))
        gone = freed(statement) | writes(statement)
        return {**{name: each for name, each in types.items() if name not in gone}, **results, **seen}

    def _loop(self, loop: For | While, types: Types, trips: float) -> Types:
        is_timed = any(isinstance(each, Block) and each.graph.has_barrier for each in walk((loop,)))
        outer = self._loops
        self._loops = [] if is_timed else [*outer, Enclosing(loop, changed((loop,)), trips)]
        types = all_joined(
            self.tops.get(loop, {}), types
        )  # or the passes would double with each loop around it
        while True:
            if isinstance(loop, While):
                leaving = self.before[loop] = self._body(loop.test, types)
                following = all_joined(types, self._body(loop.body, leaving))
            else:
                leaving = following = all_joined(
                    types, self._body(loop.body, {**types, loop.variable: {Tag.INT: (None,)}})
                )
            if following == types:
                break
            types = following
        self._loops, self.tops[loop] = outer, types
        return leaving

    def _versions(self, block: Block, types: Types) -> Iterator[Specialised]:
        names = [name for name in block.graph.variables if types.get(name)]
        for kinds in itertools.islice(
            itertools.product(*[_kinds(types[name]) for name in names]), MOST_VERSIONS
        ):
            if (key := (block, repr((names, kinds)))) not in self._specialised:
                self._specialised[key] = None
                with suppress(AlwaysFails):
                    inputs = dict(zip(names, kinds))
                    self._specialised[key] = Specialised(
                        block.graph, inputs, self.observed.densities, self._loops
                    )
            if specialised := self._specialised[key]:
                yield specialised


def _visits_several_cells(node: Node) -> bool:
    if node.is_leaf or not node.op.reads_cells:
        return False
    visited = node.inputs[1:] if node.op.reads_part else node.inputs
    made = [] if isinstance(node.op, Update) else [node]
    return any(each.facts.is_tensor and each.facts.sizes != (1, 1) for each in (*visited, *made))


def _kinds(expected: Type) -> list[Type]:
    """A block has one version for each kind of matrix, and then one for all the types of number."""
    numbers = {tag: expected[tag] for tag in sorted(NUMBERS.intersection(expected))}
    return [
        *[{tag: expected[tag]} for tag in sorted(expected) if tag not in NUMBERS],
        *filter(None, [numbers]),
    ]
