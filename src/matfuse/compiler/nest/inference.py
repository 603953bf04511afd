"""The types of a nest's variables at each statement: carried forward from its entry until nothing widens.

A size that differs between two visits becomes a symbol, so a matrix that grows is planned once.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce

from matfuse.compiler.context import Context
from matfuse.compiler.nest import shaping
from matfuse.compiler.nest.versions import Enclosing, Specialised, overhead, type_of_facts
from matfuse.compiler.specialise import AlwaysFails
from matfuse.ir import Block, Body, Call, For, Free, Function, If, Node, Statement, While
from matfuse.ir.graph import reachable
from matfuse.ir.program import all_writes, mentions, walk, writes
from matfuse.loops.nest.program import NUMBERS, Tag, Type, TypedNest, Types, all_joined
from matfuse.ops.core.concat import Concat
from matfuse.ops.core.update import Update

MOST_VERSIONS = 4
LARGEST_PASSED = (
    1 << 16
)  # cells: a block that makes more is not cut, since the interpreter may fuse across the cut


def freed(statement: Statement) -> frozenset[str]:
    if isinstance(statement, Free):
        return statement.variables
    return statement.last_uses if isinstance(statement, Block | Call) else frozenset()


def changed(body: Body) -> frozenset[str]:
    """The variables that it may assign or forget."""
    return frozenset(all_writes(body).union(*map(freed, walk(body))))


class Inference:
    """`seen` has the types that statements have really given when the interpreter ran them."""

    def __init__(
        self,
        loop: For | While,
        entry: Types,
        seen: Mapping[Statement, Types],
        densities: Mapping[str, float],
        functions: Mapping[str, Function],
        around: list[Enclosing],
    ) -> None:
        self.loop, self.seen, self.densities, self.functions = loop, seen, densities, functions
        self.before: dict[Statement, Types] = {}
        self.after: dict[Statement, Types] = {}
        self.tops: dict[Statement, Types] = {}
        self.blocks: dict[Block, list[Specialised]] = {}
        self._specialised: dict[tuple[Block, str], Specialised | None] = {}
        self._loops = around  # the outermost first
        self._loop(loop, entry)

    def nest(self, context: Context, trips: float) -> TypedNest:
        statements = {statement: number for number, statement in enumerate(walk((self.loop,)))}
        versions = {
            block: [each.version(context, trips) for each in found if not each.foreign]
            for block, found in self.blocks.items()
        }
        seconds = {block: max([x.seconds for x in found], default=0) for block, found in self.blocks.items()}
        names = tuple(sorted(mentions((self.loop,)) | changed((self.loop,))))
        return TypedNest(
            self.loop, statements, names, self.before, self.after, self.tops[self.loop], versions, seconds
        )

    @property
    def has_vectors(self) -> bool:
        """Whether it computes more than single cells, and so gains from knowing sizes."""
        graphs = [each.graph for found in self.blocks.values() for each in found if not each.foreign]
        return any(
            (source.facts.is_tensor and source.facts.sizes != (1, 1))
            for node in itertools.chain(*[graph.nodes for graph in graphs])
            for source in (node.inputs[1:2] if isinstance(node.op, Update) else [node] * (not node.is_leaf))
        ) or any(
            node.op.reads_cells and not node.op.reads_part and any(x.facts.cells > 1 for x in node.inputs)
            for graph in graphs
            for node in graph.nodes
        )

    def cut(self, statement: Statement, exit_seconds: float) -> Body:
        """A block with some foreign nodes, such as a `print` or a `rand`, in pieces; if that pays."""
        found = self.blocks.get(statement) if isinstance(statement, Block) else None
        if not (isinstance(statement, Block) and found and (last := found[-1]).foreign):
            return (statement,)
        made = [node for node in last.graph.nodes if node.inputs and not isinstance(node.op, Update | Concat)]
        if any(node.facts.cells > LARGEST_PASSED for node in made):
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
        seen = self.seen.get(statement, {})
        if isinstance(statement, If):
            return all_joined(self._body(statement.then, types), self._body(statement.otherwise, types))
        if isinstance(statement, While) or (isinstance(statement, For) and not statement.parallel):
            return all_joined(self._loop(statement, types), seen)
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

    def _loop(self, loop: For | While, types: Types) -> Types:
        is_timed = any(isinstance(each, Block) and each.graph.has_barrier for each in walk((loop,)))
        outer = self._loops
        self._loops = [] if is_timed else [*outer, Enclosing(loop, changed((loop,)))]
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
                    self._specialised[key] = Specialised(block.graph, inputs, self.densities, self._loops)
            if specialised := self._specialised[key]:
                yield specialised


def _kinds(expected: Type) -> list[Type]:
    """A block has one version for each kind of matrix, and then one for all the types of number."""
    numbers = {tag: expected[tag] for tag in sorted(NUMBERS.intersection(expected))}
    return [
        *[{tag: expected[tag]} for tag in sorted(expected) if tag not in NUMBERS],
        *filter(None, [numbers]),
    ]
