"""The loops around a block at run time, and the hoisted values that each keeps.

The values are temporaries among a function's variables, so recursive calls and threads each have their own.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable
from typing import NamedTuple

from matfuse.backends.reference.variables import Runner, Variables
from matfuse.compiler import stages
from matfuse.compiler.stages import Compilation
from matfuse.ir import For, Graph, While
from matfuse.ir.program import all_writes, reads, walk, writes
from matfuse.ops.signature import facts_of
from matfuse.support.errors import Error
from matfuse.transforms.results import Loop, room_for_hoisting


class Preheader(NamedTuple):
    function: Runner
    temporaries: tuple[str, ...]  # which it assigns


class LoopScope:
    """What the blocks of a loop's body share. `outer` is the loop around it in the same function."""

    def __init__(self, assigned: set[str], outer: LoopScope | None = None) -> None:
        self.assigned = assigned
        self.counters: set[str] = set()  # those of the assigned that surely change, as in `i = i + 1`
        self.around: list[LoopScope] = [outer, *outer.around] if outer else []  # the innermost first
        self.trips = 1.0  # as expected when the loop last started
        self.runs_ended = 0
        self.set_at_start: frozenset[str] = frozenset()  # the variables, when its first run began
        self.misses = 0  # of the guards of its own blocks
        self.is_timed = False  # whether it reads the clock, across which no work may be hoisted
        self.hoisted: set[str] = set()  # temporaries that live until the loop ends
        self.outliving: set[str] = set()  # those of its blocks that live until a loop around it ends
        self.preheaders: dict[Hashable, Preheader] = {}  # by what they compute

    @staticmethod
    def of(loop: For | While, outer: LoopScope | None) -> LoopScope:
        scope = LoopScope(all_writes((loop,)), outer)
        scope.counters = writes(loop)
        for statement in walk((loop,)):
            scope.counters |= writes(statement) & reads(statement)
        return scope

    def will_change(self, name: str) -> bool:
        """Whether a scalar is not worth compiling in. An outer loop may assign the same value each time."""
        return name in self.assigned or any(name in loop.counters for loop in self.around)

    def known_to(self, graph: Graph) -> Loop:
        """What the optimiser is told about this loop, and about those around it that work may leave."""
        outer = self.around[0].known_to(graph) if self.around and not self.around[0].is_timed else None
        return Loop(frozenset(graph.variables) - self.assigned, self.trips, outer)

    def note_temporaries(self, head: Graph) -> None:
        """The first part of a cut block assigns temporaries. Each loop changes only some of them."""
        for loop in (self, *self.around):
            varying = set(head.effects)
            for node in head.nodes:
                if node.name in loop.assigned or not varying.isdisjoint(node.inputs):
                    varying.add(node)
            loop.assigned.update([name for name, node in head.outputs.items() if node in varying])

    def keep(self, preheader: Preheader, work: Hashable, depth: int) -> Preheader:
        """Let its temporaries live until `depth` loops have ended. Returns the first that does this work."""
        first = [self, *self.around][depth - 1].preheaders.setdefault(work, preheader)
        self.keep_temporaries((*preheader.temporaries, *first.temporaries), depth)
        return first

    def keep_temporaries(self, names: Collection[str], depth: int) -> None:
        *inner, last = [self, *self.around][:depth]
        last.hoisted.update(names)
        for loop in inner:
            loop.outliving.update(names)

    def outliving_values(self, variables: Variables) -> Variables:
        return {name: variables[name] for name in tuple(self.outliving) if name in variables}

    def enter(self, variables: Variables) -> None:
        if not self.runs_ended:
            self.set_at_start = frozenset(variables)

    def leave(self, variables: Variables) -> None:
        """What outlives the loop goes too, if the loops around it would otherwise hold too much."""
        self.runs_ended += 1
        for name in tuple(self.hoisted):
            variables.pop(name, None)
        if self.outliving and self._held_around(variables) > room_for_hoisting():
            for name in tuple(self.outliving):
                variables.pop(name, None)

    def _held_around(self, variables: Variables) -> float:
        values = [variables.get(name) for loop in self.around for name in tuple(loop.hoisted)]
        return sum([facts_of(value).bytes for value in {id(value): value for value in values}.values()])


class HoistedBlock:
    """Runs each preheader at the block's first run in each run of its loop: when its temporaries are not set.

    A block is compiled again if a shape or a constant changes. Where it then hoists the same work, the first
    preheader serves, so that the work is neither repeated nor held twice.
    """

    def __init__(self, compilation: Compilation, body: Runner, loop: LoopScope) -> None:
        functions = compilation.after(stages.generate)
        self.graph, self.job = compilation.after(stages.specialise), compilation.job
        self.body = body
        self.preheaders: list[tuple[tuple[str, ...], Preheader]] = []
        read = stages.read_by_steps(compilation.after(stages.place))  # the others may be left encoded
        for depth, graph in compilation.after(stages.hoist).preheaders.items():
            own = Preheader(functions.preheaders[depth].function, tuple(graph.outputs))
            may_be_remote = bool(compilation.after(stages.place).preheaders[depth].undecided)
            work = _work(graph), may_be_remote, tuple([name in read for name in graph.outputs])
            self.preheaders.append((own.temporaries, loop.keep(own, work, depth)))

    def run(self, variables: Variables) -> None:
        try:
            for temporaries, preheader in self.preheaders:
                if temporaries[0] not in variables:
                    if preheader.temporaries[0] not in variables:
                        preheader.function(variables)
                    variables.update(zip(temporaries, [variables[name] for name in preheader.temporaries]))
        except Error:  # let it fail again in its turn, after the effects that come before it
            unhoisted = Compilation(
                self.graph, self.job._replace(loop=None, structures={}), stages.specialise
            )
            unhoisted.after(stages.generate).body.function(variables)
        else:
            self.body(variables)


def _work(preheader: Graph) -> Hashable:
    """What it computes and what it assumes, whatever it calls the results."""
    flat = preheader.flat(bare=True)
    facts = [node.facts for node in preheader.nodes]
    return flat.lines, tuple([line for _, line in flat.outputs]), tuple(facts)
